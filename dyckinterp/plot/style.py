"""What all figures share: colours, layout, labels, and saving."""

import asyncio
import html
import importlib.util
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.files import PathLike, as_path, write_whole
from dyckinterp.language.labels import MIXED, UNCONVERGED
from dyckinterp.language.task import as_task
from dyckinterp.stats.frames import parts_of, pooling, rules_of
from dyckinterp.twins.factors import spell

# Okabe and Ito's colour-blind-safe palette, and for what is not a rule, Paul Tol's.
RULE_COLOURS = dict(zip(as_task().labels, ("#E69F00", "#0072B2", "#CC79A7", "#009E73", "#999999"), strict=True))
_MORE_RULE_COLOURS = ("#D55E00", "#56B4E9", "#332288", "#999933", "#882255")
SERIES = ("#332288", "#88CCEE", "#882255", "#999933", "#44AA99", "#CC6677")
INK = "#333333"
OOD_SCALE = {
    "colorscale": "Viridis",
    "cmin": 0,
    "cmax": 1,
    "colorbar": {"title": {"text": "OOD<br>accuracy"}, "thickness": 14},
}


def require_result(table: Any, columns: Iterable[str], source: str) -> None:
    """Refuses all but the table of one call, with these columns. `source` ends the message."""
    has_columns = isinstance(table, pd.DataFrame) and set(columns) <= set(table)
    if not has_columns or ("name" in table and table["name"].nunique() > 1):
        raise BadValue(f"this figure needs the table that {source}.")


def text(value: Any) -> str:
    """Plotly reads labels as HTML with templates, so users' text is escaped."""
    return html.escape(spell(value) if isinstance(value, float) else str(value), quote=False).replace("%{", "%&#123;")


def rule_colours(table: pd.DataFrame) -> dict[str, str]:
    """For each label of the table's task. Rules take their colours in their order."""
    palette = [*list(RULE_COLOURS.values())[:3], *_MORE_RULE_COLOURS]
    no_rule = {label: RULE_COLOURS[label] for label in (MIXED, UNCONVERGED)}
    return dict(zip(rules_of(table), palette, strict=False)) | no_rule


def ood_title(table: pd.DataFrame) -> str:
    """It names rules only for a task whose labels go by OOD accuracy."""
    levels = parts_of(table).labelling.levels
    return f"OOD accuracy (0 {levels.low}, 1 {levels.high})" if levels else "OOD accuracy"


def names_of(table: pd.DataFrame) -> pd.Series:
    return (
        table["name"].map(text) if "name" in table else pd.Series([f"row {i}" for i in table.index], table.index, str)
    )


def by_depth(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The twins of each depth of each architecture, in order, under a heading."""
    panels = {}
    is_lstm = table.get("arch", pd.Series("", table.index)) == "lstm"
    for (lstm, layers), panel in table.groupby([is_lstm, "n_layers"]):
        depth = f"{text(layers)} layer" if layers == 1 else f"{text(layers)} layers"
        panels[f"LSTM, {depth}" if lstm else depth] = panel
    return panels


def pooled_over(table: pd.DataFrame, *apart: str) -> str:
    """A sentence for the subtitle, if twins that differ in more than their seeds are drawn together."""
    note = pooling(table, apart)
    return note and f"P{note[1:]}."


def error_bars(rows: pd.DataFrame, value: str, low: str = "low", high: str = "high") -> dict[str, object]:
    lengths = {"array": rows[high] - rows[value], "arrayminus": rows[value] - rows[low]}
    return {**lengths, "color": INK, "thickness": 1, "width": 0}


def finish(figure: go.Figure, title: str, left_out: int = 0, height: int = 420, remark: str = "") -> go.Figure:
    omitted = f"{checks.count(left_out, 'twin')} left out as unconverged or unfinished." if left_out else ""
    subtitle = f"{remark.strip()} {omitted}".strip()
    figure.update_layout(
        template="plotly_white",
        title={
            "text": title,
            "subtitle": {"text": subtitle, "font": {"size": 12}},
            "x": 0.01,
            "y": 1,
            "yanchor": "top",
            "pad": {"t": 22},
            "font": {"size": 16},
        },
        font={"family": "system-ui, Helvetica, Arial, sans-serif", "size": 13, "color": INK},
        height=height,
        margin={"l": 70, "r": 20, "t": 95 if subtitle else 75, "b": 55},
    )
    return figure.update_annotations(font_size=13)


def nothing(title: str, why: str) -> go.Figure:
    """A figure that says why there is nothing to draw."""
    figure = go.Figure().add_annotation(text=why, showarrow=False, xref="paper", yref="paper", x=0.5, y=0.5)
    return finish(figure, title, height=180).update_xaxes(visible=False).update_yaxes(visible=False)


def save(figure: go.Figure, path: PathLike, width: int = 1000) -> Path:
    """Write a figure as .svg, .png or .pdf. This needs the `images` extra, and Chrome or Chromium.

    The ending of `path` picks the format, and the path is returned. `width` is in pixels.
    """
    path = as_path(path)
    kind = checks.one_of("the image format", path.suffix.lower().lstrip("."), ("svg", "png", "pdf"))
    if importlib.util.find_spec("kaleido") is None:
        raise OSError('saving images needs kaleido: run `pip install -e ".[images]"` in the checkout.')
    import kaleido

    options = {
        "format": kind,
        "width": width,
        "height": figure.layout.height or 450,
        "scale": 2 if kind == "png" else 1,
    }
    try:
        # In a thread, which has no event loop even in Jupyter. MathJax would be fetched from the network.
        with ThreadPoolExecutor(1) as thread:
            image = thread.submit(
                asyncio.run, kaleido.calc_fig(figure, opts=options, kopts={"mathjax": False})
            ).result()
    except Exception as error:  # kaleido's own errors share no base class
        raise OSError(
            f"cannot draw {path}, which needs Chrome or Chromium: {type(error).__name__}: {error!s:.200}"
        ) from error
    write_whole(path, image)
    return path
