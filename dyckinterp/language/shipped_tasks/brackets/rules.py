"""The three rules. Each has a form for one string, which defines it, and a fast form for many."""

import itertools
from typing import Any

from dyckinterp.language.answers import Truths
from dyckinterp.language.shipped_tasks.brackets.strings import ALPHABET, OPEN, depths

NESTED, EQUAL_COUNT, FIRST_SYMBOL = "NESTED", "EQUAL-COUNT", "FIRST-SYMBOL"


def _is_nested(string: str) -> bool:
    """Every `)` closes an earlier `(`, and every `(` is closed."""
    steps = (1 if bracket == "(" else -1 for bracket in string)
    return _has_equal_counts(string) and all(depth >= 0 for depth in itertools.accumulate(steps))


def _has_equal_counts(string: str) -> bool:
    """There are as many `(` as `)`."""
    return string.count("(") == string.count(")")


def _is_equal_and_opens(string: str) -> bool:
    """The counts are equal, and the first bracket opens."""
    return _has_equal_counts(string) and string.startswith("(")


def nested(tokens: Any) -> Truths:
    """What NESTED says of a bracket string, a list of them, a Dataset, or token rows in an array or a tensor."""
    depth = depths(ALPHABET.as_rows(tokens))
    return (depth[:, -1] == 0) & (depth.min(1) >= 0)


def equal_count(tokens: Any) -> Truths:
    """What EQUAL-COUNT says of some strings, in any form that `nested` takes."""
    return depths(ALPHABET.as_rows(tokens))[:, -1] == 0


def first_symbol(tokens: Any) -> Truths:
    """What FIRST-SYMBOL says of some strings: True if the counts are equal, and the first bracket opens."""
    rows = ALPHABET.as_rows(tokens)
    return equal_count(rows) & (rows[:, 1] == OPEN)


ON_ONE_STRING = {NESTED: _is_nested, EQUAL_COUNT: _has_equal_counts, FIRST_SYMBOL: _is_equal_and_opens}
RULES = {NESTED: nested, EQUAL_COUNT: equal_count, FIRST_SYMBOL: first_symbol}
