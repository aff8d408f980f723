"""A model's activations on strings: the ways to name hook points, and a cache that knows its strings' lengths."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from transformer_lens.utilities import Slice, get_act_name

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import Data, as_dataset
from dyckinterp.language.tokens import END, PAD, Tokens, end_positions
from dyckinterp.models import any_model
from dyckinterp.models.devices import full_float32
from dyckinterp.models.examination import Model, examine, is_of_absent_mlp
from dyckinterp.models.inference import BATCH_SIZE, batches
from dyckinterp.models.lens_methods import GainCache
from dyckinterp.models.padding import at_end, by_position, left_as_computed, with_end_copied

Names = str | Iterable[str] | Callable[[str], bool] | None
# TransformerLens lists these hook points, and runs them only when a flag in the config asks for them.
_FLAGS = {"hook_result": "use_attn_result", "hook_attn_in": "use_attn_in", "hook_mlp_in": "use_hook_mlp_in"}
_FLAGS |= dict.fromkeys(("hook_q_input", "hook_k_input", "hook_v_input"), "use_split_qkv_input")


def hook_names(model: Model, names: Names) -> list[str]:
    """Full names, from full names, endings that pick every layer's (`"pattern"`), or a predicate."""
    examined = examine(model)
    off = tuple(f".{ending}" for ending, flag in _FLAGS.items() if not getattr(model.cfg, flag, False))
    valid = [name for name in model.hook_dict if not name.endswith(off) and not is_of_absent_mlp(model, name)]
    if names is None or callable(names):
        chosen = [name for name in filter(names, valid) if name in examined.firing]
    else:
        chosen = []
        for name in names if isinstance(names, Iterable) and not isinstance(names, str) else [names]:
            endings = (f".{name}", f".hook_{name}")
            matches = [full for full in valid if f".{full}".endswith(endings)]
            if not matches and isinstance(name, str) and get_act_name(name) in valid:
                matches = [get_act_name(name)]
            chosen += matches or [checks.one_of("the hook point", name, valid)]
    if not chosen:
        raise BadValue(f"the names match no hook point. Valid: {checks.listing(valid, 80)}.")
    examined.require_firing(chosen)
    return list(dict.fromkeys(chosen))


def in_every_layer(model: Model, ending: str) -> list[str]:
    """The full name of one hook point, such as `attn.hook_pattern`, for each layer in turn."""
    names = [f"blocks.{layer}.{ending}" for layer in range(model.cfg.n_layers)]
    examine(model).require_firing(names)
    return names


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


@torch.no_grad()
@full_float32()
@left_as_computed()
def run_with_cache(
    model: Model, tokens: Int[Tensor, "batch pos"], names: list[str]
) -> tuple[Tensor, dict[str, Tensor]]:
    return model.run_with_cache(tokens, names_filter=names, return_cache_object=False)  # type: ignore[return-value]


def activations(
    model: Model, tokens: Tokens, names: list[str]
) -> Iterator[tuple[Int[np.ndarray, " batch"], Int[Tensor, "batch pos"], dict[str, Tensor]]]:
    """Yields each batch's rows, tokens and activations, for work that need not hold them all."""
    for rows, batch in batches(model, tokens):
        yield rows, batch, run_with_cache(model, batch, names)[1]


def cache(
    model: Model, strings: Data = None, names: Names = None, *, batch_size: int = BATCH_SIZE, max_gb: float = 4
) -> StringCache:
    """Keep a model's activations on strings, in their order. The default is the twin's ID test set.

    `names` is a hook name, an ending such as `"pattern"`, a list of those, or a predicate. The default is all.
    A cache larger than `max_gb` is refused before it is built.

    The result is an ActivationCache that also has `.end`, `.mask` and `.at_end(name)`. The padding repeats END, so
    position -1 is END in every string, and `.mask` picks each real token once. An LSTM that is read after the padding
    has its own values there.
    """
    model = any_model.tied(model, strings)
    data, chosen = any_model.strings_for(model, strings), hook_names(model, names)
    size = checks.whole("batch_size", batch_size, 1, 10**9)
    reads_padding = any_model.reads_padding(model)
    width = data.tokens.shape[1] if reads_padding else end_positions(data.tokens).max() + 1
    tokens = torch.tensor(data.tokens[:, :width], device=any_model.device_of(model)).long()
    result: dict[str, Tensor] = {}
    for first in range(0, len(data), size):
        batch = tokens[first : first + size]
        part = run_with_cache(model, batch, chosen)[1]
        if not result:
            gigabytes = len(data) * sum(values[0].nbytes for values in part.values()) / 1e9
            if gigabytes > max_gb:
                raise BadValue(
                    f"this cache would take {gigabytes:.1f} GB. Pass fewer names or strings, or raise max_gb."
                )
            result = {name: values.new_empty(len(data), *values.shape[1:]) for name, values in part.items()}
        for name, values in part.items():
            result[name][first : first + size] = values if reads_padding else with_end_copied(values, batch, name)
    return StringCache(result, model, list(data.strings), tokens)


def attention(model: Model, strings: Dataset | str | list[str]) -> pd.DataFrame:
    """A transformer's attention, with a row for each string, head, query and key that the query can see.

    Brackets have the key's `depth` too. END's attention is `table[table.query_token == "END"]`.
    """
    model = any_model.tied(model, strings)
    data = as_dataset(strings, task=any_model.task_of(model))
    names = in_every_layer(any_model.transformer_only(model, "attention"), "attn.hook_pattern")
    found = cache(model, data, names)
    patterns = any_model.to_numpy(torch.stack([found[name] for name in names], dim=1))  # string layer head query key
    tables = []
    for string, pattern, row in zip(data.strings, patterns, data.tokens, strict=True):
        labels = np.array(data.task.alphabet.token_labels(string))
        visible = np.broadcast_to(np.tri(len(labels), dtype=bool), (*pattern.shape[:2], len(labels), len(labels)))
        layer, head, query, key = np.nonzero(visible)
        columns = {"string": string, "layer": layer, "head": head, "query": query, "query_token": labels[query]}
        columns |= {"key": key, "key_token": labels[key]}
        if shown := data.task.parts.shown_variable:
            columns[shown] = data.task.parts.variables[shown].values(row[None])[0, key]
        tables.append(pd.DataFrame(columns | {"attention": pattern[layer, head, query, key]}))
    return pd.concat(tables, ignore_index=True)
