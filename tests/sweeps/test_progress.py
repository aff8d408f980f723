from types import SimpleNamespace

import dyckinterp as di
from dyckinterp.sweeps import progress
from dyckinterp.sweeps.plan import Plan, Task
from dyckinterp.training.engines import Choice


def test_the_time_left_is_not_thrown_by_a_slow_start(monkeypatch, capsys):
    config, clock = di.TwinConfig(n_heads=2), SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    plan = Plan([config], 1000, {config.name: 0}, [Task((config,), Choice("native"))])
    shown = progress.Progress(plan, quiet=False)
    for clock.now, examples in ((40, 10), (80, 410)):  # 10 examples a second, once started
        shown.tell(config.name, "at", examples)
    assert capsys.readouterr().out.splitlines() == ["1%, 0/1 twins in 40 s", "41%, 0/1 twins in 80 s, 59 s left"]
