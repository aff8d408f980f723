"""Trains a sweep on this machine, or says what that would take."""

import warnings
from collections import Counter

from dyckinterp import checks
from dyckinterp.sweeps import cost, families, fork_points
from dyckinterp.sweeps.backlog import backlog_of
from dyckinterp.sweeps.launch import launch
from dyckinterp.sweeps.placement import Placement, place
from dyckinterp.sweeps.sweep import Sweep


def train(sweep: Sweep, signals: bool = True) -> dict[str, str]:
    """Returns the reason for each twin that failed. With `signals`, Ctrl-C and SIGTERM stop it in good order."""
    placement = place(backlog_of(sweep))
    families.check_parents(sweep)
    cost.check_room(placement.backlog)
    sweep.create_folder()
    if sweep.options.quiet:
        for note in placement.notes:
            warnings.warn(note, stacklevel=3)
    else:
        print(_overview(placement), flush=True)
    fork_points.reach(sweep)
    return placement.backlog.unreadable | launch(placement, signals)


def dry_run(sweep: Sweep) -> None:
    placement = place(backlog_of(sweep))
    for config in sweep.configs:
        seen = placement.backlog.seen.get(config)
        state = placement.backlog.unreadable.get(config.name) or (
            f"at {seen:,} examples" if seen != config.forked_at else "new"
        )
        print(f"{config.name:<26} {state}")
    print(_overview(placement))
    print(f"Expect {cost.forecast(placement.backlog)}.")
    print("This was a dry run: nothing was written.")


def _overview(placement: Placement) -> str:
    options, backlog = placement.sweep.options, placement.backlog
    engines = Counter(map(str, placement.choices.values()))
    parts = [f"{twins:,} to train on {engine}" for engine, twins in engines.items()]
    finished = len(backlog.seen) - len(backlog.left)
    if finished or not engines:
        parts.insert(0, f"{finished:,} already trained")
    if engines:
        parts.append(checks.count(sum(placement.workers.values()), "worker"))
    twins = f"{checks.count(len(placement.sweep.configs), 'twin')} of {options.examples:,} examples in {options.out}"
    lines = [f"{twins}: {', '.join(parts)}."]
    if replayed := sum(fork_points.waiting(placement.sweep).values()):
        lines.append(f"Before that, {replayed:,} of the parents' examples are replayed on the CPU.")
    if any(config.start for config in placement.sweep.configs):
        lines.append("These twins begin from saved weights, so their names alone cannot regrow them.")
    return "\n".join([*lines, *placement.notes])
