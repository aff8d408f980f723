import numpy as np
import pandas as pd
import pytest
from cases import FIRST_SYMBOL_TWIN

import dyckinterp as di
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
    three = study.where(n_layers=1, n_heads=2, weight_decay=0, init_seed=0)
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
    assert (layout.yaxis.dtick, layout.yaxis2.dtick) == (1, None)


def test_a_heatmap_keeps_lstms_apart_from_transformers(study):
    figure = di.plot.heatmap_by_weight_decay(study)
    assert [len(panel.y) for panel in figure.data] == [90, 90, 90, 4, 4, 4]
    for panel, heading in zip(figure.data, figure.layout.annotations, strict=True):
        assert {name.startswith("lstm") for name in panel.y} == {heading.text.startswith("LSTM")}


def test_a_heatmap_is_blank_where_id_accuracy_is_low_and_names_stay_text():
    history = pd.DataFrame(
        {"name": "<b>x", "n_layers": 1, "examples": [1, 2, 3], "id_acc": [0.5, 1, 0.99], "ood_acc": [0.1, 0.2, 0.3]}
    )
    (cells,) = di.plot.heatmap_by_depth(history).data
    assert np.allclose(cells.z, [[np.nan, 0.2, 0.3]], equal_nan=True) and cells.y == ("&lt;b&gt;x",)


def test_circuit_figures_draw_their_tables(study):
    model, few = study[FIRST_SYMBOL_TWIN].model, study.data.ood_test[:50]
    assert np.argmax(di.plot.attention(model, ")(())(", head=0).data[1].z) == 1
    effects, patched = di.head_effects(model, few), di.patch(model, over="residual", data=few)
    assert di.plot.head_effects(effects).data[-1].y.tolist() == effects["data_change_uniform"].tolist()
    assert di.plot.patching(patched).data[0].z[0].tolist() == np.roll(patched["restored"], -1).tolist()
    found = stored.localization(study, study[FIRST_SYMBOL_TWIN])
    assert di.plot.localization(found).data[0].x.tolist() == found.table["gap_removed"].tolist()
