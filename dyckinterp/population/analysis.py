"""Computes each twin's head scores, ablation effects and localization, and more on request, and stores them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

import pandas as pd

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.files import PathLike
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task
from dyckinterp.population import stored
from dyckinterp.population.basis import NEED_A_RULE, Basis
from dyckinterp.population.loading import load_population
from dyckinterp.population.mapping import Job, MapFailed, Points, jobs_at, run_all
from dyckinterp.population.population import Population
from dyckinterp.twins.config import whole_batches

if TYPE_CHECKING:
    from dyckinterp.models.examination import Model

USUAL = "localization"  # it stands for all the tables that are always stored, which are worked out together


def _require_no_global_hooks(model: Model) -> None:
    """Each model is loaded afresh, so only torch's global hooks can have changed it."""
    from dyckinterp.models.examination import examine

    if "every module" in (examined := examine(model)).changes:
        raise examined.refusal("analyze stores results as the twin's own, so remove your hooks first, or use pop.map")


def _usual_tables(model: Model, data: Splits) -> stored.Analysis:
    from dyckinterp.circuits.head_scores import head_scores
    from dyckinterp.circuits.lesions import head_effects
    from dyckinterp.circuits.localization.heads import localize
    from dyckinterp.models.inference import predict
    from dyckinterp.models.lstm import HookedLSTM

    analysis: stored.Analysis = {"format": stored.FORMAT, "head_scores": {}, "localization": None}
    if not isinstance(model, HookedLSTM):
        analysis["head_effects"] = head_effects(model, data).to_dict("list")
    if data.task.has("localization"):
        analysis["localization"] = localize(model, data).to_dict()
    elif isinstance(model, HookedLSTM):  # it has no table that holds them, and a timeline needs them
        analysis["accuracies"] = data.accuracies({name: predict(model, test) for name, test in data.tests.items()})
    if data.task.has("head_scores") and not isinstance(model, HookedLSTM):
        analysis["head_scores"] = head_scores(model, data).to_dict("list")
    return analysis


def _compute(model: Model, data: Splits, tables: Sequence[str]) -> stored.Analysis:
    from dyckinterp.population import optional_analyses

    _require_no_global_hooks(model)
    analysis: stored.Analysis = {}
    for table in tables:
        if table == USUAL:
            analysis |= _usual_tables(model, data)
        else:
            analysis[table] = optional_analyses.compute(table, model, data).to_dict("list")
    return analysis


def analyze(
    twins: Population | PathLike,
    *,
    also: str | Iterable[str] = (),
    at: Points = None,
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
            `"edges"`, from `patch` over edges, on 256 `nesting` pairs or those of another task's first rule;
            `"verification"`, from `verify` to 20 brackets, against the twin's label, or NESTED if that names no rule;
            `"exactness"`, from `verify` against the first rule, to 16 brackets and on to 20 and 24 while no error of
            up to 24 is known. Its `errs_at` is the length of the shortest error known, and an exact twin takes minutes;
            `"attention_ablation"`, from `head_effects` with all attention uniform, and at its mean on the OOD strings;
            `"id_features"`; `"programs"`, from `explain`, if the task has two answers;
            `"flips"`, which takes two or three times as long as training the twin did;
            and for LSTMs `"interchange"`, of the count in each layer's cells, at ranks 1 and 4.
        at: Numbers of examples, or `"all"` for every snapshot. The same tables are then stored for these points of
            training too, apart from `"flips"`. A twin is replayed once for all of its points.
    """
    optional = checks.some_of("the further analysis", also, stored.OPTIONAL)
    population = twins if isinstance(twins, Population) else load_population(twins)
    _require_possible(population.task, optional)
    points = [] if at is None else jobs_at(list(population), at)
    _require_within_training(points)

    work = _Work(population, partial(run_all, workers=workers, device=device, progress=progress))
    for table in (USUAL, *optional):
        work.store([(twin, None) for twin in population], [table])
    work.store(points, [USUAL, *(table for table in optional if table != "flips")])
    return work.result()


def _require_possible(task: Task, tables: Iterable[str]) -> None:
    for table in tables:
        stored.require_table_for(task, table)
        if table == "programs":
            from dyckinterp.programs.explaining import require_explainable

            require_explainable(task)
            if task.rules:
                task.require_code()
        if table in NEED_A_RULE:
            task.require_code()
            if not task.rules:
                raise BadValue(f"{table} needs a rule, and the task {task.name!r} has none.")


def _require_within_training(jobs: Iterable[Job]) -> None:
    for twin, at in jobs:
        if whole_batches(at, twin.known_config.batch_size) > twin.examples:
            raise BadValue(f"{twin.name} ends at {twin.examples:,} examples, so it cannot be analysed at {at:,}.")


class _Work:
    """What each twin has so far, and why any has failed. A twin that has failed is not tried again."""

    def __init__(self, population: Population, run: Callable[..., Iterator[tuple[str, Any, str | None]]]) -> None:
        self.population, self.run, self.basis = population, run, Basis(population.data)
        self.found = {twin.name: stored.read(population, twin, self.basis) for twin in population}
        self.failures: dict[str, str] = {}
        self.tried: set[str] = set()
        for twin in population:  # a shipped twin without weights keeps what it has
            saved = self.found[twin.name]
            if saved and stored.lacks_a_part(saved, twin) and twin.row.get("shipped", True):
                del saved[USUAL]

    def store(self, jobs: Sequence[Job], tables: Sequence[str]) -> None:
        """Twins that lack the same tables are run together, each at the points at which it lacks any."""
        by_tables: dict[tuple[str, ...], list[Job]] = {}
        for name, own in groupby(jobs, key=lambda job: job[0].name):
            lacking = {job: set(tables) - stored.at_point(self.found[name], job[1]).keys() for job in own}
            needed = tuple(table for table in tables if any(table in each for each in lacking.values()))
            if needed and name not in self.failures:
                by_tables.setdefault(needed, []).extend(job for job, each in lacking.items() if each)
        for needed, waiting in by_tables.items():
            self._compute_and_store(waiting, needed)

    def _compute_and_store(self, jobs: Sequence[Job], tables: Sequence[str]) -> None:
        data, folder = self.population.data, self.population.folder
        about: stored.Analysis = {"data_sha256": data.sha256}
        if code := {table: behind for table in tables if (behind := self.basis.code_behind(table))}:
            about["code"] = code
        last_job = {twin.name: index for index, (twin, _) in enumerate(jobs)}
        self.tried |= last_job.keys()
        changed = set()
        outcomes = self.run(partial(_compute, data=data, tables=tables), jobs)
        for index, ((twin, at), (_, result, failure)) in enumerate(zip(jobs, outcomes, strict=True)):
            if failure is None:
                new = result | about | {"sha256": twin.sha256}
                self.found[twin.name] = stored.merged(self.found[twin.name], stored.for_point(new, at))
                changed.add(twin.name)
            else:
                self.failures.setdefault(twin.name, failure)
            if folder is not None and twin.name in changed and index == last_job[twin.name]:
                stored.write(folder, twin, self.found[twin.name])

    def result(self) -> Population:
        if self.failures:
            done = [name for name in self.found if name not in self.failures]
            raise MapFailed.naming(self.failures, len(self.tried), pd.DataFrame({"name": done}))
        return self.population.with_twins(replace(twin, analysis=self.found[twin.name]) for twin in self.population)
