"""The search behind `steer`: short runs on many mixes, and full runs on a few. `score` ranks them."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.splits import Splits
from dyckinterp.population.twin import Twin
from dyckinterp.steering.retraining import Retraining, Seeds, trained
from dyckinterp.training.schedule import Schedule
from dyckinterp.twins import mixes

LENGTHS = (0.25, 0.5, 1)  # of each round's runs, as shares of a full one
SHARE, LARGER_SHARE, SHARE_IN_A_PAIR = 0.5, 0.9, 0.4
KEPT = 3  # mixes that go on from a round


class MixSearch:
    """`budget` is in twins of full length. A twin that goes on from one round to the next is paid for once."""

    def __init__(self, retraining: Retraining, rule: str, budget: float) -> None:
        self.retraining, self.rule, self.budget = retraining, rule, budget
        self.options = retraining.sweep.options
        self.full = self.options.examples
        self.seeds = retraining.seeds(math.ceil(budget / LENGTHS[0]))
        self.lengths = [self._length(share) for share in LENGTHS]
        self._reached: dict[tuple[str, Seeds], int] = {}
        least = (len(retraining.kinds) * self.lengths[0] + self.lengths[1]) / self.full + 1
        if budget < least:
            raise BadValue(
                f"a budget of {budget:g} twins is too small to try {checks.count(len(retraining.kinds), 'kind')}. "
                f"Give at least {math.ceil(least)}, or fewer kinds."
            )

    def _length(self, share: float) -> int:
        """It ends at an evaluation, so that a twin's history is the same whether or not it stopped there."""
        every = self.options.eval_every
        return min(self.full, max(1, int(share * self.full / every)) * every)

    @property
    def spent(self) -> float:
        return sum(self._reached.values()) / self.full

    @property
    def longest_mix(self) -> str:
        """Of all that the search may try, the one that takes the most room in a twin's name."""
        words = sorted((kind.word for kind in self.retraining.kinds), key=len)
        return _mix(words[-2:], SHARE_IN_A_PAIR)

    def run(self) -> pd.DataFrame:
        """A row for each round and mix, with each round's best first."""
        alone = [_mix([kind.word], SHARE) for kind in self.retraining.kinds]
        first = self._round(0, alone)
        # Of a few kinds, the third best may pull the other way, and a pair with it could win by luck on few seeds.
        kept = list(first["mix"][first["score"] >= first["score"].median()][:KEPT])
        best = [word for mix in kept for word in mixes.shares_in(mix)]
        pairs = [_mix(pair, SHARE_IN_A_PAIR) for pair in itertools.combinations(best, 2)]
        larger = [_mix([word], LARGER_SHARE) for word in best[:2]]
        second = self._round(1, [*kept, *pairs, *larger])
        return pd.concat([first, second, self._round(2, list(second["mix"][:KEPT]))], ignore_index=True)

    def _round(self, index: int, candidates: list[str]) -> pd.DataFrame:
        """It takes an equal part of what is left, and leaves each later round enough for one twin."""
        length, left = self.lengths[index], (self.budget - self.spent) * self.full
        allowed = min(left / (len(LENGTHS) - index), left - sum(self.lengths[index + 1 :]))
        twins = max(int(allowed / length), 1 if index else len(candidates))
        candidates = candidates[:twins]
        seeds = self.seeds[: twins // len(candidates)]
        plan = f"{len(candidates)} to try, on {checks.count(len(seeds), 'seed')} each"
        self.options.say(f"\nRound {index + 1} of {len(LENGTHS)}: {plan}.")
        sweep = self.retraining.sweep_of(candidates, seeds, length)
        population = trained(sweep)
        assert population is not None
        self._reached |= dict.fromkeys(itertools.product(candidates, seeds), length)
        scores = [
            {"mix": twin.mix, "score": score(twin, self.rule, population.data, sweep.options.schedule)}
            for twin in population
        ]
        table = pd.DataFrame(scores).groupby("mix", sort=False, as_index=False)["score"].mean()
        table = table.sort_values("score", ascending=False, kind="stable", ignore_index=True)
        self.options.say(f"Best so far: {table['mix'][0]}, with a score of {table['score'][0]:.2f}.")
        return table.assign(round=index + 1, examples=length, twins=len(seeds))


def _mix(words: Sequence[str], share: float) -> str:
    return mixes.clean("mix", dict.fromkeys(words, share))


def score(twin: Twin, rule: str, data: Splits, schedule: Schedule) -> float:
    """From 0 to 1, over the last fifth of the schedule's evaluations.

    Half of it is for having the rule's label. The other half ranks twins that do not have it yet, by how near their OOD
    accuracy is to the rule's own. That counts for nothing at chance in distribution.
    """
    points = schedule.evaluations(twin.known_config.batch_size)
    late = twin.history.set_index("examples").reindex(points[len(points) * 4 // 5 :])
    if late["rule"].isna().any():
        raise BadValue(
            f"{twin.name} was trained before, and not evaluated every {schedule.eval_every:,} examples. "
            "Give the --eval-every that it had, or choose another --out."
        )
    own_accuracy = np.mean(data.ood_test.answers_of(rule) == data.ood_test.answers)
    chance = 1 / len(data.task.answers)
    above_chance = np.maximum((late["id_acc"] - chance) / (1 - chance), 0)
    nearness = (1 - abs(late["ood_acc"] - own_accuracy)) * above_chance
    return float(np.mean((late["rule"] == rule) + nearness) / 2)
