from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cases import FIRST_SYMBOL_TWIN
from figure_cases import users_table

import dyckinterp as di
from dyckinterp.interventions.graph import Edge
from dyckinterp.plot import edges
from dyckinterp.plot.lettering import unwrap
from dyckinterp.population import stored

SEVEN = [
    "ood_histogram",
    "embedding",
    "ood_by_depth",
    "ood_by_factor",
    "training_curves",
    "heatmap_by_depth",
    "heatmap_by_weight_decay",
]


@pytest.mark.parametrize("figure", SEVEN)
def test_each_of_the_papers_figures_names_its_twins_and_titles_its_axes(study, figure):
    three = study.where(n_layers=1, n_heads=2, init_seed=0, shuffle_seed=0)
    drawn = getattr(di.plot, figure)(three)
    assert all(name in drawn.to_json() for name in three.names)
    assert drawn.layout.yaxis.title.text and any(axis.title.text for axis in drawn.select_xaxes())


def test_figures_draw_the_numbers_in_the_table(study):
    table = study.where(n_layers=1).table
    bars = di.plot.ood_histogram(table).data
    assert {bar.name: sum(bar.y) for bar in bars} == table["rule"].value_counts().to_dict()
    points = [trace for trace in di.plot.ood_by_depth(table).data if trace.name != "mean"]
    assert {name: y for trace in points for name, y in zip(trace.hovertext, trace.y, strict=True)} == dict(
        zip(table["name"], table["ood_acc"], strict=True)
    )


def test_each_histogram_panel_counts_in_whole_twins(study):
    layout = di.plot.ood_histogram(study[["lstm-L2-h128-wd0-i0-s0", *study.where(n_layers=1).names]]).layout
    assert (layout.yaxis.dtick, layout.yaxis2.dtick) == (None, 1)


def test_a_heatmap_keeps_lstms_apart_from_transformers(study):
    figure = di.plot.heatmap_by_weight_decay(study.where(n_layers=2, init_seed=0, shuffle_seed=0))
    assert [len(panel.y) for panel in figure.data] == [2, 2, 2, 1, 1]
    assert "all blank are left out, with 1 twin" in figure.layout.title.subtitle.text
    for panel, heading in zip(figure.data, figure.layout.annotations, strict=True):
        assert {name.startswith("lstm") for name in panel.y} == {heading.text.startswith("LSTM")}


def test_a_heatmap_is_blank_where_id_accuracy_is_low_and_names_stay_text():
    history = pd.DataFrame(
        {"name": "<b>x", "n_layers": 1, "examples": [1, 2, 3], "id_acc": [0.5, 1, 0.99], "ood_acc": [0.1, 0.2, 0.3]}
    )
    (cells,) = di.plot.heatmap_by_depth(history).data
    assert np.allclose(cells.z, [[np.nan, 0.2, 0.3]], equal_nan=True) and cells.y == ("&lt;b&gt;x",)


def test_a_factor_with_one_level_has_no_panel(study):
    figure = di.plot.ood_by_factor(study.table.query("n_layers == 1 and n_heads == 2").assign(clip=[1, 2, 3] * 15))
    assert "Pooled over gradient clipping." in unwrap(figure.layout.title.subtitle.text)
    assert figure.layout.title.text == "Does weight decay matter?" and len(figure.layout.annotations) == 1
    assert di.plot.is_empty(di.plot.ood_by_factor(study.table.query("n_heads == 2 and weight_decay == 0")))


def test_a_factor_that_changes_with_another_gets_no_p_value(study):
    table = study.table.query("n_layers == 1 and n_heads == 2")
    headings = [
        unwrap(di.plot.ood_by_factor(each).layout.annotations[0].text)
        for each in (table, table.assign(lr=np.where(table["weight_decay"] > 0, 0.1, 0.2)))
    ]
    assert "p = " in headings[0] and "no test" in headings[1]


@pytest.mark.parametrize("heads", [["L0H2"], ["L0H0", "L0H1", "L0H2", "L0H3"]])
def test_an_edge_does_not_run_behind_a_head(heads):
    places, width = edges.places_of(1, 4, False), edges.node_width(4)
    used = {name: places[name] for name in ("embed", "L0MLP", *heads)}
    start, bend, end = edges.curve_of(Edge("embed", "L0MLP"), used, width)
    at_the_heads = (start + 2 * bend + end) / 4
    assert all(abs(at_the_heads[0] - places[head][0]) > width / 2 for head in heads)


def test_the_flips_of_a_fork_are_counted_from_the_fork_on(study):
    fork = replace(study[0], row=study[0].row | {"forked_at": 800_000})
    remark = unwrap(di.plot.flips(fork, pd.DataFrame()).layout.title.subtitle.text)
    assert remark.startswith("From its fork at 800,000 examples on, it has 0 flips.")


def test_a_users_factors_and_rules_stay_text_and_nothing_is_said_of_ours():
    table = users_table("<n>", ("a", "<b>"))
    shares, settings = di.plot.rule_shares(table), di.plot.ood_by_setting(table)
    rows = ("&lt;n&gt;=&lt;b&gt;", "&lt;n&gt;=a")
    assert shares.layout.yaxis.ticktext == settings.layout.yaxis.ticktext == rows
    expected = {"SYNTAX": [3 / 6, 0], "&lt;i&gt;": [0, 3 / 6], "MIXED": [3 / 6, 3 / 6]}
    assert {bar.name: list(bar.x) for bar in shares.data} == expected
    stated = di.stats.rule_shares(table, "<n>").query("rule == 'SYNTAX'")
    assert list(shares.data[0].error_x.array) == list(stated["high"] - stated["share"])
    for figure in (shares, settings, di.plot.ood_histogram(table)):
        drawn = str(figure.update_layout(template="none").to_dict())
        assert not any(word in drawn for word in ("<b>", "<i>", "<run", "<n>", "ransformer", "layer", "NESTED"))


@pytest.mark.parametrize("figure", [*SEVEN[2:], "variance_components", "rule_shares"])
def test_a_figure_of_what_a_bare_table_lacks_is_empty(figure):
    assert di.plot.is_empty(getattr(di.plot, figure)(pd.DataFrame({"ood_acc": [0.1, 0.5]})))


def test_a_bare_table_says_which_threshold_left_its_rows_out():
    table = pd.DataFrame({"id_acc": [0.84, 0.85], "ood_acc": [0.1, 0.5]})
    assert "0.99" in unwrap(di.plot.ood_histogram(table).layout.annotations[0].text)
    figure = di.plot.ood_histogram(table.assign(converged=True))
    assert sum(figure.data[0].y) == 2 and figure.layout.xaxis.title.text == "OOD accuracy"


def test_circuit_figures_draw_their_tables(study):
    model, few = study[FIRST_SYMBOL_TWIN].model, study.data.ood_test[:50]
    assert np.argmax(di.plot.attention(model, ")(())(", head=0).data[1].z) == 1
    effects, patched = di.head_effects(model, few), di.patch(model, over="residual", data=few)
    assert di.plot.head_effects(effects).data[-1].y.tolist() == effects["data_change_uniform"].tolist()
    assert di.plot.patching(patched).data[0].z[0].tolist() == np.roll(patched["restored"], -1).tolist()
    found = stored.localization(study, study[FIRST_SYMBOL_TWIN])
    assert di.plot.localization(found).data[0].x.tolist() == found.table["gap_removed"].tolist()
