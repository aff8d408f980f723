"""Strings of one task, with their labels."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.answers import Answers, Verdicts
from dyckinterp.language.task import Task, as_task
from dyckinterp.language.tokens import Tokens


class Dataset:
    """Strings with labels. It has `.strings`, `.labels`, `.tokens` and `.task`, and can be indexed and added to.

    Args:
        strings: A string, a list of them, or token rows.
        labels: True or False for each. The default is the answers of the task's first rule, such as NESTED.
        task: A Task, or a shipped task's name. The default is the brackets.

    >>> Dataset(["()", ")("]).labels.tolist()
    [True, False]
    """

    task: Task
    tokens: Tokens
    given_labels: Answers | None  # None where they are left to the first rule
    known_verdicts: Verdicts  # the answers that the rules have given so far, or that a run folder has kept

    def __init__(self, strings: Strings, labels: Any = None, *, task: Task | str | None = None) -> None:
        self.task = strings.task if task is None and isinstance(strings, Dataset) else as_task(task)
        self.known_verdicts = {}
        if isinstance(strings, Dataset):
            self.task.require_same(strings.task, "these strings are")
            if self.task is strings.task:
                self.known_verdicts = dict(strings.known_verdicts)
                labels = strings.given_labels if labels is None else labels
            elif labels is None and strings.has_labels:  # an equal Task may have other code, and must not relabel them
                labels = strings.labels
        self.tokens = self.task.alphabet.encode(strings)
        self.given_labels = None if labels is None else _as_labels(labels, len(self.tokens))

    @classmethod
    def from_tokens(
        cls,
        tokens: Tokens,
        labels: Answers | None = None,
        *,
        task: Task | str | None = None,
        verdicts: Verdicts | None = None,
    ) -> Dataset:
        """Copies token rows such as `Dataset.tokens` without checking them, with any answers that are known."""
        dataset = object.__new__(cls)
        dataset.task, dataset.tokens = as_task(task), tokens.copy()
        dataset.given_labels = None if labels is None else labels.copy()
        dataset.known_verdicts = dict(verdicts or {})
        return dataset

    @cached_property
    def strings(self) -> list[str]:
        return self.task.alphabet.decode(self.tokens)

    @property
    def has_labels(self) -> bool:
        return self.given_labels is not None or bool(self.known_verdicts or (self.task.rules and self.task.has_code))

    @property
    def labels(self) -> Answers:
        """Unless they were given, they are worked out on first use. So a model runs on strings without the rules."""
        if self.given_labels is not None:
            return self.given_labels
        if not self.task.rules:
            raise BadValue(
                f"the task {self.task.name!r} has no rule to label strings by. Use Dataset(strings, labels, task=task)."
            )
        labels = self.answers_of(next(iter(self.task.rules))).view()
        labels.flags.writeable = False  # they are that rule's answers too
        return labels

    def answers_of(self, rule: str) -> Answers:
        """What one of the task's rules says of each string."""
        if rule not in self.known_verdicts:
            self.known_verdicts[rule] = self.task.answers_of(rule, self.tokens)
        return self.known_verdicts[rule]

    @property
    def verdicts(self) -> Verdicts:
        """What each of the task's rules says of each string."""
        return {rule: self.answers_of(rule) for rule in self.task.rules}

    def __getstate__(self) -> dict[str, Any]:
        """Without the bulky `strings`, and with the labels, since the task leaves its code behind."""
        state = {key: value for key, value in vars(self).items() if key != "strings"}
        return state | {"given_labels": self.labels if self.has_labels else None}

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: Any) -> Dataset:
        """The strings at an index, a slice, a list of indices or a boolean mask."""
        if isinstance(rows, bool | np.bool_):
            raise BadValue(f"{rows} is no position. A mask needs True or False for each of the {len(self):,} strings.")
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        labels = None if self.given_labels is None else self.given_labels[chosen]
        verdicts = {rule: answers[chosen] for rule, answers in self.known_verdicts.items()}
        return Dataset.from_tokens(self.tokens[chosen], labels, task=self.task, verdicts=verdicts)

    def __add__(self, other: Dataset) -> Dataset:
        if not isinstance(other, Dataset):
            raise BadValue("only a Dataset can be added to a Dataset: use Dataset(strings, labels).")
        self.task.require_same(other.task, "the second Dataset is")
        labels = np.hstack([self.labels, other.labels]) if self.has_labels or other.has_labels else None
        shared = [rule for rule in self.known_verdicts if rule in other.known_verdicts]
        verdicts = {rule: np.hstack([self.known_verdicts[rule], other.known_verdicts[rule]]) for rule in shared}
        return Dataset.from_tokens(np.vstack([self.tokens, other.tokens]), labels, task=self.task, verdicts=verdicts)

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Dataset) and (self.task, self.has_labels) == (other.task, other.has_labels)):
            return False
        has_same_labels = not self.has_labels or np.array_equal(self.labels, other.labels)
        return has_same_labels and np.array_equal(self.tokens, other.tokens)

    def __repr__(self) -> str:
        labels = f"{int(self.labels.sum()):,} labelled True" if self.has_labels else "no labels"
        of_task = f" of {self.task.name!r}" if self.task.slug else ""
        return f"Dataset({checks.count(len(self), 'string')}{of_task}, {labels})"

    def isin(self, other: Strings) -> Answers:
        """Which of these strings also occur in `other`, which is a Dataset or strings."""
        ours = _as_bytes(self.tokens)
        shared = set(ours).intersection(_as_bytes(self.task.alphabet.encode(other)))
        return np.array([row in shared for row in ours], bool)


Strings = Dataset | str | Iterable[str]


def _as_bytes(tokens: Tokens) -> list[bytes]:
    return np.ascontiguousarray(tokens).view(f"V{tokens.shape[1]}")[:, 0].tolist()


def _as_labels(labels: Any, size: int) -> Answers:
    values = np.atleast_1d(np.asarray(labels))
    if values.shape != (size,):
        raise BadValue(f"there are {checks.count(size, 'string')} but labels of shape {values.shape}.")
    for index, value in enumerate([] if values.dtype == bool else values.tolist()):
        if not isinstance(value, int | float | np.number | np.bool_) or value not in (0, 1):
            raise BadValue(f"label {index} is {value!r}; labels are True or False, or 1 or 0.")
    return values.astype(bool)
