"""The twins that a sweep's options ask for, what they cost, and how they are split among machines."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from dyckinterp.errors import BadValue
from dyckinterp.sweeps.options import MAX_TWINS, Options
from dyckinterp.training.choice import ENGINES
from dyckinterp.training.first_state import MAX_PARAMETERS
from dyckinterp.twins.config import FACTORS, ONE_OFF, START_DIGITS, TwinConfig
from dyckinterp.twins.twin_file import Record
from dyckinterp.twins.weights import parameter_count


def twins_of(options: Options) -> list[TwinConfig]:
    """Each twin once, in grid order."""
    if options.twins:
        _limited(len(options.twins))
        return _listed(TwinConfig.from_name(name, options.task) for name in options.twins)
    axes_by_arch = [
        {name: values for name, values in options.axes.items() if FACTORS[name].applies_to(arch)} | {"arch": [arch]}
        for arch in dict.fromkeys(options.axes["arch"])
    ]
    _limited(sum(map(_size_of_grid, axes_by_arch)))
    points = [point for axes in axes_by_arch for point in _points(axes, 1)]
    if options.pairs_seeds:
        points = [point | {"shuffle_seed": point["init_seed"]} for point in points]
    return _listed(TwinConfig(**point, task=options.task) for point in points)


def forks_of(options: Options, parents: Sequence[TwinConfig]) -> list[TwinConfig]:
    """What was not given stays as it is in the parent."""
    axes = {"at": options.at, "nudge": options.nudges, "skip": options.skip}
    axes |= {"teach": options.teach, "taught_share": options.shares}
    axes = {key: values for key, values in axes.items() if values is not None} | _given_axes(options)
    return _listed(parent.fork(**point) for point in _points(axes, len(parents)) for parent in parents)


def twins_from(options: Options, starts: Sequence[Record]) -> list[TwinConfig]:
    """Twins that begin from saved models. What was not given is as in the twin that each model came from."""
    axes = _given_axes(options)
    no_fork: dict[str, Any] = {"parent": None, "forked_at": 0, "teach": None, "taught_share": 0}
    no_fork |= dict.fromkeys(ONE_OFF)
    return _listed(
        replace(start.config, start=start.sha256[:START_DIGITS], **no_fork, **point)
        for point in _points(axes, len(starts))
        for start in starts
    )


def _given_axes(options: Options) -> dict[str, Sequence[Any]]:
    return {name: values for name, values in options.axes.items() if FACTORS[name].option in options.given}


def _size_of_grid(axes: Mapping[str, Sequence[Any]]) -> int:
    return math.prod(map(len, axes.values()))


def _points(axes: Mapping[str, Sequence[Any]], times: int) -> Iterator[dict[str, Any]]:
    _limited(times * _size_of_grid(axes))
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _listed(configs: Iterable[TwinConfig]) -> list[TwinConfig]:
    unique = set(configs)
    for config in unique:
        if size_of(config) > MAX_PARAMETERS:
            raise BadValue(f"{config.name} has {size_of(config):,} parameters; the limit is {MAX_PARAMETERS:,}.")
    return sorted(unique, key=lambda config: config.order)


def _limited(twins: int) -> None:
    if twins > MAX_TWINS:
        raise BadValue(f"this grid has {twins:,} twins; the limit is {MAX_TWINS:,}. Split it into several sweeps.")


def size_of(config: TwinConfig) -> int:
    return _size(config.network)


_size = lru_cache(maxsize=4096)(parameter_count)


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
