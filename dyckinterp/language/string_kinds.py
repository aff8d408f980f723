"""Kinds of training string: those that every task has, a task's own, and a user's."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.files import as_path
from dyckinterp.language.answers import truths_of
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import make_data
from dyckinterp.language.mixed_data import fit_to_mix, in_a_test
from dyckinterp.language.sentences import explained
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task, as_slug, line_of_text
from dyckinterp.language.tokens import FIRST_TOKEN, Tokens, end_positions
from dyckinterp.language.user_data import read_strings

MOST_KINDS = 1_000
TAIL = 0.1  # the share of each answer's strings that a kind such as `short` has, and then those that tie with them
DIGITS = 8  # of the checksum that ends the word of a user's kind

Measure = Callable[[Tokens], Float[np.ndarray, " string"]]


class Kind(NamedTuple):
    name: str
    word: str  # what stands for it in a twin's name. A built-in kind's is its name, and any other's ends in a checksum
    strings: Dataset


def _length(tokens: Tokens) -> Float[np.ndarray, " string"]:
    return end_positions(tokens) - 1.0


def _changes(tokens: Tokens) -> Float[np.ndarray, " string"]:
    """The share of neighbouring symbols that differ."""
    left, right = tokens[:, 1:-1], tokens[:, 2:]
    return ((left != right) & (right >= FIRST_TOKEN)).sum(1) / np.maximum(_length(tokens) - 1, 1)


def _commonest(tokens: Tokens) -> Float[np.ndarray, " string"]:
    """The share of a string that its commonest symbol makes up."""
    most = np.zeros(len(tokens), int)
    for symbol in range(FIRST_TOKEN, int(tokens.max(initial=0)) + 1):
        most = np.maximum(most, (tokens == symbol).sum(1))
    return most / np.maximum(_length(tokens), 1)


def _tail(which: str, measure: Measure, sign: int) -> Callable[[Dataset], Dataset]:
    """Of each answer, the strings that are highest in a measure, or with a sign of -1 the lowest."""

    def pick(train: Dataset) -> Dataset:
        values, chosen = sign * measure(train.tokens), np.zeros(len(train), bool)
        for label in np.unique(train.answers):
            own = train.answers == label
            cut = np.quantile(values[own], 1 - TAIL, method="higher")
            chosen |= own & (values >= cut) & (values > values[own].min())  # where all tie, none stands out
        return train[chosen]

    return explained(f"Of the training strings with each answer, the {TAIL:.0%} {which}.", pick)


# Twins' names spell these, so none may ever change.
OF_ANY_TASK: dict[str, Callable[[Dataset], Dataset]] = {
    "short": _tail("that are shortest", _length, -1),
    "long": _tail("that are longest", _length, 1),
    "few-changes": _tail("in which neighbouring symbols differ least often", _changes, -1),
    "many-changes": _tail("in which neighbouring symbols differ most often", _changes, 1),
    "even": _tail("in which the commonest symbol has the smallest share", _commonest, -1),
    "lopsided": _tail("in which the commonest symbol has the largest share", _commonest, 1),
}


def _passing(name: str, test: Callable[[str], Any], train: Dataset) -> Dataset:
    return train[truths_of(test, f"the kind {name!r}", train.strings)]


def built_in(task: Task) -> dict[str, Callable[[Dataset], Dataset]]:
    """The kinds that a name alone gives, since they need no code of a user's. Each is given the training set."""
    picked = {name: partial(_passing, name, test) for name, test in task.kinds.items() if task.is_shipped}
    return {**picked, **task.parts.kinds, **OF_ANY_TASK}


def built_in_strings(name: str, data: Splits) -> Dataset:
    return _unseen(built_in(data.task)[name](data.train), data)


def _unseen(strings: Dataset, data: Splits) -> Dataset:
    return strings[~in_a_test(data, strings)]


def checksum(strings: Dataset) -> str:
    return hashlib.sha256(strings.tokens.tobytes() + strings.outputs.tobytes()).hexdigest()[:DIGITS]


def kinds(data: Splits | None = None) -> dict[str, Dataset]:
    """The kinds of training string that a task has, which `data_effects` and `steer` try by default.

    It gives the strings of each kind by name, from some Splits or by default the study's. A kind that has no string in
    this data, or any that `mix` would refuse, is left out.
    """
    if not isinstance(data, Splits | None):
        raise BadValue(f"kinds takes Splits, such as make_data(task=task), and not a {type(data).__name__}.")
    return {kind.name: kind.strings for kind in as_kinds(None, data or make_data())}


def as_kinds(given: Any, data: Splits) -> list[Kind]:
    """From names and files, or a dict of tests, strings or files by name. None stands for all that the task has."""
    known = list(dict.fromkeys([*data.task.kinds, *built_in(data.task)]))
    if given is None:
        own = {name: _strings(name, None, data) for name in known}
        found = []
        for name, strings in own.items():
            with suppress(BadValue):
                found.append(_kind(name, None, strings, data))
        return found
    if not isinstance(given, Mapping):
        several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        listed = [_named(each, known) for each in checks.at_most("kinds", several, MOST_KINDS)]
        if len(given := dict(listed)) < len(set(listed)):
            raise BadValue("two of these kinds have one name. Rename a file, or pass a dict of them by name.")
    if not checks.at_most("kinds", given, MOST_KINDS):
        raise BadValue(f"give at least one kind. This task has {checks.listing(known, 40)}.")
    for name, source in given.items():
        line_of_text("a kind's name", name)
        if source is None:
            checks.one_of("the kind", name, known)
    return [_kind(name, source, _strings(name, source, data), data) for name, source in given.items()]


def _named(given: Any, known: list[str]) -> tuple[str, Any]:
    if not isinstance(given, str | os.PathLike):
        raise BadValue('a kind of your own needs a name, as in kinds={"mine": test_or_strings}.')
    is_file = isinstance(given, os.PathLike) or (given not in known and ("." in given or os.sep in given))
    return (as_path(given).stem, as_path(given)) if is_file else (str(given), None)


def _strings(name: str, source: Any, data: Splits) -> Dataset:
    source = data.task.kinds.get(name) if source is None else source
    if source is None:
        return built_in_strings(name, data)
    if callable(source):
        return _unseen(_passing(name, source, data.train), data)
    if isinstance(source, os.PathLike):
        return read_strings(source, task=data.task)
    return Dataset(source, task=data.task)


def _kind(name: str, source: Any, strings: Dataset, data: Splits) -> Kind:
    if not len(strings):
        raise BadValue(
            f"the kind {name!r} matches no string. A test picks among the training strings: list any others."
        )
    try:
        strings = fit_to_mix(data, strings)
    except BadValue as error:
        raise BadValue(f"in the kind {name!r}, {error}") from error
    is_the_users = source is not None or (name in data.task.kinds and not data.task.is_shipped)
    if not is_the_users:
        return Kind(name, name, strings)
    return Kind(name, f"{stem_of(name)}-{checksum(strings)}", strings)


def stem_of(name: str) -> str:
    """How the word of a user's kind begins."""
    return as_slug(name)[:24].lstrip("0123456789-").rstrip("-") or "kind"
