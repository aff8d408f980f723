"""One sweep from start to end: plan, train, and sum up."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from dyckinterp import checks
from dyckinterp.files import as_path
from dyckinterp.language.datasets import Splits, make_data
from dyckinterp.language.user_data import read_splits
from dyckinterp.population.loading import load_population
from dyckinterp.sweeps import grid, summary
from dyckinterp.sweeps.forecast import duration
from dyckinterp.sweeps.launch import launch
from dyckinterp.sweeps.options import Options, resolve
from dyckinterp.sweeps.plan import Plan, disk_free, disk_needed, make_plan, seconds_needed
from dyckinterp.sweeps.progress import Progress
from dyckinterp.twins.run_folder import RunFolder, recipe_of
from dyckinterp.twins.twin_file import Recipe

if TYPE_CHECKING:
    from dyckinterp.population.population import Population


class SweepFailed(ValueError):
    """Some twins failed, and all the others were trained. `failures` gives each one's reason."""

    def __init__(self, failures: dict[str, str]) -> None:
        super().__init__(failures)
        self.failures = failures

    def __str__(self) -> str:
        lines = [f"  {name}: {reason}" for name, reason in sorted(self.failures.items())]
        more = [f"  and {len(lines) - 10:,} more"] * (len(lines) > 10)
        return "\n".join([f"{checks.count(len(lines), 'twin')} failed:", *lines[:10], *more])


def run_sweep(**options: Any) -> Population | None:
    """Train a population, as `python -m train.sweep` does, and return the run folder's twins.

    Each flag is an argument: `run_sweep(layers=1, init_seeds=range(5), out="runs/mine")`. `data` may
    also be a DataFrame or Splits. `quiet=True` prints nothing, but still warns, as of a slower engine.
    A dry run returns None, and so does submitting to Slurm without waiting.
    """
    chosen = resolve(options)
    configs = grid.twins_of(chosen)
    data = _data(chosen)
    recipe = Recipe(chosen.lengths, data.sha256) if chosen.data is None else recipe_of(data)
    folder = RunFolder(chosen.out)
    folder.check_recipe(recipe)

    if chosen.slurm is not None:
        from dyckinterp.sweeps import cluster

        if not cluster.submit(chosen, configs, folder, recipe, data):
            return None
        failures: dict[str, str] = {}
    else:
        plan = make_plan(grid.shard(configs, *chosen.shard), chosen, folder, recipe, data)
        configs, failures = plan.configs, plan.failures
        if chosen.dry_run:
            print(_forecast(plan, chosen, data))
            return None
        train(plan, chosen, folder, recipe, data)

    population = load_population(folder.path, skip_damaged=True)
    try:
        failures |= summary.conclude(population, configs, chosen)
    except OSError:
        if not failures:  # otherwise the same full disk, which the twins' failures say better
            raise
    if failures:
        raise SweepFailed(failures)
    return population


def _data(options: Options) -> Splits:
    if options.data is None:
        return make_data(options.lengths)
    if isinstance(options.data, str | os.PathLike) and as_path(options.data).is_dir():
        folder = RunFolder(as_path(options.data))
        return folder.data(folder.existing_recipe())
    return read_splits(options.data)


def regrow(twins: str | Iterable[str], **options: Any) -> Population:
    """Train twins of the shipped study by name, and check them against its checksums.

    Afterwards `load(name)` and `load_population()[name].model` open them. Options are `run_sweep`'s.
    """
    names = [twins] if isinstance(twins, str) else list(twins)
    population = run_sweep(twins=names, **{"report": False} | options)
    if population is None:
        raise ValueError("regrow trains here and now: use run_sweep for a dry run, or for Slurm.")
    return population[names]


def check_disk(plan: Plan, options: Options, data: Splits) -> None:
    needed, free = disk_needed(plan, options, data), disk_free(options.out)
    if needed > free:
        raise OSError(
            f"the disk is too full: this sweep needs about {_size(needed)}, and {options.out} has {_size(free)} free. "
            "Free some, or choose another --out."
        )


def train(plan: Plan, options: Options, folder: RunFolder, recipe: Recipe, data: Splits, signals: bool = True) -> None:
    check_disk(plan, options, data)
    folder.prepare(recipe, data)
    if options.quiet:
        for note in plan.notes:
            warnings.warn(note, stacklevel=3)
    else:
        print(_overview(plan, options), flush=True)
    launch(plan, folder, recipe, options.schedule, Progress(plan, options.quiet), signals)


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def _overview(plan: Plan, options: Options) -> str:
    engines = Counter(str(task.choice) for task in plan.tasks for _ in task.configs)
    finished = len(plan.configs) - len(plan.pending) - len(plan.failures)
    line = f"{checks.count(len(plan.configs), 'twin')} of {options.examples:,} examples in {options.out}: "
    parts = [f"{finished:,} already trained"] * bool(finished or not engines)
    parts += [f"{twins:,} to train on {engine}" for engine, twins in engines.items()]
    parts += [checks.count(sum(plan.workers.values()), "worker")] * bool(engines)
    return "\n".join([line + ", ".join(parts) + ".", *plan.placement.remarks, *plan.notes])


def _forecast(plan: Plan, options: Options, data: Splits) -> str:
    def state(name: str) -> str:
        return plan.failures.get(name) or (f"at {plan.seen[name]:,} examples" if plan.seen[name] else "new")

    time, disk = seconds_needed(plan, options, data), disk_needed(plan, options, data)
    closing = f"Expect about {duration(time)} and {_size(disk)} of disk ({_size(disk_free(options.out))} is free)."
    twins = [f"{config.name:<26} {state(config.name)}" for config in plan.configs]
    return "\n".join([*twins, _overview(plan, options), closing, "This was a dry run: nothing was written."])
