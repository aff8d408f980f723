"""Strings of one task, with their labels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.answers import NO_ANSWER, Answers, Outputs, Truths, Verdicts, decode, encode
from dyckinterp.language.task import Task, as_task
from dyckinterp.language.tokens import Alphabet, Tokens


class Dataset:
    """Strings with labels. It has `.strings`, `.labels`, `.tokens` and `.task`, and can be indexed and added to.

    Args:
        strings: A string, a list of them, or token rows.
        labels: For each string, True or False, or its output as text if the task's answers are words. The default is
            what the task's first rule gives, such as NESTED.
        task: A Task, or a shipped task's name. The default is the brackets.

    >>> Dataset(["()", ")("]).labels.tolist()
    [True, False]
    """

    task: Task
    tokens: Tokens
    given_outputs: Outputs | None  # the labels, or None where they are left to the first rule
    known_outputs: dict[str, Outputs]  # what the rules have given so far, or what a run folder has kept of that

    def __init__(self, strings: Strings, labels: Any = None, *, task: Task | str | None = None) -> None:
        self.task = strings.task if task is None and isinstance(strings, Dataset) else as_task(task)
        self.given_outputs, self.known_outputs = None, {}
        if isinstance(strings, Dataset):
            self.task.require_same(strings.task, "these strings are")
            if self.task is strings.task:
                self.known_outputs = dict(strings.known_outputs)
            # An equal Task may have other code, and must not label them anew.
            if strings.given_outputs is not None or (self.task is not strings.task and strings.has_labels):
                self.given_outputs = strings.outputs.copy()
        self.tokens = self.task.alphabet.encode(strings)
        if labels is not None:
            self.given_outputs = _as_outputs(labels, len(self.tokens), self.task.alphabet)

    @classmethod
    def from_tokens(
        cls,
        tokens: Tokens,
        labels: Any = None,
        *,
        task: Task | str | None = None,
        outputs: Outputs | None = None,
        known: Mapping[str, Outputs] | None = None,
    ) -> Dataset:
        """Copies token rows such as `Dataset.tokens` without checking them. `outputs` are encoded labels."""
        dataset = object.__new__(cls)
        dataset.task, dataset.tokens, dataset.known_outputs = as_task(task), tokens.copy(), dict(known or {})
        if labels is not None:
            outputs = _as_outputs(labels, len(tokens), dataset.task.alphabet)
        dataset.given_outputs = None if outputs is None else outputs.copy()
        return dataset

    @cached_property
    def strings(self) -> list[str]:
        return self.task.alphabet.decode(self.tokens)

    @property
    def has_labels(self) -> bool:
        return self.given_outputs is not None or bool(self.known_outputs or (self.task.rules and self.task.has_code))

    @property
    def labels(self) -> np.ndarray:
        """True or False for each string, or else its output as text."""
        if self.task.alphabet.is_true_or_false:
            return self.answers.view(bool)
        labels = np.array(decode(self.task.alphabet, self.outputs), object)
        labels.flags.writeable = False  # a change to this copy would be lost
        return labels

    @property
    def outputs(self) -> Outputs:
        """Unless they were given, they are worked out on first use. So a model runs on strings without the rules."""
        if self.given_outputs is not None:
            return self.given_outputs
        if not self.task.rules:
            raise BadValue(
                f"the task {self.task.name!r} has no rule to label strings by. Use Dataset(strings, labels, task=task)."
            )
        outputs = self.outputs_of(next(iter(self.task.rules))).view()
        outputs.flags.writeable = False  # they are that rule's too
        return outputs

    @property
    def answers(self) -> Answers:
        """The first word of each label, as its place among `task.answers`. Accuracy, kinds and mixes go by these."""
        answers = self.outputs[:, 0]
        if (is_missing := answers == NO_ANSWER).any():
            raise BadValue(
                f"{self[is_missing].strings[0]!r:.200} has no label, since it is outside the grammar of the task's "
                "first rule. Leave it out, or give labels with Dataset(strings, labels, task=task)."
            )
        return answers

    def outputs_of(self, rule: str) -> Outputs:
        if rule not in self.known_outputs:
            self.known_outputs[rule] = self.task.outputs_of(rule, self.tokens)
        return self.known_outputs[rule]

    def answers_of(self, rule: str) -> Answers:
        """What one of the task's rules answers to each string. That is NO_ANSWER outside its grammar."""
        return self.outputs_of(rule)[:, 0]

    @property
    def verdicts(self) -> Verdicts:
        return {rule: self.answers_of(rule) for rule in self.task.rules}

    def __getstate__(self) -> dict[str, Any]:
        """Without the bulky `strings`, and with the labels, since the task leaves its code behind."""
        state = {key: value for key, value in vars(self).items() if key != "strings"}
        return state | {"given_outputs": self.outputs.copy() if self.has_labels else None}

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: Any) -> Dataset:
        """The strings at an index, a slice, a list of indices or a boolean mask."""
        if isinstance(rows, bool | np.bool_):
            raise BadValue(f"{rows} is no position. A mask needs True or False for each of the {len(self):,} strings.")
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        outputs = None if self.given_outputs is None else self.given_outputs[chosen]
        known = {rule: each[chosen] for rule, each in self.known_outputs.items()}
        return Dataset.from_tokens(self.tokens[chosen], task=self.task, outputs=outputs, known=known)

    def __add__(self, other: Dataset) -> Dataset:
        if not isinstance(other, Dataset):
            raise BadValue("only a Dataset can be added to a Dataset: use Dataset(strings, labels).")
        self.task.require_same(other.task, "the second Dataset is")
        outputs = np.vstack([self.outputs, other.outputs]) if self.has_labels or other.has_labels else None
        shared = [rule for rule in self.known_outputs if rule in other.known_outputs]
        known = {rule: np.vstack([self.known_outputs[rule], other.known_outputs[rule]]) for rule in shared}
        return Dataset.from_tokens(np.vstack([self.tokens, other.tokens]), task=self.task, outputs=outputs, known=known)

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Dataset) and (self.task, self.has_labels) == (other.task, other.has_labels)):
            return False
        has_same_labels = not self.has_labels or np.array_equal(self.outputs, other.outputs)
        return has_same_labels and np.array_equal(self.tokens, other.tokens)

    def __repr__(self) -> str:
        labels = "labelled" if self.has_labels else "no labels"
        if self.has_labels and self.task.alphabet.is_true_or_false:
            labels = f"{np.sum(self.outputs == 1):,} labelled True"
        of_task = f" of {self.task.name!r}" if self.task.slug else ""
        return f"Dataset({checks.count(len(self), 'string')}{of_task}, {labels})"

    def isin(self, other: Strings) -> Truths:
        """Which of these strings also occur in `other`, which is a Dataset or strings."""
        ours = _as_bytes(self.tokens)
        shared = set(ours).intersection(_as_bytes(self.task.alphabet.encode(other)))
        return np.array([row in shared for row in ours], bool)


Strings = Dataset | str | Iterable[str]


def _as_bytes(tokens: Tokens) -> list[bytes]:
    return np.ascontiguousarray(tokens).view(f"V{tokens.shape[1]}")[:, 0].tolist()


def _as_outputs(labels: Any, size: int, alphabet: Alphabet) -> Outputs:
    if not alphabet.is_true_or_false:
        texts = list(labels) if isinstance(labels, Iterable) and not isinstance(labels, str) else [labels]
        if len(texts) != size:
            raise BadValue(f"there are {checks.count(size, 'string')} but {checks.count(len(texts), 'label')}.")
        return encode(alphabet, texts, lambda index, label: f"label {index} is {label}")
    values = np.atleast_1d(np.asarray(labels))
    if values.shape != (size,):
        raise BadValue(f"there are {checks.count(size, 'string')} but labels of shape {values.shape}.")
    for index, value in enumerate([] if values.dtype == bool else values.tolist()):
        if not isinstance(value, int | float | np.number | np.bool_) or value not in (0, 1):
            raise BadValue(f"label {index} is {value!r}; labels are True or False, or 1 or 0.")
    return values.astype(np.uint8)[:, None]
