"""Figures of twins over training.

They take a Population, or a DataFrame shaped like its history with the grouping column joined on.
"""

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from dyckinterp import checks, stats
from dyckinterp.language.labels import CONVERGED_ACCURACY
from dyckinterp.plot.style import INK, OOD_SCALE, depth_labels, finish, nothing, pooled_over, rule_colours, text
from dyckinterp.population.population import Population
from dyckinterp.stats.frames import Twins, has_history, history_of

MOST_CURVES, MOST_POINTS = 300, 250
NO_HISTORY = "These twins have no accuracies on record from before their end."


def _curves(twins: Twins) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """Each twin's history, and a row a twin with what is known of it."""
    if isinstance(twins, Population) and not has_history(twins):
        return {}, twins.table
    history = history_of(twins)
    about = twins.table if isinstance(twins, Population) else history.drop_duplicates("name", keep="last")
    curves = dict(list(history.groupby("name", sort=False)))
    return curves, about[about["name"].isin(curves)]


def training_curves(twins: Twins) -> go.Figure:
    """Figure 5: OOD accuracy over training, with each twin's points of ID and OOD convergence.

    Args:
        twins: A Population, or a DataFrame shaped like its `history`.

    Returns:
        A plotly Figure.
    """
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
    panels = dict(list(table.groupby(depth_labels(table), observed=True))) if "n_layers" in table else {"": table}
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
            add(
                row,
                text(rule) if pd.notna(rule) else "twin",
                **xy,
                mode="lines" if len(curve) > 1 else "markers",
                line=line,
                opacity=0.7,
                hovertemplate=hover,
            )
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
    """Figure 6: OOD accuracy by twin and examples seen, blank where ID accuracy is below 0.99.

    Args:
        twins: A Population, or a DataFrame shaped like its `history`.

    Returns:
        A plotly Figure.
    """
    return _heatmap(twins, "n_layers", "Every twin over training, by layers")


def heatmap_by_weight_decay(twins: Twins) -> go.Figure:
    """Figure 7: as `heatmap_by_depth`, with a panel for each weight decay, and LSTMs apart.

    Args:
        twins: A Population, or a DataFrame shaped like its `history`.

    Returns:
        A plotly Figure.
    """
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
        panels = dict(list(table.groupby(depth_labels(table), observed=True)))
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
