"""Hands out what a sweep has left to do as tasks, longest first."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import joblib

from dyckinterp import checks
from dyckinterp.sweeps import forecast, fork_points, grid
from dyckinterp.sweeps.backlog import Backlog, backlog_of, notes_on
from dyckinterp.sweeps.options import Options
from dyckinterp.sweeps.placement import Placement, place
from dyckinterp.sweeps.sweep import Sweep
from dyckinterp.training.choice import Choice
from dyckinterp.twins.config import TwinConfig


@dataclass(frozen=True)
class Task:
    """Twins that one worker trains together: one, a stack, or all that the CUDA kernel trains on one GPU."""

    configs: tuple[TwinConfig, ...]
    choice: Choice


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    backlog: Backlog
    placement: Placement
    tasks: list[Task]

    @property
    def workers(self) -> dict[str, int]:
        """How many processes train on each device."""
        tasks = Counter(task.choice.device for task in self.tasks)
        return {device: min(_most_workers(device, self.sweep.options), count) for device, count in tasks.items()}

    @property
    def notes(self) -> list[str]:
        """What the user should be warned of."""
        notes, choices = self.placement.notes, self.placement.choices
        in_torch = {config for config, choice in choices.items() if choice.kind.numerics is None}
        if leaving := len(in_torch & self.backlog.with_promised_bits):
            notes.append(
                f"Leaving the native engine, and so its promise of the same bits: {checks.count(leaving, 'twin')}."
            )
        stacks = any(choice.kind.stack_size(choice.device) > 1 for choice in choices.values())
        if self.sweep.options.stack_size and choices and not stacks:
            notes.append("--stack-size has no effect, since no twin here is trained on the stacked engine.")
        return notes + notes_on(self.backlog, self.sweep)

    def seconds(self) -> float:
        """About how long the busiest device will take. This times a few steps."""
        totals, left = [0.0], self.backlog.left
        for device, workers in self.workers.items():
            tasks = [task for task in self.tasks if task.choice.device == device]
            others = [(task.configs, task.choice) for task in tasks if not task.choice.is_cuda_kernel]
            totals.append(forecast.on_workers(others, workers, left, self.sweep))
            if on_kernel := [config for task in tasks if task.choice.is_cuda_kernel for config in task.configs]:
                totals[-1] += forecast.on_gpu(on_kernel, self.placement.reports[device], left, self.sweep)
        replays = fork_points.waiting(self.sweep)
        alone = [([parent], Choice("native")) for parent, examples in replays.items() if examples]
        return max(totals) + forecast.on_workers(alone, _most_workers("cpu", self.sweep.options), replays, self.sweep)


def make_plan(sweep: Sweep) -> Plan:
    backlog = backlog_of(sweep)
    placement = place(backlog.left, sweep)
    groups: dict[tuple[Choice, object, int], list[TwinConfig]] = defaultdict(list)
    for config, choice in placement.choices.items():
        groups[choice, None if choice.is_cuda_kernel else grid.shape_of(config), config.batch_size].append(config)
    tasks = []
    for (choice, *_), group in groups.items():
        size = _task_size(choice, len(group), sweep.options)
        group.sort(key=backlog.left.__getitem__)
        tasks += [Task(tuple(group[first : first + size]), choice) for first in range(0, len(group), size)]
    tasks.sort(key=lambda task: forecast.work(task.configs, task.choice.engine, backlog.left), reverse=True)
    return Plan(sweep, backlog, placement, tasks)


def _most_workers(device: str, options: Options) -> int:
    if device == "cpu":
        return options.workers or joblib.cpu_count()
    return (options.workers or 1) if options.names_gpus else 1


def _task_size(choice: Choice, twins: int, options: Options) -> int:
    if choice.is_cuda_kernel:
        return twins
    usual = choice.kind.stack_size(choice.device)
    if usual > 1 and options.stack_size:
        return options.stack_size
    return min(usual, math.ceil(twins / _most_workers(choice.device, options)))
