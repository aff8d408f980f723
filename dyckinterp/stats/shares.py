"""Shares and means by group, with intervals that respect shared seeds."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from dyckinterp.errors import BadValue
from dyckinterp.language.labels import UNCONVERGED
from dyckinterp.stats import crossed, frames
from dyckinterp.stats.frames import Columns, Twins

_EVERY_RESULT = ("n", "n_left_out", "low", "high", "note")
_OF_A_SHARE, _OF_A_MEAN = (*_EVERY_RESULT, "count", "share"), (*_EVERY_RESULT, "mean", "sd")


def rule_shares(twins: Twins, by: Columns = None) -> pd.DataFrame:
    """How many twins follow each rule, with 95% intervals.

    There is a row for each rule in each group of the columns `by`: `count` of `n` finished twins, as a `share` from
    `low` to `high`. LSTMs are never pooled with transformers.
    """
    table, rows = frames.with_labels(frames.rows_of(twins, by, "rule")), []
    is_timeline = frames.is_timeline(table)
    for keys, group in frames.groups_of(table, frames.apart_by_arch(table, by, _OF_A_SHARE)):
        kept = group[frames.finished(group) & frames.unforked(group) & group["rule"].notna()]
        about = frames.notes(frames.pooling(kept), frames.why_left_out(group, "rule", unconverged_too=False))
        for rule in frames.labels_of(table):
            hits = kept["rule"] == rule
            who = rule == UNCONVERGED and hits.any() and _who_is_unconverged(kept[hits], is_timeline)
            rows.append(keys | {"rule": rule} | _share_row(group, kept, hits, frames.notes(about, who)))
    return pd.DataFrame(rows)


def _who_is_unconverged(twins: pd.DataFrame, is_timeline: bool) -> str:
    """In a timeline the label is of the moment, whereas `converged` is about the end."""
    if is_timeline:
        twins = twins.drop(columns=["converged", "final_rule"], errors="ignore")
    return f"these are twins {frames.unconverged_in_words(twins)}" if {"id_acc", "converged"} & set(twins) else ""


def share(twins: Twins, condition: Callable[[pd.DataFrame], pd.Series], by: Columns = None) -> pd.DataFrame:
    """The share of converged twins that meet a condition, with a 95% interval.

    `condition` gives True or False for each twin of the table, as `lambda t: t.ood_acc < 0.2` does. Each group, as in
    `rule_shares`, has a row: `count` of `n` converged twins, as a `share` from `low` to `high`.
    """
    table, rows = frames.rows_of(twins, by), []
    hits = pd.Series(condition(table) if callable(condition) else condition)
    if not hits.index.equals(table.index) or not pd.api.types.is_bool_dtype(hits):
        raise BadValue("the condition must be a function of the table that gives True or False for each twin.")
    known = hits.notna() & (table["ood_acc"].notna() if "ood_acc" in table else True)
    for keys, group in frames.groups_of(table, frames.apart_by_arch(table, by, _OF_A_SHARE)):
        kept = group[frames.counted(group) & known[group.index]]
        left_out = frames.why_left_out(group.assign(**{"the condition": hits.where(known)}), "the condition")
        rows.append(keys | _share_row(group, kept, hits[kept.index], frames.notes(frames.pooling(kept), left_out)))
    return pd.DataFrame(rows)


def _share_row(group: pd.DataFrame, kept: pd.DataFrame, hits: pd.Series, note: str) -> dict[str, object]:
    counts = {"count": int(hits.sum()), "n": len(kept), "n_left_out": len(group) - len(kept)}
    estimate = crossed.proportion(kept, hits)
    return counts | estimate.columns("share") | {"note": frames.notes(estimate.note, note)}


def means(twins: Twins, by: Columns = None, value: str = "ood_acc") -> pd.DataFrame:
    """The mean of a column over converged twins, with a 95% interval.

    That needs 3 seeds of each kind for an accuracy or a share, which is a column with `acc`, `accuracy` or `share` in
    its name, or one of True and False. Any other column has no known bounds, and needs 8.

    Each group, as in `rule_shares`, has a row: the `mean` of the column `value`, from `low` to `high`, and its `sd`.

    `twins` may be a timeline, from `pop.map(f, at=...)`, if `by` has `"examples"`. The twins that have converged by
    the end of their training then count at every point.
    """
    table, rows = frames.rows_of(twins, by, value), []
    table[value], bounds = frames.numbers(table, value), crossed.bounds_of(table[value])
    for keys, group in frames.groups_of(table, frames.apart_by_arch(table, by, _OF_A_MEAN)):
        kept = group[frames.counted(group) & np.isfinite(group[value])]
        counts = {"n": len(kept), "n_left_out": len(group) - len(kept)}
        estimate = crossed.mean(kept, kept[value], bounds).columns("mean")
        estimate["note"] = frames.notes(
            estimate["note"], frames.pooling(kept, [value]), frames.why_left_out(group, value)
        )
        rows.append(keys | counts | {"mean": estimate["mean"], "sd": kept[value].std()} | estimate)
    return pd.DataFrame(rows)
