"""What a loaded model remembers of its training: the recipe, and where the data is."""

from dataclasses import dataclass
from functools import lru_cache

from dyckinterp.language.datasets import Splits, make_data
from dyckinterp.language.sampling import LENGTH_OPTIONS
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import Recipe


@dataclass(frozen=True)
class Origin:
    """A model keeps this as `model.origin`."""

    recipe: Recipe
    folder: RunFolder

    def data(self) -> Splits:
        if self.recipe.lengths in LENGTH_OPTIONS:
            return make_data(self.recipe.lengths)
        try:
            return _own_data(self.folder, self.recipe)
        except ValueError as error:
            raise FileNotFoundError(
                f"this twin was trained on {self.recipe}, which is missing from {self.folder.path}. "
                "Pass it as `data=`, or load the twin from its run folder."
            ) from error


@lru_cache(maxsize=2)
def _own_data(folder: RunFolder, recipe: Recipe) -> Splits:
    return folder.data(recipe)
