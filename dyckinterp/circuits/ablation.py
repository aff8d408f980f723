"""Knocking out heads, MLPs and LSTM units by editing a copy's weights."""

from collections.abc import Iterable
from typing import Literal, TypeVar, cast

import torch
from torch import Tensor

from dyckinterp import checks
from dyckinterp.circuits.sites import Heads, heads_in, mlps_in, units_in
from dyckinterp.language.datasets import Data, Dataset, as_dataset
from dyckinterp.language.tokens import END, PAD
from dyckinterp.models import any_model
from dyckinterp.models.any_model import Model
from dyckinterp.models.caching import activations
from dyckinterp.models.lstm import HookedLSTM
from dyckinterp.models.transformer import HookedTransformer
from dyckinterp.twins.config import Head

METHODS = ("mean", "zero", "uniform")
Method = Literal["mean", "zero", "uniform"]
Means = dict[str, Tensor]
AnyModel = TypeVar("AnyModel", HookedTransformer, HookedLSTM)


def ablate(
    model: AnyModel,
    head: Heads | None = None,
    method: Method = "mean",
    data: Data = None,
    *,
    mlp: int | str | Iterable[int] | None = None,
    unit: Heads | None = None,
) -> AnyModel:
    """Return a copy of `model` with the given heads, MLPs (by layer) or LSTM units knocked out.

    `head` is `(layer, head)`, `"0.1"`, `"L0H1"`, a list of those, `"all"`, or a bare int when there is
    one layer. `unit` is written likewise. The copy is an ordinary model without hooks, even yours.

    - `"mean"` replaces the output, at every position, with its mean on the model as given, over `data`
      (by default the ID test set): at END in a transformer's last layer, otherwise over real tokens.
      Use it to ask whether a component's *information* is needed, as in counting.
    - `"uniform"` flattens a head's attention. That removes where it looks and keeps its counting, so
      use it for FIRST-SYMBOL and for hierarchy. It cannot reveal a counting head.
    - `"zero"` removes the output, its constant part too. That can break a model for no interesting
      reason, so use it only as a comparison.

    Always read OOD accuracy beside ID accuracy: a broken model that says False to all looks NESTED.
    """
    checks.one_of("the method", method, METHODS)
    result = any_model.clone(model)
    if isinstance(result, HookedLSTM):
        if head is not None or mlp is not None or unit is None or method == "uniform":
            raise ValueError(
                "an LSTM has no heads, MLPs or attention. Ablate its hidden units instead, with "
                f"unit=(layer, unit), from (0, 0) to {result.cfg.n_layers - 1, result.lstm.hidden_size - 1}, "
                "and method='mean' or 'zero'. localize(model) names the ones that count."
            )
        units = units_in(result, unit)
        hold_units(result, units, mean_outputs(result, as_dataset(data)) if method == "mean" else None)
        return cast(AnyModel, result)

    if unit is not None or (head is None and mlp is None):
        raise ValueError(
            "say what to ablate in this transformer: head=(layer, head), or mlp=layer. Units are an LSTM's."
        )
    heads = [] if head is None else heads_in(result, head)
    mlps = [] if mlp is None else mlps_in(result, mlp)
    if mlps and method == "uniform":
        raise ValueError("an MLP has no attention to make uniform: use method='mean' or 'zero' for it.")
    means = mean_outputs(result, as_dataset(data)) if method == "mean" else None
    edit_heads(result, heads, method, means)
    with torch.no_grad():
        for layer in mlps:
            result.blocks[layer].mlp.W_out.zero_()
            result.blocks[layer].mlp.b_out[:] = means[f"blocks.{layer}.hook_mlp_out"] if means else 0
    return result


def mean_outputs(model: Model, data: Dataset) -> Means:
    """The mean output of every head and MLP, or of every LSTM unit, by hook name."""
    endings = ("hook_hidden",) if isinstance(model, HookedLSTM) else ("hook_z", "hook_mlp_out")
    names = [name for name in model.hook_dict if name.endswith(endings)]
    totals, counts = dict.fromkeys(names, torch.zeros((), dtype=torch.float64)), dict.fromkeys(names, 0)
    for _, tokens, values in activations(model, data.tokens, names):
        for name in names:
            # Only END's output of a transformer's last layer reaches the answer.
            only_end = isinstance(model, HookedTransformer) and name.startswith(f"blocks.{model.cfg.n_layers - 1}.")
            counted = values[name][tokens == END if only_end else tokens != PAD]
            totals[name] = totals[name] + counted.cpu().double().sum(0)
            counts[name] += len(counted)
    return {name: (totals[name] / counts[name]).to(next(model.parameters())) for name in names}


@torch.no_grad()
def edit_heads(model: HookedTransformer, heads: Iterable[Head], method: str, means: Means | None) -> None:
    """In place. A constant value makes a head's output constant, since its attention sums to 1."""
    for layer, head in heads:
        attention = model.blocks[layer].attn
        if method == "uniform":
            attention.W_Q[head] = attention.b_Q[head] = 0
        else:
            attention.W_V[head] = 0
            attention.b_V[head] = means[f"blocks.{layer}.attn.hook_z"][head] if means and method == "mean" else 0


def hold_units(model: HookedLSTM, units: Iterable[Head], means: Means | None) -> None:
    for layer, unit in units:
        model.hold(layer, unit, float(means[f"blocks.{layer}.hook_hidden"][unit]) if means else 0)
