"""A task as a value: its strings and the rules that might classify them. Also the ways to name a task."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

import dyckinterp
from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.files import as_path
from dyckinterp.language import task_files
from dyckinterp.language.answers import Answers, Outputs, Rule, outputs_of
from dyckinterp.language.labels import MIXED, UNCONVERGED
from dyckinterp.language.parts import Parts
from dyckinterp.language.tokens import MARKS, TRUE_OR_FALSE, Alphabet, Tokens

DEFAULT_TASK = "brackets"
MOST_SYMBOLS, MOST_LENGTH, MOST_RULES, LONGEST_TEXT = 200, 126, 8, 60
MOST_TOKENS, MOST_CONTEXT = 256, 128
GIVE_IT_AGAIN = "Give the task again, as in load_population(folder, task=task) or load(file, task=task)."
_NO_RULE_NAMES = (MIXED, UNCONVERGED, "name", "id_acc")  # labels, and the columns that stand beside rules in tables


class Task:
    """Strings to classify, and the rules that training data cannot tell apart.

    Args:
        name: What tables and reports call it. Its letters and digits begin its twins' names.
        symbols: Up to 200: a string of characters, or a list of words, which spaces then separate.
        max_length: The most symbols in a string, up to 126.
        rules: By name, up to 8 functions from a string to its output, or to None if it is outside their grammar.
            An output is True or False, or else text whose first word is one of `answers`, and whose later words are
            symbols. OOD accuracy is against the first rule.
        draw: A function from a NumPy RandomState to one string. With your own data, you need neither this nor rules.
        kinds: By name, tests that each pick a kind of training string, for `data_effects` and `steer` to try.
        variables: By name, functions from the string so far to a number or a word, for `explain` to search among.
        answers: The words that an output may begin with. The default is False and True.
        max_output: The most words in an output.

    >>> task = Task("ends", "ab", 9, {"FIRST": lambda s: s[0] == "a", "LAST": lambda s: s[-1] == "a"})
    >>> task.labels
    ('FIRST', 'LAST', 'MIXED', 'UNCONVERGED')
    """

    name: str

    def __init__(
        self,
        name: str,
        symbols: str | Iterable[str],
        max_length: int,
        rules: Mapping[str, Rule] | None = None,
        draw: Callable[[np.random.RandomState], Any] | None = None,
        kinds: Mapping[str, Rule] | None = None,
        variables: Mapping[str, Callable[[str], Any]] | None = None,
        answers: Iterable[bool | str] = TRUE_OR_FALSE,
        max_output: int = 1,
    ) -> None:
        self.name = line_of_text("a task's name", name)
        self.alphabet = _with_answers(_alphabet(symbols, max_length), answers, max_output)
        self.rules = _checked_rules({} if rules is None else rules)
        if draw is not None and not callable(draw):
            raise BadValue(f"draw must be a function from a RandomState to a string, not {type(draw).__name__}.")
        self.draw = draw
        self.kinds = _functions_by_name("kind", kinds, 'from a string to True or False, such as {"odd": is_odd}')
        self.variables = _functions_by_name("variable", variables, 'of the string so far, such as {"size": len}')
        self.has_code = True  # a task that is read from a file has only the names of its rules
        self.is_shipped, self.parts = False, Parts()

    def shipped_with(self, parts: Parts | None = None) -> Task:
        """The task as `di.tasks` has it. Its name is then enough to find its code."""
        shipped = object.__new__(Task)
        vars(shipped).update(vars(self), is_shipped=True, parts=parts or Parts())
        return shipped

    @property
    def symbols(self) -> tuple[str, ...]:
        return self.alphabet.symbols

    @property
    def max_length(self) -> int:
        return self.alphabet.max_length

    @property
    def answers(self) -> tuple[bool | str, ...]:
        return self.alphabet.answers

    @property
    def max_output(self) -> int:
        return self.alphabet.max_output

    @property
    def labels(self) -> tuple[str, ...]:
        """All that a twin's `rule` can be."""
        return (*self.rules, MIXED, UNCONVERGED) if self.rules else ()

    @property
    def slug(self) -> str:
        """The name as it stands in twins' names and in file names."""
        return "" if self.parts.is_implied else as_slug(self.name) or "task"

    @property
    def description(self) -> dict[str, Any]:
        """All of it but its code, as files hold it."""
        symbols = list(self.symbols) if self.alphabet.separator else "".join(self.symbols)
        about: dict[str, Any] = {"name": self.name, "symbols": symbols, "max_length": self.max_length}
        about["rules"] = list(self.rules)
        if not self.alphabet.is_true_or_false:  # the defaults are left out, since the description is hashed
            about |= {"answers": list(self.answers), "max_output": self.max_output}
        return about | {"shipped": self.is_shipped}

    def __eq__(self, other: object) -> bool:
        """Code cannot be compared. A run folder compares its answers instead."""
        return isinstance(other, Task) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self.name)

    def _identity(self) -> tuple[Any, ...]:
        return self.name, self.slug, self.alphabet, tuple(self.rules)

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

    @property
    def columns(self) -> dict[str, str]:
        """Every table has these, so that statistics and figures can tell what it is about."""
        is_namesake = not self.is_shipped and self.name in dyckinterp.tasks
        return {
            "task": f"{self.name} (own)" if is_namesake else self.name,
            "rules": json.dumps(list(self.rules), ensure_ascii=False),
        }

    @property
    def lessons(self) -> Mapping[str, str]:
        """The word for each rule in the name of a fork that is taught it."""
        return self.parts.lessons or {rule: f"teach{index}x" for index, rule in enumerate(self.rules)}

    def outputs_of(self, rule: str, tokens: Tokens) -> Outputs:
        """What one of its rules gives for some token rows."""
        self.require_code()
        if rule in self.parts.fast_rules:
            return self.parts.fast_rules[rule](tokens).astype(np.uint8)[:, None]
        return outputs_of(self.alphabet, self.rules[rule], f"the rule {rule!r}", self.alphabet.decode(tokens))

    def answers_of(self, rule: str, tokens: Tokens) -> Answers:
        return self.outputs_of(rule, tokens)[:, 0]

    def require_code(self) -> None:
        if not self.has_code:
            raise BadValue(f"this needs the rules of the task {self.name!r}, and files hold no code. {GIVE_IT_AGAIN}")

    def require_same(self, other: Task, what: str) -> None:
        if other != self:
            theirs, ours = (repr(each if other.name == self.name else each.name) for each in (other, self))
            raise BadValue(f"{what} of the task {theirs}, and not of {ours}. Use one task throughout.")

    def has(self, analysis: str) -> bool:
        """Whether it has one of the analyses that are written for a particular task."""
        return analysis in self.parts.analyses

    def require(self, analysis: str, instead: str) -> None:
        if not self.has(analysis):
            owners = checks.listing(repr(name) for name, task in dyckinterp.tasks.items() if task.has(analysis))
            raise BadValue(f"{analysis} is for the task {owners} alone, and this is {self.name!r}. Use {instead}.")


