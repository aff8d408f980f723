"""How long tasks will take, from timing a few of their steps."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from dyckinterp.language.datasets import Splits
from dyckinterp.sweeps import child, grid
from dyckinterp.sweeps.sweep import Sweep
from dyckinterp.training.beginnings import new_record
from dyckinterp.training.choice import Choice
from dyckinterp.training.gpu_check import Report, shape_to_check
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.twin_file import Recipe

Left = Mapping[TwinConfig, int]  # the examples that each twin has still to see
GPU_START_SECONDS = 3  # allowed for opening a context and loading the twins
TIMING_LIMIT_SECONDS = 600


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def work(configs: Sequence[TwinConfig], engine: str, left: Left) -> int:
    return sum(left[config] * grid.cost(config, engine) for config in configs)


def on_workers(tasks: Sequence[tuple[Sequence[TwinConfig], Choice]], workers: int, left: Left, sweep: Sweep) -> float:
    """Times the first task on each engine and architecture, and scales by cost. Give the dearest first."""
    rates: dict[tuple[Choice, str], float] = {}
    loads = [0.0] * workers
    for configs, choice in tasks:
        kind, arguments = (choice, configs[0].arch), (configs, choice, sweep.data, sweep.options.eval_every)
        if kind not in rates and choice.device == "cpu":
            rates[kind] = _seconds_per_cost(*arguments)
        elif kind not in rates:
            rates[kind] = child.call(_seconds_per_cost, *arguments, seconds=TIMING_LIMIT_SECONDS)
        loads[loads.index(min(loads))] += rates[kind] * work(configs, choice.engine, left)
    return max(loads)


def _seconds_per_cost(configs: Sequence[TwinConfig], choice: Choice, data: Splits, eval_every: int) -> float:
    from threadpoolctl import threadpool_limits

    config, twins = configs[0], len(configs)
    engine = choice.start([new_record(each, Recipe("own", "")) for each in configs], data.train)
    with threadpool_limits(1):
        for steps in (2**power for power in range(20)):
            rows = np.arange(steps * config.batch_size).reshape(1, steps, -1).repeat(twins, 0) % len(data.train)
            began = time.perf_counter()
            engine.advance(rows)
            training = time.perf_counter() - began
            if training > 0.2 and steps > 1:
                break
        sample = data.id_test.tokens[:1000]
        began = time.perf_counter()
        engine.score(sample)
        scoring = (time.perf_counter() - began) * _test_strings(data) / len(sample)
    per_example = training / rows[0].size + scoring / max(eval_every, config.batch_size)
    return per_example / twins / grid.cost(config, choice.engine)


def _test_strings(data: Splits) -> int:
    return sum(map(len, data.tests.values()))


def alone_on_gpu(config: TwinConfig, report: Report, left: Left, sweep: Sweep) -> float:
    """The seconds for which a twin holds a multiprocessor."""
    pace = report.paces[shape_to_check(config)]
    evaluations = left[config] / max(sweep.options.eval_every, config.batch_size)
    return left[config] / config.batch_size * pace.step + evaluations * _test_strings(sweep.data) * pace.string


def on_gpu(configs: Sequence[TwinConfig], report: Report, left: Left, sweep: Sweep) -> float:
    """The seconds that the CUDA kernel takes: those of the slowest twin, or of all shared out evenly."""
    by_batch = defaultdict(list)
    for config in configs:
        by_batch[config.batch_size].append(alone_on_gpu(config, report, left, sweep))
    return sum(GPU_START_SECONDS + max(*each, sum(each) / report.multiprocessors) for each in by_batch.values())
