"""What a program may count, and the value of each such term on many strings."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse

from dyckinterp.language import variables
from dyckinterp.language.answers import Answers
from dyckinterp.language.tokens import Tokens, end_positions
from dyckinterp.language.variables import Variable

TOKEN, POSITION = "token", "position"
MOST_VALUES = 200  # of a variable that is no number, the commonest values that are tested for
MOST_PAIRED = 8  # those of the token that are tested for beside another test
_OF_NUMBERS = {"==": operator.eq, "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge}
_COMPARISONS = _OF_NUMBERS | {"!=": operator.ne}
_QUANTILES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)


class Test(NamedTuple):
    variable: str
    comparison: str
    value: Any
    is_between: bool = False  # then `value` is the name of a second variable

    @property
    def names(self) -> list[str]:
        """The variables that it reads."""
        return [self.variable, self.value] if self.is_between else [self.variable]

    @property
    def is_fitted(self) -> bool:
        """A threshold other than 0 is a number that the fit has chosen."""
        return not isinstance(self.value, str | bool) and self.value != 0

    def on(self, table: pd.DataFrame) -> np.ndarray:
        other = table[self.value] if self.is_between else self.value
        return _COMPARISONS[self.comparison](table[self.variable], other).to_numpy(bool)


class Term(NamedTuple):
    """Where its tests pass, it adds 1 or a variable's value, which may be divided by the position."""

    tests: tuple[Test, ...] = ()
    times: str | None = None
    over_position: bool = False
    at_end: bool = False  # it counts once, after the last symbol, and not at each

    @property
    def cost(self) -> int:
        """Its fitted numbers: a weight, and any thresholds."""
        return 1 + sum(test.is_fitted for test in self.tests)


class Strings:
    """Some strings as a program sees them: how often each combination of values occurs in each, and its last one."""

    def __init__(self, used: Sequence[Variable], tokens: Tokens) -> None:
        where = variables.at_symbols(tokens)
        self.steps = variables.table_of(used, tokens, where)
        self.constants = {variable.name for variable in used if variable.is_constant}
        states, lengths = variables.combinations(self.steps), end_positions(tokens) - 1
        self.states = self.steps.iloc[np.unique(states, return_index=True)[1]]
        self.counts = sparse.csr_array((np.ones(len(states), np.float32), (np.nonzero(where)[0], states)))
        self.ends = self.steps.iloc[np.cumsum(lengths) - 1]
        tests = [test for name in self.ends for test in _tests(self.ends[name])] + _tests_between(used, self.ends)
        self.final_tests = {test: test.on(self.ends) for test in tests}

    def values(self, terms: Sequence[Term]) -> Float[np.ndarray, "string term"]:
        passes = {}
        for test, at_end in {(test, term.at_end) for term in terms for test in term.tests}:
            passes[test, at_end] = test.on(self.ends if at_end else self.states)
        result = np.empty((len(self.ends), len(terms)), np.float32, order="F")
        for index, term in enumerate(terms):
            table = self.ends if term.at_end else self.states
            value = np.ones(len(table)) if term.times is None else table[term.times].to_numpy(float)
            value = value / table[POSITION].to_numpy() if term.over_position else value
            for test in term.tests:
                value = value * passes[test, term.at_end]
            result[:, index] = value if term.at_end else self.counts @ value.astype(np.float32)
        return result

    def passing(self, tests: Sequence[Test]) -> Answers:
        """Whether each string passes all of some `final_tests`."""
        return np.all([np.ones(len(self.ends), bool), *(self.final_tests[test] for test in tests)], axis=0)

    def candidates(self) -> list[Term]:
        """Simpler terms come first, and win a tie."""
        running = [name for name in self.steps if name not in (TOKEN, POSITION, *self.constants)]
        numbers = [name for name in running if variables.is_numeric(self.steps[name])]
        terms = [Term(times=name, at_end=True) for name in (POSITION, *numbers)]
        terms += [Term((test,), at_end=True) for test in self.final_tests]
        of_token = [(), *((test,) for test in _tests(self.steps[TOKEN]))]
        of_others = [(test,) for name in running for test in _tests(self.steps[name])]
        paired = of_token[: MOST_PAIRED + 1]
        pairs = [*itertools.product([()], of_token), *itertools.product(of_others, paired)]
        for (other, token), over_position in itertools.product(pairs, (False, True)):
            scales = [
                name for name in numbers if all(test.variable == name and test.comparison != "==" for test in other)
            ]
            counts = [None] if token or other else []  # with no test, that would be the length again
            terms += [Term(token + other, times, over_position) for times in (*counts, *scales)]
        if not running:  # beside other variables these fit a little better, and make a program much harder to read
            terms += [Term((*token, test)) for token in paired[1:] for test in _tests(self.steps[POSITION])]
        return sorted(terms, key=lambda term: (term.cost, len(term.tests) + bool(term.times) + term.over_position))


def _tests(column: pd.Series) -> list[Test]:
    name = str(column.name)
    if not variables.is_numeric(column):
        return [Test(name, "==", value) for value in column.value_counts().index[:MOST_VALUES].tolist()]
    levels = np.unique([*np.quantile(column, _QUANTILES, method="nearest"), *range(-2, 3)]).tolist()
    tests = [Test(name, comparison, 0) for comparison in _OF_NUMBERS]
    tests += [Test(name, comparison, level) for level in levels if level for comparison in ("<=", ">=")]
    tests += [Test(name, "==", level) for level in (-1, 1)]
    distinct = column.drop_duplicates().to_frame()
    return [test for test in tests if 0 < test.on(distinct).sum() < len(distinct)]


def _tests_between(used: Sequence[Variable], table: pd.DataFrame) -> list[Test]:
    """Whether two variables that were given as functions are the same, which no vote over their values can tell."""
    values = {each.name: set(table[each.name]) for each in used if each.function}
    pairs = [(one, other) for one, other in itertools.combinations(values, 2) if len(values[one] & values[other]) > 1]
    return [Test(one, comparison, other, is_between=True) for one, other in pairs for comparison in ("==", "!=")]
