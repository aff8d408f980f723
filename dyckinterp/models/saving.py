"""Saves any model that is built as a twin is, edited or mixed, and opens it again."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dyckinterp.errors import BadValue
from dyckinterp.files import PathLike, as_path
from dyckinterp.language.splits import Splits
from dyckinterp.models import any_model, naming
from dyckinterp.models.examination import Model, examine
from dyckinterp.models.inference import tensors_of
from dyckinterp.models.lstm import HookedLSTM
from dyckinterp.twins import twin_file
from dyckinterp.twins.origin import Origin
from dyckinterp.twins.run_folder import recipe_of
from dyckinterp.twins.twin_file import Record
from dyckinterp.twins.weights import POSITIONS, shapes


def save(model: Model, path: PathLike) -> Path:
    """Store a model, however its weights were edited or mixed, for `load` and `init_from`. Returns the path.

    The weights are stored as float32, in a file such as `mixed.safetensors`. A saved model there is replaced, and a
    trained twin never. A model with a hook, a tied weight, or another module or setting is refused.
    """
    record, path = record_of(model, "save"), as_path(path)
    if path.exists() and not _is_saved_model(path):
        raise FileExistsError(f"{path} is there already, and is not a saved model. Choose another path.")
    twin_file.save(record, path)
    return path


def _is_saved_model(path: Path) -> bool:
    try:
        return twin_file.read(path).description is not None
    except twin_file.TwinFileError:
        return False


def record_of(model: Model, what: str, data: Splits | None = None) -> Record:
    """`data` stands in for that of a model which does not know its own."""
    examine(model).require_no_hooks(f"{what} takes a model's weights alone, and would lose your hooks")
    examined = examine(_without_held_units(model))
    if (shape := examined.plain) is None:
        raise examined.refusal(
            f"{what} takes a model's weights alone, and would lose a change to a module or a setting"
        )
    tensors = tensors_of(model, shape)
    if isinstance(model, HookedLSTM):
        tensors |= dict(model.named_buffers())
    arrays = {name: tensor.float().cpu().numpy().copy() for name, tensor in tensors.items()}
    if broken := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
        raise BadValue(f"{what} needs weights that float32 can hold, and {broken[0]} has NaN or infinity.")
    weights = {name: arrays.pop(name) for name in shapes(shape)}
    origin = naming.origin_of(model)
    config, recipe = origin.config or shape, origin.recipe or recipe_of(data or origin.data(any_model.task_of(model)))
    extras = {name: array for name, array in arrays.items() if array.any()}
    if config.positions == "none" and np.any(weights.get(POSITIONS, 0)):  # it has been given some
        config = replace(config.lineage[0], positions="learned")
    if shapes(config) != shapes(shape) or config.readout != shape.readout:  # as when a layer has been cut off
        objective = shape.objective if shape.hidden else config.objective  # a transformer's shape does not tell
        config = replace(shape, init_seed=config.init_seed, shuffle_seed=config.shuffle_seed, objective=objective)
    return Record(config, recipe, weights, description=naming.name_of(model), extras=extras)


def _without_held_units(model: Model) -> Model:
    if not isinstance(model, HookedLSTM) or not model.has_held_units:
        return model
    bare = any_model.clone(model)
    for buffer in bare.blocks.buffers():
        buffer.zero_()
    bare.has_held_units = False
    return bare


def rebuild(record: Record, device: str, fold_ln: bool, origin: Origin) -> Model:
    assert record.description is not None
    if record.recipe == naming.UNKNOWN_DATA:  # analyses then take the task's standard data
        origin = replace(origin, init=None, folder=None)
    model: Any = any_model.build(record.config, record.weights | record.extras, device, fold_ln, origin)
    return naming.named(model, record.description)
