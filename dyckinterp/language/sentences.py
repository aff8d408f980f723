"""A task in words, taken from the docstrings of its functions."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Self, TypeVar

from dyckinterp.errors import BadValue
from dyckinterp.language.task import Task

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Sentences:
    """A function without a docstring has no sentence here."""

    strings: str = ""  # what a string of the task is, from its `draw`
    rules: dict[str, str] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls(sentence_of(task.draw), _by_name(task.rules), _by_name({**task.kinds, **task.parts.kinds}))

    def as_json(self) -> bytes:
        return json.dumps(asdict(self), indent=2).encode()

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        match json.loads(content):
            case {"strings": str(strings), "rules": dict(rules), "kinds": dict(kinds)}:
                if all(isinstance(sentence, str) for sentence in (*rules.values(), *kinds.values())):
                    return cls(strings, rules, kinds)
        raise BadValue("this file does not hold the sentences of a task.")


def sentence_of(function: Any) -> str:
    """The first paragraph of its docstring. A partial's would be that of Python's class, or of a wider function."""
    is_borrowed = inspect.isbuiltin(function) or (isinstance(function, partial) and "__doc__" not in vars(function))
    docstring = "" if function is None or is_borrowed else inspect.getdoc(function) or ""
    return " ".join(docstring.partition("\n\n")[0].split())


def explained(sentence: str, function: Function) -> Function:
    """Gives a docstring to a function that another function has made."""
    function.__doc__ = sentence
    return function


def _by_name(functions: Mapping[str, Any]) -> dict[str, str]:
    return {name: sentence for name, function in functions.items() if (sentence := sentence_of(function))}
