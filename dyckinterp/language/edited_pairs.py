"""Minimal pairs for any task, found by editing its strings until one rule's answer changes."""

from collections.abc import Iterator

import numpy as np

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.answers import NO_ANSWER
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import Data, as_dataset, make_data
from dyckinterp.language.pairs import Pairs
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task, as_task
from dyckinterp.language.tokens import FIRST_TOKEN, Tokens

MOST_TRIED, TRIED_AT_ONCE = 512, 32  # edits of one string, of each kind


def rule_pairs(task: Task | str, rule: str, data: Data = None, *, seed: int = 0) -> Pairs:
    """Pairs one edit apart, on which one rule's answer changes and no other's does.

    That rule calls the clean string True. If its answers are words, each string has that rule's output as its label.

    An edit replaces one symbol or, where none of those will do, swaps two. It never puts symbols side by side that are
    not so anywhere in `data`, which keeps most sentences grammatical. Strings with no such edit are passed over, and
    so is whatever is outside a rule's grammar.

    Args:
        task: A Task, or a shipped task's name.
        rule: The name of one of its rules.
        data: Splits, whose two test sets are used, or strings to make the pairs from. The default is the task's data.
        seed: The seed that picks each string's partner.
    """
    task = as_task(task)
    checks.one_of("the rule", rule, task.rules)
    task.require_code()
    random, data = np.random.RandomState(checks.seed(seed)), make_data(task=task) if data is None else data
    tokens = known = as_dataset(data, task=task).tokens
    if isinstance(data, Splits):
        tokens = np.vstack([tokens, data.ood_test.tokens])
        known = np.vstack([tokens, data.train.tokens])
    may_follow = np.zeros((len(task.alphabet.tokens),) * 2, bool)
    may_follow[known[:, :-1], known[:, 1:]] = True

    verdicts, found = {name: task.answers_of(name, tokens) for name in task.rules}, []
    for index, row in enumerate(tokens):
        if any(answers[index] == NO_ANSWER for answers in verdicts.values()):
            continue
        for options in _edits(row, may_follow, random):
            for name in dict.fromkeys([rule, *task.rules]):
                answers = task.answers_of(name, options)
                options = options[(answers != NO_ANSWER) & ((answers != verdicts[name][index]) == (name == rule))]
            if len(options):
                is_false = task.answers[verdicts[rule][index]] is False
                found.append((options[0], row) if is_false else (row, options[0]))
                break
    if not found:
        raise BadValue(
            f"no edit of these strings changes the answer of {rule!r} and of no other rule. "
            "Give other strings, or write the pairs yourself with Pairs."
        )
    clean, corrupt = (Dataset.from_tokens(np.array(side), task=task) for side in zip(*found, strict=True))
    if not task.alphabet.is_true_or_false:
        clean.given_outputs, corrupt.given_outputs = clean.outputs_of(rule), corrupt.outputs_of(rule)
    return Pairs(clean, corrupt)


def _edits(row: np.ndarray, may_follow: np.ndarray, random: np.random.RandomState) -> Iterator[Tokens]:
    """Edited copies of a row in random order, a few at a time. Replacements come before swaps."""
    places = np.flatnonzero(row >= FIRST_TOKEN)
    fits = may_follow[row[places - 1]] & may_follow[:, row[places + 1]].T
    fits[:, :FIRST_TOKEN] = fits[np.arange(len(places)), row[places]] = False
    where, symbol = random.permutation(np.argwhere(fits))[:MOST_TRIED].T
    copies = np.tile(row, (len(where), 1))
    copies[np.arange(len(copies)), places[where]] = symbol
    yield from np.split(copies, range(TRIED_AT_ONCE, len(copies), TRIED_AT_ONCE))

    differ = np.triu(row[places, None] != row[places])
    one, other = places[random.permutation(np.argwhere(differ))[:MOST_TRIED].T]
    copies, each = np.tile(row, (len(one), 1)), np.arange(len(one))
    copies[each, one], copies[each, other] = row[other], row[one]
    copies = copies[may_follow[copies[:, :-1], copies[:, 1:]].all(1)]
    yield from np.split(copies, range(TRIED_AT_ONCE, len(copies), TRIED_AT_ONCE))
