"""Opens twins and populations."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dyckinterp import checks, store
from dyckinterp.config import TwinConfig
from dyckinterp.files import PathLike, as_path
from dyckinterp.folder import RunFolder
from dyckinterp.twin import FolderSource, Twin, describe

if TYPE_CHECKING:
    from dyckinterp.models import Model
    from dyckinterp.population import Population


def load(twin: PathLike, *, at: int | None = None, device: str = "cpu", fold_ln: bool = False) -> Model:
    """The model in a twin's file, or a twin of the shipped study by name.

    `at` picks the snapshot after that many examples. `fold_ln=True` folds LayerNorm into the weights
    and centres those that write to the stream. Predictions stay the same, and TransformerLens's
    `logit_attrs` and `apply_ln_to_stack`, which are silently wrong on an unfolded model, become right.
    """
    path = as_path(twin)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Use load_population for a run folder.")
    if not path.exists():
        if str(twin) == path.name and not path.name.endswith(store.SUFFIX):
            return _by_name(path.name, at, device, fold_ln)
        near = checks.suggest(path.name, (file.name for file in path.parent.glob(f"*{store.SUFFIX}")))
        raise FileNotFoundError(f"there is no file {path}.{near}")
    record = store.read(path)
    if at is not None:
        record = RunFolder(path.absolute().parent.parent).read_snapshot(record, at)
    from dyckinterp import models

    return models.build(record.config, record.weights, device, fold_ln)


def _by_name(name: str, at: int | None, device: str, fold_ln: bool) -> Model:
    from dyckinterp import zoo

    config, study = TwinConfig.from_name(name), zoo.study()
    weights = zoo.source_of(config.name, study[name].sha256 if name in study else None).weights(at)
    from dyckinterp import models

    return models.build(config, weights, device, fold_ln)


def load_population(path: PathLike | None = None, *, skip_damaged: bool = False) -> Population:
    """The twins in a run folder or, with no argument, the shipped study.

    Every file is checked. One that is damaged, too new or trained on other data is an error;
    with `skip_damaged=True` it is listed in `left_out` instead.
    """
    from dyckinterp.population import Population

    if path is None:
        from dyckinterp import zoo

        return zoo.study()
    folder = RunFolder(as_path(path).absolute())
    recipe = folder.existing_recipe()
    data = folder.data(recipe)
    twins, left_out = [], []
    for file in folder.twin_files():
        try:
            record = folder.read_twin(file.stem, recipe)
        except (store.TwinFileError, OSError) as error:
            left_out.append(str(error))
            continue
        row = describe(record, data)
        source = FolderSource(folder, recipe, file.stem, record.examples, row["sha256"])
        twins.append(Twin(record.config, row, record.history, record.predictions, source))
    if left_out and not skip_damaged:
        raise store.TwinFileError(
            "\n".join([*left_out[:10], "load_population(..., skip_damaged=True) opens the other twins."])
        )
    twins.sort(key=lambda twin: twin.config.order)
    return Population(twins, data, title=folder.path.name, folder=folder.path, left_out=left_out)
