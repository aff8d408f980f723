"""TransformerLens's ActivationCache, for strings of different lengths."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from torch import Tensor
from transformer_lens.utilities import Slice

from dyckinterp.errors import BadValue
from dyckinterp.language.tokens import END, PAD
from dyckinterp.models import any_model
from dyckinterp.models.examination import Model
from dyckinterp.models.gain_cache import GainCache
from dyckinterp.models.padding import at_end, by_position


def _guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    """An inherited method on the residual stream, which refuses where it would give a plausible wrong answer."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def guarded(cache: "StringCache", *args: Any, **kwargs: Any) -> Any:
        any_model.transformer_only(cache.model, method.__name__)
        given = signature.bind(cache, *args, **kwargs).arguments
        if _counts_past_padding(Slice.unwrap(given.get("pos_slice")).slice) and not cache.mask.all():
            raise BadValue(
                "these strings differ in length, so only -1, which is END, can be counted from the back. "
                "Index by cache.end, or cache strings of one length."
            )
        return method(cache, *args, **kwargs)

    return guarded


def _counts_past_padding(positions: Any) -> bool:
    if isinstance(positions, slice):
        return (positions.start or 0) < -1 or (positions.stop or 0) < 0
    return any(position < -1 for position in np.ravel(positions).tolist())


class StringCache(GainCache):
    """An ActivationCache that knows its strings. Positions run to the longest string's END, and padding repeats END."""

    def __init__(self, activations: dict[str, Tensor], model: Model, strings: list[str], tokens: Tensor) -> None:
        super().__init__(activations, model, has_batch_dim=tokens.ndim == 2)
        self.strings = strings
        self._set_tokens(tokens)

    def _set_tokens(self, tokens: Int[Tensor, "*batch pos"]) -> None:
        self.tokens = tokens
        self.end: Int[Tensor, " *batch"] = (tokens == END).int().argmax(-1)
        self.mask: Bool[Tensor, "*batch pos"] = tokens != PAD  # START, the symbols and END

    def at_end(self, name: Any) -> Float[Tensor, "..."]:
        """An activation at each string's END; of an attention pattern, END's row [batch, head, key]."""
        values = self[name]
        full_name = next(key for key, tensor in self.cache_dict.items() if tensor is values)
        tokens = self.tokens.to(values.device)
        if self.has_batch_dim:
            return at_end(by_position(full_name, values), tokens)
        return at_end(by_position(full_name, values[None]), tokens[None])[0]

    def remove_batch_dim(self) -> "StringCache":
        if self.has_batch_dim and len(self.strings) != 1:
            raise BadValue(f"this cache has {len(self.strings)} strings. Pick one with apply_slice_to_batch_dim(i).")
        super().remove_batch_dim()
        self._set_tokens(self.tokens.flatten())
        return self

    def apply_slice_to_batch_dim(self, batch_slice: Any) -> "StringCache":
        chosen = batch_slice if isinstance(batch_slice, Slice) else Slice(batch_slice)
        sliced = super().apply_slice_to_batch_dim(chosen)
        if not self.has_batch_dim:
            return StringCache(sliced.cache_dict, self.model, self.strings, self.tokens)
        rows = np.atleast_1d(np.arange(len(self.strings))[chosen.slice])
        return StringCache(
            sliced.cache_dict, self.model, [self.strings[row] for row in rows], chosen.apply(self.tokens)
        )

    def to(self, device: Any) -> "StringCache":
        super().to(device)
        self._set_tokens(self.tokens.to(device))
        return self

    accumulated_resid = _guarded(GainCache.accumulated_resid)
    apply_ln_to_stack = _guarded(GainCache.apply_ln_to_stack)
    compute_head_results = _guarded(GainCache.compute_head_results)
    decompose_resid = _guarded(GainCache.decompose_resid)
    get_full_resid_decomposition = _guarded(GainCache.get_full_resid_decomposition)
    get_neuron_results = _guarded(GainCache.get_neuron_results)
    logit_attrs = _guarded(GainCache.logit_attrs)
    stack_head_results = _guarded(GainCache.stack_head_results)
    stack_neuron_results = _guarded(GainCache.stack_neuron_results)
