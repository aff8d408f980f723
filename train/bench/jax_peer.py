"""The fastest peer: the same transformer and Adam in plain JAX, with `jit`, `scan` over steps and `vmap` over twins.

JAX is optional, so import this module only where it is installed.
"""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jaxtyping import Float, Int

from dyckinterp.kernel.cpu import Shape
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import Weights, shapes_for

os.environ.setdefault("PJRT_NPROC", "1")  # the size of XLA's pool of threads, which it reads at its first computation
BETA1, BETA2, EPS = 0.9, 0.999, 1e-8


class Rows(NamedTuple):
    """As `cpu.train` takes them. Under the `answer` objective, a row's length takes it up to END."""

    tokens: Int[np.ndarray, "*rows context"]
    labels: Int[np.ndarray, "*rows"]
    lengths: Int[np.ndarray, "*rows"]


def _norm(weights: Weights, name: str, x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    unit = centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
    return unit * weights[f"{name}.w"] + weights[f"{name}.b"]


def _block(shape: Shape, weights: Weights, x: Float[Array, "batch pos width"]) -> Float[Array, "batch pos width"]:
    batch, context, width = x.shape
    x = x.reshape(-1, width)
    qkv = _norm(weights, "ln1", x) @ weights["W_QKV"] + weights["b_QKV"]
    q, k, v = qkv.reshape(batch, context, 3, shape.heads, -1).transpose(2, 0, 3, 1, 4)
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k) / (width // shape.heads) ** 0.5
    pattern = jax.nn.softmax(jnp.where(np.tri(context, dtype=bool), scores, -jnp.inf))
    z = jnp.einsum("bhqk,bhkd->bqhd", pattern, v).reshape(-1, width)
    x = x + z @ weights["attn.W_O"] + weights["attn.b_O"]
    hidden = jax.nn.gelu(_norm(weights, "ln2", x) @ weights["mlp.W_in"] + weights["mlp.b_in"])
    return (x + hidden @ weights["mlp.W_out"] + weights["mlp.b_out"]).reshape(batch, context, width)


def _loss(shape: Shape, weights: Any, rows: Rows) -> Array:
    batch, context = rows.tokens.shape
    x = weights["embed.W_E"][rows.tokens] + weights["pos_embed.W_pos"][:context]
    for block in weights["blocks"]:
        x = _block(shape, block, x)
    if not shape.next_token:
        at_end = _norm(weights, "ln_final", x[jnp.arange(batch), rows.lengths - 1])
        log_p = jax.nn.log_softmax(at_end @ weights["unembed.W_U"][:, np.array(shape.answers)])
        return -log_p[jnp.arange(batch), rows.labels].mean()
    log_p = jax.nn.log_softmax(_norm(weights, "ln_final", x) @ weights["unembed.W_U"])
    targets = jnp.roll(rows.tokens, -1, axis=1).at[jnp.arange(batch), rows.lengths - 1].set(rows.labels)
    in_use = jnp.arange(context) < rows.lengths[:, None]
    return -(jnp.take_along_axis(log_p, targets[..., None], -1)[..., 0] * in_use).sum() / in_use.sum()


def _step(shape: Shape, lr: float, clip: float | None, state: Any, rows: Rows) -> tuple[Any, Array]:
    weights, first, second, step = state
    loss, gradient = jax.value_and_grad(partial(_loss, shape))(weights, rows)
    if clip:
        norm = jnp.sqrt(sum((g**2).sum() for g in jax.tree.leaves(gradient)))
        gradient = jax.tree.map(lambda g: g * jnp.minimum(clip / (norm + 1e-6), 1), gradient)
    step += 1
    first = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, first, gradient)
    second = jax.tree.map(lambda v, g: BETA2 * v + (1 - BETA2) * g**2, second, gradient)
    step_size, second_scale = lr / (1 - BETA1**step), jax.lax.rsqrt(1 - BETA2**step)
    weights = jax.tree.map(
        lambda w, m, v: w - step_size * m / (jnp.sqrt(v) * second_scale + EPS), weights, first, second
    )
    return (weights, first, second, step), loss


def _as_tree(shape: Shape, weights: Weights) -> Any:
    """A dictionary for each block, in which Q, K and V are one matrix, since that is faster."""
    blocks = []
    for layer in range(shape.layers):
        prefix = f"blocks.{layer}."
        block = {name.removeprefix(prefix): w for name, w in weights.items() if name.startswith(prefix)}
        matrices = np.stack([block.pop(f"attn.W_{part}") for part in "QKV"])  # [part, head, width, size]
        block["W_QKV"] = matrices.transpose(2, 0, 1, 3).reshape(shape.width, -1)
        block["b_QKV"] = np.stack([block.pop(f"attn.b_{part}") for part in "QKV"]).ravel()
        block["attn.W_O"] = block["attn.W_O"].reshape(-1, shape.width)
        blocks.append(block)
    return {name: w for name, w in weights.items() if not name.startswith("blocks.")} | {"blocks": blocks}


def trainer(
    shape: Shape, twins: list[Weights], rows: Rows, lr: float = 1e-4, clip: float | None = None
) -> Callable[[], Float[np.ndarray, "twin step"]]:
    """A function that takes each twin through its `rows`, which are [twin, step, batch], and returns the losses."""
    weights = jax.tree.map(lambda *each: jnp.stack(each), *(_as_tree(shape, twin) for twin in twins))
    zeros = jax.tree.map(jnp.zeros_like, weights)
    state = weights, zeros, zeros, jnp.zeros(len(twins))
    rows = rows._replace(tokens=rows.tokens[..., : rows.lengths.max()])  # no more padding than the longest row needs
    rows = jax.tree.map(lambda array: jnp.asarray(array, jnp.int32), rows)
    train = jax.jit(jax.vmap(partial(jax.lax.scan, partial(_step, shape, lr, clip))))
    return lambda: np.asarray(jax.block_until_ready(train(state, rows))[1])


def seconds_per_step(
    shape: Shape, rows: Rows, *, batch: int = 8, clip: float | None = None, twins: int = 4, steps: int = 25
) -> float:
    """The processor time of one twin's step: the median of five rounds, after one that compiles."""
    random = np.random.RandomState(0)
    config = TwinConfig(n_layers=shape.layers, n_heads=shape.heads, d_model=shape.width)
    sizes = shapes_for(config, shape.vocabulary, shape.context)
    weights = [
        {name: name.endswith(".w") + random.normal(0, 0.02, size).astype(np.float32) for name, size in sizes.items()}
        for _ in range(twins)
    ]
    order = random.randint(len(rows.tokens), size=(twins, steps, batch))
    train = trainer(shape, weights, Rows(*(array[order] for array in rows)), clip=clip)
    train()
    rounds = []
    for _ in range(5):
        began = time.process_time()
        train()
        rounds.append(time.process_time() - began)
    return statistics.median(rounds) / (twins * steps)
