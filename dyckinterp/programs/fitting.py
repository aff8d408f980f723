"""The terms that a program may count, and fitting them to a twin's answers: some tests, and then a weighted vote."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from dyckinterp.language import variables
from dyckinterp.language.answers import Truths
from dyckinterp.language.tokens import Tokens, end_positions
from dyckinterp.language.variables import Variable

TOKEN, POSITION = "token", "position"
MOST_VALUES = 200  # of a variable that is no number, the commonest values that are tested for
MOST_PAIRED = 8  # those of the token that are tested for beside another test
_OF_NUMBERS = {"==": operator.eq, "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge}
_COMPARISONS = _OF_NUMBERS | {"!=": operator.ne}
_QUANTILES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)
MOST_NUMBERS, MOST_GATES = 12, 3
WORTH_A_NUMBER = 0.001  # a number must put right this share of the strings
WORTH_IN_CLOSEST = 0.0002
WORTH_A_GATE = 0.01
SURE_GATE = 0.9  # the share of the accepted strings that it lets through
LEAKIEST_GATE = 0.25  # the twin may accept up to this share of the strings that a gate stops
SHORTLIST, SWAP_ROUNDS = 3, 2
PENALTY = 0.01  # on the squared weights of standardised terms. It keeps them finite where the fit is perfect
LEAST_NEW = 1e-3  # the share of a term that always counts as new, so that rounding cannot favour a copy of a chosen one

Values = Float[np.ndarray, "string term"]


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

    def passing(self, tests: Sequence[Test]) -> Truths:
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


class Fit(NamedTuple):
    gates: tuple[Test, ...]  # on the values after the last symbol
    start: float  # of the vote. Without terms, only its sign matters
    weights: dict[Term, float]
    exception: tuple[Test, ...] = ()  # a string that passes all of these need not pass the first gate
    exception_is_usual: bool = False  # whether it lets more of the accepted strings through than the first gate does

    @property
    def usual_gates(self) -> tuple[Test, ...]:
        """The tests by which most of the accepted strings get through."""
        return (*self.exception, *self.gates[1:]) if self.exception_is_usual else self.gates

    @property
    def cost(self) -> int:
        vote = 1 + sum(term.cost for term in self.weights) if self.weights else 0
        return vote + sum(test.is_fitted for test in self.gates + self.exception)

    def answers(self, strings: Strings) -> Truths:
        first = strings.passing(self.gates[:1]) | (strings.passing(self.exception) if self.exception else False)
        vote = self.start + strings.values(list(self.weights)) @ np.array(list(self.weights.values()))
        return first & strings.passing(self.gates[1:]) & (vote > 0)


def fit(strings: Strings, said: Truths) -> tuple[Fit, Fit]:
    """A short fit, and the closest. Each has the fewest errors when its numbers count as some errors too."""
    terms = strings.candidates()
    values = strings.values(terms)
    fits = [each for gates in _gate_options(strings, said) for each in _fits(strings, gates, terms, values, said)]
    fits += [_with_exception(each, strings, said) for each in fits if each.gates]
    fits = [each for each in fits if each.cost <= MOST_NUMBERS]
    errors = np.array([np.mean(each.answers(strings) != said) for each in fits])
    costs = np.array([each.cost for each in fits])
    return fits[np.argmin(errors + WORTH_A_NUMBER * costs)], fits[np.argmin(errors + WORTH_IN_CLOSEST * costs)]


def _gate_options(strings: Strings, said: Truths) -> list[tuple[Test, ...]]:
    """Gates are found greedily, and any number of them is tried.

    A first that seldom errs is always taken if it tests for equality, since no vote can do that in its place.
    """
    gates: tuple[Test, ...] = ()
    for _ in range(MOST_GATES):
        left = strings.passing(gates)
        stopped = {test: said[left & ~passed] for test, passed in strings.final_tests.items()}
        gains = {test: len(each) - each.sum() / LEAKIEST_GATE for test, each in stopped.items()}
        best = max(gains, key=gains.__getitem__, default=None)
        if best is None or gains[best] < WORTH_A_GATE * len(said):
            break
        gates += (best,)
    is_equality = bool(gates) and gates[0].comparison == "=="
    is_sure = is_equality and bool(said[strings.passing(gates[:1])].sum() > SURE_GATE * said.sum())
    return [gates[:count] for count in range(is_sure, len(gates) + 1)]


def _with_exception(fit: Fit, strings: Strings, said: Truths) -> Fit:
    """The one or two tests that best pick out the strings which the first gate alone stops wrongly."""
    gains = np.where(said, 1, -1) * (fit._replace(gates=fit.gates[1:]).answers(strings) & ~fit.answers(strings))
    tests, passes = list(strings.final_tests), np.array(list(strings.final_tests.values()), np.float32)
    costs = WORTH_A_NUMBER * len(said) * np.array([test.is_fitted for test in tests])
    worth = (passes * gains.astype(np.float32)) @ passes.T - costs - costs[:, None] + np.diag(costs + 0.5)
    one, other = np.unravel_index(worth.argmax(), worth.shape)
    if worth.max() <= 1:
        return fit
    exception = tuple(dict.fromkeys([tests[one], tests[other]]))
    by_gate, by_exception = strings.passing(fit.gates[:1]), strings.passing(exception)
    if (by_gate | by_exception).all():  # together they test nothing
        return fit._replace(gates=fit.gates[1:])
    return fit._replace(exception=exception, exception_is_usual=bool(by_exception[said].sum() > by_gate[said].sum()))


def _fits(strings: Strings, gates: tuple[Test, ...], terms: list[Term], values: Values, said: Truths) -> Iterator[Fit]:
    """One for each number of terms."""
    passed = strings.passing(gates)
    answers = said[passed]
    yield Fit(gates, 1 if 2 * answers.sum() > len(answers) else -1, {})
    if min(answers.sum(), (~answers).sum()) <= 2 * WORTH_A_NUMBER * len(said):
        return
    budget = MOST_NUMBERS - 1 - sum(gate.is_fitted for gate in gates)
    search = _Search(values[passed], answers, np.array([term.cost for term in terms]), budget)
    for vote in search.votes():
        weights = vote.weights / search.scale[vote.chosen]
        by_term = {terms[index]: float(weight) for index, weight in zip(vote.chosen, weights, strict=True)}
        yield Fit(gates, float(vote.start - weights @ search.centre[vote.chosen]), by_term)


class _Vote(NamedTuple):
    chosen: list[int]
    weights: np.ndarray
    start: float
    margins: np.ndarray
    loss: float


class _Search:
    """Logistic regression on few terms. Terms are added one at a time, swapped for better ones, and dropped again."""

    def __init__(self, values: Values, said: Truths, costs: np.ndarray, budget: int) -> None:
        self.said, self.costs, self.budget = said, costs, budget
        self.centre, spread = values.mean(0, dtype=float), values.std(0, dtype=float)
        self.scale = np.where(spread > 1e-6, spread, np.inf)
        self.values = ((values - self.centre) / self.scale).astype(np.float32)
        self.squares = np.square(self.values)

    def votes(self) -> Iterator[_Vote]:
        vote = self._vote([])
        while (longer := self._with_one_more(vote)) is not None:
            vote = longer
            yield vote
        for _ in range(SWAP_ROUNDS):
            for index in vote.chosen:
                swapped = self._with_one_more(self._without(vote, index))
                vote = swapped if swapped is not None and swapped.loss < vote.loss - 1 else vote
        while vote.chosen:
            yield vote
            vote = min((self._without(vote, index) for index in vote.chosen), key=lambda each: each.loss)

    def _without(self, vote: _Vote, index: int) -> _Vote:
        return self._vote([each for each in vote.chosen if each != index])

    def _vote(self, chosen: Sequence[int]) -> _Vote:
        weights, start = np.zeros(0), float(np.log(self.said.mean() / (1 - self.said.mean())))
        values = self.values[:, chosen].astype(float)
        if chosen:
            reader = LogisticRegression(C=1 / PENALTY, solver="newton-cholesky").fit(values, self.said)
            weights, start = reader.coef_[0], reader.intercept_[0]
        margins = values @ weights + start
        loss = np.logaddexp(0, np.where(self.said, -margins, margins)).sum() + PENALTY / 2 * weights @ weights
        return _Vote(list(chosen), weights, start, margins, loss)

    def _with_one_more(self, vote: _Vote) -> _Vote | None:
        """Fits the few terms that promise most, and takes the one that lowers the loss most for its cost."""
        promise = self._score_test(vote) / self.costs
        numbers_left = self.budget - self.costs[vote.chosen].sum()
        promise[self.costs > numbers_left] = 0
        promise[vote.chosen] = 0

        # Terms that promise the same, to three digits, are taken for one term. The simplest of them comes first.
        rounded = np.minimum(promise, np.finfo(np.float16).max).astype(np.float16)
        _, best_first = np.unique(-rounded, return_index=True)
        shortlist = [index for index in best_first[:SHORTLIST] if promise[index] > 1]

        longer_votes = [self._vote([*vote.chosen, index]) for index in shortlist]
        return max(longer_votes, key=lambda each: (vote.loss - each.loss) / self.costs[each.chosen[-1]], default=None)

    def _score_test(self, vote: _Vote) -> Float[np.ndarray, " term"]:
        """Rao's score statistic: about twice the fall in loss if a term were added, found without fitting it.

        It is the square of the loss's slope along the term's weight, over the loss's curvature along that weight.
        Only that part of the curvature counts which the terms already in the vote cannot account for.
        """
        p_true = expit(vote.margins)
        residuals = (self.said - p_true).astype(np.float32)  # [string]
        variances = (p_true * (1 - p_true)).astype(np.float32)  # [string]
        slope = residuals @ self.values  # [term]
        curvature = variances @ self.squares  # [term]

        # Regress every term on those in the vote and on a constant, with each string weighted by its variance.
        in_vote = np.column_stack([np.ones(len(p_true), np.float32), self.values[:, vote.chosen]])  # [string, chosen]
        weighted = in_vote.T * variances
        overlap = weighted @ self.values  # [chosen, term]
        among_chosen = weighted.astype(float) @ in_vote + PENALTY * np.eye(len(weighted))  # [chosen, chosen]
        accounted_for = (overlap * np.linalg.solve(among_chosen, overlap)).sum(0)

        new_curvature = np.maximum(curvature - accounted_for, 0)
        return np.square(slope) / (new_curvature + LEAST_NEW * curvature + PENALTY)
