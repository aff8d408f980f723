"""The page in Chromium, at the size of a laptop's screen."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from cases import FIRST_SYMBOL_TWIN

import dyckinterp as di

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")]
MARKUP = '</title></script><img src=x onerror="document.title=1">'
WIDE_FONT = "body * { font-family: 'DejaVu Sans Mono', 'Courier New', monospace; letter-spacing: 0.06em }"
CUT_OFF = """() => [document.documentElement, ...document.querySelectorAll('.scroll, .pan, pre, dialog, li, p')]
    .filter((each) => each.scrollWidth > each.clientWidth + 1).map((each) => each.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def tab(browser):
    tab, problems = browser.new_page(viewport={"width": 1366, "height": 768}), []
    tab.set_default_timeout(120_000)
    tab.on("console", lambda message: message.type == "error" and problems.append(message.text))
    tab.on("pageerror", lambda error: problems.append(error))
    yield tab
    tab.close()
    assert problems == []


def open_without_figures(tab, population, monkeypatch):
    """Drawing them takes most of the time."""
    monkeypatch.setattr("dyckinterp.report.page.get_plotlyjs", lambda: "const Plotly = { newPlot() {} };")
    tab.goto(di.write_report(population, "page.html").as_uri())


def cut_off(tab):
    """With every table unfolded, in the usual font and then in a wide one."""
    tab.evaluate("document.querySelectorAll('details').forEach((each) => { each.open = true })")
    found = []
    for style in ("body {}", WIDE_FONT):
        sheet = tab.add_style_tag(content=style)
        tab.evaluate("window.dispatchEvent(new Event('resize'))")
        found += tab.evaluate(CUT_OFF)
        sheet.evaluate("(sheet) => sheet.remove()")
    return found


def sorted_by(tab, table, heading, clicks=1):
    for _ in range(clicks):
        tab.click(f"#{table}-table th >> text='{heading}'")
    column = 1 + tab.locator(f"#{table}-table th").all_text_contents().index(heading)
    return tab.locator(f"#{table}-table td:nth-child({column})").all_text_contents()


def filtered(tab, text):
    tab.fill("#filter", text)
    return set(tab.locator("#twins-table tbody tr:not([hidden]) button").all_text_contents())


def test_the_page_draws_offline_and_sorts_and_filters(tab, study):
    twins = study.where(lambda table: (table["n_heads"] != 4).fillna(True) & (table["init_seed"] < 3))
    twins.title, twins.left_out, requests = MARKUP, [MARKUP], []
    path = di.write_report(twins)
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(path.as_uri())
    tab.wait_for_selector("body[data-drawn]")
    marks = tab.eval_on_selector_all(
        ".figure", "all => all.map(f => f.querySelectorAll('.point, .js-line, .hm image').length)"
    )
    assert len(marks) == len(json.loads(tab.text_content("#figures"))) >= 14 and min(marks) > 0
    assert tab.title() == tab.text_content("h1") == f"Twin study: {MARKUP}"
    assert tab.locator("#findings .figure").bounding_box()["y"] < 768 - 300 and cut_off(tab) == []

    good = twins.where(lambda table: table["rule"] != "UNCONVERGED").table
    shown = list(map(float, sorted_by(tab, "twins", "OOD accuracy", clicks=2)))
    assert shown == sorted(good["ood_acc"], reverse=True) + [1.0] * (len(twins) - len(good))
    assert sorted_by(tab, "twins", "name") == twins.names
    cases = {
        "NESTED ": twins.where(rule="NESTED"),
        "L2 nested": twins.where(rule="NESTED", n_layers=2),
        "wd0 1 layer": twins.where(weight_decay=0, n_layers=1),
        FIRST_SYMBOL_TWIN: twins[[FIRST_SYMBOL_TWIN]],
        "s2FIRST": twins[:0],
        "transformer wd0.0": twins.where(arch="transformer", weight_decay=0),
        "weight decay 0.01 LSTMs": twins.where(arch="lstm", weight_decay=0.01),
        "weight_decay=0 equal": twins.where(weight_decay=0, rule="EQUAL-COUNT"),
    }
    for text, expected in cases.items():
        assert filtered(tab, text) == set(expected.names), text
    assert tab.text_content("#count") == f"{len(expected)} of {len(twins)} twins"
    assert {url.partition("#")[0] for url in requests if not url.startswith(("data:", "blob:"))} == {path.as_uri()}


def test_settings_sort_as_numbers_and_are_found_by_their_names(tab, monkeypatch):
    twins = di.load_study("factors").where(init_seed=range(200, 206))
    mixed = []
    for mix in ("0.5 closes-first", "0.5 closes-first-off-by-2", "0.9 nested-then-closes"):
        config = replace(twins[0].config, mix=mix)
        row = twins[0].row | {"name": config.name, "mix": mix}
        mixed.append(replace(twins[0], config=config, row=row, analysis=None))
    twins = twins.with_twins([*twins, *mixed])
    open_without_figures(tab, twins, monkeypatch)
    for table, heading in (("settings", "its change"), ("settings", "their change"), ("tests", "effect")):
        numbers = [float(cell.split()[0]) for cell in sorted_by(tab, table, heading) if cell != "–"]
        assert numbers == sorted(numbers) and numbers[0] < numbers[1] < 0 < numbers[-1]
    assert filtered(tab, "positions=none") == set(twins.where(positions="none").names)
    assert filtered(tab, "closes-first") == filtered(tab, "mix=0.5 closes-first") == {mixed[0].name}
    assert filtered(tab, "NESTED") == set(twins.where(rule="NESTED").names)
    assert cut_off(tab) == []

    tab.goto("about:blank")
    tab.go_back()
    tab.wait_for_function(f"document.getElementById('count').value.startsWith('{len(twins.where(rule='NESTED'))} of')")
    assert tab.locator("#tests-table th[aria-sort=ascending]").text_content() == "effect"


def test_a_dialog_shows_a_whole_program_with_its_agreement_and_back_closes_it(tab, study, monkeypatch):
    programs = study.where(n_layers=2, arch="transformer").analysis("programs").query("fits")
    widest = programs.loc[programs["source"].map(lambda source: max(map(len, source.splitlines()))).idxmax(), "name"]
    open_without_figures(tab, study[[widest, FIRST_SYMBOL_TWIN]], monkeypatch)
    tab.click("nav >> text=Twins")
    for leave in (tab.go_back, lambda: tab.keyboard.press("Escape")):
        tab.click(f"#twins-table button:text-is('{widest}')")
        text, own = tab.inner_text("dialog"), programs[programs["name"] == widest]
        assert own["source"].iloc[0].strip() in text and f"It is labelled {study[widest].rule}." in text
        assert all(f"{row.strings}\t{row.agreement:.1%}" in text for row in own.itertuples())
        assert ("di.regrow" in text) == (not study[widest].shipped) and cut_off(tab) == []
        leave()
        tab.wait_for_function("!document.querySelector('dialog').open && !history.state?.twin")
        assert tab.url.endswith("#twins")


def test_long_names_and_many_columns_are_not_cut_off(tab, monkeypatch):
    items, names = ["x" * 300, "long words " * 30], [f"an-organisation/{'model' * 12}-{each}" for each in range(4)]
    rules = pd.DataFrame({"A" * 50: ["yes", "yes"], "B" * 50: ["yes", "no" * 40]}, items)
    own = pd.DataFrame({f"hyperparameter_number_{each}": ["low" * 8, "high" * 8] * 2 for each in range(12)}, names)
    answers = pd.DataFrame({name: rules.iloc[:, place % 2] for place, name in enumerate(names)})
    open_without_figures(tab, di.Population.from_answers(answers, rules, own), monkeypatch)
    assert cut_off(tab) == []


def test_figures_export_as_images(study):
    pytest.importorskip("kaleido")
    assert "Where twins end up" in di.plot.save(di.plot.ood_histogram(study), "figure.svg").read_text()
