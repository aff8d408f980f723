"""Convergence, agreement, embedding, prediction and the replication table, on constructed cases."""

import itertools

import numpy as np
import pandas as pd
import pytest
from cases import FIRST_SYMBOL_TWIN, all_strings
from sklearn.metrics import roc_auc_score

from dyckinterp import stats
from dyckinterp.paper.claims import CLAIMS
from dyckinterp.paper.evidence import Evidence


def converge(id_acc, ood_acc):
    history = pd.DataFrame({"name": "twin", "examples": 5000 * np.arange(1, 201), "id_acc": id_acc, "ood_acc": ood_acc})
    return stats.convergence(history.sample(frac=1, random_state=0)).iloc[0]


def steps(*parts):
    return np.concatenate([np.full(count, level) for level, count in parts])


def test_grokking_is_the_lag_between_the_two_points():
    row = converge(steps((0.5, 9), (1, 191)), steps((0.7, 99), (0.9, 101)))
    assert row[["id_convergence", "ood_convergence", "lag", "ood_rule", "rule_changes"]].tolist() == [
        50_000,
        500_000,
        450_000,
        "NESTED",
        0,
    ]
    assert row["instability"] == pytest.approx(0.2 / 190) and row["id_share"] == 191 / 200


def test_one_dip_in_a_long_run_is_forgiven_but_not_one_near_its_end():
    assert converge(steps((1, 50), (0.99, 1), (1, 149)), 0.0)["id_convergence"] == 5000
    assert converge(steps((0.5, 120), (1, 30), (0.99, 1), (1, 49)), 0.0)["id_convergence"] == 152 * 5000


def test_ood_convergence_must_come_in_time_and_in_a_twin_that_learnt():
    assert converge(1, steps((0.5, 194), (0, 6)))["ood_convergence"] == 975_000
    assert "no settled rule" in converge(1, steps((0.5, 195), (0, 5)))["note"]
    stuck = converge(0.5, 1.0)
    assert pd.isna(stuck["ood_convergence"]) and "never settled" in stuck["note"]


def test_a_change_of_rule_needs_both_levels_to_be_held():
    assert converge(1, steps((0.55, 100), (0, 100)))["rule_changes"] == 1
    assert converge(1, steps((0, 100), (0.55, 5), (0, 95)))["rule_changes"] == 0


def test_agreement_with_the_three_rules_and_ones_own(study):
    row = stats.agreement(study, lambda string: string[0] == ")").set_index("name").loc[FIRST_SYMBOL_TWIN]
    ood_acc = study[FIRST_SYMBOL_TWIN].ood_acc
    assert row.tolist() == pytest.approx([1, ood_acc, 1 - ood_acc, 1, 0])
    with pytest.raises(ValueError, match="True or False"):
        stats.agreement(study, len)


@pytest.mark.parametrize("variants", [1, 2, 12])
def test_embedding_keeps_identical_twins_together_and_kinds_apart(variants):
    answers = [
        np.r_[np.arange(16) == variant, np.full(240, kind)] for kind in (0, 0, 0, 1) for variant in range(variants)
    ]
    predictions = pd.DataFrame(np.array(answers, float), columns=all_strings(8))
    found = stats.embed(predictions)
    assert found["cluster"].tolist() == [0] * 3 * variants + [1] * variants
    assert found["identical"].tolist() == [3] * 3 * variants + [1] * variants
    assert len(found.drop_duplicates(["x", "y"])) == 2 * variants and found[["x", "y"]].notna().all(axis=None)
    pd.testing.assert_frame_equal(found, stats.embed(predictions))
    assert len(stats.embed(predictions[:1])) == 1


def paper_grid():
    keys = itertools.product((1, 2, 3), (2, 4), (0, 0.001, 0.01), range(5), range(3))
    table = pd.DataFrame(keys, columns=["n_layers", "n_heads", "weight_decay", "init_seed", "shuffle_seed"])
    return table.assign(name=table.index.astype(str), ood_acc=np.random.RandomState(0).rand(270))


def test_prediction_matches_scikit_learn_and_never_sees_ood_scores():
    table = paper_grid()
    table["hierarchical"] = table["ood_acc"] + np.random.RandomState(1).normal(0, 0.4, 270)
    scores = pd.concat(
        [table.assign(split="id"), table.assign(split="id", hierarchical=-9), table.assign(split="ood", hierarchical=9)]
    )
    found = stats.predict_rule(table, scores).set_index(["predictor", "scheme"])["auroc"]
    by_cell = [
        roc_auc_score(cell["ood_acc"] >= 0.5, cell["hierarchical"])
        for _, cell in table.groupby(["n_layers", "weight_decay"])
    ]
    assert found["attention", "cell"] == pytest.approx(np.mean(by_cell))
    assert found["attention", "random"] == pytest.approx(
        roc_auc_score(table["ood_acc"] >= 0.5, table["hierarchical"]), abs=0.02
    )
    assert found["hyperparameters"].tolist() == pytest.approx([0.5, 0.5], abs=0.1)


