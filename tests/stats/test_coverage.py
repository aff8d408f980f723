"""Intervals cover, and tests keep their level, on the designs that the defaults and presets give."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats as scipy_stats
from stats.simulation import DESIGNS, SCENARIOS, grid, measure, pairs

from dyckinterp import stats
from dyckinterp.stats import crossed, variance

CHANCES = np.linspace(0.005, 0.995, 199)


def least_coverage(estimates, truths):
    """Exactly, over every number of seeds on the upper peak and every chance of landing there."""
    seeds = len(estimates) - 1
    covered = np.array([(each.low <= truths) & (truths <= each.high) for each in estimates])
    return (scipy_stats.binom.pmf(np.arange(seeds + 1)[:, None], seeds, CHANCES) * covered).sum(0).min()


@pytest.mark.parametrize("design", ["5 × 3", "8 pairs", "15 pairs", "20 pairs"])
@pytest.mark.parametrize("peaks", [(0, 1), (0, 0.55), (0.1, 0.9)])
def test_two_peaks_that_the_order_alone_decides_are_covered(design, peaks):
    seeds, (lower, upper) = DESIGNS[design], peaks
    on_upper = [seeds["shuffle_seed"] < count for count in range(seeds["shuffle_seed"].nunique() + 1)]
    studies = pd.concat(
        seeds.assign(study=study, ood_acc=np.where(each, upper, lower)) for study, each in enumerate(on_upper)
    )
    means = stats.means(studies, "study")
    shares = stats.share(studies, lambda table: table["ood_acc"] == upper, "study")
    changes = [crossed.mean(seeds, each * (upper - lower), crossed.CHANGE) for each in on_upper]
    assert least_coverage(list(means.itertuples()), lower + CHANCES * (upper - lower)) >= 0.92
    assert least_coverage(list(shares.itertuples()), CHANCES) >= 0.92
    assert least_coverage(changes, CHANCES * (upper - lower)) >= 0.92


@pytest.mark.parametrize("design", ["5 × 3", "15 pairs"])
def test_effects_are_covered_and_few_are_found_where_there_is_none(design):
    found = measure(DESIGNS[design], SCENARIOS["two peaks, by the order, afresh at each level"], 300)
    assert found[["mean", "share", "change", "effect"]].min() >= 0.92
    assert found["false positives"] <= 0.07 < found["power"]


@pytest.mark.parametrize("other_seeds", [0, 1, 10], ids=["the same seeds", "some of them", "other seeds"])
def test_the_papers_p_finds_effects_that_are_not_there_and_ours_does_not(other_seeds):
    seeds, random = grid(5, 3), np.random.default_rng(0)
    scenario = SCENARIOS["a bell, by the order, afresh at each level"]
    both = pd.concat([seeds.assign(n_heads=2), (seeds + other_seeds).assign(n_heads=4)])
    accuracies = np.concatenate(scenario.accuracies(random, scenario.scores(random, seeds, 150)), axis=1)
    studies = pd.concat(both.assign(study=study, ood_acc=each) for study, each in enumerate(accuracies))
    found = stats.compare(studies, "n_heads", within="study")
    assert (found["p_value"] < 0.05).mean() <= 0.09 and (found["p_independent"] < 0.05).mean() > 0.25
    assert ((found["p_value"] < 0.05) == ((found["low"] > 0) | (found["high"] < 0))).all()


@pytest.mark.parametrize(("seeds", "has"), [(pairs(2), "2 and 2"), (grid(15, 1), "15 and 1"), (grid(1, 5), "1 and 5")])
def test_too_few_seeds_give_no_interval_and_say_how_many_are_needed(seeds, has):
    table = pd.concat([seeds.assign(mix="none"), seeds.assign(mix="0.5 short")]).assign(rule="MIXED")
    table["ood_acc"] = np.linspace(0.2, 0.8, len(table))
    tests = stats.compare(table, "mix")
    for found in (stats.means(table), stats.rule_shares(table), stats.mix_effects(table), tests):
        assert found[["low", "high"]].isna().all(axis=None)
        assert found["note"].str.contains(f"at least 3 init seeds and 3 shuffle seeds, not {has}").all()
    assert tests[["p_value", "p_holm"]].isna().all(axis=None) and tests["p_independent"].notna().all()


def test_a_side_with_one_order_gets_no_p_however_many_the_other_has():
    table = pd.concat([grid(9, 1).assign(n_heads=2), pairs(9).assign(n_heads=4)]).assign(ood_acc=np.arange(18) / 18)
    assert np.isnan(stats.compare(table, "n_heads")["p_value"][0])


@pytest.mark.parametrize("seeds", [pairs(9), pairs(9)[["init_seed"]], grid(9, 2)[["init_seed"]]])
def test_seeds_that_are_not_crossed_give_students_interval_over_their_means(seeds):
    table = seeds.assign(loss=np.random.default_rng(0).normal(size=len(seeds)))
    expected = scipy_stats.ttest_1samp(table.groupby("init_seed")["loss"].mean(), 0).confidence_interval()
    assert stats.means(table, value="loss").loc[0, ["low", "high"]].tolist() == pytest.approx(expected)


def test_an_outcome_without_bounds_needs_more_seeds():
    (row,) = stats.means(grid(5, 3).assign(loss=np.arange(15)), value="loss").itertuples()
    assert np.isnan(row.low) and "at least 8 init seeds and 8 shuffle seeds" in row.note


def test_paired_seeds_give_no_variance_shares_and_few_crossed_ones_no_interval():
    accuracies = np.random.default_rng(0).random(15)
    paired, few = (stats.variance_components(seeds.assign(ood_acc=accuracies)) for seeds in (pairs(15), grid(5, 3)))
    assert paired["share"].isna().all() and paired["note"].str.contains("crossed").all()
    assert few["share"].notna().all() and few["share_low"].isna().all() and "needs 8 seeds" in few["note"][0]


def test_variance_shares_are_covered_when_one_peak_is_rare(monkeypatch):
    monkeypatch.setattr(variance, "DRAWS", 1000)
    scenario, random = SCENARIOS["a rare peak, mostly by the order"], np.random.default_rng(0)
    # Two twins of one order are on the upper peak together as often as their scores' correlation of 0.8 makes them.
    edge = scipy_stats.norm.ppf(0.1)
    truth = (scipy_stats.multivariate_normal.cdf([edge, edge], cov=[[1, 0.8], [0.8, 1]]) - 0.1**2) / (0.1 * 0.9)
    studies = scenario.accuracies(random, scenario.scores(random, grid(10, 10), 50)).reshape(100, 1, 10, 10)
    lows, highs = np.array([variance._estimate(study)[4:, 1] for study in studies]).T
    assert np.mean((lows <= truth) & (truth <= highs)) >= 0.92


@pytest.mark.parametrize("forks", [3, 6, 12])
def test_the_mean_and_spread_of_forks_on_two_peaks_are_covered(forks):
    table = pd.DataFrame({"shuffle_seed": range(forks), "parent": "p", "rule": "MIXED"})
    points = [table.assign(forked_at=count, ood_acc=0.55 * (table.index < count)) for count in range(forks + 1)]
    found = stats.fate(pd.concat(points)).query("rule == 'MIXED'")
    for name, truths in {"ood_mean": 0.55 * CHANCES, "ood_sd": 0.55 * np.sqrt(CHANCES * (1 - CHANCES))}.items():
        estimates = [crossed.Estimate(*row) for row in found[[name, f"{name}_low", f"{name}_high"]].to_numpy()]
        assert least_coverage(estimates, truths) >= 0.92
