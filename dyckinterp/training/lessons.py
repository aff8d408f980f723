"""Teaching a fork: a share of its examples give way to strings on which the rules disagree."""

from functools import lru_cache

import numpy as np
from jaxtyping import Int

from dyckinterp.errors import BadValue
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.splits import Splits
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.twin_file import Recipe

POOL = 50_000  # strings, from which each taught example is drawn
BLOCK = 2**16  # examples whose replacements are drawn together
_BLOCK_SEED = 2  # it keeps this stream apart from the data's, the pool's and the orders'


def under_each_rule(data: Splits, recipe: Recipe) -> Dataset:
    """The pool once for each rule, with that rule's labels."""
    pool = teaching_pool(data, recipe)
    tokens = np.vstack([pool.tokens] * len(pool.verdicts))
    return Dataset.from_tokens(tokens, np.concatenate(list(pool.verdicts.values())), task=data.task)


def teaching_pool(data: Splits, recipe: Recipe) -> Dataset:
    """POOL strings that are in no other set. Where a task has fewer, they are repeated."""
    known = {bytes(row) for split in (data.train, *data.tests.values()) for row in split.tokens}
    if data.teaching is None and (sampler := data.task.parts.sampler):
        return Dataset.from_tokens(sampler.teaching(POOL, recipe.lengths, known), task=data.task)
    unseen = (
        [] if data.teaching is None else [i for i, row in enumerate(data.teaching.tokens) if bytes(row) not in known]
    )
    if data.teaching is None or not unseen:
        raise BadValue(
            "teaching needs strings on which the rules differ, apart from the test strings, and this data has none. "
            "Give the parent's Splits some, as `teaching`, or draw its data with a smaller test_size."
        )
    return data.teaching[np.resize(unseen, POOL)]


def taught(
    config: TwinConfig, rows: Int[np.ndarray, " example"], start: int, first_row: int
) -> Int[np.ndarray, " example"]:
    """The examples from place `start` on, with the taught ones put in. `under_each_rule` begins at `first_row`."""
    if config.teach is None or not len(rows):
        return rows
    blocks = range(start // BLOCK, (start + len(rows) - 1) // BLOCK + 1)
    drawn = np.hstack([_draw(config.shuffle_seed, block) for block in blocks])
    chances, picks = drawn[:, start % BLOCK : start % BLOCK + len(rows)]
    first = first_row + POOL * list(config.task.rules).index(config.teach)
    return np.where(chances < config.taught_share, first + (POOL * picks).astype(np.int64), rows)


@lru_cache(maxsize=32)
def _draw(shuffle_seed: int, block: int) -> np.ndarray:
    """The same for every share, so that a larger share only adds to the examples that a smaller one teaches."""
    return np.random.RandomState([shuffle_seed, block, _BLOCK_SEED]).random_sample((2, BLOCK))
