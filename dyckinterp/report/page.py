"""Turns a report's content into HTML. Jinja escapes every value, so users' text stays text."""

import base64
import json
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from plotly.offline import get_plotlyjs

from dyckinterp import plot
from dyckinterp.files import as_csv
from dyckinterp.language import rules
from dyckinterp.population.population import Population
from dyckinterp.report.content import Content
from dyckinterp.report.findings import commands_for_untested, factor_name
from dyckinterp.report.profiles import HEAD_COLUMNS, profiles
from dyckinterp.stats.forks import CONDITIONS
from dyckinterp.stats.frames import converged
from dyckinterp.stats.replication import DIFFERS
from dyckinterp.stats.shared_edges import FIGURES
from dyckinterp.twins.config import START_DIGITS, spell
from dyckinterp.twins.run_folder import recipe_of

FOLDER = Path(__file__).parent
MOST_DOWNLOAD_ROWS = 5_000
SMALLEST_SHARE = 0.05  # of a circuit's effect, for a kind of edge to be shown
INTERVAL = "95% interval"
_TWIN_COLUMNS = [
    "name",
    "rule",
    "id_acc",
    "ood_acc",
    "settled",
    "examples",
    "id_convergence",
    "ood_convergence",
    "flips",
    "instability",
    "cluster",
    "engine",
]
_HEADINGS = {
    "n_layers": "layers",
    "id_acc": "ID accuracy",
    "ood_acc": "OOD accuracy",
    "id_convergence": "ID converged at",
    "ood_convergence": "OOD converged at",
    "n_left_out": "left out",
    "n_a": "twins a",
    "n_b": "twins b",
    "p_value": "p",
    "p_holm": "p (Holm)",
    "auroc": "AUROC",
    "start_sha256": "began from",
    "ood_mean": "mean OOD",
    "ood_sd": "its sd",
    "text": "what it says",
}


def _shown(column: str, value: Any) -> str:
    if pd.isna(value):
        return "–"
    if column == "start_sha256":
        return value[:START_DIGITS]
    if isinstance(value, float):
        if column in ("weight_decay", "lr", "taught_share", "n_layers", "a", "b"):
            return spell(value)
        return f"{value:.2g}" if column.startswith("p_") else f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int | np.integer) else str(value)


def _view(table: pd.DataFrame, *columns: str, order: dict[str, pd.Series] | None = None) -> dict[str, Any]:
    """Headings, and rows of (text, the number to sort by). Columns that are absent or blank are dropped.

    `order` has the numbers for columns that do not sort by their own values. A cell without one sorts last.
    """
    order = dict(order or {})
    if "low" in table:
        ends = zip(table["low"], table["high"], strict=True)
        table = table.assign(**{INTERVAL: [None if pd.isna(low) else f"{low:.2f} to {high:.2f}" for low, high in ends]})
        order[INTERVAL] = table["low"]
    kept = [column for column in columns if column in table and (column != "note" or table[column].any())]
    cells = []
    for column in kept:
        values = table[column].astype(object)
        numbers = [_number(value) for value in order.get(column, values)]
        cells.append(list(zip((_shown(column, value) for value in values), numbers, strict=True)))
    headings = [_HEADINGS.get(column, column.replace("_", " ")) for column in kept]
    return {"headings": headings, "rows": list(zip(*cells, strict=True))}


def _number(value: Any) -> Any:
    """None for text, and NaN for what is missing."""
    if pd.isna(value):
        return "NaN"
    return value if pd.api.types.is_number(value) else None


def _twins_view(table: pd.DataFrame, population: Population) -> dict[str, Any]:
    in_grid = {twin.name: place for place, twin in enumerate(sorted(population, key=lambda twin: twin.config.order))}
    # A twin at chance that says False to everything has an OOD accuracy of 1, which means nothing.
    order = {"name": table["name"].map(in_grid), "ood_acc": table["ood_acc"].where(converged(table))}
    if "settled" in table and table["settled"].isna().all():  # older files do not say
        table = table.drop(columns="settled")
    return _view(table, *_TWIN_COLUMNS, order=order)


