"""What the report's sentences share."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import pandas as pd

from dyckinterp.stats import crossed


class Finding(str):
    """A sentence or a few. `section` is the id of the heading over the figure or table that shows it."""

    section = ""


def shown_in(section: str, sentences: Iterable[str]) -> list[Finding]:
    findings = [Finding(sentence) for sentence in sentences if sentence]
    for finding in findings:
        finding.section = section
    return findings


def joined(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def tally(labels: pd.Series) -> str:
    return joined([f"{count:,} {rule}" for rule, count in Counter(labels).most_common()])


def answer_in_words(answer: bool | str) -> str:
    return f"“{answer}”" if isinstance(answer, str) else str(answer)


def place(arch: str, layers: float | None = None) -> str:
    kind = "LSTMs" if arch == "lstm" else "transformers"
    return kind if layers is None or pd.isna(layers) else f"{int(layers)}-layer {kind}"


def interval(low: float, high: float, style: str) -> str:
    return "" if pd.isna(low) else f" ({low:{style}} to {high:{style}})"


def with_interval(estimate: crossed.Estimate, style: str) -> str:
    return f"{estimate.value:{style}}{interval(estimate.low, estimate.high, style)}"


def count_of(table: pd.DataFrame, hits: Any) -> str:
    estimate = crossed.proportion(table, hits)
    return f"{int(sum(hits))} of {len(table)}{interval(estimate.low, estimate.high, '.0%')}"


def mean_of(table: pd.DataFrame, column: str, style: str = "z.2f") -> str:
    return with_interval(crossed.mean(table, table[column], crossed.bounds_of(table[column])), style)


def mean_or_dash(table: pd.DataFrame, column: str, style: str = "z.2f") -> str:
    """Over the twins that have a value."""
    table = table.dropna(subset=column)
    return mean_of(table, column, style) if len(table) > 1 else "–"
