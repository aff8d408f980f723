"""Trains a sweep on this machine, or says what that would take."""

import warnings
from collections import Counter

from dyckinterp import checks
from dyckinterp.sweeps import disk, fork_points
from dyckinterp.sweeps.forecast import duration
from dyckinterp.sweeps.launch import launch
from dyckinterp.sweeps.plan import Plan, make_plan
from dyckinterp.sweeps.sweep import Sweep


def train(sweep: Sweep, signals: bool = True) -> dict[str, str]:
    """Returns the reason for each twin that failed. With `signals`, Ctrl-C and SIGTERM stop it in good order."""
    plan = make_plan(sweep)
    fork_points.check_kin(sweep)
    disk.make_room(sweep, plan.backlog)
    if sweep.options.quiet:
        for note in plan.notes:
            warnings.warn(note, stacklevel=3)
    else:
        print(_overview(plan), flush=True)
    fork_points.reach(sweep)
    return plan.backlog.unreadable | launch(plan, signals)


def dry_run(sweep: Sweep) -> None:
    plan = make_plan(sweep)
    for config in sweep.configs:
        seen = plan.backlog.seen.get(config)
        state = plan.backlog.unreadable.get(config.name) or (
            f"at {seen:,} examples" if seen != config.forked_at else "new"
        )
        print(f"{config.name:<26} {state}")
    print(_overview(plan))
    needed, free = (disk.spell_size(size) for size in (disk.needed(sweep, plan.backlog), disk.free(sweep.options.out)))
    print(f"Expect about {duration(plan.seconds())} and {needed} of disk ({free} is free).")
    print("This was a dry run: nothing was written.")


def _overview(plan: Plan) -> str:
    options, backlog = plan.sweep.options, plan.backlog
    engines = Counter(str(task.choice) for task in plan.tasks for _ in task.configs)
    parts = [f"{twins:,} to train on {engine}" for engine, twins in engines.items()]
    finished = len(backlog.seen) - len(backlog.left)
    if finished or not engines:
        parts.insert(0, f"{finished:,} already trained")
    if engines:
        parts.append(checks.count(sum(plan.workers.values()), "worker"))
    twins = f"{checks.count(len(plan.sweep.configs), 'twin')} of {options.examples:,} examples in {options.out}"
    lines = [f"{twins}: {', '.join(parts)}."]
    if replayed := sum(fork_points.waiting(plan.sweep).values()):
        lines.append(f"Before that, {replayed:,} of the parents' examples are replayed on the CPU.")
    if any(config.start for config in plan.sweep.configs):
        lines.append("These twins begin from saved weights, so their names alone cannot regrow them.")
    return "\n".join([*lines, *plan.placement.remarks, *plan.notes])
