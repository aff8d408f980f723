"""The ways to name heads, MLPs, neurons, LSTM units and positions, checked against a model."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.interventions.graph import Graph, graph_of
from dyckinterp.models.lstm import HookedLSTM
from dyckinterp.models.text_input import task_of
from dyckinterp.models.transformer import HookedTransformer
from dyckinterp.twins.config import Head

Heads = Head | str | int | Iterable[Head | str | int]


def all_heads(model: HookedTransformer) -> list[Head]:
    return [(layer, head) for layer in range(model.cfg.n_layers) for head in range(model.cfg.n_heads)]


def graph_in(model: HookedTransformer) -> Graph:
    return graph_of(model.cfg.n_layers, model.cfg.n_heads, model.cfg.attn_only)


def heads_in(model: HookedTransformer, given: Heads) -> list[Head]:
    return _pairs(given, "head", model.cfg.n_layers, model.cfg.n_heads)


def neurons_in(model: HookedTransformer, given: Heads) -> list[Head]:
    _require_mlps(model)
    return _pairs(given, "neuron", model.cfg.n_layers, model.cfg.d_mlp or 0)


def positions_in(model: Any, given: int | Iterable[int] | None) -> tuple[int, ...] | None:
    if given is None:
        return None
    several = isinstance(given, Iterable) and not isinstance(given, str) and getattr(given, "ndim", 1) > 0
    alphabet = task_of(model).alphabet
    ends = -alphabet.context, alphabet.max_length
    chosen = [checks.whole("a position", each, *ends) for each in (given if several else [given])]  # type: ignore[union-attr]
    if not chosen:
        raise BadValue("positions is empty. 0 is START, 1 the first symbol, and -1 END.")
    return tuple(dict.fromkeys(chosen))


def units_in(model: HookedLSTM, given: Heads) -> list[Head]:
    return _pairs(given, "unit", model.cfg.n_layers, model.cfg.hidden or 0)


def mlps_in(model: HookedTransformer, given: int | str | Iterable[int]) -> list[int]:
    _require_mlps(model)
    layers = range(model.cfg.n_layers)
    if isinstance(given, str) and given == "all":
        return list(layers)
    chosen = set()
    several: Iterable[Any] = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for layer in several:
        if not _is_int(layer) or layer not in layers:
            raise BadValue(f"MLP {layer!r} does not exist. Valid layers: {checks.listing(layers)}, or 'all'.")
        chosen.add(int(layer))
    return sorted(chosen)


def _require_mlps(model: HookedTransformer) -> None:
    if model.cfg.attn_only:
        raise BadValue("this twin is attention-only, so it has no MLPs or neurons. Work on its heads instead.")


def _is_int(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _pairs(given: Any, noun: str, layers: int, each: int) -> list[Head]:
    valid = (
        f"this twin has {checks.count(layers, 'layer')} of {checks.count(each, noun)}, (0, 0) to {layers - 1, each - 1}"
    )

    def is_pair(item: Any, kinds: Any) -> bool:
        return isinstance(item, kinds) and len(item) == 2 and all(map(_is_int, item))

    def parse(item: Any) -> Head:
        if isinstance(item, str) and (match := re.fullmatch(r"L?(\d+)[.HUN](\d+)", item.strip(), re.IGNORECASE)):
            pair = int(match[1]), int(match[2])
        elif is_pair(item, tuple | list | np.ndarray):
            pair = int(item[0]), int(item[1])
        elif _is_int(item) and layers == 1:
            pair = 0, int(item)
        else:
            raise BadValue(f"{item!r} does not name a {noun}: write (layer, {noun}), '0.1' or 'all'; {valid}.")
        if not (0 <= pair[0] < layers and 0 <= pair[1] < each):
            raise BadValue(f"{noun} {pair} does not exist: {valid}.")
        return pair

    if isinstance(given, str) and given == "all":
        return [(layer, index) for layer in range(layers) for index in range(each)]
    # A tuple of two ints is one (layer, head). A list of ints is that many heads of the only layer.
    single = isinstance(given, str) or is_pair(given, tuple) or not isinstance(given, Iterable)
    return sorted({parse(item) for item in ([given] if single else given)})
