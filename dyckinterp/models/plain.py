"""Recognises a model that is nothing but its weights, so that faster code than its own may run it.

A user may hook a model, swap a module or change its config. Then only the model's own forward pass is right.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from dyckinterp.kernel import cpu, packing
from dyckinterp.language.tokens import Tokens
from dyckinterp.models import any_model, lstm, transformer
from dyckinterp.models.any_model import Model
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import initial_weights, shapes

Tensors = dict[str, Tensor]
# Settings that do not change what a model computes from its weights.
_HARMLESS = {"model_name", "device", "dtype", "init_weights", "default_prepend_bos", "tokenizer_prepends_bos"}
_HARMLESS |= {"use_attn_result", "use_split_qkv_input", "use_attn_in", "use_hook_mlp_in"}
_COMPARED = (bool, int, float, str, type(None))
_NOT_COMPARED = {
    "training",
    "name",
    "is_caching",
    "context_level",
    "origin",
    "tokenizer",
    "to_tokens",
    "input_to_embed",
}


def plain_config(model: Model) -> TwinConfig | None:
    """The model's shape, if it is built exactly as a fresh twin of that shape is, and has no hooks."""
    cfg: Any = model.cfg
    try:
        if isinstance(cfg, TwinConfig):
            config = TwinConfig("lstm", cfg.n_layers, hidden=cfg.hidden, d_model=cfg.d_model, readout=cfg.readout)
        else:
            config = TwinConfig(n_layers=cfg.n_layers, n_heads=cfg.n_heads, d_model=cfg.d_model)
    except ValueError:
        return None
    folded = getattr(cfg, "normalization_type", None) == "LNPre"
    return config if not any_model.has_hooks(model) and _structure(model) == _fresh_structure(config, folded) else None


@lru_cache(maxsize=32)
def _fresh_structure(config: TwinConfig, folded: bool) -> list[Any]:
    weights = initial_weights(config)
    return _structure(
        lstm.build(config, weights) if config.hidden else transformer.build(config, weights, "cpu", folded)
    )


def _structure(model: nn.Module) -> list[Any]:
    """All that a forward pass depends on, apart from the values of the weights."""
    found: list[Any] = []
    if not isinstance(model.cfg, TwinConfig):
        found.append({key: value for key, value in vars(model.cfg).items() if key not in _HARMLESS})
    for name, module in model.named_modules():
        settings = {
            key: value
            for key, value in vars(module).items()
            if (isinstance(value, _COMPARED) or callable(value)) and key[0] != "_" and key not in _NOT_COMPARED
        }
        sizes = {key: value.shape for key, value in module._parameters.items() if value is not None}
        buffers = {
            key: value.float().cpu().numpy().tobytes() for key, value in module._buffers.items() if value is not None
        }
        found.append((name, type(module), settings, sizes, buffers))
    return found


def tensors_of(model: Model, config: TwinConfig) -> Tensors:
    """A plain model's present weights, not copied. A LayerNorm that is folded away has gain 1 and bias 0."""
    tensors = {name: parameter.detach() for name, parameter in model.named_parameters()}
    like = next(iter(tensors.values()))
    for name in shapes(config).keys() - tensors.keys():
        tensors[name] = like.new_full((config.d_model,), float(name.endswith(".w")))
    return tensors


def kernel_can_score(config: TwinConfig, tensors: Tensors) -> bool:
    in_float32 = all(each.dtype == torch.float32 and each.device.type == "cpu" for each in tensors.values())
    return in_float32 and not torch.is_autocast_enabled("cpu") and not (packing.unsupported(config) or cpu.why_not())


def kernel_logits(
    config: TwinConfig, variants: Sequence[Tensors], tokens: Tokens
) -> Float[np.ndarray, "variant string 2"]:
    shape = cpu.Shape.of(config)
    flat = packing.pack(shape, *({name: tensor.numpy() for name, tensor in each.items()} for each in variants))
    logits = cpu.score_variants(cpu.pick_isa(None), shape, flat, np.ascontiguousarray(tokens)).astype(np.float64)
    if config.arch == "transformer":  # the kernel has no output bias
        logits += np.array([each["unembed.b_U"][None, :2].numpy() for each in variants])
    return logits
