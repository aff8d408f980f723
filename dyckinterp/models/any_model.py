"""The two kinds of model, behind one way to build, copy and read them."""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformer_lens import HookedTransformer

from dyckinterp.language.tokens import END
from dyckinterp.models import devices, lstm, transformer
from dyckinterp.models.lstm import HookedLSTM
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import Weights

Model = HookedTransformer | HookedLSTM


def build(config: TwinConfig, weights: Weights, device: str = "cpu", fold_ln: bool = False) -> Model:
    device = devices.available(device)
    if config.arch == "transformer":
        return transformer.build(config, weights, device, fold_ln)
    if fold_ln:
        raise ValueError(f"{config.name} is an LSTM, which has no LayerNorm to fold.")
    return lstm.build(config, weights, device)


def clone(model: Any) -> Any:
    return lstm.clone(model) if isinstance(checked(model), HookedLSTM) else transformer.clone(model)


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
            "For LSTMs there are cache, probe, localize and ablate(unit=...)."
        )
    return model


def device_of(model: Model) -> torch.device:
    return next(model.parameters()).device


def reads_padding(model: Model) -> bool:
    """Whether the answer is read after the padding, which must then never be trimmed."""
    return isinstance(model, HookedLSTM) and model.cfg.readout == "last"


def at_end(values: Float[Tensor, "batch pos ..."], tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch ..."]:
    return values[torch.arange(len(tokens), device=tokens.device), (tokens == END).int().argmax(1)]


@devices.full_float32()
def answer_logits(model: Model, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch 2"]:
    """The logits of False and True, from the model's own forward pass."""
    logits = model(tokens)
    return (logits[:, -1] if reads_padding(model) else at_end(logits, tokens))[:, :2]
