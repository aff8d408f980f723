"""Minimal pairs: two strings of one length that differ in the one property under study."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dyckinterp.errors import BadValue
from dyckinterp.language.answers import Answers, Truths
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import as_dataset
from dyckinterp.language.tokens import end_positions


@dataclass(frozen=True)
class Pairs:
    """Strings that `patch` compares, pair by pair. Iterating gives each pair, and indexing fewer Pairs.

    Args:
        clean: A Dataset or, for the brackets, a list of strings.
        corrupt: As many others, each as long as its clean partner.

    If the task's answers are words, the two strings of a pair must have different answers as their labels.
    """

    clean: Dataset
    corrupt: Dataset

    def __post_init__(self) -> None:
        task = next((side.task for side in (self.clean, self.corrupt) if isinstance(side, Dataset)), None)
        object.__setattr__(self, "clean", as_dataset(self.clean, task=task))
        object.__setattr__(self, "corrupt", as_dataset(self.corrupt, task=task))
        if len(self.clean) != len(self.corrupt):
            raise BadValue(f"there are {len(self.clean)} clean strings but {len(self.corrupt)} corrupt ones.")
        if len(uneven := np.flatnonzero(end_positions(self.clean.tokens) != end_positions(self.corrupt.tokens))):
            raise BadValue(f"the strings of pair {uneven[0]} differ in length, so their positions do not line up.")
        if len(alike := np.flatnonzero(np.equal(*self.answers))):
            raise BadValue(
                f"both strings of pair {alike[0]} have the same answer, so there is no difference to measure. "
                "Label them as the rule under study does, with Dataset(strings, labels, task=task)."
            )

    @property
    def answers(self) -> tuple[Answers, Answers]:
        """The measure is the logit of the first less that of the second. With True and False it is True less False."""
        if self.clean.task.alphabet.is_true_or_false:
            return np.ones(len(self), np.uint8), np.zeros(len(self), np.uint8)
        return self.clean.answers, self.corrupt.answers

    def __len__(self) -> int:
        return len(self.clean)

    def __getitem__(self, rows: Any) -> "Pairs":
        return Pairs(self.clean[rows], self.corrupt[rows])

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return zip(self.clean.strings, self.corrupt.strings, strict=True)


def turned(pairs: Pairs, which: Truths) -> Pairs:
    """The same pairs, with the two strings of some changing sides."""
    both, rows = pairs.clean + pairs.corrupt, np.arange(len(pairs))
    return Pairs(both[rows + len(pairs) * which], both[rows + len(pairs) * ~which])
