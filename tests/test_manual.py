"""The README and the docs hold together."""

import re
import tomllib

import pytest
from cases import ROOT

import dyckinterp as di

README, CHANGELOG, DOCS = ROOT / "README.md", ROOT / "CHANGELOG.md", sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, CHANGELOG, *DOCS]
LINK = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")
# A number, with any "of 36" and any interval that belong to it.
FIGURE = re.compile(r"(?<![\w.,-])\d+(?:[.,]\d+)*%?(?: of \d+)?(?: \([\d.]+%? to [\d.]+%?\))?")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(page):
    return page.read_text(encoding="utf-8")


def sections_in(page):
    """The text under each heading, with its subsections, by the heading's anchor."""
    text, sections = re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL), {}
    for heading in re.finditer(r"^(#+) (.*)", text, re.MULTILINE):
        anchor = re.sub(r"[^\w -]", "", heading[2].lower()).replace(" ", "-")
        rest = text[heading.end() :]
        sections[anchor] = re.split(rf"^#{{1,{len(heading[1])}}} ", rest, flags=re.MULTILINE)[0]
    return sections


def figures_in(text):
    return set(FIGURE.findall(" ".join(re.sub(r"<!--.*?-->", "", text).split())))


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in LINK.findall(text_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in sections_in(target), f"{target.name} has no heading #{anchor}"


@each_page
def test_no_line_begins_with_a_figures_marker(page):
    """Markdown would take that line for HTML, and break the paragraph there."""
    assert re.findall(r"^ *<!--\S+?-->.*", text_of(page), re.MULTILINE) == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / path for path, _ in LINK.findall(text_of(README))}
    assert [page.name for page in DOCS if page not in linked] == []


def test_each_finding_in_the_readme_has_the_figures_of_the_section_that_it_links_to():
    """Those sections are filled in from the shipped twins and from the benchmark, so the README is held to both."""
    _, *findings = sections_in(README)["what-we-found"].split("\n- ")
    assert findings
    for finding in findings:
        ((path, anchor),) = LINK.findall(finding)
        assert figures_in(finding) - figures_in(sections_in(ROOT / path)[anchor]) == set(), finding


def test_the_count_of_claims_that_replicate_is_that_of_the_table():
    section = sections_in(ROOT / "docs" / "results.md")["the-published-claims"]
    verdicts = re.findall(r"^\| \d+ \|.*\| (.*) \|$", section, re.MULTILINE)
    assert f"agree with {verdicts.count('agrees')} of {len(verdicts)} published claims" in " ".join(section.split())


def test_the_changelog_begins_with_this_version():
    version = tomllib.loads(text_of(ROOT / "pyproject.toml"))["project"]["version"]
    assert re.findall(r"^## (.*)", text_of(CHANGELOG), re.MULTILINE)[0] == version


@pytest.mark.parametrize(("module", "page"), [(di, "api.md"), (di.plot, "api.md"), (di.stats, "statistics.md")])
def test_every_public_name_is_listed(module, page):
    text = text_of(ROOT / "docs" / page)
    assert [name for name in module.__all__ if not re.search(rf"[`.]{name}[`(]", text)] == []
