"""Keeps the parents of a run folder's forks: their states at the fork points, and how they ended.

The shared past is thus trained once. Within a folder, one name means one parent.
"""

import math
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from dyckinterp.errors import BadValue
from dyckinterp.files import lock
from dyckinterp.language.splits import Splits
from dyckinterp.sweeps.sweep import Sweep
from dyckinterp.training.ledger import SAVE_SECONDS
from dyckinterp.training.past import Past
from dyckinterp.training.replay import Replay, latest_state
from dyckinterp.twins import twin_file
from dyckinterp.twins.config import TwinConfig

Ending = dict[str, Any]  # `parent_ending` in docs/format.md


def waiting(sweep: Sweep) -> dict[TwinConfig, int]:
    """For each parent that this shard still needs, about how many examples must be replayed."""
    needed = {config.parent for config in sweep.configs if not sweep.folder.twin_file(config.name).exists()}
    result = {}
    for config, past in sweep.parents.items():
        if config in needed and (missing := _missing(past, sweep)):
            stored = latest_state(past, missing[0], [sweep.folder, past.folder])
            result[config] = missing[-1] - (stored.examples if stored else 0)
    return result


def _missing(past: Past, sweep: Sweep) -> list[int]:
    return sorted(set(sweep.fork_points[past.config]) - set(sweep.folder.states(past.config.name)))


def reach(sweep: Sweep) -> None:
    """Replays the parents side by side, in threads, since the kernel leaves Python free."""
    _update_endings(sweep)
    work, stop = waiting(sweep), threading.Event()
    if not work:
        return
    style = {"desc": "Replaying the parents", "unit": " examples", "unit_scale": True, "leave": False, "delay": 1}
    style["mininterval"] = 0.5 if sys.stderr.isatty() else 10
    with (
        tqdm(total=sum(work.values()), disable=sweep.options.quiet, **style) as bar,
        ThreadPoolExecutor(sweep.options.most_workers("cpu")) as threads,
    ):
        try:
            for done in as_completed([threads.submit(_reach, sweep.parents[each], sweep, bar, stop) for each in work]):
                done.result()
        finally:
            stop.set()


def _reach(past: Past, sweep: Sweep, bar: tqdm, stop: threading.Event) -> None:
    name = past.config.name
    while not stop.is_set():
        with lock(sweep.folder.lock_file(f"{name}.replay"), wait=False) as taken:
            if taken:
                for at in _missing(past, sweep):
                    _replay_to(at, past, sweep, bar, stop)
                return
        stop.wait(0.2)  # another shard is replaying it


def _replay_to(at: int, past: Past, sweep: Sweep, bar: tqdm, stop: threading.Event) -> None:
    """A state on the way is stored now and then, so that a replay that is stopped can resume."""
    folder = sweep.folder
    replay = Replay(past, sweep.data, sweep.options.eval_every, latest_state(past, at, [folder, past.folder]))
    passing, saved_at = folder.passing_state_file(past.config.name), time.monotonic()
    for examples in replay.advance(at):
        bar.update(examples)
        record = replay.record
        is_checked = record.examples in record.history["examples"]
        if is_checked and record.examples < at and time.monotonic() - saved_at > SAVE_SECONDS / 2:
            twin_file.save(record, passing)
            saved_at = time.monotonic()
        if stop.is_set():
            return
    state = replace(replay.record, parent_ending=_ending_of(past, sweep.data))
    for _ in replay.confirm():
        if stop.is_set():
            return
    twin_file.save(state, folder.state_file(past.config.name, at))
    with suppress(FileNotFoundError):
        if twin_file.read(passing).examples <= at:  # a later one is that of a stopped replay, which may yet resume
            passing.unlink()


def _ending_of(past: Past, data: Splits) -> Ending | None:
    if not past.predictions:
        return past.ending
    ending = {"examples": past.examples, "rule": data.rule(past.predictions), "sha256": past.sha256}
    return ending | data.accuracies(past.predictions)


def check_parents(sweep: Sweep) -> None:
    """Refuse a folder that holds anything of another twin with a parent's name, at whatever point that was forked."""
    for past in sweep.parents.values():
        _check_one_parent(past, sweep)


def _check_one_parent(past: Past, sweep: Sweep) -> None:
    for file, shared in _files_of(past, sweep):
        try:
            record = twin_file.read(file)
        except twin_file.TwinFileError:
            continue  # it fails by name when its turn comes
        is_the_same = past.passed_through(record, min(shared, record.examples))
        if file != sweep.folder.twin_file(past.config.name):  # that one's `parent_ending` is of a grandparent
            is_the_same = is_the_same and _may_have_ended_so(past, record.parent_ending)
        if not is_the_same:
            raise BadValue(f"{file} comes from another twin named {past.config.name}. Choose another --out.")


def _files_of(past: Past, sweep: Sweep) -> Iterator[tuple[Path, int]]:
    """Each with the examples that it shares with the parent. Of other sweeps' forks, one for each point is enough."""
    folder, name = sweep.folder, past.config.name
    asked_for = {config for config in sweep.configs if config.parent == past.config}
    if folder.twin_file(name).exists():
        yield folder.twin_file(name), max([past.examples, *(config.forked_at for config in asked_for)])
    for at in folder.states(name):
        yield folder.state_file(name, at), at
    seen = set()
    for file in folder.twin_files():
        if file.stem.rpartition("_at")[0] == name:
            with suppress(ValueError):  # a file with no twin's name is reported when the folder is opened
                fork = TwinConfig.from_name(file.stem, past.config.task)
                if fork in asked_for or fork.forked_at not in seen:
                    seen.add(fork.forked_at)
                    yield file, fork.forked_at


def _may_have_ended_so(past: Past, ending: Ending | None) -> bool:
    """Two twins of one name may part only after a fork point, and then this alone tells them apart."""
    if not ending or "sha256" not in ending:
        return True
    if ending["examples"] == past.examples and past.sha256:
        return bool(ending["sha256"] == past.sha256)
    row = past.history["examples"] == ending["examples"]
    known = [(accuracy, ending[key]) for key in ("id_acc", "ood_acc") for accuracy in past.history[key][row]]
    return all(ours == theirs or math.isnan(ours) for ours, theirs in known)


def _update_endings(sweep: Sweep) -> None:
    """A parent may have been trained on since its forks, or its states, were stored."""
    folder = sweep.folder
    for config, past in sweep.parents.items():
        if (ending := _ending_of(past, sweep.data)) is None:
            continue
        forks = [fork for fork in sweep.configs if fork.parent == config]
        for at in {fork.forked_at for fork in forks}:
            _update(folder.state_file(config.name, at), ending, sweep.options.examples)
        for fork in forks:
            if folder.twin_file(fork.name).exists():
                with lock(folder.lock_file(fork.name), wait=False) as taken:
                    if taken:  # otherwise another sweep is training it
                        _update(folder.twin_file(fork.name), ending, sweep.options.examples)


def _update(file: Path, ending: Ending, examples: int) -> None:
    """Only an ending after as many examples as the fork will have is of use, so no other takes the place of one."""
    with suppress(FileNotFoundError, twin_file.TwinFileError):  # a damaged file fails by name when its turn comes
        record = twin_file.read(file)
        known, size = record.parent_ending or {}, record.config.batch_size
        is_of_use = 0 <= ending["examples"] - examples < size and record.examples <= ending["examples"]
        if is_of_use and (known.get("examples"), known.get("rule")) != (ending["examples"], ending["rule"]):
            twin_file.save(replace(record, parent_ending=ending), file)
