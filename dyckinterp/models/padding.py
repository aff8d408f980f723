"""Makes the padding after END repeat END, so that the last position of a batch is each string's END.

A causal model never reads what follows END. So a copy there changes no value up to END, and no gradient.
Where a row goes on with an output, the padding repeats that output's last token instead.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint

from dyckinterp.language.tokens import END, PAD

_is_wanted = ContextVar("is_wanted", default=True)
_running_tokens: ContextVar[Tensor | None] = ContextVar("running_tokens", default=None)


def has_two_position_axes(name: str) -> bool:
    """Attention scores and patterns are [batch, head, query, key]; the rest are [batch, pos, ...]."""
    return name.endswith(("hook_pattern", "hook_attn_scores"))


def by_position(name: str, values: Tensor) -> Float[Tensor, "batch pos ..."]:
    return values.transpose(1, 2) if has_two_position_axes(name) else values


def at_end(values: Float[Tensor, "batch pos ..."], tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch ..."]:
    return values[torch.arange(len(tokens), device=tokens.device), (tokens == END).int().argmax(1)]


def _is_padding(tokens: Int[Tensor, "batch pos"]) -> Tensor:
    return (tokens == PAD) & ((tokens == END).cumsum(1) > 0)


def with_end_copied(values: Tensor, tokens: Int[Tensor, "batch pos"] | None, name: str = "") -> Tensor:
    """`values` with END's in place of the padding's. `name` is their hook point's. Without tokens, nothing changes."""
    rows = by_position(name, values)
    if tokens is None or rows.shape[:2] != tokens.shape or not rows.is_floating_point():
        return values
    tokens = tokens.to(values.device)
    places = torch.arange(tokens.numel(), device=tokens.device).view_as(tokens)
    sources = places.masked_fill(_is_padding(tokens), 0).cummax(1).values
    copied = rows.flatten(0, 1).index_select(0, sources.flatten()).view(rows.shape)
    return by_position(name, copied).contiguous()


def to_copy_in(tokens: Int[Tensor, "batch pos"] | None) -> Int[Tensor, "batch pos"] | None:
    """The tokens, if a forward pass on them has END to copy, and otherwise None."""
    return tokens if tokens is not None and _is_wanted.get() and _is_padding(tokens).any() else None


@contextmanager
def left_as_computed() -> Iterator[None]:
    """Saves the time of copying, in our own passes, which find END themselves."""
    before = _is_wanted.set(False)
    try:
        yield
    finally:
        _is_wanted.reset(before)


@contextmanager
def copied_for_hooks(model: nn.Module, tokens: Int[Tensor, "batch pos"] | None) -> Iterator[None]:
    """END is copied anew before each hook, so a hook that caches also sees what an earlier one did to END."""
    points = [] if tokens is None else [module for module in model.modules() if isinstance(module, HookPoint)]
    hooks = [(point._forward_hooks, key, hook) for point in points for key, hook in point._forward_hooks.items()]
    before = _running_tokens.set(tokens)  # a hook may run the model again, on other strings
    try:
        for holder, key, hook in hooks:
            holder[key] = partial(_call_hook, hook)
        yield
    finally:
        _running_tokens.reset(before)
        for holder, key, hook in hooks:
            if key in holder:  # a hook may remove itself
                holder[key] = hook


def _call_hook(hook: Callable[..., Any], point: HookPoint, *arguments: Any) -> Any:
    *inputs, output = arguments
    output = with_end_copied(output, _running_tokens.get(), point.name or "")
    edited = hook(point, *inputs, output)
    return output if edited is None else edited
