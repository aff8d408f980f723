"""The one number that a method reads from a string's logits: one answer's logit less another's."""

import numpy as np

from dyckinterp.language.answers import Answers
from dyckinterp.language.datasets import Dataset
from dyckinterp.models.inference import Logits, Margins


def difference(logits: Logits, first: Answers, second: Answers) -> Margins:
    """For each string, the logit of its `first` answer less that of its `second`."""
    rows = np.arange(len(logits))
    return logits[rows, first] - logits[rows, second]


def best_other(logits: Logits, right: Answers) -> Answers:
    is_right = np.arange(logits.shape[1]) == right[:, None]
    return np.where(is_right, -np.inf, logits).argmax(1).astype(np.uint8)


def lead(logits: Logits, right: Answers) -> Margins:
    """The right answer's logit less the best other one's. It is negative where the twin is wrong."""
    return difference(logits, right, best_other(logits, right))


def compared(logits: Logits, strings: Dataset) -> tuple[Answers, Answers]:
    """The two answers of `logit_diff`: True and False, or else each string's label and the best other answer."""
    if strings.task.alphabet.is_true_or_false:
        return np.ones(len(strings), np.uint8), np.zeros(len(strings), np.uint8)
    return strings.answers, best_other(logits, strings.answers)
