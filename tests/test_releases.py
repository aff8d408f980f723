"""What was written against a release keeps working. `formats/1` has its public names, and objects that it pickled."""

import gzip
import inspect
import json
import pickle
from importlib import import_module
from pathlib import Path

import pytest
from cases import ROOT, python

import dyckinterp as di

KEPT = ROOT / "tests" / "formats" / "1"
PUBLIC = json.loads((KEPT / "public.json").read_text())


@pytest.mark.parametrize("path", PUBLIC)
def test_a_public_object_is_where_it_was_and_takes_the_same_arguments(path):
    (offered_by, _, name), (defined_in, *arguments) = path.rpartition("."), PUBLIC[path]
    found = getattr(import_module(offered_by), name)
    assert getattr(import_module(defined_in), name) is found
    if arguments:
        parameters = inspect.signature(found).parameters
        positional = [
            key for key, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD and key in arguments
        ]
        assert set(arguments) <= set(parameters)
        assert positional == arguments[: len(positional)] == list(parameters)[: len(positional)]


def test_what_a_release_pickled_still_loads():
    kept, strings = pickle.loads(gzip.decompress((KEPT / "objects.pickle.gz").read_bytes())), ["(())", ")("]
    for kind in ("transformer", "lstm"):
        assert di.predict(kept[kind], strings) == pytest.approx(kept["p_true"][kind], abs=1e-6)
    assert type(kept["lstm"]) is di.HookedLSTM and list(kept["pairs"]) == [("()", ")(")]
    assert kept["cache"].at_end(("pattern", 0)).shape == (2, 2, 6)
    assert di.accuracy(kept["twin"].model, di.make_data().ood_test) == kept["twin"].ood_acc


def test_the_library_trains_beside_a_users_own_train_py():
    Path("train.py").write_text("raise SystemExit(9)")
    program = """
import dyckinterp as di
print(len(di.run_sweep(layers=1, examples=8, quiet=True, report=False)))
print(len(di.regrow("L1-H2-wd0-i0-s0", examples=8, quiet=True)))
"""
    assert python("-c", program).stdout == "4\n1\n"
