"""Figures of related twins: forks of one, and two that are compared."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from dyckinterp import stats
from dyckinterp.plot.style import INK, RULE_COLOURS, SERIES, finish, text
from dyckinterp.stats.forks import CONDITIONS
from dyckinterp.stats.frames import Twins, groups_of

MOST_PANELS = 12


def fate(twins: Twins) -> go.Figure:
    """By fork point: the share of forks that end under each rule, and their OOD accuracy, with 95% intervals.

    Args:
        twins: A Population with forks, or the result of `stats.fate`.

    Returns:
        A plotly Figure, with a row of panels for each parent and condition, and at most 12 rows.
    """
    table = twins if isinstance(twins, pd.DataFrame) and "decided_at" in twins else stats.fate(twins)
    panels = list(groups_of(table, ["parent", *(column for column in CONDITIONS if column in table)]))
    remark = "Bars are 95% intervals. The band is one standard deviation on either side of the mean."
    if len(panels) > MOST_PANELS:
        remark += f" Of {len(panels)} sets of forks, these {MOST_PANELS} have the most points."
        panels = sorted(panels, key=lambda panel: -panel[1]["forked_at"].nunique())[:MOST_PANELS]
    headings = [heading for keys, rows in panels for heading in (_heading(keys), _verdict(rows))]
    figure = make_subplots(len(panels), 2, subplot_titles=headings, vertical_spacing=0.34 / len(panels))
    for row, (_, rows) in enumerate(panels, 1):
        _draw_shares(figure, rows, row)
        _draw_spread(figure, rows.drop_duplicates("forked_at"), row)
    figure.update_xaxes(title="Examples before the fork", type="category")
    figure.update_yaxes(title="Share of forks", range=[0, 1.05], col=1)
    figure.update_yaxes(title="Final OOD accuracy", range=[-0.05, 1.05], col=2)
    return finish(figure, "When is the rule decided?", height=130 + 310 * len(panels), remark=remark)


def _heading(keys: dict[str, object]) -> str:
    conditions = [
        f"{key.replace('_', ' ')} {text(value)}" for key, value in keys.items() if key != "parent" and pd.notna(value)
    ]
    return ", ".join([text(keys["parent"]), *conditions])


def _verdict(rows: pd.DataFrame) -> str:
    if pd.notna(at := rows["decided_at"].iloc[0]):
        return f"All forks agree from {at:,} on"
    if "never settled" in rows["note"].iloc[0]:
        return f"Never settled, up to {rows['forked_at'].max():,}"
    return "Too few forks to tell"


def _bars(rows: pd.DataFrame, value: str, low: str, high: str) -> dict[str, object]:
    return {
        "array": rows[high] - rows[value],
        "arrayminus": rows[value] - rows[low],
        "color": INK,
        "thickness": 1,
        "width": 0,
    }


def _draw_shares(figure: go.Figure, rows: pd.DataFrame, row: int) -> None:
    for rule, colour in RULE_COLOURS.items():
        if (part := rows[rows["rule"] == rule])["count"].any():
            figure.add_bar(
                x=part["forked_at"].map("{:,}".format),
                y=part["share"],
                error_y=_bars(part, "share", "low", "high"),
                hovertext=[f"{count} of {n} forks" for count, n in zip(part["count"], part["n"], strict=True)],
                marker_color=colour,
                name=rule,
                legendgroup=rule,
                showlegend=all(trace.name != rule for trace in figure.data),
                row=row,
                col=1,
            )


def _draw_spread(figure: go.Figure, points: pd.DataFrame, row: int) -> None:
    shared = {"x": points["forked_at"].map("{:,}".format), "showlegend": False, "row": row, "col": 2}
    for sign, fill in ((-1, None), (1, "tonexty")):
        edge = np.clip(points["ood_mean"] + sign * points["ood_sd"], 0, 1)
        band = {"fill": fill, "fillcolor": "rgba(51, 34, 136, 0.15)", "line_width": 0, "hoverinfo": "skip"}
        figure.add_scatter(y=edge, mode="lines", **band, **shared)
    bars = _bars(points, "ood_mean", "ood_mean_low", "ood_mean_high")
    figure.add_scatter(
        y=points["ood_mean"], error_y=bars, mode="lines+markers", line_color=SERIES[0], name="mean", **shared
    )


def _result_of(table: pd.DataFrame, maker: str, *columns: str) -> None:
    if (
        not isinstance(table, pd.DataFrame)
        or not set(columns) <= set(table)
        or ("name" in table and table["name"].nunique() > 1)
    ):
        raise ValueError(f"this figure needs the table that di.{maker}(a, b) returns.")


def barrier(line: pd.DataFrame) -> go.Figure:
    """Accuracy and loss along the line between two twins.

    Args:
        line: The result of `barrier`.

    Returns:
        A plotly Figure.
    """
    _result_of(line, "barrier", "share", "loss", "excess")
    figure = make_subplots(cols=2, horizontal_spacing=0.12)
    for column, colour in zip(line.filter(regex="_acc$"), SERIES[::2], strict=False):
        name = f"{text(column.removesuffix('_acc').upper())} accuracy"
        figure.add_scatter(x=line["share"], y=line[column], name=name, line_color=colour, row=1, col=1)
    figure.add_scatter(x=line["share"], y=line["loss"], name="ID loss", line_color=INK, row=1, col=2)
    figure.update_xaxes(title="Share of the way from the first twin to the second")
    figure.update_yaxes(title="Accuracy", range=[-0.05, 1.05], col=1)
    figure.update_yaxes(title="Cross-entropy", range=[-0.005, max(0.1, 1.1 * line["loss"].max())], col=2)
    return finish(figure, "Between two twins", remark=f"The barrier in the loss is {line['excess'].max():.2g}.")


def similarity(pairs: pd.DataFrame) -> go.Figure:
    """Linear CKA between two twins' heads, and between their layers.

    Args:
        pairs: The result of `similarity`.

    Returns:
        A plotly Figure.
    """
    _result_of(pairs, "similarity", "kind", "a", "b", "cka")
    kinds = dict(list(pairs.groupby("kind")))
    figure = make_subplots(
        cols=len(kinds), subplot_titles=[f"{text(kind).capitalize()}s" for kind in kinds], horizontal_spacing=0.15
    )
    for column, rows in enumerate(kinds.values(), 1):
        grid = rows.pivot(index="a", columns="b", values="cka").loc[rows["a"].unique(), rows["b"].unique()]
        figure.add_heatmap(
            z=grid.to_numpy(),
            x=list(map(text, grid.columns)),
            y=list(map(text, grid.index)),
            coloraxis="coloraxis",
            texttemplate="%{z:.2f}" if len(grid) <= 8 else "",
            hovertemplate="%{y} and %{x}: %{z:.3f}<extra></extra>",
            row=1,
            col=column,
        )
    figure.update_xaxes(title="In the second twin").update_yaxes(title="In the first twin", autorange="reversed")
    scale = {"colorscale": "Blues", "cmin": 0, "cmax": 1, "colorbar": {"title": {"text": "CKA"}, "thickness": 14}}
    return finish(figure.update_layout(coloraxis=scale), "Which parts compute the same at END?", height=460)
