"""A few hard steps of training, by which one back end's bits are compared with another's.

Steps from a fresh init never meet what weight decay leaves behind: thousands of weights below 1e-30, whose products
are flushed. So these twins begin with such weights, and with products at the very edge of underflow. Their last
batch is as large as a batch can be, since the CUDA kernel has other code for one that does not fit in shared memory.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from itertools import product

import numpy as np
from jaxtyping import Int

from dyckinterp.kernel.gpu import EDGE_FACTORS
from dyckinterp.language.datasets import Dataset
from dyckinterp.training.engines import State
from dyckinterp.training.engines.native import NativeEngine
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.twin_file import Recipe, Record
from dyckinterp.twins.weights import checksum, initial_weights

# The shortest and longest strings, repeats, and strings that share a prefix.
_STRINGS = ["", "(" * 40, "()", "()", ")", "()" * 20, "(()" * 10 + ")", ")" * 15, "(" * 20 + ")" * 20, "(()(()))", ")("]
# Sixteen of the longest strings, in an order in which the first few always share as little as they can.
_BEGINNINGS = ["".join(reversed(brackets)) for brackets in product("()", repeat=4)]
_UNLIKE = [beginning * 10 for beginning in _BEGINNINGS]
DATA = Dataset(_STRINGS + _UNLIKE, np.arange(len(_STRINGS + _UNLIKE)) % 3 == 0)
TESTS = DATA.tokens[: len(_STRINGS)]


def twins(config: TwinConfig) -> list[Record]:
    """Two twins of this shape, one for each side of the edge."""
    result = []
    for seed, factors in enumerate(EDGE_FACTORS):
        decay = factors[0] if config.optimizer == "adam" else 1.0  # so small a decay would not show under AdamW
        result.append(_twin(replace(config, weight_decay=decay, lr=1e-4, init_seed=seed, shuffle_seed=0), factors))
    return result


def _twin(config: TwinConfig, factors: tuple[float, float]) -> Record:
    random = np.random.RandomState(config.init_seed + 2)
    weights = {}
    for name, start in initial_weights(config).items():
        tiny = random.randint(4, size=start.shape[-1]) == 0  # whole columns, as when a neuron has died
        exponents = tiny * random.randint(-125, -50, size=start.shape[-1])
        weights[name] = np.ldexp(start + 0.1 * random.normal(size=start.shape), exponents).astype(np.float32)
    first, second = ({name: np.zeros_like(weight) for name, weight in weights.items()} for _ in range(2))
    if config.arch == "transformer":
        # In Adam: these weights have no gradient but the decay, which is the other factor.
        weights["unembed.W_U"][:, -1] = factors[1]
        first["unembed.W_U"][:, -1] = 2.0**-120
        # In a product: one neuron's input is the product of the factors, plus a bias that keeps its effects normal.
        for at in () if config.attention_only else (f"blocks.{layer}" for layer in range(config.n_layers)):
            weights[f"{at}.ln2.w"][0] = weights[f"{at}.mlp.W_in"][:, 0] = weights[f"{at}.mlp.W_out"][0] = 0
            weights[f"{at}.ln2.b"][0], weights[f"{at}.mlp.W_in"][0, 0] = factors
            weights[f"{at}.mlp.b_in"][0] = 2.0**-105
    return Record(config, Recipe("own", ""), weights, first, second)


def legs(batch: int) -> list[Int[np.ndarray, "step batch"]]:
    """The rows of DATA that are trained on between comparisons.

    The first leg is one step, since later steps would hide what that one does to tiny numbers.
    """
    first, second = np.arange(2 * batch).reshape(2, batch) % len(_STRINGS)
    largest = len(_STRINGS) + np.arange(batch) % len(_UNLIKE)
    return [np.array([first]), np.array([second, largest])]


def digest(results: Iterable[tuple[State, np.ndarray, np.ndarray]]) -> str:
    """Of the state, the losses, and the logits on TESTS, after each leg."""
    text = "".join(
        "".join(map(checksum, state)) + checksum({"losses": losses, "logits": logits + np.float32(0)})  # -0 is 0
        for state, losses, logits in results
    )
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def on_cpu(record: Record, isa: str | None = None) -> str:
    engine, results = NativeEngine(record, DATA, isa), []
    for rows in legs(record.config.batch_size):
        losses = engine.advance(rows[None])[0]
        results.append((engine.states()[0], losses, engine.score(TESTS)[0]))
    return digest(results)
