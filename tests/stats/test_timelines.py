"""Onsets against a plain loop, and the point from which a twin stays FIRST-SYMBOL."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies

from dyckinterp import stats

CURVE = strategies.lists(strategies.sampled_from([0, 0.5, 1, np.nan]), min_size=1, max_size=5)


def timeline_of(curves):
    rows = [(f"twin {twin}", 10 * at, gap) for twin, curve in enumerate(curves) for at, gap in enumerate(curve)]
    return pd.DataFrame(rows, columns=["name", "examples", "gap"]).sample(frac=1, random_state=0)


@settings(max_examples=25)
@given(strategies.lists(CURVE, min_size=1, max_size=4), strategies.sampled_from(["above", "below"]))
def test_an_onset_is_the_first_point_from_which_the_value_stays_past_the_threshold(curves, side):
    found = stats.onset(timeline_of(curves), "gap", **{side: 0.5}).set_index("name")
    assert len(found) == len(curves)
    for twin, curve in enumerate(curves):
        passed = [gap > 0.5 if side == "above" else gap < 0.5 for gap in curve]
        onset = next((10 * at for at in range(len(curve)) if all(passed[at:])), -1)
        first = next((10 * at for at in range(len(curve)) if passed[at]), -1)
        assert found[["onset", "first"]].fillna(-1).loc[f"twin {twin}"].tolist() == [onset, first]
        assert (found.loc[f"twin {twin}", "note"] == "") == (onset > 0)


def test_a_population_stands_for_its_history_and_onsets_keep_the_factors(study):
    twins = study.where(n_layers=1)[:3]
    found = stats.onset(twins, "id_acc", above=0.9)
    last_low = twins.history.query("id_acc <= 0.9").groupby("name")["examples"].max()
    assert found["onset"].tolist() == (found["name"].map(last_low).fillna(0) + 5000).tolist()
    assert found[["init_seed", "final_rule"]].values.tolist() == twins.table[["init_seed", "rule"]].values.tolist()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows, {}, "one threshold"),
        (lambda rows: rows, {"above": 0, "below": 1}, "one threshold"),
        (lambda rows: rows, {"above": np.nan}, "above"),
        (lambda rows: rows.drop(columns="examples"), {"above": 0}, "needs a timeline"),
        (lambda rows: rows.rename(columns={"gap": "gaps"}), {"above": 0}, "Did you mean 'gaps'"),
        (lambda rows: rows.assign(gap="wide"), {"above": 0}, "must hold numbers"),
        (lambda rows: pd.concat([rows, rows]), {"above": 0}, "twin 0 has several rows"),
    ],
)
def test_a_bad_timeline_or_threshold_is_refused(change, options, message):
    with pytest.raises(ValueError, match=message):
        stats.onset(change(timeline_of([[0, 1]])), "gap", **options)


def test_first_symbol_converges_by_its_label_and_not_by_its_accuracy():
    history = pd.DataFrame({"name": "twin", "examples": 5000 * np.arange(1, 201), "id_acc": 1.0, "ood_acc": 0.55})
    row = stats.convergence(history.assign(rule=["MIXED"] * 59 + ["FIRST-SYMBOL"] * 141)).iloc[0]
    assert row[["ood_rule", "ood_convergence", "lag"]].tolist() == ["FIRST-SYMBOL", 300_000, 295_000]
    for unsettled, note in ((history.assign(rule="MIXED"), "under no rule"), (history, "lacks the label")):
        row = stats.convergence(unsettled).iloc[0]
        assert pd.isna(row["ood_convergence"]) and note in row["note"]


def test_a_users_own_timeline_keeps_its_factors_and_its_threshold():
    rows = pd.DataFrame({"name": "one", "examples": [0, 8, 16], "id_acc": [0.5, 1, 1], "ood_acc": [0, 0, 1]})
    rows = rows.assign(size="small", factors='["size"]', converged_at=1.0)
    assert stats.onset(rows, "ood_acc", above=0.5)[["onset", "size"]].values.tolist() == [[16, "small"]]
    assert stats.onset(rows.assign(gap=np.nan), "gap", below=1)["note"].item() == "it has no value of gap"
    assert stats.convergence(rows)["id_convergence"].item() == 8
