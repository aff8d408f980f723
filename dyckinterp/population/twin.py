"""One member of a population: its row, its history, and the way to its weights."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from dyckinterp.language import rules
from dyckinterp.language.datasets import Splits
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.origin import Origin
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import Recipe, Record, TwinFileError
from dyckinterp.twins.weights import Weights

if TYPE_CHECKING:
    import pandas as pd

    from dyckinterp.models.any_model import Model


class Source(Protocol):
    """Where a twin's weights are kept. It is small, and can be sent to another process."""

    def weights(self, at: int | None) -> Weights:
        """The weights that the twin's row describes, or those after `at` examples."""

    def snapshots(self) -> list[int]:
        """The values that `at` can take."""

    def origin(self) -> Origin | None:
        """Where its data is, or None if the standard data serves."""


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
            return self.folder.read_snapshot(record, at).weights
        if record.sha256 != self.sha256:
            raise TwinFileError(f"{self.name} has changed since its population was loaded. Call load_population again.")
        return record.weights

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
            at: The number of examples after which to take the weights, from a snapshot. The default is the end of
                training.
            device: A torch device, such as `"cpu"` or `"cuda"`.
            fold_ln: Whether to fold LayerNorm into the weights, as for `load`.

        Returns:
            A HookedTransformer or a HookedLSTM, which is yours to change.
        """
        weights = self.source.weights(at)  # before the slow import, in case there are none
        from dyckinterp.models import any_model

        return any_model.build(self.config, weights, device, fold_ln, self.source.origin())

    @property
    def snapshots(self) -> list[int]:
        """The numbers of examples at which there are weights."""
        return self.source.snapshots()

    @property
    def history(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.curves)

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
    }
