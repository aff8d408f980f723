"""When each twin converged, and how steady it was afterwards."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from dyckinterp.language.labels import Levels
from dyckinterp.population.population import Population
from dyckinterp.stats.frames import Twins, converged_at, finished, history_of, notes, parts_of, rules_of

STEADY = 0.99  # the share of the remaining evaluations at which a converged twin must hold its level
OOD_DEADLINE = 0.975  # of the run: 975,000 examples of a million
HELD = 0.1  # the share of the run for which a level must hold before leaving it counts as a change of rule
JUMP = 0.2  # in OOD accuracy
UNSETTLED = "it settled under no rule"
NO_LABELS = "its history lacks the label at some evaluations, and its OOD accuracy alone shows no settled rule"
COLUMNS = [
    *("id_convergence", "ood_convergence", "ood_rule", "lag"),
    *("rule_changes", "instability", "jumps", "id_share", "note"),
]


def convergence(twins: Twins) -> pd.DataFrame:
    """A row a twin, from a Population or its `history`, with these columns and a `note`. Points are in examples.

    A history with a `converged_at` column has that accuracy in place of the ID accuracy of 0.99.

    - `id_convergence`: the first evaluation from which ID accuracy is above 0.99 more than 99% of the time.
    - `ood_convergence`, `ood_rule`: likewise for OOD accuracy below 0.2 or above 0.8, or for the label FIRST-SYMBOL,
      within 97.5% of the run. On a task other than the brackets, this and `rule_changes` go by the label at each
      evaluation.
    - `lag`: the second less the first. A long one is structural grokking. It is negative when ID accuracy
      still dips after OOD accuracy has settled.
    - `rule_changes`: moves between OOD levels (below 0.2, 0.5 to 0.6, above 0.8), each held for a tenth of the run
      while right in distribution.
    - `instability`: the mean change in OOD accuracy between evaluations that are both right in distribution.
    - `jumps`: the times that OOD accuracy differs by over 0.2 from the last evaluation that was right in distribution,
      at one that is right too. Unlike a change of rule, a jump need not last. It is missing in some shipped
      experiments, whose histories are too thin for it.
    - `id_share`: the share of all evaluations with ID accuracy above 0.99.
    """
    history = history_of(twins)
    by_accuracy, rules = parts_of(history).labelling.levels, rules_of(history)
    rows = [{"name": name} | _one(curve, by_accuracy, rules) for name, curve in history.groupby("name", sort=False)]
    result = pd.DataFrame(rows, columns=["name", *COLUMNS])
    if isinstance(twins, Population):
        # A shipped twin with a thinned history brings the row of its whole one.
        whole = {twin.name: (twin.analysis or {}).get("convergence") for twin in twins}
        result = pd.DataFrame([whole[row["name"]] or row for row in rows], columns=result.columns)
        result = result.astype({"instability": float})
        table = twins.table
        result = table[["name"]].merge(result, how="left")
        result["note"] = [
            notes(not done and "training is unfinished", "no evaluation yet" if pd.isna(note) else note)
            for note, done in zip(result["note"], finished(table), strict=True)
        ]
    return result.astype(dict.fromkeys(("id_convergence", "ood_convergence", "lag", "rule_changes", "jumps"), "Int64"))


def _settles(holds: np.ndarray, examples: np.ndarray) -> float:
    remaining = np.cumsum(holds[::-1])[::-1] / np.arange(len(holds), 0, -1)
    return next(iter(examples[holds & (remaining > STEADY)]), np.nan)


def _one(curve: pd.DataFrame, by_accuracy: Levels | None, rules: list[str]) -> dict[str, Any]:
    examples, id_acc, ood = (curve[column].to_numpy() for column in ("examples", "id_acc", "ood_acc"))
    right = (id_acc > converged_at(curve)) | (id_acc == 1)  # nothing is above a threshold of 1
    labels = curve.get("rule", pd.Series(None, curve.index, object))
    if by_accuracy is None:
        levels = ends = {rule: (labels == rule).to_numpy(bool) for rule in rules}
    else:
        ends = {by_accuracy.low: ood < by_accuracy.low_below, by_accuracy.high: ood > by_accuracy.high_above}
        least, most = by_accuracy.middle_within
        levels = ends | {by_accuracy.middle: (least <= ood) & (ood <= most)}
        # A MIXED twin can have the middle rule's accuracy too, so only the label shows that a twin has settled there.
        ends[by_accuracy.middle] = (labels == by_accuracy.middle).to_numpy(bool)
    id_point, ood_point, ood_rule = _settles(right, examples), np.nan, None
    for rule, holds in ends.items():
        # A twin that has learnt nothing also sits at one end.
        if not np.isnan(id_point) and (point := _settles(holds, examples)) <= OOD_DEADLINE * examples[-1]:
            ood_point, ood_rule = point, rule

    path = np.select(list(levels.values()), list(levels), "")[right] if levels else []
    held = [level for level, run in itertools.groupby(path) if level and len(list(run)) >= max(2, HELD * len(ood))]
    unsettled = UNSETTLED if labels.notna().all() else NO_LABELS
    changes = abs(np.diff(ood))[right[1:] & right[:-1]]
    return {
        "id_convergence": id_point,
        "ood_convergence": ood_point,
        "ood_rule": ood_rule,
        "lag": ood_point - id_point,
        "rule_changes": sum(before != after for before, after in itertools.pairwise(held)),
        "instability": changes.mean() if len(changes) else np.nan,
        "id_share": right.mean(),
        "note": notes(
            "ID accuracy never settled" if np.isnan(id_point) else ood_rule is None and unsettled,
            not len(changes) and "too few good evaluations for instability",
        ),
        "jumps": int((abs(np.diff(ood[right])).round(9) > JUMP).sum()),
    }


def distance_from_typical(population: Population) -> pd.Series:
    """By name: how far a twin's OOD accuracy lies from the median of its rule and architecture, over all of training.

    A twin that ends where its rule's others do may still have spent most of its training under another rule.
    """
    table = population.table
    curves = population.history[["name", "examples", "ood_acc"]].merge(table[["name", "rule", "arch"]], on="name")
    if curves["name"].nunique() < len(table):  # some twins come without a history
        curves = table.assign(examples=0)
    median = curves.groupby(["rule", "arch", "examples"], dropna=False)["ood_acc"].transform("median")
    return (curves["ood_acc"] - median).abs().groupby(curves["name"]).mean()
