"""Sums up twins' stored analyses. The report and the docs take their answers from here."""

import pandas as pd

from dyckinterp.errors import BadValue
from dyckinterp.population.timeline import TWIN_COLUMNS
from dyckinterp.programs.string_classes import OOD
from dyckinterp.stats import crossed, frames
from dyckinterp.stats.frames import Columns, Twins
from dyckinterp.training.flip_search import ONE_EXAMPLE, TESTED

GOOD_SWAP = 0.9  # the accuracy from which a subspace counts as carrying the count
FIGURES = ["size", "depth", "faithfulness"]
_RESULTS = ("measure", "count", "n", "n_left_out", "mean", "low", "high", "note", "circuit")


def _joined(twins: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """The twins that have `results`, which go by name. These replace any factor of a user's that is called alike."""
    return twins.drop(columns=results.columns, errors="ignore").join(results, on="name", how="inner")


def with_circuits(twins: pd.DataFrame, edges: pd.DataFrame, layer: int | None = None) -> pd.DataFrame:
    """The twins that have a circuit, with its figures and its `route`.

    That is the kind of edge into the heads of `layer` that has the largest absolute effect in all, or "none". The
    default is each twin's last layer.
    """
    edges = edges[edges["size"] > 0].merge(twins[["name", "n_layers"]], on="name")
    figures = edges.groupby("name")[["size", "faithfulness", "random", "told_apart"]].first()
    edges["into"] = edges["n_layers"] - 1 if layer is None else layer
    inward = edges.loc[[row.target.startswith(f"L{row.into}H") for row in edges.itertuples()]]
    effects = inward["effect"].abs().groupby([inward["name"], inward["kind"]]).sum().reset_index()
    routes = effects.sort_values("effect").groupby("name")["kind"].last()
    return _joined(twins, figures.assign(route=routes.reindex(figures.index, fill_value="none")))


def verified(twins: pd.DataFrame, checked: pd.DataFrame) -> pd.DataFrame:
    """The twins that were held to their own label, with their `wrong` strings in all, and the `shortest`.

    Where `strings` is 0, none was short enough to try. `wrong` is then blank, and only the search counts.
    """
    summed_up = {"against": "first", "length": "max", "strings": "sum", "wrong": "sum", "shortest": "first"}
    summed_up |= {"wrongly_rejected": "sum", "tried_beyond": "first", "found_beyond": "first"}  # which some tables lack
    totals = checked.groupby("name").agg({column: how for column, how in summed_up.items() if column in checked})
    totals["wrong"] = totals["wrong"].where(totals["strings"] > 0)
    table = _joined(twins, totals)
    return table[table["rule"] == table["against"]]


def with_known_errors(twins: pd.DataFrame, checked: pd.DataFrame) -> pd.DataFrame:
    """From the table `exactness`: the length of the shortest error known, and that up to which all were tried.

    `tried_to` is blank if no string of the rule's grammar was short enough to try.
    """
    by_name = checked.astype({"errs_at": "Int64", "length": "Int64"}).groupby("name")
    tried_to = by_name["length"].max().where(by_name["strings"].sum() > 0)
    return _joined(twins, pd.DataFrame({"errs_at": by_name["errs_at"].first(), "tried_to": tried_to}))


def exact_to(twins: pd.DataFrame, length: int) -> pd.Series:
    """Which twins of `with_known_errors` were tried on every string of up to this length, and made no error."""
    was_tried, errs_later = (twins["tried_to"] >= length).fillna(False), (twins["errs_at"] > length).fillna(True)
    return (was_tried & errs_later).astype(bool)


def tested_flips(twins: pd.DataFrame, flips: pd.DataFrame) -> pd.DataFrame:
    """With their twins' seeds. A flip is `caused` if skipping one example undoes it."""
    tested = flips[flips["verdict"].isin(TESTED)].merge(twins[["name", *frames.seeds_in(twins)]])
    return tested.assign(caused=tested["verdict"] == ONE_EXAMPLE)


def first_layer_swaps(twins: pd.DataFrame, swaps: pd.DataFrame) -> pd.DataFrame:
    """A row an LSTM and rank, which says whether a subspace of its first layer's cells `carries` the count."""
    first = _joined(twins, swaps[swaps["at"] == "blocks.0.hook_cell"].dropna(subset="accuracy").set_index("name"))
    return first.assign(carries=first["accuracy"] >= GOOD_SWAP).reset_index(drop=True)


def on_ood_strings(programs: pd.DataFrame) -> pd.DataFrame:
    """One row for each twin's program."""
    return programs[programs["strings"] == OOD]


def circuits(twins: Twins, found: pd.DataFrame | None = None, by: Columns = "rule") -> pd.DataFrame:
    """The size and faithfulness of twins' circuits, and which kinds of edge carry the effect, with 95% intervals.

    Head numbers mean nothing from twin to twin, so this counts kinds of edge.
    A kind's share in one twin is the sum of its edges' absolute effects, over that sum for the whole circuit. Twins
    that have not converged, or have no circuit, are left out. `found` is from `pop.map(di.find_circuit, pairs=...)`.

    With `at=` that is a timeline, and `by` must have `"examples"`. A timeline describes its twins, so it may be given
    alone. `rule` is then, as always here, the label at the end of training.

    Returns:
        A row a group and `measure`: its `mean` over `n` twins, from `low` to `high`. The measures are `size`, `depth`,
        `faithfulness`, and the share of each kind, such as `embed→k` or `MLP→v`. For a kind, `count` twins have it.
    """
    if found is None:
        twins, found = _twins_in(twins), twins
    by = frames.beside(by, _RESULTS)
    figures = _by_twin(found, over_time="examples" in by)
    table = frames.table_of(twins, "name", *(column for column in by if column not in figures.index.names))
    if "examples" in figures.index.names:
        points = figures.index.unique("examples").to_frame(index=False)
        table = table.drop(columns="examples", errors="ignore").merge(points, how="cross")
    figures = table[list(figures.index.names)].join(figures, on=list(figures.index.names))[figures.columns]
    table["circuit"] = figures["size"]

    kinds, rows = figures.columns.drop(FIGURES), []
    for keys, group in frames.groups_of(table, by):
        kept = group[frames.counted(group) & group["circuit"].notna()]
        own, counts = figures.loc[kept.index], {"n": len(kept), "n_left_out": len(group) - len(kept)}
        about = frames.notes(frames.pooling(kept), frames.why_left_out(group, "circuit"))
        for measure in [*FIGURES, *own[kinds].sum().sort_values(ascending=False, kind="stable").index]:
            bounds = crossed.SHARE if measure in kinds else crossed.UNBOUNDED
            estimate = crossed.mean(kept, own[measure].fillna(0), bounds).columns("mean")
            why = "no converged twin here has a circuit" if kept.empty else estimate["note"]
            count = int(own[measure].notna().sum())
            rows.append(
                keys | {"measure": measure, "count": count} | counts | estimate | {"note": frames.notes(why, about)}
            )
    return pd.DataFrame(rows)


def _twins_in(timeline: Twins) -> pd.DataFrame:
    if not isinstance(timeline, pd.DataFrame) or not {"name", "final_rule"} <= set(timeline):
        raise BadValue("this needs the twins, and the table that pop.map(di.find_circuit) returns.")
    twins = timeline.filter(["name", *TWIN_COLUMNS]).drop_duplicates("name")
    return twins.assign(rule=twins["final_rule"])


def _by_twin(found: pd.DataFrame, over_time: bool) -> pd.DataFrame:
    """A row a circuit: its figures, and each kind's share, which is missing where it has no such edge."""
    needed = {"name", "source", "target", "kind", "effect", *FIGURES}
    if not isinstance(found, pd.DataFrame) or not needed <= set(found):
        raise BadValue("this needs the table that pop.map(di.find_circuit) returns.")
    keys = ["name", "examples"] if over_time and "examples" in found else ["name"]
    if not over_time and "examples" in found and found["examples"].nunique() > 1:
        raise BadValue("the table has several circuits of one twin, at several points. Add 'examples' to by=.")
    if found.duplicated([*keys, "source", "target"]).any():
        raise BadValue("the table has several circuits of one twin at one point. Pass those of one kind of pair.")
    edges = found[found["size"] > 0]
    weights = edges.assign(effect=edges["effect"].abs()).groupby([*keys, "kind"])["effect"].sum().unstack()
    figures = edges.groupby(keys)[FIGURES].first().join(weights.div(weights.sum(axis=1), axis=0))
    return figures.reindex(found.groupby(keys).size().index)  # a point at which no twin has a circuit keeps its rows
