"""How far a twin's outcome is still open at each point where it was forked: by parent, and pooled over parents."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dyckinterp.errors import BadValue
from dyckinterp.stats import crossed, frames
from dyckinterp.stats.frames import Twins
from dyckinterp.twins.config import FORK_CONDITIONS, ONE_OFF, changes_in

CONDITIONS = ("varied", *FORK_CONDITIONS, "examples")
POOLED_BY = ("arch", "n_layers", "examples", "varied", "teach", "taught_share", "forked_at")


def fate(twins: Twins) -> pd.DataFrame:
    """By fork point: the share of forks that end under each rule, and the spread of their OOD accuracy.

    Forks of one parent and point that differ only in their order, or only in their nudge, are independent draws of what
    that twin might have become. The 95% intervals are over such draws, and say nothing of other parents.
    They need 3 forks. Forks that skip an example have none, since those examples were chosen and are no sample.
    Twins that are not forks are passed over.

    Returns:
        A row for each `parent`, `forked_at`, `rule`, and any condition that was changed. `count` of `n` finished forks
        have that rule, a `share` from `low` to `high`. `ood_mean` and `ood_sd` are over the converged ones, each with
        `_low` and `_high`. `decided_at` is the first point from which all forks, there and at every later point, end
        under one label, which the parent shares if it is comparable (`parent_rule`). If there is no such point, it is
        missing, and `note` says "never settled".
    """
    table = frames.labelled_table_of(twins, "ood_acc")
    if "parent" not in table or not frames.is_fork(table).any():
        raise BadValue("there are no forks here. Make some with di.fork, or `python -m train.sweep --fork`.")
    forks = table[frames.is_fork(table)]
    happened = [forks.get(change, pd.Series(None, forks.index)).notna() for change in ONE_OFF]
    forks = forks.assign(varied=np.select(happened, ONE_OFF, "order"))
    changed = _changed(forks)
    rows = []
    for keys, series in frames.groups_of(forks, ["parent", *(column for column in CONDITIONS if column in changed)]):
        decided_at, verdict = _decided(series[frames.finished(series)])
        for at, group in series.groupby("forked_at"):
            kept = group[frames.finished(group)]
            point = keys | {"forked_at": int(at)}
            counts = {"n": len(kept), "n_left_out": len(group) - len(kept)}
            rest = _ood_accuracy(kept[frames.converged(kept)]) | {"decided_at": decided_at}
            own = series.get("parent_rule", pd.Series()).dropna().unique()
            rest["parent_rule"] = own[0] if len(own) == 1 else None
            for rule in frames.labels_of(table):
                hits = kept["rule"] == rule
                share = _over_forks(crossed.proportion, kept, hits)
                row = point | {"rule": rule, "count": int(hits.sum())} | share.columns("share") | counts | rest
                rows.append(row | {"note": frames.notes(verdict, share.note)})
    return pd.DataFrame(rows).astype({"decided_at": "Int64"}).assign(**table.filter(["task", "rules"]).iloc[0])


def _over_forks(estimator: Callable[..., crossed.Estimate], forks: pd.DataFrame, *arguments: Any) -> crossed.Estimate:
    """Forks are independent draws, unless nudges are crossed with orders. Then nudges take the place of inits."""
    drawn = frames.varying(forks, ["nudge", "shuffle_seed"])
    seeds = forks[drawn].rename(columns={"nudge": "init_seed"}) if len(drawn) == 2 else forks[["parent"]]
    estimate = estimator(seeds, *arguments)
    if forks.get("skip", pd.Series()).notna().any():
        return crossed.Estimate(estimate.value, note="the skipped examples were chosen, so there is no interval")
    needed = f"an interval needs at least {crossed.FEWEST_SEEDS} orders or nudges, and as many of each if both vary"
    return replace(estimate, note=needed if np.isnan(estimate.low) else "")


def _ood_accuracy(forks: pd.DataFrame) -> dict[str, Any]:
    """The variance is a mean of squares, and gets a mean's interval. No accuracy's is above a quarter."""
    values = forks["ood_acc"]
    mean = _over_forks(crossed.mean, forks, values, crossed.SHARE)
    squares = _over_forks(crossed.mean, forks, (values - mean.value) ** 2, crossed.SHARE)
    sd, error_of_mean = values.std(), values.sem() ** 2  # the squares are taken about a mean that is off by so much
    return {
        "ood_mean": mean.value,
        "ood_mean_low": mean.low,
        "ood_mean_high": mean.high,
        "ood_sd": sd,
        "ood_sd_low": np.sqrt(np.maximum(squares.low - error_of_mean, 0)),
        "ood_sd_high": np.maximum(sd, np.sqrt(np.minimum(squares.high, 0.25))),
    }


def _changed(forks: pd.DataFrame) -> set[str]:
    """The conditions in which a fork differs from its parent, as its name says, or from a sibling."""
    changes = [changes_in(str(name).rpartition("_at")[2]) or {} for name in forks.get("name", ())]
    found = {column for change in changes for column in change}
    if not found.isdisjoint(ONE_OFF):
        found.add("varied")
    return found.union(
        *(frames.varying(family[frames.finished(family)], CONDITIONS) for _, family in forks.groupby("parent"))
    )


def _decided(series: pd.DataFrame) -> tuple[int | None, str]:
    """The parent's own ending counts at every point. A lone fork can show a point to be open, but never shut."""
    if "examples" in series:  # a fork at the very end of training is no evidence
        series = series[series["forked_at"] < series["examples"]]
    own = set(series.get("parent_rule", pd.Series()).dropna())
    if len(own) > 1:  # as after joining the tables of two folders
        return None, "these forks come from different parents of one name, and must not be pooled: take them apart"
    decided_at, labels = None, own
    for at, group in reversed(list(series.groupby("forked_at"))):
        labels = labels | set(group["rule"])
        if len(labels) > 1 and decided_at is None:
            whose = "the parent and its forks" if own else "the forks"
            return None, f"never settled: from {int(at):,} examples on, {whose} still end under different labels"
        if len(labels) > 1:
            break
        if len(group) > 1:
            decided_at = int(at)
    if decided_at is None:
        return None, "telling whether it is settled needs 2 or more forks at a point"
    return decided_at, ""


