"""What an intervention is: a site, what replaces its value, and at which positions."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from dyckinterp.interventions.graph import Edge
from dyckinterp.language.tokens import END, PAD

# `donor` is the value on another string. `intact` is the value on this string without any edit, which shields an edge.
# `uniform` and `mean_attention` replace a head's attention pattern, and not its output.
Replacement = Literal["donor", "mean", "zero", "uniform", "mean_attention", "intact"]
Positions = tuple[int, ...] | None  # None is all of them
Means = dict[str, Tensor]  # by hook name
_ALL = slice(None)


@dataclass(frozen=True)
class HeadOutput:
    layer: int
    head: int


@dataclass(frozen=True)
class MlpOutput:
    layer: int


@dataclass(frozen=True)
class Neuron:
    layer: int
    index: int


@dataclass(frozen=True)
class Residual:
    """The stream before a layer."""

    layer: int


@dataclass(frozen=True)
class Unit:
    """One element of an LSTM's hidden state."""

    layer: int
    index: int


@dataclass(frozen=True, eq=False)
class Subspace:
    """The part of a hook point's activation that lies along some orthonormal directions."""

    hook: str
    basis: Float[Tensor, "feature rank"]


Site = Edge | HeadOutput | MlpOutput | Neuron | Residual | Unit | Subspace


@dataclass(frozen=True)
class Edit:
    site: Site
    replacement: Replacement
    positions: Positions = None

    @property
    def is_in_weights(self) -> bool:
        """Whether changing a transformer's weights has the same effect."""
        constant = self.replacement in ("mean", "zero", "uniform")
        return constant and self.positions is None and isinstance(self.site, HeadOutput | MlpOutput | Neuron)

    @property
    def needs_hooks(self) -> bool:
        """Whether only a hook in the model's own forward pass can make it."""
        return isinstance(self.site, Subspace) or self.replacement == "mean_attention"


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


def chosen_places(tokens: Int[Tensor, "string pos"], positions: tuple[int, ...]) -> Bool[Tensor, "string pos"]:
    """Position 0 is START and 1 the first symbol. END is -1 and never any other number, and -2 the last symbol."""
    index = torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)
    from_back = index - (tokens == END).int().argmax(1, keepdim=True) - 1
    wanted = torch.tensor(positions, device=tokens.device)
    return ((torch.isin(index, wanted) & (tokens != END)) | torch.isin(from_back, wanted[wanted < 0])) & (tokens != PAD)
