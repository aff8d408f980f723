"""What each factor costs in a step of the CPU kernel."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dyckinterp.kernel import cpu
from dyckinterp.language.drawing import make_data
from dyckinterp.training.choice import Choice
from dyckinterp.twins.config import TwinConfig
from train.bench.engines import BATCH_SIZE, DEPTHS, engine_runner, milliseconds
from train.bench.table import Row

USUAL = "the paper's recipe"
SETTINGS: dict[str, dict[str, Any]] = {
    USUAL: {},
    "no positions": {"positions": "none"},
    "attention only": {"attention_only": True},
    "init scale 4": {"init_scale": 4},
    "beta2 0.99 and eps 0.0001": {"beta2": 0.99, "eps": 1e-4},
    "clipping at 1": {"clip": 1},
}


def run() -> Iterator[Row]:
    train, batches = make_data().train, np.arange(4096 * BATCH_SIZE).reshape(-1, BATCH_SIZE)
    native, by_depth = Choice("native", isa=cpu.pick_isa(None)), []
    for depth in DEPTHS:
        configs = {name: TwinConfig(n_layers=depth, n_heads=2, **changes) for name, changes in SETTINGS.items()}
        runners = {name: engine_runner(native, config, train) for name, config in configs.items()}
        by_depth.append(milliseconds(runners, batches))
    for name in list(SETTINGS)[1:]:
        ratios = " / ".join(f"{times[name] / times[USUAL]:.2f}" for times in by_depth)
        yield Row(f"a step at 1 / 2 / 3 layers on {native} with {name}", f"{ratios} times as long as {USUAL}")
