"""Running a model on strings: a plain twin through the kernel, and any other in batches with the padding trimmed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.kernel import cpu, packing
from dyckinterp.language.answers import Answers, answers_from, as_truths, predictions_from, probability
from dyckinterp.language.datasets import Dataset, Strings
from dyckinterp.language.drawing import as_dataset
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task, described
from dyckinterp.language.tokens import Tokens, end_positions
from dyckinterp.models import any_model, naming
from dyckinterp.models.examination import Model, examine
from dyckinterp.models.structure import has_hooks
from dyckinterp.models.text_input import places_among
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import shapes

Logits = Float[np.ndarray, "string answer"]  # in the order of task.answers
Margins = Float[np.ndarray, " string"]
Hook = tuple[str, Callable[..., Tensor]]
HookMaker = Callable[[np.ndarray, int], Hook]  # from a batch's rows and its width
BATCH_SIZE = 128
Tensors = dict[str, Tensor]


def to_tokens(strings: Strings, *, task: Task | str | None = None) -> Int[Tensor, "batch pos"]:
    """Token rows for a model: START 0, PAD 1, END 2, and then the task's symbols, such as `(` 3 and `)` 4.

    They are padded to the full width, which is the task's `max_length` plus 2, and plus its `max_output` if that is
    over 1. `task` is a Task or a shipped task's name. Its default is the Dataset's, or else the brackets.

    >>> to_tokens(["()"])[0, :6].tolist()
    [0, 3, 4, 2, 1, 1]
    """
    return torch.tensor(Dataset(strings, task=task).tokens).long()


def logit_diff(
    logits: Float[Tensor, "string pos logit"], tokens: Any, model: Model | None = None
) -> Float[Tensor, " string"]:
    """The logit of True less that of False, where each string is read. Gradients flow through it.

    Where the answers are words, it is the logit of each string's right answer less the highest of the other answers'.
    That is its label in a Dataset, and otherwise what the task's first rule gives. Logits carry no code, so the rule
    of a task of your own needs `model`.

    As a metric for `transformer_lens.patching`, it is `lambda logits: di.logit_diff(logits, clean).mean()`.

    `logits` is what the model returned at every position, and `tokens` is what it was given: token rows, strings or a
    Dataset. Logits that have been copied or sliced since no longer know their model. They then need `model`, unless
    they are a transformer's, and `tokens` is a Dataset or of the brackets.
    """
    if not isinstance(logits, Tensor) or logits.ndim != 3:
        found = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise BadValue(f"logits must be a tensor of [string, position, logit], not {found}.")
    strings = _strings_behind(logits, tokens, model)
    alphabet, ends, count = strings.task.alphabet, end_positions(strings.tokens), logits.shape[2]
    places = places_among(count, alphabet)
    is_whole = alphabet.is_true_or_false or count == len(alphabet.answers) or count >= len(alphabet.tokens)
    if len(logits) != len(ends) or logits.shape[1] <= ends.max() or count <= max(places) or not is_whole:
        raise BadValue(
            f"logits must be a tensor of [string, position, logit] for these {len(ends)} strings, "
            f"not {list(logits.shape)}."
        )
    reads_padding = getattr(logits, "reads_padding", None) if model is None else any_model.reads_padding(model)
    if reads_padding is None and count == len(alphabet.answers):
        raise BadValue("these could be an LSTM's logits, which may be read after the padding. Pass model= too.")
    if reads_padding and logits.shape[1] != (context := alphabet.context):
        raise BadValue(f"this LSTM is read after the padding, so give it rows of {context}, as to_tokens makes them.")
    read = (logits[:, -1] if reads_padding else logits[np.arange(len(ends)), ends])[:, places]
    if alphabet.is_true_or_false:
        return read[:, 1] - read[:, 0]
    if not strings.has_labels:
        raise BadValue("this needs each string's right answer. Pass a Dataset that has labels, or model= too.")
    right = torch.tensor(strings.answers, dtype=torch.long, device=read.device)[:, None]
    return read.gather(1, right)[:, 0] - read.scatter(1, right, -torch.inf).amax(1)


def _strings_behind(logits: Tensor, tokens: Any, model: Model | None) -> Dataset:
    if model is not None:
        return Dataset(tokens, task=any_model.task_of(any_model.checked(any_model.tied(model, tokens))))
    task = described(logits.task) if hasattr(logits, "task") else None
    if isinstance(tokens, Dataset):
        (task or tokens.task).require_same(tokens.task, "these strings are")
        return tokens
    if task is not None:
        return Dataset(tokens, task=task)
    remedy = "For another task than the brackets, pass model= too."
    try:
        strings = Dataset(tokens)
    except BadValue as error:
        raise BadValue(f"{error} {remedy}") from error
    if logits.shape[2] > len(strings.task.alphabet.tokens):
        raise BadValue(f"there are {logits.shape[2]} logits at each position, more than the brackets have. {remedy}")
    return strings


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


def logits_of(model: Model, tokens: Tokens, batch_size: int = BATCH_SIZE) -> Logits:
    """From the kernel if it computes this model exactly, and otherwise from the model's own forward pass."""
    checks.whole("batch_size", batch_size, 1, 10**9)
    config = examine(model).plain
    if config is not None and kernel_can_score(config, tensors := tensors_of(model, config)):
        return kernel_logits(config, [tensors], tokens)[0]
    return torch_logits(model, tokens, batch_size)


