"""The time and disk that a sweep will take, and whether there is room for it."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from timeit import Timer

import numpy as np
from humanize import naturaldelta, naturalsize

from dyckinterp.sweeps import fork_points, grid
from dyckinterp.sweeps.backlog import Backlog
from dyckinterp.sweeps.placement import place
from dyckinterp.sweeps.sweep import Sweep
from dyckinterp.training.choice import Choice
from dyckinterp.training.first_state import new_record
from dyckinterp.twins import stored_data
from dyckinterp.twins.config import TwinConfig

TIMED_EXAMPLES = 128  # in each call of an engine


def forecast(backlog: Backlog) -> str:
    """The time and disk to expect, in words. The time is always the CPU's, since no GPU is timed."""
    options = backlog.sweep.options
    workers = None if options.names_gpus else options.workers
    sweep = replace(backlog.sweep, options=replace(options, device=("cpu",), workers=workers))
    on_cpu = place(replace(backlog, sweep=sweep))
    training = [(each.configs, each.choice, backlog.work(each.configs)) for each in on_cpu.assignments]
    replays = [
        ([parent], Choice("native"), examples * grid.cost(parent))
        for parent, examples in fork_points.waiting(sweep).items()
        if examples
    ]
    seconds = _seconds(replays, sweep) + _seconds(training, sweep)
    needed, free = naturalsize(disk_needed(backlog)), naturalsize(disk_free(options.out))
    return f"about {naturaldelta(max(seconds, 1))} on this machine's CPU, and {needed} of disk ({free} is free)"


def _seconds(jobs: Sequence[tuple[Sequence[TwinConfig], Choice, int]], sweep: Sweep) -> float:
    """Until the last worker is done. A job is some twins, their engine and their work. Similar jobs are timed once."""
    seconds_per_work: dict[tuple[Choice, str, int, str], float] = {}
    loads = np.zeros(sweep.options.most_workers("cpu"))
    for configs, choice, work in jobs:
        similar = (choice, configs[0].arch, configs[0].n_layers, configs[0].objective)
        if similar not in seconds_per_work:
            seconds_per_work[similar] = _seconds_per_example(configs, choice, sweep) / grid.cost(configs[0])
        loads[loads.argmin()] += seconds_per_work[similar] * work
    return float(loads.max())


def _seconds_per_example(configs: Sequence[TwinConfig], choice: Choice, sweep: Sweep) -> float:
    """For each twin, with its share of the scoring. It times a few steps."""
    from threadpoolctl import threadpool_limits

    data, batch_size = sweep.data, configs[0].batch_size
    engine = choice.start([new_record(config, sweep.recipe) for config in configs], data.train)
    steps, sample = max(1, TIMED_EXAMPLES // batch_size), data.id_test.tokens[:1000]
    rows = np.arange(steps * batch_size).reshape(1, steps, -1).repeat(len(configs), 0) % len(data.train)
    with threadpool_limits(1):
        engine.advance(rows[:, :1])  # the first step loads code
        calls, training = Timer(lambda: engine.advance(rows)).autorange()
        scoring = Timer(lambda: engine.score(sample)).timeit(1) / len(sample) * sum(map(len, data.tests.values()))
    return (training / calls / rows[0].size + scoring / max(sweep.options.eval_every, batch_size)) / len(configs)


def disk_needed(backlog: Backlog) -> int:
    """About how many bytes the folder will grow by."""
    sweep, options = backlog.sweep, backlog.sweep.options
    alphabet, sample = sweep.data.task.alphabet, sweep.data.id_test[:100]
    tests = 4 * sum(map(len, sweep.data.tests.values())) * (1 if alphabet.is_true_or_false else len(alphabet.answers))
    history = 32 * options.examples // options.eval_every
    bytes_per_string = len(stored_data.kind_as_json(sample)) // len(sample)
    total = 0 if (options.out / "data").exists() else bytes_per_string * sum(map(len, sweep.data.sets.values()))
    total += sum(12 * grid.size_of(config) * len(points) for config, points in sweep.fork_points.items())
    for config, left in backlog.left.items():
        weights = 4 * grid.size_of(config)
        if backlog.seen[config] == config.forked_at:
            total += 3 * weights + tests + history + 10_000
        if options.snapshot_every:
            snapshots = left // max(options.snapshot_every, config.batch_size)
            total += snapshots * (weights + tests + history // 2 + 4_000)
    return total


def disk_free(path: Path) -> int:
    return shutil.disk_usage(next(place for place in (path, *path.absolute().parents) if place.exists())).free


def check_room(backlog: Backlog) -> None:
    out = backlog.sweep.options.out
    needed, free = disk_needed(backlog), disk_free(out)
    if needed > free:
        raise OSError(
            f"the disk is too full: this sweep needs about {naturalsize(needed)}, "
            f"and {out} has {naturalsize(free)} free. Free some, or choose another --out."
        )
