"""Test items and the rules' answers to them, for models of which only the answers are known.

Each answer becomes a number, its place among all the answers that occur. A task's answers are numbered in the same way.
"""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Integer

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.answers import NO_ANSWER, Rule, Verdicts, results_of

Numbers = Integer[np.ndarray, " item"]


class Items(NamedTuple):
    """One test set."""

    items: pd.Index
    verdicts: Verdicts


@dataclass(frozen=True, eq=False)
class AnswerKey:
    """It stands in for the task and the data of a population that has neither."""

    answers: tuple[Any, ...]  # by number
    tests: dict[str, Items]


class AnswerSheet(NamedTuple):
    """What some twins and the rules answer on one test set, as places among `answers`."""

    names: list[str]
    items: pd.Index
    answers: tuple[Any, ...]
    said: Integer[np.ndarray, "twin item"]
    verdicts: Verdicts


def spelled_out(numbers: np.ndarray, answers: tuple[Any, ...]) -> np.ndarray:
    """The answers that some numbers stand for. NO_ANSWER stands for None."""
    by_number = np.fromiter([*answers, *[None] * (NO_ANSWER + 1 - len(answers))], object)
    return by_number[numbers]


def numbers_of_rule(who: str, rule: Rule, sheet: AnswerSheet) -> Numbers:
    """What a function answers to each item of a sheet. Where it gives None, that is NO_ANSWER."""
    given = pd.Series(np.fromiter(results_of(rule, who, sheet.items.tolist()), object), sheet.items)
    numbering, numbers, has_answer = Numbering(), np.full(len(given), NO_ANSWER), given.notna().to_numpy()
    numbering.numbered("a model or another rule", [answer for answer in sheet.answers if answer is not None])
    if has_answer.any():
        places, found = _distinct(who, given[has_answer])
        numbers[has_answer] = numbering.numbered(who, found)[places]
    return numbers


class Numbering:
    """Numbers the answers of one column after another, and refuses those that would be compared wrongly.

    The rules' columns must come first, since a model's answers are checked against theirs.
    """

    def __init__(self) -> None:
        self.answers: list[Any] = []
        self._numbers: dict[tuple[bool, Any], int] = {}  # by `_identity`
        self._first_use: dict[Any, tuple[Any, str]] = {}  # by `_meaning`: an answer, and who gave it
        self._of_rules: set[int] = set()

    def of_rule(self, name: str, column: pd.Series) -> Numbers:
        who = f"the rule {name!r}"
        places, found = _distinct(who, column)
        numbers = self.numbered(who, found)
        self._of_rules.update(numbers.tolist())
        return numbers[places]

    def of_model(self, name: str, column: pd.Series) -> Numbers:
        who = f"the model {name!r}"
        places, found = _distinct(who, column)
        expected = [self.answers[number] for number in sorted(self._of_rules)]
        if not any(map(_is_fraction, expected)) and (fraction := next(filter(_is_fraction, found), None)):
            raise BadValue(
                f"{who} gives {fraction:.3g}, which looks like a probability or a logit, where an answer such as "
                f"{expected[0]!r:.60} was expected. Turn them into answers first, as `probabilities > 0.5` does."
            )
        numbers = self.numbered(who, found)
        # A model that has learned nothing may give one strange answer throughout, but hardly several.
        if self._of_rules.isdisjoint(numbers.tolist()) and len(found) > 1:
            raise BadValue(
                f"{who} never gives an answer that a rule gives. It gives {quoted(found)}, and the rules give "
                f"{quoted(expected)}. Write the answers in the same way, with `replace` or `map`."
            )
        return numbers[places]

    def numbered(self, who: str, found: list[Any]) -> Numbers:
        for answer in found:
            if _identity(answer) not in self._numbers:
                self._add(who, answer)
        numbers = [self._numbers[_identity(answer)] for answer in found]
        return np.array(numbers, np.min_scalar_type(max(numbers)))

    def _add(self, who: str, answer: Any) -> None:
        other, whose = self._first_use.setdefault(_meaning(answer), (answer, who))
        if _kind(other) is not _kind(answer):
            raise BadValue(
                f"{who} gives {answer!r:.60} where {whose} gives {other!r:.60}, and these would count as different "
                "answers. Give both tables one type, with `astype`."
            )
        if len(self.answers) == NO_ANSWER:  # that number is taken
            self.answers.append(None)
        self._numbers[_identity(answer)] = len(self.answers)
        self.answers.append(answer)


def _distinct(who: str, column: pd.Series) -> tuple[Numbers, list[Any]]:
    """The different answers in a column, and each item's place among them."""
    is_missing = column.isna().to_numpy()
    if not is_missing.any():
        if column.dtype == object and pd.api.types.infer_dtype(column) not in ("string", "boolean"):
            places, found = _distinct_objects(who, column)
        else:
            places, distinct = pd.factorize(column)
            found = [checks.as_written(answer) for answer in distinct.array]
        is_missing = np.array([isinstance(answer, str) and not answer for answer in found])[places]
    if is_missing.any():
        raise BadValue(
            f"{who} has no answer to {checks.count(is_missing.sum(), 'item')}: {quoted(column.index[is_missing])}. "
            "Drop those items from both tables, or fill in an answer such as 'none'."
        )
    return places, found


def _distinct_objects(who: str, column: pd.Series) -> tuple[Numbers, list[Any]]:
    """pandas would take True for 1, and cannot number lists."""
    seen: dict[tuple[bool, Any], int] = {}
    try:
        places = [seen.setdefault(_identity(as_answer(cell)), len(seen)) for cell in column]
    except TypeError as error:
        raise BadValue(f"{who} has answers that cannot be compared ({error}). Turn them into text.") from error
    return np.array(places), [answer for _, answer in seen]


def as_answer(cell: Any) -> Hashable:
    """A number of NumPy's or torch's as Python's, and a list or an array as a tuple."""
    cell = checks.as_written(cell)
    return tuple(map(as_answer, cell)) if isinstance(cell, list | tuple) or hasattr(cell, "ndim") else cell


def _identity(answer: Any) -> tuple[bool, Any]:
    return isinstance(answer, bool), answer


def _kind(answer: Any) -> type:
    return next((kind for kind in (bool, str) if isinstance(answer, kind)), object)


def _meaning(answer: Any) -> Any:
    """The same for 1, 1.0, True, "1" and "True"."""
    if isinstance(answer, str):
        with suppress(ValueError):
            return float({"true": "1", "false": "0"}.get(answer.lower(), answer))
    return answer


def _is_fraction(answer: Any) -> bool:
    return isinstance(answer, float) and not answer.is_integer()


def quoted(values: Any) -> str:
    """The first few, for a message."""
    return checks.listing((f"{value!r:.60}" for value in values), 4)
