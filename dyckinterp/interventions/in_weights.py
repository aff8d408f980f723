"""Makes edits in a transformer's weights. The kernel can then score them, and `ablate` can return a model."""

from collections.abc import Iterable, Sequence

import torch

from dyckinterp.interventions.edits import Edit, HeadOutput, Means, MlpOutput, Neuron
from dyckinterp.models.inference import Tensors


@torch.no_grad()
def edit_weights(weights: Tensors, edits: Iterable[Edit], means: Means) -> None:
    """In place. Each edit must be `is_in_weights`."""
    for edit in edits:
        site, to_mean = edit.site, edit.replacement == "mean"
        assert isinstance(site, HeadOutput | MlpOutput | Neuron)
        attention, mlp = f"blocks.{site.layer}.attn", f"blocks.{site.layer}.mlp"
        if isinstance(site, HeadOutput) and edit.replacement == "uniform":
            weights[f"{attention}.W_Q"][site.head] = weights[f"{attention}.b_Q"][site.head] = 0
        elif isinstance(site, HeadOutput) and (f"{attention}.W_V" not in weights or f"{attention}.sinks" in weights):
            # Its values are shared, or a sink takes some of its attention. So the constant goes into the layer's bias.
            to_stream = weights[f"{attention}.W_O"][site.head]
            if to_mean:
                weights[f"{attention}.b_O"] += means[f"{attention}.hook_z"][site.head] @ to_stream
            to_stream.zero_()
        elif isinstance(site, HeadOutput):
            # A constant value makes a head's output constant, since its attention sums to 1.
            weights[f"{attention}.W_V"][site.head] = 0
            weights[f"{attention}.b_V"][site.head] = means[f"{attention}.hook_z"][site.head] if to_mean else 0
        elif isinstance(site, MlpOutput):
            weights[f"{mlp}.W_out"].zero_()
            weights[f"{mlp}.b_out"][:] = means[f"blocks.{site.layer}.hook_mlp_out"] if to_mean else 0
        else:
            if to_mean:
                weights[f"{mlp}.b_out"] += means[f"{mlp}.hook_post"][site.index] * weights[f"{mlp}.W_out"][site.index]
            weights[f"{mlp}.W_out"][site.index] = 0


def edited(weights: Tensors, edits: Iterable[Edit], means: Means) -> Tensors:
    result = {name: tensor.clone() for name, tensor in weights.items()}
    edit_weights(result, edits, means)
    return result


def by_layer(edits: Sequence[Edit], layers: int) -> list[list[str]]:
    """A key that sorts runs with the same edits in their first layers next to each other."""
    return [sorted(str(edit) for edit in edits if vars(edit.site)["layer"] == layer) for layer in range(layers)]
