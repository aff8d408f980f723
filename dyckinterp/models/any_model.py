"""The two kinds of model, behind one way to build, copy and read them."""

import warnings
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformer_lens import HookedTransformer

from dyckinterp.language.datasets import Data, Splits, Strings, make_data
from dyckinterp.language.tokens import END
from dyckinterp.models import devices, identity, lstm, transformer
from dyckinterp.models.lstm import HookedLSTM
from dyckinterp.models.text_input import reads_padding
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.origin import Origin
from dyckinterp.twins.weights import Weights

Model = HookedTransformer | HookedLSTM


def build(
    config: TwinConfig,
    weights: Weights,
    device: str = "cpu",
    fold_ln: bool = False,
    origin: Origin | None = None,
    at: int | None = None,
) -> Model:
    device = devices.available(device)
    model: Any
    if config.arch == "transformer":
        model = transformer.build(config, weights, device, fold_ln)
    elif fold_ln:
        raise ValueError(f"{config.name} is an LSTM, which has no LayerNorm to fold.")
    else:
        model = lstm.build(config, weights, device)
    model.origin = origin
    return identity.give(model, identity.of_twin(config, at))


def clone(model: Any) -> Any:
    """The same weights in a model of their own, with no hooks."""
    result: Any = lstm.clone(model) if isinstance(checked(model), HookedLSTM) else transformer.clone(model)
    result.origin, result.identity = getattr(model, "origin", None), identity.identity_of(model)
    return result


def data_for(model: Model, data: Data) -> Splits | Strings:
    """`data` if there is any, and otherwise the data that the twin was trained with."""
    if data is not None:
        return data
    origin = getattr(checked(model), "origin", None)
    return make_data() if origin is None else origin.data()


def has_hooks(model: Model) -> bool:
    """Whether any hook, TransformerLens's or torch's, would run in a forward pass."""
    everywhere = torch.nn.modules.module._global_forward_hooks or torch.nn.modules.module._global_forward_pre_hooks
    return bool(everywhere) or any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def without_hooks(model: Any, what: str, stacklevel: int = 3) -> Any:
    """The model itself or, with a warning, a copy if it has hooks. Do not change what this returns."""
    if not has_hooks(checked(model)):
        return model
    warnings.warn(
        f"{what} works on the model's weights, and ignores the hooks that are attached to it. "
        "To analyse an edited model, make the edit with di.ablate, or in the weights.",
        stacklevel=stacklevel,
    )
    return clone(model)


def to_numpy(values: Tensor) -> np.ndarray:
    """NumPy has no bfloat16, so the short floats become float32."""
    values = values.detach().cpu()
    return (values.float() if values.dtype in (torch.bfloat16, torch.float16) else values).numpy()


def checked(model: Any) -> Model:
    if not isinstance(model, Model):
        raise ValueError(
            f"expected a model, not {type(model).__name__}. Take one from load(...) or pop[name].model, "
            "or use pop.map(function) for a whole population."
        )
    return model


def transformer_only(model: Any, what: str) -> HookedTransformer:
    if isinstance(checked(model), HookedLSTM):
        raise ValueError(
            f"{what} needs a transformer, and this twin is an LSTM, which has units instead of heads. "
            "For LSTMs there are cache, probe, localize, interchange, verify, patch(over='units') and "
            "ablate(unit=...)."
        )
    return model


def device_of(model: Model) -> torch.device:
    return next(model.parameters()).device


def at_end(values: Float[Tensor, "batch pos ..."], tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch ..."]:
    return values[torch.arange(len(tokens), device=tokens.device), (tokens == END).int().argmax(1)]


@devices.full_float32()
def answer_logits(model: Model, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch 2"]:
    """The logits of False and True, from the model's own forward pass."""
    logits = model(tokens)
    return (logits[:, -1] if reads_padding(model) else at_end(logits, tokens))[:, :2]
