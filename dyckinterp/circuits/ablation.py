"""Knocking out heads, MLPs, neurons and LSTM units by editing a copy's weights."""

import warnings
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import torch

from dyckinterp import checks
from dyckinterp.circuits.lesions import METHODS, NOT_IN_WEIGHTS
from dyckinterp.errors import BadValue
from dyckinterp.interventions.edits import Edit, HeadOutput, Means, MlpOutput, Neuron, Site, Unit, place_of
from dyckinterp.interventions.graph import head_name, mlp_name
from dyckinterp.interventions.in_weights import edit_weights
from dyckinterp.interventions.runner import Runner, means_of
from dyckinterp.interventions.sites import Heads, heads_in, mlps_in, neurons_in, units_in
from dyckinterp.language.answers import NO_ANSWER
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import Data, as_dataset
from dyckinterp.language.splits import Splits
from dyckinterp.models import any_model, naming
from dyckinterp.models.examination import AnyModel, Examined, HookedLSTM, examine, sample_of
from dyckinterp.models.inference import accuracy, logits_of

Method = Literal["mean", "zero", "uniform"]
NOTABLE_LOSS = 0.01  # of ID accuracy
_DONE = {"mean": "mean-ablated", "zero": "zeroed", "uniform": "made uniform"}


class _Default(str):
    """Equal to the text that it holds, and yet told apart from that text when a caller names it."""


_MEAN: Any = _Default("mean")


def ablate(
    model: AnyModel,
    head: Heads | None = None,
    method: Method = _MEAN,
    data: Data = None,
    *,
    mlp: int | str | Iterable[int] | None = None,
    unit: Heads | None = None,
    neuron: Heads | None = None,
) -> AnyModel:
    """Return a copy of `model` with some heads, MLPs, neurons or LSTM units knocked out.

    - `"mean"` replaces the output, at every position, with its mean on the model as given: at END in a transformer's
      last layer, otherwise over real tokens. Use it to ask whether a component's *information* is needed.
    - `"uniform"` flattens a head's attention. That removes where it looks and keeps its counting, so use it for
      FIRST-SYMBOL and for hierarchy. It cannot reveal a counting head.
    - `"zero"` removes the output, its constant part too. That can break a model for no interesting reason.

    Always read OOD accuracy beside ID accuracy: a broken model that says False to everything looks NESTED.

    Args:
        head: `(layer, head)`, `"0.1"`, `"L0H1"`, a list of those, `"all"`, or a bare int when there is one layer.
        method: One of those three. If you name none, and the mean costs ID accuracy that zeroing does not, there is a
            warning.
        data: The strings to take means over. The default is the twin's ID test set.
        mlp: A layer, a list of layers, or `"all"`.
        unit: An LSTM's hidden units, written like heads.
        neuron: An MLP's neurons, written like heads.

    Returns:
        An ordinary model, which keeps the changes that you made to `model`. A weight that is tied, pruned or gone
        cannot be edited, and is refused. So is a model with hooks: ablate first, and then attach them to the result.
    """
    model = any_model.tied(model, data)
    if isinstance(method, str) and method in NOT_IN_WEIGHTS:
        raise BadValue(f"no change of weights makes {method!r}. Use head_effects(model, methods={method!r}).")
    checks.one_of("the method", method, METHODS)
    examine(model).require_no_hooks("ablate edits the weights of a copy, which would not have your hooks")
    sites = _sites(model, method, head, mlp, unit, neuron)
    means = means_of(model, any_model.strings_for(model, data).tokens) if method == "mean" else {}
    result = _ablated(model, sites, method, means)
    if method is _MEAN:
        _warn_if_only_the_mean_harms(model, result, sites, data)
    return result


