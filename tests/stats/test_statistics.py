import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies
from scipy import stats as scipy_stats
from sklearn.metrics import roc_auc_score

from dyckinterp import stats
from dyckinterp.stats import crossed
from dyckinterp.stats.comparison import holm

accuracies = strategies.lists(strategies.integers(0, 10).map(lambda n: n / 10), min_size=2, max_size=12)


def simulated(random, variances, inits=5, orders=3, families=1, shared=0):
    """Twins with known variances. `shared` of each effect's variance is common to all families."""
    shapes = [(inits, 1), (1, orders), (inits, orders)]
    value = sum(
        np.sqrt(v)
        * (np.sqrt(shared) * random.normal(size=shape) + np.sqrt(1 - shared) * random.normal(size=(families, *shape)))
        for v, shape in zip(variances, shapes, strict=True)
    )
    keys = itertools.product(range(families), range(inits), range(orders))
    return pd.DataFrame(keys, columns=["n_heads", "init_seed", "shuffle_seed"]).assign(value=value.ravel())


def two_levels(a, b):
    return pd.DataFrame({"n_heads": [2] * len(a) + [4] * len(b), "ood_acc": [*a, *b]})


@given(accuracies, accuracies)
def test_compare_matches_scipy_and_scikit_learn(a, b):
    (row,) = stats.compare(two_levels(a, b), "n_heads").itertuples()
    assert row.p_value == (scipy_stats.mannwhitneyu(a, b).pvalue if len({*a, *b}) > 1 else 1)
    assert row.effect == pytest.approx(2 * roc_auc_score([0] * len(a) + [1] * len(b), a + b) - 1)
    assert -1 <= row.low <= row.effect <= row.high <= 1


def test_holm_on_a_worked_example():
    assert holm(pd.Series([0.01, 0.04, np.nan, 0.03, 0.005])).tolist() == pytest.approx(
        [0.03, 0.06, np.nan, 0.06, 0.02], nan_ok=True
    )


def test_groups_pool_levels_and_twins_left_out_are_counted():
    table = pd.DataFrame({"weight_decay": [0, 0, 0, 0.1, 0.2, 0.2, 0.2], "ood_acc": [0.1, 0.2, 0.9, 0.5, 0.6, 0, None]})
    table = table.assign(id_acc=[1, 1, 0.5, 1, 1, 1, 1], finished=[True] * 5 + [False, True])
    (row,) = stats.compare(table, "weight_decay", groups={"none": 0, "some": [0.1, 0.2]}).itertuples()
    assert (row.n_a, row.n_b, row.n_left_out, row.mean_b, row.effect) == (2, 2, 3, 0.55, 1)


def test_a_confounded_factor_is_flagged_and_matching_removes_it(study):
    table = study.where(n_layers=1).table
    copies = table[table["weight_decay"] == 0].assign(lr=0.001, name=lambda t: t["name"] + "-lr0.001")
    (row,) = stats.compare(pd.concat([table, copies]), "lr").itertuples()
    assert row.p_value < 1e-5 and "confounded with weight_decay" in row.note
    (row,) = stats.compare(pd.concat([table, copies]), "lr", matched=True).itertuples()
    assert (row.n_a, row.n_b, row.n_left_out, row.p_value, row.effect) == (30, 30, 60, 1, pytest.approx(0))
    (row,) = stats.compare(pd.concat([table.drop(copies.index), copies]), "lr", matched=True).itertuples()
    assert np.isnan(row.p_value) and "counterpart" in row.note and "weight_decay" in row.note


def test_only_an_accuracy_has_its_interval_clipped():
    (row,) = stats.means(pd.DataFrame({"change_in_acc": [-0.5, -0.4, -0.6]}), value="change_in_acc").itertuples()
    assert row.low < -0.5 < row.high < 0


def test_two_peaks_decided_by_three_orders_cost_the_coverage_that_the_docs_state():
    random, covered = np.random.default_rng(0), []
    for _ in range(600):
        table = simulated(random, (0.05, 0.8, 0.15))
        covered.append(crossed.mean(table, table["value"] > 0).covers(0.5))
    assert np.mean(covered) == pytest.approx(0.86, abs=0.03)


@given(accuracies)
def test_without_seeds_the_interval_of_a_mean_is_students(values):
    (row,) = stats.means(pd.DataFrame({"value": values}), value="value").itertuples()
    expected = scipy_stats.ttest_1samp(values, 0).confidence_interval() if len(set(values)) > 1 else (values[0],) * 2
    assert (row.low, row.high) == pytest.approx(tuple(expected)) and "independent" in row.note


@pytest.mark.parametrize("variances", [(0, 0, 1), (1 / 3, 1 / 3, 1 / 3), (0.8, 0.05, 0.15), (0.05, 0.8, 0.15)])
def test_intervals_cover_at_about_their_rate_where_naive_ones_do_not(variances):
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        table = simulated(random, variances, families=2, shared=0.5)
        value, second = table["value"].to_numpy(), table["n_heads"].to_numpy() == 1
        naive = crossed.mean(table[["value"]], value)
        share = crossed.proportion(table, value < scipy_stats.norm.ppf(0.3))
        auroc = crossed.auroc(table, *crossed.superiority(value + 0.7 * second, second))
        covered.append(
            [
                naive.covers(0),
                crossed.mean(table, value).covers(0),
                share.covers(0.3),
                auroc.covers(scipy_stats.norm.cdf(0.7 / 2**0.5)),
            ]
        )
    naive, *ours = np.mean(covered, 0)
    assert min(ours) >= 0.88
    assert variances[2] == 1 or (naive < 0.8 and ours[0] < 0.99)


