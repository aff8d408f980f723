"""Fits a program to a twin's answers: some tests that a string must pass, and then a weighted vote."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from dyckinterp.language.answers import Answers
from dyckinterp.programs.terms import Strings, Term, Test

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


class Fit(NamedTuple):
    gates: tuple[Test, ...]  # on the values after the last symbol
    start: float  # of the vote. Without terms, only its sign matters
    weights: dict[Term, float]
    exception: tuple[Test, ...] = ()  # a string that passes all of these need not pass the first gate

    @property
    def cost(self) -> int:
        vote = 1 + sum(term.cost for term in self.weights) if self.weights else 0
        return vote + sum(test.is_fitted for test in self.gates + self.exception)

    def answers(self, strings: Strings) -> Answers:
        first = strings.passing(self.gates[:1]) | (strings.passing(self.exception) if self.exception else False)
        vote = self.start + strings.values(list(self.weights)) @ np.array(list(self.weights.values()))
        return first & strings.passing(self.gates[1:]) & (vote > 0)


class Fits(NamedTuple):
    short: Fit
    closest: Fit  # it spends numbers on smaller gains


def fit(strings: Strings, said: Answers) -> Fits:
    """Those with the fewest errors, where each number counts as some errors too."""
    terms = strings.candidates()
    values = strings.values(terms)
    fits = [each for gates in _gate_options(strings, said) for each in _fits(strings, gates, terms, values, said)]
    fits += [_with_exception(each, strings, said) for each in fits if each.gates]
    fits = [each for each in fits if each.cost <= MOST_NUMBERS]
    errors = np.array([np.mean(each.answers(strings) != said) for each in fits])
    costs = np.array([each.cost for each in fits])
    return Fits(*(fits[np.argmin(errors + worth * costs)] for worth in (WORTH_A_NUMBER, WORTH_IN_CLOSEST)))


def _gate_options(strings: Strings, said: Answers) -> list[tuple[Test, ...]]:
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


def _with_exception(fit: Fit, strings: Strings, said: Answers) -> Fit:
    """The one or two tests that best pick out the strings which the first gate alone stops wrongly."""
    gains = np.where(said, 1, -1) * (fit._replace(gates=fit.gates[1:]).answers(strings) & ~fit.answers(strings))
    tests, passes = list(strings.final_tests), np.array(list(strings.final_tests.values()), np.float32)
    costs = WORTH_A_NUMBER * len(said) * np.array([test.is_fitted for test in tests])
    worth = (passes * gains.astype(np.float32)) @ passes.T - costs - costs[:, None] + np.diag(costs + 0.5)
    one, other = np.unravel_index(worth.argmax(), worth.shape)
    return fit._replace(exception=tuple(dict.fromkeys([tests[one], tests[other]]))) if worth.max() > 1 else fit


def _fits(strings: Strings, gates: tuple[Test, ...], terms: list[Term], values: Values, said: Answers) -> Iterator[Fit]:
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

    def __init__(self, values: Values, said: Answers, costs: np.ndarray, budget: int) -> None:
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
