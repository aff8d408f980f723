"""Fills in the tables of docs/results.md from the study, so that none of their numbers is typed."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from dyckinterp import stats
from dyckinterp.population.population import Population
from dyckinterp.stats.replication import DIFFERS, UNTESTED
from dyckinterp.twins.config import spell

PAGE = Path(__file__).parents[2] / "docs" / "results.md"


def filled_in(page: str, study: Population) -> str:
    """The page with new rows in its two tables, which are found by their last column's title."""
    page = _with_rows(page, "verdict", _claims(study))
    return _with_rows(page, "95% interval", _cells(study))


def _claims(study: Population) -> Iterable[Sequence[object]]:
    for row in stats.replication(study).itertuples():
        verdict = {DIFFERS: f"**{DIFFERS}**", UNTESTED: "not tested"}.get(row.verdict, row.verdict)
        yield row.claim, row.text, row.published, row.ours, verdict


def _cells(study: Population) -> Iterable[Sequence[object]]:
    for row in stats.published_cells(study).itertuples():
        published, ours = f"{row.published_mean:.3f} ({row.published_sd:.2f})", f"{row.mean:.3f} ({row.sd:.2f})"
        yield row.n_layers, spell(row.weight_decay), published, row.n, ours, f"{row.low:.2f} to {row.high:.2f}"


def _with_rows(page: str, last_title: str, rows: Iterable[Sequence[object]]) -> str:
    table = re.search(rf"\| {re.escape(last_title)} \|\n[-|]+\n(?P<rows>(?:\|.*\n)*)", page)
    if table is None:
        raise ValueError(f"{PAGE} has no table whose last column is {last_title!r}. Restore that header.")
    lines = "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)
    return page[: table.start("rows")] + lines + page[table.end("rows") :]
