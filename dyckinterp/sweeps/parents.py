"""Finds the twins that a sweep's forks leave, and the saved models that its twins begin from."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dyckinterp.files import as_path
from dyckinterp.population.twin import Twin
from dyckinterp.sweeps.options import Options
from dyckinterp.training.trail import Trail, nearest
from dyckinterp.twins import twin_file
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.run_folder import RunFolder, folder_of, regrown_folder
from dyckinterp.twins.twin_file import Recipe, Record


@dataclass(frozen=True)
class Parent:
    trail: Trail
    points: tuple[int, ...]  # at which any shard forks it


def given_folder(options: Options) -> RunFolder | None:
    is_folder = isinstance(options.data, str | os.PathLike) and as_path(options.data).is_dir()
    return RunFolder(as_path(options.data).absolute()) if is_folder else None


def _is_file(given: Any) -> bool:
    return isinstance(given, os.PathLike) or (
        isinstance(given, str) and (os.sep in given or given.endswith(twin_file.SUFFIX))
    )


def trail_of(parent: Any, options: Options) -> Trail:
    """Of a parent that was asked for by `--fork`: a Twin, a twin's file, or a name."""
    if isinstance(parent, Twin):
        return parent.source.trail()
    if _is_file(parent):
        record = twin_file.read(path := as_path(parent))
        if record.description is not None:
            raise ValueError(f"{path} is a saved model, with no training to fork. Train on from it with --init-from.")
        return Trail.of(record, folder_of(path))
    if not isinstance(parent, str):
        raise ValueError(f"a parent is a name, a file or a Twin such as pop[name], and not a {type(parent).__name__}.")
    trail = nearest(TwinConfig.from_name(parent), lambda config: _known(config, options, None))
    if trail is None:
        raise FileNotFoundError(
            f"{parent} is not in the study, nor in {options.out}. Give the path of its file, or in Python the Twin."
        )
    return trail


def trail_by_name(parent: TwinConfig, options: Options, recipe: Recipe) -> Trail:
    """Of the parent of a fork that `--twins` names. It need not be on record anywhere."""
    found = nearest(parent, lambda config: _known(config, options, recipe))
    return found or Trail.by_name(parent, recipe, RunFolder(options.out.absolute()))


def _known(config: TwinConfig, options: Options, recipe: Recipe | None) -> Trail | None:
    """The user's folders come before the study, whose twins may have the same names."""
    from dyckinterp.population import shipped

    def in_folder(folder: RunFolder | None) -> Trail | None:
        return None if folder is None else Trail.in_folder(config, folder)

    places = (
        lambda: in_folder(given_folder(options)),
        lambda: in_folder(RunFolder(options.out.absolute())),
        lambda: shipped.shipped_trail(config),
        lambda: in_folder(RunFolder(regrown_folder().absolute())) if recipe is None else None,
    )
    return next((trail for place in places if (trail := place()) and recipe in (None, trail.recipe)), None)


def as_parents_have_it(options: Options, trails: list[Trail]) -> Options:
    """Unless told otherwise, forks train for as long as their parents did, and are evaluated as often."""
    if len({trail.recipe for trail in trails}) > 1:
        raise ValueError("these parents were trained on different data, and a folder has one recipe. Fork them apart.")
    if len({(trail.config, trail.sha256) for trail in trails}) > len({trail.config for trail in trails}):
        raise ValueError("two different parents have one name, and so would their forks. Fork them into two folders.")
    if "examples" not in options.given:
        lengths = {trail.planned for trail in trails}
        if len(lengths) > 1:
            raise ValueError("these parents were trained for different numbers of examples. Give --examples.")
        options = replace(options, examples=lengths.pop())
    if "eval_every" not in options.given and len(trails[0].history["examples"]) > 1:
        options = replace(options, eval_every=_interval(trails[0]))
    return options


def _interval(trail: Trail) -> int:
    """Each evaluation but the last fell on the first step that reached a multiple of the interval."""
    evaluations = trail.history["examples"][:-1]
    usual = np.median(np.diff(evaluations, prepend=0))
    exact = np.min(evaluations // np.arange(1, len(evaluations) + 1))
    return int(exact if abs(exact - usual) < trail.config.batch_size else usual)  # the interval may have changed


def start_of(given: Any) -> Record:
    """The weights that `--init-from` names: a model, a Twin, a file, or a twin of the study."""
    if _is_file(given) or (isinstance(given, str) and as_path(given).exists()):
        record = twin_file.read(as_path(given))
    else:
        from dyckinterp.models import saving
        from dyckinterp.population.loading import load

        model = load(given) if isinstance(given, str) else given.model if isinstance(given, Twin) else given
        record = saving.record_of(model, "init_from")
    name = record.description or record.config.name
    if record.extras:
        raise ValueError(
            f"{name} has ablated LSTM units or an output bias, which no engine trains. "
            "Start from a model without them. Loading with fold_ln=True makes an output bias."
        )
    return Record(record.config, record.recipe, record.weights, description=name)