def as_task(given: Any = None) -> Task:
    """From a Task, a shipped task's name, or a Python file that makes one. None is the default task."""
    if isinstance(given, Task):
        return given
    if isinstance(given, os.PathLike) or (isinstance(given, str) and given.lower().endswith(".py")):
        return _in_file(given)
    tasks = dyckinterp.tasks  # by the public name, since those tasks are built on this file
    return tasks[DEFAULT_TASK if given is None else checks.one_of("the task", given, tasks)]


def _in_file(path: Any) -> Task:
    found = {name: value for name, value in task_files.names_in(as_path(path)).items() if isinstance(value, Task)}
    if len(found) != 1 and "task" not in found:
        raise BadValue(f"{path} makes {checks.count(len(found), 'task')}. Name the one to use `task`.")
    return found.get("task") or next(iter(found.values()))


def described(description: Mapping[str, Any]) -> Task:
    """The task that a file describes. Unless it ships with the package, it has no code."""
    name, tasks = description["name"], dyckinterp.tasks
    if name in tasks and tasks[name].description == description:
        return tasks[name]
    rules = dict.fromkeys(description["rules"], lambda string: task.require_code())
    of_outputs = {key: description[key] for key in ("answers", "max_output") if key in description}
    task: Task = Task(name, description["symbols"], description["max_length"], rules, **of_outputs)
    task.has_code = False
    return task


def as_slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower())[:40].strip("-")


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


def _with_answers(alphabet: Alphabet, answers: Any, max_output: Any) -> Alphabet:
    if not isinstance(answers, Iterable) or isinstance(answers, set | frozenset):
        raise BadValue("answers must be a list of words. Their order is that of a twin's predictions.")
    listed = checks.at_most("answers", answers, MOST_TOKENS - len(MARKS))
    max_output = checks.whole("max_output", max_output, 1, MOST_CONTEXT)
    if all(isinstance(each, bool) for each in listed) and tuple(listed) == TRUE_OR_FALSE:
        if max_output > 1:
            raise BadValue("True and False are whole outputs. With a max_output over 1, list words as `answers`.")
        return alphabet
    words = [line_of_text("an answer", each) for each in listed]
    if len(set(words)) < max(2, len(words)) or any(" " in word or word in MARKS for word in words):
        raise BadValue(
            f"answers must be two or more different words, without spaces, and none of {checks.listing(MARKS)}."
        )
    alphabet = replace(alphabet, answers=tuple(words), max_output=max_output)
    if len(alphabet.tokens) > MOST_TOKENS:
        raise BadValue(
            f"the marks, symbols and answers make {len(alphabet.tokens)} tokens; the limit is {MOST_TOKENS}."
        )
    if alphabet.context > MOST_CONTEXT:
        raise BadValue(f"max_length and max_output may add up to at most {MOST_CONTEXT - 2}.")
    return alphabet


def _checked_rules(rules: Any) -> Mapping[str, Rule]:
    if not isinstance(rules, Mapping) or len(rules) > MOST_RULES:
        raise BadValue(f'rules must be a dict of up to {MOST_RULES} functions, such as {{"EVEN": is_even}}.')
    for name, rule in rules.items():
        if line_of_text("a rule's name", name) in _NO_RULE_NAMES:
            raise BadValue(f"a rule cannot be called {name!r}, which has another meaning in tables. Rename it.")
        if not callable(rule):
            raise BadValue(f"the rule {name!r} must be a function from a string to its output.")
    return MappingProxyType(dict(rules))


def _functions_by_name(noun: str, given: Any, described: str) -> Mapping[str, Callable[[str], Any]]:
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(map(callable, given.values())):
        raise BadValue(f"{noun}s must be a dict of functions {described}.")
    return MappingProxyType({line_of_text(f"a {noun}'s name", name): function for name, function in given.items()})
