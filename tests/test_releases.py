"""What was written against a release keeps working. `formats/` has its public names, with their arguments."""

import inspect
import json
from importlib import import_module
from pathlib import Path

import pytest
from cases import ROOT, python

RELEASES = [ROOT / "tests" / "formats" / version for version in "12"]
PUBLIC = {kept.name: json.loads((kept / "public.json").read_text()) for kept in RELEASES}


@pytest.mark.parametrize(("release", "path"), [(release, path) for release in PUBLIC for path in PUBLIC[release]])
def test_a_public_object_keeps_its_name_and_takes_the_same_arguments(release, path):
    (offered_by, _, name), (_, *arguments) = path.rpartition("."), PUBLIC[release][path]
    found = getattr(import_module(offered_by), name)
    if arguments:
        parameters = inspect.signature(found).parameters
        positional = [
            key for key, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD and key in arguments
        ]
        assert set(arguments) <= set(parameters)
        assert positional == arguments[: len(positional)] == list(parameters)[: len(positional)]


@pytest.mark.slow
def test_the_library_trains_beside_a_users_own_train_py():
    Path("train.py").write_text("raise SystemExit(9)")
    program = """
import dyckinterp as di
print(len(di.run_sweep(layers=1, examples=8, quiet=True, report=False)))
print(len(di.regrow("L1-H2-wd0-i0-s0", examples=8, quiet=True)))
"""
    assert python("-c", program).stdout == "4\n1\n"
