"""Twins that are trained into a folder, on any engine: claiming them, saving them and telling how they fare."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from dyckinterp.files import lock
from dyckinterp.language.splits import Splits
from dyckinterp.training.engines import State
from dyckinterp.training.examples import Examples
from dyckinterp.training.first_state import at_birth, forked
from dyckinterp.training.schedule import Schedule
from dyckinterp.training.steps import Dropped, enter_scores, enter_state
from dyckinterp.twins import twin_file
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import Recipe, Record

SAVE_SECONDS = 20  # a twin in progress is saved at least this often


def resume(folder: RunFolder, config: TwinConfig, recipe: Recipe) -> Record:
    file = folder.twin_file(config.name)
    if file.exists():
        record = folder.read_twin(config.name, recipe)
    elif config.parent is None:
        record = at_birth(config, recipe, folder)
    else:  # the sweep has put the parent's state into the folder
        record = forked(twin_file.read(folder.state_file(config.parent.name, config.forked_at)), config)
    if not record.adam_first:
        raise twin_file.TwinFileError(
            f"{file} has no Adam state, so it cannot be trained on. Move it away to regrow it."
        )
    return record


@dataclass(frozen=True)
class Ledger:
    """Keeps the records of twins that are trained into a folder.

    `tell(name, event, value)` hears `"at"` with the examples so far, and in the end one of `"done"`,
    `"failed"` with the reason, or `"busy"` when another sweep holds the twin. A stopped twin has no end.
    """

    folder: RunFolder
    recipe: Recipe
    data: Splits
    schedule: Schedule
    tell: Callable[[str, str, object], None]
    stopping: Callable[[], bool] = lambda: False

    @contextmanager
    def claimed(self, configs: Iterable[TwinConfig]) -> Iterator[list[Record]]:
        """Lock some twins, and give the records of those that have training left to do."""
        with ExitStack() as locks:
            yield [record for config in configs if not self.stopping() and (record := self._claim(config, locks))]

    def _claim(self, config: TwinConfig, locks: ExitStack) -> Record | None:
        try:
            if not locks.enter_context(lock(self.folder.lock_file(config.name), wait=False)):
                self.tell(config.name, "busy", None)
                return None
            self.folder.remove_leftovers(config.name)
            record = resume(self.folder, config, self.recipe)
            if self.is_finished(record) and not self.folder.twin_file(config.name).exists():  # a fork at the very end
                twin_file.save(replace(record, planned=record.examples), self.folder.twin_file(config.name))
        except (OSError, ValueError) as error:
            self.tell(config.name, "failed", str(error))
            return None
        if self.is_finished(record):
            self.announce(record)
            return None
        return replace(record, planned=self.schedule.examples)

    def examples_of(self, configs: Sequence[TwinConfig]) -> Examples:
        return Examples(self.data, self.recipe, self.folder, configs)

    def add_scores(self, record: Record, logits: Float[np.ndarray, "string answer"]) -> None:
        enter_scores(record, logits, self.data, self.schedule.has_evaluation(record.step, record.config.batch_size))

    def save(self, record: Record, state: State) -> None:
        """Write the record with this state, and a snapshot if one is due. It must have its step's scores."""
        enter_state(record, state)
        if self._overtaken(record):
            raise Dropped("busy", None)
        name = record.config.name
        try:
            # The snapshot comes first, or a crash in between would lose it for good.
            if self.schedule.has_snapshot(record.step, record.config.batch_size):
                bare = replace(record, adam_first={}, adam_second={})
                twin_file.save(bare, self.folder.snapshot_file(name, record.examples))
            twin_file.save(record, self.folder.twin_file(name))
        except OSError as error:
            raise Dropped("failed", f"{error} Its last save is intact.") from error

    def is_finished(self, record: Record) -> bool:
        return record.step >= self.schedule.steps(record.config.batch_size)

    def announce(self, record: Record) -> None:
        """Tell that a twin is finished and saved."""
        scores = self.data.accuracies(record.predictions)
        label = self.data.rule(record.predictions) or ""
        summary = f"ID {scores['id_acc']:.3f}  OOD {scores['ood_acc']:.3f}  {label}".strip()
        self.tell(record.config.name, "done", summary)

    def _overtaken(self, record: Record) -> bool:
        """Whether another sweep has saved a later step, as it can where the file system has no locks."""
        try:
            return twin_file.read(self.folder.twin_file(record.config.name)).step > record.step
        except (OSError, ValueError):
            return False
