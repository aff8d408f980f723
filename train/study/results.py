"""Fills in the tables and figures of the docs and the README from the study, so that none of them is typed."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from dyckinterp import stats
from dyckinterp.files import write_whole
from dyckinterp.population.population import Population
from dyckinterp.stats.evidence import DEPTHS
from dyckinterp.stats.replication import DIFFERS, UNTESTED
from dyckinterp.twins.config import spell
from train.study.answers import answers
from train.study.figures import Figures, figures_of

PAGE = Path(__file__).parents[2] / "docs" / "results.md"
OTHER_PAGES = (PAGE.with_name("experiments.md"), PAGE.parents[1] / "README.md")  # these have figures, and no tables


def update(study: Population) -> None:
    for file, text in up_to_date(study).items():
        write_whole(file, text.encode())


def up_to_date(study: Population) -> dict[Path, str]:
    """What each page should say."""
    figures = figures_of(study) | answers(study)
    pages = {file: file.read_text(encoding="utf-8") for file in (PAGE, *OTHER_PAGES)}
    pages[PAGE] = with_tables(pages[PAGE], study)
    return {file: with_figures(text, figures) for file, text in pages.items()}


def with_tables(page: str, study: Population) -> str:
    """A table is found by its last column's title."""
    page = _with_rows(page, "verdict", _claims(study))
    page = _with_rows(page, "95% interval", _cells(study))
    return _with_rows(page, "their interaction", _variances(study))


def with_figures(page: str, figures: Figures) -> str:
    """A figure in the text is written `<!--name-->value<!---->`."""
    return re.sub(r"<!--([\w.]+)-->.*?<!---->", lambda found: f"<!--{found[1]}-->{figures[found[1]]}<!---->", page)


def _claims(study: Population) -> Iterable[Sequence[object]]:
    for row in stats.replication(study).itertuples():
        verdict = {DIFFERS: f"**{DIFFERS}**", UNTESTED: "not tested"}.get(row.verdict, row.verdict)
        yield row.claim, row.text, row.published, row.ours, verdict


def _cells(study: Population) -> Iterable[Sequence[object]]:
    for row in stats.published_cells(study).itertuples():
        published, ours = f"{row.published_mean:.3f} ({row.published_sd:.2f})", f"{row.mean:.3f} ({row.sd:.2f})"
        yield row.n_layers, spell(row.weight_decay), published, row.n, ours, f"{row.low:.2f} to {row.high:.2f}"


def _variances(study: Population) -> Iterable[Sequence[object]]:
    for layers in DEPTHS:
        pooled = stats.variance_components(study.where(arch="transformer", n_layers=layers)).query("family == 'pooled'")
        yield layers, *(f"{row.share:.0%} ({row.share_low:.0%} to {row.share_high:.0%})" for row in pooled.itertuples())


def _with_rows(page: str, last_title: str, rows: Iterable[Sequence[object]]) -> str:
    table = re.search(rf"\| {re.escape(last_title)} \|\n[-|]+\n(?P<rows>(?:\|.*\n)*)", page)
    if table is None:
        raise ValueError(f"{PAGE} has no table whose last column is {last_title!r}. Restore that header.")
    lines = "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)
    return page[: table.start("rows")] + lines + page[table.end("rows") :]
