"""Trains a sweep on this machine's worker processes and stops them cleanly, or says what that would take.

Workers are plain subprocesses, not `multiprocessing`'s, so a script needs no `__main__` guard.
"""

import os
import signal
import subprocess
import threading
import time
import warnings
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Pipe, wait
from typing import Any

from dyckinterp import checks
from dyckinterp.sweeps import child, cost, fork_points
from dyckinterp.sweeps.backlog import backlog_of
from dyckinterp.sweeps.placement import Assignment, Placement, place
from dyckinterp.sweeps.progress import Progress
from dyckinterp.sweeps.sweep import Sweep
from dyckinterp.twins.run_folder import RunFolder

RETRY_SECONDS = 1.0  # between looks at a twin that another sweep holds
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def train(sweep: Sweep, signals: bool = True) -> dict[str, str]:
    """Returns the reason for each twin that failed. With `signals`, Ctrl-C and SIGTERM stop it in good order."""
    placement = place(backlog_of(sweep))
    fork_points.check_parents(sweep)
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


class Worker:
    """A process that trains on one device, and so holds one CUDA context at most."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.assignment: Assignment | None = None
        self.connection, theirs = Pipe()
        # The child inherits the mask. So Ctrl-C, and the signal by which Slurm warns of a time limit,
        # reach the sweep alone, which then stops its workers in good order.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [*_STOP_SIGNALS, signal.SIGUSR2])
        try:
            self.process = subprocess.Popen(
                [*child.python_running("dyckinterp.sweeps.worker"), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=2,  # whatever a library prints goes to standard error
                pass_fds=[theirs.fileno()],
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
            theirs.close()

    def give(self, assignment: Assignment, sweep: Sweep) -> None:
        self.assignment, folder = assignment, RunFolder(sweep.folder.path.absolute())
        names = [config.name for config in assignment.configs]  # a config may hold a user's code, and a name does not
        with suppress(ConnectionError):  # its death shows when its reports end
            self.connection.send((folder, sweep.recipe, sweep.options.schedule, assignment.choice, names))


@contextmanager
def _stop_on_signals(enabled: bool) -> Iterator[list[int]]:
    """Collects stop signals instead of dying of them, and raises for the first on the way out."""
    caught: list[int] = []
    ours = _STOP_SIGNALS if enabled and threading.current_thread() is threading.main_thread() else ()
    before = {
        number: signal.signal(number, lambda received, _: caught.append(received))
        for number in ours
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if caught:
        raise KeyboardInterrupt if caught[0] == signal.SIGINT else SystemExit(128 + caught[0])


def launch(placement: Placement, signals: bool) -> dict[str, str]:
    """Run every assignment. Returns the reason for each twin that failed."""
    sweep, most_workers, progress, failures = placement.sweep, placement.workers, Progress(placement), {}
    # Each device's assignments, each with the time at which it may start.
    waiting = {
        device: deque((0.0, each) for each in placement.assignments if each.choice.device == device)
        for device in most_workers
    }
    ended = set[str]()
    workers: list[Worker] = []

    def hear(name: str, event: str, value: Any) -> None:
        if name not in ended:
            if event == "failed":
                failures[name] = value
            if event in ("done", "failed"):
                ended.add(name)
            progress.tell(name, event, value)

    def release(worker: Worker) -> None:
        """Queue again what it did not end: twins that another sweep holds, or those it was told to drop."""
        assignment, worker.assignment = worker.assignment, None
        if assignment and (left := tuple(config for config in assignment.configs if config.name not in ended)):
            waiting[worker.device].append((time.monotonic() + RETRY_SECONDS, replace(assignment, configs=left)))

    def bury(worker: Worker) -> None:
        workers.remove(worker)
        worker.connection.close()
        if (status := worker.process.wait()) and worker.assignment:
            for config in worker.assignment.configs:
                hear(config.name, "failed", f"its worker died with status {status}, perhaps for lack of memory.")
        release(worker)

    def hand_out(device: str) -> None:
        while waiting[device] and waiting[device][0][0] <= time.monotonic():
            own = [worker for worker in workers if worker.device == device]
            idle = next((worker for worker in own if worker.assignment is None), None)
            if idle is None:
                if len(own) == most_workers[device]:
                    return
                workers.append(idle := Worker(device))
            idle.give(waiting[device].popleft()[1], sweep)

    def listen(worker: Worker) -> None:
        try:
            name, event, value = worker.connection.recv()
        except (EOFError, OSError):
            return bury(worker)
        return release(worker) if event == "idle" else hear(name, event, value)

    with _stop_on_signals(signals) as caught:
        try:
            while not caught and (any(waiting.values()) or any(worker.assignment for worker in workers)):
                for device in waiting:
                    hand_out(device)
                ready = wait([worker.connection for worker in workers], timeout=0.2)
                for worker in [worker for worker in workers if worker.connection in ready]:
                    listen(worker)
        finally:
            for worker in workers:
                worker.connection.close()  # all at once, so that they save side by side
            for worker in workers:
                worker.process.wait()
            progress.close()
        if caught:
            progress.say("Every twin in progress is saved.")
    return failures
