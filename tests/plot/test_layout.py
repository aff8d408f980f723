import html
import inspect
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest
from cases import FIRST_SYMBOL_TWIN
from figure_cases import FORMATION, made_up_timeline, users_table
from hypothesis import given, settings
from hypothesis import strategies as st
from plotly.offline import get_plotlyjs

import dyckinterp as di
from dyckinterp.plot import lettering
from dyckinterp.population import stored

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@given(st.text("aW &<>-_(é漢", max_size=60), st.integers(20, 200))
@settings(max_examples=40, derandomize=True)
def test_wrapping_keeps_every_letter_and_fits_the_room(words, room):
    text = html.escape(words)
    wrapped = lettering.wrap(text, room, 10)
    assert lettering.unwrap(wrapped) == text and lettering.width_of(wrapped, 10) <= room
    assert "".join(map(html.unescape, lettering.lines_of(wrapped))) == words


def test_panels_without_room_move_down_and_keep_their_axis_titles():
    wide = di.plot.training_curves(made_up_timeline((0, 0.001, 0.01, 0.1), seeds=1), "gap", by="weight_decay")
    before, narrow = wide.layout.to_plotly_json(), di.plot.fit(wide, 325)
    assert wide.layout.to_plotly_json() == before and wide.layout.width is None
    assert [len({axis.domain for axis in figure.select_yaxes()}) for figure in (wide, narrow)] == [1, 2]
    assert [bool(axis.title.text) for axis in narrow.select_yaxes()] == [True, False, True, False]
    again = di.plot.fit(narrow, 700)
    assert again.layout.title == wide.layout.title and again.layout.height == wide.layout.height
    assert di.plot.fit(go.Figure(), 325).layout.width == 325


def every_figure(study):
    """By the function's name, with a word after it where a function has several cases. Labels are long, and many."""
    plot, few = di.plot, study.data.ood_test[:40]
    some = study.where(init_seed=0, shuffle_seed=0)
    model, deep = study[FIRST_SYMBOL_TWIN].model, study["L3-H2-wd0-i0-s0"].model
    heads = pd.DataFrame(itertools.product(range(3), range(8)), columns=["layer", "head"])
    changes = {f"{split}_change_{how}": -heads["head"] / 20 for split in ("id", "ood") for how in ("mean", "uniform")}
    names = [f"L{layer}H{head}" for layer, head in heads.values[:12]]
    pairs = pd.DataFrame(itertools.product(["head", "layer"], names, names), columns=["kind", "a", "b"])
    neurons = pd.DataFrame(itertools.product(range(2), range(256)), columns=["layer", "neuron"])
    line = pd.DataFrame({"share": [0, 0.5, 1], "loss": [0, 0.004, 0], "excess": 0.004, "id_acc": 1, "ood_acc": 0.5})
    flipped, fate = di.load_study("flips"), di.load_study("fate").table
    flips = flipped.analysis("flips")
    return {
        "attention": plot.attention(deep, "(()" * 7 + "())" * 6 + ")"),
        "barrier": plot.barrier(line),
        "cell_traces": plot.cell_traces(study["lstm-L2-h128-wd0-i0-s0"].model, "(()))(" * 6, [(0, 1), (1, 100)]),
        "circuit": plot.circuit(di.find_circuit(model, "first_symbol")),
        "data_effects": plot.data_effects(di.load_study("steering").table),
        "embedding": plot.embedding(some),
        "fate": plot.fate(fate[fate["parent"].isin(fate["parent"].dropna().unique()[:3])]),
        "flips": plot.flips(flipped[flips["name"].mode()[0]], flips),
        "head_effects": plot.head_effects(heads.assign(**changes)),
        "heatmap_by_depth": plot.heatmap_by_depth(some),
        "heatmap_by_weight_decay": plot.heatmap_by_weight_decay(some),
        "localization": plot.localization(stored.localization(study, study["L2-H4-wd0-i0-s0"])),
        "ood_by_depth": plot.ood_by_depth(study),
        "ood_by_factor": plot.ood_by_factor(study),
        "ood_by_setting": plot.ood_by_setting(di.load_study("factors").table),
        "ood_histogram": plot.ood_histogram(study),
        "ood_histogram empty": plot.ood_histogram(users_table().assign(converged_at=0.99, rule="UNCONVERGED")),
        "patching": plot.patching(di.patch(model, "first_symbol", over="edges", data=few)),
        "patching neurons": plot.patching(neurons.assign(restored=0.1, effect=1, clean=5, corrupt=-5)),
        "rule_shares": plot.rule_shares(study, "n_layers"),
        "rule_shares long": plot.rule_shares(users_table(rules=("CONSTITUENT-STRUCTURE", "LEXICAL_OVERLAP_HEURISTIC"))),
        "similarity": plot.similarity(pairs.assign(cka=np.linspace(0, 1, len(pairs)))),
        "training_curves": plot.training_curves(some.where(weight_decay=0)),
        "training_curves means": plot.training_curves(made_up_timeline((0, 0.001, 0.01)), FORMATION, "weight_decay"),
        "tuning": plot.tuning(di.tuning(model, "L0H0.pattern", ["depth", "token"], few, samples=5), fewest=1),
        "variance_components": plot.variance_components(study.where(n_layers=1, n_heads=2)),
    }


def faults_in(page, figures, widths):
    fitted = {f"{name} at {width}": di.plot.fit(figure, width) for width in widths for name, figure in figures.items()}
    as_json = json.dumps({name: json.loads(figure.to_json()) for name, figure in fitted.items()})
    measure = Path(__file__).with_name("faults.js").read_text()
    return page.evaluate(f"text => ({measure})(JSON.parse(text))", as_json)


@pytest.mark.slow
@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_no_figure_clips_or_overprints_its_text_in_one_column_or_two(study):
    playwright = pytest.importorskip("playwright.sync_api")
    figures = every_figure(study)
    functions = {name for name in di.plot.__all__ if inspect.isfunction(getattr(di.plot, name))}
    assert {name.split()[0] for name in figures} == functions - {"fit", "is_empty", "save"}
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM).new_page()
        page.add_script_tag(content=get_plotlyjs())
        assert faults_in(page, figures, [325, 700]) == {}
        # The measure does find faults in a figure that is squeezed without being laid out again.
        squeezed = go.Figure(figures["ood_by_factor"]).update_layout(meta="")
        (faults,) = faults_in(page, {"squeezed": squeezed}, [325]).values()
        assert any(fault.startswith("clipped") for fault in faults) and any(" over " in fault for fault in faults)
