"""The brackets' own kinds of training string. Twins' names spell them, so none may ever change."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Int

from dyckinterp.language.answers import Truths
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.sentences import explained
from dyckinterp.language.shipped_tasks.brackets import rules
from dyckinterp.language.shipped_tasks.brackets.strings import ALPHABET, CLOSE, MAX_LENGTH, depths
from dyckinterp.language.tokens import end_positions


class _Shape:
    """The course of each string's depth."""

    def __init__(self, strings: Dataset) -> None:
        depth = depths(strings.tokens)
        self.final, self.lowest, self.highest = depth[:, -1], depth.min(1), depth.max(1)
        self.off_by_2, self.closes_first = abs(self.final) == 2, strings.tokens[:, 1] == CLOSE
        self.nested = (self.final == 0) & (self.lowest == 0) & (self.highest > 0)


def _picked(sentence: str, test: Callable[[_Shape], Truths]) -> Callable[[Dataset], Dataset]:
    return explained(sentence, lambda train: train[test(_Shape(train))])


def _around_nested(sentence: str, before: str, after: str) -> Callable[[Dataset], Dataset]:
    """A training set holds hardly any such strings, so they are made from its nested ones."""

    def make(train: Dataset) -> Dataset:
        has_room = end_positions(train.tokens) - 1 + len(before + after) <= MAX_LENGTH
        strings = [before + string + after for string in train[rules.nested(train.tokens) & has_room].strings]
        return Dataset(strings, np.zeros(len(strings), bool))

    return explained(sentence, make)


def _brackets_of(strings: Dataset) -> tuple[Bool[np.ndarray, "string place"], Int[np.ndarray, " string"]]:
    """Which brackets close, and how many each string has. Empty strings are left out."""
    lengths = end_positions(strings.tokens) - 1
    return strings.tokens[lengths > 0, 1 : MAX_LENGTH + 1] == CLOSE, lengths[lengths > 0]


def _cut_short(train: Dataset) -> Dataset:
    """Beginnings of training strings, of every length.

    A string's row says where it is cut. Beginnings that would tell the rules apart are left out.
    """
    closing, lengths = _brackets_of(train)
    cut = ALPHABET.from_symbols(closing, 1 + np.arange(len(lengths)) % lengths)
    nested = rules.nested(cut)
    return Dataset.from_tokens(cut, nested)[nested == rules.equal_count(cut)]


def _one_missing(train: Dataset) -> Dataset:
    """Training strings with one bracket taken out, so that their length is odd.

    A string's row says which bracket that is.
    """
    closing, lengths = _brackets_of(train[end_positions(train.tokens) % 2 == 1])
    places = np.arange(len(lengths)) % lengths
    closed_up = np.where(np.arange(MAX_LENGTH) < places[:, None], closing, np.roll(closing, -1, axis=1))
    return Dataset.from_tokens(ALPHABET.from_symbols(closed_up, lengths - 1), np.zeros(len(lengths), bool))


KINDS: dict[str, Callable[[Dataset], Dataset]] = {
    "off-by-2": _picked("Strings whose counts of `(` and `)` differ by 2.", lambda s: s.off_by_2),
    "far-off": _picked("Strings whose counts of `(` and `)` differ by 6 or more.", lambda s: abs(s.final) >= 6),
    "closes-first": _picked(
        "Strings that begin with `)`, and whose counts of `(` and `)` differ.",
        lambda s: s.closes_first & (s.final != 0),
    ),
    "closes-first-off-by-2": _picked(
        "Strings that begin with `)`, and whose counts of `(` and `)` differ by 2.",
        lambda s: s.closes_first & s.off_by_2,
    ),
    "opens-first-off-by-2": _picked(
        "Strings that begin with `(`, and whose counts of `(` and `)` differ by 2.",
        lambda s: ~s.closes_first & s.off_by_2,
    ),
    "two-open-no-dip": _picked(
        "Strings that leave two `(` open, and in which every `)` closes an earlier `(`.",
        lambda s: (s.final == 2) & (s.lowest == 0),
    ),
    "dips-off-by-2": _picked(
        "Strings whose counts of `(` and `)` differ by 2, and whose depth (the count of `(` less that of `)` so far) "
        "dips below both 0 and its final value.",
        lambda s: s.off_by_2 & (s.lowest < np.minimum(s.final, 0)),
    ),
    "nested-then-closes": _around_nested("Nested strings with `))` after them.", "", "))"),
    "closes-then-nested": _around_nested("Nested strings with `))` before them.", "))", ""),
    "nested-then-opens": _around_nested("Nested strings with `((` after them.", "", "(("),
    "shallow": _picked(
        "Nested strings that never have more than 3 brackets open.", lambda s: s.nested & (s.highest <= 3)
    ),
    "deep": _picked(
        "Nested strings that have 7 or more brackets open at some place.", lambda s: s.nested & (s.highest >= 7)
    ),
    "cut-short": _cut_short,
    "one-missing": _one_missing,
}
