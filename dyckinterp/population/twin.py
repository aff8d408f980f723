"""One member of a population: its row, its history, and the way to its weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from dyckinterp import checks
from dyckinterp.language import rules
from dyckinterp.language.datasets import Splits
from dyckinterp.training.replay import weights_at
from dyckinterp.training.trail import Trail
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.origin import Origin
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import HISTORY, NO_RULE, Recipe, Record, TwinFileError
from dyckinterp.twins.weights import Weights

if TYPE_CHECKING:
    import pandas as pd

    from dyckinterp.models.any_model import Model


class Source(Protocol):
    """Where a twin's weights are kept. It is small, and can be sent to another process."""

    def weights(self, at: int | None) -> Weights:
        """The weights that the twin's row describes, or those after `at` examples."""

    def snapshots(self) -> list[int]:
        """The values of `at` whose weights are stored."""

    def trail(self) -> Trail:
        """What is known of its past, for a fork to begin from."""

    def origin(self) -> Origin | None:
        """Where its data is, or None if the standard data serves."""


def earlier_weights(record: Record, folder: RunFolder, at: int) -> Weights:
    """From a snapshot, or else by replay."""
    at, snapshots = checks.whole("at", at, 0, 10**12), folder.snapshots(record.config.name)
    if at in (*snapshots, record.examples):
        return folder.read_snapshot(record, at).weights
    return weights_at(Trail.of(record, folder), at, record.examples, snapshots)


@dataclass(frozen=True)
class FolderSource:
    folder: RunFolder
    recipe: Recipe
    name: str
    examples: int
    sha256: str

    def weights(self, at: int | None) -> Weights:
        record = self.folder.read_twin(self.name, self.recipe)
        if at is not None and at != self.examples:
            return earlier_weights(record, self.folder, at)
        return self._unchanged(record).weights

    def trail(self) -> Trail:
        return Trail.of(self._unchanged(self.folder.read_twin(self.name, self.recipe)), self.folder)

    def _unchanged(self, record: Record) -> Record:
        if record.sha256 != self.sha256:
            raise TwinFileError(f"{self.name} has changed since its population was loaded. Call load_population again.")
        return record

    def origin(self) -> Origin | None:
        return Origin(self.recipe, self.folder)

    def snapshots(self) -> list[int]:
        return sorted({self.examples, *(at for at in self.folder.snapshots(self.name) if at < self.examples)})


@dataclass(frozen=True, eq=False)
class Twin:
    """A twin. Its columns in `pop.table` are attributes too: `twin.rule`, `twin.ood_acc`."""

    config: TwinConfig
    row: dict[str, Any]
    curves: dict[str, np.ndarray]  # the columns of `history`
    predictions: dict[str, np.ndarray]  # P(True) on each test set
    source: Source
    analysis: dict[str, Any] | None = field(default=None)  # shipped with it, if not in a run folder

    @property
    def name(self) -> str:
        return self.row["name"]

    @cached_property
    def model(self) -> Model:
        """The final model, loaded on first use."""
        return self.load()

    def load(self, at: int | None = None, *, device: str = "cpu", fold_ln: bool = False) -> Model:
        """Load a fresh model.

        Args:
            at: The number of examples after which to take the weights, as for `load`.
            device: A torch device, such as `"cpu"` or `"cuda"`.
            fold_ln: Whether to fold LayerNorm into the weights, as for `load`.

        Returns:
            A HookedTransformer or a HookedLSTM, which is yours to change.
        """
        weights = self.source.weights(at)  # before the slow import, in case there are none
        from dyckinterp.models import any_model

        return any_model.build(
            self.config, weights, device, fold_ln, self.source.origin(), None if at == self.examples else at
        )

    @property
    def snapshots(self) -> list[int]:
        """The numbers of examples at which weights are stored."""
        return self.source.snapshots()

    @property
    def history(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(history_columns([self.curves]))

    def __getattr__(self, column: str) -> Any:
        if column in self.__dict__.get("row", ()):
            return self.row[column]
        raise AttributeError(f"a Twin has no attribute {column!r}")

    def __repr__(self) -> str:
        return f"Twin({self.name}: {self.rule}, ID {self.id_acc:.3f}, OOD {self.ood_acc:.3f})"


def describe(record: Record, data: Splits) -> dict[str, Any]:
    """A twin's row of `pop.table`."""
    config, predictions = record.config, record.predictions
    after_open, after_close = rules.false_rates(data.rule_test.tokens, data.rule_answers(predictions))
    return {
        "name": config.name,
        **{
            key: getattr(config, key)
            for key in ("arch", "n_layers", "n_heads", "weight_decay", "init_seed", "shuffle_seed")
        },
        "examples": record.examples,
        **data.accuracies(predictions),
        "rule": data.rule(predictions),
        "false_after_open": after_open,
        "false_after_close": after_close,
        "finished": record.examples >= record.planned,
        **{key: getattr(config, key) for key in ("hidden", "readout", "d_model", "lr", "batch_size")},
        "engine": "+".join(dict.fromkeys(used["engine"] for used in record.engines)),
        "numerics": record.engines[0]["numerics"] if len(record.engines) == 1 else None,
        "sha256": record.sha256,
        "settled": _settled(record.history.get("rule", np.empty(0)), data.rule(predictions)),
        **lineage_columns(config),
        **({"parent_rule": _parent_rule(record, config.parent)} if config.parent else {}),
        **({"start_sha256": record.start_sha256} if config.start else {}),
    }


def lineage_columns(config: TwinConfig) -> dict[str, Any]:
    if config.parent is None:
        return {"optimizer": config.optimizer, "parent": None, "forked_at": None}
    changes = {key: getattr(config, key) for key in ("forked_at", "nudge", "teach", "taught_share")}
    return {"optimizer": config.optimizer, "parent": config.parent.name, **changes}


def _parent_rule(fork: Record, parent: TwinConfig) -> str | None:
    """The parent's own label, if it is comparable: after as many examples, under the same conditions."""
    alike = all(
        getattr(fork.config, key) == getattr(parent, key) for key in ("weight_decay", "lr", "teach", "taught_share")
    )
    ending = fork.parent_ending
    return ending["rule"] if alike and ending and ending["examples"] == fork.examples else None


def _settled(labels: np.ndarray, final: str) -> float:
    """The share of the last fifth of the evaluations that have the final label."""
    late = labels[len(labels) * 4 // 5 :]
    return float(np.mean(late == rules.LABELS.index(final))) if len(late) and NO_RULE not in late else np.nan


def history_columns(curves: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Some twins' histories, one after another. A rule that was not kept is None."""
    columns = {key: np.concatenate([curve[key] for curve in curves] or [np.empty(0)]) for key in HISTORY}
    codes = [curve.get("rule", np.full(len(curve["examples"]), NO_RULE)) for curve in curves]
    names = dict(enumerate(rules.LABELS))
    return columns | {"rule": np.array([names.get(code) for part in codes for code in part.tolist()], object)}
