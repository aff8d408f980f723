from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies
from sklearn.metrics import roc_auc_score

import dyckinterp as di


def twins(seed=0):
    """`telling` follows the outcome everywhere, and `local` only where there are two layers."""
    columns = ["n_layers", "weight_decay", "init_seed", "shuffle_seed"]
    table = pd.DataFrame(product((1, 2, 3), [0.0], range(8), range(6)), columns=columns)
    ood, first, second = np.random.RandomState(seed).rand(3, len(table))
    table = table.assign(name=[f"twin{row}" for row in table.index], id_acc=1.0, ood_acc=ood)
    return table.assign(telling=ood + 0.5 * first, local=np.where(table["n_layers"] == 2, ood, second), noise=first)


def predicted(table, predictors, unseen=None, **options):
    return di.stats.predict_unseen(table, unseen, table, predictors, **options).set_index("predictor")


@given(strategies.integers(0, 1000), strategies.sampled_from([0.3, 0.5, 0.8]))
@pytest.mark.slow
def test_a_column_scores_its_auroc_over_the_pairs_within_cells(seed, threshold):
    table = twins(seed)
    found = predicted(table, {"noise": "noise", "telling": "telling"}, threshold=threshold)
    above = (table["ood_acc"] >= threshold).groupby(table["n_layers"]).sum()
    for column, row in found.iterrows():
        within = [roc_auc_score(cell["ood_acc"] >= threshold, cell[column]) for _, cell in table.groupby("n_layers")]
        assert row["low"] <= row["auroc"] == pytest.approx(np.average(within, weights=above * (48 - above)))
    assert found["gain"].tolist() == pytest.approx((found["auroc"] - found["auroc"].iloc[0]).tolist())


def test_a_forest_learns_nothing_from_the_cell_that_it_is_scored_in():
    table = twins()
    found = predicted(table, {"local": ["local"], "telling": ["telling"]}, table[table["n_layers"] == 2])
    assert found["auroc"]["local"] < 0.7 < 0.85 < found["auroc"]["telling"] and found["gain_low"]["telling"] > 0
    assert found["n"].tolist() == [48, 48]


def test_the_interval_on_the_gain_covers_zero_between_equal_predictors():
    rows = [predicted(twins(seed).query("n_layers != 2"), {"a": "noise", "b": "local"}).loc["b"] for seed in range(40)]
    assert np.mean([row["gain_low"] < 0 < row["gain_high"] for row in rows]) >= 0.92


def test_unconverged_twins_are_left_out_and_counted():
    table = twins()
    table.loc[0, ["id_acc", "telling"]] = 0.5, np.nan
    assert predicted(table, {"a": "telling"})[["n", "n_left_out"]].iloc[0].tolist() == [143, 1]


def test_a_few_twins_on_one_side_give_no_interval():
    table = twins().query("n_layers == 1")
    (row,) = predicted(table, {"a": "telling"}, threshold=table["ood_acc"].nsmallest(3).max()).itertuples()
    assert row.n_below == 2 and np.isnan([row.low, row.gain_high]).all() and "too few" in row.note


@pytest.mark.parametrize(
    ("table", "predictors", "message"),
    [
        (twins(), {"a": "teling"}, "Did you mean 'telling'"),
        (twins().assign(telling=np.nan), {"a": "telling"}, "telling are missing or infinite for twin0"),
        (twins(), {"a": []}, "has no feature"),
        (twins(), ["telling"], "must be a dict"),
        (twins().assign(ood_acc=0.9), {"a": "telling"}, "both sides of 0.5"),
        (twins().query("n_layers == 1"), {"a": ["telling"]}, "in other cells"),
        (pd.concat([twins(), twins()]), {"a": "telling"}, "several rows"),
    ],
)
def test_bad_input_is_explained(table, predictors, message):
    with pytest.raises(ValueError, match=message):
        predicted(table, predictors)
