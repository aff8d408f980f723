import numpy as np
import pandas as pd
import pytest
from figure_cases import FORMATION, POINTS, made_up_timeline

import dyckinterp as di
from dyckinterp.plot.lettering import unwrap

TIMELINE = made_up_timeline()


def subtitle(figure):
    return unwrap(figure.layout.title.subtitle.text)


def headings(figure):
    return [unwrap(each.text) for each in figure.layout.annotations]


def test_a_thinned_history_is_drawn_only_at_values_that_the_twin_had():
    fate = di.load_study("fate")
    fate = fate[fate.names[::24]]
    had = fate.history.set_index(["name", "examples"])["ood_acc"]
    points = di.stats.convergence(fate).set_index("name")
    figure, marked = di.plot.training_curves(fate), []
    for trace in figure.data:
        if trace.mode == "lines":
            assert trace.line.shape == "hv"
            assert np.allclose(trace.y, had[trace.hovertemplate.split("<br>")[0]][trace.x])
            continue
        for hover, x, y in zip(trace.hovertext, trace.x, trace.y, strict=True):
            twin = points.loc[name := hover.split("<br>")[0]]
            point = twin["id_convergence" if trace.name == "ID convergence" else "ood_convergence"]
            assert y == had[name, x] and x >= point and f"convergence at {point:,}" in hover
            if trace.name == "OOD convergence":
                assert {"NESTED": y > 0.8, "EQUAL-COUNT": y < 0.2, "FIRST-SYMBOL": 0.4 < y < 0.7}[twin["ood_rule"]]
                marked.append(name)
    assert len(marked) == points["ood_convergence"].count() > 3 and "thinned" in subtitle(figure)


def test_a_mark_on_a_whole_history_is_at_the_point_of_convergence_and_on_the_curve():
    examples = np.arange(1, 1001)
    history = pd.DataFrame({"name": "a", "examples": examples, "id_acc": 1.0, "ood_acc": 0.5 * (examples < 503)})
    curve, _, mark = di.plot.training_curves(history).data
    assert (mark.x, mark.y) == ((503,), (0,)) and 503 in curve.x and len(curve.x) < 300


def test_one_call_shows_circuits_beside_accuracies_with_the_intervals_of_stats_means():
    figure = di.plot.training_curves(TIMELINE, FORMATION, by="weight_decay", labels={"first_symbol_circuit": "<b>"})
    assert headings(figure) == ["weight decay 0", "weight decay 0.01"]
    assert [figure.layout[axis].title.text for axis in ("yaxis", "yaxis3")] == ["Share of twins", "Accuracy"]
    band, line = list(figure.select_traces(row=1, col=2))[:2]
    means = di.stats.means(TIMELINE.query("weight_decay > 0 and examples > 0"), "examples", "first_symbol_circuit")
    assert list(line.x) == POINTS[1:] and list(line.y) == [0, 0.5, 0.5, 0.5, 0.5, 0, 0]
    assert list(band.y) == [*means["low"], *means["high"][::-1]] and band.y[-1] > 0
    assert (line.name, line.line.color) == ("&lt;b&gt;", di.plot.RULE_COLOURS["FIRST-SYMBOL"])
    assert figure.layout.xaxis.type == "log" and "Means over 8 twins, with 95% intervals" in subtitle(figure)


def test_a_mean_is_over_the_same_converged_twins_at_every_point():
    timeline = TIMELINE.query("weight_decay == 0 and not (init_seed == 7 and examples == 5000)")
    timeline = timeline.assign(converged=timeline["init_seed"] > 0)
    figure = di.plot.training_curves(timeline, "gap", log_x=False)
    *own, mean = figure.data
    assert len(own) == 8 and 5000 not in mean.x and list(mean.y) == pytest.approx(np.array(mean.x) / 1e5 + 4)
    assert "too few for an interval" in subtitle(figure) and "leave out 1 twin" in subtitle(figure)


def test_losses_of_different_objectives_are_never_pooled():
    timeline = TIMELINE.query("init_seed < 2").assign(weight_decay=0)
    is_answer = timeline["name"].str.startswith("wd0-")
    timeline = timeline.assign(objective=np.where(is_answer, "answer", "next-token"), loss=np.where(is_answer, 0.1, 2))
    figure = di.plot.training_curves(timeline, "loss", by=[])
    assert headings(figure) == ["objective=answer", "objective=next-token"]
    assert [set(trace.y) for trace in figure.select_traces({"name": "mean"})] == [{0.1}, {2}]


@pytest.mark.parametrize(("arguments", "named"), [({"value": "gpa"}, "gpa"), ({"value": []}, "at least one column")])
def test_a_value_that_is_not_there_is_refused(arguments, named):
    with pytest.raises(ValueError, match=named):
        di.plot.training_curves(TIMELINE, **arguments)


def test_a_heatmap_says_when_a_cell_was_evaluated():
    rows = {"name": list("aaabb"), "examples": [1, 2, 3, 1, 3], "ood_acc": [0.1, 0.2, 0.3, 0.5, 0.9]}
    (cells,) = di.plot.heatmap_by_depth(pd.DataFrame(rows).assign(n_layers=1, id_acc=1)).data
    assert cells.customdata.tolist() == [[1, 2, 3], [1, 1, 3]] and "customdata" in cells.hovertemplate