def _sites(model: Any, method: str, head: Any, mlp: Any, unit: Any, neuron: Any) -> list[Site]:
    if isinstance(model, HookedLSTM):
        if head is not None or mlp is not None or neuron is not None or unit is None or method == "uniform":
            raise BadValue(
                "an LSTM has no heads, MLPs or attention. Ablate its hidden units instead, with "
                f"unit=(layer, unit), from (0, 0) to {model.cfg.n_layers - 1, (model.cfg.hidden or 0) - 1}, "
                "and method='mean' or 'zero'. localize(model) names the ones that count."
            )
        return [Unit(*each) for each in units_in(model, unit)]
    if unit is not None or (head is None and mlp is None and neuron is None):
        raise BadValue(
            "say what to ablate in this transformer: head=(layer, head), mlp=layer, or neuron=(layer, index). "
            "Units are an LSTM's."
        )
    in_mlps: list[Site] = [] if neuron is None else [Neuron(*each) for each in neurons_in(model, neuron)]
    in_mlps += [] if mlp is None else [MlpOutput(layer) for layer in mlps_in(model, mlp)]
    if in_mlps and method == "uniform":
        raise BadValue("an MLP has no attention to make uniform: use method='mean' or 'zero' for it.")
    if mlp is not None and method == "mean":
        any_model.require_no_post_norm(model, "no edit of the weights makes an MLP write its mean")
    if method == "uniform" and (model.cfg.positional_embedding_type == "alibi" or model.cfg.use_attention_sinks):
        setting = "use_attention_sinks is on" if model.cfg.use_attention_sinks else "positional_embedding_type is alibi"
        raise BadValue(
            f"no edit of a head's queries makes its attention uniform in this model, since cfg.{setting}. "
            "head_effects(model, methods='uniform') uses hooks instead."
        )
    return in_mlps if head is None else [*(HeadOutput(*each) for each in heads_in(model, head)), *in_mlps]


def _ablated(model: Any, sites: list[Site], method: Method, means: Means) -> Any:
    examined, edits = examine(model), [Edit(site, method) for site in sites]
    examined.require_firing(place_of(edit)[0] for edit in edits)
    result = any_model.clone(model)
    for site in sites:
        if isinstance(site, Unit):
            value = means[f"blocks.{site.layer}.hook_hidden"][site.index] if method == "mean" else 0
            result.hold(site.layer, site.index, float(value))
        else:
            edit_weights(any_model.OwnWeights(result), [Edit(site, method)], means)
    if examined.changes:
        _require_the_effect_of_hooks(result, model, examined, edits, means)
    if not sites:
        return result
    what = checks.listing(map(_spelled, sites), 4)
    return naming.named(result, f"{naming.name_of(model)} with {what} {_DONE[method]}")


def _require_the_effect_of_hooks(ablated: Any, model: Any, examined: Examined, edits: list[Edit], means: Means) -> None:
    """A changed twin may use its weights in another way, so that editing them is not the ablation that was meant."""
    sample = sample_of(model)
    meant = Runner(model, sample, means=lambda: means).logits(edits)
    rounding = max(1e-4, 8 * torch.finfo(next(model.parameters()).dtype).eps) * (1 + abs(meant).max())
    if not np.allclose(logits_of(ablated, sample), meant, rtol=0, atol=rounding):
        raise examined.refusal(
            "no edit of the weights makes this ablation here. head_effects and patch use hooks instead"
        )


def _spelled(site: Any) -> str:
    if isinstance(site, MlpOutput):
        return mlp_name(site.layer)
    if isinstance(site, HeadOutput):
        return head_name(site.layer, site.head)
    return f"L{site.layer}{'U' if isinstance(site, Unit) else 'N'}{site.index}"


def _id_test(model: Any, data: Data) -> Dataset:
    try:
        return as_dataset(any_model.data_for(model, data if isinstance(data, Splits) else None))
    except FileNotFoundError:  # the twin's own data is missing, so the caller's must serve
        return as_dataset(data, task=any_model.task_of(model))


def _warn_if_only_the_mean_harms(intact: Any, at_mean: Any, sites: list[Site], data: Data) -> None:
    test = _id_test(intact, data)
    if not test.has_labels or not len(test := test[test.outputs[:, 0] != NO_ANSWER]):
        return
    before, after = accuracy(intact, test), accuracy(at_mean, test)
    if before - after <= NOTABLE_LOSS:
        return
    zeroed = accuracy(_ablated(intact, sites, "zero", {}), test)
    if before - zeroed <= NOTABLE_LOSS and zeroed - after > NOTABLE_LOSS:
        warnings.warn(
            f"mean ablation, the default, takes ID accuracy from {before:.3f} to {after:.3f} here, but zeroing leaves "
            f"{zeroed:.3f}. So the twin can do without what you ablated, and it is harmed by the constant that takes "
            "its place. Use method='zero' to remove it, or method='uniform' to remove where a head looks. "
            "Naming method='mean' ends this warning.",
            stacklevel=3,
        )
