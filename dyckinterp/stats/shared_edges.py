"""What twins' circuits share. Head numbers mean nothing from twin to twin, so this counts kinds of edge."""

import pandas as pd

from dyckinterp.errors import BadValue
from dyckinterp.stats import crossed
from dyckinterp.stats.frames import Columns, Twins, as_list, counted, groups_of, notes, pooling, table_of

FIGURES = ["size", "depth", "faithfulness"]


def circuits(twins: Twins, found: pd.DataFrame, by: Columns = "rule") -> pd.DataFrame:
    """The size and depth of twins' circuits, and which kinds of edge carry the effect, with 95% intervals.

    A kind's share in one twin is the sum of its edges' absolute effects, over that sum for the whole circuit. Twins
    that have not converged, or have no circuit, are left out.

    Args:
        twins: A Population, or a DataFrame shaped like its `table`.
        found: The result of `pop.map(di.find_circuit, pairs=...)`.
        by: The columns to group by.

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
    if not isinstance(found, pd.DataFrame) or not {"name", "source", "target", "kind", "effect", *FIGURES} <= set(
        found
    ):
        raise BadValue("this needs the table that pop.map(di.find_circuit) returns.")
    if found.duplicated(["name", "source", "target"]).any() or (
        "examples" in found and found["examples"].nunique() > 1
    ):
        raise BadValue("the table has several circuits of one twin. Pass one kind of pair, at one point of training.")
    edges = found[found["size"] > 0]
    weights = edges["effect"].abs().groupby([edges["name"], edges["kind"]]).sum().unstack()
    return edges.groupby("name")[FIGURES].first().join(weights.div(weights.sum(axis=1), axis=0))
