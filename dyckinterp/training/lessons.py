"""Teaching a fork: a share of its examples give way to strings on which the rules disagree."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from jaxtyping import Int

from dyckinterp.language import rules, sampling
from dyckinterp.language.datasets import Dataset, Splits, make_data
from dyckinterp.training.order import Order
from dyckinterp.twins.config import LESSONS, TwinConfig
from dyckinterp.twins.twin_file import Recipe

POOL = 50_000  # distinct strings, from which each taught example is drawn
BLOCK = 2**16  # examples whose replacements are drawn together
_POOL_SEED, _BLOCK_SEED = 1, 2  # they keep these streams apart from the data's and the orders'


def training_set(data: Splits, recipe: Recipe, configs: Iterable[TwinConfig]) -> Dataset:
    """The strings that a Stream's rows point to: the training set and then, if needed, the pool under each rule."""
    if not any(each.teach for config in configs for each in config.lineage):
        return data.train
    lengths = recipe.lengths if recipe.lengths in sampling.LENGTH_OPTIONS else "released"
    # The standard OOD set stays unseen too, since rule labels may come from it.
    known = (data.train, *data.tests.values(), make_data().ood_test)
    seen = {bytes(row) for split in known for row in split.tokens}
    pool = sampling.distinct(np.random.RandomState([0, 0, _POOL_SEED]), sampling.equal_not_nested, POOL, lengths, seen)
    labels = [data.train.labels, *(rules.RULES[rule](pool) for rule in LESSONS)]
    return Dataset.from_tokens(np.vstack([data.train.tokens, *[pool] * len(LESSONS)]), np.concatenate(labels))


class Stream:
    """A twin's examples, as rows of `training_set`. `size` is the number of ordinary ones."""

    def __init__(self, config: TwinConfig, size: int) -> None:
        self.config, self.size, self._order = config, size, Order(config.shuffle_seed, size)

    def rows(self, start: int, stop: int) -> Int[np.ndarray, " example"]:
        rows = self._order.rows(start, stop)
        if self.config.teach is None or start == stop:
            return rows
        blocks = range(start // BLOCK, (stop - 1) // BLOCK + 1)
        drawn = np.hstack([_draw(self.config.shuffle_seed, block) for block in blocks])
        chances, picks = drawn[:, start % BLOCK : start % BLOCK + len(rows)]
        first = self.size + POOL * list(LESSONS).index(self.config.teach)
        return np.where(chances < self.config.taught_share, first + (POOL * picks).astype(np.int64), rows)


@lru_cache(maxsize=32)
def _draw(shuffle_seed: int, block: int) -> np.ndarray:
    """The same for every share, so that a larger share only adds to the examples that a smaller one teaches."""
    return np.random.RandomState([shuffle_seed, block, _BLOCK_SEED]).random_sample((2, BLOCK))
