"""Engines advance weights and Adam state over given batches, and score strings. Nothing else."""

from typing import Protocol

import numpy as np
from jaxtyping import Float, Int

from dyckinterp.language.tokens import Tokens
from dyckinterp.twins.weights import Weights

State = tuple[Weights, Weights, Weights]  # the weights, and Adam's first and second moments


class Engine(Protocol):
    """Holds twins of one shape and objective that stand at one step. Only `stacked` holds more than one."""

    def advance(self, rows: Int[np.ndarray, "twin step batch"]) -> Float[np.ndarray, "twin step"]:
        """Take a step on each batch of rows of the training set. Returns the losses."""

    def score(self, tokens: Tokens) -> Float[np.ndarray, "twin string answer"]:
        """The logits of the task's answers, in their order."""

    def states(self) -> list[State]:
        """A copy of each twin's state."""
