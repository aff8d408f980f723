"""Works out what a sweep has left to do, and hands it out as tasks, longest first."""

import math
import shutil
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import joblib
import numpy as np

from dyckinterp import checks
from dyckinterp.config import TwinConfig
from dyckinterp.data import Splits
from dyckinterp.folder import RunFolder
from dyckinterp.store import Recipe
from train import grid
from train.engines import Choice, choose
from train.loop import new_record
from train.options import Options

CPU_STACK, GPU_STACK = 8, 256


@dataclass(frozen=True)
class Task:
    """Twins that one worker trains together: one, or a stack."""

    configs: tuple[TwinConfig, ...]
    choice: Choice


@dataclass
class Plan:
    configs: list[TwinConfig]
    examples: int
    seen: dict[str, int] = field(default_factory=dict)  # examples that each twin has behind it
    tasks: list[Task] = field(default_factory=list)
    workers: int = 1
    notes: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def pending(self) -> list[TwinConfig]:
        return [config for task in self.tasks for config in task.configs]

    def left(self, config: TwinConfig) -> int:
        return max(0, self.examples - self.seen[config.name])

    def work(self, task: Task) -> int:
        return sum(self.left(config) * grid.cost(config, task.choice.engine) for config in task.configs)


def make_plan(configs: list[TwinConfig], options: Options, folder: RunFolder, recipe: Recipe) -> Plan:
    plan = Plan(configs, options.examples)
    groups: dict[tuple[object, ...], list[TwinConfig]] = defaultdict(list)
    choices: dict[object, tuple[Choice, str | None]] = {}
    reasons: dict[tuple[Choice, str], int] = defaultdict(int)
    switched = 0
    for config in configs:
        try:
            record = folder.read_twin(config.name, recipe) if folder.twin_file(config.name).exists() else None
            plan.seen[config.name] = record.examples if record else 0
        except (ValueError, OSError) as error:
            plan.failures[config.name] = str(error)
            continue
        if plan.left(config):
            shape = grid.shape_of(config)
            if shape not in choices:
                choices[shape] = choose(config, options.engine, options.device, options.isa)
            choice, reason = choices[shape]
            groups[choice, shape, config.batch_size].append(config)
            switched += bool(record and record.engines[-1]["engine"] == "native" != choice.engine)
            if reason:
                reasons[choice, reason] += 1
    for (choice, reason), twins in reasons.items():
        plan.notes.append(f"Using the slower {choice.engine} engine for {checks.count(twins, 'twin')}: {reason}.")
    if switched:
        plan.notes.append(
            f"Leaving the native engine, and so its promise of the same bits: {checks.count(switched, 'twin')}."
        )
    if options.stack_size and choices and all(choice.engine != "stacked" for choice, _ in choices.values()):
        plan.notes.append("--stack-size has no effect, since no twin here is trained on the stacked engine.")
    plan.notes += _notes_on_earlier_work(plan, options, folder)

    on_cpu = options.device == "cpu"
    workers = options.workers or (joblib.cpu_count() if on_cpu else 1)
    for group in groups.values():
        choice = choices[grid.shape_of(group[0])][0]
        size = 1
        if choice.engine == "stacked":
            size = options.stack_size or min(CPU_STACK if on_cpu else GPU_STACK, math.ceil(len(group) / workers))
        group.sort(key=plan.left)
        plan.tasks += [Task(tuple(group[first : first + size]), choice) for first in range(0, len(group), size)]
    plan.tasks.sort(key=plan.work, reverse=True)
    plan.workers = max(1, min(workers, len(plan.tasks)))
    return plan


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


def seconds_needed(plan: Plan, options: Options, recipe: Recipe, data: Splits) -> float:
    """Times a few steps of the dearest task on each engine and architecture, and scales by cost."""
    rates: dict[tuple[Choice, str], float] = {}
    loads = [0.0] * plan.workers
    for task in plan.tasks:
        kind = (task.choice, task.configs[0].arch)
        if kind not in rates:
            rates[kind] = _seconds_per_cost(task, options, recipe, data)
        loads[loads.index(min(loads))] += rates[kind] * plan.work(task)
    return max(loads)


def _seconds_per_cost(task: Task, options: Options, recipe: Recipe, data: Splits) -> float:
    from threadpoolctl import threadpool_limits

    config, twins = task.configs[0], len(task.configs)
    engine = task.choice.start([new_record(each, recipe) for each in task.configs], data.train)
    with threadpool_limits(1):
        for steps in (2**power for power in range(20)):
            rows = np.arange(steps * config.batch_size).reshape(1, steps, -1).repeat(twins, 0) % len(data.train)
            began = time.perf_counter()
            engine.advance(rows)
            training = time.perf_counter() - began
            if training > 0.2 and steps > 1:
                break
        sample = data.id_test.tokens[:1000]
        began = time.perf_counter()
        engine.score(sample)
        scoring = (time.perf_counter() - began) * sum(map(len, data.tests.values())) / len(sample)
    per_example = training / rows[0].size + scoring / max(options.eval_every, config.batch_size)
    return per_example / twins / grid.cost(config, task.choice.engine)
