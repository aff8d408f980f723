"""Finds the twins that a sweep's forks leave, and the saved models that its twins begin from."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from dyckinterp.errors import BadValue
from dyckinterp.files import as_path
from dyckinterp.population.twin import Twin
from dyckinterp.sweeps.options import Options, data_folder
from dyckinterp.training.past import Past, nearest
from dyckinterp.twins import twin_file
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.run_folder import RunFolder, folder_of, regrown_folder
from dyckinterp.twins.twin_file import Recipe, Record


def _is_file(given: Any) -> bool:
    return isinstance(given, os.PathLike) or (
        isinstance(given, str) and (os.sep in given or given.endswith(twin_file.SUFFIX))
    )


def past_of(parent: Any, options: Options) -> Past:
    """Of a parent that was asked for by `--fork`: a Twin, a twin's file, or a name."""
    if isinstance(parent, Twin):
        return parent.source.past()
    if _is_file(parent):
        record = twin_file.read(path := as_path(parent))
        if record.description is not None:
            raise BadValue(f"{path} is a saved model, with no training to fork. Train on from it with --init-from.")
        return Past.of(record, folder_of(path))
    if not isinstance(parent, str):
        raise BadValue(f"a parent is a name, a file or a Twin such as pop[name], and not a {type(parent).__name__}.")
    task = options.task or RunFolder(options.out).task()
    past = nearest(TwinConfig.from_name(parent, task), lambda config: _known(config, options, None))
    if past is None:
        raise FileNotFoundError(
            f"{parent} is not in the study, nor in {options.out}. Give the path of its file, or in Python the Twin."
        )
    return past


def past_by_name(parent: TwinConfig, options: Options, recipe: Recipe) -> Past:
    """Of the parent of a fork that `--twins` names. It need not be on record anywhere."""
    found = nearest(parent, lambda config: _known(config, options, recipe))
    return found or Past.by_name(parent, recipe, RunFolder(options.out.absolute()))


def _known(config: TwinConfig, options: Options, recipe: Recipe | None) -> Past | None:
    """The user's folders come before the study, whose twins may have the same names."""
    from dyckinterp.population import shipped

    for folder in (data_folder(options.data), RunFolder(options.out.absolute())):
        if folder and (past := Past.in_folder(config, folder)) and recipe in (None, past.recipe):
            return past
    if (past := shipped.shipped_past(config)) and recipe in (None, past.recipe):
        return past
    if recipe is None and config.task.is_shipped:  # a user's copy of a shipped task has the same names
        return Past.in_folder(config, RunFolder(regrown_folder(config.task).absolute()))
    return None


def as_parents_have_it(options: Options, pasts: list[Past]) -> Options:
    """Unless told otherwise, forks train for as long as their parents did, and are evaluated as often."""
    if len({past.recipe for past in pasts}) > 1:
        raise BadValue("these parents were trained on different data, and a folder has one recipe. Fork them apart.")
    if len({(past.config, past.sha256) for past in pasts}) > len({past.config for past in pasts}):
        raise BadValue("two different parents have one name, and so would their forks. Fork them into two folders.")
    if "examples" not in options.given:
        lengths = {past.planned for past in pasts}
        if len(lengths) > 1:
            raise BadValue("these parents were trained for different numbers of examples. Give --examples.")
        options = replace(options, examples=lengths.pop())
    if "eval_every" not in options.given and len(pasts[0].history["examples"]) > 1:
        options = replace(options, eval_every=_interval(pasts[0]))
    return options


def _interval(past: Past) -> int:
    """Each evaluation but the last fell on the first step that reached a multiple of the interval."""
    evaluations = past.history["examples"][:-1]
    usual = np.median(np.diff(evaluations, prepend=0))
    exact = np.min(evaluations // np.arange(1, len(evaluations) + 1))
    return int(exact if abs(exact - usual) < past.config.batch_size else usual)  # the interval may have changed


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
        raise BadValue(
            f"{name} has ablated LSTM units or an output bias, which no engine trains. "
            "Start from a model without them. Loading with fold_ln=True makes an output bias."
        )
    return Record(record.config, record.recipe, record.weights, description=name)