def _rules_view(shares: pd.DataFrame) -> dict[str, Any]:
    keys = [
        column
        for column in ("arch", "n_layers", "optimizer", "start_sha256", "weight_decay", "n", "n_left_out")
        if column in shares
    ]
    cells = [
        f"{row.count}" + ("" if pd.isna(row.low) else f" ({row.low:.0%}–{row.high:.0%})") for row in shares.itertuples()
    ]
    wide = shares.assign(cell=cells).pivot(index=[*keys, "note"], columns="rule", values="cell").reset_index()
    return _view(wide, *keys, *rules.LABELS, "note")


def _version() -> str:
    try:
        return version("dyckinterp")
    except PackageNotFoundError:
        return ""


def _grid_views(tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    tests, variance = tables["tests"], tables["variance"]
    if len(tests) and tests["p_value"].notna().any():  # the CSV keeps the rows with nothing to compare
        tests = tests.dropna(subset="p_value")
    if variance["share"].notna().any():
        variance = variance.dropna(subset="share")
    views = {
        "rules": _rules_view(tables["rules"]),
        "tests": _view(
            tests.assign(factor=tests["factor"].map(factor_name)) if len(tests) else tests,
            "factor",
            "arch",
            "n_layers",
            "a",
            "b",
            "n_a",
            "n_b",
            "n_left_out",
            "mean_a",
            "mean_b",
            "p_value",
            "p_holm",
            "effect",
            INTERVAL,
            "note",
        ),
        "variance": _view(
            variance[variance["family"] == "pooled"].rename(columns={"share_low": "low", "share_high": "high"}),
            "family",
            "arch",
            "component",
            "variance",
            "share",
            INTERVAL,
            "n",
            "n_left_out",
            "note",
        ),
        "cells": _view(
            tables["cells"],
            "n_layers",
            "weight_decay",
            "published_mean",
            "mean",
            INTERVAL,
            "published_sd",
            "sd",
            "n",
            "note",
        ),
        "replication": _view(tables["replication"], "claim", "text", "published", "ours", "verdict"),
    }
    if "prediction" in tables:
        views["prediction"] = _view(
            tables["prediction"], "predictor", "scheme", "auroc", INTERVAL, "folds", "n", "n_left_out", "note"
        )
    if "circuits" in tables:
        views["circuits"] = _circuits_view(tables["circuits"])
    return views


def _circuits_view(shared: pd.DataFrame) -> dict[str, Any]:
    """The kinds of edge that carry little are left to the CSV."""
    shown = shared[(shared["n"] > 0) & (shared["measure"].isin(FIGURES) | (shared["mean"] >= SMALLEST_SHARE))]
    return _view(shown, "n_layers", "rule", "measure", "mean", INTERVAL, "count", "n", "n_left_out", "note")


def _fate_view(fate: pd.DataFrame) -> dict[str, Any]:
    keys = [column for column in ("parent", *CONDITIONS, "forked_at") if column in fate]
    return _view(fate[fate["count"] > 0], *keys, "rule", "count", "n", INTERVAL, "ood_mean", "ood_sd")


def render(content: Content) -> str:
    tables, population = content.tables, content.population
    views = {"twins": _twins_view(tables["twins"], population)}
    if "rules" in tables:
        views |= _grid_views(tables)
    if "fate" in tables:
        views["fate"] = _fate_view(tables["fate"])
    claims = tables.get("replication", pd.DataFrame({"verdict": []}))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(FOLDER), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("page.html").render(
        content=content,
        population=population,
        recipe=recipe_of(population.data),
        lengths=sorted(set(tables["twins"]["examples"][tables["twins"]["finished"]])),
        views=views,
        differing=claims[claims["verdict"] == DIFFERS].to_dict("records"),
        commands=commands_for_untested(population, claims),
        profiles=profiles(population),
        head_headings=["head", "roles", *HEAD_COLUMNS.values()],
        rules=rules,
        downloads={
            name: base64.b64encode(as_csv(table)).decode()
            for name, table in tables.items()
            if len(table) <= MOST_DOWNLOAD_ROWS
        },
        figures={name: json.loads(figure.to_json()) for name, figure in content.figures.items()},
        colours=plot.RULE_COLOURS,
        plotly=get_plotlyjs(),
        version=_version(),
    )
