"""Computes, stores and reads back each twin's head scores, ablation effects and localization."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from dyckinterp import checks
from dyckinterp.circuits.localization.result import Localization
from dyckinterp.files import PathLike, write_whole
from dyckinterp.language.datasets import Splits
from dyckinterp.population.loading import load_population
from dyckinterp.population.mapping import MapFailed, run_all
from dyckinterp.population.population import Population
from dyckinterp.population.twin import Twin

if TYPE_CHECKING:
    from dyckinterp.models.any_model import Model

FORMAT = 1  # raise it when a stored result would come out differently; older ones are then redone
TABLES = ("head_scores", "head_effects", "localization")
Analysis = dict[str, Any]


def _file(folder: Path, twin: Twin) -> Path:
    return folder / "analysis" / f"{twin.sha256}.json"


def stored(population: Population, twin: Twin) -> Analysis | None:
    """None if the twin, as it is now, has not been analysed. A damaged file counts as that."""
    if twin.analysis is not None or population.folder is None:
        return twin.analysis
    try:
        saved = json.loads(_file(population.folder, twin).read_bytes())
        current = (saved["format"], saved["sha256"]) == (FORMAT, twin.sha256)
        fits = current and {"head_scores", "localization"} <= saved.keys()
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return saved if fits else None


def _compute(model: Model, data: Splits) -> Analysis:
    from dyckinterp import HookedLSTM, head_scores, localize

    scores = {} if isinstance(model, HookedLSTM) else head_scores(model, data).to_dict("list")
    return {"format": FORMAT, "head_scores": scores, "localization": localize(model, data).to_dict()}


def analyze(
    twins: Population | PathLike, *, workers: int | None = None, device: str = "cpu", progress: bool = True
) -> Population:
    """Analyse every twin that has not been yet, in parallel, storing each in the run folder as it ends.

    Returns the population, whose `analysis(...)` then gives the tables.
    """
    population = twins if isinstance(twins, Population) else load_population(twins)
    found = {twin.name: stored(population, twin) for twin in population}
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
            write_whole(_file(population.folder, twin), json.dumps(found[twin.name]).encode())
    if failures:
        raise MapFailed.naming(failures, len(waiting), pd.DataFrame({"name": [name for name in found if found[name]]}))
    return population.with_twins(replace(twin, analysis=found[twin.name]) for twin in population)


def table(population: Population, name: str, missing: str) -> pd.DataFrame:
    checks.one_of("the table", name, TABLES)
    checks.one_of("missing", missing, ("raise", "skip"))
    rows, absent = [], []
    for twin in population:
        saved = stored(population, twin)
        if saved is None:
            absent.append(twin.name)
        elif name == "localization" or twin.arch == "transformer":
            columns = saved["head_scores"] if name == "head_scores" else saved["localization"]["table"]
            figures = {} if name == "head_scores" else saved["localization"]["figures"]
            rows += [
                {"name": twin.name} | dict(zip(columns, row, strict=True)) | figures
                for row in zip(*columns.values(), strict=True)
            ]
    if absent and missing == "raise":
        raise checks.NotFound(
            f"not analysed yet: {checks.listing(absent)}. Run `python -m dyckinterp analyze DIR`, or di.analyze(pop)."
        )
    result = pd.DataFrame(rows) if rows else pd.DataFrame({"name": []})
    if name == "head_effects":
        return result.filter(regex=r"^(name|layer|head|(id|ood)_(intact|change_uniform|change_mean))$")
    return result


def localization(population: Population, twin: Twin) -> Localization | None:
    saved = stored(population, twin)
    return None if saved is None else Localization.from_dict(saved["localization"])
