"""The three rules, and the label that says which of them a twin follows."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from dyckinterp.language.tokens import CLOSE, OPEN, Tokens, depths

NESTED, EQUAL_COUNT, FIRST_SYMBOL, MIXED, UNCONVERGED = LABELS = (
    "NESTED",
    "EQUAL-COUNT",
    "FIRST-SYMBOL",
    "MIXED",
    "UNCONVERGED",
)
CONVERGED_ACCURACY = 0.99
EQUAL_COUNT_BELOW, NESTED_ABOVE = 0.2, 0.8

Answers = Bool[np.ndarray, " string"]


def equal_count(tokens: Tokens) -> Answers:
    return depths(tokens)[:, -1] == 0


def nested(tokens: Tokens) -> Answers:
    depth = depths(tokens)
    return (depth[:, -1] == 0) & (depth.min(1) >= 0)


def first_symbol(tokens: Tokens) -> Answers:
    return tokens[:, 1] == OPEN


RULES: dict[str, Callable[[Tokens], Answers]] = {NESTED: nested, EQUAL_COUNT: equal_count, FIRST_SYMBOL: first_symbol}


def probability(logits: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "..."]:
    """The softmax over the logits of False and True.

    Args:
        logits: Those two logits along the last axis.

    Returns:
        P(True) for each, in float64.
    """
    return np.exp(-np.logaddexp(0, logits[..., 0].astype(np.float64) - logits[..., 1]))


def answers(p_true: Float[np.ndarray, "..."]) -> Bool[np.ndarray, "..."]:
    """A model's answers.

    Args:
        p_true: P(True) for each string.

    Returns:
        True where it is above 0.5.
    """
    return p_true > 0.5


def false_rates(tokens: Tokens, said: Answers) -> tuple[float, float]:
    """How often a twin says False, by the first bracket.

    Args:
        tokens: The strings, in any form that `nested` takes.
        said: The twin's answer on each.

    Returns:
        The share among the strings that begin with `(`, and that among those that begin with `)`.
    """
    return float(np.mean(~said[tokens[:, 1] == OPEN])), float(np.mean(~said[tokens[:, 1] == CLOSE]))


def label(id_acc: float, ood_tokens: Tokens, said: Answers) -> str:
    """Name the rule that a twin follows.

    Args:
        id_acc: Its accuracy in distribution.
        ood_tokens: Strings that have equal counts and are not nested.
        said: Its answer on each of those.

    Returns:
        One of `LABELS`.
    """
    if id_acc < CONVERGED_ACCURACY:
        return UNCONVERGED
    after_open, after_close = false_rates(ood_tokens, said)
    if after_close >= 0.9 and after_open <= 0.1:
        return FIRST_SYMBOL
    ood_acc = np.mean(~said)
    return EQUAL_COUNT if ood_acc < EQUAL_COUNT_BELOW else NESTED if ood_acc > NESTED_ABOVE else MIXED
