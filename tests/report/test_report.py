import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import FIRST_SYMBOL_TWIN

import dyckinterp as di
from dyckinterp.__main__ import main
from dyckinterp.population import analysis
from train.sweep import main as sweep

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
needs_browser = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
SEVEN = [
    "ood_histogram",
    "embedding",
    "ood_by_depth",
    "ood_by_factor",
    "training_curves",
    "heatmap_by_depth",
    "heatmap_by_weight_decay",
]
MARKUP = '</title></script><img src=x onerror="document.title=1">'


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
    found = analysis.localization(study, study[FIRST_SYMBOL_TWIN])
    assert di.plot.localization(found).data[0].x.tolist() == found.table["gap_removed"].tolist()


def test_analyze_stores_each_twin_and_redoes_only_what_is_missing(folder):
    population = di.load_population(folder)
    with pytest.raises(LookupError, match="analyze"):
        population.analysis()
    assert main(["analyze", str(folder), "--workers", "1"]) == 0
    pd.testing.assert_frame_equal(population.analysis("head_scores"), population.map(di.head_scores, workers=1))
    effects = population.analysis("head_effects")
    pd.testing.assert_frame_equal(effects, population.map(di.head_effects, workers=1)[effects.columns])

    damaged, *others = sorted((folder / "analysis").iterdir())
    content, before = damaged.read_bytes(), [file.stat().st_ino for file in others]
    damaged.write_bytes(content[:50])
    di.analyze(folder, workers=1)
    assert damaged.read_bytes() == content and [file.stat().st_ino for file in others] == before


def test_a_sweep_ends_by_printing_its_report(capsys):
    assert sweep(["--layers", "1", "--weight-decay", "0", "--init-seeds", "0", "--examples", "80"]) == 0
    page = Path("runs/quick/report.html").absolute()
    assert capsys.readouterr().out.endswith(f"Report: {page}\n")
    assert "0 of 1 finished twin" in page.read_text()


def test_tables_export_as_csv(folder):
    assert main(["report", str(folder), "--export", "csv"]) == 0
    assert len(pd.read_csv(folder / "report-files" / "replication.csv")) == 14
    assert pd.read_csv(folder / "twins.csv")["sha256"].tolist() == di.load_population(folder).table["sha256"].tolist()


@needs_browser
def test_figures_export_as_images(study):
    pytest.importorskip("kaleido")
    assert "Where twins end up" in di.plot.save(di.plot.ood_histogram(study), "figure.svg").read_text()


@needs_browser
def test_the_page_draws_offline_without_errors_and_sorts(study):
    playwright = pytest.importorskip("playwright.sync_api")
    population = study.with_twins(study)
    population.title, population.left_out = MARKUP, [MARKUP]
    path, problems, requests = di.write_report(population), [], []
    assert path.stat().st_size < 15 * 10**6
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": 1280, "height": 800})
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri(), timeout=120_000)
        page.wait_for_selector("body[data-drawn]", timeout=120_000)

        marks = page.eval_on_selector_all(
            ".figure", "all => all.map(f => f.querySelectorAll('.point, .js-line, .hm image').length)"
        )
        assert len(marks) == len(json.loads(page.text_content("#figures"))) >= 14 and min(marks) > 0
        assert page.title() == page.text_content("h1") == f"Twin study: {MARKUP}"
        assert f"{(study.table['rule'] == 'FIRST-SYMBOL').sum()} FIRST-SYMBOL" in page.text_content("#findings")
        page.click("#twins-table >> text=OOD accuracy")
        shown = [float(cell) for cell in page.locator("#twins-table td:nth-child(4)").all_text_contents()]
        assert shown == sorted(study.table["ood_acc"])
        page.fill("#filter", FIRST_SYMBOL_TWIN)
        assert page.locator("#twins-table tbody tr:visible").count() == 1
    assert problems == []
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [path.as_uri()]
