"""95% intervals for twins that share seeds.

Fifteen twins from 5 inits and 3 orders are not 15 independent draws, so an interval is made in two steps.

1. A statistic is written as a sum of per-twin *influences*. How those add up by seed gives its variance over fresh
   seeds (`_spread`), and from that comes a first interval.
2. A few seeds can all land on one peak of an accuracy, and then show no spread. So the interval is widened to allow
   for seeds unlike any that were drawn (`_allowing_for_unseen`). That needs bounds on the outcome.

Where seeds are too few for this, there is no interval. `tests/stats/simulation.py` measures the coverage.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import special, stats

from dyckinterp.stats.frames import SEEDS, notes

PerTwin = Float[np.ndarray, " twin"]
Chosen = Bool[np.ndarray, " twin"]
SeedOf = Int[np.ndarray, " twin"]  # each twin's seed of one kind, numbered from 0
Bounds = tuple[float, float]  # the least and the most that an outcome can be
SHARE, CHANGE, UNBOUNDED = (0.0, 1.0), (-1.0, 1.0), (-np.inf, np.inf)
# Seeds of each kind that an interval needs. Eight seeds miss a peak that holds 30% of the twins 6 times in 100.
FEWEST_SEEDS, FEWEST_WITHOUT_BOUNDS = 3, 8
# The fewest for which three seeds cover 92% when one kind of seed alone decides between 0 and 1.
UNSEEN_SEEDS = 4
TINY = 1e-20  # a variance below this is rounding
_SHARES = re.compile(r"(^|_)(acc|accuracy|share|agreement)(_|$)|^(settled|told_apart|false_after_\w+)$")
_CHANGES = re.compile(r"(id|ood|acc|accuracy)_change|change_in_acc")


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float = np.nan
    high: float = np.nan
    note: str = ""
    p_value: float = np.nan  # only an AUROC has one, against 0.5

    def columns(self, name: str) -> dict[str, Any]:
        return {name: self.value, "low": self.low, "high": self.high, "note": self.note}

    def covers(self, value: float) -> bool:
        return bool(self.low <= value <= self.high)

    def reaching(self, low: float, high: float) -> "Estimate":
        """With an interval that goes at least that far."""
        return replace(self, low=float(min(self.low, low)), high=float(max(self.high, high)))


class Spread(NamedTuple):
    variance: float
    degrees: float  # of freedom


def seeds_of(table: pd.DataFrame) -> dict[str, SeedOf]:
    """By column of seeds. A twin whose seed is not known shares it with no other."""
    seeds = {}
    for column in SEEDS:
        if column in table and (numbered := pd.factorize(table[column].to_numpy())[0]).max() >= 0:
            unknown = numbered < 0
            numbered[unknown] = numbered.max() + 1 + np.arange(unknown.sum())
            seeds[column] = numbered
    return seeds or {"twin": np.arange(len(table))}


def _counts(seeds: dict[str, SeedOf]) -> list[int]:
    return [int(np.count_nonzero(np.bincount(seed_of))) for seed_of in seeds.values()]


def too_few(seeds: dict[str, SeedOf], fewest: int) -> str:
    """Says how many seeds an interval needs, or nothing if there are enough."""
    counts = _counts(seeds)
    if min(counts) >= fewest:
        return ""
    needed = " and ".join(f"{fewest} {kind.replace('_', ' ')}s" for kind in seeds)
    return f"an interval needs at least {needed}, not {' and '.join(map(str, counts))}"


def _assumption(seeds: dict[str, SeedOf]) -> str:
    return "no seed columns, so twins are taken as independent" if "twin" in seeds else ""


def _effective_count(seed_of: SeedOf) -> float:
    """The number of seeds, or fewer if some have more twins than others (Kish's formula)."""
    return len(seed_of) ** 2 / np.square(np.bincount(seed_of)).sum()


def _sum_of_squares(influence: PerTwin, seed_of: SeedOf) -> float:
    return np.square(np.bincount(seed_of, influence)).sum()


def _spread_over(influence: PerTwin, seed_of: SeedOf) -> Spread:
    """If twins shared only this kind of seed, each seed's total influence would be one independent draw."""
    seeds = seed_of.max() + 1
    variance = _sum_of_squares(influence, seed_of) * seeds / (seeds - 1)
    return Spread(variance, degrees=max(_effective_count(seed_of) - 1, 1))


def _spread(influence: PerTwin, seeds: dict[str, SeedOf]) -> Spread:
    """A statistic's variance over fresh seeds, by a two-way analysis of variance of the init × order table."""
    if len(seeds) == 1:
        return _spread_over(influence, *seeds.values())
    init_of, order_of = seeds.values()
    inits, orders = init_of.max() + 1, order_of.max() + 1
    cell_of = np.unique(init_of * orders + order_of, return_inverse=True)[1]
    cells = cell_of.max() + 1
    if cells == max(inits, orders):  # nothing is crossed: twins that share the commoner seed share the other too
        return _spread_over(influence, init_of if inits < orders else order_of)

    of_inits, of_orders = _spread_over(influence, init_of), _spread_over(influence, order_of)
    left_by_both = (
        _sum_of_squares(influence, cell_of)
        - _sum_of_squares(influence, init_of) / orders
        - _sum_of_squares(influence, order_of) / inits
    )
    degrees_left = (inits - 1) * (orders - 1)
    interaction = max(0.0, left_by_both * inits * orders / degrees_left)

    # Each main effect contains the interaction, and one that comes out below it is taken to be nothing more.
    main_effects = [term for term in (of_inits, of_orders) if term.variance > interaction]
    # The interaction must count once: it is added if no main effect has it, and taken away if both do.
    correction = Spread((1 - len(main_effects)) * interaction, degrees=min(degrees_left, cells - 1))
    terms = [*main_effects, correction]
    variance = sum(term.variance for term in terms)
    fewest_degrees = min(of_inits.degrees, of_orders.degrees)
    if variance < TINY:
        return Spread(variance, fewest_degrees)
    satterthwaite = variance**2 / sum(term.variance**2 / term.degrees for term in terms)
    return Spread(variance, degrees=max(satterthwaite, fewest_degrees))


def _t(degrees: float) -> float:
    """The standard errors on each side of Student's 95% interval."""
    return special.stdtrit(degrees, 0.975)


def _allowing_for_unseen(estimate: Estimate, seeds: Iterable[SeedOf], bounds: Bounds) -> Estimate:
    """Widens an interval as if a few more seeds of the scarcest kind had all landed on either bound."""
    least, most = bounds
    unseen = UNSEEN_SEEDS / (min(map(_effective_count, seeds)) + UNSEEN_SEEDS)
    seen = (1 - unseen) * estimate.value
    return estimate.reaching(seen + unseen * least, seen + unseen * most)


def bounds_of(values: pd.Series) -> Bounds:
    """Accuracies and shares, and changes in accuracy, are known by their column's name."""
    if _CHANGES.search(str(values.name)) and values.dropna().astype(float).between(*CHANGE).all():
        return CHANGE
    if values.name == "jumps":
        return 0.0, np.inf
    is_share = _SHARES.search(str(values.name)) or pd.api.types.infer_dtype(values) == "boolean"
    return SHARE if is_share and values.dropna().astype(float).between(*SHARE).all() else UNBOUNDED


def _average(values: PerTwin, weights: PerTwin | None = None) -> tuple[float, PerTwin]:
    """With its influences."""
    values = np.asarray(values, float)
    weights = np.ones(len(values)) if weights is None else np.asarray(weights, float)
    value = float(np.average(values, weights=weights))
    return value, (values - value) * weights / weights.sum()


def mean(table: pd.DataFrame, values: PerTwin, bounds: Bounds = UNBOUNDED) -> Estimate:
    """Student's interval, stretched to the side that it misses when twins fall on two unequal peaks."""
    if table.empty:
        return Estimate(np.nan, note="no twin is left to count")
    estimate = symmetric(table, *_average(values), bounds)
    lowest, span = np.min(values), np.ptp(np.asarray(values, float))
    if np.isinf(bounds).any() or np.isnan(estimate.low) or span**2 < TINY:
        return estimate
    upper_peak = proportion(table, (np.asarray(values, float) - lowest) / span)
    return estimate.reaching(lowest + span * upper_peak.low, lowest + span * upper_peak.high)


def symmetric(table: pd.DataFrame, value: float, influence: PerTwin, bounds: Bounds) -> Estimate:
    """Student's interval, for a mean or a difference."""
    seeds = seeds_of(table)
    fewest_without_bounds = 2 if "twin" in seeds else FEWEST_WITHOUT_BOUNDS
    if why := too_few(seeds, fewest_without_bounds if np.isinf(bounds).any() else FEWEST_SEEDS):
        return Estimate(value, note=why)
    spread = _spread(influence, seeds)
    half = _t(spread.degrees) * np.sqrt(spread.variance)
    least, most = bounds
    estimate = Estimate(value, max(value - half, least), min(value + half, most), _assumption(seeds))
    if np.isinf(bounds).any():
        return replace(estimate, note=notes(estimate.note, bool(half**2 < TINY) and "no variation between seeds"))
    if bounds == CHANGE and not estimate.covers(0):  # unseen seeds may reverse a clear change, but not outdo it
        least, most = (-value, most) if value > 0 else (least, -value)
    return _allowing_for_unseen(estimate, seeds.values(), (least, most))


def proportion(table: pd.DataFrame, hits: PerTwin, weights: PerTwin | None = None) -> Estimate:
    """Clopper and Pearson's interval, at the number of independent twins that these are worth.

    That is Korn and Graubard's method (Survey Methodology 24, 1998).
    """
    if table.empty:
        return Estimate(np.nan, note="no twin is left to count")
    (value, influence), seeds, twins = _average(hits, weights), seeds_of(table), len(table)
    if why := too_few(seeds, FEWEST_SEEDS):
        return Estimate(value, note=why)
    worth = float(twins)
    if (if_independent := _spread_over(influence, np.arange(twins))).variance > TINY:
        spread = _spread(influence, seeds)
        variance = max(spread.variance, if_independent.variance) * (twins - 1) / twins
        worth = value * (1 - value) / variance * min(1, _t(if_independent.degrees) / _t(spread.degrees)) ** 2
    found, missed = worth * value, worth * (1 - value)
    low = special.betaincinv(found, missed + 1, 0.025) if found > 0 else 0.0
    high = special.betaincinv(found + 1, missed, 0.975) if missed > 0 else 1.0
    return _allowing_for_unseen(Estimate(value, low, high, _assumption(seeds)), seeds.values(), SHARE)


def auroc(table: pd.DataFrame, value: float, influence: PerTwin, side: Chosen | None = None) -> Estimate:
    """An interval on the arcsine scale, where the variance of an AUROC hardly depends on its value.

    Its p-value is below 0.05 just if the interval leaves out 0.5. If it compares the twins of one `side` with the
    others, then each side needs enough seeds of its own.
    """
    seeds = seeds_of(table)
    sides = [seeds] if side is None else [{kind: of[rows] for kind, of in seeds.items()} for rows in (side, ~side)]
    for each in sides:
        if why := too_few(each, FEWEST_SEEDS):
            return Estimate(value, note=why)
    variance, degrees = _spread(influence, seeds)
    if variance > TINY:
        # Sides that have different seeds are known only as well as the side with the fewest.
        on_a_side, in_all = min(min(_counts(each)) for each in sides), min(_counts(seeds))
        variance *= (on_a_side / (on_a_side - 1)) / (in_all / (in_all - 1))
        degrees = max(1, degrees * (on_a_side - 1) / (in_all - 1))
        error = np.sqrt(variance / (4 * value * (1 - value)))
    else:  # with no variation to go by, as when the sides do not overlap, each seed counts as one draw
        draws = min(max(_counts(each)) for each in sides)
        error, degrees = np.sqrt(1 / (4 * draws)), draws - 1
    angle, half = np.arcsin(np.sqrt(value)), _t(degrees) * error
    low, high = np.sin(np.clip([angle - half, angle + half], 0, np.pi / 2)) ** 2
    p_value = 2 * special.stdtr(degrees, -abs(angle - np.arcsin(np.sqrt(0.5))) / error)
    estimate = Estimate(value, low, high, _assumption(seeds), float(p_value))
    bounds = (0.5 if low > 0.5 else 0, 0.5 if high < 0.5 else 1)  # unseen seeds may lack an effect that is clear
    return _allowing_for_unseen(estimate, [seed_of for each in sides for seed_of in each.values()], bounds)


def superiority(values: PerTwin, first: Chosen) -> tuple[float, PerTwin]:
    """The chance that a twin of the `first` group has the higher value (the AUROC), and its influences."""
    ranks, influence = stats.rankdata(values), np.empty(len(values))
    beats = (ranks[first] - stats.rankdata(values[first])) / (~first).sum()
    beaten = 1 - (ranks[~first] - stats.rankdata(values[~first])) / first.sum()
    value = float(beats.mean())
    influence[first], influence[~first] = (beats - value) / len(beats), (beaten - value) / len(beaten)
    return value, influence
