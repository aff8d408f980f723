"""Opens twins and populations."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.files import PathLike, as_path
from dyckinterp.language.task import Task, as_task
from dyckinterp.population.twin import FolderSource, Twin, describe, earlier_weights
from dyckinterp.twins import stored_data, twin_file
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.origin import Origin
from dyckinterp.twins.run_folder import RunFolder, folder_of

if TYPE_CHECKING:
    from dyckinterp.models.examination import Model
    from dyckinterp.population.population import Population


def load(
    twin: PathLike, *, at: int | None = None, device: str = "cpu", fold_ln: bool = False, task: Task | str | None = None
) -> Model:
    """Open one twin's model, which is a HookedTransformer or a HookedLSTM.

    Args:
        twin: The path of a twin's file or of a saved model, or the name of a shipped or regrown twin.
        at: The number of examples after which to take the weights: any multiple of the batch size. Without a snapshot
            there, the twin is trained again up to that point. The default is the end of training.
        device: A torch device, such as `"cpu"` or `"cuda"`.
        fold_ln: Whether to fold LayerNorm into the weights, and centre those that write to the stream. Predictions stay
            the same.
        task: Your own task, as for `load_population`.
    """
    path = as_path(twin)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Use load_population for a run folder.")
    if not path.exists():
        if str(twin) == path.name and not path.name.endswith(twin_file.SUFFIX):
            return _by_name(path.name, at, device, fold_ln, task)
        near = checks.suggest(path.name, (file.name for file in path.parent.glob(f"*{twin_file.SUFFIX}")))
        raise FileNotFoundError(f"there is no file {path}.{near}")
    record = twin_file.read(path)
    record.config, folder = _with_code(record.config, task), folder_of(path)
    if task is not None and folder.task() == record.config.task and folder.recipe() == record.recipe:
        folder.data(record.recipe, record.config.task)  # which refuses rules that have changed
    if record.description is not None and at is not None:
        raise BadValue(f"{path} is a saved model, which has no training to go back in. Drop `at`.")
    weights = record.weights if at is None else earlier_weights(record, folder, at)
    from dyckinterp.models import any_model, saving

    if record.description is not None:
        return saving.rebuild(record, device, fold_ln, Origin.of(record.config, None, record.recipe, folder))
    if at is None and path.stem.isdecimal():  # a snapshot's own file
        at = record.examples
    return any_model.build(record.config, weights, device, fold_ln, Origin.of(record.config, at, record.recipe, folder))


def _with_code(config: TwinConfig, task: Task | str | None) -> TwinConfig:
    """Under its task as the user now gives it."""
    if task is None:
        return config
    task = as_task(task)
    task.require_same(config.task, f"{config.name} is")
    return TwinConfig.from_name(config.name, task)


def _by_name(name: str, at: int | None, device: str, fold_ln: bool, task: Task | str | None) -> Model:
    from dyckinterp.population import shipped

    config = _with_code(TwinConfig.from_name(name), task)
    if not config.task.is_shipped:
        raise BadValue(f"{name} names a twin of the shipped task. For a twin of your own, give the path of its file.")
    listed = shipped.listed([config.name]).get(config.name)
    weights = shipped.source_of(config, listed.sha256 if listed else None).weights(at)
    from dyckinterp.models import any_model

    return any_model.build(config, weights, device, fold_ln, Origin.of(config, at))


def load_study(name: str) -> Population:
    """Open one of the experiments that ship with the package, with its stored analyses.

    Twins that are not in `load_population()` come without predictions or weights, and with every tenth row of their
    history. Their `settled`, and `stats.convergence(pop)`, are from the whole history, whereas anything that you
    compute from `pop.history` is that much coarser. `regrow` trains any twin again, and checks it against its `sha256`.

    The names are `"seeds"`, `"decay"`, `"adamw"`, `"fate"`, `"teaching"`, `"circuits"`, `"exactness"`, `"LSTMs"`,
    `"factors"`, `"flips"`, `"effects"`, `"steering"`, `"steering-agreement"`, `"programs"`, `"formation"`,
    `"objectives"`, `"programs-objectives"`, `"questions"`, and the tasks `"two-brackets"`, `"agreement"` and
    `"first-or-most"`, alone or after `"programs-"`.
    """
    from dyckinterp.population import shipped

    return shipped.experiment(name)


def load_population(
    path: PathLike | None = None, *, skip_damaged: bool = False, task: Task | str | None = None
) -> Population:
    """Open the twins in a run folder, checking every file.

    Args:
        path: The folder. The default is the study that ships with the package.
        skip_damaged: Whether to list a file that is damaged, too new or trained on other data in `left_out`. Otherwise
            such a file is an error.
        task: Your own task, or its file. A folder holds no code, so give it for whatever puts new strings to the rules,
            such as `find_circuit` and `verify`. Its rules must answer on the stored strings as they did.
    """
    from dyckinterp.population.population import Population

    if path is None:
        from dyckinterp.population import shipped

        study = shipped.study()
        study.task.require_same(as_task(task), "`task` is")
        return study
    folder = RunFolder(as_path(path).absolute())
    recipe = folder.existing_recipe()
    task = None if task is None else as_task(task)
    data, leaks = folder.data_and_leaks(recipe, task)
    twins, left_out = [], []
    for file in folder.twin_files():
        try:
            record = stored_data.rescored(folder.read_twin(file.stem, recipe), data, leaks)
        except (twin_file.TwinFileError, OSError) as error:
            left_out.append(str(error))
            continue
        row = describe(record, data)
        source = FolderSource(folder, recipe, file.stem, record.examples, row["sha256"])
        twins.append(Twin(_with_code(record.config, task), row, record.history, record.predictions, source))
    if left_out and not skip_damaged:
        raise twin_file.TwinFileError(
            "\n".join([*left_out[:10], "load_population(..., skip_damaged=True) opens the other twins."])
        )
    twins.sort(key=lambda twin: twin.known_config.order)
    return Population(twins, data, title=folder.path.name, folder=folder.path, left_out=left_out)
