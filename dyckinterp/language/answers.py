"""What a rule or a twin says of some strings."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from dyckinterp.errors import BadValue

Answers = Bool[np.ndarray, " string"]
Verdicts = dict[str, Answers]  # each rule's answers on some strings
Rule = Callable[[str], Any]


def probability(logits: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "..."]:
    """P(True) in float64, from the logits of False and True along the last axis."""
    return np.exp(-np.logaddexp(0, logits[..., 0].astype(np.float64) - logits[..., 1]))


def as_answers(p_true: Float[np.ndarray, "..."]) -> Bool[np.ndarray, "..."]:
    """A model's answers, which are True where P(True) is above 0.5."""
    return p_true > 0.5


def answers_of(function: Rule, what: str, strings: list[str]) -> Answers:
    """A user's function on each string. `what` names it in a message."""
    if hasattr(function, "named_parameters"):
        raise BadValue(
            "a model is no rule, since it gives logits. To hold one model to another's answers, "
            "pass `lambda string: di.predict(other, string) > 0.5`."
        )
    found = []
    for string in strings:
        try:
            answer = function(string)
        except Exception as error:
            raise BadValue(
                f"{what} fails on {string!r:.200} ({type(error).__name__}: {error}). "
                "It must give True or False for every string."
            ) from error
        if getattr(answer, "shape", None) in ((), (1,)):  # as from NumPy, torch, `predict` or `di.rules`
            answer = answer.item()
        if not isinstance(answer, bool):
            raise BadValue(f"{what} gives {answer!r:.60} on {string!r:.200}, and not True or False.")
        found.append(answer)
    return np.array(found, bool)
