"""Computes each twin's head scores, ablation effects and localization, and stores them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from dyckinterp.files import PathLike
from dyckinterp.language.datasets import Splits
from dyckinterp.population import stored
from dyckinterp.population.loading import load_population
from dyckinterp.population.mapping import MapFailed, run_all
from dyckinterp.population.population import Population

if TYPE_CHECKING:
    from dyckinterp.models.any_model import Model


def _compute(model: Model, data: Splits) -> stored.Analysis:
    from dyckinterp.circuits.head_scores import head_scores
    from dyckinterp.circuits.lesions import head_effects
    from dyckinterp.circuits.localization.heads import localize
    from dyckinterp.models.lstm import HookedLSTM

    analysis = {"format": stored.FORMAT, "head_scores": {}, "localization": localize(model, data).to_dict()}
    if not isinstance(model, HookedLSTM):
        analysis["head_scores"] = head_scores(model, data).to_dict("list")
        analysis["head_effects"] = head_effects(model, data).to_dict("list")
    return analysis


def analyze(
    twins: Population | PathLike, *, workers: int | None = None, device: str = "cpu", progress: bool = True
) -> Population:
    """Analyse every twin that has not been yet, in parallel, storing each in the run folder as it ends.

    Args:
        twins: A Population, or a run folder.
        workers: The number of processes. The default is one a core, or one on a GPU.
        device: A torch device, such as `"cpu"` or `"cuda"`.
        progress: Whether to show a progress bar for long work.

    Returns:
        The population, whose `analysis(...)` then gives the tables.
    """
    population = twins if isinstance(twins, Population) else load_population(twins)
    found = {twin.name: stored.read(population.folder, twin) for twin in population}
    waiting = [twin for twin in population if found[twin.name] is None]
    outcomes = run_all(
        partial(_compute, data=population.data), [(twin, None) for twin in waiting], workers, device, progress
    )
    failures = {}
    for twin, (_, result, failure) in zip(waiting, outcomes, strict=True):
        if failure is not None:
            failures[twin.name] = failure
            continue
        found[twin.name] = result | {"sha256": twin.sha256}
        if population.folder is not None:
            stored.write(population.folder, twin, result | {"sha256": twin.sha256})
    if failures:
        raise MapFailed.naming(failures, len(waiting), pd.DataFrame({"name": [name for name in found if found[name]]}))
    return population.with_twins(replace(twin, analysis=found[twin.name]) for twin in population)
