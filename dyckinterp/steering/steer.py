"""`steer`: a training set that gives twins the rule that you want, tested on seeds that its search never saw."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from dyckinterp import checks, stats
from dyckinterp.errors import BadValue
from dyckinterp.language.mixed_data import mixed
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task, as_slug
from dyckinterp.population.population import Population
from dyckinterp.steering.mix_search import MixSearch
from dyckinterp.steering.retraining import Retraining, Seeds, table_at, trained
from dyckinterp.sweeps import cost
from dyckinterp.sweeps.backlog import backlog_of
from dyckinterp.twins import mixes
from dyckinterp.twins.config import LONGEST_NAME

MOST_BUDGET, MOST_FRESH = 10_000, 10_000


@dataclass(frozen=True, eq=False)
class Steering:
    """What `steer` found. It has the best mix of its search, even where that falls short of the goal."""

    rule: str
    goal: float
    kinds: dict[str, float]  # the share of each kind that was mixed in
    mix: str  # the same, as the twins' tables have it, and as `run_sweep(mix=...)` takes it
    data: Splits  # the training set that this makes, with the usual test sets
    table: pd.DataFrame  # on fresh seeds: each rule's share with this mix and with none, as from `stats.rule_shares`
    search: pd.DataFrame  # a row for each round and mix that was tried, with its `score`
    spent: float  # on the search, in twins of full length
    twins: Population = field(repr=False)  # the fresh ones, mixed and unmixed

    def _row(self, mix: str) -> pd.Series:
        return self.table[(self.table["mix"] == mix) & (self.table["rule"] == self.rule)].iloc[0]

    @property
    def succeeded(self) -> bool:
        """Whether the share of fresh twins that took the rule reaches the goal."""
        return bool(self._row(self.mix)["share"] >= self.goal)

    def __repr__(self) -> str:
        def tally(row: pd.Series) -> str:
            interval = "" if np.isnan(row["low"]) else f" (95% interval {row['low']:.0%} to {row['high']:.0%})"
            return f"{row['count']} of {row['n']}{interval}"

        verdict = "reached" if self.succeeded else "FAILED to reach"
        kinds = " and ".join(f"{share:g} of {name}" for name, share in self.kinds.items())
        return (
            f"Steering toward {self.rule} {verdict} its goal of {self.goal:.0%}, with {kinds}.\n"
            f"Fresh twins that take that rule: {tally(self._row(self.mix))}. "
            f"On the unmixed data: {tally(self._row(mixes.NONE))}."
        )


def steer(
    rule: str,
    kinds: Any = None,
    *,
    budget: float = 60,
    fresh: int = 20,
    goal: float = 0.9,
    first_fresh_seed: int = 1000,
    **sweep: Any,
) -> Steering | None:
    """Search kinds of training string, and mixtures of them, for one with which twins take a rule.

    No string that tells the rules apart is used. A twin counts only if it keeps 0.99 on the unmixed data's ID test.

    The budget goes to three rounds in about equal parts. The first tries each kind at a share of 0.5, for a quarter of
    the full length. Up to three of its better half go on. The second tries those, their pairs at 0.4 each, and the best
    two at 0.9, for half the length. The third tries its best three in full. Mixes are ranked over their twins' last
    fifth of evaluations: half by having the rule's label, and half by how near their OOD accuracy is to the rule's own.

    Args:
        rule: One of the task's rules, such as `"NESTED"`.
        kinds: The kinds to try, as for `data_effects`. The default is all of the task's.
        budget: The most that the search may train, in twins of full length.
        fresh: The number of seeds on which its result is then tested. Each makes a mixed twin and an unmixed one.
        goal: The share of those mixed twins that must take the rule for a success.
        first_fresh_seed: The first of those seeds. Take new ones if you change a search after seeing its result.
        sweep: As for `run_sweep`, with one value for each factor. Any seeds are the search's. The defaults are one
            layer, no weight decay, the folder `runs/mixes` and no report. A task's own preset comes first. The same
            call resumes. Slurm's jobs are waited for, and a dry run returns None.
    """
    budget, goal = checks.real("budget", budget, 1, MOST_BUDGET), checks.real("goal", goal, 0, 1)
    fresh = checks.whole("fresh", fresh, 1, MOST_FRESH)
    first = checks.whole("first_fresh_seed", first_fresh_seed, 0, 2**31)
    retraining = Retraining.of("steer", kinds, sweep, waits=True)  # each round needs the results of the last
    checks.one_of("the rule", rule, retraining.sweep.data.task.rules)
    if len(retraining.settings) > 1:
        raise BadValue("steer seeks a mix for one setting at a time. Give one value for each factor but the seeds.")
    search, options = MixSearch(retraining, rule, budget), retraining.sweep.options
    fresh_seeds = [(seed, seed) for seed in range(first, first + fresh)]
    if shared := {seed for pair in search.seeds for seed in pair} & {seed for seed, _ in fresh_seeds}:
        raise BadValue(f"the search may use the seed {min(shared)}, so it is not fresh. Raise first_fresh_seed.")
    _check_ahead(search, fresh_seeds)
    options.say(f"Steering toward {rule}: a search of at most {budget:g} twins, and then {2 * fresh} fresh ones.")
    if options.dry_run:
        _estimate(retraining, int(np.ceil(budget)) + 2 * fresh)
        return None

    tried = search.run()
    best = tried.loc[tried["round"] == tried["round"].max(), "mix"].iloc[0]
    options.say(f"\nTesting {best} on fresh seeds.")
    twins = trained(retraining.sweep_of([mixes.NONE, best], fresh_seeds, reads_history=False))
    assert twins is not None
    by_word = {kind.word: kind for kind in retraining.kinds}
    parts = [(by_word[word], share) for word, share in mixes.shares_in(best).items()]
    data = mixed(retraining.sweep.data, [(kind.strings, share) for kind, share in parts])
    table = stats.rule_shares(table_at(twins, options.examples), "mix")
    names = {kind.name: share for kind, share in parts}
    steering = Steering(rule, goal, names, best, data, table, tried, search.spent, twins)
    options.say(f"\n{steering}")
    retraining.conclude(table, _file_name(rule, retraining.sweep.data.task))
    return steering


def _check_ahead(search: MixSearch, fresh_seeds: list[Seeds]) -> None:
    """Refuses, before any training, what would stop a later round or the test on fresh seeds."""
    retraining = search.retraining
    longest_seeds = max([*search.seeds, *fresh_seeds], key=lambda seeds: len(str(seeds)))
    try:
        replace(
            retraining.settings[0], init_seed=longest_seeds[0], shuffle_seed=longest_seeds[1], mix=search.longest_mix
        )
    except BadValue as error:
        raise BadValue(
            f"the search may try the mix {search.longest_mix}, with which a twin's name would pass {LONGEST_NAME} "
            "characters, the limit. Use shorter names for your kinds, or numbers with fewer digits."
        ) from error
    backlog_of(retraining.sweep_of([mixes.NONE], fresh_seeds, reads_history=False))


def _file_name(rule: str, task: Task) -> str:
    """A rule whose name does not tell it apart in plain letters is also given its place among the rules."""
    slugs, slug = [as_slug(each) for each in task.rules], as_slug(rule)
    if slug and slugs.count(slug) == 1:
        return f"steering-{slug}.csv"
    return f"steering-{slug or 'rule'}_{list(task.rules).index(rule)}.csv"


def _estimate(retraining: Retraining, twins: int) -> None:
    """From as many twins with seeds that no folder has."""
    unused = [(seed, seed) for seed in range(2**32 - twins, 2**32)]
    forecast = cost.forecast(backlog_of(retraining.sweep_of([mixes.NONE], unused)))
    print(f"It would try {checks.listing((kind.name for kind in retraining.kinds), 40)}.")
    print(f"Expect {forecast}. This was a dry run: nothing was written.")
