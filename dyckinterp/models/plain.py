"""A plain twin as its weights alone, which the kernel can score. `examination` says which models are plain."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from dyckinterp.kernel import cpu, packing
from dyckinterp.language.tokens import Tokens
from dyckinterp.models.examination import Model
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import shapes

Tensors = dict[str, Tensor]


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
