"""Lets a model take strings, as every TransformerLens tutorial expects, and arrays and Datasets too."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tokenizers
import torch
from jaxtyping import Int
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from dyckinterp.errors import BadValue
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.task import Task, as_task
from dyckinterp.language.tokens import END, FIRST_TOKEN, MARKS, PAD, START, Alphabet, end_positions, numbers_in
from dyckinterp.twins.config import NEXT_TOKEN


def task_of(model: Any) -> Task:
    """A user's own model is of the brackets, unless it has a `task` or `any_model.tied` has given it one."""
    return as_task(getattr(model, "task", None))


def knows_next_tokens(model: Any) -> bool:
    """Whether the twin that this model is, or was made from, was trained on next tokens."""
    config = model.origin.config if hasattr(model, "origin") else None
    return config is not None and config.objective == NEXT_TOKEN


def places_among(logit_count: int, alphabet: Alphabet) -> list[int]:
    """Where each answer is among a model's logits, of which it has one for each answer, or else for each token."""
    return list(range(logit_count) if logit_count == len(alphabet.answers) else alphabet.answer_tokens)


def core_tokenizer(alphabet: Alphabet, marks: Sequence[str], unknown: str | None = None) -> tokenizers.Tokenizer:
    """It splits text into a task's symbols, between START and END. `marks` are the names of START, PAD and END."""
    tokens = [*marks, *alphabet.tokens[FIRST_TOKEN:], *([unknown] if unknown else [])]
    numbers = {token: number for number, token in enumerate(tokens)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, unknown or "<unk>"))
    if alphabet.separator:
        core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    else:
        core.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex("."), "isolated")
        core.decoder = tokenizers.decoders.Fuse()
    core.post_processor = tokenizers.processors.TemplateProcessing(
        single=[marks[START], "$A", marks[END]], special_tokens=[(marks[START], START), (marks[END], END)]
    )
    return core


def make_tokenizer(alphabet: Alphabet) -> PreTrainedTokenizerFast:
    """A Hugging Face tokenizer of a task's tokens, which needs no network."""
    core = core_tokenizer(alphabet, MARKS)
    start, pad, end = (
        tokenizers.AddedToken(mark, special=True, single_word=bool(alphabet.separator)) for mark in MARKS
    )
    # A word may hold END, and letters may spell it. Only a setting that is given here is saved with the tokenizer.
    text_may_hold_marks = bool(alphabet.separator) or any(set(mark) <= set(alphabet.symbols) for mark in MARKS)
    tokenizer: Any = PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token=start, pad_token=pad, eos_token=end, split_special_tokens=text_may_hold_marks
    )
    tokenizer._encode_plus = partial(_encode_plus, tokenizer)  # calling it, `encode` and `tokenize` all end here
    return tokenizer


def _encode_plus(tokenizer: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return type(tokenizer)._encode_plus(tokenizer, *args, **kwargs)
    except Exception as error:  # the tokenizers library raises nothing more specific
        if "[UNK]" not in str(error):
            raise
        tokens = " ".join(tokenizer.convert_ids_to_tokens(list(range(tokenizer.vocab_size))))
        raise BadValue(
            f"the text holds something that is no token, such as a space. The tokens are {tokens}."
        ) from None


def reads_padding(model: Any) -> bool:
    """Whether the answer is read after the padding, which must then never be trimmed."""
    return getattr(model.cfg, "readout", None) == "last"


def marked(logits: Any, model: Any) -> Tensor:
    """Notes on the logits what `logit_diff` needs to know of their model, in a form that torch can save with them."""
    logits.reads_padding, logits.task = reads_padding(model), task_of(model).description
    return logits


def to_tokens(
    model: Any,
    input: Any,
    prepend_bos: bool | None = None,
    padding_side: str | None = None,
    move_to_device: bool = True,
    truncate: bool = True,
) -> Int[Tensor, "batch pos"]:
    """In place of TransformerLens's, which would cut a long string short rather than refuse it.

    `prepend_bos=False` gives the bare tokens.
    """
    if padding_side not in (None, "right"):
        raise BadValue("a twin counts positions from START, so its strings are padded on the right.")
    task = task_of(model)
    if isinstance(input, Dataset):
        task.require_same(input.task, "these strings are")
    if prepend_bos is False and isinstance(input, str) and input in task.alphabet.tokens:
        rows = np.array([[task.alphabet.tokens.index(input)]])
    else:
        rows = task.alphabet.encode(input)
        longest = end_positions(rows).max(initial=1)
        if prepend_bos is False:
            rows = np.where(rows == END, PAD, rows)[:, 1:longest]
        elif not reads_padding(model):
            rows = rows[:, : longest + 1]
    return torch.tensor(rows, dtype=torch.long, device=next(model.parameters()).device if move_to_device else "cpu")


def as_input(model: Any, input: Any, prepend_bos: bool | None = None, padding_side: str | None = None) -> Tensor:
    """Token numbers stay as they are, in whatever they come. Text is tokenized."""
    if isinstance(input, Tensor):
        return input.long() if input.dtype in (torch.uint8, torch.int8, torch.int16) else input
    if (numbers := numbers_in(input)) is not None:
        return torch.tensor(numbers, dtype=torch.long, device=next(model.parameters()).device)
    if prepend_bos is False:
        raise BadValue("a twin has only seen strings between START and END, so drop prepend_bos=False.")
    return to_tokens(model, input, padding_side=padding_side)
