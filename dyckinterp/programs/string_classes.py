"""The classes of string on which a program is tested, and others of the same classes to fit it on."""

import zlib

import numpy as np
import pandas as pd

from dyckinterp.errors import BadValue
from dyckinterp.language import variables
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.labels import differ_on
from dyckinterp.language.random_edits import edited
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task
from dyckinterp.language.tokens import end_positions

ID, OOD = "ID", "OOD"
MOST_TESTED, MOST_FITTED, MOST_MADE = 1000, 3000, 500  # strings of a class: of the data's, and made from those
TRIES = 4  # for each string that is made
FEWEST_STRINGS = 20
NEVER_FITTED = 2  # strings of up to this length, so that what a program says of them is a prediction

Classes = dict[str, Dataset]


def sets_of(data: Splits, seed: int) -> tuple[Classes, Dataset]:
    """The strings to test on, by class, and others to fit on."""
    random, task = np.random.RandomState(seed), data.task
    if min(len(data.id_test), len(data.ood_test)) < FEWEST_STRINGS:
        raise BadValue(f"each test set needs {FEWEST_STRINGS} strings or more, to test a program on. Give other data.")
    disputed = data.teaching
    if disputed is None and (sampler := task.parts.sampler) and data.rule_test is data.ood_test:
        disputed = Dataset.from_tokens(sampler.teaching(MOST_FITTED, sampler.lengths[0], set()), task=task)
    id_tested, id_fitted = _apart(data.id_test, data.train, random)
    ood_tested, ood_fitted = _apart(data.ood_test, disputed, random)
    lengths = end_positions(np.vstack([id_tested.tokens, id_fitted.tokens])) - 1

    tested = _classes(id_tested, ood_tested, lengths, random)
    fitted = _classes(id_fitted, ood_fitted, lengths, random).values()
    short = tested["short"]  # they are so few that the tested ones would leave none to fit
    tested["short"] = short[[zlib.crc32(bytes(row)) % 2 == 0 for row in short.tokens] | ~_may_be_fitted(short)]
    tested = {name: each for name, each in tested.items() if len(each)}
    pool = Dataset.from_tokens(np.unique(np.vstack([each.tokens for each in fitted]), axis=0), task=task)
    is_tested = np.any([pool.isin(each) for each in tested.values()], axis=0)
    pool = pool[_may_be_fitted(pool) & ~is_tested]
    if len(pool) < FEWEST_STRINGS:
        raise BadValue(
            f"only {len(pool)} strings are left to fit a program on, beside those that test it. "
            "Give more data or, if the task has no more strings, use verify to try them all."
        )
    return tested, pool[random.permutation(len(pool))]


def _may_be_fitted(strings: Dataset) -> np.ndarray:
    return end_positions(strings.tokens) - 1 > NEVER_FITTED


def _apart(test: Dataset, others: Dataset | None, random: np.random.RandomState) -> tuple[Dataset, Dataset]:
    """Where there are too few other strings of a test set's kind, half of it is fitted on."""
    if others is None or len(others) < len(test) // 2:
        order = random.permutation(len(test))
        test, others = test[order[::2]], test[order[1::2]]
    return test[:MOST_TESTED], others[random.permutation(len(others))[:MOST_FITTED]]


def _classes(agreed: Dataset, disputed: Dataset, lengths: np.ndarray, random: np.random.RandomState) -> Classes:
    task = agreed.task
    strings = [list(task.alphabet.split(string)) for string in agreed.strings + disputed.strings if string]
    shortest, longest = np.quantile(lengths, [0.01, 0.99], method="nearest")
    rare_parity = int(np.mean(lengths % 2) <= 0.5)

    def some() -> list[list[str]]:
        return [strings[index] for index in random.randint(len(strings), size=TRIES * MOST_MADE)]

    made = {
        "short": [_piece(each, random.randint(1, max(shortest, 1) + 1), random) for each in some()],
        "long": [each for each in [*map(list.__add__, some(), some()), *strings] if len(each) >= longest],
        f"{'odd' if rare_parity else 'even'} in length": [
            each for each in (_resized(one, task, random) for one in some()) if len(each) % 2 == rare_parity
        ],
    }
    classes = {ID: agreed, OOD: disputed, "one edit": _near_boundary(agreed, random)}
    classes |= {name: make(agreed, random) for name, make in task.parts.string_classes.items()}
    return classes | {name: _balanced(_as_dataset(each, task), MOST_MADE) for name, each in made.items()}


def _piece(symbols: list[str], length: int, random: np.random.RandomState) -> list[str]:
    start = random.randint(max(len(symbols) - length, 0) + 1)
    return symbols[start : start + length]


def _resized(symbols: list[str], task: Task, random: np.random.RandomState) -> list[str]:
    """With one symbol more, or one fewer."""
    at = random.randint(len(symbols))
    middle = [symbols[at], task.symbols[random.randint(len(task.symbols))]] if random.randint(2) else []
    return symbols[:at] + middle + symbols[at + 1 :]


def _as_dataset(strings: list[list[str]], task: Task) -> Dataset:
    texts = [task.alphabet.separator.join(each) for each in strings if 0 < len(each) <= task.max_length]
    return Dataset(list(dict.fromkeys(texts)), task=task)


def _balanced(strings: Dataset, size: int) -> Dataset:
    """As many of each pattern of the rules' answers as can be had, since random strings are nearly all of one."""
    patterns = variables.combinations(pd.DataFrame(strings.verdicts, index=range(len(strings))))
    ranks = pd.Series(patterns).groupby(patterns).cumcount().to_numpy()
    return strings[np.argsort(ranks, kind="stable")[:size]]


def _near_boundary(strings: Dataset, random: np.random.RandomState) -> Dataset:
    """Strings with one symbol replaced or two swapped, such that a rule's answer changes, if there are rules."""
    tokens = np.tile(strings.tokens[end_positions(strings.tokens) > 1], (TRIES, 1))
    before, after = (
        Dataset.from_tokens(each, task=strings.task) for each in (tokens, edited(tokens, strings.task.alphabet, random))
    )
    changed = [differ_on(before.answers_of(rule), answers) for rule, answers in after.verdicts.items()]
    found = after[np.any(changed or [(after.tokens != tokens).any(1)], axis=0)]
    return found[np.sort(np.unique(found.tokens, axis=0, return_index=True)[1])[: len(strings) // 2]]
