"""What the report's sentences share."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import pandas as pd
from markupsafe import Markup, escape

from dyckinterp.stats import crossed


def with_code(text: str) -> Markup:
    """Any text, such as a user's docstring, in which only backticks mean something."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def prose(template: str, *values: Any) -> Markup:
    """Our own text, which may hold `code`, *terms* and [links](#id). The values fill its braces, and stay text."""
    marked = re.sub(r"\*([^*]+)\*", r"<em>\1</em>", str(with_code(template)))
    return Markup(re.sub(r"\[([^]]+)\]\((#[\w-]+)\)", r'<a href="\2">\1</a>', marked)).format(*values)


def joined(parts: Iterable[str], word: str = "and") -> str:
    parts = list(parts)
    return f" {word} ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def tally(labels: pd.Series) -> str:
    return joined(f"{count:,} {rule}" for rule, count in Counter(labels).most_common())


def out_of(hits: pd.Series) -> str:
    return f"{int(hits.sum()):,} of {len(hits):,}"


def interval(low: float, high: float, style: str) -> str:
    return "" if pd.isna(low) else f" ({low:{style}} to {high:{style}})"


def with_interval(estimate: crossed.Estimate, style: str) -> str:
    return f"{estimate.value:{style}}{interval(estimate.low, estimate.high, style)}"


def count_of(table: pd.DataFrame, hits: Any) -> str:
    estimate = crossed.proportion(table, hits)
    return f"{int(sum(hits))} of {len(table)}{interval(estimate.low, estimate.high, '.0%')}"


def mean_of(table: pd.DataFrame, column: str, style: str = "z.2f") -> str:
    return with_interval(crossed.mean(table, table[column], crossed.bounds_of(table[column])), style)


def median_of(values: pd.Series) -> str:
    """Of those that are not missing."""
    return f"{values.dropna().median():,.10g}" if values.notna().any() else "–"


def mean_or_dash(table: pd.DataFrame, column: str, style: str = "z.2f") -> str:
    """Over the twins that have a value."""
    table = table.dropna(subset=column)
    return mean_of(table, column, style) if len(table) > 1 else "–"
