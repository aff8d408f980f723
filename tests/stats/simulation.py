"""Simulated studies, whose truth is known. `python tests/stats/simulation.py` prints the table in docs/statistics.md.

A twin has a hidden normal score, which is the sum of an effect of its init, one of its order, and one of both. Its
accuracy follows from that score. A study has two levels of a factor, with the same seeds.
"""

import itertools
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from dyckinterp.stats import crossed


def grid(inits, orders):
    return pd.DataFrame(itertools.product(range(inits), range(orders)), columns=["init_seed", "shuffle_seed"])


def pairs(count):
    return pd.DataFrame({"init_seed": range(count), "shuffle_seed": range(count)})


class Scenario(NamedTuple):
    shares: tuple[float, float, float]  # of the score's variance: the init's, the order's and that of both
    peaks: tuple[float, float] | None = None  # without them, accuracies have a bell shape
    upper: float = 0.5  # the share of twins on the upper peak
    kept: float = 0.5  # the share of each seed's effect that is the same at both levels

    def scores(self, random, seeds, studies):
        """[level, study, twin]"""
        total = 0
        for share, seed_of in zip(self.shares, [*seeds.to_numpy().T, np.arange(len(seeds))], strict=True):
            common, *own = random.normal(size=(3, studies, seed_of.max() + 1))
            effects = np.sqrt(self.kept) * common + np.sqrt(1 - self.kept) * np.array(own)
            total = total + np.sqrt(share) * effects[..., seed_of]
        return total

    def accuracies(self, random, scores):
        if self.peaks is None:
            return np.clip(0.5 + 0.12 * scores, 0, 1)
        on_upper = scores > special.ndtri(1 - self.upper)
        return np.clip(np.where(on_upper, self.peaks[1], self.peaks[0]) + random.normal(0, 0.02, scores.shape), 0, 1)


SCENARIOS = {
    "a bell, by chance": Scenario((0, 0, 1)),
    "a bell, by both seeds": Scenario((1 / 3, 1 / 3, 1 / 3)),
    "a bell, mostly by the order": Scenario((0.05, 0.8, 0.15)),
    "two peaks, as in the study": Scenario((0.1, 0.05, 0.85), (0, 0.55), 0.4),
    "two peaks, mostly by the init": Scenario((0.8, 0.05, 0.15), (0.1, 0.9)),
    "two peaks, mostly by the order": Scenario((0.05, 0.8, 0.15), (0.1, 0.9)),
    "two peaks, by the order alone": Scenario((0, 1, 0), (0, 1), 0.33),
    "two peaks, by the order alone, alike at both levels": Scenario((0, 1, 0), (0, 0.55), kept=1),
    "a bell, by the order, afresh at each level": Scenario((0.05, 0.8, 0.15), kept=0),
    "two peaks, by the order, afresh at each level": Scenario((0.05, 0.8, 0.15), (0.1, 0.9), kept=0),
    "a rare peak, mostly by the order": Scenario((0.05, 0.8, 0.15), (0, 0.9), 0.1),
}
DESIGNS = {"5 × 3": grid(5, 3)} | {f"{n} pairs": pairs(n) for n in (8, 15, 20, 40)}
SHIFT = 1  # the true effect, in standard deviations of the score


def _levels(scenario, random, seeds, studies):
    """Accuracies at the first level, at a second that changes nothing, and at one that does."""
    first, second = scenario.scores(random, seeds, studies)
    return [scenario.accuracies(random, scores) for scores in (first, second, second + SHIFT)]


def measure(seeds, scenario, studies):
    """How often each interval covers, how wide a mean's is, and how often p is below 0.05."""
    random = np.random.default_rng(0)
    usual, _, shifted = (each.ravel() for each in _levels(scenario, random, pairs(1), 100_000))
    true_auroc = crossed.superiority(np.r_[usual, shifted], np.arange(200_000) >= 100_000)[0]
    true_mean, true_share, true_change = usual.mean(), (usual > 0.45).mean(), (shifted - usual).mean()
    both, in_second, rows = pd.concat([seeds, seeds]), np.repeat([False, True], len(seeds)), []
    for usual, same, shifted in zip(*_levels(scenario, random, seeds, studies), strict=True):
        mean = crossed.mean(seeds, usual, crossed.SHARE)
        null, effect = (
            crossed.auroc(both, *crossed.superiority(np.r_[usual, second], in_second), in_second)
            for second in (same, shifted)
        )
        covered = {
            "mean": mean.covers(true_mean),
            "share": crossed.proportion(seeds, usual > 0.45).covers(true_share),
            "change": crossed.mean(seeds, shifted - usual, crossed.CHANGE).covers(true_change),
            "effect": effect.covers(true_auroc),
        }
        tests = {"false positives": null.p_value < 0.05, "power": effect.p_value < 0.05}
        rows.append(covered | tests | {"width": mean.high - mean.low})
    return pd.DataFrame(rows).mean()


if __name__ == "__main__":
    # Where each twin has its own pair of seeds, which seed decides is no matter, so one of each shape will do.
    shapes = {(each.peaks, each.upper): name for name, each in SCENARIOS.items()}
    for design in sys.argv[1:] or ("5 × 3", "8 pairs", "15 pairs", "40 pairs"):
        seeds, names = DESIGNS[design], shapes.values() if "pairs" in design else SCENARIOS
        found = pd.DataFrame({name: measure(seeds, SCENARIOS[name], 1000) for name in names}).T
        typical, coverage = found.loc["two peaks, as in the study"], found[["mean", "share", "change", "effect"]]
        cells = f"{typical['width']:.2f} | {typical['power']:.0%} | {coverage.min(axis=None):.0%}"
        print(f"| {design} | {len(seeds)} | {cells} | {found['false positives'].max():.0%} |")
