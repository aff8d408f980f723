import pandas as pd
import pytest
from scipy import stats as scipy

import dyckinterp as di

LEVELS = {"N": ("NESTED", 0.9), "E": ("EQUAL-COUNT", 0.0), "F": ("FIRST-SYMBOL", 0.546)}


def family(*outcomes, **columns):
    """A word for each fork point, with a letter for each fork."""
    rows = [
        (100 * point, seed, LEVELS[letter][0], LEVELS[letter][1] + seed / 100)
        for point, word in enumerate(outcomes)
        for seed, letter in enumerate(word)
    ]
    table = pd.DataFrame(rows, columns=["forked_at", "shuffle_seed", "rule", "ood_acc"])
    return table.assign(**{"parent": "p", "examples": 1000} | columns)


@pytest.mark.parametrize(
    ("outcomes", "decided_at", "note"),
    [
        (["NEF", "NNE", "NNN", "NNN"], 200, ""),
        (["NNN", "NEE", "FFF"], 200, ""),
        (["EEE", "NNN"], 100, ""),
        (["NNN", "NNN", "NNE"], None, "never settled"),
        (["NE", "N"], None, "never settled"),
        (["NN", "F"], None, "never settled"),
        (["NN", "N"], 0, ""),
        (["N", "N"], None, "needs 2 or more"),
    ],
)
def test_the_rule_is_decided_from_the_point_after_which_all_forks_agree(outcomes, decided_at, note):
    row = di.stats.fate(family(*outcomes)).iloc[0]
    assert (None if pd.isna(row["decided_at"]) else row["decided_at"]) == decided_at and note in row["note"]


def test_forks_that_agree_with_each_other_and_not_with_their_parent_settle_nothing():
    assert "never settled" in di.stats.fate(family("FFF", parent_rule="EQUAL-COUNT"))["note"][0]
    assert di.stats.fate(family("FFF", parent_rule="FIRST-SYMBOL"))["decided_at"][0] == 0


def test_a_condition_that_all_forks_changed_is_shown():
    forks = family("NN", weight_decay=0.1, lr=1e-4).assign(name=["p_at0-s1-wd0.1", "p_at0-s2-wd0.1"])
    assert di.stats.fate(forks).columns[:3].tolist() == ["parent", "weight_decay", "forked_at"]


def test_forks_at_the_very_end_settle_nothing():
    assert "never settled" in di.stats.fate(family("NE", "NN", examples=100))["note"][0]


def test_a_share_of_forks_has_the_exact_binomial_interval():
    row = di.stats.fate(family("FFFFEN")).set_index("rule").loc["FIRST-SYMBOL"]
    expected = [4, 6, 2 / 3, *scipy.binomtest(4, 6).proportion_ci()]
    assert row[["count", "n", "share", "low", "high"]].tolist() == pytest.approx(expected)


def test_forks_that_share_orders_or_were_chosen_do_not_count_as_independent():
    nudged = pd.concat([family("FFE", nudge=nudge) for nudge in range(4)])
    row = di.stats.fate(nudged).set_index("rule").loc["FIRST-SYMBOL"]
    assert row["low"] < 0.1 < scipy.binomtest(8, 12).proportion_ci().low
    for forks, note in ((family("FFE", skip=[1, 2, 3]), "were chosen"), (family("FE"), "at least 3 orders")):
        found = di.stats.fate(forks)
        assert found.filter(regex="low|high").isna().all(axis=None) and note in found["note"][0]


def test_other_conditions_and_nudges_are_never_pooled():
    forks = pd.concat(
        [family("NN", weight_decay=0), family("EE", weight_decay=0.1), family("FF", weight_decay=0, nudge=1)]
    )
    found = di.stats.fate(forks).query("count > 0")
    assert found[["varied", "weight_decay", "rule", "n"]].to_numpy().tolist() == [
        ["nudge", 0, "FIRST-SYMBOL", 2],
        ["order", 0, "NESTED", 2],
        ["order", 0.1, "EQUAL-COUNT", 2],
    ]
    assert sum(trace.type == "bar" for trace in di.plot.fate(forks).data) == 3


@pytest.mark.parametrize("drop", [[], ["parent"]])
def test_no_statistic_over_a_grid_counts_forks(study, drop):
    grid = study.where(n_layers=1).table
    forks = grid[:30].assign(
        parent=grid["name"], name=grid["name"] + "_at800-s9", shuffle_seed=9, ood_acc=1.0, rule="NESTED"
    )
    both = pd.concat([grid, forks]).drop(columns=drop)
    calls = [
        di.stats.rule_shares,
        di.stats.means,
        di.stats.variance_components,
        lambda table: di.stats.share(table, lambda rows: rows["ood_acc"] > 0.5),
        lambda table: di.stats.compare(table, "weight_decay"),
    ]
    for call in calls:
        with pytest.warns(UserWarning, match="forks are left out"):
            pd.testing.assert_frame_equal(call(both).drop(columns="n_left_out"), call(grid).drop(columns="n_left_out"))
    pd.testing.assert_frame_equal(di.stats.replication(both), di.stats.replication(grid))
    assert set(di.stats.replication(grid.assign(optimizer="adamw"))["verdict"]) == {"not tested by this run"}


def test_the_picture_keeps_every_series_and_says_how_far_each_was_tried():
    nudged = [family("NE", parent=f"p{parent}", nudge=1).assign(forked_at=50) for parent in range(7)]
    reordered = [family("NE", "NN", parent=f"p{parent}") for parent in range(7)]
    labels = di.plot.fate(pd.concat(nudged + reordered)).layout.yaxis.ticktext
    titles = [label.split("<i>")[1].removesuffix("</i>") for label in labels]
    assert titles.count("All forks agree from 100 on") == 7 and titles.count("Never settled, up to 50") == 7


def test_the_picture_hatches_the_forks_that_left_their_parents_label():
    figure = di.plot.fate(family("NE", "EE", parent_rule="NESTED"))
    assert {bar.name: list(bar.marker.pattern.shape) for bar in figure.data[::2]} == {
        "NESTED": [""],
        "EQUAL-COUNT": ["/"] * 2,
    }
    assert "(NESTED)" in figure.layout.yaxis.ticktext[0]


def test_forks_whose_parents_ended_differently_are_not_taken_for_one_family():
    row = di.stats.fate(family("FF", "FF", parent_rule=["FIRST-SYMBOL"] * 2 + ["NESTED"] * 2)).iloc[0]
    assert pd.isna(row["decided_at"]) and "different parents of one name" in row["note"]
