"""Strings as rows of tokens: START, the symbols, END, then PAD."""

import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int, UInt8

from dyckinterp import checks
from dyckinterp.errors import BadValue

MARKS = ("START", "PAD", "END")
START, PAD, END, FIRST_TOKEN = range(4)  # the symbols' tokens follow in their order, from FIRST_TOKEN on
TRUE_OR_FALSE = (False, True)

Tokens = UInt8[np.ndarray, "string pos"]


def numbers_in(given: Any) -> Int[np.ndarray, "..."] | None:
    """The token numbers in an array, a tensor or lists of them. None for anything else, such as text."""
    if isinstance(given, list | tuple) and len(given) and not isinstance(given[0], str):
        with suppress(ValueError):  # rows of different lengths
            given = np.array([each.tolist() if hasattr(each, "tolist") else each for each in given])
    if hasattr(given, "detach"):
        given = given.detach().cpu().numpy()
    return given if isinstance(given, np.ndarray) and given.dtype.kind in "iu" else None


def end_positions(tokens: Tokens) -> Int[np.ndarray, " string"]:
    return (tokens == END).argmax(1)


@dataclass(frozen=True)
class Alphabet:
    """The strings and outputs that a task has. Its symbols are characters, or words that a space parts."""

    symbols: tuple[str, ...]
    max_length: int
    separator: str = ""
    noun: str = field(default="symbol", compare=False)  # what a message calls one of them
    answers: tuple[bool | str, ...] = TRUE_OR_FALSE
    max_output: int = 1  # words

    @property
    def is_true_or_false(self) -> bool:
        return self.answers == TRUE_OR_FALSE

    @cached_property
    def tokens(self) -> tuple[str, ...]:
        """Answers that are words, and are no symbols, follow the symbols."""
        others = (each for each in self.answers if isinstance(each, str) and each not in self.symbols)
        return (*MARKS, *self.symbols, *others)

    @cached_property
    def answer_tokens(self) -> tuple[int, ...]:
        """Where each answer is among a transformer's logits. False and True have no token, and are logits 0 and 1."""
        return tuple(self.tokens.index(each) if isinstance(each, str) else int(each) for each in self.answers)

    @property
    def context(self) -> int:
        """The number of tokens in a row. It has room for an output of several words."""
        return self.max_length + 2 + (self.max_output if self.max_output > 1 else 0)

    @cached_property
    def answer_numbers(self) -> dict[bool | str, int]:
        return {answer: number for number, answer in enumerate(self.answers)}

    @cached_property
    def symbol_numbers(self) -> dict[str, int]:
        return {symbol: number for number, symbol in enumerate(self.symbols)}

    @cached_property
    def _joined(self) -> str:
        return "".join(self.symbols)

    @cached_property
    def _all_characters(self) -> str:
        return "".join(self.tokens[FIRST_TOKEN:])

    def split(self, string: str) -> Sequence[str]:
        return string.split() if self.separator else string

    def token_labels(self, string: str) -> list[str]:
        return [MARKS[START], *self.split(self.respelled(string)), MARKS[END]]

    def without_symbols(self, marks: str) -> str:
        """Those of some punctuation marks that no symbol holds, and that may therefore be stripped from a string."""
        return "".join(mark for mark in marks if mark not in self._all_characters)

    def respelled(self, string: str) -> str:
        """With its accents as the symbols have them. Unicode can write `é` as one character, or as `e` and a mark."""
        if not isinstance(string, str) or string.isascii() or not self.fault_in(string):
            return string
        form: Any = "NFD" if any(unicodedata.combining(symbol[0]) for symbol in self.symbols) else "NFC"
        ours = {unicodedata.normalize(form, symbol): symbol for symbol in self.symbols}
        return self.separator.join(ours.get(part, part) for part in self.split(unicodedata.normalize(form, string)))

    def fault_in(self, string: object) -> str | None:
        """Why `string` is not one of these strings, or None."""
        if not isinstance(string, str):
            return f"is {type(string).__name__}, not text"
        parts = self.split(string)
        stray = (
            [part for part in parts if part not in self.symbol_numbers]
            if self.separator
            else string.strip(self._joined)
        )
        if stray:
            *others, last = map(repr, self.symbols)
            allowed = f"{others[0]} and {last}" if len(others) == 1 else checks.listing([*others, last], 12)
            return f"holds {stray[0]!r:.60}; only {allowed} are allowed"
        if len(parts) > self.max_length:
            return f"has {checks.count(len(parts), self.noun)}; the limit is {self.max_length}"
        return None

    def from_symbols(self, symbols: Int[np.ndarray, "string max_length"], length: Int[np.ndarray, " string"]) -> Tokens:
        """From each symbol's place among `self.symbols`. What lies past a string's length is passed over."""
        tokens = np.full((len(length), self.context), PAD, np.uint8)
        tokens[:, 0] = START
        within = np.arange(self.max_length) < length[:, None]
        np.copyto(tokens[:, 1 : self.max_length + 1], symbols.astype(np.uint8) + FIRST_TOKEN, where=within)
        tokens[np.arange(len(length)), length + 1] = END
        return tokens

    def as_rows(self, given: Any) -> Int[np.ndarray, "string pos"]:
        """As `encode`, but token numbers are taken as they are, at any width and with or without END."""
        numbers, count = numbers_in(given), len(self.tokens)
        if numbers is None:
            return self.encode(given)
        if numbers.ndim not in (1, 2) or numbers.min(initial=0) < 0 or numbers.max(initial=0) >= count:
            raise BadValue(f"tokens must be rows of numbers from 0 to {count - 1}, as `to_tokens` gives them.")
        return np.atleast_2d(numbers)

    def encode(self, strings: Any) -> Tokens:
        """Full token rows from strings, a Dataset, or token rows. One bare string counts as one string."""
        if isinstance(getattr(strings, "tokens", None), np.ndarray):
            if hasattr(strings, "task") and strings.task.alphabet != self:
                raise BadValue(f"these strings are of the task {strings.task.name!r}, which has other tokens.")
            return strings.tokens.copy()
        if numbers_in(strings) is not None:
            return self._checked(self.as_rows(strings))
        if hasattr(strings, "columns"):
            raise BadValue("a DataFrame is not a list of strings: pass Dataset(frame['string'], frame['label']).")
        if isinstance(strings, str):
            strings = [strings]
        if not isinstance(strings, Iterable) or isinstance(strings, Mapping | os.PathLike):
            raise BadValue(f"expected {self.noun} strings or a Dataset, not {type(strings).__name__}.")
        strings = [self.respelled(string) for string in strings]
        for index, string in enumerate(strings):
            if fault := self.fault_in(string):
                raise BadValue(f"string {index} ({string!r:.60}) {fault}.")
        return self._from_words(strings) if self.separator else self._from_characters(strings)

    def decode(self, tokens: Tokens) -> list[str]:
        if self.separator:
            names, rows = self.tokens, zip(tokens.tolist(), end_positions(tokens).tolist(), strict=True)
            return [self.separator.join([names[token] for token in row[1:end]]) for row, end in rows]
        text = np.array([*[""] * len(MARKS), *self.symbols])[tokens[:, 1 : self.max_length + 1]]
        return np.ascontiguousarray(text).view(f"U{self.max_length}")[:, 0].tolist()

    def _from_characters(self, strings: list[str]) -> Tokens:
        codes = np.array(strings, f"U{self.max_length}").view(np.uint32).reshape(len(strings), self.max_length)
        places = np.zeros(max(map(ord, self.symbols)) + 1, np.uint8)
        places[list(map(ord, self.symbols))] = range(len(self.symbols))
        return self.from_symbols(places[codes], (codes != 0).sum(1))

    def _from_words(self, strings: list[str]) -> Tokens:
        length = np.array([len(string.split()) for string in strings], int)
        symbols = np.zeros((len(strings), self.max_length), np.uint8)
        numbers = (self.symbol_numbers[word] for string in strings for word in string.split())
        symbols[np.arange(self.max_length) < length[:, None]] = np.fromiter(numbers, np.uint8)
        return self.from_symbols(symbols, length)

    def _checked(self, rows: Int[np.ndarray, "string pos"]) -> Tokens:
        full = np.pad(rows, [(0, 0), (0, max(0, self.context - rows.shape[1]))], constant_values=PAD)
        symbols = np.maximum(full[:, 1 : self.max_length + 1], FIRST_TOKEN) - FIRST_TOKEN
        tokens = self.from_symbols(symbols, np.minimum((full >= FIRST_TOKEN).sum(1), self.max_length))
        if full.shape != tokens.shape or (full != tokens).any() or (symbols >= len(self.symbols)).any():
            most = checks.count(self.max_length, self.noun)
            raise BadValue(f"each token row must be START, up to {most} and END, and then only PAD.")
        return tokens
