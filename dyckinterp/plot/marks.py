"""The marks on twins' curves that show where they converged."""

from typing import Any

import pandas as pd

from dyckinterp import stats
from dyckinterp.plot.style import INK, text
from dyckinterp.population.population import Population
from dyckinterp.stats import frames
from dyckinterp.stats.frames import Twins

MARKS = {"id": "circle-open", "ood": "x-thin-open"}


def marks_of(twins: Twins, timeline: pd.DataFrame, names: set[str]) -> pd.DataFrame | None:
    """For each point of convergence, the evaluation on record that shows it. Nothing is interpolated.

    A shipped twin knows its points from its whole history, which its thinned one may lack. The mark is then on the
    next evaluation at which the twin is as it converged.
    """
    if "id_acc" not in timeline:
        return None
    if isinstance(twins, Population):
        twins = twins[[name for name in twins.names if name in names]]
        history = twins.history
    else:
        twins = history = timeline[timeline["name"].isin(names)]
    history = history.filter(["name", "examples", "id_acc", "ood_acc", "rule"]).merge(
        stats.convergence(twins), on="name"
    )
    labels = history.get("rule", history["ood_rule"])
    holds = {"id": history["id_acc"] > frames.converged_at(timeline), "ood": labels == history["ood_rule"]}
    marks = []
    for kind in MARKS:
        point = history[f"{kind}_convergence"].astype(float)
        shows_it = (history["examples"] == point) | ((history["examples"] > point) & holds[kind])
        marks.append(history.assign(kind=kind, point=point)[shows_it].drop_duplicates("name"))
    return pd.concat(marks)


def mark_traces(marks: pd.DataFrame) -> list[dict[str, Any]]:
    traces = []
    for kind, rows in marks.groupby("kind"):
        name = f"{kind.upper()} convergence"
        hover = [
            f"{text(row.name)}<br>{name} at {row.point:,.0f}<br>OOD accuracy {row.ood_acc:.3f} at {row.examples:,.0f}"
            for row in rows.itertuples()
        ]
        marker = {"symbol": MARKS[kind], "color": INK, "size": 7, "line": {"width": 1.2}}
        places = {"x": rows["examples"].tolist(), "y": rows["ood_acc"].tolist(), "mode": "markers", "marker": marker}
        traces.append({"name": name, "hovertext": hover, "hoverinfo": "text", "legendrank": 2000, **places})
    return traces


def about_marks(marks: pd.DataFrame | None) -> str:
    if marks is None or (marks["examples"] == marks["point"]).all():
        return ""
    return (
        "These histories are thinned. A curve stays level until its next evaluation on record, and a mark is on the "
        "first one that shows the convergence."
    )
