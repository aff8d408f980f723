"""Saves any model that is built as a twin is, edited or mixed, and opens it again."""

from pathlib import Path
from typing import Any

import torch

from dyckinterp.files import PathLike, as_path
from dyckinterp.language.datasets import make_data
from dyckinterp.models import any_model, identity, plain
from dyckinterp.models.any_model import Model
from dyckinterp.models.lstm import HookedLSTM
from dyckinterp.twins import twin_file
from dyckinterp.twins.origin import Origin
from dyckinterp.twins.twin_file import Recipe, Record
from dyckinterp.twins.weights import shapes


def save(model: Model, path: PathLike) -> Path:
    """Store a model, however it was edited or mixed, for `load` and `run_sweep(init_from=...)`.

    Args:
        model: A transformer or an LSTM. Its weights are stored as float32, and its hooks are not stored.
        path: The file to write, such as `mixed.safetensors`. A saved model there is replaced, and a trained twin never.

    Returns:
        The path.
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


def record_of(model: Model, what: str) -> Record:
    model = any_model.without_hooks(model, what, stacklevel=4)
    shape = plain.plain_config(_without_held_units(model))
    if shape is None:
        raise ValueError(f"{what} takes a model's weights, and in this one a module or a setting has been changed too.")
    tensors = plain.tensors_of(model, shape)
    if isinstance(model, HookedLSTM):
        tensors |= dict(model.named_buffers())
    arrays = {name: tensor.float().cpu().numpy().copy() for name, tensor in tensors.items()}
    weights = {name: arrays.pop(name) for name in shapes(shape)}
    origin = getattr(model, "origin", None)
    recipe = Recipe("released", make_data().sha256) if origin is None else origin.recipe
    extras = {name: array for name, array in arrays.items() if array.any()}
    return Record(
        identity.identity_of(model).config, recipe, weights, description=identity.name_of(model), extras=extras
    )


def _without_held_units(model: Model) -> Model:
    if not isinstance(model, HookedLSTM) or not model.has_held_units:
        return model
    bare = any_model.clone(model)
    bare.load_state_dict(bare.state_dict() | {name: torch.zeros_like(each) for name, each in bare.named_buffers()})
    return bare


def rebuild(record: Record, device: str, fold_ln: bool, origin: Origin) -> Model:
    assert record.description is not None
    model: Any = any_model.build(record.config, record.weights | record.extras, device, fold_ln, origin)
    return identity.named(model, record.description)
