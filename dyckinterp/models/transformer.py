"""Twins as TransformerLens HookedTransformers, and back."""

import copy
import warnings

import torch
from transformer_lens import HookedTransformer, HookedTransformerConfig

from dyckinterp.language.tokens import CONTEXT, SYMBOLS
from dyckinterp.models import text_input
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import Weights


def lens_config(config: TwinConfig) -> HookedTransformerConfig:
    # No `seed`, which would reseed the global generators, and no tokenizer by name, which needs a network.
    assert config.n_heads
    return HookedTransformerConfig(
        model_name=config.name,
        n_layers=config.n_layers,
        d_model=config.d_model,
        n_heads=config.n_heads,
        d_head=config.d_model // config.n_heads,
        d_mlp=4 * config.d_model,
        n_ctx=CONTEXT,
        d_vocab=len(SYMBOLS),
        act_fn="gelu_pytorch_tanh",
        normalization_type="LN",
        eps=1e-5,
        init_weights=False,
        tokenizer_prepends_bos=True,
        device="cpu",
    )


def _empty(cfg: HookedTransformerConfig) -> HookedTransformer:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "HookedTransformer is deprecated", DeprecationWarning)
        model = HookedTransformer(cfg, move_to_device=False)
    model.unembed.b_U.requires_grad_(False)  # the recipe has no output bias
    text_input.equip(model)
    return model


def build(config: TwinConfig, weights: Weights, device: str = "cpu", fold_ln: bool = False) -> HookedTransformer:
    model = _empty(lens_config(config))
    state = model.state_dict() | {name: torch.tensor(tensor) for name, tensor in weights.items()}
    model.load_state_dict(state)
    if fold_ln:
        # Value biases stay with their heads, so that each head writes what it wrote before.
        model.load_and_process_state_dict(model.state_dict(), center_unembed=False, fold_value_biases=False)
        model = clone(model)  # folding swaps modules, whose hook points must be registered anew
    model.to(device, print_details=False)
    return model


def clone(model: HookedTransformer) -> HookedTransformer:
    """The same weights in a model of their own, with no hooks."""
    result = _empty(copy.deepcopy(model.cfg))
    result.load_state_dict({name: tensor.clone() for name, tensor in model.state_dict().items()}, assign=True)
    return result
