"""The order in which twins see the training set: a pure function of the shuffle seed."""

from weakref import WeakValueDictionary

import numpy as np
from jaxtyping import Int

_PASSES_IN_USE: WeakValueDictionary[tuple[int, int, int], np.ndarray] = WeakValueDictionary()


class Order:
    """An endless stream of rows: pass after pass, each shuffled anew. A batch may span two passes.

    It keeps the passes that it read last, and shares them with other Orders of its seed.
    """

    def __init__(self, shuffle_seed: int, size: int) -> None:
        self.shuffle_seed, self.size = shuffle_seed, size
        self._passes: dict[int, np.ndarray] = {}

    def rows(self, start: int, stop: int) -> Int[np.ndarray, " example"]:
        self._passes = {index: self._pass(index) for index in range(start // self.size, (stop - 1) // self.size + 1)}
        parts = [rows[max(start - n * self.size, 0) : stop - n * self.size] for n, rows in self._passes.items()]
        return np.concatenate([np.empty(0, np.int64), *parts])

    def _pass(self, index: int) -> Int[np.ndarray, " example"]:
        key = self.shuffle_seed, index, self.size
        rows = _PASSES_IN_USE.get(key)
        if rows is None:
            rows = _PASSES_IN_USE[key] = np.random.RandomState([self.shuffle_seed, index]).permutation(self.size)
        return rows
