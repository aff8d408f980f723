"""Writes a fit as plain Python, and in words. A user's words enter only as `repr` gives them, so they stay text."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from dyckinterp.language.tokens import Alphabet
from dyckinterp.language.variables import Function, Variable
from dyckinterp.programs.fitting import POSITION, TOKEN, Fit, Term, Test

_IN_WORDS = {"==": "is", "!=": "is not", "<": "is below", ">": "is above", "<=": "is at most", ">=": "is at least"}
Known = Mapping[str, Variable]


def rounded(number: float) -> float:
    return float(f"{number:.3g}")


def source_of(fit: Fit, known: Known, alphabet: Alphabet) -> str:
    """It defines `answer(string)`. `known` has the variables in an order in which they can be worked out."""
    names = {name: variable.identifier for name, variable in known.items()}
    tracked = [variable for variable in _needed(fit, known) if variable.step]
    symbols = "string.split()" if alphabet.separator else "string"
    at_each, at_end = ([term for term in fit.weights if term.at_end == when] for when in (False, True))
    lines = ["def answer(string):"]
    if fit.weights:
        lines.append(f"    vote = {rounded(fit.start):g}")
    if fit.weights or (fit.gates and fit.start > 0):
        at_last = _names_in(at_end, fit.gates + fit.exception)
        starting = [name for name in (TOKEN, POSITION) if name in at_last] + [each.identifier for each in tracked]
        lines += [f"    {' = '.join(starting)} = 0"] if starting else []
        lines.append(f"    for position, token in enumerate({symbols}, 1):")
        loop = [variable.step for variable in tracked] + [_vote(term, fit, names, alphabet) for term in at_each]
        lines += [f"        {line}" for line in loop or ["pass"]]
        lines += [f"    {_vote(term, fit, names, alphabet)}" for term in at_end]
        needs = " and ".join(_gates(fit, names) + (["vote > 0"] if fit.weights else []))
        no, yes = alphabet.answers
        returned = needs if alphabet.is_true_or_false else f"{yes!r} if {needs} else {no!r}"
        lines.append(f"    return {returned}")
    else:
        lines.append(f"    return {constant_answer(fit, alphabet)}")
    return "\n".join(lines) + "\n"


def constant_answer(fit: Fit, alphabet: Alphabet) -> str:
    """What a fit that tests nothing says, as Python."""
    return repr(alphabet.answers[int(fit.start > 0)])


def _gates(fit: Fit, names: Mapping[str, str]) -> list[str]:
    gates, exception = ([_test(test, names) for test in tests] for tests in (fit.gates, fit.exception))
    if exception:
        gates[0] = f"({gates[0]} or {exception[0] if len(exception) == 1 else f'({exception[0]} and {exception[1]})'})"
    return gates


def gates_in_words(fit: Fit) -> str:
    gates, exception = ([test_in_words(test, True) for test in tests] for tests in (fit.gates, fit.exception))
    if exception:
        gates[0] += f" (or else {' and '.join(exception)})"
    return " and ".join(gates)


def outline_of(fit: Fit, alphabet: Alphabet) -> str:
    """The tests and the vote, without the vote's terms. Of a test and its exception, it has the more usual one."""
    if not fit.weights and not (fit.gates and fit.start > 0):
        return f"always {constant_answer(fit, alphabet)}"
    parts = sorted(test_in_words(test, True) for test in fit.usual_gates)
    if fit.weights:
        names = sorted(_names_in(fit.weights) - {TOKEN, POSITION})
        parts.append(f"a vote on {', '.join(name.replace('_', ' ') for name in names) or 'symbols and their places'}")
    return ", and ".join(parts)


def functions_in(known: Known) -> dict[str, Function]:
    """The user's own variables, by the names under which a source calls them."""
    return {f"get_{each.identifier}": each.function for each in known.values() if each.function}


def compiled(source: str, functions: Mapping[str, Function]) -> Any:
    """The function `answer`."""
    scope: dict[str, Any] = dict(functions)
    exec(source, scope)
    return scope["answer"]


def numbers_of(fit: Fit, alphabet: Alphabet) -> dict[str, float]:
    """Every fitted number, by what it is for."""
    found = {"the vote at the start": rounded(fit.start)} if fit.weights else {}
    for test in fit.gates + fit.exception:
        found |= {f"the threshold in: {test_in_words(test, True)}": test.value} if test.is_fitted else {}
    for term, weight in fit.weights.items():
        words = in_words(term, alphabet)
        found[words] = rounded(weight)
        found |= {f"the threshold in: {words}": test.value for test in term.tests if test.is_fitted}
    return found


def _names_in(terms: Collection[Term], gates: Sequence[Test] = ()) -> set[str]:
    tests = [*gates, *(test for term in terms for test in term.tests)]
    return {name for test in tests for name in test.names} | {term.times for term in terms if term.times}


def _needed(fit: Fit, known: Known) -> list[Variable]:
    names = _names_in(fit.weights, fit.gates + fit.exception)
    names |= {other for name in names for other in known[name].needs}
    return [variable for name, variable in known.items() if name in names]


def _test(test: Test, names: Mapping[str, str]) -> str:
    return f"{names[test.variable]} {test.comparison} {names[test.value] if test.is_between else repr(test.value)}"


def _vote(term: Term, fit: Fit, names: Mapping[str, str], alphabet: Alphabet) -> str:
    weight = rounded(fit.weights[term])
    factors = [f"{abs(weight):g}"]
    factors += [f"({' and '.join(_test(test, names) for test in term.tests)})"] if term.tests else []
    factors += [names[term.times]] if term.times else []
    amount = " * ".join(factors) + (" / position" if term.over_position else "")
    return f"vote {'-' if weight < 0 else '+'}= {amount}  # {in_words(term, alphabet)}"


def _name_in_words(name: str, at_end: bool) -> str:
    if at_end and name in (TOKEN, POSITION):
        return "the last symbol" if name == TOKEN else "the length"
    words = name.replace("_", " ")
    return f"the final {words}" if at_end and name != "first_symbol" else f"the {words}"


def test_in_words(test: Test, at_end: bool = False) -> str:
    other = f"the same as {_name_in_words(test.value, at_end)}" if test.is_between else repr(test.value)
    return f"{_name_in_words(test.variable, at_end)} {_IN_WORDS[test.comparison]} {other}"


def in_words(term: Term, alphabet: Alphabet) -> str:
    if term.at_end:
        return _name_in_words(term.times, True) if term.times else f"if {test_in_words(term.tests[0], True)}"
    symbol = next((repr(test.value) for test in term.tests if test.variable == TOKEN), alphabet.noun)
    where = "".join(f" where {test_in_words(test)}" for test in term.tests if test.variable != TOKEN)
    times = f"{_name_in_words(term.times, False)} at " if term.times else ""
    return f"{times}each {symbol}{where}{', over its position' if term.over_position else ''}"
