"""A task as a value: its strings, the rules that might classify them, and how a twin's label follows from those."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

import dyckinterp
from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.rules import CONVERGED_ACCURACY, MIXED, UNCONVERGED, Answers
from dyckinterp.language.tokens import MARKS, Alphabet, Tokens

MOST_SYMBOLS, MOST_LENGTH, MOST_RULES, LONGEST_TEXT = 200, 126, 8, 60
SIDES_WITH = 0.8  # a twin follows a rule if it takes its side against each other rule more often than this
GIVE_IT_AGAIN = "Give the task again, as in load_population(folder, task=task) or load(file, task=task)."
_NO_RULE_NAMES = (MIXED, UNCONVERGED, "name", "id_acc")  # labels, and the columns that stand beside rules in tables

Rule = Callable[[str], Any]
Verdicts = dict[str, Answers]  # each rule's answers on some strings


class Answered(NamedTuple):
    """Some strings, with the rules' answers and a twin's."""

    tokens: Tokens
    verdicts: Verdicts
    said: Answers


class Task:
    """Strings to classify, and the rules that training data cannot tell apart.

    Args:
        name: What tables and reports call it. Its letters and digits begin its twins' names.
        symbols: Up to 200: a string of characters, or a list of words, which spaces then separate.
        max_length: The most symbols in a string, up to 126.
        rules: By name, up to 8 functions from a string to True or False. OOD accuracy is against the first.
        draw: A function from a NumPy RandomState to one string. With your own data, you need neither this nor rules.
        kinds: By name, tests that each pick a kind of training string, for `data_effects` and `steer` to try.
        variables: By name, functions from the string so far to a number or a word, for `explain` to search among.

    >>> task = Task("ends", "ab", 9, {"FIRST": lambda s: s[0] == "a", "LAST": lambda s: s[-1] == "a"})
    >>> task.labels
    ('FIRST', 'LAST', 'MIXED', 'UNCONVERGED')
    """

    is_shipped = False

    def __init__(
        self,
        name: str,
        symbols: str | Iterable[str],
        max_length: int,
        rules: Mapping[str, Rule] | None = None,
        draw: Callable[[np.random.RandomState], Any] | None = None,
        kinds: Mapping[str, Rule] | None = None,
        variables: Mapping[str, Callable[[str], Any]] | None = None,
    ) -> None:
        self.name = line_of_text("a task's name", name)
        self.alphabet = _alphabet(symbols, max_length)
        self.rules = _checked_rules({} if rules is None else rules)
        if draw is not None and not callable(draw):
            raise BadValue(f"draw must be a function from a RandomState to a string, not {type(draw).__name__}.")
        self.draw = draw
        self.kinds = _functions_by_name("kind", kinds, 'from a string to True or False, such as {"odd": is_odd}')
        self.variables = _functions_by_name("variable", variables, 'of the string so far, such as {"size": len}')
        self.has_code = True  # a task that is read from a file has only the names of its rules

    @property
    def symbols(self) -> tuple[str, ...]:
        return self.alphabet.symbols

    @property
    def max_length(self) -> int:
        return self.alphabet.max_length

    @property
    def labels(self) -> tuple[str, ...]:
        """All that a twin's `rule` can be."""
        return (*self.rules, MIXED, UNCONVERGED) if self.rules else ()

    @property
    def slug(self) -> str:
        """The name as it stands in twins' names and in file names."""
        return as_slug(self.name) or "task"

    @property
    def description(self) -> dict[str, Any]:
        """All of it but its code, as files hold it."""
        symbols = list(self.symbols) if self.alphabet.separator else "".join(self.symbols)
        about = {"name": self.name, "symbols": symbols, "max_length": self.max_length, "rules": list(self.rules)}
        return about | {"shipped": self.is_shipped}

    def __eq__(self, other: object) -> bool:
        """Code cannot be compared. A run folder compares its answers instead."""
        return isinstance(other, Task) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self.name)

    def _identity(self) -> tuple[Any, ...]:
        return self.name, self.slug, self.alphabet, tuple(self.rules)  # only the brackets have no slug

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds no code, since another process may not have it."""
        return described, (self.description,)

    def __copy__(self) -> Task:
        return self

    def __deepcopy__(self, memo: Any) -> Task:
        return self

    def __repr__(self) -> str:
        strings = f"up to {self.max_length} of {checks.count(len(self.symbols), self.alphabet.noun)}"
        return f"Task({self.name!r}: {strings}; rules: {checks.listing(self.rules)})"

    # What follows is for the package. The brackets do some of it in their own way.

    def _require_code(self) -> None:
        if not self.has_code:
            raise BadValue(f"this needs the rules of the task {self.name!r}, and files hold no code. {GIVE_IT_AGAIN}")

    def _require_same(self, other: Task, what: str) -> None:
        if other != self:
            theirs, ours = (repr(each if other.name == self.name else each.name) for each in (other, self))
            raise BadValue(f"{what} of the task {theirs}, and not of {ours}. Use one task throughout.")

    def _answers(self, rule: str, tokens: Tokens) -> Answers:
        return self._on_strings(rule, self.alphabet.decode(tokens))

    def _verdicts(self, tokens: Tokens) -> Verdicts:
        strings = self.alphabet.decode(tokens)
        return {rule: self._on_strings(rule, strings) for rule in self.rules}

    def _on_strings(self, rule: str, strings: list[str]) -> Answers:
        self._require_code()
        return answers_of(self.rules[rule], f"the rule {rule!r}", strings)

    def _label(self, id_acc: float, agreed: Answered, disputed: Answered) -> str | None:
        """`agreed` shows whether a twin follows the rules where they agree, and `disputed` which it follows."""
        if not self.rules:
            return None
        if id_acc < CONVERGED_ACCURACY:
            return UNCONVERGED
        first, *others = agreed.verdicts.values()
        right = (agreed.said == first)[np.all([first == other for other in (first, *others)], axis=0)]
        if len(right) and right.mean() < CONVERGED_ACCURACY:  # it has learned its own data, and that is another task
            return MIXED
        return next((rule for rule in self.rules if _follows(rule, disputed)), MIXED)

    def _columns(self, disputed: Answered) -> dict[str, Any]:
        """What a twin's row says that is particular to this task."""
        return self._identifying_columns

    @property
    def _identifying_columns(self) -> dict[str, str]:
        """They let statistics and figures tell from a bare table what it is about."""
        return {"task": self.name, "rules": json.dumps(list(self.rules), ensure_ascii=False)}

    def _disputed_strings(self, train: Tokens, ood: Tokens, ood_labels: Answers) -> Tokens | None:
        """The strings that labels come from, if the OOD test set will not do."""
        return None

    def _agreed_strings(self, id_test: Tokens, disputed: Tokens) -> Tokens | None:
        """The strings that show whether a twin follows the rules where they agree, if the ID test set will not do."""
        return None

    @property
    def _lessons(self) -> dict[str, str]:
        """The word for each rule in the name of a fork that is taught it."""
        return {rule: f"teach{index}x" for index, rule in enumerate(self.rules)}


