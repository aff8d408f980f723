"""Makes edits with hooks in the model's own forward pass: for an LSTM, a subspace, a pattern or a user's hooks."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from dyckinterp.interventions.edits import (
    Edit,
    HeadOutput,
    Means,
    MlpOutput,
    Neuron,
    Residual,
    Subspace,
    Unit,
    chosen_places,
)
from dyckinterp.language.tokens import END, PAD, Tokens
from dyckinterp.models import any_model
from dyckinterp.models.caching import activations, run_with_cache
from dyckinterp.models.examination import Model, examine
from dyckinterp.models.hook_names import in_every_layer
from dyckinterp.models.inference import batches
from dyckinterp.models.lstm import HookedLSTM

_ALL = slice(None)
_ZERO = torch.zeros((), dtype=torch.float64, device="cpu")  # sums are taken there, since not every GPU has float64


def place_of(edit: Edit) -> tuple[str, tuple[Any, ...]]:
    """The hook point, and the site's index within one position's activation."""
    site = edit.site
    if isinstance(site, HeadOutput) and edit.replacement in ("uniform", "mean_attention"):
        return f"blocks.{site.layer}.attn.hook_pattern", (site.head,)
    if isinstance(site, HeadOutput):
        return f"blocks.{site.layer}.attn.hook_z", (site.head, _ALL)
    if isinstance(site, MlpOutput):
        return f"blocks.{site.layer}.hook_mlp_out", (_ALL,)
    if isinstance(site, Neuron):
        return f"blocks.{site.layer}.mlp.hook_post", (site.index,)
    if isinstance(site, Residual):
        return f"blocks.{site.layer}.hook_resid_pre", (_ALL,)
    if isinstance(site, Unit):
        return f"blocks.{site.layer}.hook_hidden", (site.index,)
    assert isinstance(site, Subspace)  # no hook point is an edge
    return site.hook, ()


def logits(
    model: Model, tokens: Int[Tensor, "batch pos"], edits: Sequence[Edit], donor: dict[str, Tensor], means: Means
) -> Float[Tensor, "batch 2"]:
    """`donor` has the other strings' activations, by hook name. Gradients flow through this."""
    hooks = [(place_of(edit)[0], _hook(edit, tokens, donor, means, isinstance(model, HookedLSTM))) for edit in edits]
    with model.hooks(hooks):  # type: ignore[arg-type]
        return any_model.answer_logits(model, tokens)


def _hook(edit: Edit, tokens: Tensor, donor: dict[str, Tensor], means: Means, by_step: bool) -> Callable[..., Tensor]:
    name, index = place_of(edit)
    places = None if edit.positions is None else chosen_places(tokens, edit.positions)

    def fix_pattern(value: Float[Tensor, "batch head query key"], hook: Any) -> Tensor:
        changed, width = value.clone(), tokens.shape[1]
        changed[:, *index] = means[name][*index, :width, :width]
        return changed

    def flatten(pattern: Float[Tensor, "batch head query key"], hook: Any) -> Tensor:
        """It edits the pattern, since a user's hook there would undo an edit of the scores."""
        changed, visible = pattern.clone(), torch.ones_like(pattern[0, 0]).tril()
        flat = visible / visible.sum(1, keepdim=True)
        changed[:, *index] = flat if places is None else torch.where(places[:, :, None], flat, pattern[:, *index])
        return changed

    def change(value: Tensor, hook: Any) -> Tensor:
        now = hook.ctx["position"] if by_step else _ALL  # an LSTM's hooks see one position at a time
        if isinstance(edit.site, Subspace):
            basis = edit.site.basis.to(value)
            difference = (donor[name][:, now] - value).flatten(1 if by_step else 2)
            changed = value + (difference @ basis @ basis.T).view_as(value)
        else:
            changed = value.clone()
            if edit.replacement == "donor":
                changed[..., *index] = donor[name][:, now][..., *index]
            else:
                changed[..., *index] = means[name][index] if edit.replacement == "mean" else 0
        if places is None:
            return changed
        where = places[:, now]
        return torch.where(where.view(*where.shape, *[1] * (value.ndim - where.ndim)), changed, value)

    return {"mean_attention": fix_pattern, "uniform": flatten}.get(edit.replacement, change)


def means_of(model: Model, tokens: Tokens) -> Means:
    """The mean output of every head, MLP and neuron, or of every LSTM unit, that the model still has."""
    is_lstm = isinstance(model, HookedLSTM)
    endings = ("hook_hidden",) if is_lstm else ("hook_z", "hook_mlp_out", "hook_post", "hook_resid_pre")
    names = sorted(name for name in examine(model).firing if name.endswith(endings))
    totals, counts = dict.fromkeys(names, _ZERO), dict.fromkeys(names, 0)
    for _, batch, values in activations(model, tokens, names):
        for name in names:
            # Only END's output of a transformer's last layer reaches the answer.
            in_last_layer = not is_lstm and name.startswith(f"blocks.{model.cfg.n_layers - 1}.")
            counted = values[name][batch == END if in_last_layer and "resid" not in name else batch != PAD]
            totals[name] = totals[name] + counted.cpu().double().sum(0)
            counts[name] += len(counted)
    return {name: (totals[name] / counts[name]).to(next(model.parameters())) for name in names}


def mean_patterns(model: Model, tokens: Tokens) -> Means:
    """Each head's mean attention, by query and key position. As in the follow-up study, queries at PAD count too."""
    names = in_every_layer(model, "attn.hook_pattern")
    totals = dict.fromkeys(names, _ZERO)
    for _, batch in batches(model, tokens, trim=False):
        for name, patterns in run_with_cache(model, batch, names)[1].items():
            totals[name] = totals[name] + patterns.cpu().double().sum(0)
    return {name: (total / len(tokens)).to(next(model.parameters())) for name, total in totals.items()}
