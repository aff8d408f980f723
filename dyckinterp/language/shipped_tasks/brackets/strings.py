"""The strings of the paper's task: up to 40 brackets, of one kind."""

import numpy as np
from jaxtyping import Int

from dyckinterp.language.tokens import FIRST_TOKEN, Alphabet, Tokens

ALPHABET = Alphabet(("(", ")"), 40, noun="bracket")
OPEN, CLOSE = FIRST_TOKEN, FIRST_TOKEN + 1
SYMBOLS, MAX_LENGTH, CONTEXT = ALPHABET.tokens, ALPHABET.max_length, ALPHABET.context


def depths(tokens: Tokens) -> Int[np.ndarray, "string pos"]:
    """Opening minus closing brackets up to each position, its own bracket included."""
    return np.cumsum(np.array([0, 0, 0, 1, -1], np.int8)[tokens], axis=1, dtype=np.int8)


def lowest_depths(tokens: Tokens) -> Int[np.ndarray, "string pos"]:
    return np.minimum.accumulate(depths(tokens), axis=1).astype(int)
