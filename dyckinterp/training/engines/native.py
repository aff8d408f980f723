"""The C++ kernel as an engine: one twin on one core, with the same bits on every machine."""

import numpy as np
from jaxtyping import Float, Int

from dyckinterp.kernel import cpu
from dyckinterp.kernel.packing import pack, unpack
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.tokens import Tokens
from dyckinterp.language.training_rows import rows_of
from dyckinterp.training.engines import State
from dyckinterp.twins.config import NEXT_TOKEN, TwinConfig
from dyckinterp.twins.twin_file import Record


def as_the_kernel_takes(strings: Dataset, config: TwinConfig) -> tuple[Tokens, np.ndarray, np.ndarray | None]:
    """The `tokens`, `labels` and `lengths` of `cpu.train`."""
    if config.objective != NEXT_TOKEN:
        return strings.tokens, np.ascontiguousarray(strings.answers), None
    tokens, lengths = rows_of(strings)
    return np.ascontiguousarray(tokens[:, :-1]), tokens[np.arange(len(tokens)), lengths], lengths


class NativeEngine:
    def __init__(self, record: Record, train: Dataset, isa: str | None = None) -> None:
        self.config = config = record.config
        self.isa, self.train, self.step = cpu.pick_isa(isa), train, record.step
        _ = train.outputs  # labelled once, and not for each batch
        self.shape = cpu.Shape.of(config)
        self.state = pack(self.shape, record.weights, record.adam_first, record.adam_second)

    def advance(self, rows: Int[np.ndarray, "1 step batch"]) -> Float[np.ndarray, "1 step"]:
        tokens, labels, lengths = as_the_kernel_takes(self.train[rows.ravel()], self.config)
        losses = cpu.train(
            self.isa,
            self.shape,
            self.state,
            tokens,
            labels,
            lengths=lengths,
            batch=rows.shape[-1],
            step=self.step,
            lr=self.config.lr,
            weight_decay=self.config.coupled_decay,
            shrink=self.config.shrink,
            beta2=self.config.beta2,
            eps=self.config.eps,
            clip=self.config.clip,
        )
        self.step += len(losses)
        return losses[None]

    def score(self, tokens: Tokens) -> Float[np.ndarray, "1 string answer"]:
        return cpu.score(self.isa, self.shape, self.state[0], tokens)[None]

    def states(self) -> list[State]:
        weights, first, second = (unpack(self.shape, flat) for flat in self.state)
        return [(weights, first, second)]
