"""What every training loop shares: taking steps on an engine, and entering their outcome in a twin's record."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from dyckinterp.language.answers import predictions_from
from dyckinterp.language.splits import Splits
from dyckinterp.language.tokens import Tokens
from dyckinterp.training.choice import Choice
from dyckinterp.training.engines import State
from dyckinterp.training.examples import Examples
from dyckinterp.twins.twin_file import Record, code_of


class Dropped(Exception):
    """A twin cannot go on. Its arguments are the event and the value to tell."""


class InStep:
    """Twins of one shape that stand at one step, on an engine."""

    def __init__(self, records: Sequence[Record], choice: Choice, data: Splits, examples: Examples) -> None:
        for record in records:
            enter_engine(record, choice)
        self.engine, self.step = choice.start(records, examples.strings), records[0].step
        self._streams = [examples.stream(record.config) for record in records]
        self._tests = tokens_to_score(data)

    def advance(self, until: int) -> Float[np.ndarray, "twin step"]:
        """Train on to step `until`, and return the losses."""
        rows = np.stack([stream.batches(self.step, until) for stream in self._streams])
        self.step = until
        return self.engine.advance(rows)

    def scores(self) -> Float[np.ndarray, "twin string answer"]:
        return self.engine.score(self._tests)


def tokens_to_score(data: Splits) -> Tokens:
    """The strings whose logits `enter_scores` takes."""
    return np.vstack([test.tokens for test in data.tests.values()])


def enter_engine(record: Record, choice: Choice) -> None:
    used = {"engine": choice.engine, "numerics": choice.numerics}
    if not (record.engines and used.items() <= record.engines[-1].items()):
        record.engines = [*record.engines, used | {"from_step": record.step}]


def enter_losses(record: Record, losses: Float[np.ndarray, " step"]) -> None:
    record.step += len(losses)
    # Summed one at a time, so that the total does not depend on how the steps were cut up.
    record.loss_sum = float(np.cumsum(np.append(np.float64(record.loss_sum), losses))[-1])
    _require_finite(record, record.loss_sum)


def enter_scores(record: Record, logits: Float[np.ndarray, "string answer"], data: Splits, is_evaluation: bool) -> None:
    """Keep the predictions at the record's step and, at an evaluation, a row of history."""
    _require_finite(record, logits)
    cuts = np.cumsum([len(test) for test in data.tests.values()])[:-1]
    predictions = predictions_from(data.task.alphabet, logits).astype(np.float32)
    record.predictions = dict(zip(data.tests, np.split(predictions, cuts), strict=True))
    if is_evaluation:
        before = record.history["examples"][-1:].sum() // record.config.batch_size
        row = {"examples": record.examples, "loss": record.loss_sum / (record.step - before)}
        row |= data.accuracies(record.predictions)
        row["rule"] = np.int8(code_of(data.rule(record.predictions), record.config))
        record.history = {key: np.append(values, row[key]) for key, values in record.history.items()}
        record.loss_sum = 0.0


def enter_state(record: Record, state: State) -> None:
    record.weights, record.adam_first, record.adam_second = state
    _require_finite(record, *(tensor for group in state for tensor in group.values()))


def _require_finite(record: Record, *values: float | np.ndarray) -> None:
    if not all(np.isfinite(each).all() for each in values):
        raise Dropped(
            "failed", f"training turned NaN or infinite within {record.examples:,} examples. Try a lower --lr."
        )
