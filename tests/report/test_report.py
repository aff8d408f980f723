import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from cases import FIRST_SYMBOL_TWIN

import dyckinterp as di
from dyckinterp.__main__ import main
from train.sweep import main as sweep

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
needs_browser = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
MARKUP = '</title></script><img src=x onerror="document.title=1">'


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