@torch.no_grad()
def torch_logits(model: Model, tokens: Tokens, batch_size: int = BATCH_SIZE, hooks: Sequence[HookMaker] = ()) -> Logits:
    result = np.empty((len(tokens), len(any_model.answer_places(model))))
    for rows, batch in batches(model, tokens, batch_size):
        with model.hooks([make(rows, batch.shape[1]) for make in hooks]) if hooks else nullcontext():
            result[rows] = any_model.answer_logits(model, batch).cpu().double().numpy()
    return result


def finite(logits: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    if not np.isfinite(logits).all():
        raise BadValue("the model's logits are NaN or infinite: check its weights and any hooks on it.")
    return logits


def margins(logits: Logits) -> Margins:
    """The logit of True less that of False."""
    return logits[:, 1] - logits[:, 0]


def answers(logits: Logits) -> Answers:
    """The place among the task's answers of each string's highest logit. A tie goes to the earlier answer."""
    return (as_truths(probability(logits)) if logits.shape[-1] == 2 else logits.argmax(-1)).astype(np.uint8)


def predict(model: Model, strings: Strings, *, batch_size: int = BATCH_SIZE) -> Float[np.ndarray, "string ..."]:
    """P(True) for each string, in the order given. `batch_size` is how many strings torch runs at once.

    Where the answers are words, each string has a row of their probabilities, in the order of `task.answers`.
    """
    model = any_model.tied(model, strings)
    task = any_model.task_of(any_model.checked(model))
    return predictions_from(task.alphabet, finite(logits_of(model, as_dataset(strings, task=task).tokens, batch_size)))


def accuracy(model: Model, dataset: Strings | Splits) -> float:
    """The share of strings that a model answers as labelled.

    Plain strings are labelled by the task's first rule. Of Splits, it takes the ID test set.
    """
    model = any_model.tied(model, dataset)
    data = any_model.strings_for(model, dataset)
    return float(np.mean(answers_from(data.task.alphabet, predict(model, data)) == data.answers))


def label_and_rule(model: Model, data: Splits) -> tuple[str | None, str | None]:
    """The twin's label, and the rule to hold it to: that of its label, or else the task's first, if it has any."""
    predictions = {name: predict(model, test) for name, test in data.tests.items()}
    label = data.rule(predictions, naming.origin_of(model).converged_at)
    return label, label if label in data.task.rules else next(iter(data.task.rules), None)


def tensors_of(model: Model, config: TwinConfig) -> Tensors:
    """A plain model's present weights, not copied. A LayerNorm that is folded away has gain 1 and bias 0."""
    tensors = {name: parameter.detach() for name, parameter in model.named_parameters()}
    like = next(iter(tensors.values()))
    for name in shapes(config).keys() - tensors.keys():
        tensors[name] = like.new_full((config.d_model,), float(name.endswith(".w")))
    return tensors


def kernel_can_score(config: TwinConfig, tensors: Tensors) -> bool:
    in_float32 = all(each.dtype == torch.float32 and each.device.type == "cpu" for each in tensors.values())
    return in_float32 and not torch.is_autocast_enabled("cpu") and not (packing.unsupported(config) or cpu.why_not())


def kernel_logits(
    config: TwinConfig, variants: Sequence[Tensors], tokens: Tokens
) -> Float[np.ndarray, "variant string answer"]:
    shape = cpu.Shape.of(config)
    flat = packing.pack(shape, *({name: tensor.numpy() for name, tensor in each.items()} for each in variants))
    logits = cpu.score_variants(cpu.pick_isa(None), shape, flat, np.ascontiguousarray(tokens)).astype(np.float64)
    if config.arch == "transformer":  # the kernel has no output bias
        logits += np.array([each["unembed.b_U"][None, list(config.answer_logits)].numpy() for each in variants])
    return logits
