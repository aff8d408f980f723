"""What all figures share: colours, labels, the last step that lays them out, and saving."""

import asyncio
import html
import importlib.util
import itertools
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
from dyckinterp.plot import layout
from dyckinterp.stats.frames import names_its_task, parts_of, pooling, rules_of
from dyckinterp.twins.factors import spell

# Okabe and Ito's colour-blind-safe palette, and for what is not a rule, Paul Tol's.
RULE_COLOURS = dict(zip(as_task().labels, ("#E69F00", "#0072B2", "#CC79A7", "#009E73", "#999999"), strict=True))
_MORE_RULE_COLOURS = ("#D55E00", "#56B4E9", "#332288", "#999933", "#882255")
SERIES = ("#332288", "#88CCEE", "#882255", "#999933", "#44AA99", "#CC6677")
INK, GREY = "#333333", "#888888"
OOD_SCALE = {"colorscale": "Viridis", "cmin": 0, "cmax": 1, "colorbar": {"title": {"text": "OOD accuracy"}}}
_AXIS = {"gridcolor": "#EBF0F8", "zerolinecolor": "#EBF0F8", "automargin": True, "ticks": ""}
# Plotly's own templates are slow to copy, and would add to every figure in a report.
_TEMPLATE = {
    "layout": {
        "font": {"family": "Helvetica, Arial, sans-serif", "color": INK},
        "colorway": SERIES,
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "hoverlabel": {"align": "left"},
        "annotationdefaults": {"arrowhead": 0},
    },
    "data": {"bar": [{"marker": {"line": {"color": "white", "width": 0.5}}}]},
}


def require_result(table: Any, columns: Iterable[str], source: str) -> None:
    """Refuses all but the table of one call, with these columns. `source` ends the message."""
    has_columns = isinstance(table, pd.DataFrame) and set(columns) <= set(table)
    if not has_columns or ("name" in table and table["name"].nunique() > 1):
        raise BadValue(f"this figure needs the table that {source}.")


def text(value: Any) -> str:
    """Plotly reads labels as HTML with templates, so users' text is escaped."""
    return html.escape(spell(value) if isinstance(value, float) else str(value), quote=False).replace("%{", "%&#123;")


def sentence(clause: str) -> str:
    return clause and text(f"{clause[0].upper()}{clause[1:]}.")


def colours_of(rules: Iterable[str]) -> dict[str, str]:
    """For each label. Rules take their colours in their order."""
    palette = itertools.cycle([*list(RULE_COLOURS.values())[:3], *_MORE_RULE_COLOURS])
    return dict(zip(rules, palette, strict=False)) | {label: RULE_COLOURS[label] for label in (MIXED, UNCONVERGED)}


def rule_colours(table: pd.DataFrame) -> dict[str, str]:
    """For each label of the table's task."""
    return colours_of(rules_of(table))


def ood_title(table: pd.DataFrame) -> str:
    """It names rules only for a task whose labels go by OOD accuracy."""
    levels = parts_of(table).labelling.levels if names_its_task(table) else None
    return f"OOD accuracy (0 {levels.low}, 1 {levels.high})" if levels else "OOD accuracy"


def names_of(table: pd.DataFrame) -> pd.Series:
    return (
        table["name"].map(text) if "name" in table else pd.Series([f"row {i}" for i in table.index], table.index, str)
    )


def pooled_over(table: pd.DataFrame, *apart: str) -> str:
    """A sentence for the subtitle, if twins that differ in more than their seeds are drawn together."""
    return sentence(pooling(table, apart))


def error_bars(rows: pd.DataFrame, value: str, low: str = "low", high: str = "high") -> dict[str, object]:
    lengths = {"array": rows[high] - rows[value], "arrayminus": rows[value] - rows[low]}
    return {**lengths, "color": INK, "thickness": 1, "width": 0}


def finish(figure: go.Figure, title: str, *remarks: str) -> go.Figure:
    """The last step of every figure that `layout.panels` began. The remarks make its subtitle."""
    subtitle = " ".join(remark.strip() for remark in remarks if remark)
    figure.layout.title = {"text": title, "subtitle": {"text": subtitle}}
    layout.lay_out(figure, layout.USUAL_WIDTH)
    figure.layout.template = _TEMPLATE
    return figure


def nothing(title: str, why: str) -> go.Figure:
    """A figure that says why there is nothing to draw."""
    figure = layout.panels([30], headings=[why]).update_xaxes(visible=False).update_yaxes(visible=False)
    return finish(figure, title)


def is_empty(figure: go.Figure) -> bool:
    """Whether a figure only says why there is nothing to draw."""
    return not figure.data


def save(figure: go.Figure, path: PathLike, width: int | None = None) -> Path:
    """Write a figure as .svg, .png or .pdf. This needs the `images` extra, and Chrome or Chromium.

    The ending of `path` picks the format, and the path is returned. `width` is in pixels, and one column of a paper has
    325. The default is the figure's own width, or else 1,000. A figure that was laid out for another width is
    passed through `fit` first.
    """
    path = as_path(path)
    kind = checks.one_of("the image format", path.suffix.lower().lstrip("."), ("svg", "png", "pdf"))
    if importlib.util.find_spec("kaleido") is None:
        raise OSError('saving images needs kaleido: run `pip install -e ".[images]"` in the checkout.')
    import kaleido

    width = checks.whole("width", (figure.layout.width or 1000) if width is None else width, 1, 100_000)
    if width < (layout.laid_out_for(figure) or 0) or figure.layout.width not in (None, width):
        figure = layout.fit(figure, max(width, layout.LEAST_WIDTH))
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
