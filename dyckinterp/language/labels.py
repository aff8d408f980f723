"""The label that says which rule a twin follows.

There are two criteria. Most tasks use `by_sides`. The brackets keep the paper's thresholds, which are laxer: `by_sides`
would call 44 of the study's 71 NESTED twins MIXED. So shares of labels cannot be compared across the two.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dyckinterp.language.answers import NO_ANSWER, Answers, Truths, Verdicts
from dyckinterp.language.tokens import Tokens

MIXED, UNCONVERGED = "MIXED", "UNCONVERGED"
CONVERGED_ACCURACY = 0.99
SIDES_WITH = 0.8  # a twin follows a rule if it takes its side against each other rule more often than this


class Answered(NamedTuple):
    """Some strings, with the rules' answers and a twin's."""

    tokens: Tokens
    verdicts: Verdicts
    said: Answers


class Levels(NamedTuple):
    """The OOD accuracies that stand for three rules."""

    low: str
    low_below: float
    high: str
    high_above: float
    middle: str
    middle_within: tuple[float, float]


def by_sides(disputed: Answered) -> str | None:
    """The rule that a twin sides with against each other one. None if these strings leave it between two rules."""
    for rule, own in disputed.verdicts.items():
        rivals = [differ_on(own, other) for name, other in disputed.verdicts.items() if name != rule]
        disputes = [differ for differ in rivals if differ.any()] or [own != NO_ANSWER]
        if all(np.mean(disputed.said[differ] == own[differ]) > SIDES_WITH for differ in disputes):
            return rule if all(differ.any() for differ in rivals) else None
    return MIXED


@dataclass(frozen=True)
class Labelling:
    """How a task's twins get their labels."""

    # The label of a twin that has converged and follows the rules where they agree, and the same in a sentence.
    criterion: Callable[[Answered], str | None] = by_sides
    in_words: str = (
        "Any other has a rule's label if, against each other rule, it sides with that one on more than "
        f"{SIDES_WITH:.0%} of the OOD strings where the two differ. Otherwise it is MIXED."
    )
    # For a criterion that goes by OOD accuracy. Convergence and flips then go by these levels, and not by the label.
    levels: Levels | None = None
    # Further columns of a twin's row.
    columns: Callable[[Answered], dict[str, Any]] = lambda disputed: {}
    # Strings to judge by in place of the OOD set, given the training tokens and that set's tokens and labels.
    other_disputed: Callable[[Tokens, Tokens, Answers], Tokens | None] = lambda train, ood, labels: None
    # Strings to judge by in place of the ID set, given its tokens and the disputed ones.
    other_agreed: Callable[[Tokens, Tokens], Tokens | None] = lambda id_test, disputed: None

    def label(
        self, id_acc: float, agreement: float, disputed: Answered | None, converged_at: float = CONVERGED_ACCURACY
    ) -> str | None:
        """None where there is nothing to judge by, since the twin has trained on all the strings of a test set."""
        if np.isnan(id_acc):
            return None
        if id_acc < converged_at:
            return UNCONVERGED
        if agreement < converged_at:  # it has learned its own data, and that is another task
            return MIXED
        return self.criterion(disputed) if disputed is not None and len(disputed.said) else None


def agreement(strings: Answered) -> float:
    """The share of the strings on which all rules agree that a twin answers as they do. NaN if there are none."""
    verdicts = np.array(list(strings.verdicts.values()))
    right = (strings.said == verdicts[0])[(verdicts == verdicts[0]).all(0) & (verdicts[0] != NO_ANSWER)]
    return float(right.mean()) if len(right) else np.nan


def differ_on(one: Answers, other: Answers) -> Truths:
    """Where two rules both have an answer, and it is not the same."""
    return (one != other) & (one != NO_ANSWER) & (other != NO_ANSWER)


def not_told_apart(verdicts: Verdicts) -> list[tuple[str, str]]:
    """The pairs of rules that give the same answer on each of some strings."""
    pairs = itertools.combinations(verdicts, 2)
    return [(one, other) for one, other in pairs if not differ_on(verdicts[one], verdicts[other]).any()]
