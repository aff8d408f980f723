"""Reads minGPT's weights, as the paper's authors released them, and converts them to ours."""

from pathlib import Path

import numpy as np
import torch

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.files import PathLike
from dyckinterp.language.shipped_tasks.brackets.strings import CONTEXT, SYMBOLS
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import Weights


def read_state_dict(path: Path) -> dict[str, torch.Tensor]:
    """It runs no code that the pickle may hold."""
    with path.open("rb") as file:
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged pickle fails in many ways
            raise BadValue(f"{path} is damaged, or holds more than tensors ({type(error).__name__}).") from error
    if not (
        isinstance(state, dict) and all(isinstance(k, str) and torch.is_tensor(v) and v.ndim for k, v in state.items())
    ):
        raise BadValue(f"{path} is not a bare minGPT state_dict.")
    return state


def convert(state: dict[str, torch.Tensor], config: TwinConfig, path: PathLike) -> Weights:
    """A minGPT state_dict under our names. `path` is what an error calls it."""
    left, width, heads = dict(state), config.d_model, config.n_heads
    assert heads

    def take(key: str, *shape: int) -> np.ndarray:
        if key not in left:
            raise BadValue(f"{path} has no tensor {key}.")
        tensor = left.pop(key).detach().float().numpy()
        if tensor.shape != shape:
            raise BadValue(f"{path}: {key} has shape {list(tensor.shape)}, not {list(shape)}.")
        if not np.isfinite(tensor).all():
            raise BadValue(f"{path}: {key} holds NaN or infinity.")
        return tensor

    def linear(key: str, inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
        return take(f"{key}.weight", outputs, inputs).T, take(f"{key}.bias", outputs)

    def norm(ours: str, theirs: str) -> Weights:
        return {f"{ours}.w": take(f"{theirs}.weight", width), f"{ours}.b": take(f"{theirs}.bias", width)}

    w = {
        "embed.W_E": take("transformer.wte.weight", len(SYMBOLS), width),
        "pos_embed.W_pos": take("transformer.wpe.weight", CONTEXT, width),
        "unembed.W_U": take("lm_head.weight", len(SYMBOLS), width).T,
    } | norm("ln_final", "transformer.ln_f")
    for layer in range(config.n_layers):
        ours, theirs = f"blocks.{layer}", f"transformer.h.{layer}"
        left.pop(f"{theirs}.attn.bias", None)  # the causal mask
        w |= norm(f"{ours}.ln1", f"{theirs}.ln_1") | norm(f"{ours}.ln2", f"{theirs}.ln_2")
        matrix, bias = linear(f"{theirs}.attn.c_attn", width, 3 * width)
        for index, part in enumerate("QKV"):
            w[f"{ours}.attn.W_{part}"] = matrix.reshape(width, 3, heads, -1)[:, index].transpose(1, 0, 2)
            w[f"{ours}.attn.b_{part}"] = bias.reshape(3, heads, -1)[index]
        matrix, w[f"{ours}.attn.b_O"] = linear(f"{theirs}.attn.c_proj", width, width)
        w[f"{ours}.attn.W_O"] = matrix.reshape(heads, -1, width)
        w[f"{ours}.mlp.W_in"], w[f"{ours}.mlp.b_in"] = linear(f"{theirs}.mlp.c_fc", width, 4 * width)
        w[f"{ours}.mlp.W_out"], w[f"{ours}.mlp.b_out"] = linear(f"{theirs}.mlp.c_proj", 4 * width, width)
    if left:
        raise BadValue(f"{path} has tensors that this model has no place for: {checks.listing(left)}.")
    return {name: np.ascontiguousarray(tensor) for name, tensor in w.items()}
