"""A few plain figures of forks and of stored analyses, which only the report draws."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from dyckinterp.plot.layout import panels
from dyckinterp.plot.style import error_bars, finish, text


class Strip(NamedTuple):
    """One row of a figure."""

    title: str
    shares: pd.Series  # by the twins' names
    colour: str


def strips(title: str, axis: str, rows: Sequence[Strip]) -> go.Figure:
    """A point for each twin in each row. The points of a row are spread out, so that equal shares all show."""
    figure = panels([20 + 34 * len(rows)])
    for place, row in enumerate(rows):
        figure.add_scatter(
            x=row.shares,
            y=place + np.linspace(-0.3, 0.3, len(row.shares) + 2)[1:-1],
            mode="markers",
            marker={"color": row.colour, "size": 7, "opacity": 0.7},
            hovertext=row.shares.index.map(text),
            hovertemplate="%{hovertext}<br>%{x:.1%}<extra></extra>",
            showlegend=False,
        )
    names = {"tickvals": list(range(len(rows))), "ticktext": [text(row.title) for row in rows]}
    figure.update_yaxes(**names, range=[len(rows) - 0.5, -0.5], zeroline=False)
    figure.update_xaxes(title=axis, range=[-0.02, 1.02], tickformat=".0%", dtick=0.2)
    return finish(figure, title, "Each point is a twin.")


def bars(title: str, axis: str, rows: pd.DataFrame) -> go.Figure:
    """A bar for each row, which has a `title`, a `colour`, and a `share` from `low` to `high`."""
    figure = panels([10 + 24 * len(rows)])
    places = {"x": rows["share"], "y": rows["title"].map(text), "error_x": error_bars(rows, "share")}
    figure.add_bar(**places, orientation="h", marker_color=rows["colour"], showlegend=False, name="")
    figure.update_xaxes(title=axis, range=[0, 1.02], tickformat=".0%", dtick=0.2)
    figure.update_yaxes(type="category", autorange="reversed")
    return finish(figure, title, "Lines are 95% intervals. A bar without one has too few parents.")


def without_errors(shares: Mapping[tuple[str, str], pd.Series], colours: Mapping[str, str]) -> go.Figure:
    """For each label and sort of twin, a line through the share that is without error up to each length."""
    figure = panels([240])
    dashes = dict(zip(dict.fromkeys(sort for _, sort in shares), cycle(("solid", "dash", "dot")), strict=False))
    for (label, sort), share in shares.items():
        line = {"color": colours[label], "dash": dashes[sort], "shape": "hv"}
        figure.add_scatter(x=share.index, y=share, name=text(f"{label} {sort}"), mode="lines", line=line)
    figure.update_xaxes(title="Length of the strings", tickformat="d")
    figure.update_yaxes(title="Twins without an error", range=[-0.04, 1.04], tickformat=".0%")
    return finish(figure, "Twins that follow their rule on every string up to a length")
