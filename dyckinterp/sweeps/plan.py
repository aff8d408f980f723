"""Works out what a sweep has left to do, and hands it out as tasks, longest first."""

import math
import shutil
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import joblib

from dyckinterp import checks
from dyckinterp.language.datasets import Splits
from dyckinterp.sweeps import forecast, grid
from dyckinterp.sweeps.options import Options
from dyckinterp.sweeps.placement import Placement, place
from dyckinterp.training.engines import Choice
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import Recipe

CPU_STACK, GPU_STACK = 8, 256


@dataclass(frozen=True)
class Task:
    """Twins that one worker trains together: one, a stack, or all that the CUDA kernel trains on one GPU."""

    configs: tuple[TwinConfig, ...]
    choice: Choice


@dataclass
class Plan:
    configs: list[TwinConfig]
    examples: int
    seen: dict[str, int] = field(default_factory=dict)  # examples that each twin has behind it
    tasks: list[Task] = field(default_factory=list)
    workers: dict[str, int] = field(default_factory=dict)  # by device
    placement: Placement = field(default_factory=Placement)
    notes: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def pending(self) -> list[TwinConfig]:
        return [config for task in self.tasks for config in task.configs]

    def left(self, config: TwinConfig) -> int:
        return max(0, self.examples - self.seen[config.name])

    def work(self, task: Task) -> int:
        return sum(self.left(config) * grid.cost(config, task.choice.engine) for config in task.configs)


def make_plan(configs: list[TwinConfig], options: Options, folder: RunFolder, recipe: Recipe, data: Splits) -> Plan:
    plan, were_native = Plan(configs, options.examples), set()
    for config in configs:
        try:
            record = folder.read_twin(config.name, recipe) if folder.twin_file(config.name).exists() else None
        except (ValueError, OSError) as error:
            plan.failures[config.name] = str(error)
            continue
        plan.seen[config.name] = record.examples if record else 0
        if record and record.engines[-1]["engine"] == "native":
            were_native.add(config)
    left = {config: plan.left(config) for config in configs if config.name in plan.seen and plan.left(config)}
    plan.placement = place(left, options, data)
    choices = plan.placement.choices

    plan.notes += plan.placement.notes
    if switched := sum(choice.engine != "native" and config in were_native for config, choice in choices.items()):
        plan.notes.append(
            f"Leaving the native engine, and so its promise of the same bits: {checks.count(switched, 'twin')}."
        )
    if options.stack_size and choices and all(choice.engine != "stacked" for choice in choices.values()):
        plan.notes.append("--stack-size has no effect, since no twin here is trained on the stacked engine.")
    plan.notes += _notes_on_earlier_work(plan, options, folder)

    groups: dict[tuple[Choice, object, int], list[TwinConfig]] = defaultdict(list)
    for config, choice in choices.items():
        groups[choice, None if choice.is_cuda_kernel else grid.shape_of(config), config.batch_size].append(config)
    for (choice, *_), group in groups.items():
        size = _task_size(choice, len(group), options)
        group.sort(key=plan.left)
        plan.tasks += [Task(tuple(group[first : first + size]), choice) for first in range(0, len(group), size)]
    plan.tasks.sort(key=plan.work, reverse=True)
    tasks = Counter(task.choice.device for task in plan.tasks)
    plan.workers = {device: min(_most_workers(device, options), count) for device, count in tasks.items()}
    return plan


def _most_workers(device: str, options: Options) -> int:
    if device == "cpu":
        return options.workers or joblib.cpu_count()
    return 1 if options.device == ("auto",) else options.workers or 1


def _task_size(choice: Choice, twins: int, options: Options) -> int:
    if choice.is_cuda_kernel:
        return twins
    if choice.engine != "stacked":
        return 1
    share = math.ceil(twins / _most_workers(choice.device, options))
    return options.stack_size or min(CPU_STACK if choice.device == "cpu" else GPU_STACK, share)


def _notes_on_earlier_work(plan: Plan, options: Options, folder: RunFolder) -> list[str]:
    notes = []
    started = [config for config in plan.configs if plan.seen.get(config.name)]
    if past := [c for c in started if plan.seen[c.name] >= options.examples + c.batch_size]:
        notes.append(
            f"Already past {options.examples:,} examples, and left as they are: {checks.count(len(past), 'twin')}."
        )
    if every := options.snapshot_every:

        def lacks_snapshots(config: TwinConfig) -> bool:
            kept = {examples // every for examples in (*folder.snapshots(config.name), plan.seen[config.name])}
            return len(kept - {0}) < plan.seen[config.name] // max(every, config.batch_size)

        if late := list(filter(lacks_snapshots, started)):
            notes.append(
                f"Already past some of these snapshots: {checks.count(len(late), 'twin')}. "
                "To get the earlier ones, move their files away, or train into a new --out."
            )
    return notes


def disk_needed(plan: Plan, options: Options, data: Splits) -> int:
    """About how many bytes the folder will grow by."""
    tests = 4 * sum(map(len, data.tests.values()))
    history = 32 * options.examples // options.eval_every
    total = 0 if (options.out / "data").exists() else 26 * len(data.train)
    for config in plan.pending:
        weights = 4 * grid.size_of(config)
        total += 0 if plan.seen[config.name] else 3 * weights + tests + history + 10_000
        if options.snapshot_every:
            snapshots = plan.left(config) // max(options.snapshot_every, config.batch_size)
            total += snapshots * (weights + tests + history // 2 + 4_000)
    return total


def disk_free(path: Path) -> int:
    return shutil.disk_usage(next(place for place in (path, *path.absolute().parents) if place.exists())).free


def seconds_needed(plan: Plan, options: Options, data: Splits) -> float:
    """About how long the busiest device will take."""
    left, totals = {config: plan.left(config) for config in plan.pending}, [0.0]
    for device, workers in plan.workers.items():
        tasks = [task for task in plan.tasks if task.choice.device == device]
        others = [(task.configs, task.choice) for task in tasks if not task.choice.is_cuda_kernel]
        totals.append(forecast.on_workers(others, workers, left, data, options.eval_every))
        if on_kernel := [config for task in tasks if task.choice.is_cuda_kernel for config in task.configs]:
            totals[-1] += forecast.on_gpu(on_kernel, plan.placement.reports[device], left, data, options.eval_every)
    return max(totals)
