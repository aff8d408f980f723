"""Models that are made from two twins: a point on the line between them, or one with a part of the other."""

import warnings
from collections.abc import Iterable
from typing import Any, TypeVar

import torch

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.interventions.graph import head_name, mlp_name
from dyckinterp.interventions.sites import Heads, heads_in, mlps_in
from dyckinterp.models import any_model, naming
from dyckinterp.models.examination import Model, examine
from dyckinterp.models.lstm import HookedLSTM
from dyckinterp.models.naming import name_of, origin_of
from dyckinterp.models.structure import is_within
from dyckinterp.models.transformer import HookedTransformer

AnyModel = TypeVar("AnyModel", HookedTransformer, HookedLSTM)
PARTS = {"qk": ("W_Q", "b_Q", "W_K", "b_K"), "ov": ("W_V", "b_V", "W_O")}
PARTS["all"] = PARTS["qk"] + PARTS["ov"]
MLP_WEIGHTS = ("W_in", "b_in", "W_out", "b_out")


def require_comparable(a: Any, b: Any, what: str) -> None:
    """They must have one task and one shape. It warns if they began from different weights."""
    a, b = any_model.checked(a), any_model.checked(b)
    any_model.task_of(a).require_same(any_model.task_of(b), "the second model is")
    if _shape(a) != _shape(b):
        raise BadValue(f"{what} needs two models of one shape, and these are {_shape(a)} and {_shape(b)}.")
    inits = [origin_of(model).init for model in (a, b)]
    if None not in inits and inits[0] != inits[1]:
        warnings.warn(
            f"these twins began from different initial weights ({inits[0]} and {inits[1]}), so their heads do not "
            "correspond, and neither do their neurons or units. Compare twins that share an init seed.",
            stacklevel=3,
        )


def _shape(model: Model) -> str:
    cfg = model.cfg
    layers = checks.count(cfg.n_layers, "layer")
    if isinstance(model, HookedLSTM):
        return f"an LSTM of {layers} of {model.cfg.hidden} (width {cfg.d_model}, readout {model.cfg.readout})"
    folded = ", LayerNorm folded" if model.cfg.normalization_type == "LNPre" else ""
    details = f"width {cfg.d_model}{folded}"
    if model.cfg.attn_only:
        details += ", attention-only"
    if model.cfg.positional_embedding_type == "rotary":
        details += ", rotary positions"
    return f"a transformer of {layers} of {checks.count(model.cfg.n_heads, 'head')} ({details})"


def interpolate(a: AnyModel, b: AnyModel, share: float = 0.5) -> AnyModel:
    """A model whose weights lie on the straight line between those of two others.

    Args:
        a: A transformer or an LSTM.
        b: Another of the same shape.
        share: How far toward `b`: 0 gives `a`, and 1 gives `b`.

    Returns:
        A new model, which keeps any change that `a` and `b` share. A model with hooks is refused.
    """
    require_comparable(a, b, "interpolate")
    return between(a, b, checks.real("the share", share, 0, 1))


@torch.no_grad()
def between(a: Any, b: Any, share: float) -> Any:
    for model in (a, b):
        examine(model).require_no_hooks("only weights can be interpolated")
    if share in (0, 1):
        result = any_model.clone(b if share else a)
    else:
        _require_the_same_changes(a, b)
        result = any_model.clone(a)
        for name, weight in result.named_parameters():
            weight.lerp_(b.get_parameter(name).to(weight), share)
    return naming.named(result, f"the model {share:g} of the way from {name_of(a)} to {name_of(b)}")


def _require_the_same_changes(a: Model, b: Model) -> None:
    if isinstance(a, HookedLSTM) and [each.tolist() for each in a.blocks.buffers()] != [
        each.tolist() for each in b.blocks.buffers()
    ]:
        raise BadValue("these LSTMs have different units ablated. Interpolate first, and then ablate.")
    for one, other in ((a, b), (b, a)):
        if unshared := _changes_only_in(one, other):
            raise examine(one).refusal(
                "only weights can be interpolated, so the two models must be changed alike or not at all. "
                f"{name_of(one)} has a change that the other lacks",
                unshared,
            )


def _changes_only_in(one: Model, other: Model) -> list[str]:
    theirs = examine(other).changes
    return [place for place, change in examine(one).changes.items() if change != theirs.get(place)]


def _require_only_weights(donor: Model, host: Model, module: str) -> None:
    """A part must not leave behind a change that makes it do what it does in the donor."""
    bearing = [
        place
        for place in _changes_only_in(donor, host)
        if is_within(place, module) or is_within(module, place) or is_within(place, "cfg")
    ]
    if bearing:
        raise examine(donor).refusal(
            f"only weights can be transplanted, and the donor's {module} has a change that the host's lacks", bearing
        )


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
        donor: Another of the same shape. A part that has a change in it, which the host's lacks, is refused.
        head: The heads to take, written as for `ablate`.
        part: `"qk"` takes only where a head looks, `"ov"` only what it writes, and `"all"` both.
        mlp: A layer, a list of layers, or `"all"`.

    Returns:
        A new model, which keeps any change that you made to the host. A model with hooks is refused.
    """
    require_comparable(any_model.transformer_only(host, "transplant"), donor, "transplant")
    examine(donor).require_no_hooks("only weights can be transplanted")
    checks.one_of("the part", part, PARTS)
    if head is None and (mlp is None or part != "all"):
        raise BadValue("say what to transplant: head=(layer, head), with a `part` if you like, or mlp=layer.")
    result, taken = any_model.clone(host), []
    ours, theirs = any_model.OwnWeights(result), any_model.OwnWeights(donor)
    for layer, index in [] if head is None else heads_in(host, head):
        _require_only_weights(donor, host, f"blocks.{layer}.attn")
        for name in (f"blocks.{layer}.attn.{weight}" for weight in PARTS[part]):
            ours[name][index].copy_(theirs[name][index])
        taken.append(head_name(layer, index) if part == "all" else f"{head_name(layer, index)}'s {part.upper()}")
    for layer in [] if mlp is None else mlps_in(host, mlp):
        module = f"blocks.{layer}.mlp"
        _require_only_weights(donor, host, module)
        names = [name for name, _ in host.named_parameters(remove_duplicate=False) if is_within(name, module)]
        for name in dict.fromkeys([*(f"{module}.{weight}" for weight in MLP_WEIGHTS), *names]):
            ours[name].copy_(theirs[name])
        taken.append(mlp_name(layer))
    return naming.named(result, f"{name_of(host)} with {checks.listing(taken, 4)} from {name_of(donor)}")
