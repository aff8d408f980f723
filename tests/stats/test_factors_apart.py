"""No statistic or figure pools twins across a factor without saying so."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import dyckinterp as di
from dyckinterp.report import content, page

CHANGES = [{"positions": "none"}, {"attention_only": True}, {"init_scale": 4}, {"beta2": 0.9}, {"eps": 1}, {"clip": 1}]


def table_of(*changes):
    """Ten twins with each change, whose OOD accuracy is that much higher each time."""
    configs = [
        (di.TwinConfig(n_heads=2, init_seed=seed, shuffle_seed=seed, **change), 0.3 * step + seed / 100)
        for step, change in enumerate(changes)
        for seed in range(10)
    ]
    rows = [{"name": config.name, **config.factor_columns, "ood_acc": ood} for config, ood in configs]
    return pd.DataFrame(rows).assign(id_acc=1.0, rule="MIXED", examples=1_000_000)


@pytest.mark.parametrize("change", CHANGES, ids=str)
def test_a_factor_is_grouped_by_or_else_named(change):
    (factor,), table = change, table_of({}, change)
    apart = di.stats.means(table, by=factor)
    assert sorted(apart["mean"]) == pytest.approx([0.045, 0.345]) and not apart["note"].any()
    for pooled in (di.stats.means(table), di.stats.rule_shares(table), di.stats.share(table, table["ood_acc"] > 0.2)):
        assert pooled["note"].str.startswith("pooled over").all()
    for figure in (di.plot.ood_histogram, di.plot.ood_by_depth):
        assert "Pooled over" in figure(table).layout.title.subtitle.text
    (row,) = di.stats.compare(table, factor).itertuples()
    assert row.p_independent == stats.mannwhitneyu(table["ood_acc"][:10], table["ood_acc"][10:]).pvalue
    assert di.stats.published_cells(table)[["n", "mean"]].iloc[0].tolist() == pytest.approx([10, 0.045])


def test_a_blank_in_a_users_table_is_the_default():
    old, new = table_of({}).drop(columns=["clip", "positions"]), table_of({}, {"clip": 1})[10:]
    table = pd.concat([old, new])
    assert di.stats.compare(table, "clip")[["a", "b", "n_a", "n_b"]].iloc[0].tolist() == [1, np.inf, 10, 10]
    assert di.stats.published_cells(table)["n"].sum() == 10


@pytest.mark.parametrize("off", [None, [None], ["none"], [np.inf]], ids=str)
def test_groups_of_levels_take_any_spelling_of_no_clipping(off):
    table = table_of({}, {"clip": 10}, {"clip": 1})
    (row,) = di.stats.compare(table, "clip", groups=[off, [1, 10]]).itertuples()
    assert (row.n_a, row.n_b, row.mean_a) == (10, 20, pytest.approx(0.045))


@given(st.integers(1, 10**6), st.lists(st.integers(1, 512), min_size=2, max_size=2, unique=True))
@settings(max_examples=15)
def test_lengths_that_were_rounded_up_to_whole_batches_are_one_length(asked_for, sizes):
    table = table_of(*({"batch_size": size} for size in sizes))
    table["examples"] = -(-asked_for // table["batch_size"]) * table["batch_size"]
    (row,) = di.stats.compare(table, "batch_size", matched=True).itertuples()
    assert (row.n_a, row.n_b) == (10, 10) and "examples" not in row.note
    table.loc[table["batch_size"] == sizes[0], "examples"] += 1024 * sizes[0]
    assert "confounded with examples" in di.stats.compare(table, "batch_size")["note"][0]


def test_figures_over_training_say_what_they_pool():
    history = table_of({}, {"clip": 1})
    for figure in (di.plot.training_curves, di.plot.heatmap_by_depth, di.plot.heatmap_by_weight_decay):
        assert "Pooled over gradient clipping." in figure(history).layout.title.subtitle.text
        assert "Pooled" not in figure(history[:10]).layout.title.subtitle.text


def test_a_figure_has_a_place_for_each_setting():
    figure = di.plot.ood_by_setting(table_of({}, {"clip": 1}, {"positions": "none"}))
    (means,) = (trace.x for trace in figure.data if trace.name == "mean")
    expected = {"defaults": 0.045, "clip=1": 0.345, "positions=none": 0.645}
    assert dict(zip(figure.layout.yaxis.ticktext, means, strict=True)) == pytest.approx(expected)


def test_a_jump_counts_only_between_evaluations_that_are_right():
    id_acc, ood_acc = [0.5, 1, 1, 0.9, 1, 1, 1], [1, 0, 0.55, 0, 0.55, 0.35, 0.1]
    history = pd.DataFrame({"name": "a", "examples": range(1, 8), "id_acc": id_acc, "ood_acc": ood_acc})
    assert di.stats.convergence(history)["jumps"].tolist() == [2]


@pytest.mark.slow
def test_the_report_tests_each_factor_against_its_own_counterparts():
    twins = di.load_study("factors").where(n_layers=1)
    assert len(twins.where(clip=None)) == len(twins) - len(twins.where(clip=1)) > 0
    built = content.build(twins)
    tests = built.tables["tests"].set_index("factor")
    assert {"positions", "attention_only", "beta2", "eps", "clip"} <= set(tests.index)
    assert tests[["n_a", "n_b"]].max(axis=None) == 24 and not tests["note"].str.contains("pooled").any()
    assert set(built.tables["rules"]["n"]) == {24}
    assert 'data-figure="settings"' in page.render(built)
