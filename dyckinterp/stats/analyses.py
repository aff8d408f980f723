"""Sums up twins' stored analyses. The report and the docs take their answers from here."""

import pandas as pd

from dyckinterp.errors import BadValue
from dyckinterp.programs.string_classes import OOD
from dyckinterp.stats import crossed
from dyckinterp.stats.frames import SEEDS, Columns, Twins, as_list, counted, groups_of, notes, pooling, table_of
from dyckinterp.training.flip_search import ONE_EXAMPLE, TESTED

GOOD_SWAP = 0.9  # the accuracy from which a subspace counts as carrying the count
FIGURES = ["size", "depth", "faithfulness"]


def with_circuits(twins: pd.DataFrame, edges: pd.DataFrame) -> pd.DataFrame:
    """The twins that have a circuit, with its figures and its `route`.

    That is the kind of edge into the last layer's heads that has the largest absolute effect in all, or "none".
    """
    edges = edges[edges["size"] > 0].merge(twins[["name", "n_layers"]], on="name")
    figures = edges.groupby("name")[["size", "faithfulness", "random", "told_apart"]].first()
    inward = edges.loc[[row.target.startswith(f"L{row.n_layers - 1}H") for row in edges.itertuples()]]
    effects = inward["effect"].abs().groupby([inward["name"], inward["kind"]]).sum().reset_index()
    routes = effects.sort_values("effect").groupby("name")["kind"].last()
    return twins.join(figures.assign(route=routes.reindex(figures.index, fill_value="none")), on="name", how="inner")


def verified(twins: pd.DataFrame, checked: pd.DataFrame) -> pd.DataFrame:
    """The twins that were held to their own label, with their `wrong` strings in all, and the `shortest`.

    Where `strings` is 0, none was short enough to try. `wrong` is then blank, and only the search counts.
    """
    summed_up = {"against": "first", "length": "max", "strings": "sum", "wrong": "sum", "shortest": "first"}
    summed_up |= {"wrongly_rejected": "sum", "tried_beyond": "first", "found_beyond": "first"}  # which some tables lack
    totals = checked.groupby("name").agg({column: how for column, how in summed_up.items() if column in checked})
    totals["wrong"] = totals["wrong"].where(totals["strings"] > 0)
    table = twins.join(totals, on="name", how="inner")
    return table[table["rule"] == table["against"]]


def tested_flips(twins: pd.DataFrame, flips: pd.DataFrame) -> pd.DataFrame:
    """With their twins' seeds. A flip is `caused` if skipping one example undoes it."""
    tested = flips[flips["verdict"].isin(TESTED)].merge(twins[["name", *SEEDS]])
    return tested.assign(caused=tested["verdict"] == ONE_EXAMPLE)


def first_layer_swaps(twins: pd.DataFrame, swaps: pd.DataFrame) -> pd.DataFrame:
    """A row an LSTM and rank, which says whether a subspace of its first layer's cells `carries` the count."""
    first = twins.merge(swaps[swaps["at"] == "blocks.0.hook_cell"].dropna(subset="accuracy"), on="name")
    return first.assign(carries=first["accuracy"] >= GOOD_SWAP)


def on_ood_strings(programs: pd.DataFrame) -> pd.DataFrame:
    """One row for each twin's program."""
    return programs[programs["strings"] == OOD]


def circuits(twins: Twins, found: pd.DataFrame, by: Columns = "rule") -> pd.DataFrame:
    """The size and depth of twins' circuits, and which kinds of edge carry the effect, with 95% intervals.

    Head numbers mean nothing from twin to twin, so this counts kinds of edge.
    A kind's share in one twin is the sum of its edges' absolute effects, over that sum for the whole circuit. Twins
    that have not converged, or have no circuit, are left out. `found` is from `pop.map(di.find_circuit, pairs=...)`.

    Returns:
        A row a group and `measure`: its `mean` over `n` twins, from `low` to `high`. The measures are `size`, `depth`,
        `faithfulness`, and the share of each kind, such as `embed→k` or `MLP→v`. For a kind, `count` twins have it.
    """
    table, figures = table_of(twins, "name", *as_list(by)), _by_twin(found)
    kinds, rows = figures.columns.drop(FIGURES), []
    for keys, group in groups_of(table, as_list(by)):
        kept = group[counted(group) & group["name"].isin(figures.index)]
        own = figures.loc[kept["name"]].set_axis(kept.index)
        counts = {"n": len(kept), "n_left_out": len(group) - len(kept)}
        pooled = pooling(kept)
        for measure in [*FIGURES, *own[kinds].sum().sort_values(ascending=False, kind="stable").index]:
            bounds = crossed.SHARE if measure in kinds else crossed.UNBOUNDED
            estimate = crossed.mean(kept, own[measure].fillna(0), bounds).columns("mean")
            estimate["note"] = notes(estimate["note"], pooled)
            if kept.empty:
                estimate["note"] = "no converged twin here has a circuit"
            count = int(own[measure].notna().sum())
            rows.append(keys | {"measure": measure, "count": count} | counts | estimate)
    return pd.DataFrame(rows)


def _by_twin(found: pd.DataFrame) -> pd.DataFrame:
    """A row a twin with a circuit: its figures, and each kind's share, which is missing where it has no such edge."""
    needed = {"name", "source", "target", "kind", "effect", *FIGURES}
    if not isinstance(found, pd.DataFrame) or not needed <= set(found):
        raise BadValue("this needs the table that pop.map(di.find_circuit) returns.")
    at_several_points = "examples" in found and found["examples"].nunique() > 1
    if at_several_points or found.duplicated(["name", "source", "target"]).any():
        raise BadValue("the table has several circuits of one twin. Pass one kind of pair, at one point of training.")
    edges = found[found["size"] > 0]
    weights = edges["effect"].abs().groupby([edges["name"], edges["kind"]]).sum().unstack()
    return edges.groupby("name")[FIGURES].first().join(weights.div(weights.sum(axis=1), axis=0))