def verdicts(table):
    return stats.replication(table).set_index("claim")["verdict"]


def test_verdicts_follow_the_data():
    noise = paper_grid()
    assert verdicts(noise)[[2, 4, 5, 9]].tolist() == ["differs"] * 4
    decayed = noise["weight_decay"] > 0
    shaped = noise.assign(
        ood_acc=np.where(decayed, 0, 0.5), rule=np.where(decayed | (noise["n_layers"] > 1), "MIXED", "FIRST-SYMBOL")
    )
    assert verdicts(shaped)[[3, 4, 8, 9]].tolist() == ["agrees", "agrees", "agrees", "differs"]
    assert "; 1 unconverged left out" in stats.replication(shaped.assign(id_acc=shaped.index != 20))["ours"][3]
    assert verdicts(shaped.assign(rule="FIRST-SYMBOL"))[3] == "differs"
    assert verdicts(shaped.assign(ood_acc=shaped["n_heads"] / 4))[8] == "differs"


def as_published():
    """A made-up table with the published figures, spread over the seeds at random."""
    table, random = paper_grid(), np.random.RandomState(0)
    cells = [{0.55: 12, 0.3: 16, 0: 2}, {0: 30}, {0: 30}, {0.1: 2, 0.6: 28}, {0.85: 30}, {0.85: 16, 0.95: 14}]
    cells += [{0.95: 14, 0.7: 16}, {0: 2, 0.05: 8, 0.4: 20}, {0: 2, 0.05: 8, 0.2: 20}]
    for (_, cell), counts in zip(table.groupby(["n_layers", "weight_decay"]), cells, strict=True):
        table.loc[cell.index, "ood_acc"] = random.permutation(np.repeat(list(counts), list(counts.values())))
    kind, noise = table.index % 7 % 3, random.normal(0, 0.05, 270)
    nested = table["ood_acc"] >= 0.5
    cell_share = nested.groupby([table["n_layers"], table["weight_decay"]]).transform("mean")
    rule = np.select([table["ood_acc"] < 0.2, table["ood_acc"] > 0.8], ["EQUAL-COUNT", "NESTED"], None)
    return table.assign(
        id_convergence=385_000,
        ood_rule=rule,
        lag=np.where(nested, 400_000, 0),
        rule_changes=0,
        instability=table["weight_decay"],
        head_type=np.array(["sign-matching", "violation", "neither"])[kind],
        ood_change_uniform=np.array([0.081, -0.234, -0.012])[kind] + noise,
        hierarchical=0.9 * nested + 1.6 * cell_share + 20 * noise,
    )


@pytest.mark.parametrize(
    ("claim", "change"),
    [
        (1, {"id_convergence": 390_000}),
        (2, {"ood_acc": lambda t: t["ood_acc"].clip(upper=0.6)}),
        (5, {"ood_acc": lambda t: t["ood_acc"].clip(upper=0.25)}),
        (6, {"ood_acc": 0.0}),
        (7, {"ood_acc": lambda t: t["ood_acc"].where(t.index > 0, 0.95)}),
        (9, {"ood_acc": lambda t: 1 - t["ood_acc"]}),
        (10, {"lag": lambda t: t["lag"] + 500_000}),
        (11, {"rule_changes": 1}),
        (11, {"instability": lambda t: 1 - t["instability"]}),
        (13, {"ood_change_uniform": lambda t: -t["ood_change_uniform"]}),
        (14, {"hierarchical": lambda t: -t["hierarchical"]}),
    ],
)
def test_a_claim_agrees_with_its_own_figures_and_differs_from_others(claim, change):
    assert CLAIMS[claim - 1].test(Evidence(as_published()))[1]
    assert not CLAIMS[claim - 1].test(Evidence(as_published().assign(**change)))[1]


@pytest.mark.parametrize("change", [{"examples": 500_000}, {"lr": 0.001}, {"n_heads": 2}, {"id_acc": 0.9}])
def test_a_run_off_the_papers_recipe_tests_nothing(change):
    assert set(verdicts(paper_grid().assign(**change))) == {"not tested by this run"}


@pytest.mark.parametrize(
    ("steady", "lowest", "verdict"), [(5, 0.7, "agrees"), (5, 0.6, "differs"), (4, 0.7, "not tested by this run")]
)
def test_the_lstm_claim_needs_five_converged_lstms(steady, lowest, verdict):
    lstms = (
        paper_grid()
        .head(8)
        .assign(
            arch="lstm",
            n_layers=2,
            n_heads=None,
            ood_acc=[lowest] + [0.9] * 4 + [0] * 3,
            id_share=[0.85] * steady + [0.84] * (8 - steady),
        )
    )
    assert verdicts(lstms)[12] == verdict
    assert verdicts(lstms.assign(hidden=4))[12] == "not tested by this run"
