"""What a researcher would write without this package: the baselines that engines and analyses are timed against.

The analyses use stock TransformerLens hooks, with like lengths batched and the padding trimmed.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional
from transformer_lens import HookedTransformer

from dyckinterp.interventions.graph import graph_of
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.pairs import Pairs
from dyckinterp.language.shipped_tasks.brackets.strings import CONTEXT, SYMBOLS
from dyckinterp.language.splits import Splits
from dyckinterp.language.tokens import END, Tokens
from dyckinterp.models.inference import batches
from dyckinterp.models.padding import at_end, left_as_computed
from dyckinterp.models.transformer import lens_config
from dyckinterp.training.engines.next_token import inputs_and_targets
from dyckinterp.twins.config import NEXT_TOKEN, TwinConfig
from train.bench.stock_edges import StockEdges

Step = Callable[[Int[Tensor, " batch"]], None]


class PlainBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x: Float[Tensor, "batch pos width"]) -> Float[Tensor, "batch pos width"]:
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def _stepper(
    logits_of: Callable[[Tensor], Tensor],
    adam: torch.optim.Adam,
    config: TwinConfig,
    train: Dataset,
    device: str = "cpu",
) -> Step:
    """`logits_of` gives all logits where each string is read or, under `next-token`, at every position."""
    is_next_token = config.objective == NEXT_TOKEN
    rows_and_targets = inputs_and_targets(train) if is_next_token else (train.tokens, train.answers)
    tokens, targets = (torch.tensor(each, device=device) for each in rows_and_targets)
    answers = torch.tensor(config.answer_logits, device=device)

    def step(rows: Int[Tensor, " batch"]) -> None:
        adam.zero_grad()
        logits = logits_of(tokens[rows].long())
        logits = logits.flatten(0, 1) if is_next_token else logits[:, answers]
        functional.cross_entropy(logits, targets[rows].flatten().long()).backward()
        adam.step()

    return step


def stock_lens(config: TwinConfig, train: Dataset, device: str = "cpu") -> Step:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        model = HookedTransformer(replace(lens_config(config), init_weights=True, device=device))
    logits_of = model if config.objective == NEXT_TOKEN else lambda tokens: at_end(model(tokens), tokens)
    return _stepper(logits_of, torch.optim.Adam(model.parameters(), config.lr), config, train, device)


def plain_torch(config: TwinConfig, train: Dataset) -> Step:
    width = config.d_model
    embed, positions = nn.Embedding(len(SYMBOLS), width), nn.Embedding(CONTEXT, width)
    blocks = [PlainBlock(width, config.n_heads or 1) for _ in range(config.n_layers)]
    body = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, len(SYMBOLS), bias=False))
    adam = torch.optim.Adam(nn.ModuleList([embed, positions, body]).parameters(), config.lr, fused=True)
    return _stepper(lambda tokens: at_end(body(embed(tokens) + positions.weight), tokens), adam, config, train)


def bare_lstm(config: TwinConfig, train: Dataset) -> Step:
    assert config.hidden
    embed, head = nn.Embedding(len(SYMBOLS), config.d_model), nn.Linear(config.hidden, 2)
    lstm = nn.LSTM(config.d_model, config.hidden, config.n_layers, batch_first=True)
    adam = torch.optim.Adam(nn.ModuleList([embed, lstm, head]).parameters(), config.lr)
    return _stepper(lambda tokens: head(lstm(embed(tokens))[0][:, -1]), adam, config, train)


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
