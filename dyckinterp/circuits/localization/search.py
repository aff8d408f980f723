"""Finds the smallest set of heads that does a job: exhaustively while that is cheap, then greedily."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dyckinterp.twins.config import Head

MOST_SETS = 30  # of one size, to try exhaustively: every size for up to 6 heads
HeadSet = tuple[Head, ...]


@dataclass(frozen=True)
class Found:
    sets: list[HeadSet]  # of one size, best first; empty if no set does the job
    exact: bool  # whether every smaller set was tried

    @property
    def best(self) -> HeadSet:
        return self.sets[0] if self.sets else ()


def smallest(heads: Sequence[Head], score: Callable[[HeadSet], float], enough: float, grow: bool) -> Found:
    """The smallest sets that score `enough` or more.

    The greedy search starts from all heads or, with `grow`, adds the best head until the score is
    reached. It then drops the least useful head for as long as the score holds.
    """
    for size in range(len(heads) + 1):
        if size > 1 and math.comb(len(heads), size) > MOST_SETS:
            break
        if sets := [chosen for chosen in itertools.combinations(heads, size) if score(chosen) >= enough]:
            return Found(sorted(sets, key=score, reverse=True), exact=True)
    else:
        return Found([], exact=True)

    chosen = () if grow else tuple(heads)
    while score(chosen) < enough:
        if len(chosen) == len(heads):
            return Found([], exact=False)
        chosen = max((tuple(sorted((*chosen, head))) for head in heads if head not in chosen), key=score)
    while score(fewer := max(itertools.combinations(chosen, len(chosen) - 1), key=score)) >= enough:
        chosen = fewer
    return Found([chosen], exact=len(chosen) == size)
