"""Puts each parent's state at its fork points into the run folder. The shared past is thus trained once."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

import joblib
from tqdm import tqdm

from dyckinterp.files import lock
from dyckinterp.sweeps.parents import Parent
from dyckinterp.sweeps.sweep import Sweep
from dyckinterp.training.ledger import SAVE_SECONDS
from dyckinterp.training.replay import Replay, latest_state
from dyckinterp.training.trail import Trail
from dyckinterp.twins import twin_file
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.twin_file import Record


def waiting(sweep: Sweep) -> dict[TwinConfig, int]:
    """For each parent that this shard still needs, about how many examples must be replayed."""
    needed = {config.parent for config in sweep.configs if not sweep.folder.twin_file(config.name).exists()}
    result = {}
    for config, parent in sweep.parents.items():
        if config in needed and (missing := _missing(parent, sweep)):
            stored = latest_state(parent.trail, missing[0], [sweep.folder, parent.trail.folder])
            result[config] = missing[-1] - (stored.examples if stored else 0)
    return result


def _missing(parent: Parent, sweep: Sweep) -> list[int]:
    return sorted(set(parent.points) - set(sweep.folder.states(parent.trail.config.name)))


def check_kin(sweep: Sweep) -> None:
    """Refuse a folder that holds another twin of a parent's name, or that twin's forks or states."""
    shared_until: dict[tuple[Path, int], Trail] = {}
    for config in sweep.configs:
        if config.parent is not None:
            name, at = config.parent.name, config.forked_at
            files = (
                sweep.folder.twin_file(config.name),
                sweep.folder.state_file(name, at),
                sweep.folder.twin_file(name),
            )
            shared_until |= {(file, at): sweep.parents[config.parent].trail for file in files if file.exists()}
    for (file, at), trail in shared_until.items():
        try:
            record = twin_file.read(file)
        except twin_file.TwinFileError:
            continue  # it fails by name when its turn comes
        if not trail.passed_through(record, min(at, record.examples)):
            raise ValueError(f"{file} comes from another twin named {trail.config.name}. Choose another --out.")


def reach(sweep: Sweep) -> None:
    """Replays the parents side by side, in threads, since the kernel leaves Python free."""
    work, stop = waiting(sweep), threading.Event()
    if not work:
        return
    style = {"desc": "Replaying the parents", "unit": " examples", "unit_scale": True, "leave": False, "delay": 1}
    style["mininterval"] = 0.5 if sys.stderr.isatty() else 10
    with (
        tqdm(total=sum(work.values()), disable=sweep.options.quiet, **style) as bar,
        ThreadPoolExecutor(sweep.options.workers or joblib.cpu_count()) as threads,
    ):
        try:
            for done in as_completed([threads.submit(_reach, sweep.parents[each], sweep, bar, stop) for each in work]):
                done.result()
        finally:
            stop.set()


def _reach(parent: Parent, sweep: Sweep, bar: tqdm, stop: threading.Event) -> None:
    name = parent.trail.config.name
    while not stop.is_set():
        with lock(sweep.folder.lock_file(f"{name}.replay"), wait=False) as taken:
            if taken:
                for at in _missing(parent, sweep):
                    _replay_to(at, parent, sweep, bar, stop)
                return
        stop.wait(0.2)  # another shard is replaying it


def _replay_to(at: int, parent: Parent, sweep: Sweep, bar: tqdm, stop: threading.Event) -> None:
    """A state on the way is stored now and then, so that a replay that is stopped can resume."""
    trail, folder = parent.trail, sweep.folder
    replay = Replay(trail, sweep.data, sweep.options.eval_every, latest_state(trail, at, [folder, trail.folder]))
    on_the_way: list[Path] = []
    saved_at, ending = time.monotonic(), trail.ending
    if trail.predictions:
        ending = {"examples": trail.examples, "rule": sweep.data.rule(trail.predictions)}

    def keep(record: Record) -> None:
        own_ending = ending if record.config == trail.config else None
        twin_file.save(
            replace(record, parent_ending=own_ending), folder.state_file(record.config.name, record.examples)
        )
        while on_the_way:
            on_the_way.pop().unlink(missing_ok=True)

    for examples in replay.advance(at):
        bar.update(examples)
        record = replay.record
        is_checked = record.examples in record.history["examples"]
        if is_checked and record.examples < at and time.monotonic() - saved_at > SAVE_SECONDS / 2:
            file = folder.state_file(record.config.name, record.examples)
            if not file.exists():
                keep(record)
                on_the_way.append(file)
            saved_at = time.monotonic()
        if stop.is_set():
            return
    state = replay.record
    for _ in replay.confirm():
        if stop.is_set():
            return
    keep(state)
