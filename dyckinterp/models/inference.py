"""Running a model on strings: through the kernel, or in batches of like length with the padding trimmed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.answers import as_answers, probability
from dyckinterp.language.datasets import Dataset, Strings
from dyckinterp.language.drawing import as_dataset
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import MOST_LENGTH, MOST_SYMBOLS, Task, as_task, described
from dyckinterp.language.tokens import Alphabet, Tokens, end_positions, numbers_in
from dyckinterp.models import any_model, plain
from dyckinterp.models.copying import has_hooks
from dyckinterp.models.examination import Model, examine

BATCH_SIZE = 128
_ANY_TASK = Alphabet(tuple(map(str, range(MOST_SYMBOLS))), MOST_LENGTH, " ")  # it takes the token rows of all tasks


def to_tokens(strings: Strings, *, task: Task | str | None = None) -> Int[Tensor, "batch pos"]:
    """Token rows for a model: START 0, PAD 1, END 2, and then the task's symbols, such as `(` 3 and `)` 4.

    Args:
        strings: A string, a list of them, or a Dataset.
        task: A Task, or a shipped task's name. The default is the Dataset's, or else the brackets.

    Returns:
        A tensor of [string, position], padded to the full width, which is the task's `max_length` plus 2.

    >>> to_tokens(["()"])[0, :6].tolist()
    [0, 3, 4, 2, 1, 1]
    """
    return torch.tensor(Dataset(strings, task=task).tokens).long()


def logit_diff(
    logits: Float[Tensor, "string pos logit"], tokens: Any, model: Model | None = None
) -> Float[Tensor, " string"]:
    """The logit of True less that of False, where each string is read.

    As a metric for `transformer_lens.patching`, it is `lambda logits: di.logit_diff(logits, tokens).mean()`.

    Args:
        logits: What the model returned, at every position.
        tokens: What the model was given: token rows, strings or a Dataset.
        model: The model. It is needed for bare strings of a task other than the brackets, and for an LSTM's logits that
            have been copied or sliced since it returned them, since an LSTM may be read after the padding.

    Returns:
        A value for each string. Gradients flow through it.
    """
    task = None if model is None else any_model.task_of(model)
    if task is None and hasattr(logits, "task"):  # an LSTM's have its description, which torch can save with them
        task = described(logits.task)
    ends = end_positions(_rows(tokens, task))
    if not isinstance(logits, Tensor) or logits.ndim != 3 or len(logits) != len(ends) or logits.shape[1] <= ends.max():
        found = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise BadValue(
            f"logits must be a tensor of [string, position, logit] for these {len(ends)} strings, not {found}."
        )
    reads_padding: bool | None
    if model is not None:
        reads_padding = any_model.reads_padding(any_model.checked(model))
    elif logits.shape[2] > 2:  # a transformer has a logit for each token
        reads_padding = False
    elif (reads_padding := getattr(logits, "reads_padding", None)) is None:
        raise BadValue("these could be an LSTM's logits, which may be read after the padding. Pass model= too.")
    if reads_padding and logits.shape[1] != (context := as_task(task).alphabet.context):
        raise BadValue(f"this LSTM is read after the padding, so give it rows of {context}, as to_tokens makes them.")
    read = logits[:, -1] if reads_padding else logits[np.arange(len(ends)), ends]
    return read[:, 1] - read[:, 0]


def _rows(tokens: Any, task: Task | None) -> Tokens:
    if task is None and numbers_in(tokens) is not None:
        return _ANY_TASK.encode(tokens)
    try:
        return Dataset(tokens, task=task).tokens
    except BadValue as error:
        if task is not None:
            raise
        raise BadValue(f"{error} For the strings of another task than the brackets, pass model= too.") from error


def batches(
    model: Model, tokens: Tokens, batch_size: int = BATCH_SIZE, trim: bool = True
) -> Iterator[tuple[Int[np.ndarray, " batch"], Int[Tensor, "batch pos"]]]:
    """Yields each batch's rows in `tokens`, and its tokens on the model's device.

    A user's hook may take the last position for END. So a model with hooks gets strings of one length at a time.
    """
    size = checks.whole("batch_size", batch_size, 1, 10**9)
    ends, trim = end_positions(tokens), trim and not any_model.reads_padding(model)
    order = np.argsort(ends, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(ends[order])) + 1) if trim and has_hooks(model) else [order]
    for group in groups:
        for first in range(0, len(group), size):
            rows = group[first : first + size]
            width = ends[rows[-1]] + 1 if trim else tokens.shape[1]
            yield rows, torch.from_numpy(tokens[rows, :width]).to(any_model.device_of(model), torch.long)


def logits_of(model: Model, tokens: Tokens, batch_size: int = BATCH_SIZE) -> Float[np.ndarray, "string 2"]:
    """From the kernel if it computes this model exactly, and otherwise from the model's own forward pass."""
    checks.whole("batch_size", batch_size, 1, 10**9)
    config = examine(model).plain
    if config is not None and plain.kernel_can_score(config, tensors := plain.tensors_of(model, config)):
        return plain.kernel_logits(config, [tensors], tokens)[0]
    return torch_logits(model, tokens, batch_size)


@torch.no_grad()
def torch_logits(model: Model, tokens: Tokens, batch_size: int = BATCH_SIZE) -> Float[np.ndarray, "string 2"]:
    result = np.empty((len(tokens), 2))
    for rows, batch in batches(model, tokens, batch_size):
        result[rows] = any_model.answer_logits(model, batch).cpu().double().numpy()
    return result


def finite(logits: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    if not np.isfinite(logits).all():
        raise BadValue("the model's logits are NaN or infinite: check its weights and any hooks on it.")
    return logits


def predict(model: Model, strings: Strings, *, batch_size: int = BATCH_SIZE) -> Float[np.ndarray, " string"]:
    """Run a model on strings. Hooks that you attached to it take effect.

    Args:
        model: A twin's model, as `load` returns it.
        strings: A string, a list of them, or a Dataset.
        batch_size: How many strings torch runs at once.

    Returns:
        P(True) for each string, in the order given.
    """
    return probability(finite(logits_of(model, as_dataset(strings, task=any_model.task_of(model)).tokens, batch_size)))


def accuracy(model: Model, dataset: Strings | Splits) -> float:
    """The share of strings that a model answers as labelled. Hooks that you attached to it take effect.

    Args:
        model: A twin's model, as `load` returns it.
        dataset: A Dataset, or plain strings, which the task's first rule labels. Of Splits, it takes the ID test set.
    """
    data = any_model.strings_for(model, dataset)
    return float(np.mean(as_answers(predict(model, data)) == data.labels))


def label_and_rule(model: Model, data: Splits) -> tuple[str | None, str | None]:
    """The twin's label, and the rule to hold it to: that of its label, or else the task's first, if it has any."""
    label = data.rule({name: predict(model, test) for name, test in data.tests.items()})
    return label, label if label in data.task.rules else next(iter(data.task.rules), None)
