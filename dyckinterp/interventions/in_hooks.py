"""Makes edits with hooks in the model's own forward pass: for an LSTM, a changed twin, a subspace or a pattern."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from dyckinterp.interventions.edits import Edit, Means, Subspace, chosen_places, place_of
from dyckinterp.models import any_model
from dyckinterp.models.examination import HookedLSTM, Model
from dyckinterp.models.inference import Hook


def logits(
    model: Model,
    tokens: Int[Tensor, "batch pos"],
    edits: Sequence[Edit],
    donor: dict[str, Tensor],
    means: Means,
    later_hooks: Sequence[Hook] = (),
) -> Float[Tensor, "batch answer"]:
    """`donor` has the other strings' activations, by hook name. Gradients flow through this."""
    hooks = [(place_of(edit)[0], _hook(model, edit, tokens, donor, means)) for edit in edits]
    with model.hooks([*hooks, *later_hooks]):
        return any_model.answer_logits(model, tokens)


def _hook(model: Model, edit: Edit, tokens: Tensor, donor: dict[str, Tensor], means: Means) -> Callable[..., Tensor]:
    name, index = place_of(edit)
    by_step = isinstance(model, HookedLSTM)
    places = None if edit.positions is None else chosen_places(tokens, edit.positions)

    def fix_pattern(value: Float[Tensor, "batch head query key"], hook: Any) -> Tensor:
        changed, width = value.clone(), tokens.shape[1]
        changed[:, *index] = means[name][*index, :width, :width]
        return changed

    def flatten(pattern: Float[Tensor, "batch head query key"], hook: Any) -> Tensor:
        """It edits the pattern, since a user's hook there would undo an edit of the scores."""
        changed, visible = pattern.clone(), torch.ones_like(pattern[0, 0]).tril()
        cfg: Any = model.cfg
        if cfg.use_local_attn and cfg.attn_types[hook.layer()] == "local":
            visible = visible.triu(1 - cfg.window_size)
        flat = visible / visible.sum(1, keepdim=True)
        changed[:, *index] = flat if places is None else torch.where(places[:, :, None], flat, pattern[:, *index])
        return changed

    def change(value: Tensor, hook: Any) -> Tensor:
        now = hook.ctx["position"] if by_step else slice(None)  # an LSTM's hooks see one position at a time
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
