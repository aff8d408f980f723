"""One sweep from start to end: train it here or on Slurm, and sum it up."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.files import PathLike
from dyckinterp.population.loading import load_population
from dyckinterp.sweeps import cluster, local, summary
from dyckinterp.sweeps.options import resolve
from dyckinterp.sweeps.sweep import Sweep

if TYPE_CHECKING:
    from dyckinterp.population.population import Population

MOST_LISTED = 10


class SweepFailed(BadValue):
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
            Each factor takes a value or several, as in `positions=["learned", "none"]` or `clip=[None, 1]`.
            `task` may also be a Task, `data` a DataFrame or Splits, and `init_from` a model.
            `report=False` writes no report. `quiet=True` prints nothing,
            but still warns, for example of a slower engine.

    Returns:
        All the twins in the run folder or, with `fork`, the forks that were asked for. A dry run returns None, and so
        does submitting to Slurm without waiting.

    Raises:
        ValueError: If the folder has one of these twins after more `examples` than you ask for.
        SweepFailed: If any twin failed. The others are trained all the same.
    """
    sweep = Sweep.of(resolve(options))
    sweep.check_data_orders()
    failures = train(sweep)
    if failures is None:
        return None
    population = conclude(sweep, failures)
    return population[[config.name for config in sweep.configs]] if sweep.options.fork else population


def train(sweep: Sweep) -> dict[str, str] | None:
    """Returns the reason for each twin that failed. It is None after a dry run, or for jobs that are not waited for."""
    if sweep.options.slurm is None:
        if sweep.options.dry_run:
            local.dry_run(sweep)
            return None
        return local.train(sweep)
    slurm = cluster.settings(sweep.options)
    if sweep.options.dry_run:
        cluster.dry_run(sweep, slurm)
        return None
    jobs = cluster.submit(sweep, slurm)
    return cluster.wait_for(jobs) if slurm.wait else None


def conclude(sweep: Sweep, failures: dict[str, str]) -> Population:
    """Sums up the run folder, and returns all of its twins."""
    population = load_population(sweep.folder.path, skip_damaged=True, task=sweep.data.task)
    try:
        failures |= summary.conclude(population, sweep.configs, sweep.options)
    except OSError:
        if not failures:  # otherwise the same full disk, which the twins' failures say better
            raise
    if failures:
        raise SweepFailed(failures)
    return population


def regrow(twins: str | Iterable[str], **options: Any) -> Population:
    """Train twins of the shipped study or experiments again, and check them against the shipped checksums.

    It returns those twins. Afterwards `load(name)` opens them, and so does `.model` of their rows in
    `load_population()` or `load_study(...)`.

    Args:
        twins: A twin's name, or several.
        options: As for `run_sweep`, such as `snapshot_every` or `device`.
    """
    names = [twins] if isinstance(twins, str) else list(twins)
    population = run_sweep(twins=names, **{"report": False} | options)
    if population is None:
        raise BadValue("regrow trains here and now: use run_sweep for a dry run, or for Slurm.")
    return population[names]


def fork(
    parent: Any,
    at: int | Iterable[int],
    *,
    shuffle_seeds: int | Iterable[int] | None = None,
    weight_decay: float | Iterable[float] | None = None,
    lr: float | Iterable[float] | None = None,
    nudges: int | Iterable[int] | None = None,
    skip: int | Iterable[int] | None = None,
    teach: str | Iterable[str] | None = None,
    shares: float | Iterable[float] | None = None,
    examples: int | None = None,
    out: PathLike | None = None,
    **options: Any,
) -> Population:
    """Train twins that are their parent for `at` examples, and then go on under other conditions.

    Every combination of the changes is trained, and what you do not name stays as it was. The same call resumes.
    After you extend a parent, repeat it to bring the forks up to date.

    Args:
        parent: A Twin, the path of a twin's file, or a name; or several. A name is looked up in the `data` folder, in
            `out`, in the study and its experiments, and then among regrown twins. A folder holds the forks of only one
            parent of each name.
        at: The numbers of examples after which to fork. Each must be a multiple of the batch size.
        shuffle_seeds: Other data orders. A fork reads its seed's order from position `at` on.
        nudges: Seeds, each of which picks one entry of the layers' weight matrices, of at least 2⁻²⁰, to move by one
            unit in the last place.
        skip: Places in training, counted from 0, with a fork for each. The example there gives way to the next in its
            batch, and the last to the first.
        teach: A rule, such as `"NESTED"`. It labels taught examples, which are strings on which the rules differ.
            Under the `next-token` objective, a fork learns that rule's whole output.
        shares: The shares of the later examples that taught ones replace. Each is replaced by a draw from the shuffle
            seed, so a share is exact only on average. They come from a pool of 50,000 strings, none of which is in the
            training set or a test set. A task's are repeated if it has fewer.
        examples: The examples that each fork sees in all. The default is its parent's number.
        out: The run folder. The default is `runs/forks`.
        options: As for `run_sweep`, such as `device` or `quiet`. `beta2`, `eps` and `clip` are changes too, like
            `weight_decay` and `lr`, and `clip=None` ends a parent's clipping.

    Returns:
        The forks that were asked for, whatever else the folder holds.
    """
    changes: dict[str, Any] = {"shuffle_seeds": shuffle_seeds, "weight_decay": weight_decay, "lr": lr, "nudges": nudges}
    changes |= {"skip": skip, "teach": teach, "shares": shares, "examples": examples, "out": out}
    population = run_sweep(fork=parent, at=at, **changes, **{"report": False} | options)
    if population is None:
        raise BadValue("fork trains here and now: use run_sweep(fork=...) for a dry run, or for Slurm without `wait`.")
    return population
