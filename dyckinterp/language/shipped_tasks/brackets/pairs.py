"""The brackets' own kinds of minimal pair."""

from collections.abc import Callable

import numpy as np

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import Data, as_dataset
from dyckinterp.language.pairs import Pairs
from dyckinterp.language.shipped_tasks.brackets import rules
from dyckinterp.language.shipped_tasks.brackets.strings import CLOSE, OPEN
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import as_task
from dyckinterp.language.tokens import Tokens, end_positions


def first_symbol_pairs(data: Data = None, *, seed: int = 0) -> Pairs:
    """Swap position 1 with a later opposite bracket, leaving both strings equal-count and not nested.

    Clean strings begin with `(` and corrupt ones with `)`. Strings with no such swap are passed over.

    Args:
        data: Splits, or strings to make the pairs from. The default is the standard OOD test set.
        seed: The seed that picks each string's partner.
    """

    def swaps(row: np.ndarray) -> Tokens:
        later = np.flatnonzero(row == OPEN + CLOSE - row[1])
        options = _flipped(row, np.ones_like(later), later)
        return options[~rules.nested(options)]

    one, other = _build(
        _ood_strings(data), swaps, seed, "equal-count strings that are not nested, and stay so after a swap"
    )
    opens = (one[:, 1] == OPEN)[:, None]
    return Pairs(Dataset.from_tokens(np.where(opens, one, other)), Dataset.from_tokens(np.where(opens, other, one)))


def count_pairs(data: Data = None, *, seed: int = 0) -> Pairs:
    """Flip one bracket after the first in an equal-count string, the clean one.

    A twin that follows NESTED rejects both strings of a pair that is not nested. For such a twin, make the pairs from
    nested strings, with `count_pairs(data.id_test)`.

    Args:
        data: Strings, of which those with equal counts are taken, nested or not. Of Splits, the OOD strings are
            taken. The default is the standard OOD test set.
        seed: The seed that picks each string's partner.
    """

    def flips(row: np.ndarray) -> Tokens:
        return _flipped(row, np.flatnonzero(row >= OPEN)[1:])

    tokens = _ood_strings(data) if isinstance(data, Splits) else _strings(data, "ood_test")
    tokens = tokens[rules.equal_count(tokens)]
    return Pairs(*map(Dataset.from_tokens, _build(tokens, flips, seed, "strings with equal counts")))


def nesting_pairs(data: Data = None, *, seed: int = 0) -> Pairs:
    """Swap two brackets after the first in a nested string, the clean one, so that its depth goes negative.

    Args:
        data: Splits, or strings to make the pairs from. The default is the standard ID test set.
        seed: The seed that picks each string's partner.
    """

    def swaps(row: np.ndarray) -> Tokens:
        opening, closing = np.meshgrid(np.flatnonzero(row == OPEN)[1:], np.flatnonzero(row == CLOSE))
        options = _flipped(row, opening.ravel(), closing.ravel())
        return options[~rules.nested(options)]

    tokens = _strings(data, "id_test")
    return Pairs(
        *map(
            Dataset.from_tokens,
            _build(tokens[rules.nested(tokens)], swaps, seed, "nested strings of 4 or more brackets"),
        )
    )


def surplus_pairs(data: Splits) -> Pairs:
    """Nested strings, and the same with one `)` turned round. The depth never goes negative, so only the count tells.

    The default `count` pairs will not do, since a twin that follows NESTED rejects both of their strings.
    """
    random, clean = np.random.RandomState(0), data.id_test[rules.nested(data.id_test.tokens)].strings
    places = [random.choice([at for at, bracket in enumerate(string) if bracket == ")"]) for string in clean]
    corrupt = [string[:at] + "(" + string[at + 1 :] for string, at in zip(clean, places, strict=True)]
    return Pairs(Dataset(clean), Dataset(corrupt))


def slight_violations(strings: Dataset, random: np.random.RandomState) -> Dataset:
    """Nested strings that one swap has spoilt. There are none unless some of `strings` are nested and long enough."""
    if not (rules.nested(strings) & (end_positions(strings.tokens) > 4)).any():
        return strings[:0]
    return nesting_pairs(strings, seed=random.randint(2**31)).corrupt


def _strings(data: Data, split: str) -> Tokens:
    dataset = as_dataset(data, split)
    if dataset.task != as_task("brackets"):
        raise BadValue(
            f"these pairs are for the task 'brackets' alone, and this is {dataset.task.name!r}. Use rule_pairs."
        )
    return dataset.tokens


def _ood_strings(data: Data) -> Tokens:
    tokens = _strings(data.rule_test if isinstance(data, Splits) else data, "ood_test")
    return tokens[rules.equal_count(tokens) & ~rules.nested(tokens)]


def _flipped(row: np.ndarray, *positions: np.ndarray) -> Tokens:
    """Copies of a row; copy i has the brackets at positions[0][i], positions[1][i], ... turned round."""
    copies = np.tile(row, (len(positions[0]), 1))
    for where in positions:
        copies[np.arange(len(copies)), where] = OPEN + CLOSE - row[where]
    return copies


def _build(
    tokens: Tokens, options_for: Callable[[np.ndarray], Tokens], seed: int, needed: str
) -> tuple[Tokens, Tokens]:
    random = np.random.RandomState(checks.seed(seed))
    pairs = [(row, options[random.randint(len(options))]) for row in tokens if len(options := options_for(row))]
    if not pairs:
        raise BadValue(f"no pair can be made from these strings. Valid: {needed}.")
    return np.array([one for one, _ in pairs]), np.array([other for _, other in pairs])
