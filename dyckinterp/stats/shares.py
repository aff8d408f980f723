"""Shares and means by group, with intervals that respect shared seeds."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from dyckinterp.errors import BadValue
from dyckinterp.stats import crossed
from dyckinterp.stats.frames import (
    Columns,
    Twins,
    apart_by_arch,
    as_list,
    counted,
    finished,
    groups_of,
    labelled_table_of,
    labels_of,
    notes,
    numbers,
    pooling,
    table_of,
    unforked,
)


def rule_shares(twins: Twins, by: Columns = None) -> pd.DataFrame:
    """How many twins follow each rule, with 95% intervals.

    Args:
        twins: A Population, or a DataFrame shaped like its `table`.
        by: The columns to group by. LSTMs are never pooled with transformers.

    Returns:
        A row a group and rule: `count` of `n` finished twins, as a `share` from `low` to `high`.
    """
    table, rows = labelled_table_of(twins, *as_list(by)), []
    for keys, group in groups_of(table, apart_by_arch(table, by)):
        kept = group[finished(group) & unforked(group) & group["rule"].notna()]
        rows += [keys | {"rule": rule} | _share_row(group, kept, kept["rule"] == rule) for rule in labels_of(table)]
    return pd.DataFrame(rows)


def share(twins: Twins, condition: Callable[[pd.DataFrame], pd.Series], by: Columns = None) -> pd.DataFrame:
    """The share of converged twins that meet a condition, with a 95% interval.

    Args:
        twins: A Population, or a DataFrame shaped like its `table`.
        condition: A function from the table to True or False for each twin, such as `lambda t: t.ood_acc < 0.2`.
        by: The columns to group by. LSTMs are never pooled with transformers.

    Returns:
        A row a group: `count` of `n` converged twins, as a `share` from `low` to `high`.
    """
    table, rows = table_of(twins, *as_list(by)), []
    hits = pd.Series(condition(table) if callable(condition) else condition)
    if not hits.index.equals(table.index) or not pd.api.types.is_bool_dtype(hits):
        raise BadValue("the condition must be a function of the table that gives True or False for each twin.")
    known = hits.notna() & (table["ood_acc"].notna() if "ood_acc" in table else True)
    for keys, group in groups_of(table, apart_by_arch(table, by)):
        kept = group[counted(group) & known[group.index]]
        rows.append(keys | _share_row(group, kept, hits[kept.index]))
    return pd.DataFrame(rows)


def _share_row(group: pd.DataFrame, kept: pd.DataFrame, hits: pd.Series) -> dict[str, object]:
    counts = {"count": int(hits.sum()), "n": len(kept), "n_left_out": len(group) - len(kept)}
    estimate = crossed.proportion(kept, hits)
    return counts | estimate.columns("share") | {"note": notes(estimate.note, pooling(kept))}


def means(twins: Twins, by: Columns = None, value: str = "ood_acc") -> pd.DataFrame:
    """The mean of a column over converged twins, with a 95% interval.

    That needs 3 seeds of each kind for an accuracy or a share, which is a column with `acc`, `accuracy` or `share` in
    its name, or one of True and False. Any other column has no known bounds, and needs 8.

    Args:
        twins: A Population, or a DataFrame shaped like its `table`.
        by: The columns to group by. LSTMs are never pooled with transformers.
        value: The column to average.

    Returns:
        A row a group: the `mean`, from `low` to `high`, and its `sd`.
    """
    table, rows = table_of(twins, value, *as_list(by)), []
    table[value], bounds = numbers(table, value), crossed.bounds_of(table[value])
    for keys, group in groups_of(table, apart_by_arch(table, by)):
        kept = group[counted(group) & np.isfinite(group[value])]
        counts = {"n": len(kept), "n_left_out": len(group) - len(kept)}
        estimate = crossed.mean(kept, kept[value], bounds).columns("mean")
        estimate["note"] = notes(estimate["note"], pooling(kept))
        rows.append(keys | counts | {"mean": estimate["mean"], "sd": kept[value].std()} | estimate)
    return pd.DataFrame(rows)
