"""Lets a model take bracket strings, as every TransformerLens tutorial expects, and arrays and Datasets too."""

from functools import partial
from typing import Any

import numpy as np
import tokenizers
import torch
from jaxtyping import Int
from torch import Tensor
from transformer_lens import HookedTransformer
from transformers import PreTrainedTokenizerFast

from dyckinterp.language.tokens import END, PAD, START, SYMBOLS, encode, end_positions, numbers_in


def make_tokenizer() -> PreTrainedTokenizerFast:
    """A Hugging Face tokenizer of our five tokens, which needs no network."""
    start, pad, end = SYMBOLS[START], SYMBOLS[PAD], SYMBOLS[END]
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({symbol: index for index, symbol in enumerate(SYMBOLS)}))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex("."), "isolated")
    core.post_processor = tokenizers.processors.TemplateProcessing(
        single=f"{start} $A {end}", special_tokens=[(start, START), (end, END)]
    )
    core.decoder = tokenizers.decoders.Fuse()
    return PreTrainedTokenizerFast(tokenizer_object=core, bos_token=start, pad_token=pad, eos_token=end)


def reads_padding(model: Any) -> bool:
    """Whether the answer is read after the padding, which must then never be trimmed."""
    return getattr(model.cfg, "readout", None) == "last"


def to_tokens(
    model: Any,
    input: Any,
    prepend_bos: bool | None = None,
    padding_side: str | None = None,
    move_to_device: bool = True,
    truncate: bool = True,
) -> Int[Tensor, "batch pos"]:
    """In place of TransformerLens's, which would cut a long string short rather than refuse it.

    The last position of a single string is where the model is read. `prepend_bos=False` gives the bare tokens.
    """
    if padding_side not in (None, "right"):
        raise ValueError("a twin counts positions from START, so its strings are padded on the right.")
    if prepend_bos is False and isinstance(input, str) and input in SYMBOLS:
        rows = np.array([[SYMBOLS.index(input)]])
    else:
        rows = encode(input)
        longest = end_positions(rows).max(initial=1)
        if prepend_bos is False:
            rows = np.where(rows == END, PAD, rows)[:, 1:longest]
        elif not reads_padding(model):
            rows = rows[:, : longest + 1]
    return torch.tensor(rows, dtype=torch.long, device=next(model.parameters()).device if move_to_device else None)


def as_input(model: Any, input: Any, prepend_bos: bool | None = None, padding_side: str | None = None) -> Tensor:
    """Token numbers stay as they are, in whatever they come. Text is tokenized."""
    if isinstance(input, Tensor):
        return input.long() if input.dtype in (torch.uint8, torch.int8, torch.int16) else input
    if (numbers := numbers_in(input)) is not None:
        return torch.tensor(numbers, dtype=torch.long)
    if prepend_bos is False:
        raise ValueError("a twin has only seen strings between START and END, so drop prepend_bos=False.")
    return to_tokens(model, input, padding_side=padding_side)


def _input_to_embed(
    model: HookedTransformer, input: Any, prepend_bos: Any = None, padding_side: Any = None, *args: Any, **kwargs: Any
) -> Any:
    tokens = as_input(model, input, prepend_bos, padding_side)
    return HookedTransformer.input_to_embed(model, tokens, prepend_bos, padding_side, *args, **kwargs)


def equip(model: Any) -> None:
    """Set on the instance, so that the model stays a HookedTransformer and not a subclass of it."""
    model.tokenizer = make_tokenizer()
    model.to_tokens = partial(to_tokens, model)
    model.input_to_embed = partial(_input_to_embed, model)
