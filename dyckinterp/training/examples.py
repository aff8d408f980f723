"""The examples that a twin sees: the training set in its order, with whatever is mixed in, taught or skipped."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from operator import add

import numpy as np
from jaxtyping import Int

from dyckinterp.errors import BadValue
from dyckinterp.language.answers import NO_ANSWER
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.mixed_data import mixed_rows
from dyckinterp.language.splits import Splits
from dyckinterp.training.order import Order
from dyckinterp.twins import mixes
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import Recipe

POOL = 50_000  # strings, from which each taught example is drawn
BLOCK = 2**16  # examples whose replacements are drawn together
_BLOCK_SEED = 2  # it keeps this stream apart from the data's, the pool's and the orders'


class Examples:
    """All that some twins and their ancestors train on.

    `strings` holds the training set, then any strings to teach with, and then each kind that is mixed in.
    """

    def __init__(self, data: Splits, recipe: Recipe, folder: RunFolder, configs: Sequence[TwinConfig]) -> None:
        parts = [data.train]
        if any(each.teach for config in configs for each in config.lineage):
            parts.append(_under_each_rule(data, recipe))
        shares = {config.mix: mixes.shares_in(config.mix) for config in configs}
        kinds = {}
        for word in sorted({word for each in shares.values() for word in each}):
            strings = folder.kind(word, data)
            kinds[word] = sum(map(len, parts)), strings.answers
            parts.append(strings)
        self.strings = reduce(add, parts)
        self._rows_by_mix = {
            mix: mixed_rows(data.train.answers, [(*kinds[word], share) for word, share in each.items()])
            for mix, each in shares.items()
        }

    def stream(self, config: TwinConfig) -> "Stream":
        return Stream(config, self._rows_by_mix[config.mix])

    def seen(self, config: TwinConfig, start: int, stop: int) -> Dataset:
        """The examples at these places. Before its fork point, a fork saw what its parent saw."""
        size, rows = config.batch_size, [np.empty(0, np.int64)]
        ends = [*(each.forked_at for each in config.lineage[1:]), stop]
        for each, end in zip(config.lineage, ends, strict=True):
            first, last = max(start, each.forked_at), min(stop, end)
            if first < last:
                batches = self.stream(each).batches(first // size, -(-last // size))
                rows.append(batches.ravel()[first % size :][: last - first])
        return self.strings[np.concatenate(rows)]


class Stream:
    """A twin's examples from its fork point on, as rows of `Examples.strings`. `training_rows` are its training set."""

    def __init__(self, config: TwinConfig, training_rows: Int[np.ndarray, " string"]) -> None:
        self.config, self._rows = config, training_rows
        self._order = Order(config.shuffle_seed, len(training_rows))

    def batches(self, step: int, until: int) -> Int[np.ndarray, "step batch"]:
        size = self.config.batch_size
        rows = self._rows[self._order.rows(step * size, until * size)]
        batches = _taught(self.config, rows, step * size, first_row=len(self._rows)).reshape(-1, size)
        for each in self.config.lineage:  # a fork that changes nothing must still skip what its parent goes on to skip
            if each.skip is not None and step <= each.skip // size < until:
                batch, place = batches[each.skip // size - step], each.skip % size
                batch[place] = batch[(place + 1) % size]
        return batches


def _under_each_rule(data: Splits, recipe: Recipe) -> Dataset:
    """The teaching pool once for each rule, with that rule's whole outputs."""
    pool = teaching_pool(data, recipe)
    outputs = [pool.outputs_of(rule) for rule in data.task.rules]
    return Dataset.from_tokens(np.vstack([pool.tokens] * len(outputs)), task=data.task, outputs=np.vstack(outputs))


def teaching_pool(data: Splits, recipe: Recipe) -> Dataset:
    """POOL strings on which the rules differ, from no other set. Where a task has fewer, they are repeated."""
    known = {bytes(row) for split in (data.train, *data.tests.values()) for row in split.tokens}
    if data.teaching is None and (sampler := data.task.parts.sampler):
        return Dataset.from_tokens(sampler.teaching(POOL, recipe.lengths, known), task=data.task)
    unseen = []
    if data.teaching is not None:
        in_grammar = np.all([answers != NO_ANSWER for answers in data.teaching.verdicts.values()], axis=0)
        unseen = [i for i in np.flatnonzero(in_grammar) if bytes(data.teaching.tokens[i]) not in known]
    if data.teaching is None or not unseen:
        raise BadValue(
            "teaching needs strings on which the rules differ, apart from the test strings, and this data has none. "
            "Give the parent's Splits some, as `teaching`, or draw its data with a smaller test_size."
        )
    return data.teaching[np.resize(unseen, POOL)]


def _taught(
    config: TwinConfig, rows: Int[np.ndarray, " example"], start: int, first_row: int
) -> Int[np.ndarray, " example"]:
    """The examples from place `start` on, with the taught ones put in. `_under_each_rule` begins at `first_row`."""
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
