"""A twin's weights as NumPy arrays, named and shaped as in its torch model."""

import hashlib
import math

import numpy as np

from dyckinterp.language.tokens import CONTEXT, SYMBOLS
from dyckinterp.twins.config import TwinConfig

Weights = dict[str, np.ndarray]


def shapes(config: TwinConfig) -> dict[str, tuple[int, ...]]:
    """Every trained tensor, in the order in which initial values are drawn."""
    width = config.d_model
    result: dict[str, tuple[int, ...]]
    if hidden := config.hidden:
        result = {"embed.weight": (len(SYMBOLS), width)}
        for layer in range(config.n_layers):
            result[f"lstm.weight_ih_l{layer}"] = (4 * hidden, hidden if layer else width)
            result[f"lstm.weight_hh_l{layer}"] = (4 * hidden, hidden)
            result[f"lstm.bias_ih_l{layer}"] = result[f"lstm.bias_hh_l{layer}"] = (4 * hidden,)
        return result | {"unembed.weight": (2, hidden), "unembed.bias": (2,)}

    assert config.n_heads
    heads, size = config.n_heads, width // config.n_heads
    block = {
        "ln1.w": (width,),
        "ln1.b": (width,),
        **{f"attn.W_{part}": (heads, width, size) for part in "QKV"},
        **{f"attn.b_{part}": (heads, size) for part in "QKV"},
        "attn.W_O": (heads, size, width),
        "attn.b_O": (width,),
        "ln2.w": (width,),
        "ln2.b": (width,),
        "mlp.W_in": (width, 4 * width),
        "mlp.b_in": (4 * width,),
        "mlp.W_out": (4 * width, width),
        "mlp.b_out": (width,),
    }
    result = {"embed.W_E": (len(SYMBOLS), width), "pos_embed.W_pos": (CONTEXT, width)}
    for layer in range(config.n_layers):
        result |= {f"blocks.{layer}.{name}": shape for name, shape in block.items()}
    return result | {"ln_final.w": (width,), "ln_final.b": (width,), "unembed.W_U": (width, len(SYMBOLS))}


def parameter_count(config: TwinConfig) -> int:
    return sum(math.prod(shape) for shape in shapes(config).values())


def initial_weights(config: TwinConfig) -> Weights:
    """minGPT's initialisation for a transformer and torch's for an LSTM, from the init seed alone."""
    random = np.random.RandomState(config.init_seed)

    def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
        kind = name.rpartition(".")[2]
        if config.hidden:
            bound = 1 / math.sqrt(config.hidden)
            return (
                random.normal(size=shape) if name == "embed.weight" else bound * (2 * random.random_sample(shape) - 1)
            )
        if not kind.startswith("W_"):
            return np.full(shape, kind == "w")
        spread = 0.02 / math.sqrt(2 * config.n_layers) if kind in ("W_O", "W_out") else 0.02
        if kind in ("W_Q", "W_K", "W_V"):  # drawn whole, so that the head count only cuts it up
            heads, width, size = shape
            return spread * random.normal(size=(width, heads, size)).transpose(1, 0, 2)
        return spread * random.normal(size=shape)

    return {name: np.ascontiguousarray(draw(name, shape), np.float32) for name, shape in shapes(config).items()}


def checksum(tensors: Weights) -> str:
    """SHA-256 over the tensors in order of name: each one's name, type, shape and bytes."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype.str} {list(tensor.shape)}\n".encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()
