"""The data that a sweep trains on: its parents', the user's own, or drawn from its task."""

from contextlib import suppress
from typing import NamedTuple

from dyckinterp.errors import BadValue
from dyckinterp.language import drawing
from dyckinterp.language.bracket_task import BRACKETS
from dyckinterp.language.datasets import Splits, make_data
from dyckinterp.language.task import Task
from dyckinterp.language.user_data import read_splits
from dyckinterp.sweeps import parents
from dyckinterp.sweeps.options import Options
from dyckinterp.training.past import Past
from dyckinterp.twins.run_folder import RunFolder, recipe_of
from dyckinterp.twins.twin_file import Recipe, Record


class SweepData(NamedTuple):
    splits: Splits
    recipe: Recipe
    draw: str | None = None  # the fingerprint of the task's `draw`, if that has just made the data


def data_of(options: Options, task: Task, pasts: list[Past], starts: list[Record]) -> SweepData:
    is_given = bool({"data", "lengths"} & options.given)
    if pasts and not is_given:
        return SweepData(pasts[0].folder.data(pasts[0].recipe, task), pasts[0].recipe)
    if options.data is not None:
        folder = parents.given_folder(options)
        splits = read_splits(options.data, task=task) if folder is None else folder.data(folder.existing_recipe(), task)
        found = SweepData(splits, recipe_of(splits))
    elif task == BRACKETS or options.lengths != "released":
        splits = make_data(options.lengths, task=task)
        found = SweepData(splits, Recipe(options.lengths, splits.sha256))
    else:
        found = _drawn_once(task, RunFolder(options.out), progress=not options.quiet)
    if pasts and pasts[0].recipe != found.recipe:
        raise BadValue(
            f"a fork trains on its parent's data, and {pasts[0].config.name} had {pasts[0].recipe}, "
            f"not {found.recipe}. If you meant a twin of that name in another folder, give the path of its file."
        )
    for start in starts:  # a model that was built by hand names no data
        if start.recipe.data_sha256 and start.recipe != found.recipe and not is_given:
            raise BadValue(f"{start.description} was trained on {start.recipe}. Give --data or --lengths.")
    return found


def _drawn_once(task: Task, folder: RunFolder, progress: bool) -> SweepData:
    """A folder that has this task's data is spared the drawing. The task must still draw and answer as it did."""
    draw, recipe, stored = drawing.fingerprint(task) if task.has_code else None, folder.recipe(), None
    if recipe is not None and folder.draw_file.exists():
        if draw not in (None, folder.draw_file.read_text()):
            raise BadValue(
                f"{folder.path} is for another task than this {task.name!r}, or its `draw` has changed. "
                "Choose another --out."
            )
        with suppress(BadValue):  # damaged data is drawn again
            stored = folder.data(recipe)
    if recipe is not None and stored is not None:
        return SweepData(stored._with_code_of(task), recipe)
    if not task.has_code:
        raise BadValue(f"files hold no code to draw the data of {task.name!r} with. Give --task, or --data its folder.")
    splits = make_data(task=task, progress=progress)
    return SweepData(splits, recipe_of(splits), draw)
