"""Activation patching: run the corrupt string with one activation taken from the clean one."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from dyckinterp import checks
from dyckinterp.language.datasets import Data
from dyckinterp.language.pairs import BUILDERS, Pairs
from dyckinterp.language.tokens import END, PAD
from dyckinterp.models import any_model
from dyckinterp.models.caching import run_with_cache
from dyckinterp.models.inference import batches, finite
from dyckinterp.models.transformer import HookedTransformer

HOOKS = {"heads": "attn.hook_z", "mlps": "hook_mlp_out", "residual": "hook_resid_pre"}
SMALLEST_DIFFERENCE = 0.01  # in logits; a share of less than this is noise


def patch(
    model: HookedTransformer, pairs: Pairs | str = "first_symbol", over: str = "heads", data: Data = None
) -> pd.DataFrame:
    """How much of the clean strings' logit difference each component restores to the corrupt ones.

    `pairs` is a Pairs, or `"first_symbol"`, `"count"` or `"nesting"` to build them from `data`.
    `over` is `"heads"` or `"mlps"` (patched at every position), or `"residual"` (the stream before each
    layer, one position at a time; position -1 is each string's END).

    `clean`, `corrupt` and `patched` are means over all pairs of the logit of True less that of False.
    `effect` is `patched - corrupt`, and `restored` is that as a share of `clean - corrupt`.
    """
    any_model.transformer_only(model, "patch")
    ending = HOOKS[checks.one_of("over", over, HOOKS)]
    if not isinstance(pairs, Pairs):
        pairs = BUILDERS[checks.one_of("the kind of pair", pairs, BUILDERS)](data)
    names = [f"blocks.{layer}.{ending}" for layer in range(model.cfg.n_layers)]

    clean_total = corrupt_total = 0.0
    effects: dict[tuple[int, int], float] = defaultdict(float)
    for rows, corrupt in batches(model, pairs.corrupt.tokens):
        clean = torch.tensor(pairs.clean.tokens[rows, : corrupt.shape[1]]).to(corrupt)
        donor = run_with_cache(model, clean, names)[1]
        before = _total(model, corrupt)
        clean_total, corrupt_total = clean_total + _total(model, clean), corrupt_total + before
        for layer, name in enumerate(names):
            for index, where in _places(model, over, corrupt):

                def swap(values: Tensor, hook: Any, where: Tensor = where, donor: Tensor = donor[name]) -> Tensor:
                    return torch.where(where[..., None], donor, values)

                with model.hooks([(name, swap)]):
                    effects[layer, index] += _total(model, corrupt) - before

    column = {"heads": "head", "mlps": "mlp", "residual": "position"}[over]
    table = pd.DataFrame(sorted(effects), columns=["layer", column]).drop(columns="mlp", errors="ignore")
    effect = np.array([effects[key] for key in sorted(effects)]) / len(pairs)
    clean_mean, corrupt_mean = clean_total / len(pairs), corrupt_total / len(pairs)
    difference = clean_mean - corrupt_mean
    if abs(difference) < SMALLEST_DIFFERENCE:
        warnings.warn(
            f"the model hardly tells these pairs apart ({difference:.2g} logits), so `restored` is NaN.", stacklevel=2
        )
        difference = np.nan
    return table.assign(
        clean=clean_mean,
        corrupt=corrupt_mean,
        patched=corrupt_mean + effect,
        effect=effect,
        restored=effect / difference,
    )


@torch.no_grad()
def _total(model: HookedTransformer, tokens: Int[Tensor, "batch pos"]) -> float:
    logits = finite(any_model.answer_logits(model, tokens).cpu().double().numpy())
    return float((logits[:, 1] - logits[:, 0]).sum())


def _places(model: HookedTransformer, over: str, tokens: Tensor) -> Iterator[tuple[int, Bool[Tensor, "..."]]]:
    """Each place to patch within a layer, as a mask over all but the activation's last axis."""
    if over == "heads":
        yield from enumerate(torch.eye(model.cfg.n_heads, dtype=torch.bool, device=tokens.device))
    elif over == "mlps":
        yield 0, tokens != PAD
    else:
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        for position in range(tokens.shape[1] - 1):
            yield position, (positions == position) & (tokens != END)
        yield -1, tokens == END
