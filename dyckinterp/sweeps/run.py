"""One sweep from start to end: train it here or on Slurm, and sum it up."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from dyckinterp import checks
from dyckinterp.population.loading import load_population
from dyckinterp.sweeps import cluster, local, summary
from dyckinterp.sweeps.options import resolve
from dyckinterp.sweeps.sweep import Sweep

if TYPE_CHECKING:
    from dyckinterp.population.population import Population

MOST_LISTED = 10


class SweepFailed(ValueError):
    """Some twins failed, and all the others were trained. `failures` gives each one's reason."""

    def __init__(self, failures: dict[str, str]) -> None:
        super().__init__(failures)
        self.failures = failures

    def __str__(self) -> str:
        lines = [f"  {name}: {reason}" for name, reason in sorted(self.failures.items())]
        if len(lines) > MOST_LISTED:
            lines[MOST_LISTED:] = [f"  and {len(lines) - MOST_LISTED:,} more"]
        return "\n".join([f"{checks.count(len(self.failures), 'twin')} failed:", *lines])


def run_sweep(**options: Any) -> Population | None:
    """Train a population, as `python -m train.sweep` does. The same call resumes.

    Args:
        options: The command's flags, which `--help` lists, as in `run_sweep(layers=1, init_seeds=range(5))`.
            `data` may also be a DataFrame or Splits. `report=False` writes no report. `quiet=True` prints nothing,
            but still warns, for example of a slower engine.

    Returns:
        All the twins in the run folder. A dry run returns None, and so does submitting to Slurm without waiting.

    Raises:
        SweepFailed: If any twin failed. The others are trained all the same.
    """
    sweep = Sweep.of(resolve(options))
    if sweep.options.slurm is None:
        if sweep.options.dry_run:
            local.dry_run(sweep)
            return None
        failures = local.train(sweep)
    else:
        slurm = cluster.settings(sweep.options)
        if sweep.options.dry_run:
            cluster.dry_run(sweep, slurm)
            return None
        jobs = cluster.submit(sweep, slurm)
        if not slurm.wait:
            return None
        failures = cluster.wait_for(jobs)

    population = load_population(sweep.folder.path, skip_damaged=True)
    try:
        failures |= summary.conclude(population, sweep.configs, sweep.options)
    except OSError:
        if not failures:  # otherwise the same full disk, which the twins' failures say better
            raise
    if failures:
        raise SweepFailed(failures)
    return population


def regrow(twins: str | Iterable[str], **options: Any) -> Population:
    """Train twins of the shipped study again, and check them against its checksums.

    Afterwards `load(name)` and `load_population()[name].model` open them.

    Args:
        twins: A twin's name, or several.
        options: As for `run_sweep`, such as `snapshot_every` or `device`.

    Returns:
        Those twins.
    """
    names = [twins] if isinstance(twins, str) else list(twins)
    population = run_sweep(twins=names, **{"report": False} | options)
    if population is None:
        raise ValueError("regrow trains here and now: use run_sweep for a dry run, or for Slurm.")
    return population[names]
