"""The ways to name heads, MLPs, LSTM units and hook points, checked against a model."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from transformer_lens import HookedTransformer
from transformer_lens.utilities import get_act_name

from dyckinterp import checks
from dyckinterp.models.any_model import Model
from dyckinterp.models.lstm import HookedLSTM

Head = tuple[int, int]
Heads = Head | str | int | Iterable[Head | str | int]
Names = str | Iterable[str] | Callable[[str], bool] | None


def all_heads(model: HookedTransformer) -> list[Head]:
    return [(layer, head) for layer in range(model.cfg.n_layers) for head in range(model.cfg.n_heads)]


def heads_in(model: HookedTransformer, given: Heads) -> list[Head]:
    return _pairs(given, "head", model.cfg.n_layers, model.cfg.n_heads)


def units_in(model: HookedLSTM, given: Heads) -> list[Head]:
    return _pairs(given, "unit", model.cfg.n_layers, model.lstm.hidden_size)


def mlps_in(model: HookedTransformer, given: int | str | Iterable[int]) -> list[int]:
    layers = range(model.cfg.n_layers)
    if isinstance(given, str) and given == "all":
        return list(layers)
    chosen: list[Any] = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for layer in chosen:
        if not _is_int(layer) or layer not in layers:
            raise ValueError(f"MLP {layer!r} does not exist. Valid layers: {checks.listing(layers)}, or 'all'.")
    return sorted(set(map(int, chosen)))


def _is_int(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _pairs(given: Any, noun: str, layers: int, each: int) -> list[Head]:
    valid = (
        f"this twin has {checks.count(layers, 'layer')} of {checks.count(each, noun)}, (0, 0) to {layers - 1, each - 1}"
    )

    def is_pair(item: Any, kinds: Any) -> bool:
        return isinstance(item, kinds) and len(item) == 2 and all(map(_is_int, item))

    def parse(item: Any) -> Head:
        if isinstance(item, str) and (match := re.fullmatch(r"L?(\d+)[.HU](\d+)", item.strip(), re.IGNORECASE)):
            pair = int(match[1]), int(match[2])
        elif is_pair(item, tuple | list | np.ndarray):
            pair = int(item[0]), int(item[1])
        elif _is_int(item) and layers == 1:
            pair = 0, int(item)
        else:
            raise ValueError(f"{item!r} does not name a {noun}: write (layer, {noun}), '0.1' or 'all'; {valid}.")
        if not (0 <= pair[0] < layers and 0 <= pair[1] < each):
            raise ValueError(f"{noun} {pair} does not exist: {valid}.")
        return pair

    if isinstance(given, str) and given == "all":
        return [(layer, index) for layer in range(layers) for index in range(each)]
    # A tuple of two ints is one (layer, head). A list of ints is that many heads of the only layer.
    single = isinstance(given, str) or is_pair(given, tuple) or not isinstance(given, Iterable)
    return sorted({parse(item) for item in ([given] if single else given)})


def _fires(model: Model, name: str) -> bool:
    """TransformerLens lists hook points that run only when a flag in the config asks for them."""
    flags = {
        "hook_result": "use_attn_result",
        "hook_attn_in": "use_attn_in",
        "hook_mlp_in": "use_hook_mlp_in",
        **dict.fromkeys(("hook_q_input", "hook_k_input", "hook_v_input"), "use_split_qkv_input"),
    }
    flag = flags.get(name.rpartition(".")[2])
    return flag is None or getattr(model.cfg, flag)


def hook_names(model: Model, names: Names) -> list[str]:
    """Full names, from full names, endings that pick every layer's (`"pattern"`), or a predicate."""
    valid = [name for name in model.hook_dict if _fires(model, name)]
    if names is None or callable(names):
        chosen = list(filter(names, valid))
    else:
        chosen = []
        for name in names if isinstance(names, Iterable) and not isinstance(names, str) else [names]:
            endings = (f".{name}", f".hook_{name}")
            matches = [full for full in valid if f".{full}".endswith(endings)]
            if not matches and isinstance(name, str) and get_act_name(name) in valid:
                matches = [get_act_name(name)]
            chosen += matches or [checks.one_of("the hook point", name, valid)]
    if not chosen:
        raise ValueError(f"the names match no hook point. Valid: {checks.listing(valid, 80)}.")
    return list(dict.fromkeys(chosen))


def has_two_position_axes(name: str) -> bool:
    """Attention scores and patterns are [batch, head, query, key]; the rest are [batch, pos, ...]."""
    return name.endswith(("hook_pattern", "hook_attn_scores"))
