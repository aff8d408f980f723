"""Computes each twin's head scores, ablation effects and localization, and more on request, and stores them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.files import PathLike
from dyckinterp.language.splits import Splits
from dyckinterp.population import stored
from dyckinterp.population.basis import Basis
from dyckinterp.population.loading import load_population
from dyckinterp.population.mapping import MapFailed, run_all
from dyckinterp.population.population import Population

if TYPE_CHECKING:
    from dyckinterp.models.examination import Model


def _require_no_global_hooks(model: Model) -> None:
    """Each model is loaded afresh, so only torch's global hooks can have changed it."""
    from dyckinterp.models.examination import examine

    if "every module" in (examined := examine(model)).changes:
        raise examined.refusal("analyze stores results as the twin's own, so remove your hooks first, or use pop.map")


def _compute(model: Model, data: Splits) -> stored.Analysis:
    from dyckinterp.circuits.head_scores import head_scores
    from dyckinterp.circuits.lesions import head_effects
    from dyckinterp.circuits.localization.heads import localize
    from dyckinterp.models.lstm import HookedLSTM

    _require_no_global_hooks(model)
    analysis: stored.Analysis = {"format": stored.FORMAT, "head_scores": {}, "localization": None}
    if not isinstance(model, HookedLSTM):
        analysis["head_effects"] = head_effects(model, data).to_dict("list")
    if data.task.has("localization"):
        analysis["localization"] = localize(model, data).to_dict()
    if data.task.has("head_scores") and not isinstance(model, HookedLSTM):
        analysis["head_scores"] = head_scores(model, data).to_dict("list")
    return analysis


def _compute_optional(model: Model, data: Splits, table: str) -> stored.Analysis:
    from dyckinterp.population import optional_analyses

    _require_no_global_hooks(model)
    return {table: optional_analyses.compute(table, model, data).to_dict("list")}


def analyze(
    twins: Population | PathLike,
    *,
    also: str | Iterable[str] = (),
    workers: int | None = None,
    device: str = "cpu",
    progress: bool = True,
) -> Population:
    """Analyse every twin that has not been yet, in parallel, storing each in the run folder as it ends.

    A stored table is worked out again once the twin, the data, or the rules or variables behind it have changed.
    It returns the population, whose `analysis` gives the tables. `workers`, `device` and `progress` are as for `map`.

    On a task other than the brackets, it stores `head_effects`. The `circuits` and the `verification` are then of the
    rule that the twin follows, or else of the first, and need the task's code.

    Args:
        twins: A Population, or a run folder.
        also: Further tables to store, each of which takes seconds a twin:
            `"circuits"`, from `find_circuit` on `nesting` pairs, or on `first_symbol` pairs in a twin of that label;
            `"verification"`, from `verify` to 20 brackets, against the twin's label, or NESTED if that names no rule;
            `"attention_ablation"`, from `head_effects` with all attention uniform, and at its mean on the OOD strings;
            `"id_features"`; `"programs"`, from `explain`, if the task's answers are True and False;
            `"flips"`, which takes two or three times as long as training the twin did;
            and for LSTMs `"interchange"`, of the count in each layer's cells, at ranks 1 and 4.
    """
    optional = checks.some_of("the further analysis", also, stored.OPTIONAL)
    population = twins if isinstance(twins, Population) else load_population(twins)
    for table in optional:
        stored.require_table_for(population.task, table)
        if table == "programs":
            from dyckinterp.programs.explaining import require_explainable

            require_explainable(population.task)
            if population.task.rules:
                population.task.require_code()
        if table in ("circuits", "verification"):
            population.task.require_code()
            if not population.task.rules:
                raise BadValue(f"{table} needs a rule, and the task {population.task.name!r} has none.")
    basis = Basis(population.data)
    found = {twin.name: stored.read(population, twin, basis) for twin in population}
    for twin in population:  # a shipped twin without weights keeps what it has
        if found[twin.name] and stored.lacks_a_part(found[twin.name], twin) and twin.row.get("shipped", True):
            del found[twin.name]["localization"]
    stages = {"localization": partial(_compute, data=population.data)}
    stages |= {table: partial(_compute_optional, data=population.data, table=table) for table in optional}
    failures: dict[str, str] = {}
    tried = set()
    for table, compute in stages.items():
        waiting = [twin for twin in population if table not in found[twin.name] and twin.name not in failures]
        tried |= {twin.name for twin in waiting}
        about: stored.Analysis = {"data_sha256": population.data.sha256}
        if code := basis.code_behind(table):
            about["code"] = {table: code}
        outcomes = run_all(compute, [(twin, None) for twin in waiting], workers, device, progress)
        for twin, (_, result, failure) in zip(waiting, outcomes, strict=True):
            if failure is not None:
                failures[twin.name] = failure
                continue
            found[twin.name] = stored.merged(found[twin.name], result | about | {"sha256": twin.sha256})
            if population.folder is not None:
                stored.write(population.folder, twin, found[twin.name])
    if failures:
        done = [name for name in found if name not in failures]
        raise MapFailed.naming(failures, len(tried), pd.DataFrame({"name": done}))
    return population.with_twins(replace(twin, analysis=found[twin.name]) for twin in population)
