"""Mixes strings into a training set, in place of others with the same answer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
from jaxtyping import Int

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.answers import NO_ANSWER, Answers, Truths
from dyckinterp.language.datasets import Dataset, Strings
from dyckinterp.language.drawing import as_dataset
from dyckinterp.language.splits import Splits

_STREAM = 3  # it keeps these draws apart from the data's, the orders' and those of teaching


def mix(data: Splits, strings: Strings, share: float = 0.5, *, seed: int = 0) -> Splits:
    """The same data, in which a share of the training strings have given way to draws from `strings`.

    A string takes the place of one with its own answer. So the training set keeps its size and each row its answer, and
    the test sets stay as they are. If `strings` has several answers, that share of each gives way.

    Args:
        data: Splits, such as `make_data()`.
        strings: Strings on which all rules agree, and none of which is in a test set. They are drawn with replacement.
        share: The share of the training strings with their answer that give way, from 0 to 1.
        seed: The seed of the draw.

    >>> from dyckinterp import make_data
    >>> mix(make_data(train_size=100), ["(((("], share=0.5).train.strings.count("((((")
    25
    """
    if not isinstance(data, Splits):
        raise BadValue(f"mix takes Splits, such as make_data() or pop.data, and not a {type(data).__name__}.")
    return mixed(data, [(fit_to_mix(data, strings), checks.real("share", share, 0, 1))], checks.seed(seed))


def mixed(data: Splits, parts: Sequence[tuple[Dataset, float]], seed: int = 0) -> Splits:
    """With several sets of strings, each at its share."""
    sets = [data.train, *(strings for strings, _ in parts)]
    firsts = np.cumsum(list(map(len, sets))).tolist()
    sources = [(first, strings.answers, share) for first, (strings, share) in zip(firsts, parts, strict=False)]
    return replace(data, train=reduce(add, sets)[mixed_rows(data.train.answers, sources, seed)])


def mixed_rows(
    labels: Answers, sources: Sequence[tuple[int, Answers, float]], seed: int = 0
) -> Int[np.ndarray, " example"]:
    """For each training string, its own row or that of the string which takes its place.

    A source is the first row of some strings, their answers, and their share. No two sources take the same place.
    """
    rows = np.arange(len(labels))
    for label in np.unique(labels).tolist():
        places = np.random.RandomState([seed, label, 0, _STREAM]).permutation(np.flatnonzero(labels == label))
        taken = 0.0
        for number, (first, own_labels, share) in enumerate(sources, 1):
            if len(choices := np.flatnonzero(own_labels == label)):
                given_up = places[round(taken * len(places)) : round((taken + share) * len(places))]
                random = np.random.RandomState([seed, label, number, _STREAM])
                rows[given_up] = first + choices[random.randint(len(choices), size=len(given_up), dtype=np.int64)]
                taken += share
    return rows


def in_a_test(data: Splits, strings: Dataset) -> Truths:
    return strings.isin(reduce(add, data.tests.values()))


def fit_to_mix(data: Splits, given: Strings) -> Dataset:
    """The strings with their labels, unless training on them would give away a test or a rule."""
    task, strings = data.task, as_dataset(given, task=data.task)

    def refuse(rows: Truths, fault: str, fix: str) -> None:
        if rows.any():
            example = strings[int(rows.argmax())].strings[0]
            raise BadValue(f"{rows.sum():,} of the {len(rows):,} strings to mix in {fault}, such as {example!r}. {fix}")

    if not len(data.train):
        raise BadValue("this data has no training strings to give way. Use make_data(), or Splits of your own.")
    if task.rules and (task.has_code or not strings.isin(data.train).all()):
        of_rules = np.array([task.outputs_of(rule, strings.tokens) for rule in task.rules])
        refuse((of_rules[:, :, 0] == NO_ANSWER).any(0), "are outside a rule's grammar", "Leave those out.")
        differ = (of_rules != of_rules[0]).any((0, 2))
        refuse(differ, "tell the rules apart", "Leave those out. To teach a rule, use fork(..., teach=...).")
        outputs = of_rules[0] if strings.given_outputs is None else strings.given_outputs
        refuse((outputs != of_rules[0]).any(1), "have another label than the rules give", "Pass them without labels.")
    else:
        outputs = strings.outputs
    refuse(in_a_test(data, strings), "are test strings", "Leave those out: `strings.isin(data.id_test)` finds them.")
    return Dataset.from_tokens(strings.tokens, task=task, outputs=outputs)
