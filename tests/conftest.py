import os
import shutil

import pytest
from cases import SMALL
from emulator import Emulator

import dyckinterp as di
import train


@pytest.fixture(scope="session")
def study():
    return di.load_population()


@pytest.fixture(scope="session")
def trained_folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "run"
    options = {"layers": (1, 2), "weight_decay": 0, "examples": 800, "eval_every": 200, "snapshot_every": 400}
    train.run_sweep(**options, shuffle_seeds=0, d_model=16, data=SMALL, out=out, report=False, quiet=True)
    return out


@pytest.fixture
def folder(trained_folder, tmp_path):
    """A run folder of four small twins that a test may damage."""
    return shutil.copytree(trained_folder, tmp_path / "run")


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    """xdist's workers share its builds, through the folder that holds their own."""
    own = tmp_path_factory.getbasetemp()
    return Emulator((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "emulator")


@pytest.fixture
def emulate(request, monkeypatch):
    """A function that gives emulated GPUs to the processes that the test then starts."""

    def emulate(*arguments, **settings):
        for name, value in request.getfixturevalue("emulator").environment(*arguments, **settings).items():
            monkeypatch.setenv(name, value)

    return emulate
