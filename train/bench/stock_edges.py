"""Edge patching through stock TransformerLens hooks: the benchmark's baseline, and the tests' oracle."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from transformer_lens import HookedTransformer

from dyckinterp.language.datasets import Dataset
from dyckinterp.language.tokens import END
from dyckinterp.models.any_model import clone
from dyckinterp.models.padding import left_as_computed

Edges = Iterable[tuple[str, str]]
Outputs = dict[str, Float[Tensor, "string pos d_model"]]  # by source


class StockEdges:
    """Runs the `base` strings, with some edges carrying their source's output on the `donor` strings."""

    def __init__(self, model: HookedTransformer, base: Dataset, donor: Dataset) -> None:
        self.model = clone(model)
        self.model.set_use_attn_result(True)
        self.model.set_use_split_qkv_input(True)
        self.model.cfg.use_hook_mlp_in = not model.cfg.attn_only
        width = 2 + max(map(len, base.strings))
        self.tokens, donor_tokens = (torch.tensor(side.tokens[:, :width]).long() for side in (base, donor))
        self.donor = self._run(donor_tokens, [])[1]

    def patched(self, edges: Edges) -> float:
        """The mean logit difference."""
        logits = self._run(self.tokens, edges)[0][self.tokens == END]
        return float((logits[:, 1] - logits[:, 0]).mean())

    def outputs(self, edges: Edges) -> Outputs:
        return self._run(self.tokens, edges)[1]

    @torch.no_grad()
    @left_as_computed()
    def _run(self, tokens: Tensor, edges: Edges) -> tuple[Tensor, Outputs]:
        outputs: Outputs = {}

        def keep(value: Tensor, hook: Any) -> None:
            if hook.name.endswith("hook_result"):
                outputs.update({f"L{hook.layer()}H{head}": each for head, each in enumerate(value.unbind(2))})
            else:
                outputs["embed" if hook.name.endswith("resid_pre") else f"L{hook.layer()}MLP"] = value

        def swap(value: Tensor, hook: Any, index: tuple[Any, ...], sources: list[str]) -> Tensor:
            value = value.clone()
            for source in sources:
                value[index] += self.donor[source] - outputs[source]
            return value

        sources_of = defaultdict(list)
        for source, target in edges:
            sources_of[target].append(source)
        hooks: list[Any] = [(lambda name: name.endswith(("0.hook_resid_pre", "hook_result", "hook_mlp_out")), keep)]
        for target, sources in sources_of.items():
            name, index = self._place(target)
            hooks.append((name, partial(swap, index=index, sources=sources)))
        return self.model.run_with_hooks(tokens, fwd_hooks=hooks), outputs

    def _place(self, target: str) -> tuple[str, tuple[Any, ...]]:
        if head := re.fullmatch(r"L(\d+)H(\d+)\.(.)", target):
            return f"blocks.{head[1]}.hook_{head[3]}_input", (..., int(head[2]), slice(None))
        if mlp := re.fullmatch(r"L(\d+)MLP", target):
            return f"blocks.{mlp[1]}.hook_mlp_in", (...,)
        return f"blocks.{self.model.cfg.n_layers - 1}.hook_resid_post", (...,)
