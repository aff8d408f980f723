"""One member of a population: its row, its history, and the way to its weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

import numpy as np

from dyckinterp import checks
from dyckinterp.errors import BadValue, NotFound
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task
from dyckinterp.training.examples import Examples
from dyckinterp.training.past import Past
from dyckinterp.training.replay import weights_along, weights_at
from dyckinterp.twins.config import FACTORS, FORK_CONDITIONS, TwinConfig, whole_batches
from dyckinterp.twins.origin import Origin
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import HISTORY, NO_RULE, Recipe, Record, TwinFileError, code_of
from dyckinterp.twins.weights import Weights

if TYPE_CHECKING:
    import pandas as pd

    from dyckinterp.models.examination import Model

MOST_SEEN = 10_000_000  # examples that `seen` gives at once
ONLY_ANSWERS = "Population.from_models takes the models themselves, and statistics and the report need only answers."


class Source(Protocol):
    """Where a twin's weights are kept. It is small, and can be sent to another process."""

    def weights(self, at: int | None) -> Weights:
        """The weights that the twin's row describes, or those after `at` examples."""

    def snapshots(self) -> list[int]:
        """The values of `at` whose weights are stored."""

    def past(self) -> Past:
        """What is known of its past, for a fork to begin from."""


def earlier_weights(record: Record, folder: RunFolder, at: int) -> Weights:
    """From a snapshot, or else by replay."""
    at, snapshots = checks.whole("at", at, 0, 10**12), folder.snapshots(record.config.name)
    if at in (*snapshots, record.examples):
        return folder.read_snapshot(record, at).weights
    return weights_at(Past.of(folder.rescored(record), folder), at, record.examples, snapshots)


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

    def past(self) -> Past:
        record = self._unchanged(self.folder.read_twin(self.name, self.recipe))
        return Past.of(self.folder.rescored(record), self.folder)

    def _unchanged(self, record: Record) -> Record:
        if record.sha256 != self.sha256:
            raise TwinFileError(f"{self.name} has changed since its population was loaded. Call load_population again.")
        return record

    def snapshots(self) -> list[int]:
        return sorted({self.examples, *(at for at in self.folder.snapshots(self.name) if at < self.examples)})


@dataclass(frozen=True)
class Elsewhere:
    """In place of a Source, for a twin that was not trained here. Of one that came as answers, it has no model."""

    name: str
    # Each makes a fresh model from a device and `fold_ln`. They are by examples seen, and None is the final one.
    models: Mapping[int | None, Callable[[str, bool], Model]]

    def model(self, at: int | None, device: str, fold_ln: bool) -> Model:
        if not self.models:
            raise BadValue(f"this needs a model, and only the answers of {self.name} are known. {ONLY_ANSWERS}")
        if at is not None and (at := checks.whole("at", at, 0, 10**12)) not in self.models:
            valid = f"Valid: {checks.listing(self.snapshots())}" if self.snapshots() else "Drop `at`"
            raise NotFound(f"{self.name} was trained elsewhere, and has no checkpoint at {at!r}. {valid}.")
        return self.models[at](device, fold_ln)

    def snapshots(self) -> list[int]:
        return sorted(at for at in self.models if at is not None)

    def past(self) -> NoReturn:
        remedy = " To train on from a twin's weights, use run_sweep(init_from=twin.model)." if self.models else ""
        raise BadValue(f"{self.name} was not trained here, so it cannot be forked or replayed.{remedy}")


