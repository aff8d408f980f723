"""The twins that a sweep's options ask for, what they cost, and how they are split among machines."""

import heapq
import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from dyckinterp.sweeps.options import MAX_TWINS, Options
from dyckinterp.training.choice import ENGINES
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import parameter_count

MAX_PARAMETERS = 100_000_000


def twins_of(options: Options) -> list[TwinConfig]:
    """Each twin once, in grid order."""
    if options.twins:
        _limited(len(options.twins))
        configs = [TwinConfig.from_name(name) for name in options.twins]
    else:
        shapes: list[dict[str, Any]] = [
            {"arch": arch, "hidden": size, "readout": options.readout} if arch == "lstm" else {"n_heads": size}
            for arch in dict.fromkeys(options.arch)
            for size in (options.hidden if arch == "lstm" else options.heads)
        ]
        axes = (shapes, options.layers, options.weight_decay, options.init_seeds, options.shuffle_seeds)
        _limited(math.prod(map(len, axes)))
        shared: dict[str, Any] = {"lr": options.lr, "batch_size": options.batch_size, "d_model": options.d_model}
        configs = [
            TwinConfig(n_layers=layers, weight_decay=decay, init_seed=init, shuffle_seed=shuffle, **shape, **shared)
            for shape, layers, decay, init, shuffle in itertools.product(*axes)
        ]
    for config in configs:
        if size_of(config) > MAX_PARAMETERS:
            raise ValueError(f"{config.name} has {size_of(config):,} parameters; the limit is {MAX_PARAMETERS:,}.")
    return sorted(set(configs), key=lambda config: config.order)


def _limited(twins: int) -> None:
    if twins > MAX_TWINS:
        raise ValueError(f"this grid has {twins:,} twins; the limit is {MAX_TWINS:,}. Split it into several sweeps.")


def shape_of(config: TwinConfig) -> tuple[str, int, int | None, int | None, int]:
    return config.arch, config.n_layers, config.n_heads, config.hidden, config.d_model


def size_of(config: TwinConfig) -> int:
    return _size(*shape_of(config))


@lru_cache(maxsize=4096)
def _size(arch: str, n_layers: int, n_heads: int | None, hidden: int | None, d_model: int) -> int:
    return parameter_count(TwinConfig(arch, n_layers, n_heads, hidden, d_model=d_model))


def cost(config: TwinConfig, engine: str = "native") -> int:
    """The relative time of one example, from rough ratios in the benchmark. Only ratios matter.

    It is the same on every machine, as shards need it to be.
    """
    if config.arch == "lstm":
        return ENGINES[engine].lstm_cost * size_of(config)
    last_layer, other_layer = ENGINES[engine].layer_costs
    return 24 * config.d_model**2 * (last_layer + other_layer * (config.n_layers - 1))


def shard(configs: Sequence[TwinConfig], index: int, shards: int) -> list[TwinConfig]:
    """One of `shards` disjoint parts of about equal cost: the dearest twin left goes to the lightest part."""
    loads = [(0, part) for part in range(shards)]
    mine = []
    for config in sorted(configs, key=lambda config: (-cost(config), config.order)):
        load, part = loads[0]
        heapq.heapreplace(loads, (load + cost(config), part))
        if part == index:
            mine.append(config)
    return sorted(mine, key=lambda config: config.order)
