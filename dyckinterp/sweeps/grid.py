"""The twins that a sweep's options ask for, what they cost, and how they are split among machines."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from dyckinterp.errors import BadValue
from dyckinterp.sweeps.options import MAX_TWINS, Options
from dyckinterp.training.first_state import MAX_PARAMETERS
from dyckinterp.twins.config import FACTORS, NEXT_TOKEN, ONE_OFF, START_DIGITS, TwinConfig
from dyckinterp.twins.twin_file import Record
from dyckinterp.twins.weights import parameter_count


def twins_of(options: Options) -> list[TwinConfig]:
    if options.twins:
        return _listed((TwinConfig.from_name(name, options.task) for name in options.twins), options)
    archs, objectives = (_cleaned(options, name) for name in ("arch", "objective"))
    grids = [_axes_for(options, arch, objective) for arch in archs for objective in objectives]
    _limited(sum(map(_size_of_grid, grids)))
    points = [point for axes in grids for point in _points(axes, 1)]
    if options.pairs_seeds:
        points = [point | {"shuffle_seed": point["init_seed"]} for point in points]
    return _listed((TwinConfig(**point, task=options.task) for point in points), options)


def _cleaned(options: Options, name: str) -> list[Any]:
    return list(dict.fromkeys(map(FACTORS[name].clean, options.axes[name])))


def _axes_for(options: Options, arch: str, objective: str) -> dict[str, Sequence[Any]]:
    """An LSTM that predicts next tokens is read at END, so `readout` varies only among the others.

    A `readout` that would then be no twin's is passed on, and refused.
    """
    axes: dict[str, Sequence[Any]] = {
        name: values for name, values in options.axes.items() if FACTORS[name].applies_to(arch)
    }
    has_others = _cleaned(options, "objective") != [NEXT_TOKEN]
    if arch == "lstm" and objective == NEXT_TOKEN and (has_others or "readout" not in options.given):
        axes["readout"] = ["end"]
    return axes | {"arch": [arch], "objective": [objective]}


def forks_of(options: Options, parents: Sequence[TwinConfig]) -> list[TwinConfig]:
    """What was not given stays as it is in the parent."""
    axes = {"at": options.at, "nudge": options.nudges, "skip": options.skip}
    axes |= {"teach": options.teach, "taught_share": options.shares}
    axes = {key: values for key, values in axes.items() if values is not None} | _given_axes(options)
    return _listed((parent.fork(**point) for point in _points(axes, len(parents)) for parent in parents), options)


def twins_from(options: Options, starts: Sequence[Record]) -> list[TwinConfig]:
    """Twins that begin from saved models. What was not given is as in the twin that each model came from."""
    axes = _given_axes(options)
    for start in starts:
        is_changed = "objective" in axes and _cleaned(options, "objective") != [start.config.objective]
        if start.config.arch == "lstm" and is_changed:
            raise BadValue(
                f"{start.description} is an LSTM, whose output layer fits only its own objective, "
                f"{start.config.objective}. Drop --objective."
            )
    no_fork: dict[str, Any] = {"parent": None, "forked_at": 0, "teach": None, "taught_share": 0}
    no_fork |= dict.fromkeys(ONE_OFF)
    configs = (
        replace(start.config, start=start.sha256[:START_DIGITS], **no_fork, **point)
        for point in _points(axes, len(starts))
        for start in starts
    )
    return _listed(configs, options)


def _given_axes(options: Options) -> dict[str, Sequence[Any]]:
    return {name: values for name, values in options.axes.items() if FACTORS[name].option in options.given}


def _size_of_grid(axes: Mapping[str, Sequence[Any]]) -> int:
    return math.prod(map(len, axes.values()))


def _points(axes: Mapping[str, Sequence[Any]], times: int) -> Iterator[dict[str, Any]]:
    _limited(times * _size_of_grid(axes))
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _listed(configs: Iterable[TwinConfig], options: Options) -> list[TwinConfig]:
    """Each twin once, in grid order."""
    unique = set(configs)
    if "optimizer" in options.given:  # without decay AdamW is Adam, so both would give one twin under two names
        unique -= {
            replace(each, optimizer="adamw") for each in unique if each.optimizer == "adam" and not each.weight_decay
        }
    listed = sorted(unique, key=lambda config: config.order)
    for config in listed:
        if size_of(config) > MAX_PARAMETERS:
            raise BadValue(f"{config.name} has {size_of(config):,} parameters; the limit is {MAX_PARAMETERS:,}.")
        if options.given & {"optimizer", "weight_decay", "lr"}:
            _require_that_decay_acts(config)
    return listed


def _require_that_decay_acts(config: TwinConfig) -> None:
    if config.optimizer == "adamw" and config.weight_decay and np.float32(config.shrink) == 1:
        raise BadValue(
            f"the weight decay of {config.name} would do nothing. AdamW multiplies each weight by 1 − rate × decay, "
            f"which float32 rounds to 1. At this rate, give a --weight-decay of 0, or above {3e-8 / config.lr:.2g}."
        )


def _limited(twins: int) -> None:
    if twins > MAX_TWINS:
        raise BadValue(f"this grid has {twins:,} twins; the limit is {MAX_TWINS:,}. Split it into several sweeps.")


def size_of(config: TwinConfig) -> int:
    return _size(config.network)


_size = lru_cache(maxsize=4096)(parameter_count)


def cost(config: TwinConfig) -> int:
    """The relative time of one example on the CPU kernel, from rough ratios in the benchmark.

    It is the same on every machine, as shards need it to be.
    """
    is_next_token = config.objective == NEXT_TOKEN
    length = 2 if is_next_token and config.task.max_output > 1 else 1  # an output is taken to be as long as its string
    if config.arch == "lstm":
        return 32 * size_of(config) * length
    if is_next_token:
        return 24 * config.d_model**2 * (1 + 10 * config.n_layers) * length
    return 24 * config.d_model**2 * (1 + 10 * (config.n_layers - 1))  # the last layer runs at END alone


def split(configs: Sequence[TwinConfig], count: int) -> list[list[TwinConfig]]:
    """Disjoint parts of about equal cost: the dearest twin left goes to the lightest part."""
    parts: list[list[TwinConfig]] = [[] for _ in range(count)]
    loads = [(0, index) for index in range(count)]
    for config in sorted(configs, key=lambda config: (-cost(config), config.order)):
        load, index = loads[0]
        heapq.heapreplace(loads, (load + cost(config), index))
        parts[index].append(config)
    return [sorted(part, key=lambda config: config.order) for part in parts]
