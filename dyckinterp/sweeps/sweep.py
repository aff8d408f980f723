"""A sweep as it was asked for. It is made once, and everything from the plan to the workers only reads it."""

import os
from dataclasses import dataclass

from dyckinterp.files import as_path
from dyckinterp.language.datasets import Splits, make_data
from dyckinterp.language.user_data import read_splits
from dyckinterp.sweeps import grid
from dyckinterp.sweeps.options import Options
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.run_folder import RunFolder, recipe_of
from dyckinterp.twins.twin_file import Recipe


@dataclass(frozen=True)
class Sweep:
    options: Options
    configs: list[TwinConfig]  # of this shard
    data: Splits
    recipe: Recipe

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.options.out)

    @classmethod
    def of(cls, options: Options) -> "Sweep":
        """Lists the twins and reads the data, which must be that of the folder if it exists."""
        configs = grid.shard(grid.twins_of(options), *options.shard)
        data = _data(options)
        recipe = Recipe(options.lengths, data.sha256) if options.data is None else recipe_of(data)
        RunFolder(options.out).check_recipe(recipe)
        return cls(options, configs, data, recipe)


def _data(options: Options) -> Splits:
    if options.data is None:
        return make_data(options.lengths)
    if isinstance(options.data, str | os.PathLike) and as_path(options.data).is_dir():
        folder = RunFolder(as_path(options.data))
        return folder.data(folder.existing_recipe())
    return read_splits(options.data)
