"""A step of the CPU kernel on each shipped task, beside stock TransformerLens, and the time to draw its data."""

import time
from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from dyckinterp.kernel import cpu
from dyckinterp.language.drawing import make_data
from dyckinterp.language.shipped_tasks import tasks
from dyckinterp.language.task import DEFAULT_TASK
from dyckinterp.training.choice import Choice
from dyckinterp.twins.config import TwinConfig
from train.bench import baselines
from train.bench.engines import BATCH_SIZE, DEPTHS, STOCK, baseline_runner, engine_runner, milliseconds
from train.bench.table import Row


def run() -> Iterator[Row]:
    native, batches = Choice("native", isa=cpu.pick_isa(None)), np.arange(4096 * BATCH_SIZE).reshape(-1, BATCH_SIZE)
    for task in (task for task in tasks.values() if task.name != DEFAULT_TASK):
        began = time.perf_counter()
        train = make_data(task=task, progress=False).train
        yield Row(f"drawing {len(train):,} strings of `{task.name}`", f"{time.perf_counter() - began:.0f} s")
        ours, stock = [], []
        for config in (TwinConfig(n_layers=depth, n_heads=2, task=task) for depth in DEPTHS):
            runners = {"ours": engine_runner(native, config, train)}
            with threadpool_limits(1):
                times = milliseconds(runners | {STOCK: baseline_runner(baselines.stock_lens(config, train))}, batches)
            ours.append(times["ours"])
            stock.append(times[STOCK])
        spelled = [" / ".join(f"{ms:.3g}" for ms in each) + " ms" for each in (ours, stock)]
        yield Row(
            f"a step of `{task.name}` at 1 / 2 / 3 layers: {native}", spelled[0], spelled[1], sum(stock) / sum(ours)
        )
