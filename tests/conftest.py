import os
import shutil

import pytest
from cases import SMALL
from emulator import Emulator

import dyckinterp as di
import train
from dyckinterp.training import loop
from dyckinterp.training.ledger import Ledger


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


@pytest.fixture
def without_workers(monkeypatch):
    """Sweeps train in this process, which spares a test that is not about workers the time to start them."""

    def launch(placement, signals):
        sweep, events = placement.sweep, []
        data = sweep.folder.data(sweep.recipe)  # as a worker has it, without a user's code
        ledger = Ledger(sweep.folder, sweep.recipe, data, sweep.options.schedule, lambda *told: events.append(told))
        for assignment in placement.assignments:
            loop.train(ledger, assignment.configs, assignment.choice)
        return {name: reason for name, event, reason in events if event == "failed"}

    monkeypatch.setattr("dyckinterp.sweeps.local.launch", launch)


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
