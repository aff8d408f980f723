"""The training set and the test sets that a population shares, and a twin's scores on them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dyckinterp.errors import BadValue
from dyckinterp.language.answers import Truths, answers_from
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.labels import CONVERGED_ACCURACY, Answered, agreement, not_told_apart
from dyckinterp.language.task import Task

SPLITS = ("train", "id_test", "ood_test")

Predictions = Mapping[str, np.ndarray]  # what `predict` gives, by the name of the test set


@dataclass(frozen=True)
class Splits:
    """The training set and the two test sets. `dataclasses.replace` makes a variant.

    Args:
        train: The strings that twins learn from.
        id_test: Test strings like those. A test string that is also in `train` is refused.
        ood_test: Test strings on which the rules disagree.
        teaching: Further such strings, for teaching forks. The brackets draw theirs when they are needed.
    """

    train: Dataset
    id_test: Dataset
    ood_test: Dataset
    teaching: Dataset | None = None

    def __post_init__(self) -> None:
        for name, split in self.sets.items():
            if not isinstance(split, Dataset) or not (len(split) or name == "train"):  # imported twins have no train
                raise BadValue(f"the {name} split must be a Dataset with at least one string.")
            self.task.require_same(split.task, f"the {name} split is")
            if name != "train":
                _ = split.verdicts, split.answers  # now, while the task's code is at hand
        for name in SPLITS[1:]:
            if (leaked := self.sets[name].isin(self.train)).any():
                raise BadValue(
                    f"{leaked.sum():,} of the {len(leaked):,} {name} strings also occur in train, such as "
                    f"{self.sets[name][leaked].strings[0]!r:.60}, which would flatter every twin. "
                    f"Drop them, with {name}[~{name}.isin(train)] or train[~train.isin({name})]."
                )

    @classmethod
    def unchecked(cls, sets: Mapping[str, Dataset]) -> Splits:
        """From sets that were checked before, or that a run folder holds."""
        data = object.__new__(cls)
        vars(data).update(sets)
        return data

    @property
    def sets(self) -> dict[str, Dataset]:
        sets = {name: getattr(self, name) for name in SPLITS}
        return sets if self.teaching is None else sets | {"teaching": self.teaching}

    @property
    def task(self) -> Task:
        return self.train.task

    @property
    def sha256(self) -> str:
        digest, covers_task = hashlib.sha256(), not self.task.parts.is_implied
        if covers_task:
            digest.update(json.dumps(self.task.description | {"shipped": None}).encode())
        for name, split in self.sets.items():
            digest.update(f"{name} {len(split)}".encode() + split.tokens.tobytes() + split.outputs.tobytes())
            if covers_task and name != "train":
                digest.update(b"".join(split.outputs_of(rule).tobytes() for rule in self.task.rules))
        return digest.hexdigest()

    def with_code_of(self, task: Task, *, is_checked: bool = False) -> Splits:
        """The same data under the same task, as the user now gives it. Its rules must answer as they did."""
        self.task.require_same(task, "this is a twin or an option")
        if task is self.task or not task.has_code:
            return self
        sets = {}
        for name, split in self.sets.items():
            if not is_checked:
                _require_same_answers(split, task)
            sets[name] = Dataset.from_tokens(split.tokens, task=task, outputs=split.outputs, known=split.known_outputs)
        return Splits.unchecked(sets)

    def require_rules_told_apart(self) -> None:
        """Otherwise a twin that follows one of two rules could be given neither's label."""
        if alike := not_told_apart(self.rule_test[self._is_unseen["rule_test"]].verdicts):
            one, other = alike[0]
            raise BadValue(
                f"the rules {one!r} and {other!r} differ on no OOD string outside the training set, so no twin could "
                "be told to follow either. Add strings on which they differ to ood_test, or drop one of the rules."
            )

    @cached_property
    def rule_test(self) -> Dataset:
        """The strings that rule labels come from. They are `ood_test`, unless the task's labels need another kind."""
        tokens = self.task.parts.labelling.other_disputed(
            self.train.tokens, self.ood_test.tokens, self.ood_test.answers
        )
        return self.ood_test if tokens is None else Dataset.from_tokens(tokens, task=self.task)

    @cached_property
    def agreed_test(self) -> Dataset:
        """The strings that show whether a twin follows the rules where they agree. They are mostly `id_test`."""
        tokens = self.task.parts.labelling.other_agreed(self.id_test.tokens, self.rule_test.tokens)
        return self.id_test if tokens is None else Dataset.from_tokens(tokens, task=self.task)

    @property
    def tests(self) -> dict[str, Dataset]:
        """Every set that a twin is scored on."""
        extra = {} if self.rule_test is self.ood_test else {"rule_test": self.rule_test}
        extra |= {} if self.agreed_test is self.id_test else {"agreed_test": self.agreed_test}
        return {"id_test": self.id_test, "ood_test": self.ood_test, **extra}

    @cached_property
    def _is_unseen(self) -> dict[str, Truths]:
        """Strings that were drawn to stand in for a test set may be in `train`, and then count for nothing."""
        sets = {name: getattr(self, name) for name in (*SPLITS[1:], "rule_test", "agreed_test")}
        stand_ins = self.tests.keys() - set(SPLITS)
        return {
            name: ~test.isin(self.train) if name in stand_ins else np.ones(len(test), bool)
            for name, test in sets.items()
        }

    def accuracies(self, predictions: Predictions) -> dict[str, float]:
        """The `id_acc` and `ood_acc` of a twin with these predictions on `tests`."""
        scores = {}
        for kind, test in (("id", self.id_test), ("ood", self.ood_test)):
            is_right = answers_from(self.task.alphabet, predictions[f"{kind}_test"]) == test.answers
            scores[f"{kind}_acc"] = float(is_right.mean()) if len(test) else np.nan
        return scores

    def rule(
        self, predictions: Predictions, converged_at: float = CONVERGED_ACCURACY, id_acc: float | None = None
    ) -> str | None:
        """The label of a twin with these predictions on `tests`: one of `task.labels`, or None if there is none.

        An `id_acc` that was measured elsewhere takes the place of its answers in distribution.
        """
        agreed = self._answered("agreed_test", predictions) or self._answered("id_test", predictions)
        if not self.task.rules or agreed is None:
            return None
        in_distribution = (
            (self.accuracies(predictions)["id_acc"], agreement(agreed)) if id_acc is None else (id_acc, id_acc)
        )
        return self.task.parts.labelling.label(*in_distribution, self._disputed(predictions), converged_at)

    def columns(
        self, predictions: Predictions, converged_at: float = CONVERGED_ACCURACY, id_acc: float | None = None
    ) -> dict[str, Any]:
        """What the row of a twin with these predictions on `tests` says of its answers, and of its task."""
        disputed = self._disputed(predictions)
        further = {} if disputed is None else self.task.parts.labelling.columns(disputed)
        accuracies = self.accuracies(predictions) | ({} if id_acc is None else {"id_acc": float(id_acc)})
        return {**accuracies, "rule": self.rule(predictions, converged_at, id_acc), **further, **self.task.columns}

    def _disputed(self, predictions: Predictions) -> Answered | None:
        return self._answered("rule_test" if "rule_test" in self.tests else "ood_test", predictions)

    def _answered(self, name: str, predictions: Predictions) -> Answered | None:
        """None for a set that this data lacks, or that the release which trained the twin did not score."""
        if name not in self.tests or name not in predictions:
            return None
        test, unseen = self.tests[name], self._is_unseen[name]
        verdicts = {rule: each[unseen] for rule, each in test.verdicts.items()}
        return Answered(test.tokens[unseen], verdicts, answers_from(self.task.alphabet, predictions[name])[unseen])


def _require_same_answers(split: Dataset, task: Task) -> None:
    for rule, before in split.known_outputs.items():
        if len(changed := np.flatnonzero((task.outputs_of(rule, split.tokens) != before).any(1))):
            raise BadValue(
                f"this data was made with another task named {task.name!r}, whose rule {rule!r} gave another answer "
                f"on {split[changed[0]].strings[0]!r}. Give that task, or this one a folder of its own."
            )
