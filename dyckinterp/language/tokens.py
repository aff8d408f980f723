"""Bracket strings as rows of tokens: START, the brackets, END, then PAD."""

import os
from collections.abc import Iterable, Mapping

import numpy as np
from jaxtyping import Bool, Int, UInt8

START, PAD, END, OPEN, CLOSE = range(5)
SYMBOLS = ("START", "PAD", "END", "(", ")")
MAX_LENGTH = 40
CONTEXT = MAX_LENGTH + 2

Tokens = UInt8[np.ndarray, "string pos"]


def fault_in(string: object) -> str | None:
    """Why `string` is not a bracket string, or None."""
    if not isinstance(string, str):
        return f"is {type(string).__name__}, not text"
    if stray := string.strip("()"):
        return f"holds {stray[0]!r}; only '(' and ')' are allowed"
    if len(string) > MAX_LENGTH:
        return f"has {len(string):,} brackets; the limit is {MAX_LENGTH}"
    return None


def encode(strings: str | Iterable[str]) -> Tokens:
    """Token rows [string, 42]. One bare string counts as one string."""
    if isinstance(strings, str):
        strings = [strings]
    if not isinstance(strings, Iterable) or isinstance(strings, Mapping | os.PathLike):
        raise ValueError(f"expected bracket strings or a Dataset, not {type(strings).__name__}.")
    strings = list(strings)
    for index, string in enumerate(strings):
        if fault := fault_in(string):
            raise ValueError(f"string {index} ({string!r:.60}) {fault}.")
    text = np.array(strings, dtype=f"S{MAX_LENGTH}").view(np.uint8).reshape(len(strings), MAX_LENGTH)
    return from_brackets(text == ord(")"), (text != 0).sum(1))


def from_brackets(closing: Bool[np.ndarray, "string 40"], length: Int[np.ndarray, " string"]) -> Tokens:
    tokens = np.full((len(length), CONTEXT), PAD, np.uint8)
    tokens[:, 0] = START
    np.copyto(tokens[:, 1:-1], closing.astype(np.uint8) + OPEN, where=np.arange(MAX_LENGTH) < length[:, None])
    tokens[np.arange(len(length)), length + 1] = END
    return tokens


def decode(tokens: Tokens) -> list[str]:
    text = np.frombuffer(b"\0\0\0()", np.uint8)[tokens[:, 1:-1]]
    return [row.decode() for row in np.ascontiguousarray(text).view(f"S{MAX_LENGTH}")[:, 0].tolist()]


def end_positions(tokens: Tokens) -> Int[np.ndarray, " string"]:
    return (tokens == END).argmax(1)


def depths(tokens: Tokens) -> Int[np.ndarray, "string pos"]:
    """Opening minus closing brackets up to each position, its own bracket included."""
    return np.cumsum(np.array([0, 0, 0, 1, -1], np.int8)[tokens], axis=1, dtype=np.int8)


def token_labels(string: str) -> list[str]:
    return [SYMBOLS[START], *string, SYMBOLS[END]]
