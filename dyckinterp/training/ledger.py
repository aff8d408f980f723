"""What happens to a twin's record during training, on any engine: claiming, history, saving and failing."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
from jaxtyping import Float

from dyckinterp.files import lock
from dyckinterp.language import rules
from dyckinterp.language.datasets import Splits
from dyckinterp.language.tokens import Tokens
from dyckinterp.training.beginnings import first_record
from dyckinterp.training.choice import Choice
from dyckinterp.training.engines import State
from dyckinterp.training.schedule import Schedule
from dyckinterp.twins import twin_file
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import Recipe, Record

SAVE_SECONDS = 20  # a twin in progress is saved at least this often


class Dropped(Exception):
    """A twin cannot go on. Its arguments are the event and the value to tell."""


def resume(folder: RunFolder, config: TwinConfig, recipe: Recipe) -> Record:
    file = folder.twin_file(config.name)
    record = folder.read_twin(config.name, recipe) if file.exists() else first_record(config, recipe, folder)
    if not record.adam_first:
        raise twin_file.TwinFileError(
            f"{file} has no Adam state, so it cannot be trained on. Move it away to regrow it."
        )
    return record


def tokens_to_score(data: Splits) -> Tokens:
    return np.vstack([test.tokens for test in data.tests.values()])


def enter_losses(record: Record, losses: Float[np.ndarray, " step"]) -> None:
    record.step += len(losses)
    # Summed one at a time, so that the total does not depend on how the steps were cut up.
    record.loss_sum = float(np.cumsum(np.append(np.float64(record.loss_sum), losses))[-1])


def enter_scores(record: Record, logits: Float[np.ndarray, "string 2"], data: Splits, is_evaluation: bool) -> None:
    """Keep the predictions at the record's step and, at an evaluation, a row of history."""
    cuts = np.cumsum([len(test) for test in data.tests.values()])[:-1]
    p_true = rules.probability(logits).astype(np.float32)
    record.predictions = dict(zip(data.tests, np.split(p_true, cuts), strict=True))
    if is_evaluation:
        before = record.history["examples"][-1:].sum() // record.config.batch_size
        row = {"examples": record.examples, "loss": record.loss_sum / (record.step - before)}
        row |= data.accuracies(record.predictions) | {
            "rule": np.int8(rules.LABELS.index(data.rule(record.predictions)))
        }
        record.history = {key: np.append(values, row[key]) for key, values in record.history.items()}
        record.loss_sum = 0.0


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

    @property
    def test_tokens(self) -> Tokens:
        """The strings whose logits `add_scores` takes."""
        return tokens_to_score(self.data)

    def claim(self, config: TwinConfig, locks: ExitStack) -> Record | None:
        """Lock a twin, and return its record if there is training left to do."""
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
        return record

    def begin(self, record: Record, choice: Choice) -> None:
        record.planned = self.schedule.examples
        used = {"engine": choice.engine, "numerics": choice.kind.numerics}
        if not (record.engines and used.items() <= record.engines[-1].items()):
            record.engines.append(used | {"from_step": record.step})

    def add_steps(self, record: Record, losses: Float[np.ndarray, " step"]) -> None:
        enter_losses(record, losses)
        if not np.isfinite(record.loss_sum):
            _diverged(record)

    def add_scores(self, record: Record, logits: Float[np.ndarray, "string 2"]) -> None:
        if not np.isfinite(logits).all():
            _diverged(record)
        enter_scores(record, logits, self.data, self.schedule.has_evaluation(record.step, record.config.batch_size))

    def save(self, record: Record, state: State) -> None:
        """Write the record with this state, and a snapshot if one is due. It must have its step's scores."""
        record.weights, record.adam_first, record.adam_second = state
        if not all(np.isfinite(tensor).all() for group in state for tensor in group.values()):
            _diverged(record)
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
        summary = f"ID {scores['id_acc']:.3f}  OOD {scores['ood_acc']:.3f}  {self.data.rule(record.predictions)}"
        self.tell(record.config.name, "done", summary)

    def _overtaken(self, record: Record) -> bool:
        """Whether another sweep has saved a later step, as it can where the file system has no locks."""
        try:
            return twin_file.read(self.folder.twin_file(record.config.name)).step > record.step
        except (OSError, ValueError):
            return False


def _diverged(record: Record) -> NoReturn:
    raise Dropped("failed", f"training turned NaN or infinite within {record.examples:,} examples. Try a lower --lr.")
