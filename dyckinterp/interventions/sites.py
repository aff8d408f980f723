"""The ways to name the parts of a model and their positions, and reading or replacing a part place by place."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.interventions.graph import EMBED, Graph, graph_of
from dyckinterp.language.tokens import END, PAD, Tokens
from dyckinterp.models import any_model
from dyckinterp.models.caching import activations, hook_names
from dyckinterp.models.examination import HookedLSTM, HookedTransformer, Model
from dyckinterp.models.inference import Hook, HookMaker, Logits, finite, torch_logits
from dyckinterp.models.padding import by_position, has_two_position_axes
from dyckinterp.models.text_input import task_of
from dyckinterp.twins.config import Head

Heads = Head | str | int | Iterable[Head | str | int]
Where = Bool[np.ndarray, "string pos"]
# What the last layer's keys and values are made from. At its other hook points, only END reaches the answer.
_READ_EVERYWHERE = re.compile(r"\.((ln1|k_norm)\.\w+|hook_(resid_pre|attn_in|[kv]_input|rot_k|k|v))$")


def all_heads(model: HookedTransformer) -> list[Head]:
    return [(layer, head) for layer in range(model.cfg.n_layers) for head in range(model.cfg.n_heads)]


def graph_in(model: HookedTransformer) -> Graph:
    return graph_of(model.cfg.n_layers, model.cfg.n_heads, model.cfg.attn_only, model.cfg.parallel_attn_mlp)


def heads_in(model: HookedTransformer, given: Heads) -> list[Head]:
    return _pairs(given, "head", model.cfg.n_layers, model.cfg.n_heads)


def neurons_in(model: HookedTransformer, given: Heads) -> list[Head]:
    _require_mlps(model)
    return _pairs(given, "neuron", model.cfg.n_layers, model.cfg.d_mlp or 0)


def positions_in(model: Any, given: int | Iterable[int] | None) -> tuple[int, ...] | None:
    if given is None:
        return None
    several = isinstance(given, Iterable) and not isinstance(given, str) and getattr(given, "ndim", 1) > 0
    longest = task_of(model).max_length
    ends = -(longest + 2), longest  # START of the longest string, counted from its END, and its last symbol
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


@dataclass(frozen=True)
class Point:
    """A hook point, or one head's or neuron's part of it."""

    hook: str
    part: tuple[int, ...] = ()  # a head, a neuron or a unit
    is_end_only: bool = False
    reads_padding: bool = False

    def places(self, tokens: Tokens) -> Where:
        """Those from which it can reach the answer."""
        return tokens == END if self.is_end_only else (tokens != PAD) | self.reads_padding


def points_in(model: Model, name: Any) -> list[Point]:
    """From a hook name or its ending, a node such as `L1H2`, `L1H2.v` or `L0MLP`, a neuron `L0N5`, or a unit `L0U5`."""
    if not isinstance(name, str):
        raise BadValue(f"{name!r:.60} names no place in the model. Give a hook name, or a node such as 'L1H2.v'.")
    hook, part = _hook_and_part(any_model.checked(model), name)
    return [
        Point(each, part, _is_end_only(model, each), any_model.reads_padding(model)) for each in hook_names(model, hook)
    ]


def _hook_and_part(model: Any, name: str) -> tuple[str, tuple[int, ...]]:
    if isinstance(model, HookedLSTM) and re.fullmatch(r"L\d+U\d+", name):
        ((layer, unit),) = units_in(model, name)
        return f"blocks.{layer}.hook_hidden", (unit,)
    if match := re.fullmatch(r"(L\d+H\d+)(?:\.(q|k|v|pattern))?", name):
        ((layer, head),) = heads_in(any_model.transformer_only(model, name), match[1])
        hook, cfg = f"blocks.{layer}.attn.hook_{match[2] or 'z'}", model.cfg
        is_grouped = cfg.n_key_value_heads not in (None, cfg.n_heads) and not cfg.ungroup_grouped_query_attention
        if is_grouped and match[2] in ("k", "v"):
            raise BadValue(
                f"{name} is shared with other heads, since this model groups its queries. Name {hook} instead."
            )
        return hook, (head,)
    if re.fullmatch(r"L\d+N\d+", name):
        ((layer, neuron),) = neurons_in(any_model.transformer_only(model, name), name)
        return f"blocks.{layer}.mlp.hook_post", (neuron,)
    if match := re.fullmatch(r"L(\d+)MLP", name):
        (layer,) = mlps_in(any_model.transformer_only(model, name), int(match[1]))
        return f"blocks.{layer}.hook_mlp_out", ()
    if name == EMBED and not isinstance(model, HookedLSTM):
        return "blocks.0.hook_resid_pre", ()
    return name, ()


def _is_end_only(model: Model, hook: str) -> bool:
    if isinstance(model, HookedLSTM) or has_two_position_axes(hook):
        return False
    is_late = hook.startswith((f"blocks.{model.cfg.n_layers - 1}.", "ln_final", "unembed"))
    return is_late and not _READ_EVERYWHERE.search(hook)


def gather(
    model: Model, tokens: Tokens, hook: str, where: Where, part: tuple[int, ...] = ()
) -> Float[np.ndarray, "place feature"]:
    """One hook point's activations at the chosen places, string by string."""
    slots, result = np.cumsum(where).reshape(where.shape) - 1, None
    for rows, batch, values in activations(model, tokens, [hook]):
        found = by_position(hook, values[hook]).cpu()
        found = found.select(2, part[0]) if part else found
        if has_two_position_axes(hook):  # keys out of sight count as 0, however the batch was trimmed
            found = torch.nn.functional.pad(found.nan_to_num(neginf=0), (0, tokens.shape[1] - batch.shape[1]))
        flat, chosen = any_model.to_numpy(found.reshape(*batch.shape, -1)), where[rows, : batch.shape[1]]
        if result is None:
            result = np.empty((where.sum(), flat.shape[2]))
        result[slots[rows, : batch.shape[1]][chosen]] = flat[chosen]
    assert result is not None
    return result


class Replacement(NamedTuple):
    point: Point
    values: Float[np.ndarray, "row feature"]
    rows: Int[np.ndarray, "string pos"]  # the row of `values` that each place takes, or -1 to keep its own

    def hook_for(self, strings: Int[np.ndarray, " batch"], width: int) -> Hook:
        rows = self.rows[strings, :width]
        if self.point.is_end_only:  # in a changed twin the other places might matter, so none is left as it was
            rows = np.broadcast_to(rows.max(1, keepdims=True), rows.shape)

        def replace(value: Tensor, hook: Any) -> Tensor:
            now = rows[:, hook.ctx["position"]] if value.ndim == 2 else rows  # an LSTM's hooks see one position
            changed = value.clone()
            index: tuple[Any, ...] = (*np.nonzero(now >= 0), *self.point.part)
            changed[index] = torch.from_numpy(self.values[now[now >= 0]]).to(value).view_as(changed[index])
            return changed

        return self.point.hook, replace


def logits_under(model: Model, tokens: Tokens, hooks: Sequence[HookMaker] = ()) -> Logits:
    return finite(torch_logits(model, tokens, hooks=hooks))
