"""Trains a twin again on the CPU kernel, to reach a state that was not kept. It is held to its past on the way."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tqdm import tqdm

from dyckinterp import checks
from dyckinterp.language.splits import Splits
from dyckinterp.training.choice import Choice
from dyckinterp.training.examples import Examples
from dyckinterp.training.first_state import at_birth, forked
from dyckinterp.training.past import CannotReplay, Past
from dyckinterp.training.schedule import Schedule
from dyckinterp.training.steps import Dropped, InStep, enter_losses, enter_scores, enter_state
from dyckinterp.twins import twin_file
from dyckinterp.twins.config import whole_batches
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import Record
from dyckinterp.twins.weights import Weights

STRIDE = 512  # steps between reports
EVAL_EVERY = 5_000


class Replay:
    """Goes forward only. It evaluates where the twin did and, beyond its known past, every `eval_every` examples."""

    def __init__(self, past: Past, data: Splits, eval_every: int = EVAL_EVERY, stored: Record | None = None) -> None:
        self.past, self.data, self.schedule = past, data, Schedule(10**12, eval_every)
        self.examples = Examples(data, past.recipe, past.folder, [past.config])
        self.record = stored or at_birth(past.config.lineage[0], past.recipe, past.folder)
        self._unchecked = False  # whether steps have been taken since the last check
        self._take_forks()

    def advance(self, until: int) -> Iterator[int]:
        """Train on to `until` examples. Yields the examples of each stretch, after which `record` is whole."""
        if until > self.record.examples:
            self.past.check_replay(until)
        size, twin = self.record.config.batch_size, None
        forks = [config.forked_at for config in self.past.config.lineage]
        while self.record.examples < until:
            record = replace(self.record, predictions={})
            start, evaluation = record.examples, self._next_evaluation()
            marks = (until, evaluation, start + STRIDE * size, self.past.examples, *forks)
            stop = min(mark for mark in marks if mark > start)
            if twin is None or start in forks:  # a fork goes on under other conditions
                twin = InStep([record], Choice("native"), self.data, self.examples)
            try:
                enter_losses(record, twin.advance(stop // size)[0])
                enter_state(record, twin.engine.states()[0])
                if stop in (until, evaluation):
                    enter_scores(record, twin.scores()[0], self.data, stop == evaluation)
            except Dropped as dropped:
                raise CannotReplay(f"{record.config.name} turns NaN or infinite within {stop:,} examples.") from dropped
            self.record, self._unchecked = record, True
            self._take_forks()
            if stop in (evaluation, self.past.examples):
                self._check()
            yield stop - start

    @property
    def checkpoint(self) -> int:
        """The examples at which the steps so far will have been checked against the past, as far as they can be."""
        checkpoint = min(self._next_evaluation(), self.past.examples)
        can_be_checked = self._unchecked and self.record.examples < checkpoint <= self.past.native_until
        return checkpoint if can_be_checked else self.record.examples

    def confirm(self) -> Iterator[int]:
        """Train on to the twin's next known evaluation, so that the steps since the last one are checked too."""
        return self.advance(self.checkpoint)

    def _take_forks(self) -> None:
        for config in self.past.config.lineage[len(self.record.config.lineage) :]:
            if config.forked_at == self.record.examples:
                self.record = forked(self.record, config)

    def _next_evaluation(self) -> int:
        known, size = self.past.history["examples"], self.record.config.batch_size
        if later := known[known > self.record.examples].tolist():
            return int(later[0])
        return size * self.schedule.next_evaluation(max(self.record.step, self.past.examples // size - 1), size)

    def _check(self) -> None:
        self._unchecked = False
        if not self.past.passed_through(self.record, self.record.examples):
            raise CannotReplay(
                f"a replay of {self.past.config.name} departs from its history by {self.record.examples:,} examples, "
                "so it would be another twin. Its file was changed, or it was not trained as its name says."
            )


def latest_state(past: Past, at: int, folders: Iterable[RunFolder]) -> Record | None:
    """The latest stored state, Adam's included, that the twin had within its first `at` examples."""
    lineage, found = past.config.lineage, []
    ends = [*(min(at, config.forked_at) for config in lineage[1:]), at]
    for folder in dict.fromkeys(folders):
        for config, end in zip(lineage, ends, strict=True):
            kept = [examples for examples in folder.states(config.name) if examples <= end]
            files = [folder.twin_file(config.name), *(folder.state_file(config.name, each) for each in kept[-1:])]
            for file in (*files, folder.passing_state_file(past.config.name)):
                with suppress(FileNotFoundError):  # a passing state may go at any moment
                    record = twin_file.read(file)
                    if record.config == config and record.examples <= end and _fits(record, past):
                        found.append(record)
    return max(found, key=lambda record: (record.examples, len(record.config.lineage)), default=None)


def _fits(record: Record, past: Past) -> bool:
    """Whether it is this twin's whole state, and has the same rows of history as far as they are known."""
    known = min(record.examples, past.examples)
    ours, theirs = (
        [each for each in history["examples"] if each <= known] for history in (past.history, record.history)
    )
    return bool(record.adam_first) and ours == theirs and past.passed_through(record, record.examples)


def weights_at(past: Past, at: int, end: int, snapshots: Iterable[int]) -> Weights:
    """The twin's weights after `at` of its `end` examples, with a progress bar if that takes long."""
    name, at = past.config.name, whole_batches(at, past.config.batch_size)
    if at > end:
        raise CannotReplay(f"{name} ends at {end:,} examples, so it has no weights at {at:,}.")
    valid = f"Valid: {checks.listing(sorted({0, *snapshots, end}), 20)}. --snapshot-every keeps others."
    ((_, weights),) = weights_along(past, [at], valid)
    return weights


def weights_along(
    past: Past, points: Sequence[int], instead: str = "", progress: bool = True
) -> Iterator[tuple[int, Weights]]:
    """The weights at some rising points, from one replay. Each is held back until the steps to it are checked."""
    stored = latest_state(past, points[0], [past.folder])
    if stored is None or stored.examples < points[0]:
        past.check_replay(points[0], instead)
    replay, waiting = Replay(past, past.folder.data(past.recipe, past.config.task), stored=stored), deque(points)
    style = {"unit": " examples", "unit_scale": True, "mininterval": 1, "leave": False, "delay": 1}
    total = points[-1] - replay.record.examples
    with tqdm(desc=f"Replaying {past.config.name}", total=total, disable=not progress, **style) as bar:
        while waiting:
            reached: list[tuple[int, Weights]] = []
            while waiting and (not reached or waiting[0] <= replay.checkpoint):
                for examples in replay.advance(at := waiting.popleft()):
                    bar.update(examples)
                reached.append((at, replay.record.weights))
            list(replay.confirm())
            yield from reached
