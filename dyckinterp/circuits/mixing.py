"""Models that are made from two twins: a point on the line between them, or one with a part of the other."""

import warnings
from collections.abc import Iterable
from typing import Any, TypeVar

import torch

from dyckinterp import checks
from dyckinterp.circuits.graph import head_name, mlp_name
from dyckinterp.circuits.sites import Heads, heads_in, mlps_in
from dyckinterp.models import any_model, identity
from dyckinterp.models.any_model import Model
from dyckinterp.models.identity import identity_of, name_of
from dyckinterp.models.lstm import HookedLSTM
from dyckinterp.models.transformer import HookedTransformer

AnyModel = TypeVar("AnyModel", HookedTransformer, HookedLSTM)
PARTS = {"qk": ("W_Q", "b_Q", "W_K", "b_K"), "ov": ("W_V", "b_V", "W_O")}
PARTS["all"] = PARTS["qk"] + PARTS["ov"]


def comparable(a: Any, b: Any, what: str) -> tuple[Any, Any]:
    """The two without hooks, if they have one shape. It warns if they began from different weights."""
    a, b = (any_model.without_hooks(model, what, stacklevel=5) for model in (a, b))
    if _shape(a) != _shape(b):
        raise ValueError(f"{what} needs two models of one shape, and these are {_shape(a)} and {_shape(b)}.")
    inits = [identity_of(model).init for model in (a, b)]
    if None not in inits and inits[0] != inits[1]:
        warnings.warn(
            f"these twins began from different initial weights ({inits[0]} and {inits[1]}), so their heads do not "
            "correspond, and neither do their neurons or units. Compare twins that share an init seed.",
            stacklevel=3,
        )
    return a, b


def _shape(model: Model) -> str:
    cfg = model.cfg
    layers = checks.count(cfg.n_layers, "layer")
    if isinstance(model, HookedLSTM):
        return f"an LSTM of {layers} of {model.cfg.hidden} (width {cfg.d_model}, readout {model.cfg.readout})"
    folded = ", LayerNorm folded" if model.cfg.normalization_type == "LNPre" else ""
    return f"a transformer of {layers} of {checks.count(model.cfg.n_heads, 'head')} (width {cfg.d_model}{folded})"


def interpolate(a: AnyModel, b: AnyModel, share: float = 0.5) -> AnyModel:
    """A model whose weights lie on the straight line between those of two others.

    Args:
        a: A transformer or an LSTM.
        b: Another of the same shape.
        share: How far toward `b`: 0 gives `a`, and 1 gives `b`.

    Returns:
        A new model without hooks.
    """
    return between(*comparable(a, b, "interpolate"), checks.real("the share", share, 0, 1))


@torch.no_grad()
def between(a: Any, b: Any, share: float) -> Any:
    if isinstance(a, HookedLSTM) and [each.tolist() for each in a.buffers()] != [each.tolist() for each in b.buffers()]:
        raise ValueError("these LSTMs have different units ablated. Interpolate first, and then ablate.")
    result = any_model.clone(a)
    for name, weight in result.named_parameters():
        weight.lerp_(b.get_parameter(name).to(weight), share)
    return identity.named(result, f"the model {share:g} of the way from {name_of(a)} to {name_of(b)}")


@torch.no_grad()
def transplant(
    host: HookedTransformer,
    donor: HookedTransformer,
    head: Heads | None = None,
    part: str = "all",
    *,
    mlp: int | str | Iterable[int] | None = None,
) -> HookedTransformer:
    """A copy of one twin, with some heads or MLPs taken from another. LayerNorms and embeddings stay the host's.

    Args:
        host: A transformer.
        donor: Another of the same shape.
        head: The heads to take, written as for `ablate`.
        part: `"qk"` takes only where a head looks, `"ov"` only what it writes, and `"all"` both.
        mlp: A layer, a list of layers, or `"all"`.

    Returns:
        A new model without hooks.
    """
    host, donor = comparable(any_model.transformer_only(host, "transplant"), donor, "transplant")
    checks.one_of("the part", part, PARTS)
    if head is None and (mlp is None or part != "all"):
        raise ValueError("say what to transplant: head=(layer, head), with a `part` if you like, or mlp=layer.")
    result, taken = any_model.clone(host), []
    for layer, index in [] if head is None else heads_in(host, head):
        for name in (f"blocks.{layer}.attn.{weight}" for weight in PARTS[part]):
            result.get_parameter(name)[index].copy_(donor.get_parameter(name)[index])
        taken.append(head_name(layer, index) if part == "all" else f"{head_name(layer, index)}'s {part.upper()}")
    for layer in [] if mlp is None else mlps_in(host, mlp):
        result.blocks[layer].mlp.load_state_dict(donor.blocks[layer].mlp.state_dict())
        taken.append(mlp_name(layer))
    return identity.named(result, f"{name_of(host)} with {checks.listing(taken, 4)} from {name_of(donor)}")
