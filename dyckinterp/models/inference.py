"""Running a model on strings: in batches of like length, with the padding trimmed."""

from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from dyckinterp import checks
from dyckinterp.language import rules
from dyckinterp.language.datasets import Dataset, Splits, Strings, as_dataset
from dyckinterp.language.tokens import CONTEXT, Tokens, encode, end_positions
from dyckinterp.models import any_model
from dyckinterp.models.any_model import Model

BATCH_SIZE = 128


def to_tokens(strings: Strings) -> Int[Tensor, "batch 42"]:
    """Token rows for a model: START 0, PAD 1, END 2, `(` 3, `)` 4.

    Args:
        strings: A bracket string, a list of them, or a Dataset.

    Returns:
        A tensor of [string, 42], padded to the full width.

    >>> to_tokens(["()"])[0, :6].tolist()
    [0, 3, 4, 2, 1, 1]
    """
    return torch.tensor(strings.tokens if isinstance(strings, Dataset) else encode(strings)).long()


def batches(
    model: Model, tokens: Tokens, batch_size: int = BATCH_SIZE, trim: bool = True
) -> Iterator[tuple[Int[np.ndarray, " batch"], Int[Tensor, "batch pos"]]]:
    """Yields each batch's rows in `tokens`, and its tokens on the model's device."""
    size = checks.whole("batch_size", batch_size, 1, 10**9)
    ends = end_positions(tokens)
    order = np.argsort(ends, kind="stable")
    for first in range(0, len(order), size):
        rows = order[first : first + size]
        width = ends[rows[-1]] + 1 if trim and not any_model.reads_padding(model) else CONTEXT
        yield rows, torch.from_numpy(tokens[rows, :width]).to(any_model.device_of(model), torch.long)


@torch.no_grad()
def logits_of(model: Model, tokens: Tokens, batch_size: int = BATCH_SIZE) -> Float[np.ndarray, "string 2"]:
    result = np.empty((len(tokens), 2))
    for rows, batch in batches(model, tokens, batch_size):
        result[rows] = any_model.answer_logits(model, batch).cpu().double().numpy()
    return result


def finite(logits: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    if not np.isfinite(logits).all():
        raise ValueError("the model's logits are NaN or infinite: check its weights and any hooks on it.")
    return logits


def predict(model: Model, strings: Strings, *, batch_size: int = BATCH_SIZE) -> Float[np.ndarray, " string"]:
    """Run a model on strings. Hooks that you attached to it take effect.

    Args:
        model: A twin's model, as `load` returns it.
        strings: A bracket string, a list of them, or a Dataset.
        batch_size: How many strings torch runs at once.

    Returns:
        P(True) for each string, in the order given.
    """
    return rules.probability(finite(logits_of(any_model.checked(model), as_dataset(strings).tokens, batch_size)))


def accuracy(model: Model, dataset: Strings | Splits) -> float:
    """The share of strings that a model answers as labelled. Hooks that you attached to it take effect.

    Args:
        model: A twin's model, as `load` returns it.
        dataset: A Dataset, or plain strings, which are labelled by NESTED. Of Splits, it takes the ID test set.

    Returns:
        That share, from 0 to 1.
    """
    data = as_dataset(dataset)
    return float(np.mean(rules.answers(predict(model, data)) == data.labels))
