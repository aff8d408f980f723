"""Twins as TransformerLens HookedTransformers."""

import warnings

import torch
from transformer_lens import HookedTransformer, HookedTransformerConfig

from dyckinterp.language.task import Task
from dyckinterp.models import lens_methods
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import Weights, is_trained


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
        n_ctx=config.task.alphabet.context,
        d_vocab=len(config.task.alphabet.tokens),
        act_fn="gelu_pytorch_tanh",
        normalization_type="LN",
        eps=1e-5,
        attn_only=config.attention_only,
        positional_embedding_type="rotary" if config.positions == "rotary" else "standard",
        init_weights=False,
        tokenizer_prepends_bos=True,
        device="cpu",
    )


def network_of(cfg: HookedTransformerConfig, task: Task) -> TwinConfig:
    """The inverse of `lens_config`. To TransformerLens, a twin without positions has learned ones that are zero."""
    positions = "rotary" if cfg.positional_embedding_type == "rotary" else "learned"
    return TwinConfig(
        n_layers=cfg.n_layers,
        n_heads=cfg.n_heads,
        d_model=cfg.d_model,
        positions=positions,
        attention_only=cfg.attn_only,
        task=task,
    )


def build(config: TwinConfig, weights: Weights, device: str = "cpu", fold_ln: bool = False) -> HookedTransformer:
    with warnings.catch_warnings(), torch.device("cpu"):
        warnings.filterwarnings("ignore", "HookedTransformer is deprecated", DeprecationWarning)
        model = HookedTransformer(lens_config(config), move_to_device=False)
    model.cfg.init_weights = True  # or another model that is built from this cfg would hold uninitialised memory
    model.unembed.b_U.requires_grad_(False)  # the recipe has no output bias
    for name in weights:
        if not is_trained(name, config):
            model.get_parameter(name).requires_grad_(False)
    lens_methods.equip(model, config.task)
    state = model.state_dict() | {name: torch.tensor(tensor, device="cpu") for name, tensor in weights.items()}
    model.load_state_dict(state)
    if fold_ln:
        # Value biases stay with their heads, so that each head writes what it wrote before.
        model.load_and_process_state_dict(model.state_dict(), center_unembed=False, fold_value_biases=False)
    model.to(device, print_details=False)
    return model
