"""The figure of what became of twins' forks."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go

from dyckinterp import stats
from dyckinterp.plot.layout import panels
from dyckinterp.plot.style import finish, rule_colours, text
from dyckinterp.stats.forks import CONDITIONS
from dyckinterp.stats.frames import Twins, groups_of, level_in_words

BAR = 0.9  # the width of a fork point's bar, of which the points are 1 apart
_HALO = ", ".join(["0 0 3px white"] * 8)  # it sets a count off from dark bars and from hatching
_VARIED = {"order": "new order", "nudge": "nudged", "skip": "one skipped"}


def fate(twins: Twins) -> go.Figure:
    """A bar for each set of forks, divided by the labels that they end under. Those unlike the parent's are hatched.

    Each parent and condition has a row, and each fork point a column. `twins` may be the result of `stats.fate`.
    """
    table = twins if isinstance(twins, pd.DataFrame) and "decided_at" in twins else stats.fate(twins)
    table = table.reset_index(drop=True).reindex(columns=table.columns.union(["parent_rule"], sort=False))
    series = list(groups_of(table, ["parent", *(column for column in CONDITIONS if column in table)]))
    points, own_rules = sorted(set(table["forked_at"])), table.groupby("parent")["parent_rule"].first()
    table["row"] = pd.concat([pd.Series(row, rows.index) for row, (_, rows) in enumerate(series)])
    before = table.groupby(["row", "forked_at"])["share"].cumsum() - table["share"]
    table["base"] = table["forked_at"].map(points.index) + BAR * (before - 0.5)
    figure = panels([26 * len(series)])
    for rule, colour in rule_colours(table).items():
        if len(rows := table[(table["rule"] == rule) & (table["count"] > 0)]):
            figure.add_trace(_bars(rows, rule, colour, rows["parent"].map(own_rules)))
            key = {"mode": "markers", "marker": {"color": colour, "symbol": "square", "size": 12}}  # a bar's is hatched
            figure.add_scatter(x=[None], y=[None], name=text(rule), legendgroup=rule, **key)
    headings = [f"{_heading(keys, own_rules[keys['parent']])}<br><i>{_verdict(rows)}</i>" for keys, rows in series]
    figure.update_yaxes(tickvals=list(range(len(series))), ticktext=headings, range=[len(series) - 0.5, -0.5])
    figure.update_xaxes(tickvals=list(range(len(points))), ticktext=[f"{point:,}" for point in points])
    figure.update_xaxes(title="Examples before the fork", range=[-0.5, len(points) - 0.5], showgrid=False)
    figure.update_xaxes(zeroline=False).update_yaxes(showgrid=False, zeroline=False)
    remark = "Each row is a parent, with its own label. Numbers count forks, and hatched ones end under another label."
    return finish(figure.update_layout(barmode="overlay"), "When is the rule decided?", remark)


def _bars(rows: pd.DataFrame, rule: str, colour: str, own_rules: pd.Series) -> go.Bar:
    shapes = ["/" if pd.notna(own) and own != rule else "" for own in own_rules]
    hatching = {"shape": shapes, "fillmode": "overlay", "fgcolor": "white", "solidity": 0.3, "size": 7}
    hover = [
        f"{row['count']} of {row['n']} forks end as {text(rule)}"
        + ("" if pd.isna(row["low"]) else f": {row['low']:.0%} to {row['high']:.0%}")
        for row in rows.to_dict("records")
    ]
    place = {"orientation": "h", "y": rows["row"], "x": BAR * rows["share"], "base": rows["base"], "width": 0.8}
    counts = {"text": rows["count"].astype(str), "textposition": "inside", "insidetextanchor": "middle", "textangle": 0}
    style = {"marker": {"color": colour, "pattern": hatching}, "textfont": {"color": "black", "shadow": _HALO}}
    legend = {"name": text(rule), "legendgroup": rule, "showlegend": False}
    return go.Bar(hovertext=hover, hoverinfo="text", **legend, **place, **counts, **style)


def _heading(keys: dict[str, Any], own_rule: Any) -> str:
    parent = text(keys["parent"]) + ("" if pd.isna(own_rule) else f" ({text(own_rule)})")
    conditions = [
        _VARIED[value] if key == "varied" else f"{key.replace('_', ' ')} {text(level_in_words(key, value))}"
        for key, value in keys.items()
        if key != "parent" and pd.notna(value)
    ]
    return ", ".join([parent, *conditions])


def _verdict(rows: pd.DataFrame) -> str:
    if pd.notna(at := rows["decided_at"].iloc[0]):
        return f"All forks agree from {at:,} on"
    if "never settled" in rows["note"].iloc[0]:
        return f"Never settled, up to {rows['forked_at'].max():,}"
    return "Too few forks to tell"