@dataclass(frozen=True, eq=False)
class Twin:
    """A twin. Its columns in `pop.table` are attributes too: `twin.rule`, `twin.ood_acc`."""

    config: TwinConfig | None  # its hyperparameters and seeds, or None for a user's own model, or its answers
    row: dict[str, Any]
    curves: dict[str, np.ndarray]  # the columns of `history`
    predictions: dict[str, np.ndarray]  # what `predict` gives on each test set, or else its answers' numbers
    source: Source | Elsewhere
    analysis: dict[str, Any] | None = field(default=None)  # shipped with it, if not in a run folder

    @property
    def name(self) -> str:
        return self.row["name"]

    @property
    def known_config(self) -> TwinConfig:
        """`config`, for what cannot do without it."""
        if self.config is None:
            raise BadValue(
                f"this needs to know how {self.name} was trained, and it was trained elsewhere. "
                "So it has no history, recipe or run folder here."
            )
        return self.config

    @cached_property
    def model(self) -> Model:
        """The final model, loaded on first use."""
        return self.load()

    def load(self, at: int | None = None, *, device: str = "cpu", fold_ln: bool = False) -> Model:
        """Load a fresh model, which is yours to change. The arguments are as for `di.load`."""
        if isinstance(self.source, Elsewhere):
            return self.source.model(at, device, fold_ln)
        return self._built(self.source.weights(at), at, device, fold_ln)

    def _built(self, weights: Weights, at: int | None, device: str, fold_ln: bool = False) -> Model:
        from dyckinterp.models import any_model

        origin = Origin.of(self.known_config, None if at == self.examples else at)
        if isinstance(self.source, FolderSource):  # the others' twins go with the standard data
            origin = replace(origin, recipe=self.source.recipe, folder=self.source.folder)
        return any_model.build(self.known_config, weights, device, fold_ln, origin)

    def seen(self, start: int, stop: int | None = None) -> Dataset:
        """The examples at some places in its training, which are counted from 0, with the labels that it was given.

        `start` and `stop` are as in a slice. Without `stop`, it gives the one example at `start`.
        """
        past = self.source.past()
        start = checks.whole("start", start, 0, self.examples - (stop is None))
        stop = start + 1 if stop is None else checks.whole("stop", stop, start, min(self.examples, start + MOST_SEEN))
        data = past.folder.data(past.recipe, self.known_config.task)
        return Examples(data, past.recipe, past.folder, [self.known_config]).seen(self.known_config, start, stop)

    @property
    def snapshots(self) -> list[int]:
        """The numbers of examples at which weights are stored."""
        return self.source.snapshots()

    @property
    def history(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(history_columns([self.curves], self.known_config.task))

    def __getattr__(self, column: str) -> Any:
        if column in self.__dict__.get("row", ()):
            return self.row[column]
        raise AttributeError(f"a Twin has no attribute {column!r}")

    def __repr__(self) -> str:
        return f"Twin({self.name}: {self.rule or 'no label'}, ID {self.id_acc:.3f}, OOD {self.ood_acc:.3f})"


def needs_replay(twin: Twin, points: Sequence[Any]) -> list[bool]:
    """Which of some values of `at` lie within the twin's training, and have no stored weights."""
    stored = set(twin.snapshots) if any(at is not None for at in points) else set()
    if not twin.row.get("shipped", True):  # it lists its end as a snapshot, even before it is regrown
        stored.discard(twin.examples)

    def needs_it(at: Any) -> bool:
        try:
            examples = whole_batches(at, twin.known_config.batch_size)
        except ValueError:  # `load` takes None, and says what is wrong with the rest
            return False
        return examples <= twin.examples and examples not in stored

    return list(map(needs_it, points))


def loaders(twin: Twin, points: Sequence[Any], device: str) -> Iterator[Callable[[], Model]]:
    """For each point, a function that gives the model there. Several points must rise, and share one replay."""
    reached = 0
    if len(points) > 1:
        with suppress(ValueError, LookupError, OSError):  # `load` then says, for each point left, what is wrong
            for at, weights in weights_along(twin.source.past(), list(map(int, points)), progress=False):
                yield partial(twin._built, weights, at, device)
                reached += 1
    for at in points[reached:]:
        yield partial(twin.load, at, device=device)


def describe(record: Record, data: Splits) -> dict[str, Any]:
    """A twin's row of `pop.table`."""
    config, scores = record.config, data.columns(record.predictions)
    factors = config.factor_columns
    return {
        "name": config.name,
        **{name: factors[name] for name, each in FACTORS.items() if each.in_paper_grid and name != "hidden"},
        "examples": record.examples,
        **scores,
        "finished": record.examples >= record.planned,
        **factors,
        "engine": "+".join(dict.fromkeys(used["engine"] for used in record.engines)),
        "numerics": record.engines[0]["numerics"] if len(record.engines) == 1 else None,
        "sha256": record.sha256,
        "settled": _settled(record.history.get("rule", np.empty(0)), code_of(scores["rule"], config)),
        **lineage_columns(config),
        **({"parent_rule": _parent_rule(record, config.parent)} if config.parent else {}),
        **({"start_sha256": record.start_sha256} if config.start else {}),
    }


def lineage_columns(config: TwinConfig) -> dict[str, Any]:
    if config.parent is None:
        return {"parent": None, "forked_at": None}
    changes = {key: getattr(config, key) for key in ("forked_at", "nudge", "skip", "teach", "taught_share")}
    return {"parent": config.parent.name, **changes}


def _parent_rule(fork: Record, parent: TwinConfig) -> str | None:
    """The parent's own label, if it is comparable: after as many examples, under the same conditions."""
    alike = all(getattr(fork.config, key) == getattr(parent, key) for key in FORK_CONDITIONS)
    ending = fork.parent_ending
    return ending["rule"] if alike and ending and ending["examples"] == fork.examples else None


def _settled(labels: np.ndarray, final: int) -> float:
    """The share of the last fifth of the evaluations that have the final label."""
    late = labels[len(labels) * 4 // 5 :]
    return float(np.mean(late == final)) if len(late) and NO_RULE not in late else np.nan


def history_columns(curves: Sequence[dict[str, np.ndarray]], task: Task) -> dict[str, Any]:
    """Some twins' histories, one after another. A rule that was not kept is None."""
    columns = {key: np.concatenate([curve[key] for curve in curves] or [np.empty(0)]) for key in HISTORY}
    codes = [curve.get("rule", np.full(len(curve["examples"]), NO_RULE)) for curve in curves]
    names = dict(enumerate(task.labels))
    labels = np.array([names.get(code) for part in codes for code in part.tolist()], object)
    return {**columns, "rule": labels, **task.columns}
