"""Named weights to the kernel's flat array and back. The order is that of layout.h."""

import math
from functools import lru_cache

import numpy as np
from jaxtyping import Float

from dyckinterp.kernel.cpu import Shape
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import Weights, shapes_for

LANES = 16
Places = dict[str, np.ndarray]  # each weight's indices in the flat array


def unsupported(config: TwinConfig) -> str | None:
    """Why the kernel cannot train this twin, or None."""
    if config.positions == "rotary":
        return "the kernel has no rotary positions"
    if config.d_model % LANES:
        return f"the kernel needs a width that is a multiple of {LANES}"
    if config.hidden and config.hidden % LANES:
        return f"the kernel needs a hidden size that is a multiple of {LANES}"
    if config.n_heads and config.d_model // config.n_heads < 8:
        return "the kernel needs heads of size 8 or more"
    return None


def _whole_vectors(floats: int) -> int:
    return math.ceil(floats / LANES) * LANES


class _Blocks:
    """Hands out indices, one block after another."""

    size = 0

    def take(self, *shape: int) -> np.ndarray:
        self.size += math.prod(shape)
        return np.arange(self.size - math.prod(shape), self.size).reshape(shape)


def _transformer_places(shape: Shape, blocks: _Blocks, pad_heads: bool) -> Places:
    heads, width = shape.heads, shape.width
    size = width // heads
    padded = _whole_vectors(size) if pad_heads else size
    places = {}
    config = TwinConfig(n_layers=shape.layers, n_heads=heads, d_model=width, attention_only=bool(shape.attention_only))
    for name, sizes in shapes_for(config, shape.vocabulary, shape.context).items():
        owner, _, kind = name.rpartition(".")
        if kind == "W_Q":  # Q, K and V are one matrix, and so are their biases
            matrix, bias = blocks.take(width, 3, heads, padded), blocks.take(3, heads, padded)
            for index, part in enumerate("QKV"):
                places[f"{owner}.W_{part}"] = matrix[:, index, :, :size].transpose(1, 0, 2)
                places[f"{owner}.b_{part}"] = bias[index, :, :size]
        elif kind == "W_O":
            places[name] = blocks.take(heads, padded, width)[:, :size]
        elif kind == "W_U":
            places[name] = blocks.take(*sizes[::-1]).T
        elif name not in places:
            places[name] = blocks.take(*sizes)
    return places


def _lstm_places(shape: Shape, blocks: _Blocks) -> Places:
    places = {}
    logits = shape.vocabulary if shape.next_token else len(shape.answers)
    config = TwinConfig("lstm", shape.layers, hidden=shape.hidden, d_model=shape.width)
    for name, sizes in shapes_for(config, shape.vocabulary, shape.context).items():
        if name.startswith("lstm.weight"):
            places[name] = blocks.take(*sizes[::-1]).T
            places[name.replace("weight", "bias")] = blocks.take(sizes[0])
        elif name == "unembed.weight":
            places[name] = blocks.take(logits, shape.hidden)
        elif name == "unembed.bias":
            places[name] = blocks.take(_whole_vectors(logits))[:logits]
        elif name not in places:
            places[name] = blocks.take(*sizes)
    return places


@lru_cache(maxsize=16)
def _places(shape: Shape, pad_heads: bool) -> tuple[Places, int]:
    """Also returns the flat array's size."""
    blocks = _Blocks()
    places = _lstm_places(shape, blocks) if shape.hidden else _transformer_places(shape, blocks, pad_heads)
    return places, blocks.size


def pack(shape: Shape, *groups: Weights, pad_heads: bool = True) -> Float[np.ndarray, "group parameter"]:
    """A row for each group. The CPU kernel pads a head to whole vectors, and the CUDA kernel does not."""
    places, size = _places(shape, pad_heads)
    room = np.zeros(len(groups) * size + LANES, np.float32)
    start = -room.ctypes.data % 64 // 4  # vectors that straddle cache lines are slower
    flat = room[start : start + len(groups) * size].reshape(len(groups), size)
    for row, group in zip(flat, groups, strict=True):
        for name, where in places.items():
            row[where] = group[name]
    return flat


def unpack(shape: Shape, flat: Float[np.ndarray, " parameter"], pad_heads: bool = True) -> Weights:
    return {name: np.ascontiguousarray(flat[where]) for name, where in _places(shape, pad_heads)[0].items()}
