"""Submits a sweep's shards as a Slurm job array, through submitit."""

import importlib.util
import os
import platform
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.sweeps import cost, grid, local
from dyckinterp.sweeps.backlog import backlog_of
from dyckinterp.sweeps.options import Options
from dyckinterp.sweeps.sweep import ForkPoints, Sweep
from dyckinterp.training.past import Past
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import Recipe

MOST_REQUEUES = 100  # after time limits; pre-emptions are not counted
# Slurm's warning of a time limit can come 90 s ahead of it, so a job of one minute would only requeue.
_LEAST = {"shards": 1, "time": 2, "cpus": 1, "gpus": 0, "mem_gb": 1}


@dataclass(frozen=True)
class Slurm:
    """The keys of `--slurm`. `time` is in minutes, and it, `cpus`, `gpus` and `mem_gb` are per shard."""

    shards: int = 1
    partition: str | None = None
    time: int = 240
    cpus: int = 4
    gpus: int = 0
    mem_gb: int | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    wait: bool = False
    cluster: str = "slurm"  # "local" runs the jobs as processes on this machine


def settings(options: Options) -> Slurm:
    slurm = Slurm(**_cleaned(options.slurm))
    if options.shard != (0, 1):
        raise BadValue("--slurm makes its own shards: use --slurm shards=N instead of --shard.")
    if slurm.gpus > 1 or len(options.device) > 1:
        raise BadValue("a shard uses one GPU: ask for gpus=1 and more shards.")
    if options.names_gpus and not slurm.gpus:
        raise BadValue("a GPU --device goes with --slurm gpus=1.")
    if "%" in str(options.out.absolute()):
        raise BadValue(f"Slurm reads the % in {options.out.absolute()} as a pattern. Choose an --out without one.")
    if options.isa and slurm.gpus:
        raise BadValue("--isa is for the CPU: drop it, or drop --slurm gpus=1.")
    return slurm


def _cleaned(given: Mapping[str, Any]) -> dict[str, Any]:
    clean: dict[str, Any] = {}
    for key, value in given.items():
        checks.one_of("the --slurm key", key, (field.name for field in fields(Slurm)))
        if key in _LEAST:
            number = int(value) if isinstance(value, str) and value.isdecimal() else value
            name = "--slurm time (minutes)" if key == "time" else f"--slurm {key}"
            clean[key] = checks.whole(name, number, _LEAST[key], 100_000)
        elif key == "wait":
            clean[key] = checks.one_of("the value of wait", str(value).lower(), ("true", "false")) == "true"
        elif key == "cluster":
            clean[key] = checks.one_of("the cluster", value, ("slurm", "local"))
        elif isinstance(value, str) and value and value.isprintable():  # it goes on one line of a script
            clean[key] = value
        else:
            raise BadValue(f"--slurm {key} must be a name, not {value!r}.")
    return clean


@dataclass(frozen=True)
class ShardJob:
    """Trains one shard. Running it again resumes, so that is all a requeue has to do."""

    options: Options
    configs: list[TwinConfig]
    recipe: Recipe
    parents: dict[TwinConfig, Past]
    fork_points: ForkPoints

    def __call__(self) -> dict[str, str]:
        print(f"Training in process {os.getpid()} on {platform.node()}.", flush=True)
        data = RunFolder(self.options.out).data(self.recipe)
        sweep = Sweep(self.options, self.configs, data, self.recipe, self.parents, self.fork_points)
        # Signals are submitit's: its handler requeues the job and exits, and the workers then save.
        return local.train(sweep, signals=False)

    def checkpoint(self) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def start(sweep: Sweep, slurm: Slurm) -> list[Any]:
    """Submit a job for each shard that has twins. Returns submitit's jobs."""
    import submitit

    options, out = sweep.options, sweep.options.out.absolute()
    device = options.device if options.names_gpus else ("cuda" if slurm.gpus else "cpu",)
    workers = options.workers or (1 if slurm.gpus else slurm.cpus)
    inner = replace(options, out=out, data=None, fork=None, init_from=None, slurm=None, device=device, workers=workers)
    parts = [part for part in grid.split(sweep.configs, slurm.shards) if part]
    names = {f"slurm_{key}": getattr(slurm, key) for key in ("partition", "account", "qos", "constraint")}
    sizes = {
        "timeout_min": slurm.time,
        "cpus_per_task": slurm.cpus,
        "gpus_per_node": slurm.gpus,
        "mem_gb": slurm.mem_gb,
    }
    # A job starts in this directory, where a train.py of the user's would shadow this package.
    root = shlex.quote(str(Path(__file__).parents[2]))
    setup = [f'export PYTHONSAFEPATH=1 PYTHONPATH={root}"${{PYTHONPATH:+:$PYTHONPATH}}"']
    setup.append(f"export SRUN_CPUS_PER_TASK={slurm.cpus}")  # Slurm 22.05 to 23.02 do not pass `cpus` on to srun
    try:
        executor = submitit.AutoExecutor(out / "slurm", cluster=slurm.cluster, slurm_max_num_timeout=MOST_REQUEUES)
        executor.update_parameters(
            name="dyck-sweep",
            slurm_signal_delay_s=30,
            **{f"{slurm.cluster}_setup": setup},
            **{key: value for key, value in (names | sizes).items() if value},
        )
        return executor.submit_array(
            [ShardJob(inner, part, sweep.recipe, sweep.parents, sweep.fork_points) for part in parts]
        )
    except RuntimeError as error:
        raise OSError(f"the jobs could not be submitted: {error}") from error


def dry_run(sweep: Sweep, slurm: Slurm) -> None:
    for index, part in enumerate(grid.split(sweep.configs, slurm.shards)):
        if part:
            print(f"Shard {index}/{slurm.shards}: {checks.listing(config.name for config in part)}")
    print(f"This was a dry run of {slurm}: nothing was submitted. Drop --slurm to time the sweep on this machine.")


def submit(sweep: Sweep, slurm: Slurm) -> list[Any]:
    """Create the folder, start the jobs and say so. Returns submitit's jobs."""
    if importlib.util.find_spec("submitit") is None:
        raise OSError('--slurm needs submitit: run `pip install -e ".[cluster]"` in the checkout.')
    if slurm.cluster == "slurm" and shutil.which("sbatch") is None:
        raise OSError("there is no sbatch here. Run this on a Slurm login node, or try it with --slurm cluster=local.")
    cost.check_room(backlog_of(sweep))
    sweep.create_folder()
    jobs = start(sweep, slurm)
    sweep.options.say(f"Submitted {checks.count(len(jobs), 'job')}: {checks.listing(job.job_id for job in jobs)}.")
    sweep.options.say(
        f"Logs are in {sweep.folder.path / 'slurm'}. When they end, the same command with --no-slurm sums up."
    )
    return jobs


def wait_for(jobs: Sequence[Any]) -> dict[str, str]:
    """Returns the reason for each twin that failed."""
    failures: dict[str, str] = {}
    for job in jobs:
        try:
            failures |= job.result()
        except RuntimeError as error:
            raise OSError(
                f"job {job.job_id} did not finish: see {job.paths.stderr}. The same command resumes."
            ) from error
    return failures
