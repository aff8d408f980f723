"""`map` must use nothing from an earlier call, and must not repeat work within one."""

import importlib
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import kernel_fault

import dyckinterp as di
from dyckinterp.training import replay

NAME = "L1-H2-wd0-i0-s0-d16"


@pytest.fixture
def pop(trained_folder):
    return di.load_population(trained_folder)[:2]


def test_workers_see_the_code_and_variables_that_one_process_would(pop, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "my_metrics", None)  # so that it is forgotten afterwards
    del sys.modules["my_metrics"]
    Path("my_metrics.py").write_text("SCALE = 1\ndef metric(model): return SCALE")
    mine = importlib.import_module("my_metrics")

    def values(function):
        return pop.map(function, workers=2)["value"].tolist()

    assert values(mine.metric) == [1, 1]
    Path("my_metrics.py").write_text("SCALE = 1\ndef metric(model): return 10 * SCALE")
    assert values(importlib.reload(mine).metric) == [10, 10]
    mine.SCALE = 2
    assert values(mine.metric) == [20, 20]
    monkeypatch.setenv("MY_SETTING", "new")
    with torch.no_grad():
        assert values(lambda model: f"{os.environ['MY_SETTING']} {torch.is_grad_enabled()}") == ["new False"] * 2
    assert os.getpid() not in values(lambda model: os.getpid())


def test_workers_draw_different_random_numbers_and_may_return_anything(pop):
    table = pop.map(lambda model: {"numpy": np.random.rand(), "torch": torch.rand(()), "f": lambda: 3}, workers=2)
    assert table["numpy"].is_unique and table["torch"].is_unique and table["f"][0]() == 3


def test_what_torch_cannot_do_in_a_worker_is_done_here(pop):
    here = os.getpid()

    def needs_the_gpu(model):
        if os.getpid() != here:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
        return 1

    with pytest.warns(UserWarning, match="one at a time"):
        assert pop.map(needs_the_gpu, workers=2)["value"].tolist() == [1, 1]


@pytest.mark.skipif(bool(kernel_fault()), reason="needs the kernel")
def test_a_twin_is_replayed_once_for_all_points(pop, monkeypatch):
    def weight(model):
        return {"weight": model.W_E[0, 0], "model": model.cfg.model_name}

    points, steps, enter = [616, 0, 8, 400, 792, 16, 200, 208, 800], [], replay.enter_losses
    expected = [float(pop[NAME].load(at).W_E.detach()[0, 0]) for at in points]
    monkeypatch.setattr(replay, "enter_losses", lambda *given: steps.append(len(given[1])) or enter(*given))
    table = pop[[NAME]].map(weight, at=[*points, 16], workers=1)
    assert (table["examples"].tolist(), table["weight"].tolist(), sum(steps)) == (points, expected, 100)
    assert table["model"][0] == f"{NAME} at 616 examples"
    assert pop.map(weight, at=points, workers=2)[:9].equals(table)
    with pytest.raises(di.MapFailed, match=r"(?s)2 of 4 failed.*nearest are 8 and 16.*ends at 800") as caught:
        pop[[NAME]].map(weight, at=[12, 16, 808, 8], workers=1)
    assert caught.value.partial["examples"].tolist() == [16, 8]


@pytest.mark.parametrize(
    "call",
    [
        lambda pop: pop.map(len, at=range(0, 10**12, 8)),
        lambda pop: pop.where(init_seed=range(10**12)),
        lambda pop: di.load("L256-H2-wd0-i0-s0-d4096", at=0),
        lambda pop: di.load("lstm-L256-h4096-wd0-i0-s0_at0-s1", at=0),
    ],
)
def test_what_could_never_finish_is_refused(pop, call):
    with pytest.raises(ValueError, match="the limit is"):
        call(pop)
