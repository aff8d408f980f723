"""The one training loop that all engines share: data order, evaluation and saving."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from dyckinterp import rules, store
from dyckinterp.config import TwinConfig
from dyckinterp.data import Splits
from dyckinterp.files import lock
from dyckinterp.folder import RunFolder
from dyckinterp.store import HISTORY, Recipe, Record
from dyckinterp.weights import initial_weights
from train.engines import Choice, Engine
from train.order import Order

SAVE_SECONDS = 20
CALL_SECONDS = 0.25  # an engine call grows to about this, which bounds the delay of a stop
CALL_EXAMPLES = 50_000


@dataclass(frozen=True)
class Schedule:
    """Counted in examples. Each event falls on the first step that reaches it."""

    examples: int
    eval_every: int
    snapshot_every: int | None = None

    def steps(self, batch_size: int) -> int:
        return -(-self.examples // batch_size)


def _next_step(every: int, step: int, batch_size: int) -> int:
    """The first step after `step` that reaches a new multiple of `every` examples."""
    return -(-(step * batch_size // every + 1) * every // batch_size)


def new_record(config: TwinConfig, recipe: Recipe) -> Record:
    weights = initial_weights(config)
    zeros = {name: np.zeros_like(tensor) for name, tensor in weights.items()}
    history = {key: np.empty(0, np.int64 if key == "examples" else np.float64) for key in HISTORY}
    return Record(config, recipe, weights, zeros, zeros, history)


def resume(folder: RunFolder, config: TwinConfig, recipe: Recipe) -> Record:
    file = folder.twin_file(config.name)
    record = folder.read_twin(config.name, recipe) if file.exists() else new_record(config, recipe)
    if not record.adam_first:
        raise store.TwinFileError(f"{file} has no Adam state, so it cannot be trained on. Move it away to regrow it.")
    return record


@dataclass
class Trainer:
    """Trains twins into a folder.

    `tell(name, event, value)` hears `"at"` with the examples so far, and in the end one of `"done"`,
    `"failed"` with the reason, or `"busy"` when another sweep holds the twin. A stopped twin has no end.
    """

    folder: RunFolder
    recipe: Recipe
    data: Splits
    schedule: Schedule
    tell: Callable[[str, str, object], None]
    stopping: Callable[[], bool] = lambda: False

    def train(self, configs: Sequence[TwinConfig], choice: Choice) -> None:
        """Bring twins of one shape and batch size to the schedule's length."""
        with ExitStack() as locks:
            records = [record for config in configs if (record := self._claim(config, locks))]
            last = self.schedule.steps(configs[0].batch_size)
            while records and not self.stopping():
                # An engine's twins move in step, so those that are behind first catch up.
                behind = min(record.step for record in records)
                ahead = [record for record in records if record.step > behind]
                until = min([last, *(record.step for record in ahead)])
                records = ahead + self._run([record for record in records if record.step == behind], choice, until)
                for record in records:
                    if record.step >= last:
                        self.tell(record.config.name, "done", self._summary(record))
                records = [record for record in records if record.step < last]

    def _claim(self, config: TwinConfig, locks: ExitStack) -> Record | None:
        try:
            if not locks.enter_context(lock(self.folder.lock_file(config.name), wait=False)):
                self.tell(config.name, "busy", None)
                return None
            self.folder.remove_leftovers(config.name)
            return resume(self.folder, config, self.recipe)
        except (OSError, ValueError) as error:
            self.tell(config.name, "failed", str(error))
            return None

    def _run(self, records: list[Record], choice: Choice, until: int) -> list[Record]:
        """Train to step `until` or until told to stop. Returns the twins that have not failed."""
        step, size, schedule = records[0].step, records[0].config.batch_size, self.schedule
        if step >= until:
            return records
        for record in records:
            record.planned = schedule.examples
            used = {"engine": choice.engine, "numerics": choice.numerics}
            if not (record.engines and used.items() <= record.engines[-1].items()):
                record.engines.append(used | {"from_step": step})
        engine = choice.start(records, self.data.train)
        orders = {seed: Order(seed, len(self.data.train)) for seed in {r.config.shuffle_seed for r in records}}
        alive = dict(enumerate(records))
        stride, saved_at = 1, time.monotonic()

        while alive and step < until:
            evaluation = min(_next_step(schedule.eval_every, step, size), schedule.steps(size))
            snapshot = _next_step(schedule.snapshot_every, step, size) if schedule.snapshot_every else until + 1
            stop = min(step + stride, evaluation, snapshot, until)
            rows = {seed: order.rows(step * size, stop * size).reshape(-1, size) for seed, order in orders.items()}
            began = time.monotonic()
            losses = engine.advance(np.stack([rows[record.config.shuffle_seed] for record in records]))
            if time.monotonic() - began < CALL_SECONDS and stop - step == stride and stride * size < CALL_EXAMPLES:
                stride *= 2
            step = stop

            for index, record in list(alive.items()):
                record.step = step
                # Summed one at a time, so that the total does not depend on how the steps were cut up.
                record.loss_sum = float(np.cumsum([record.loss_sum, *losses[index].tolist()])[-1])
                if not np.isfinite(record.loss_sum):
                    self._diverged(alive.pop(index))
            stopping = self.stopping()
            # A save needs scores, so it comes early where an evaluation provides them anyway.
            due = time.monotonic() - saved_at > (SAVE_SECONDS / 2 if step == evaluation else SAVE_SECONDS)
            saving = stopping or step in (until, snapshot) or due
            if saving or step == evaluation:
                self._score(engine, alive, add_to_history=step == evaluation)
            if saving:
                self._save(engine, alive, snapshot=step == snapshot)
                saved_at = time.monotonic()
            for record in alive.values():
                self.tell(record.config.name, "at", record.examples)
            if stopping:
                break
        return list(alive.values())

    def _score(self, engine: Engine, alive: dict[int, Record], add_to_history: bool) -> None:
        tests = self.data.tests
        logits = engine.score(np.vstack([test.tokens for test in tests.values()]))
        cuts = np.cumsum([len(test) for test in tests.values()])[:-1]
        for index, record in list(alive.items()):
            if not np.isfinite(logits[index]).all():
                self._diverged(alive.pop(index))
                continue
            p_true = rules.probability(logits[index]).astype(np.float32)
            record.predictions = dict(zip(tests, np.split(p_true, cuts), strict=True))
            if add_to_history:
                before = record.history["examples"][-1:].sum() // record.config.batch_size
                row = {"examples": record.examples, "loss": record.loss_sum / (record.step - before)}
                row |= self.data.accuracies(record.predictions)
                record.history = {key: np.append(record.history[key], row[key]) for key in HISTORY}
                record.loss_sum = 0.0

    def _save(self, engine: Engine, alive: dict[int, Record], snapshot: bool) -> None:
        states = engine.states()
        for index, record in list(alive.items()):
            record.weights, record.adam_first, record.adam_second = states[index]
            if not all(np.isfinite(tensor).all() for group in states[index] for tensor in group.values()):
                self._diverged(alive.pop(index))
                continue
            name = record.config.name
            if self._overtaken(record):
                del alive[index]
                self.tell(name, "busy", None)
                continue
            try:
                if snapshot:  # first, or a crash in between would lose it for good
                    bare = replace(record, adam_first={}, adam_second={})
                    store.save(bare, self.folder.snapshot_file(name, record.examples))
                store.save(record, self.folder.twin_file(name))
            except OSError as error:
                del alive[index]
                self.tell(name, "failed", f"{error} Its last save is intact.")

    def _overtaken(self, record: Record) -> bool:
        """Whether another sweep has saved a later step, as it can where the file system has no locks."""
        try:
            return store.read(self.folder.twin_file(record.config.name)).step > record.step
        except (OSError, ValueError):
            return False

    def _diverged(self, record: Record) -> None:
        reason = f"training turned NaN or infinite within {record.examples:,} examples. Try a lower --lr."
        self.tell(record.config.name, "failed", reason)

    def _summary(self, record: Record) -> str:
        scores = self.data.accuracies(record.predictions)
        return f"ID {scores['id_acc']:.3f}  OOD {scores['ood_acc']:.3f}  {self.data.rule(record.predictions)}"
