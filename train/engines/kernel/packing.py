"""Named weights to the kernel's flat array and back. The order is that of layout.h."""

import math
from functools import lru_cache

import numpy as np
from jaxtyping import Float

from dyckinterp.config import TwinConfig
from dyckinterp.weights import Weights, shapes

LANES = 16


def unsupported(config: TwinConfig) -> str | None:
    """Why the kernel cannot train this twin, or None."""
    if config.n_heads is None:
        return "the kernel trains only transformers"
    if config.d_model % LANES:
        return f"the kernel needs a width that is a multiple of {LANES}"
    if config.d_model // config.n_heads < 8:
        return "the kernel needs heads of size 8 or more"
    return None


@lru_cache(maxsize=4)
def _places(n_layers: int, n_heads: int, width: int) -> tuple[dict[str, np.ndarray], int]:
    """Each weight's indices in the flat array, and that array's size."""
    size = width // n_heads
    padded = math.ceil(size / LANES) * LANES
    used = 0

    def take(*shape: int) -> np.ndarray:
        nonlocal used
        used += math.prod(shape)
        return np.arange(used - math.prod(shape), used).reshape(shape)

    places = {}
    for name, shape in shapes(TwinConfig(n_layers=n_layers, n_heads=n_heads, d_model=width)).items():
        owner, _, kind = name.rpartition(".")
        if kind == "W_Q":  # Q, K and V are one matrix, and so are their biases
            matrix, bias = take(width, 3, n_heads, padded), take(3, n_heads, padded)
            for index, part in enumerate("QKV"):
                places[f"{owner}.W_{part}"] = matrix[:, index, :, :size].transpose(1, 0, 2)
                places[f"{owner}.b_{part}"] = bias[index, :, :size]
        elif kind == "W_O":
            places[name] = take(n_heads, padded, width)[:, :size]
        elif kind == "W_U":
            places[name] = take(*shape[::-1]).T
        elif name not in places:
            places[name] = take(*shape)
    return places, used


def pack(shape: tuple[int, int, int], *groups: Weights) -> Float[np.ndarray, "group parameter"]:
    places, size = _places(*shape)
    room = np.zeros(len(groups) * size + LANES, np.float32)
    start = -room.ctypes.data % 64 // 4  # vectors that straddle cache lines are slower
    flat = room[start : start + len(groups) * size].reshape(len(groups), size)
    for row, group in zip(flat, groups, strict=True):
        for name, where in places.items():
            row[where] = group[name]
    return flat


def unpack(shape: tuple[int, int, int], flat: Float[np.ndarray, " parameter"]) -> Weights:
    return {name: np.ascontiguousarray(flat[where]) for name, where in _places(*shape)[0].items()}
