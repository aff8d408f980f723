"""The twins that a sweep's options ask for, what they cost, and how they are split among machines."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from dyckinterp.sweeps.options import MAX_TWINS, Options
from dyckinterp.training.choice import ENGINES
from dyckinterp.twins.config import START_DIGITS, TwinConfig
from dyckinterp.twins.twin_file import Record
from dyckinterp.twins.weights import parameter_count

MAX_PARAMETERS = 100_000_000


def twins_of(options: Options) -> list[TwinConfig]:
    """Each twin once, in grid order."""
    if options.twins:
        _limited(len(options.twins))
        return _listed(map(TwinConfig.from_name, options.twins))
    shapes: list[dict[str, Any]] = [
        {"arch": arch, "hidden": size, "readout": options.readout} if arch == "lstm" else {"n_heads": size}
        for arch in dict.fromkeys(options.arch)
        for size in (options.hidden if arch == "lstm" else options.heads)
    ]
    axes = {"n_layers": options.layers, "init_seed": options.init_seeds} | _conditions(options)
    shared: dict[str, Any] = {"batch_size": options.batch_size, "d_model": options.d_model}
    return _listed(TwinConfig(**shape, **point, **shared) for point in _points(axes, len(shapes)) for shape in shapes)


def forks_of(options: Options, parents: Sequence[TwinConfig]) -> list[TwinConfig]:
    """What was not given stays as it is in the parent."""
    axes = {"at": options.at, "nudge": options.nudges, "teach": options.teach, "taught_share": options.shares}
    axes = {key: values for key, values in axes.items() if values is not None} | _conditions(options, only_given=True)
    return _listed(parent.fork(**point) for point in _points(axes, len(parents)) for parent in parents)


def twins_from(options: Options, starts: Sequence[Record]) -> list[TwinConfig]:
    """Twins that begin from saved models. What was not given is as in the twin that each model came from."""
    axes = _conditions(options, only_given=True)
    if "batch_size" in options.given:
        axes["batch_size"] = (options.batch_size,)
    no_fork: dict[str, Any] = {"parent": None, "forked_at": 0, "nudge": None, "teach": None, "taught_share": 0}
    return _listed(
        replace(start.config, start=start.sha256[:START_DIGITS], **no_fork, **point)
        for point in _points(axes, len(starts))
        for start in starts
    )


def _conditions(options: Options, only_given: bool = False) -> dict[str, Sequence[Any]]:
    fields = {"weight_decay": "weight_decay", "shuffle_seeds": "shuffle_seed", "optimizer": "optimizer", "lr": "lr"}
    return {field: getattr(options, key) for key, field in fields.items() if key in options.given or not only_given}


def _points(axes: Mapping[str, Sequence[Any]], times: int) -> Iterator[dict[str, Any]]:
    _limited(times * math.prod(map(len, axes.values())))
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _listed(configs: Iterable[TwinConfig]) -> list[TwinConfig]:
    unique = set(configs)
    for config in unique:
        if size_of(config) > MAX_PARAMETERS:
            raise ValueError(f"{config.name} has {size_of(config):,} parameters; the limit is {MAX_PARAMETERS:,}.")
    return sorted(unique, key=lambda config: config.order)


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
