"""Where a model came from: its twin, its name, and its data."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache

from dyckinterp.language.drawing import make_data
from dyckinterp.language.labels import CONVERGED_ACCURACY
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import Recipe


@dataclass(frozen=True)
class Origin:
    """A model keeps this as `model.origin`."""

    config: TwinConfig | None  # of the twin that it is, or was made from. A user's own model has none
    name: str
    init: str | None  # what its first weights were. Heads correspond only between models that share it
    recipe: Recipe | None = None  # None for the standard data
    folder: RunFolder | None = None  # where any other data is
    fingerprint: str = ""  # of its weights when it got that name
    changes: tuple[str, ...] = ()  # the changed modules and settings that the name already tells of
    given_data: Splits | None = field(default=None, compare=False, repr=False)  # what came with a user's own model
    converged_at: float = CONVERGED_ACCURACY  # the ID accuracy from which it gets a rule's label

    @classmethod
    def of(
        cls, config: TwinConfig, at: int | None = None, recipe: Recipe | None = None, folder: RunFolder | None = None
    ) -> Origin:
        name = config.name if at is None else f"{config.name} at {int(at):,} examples"
        return cls(config, name, f"seed {config.init_seed}", recipe, folder)

    def data(self, task: Task) -> Splits:
        """`task` is the model's."""
        if self.given_data is not None:
            return self.given_data
        if self.config is None and task.draw is None and not task.is_shipped:
            raise FileNotFoundError(
                f"this needs the model's own test strings, and the task {task.name!r} has no `draw` to make them. "
                "Pass your Splits as `data=`."
            )
        if self.recipe is None or self.folder is None:
            return make_data(task=task)
        if self.recipe.lengths in task.parts.lengths:
            return make_data(self.recipe.lengths, task=task)
        try:
            data = _own_data(self.folder, self.recipe, task)
        except ValueError as error:
            raise FileNotFoundError(
                f"this twin was trained on {self.recipe}, which is missing from {self.folder.path}. "
                "Pass it as `data=`, or load the twin from its run folder."
            ) from error
        return data.with_code_of(task, is_checked=True)  # as the model was loaded


@lru_cache(maxsize=2)
def _own_data(folder: RunFolder, recipe: Recipe, task: Task) -> Splits:
    """Equal tasks may differ in their code, so what is kept here has only a shipped task's."""
    return folder.data(recipe, task if task.is_shipped else None)
