"""A point is a hook point, or one head's or neuron's part of it. It is read and replaced place by place."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from dyckinterp.errors import BadValue
from dyckinterp.interventions import sites
from dyckinterp.interventions.graph import EMBED
from dyckinterp.language.tokens import END, PAD, Tokens
from dyckinterp.models import any_model
from dyckinterp.models.caching import activations
from dyckinterp.models.examination import Model
from dyckinterp.models.hook_names import hook_names
from dyckinterp.models.inference import batches, finite
from dyckinterp.models.lstm import HookedLSTM
from dyckinterp.models.padding import by_position, has_two_position_axes

Where = Bool[np.ndarray, "string pos"]
Hook = tuple[str, Callable[..., Tensor]]
# What the last layer's keys and values are made from. At its other hook points, only END reaches the answer.
_READ_EVERYWHERE = re.compile(r"\.(ln1\.\w+|hook_(resid_pre|attn_in|[kv]_input|rot_k|k|v))$")


@dataclass(frozen=True)
class Point:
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
        ((layer, unit),) = sites.units_in(model, name)
        return f"blocks.{layer}.hook_hidden", (unit,)
    if match := re.fullmatch(r"(L\d+H\d+)(?:\.(q|k|v|pattern))?", name):
        ((layer, head),) = sites.heads_in(any_model.transformer_only(model, name), match[1])
        return f"blocks.{layer}.attn.hook_{match[2] or 'z'}", (head,)
    if re.fullmatch(r"L\d+N\d+", name):
        ((layer, neuron),) = sites.neurons_in(any_model.transformer_only(model, name), name)
        return f"blocks.{layer}.mlp.hook_post", (neuron,)
    if match := re.fullmatch(r"L(\d+)MLP", name):
        (layer,) = sites.mlps_in(any_model.transformer_only(model, name), int(match[1]))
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


@torch.no_grad()
def margins(
    model: Model, tokens: Tokens, hooks_for: Sequence[Callable[[np.ndarray, int], Hook]] = ()
) -> Float[np.ndarray, " string"]:
    """The logit of True less that of False. Each of `hooks_for` makes a hook from a batch's rows and its width."""
    result = np.empty(len(tokens))
    for rows, batch in batches(model, tokens):
        with model.hooks([each(rows, batch.shape[1]) for each in hooks_for]):
            logits = any_model.answer_logits(model, batch).cpu().double()
        result[rows] = (logits[:, 1] - logits[:, 0]).numpy()
    return finite(result)
