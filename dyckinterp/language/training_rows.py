"""The rows on which a twin learns to predict each next token: START, the string, END and the output."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt8

from dyckinterp.language.datasets import Dataset
from dyckinterp.language.tokens import END, PAD, end_positions


class Rows(NamedTuple):
    """As targets, False and True have the numbers of START and PAD. So mask a loss by `lengths`, and never by token."""

    tokens: UInt8[np.ndarray, "string context+1"]  # a row's last token is only a target, and needs no position
    lengths: Int[np.ndarray, " string"]  # how many tokens of each row are targets, which is all but START


def rows_of(strings: Dataset) -> Rows:
    """Where an output may have several words, a second END closes it, so that a model can learn to stop."""
    alphabet, each = strings.task.alphabet, np.arange(len(strings))
    tokens = np.pad(strings.tokens, [(0, 0), (0, 1)], constant_values=PAD)
    last = end_positions(strings.tokens) + 1
    tokens[each, last] = np.array(alphabet.answer_tokens)[strings.answers]
    for words in strings.outputs.T[1:]:
        goes_on = words != PAD
        last += goes_on
        tokens[each[goes_on], last[goes_on]] = words[goes_on]
    if alphabet.max_output > 1:
        last += 1
        tokens[each, last] = END
    return Rows(tokens, last)
