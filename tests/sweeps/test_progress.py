import io
import sys
from types import SimpleNamespace

import ipykernel.iostream

from dyckinterp.sweeps import progress
from dyckinterp.sweeps.backlog import backlog_of
from dyckinterp.sweeps.options import resolve
from dyckinterp.sweeps.placement import place
from dyckinterp.sweeps.sweep import Sweep


def test_the_time_left_is_not_thrown_by_a_slow_start(monkeypatch, capsys):
    sweep, clock = Sweep.of(resolve({"twins": "L1-H2-wd0-i0-s0", "examples": 1000})), SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    (config,), shown = sweep.configs, progress.Progress(place(backlog_of(sweep)))
    for clock.now, examples in ((40, 10), (80, 410)):  # 10 examples a second, once started
        shown.tell(config.name, "at", examples)
    assert capsys.readouterr().out.splitlines() == ["1%, 0/1 twins in 00:40", "41%, 0/1 twins in 01:20, 00:59 left"]


def test_a_notebook_gets_a_bar_and_a_script_that_imports_its_kernel_does_not(monkeypatch):
    placement = place(backlog_of(Sweep.of(resolve({"twins": "L1-H2-wd0-i0-s0", "examples": 1000}))))
    assert progress.Progress(placement).bar is None
    cell = type("OutStream", (io.StringIO,), {"__module__": ipykernel.iostream.OutStream.__module__})
    monkeypatch.setattr(sys, "stdout", cell())
    shown = progress.Progress(placement)
    assert shown.bar is not None
    shown.close()
