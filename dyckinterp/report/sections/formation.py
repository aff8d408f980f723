"""When each circuit formed, from what `analyze(at=...)` stored."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from dyckinterp import checks, plot, stats
from dyckinterp.population import stored
from dyckinterp.report.blocks import Aside, Figure, Folded, Section
from dyckinterp.report.run import Run
from dyckinterp.report.tables import Table, column, estimates, table
from dyckinterp.report.wording import count_of, joined, median_of, out_of, prose
from dyckinterp.stats import frames
from dyckinterp.stats.timelines import CARRIED_GAP, TITLES

CIRCUITS = {"counting_circuit": "counting", "first_symbol_circuit": "FIRST-SYMBOL"}
ORDERS = {-1: "counting comes first", 1: "FIRST-SYMBOL comes first", 0: "both appear at one analysed point"}
MOST_LOSSES = 4  # among the findings


def section(run: Run) -> Section | None:
    followed = run.good.loc[[bool(stored.points_in(run.stored[name])) for name in run.good["name"]]]
    if not run.is_ours or followed.empty:
        return None
    timeline = stats.formation(run.select(followed))
    if "id_acc" not in timeline:  # nothing is stored for LSTMs on a task that has no localization
        return None
    circuits = [name for name in CIRCUITS if name in timeline]
    values = [name for name in (*(circuits or ["head_effect"]), "id_acc", "ood_acc") if name in timeline]
    by = run.settings
    title = "When did each circuit form?" if circuits else "When did the heads begin to matter?"
    result = Section("formation", "Formation", title, tables={"formation": timeline})

    labels = {name: TITLES[name] for name in values}
    figure = plot.training_curves(timeline, value=values, by=by or None, labels=labels, title=title)
    result.add(Figure("formation", figure, _definitions(circuits)))
    if len(followed) < len(run.good):
        result.add(f"Only {len(followed):,} of the {len(run.good):,} converged twins were analysed over training.")
    if circuits:
        onsets = {name: _onsets(followed, timeline, name) for name in circuits}
        result.add(
            prose(
                "A circuit has *formed* at the first analysed point at which the twin has it, and *lasts* if the twin "
                "has it at the last point. It may have formed at any time after the point before."
            ),
            *(run.summary(name, twins, by, partial(_onset_cells, CIRCUITS[name])) for name, twins in onsets.items()),
        )
        if len(onsets) == len(CIRCUITS) and len(both := _with_order(onsets)):
            result.find(_order(both))
            result.add(
                "This is the order in the twins that form both. It depends on the two definitions, since a twin may "
                "count roughly for a long time before its ID accuracy reaches 0.99.",
                run.summary("order", both, by, _order_cells),
            )
        result.find(*_losses(run, onsets, by))
    result.add(
        Folded("The means at each point", _means_table(run, timeline, by, values)),
        Aside("Twins that had not converged at the end of training are left out."),
    )
    return result


def _definitions(circuits: list[str]) -> str:
    if not circuits:
        return "What rests on one head is the most that a twin loses when one head's output is replaced by its mean."
    return prose(
        "A twin has a *counting circuit* if some of its heads keep its ID accuracy at 0.99 without the others. It has "
        "a *FIRST-SYMBOL circuit* if some heads make it reject OOD strings that begin with `)` more often than those "
        "that begin with `(`, by over {:.0%} of the strings. Those two lines are shares of the twins.",
        CARRIED_GAP,
    )


def _onsets(twins: pd.DataFrame, timeline: pd.DataFrame, circuit: str) -> pd.DataFrame:
    """The twins in which this circuit can be sought, with its `first` point and its lasting `onset`."""
    found = stats.onset(timeline.dropna(subset=circuit), circuit, above=0.5)
    return twins.merge(found[["name", "first", "onset"]], on="name")


def _with_order(onsets: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """The twins that ever have both circuits, with the `order` in which those formed."""
    counting, heuristic = (onsets[name].dropna(subset="first") for name in CIRCUITS)
    both = counting.merge(heuristic[["name", "first"]], on="name", suffixes=("", "_heuristic"))
    return both.assign(order=np.sign(both["first"] - both["first_heuristic"]).map(ORDERS))


def _order(both: pd.DataFrame) -> str:
    parts = joined(f"{order} in {count}" for order, count in both["order"].value_counts().items())
    return f"Of the {checks.count(len(both), 'twin')} in which both circuits form, {parts}."


def _order_cells(twins: pd.DataFrame) -> dict[str, str]:
    return {order: count_of(twins, twins["order"] == order) for order in ORDERS.values()}


def _losses(run: Run, onsets: dict[str, pd.DataFrame], by: list[str]) -> Iterator[str]:
    """Only for a circuit that some twin loses."""
    for name, twins in onsets.items():
        formed = twins[twins["first"].notna()]
        groups = list(frames.groups_of(formed, by)) if formed["onset"].isna().any() else []
        for keys, group in groups if len(groups) <= MOST_LOSSES else [({}, formed)]:
            lost = out_of(group["onset"].isna())
            yield f"Once formed, the {CIRCUITS[name]} circuit is lost in {lost} {run.twins_with(keys)}."


def _onset_cells(circuit: str, twins: pd.DataFrame) -> dict[str, str]:
    return {
        f"twins in which the {circuit} circuit forms": count_of(twins, twins["first"].notna()),
        "median point at which it forms": median_of(twins["first"]),
        "twins in which it lasts": count_of(twins, twins["onset"].notna()),
    }


def _means_table(run: Run, timeline: pd.DataFrame, by: list[str], values: list[str]) -> Table:
    means = {name: stats.means(timeline, [*by, "examples"], name) for name in values}
    keys = means[values[0]]
    parts = [estimates(TITLES[name], each, "mean") for name, each in means.items()]
    point = column("examples", keys["examples"]), column("twins", means["id_acc"]["n"])
    return table("timeline", *run.factor_columns(keys, by), *point, *parts)
