"""Figures of twins over training, and of what became of their forks.

Those over training take a Population, or a DataFrame shaped like its history with the grouping column joined on.
"""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from dyckinterp import checks, stats
from dyckinterp.language.labels import CONVERGED_ACCURACY
from dyckinterp.plot.style import INK, OOD_SCALE, by_depth, finish, nothing, pooled_over, rule_colours, text
from dyckinterp.population.population import Population
from dyckinterp.stats.forks import CONDITIONS
from dyckinterp.stats.frames import Twins, groups_of, has_history, history_of, level_in_words

MOST_CURVES, MOST_POINTS = 300, 250
NO_HISTORY = "These twins have no accuracies on record from before their end."
BAR = 0.9  # the width of a fork point's bar, of which the points are 1 apart
_VARIED = {"order": "new order", "nudge": "nudged", "skip": "one skipped"}


def _curves(twins: Twins) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """Each twin's history, and a row a twin with what is known of it."""
    if isinstance(twins, Population) and not has_history(twins):
        return {}, twins.table
    history = history_of(twins)
    about = twins.table if isinstance(twins, Population) else history.drop_duplicates("name", keep="last")
    curves = dict(list(history.groupby("name", sort=False)))
    return curves, about[about["name"].isin(curves)]


def training_curves(twins: Twins) -> go.Figure:
    """Figure 5: OOD accuracy over training, with each twin's points of ID and OOD convergence."""
    title = "OOD accuracy over training"
    curves, table = _curves(twins)
    if not curves:
        return nothing(title, NO_HISTORY)
    remark = pooled_over(table, "n_layers")
    if len(table) > MOST_CURVES:
        remark = f"A random {MOST_CURVES} of the {len(table):,} twins. {remark}"
        table = table.sample(MOST_CURVES, random_state=0).sort_index()
    names = table["name"].tolist()  # a Population knows its points of convergence even if its history is thinned
    shown = twins[names] if isinstance(twins, Population) else pd.concat(curves[name] for name in names)
    points = stats.convergence(shown).set_index("name")
    panels = by_depth(table) if "n_layers" in table else {"": table}
    figure = make_subplots(
        len(panels), subplot_titles=list(panels), shared_xaxes=True, vertical_spacing=0.16 / len(panels)
    )

    traces, rows, named, colours = [], [], set(), rule_colours(table)

    def add(row: int, name: str, **trace: object) -> None:
        traces.append(go.Scatter(name=name, legendgroup=name, showlegend=name not in named, **trace))
        rows.append(row)
        named.add(name)

    for row, panel in enumerate(panels.values(), 1):
        for name, rule in zip(panel["name"], panel.get("rule", ["twin"] * len(panel)), strict=True):
            curve = curves[name].iloc[:: -(1 + (len(curves[name]) - 1) // MOST_POINTS)]  # from the end, which must show
            line = {"color": colours.get(rule, INK), "width": 1.6 if len(panel) < 10 else 1}
            xy = {"x": curve["examples"].to_numpy(), "y": curve["ood_acc"].to_numpy(np.float32)}
            hover = f"{text(name)}<br>OOD %{{y:.3f}} at %{{x:,}}<extra></extra>"
            label = text(rule) if pd.notna(rule) else "twin"
            mode = "lines" if len(curve) > 1 else "markers"
            add(row, label, **xy, mode=mode, line=line, opacity=0.7, hovertemplate=hover)
        for kind, symbol in (("id", "circle-open"), ("ood", "x-thin-open")):
            at = points.loc[panel["name"], f"{kind}_convergence"].dropna()
            heights = [np.interp(x, curves[name]["examples"], curves[name]["ood_acc"]) for name, x in at.items()]
            marker = {"symbol": symbol, "color": INK, "size": 8, "line": {"width": 1.3}}
            places = {"x": at.tolist(), "y": heights, "hovertext": list(map(text, at.index)), "legendrank": 2000}
            if len(at):
                add(row, f"{kind.upper()} convergence", **places, mode="markers", marker=marker)
    figure.add_traces(traces, rows=rows, cols=[1] * len(rows))
    figure.update_yaxes(title="OOD accuracy", range=[-0.06, 1.06]).update_xaxes(title="Examples seen", row=len(panels))
    return finish(figure, title, height=170 + 230 * len(panels), remark=remark)


def heatmap_by_depth(twins: Twins) -> go.Figure:
    """Figure 6: OOD accuracy by twin and examples seen, blank where ID accuracy is below 0.99."""
    return _heatmap(twins, "n_layers", "Every twin over training, by layers")


def heatmap_by_weight_decay(twins: Twins) -> go.Figure:
    """Figure 7: as `heatmap_by_depth`, with a panel for each weight decay, and LSTMs apart."""
    return _heatmap(twins, "weight_decay", "Every twin over training, by weight decay")


def _heatmap(twins: Twins, by: str, title: str) -> go.Figure:
    curves, table = _curves(twins)
    if not curves:
        return nothing(title, NO_HISTORY)
    checks.one_of("the column", by, table.columns)
    columns = np.unique(np.concatenate([curve["examples"] for curve in curves.values()]))
    columns = columns[:: -(1 + (len(columns) - 1) // MOST_POINTS)][::-1]

    def cells(curve: pd.DataFrame) -> np.ndarray:
        """The latest evaluation at each column, since twins may be evaluated on different schedules."""
        latest = np.searchsorted(curve["examples"], columns, side="right") - 1
        shown = curve["ood_acc"].where(curve["id_acc"] >= CONVERGED_ACCURACY).to_numpy(np.float32)
        return np.where((latest >= 0) & (columns <= curve["examples"].iloc[-1]), shown[latest], np.nan)

    table = table.sort_values("ood_acc", kind="stable")
    if by == "n_layers":
        panels = by_depth(table)
    elif "arch" in table and table["arch"].nunique() > 1:
        panels = {
            f"{'LSTM, wd' if is_lstm else 'wd'} {text(decay)}": panel
            for (is_lstm, decay), panel in table.groupby([table["arch"] == "lstm", by])
        }
    else:
        panels = {f"Weight decay {text(decay)}": panel for decay, panel in table.groupby(by)}
    figure = make_subplots(cols=len(panels), subplot_titles=list(panels), horizontal_spacing=0.08 / len(panels))
    for column, panel in enumerate(panels.values(), 1):
        figure.add_heatmap(
            z=np.stack([cells(curves[name]) for name in panel["name"]]),
            x=columns,
            y=panel["name"].map(text).tolist(),
            coloraxis="coloraxis",
            hoverongaps=False,
            hovertemplate="%{y}<br>OOD %{z:.3f} at %{x:,}<extra></extra>",
            row=1,
            col=column,
        )
    figure.update_xaxes(title="Examples seen", showgrid=False, matches="x")  # a blank panel has no range of its own
    figure.update_yaxes(showticklabels=False, showgrid=False, type="category")
    figure.update_yaxes(title="Twins, by final OOD accuracy", col=1).update_layout(coloraxis=OOD_SCALE)
    height = int(np.clip(180 + 14 * max(map(len, panels.values())), 340, 520))
    return finish(
        figure, title, height=height, remark=f"Blank where ID accuracy is below 0.99. {pooled_over(table, by)}"
    )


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
    figure = go.Figure()
    for rule, colour in rule_colours(table).items():
        if len(rows := table[(table["rule"] == rule) & (table["count"] > 0)]):
            figure.add_trace(_bars(rows, rule, colour, rows["parent"].map(own_rules)))
            key = {"mode": "markers", "marker": {"color": colour, "symbol": "square", "size": 12}}  # a bar's is hatched
            figure.add_scatter(x=[None], y=[None], name=text(rule), legendgroup=rule, **key)
    for row, (_, rows) in enumerate(series):
        figure.add_annotation(x=1, xref="paper", xanchor="left", y=row, text=_verdict(rows), showarrow=False)
    headings = [_heading(keys, own_rules[keys["parent"]]) for keys, _ in series]
    figure.update_yaxes(tickvals=list(range(len(series))), ticktext=headings, range=[len(series) - 0.5, -0.5])
    figure.update_xaxes(tickvals=list(range(len(points))), ticktext=[f"{point:,}" for point in points])
    figure.update_xaxes(title="Examples before the fork", range=[-0.5, len(points) - 0.5], showgrid=False)
    figure.update_xaxes(zeroline=False).update_yaxes(automargin=True, showgrid=False, zeroline=False)
    remark = "Each row is a parent, with its own label. Numbers count forks, and hatched ones end under another label."
    finish(figure, "When is the rule decided?", height=220 + 26 * len(series), remark=remark)
    legend = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"}  # beside long names it takes two lines
    return figure.update_layout(barmode="overlay", showlegend=True, legend=legend, margin={"r": 220, "t": 145})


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
    style = {"marker": {"color": colour, "pattern": hatching}, "textfont": {"color": "black", "size": 12}}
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
