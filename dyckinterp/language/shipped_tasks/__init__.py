"""The tasks that ship with the package. Each is a file, or a folder if it declares `Parts` too."""

from types import MappingProxyType

from dyckinterp.language.parts import Parts
from dyckinterp.language.shipped_tasks import agreement, brackets, first_or_most, questions, two_brackets

_QUESTIONS_PRESET = {
    "layers": (2,),
    "heads": (4,),
    "weight_decay": (0,),
    "init_seeds": (0, 1, 2, 3),
    "lr": (0.001,),
    "clip": (1,),
    "objective": ("answer", "next-token"),
    "examples": 300_000,
}

tasks = MappingProxyType(
    {
        task.name: task
        for task in (
            brackets.task.shipped_with(brackets.parts),
            two_brackets.task.shipped_with(),
            agreement.task.shipped_with(agreement.parts),
            first_or_most.task.shipped_with(),
            questions.task.shipped_with(Parts(preset=_QUESTIONS_PRESET)),
        )
    }
)
