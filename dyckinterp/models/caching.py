"""A model's activations on strings."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from jaxtyping import Int
from torch import Tensor

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import Data, as_dataset
from dyckinterp.language.tokens import Tokens, end_positions
from dyckinterp.models import any_model
from dyckinterp.models.devices import full_float32
from dyckinterp.models.examination import Model
from dyckinterp.models.hook_names import Names, hook_names, in_every_layer
from dyckinterp.models.inference import BATCH_SIZE, batches
from dyckinterp.models.padding import left_as_computed, with_end_copied
from dyckinterp.models.string_cache import StringCache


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
    """Keep a model's activations on strings, in their order.

    Args:
        model: A twin's model, as `load` returns it. Hooks on it take effect.
        strings: A string, a list of them, or a Dataset. The default is the twin's ID test set.
        names: A hook name, an ending such as `"pattern"`, a list of those, or a predicate. The default is all.
        batch_size: How many strings torch runs at once.
        max_gb: A cache larger than this is refused before it is built.

    Returns:
        An ActivationCache that also has `.end`, `.mask` and `.at_end(name)`. The padding repeats END, so position -1
        is END in every string, and `.mask` picks each real token once. An LSTM that is read after the padding has its
        own values there.
    """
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
    """Attention patterns, labelled with their tokens.

    Args:
        model: A transformer.
        strings: A string, a list of them, or a Dataset.

    Returns:
        A row for each string, head, query and key that the query can see. Brackets have the key's `depth` too.
        END's attention is `table[table.query_token == "END"]`.
    """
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
