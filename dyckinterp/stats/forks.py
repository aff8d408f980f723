"""How far a twin's outcome is still open at each point where it was forked."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from dyckinterp.language.rules import LABELS
from dyckinterp.stats.frames import Twins, converged, finished, groups_of, is_fork, notes, table_of, varying

CONDITIONS = ("varied", "weight_decay", "lr", "teach", "taught_share", "examples")


def fate(twins: Twins) -> pd.DataFrame:
    """By fork point: the share of forks that end under each rule, and the spread of their OOD accuracy.

    Forks of one parent and point that differ only in their order, or only in their nudge, are independent draws of what
    that twin might have become. The 95% intervals are over such draws, and say nothing of other parents.

    Args:
        twins: A Population with forks, or a DataFrame shaped like its `table`. Other twins in it are passed over.

    Returns:
        A row for each `parent`, `forked_at`, `rule`, and any other condition that varies. `count` of `n` finished forks
        have that rule, a `share` from `low` to `high`. `ood_mean` and `ood_sd` are over the converged ones, each with
        `_low` and `_high`. `decided_at` is the first point from which all forks, there and at every later point, end
        under one label. It is missing, and `note` says "never settled", if those at the last point still differ.
    """
    table = table_of(twins, "rule", "ood_acc")
    if "parent" not in table or not is_fork(table).any():
        raise ValueError("there are no forks here. Make some with di.fork, or `python -m train.sweep --fork`.")
    forks = table[is_fork(table)]
    forks = forks.assign(varied=np.where(forks.get("nudge", pd.Series(None, forks.index)).notna(), "nudge", "order"))
    # Parents may differ in a condition that none of their forks changes.
    within_parents = {
        column for _, family in forks.groupby("parent") for column in varying(family[finished(family)], CONDITIONS)
    }
    rows = []
    for keys, series in groups_of(forks, ["parent", *(column for column in CONDITIONS if column in within_parents)]):
        decided_at, verdict = _decided(series[finished(series)])
        for at, group in series.groupby("forked_at"):
            kept = group[finished(group)]
            point = keys | {"forked_at": int(at)}
            counts = {"n": len(kept), "n_left_out": len(group) - len(kept)}
            rest = _spread(kept["ood_acc"][converged(kept)]) | {"decided_at": decided_at}
            rest["note"] = notes(verdict, _dependence(kept))
            for rule in LABELS:
                rows.append(
                    point | {"rule": rule} | _share(int((kept["rule"] == rule).sum()), len(kept)) | counts | rest
                )
    return pd.DataFrame(rows).astype({"decided_at": "Int64"})


def _share(count: int, forks: int) -> dict[str, Any]:
    if not forks:
        return {"count": 0, "share": np.nan, "low": np.nan, "high": np.nan}
    low, high = stats.binomtest(count, forks).proportion_ci(method="wilson")
    return {"count": count, "share": count / forks, "low": low, "high": high}


def _spread(values: pd.Series) -> dict[str, Any]:
    """Student's interval for the mean, and the chi-squared one for the standard deviation."""
    mean, sd, freedom = values.mean(), values.std(), max(len(values) - 1, 1)
    half = stats.t.ppf(0.975, freedom) * sd / np.sqrt(freedom + 1)
    low, high = np.clip([mean - half, mean + half], 0, 1)
    sd_low, sd_high = sd * np.sqrt(freedom / stats.chi2.ppf([0.975, 0.025], freedom))
    return {
        "ood_mean": mean,
        "ood_mean_low": low,
        "ood_mean_high": high,
        "ood_sd": sd,
        "ood_sd_low": sd_low,
        "ood_sd_high": sd_high,
    }


def _decided(series: pd.DataFrame) -> tuple[int | None, str]:
    """A lone fork, or one at the very end of training, can show no disagreement, and so is no evidence."""
    if "examples" in series:
        series = series[series["forked_at"] < series["examples"]]
    points = [(at, set(group["rule"])) for at, group in series.groupby("forked_at") if len(group) > 1]
    if not points:
        return None, "telling whether it is settled needs 2 or more forks at a point"
    if len(points[-1][1]) > 1:
        return None, f"never settled: the forks at {int(points[-1][0]):,}, the last point, end under different labels"
    while len(points) > 1 and points[-2][1] == points[-1][1]:
        points.pop()
    return int(points[-1][0]), ""


def _dependence(kept: pd.DataFrame) -> str:
    if {"nudge", "shuffle_seed"} <= set(varying(kept, ["nudge", "shuffle_seed"])):
        return "these forks share their orders, so the intervals are too narrow"
    return ""
