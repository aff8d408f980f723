"""Heatmaps of every twin's OOD accuracy over training, from a Population or a timeline."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from dyckinterp import checks
from dyckinterp.plot import groups, style
from dyckinterp.plot.curves import MOST_POINTS, NO_HISTORY, has_timeline, last_rows, thinned
from dyckinterp.plot.layout import panels
from dyckinterp.stats import frames
from dyckinterp.stats.frames import Twins
from dyckinterp.stats.timelines import timeline_of


def heatmap_by_depth(twins: Twins) -> go.Figure:
    """Figure 6: OOD accuracy by twin and examples seen, with a panel for each number of layers.

    A cell is blank where the twin's ID accuracy is too low to count as converged.
    """
    return _heatmap(twins, "n_layers", "Every twin over training, by layers")


def heatmap_by_weight_decay(twins: Twins) -> go.Figure:
    """Figure 7: as `heatmap_by_depth`, with a panel for each weight decay, and LSTMs apart."""
    return _heatmap(twins, "weight_decay", "Every twin over training, by weight decay")


def _heatmap(twins: Twins, by: str, title: str) -> go.Figure:
    if not has_timeline(twins):
        return style.nothing(title, NO_HISTORY)
    timeline = timeline_of(twins, "id_acc", "ood_acc")
    if by not in timeline:
        return style.nothing(title, f"These twins have no {frames.title_of(by)}.")
    table, threshold = last_rows(timeline).sort_values("ood_acc", kind="stable"), frames.converged_at(timeline)
    cells = timeline[["name", "examples"]].assign(shown=timeline["ood_acc"].where(timeline["id_acc"] >= threshold))
    curves, ever_right = dict(list(cells.groupby("name", sort=False))), cells.dropna()["name"].unique()
    parts = {key: part for key, part in groups.panels_of(table, [by]).items() if part["name"].isin(ever_right).any()}
    if not parts:
        return style.nothing(title, f"No twin has reached an ID accuracy of {threshold:g}.")

    height = int(np.clip(14 * max(map(len, parts.values())), 120, 300))
    figure = panels([height], len(parts), list(parts), share_y=True, narrowest=90)
    for column, part in enumerate(parts.values(), 1):
        figure.add_trace(_panel({name: curves[name] for name in part["name"]}), row=1, col=column)
    figure.update_xaxes(title="Examples seen", showgrid=False, matches="x")
    figure.update_yaxes(showticklabels=False, showgrid=False, type="category", matches=None)
    figure.update_yaxes(title="Twins, by final OOD accuracy", col=1).update_layout(coloraxis=style.OOD_SCALE)
    remark = f"Blank where ID accuracy is below {threshold:g}."
    if left_out := len(table) - sum(map(len, parts.values())):
        remark += f" Panels that would be all blank are left out, with {checks.count(left_out, 'twin')}."
    return style.finish(figure, title, remark, style.pooled_over(table, by))


def _panel(curves: dict[str, pd.DataFrame]) -> go.Heatmap:
    """Twins may be evaluated on different schedules. A cell has the latest evaluation, and its hover says which."""
    points = np.unique(np.concatenate([curve["examples"] for curve in curves.values()]))
    points = points[thinned(len(points), MOST_POINTS)]
    values, taken_at = [], []
    for curve in curves.values():
        examples = curve["examples"].to_numpy()
        latest = np.searchsorted(examples, points, side="right") - 1
        is_within = (latest >= 0) & (points <= examples[-1])
        values.append(np.where(is_within, curve["shown"].to_numpy(np.float32)[latest], np.nan))
        taken_at.append(np.where(is_within, examples[latest], points))
    is_one_schedule = (np.stack(taken_at) == points).all()
    return go.Heatmap(
        z=np.stack(values),
        x=points,
        y=list(map(style.text, curves)),
        customdata=None if is_one_schedule else np.stack(taken_at),
        coloraxis="coloraxis",
        hoverongaps=False,
        hovertemplate="%{y}<br>OOD %{z:.3f} at %{" + ("x" if is_one_schedule else "customdata") + ":,}<extra></extra>",
    )
