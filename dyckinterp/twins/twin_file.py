"""A twin's file: one safetensors file that holds all there is to know. See docs/format.md."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from dyckinterp.errors import BadValue
from dyckinterp.files import write_whole
from dyckinterp.language.task import described
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import Weights, checksum, shapes

FORMAT = 4
SUFFIX = ".safetensors"
DRAWN = "drawn"
HISTORY = ("examples", "loss", "id_acc", "ood_acc")
NO_RULE = -1  # in a history's `rule`, which is otherwise an index into the task's labels. Format 1 did not keep it
_GROUPS = ("weights", "adam_first", "adam_second", "history", "predictions", "extras")
_SCALARS = ("step", "planned", "engines", "loss_sum")
_SINCE_FORMAT_2 = ("start_sha256", "parent_ending", "description")


class TwinFileError(BadValue):
    """A twin's file is damaged, too new, or does not belong where it was found."""


@dataclass(frozen=True)
class Recipe:
    """The data that a twin was trained on. `lengths` is one of its task's length options, "drawn" or "own"."""

    lengths: str
    data_sha256: str

    def __str__(self) -> str:
        kind = f"{self.lengths} data" if self.lengths in ("own", DRAWN) else f"--lengths {self.lengths}"
        return f"{kind} (hash {self.data_sha256[:12]})"


@dataclass
class Record:
    """A twin at one step of its training."""

    config: TwinConfig
    recipe: Recipe
    weights: Weights
    adam_first: Weights = field(default_factory=dict)  # snapshots have no Adam state
    adam_second: Weights = field(default_factory=dict)
    history: dict[str, np.ndarray] = field(default_factory=dict)  # an array for each of HISTORY, and `rule`
    predictions: dict[str, np.ndarray] = field(default_factory=dict)  # what `predict` gives on each test set
    step: int = 0
    planned: int = 0  # the examples that the sweep which wrote it was aiming for
    engines: list[dict[str, Any]] = field(default_factory=list)  # engine, numerics, from_step
    loss_sum: float = 0.0  # over the steps since the last row of history
    start_sha256: str | None = None  # of the saved model that it began from
    parent_ending: dict[str, Any] | None = None  # the `examples` and `rule` at which a fork's parent itself ended
    # A file from `di.save` holds a model and no training: what it is, and any tensors that a twin does not have.
    description: str | None = None
    extras: Weights = field(default_factory=dict)

    @property
    def examples(self) -> int:
        return self.step * self.config.batch_size

    @property
    def sha256(self) -> str:
        return checksum(self.weights)


def code_of(label: str | None, config: TwinConfig) -> int:
    """What stands for a label in a history's `rule`."""
    return NO_RULE if label is None else config.task.labels.index(label)


def _digest(header: str, tensors: Weights) -> str:
    return hashlib.sha256((header + checksum(tensors)).encode()).hexdigest()


def _has_the_weights_of_its_config(record: Record) -> bool:
    return {name: tensor.shape for name, tensor in record.weights.items()} == shapes(record.config)


def save(record: Record, path: Path) -> None:
    """It never replaces a file with one that `read` would refuse."""
    if not _has_the_weights_of_its_config(record):
        raise BadValue(f"these weights do not fit {record.config.name}, so {path} is left as it was.")
    tensors = {
        f"{group}/{name}": np.ascontiguousarray(tensor)
        for group in _GROUPS
        for name, tensor in getattr(record, group).items()
    }
    about = {"format": FORMAT, "name": record.config.name, "sha256": record.sha256}
    about |= {"config": asdict(record.config), "recipe": asdict(record.recipe)}
    about |= {key: getattr(record, key) for key in _SCALARS + _SINCE_FORMAT_2}
    header = json.dumps(about, sort_keys=True, default=lambda task: task.description)
    write_whole(path, safetensors.numpy.save(tensors, {"dyckinterp": header, "digest": _digest(header, tensors)}))


def read(path: Path) -> Record:
    """The twin in a file, after checking its version and its digest."""
    content = path.read_bytes()  # in one read, since a sweep may replace the file at any moment
    try:
        metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
        about = json.loads(metadata["dyckinterp"])
        if about["format"] > FORMAT:
            raise TwinFileError(
                f"{path} has format {about['format']}, and this dyckinterp reads up to {FORMAT}. Upgrade dyckinterp."
            )
        tensors = safetensors.numpy.load(content)
        if set(metadata) != {"dyckinterp", "digest"} or metadata["digest"] != _digest(metadata["dyckinterp"], tensors):
            raise BadValue("its digest does not match its content")
        groups: dict[str, Any] = {group: {} for group in _GROUPS}
        for key, tensor in tensors.items():
            group, name = key.split("/")
            groups[group][name] = tensor
        scalars = {key: about[key] for key in _SCALARS} | {key: about.get(key) for key in _SINCE_FORMAT_2}
        task = described(about["config"]["task"]) if "task" in about["config"] else None
        record = Record(TwinConfig.from_name(about["name"], task), Recipe(**about["recipe"]), **groups, **scalars)
        if record.history and "rule" not in record.history:
            record.history["rule"] = np.full(len(record.history["examples"]), NO_RULE, np.int8)
        if not _has_the_weights_of_its_config(record):
            raise BadValue("its weights do not fit its config")
    except TwinFileError:
        raise
    except (ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
        raise TwinFileError(
            f"{path} is damaged or is not a twin's file ({error!s:.100}). "
            "Restore it from a copy, or delete it and run the sweep again to regrow the twin."
        ) from error
    return record
