"""The tasks that ship with the package. Each is a file, or a folder if it declares `Parts` too."""

from types import MappingProxyType

from dyckinterp.language.shipped_tasks import agreement, brackets, first_or_most, questions, two_brackets

tasks = MappingProxyType(
    {
        task.name: task
        for task in (
            brackets.task.shipped_with(brackets.parts),
            two_brackets.task.shipped_with(),
            agreement.task.shipped_with(agreement.parts),
            first_or_most.task.shipped_with(),
            questions.task.shipped_with(),
        )
    }
)
