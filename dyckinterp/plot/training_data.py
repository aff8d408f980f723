"""Figures of what training strings do: the flips of one twin, and the effect of each kind on a population."""

import pandas as pd
import plotly.graph_objects as go

from dyckinterp import checks, stats
from dyckinterp.errors import BadValue
from dyckinterp.plot import groups
from dyckinterp.plot.layout import panels, within
from dyckinterp.plot.style import GREY, INK, SERIES, error_bars, finish, ood_title, rule_colours, text
from dyckinterp.population.flips import COLUMNS
from dyckinterp.population.flips import flips as find_flips
from dyckinterp.population.twin import Twin
from dyckinterp.stats.frames import Twins, factors_of
from dyckinterp.training.flip_search import ONE_EXAMPLE, TESTED, VERDICTS

MOST_LABELS = 6  # flips that have their string written beside them
LINE = 0.07  # the height of such a string, in OOD accuracy
_VERDICT_COLOURS = dict(zip(VERDICTS, ("#D55E00", SERIES[0], SERIES[4], "#BBBBBB", "#777777"), strict=True))


def flips(twin: Twin, found: pd.DataFrame | None = None) -> go.Figure:
    """A twin's OOD accuracy over training, with an arrow for each flip.

    `found` is its table from `di.flips`, or one from `pop.map(di.flips)`. The default is to find them now.
    """
    if not isinstance(twin, Twin):
        raise BadValue(f"plot.flips draws the history of a Twin, such as pop[name], and not a {type(twin).__name__}.")
    found = find_flips(twin) if found is None else found
    if not isinstance(found, pd.DataFrame) or not (found.empty or set(COLUMNS) <= set(found)):
        raise BadValue("the second argument must be the table that di.flips gives.")
    found = found[found["name"] == twin.name] if "name" in found else found
    found, history = found.reindex(columns=list(COLUMNS)), twin.history
    figure = panels([380])
    line = {"color": INK, "width": 1, "shape": "hv"}  # a slope would pass through accuracies that are not on record
    figure.add_scatter(x=history["examples"], y=history["ood_acc"], mode="lines", line=line, name="at evaluations")
    for verdict, colour in _VERDICT_COLOURS.items():
        if len(rows := found[found["verdict"] == verdict]):
            figure.add_trace(_arrows(rows, verdict, colour))
    caused = found[found["verdict"] == ONE_EXAMPLE]
    largest = caused.iloc[(-abs(caused["ood_after"] - caused["ood_before"])).argsort()[:MOST_LABELS]]
    # Each string has a line of its own above the curve. The earliest is highest, so that few pointers cross a string.
    for index, row in enumerate(largest.sort_values("example", ascending=False).itertuples()):
        side = "right" if row.until > 0.5 * history["examples"].max() else "left"
        place = {
            "ayref": "y",
            "ay": 1.05 + LINE * index,
            "ax": 0,
            "xanchor": side,
            "y": max(row.ood_before, row.ood_after),
            **within(0.5),
        }
        figure.add_annotation(x=row.until, text=text(row.string), arrowwidth=0.5, arrowcolor="#999999", **place)
    figure.update_xaxes(title="Examples seen")
    span = [-0.05, 1.05 + LINE * len(largest)]
    figure.update_yaxes(title=ood_title(history), range=span, tickvals=[0, 0.25, 0.5, 0.75, 1])
    tested = found["verdict"].isin(TESTED).sum()
    remark = f"It has {checks.count(len(found), 'flip')}."
    if forked_at := twin.row.get("forked_at"):
        figure.add_vrect(0, forked_at, fillcolor=GREY, opacity=0.15, line_width=0)
        remark = f"From its fork at {forked_at:,} examples on, it has {checks.count(len(found), 'flip')}."
        remark += " The shaded part is its parent's past."
    remark += f" One example causes {len(caused)} of the {tested} tested." if tested else ""
    return finish(figure, f"Flips of {text(twin.name)}", remark)


def _arrows(rows: pd.DataFrame, verdict: str, colour: str) -> go.Scatter:
    """Each is a bar that ends in a triangle where the flip does."""
    change = rows["ood_after"] - rows["ood_before"]
    hover = [
        f"{text(row.string)} at {row.example:,}, with a loss of {row.loss:.2f}<br>"
        f"OOD {row.ood_before:.2f} to {row.ood_after:.2f}"
        + ("" if pd.isna(row.ood_without) else f", and {row.ood_without:.2f} without it")
        for row in rows.itertuples()
    ]
    bars = {"array": (-change).clip(lower=0), "arrayminus": change.clip(lower=0), "width": 0, "color": colour}
    symbols = ["triangle-up" if each > 0 else "triangle-down" for each in change]
    marker = {"color": colour, "symbol": symbols, "size": 10}
    style = {"mode": "markers", "marker": marker, "error_y": bars, "hovertext": hover, "hoverinfo": "text"}
    return go.Scatter(x=rows["until"], y=rows["ood_after"], name=verdict, **style)


def data_effects(effects: Twins) -> go.Figure:
    """The change in each rule's share that each kind of string brings, with 95% intervals.

    `effects` is the table from `di.data_effects` or `stats.mix_effects`, or a Population with mixed and unmixed twins.
    Each label that any twin has gets a panel.
    """
    table = effects if isinstance(effects, pd.DataFrame) and "change" in effects else stats.mix_effects(effects)
    table, name = table.reset_index(drop=True), "kind" if "kind" in table else "mix"
    names = table[name].map(text)
    if factors := [factor for factor in factors_of(table) if factor != "mix"]:
        names += ", " + groups.settings_of(table, factors).astype(str)
    table, colours = table.assign(row=names.str.removesuffix(", ")), rule_colours(table)
    taken = set(table.loc[(table["unmixed"] > 0) | (table["mixed"] > 0), "rule"])
    rules = [rule for rule in colours if rule in taken] or list(table["rule"].unique())
    figure = panels([10 + 28 * names.nunique()], max(len(rules), 1), list(map(text, rules)), share_y=True, narrowest=80)
    for column, rule in enumerate(rules, 1):
        rows = table[table["rule"] == rule]
        hover = [f"from {row.unmixed:.0%} to {row.mixed:.0%} of {row.n} twins" for row in rows.itertuples()]
        style = {"mode": "markers", "marker": {"color": colours[rule], "size": 8}, "showlegend": False}
        style |= {"error_x": error_bars(rows, "change"), "hovertext": hover, "name": text(rule)}
        figure.add_scatter(x=rows["change"], y=rows["row"], row=1, col=column, **style)
    figure.update_xaxes(title="Change in share", range=[-1.1, 1.1], zerolinecolor="#999999")
    figure.update_yaxes(type="category", autorange="reversed")
    remark = "Against twins of the same seeds on the unmixed data. Bars are 95% intervals, each for its own change."
    return finish(figure, "Which strings pick the rule?", remark)
