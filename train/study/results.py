"""Fills in the tables and figures of the docs from the study, so that none of them is typed."""

import re
from pathlib import Path

from dyckinterp.errors import BadValue
from dyckinterp.files import write_whole
from dyckinterp.population import shipped
from dyckinterp.population.population import Population
from train.study import tables
from train.study.answers import answers
from train.study.figures import Figures, Rows, figures_of

PAGE = Path(__file__).parents[2] / "docs" / "results.md"
EXPERIMENTS_PAGE = PAGE.with_name("experiments.md")


def update(study: Population) -> None:
    for file, text in up_to_date(study).items():
        write_whole(file, text.encode())


def up_to_date(study: Population) -> dict[Path, str]:
    """What each page should say."""
    found = {name: shipped.done_so_far(name) for name in shipped.EXPERIMENTS}
    figures = figures_of(study) | answers(found, study)
    pages = {file: file.read_text(encoding="utf-8") for file in (PAGE, EXPERIMENTS_PAGE)}
    of_figures = tables.of_figures(figures)
    pages[PAGE] = with_tables(pages[PAGE], tables.of_the_study(study) | {"measured": of_figures.pop("measured")})
    pages[EXPERIMENTS_PAGE] = with_tables(pages[EXPERIMENTS_PAGE], of_figures | tables.of_experiments(found))
    return {file: with_figures(text, figures) for file, text in pages.items()}


def with_tables(page: str, rows: dict[str, Rows]) -> str:
    """A table is found by its last column's title."""
    for last_title, its_rows in rows.items():
        table = re.search(rf"\| {re.escape(last_title)} \|\n[-|]+\n(?P<rows>(?:\|.*\n)*)", page)
        if table is None:
            raise BadValue(
                f"a page in {PAGE.parent} has no table whose last column is {last_title!r}. Restore that header."
            )
        lines = "".join(f"| {' | '.join(map(str, row))} |\n" for row in its_rows)
        page = page[: table.start("rows")] + lines + page[table.end("rows") :]
    return page


def with_figures(page: str, figures: Figures) -> str:
    """A figure in the text is written `<!--name-->value<!---->`."""
    return re.sub(
        r"<!--([\w.][\w.-]*?)-->.*?<!---->", lambda found: f"<!--{found[1]}-->{figures[found[1]]}<!---->", page
    )
