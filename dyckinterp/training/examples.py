"""The examples that a twin sees: the training set in its order, with whatever is mixed in, taught or skipped."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np
from jaxtyping import Int

from dyckinterp.language.datasets import Dataset
from dyckinterp.language.mixed_data import mixed_rows
from dyckinterp.language.splits import Splits
from dyckinterp.training import lessons
from dyckinterp.training.order import Order
from dyckinterp.twins import mixes
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import Recipe


class Examples:
    """All that some twins and their ancestors train on.

    `strings` holds the training set, then any strings to teach with, and then each kind that is mixed in.
    """

    def __init__(self, data: Splits, recipe: Recipe, folder: RunFolder, configs: Sequence[TwinConfig]) -> None:
        parts = [data.train]
        if any(each.teach for config in configs for each in config.lineage):
            parts.append(lessons.under_each_rule(data, recipe))
        shares = {config.mix: mixes.shares_in(config.mix) for config in configs}
        kinds = {}
        for word in sorted({word for each in shares.values() for word in each}):
            strings = folder.kind(word, data)
            kinds[word] = sum(map(len, parts)), strings.labels
            parts.append(strings)
        self.strings = reduce(add, parts)
        self._rows_by_mix = {
            mix: mixed_rows(data.train.labels, [(*kinds[word], share) for word, share in each.items()])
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
        batches = lessons.taught(self.config, rows, step * size, first_row=len(self._rows)).reshape(-1, size)
        for each in self.config.lineage:  # a fork that changes nothing must still skip what its parent goes on to skip
            if each.skip is not None and step <= each.skip // size < until:
                batch, place = batches[each.skip // size - step], each.skip % size
                batch[place] = batch[(place + 1) % size]
        return batches
