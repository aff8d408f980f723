"""TransformerLens's ActivationCache, made right for a model whose LayerNorms are not folded.

TransformerLens centres and scales a stack of components, and takes LayerNorm's gain to be 1. This applies the gain too.
LayerNorm's bias belongs to no component, so it is added only where the whole LayerNorm is run again.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from jaxtyping import Float
from torch import Tensor
from transformer_lens import ActivationCache


def _projecting_with_gain(method: Callable[..., Any]) -> Callable[..., Any]:
    """For the methods that project before they normalise, to save memory. There the gain goes into the directions."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def with_gain(cache: "GainCache", *args: Any, **kwargs: Any) -> Any:
        _, *named = signature.bind(cache, *args, **kwargs).arguments.items()
        given = dict(named)
        directions, layer = given.get("project_output_onto"), given.get("layer")
        if directions is None or not given.get("apply_ln"):
            return method(cache, **given)
        reader = cache._layer_norm(layer, given.get("mlp_input", False))
        stock = ActivationCache(dict(cache.cache_dict), cache.model, cache.has_batch_dim)
        if reader.endswith("ln2"):  # TransformerLens would divide the neurons by the scale of ln1
            stock.cache_dict[f"blocks.{layer}.ln1.hook_scale"] = cache[f"{reader}.hook_scale"]
        gain = cache._gain(reader).to(directions)
        given["project_output_onto"] = directions * (gain if directions.ndim == 1 else gain[:, None])
        return method(stock, **given)

    return with_gain


class GainCache(ActivationCache):
    """An ActivationCache whose `apply_ln_to_stack`, `logit_attrs` and `apply_ln=True` include LayerNorm's gain."""

    def _layer_norm(self, layer: int | None, mlp_input: bool) -> str:
        if layer in (None, -1, self.model.cfg.n_layers):
            return "ln_final"
        return f"blocks.{layer}.ln{2 if mlp_input else 1}"

    def _gain(self, layer_norm: str) -> Float[Tensor, " d_model"]:
        gain = getattr(self.model.get_submodule(layer_norm), "w", None)
        return self.model.W_U.new_ones(self.model.cfg.d_model) if gain is None else gain.detach()

    def apply_ln_to_stack(
        self,
        residual_stack: Tensor,
        layer: int | None = None,
        mlp_input: bool = False,
        pos_slice: Any = None,
        batch_slice: Any = None,
        has_batch_dim: bool = True,
        recompute_ln: bool = False,
    ) -> Tensor:
        """As TransformerLens's, with the gain. A whole stack then sums to LayerNorm's output, less its bias."""
        scaled = super().apply_ln_to_stack(
            residual_stack, layer, mlp_input, pos_slice, batch_slice, has_batch_dim, recompute_ln
        )
        reader = self._layer_norm(layer, mlp_input)
        if recompute_ln and reader == "ln_final":  # that module itself has been run
            return scaled
        return scaled * self._gain(reader).to(scaled)

    def apply_slice_to_batch_dim(self, batch_slice: Any) -> "GainCache":
        sliced = super().apply_slice_to_batch_dim(batch_slice)
        return GainCache(sliced.cache_dict, self.model, sliced.has_batch_dim)

    get_full_resid_decomposition = _projecting_with_gain(ActivationCache.get_full_resid_decomposition)
    stack_neuron_results = _projecting_with_gain(ActivationCache.stack_neuron_results)
