from types import SimpleNamespace

from dyckinterp.sweeps import progress
from dyckinterp.sweeps.options import resolve
from dyckinterp.sweeps.plan import make_plan
from dyckinterp.sweeps.sweep import Sweep


def test_the_time_left_is_not_thrown_by_a_slow_start(monkeypatch, capsys):
    sweep, clock = Sweep.of(resolve({"twins": "L1-H2-wd0-i0-s0", "examples": 1000})), SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    (config,), shown = sweep.configs, progress.Progress(make_plan(sweep))
    for clock.now, examples in ((40, 10), (80, 410)):  # 10 examples a second, once started
        shown.tell(config.name, "at", examples)
    assert capsys.readouterr().out.splitlines() == ["1%, 0/1 twins in 40 s", "41%, 0/1 twins in 80 s, 59 s left"]
