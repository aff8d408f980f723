"""The order in which twins see the training set: a pure function of the shuffle seed."""

import numpy as np
from jaxtyping import Int


class Order:
    """An endless stream of rows: pass after pass, each shuffled anew. A batch may span two passes."""

    def __init__(self, shuffle_seed: int, size: int) -> None:
        self.shuffle_seed, self.size = shuffle_seed, size
        self._pass, self._rows = -1, np.empty(0, np.int64)

    def rows(self, start: int, stop: int) -> Int[np.ndarray, " example"]:
        parts = []
        for index in range(start // self.size, (stop - 1) // self.size + 1):
            if index != self._pass:
                self._pass = index
                self._rows = np.random.RandomState([self.shuffle_seed, index]).permutation(self.size)
            offset = index * self.size
            parts.append(self._rows[max(start - offset, 0) : stop - offset])
        return np.concatenate(parts)
