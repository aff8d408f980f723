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
    assert row.p_value == row.p_independent == (scipy_stats.mannwhitneyu(a, b).pvalue if len({*a, *b}) > 1 else 1)
    assert row.effect == pytest.approx(2 * roc_auc_score([0] * len(a) + [1] * len(b), a + b) - 1)
    assert -1 <= row.low <= row.effect <= row.high <= 1 if min(len(a), len(b)) > 2 else np.isnan(row.low)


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
    assert row.p_value < 0.05 and "confounded with weight_decay" in row.note
    (row,) = stats.compare(pd.concat([table, copies]), "lr", matched=True).itertuples()
    assert (row.n_a, row.n_b, row.n_left_out, row.p_value, row.effect) == pytest.approx((30, 30, 60, 1, 0))
    (row,) = stats.compare(pd.concat([table.drop(copies.index), copies]), "lr", matched=True).itertuples()
    assert np.isnan(row.p_value) and "counterpart" in row.note and "weight_decay" in row.note


def with_and_without_decay():
    table = simulated(np.random.default_rng(0), (1, 1, 1), families=2).drop(columns="value")
    return table.assign(weight_decay=table.pop("n_heads") / 100, ood_acc=table.index / 30)


@pytest.mark.parametrize("dropped", [[], ["init_seed", "shuffle_seed"]])
def test_a_users_own_setting_is_matched_and_named(dropped):
    table = with_and_without_decay().drop(columns=dropped).assign(dropout=lambda t: 10 * t["weight_decay"])
    assert "confounded with dropout" in stats.compare(table, "weight_decay")["note"][0]
    (row,) = stats.compare(table, "weight_decay", matched=True).itertuples()
    assert np.isnan([row.p_value, row.p_independent]).all() and "confounded with dropout" in row.note


def test_matching_keeps_the_twins_that_share_a_users_own_setting():
    table = with_and_without_decay().assign(dropout=0.0)
    more = table.query("weight_decay > 0").assign(dropout=0.1, ood_acc=0.0)
    (row,) = stats.compare(pd.concat([table, more]), "weight_decay", matched=True).itertuples()
    assert (row.n_a, row.n_b, row.n_left_out, row.effect) == (15, 15, 15, 1)


def test_a_users_column_that_varies_with_the_seeds_is_named_and_costs_no_twins():
    table = with_and_without_decay().assign(passed=lambda t: t["ood_acc"] > 0.7, loss=lambda t: 1 - t["ood_acc"])
    (row,) = stats.compare(table.assign(lists=[[1]] * 30), "weight_decay", matched=True).itertuples()
    assert (row.n_a, row.n_b) == (15, 15) and "also differ in passed, which" in row.note


def test_a_change_in_accuracy_may_be_negative_and_an_accuracy_may_not():
    table = pd.DataFrame({"change_in_acc": [-0.5, -0.4, -0.6] * 4, "my_accuracy": [0, 0, 0.1] + [0] * 9})
    (change,), (accuracy,) = (stats.means(table, value=column).itertuples() for column in table)
    assert change.low < -0.5 < change.high < 0 <= accuracy.low


@given(accuracies)
def test_without_seeds_the_interval_of_a_mean_is_students(values):
    (row,) = stats.means(pd.DataFrame({"value": values}), value="value").itertuples()
    expected = scipy_stats.ttest_1samp(values, 0).confidence_interval() if len(set(values)) > 1 else (values[0],) * 2
    assert (row.low, row.high) == pytest.approx(tuple(expected)) and "independent" in row.note


@pytest.mark.parametrize("variances", [(0, 0, 1), (1 / 3, 1 / 3, 1 / 3), (0.8, 0.05, 0.15), (0.05, 0.8, 0.15)])
def test_intervals_cover_at_about_their_rate_where_naive_ones_do_not(variances):
    random, covered = np.random.default_rng(0), []
    for _ in range(100):
        table = simulated(random, variances, families=2, shared=0.5)
        value, second = table["value"].to_numpy(), table["n_heads"].to_numpy() == 1
        naive = crossed.mean(table[["value"]], value)
        share = crossed.proportion(table, value < scipy_stats.norm.ppf(0.3))
        auroc = crossed.auroc(table, *crossed.superiority(value + 0.7 * second, second))
        covered.append(
            [
                naive.covers(0),
                crossed.mean(table, 0.5 + value / 10, crossed.SHARE).covers(0.5),
                share.covers(0.3),
                auroc.covers(scipy_stats.norm.cdf(0.7 / 2**0.5)),
            ]
        )
    naive, *ours = np.mean(covered, 0)
    assert min(ours) >= 0.92
    assert variances[2] == 1 or naive < 0.8


def test_known_variance_components_are_recovered():
    table = simulated(np.random.default_rng(0), (0.5, 0.3, 0.2), inits=200, orders=200)
    found = stats.variance_components(table, "value").query("family == 'all'")
    assert found["variance"].tolist() == pytest.approx([0.5, 0.3, 0.2], rel=0.2)
    assert found["share"].sum() == pytest.approx(1) and not found["note"].any()


def test_variance_components_on_a_table_worked_by_hand():
    # Mean squares: rows 2 * var(2, 4, 9) = 26, columns 3 * var(3, 7) = 24, interaction 4 / 2 = 2.
    table = simulated(np.random.default_rng(0), (1, 1, 1), 3, 2).assign(value=[1, 3, 2, 6, 6, 12])
    assert stats.variance_components(table, "value")["variance"].tolist()[:3] == pytest.approx([12, 22 / 3, 2])


def test_orders_that_happen_to_agree_do_not_prove_that_the_order_has_no_share():
    table = simulated(np.random.default_rng(0), (1, 0, 1), 8, 8)
    table["value"] -= table.groupby("shuffle_seed")["value"].transform("mean")
    order = stats.variance_components(table, "value").iloc[1]
    assert order["share"] == order["share_low"] == 0 and order["share_high"] > 0.05


@pytest.mark.parametrize(("families", "shared"), [(1, 0), (6, 1)])
@pytest.mark.slow
def test_intervals_on_variance_shares_cover_at_about_their_rate(families, shared):
    random, truth, covered = np.random.default_rng(0), np.array([0.4, 0.3, 0.3]), []
    for _ in range(40):
        pooled = stats.variance_components(simulated(random, truth, 8, 8, families, shared), "value").tail(3)
        covered.append((pooled["share_low"] <= truth) & (truth <= pooled["share_high"]))
    assert np.mean(covered, 0).min() >= 0.9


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
