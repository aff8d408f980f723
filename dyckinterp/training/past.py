"""What is known of a twin's past, to which a replay of it is held."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dyckinterp.errors import BadValue, NotFound
from dyckinterp.kernel import cpu, packing
from dyckinterp.twins.config import STUDY_EXAMPLES, TwinConfig, usual_examples
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import HISTORY, Recipe, Record


class CannotReplay(NotFound, BadValue):
    """A twin's state at some point was not kept, and training again would not give it back."""


@dataclass(frozen=True, eq=False)
class Past:
    config: TwinConfig
    recipe: Recipe
    folder: RunFolder  # where its data, its start and any stored states are
    history: dict[str, np.ndarray]
    examples: int  # where the record ends. A twin that is known only by its name may go on from there
    sha256: str | None = None  # of its weights at that end
    native_until: float = math.inf  # the examples that it saw before it first left the native engine
    planned: int = STUDY_EXAMPLES  # the examples that it has in all, once it is finished
    predictions: dict[str, np.ndarray] | None = None  # at that end
    ending: dict[str, Any] | None = None  # or else its `examples` and `rule` there, as a shipped row has them

    @classmethod
    def of(cls, record: Record, folder: RunFolder) -> Past:
        known = (record.history, record.examples, record.sha256, _native(record))
        planned = max(record.examples, record.planned)
        return cls(record.config, record.recipe, folder, *known, planned, record.predictions)

    @classmethod
    def in_folder(cls, config: TwinConfig, folder: RunFolder) -> Past | None:
        if not folder.twin_file(config.name).exists():
            return None
        return cls.of(folder.read_twin(config.name, folder.existing_recipe()), folder)

    @classmethod
    def by_name(cls, config: TwinConfig, recipe: Recipe, folder: RunFolder) -> Past:
        """A twin of which nothing is on record, and so the one that the native engine would train."""
        history = {key: np.empty(0) for key in HISTORY}
        return cls(config, recipe, folder, history, 0, planned=usual_examples(config.task))

    def leading_to(self, fork: TwinConfig) -> Past:
        """What this says of a descendant that has no record of its own."""
        parting = fork.lineage[len(self.config.lineage)].forked_at
        history = {key: values[self.history["examples"] <= parting] for key, values in self.history.items()}
        native_until = self.native_until if self.native_until < parting else math.inf
        end = min(parting, self.examples)
        return Past(fork, self.recipe, self.folder, history, end, None, native_until, self.planned)

    def check_replay(self, at: int, instead: str = "") -> None:
        """Raise unless the native engine can train this twin again up to `at`. `instead` says what else to do."""
        if at == 0:
            return
        if at > self.native_until:
            reason = "it was not trained wholly on the native engine, so training it again would give another twin"
        elif unsupported := packing.unsupported(self.config):
            reason = f"only the native engine trains the same twin twice, and {unsupported}"
        else:
            cpu.library()
            return
        raise CannotReplay(f"{self.config.name} cannot be replayed to {at:,} examples: {reason}. {instead}".strip())

    def passed_through(self, record: Record, until: int) -> bool:
        """Whether a record tells the same story as this past, for its first `until` examples."""
        if record.recipe != self.recipe or min(_native(record), until) != min(self.native_until, until):
            return False
        if record.examples == until == self.examples and record.config == self.config and self.sha256:
            return record.sha256 == self.sha256
        ours, theirs = (_rows(history, until) for history in (self.history, record.history))
        return all(ours[end].agrees_with(theirs[end]) for end in ours.keys() & theirs.keys())


def nearest(config: TwinConfig, find: Callable[[TwinConfig], Past | None]) -> Past | None:
    """The twin's own past or else, for a fork, what that of its nearest known ancestor says of it."""
    for each in reversed(config.lineage):
        if past := find(each):
            return past if each == config else past.leading_to(config)
    return None


class _Row(NamedTuple):
    since: int
    loss: float
    accuracies: tuple[float, float]

    def agrees_with(self, other: _Row) -> bool:
        # A loss is the mean since the row before. It passes through the C library, whose last digits may differ.
        same_loss = self.since != other.since or math.isclose(self.loss, other.loss, rel_tol=1e-5, abs_tol=1e-30)
        # An accuracy is NaN, and so unknown, where it had been measured on strings that were also trained on.
        pairs = zip(self.accuracies, other.accuracies, strict=True)
        return same_loss and all(ours == theirs or math.isnan(ours) or math.isnan(theirs) for ours, theirs in pairs)


def _rows(history: dict[str, np.ndarray], until: int) -> dict[int, _Row]:
    ends, losses, *accuracies = (history[key].tolist() for key in HISTORY)
    rows = map(_Row, [0, *ends], losses, zip(*accuracies, strict=True))
    return {end: row for end, row in zip(ends, rows, strict=True) if end <= until}


def _native(record: Record) -> float:
    others = [used["from_step"] for used in record.engines if used["numerics"] != cpu.NUMERICS]
    return min(others, default=math.inf) * record.config.batch_size