def by_parent(forks: pd.DataFrame) -> pd.DataFrame:
    """Parents take the place of inits, and nudges that of orders, so that intervals allow for what forks share."""
    draws = forks.get("nudge", pd.Series(np.nan, forks.index)).astype(float).fillna(forks["shuffle_seed"])
    return forks.assign(init_seed=pd.factorize(forks["parent"])[0], shuffle_seed=draws)


def pooled(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each kind of change and fork point. `count` of `n` forks end under another label than their parent's.

    For taught forks, it counts those that take the rule. Others whose parent is not comparable are left out.
    """
    forks = table[frames.is_fork(table) & frames.finished(table)]
    forks = forks.reindex(columns=forks.columns.union([*POOLED_BY, *ONE_OFF, "parent_rule"], sort=False))
    is_taught = forks["teach"].notna()
    forks = forks.assign(
        varied=np.select([is_taught, *(forks[change].notna() for change in ONE_OFF)], ["teach", *ONE_OFF], "order"),
        hit=np.where(is_taught, forks["rule"] == forks["teach"], forks["rule"] != forks["parent_rule"]),
    )[is_taught | forks["parent_rule"].notna()]
    rows = []
    for keys, group in frames.groups_of(forks, list(POOLED_BY)):
        counts = {"parents": group["parent"].nunique(), "count": int(group["hit"].sum()), "n": len(group)}
        estimate = crossed.proportion(by_parent(group), group["hit"])
        if keys["varied"] == "skip":  # the skipped examples were chosen, and are no sample
            estimate = crossed.Estimate(estimate.value)
        rows.append(keys | counts | {"share": estimate.value, "low": estimate.low, "high": estimate.high})
    return pd.DataFrame(rows, columns=[*POOLED_BY, "parents", "count", "n", "share", "low", "high"])
