"""Where a model came from: its twin, its name, and its data."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from dyckinterp.language.drawing import make_data
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import Recipe


@dataclass(frozen=True)
class Origin:
    """A model keeps this as `model.origin`."""

    config: TwinConfig  # of the twin that it is, or was made from
    name: str
    init: str | None  # what its first weights were. Heads correspond only between models that share it
    recipe: Recipe | None = None  # None for the standard data
    folder: RunFolder | None = None  # where any other data is
    fingerprint: str = ""  # of its weights when it got that name
    changes: tuple[str, ...] = ()  # the changed modules and settings that the name already tells of

    @classmethod
    def of(
        cls, config: TwinConfig, at: int | None = None, recipe: Recipe | None = None, folder: RunFolder | None = None
    ) -> Origin:
        name = config.name if at is None else f"{config.name} at {int(at):,} examples"
        return cls(config, name, f"seed {config.init_seed}", recipe, folder)

    def data(self) -> Splits:
        if self.recipe is None or self.folder is None:
            return make_data(task=self.config.task)
        if self.recipe.lengths in self.config.task.parts.lengths:
            return make_data(self.recipe.lengths, task=self.config.task)
        try:
            data = _own_data(self.folder, self.recipe, self.config.task)
        except ValueError as error:
            raise FileNotFoundError(
                f"this twin was trained on {self.recipe}, which is missing from {self.folder.path}. "
                "Pass it as `data=`, or load the twin from its run folder."
            ) from error
        return data.with_code_of(self.config.task, is_checked=True)  # as the model was loaded


@lru_cache(maxsize=2)
def _own_data(folder: RunFolder, recipe: Recipe, task: Task) -> Splits:
    """Equal tasks may differ in their code, so what is kept here has only a shipped task's."""
    return folder.data(recipe, task if task.is_shipped else None)
