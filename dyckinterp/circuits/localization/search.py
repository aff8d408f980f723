"""Finds the smallest set of heads that does a job: exhaustively while that is cheap, then greedily."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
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


def smallest(
    heads: Sequence[Head],
    score: Callable[[HeadSet], float],
    enough: float,
    grow: bool,
    prepare: Callable[[list[HeadSet]], None] = lambda sets: None,
) -> Found:
    """The smallest sets that score `enough` or more.

    The greedy search starts from all heads or, with `grow`, adds the best head until the score is
    reached. It then drops the least useful head for as long as the score holds.
    `prepare` is told of sets that are about to be scored, since they are quicker to run together.
    """

    def prepared(sets: Iterable[HeadSet]) -> list[HeadSet]:
        prepare(listed := list(sets))
        return listed

    for size in range(len(heads) + 1):
        if size > 1 and math.comb(len(heads), size) > MOST_SETS:
            break
        if size == 2 and math.comb(len(heads), len(heads) // 2) <= MOST_SETS:
            # Together, all the sets cost about as much as those of one size do alone.
            prepare([chosen for n in range(size, len(heads) + 1) for chosen in itertools.combinations(heads, n)])
        if sets := [chosen for chosen in prepared(itertools.combinations(heads, size)) if score(chosen) >= enough]:
            return Found(sorted(sets, key=score, reverse=True), exact=True)
    else:
        return Found([], exact=True)

    chosen = () if grow else tuple(heads)
    while score(chosen) < enough:
        if len(chosen) == len(heads):
            return Found([], exact=False)
        chosen = max(prepared(tuple(sorted((*chosen, head))) for head in heads if head not in chosen), key=score)
    while score(fewer := max(prepared(itertools.combinations(chosen, len(chosen) - 1)), key=score)) >= enough:
        chosen = fewer
    return Found([chosen], exact=len(chosen) == size)
