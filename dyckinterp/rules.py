"""The brackets' rules and labels, as functions for users' scripts."""

from typing import Any

from dyckinterp.language import labels
from dyckinterp.language.answers import Rule, Truths, probability, truths_of
from dyckinterp.language.answers import as_truths as answers
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.labels import CONVERGED_ACCURACY, MIXED, UNCONVERGED
from dyckinterp.language.shipped_tasks.brackets.labels import (
    EQUAL_COUNT_BELOW,
    NESTED_ABOVE,
    OF_THE_PAPER,
    checked_answers,
    false_rates,
)
from dyckinterp.language.shipped_tasks.brackets.rules import (
    EQUAL_COUNT,
    FIRST_SYMBOL,
    NESTED,
    RULES,
    equal_count,
    first_symbol,
    nested,
)

__all__ = [
    "CONVERGED_ACCURACY",
    "EQUAL_COUNT",
    "EQUAL_COUNT_BELOW",
    "FIRST_SYMBOL",
    "LABELS",
    "MIXED",
    "NESTED",
    "NESTED_ABOVE",
    "RULES",
    "UNCONVERGED",
    "agreement",
    "answers",
    "equal_count",
    "equal_count_first_symbol",
    "false_rates",
    "first_symbol",
    "label",
    "nested",
    "probability",
    "verdicts",
]

LABELS = (*RULES, MIXED, UNCONVERGED)
equal_count_first_symbol = first_symbol


def verdicts(rule: Rule, strings: list[str]) -> Truths:
    """What a rule of your own says of each string. It must give True or False."""
    return truths_of(rule, "the rule", strings)


def agreement(tokens: Any, said: Any) -> float:
    """Of the strings on which the rules agree, the share that a twin answers as they do. NaN if there are none."""
    return labels.agreement(_answered(tokens, said))


def label(id_acc: float, ood_tokens: Any, said: Any, agreement: float = 1.0) -> str | None:
    """One of `LABELS`, from a twin's ID accuracy, and what it said of strings that are of equal counts and not nested.

    `agreement` is what `rules.agreement` gives. On the standard data that is `id_acc`, and it can be left out.
    """
    return OF_THE_PAPER.label(id_acc, agreement, _answered(ood_tokens, said))


def _answered(tokens: Any, said: Any) -> labels.Answered:
    strings = Dataset(tokens)
    return labels.Answered(strings.tokens, strings.verdicts, checked_answers(said))
