"""Trains a twin again on the CPU kernel, to reach a state that was not kept. It is held to its trail on the way."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from dyckinterp import checks
from dyckinterp.kernel import cpu
from dyckinterp.language.datasets import Splits
from dyckinterp.training.beginnings import at_birth, forked
from dyckinterp.training.engines.native import NativeEngine
from dyckinterp.training.ledger import enter_losses, enter_scores, tokens_to_score
from dyckinterp.training.lessons import Stream, training_set
from dyckinterp.training.schedule import Schedule
from dyckinterp.training.trail import CannotReplay, Trail
from dyckinterp.twins import twin_file
from dyckinterp.twins.config import whole_batches
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import Record
from dyckinterp.twins.weights import Weights

STRIDE = 512  # steps between reports
EVAL_EVERY = 5_000


class Replay:
    """Goes forward only. It evaluates where the trail did and, past the trail's end, every `eval_every` examples."""

    def __init__(self, trail: Trail, data: Splits, eval_every: int = EVAL_EVERY, stored: Record | None = None) -> None:
        self.trail, self.data, self.schedule = trail, data, Schedule(10**12, eval_every)
        self.strings = training_set(data, trail.recipe, [trail.config])
        self.record = stored or at_birth(trail.config.lineage[0], trail.recipe, trail.folder)
        self._unchecked = False  # whether steps have been taken since the last check
        self._take_forks()

    def advance(self, until: int) -> Iterator[int]:
        """Train on to `until` examples. Yields the examples of each stretch, after which `record` is whole."""
        if until > self.record.examples:
            self.trail.check_replay(until)
        size, tests = self.record.config.batch_size, tokens_to_score(self.data)
        streams = {config: Stream(config, len(self.data.train)) for config in self.trail.config.lineage}
        marks = [self.trail.examples, *(config.forked_at for config in streams)]
        while self.record.examples < until:
            record, evaluation = replace(self.record), self._next_evaluation()
            stop = min(
                mark for mark in (until, evaluation, record.examples + STRIDE * size, *marks) if mark > record.examples
            )
            rows = streams[record.config].rows(record.examples, stop)
            engine = NativeEngine(record, self.strings)
            enter_losses(record, engine.advance(rows.reshape(1, -1, size))[0])
            ((record.weights, record.adam_first, record.adam_second),) = engine.states()
            record.engines = [{"engine": "native", "numerics": cpu.NUMERICS, "from_step": 0}]
            if not np.isfinite(record.loss_sum):
                raise CannotReplay(f"{record.config.name} turns NaN or infinite within {stop:,} examples.")
            record.predictions = {}
            if stop in (until, evaluation):
                enter_scores(record, engine.score(tests)[0], self.data, stop == evaluation)
            self.record, self._unchecked = record, True
            self._take_forks()
            if stop in (evaluation, self.trail.examples):
                self._check()
            yield len(rows)

    def confirm(self) -> Iterator[int]:
        """Train on to the trail's next evaluation, so that the steps since the last one are checked too."""
        checkpoint = min(self._next_evaluation(), self.trail.examples)
        if self._unchecked and checkpoint <= self.trail.native_until:
            yield from self.advance(checkpoint)

    def _take_forks(self) -> None:
        for config in self.trail.config.lineage[len(self.record.config.lineage) :]:
            if config.forked_at == self.record.examples:
                self.record = forked(self.record, config)

    def _next_evaluation(self) -> int:
        known, size = self.trail.history["examples"], self.record.config.batch_size
        if later := known[known > self.record.examples].tolist():
            return int(later[0])
        return size * self.schedule.next_evaluation(max(self.record.step, self.trail.examples // size - 1), size)

    def _check(self) -> None:
        self._unchecked = False
        if not self.trail.passed_through(self.record, self.record.examples):
            raise CannotReplay(
                f"a replay of {self.trail.config.name} departs from its history by {self.record.examples:,} examples, "
                "so it would be another twin. Its file was changed, or it was not trained as its name says."
            )


def latest_state(trail: Trail, at: int, folders: Iterable[RunFolder]) -> Record | None:
    """The latest stored state, Adam's included, that the twin had within its first `at` examples."""
    lineage, found = trail.config.lineage, []
    ends = [*(min(at, config.forked_at) for config in lineage[1:]), at]
    for folder in dict.fromkeys(folders):
        for config, end in zip(lineage, ends, strict=True):
            kept = [examples for examples in folder.states(config.name) if examples <= end]
            files = [folder.twin_file(config.name), *(folder.state_file(config.name, each) for each in kept[-1:])]
            for record in map(twin_file.read, filter(Path.exists, files)):
                if record.config == config and record.examples <= end and record.adam_first and _fits(record, trail):
                    found.append(record)
    return max(found, key=lambda record: (record.examples, len(record.config.lineage)), default=None)


def _fits(record: Record, trail: Trail) -> bool:
    """Whether it is this twin's state, and has the same rows of history as far as they are known."""
    known = min(record.examples, trail.examples)
    ours, theirs = (
        [each for each in history["examples"] if each <= known] for history in (trail.history, record.history)
    )
    return ours == theirs and trail.passed_through(record, record.examples)


def weights_at(trail: Trail, at: int, end: int, snapshots: Iterable[int]) -> Weights:
    """The twin's weights after `at` of its `end` examples, with a progress bar if that takes long."""
    name, at = trail.config.name, whole_batches(at, trail.config.batch_size)
    if at > end:
        raise CannotReplay(f"{name} ends at {end:,} examples, so it has no weights at {at:,}.")
    stored = latest_state(trail, at, [trail.folder])
    if stored is None or stored.examples < at:
        trail.check_replay(
            at, f"Valid: {checks.listing(sorted({0, *snapshots, end}), 20)}. --snapshot-every keeps others."
        )
    replay = Replay(trail, trail.folder.data(trail.recipe), stored=stored)
    with tqdm(
        desc=f"Replaying {name}",
        total=at - replay.record.examples,
        unit=" examples",
        unit_scale=True,
        mininterval=1,
        leave=False,
        delay=1,
    ) as bar:
        for examples in replay.advance(at):
            bar.update(examples)
        weights = replay.record.weights
        list(replay.confirm())
    return weights