def test_known_variance_components_are_recovered():
    table = simulated(np.random.default_rng(0), (0.5, 0.3, 0.2), inits=300, orders=300)
    found = stats.variance_components(table, "value").query("family == 'all'")
    assert found["variance"].tolist() == pytest.approx([0.5, 0.3, 0.2], rel=0.2)
    assert found["share"].sum() == pytest.approx(1) and not found["note"].any()


def test_variance_components_on_a_table_worked_by_hand():
    # Mean squares: rows 2 * var(2, 4, 9) = 26, columns 3 * var(3, 7) = 24, interaction 4 / 2 = 2.
    table = simulated(np.random.default_rng(0), (1, 1, 1), 3, 2).assign(value=[1, 3, 2, 6, 6, 12])
    assert stats.variance_components(table, "value")["variance"].tolist()[:3] == pytest.approx([12, 22 / 3, 2])


def test_a_share_whose_interval_collapses_is_not_passed_off_as_certain():
    # Both orders average 4, by luck that three inits cannot rule out.
    table = simulated(np.random.default_rng(0), (1, 1, 1), 3, 2).assign(value=[1, 3, 2, 3, 9, 6])
    found = stats.variance_components(table, "value").head(3)
    assert (
        found["note"].str.contains("collapsed").tolist() == (found["share_high"] == 0).tolist() == [False, True, False]
    )


@pytest.mark.parametrize(("families", "shared"), [(1, 0), (6, 0), (6, 0.5), (6, 1)])
def test_intervals_on_variance_shares_cover_at_about_their_rate(families, shared):
    random, truth, covered = np.random.default_rng(0), np.array([0.4, 0.3, 0.3]), []
    for _ in range(80):
        pooled = stats.variance_components(simulated(random, truth, families=families, shared=shared), "value").tail(3)
        covered.append((pooled["share_low"] <= truth) & (truth <= pooled["share_high"]))
        assert (pooled["note"].str.contains("too few") == (pooled["share_high"] - pooled["share_low"] > 0.5)).all()
    assert np.mean(covered, 0).min() >= 0.86


def test_a_missing_cell_costs_one_seed_and_is_counted():
    table = simulated(np.random.default_rng(0), (1, 1, 1), families=2).drop(4)
    found = stats.variance_components(table, "value").drop_duplicates("family")
    assert found[["family", "n_init", "n", "n_left_out"]].to_numpy().tolist() == [
        ["H0", 4, 12, 2],
        ["H1", 5, 15, 0],
        ["pooled", 4, 24, 5],
    ]


def awkward_tables(study):
    table = study.where(n_layers=1).table
    lstms = table.head(4).assign(name=list("abcd"), arch="lstm", n_heads=pd.NA, hidden=128)
    return {
        "one twin": table.head(1),
        "all equal": table.assign(ood_acc=0.0, rule="EQUAL-COUNT"),
        "unconverged": table.assign(id_acc=0.5, rule="UNCONVERGED"),
        "half-trained": table.assign(
            finished=table.index % 3 > 0, examples=np.where(table.index % 3, 10**6, table.index)
        ),
        "missing cells": table.sample(frac=0.4, random_state=0),
        "lstms": pd.concat([table, lstms]),
    }


@pytest.mark.parametrize("case", ["one twin", "all equal", "unconverged", "half-trained", "missing cells", "lstms"])
@pytest.mark.filterwarnings("error")
def test_an_awkward_population_gives_a_result_or_says_why_not(study, case):
    table = awkward_tables(study)[case]
    results = {
        ("share", "low"): stats.rule_shares(table, "weight_decay"),
        ("mean", "low"): stats.means(table, "weight_decay"),
        ("p_value", "low"): stats.compare(table, "n_heads", "weight_decay"),
        ("variance", "share"): stats.variance_components(table),
        ("auroc", "low"): stats.predict_rule(table, study.analysis("head_scores"), splits=3),
    }
    for columns, result in results.items():
        assert (result[list(columns)].notna().all(axis=1) | (result["note"] != "")).all()
    assert results["mean", "low"][["n", "n_left_out"]].to_numpy().sum() == len(table)
    assert len(stats.replication(table)) == 14


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"ood_acc": [55, 60]}), "per cent"),
        (pd.DataFrame({"ood_acc": ["high"]}), "numbers"),
        (pd.DataFrame({"ood": [1]}), "ood_acc"),
        (pd.DataFrame({"name": ["a", "a"], "ood_acc": [0, 1]}), "several rows"),
        (pd.DataFrame(), "empty"),
        ("table.csv", "Population or a DataFrame"),
    ],
)
def test_a_table_that_would_mislead_is_refused(table, message):
    with pytest.raises(ValueError, match=message):
        stats.means(table)
