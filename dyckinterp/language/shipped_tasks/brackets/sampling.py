"""Draws the brackets' data, uniformly within each of three kinds of string.

They draw only integers from `RandomState`, whose streams NumPy has frozen, so the data is the same
on every machine. Any change to the order of draws changes every twin.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from jaxtyping import Int

from dyckinterp.language.answers import Truths
from dyckinterp.language.shipped_tasks.brackets import rules
from dyckinterp.language.shipped_tasks.brackets.strings import ALPHABET, CONTEXT, MAX_LENGTH
from dyckinterp.language.tokens import Tokens

LENGTH_OPTIONS = ("released", "paper")
_TEACHING_SEED = [0, 0, 1]  # it keeps that stream apart from the data's and the orders'
Lengths = Int[np.ndarray, " string"]
Sampler = Callable[[np.random.RandomState, Lengths], Tokens]


def _coins(random: np.random.RandomState, *shape: int) -> Int[np.ndarray, "..."]:
    return random.randint(2, size=shape, dtype=np.uint8)


def draw_lengths(random: np.random.RandomState, size: int, option: str, even: bool) -> Lengths:
    """Up to `size` lengths: those that no string of the kind can have are dropped."""
    if option == "released":
        return 2 + 2 * _coins(random, size, 19).sum(1, dtype=np.int64)
    lengths = _coins(random, size, MAX_LENGTH).sum(1, dtype=np.int64)
    return lengths[(lengths > 0) & ((lengths % 2 == 0) | (not even))]


def nested(random: np.random.RandomState, lengths: Lengths) -> Tokens:
    """Arnold and Sleep (1980): at depth r with k to go, close with chance r(k+r+2) / 2k(r+1)."""
    closing = np.zeros((len(lengths), MAX_LENGTH), bool)
    r = np.zeros(len(lengths), np.int64)
    for position in range(MAX_LENGTH):
        k = np.maximum(lengths - position, 1)
        closing[:, position] = random.randint(2 * k * (r + 1), dtype=np.int64) < r * (k + r + 2)
        r += np.where(closing[:, position], -1, 1)
    return ALPHABET.from_symbols(closing, lengths)


def _by_rejection(random: np.random.RandomState, lengths: Lengths, accept: Callable[[Tokens], Truths]) -> Tokens:
    tokens = np.empty((len(lengths), CONTEXT), np.uint8)
    waiting = np.arange(len(lengths))
    while len(waiting):
        tokens[waiting] = ALPHABET.from_symbols(_coins(random, len(waiting), MAX_LENGTH) == 1, lengths[waiting])
        waiting = waiting[~accept(tokens[waiting])]
    return tokens


def unequal(random: np.random.RandomState, lengths: Lengths) -> Tokens:
    return _by_rejection(random, lengths, lambda tokens: ~rules.equal_count(tokens))


def equal_not_nested(random: np.random.RandomState, lengths: Lengths) -> Tokens:
    return _by_rejection(random, lengths, lambda tokens: rules.equal_count(tokens) & ~rules.nested(tokens))


def distinct(random: np.random.RandomState, sampler: Sampler, size: int, option: str, seen: set[bytes]) -> Tokens:
    """`size` strings not in `seen`, which gains them. A repeat is drawn anew, length and all."""
    found: list[bytes] = []
    while len(found) < size:
        lengths = draw_lengths(random, size - len(found), option, even=sampler is not unequal)
        for row in map(bytes, sampler(random, lengths)):
            if row not in seen:
                seen.add(row)
                found.append(row)
    return np.frombuffer(b"".join(found), np.uint8).reshape(size, CONTEXT)


@lru_cache(maxsize=3)
def draw_splits(lengths: str, train_size: int, test_size: int, seed: int) -> tuple[Tokens, Tokens, Tokens]:
    """The strings of the training set and of both test sets. Do not change them, since they are kept."""
    random = np.random.RandomState(seed)
    seen: set[bytes] = set()

    def in_distribution(size: int) -> Tokens:
        positives = distinct(random, nested, size // 2, lengths, seen)
        negatives = distinct(random, unequal, size - size // 2, lengths, seen)
        return np.vstack([positives, negatives])[random.permutation(size)]

    train, id_test = in_distribution(train_size), in_distribution(test_size)
    return train, id_test, distinct(random, equal_not_nested, test_size, lengths, seen)


def standard_ood_set() -> Tokens:
    return draw_splits("released", 200_000, 1_000, 0)[2]


def draw_teaching(size: int, lengths: str, known: set[bytes]) -> Tokens:
    """Strings on which the rules differ. The standard OOD set stays unseen too, since labels may come from it."""
    seen = known | set(map(bytes, standard_ood_set()))
    lengths = lengths if lengths in LENGTH_OPTIONS else "released"
    return distinct(np.random.RandomState(_TEACHING_SEED), equal_not_nested, size, lengths, seen)


def draw(random: np.random.RandomState) -> str:
    """A string is a row of up to 40 brackets.

    This draws one with the study's lengths, for a task of your own: a nested one, one of equal counts, or any.
    """
    pairs, way = 1 + random.binomial(19, 0.5), random.randint(5)
    if way < 3:
        # Of the rotations of a string with one `)` too many, just one is a nested string and then that `)`.
        steps = random.permutation([1] * pairs + [-1] * (pairs + 1))
        lowest = steps.cumsum().argmin()
        steps = np.concatenate([steps[lowest + 1 :], steps[:lowest]])
    elif way == 3:
        steps = random.permutation([1, -1] * pairs)
    else:
        steps = 2 * random.randint(2, size=2 * pairs) - 1
    return "".join(["(" if step > 0 else ")" for step in steps.tolist()])
