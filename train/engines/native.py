"""The C++ kernel as an engine: one twin on one core, with the same bits on every machine."""

import numpy as np
from jaxtyping import Float, Int

from dyckinterp.data import Dataset
from dyckinterp.store import Record
from dyckinterp.tokens import Tokens
from train.engines import State, kernel
from train.engines.kernel.packing import pack, unpack


class NativeEngine:
    def __init__(self, record: Record, train: Dataset, isa: str | None = None) -> None:
        self.config = config = record.config
        self.isa, self.train, self.step = kernel.pick_isa(isa), train, record.step
        self.shape = kernel.Shape.of(config)
        self.state = pack(self.shape, record.weights, record.adam_first, record.adam_second)

    def advance(self, rows: Int[np.ndarray, "1 step batch"]) -> Float[np.ndarray, "1 step"]:
        losses = kernel.train(
            self.isa,
            self.shape,
            self.state,
            self.train.tokens[rows.ravel()],
            self.train.labels[rows.ravel()],
            batch=rows.shape[-1],
            step=self.step,
            lr=self.config.lr,
            weight_decay=self.config.weight_decay,
        )
        self.step += len(losses)
        return losses[None]

    def score(self, tokens: Tokens) -> Float[np.ndarray, "1 string 2"]:
        return kernel.score(self.isa, self.shape, self.state[0], tokens)[None]

    def states(self) -> list[State]:
        weights, first, second = (unpack(self.shape, flat) for flat in self.state)
        return [(weights, first, second)]
