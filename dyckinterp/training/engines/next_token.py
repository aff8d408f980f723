"""Training rows as the torch engines take them under the `next-token` objective."""

import numpy as np
from jaxtyping import Int

from dyckinterp.language.datasets import Dataset
from dyckinterp.language.tokens import PAD, Tokens
from dyckinterp.language.training_rows import rows_of

NO_TARGET = -100  # which torch's `cross_entropy` passes over


def inputs_and_targets(strings: Dataset) -> tuple[Tokens, Int[np.ndarray, "string context"]]:
    """The token at each position, and the one that follows it. Past the end of a row they are PAD and NO_TARGET."""
    tokens, lengths = rows_of(strings)
    in_use = np.arange(tokens.shape[1] - 1) < lengths[:, None]
    return np.where(in_use, tokens[:, :-1], PAD), np.where(in_use, tokens[:, 1:].astype(np.int16), NO_TARGET)
