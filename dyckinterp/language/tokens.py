"""Bracket strings as rows of tokens: START, the brackets, END, then PAD."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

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


def numbers_in(given: Any) -> Int[np.ndarray, "..."] | None:
    """The token numbers in an array, a tensor or lists of them. None for anything else, such as text."""
    if isinstance(given, list | tuple) and len(given) and not isinstance(given[0], str):
        with suppress(ValueError):  # rows of different lengths
            given = np.array([each.tolist() if hasattr(each, "tolist") else each for each in given])
    if hasattr(given, "detach"):
        given = given.detach().cpu().numpy()
    return given if isinstance(given, np.ndarray) and given.dtype.kind in "iu" else None


def as_rows(given: Any) -> Int[np.ndarray, "string pos"]:
    """As `encode`, but token numbers are taken as they are, at any width and with or without END."""
    numbers = numbers_in(given)
    if numbers is None:
        return encode(given)
    if numbers.ndim not in (1, 2) or numbers.min(initial=0) < 0 or numbers.max(initial=0) >= len(SYMBOLS):
        raise ValueError(f"tokens must be rows of numbers from 0 to {len(SYMBOLS) - 1}, as `to_tokens` gives them.")
    return np.atleast_2d(numbers)


def _checked(rows: Int[np.ndarray, "string pos"]) -> Tokens:
    full = np.pad(rows, [(0, 0), (0, max(0, CONTEXT - rows.shape[1]))], constant_values=PAD)
    tokens = from_brackets(full[:, 1 : CONTEXT - 1] == CLOSE, np.minimum((full >= OPEN).sum(1), MAX_LENGTH))
    if full.shape != tokens.shape or (full != tokens).any():
        raise ValueError(f"each token row must be START, up to {MAX_LENGTH} brackets and END, and then only PAD.")
    return tokens


def encode(strings: Any) -> Tokens:
    """Token rows [string, 42] from bracket strings, a Dataset, or token rows. One bare string counts as one string."""
    if isinstance(getattr(strings, "tokens", None), np.ndarray):
        return strings.tokens.copy()
    if numbers_in(strings) is not None:
        return _checked(as_rows(strings))
    if hasattr(strings, "columns"):
        raise ValueError("a DataFrame is not a list of strings: pass Dataset(frame['string'], frame['label']).")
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
