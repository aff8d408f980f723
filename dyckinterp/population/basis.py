"""What a stored analysis depends on beside its twin: the population's data, and the code of a user's task."""

import hashlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType
from typing import Any

import numpy as np

from dyckinterp.language.datasets import Dataset
from dyckinterp.language.enumeration import every_string, longest_within
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task

# These tables put new strings to the task's functions. The answers on the test sets are part of the data.
NEED_A_RULE = ("circuits", "edges", "verification", "exactness")
CODE_BEHIND = dict.fromkeys(NEED_A_RULE, ("rules",)) | {"programs": ("rules", "variables")}
SHORTEST_TRIED, TESTS_TRIED = 2000, 200  # strings on which a user's functions are compared


class Basis:
    """A Task stands for its standard data, as in a Population. Each checksum is worked out on first use."""

    def __init__(self, data: Splits | Task) -> None:
        self._data = data if isinstance(data, Splits) else None
        self._task = data.task if isinstance(data, Splits) else data
        self._checksums: dict[str, str] = {}

    @cached_property
    def _data_sha256(self) -> str | None:
        return self._data.sha256 if self._data else None

    def has_data(self, sha256: str | None) -> bool:
        """Data that has not been drawn yet is that of the shipped twins, and is taken on trust."""
        return self._data is None or sha256 == self._data_sha256

    def has_code(self, table: str, stored: str | None) -> bool:
        """A folder that was opened without its task has no code to compare, and so shows what was stored last."""
        return not self._task.has_code or stored == self.code_behind(table)

    def code_behind(self, table: str) -> str | None:
        """A checksum of the user's functions that a table depends on, if there are any."""
        if self._task.is_shipped or table not in CODE_BEHIND:
            return None
        for part in set(CODE_BEHIND[table]) - self._checksums.keys():
            self._checksums[part] = _checksum(getattr(self._task, part), self._beginnings)
        return " ".join(self._checksums[part] for part in CODE_BEHIND[table])

    @cached_property
    def _beginnings(self) -> list[str]:
        """The shortest strings, and every beginning of some test strings."""
        alphabet = self._task.alphabet
        tokens = list(every_string(alphabet, longest_within(alphabet, SHORTEST_TRIED)))
        if self._data:
            tokens += [test.tokens[:TESTS_TRIED] for test in (self._data.id_test, self._data.ood_test)]
        strings = map(alphabet.split, Dataset.from_tokens(np.vstack(tokens), task=self._task).strings)
        return sorted({alphabet.separator.join(each[: end + 1]) for each in strings for end in range(len(each))})


def _checksum(functions: Mapping[str, Callable[[str], Any]], strings: list[str]) -> str:
    """The instructions show an edit that matters on few strings, and the values show a changed global or closure."""
    described = [
        (name, list(_instructions(function, set())), [_value(function, string) for string in strings])
        for name, function in functions.items()
    ]
    return hashlib.sha256(repr(described).encode()).hexdigest()


def _value(function: Callable[[str], Any], string: str) -> str:
    try:
        return str(function(string))
    except Exception as error:  # the analysis reports this, if it meets such a string
        return type(error).__name__


def _instructions(function: Any, seen: set[CodeType]) -> Iterator[Any]:
    """Of a function, and of those of its own module that it calls. Comments and line numbers play no part."""
    function = inspect.unwrap(function.func if isinstance(function, partial) else function)
    if not inspect.isfunction(function) or function.__code__ in seen:
        return
    seen.add(function.__code__)
    reached = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a cell that has no value yet
            reached.append(cell.cell_contents)
    blocks = [function.__code__]
    for block in blocks:  # the list grows by the comprehensions and functions within
        blocks += [constant for constant in block.co_consts if isinstance(constant, CodeType)]
        constants = [constant for constant in block.co_consts if not isinstance(constant, CodeType)]
        in_order = [sorted(map(repr, each)) if isinstance(each, frozenset) else each for each in constants]
        yield block.co_code, block.co_names, in_order
        reached += [function.__globals__.get(name) for name in block.co_names]
    for other in reached:
        if callable(other) and getattr(other, "__module__", None) == function.__module__:
            yield from _instructions(other, seen)
