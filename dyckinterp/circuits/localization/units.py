"""Names an LSTM's counter units: cells that track the depth, and without which it cannot classify."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from dyckinterp.circuits.bootstrap import mean_with_interval
from dyckinterp.circuits.lesions import Lesions
from dyckinterp.circuits.localization.result import Localization, spell_heads, why_it_does_not_count
from dyckinterp.interventions.sites import gather
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.labels import CONVERGED_ACCURACY
from dyckinterp.language.shipped_tasks.brackets.strings import OPEN, depths
from dyckinterp.language.tokens import Tokens
from dyckinterp.models.caching import in_every_layer
from dyckinterp.models.examination import HookedLSTM
from dyckinterp.models.naming import name_of
from dyckinterp.twins.config import Head

TRACKS_DEPTH = 0.8  # |correlation| of a cell with the depth, from which its unit is a candidate
TABLE_ROWS = 10  # at the least
CONTROLS = 5


def depth_correlations(model: HookedLSTM, tokens: Tokens) -> dict[Head, float]:
    """Each cell's correlation with the depth over all brackets, strongest first. A constant cell has 0."""
    brackets = tokens >= OPEN
    depth = depths(tokens)[brackets] - depths(tokens)[brackets].mean()
    found: dict[Head, float] = {}
    for layer, hook in enumerate(in_every_layer(model, "hook_cell")):
        cells = gather(model, tokens, hook, brackets)
        cells -= cells.mean(0)
        scale = np.maximum(np.linalg.norm(cells, axis=0) * np.linalg.norm(depth), 1e-12)
        found |= {(layer, unit): float(r) for unit, r in enumerate(depth @ cells / scale)}
    return dict(sorted(found.items(), key=lambda item: -abs(item[1])))


def localize_units(model: HookedLSTM, tests: Mapping[str, Dataset], agreement: float) -> Localization:
    lesions = Lesions(model, tests)
    right = partial(lesions.right, method="mean")
    correlation = depth_correlations(model, tests["id"].tokens)
    ranked = list(correlation)
    candidates = [unit for unit in ranked if abs(correlation[unit]) >= TRACKS_DEPTH]
    id_acc, chance = right("id").mean(), max(tests["id"].labels.mean(), 1 - tests["id"].labels.mean())
    counts = min(id_acc, agreement) >= CONVERGED_ACCURACY

    counting: list[Head] = []
    for size in range(1, len(candidates) + 1) if counts else ():
        if right("id", candidates[:size]).mean() < (id_acc + chance) / 2:
            counting = candidates[:size]
            break
    random = np.random.RandomState(0)
    rest = ranked[len(counting) :]
    controls = [[rest[i] for i in random.permutation(len(rest))[: len(counting)]] for _ in range(CONTROLS)]
    figures = {
        "id_intact": float(id_acc),
        "ood_intact": float(right("ood").mean()),
        "id_acc_without": float(right("id", counting).mean()),
        "id_acc_control": float(np.mean([right("id", control).mean() for control in controls])),
    }

    rows = []
    for unit in ranked[: max(TABLE_ROWS, len(counting))]:
        role = "counting" if unit in counting else "tracks depth" if unit in candidates else "other"
        row = {"layer": unit[0], "unit": unit[1], "roles": role, "counting": unit in counting}
        row["depth_correlation"] = correlation[unit]
        for split in tests:
            row |= mean_with_interval(f"{split}_change_mean", right(split, [unit]).astype(int) - right(split))
        rows.append(row)

    if counting:
        verdict = (
            f"{spell_heads(counting, 'U')}. Mean-ablated, ID accuracy is {figures['id_acc_without']:.3f}; "
            f"with as many random other units ablated it is {figures['id_acc_control']:.3f}."
        )
    elif counts:
        verdict = "none. Ablating the units that track the depth leaves most of the ID accuracy."
    else:
        verdict = why_it_does_not_count(id_acc, agreement)
    summary = [
        f"{name_of(model)}: ID accuracy {id_acc:.3f}, OOD accuracy {figures['ood_intact']:.3f}",
        f"Cells that track the depth (|r| of {TRACKS_DEPTH} or more): {len(candidates)} of {len(ranked)}.",
        f"Counter units: {verdict}",
    ]
    return Localization([], counting, pd.DataFrame(rows), figures, summary)
