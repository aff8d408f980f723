"""Tables as a page shows them. Each cell has its text, and the number by which it sorts."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dyckinterp.report.wording import interval

DASH = "–"
_SAID_IN_PROSE = re.compile("no seed columns[^;]*(; )?")  # that twins without seeds count as independent
_LEADING_NUMBER = re.compile(r"[-+]?\d[\d,]*(\.\d+)?(?=$|[ %])")


class Cell(NamedTuple):
    text: str
    number: float | None  # None for text, and NaN for what is missing, which sorts last
    style: str = ""  # "code", "docstring", "label" or "twin"


class Column(NamedTuple):
    heading: str
    cells: list[Cell]


@dataclass(frozen=True)
class Table:
    name: str
    headings: list[str]
    rows: list[tuple[Cell, ...]]
    notes: list[str]


def plain(value: Any) -> str:
    if isinstance(value, bool):  # which is an int too
        return str(value)
    if isinstance(value, float | np.floating):
        return f"{value:z.3f}"
    return f"{value:,}" if isinstance(value, int | np.integer) else str(value)


def _is_missing(value: Any) -> bool:
    return value == DASH if isinstance(value, str) else pd.isna(value) is True


def _number(value: Any) -> float | None:
    """Text such as "-0.12 (-0.30 to +0.05)" sorts by the number that it begins with."""
    if _is_missing(value):
        return math.nan
    if isinstance(value, str):
        return float(found[0].replace(",", "")) if (found := _LEADING_NUMBER.match(value)) else None
    return float(value) if isinstance(value, int | float | np.integer | np.floating) else None


def column(
    heading: str,
    values: Iterable[Any],
    show: Callable[[Any], str] = plain,
    *,
    style: str = "",
    order: Iterable[Any] | None = None,
) -> Column:
    """`order` has the numbers to sort by, if those are not the values themselves."""
    values = list(values)
    numbers = map(_number, values if order is None else order)
    cells = [
        Cell(DASH, math.nan) if _is_missing(value) else Cell(show(value), number, style)
        for value, number in zip(values, numbers, strict=True)
    ]
    return Column(heading, cells)


def columns(frame: pd.DataFrame, headings: Mapping[str, str] | None = None) -> list[Column]:
    """Those of the named columns that the frame has. The default is all of them, under their own names."""
    headings = {name: name for name in frame} if headings is None else headings
    return [column(heading, frame[name]) for name, heading in headings.items() if name in frame]


def names(frame: pd.DataFrame) -> Column:
    """Each opens its twin's dialog."""
    return column("twin", frame["name"], style="twin")


def labels(frame: pd.DataFrame) -> Column:
    return column("label", frame["rule"], style="label")


def estimates(heading: str, frame: pd.DataFrame, value: str, style: str = "z.2f", ends: str = "") -> Column:
    """A column of values, each with its interval. `ends` is what the names `low` and `high` begin with."""
    texts = [
        None if pd.isna(each) else f"{each:{style}}{interval(low, high, style)}"
        for each, low, high in zip(frame[value], frame[f"{ends}low"], frame[f"{ends}high"], strict=True)
    ]
    return column(heading, texts, order=frame[value])


def counts(heading: str, frame: pd.DataFrame) -> Column:
    """A column of `count` of `n`, each with the interval of that share."""
    texts = [
        f"{row['count']} of {row['n']}{interval(row['low'], row['high'], '.0%')}" for row in frame.to_dict("records")
    ]
    return column(heading, texts, order=frame["count"] / frame["n"])


def table(name: str, *parts: Column, notes: Iterable[Any] = ()) -> Table:
    """Blank columns are left out. `notes` has one for each row. Each stands once, under the table."""
    notes = [_SAID_IN_PROSE.sub("", note).strip("; ") if isinstance(note, str) else "" for note in notes]
    numbers = {note: number for number, note in enumerate(filter(None, dict.fromkeys(notes)), 1)}
    if len(set(notes)) == 1:
        under = [f"A note on every row: {note}." for note in numbers]
    else:
        under = [f"Note {number}: {note}." for note, number in numbers.items()]
        parts = (*parts, column("note", [numbers.get(note, "") for note in notes]))
    kept = [each for each in parts if any(cell.text not in (DASH, "") for cell in each.cells)]
    rows = list(zip(*(each.cells for each in kept), strict=True))
    return Table(name, [each.heading for each in kept], rows, under)
