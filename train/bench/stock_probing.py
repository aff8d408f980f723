"""The analyses as one writes them with stock TransformerLens, with like lengths batched and the padding trimmed."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from transformer_lens import HookedTransformer

from dyckinterp.interventions.graph import graph_of
from dyckinterp.language.pairs import Pairs
from dyckinterp.language.splits import Splits
from dyckinterp.language.tokens import END, Tokens
from dyckinterp.models.inference import batches
from dyckinterp.models.padding import left_as_computed
from train.bench.stock_edges import StockEdges


@torch.no_grad()
@left_as_computed()
def logits(model: HookedTransformer, tokens: Tokens, hooks: Sequence[Any] = ()) -> Float[Tensor, "string logit"]:
    return torch.cat(
        [model.run_with_hooks(batch, fwd_hooks=list(hooks))[batch == END] for _, batch in batches(model, tokens)]
    )


def head_effects(model: HookedTransformer, data: Splits) -> None:
    """Three ablations of each head, on both test sets. The means are taken as known."""

    def replace(value: Tensor, hook: Any, head: int) -> None:
        value[:, :, head] = 0

    for test in (data.id_test, data.ood_test):
        logits(model, test.tokens)
        for layer in range(model.cfg.n_layers):
            for head in range(model.cfg.n_heads):
                for part in "zzq":
                    logits(model, test.tokens, [(f"blocks.{layer}.attn.hook_{part}", partial(replace, head=head))])


def edges(model: HookedTransformer, pairs: Pairs) -> None:
    stock = StockEdges(model, pairs.corrupt, pairs.clean)
    for edge in graph_of(model.cfg.n_layers, model.cfg.n_heads).edges:
        stock.patched([edge])
