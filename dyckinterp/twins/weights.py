"""A twin's weights as NumPy arrays, named and shaped as in its torch model."""

import hashlib
import math
from dataclasses import replace

import numpy as np

from dyckinterp.twins.config import TwinConfig

Weights = dict[str, np.ndarray]
POSITIONS = "pos_embed.W_pos"


def shapes(config: TwinConfig) -> dict[str, tuple[int, ...]]:
    """Every stored tensor, in the order in which initial values are drawn."""
    return shapes_for(config, len(config.task.alphabet.tokens), config.task.alphabet.context)


def shapes_for(config: TwinConfig, vocabulary: int, context: int) -> dict[str, tuple[int, ...]]:
    width = config.d_model
    result: dict[str, tuple[int, ...]]
    if hidden := config.hidden:
        result = {"embed.weight": (vocabulary, width)}
        for layer in range(config.n_layers):
            result[f"lstm.weight_ih_l{layer}"] = (4 * hidden, hidden if layer else width)
            result[f"lstm.weight_hh_l{layer}"] = (4 * hidden, hidden)
            result[f"lstm.bias_ih_l{layer}"] = result[f"lstm.bias_hh_l{layer}"] = (4 * hidden,)
        return result | {"unembed.weight": (config.logit_count, hidden), "unembed.bias": (config.logit_count,)}

    assert config.n_heads
    heads, size = config.n_heads, width // config.n_heads
    block = {
        "ln1.w": (width,),
        "ln1.b": (width,),
        **{f"attn.W_{part}": (heads, width, size) for part in "QKV"},
        **{f"attn.b_{part}": (heads, size) for part in "QKV"},
        "attn.W_O": (heads, size, width),
        "attn.b_O": (width,),
    }
    mlp = {
        "ln2.w": (width,),
        "ln2.b": (width,),
        "mlp.W_in": (width, 4 * width),
        "mlp.b_in": (4 * width,),
        "mlp.W_out": (4 * width, width),
        "mlp.b_out": (width,),
    }
    if not config.attention_only:
        block |= mlp
    result = {"embed.W_E": (vocabulary, width)}
    if config.positions != "rotary":
        result[POSITIONS] = (context, width)
    for layer in range(config.n_layers):
        result |= {f"blocks.{layer}.{name}": shape for name, shape in block.items()}
    return result | {"ln_final.w": (width,), "ln_final.b": (width,), "unembed.W_U": (width, vocabulary)}


def is_trained(name: str, config: TwinConfig) -> bool:
    """A twin without positions still has their table, as a HookedTransformer must. It is zero, and stays so."""
    return not (name == POSITIONS and config.positions == "none")


def parameter_count(config: TwinConfig) -> int:
    return sum(math.prod(shape) for shape in shapes(config).values())


def initial_weights(config: TwinConfig) -> Weights:
    """minGPT's initialisation for a transformer and torch's for an LSTM, from the init seed alone.

    Weights that a twin lacks are drawn all the same, so that the others begin as in its siblings that have them.
    """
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

    weights, kept = {}, shapes(config)
    for name, shape in shapes(replace(config, positions=None, attention_only=False)).items():
        values = draw(name, shape)
        if "W_" in name or "weight" in name:
            values = config.init_scale * values
        if not is_trained(name, config):
            values = np.zeros(shape)
        if name in kept:
            weights[name] = np.ascontiguousarray(values, np.float32)
    return weights


def checksum(tensors: Weights) -> str:
    """SHA-256 over the tensors in order of name: each one's name, type, shape and bytes."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype.str} {list(tensor.shape)}\n".encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()
