"""Statistics on bare tables, and on those that have several rows for each twin."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats as scipy_stats

from dyckinterp import stats
from dyckinterp.stats import analyses

BARE = pd.DataFrame({"id_acc": [0.84, 0.85] * 5, "ood_acc": np.linspace(0.1, 0.5, 10), "size": [1] * 5 + [2] * 5})


def test_a_note_names_the_threshold_that_left_twins_out():
    for found in (stats.means(BARE), stats.share(BARE, lambda t: t.ood_acc > 0.2), stats.compare(BARE, "size")):
        assert "10 twins with an ID accuracy below 0.99; the highest is 0.85" in found["note"].item()


def test_a_column_says_which_rows_have_converged():
    lower = stats.means(BARE.assign(converged_at=0.85)).iloc[0]
    assert (lower["n"], lower["mean"]) == (5, pytest.approx(BARE["ood_acc"][1::2].mean()))
    chosen = BARE.assign(converged=BARE["size"] == 1, rule="LONG", rules='["LONG", "SHORT"]')
    found = stats.means(chosen).iloc[0]
    assert (found["n"], found["mean"]) == (5, pytest.approx(BARE["ood_acc"][:5].mean()))
    assert "5 twins for which the column `converged` is False" in found["note"]
    assert stats.rule_shares(chosen)["count"].tolist() == [5, 0, 0, 5]
    now_counted = stats.rule_shares(chosen.assign(rule="UNCONVERGED")).iloc[-1]
    assert now_counted["count"] == 5 and "5 twins without a rule" in now_counted["note"]
    with pytest.raises(ValueError, match="`converged` must hold True or False"):
        stats.means(BARE.assign(converged="no"))
    with pytest.raises(ValueError, match="10 rows have no name"):
        stats.means(BARE.assign(name=None))
    with pytest.raises(ValueError, match="a column 'n' of its own"):
        stats.means(BARE.assign(n=1), by="n")


def test_true_and_false_are_a_share_even_with_some_missing():
    found = stats.means(pd.DataFrame({"has_circuit": [False] * 9 + [None]}), value="has_circuit").iloc[0]
    assert (found["n"], found["low"]) == (9, 0) and found["high"] > 0.3


@pytest.fixture(scope="module")
def timeline():
    """Nine twins with seeds of their own, of which the last never converges."""
    rows = pd.MultiIndex.from_product([range(9), [0, 800]], names=["init_seed", "examples"]).to_frame(index=False)
    rows = rows.assign(name="twin " + rows["init_seed"].astype(str), gap=np.random.RandomState(0).randn(18))
    return rows.assign(id_acc=0.5 + rows["examples"] / 1600, converged=rows["init_seed"] < 8, final_rule="NESTED")


def test_each_point_of_a_timeline_has_students_interval_over_the_same_twins(timeline):
    for row in stats.means(timeline, by="examples", value="gap").itertuples():
        gaps = timeline.query(f"examples == {row.examples} and converged")["gap"]
        assert (row.n, row.n_left_out) == (8, 1) and "did not finish with an ID accuracy of 0.99" in row.note
        assert (row.low, row.high) == pytest.approx(scipy_stats.ttest_1samp(gaps, 0).confidence_interval())
    with pytest.raises(ValueError, match=r"several rows in one group.*Add 'examples' to by="):
        stats.means(timeline, value="gap")


def test_tests_and_shares_of_variance_are_those_of_each_point_alone(timeline):
    crossed = timeline.assign(init_seed=timeline["init_seed"] // 3, shuffle_seed=timeline["init_seed"] % 3)
    crossed = crossed.assign(side=timeline["init_seed"] % 2)
    start = crossed[crossed["examples"] == 0].drop(columns=["examples", "final_rule"])
    tests = stats.compare(crossed, "side", within="examples", value="gap")
    assert tests["effect"].iloc[0] == stats.compare(start, "side", value="gap")["effect"].item()
    shares = stats.variance_components(crossed, "gap").query("examples == 0")["share"]
    assert shares.tolist() == stats.variance_components(start, "gap")["share"].tolist()


def test_a_history_keeps_its_early_rows_and_its_shared_seeds(study):
    twins = study.where(n_layers=1, n_heads=2, weight_decay=0)
    history = twins.history
    found = stats.means(history[history["examples"].isin(history["examples"].agg(["min", "max"]))], by="examples")
    assert found["n"].tolist() == [15, 15]
    figures = ["mean", "low", "high"]
    assert found[figures].iloc[-1].tolist() == pytest.approx(stats.means(twins)[figures].iloc[0].tolist())


def test_circuits_are_summed_up_at_each_point(timeline):
    edge = {"source": "embed", "target": "logits", "depth": 1, "faithfulness": 1.0, "effect": 1.0, "kind": "direct"}
    found = timeline.assign(**edge, size=timeline["init_seed"] * (timeline["examples"] > 0))
    twins = timeline.drop_duplicates("name")[["name", "init_seed", "converged"]].assign(examples=800)
    for result in (stats.circuits(twins, found, by="examples"), stats.circuits(found, by="examples")):
        sizes = result[result["measure"] == "size"]
        assert sizes[["examples", "n", "n_left_out"]].to_numpy().tolist() == [[0, 0, 9], [800, 7, 2]]
        assert sizes["mean"].iloc[1] == 4 and "1 twin without a circuit" in sizes["note"].iloc[1]
    with pytest.raises(ValueError, match="Add 'examples' to by="):
        stats.circuits(twins, found, by=None)


def test_matching_without_seeds_gives_no_factor_the_credit_for_one_that_it_goes_with():
    dropout = [0] * 18 + [0.1] * 2 + [0] * 2 + [0.1] * 18
    table = pd.DataFrame({"size": [1] * 20 + [2] * 20, "dropout": dropout, "factors": '["size", "dropout"]'})
    table["ood_acc"] = 0.1 + 8 * table["dropout"]
    pooled, matched = (stats.compare(table, "size", matched=each).iloc[0] for each in (False, True))
    assert pooled["p_value"] < 0.001 and "confounded with dropout" in pooled["note"]
    assert matched[["n_a", "n_b", "n_left_out", "effect"]].tolist() == [4, 4, 32, 0]


def test_results_replace_a_factor_that_is_called_alike():
    twins = pd.DataFrame({"name": ["one"], "n_layers": 1, "rule": "A", "size": "small", "length": "long"})
    figures = {"size": 1, "faithfulness": 1.0, "random": 0.0, "told_apart": 1.0}
    edges = pd.DataFrame({"name": ["one"], "target": "L0H0.v", "kind": "embed→v", "effect": 1.0, **figures})
    assert analyses.with_circuits(twins, edges)[["size", "route"]].values.tolist() == [[1, "embed→v"]]
    checked = pd.DataFrame({"name": ["one"], "against": "A", "length": 3, "strings": 8, "wrong": 0})
    assert analyses.verified(twins, checked)["length"].tolist() == [3]
