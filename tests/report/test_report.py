import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import FIRST_SYMBOL_TWIN

import dyckinterp as di
from dyckinterp.__main__ import main
from dyckinterp.report import content, findings
from dyckinterp.report.profiles import profiles
from dyckinterp.stats.dynamics import distance_from_typical
from dyckinterp.sweeps import grid
from dyckinterp.sweeps.options import resolve
from train.sweep import main as sweep
from train.sweep import parser

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
needs_browser = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
MARKUP = '</title></script><img src=x onerror="document.title=1">'


@pytest.mark.slow
def test_a_sweep_ends_by_printing_its_report(capsys):
    assert sweep(["--layers", "1", "--weight-decay", "0", "--init-seeds", "0", "--examples", "80"]) == 0
    page = Path("runs/quick/report.html").absolute()
    assert capsys.readouterr().out.endswith(f"Report: {page}\n")
    assert "0 of 1 finished twin" in page.read_text()


def test_tables_export_as_csv(folder):
    assert main(["report", str(folder), "--export", "csv"]) == 0
    assert len(pd.read_csv(folder / "report-files" / "replication.csv")) == 14
    assert pd.read_csv(folder / "twins.csv")["sha256"].tolist() == di.load_population(folder).table["sha256"].tolist()


@pytest.mark.slow
def test_only_a_page_with_transformers_asks_about_head_count(study):
    lstms = study.where(arch="lstm", weight_decay=0.01)
    mixed = study[[*lstms.names, FIRST_SYMBOL_TWIN]]
    assert 'data-figure="factors"' not in di.write_report(lstms, "lstms.html").read_text()
    assert 'data-figure="factors"' in di.write_report(mixed, "mixed.html").read_text()


@pytest.mark.slow
@needs_browser
def test_figures_export_as_images(study):
    pytest.importorskip("kaleido")
    assert "Where twins end up" in di.plot.save(di.plot.ood_histogram(study), "figure.svg").read_text()


@pytest.mark.slow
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
        _check_sorting(page, study)
        _check_filter(page, study)
        _check_profiles(page, study)
        page.click("#findings >> text=Claim 9")
        assert "Weight decay" in page.text_content("tr:target")
        assert "at 2 layers, no clear effect where the paper has a rise" in page.text_content("#findings")
        page.fill("#filter", "FIRST-SYMBOL")
        page.goto("about:blank")
        page.go_back(timeout=120_000)
        page.wait_for_function("document.getElementById('count').value == '9 of 282 twins'")
        assert page.get_attribute("#twins-table th", "aria-sort") == "ascending"
    assert problems == []
    assert {url.partition("#")[0] for url in requests if not url.startswith(("data:", "blob:"))} == {path.as_uri()}


def _sorted_by(page, table, heading, column, clicks=1):
    for _ in range(clicks):
        page.click(f"#{table}-table th >> text={heading}")
    return page.locator(f"#{table}-table td:nth-child({column})").all_text_contents()


def _check_sorting(page, study):
    good = study.where(lambda table: table["rule"] != "UNCONVERGED").table
    shown = list(map(float, _sorted_by(page, "twins", "OOD accuracy", 4, clicks=2)))
    assert shown == sorted(good["ood_acc"], reverse=True) + [1.0] * (len(study) - len(good))
    assert _sorted_by(page, "twins", "name", 1) == study.names
    column = 1 + page.locator("#tests-table th").all_text_contents().index("95% interval")
    lows = [float(cell.split()[0]) for cell in _sorted_by(page, "tests", "95% interval", column) if cell != "–"]
    assert lows == sorted(lows) and lows[0] < lows[3] < 0


def _check_filter(page, study):
    cases = {
        "NESTED ": study.where(rule="NESTED"),
        "L2 nested": study.where(rule="NESTED", n_layers=2),
        "wd0 L1": study.where(weight_decay=0, n_layers=1),
        FIRST_SYMBOL_TWIN: study[[FIRST_SYMBOL_TWIN]],
        "s2FIRST": [],
        "transformer wd0.0": study.where(arch="transformer", weight_decay=0),
        "wd0.01 lstm": study.where(arch="lstm", weight_decay=0.01),
    }
    for text, expected in cases.items():
        page.fill("#filter", text)
        assert page.locator("#twins-table tbody tr:not([hidden])").count() == len(expected)
        assert page.text_content("#count") == f"{len(expected)} of {len(study)} twins"
    page.fill("#filter", "")


def _check_profiles(page, study):
    for name in (FIRST_SYMBOL_TWIN, study.where(shipped=False).names[0]):
        page.click(f"button.twin:text-is('{name}')")
        assert ("di.regrow" in page.text_content("#profile pre")) == (not study[name].shipped)
        assert page.text_content("#lead").startswith(f"It is labelled {study[name].rule}. Its ID accuracy is")
        assert page.locator("#profile tbody tr").count() == 2
        page.keyboard.press("Escape")


def test_each_twins_lines_load_that_twin(folder, study):
    for population in (di.load_population(folder)[:1], study[[FIRST_SYMBOL_TWIN]]):
        exec(profiles(population)[population.names[0]]["code"], names := {})
        assert di.predict(names["model"], ")(") == di.predict(population[0].model, ")(")


def test_a_twin_is_typical_over_all_its_training_and_not_just_where_it_has_its_last_label(study):
    counters = study.where(arch="transformer", rule="EQUAL-COUNT")
    curves = np.array([twin.curves["ood_acc"] for twin in counters])
    expected = np.abs(curves - np.median(curves, axis=0)).mean(1)
    assert distance_from_typical(counters)[counters.names].tolist() == pytest.approx(expected.tolist())


@pytest.mark.slow
def test_the_exhibits_are_typical_and_share_a_colour_scale(study):
    built = content.build(study.where(n_layers=1, arch="transformer"))
    counter = next(exhibit.twin for exhibit in built.exhibits if exhibit.twin.rule == "EQUAL-COUNT")
    assert counter.history["ood_acc"].median() < 0.05
    maps = [figure.data[-1] for name, figure in built.figures.items() if name.endswith("-string")]
    assert len(maps) == 3 and len({each.zmax for each in maps}) == 1 and maps[0].zmax >= max(m.z.max() for m in maps)


def test_the_commands_for_untested_claims_would_train_enough_twins(folder):
    population = di.load_population(folder)
    commands = findings.commands_for_untested(population, di.stats.replication(population))
    assert [shlex.split(command)[2] for command in commands] == ["train.sweep"] * 2 + ["dyckinterp"] * 2
    for command, twins in zip(commands[:2], (162, 10), strict=True):
        assert len(grid.twins_of(resolve(vars(parser().parse_args(shlex.split(command)[3:]))))) == twins
