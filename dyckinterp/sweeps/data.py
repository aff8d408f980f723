"""The data that a sweep trains on: its parents', the user's own, or drawn from its task."""

from typing import NamedTuple

from dyckinterp.errors import BadValue
from dyckinterp.language.drawing import make_data
from dyckinterp.language.splits import Splits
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


def data_of(options: Options, task: Task, pasts: list[Past], starts: list[Record]) -> SweepData:
    is_given = bool({"data", "lengths"} & options.given)
    if pasts and not is_given:
        return SweepData(pasts[0].folder.training_data(pasts[0].recipe, task), pasts[0].recipe)
    if folder := parents.given_folder(options):
        splits = folder.training_data(folder.existing_recipe(), task)
    elif options.data is not None:
        splits = read_splits(options.data, task=task)
    elif task.has_code:  # it is drawn each time, since a change in that code may show in any one string
        splits = make_data(options.lengths, task=task, progress=not options.quiet)
    elif recipe := RunFolder(options.out).recipe():
        splits = RunFolder(options.out).training_data(recipe, task)
    else:
        raise BadValue(f"files hold no code to draw the data of {task.name!r} with. Give --task, or --data its folder.")
    found = SweepData(splits, recipe_of(splits))
    if pasts and pasts[0].recipe != found.recipe:
        raise BadValue(
            f"a fork trains on its parent's data, and {pasts[0].config.name} had {pasts[0].recipe}, "
            f"not {found.recipe}. If you meant a twin of that name in another folder, give the path of its file."
        )
    for start in starts:  # a model that was built by hand names no data
        if start.recipe.data_sha256 and start.recipe != found.recipe and not is_given:
            raise BadValue(f"{start.description} was trained on {start.recipe}. Give --data or --lengths.")
    return found
