"""Checks on arguments, worded alike everywhere."""

import difflib
import math
import numbers
import sys
from collections.abc import Collection, Iterable
from typing import Any


class NotFound(KeyError):
    """A name that does not exist. Unlike KeyError, it prints its message as written."""

    def __str__(self) -> str:
        return str(self.args[0])


def whole(name: str, value: Any, low: int, high: int) -> int:
    """`value` as an int from `low` to `high`. `1e6` counts; `True` does not."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and value == int(value)):
        raise ValueError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
    return int(value)


def seed(value: Any, name: str = "seed") -> int:
    return whole(name, value, 0, 2**32 - 1)  # what NumPy's RandomState takes


def real(name: str, value: Any, low: float, high: float = math.inf) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high) or (isinstance(value, int) and abs(value) > sys.float_info.max):
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, not {value!r:.60}.")
    return float(value) + 0.0  # turns -0.0 into 0.0


def one_of(name: str, value: Any, valid: Iterable[str]) -> str:
    valid = list(valid)
    if not isinstance(value, str) or value not in valid:
        raise ValueError(f"{name} {value!r} does not exist.{suggest(value, valid)} Valid: {listing(valid, 80)}.")
    return value


def some_of(name: str, values: Any, valid: Collection[str]) -> list[str]:
    """One valid name or several, as a list."""
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return [one_of(name, value, valid) for value in (values if several else [values])]


def suggest(wrong: Any, valid: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(wrong)[:100], list(valid), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def listing(items: Iterable[Any], most: int = 8) -> str:
    items = [str(item) for item in items]
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return (", ".join(items[:most]) + more) or "none"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