def described(description: Mapping[str, Any]) -> Task:
    """The task that a file describes. Unless it ships with the package, it has no code."""
    name, tasks = description["name"], dyckinterp.tasks  # by the public name, since those tasks are built on this file
    if name in tasks and tasks[name].description == description:
        return tasks[name]
    rules = dict.fromkeys(description["rules"], lambda string: task._require_code())
    task: Task = Task(name, description["symbols"], description["max_length"], rules)
    task.has_code = False
    return task


def answers_of(function: Rule, what: str, strings: list[str]) -> Answers:
    """A user's function on each string. `what` names it in a message."""
    found = []
    for string in strings:
        try:
            answer = function(string)
        except Exception as error:
            raise BadValue(
                f"{what} fails on {string!r:.200} ({type(error).__name__}: {error}). "
                "It must give True or False for every string."
            ) from error
        if not isinstance(answer, bool | np.bool_):
            raise BadValue(f"{what} gives {answer!r:.60} on {string!r:.200}, and not True or False.")
        found.append(answer)
    return np.array(found, bool)


def as_slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower())[:40].strip("-")


def _follows(rule: str, strings: Answered) -> bool:
    own = strings.verdicts[rule]
    rivals = [own != other for name, other in strings.verdicts.items() if name != rule] or [np.ones(len(own), bool)]
    return all(differ.any() and np.mean(strings.said[differ] == own[differ]) > SIDES_WITH for differ in rivals)


def line_of_text(what: str, text: Any) -> str:
    if not (isinstance(text, str) and text.strip() and text.isprintable() and len(text) <= LONGEST_TEXT):
        raise BadValue(f"{what} must be a line of text, of 1 to {LONGEST_TEXT} characters, not {text!r:.80}.")
    return str(text)


def _alphabet(symbols: Any, max_length: Any) -> Alphabet:
    if not isinstance(symbols, Iterable) or isinstance(symbols, set | frozenset):
        raise BadValue("symbols must be a string of characters or a list of words. Their order fixes their tokens.")
    listed = checks.at_most("symbols", symbols, MOST_SYMBOLS)
    for index, symbol in enumerate(listed):
        if symbol != " " and " " not in line_of_text("a symbol", symbol) and symbol not in (*MARKS, *listed[:index]):
            continue
        raise BadValue(f"the symbol {symbol!r} holds a space, is given twice, or is one of {checks.listing(MARKS)}.")
    if not listed:
        raise BadValue("a task needs at least one symbol.")
    separator, noun = ("", "symbol") if isinstance(symbols, str) else (" ", "word")
    return Alphabet(tuple(map(str, listed)), checks.whole("max_length", max_length, 1, MOST_LENGTH), separator, noun)


def _checked_rules(rules: Any) -> Mapping[str, Rule]:
    if not isinstance(rules, Mapping) or len(rules) > MOST_RULES:
        raise BadValue(f'rules must be a dict of up to {MOST_RULES} functions, such as {{"EVEN": is_even}}.')
    for name, rule in rules.items():
        if line_of_text("a rule's name", name) in _NO_RULE_NAMES:
            raise BadValue(f"a rule cannot be called {name!r}, which has another meaning in tables. Rename it.")
        if not callable(rule):
            raise BadValue(f"the rule {name!r} must be a function from a string to True or False.")
    return MappingProxyType(dict(rules))


def _functions_by_name(noun: str, given: Any, described: str) -> Mapping[str, Callable[[str], Any]]:
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(map(callable, given.values())):
        raise BadValue(f"{noun}s must be a dict of functions {described}.")
    return MappingProxyType({line_of_text(f"a {noun}'s name", name): function for name, function in given.items()})
