"""Variables: what a string has at each of its positions, such as its token or its depth."""

import itertools
import math
import numbers
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Shaped

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.parts import Values
from dyckinterp.language.task import GIVE_IT_AGAIN, Task, as_task, line_of_text
from dyckinterp.language.tokens import FIRST_TOKEN, Alphabet, Tokens, end_positions

MOST_COMPARED = 4  # with up to this many symbols, the difference between any two counts is a variable too

Function = Callable[[str], Any]
Given = str | Function | Mapping[str, Function]
Variables = Given | Iterable[Given]


@dataclass(frozen=True)
class Variable:
    name: str
    values: Callable[[Tokens], Values]
    is_constant: bool = False  # along a string
    step: str = ""  # the line with which a program's loop keeps it up to date, beginning with 0
    needs: tuple[str, ...] = ()  # the variables that this line reads
    function: Function | None = None  # if the user or the task gives one

    @property
    def identifier(self) -> str:
        """What a program calls it. The user's own have a prefix, so that they hide nothing."""
        return _identifier(self.name if self.function is None else f"my {self.name}")


def variables(task: Task | str | None = None) -> list[str]:
    """The names of the variables that a task has, for `tuning`, `scrub`, `explain` and `probe`.

    Those also take your own: a function from the string so far, up to and with a symbol, to a number or a word.

    >>> variables()
    ['token', 'position', 'length', 'depth', 'lowest_depth', 'first_symbol', 'count of (', 'count of )']
    """
    return list(built_in(as_task(task)))


def built_in(task: Task) -> dict[str, Variable]:
    symbols, names = task.symbols, np.array(task.alphabet.tokens, object)
    first_step = "first_symbol = token if position == 1 else first_symbol"
    found = [
        Variable("token", lambda tokens: names[tokens]),
        Variable("position", lambda tokens: np.indices(tokens.shape)[1]),
        Variable("length", lambda tokens: _all_along(end_positions(tokens) - 1, tokens), is_constant=True),
        *(Variable(name, own.values, step=own.step, needs=own.needs) for name, own in task.parts.variables.items()),
        Variable("first_symbol", lambda tokens: _all_along(names[tokens[:, 1]], tokens), True, first_step),
    ]
    if not task.parts.variables and len(symbols) <= MOST_COMPARED:
        for one, other in itertools.combinations(symbols, 2):
            name = f"{one} less {other}"
            step = f"{_identifier(name)} += (token == {one!r}) - (token == {other!r})"
            found.append(Variable(name, partial(_running_sum, 1 * (names == one) - (names == other)), step=step))
    for symbol in symbols:
        name = f"count of {symbol}"
        step = f"{_identifier(name)} += token == {symbol!r}"
        found.append(Variable(name, partial(_running_sum, names == symbol), step=step))
    known = {variable.name: variable for variable in found}
    if taken := [name for name in task.variables if name in known]:
        raise BadValue(f"the task {task.name!r} has a variable {taken[0]!r} without being given one. Rename yours.")
    return known | {name: _own(name, function, task.alphabet) for name, function in task.variables.items()}


def _all_along(values: Shaped[np.ndarray, " string"], tokens: Tokens) -> Values:
    return np.broadcast_to(values[:, None], tokens.shape)


def _running_sum(by_token: Shaped[np.ndarray, " token"], tokens: Tokens) -> Values:
    return np.cumsum(by_token[tokens], axis=1)


def _identifier(name: str) -> str:
    """Any character but a letter, a digit or a space is spelled out, so that no name can act as code."""
    spelled = re.sub(
        "[^A-Za-z0-9_ ]", lambda match: f" {unicodedata.name(match[0], str(ord(match[0]))).lower()} ", name
    )
    joined = "_".join(re.findall("[A-Za-z0-9_]+", spelled))
    return f"_{joined}" if joined[0].isdigit() else joined


def chosen(task: Task, given: Variables) -> list[Variable]:
    """From a name, a function, a dict of functions by name, or a list of any of those."""
    known, found = built_in(task), []
    is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    for each in checks.at_most("the list of variables", given, 1000) if is_list else [given]:  # type: ignore[arg-type]
        if isinstance(each, Mapping):
            found += [_own(name, function, task.alphabet) for name, function in each.items()]
        elif callable(each):
            found.append(_own(getattr(each, "__name__", "variable").strip("<>"), each, task.alphabet))
        else:
            found.append(known[checked_name("the variable", each, known, task)])
    for index, variable in enumerate(found):
        if variable.name in (other.name for other in found[:index]):
            raise BadValue(f"two variables are called {variable.name!r}. Name your own, as in {{'early': function}}.")
    return found


def checked_name(what: str, name: Any, valid: Collection[str], task: Task) -> str:
    try:
        return checks.one_of(what, name, valid)
    except BadValue as error:
        if task.has_code:
            raise
        raise BadValue(f"{error} Files do not hold a task's own variables. {GIVE_IT_AGAIN}") from error


def _own(name: str, function: Function, alphabet: Alphabet) -> Variable:
    if not callable(function):
        raise BadValue(f"the variable {name!r} must be a function from the string so far to a number or a word.")
    known: dict[str, Any] = {}

    def value_of(prefix: str) -> Any:
        if prefix not in known:
            known[prefix] = _checked_value(name, function, prefix)
        return known[prefix]

    def values(tokens: Tokens) -> Values:
        """START has no value, and from END on the last symbol's stays."""
        result = np.full(tokens.shape, None, object)
        for row, string in zip(result, alphabet.decode(tokens), strict=True):
            prefixes = itertools.accumulate(alphabet.split(string), lambda a, b: a + alphabet.separator + b)
            if found := list(map(value_of, prefixes)):
                row[1:] = found + found[-1:] * (len(row) - 1 - len(found))
        return result

    identifier = _identifier(f"my {line_of_text('the name of a variable', name)}")
    prefix = "' '.join(string.split()[:position])" if alphabet.separator else "string[:position]"
    return Variable(name, values, step=f"{identifier} = get_{identifier}({prefix})", function=function)


def _checked_value(name: str, function: Function, prefix: str) -> Any:
    try:
        value = function(prefix)
    except Exception as error:
        raise BadValue(
            f"the variable {name!r} fails on {prefix!r:.200} ({type(error).__name__}: {error}). "
            "It must have a value on every beginning of a string."
        ) from error
    value = value.item() if isinstance(value, np.generic) else value
    if not (isinstance(value, str) or (isinstance(value, numbers.Real) and math.isfinite(value))):
        raise BadValue(
            f"the variable {name!r} gives {value!r:.60} on {prefix!r:.200}, and not a number, a word, True or False."
        )
    return value


def table_of(wanted: Sequence[Variable], tokens: Tokens, where: Bool[np.ndarray, "string pos"]) -> pd.DataFrame:
    """A row for each of those places, string by string, and a column a variable."""
    columns = {variable.name: variable.values(tokens)[where] for variable in wanted}
    return pd.DataFrame(columns, index=pd.RangeIndex(int(where.sum()))).infer_objects()


def at_symbols(tokens: Tokens) -> Bool[np.ndarray, "string pos"]:
    return tokens >= FIRST_TOKEN


def combinations(table: pd.DataFrame) -> np.ndarray:
    """For each row, the number of its combination of values, counted from 0 in the order in which they first occur."""
    if table.columns.empty:
        return np.zeros(len(table), int)
    return table.groupby(list(table.columns), dropna=False, sort=False).ngroup().to_numpy()


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"
