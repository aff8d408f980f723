"""Direct logit attribution: what each component writes toward the answer at END."""

import einops
import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from dyckinterp.errors import BadValue
from dyckinterp.interventions import measures
from dyckinterp.language.answers import Answers
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import Data, named_tests
from dyckinterp.models import any_model
from dyckinterp.models.caching import hook_names, in_every_layer, run_with_cache
from dyckinterp.models.devices import full_float32
from dyckinterp.models.examination import HookedTransformer, examine
from dyckinterp.models.inference import batches, finite

Part = tuple[str, str, int | None, int | None]  # component, kind, layer, head


def attribute(model: HookedTransformer, data: Data = None) -> pd.DataFrame:
    """Split the logit of True less that of False among the components that write it at END.

    One string's parts sum to its logit difference. The final LayerNorm's scale is held at its actual value, and its
    gain and bias are applied, so folded and unfolded models both work. This is the *direct* path only: a head that
    works through an MLP shows up as that MLP. There is a row a string and component, with its part in `logit_diff`.

    Where the answers are words, it splits the logit of each string's label, the `answer`, less that of the twin's best
    other answer, which is in the column `against`.
    """
    model = any_model.tied(model, data)
    any_model.transformer_only(model, "attribute")
    any_model.require_no_post_norm(model, "no head has a part of its own in the logits")
    if model.cfg.output_logits_soft_cap > 0:
        raise BadValue(
            "this model caps its logits (cfg.output_logits_soft_cap), so they are no sum of parts. Use patch."
        )
    names = hook_names(model, "hook_embed") + in_every_layer(model, "attn.hook_z")
    if model.cfg.normalization_type is not None:
        names += hook_names(model, "ln_final.hook_scale")
    if model.cfg.positional_embedding_type == "standard":  # the other kinds write nothing to the stream
        names += hook_names(model, "hook_pos_embed")
    if not model.cfg.attn_only:
        names += in_every_layer(model, "hook_mlp_out")
    for name in ("unembed.W_U", *(f"blocks.{layer}.attn.W_O" for layer in range(model.cfg.n_layers))):
        any_model.weight_of(model, name)  # refuses a module that may not use it as a twin's does
    tables = []
    for split, test in named_tests(any_model.data_for(model, data)).items():
        found, sides = [], np.empty((2, len(test)), np.uint8)
        for rows, tokens in batches(model, test.tokens):
            batch, sides[:, rows] = _parts(model, tokens, test[rows], names)
            found.append((rows, batch))
        parts = pd.DataFrame(list(found[0][1]), columns=["component", "kind", "layer", "head"])
        values = np.empty((len(test), len(parts)))
        for rows, batch in found:
            values[rows] = np.stack(list(batch.values()), axis=1)
        strings = pd.DataFrame({"split": split, "row": range(len(test)), "string": test.strings})
        if not test.task.alphabet.is_true_or_false:
            strings["answer"], strings["against"] = np.array(test.task.answers)[sides]
        tables.append(strings.merge(parts, how="cross").assign(logit_diff=values.ravel()))
    return pd.concat(tables, ignore_index=True).astype({"layer": "Int64", "head": "Int64"})


@torch.no_grad()
@full_float32()
def _parts(
    model: HookedTransformer, tokens: Int[Tensor, "batch pos"], strings: Dataset, names: list[str]
) -> tuple[dict[Part, Float[np.ndarray, " batch"]], tuple[Answers, Answers]]:
    """What each part writes toward one answer and against another, and those two answers."""
    logits, cached = run_with_cache(model, tokens, names)
    end = {name: any_model.at_end(values, tokens) for name, values in cached.items()}

    writes: dict[Part, Tensor] = {("embed", "embedding", None, None): end["hook_embed"]}
    if "hook_pos_embed" in end:
        writes["pos_embed", "embedding", None, None] = end["hook_pos_embed"]
    for layer, block in enumerate(model.blocks[: model.cfg.n_layers]):
        z = end[f"blocks.{layer}.attn.hook_z"]
        heads = einops.einsum(z, block.attn.W_O, "batch head d_head, head d_head d_model -> head batch d_model")
        writes |= {(f"L{layer}H{head}", "head", layer, head): write for head, write in enumerate(heads)}
        writes[f"L{layer} attention bias", "bias", layer, None] = block.attn.b_O.expand_as(heads[0])
        if not model.cfg.attn_only:
            writes[f"L{layer} MLP", "mlp", layer, None] = end[f"blocks.{layer}.hook_mlp_out"]

    places = np.array(any_model.answer_places(model))
    read = finite(any_model.at_end(logits, tokens)[:, places].cpu().double().numpy())
    sides = measures.compared(read, strings)
    first, second = (places[side] for side in sides)
    toward = (model.W_U[:, first] - model.W_U[:, second]).T  # [batch, d_model]
    norm = getattr(model, "ln_final", None)
    direction = toward * getattr(norm, "w", 1)
    if model.cfg.normalization_type in ("LN", "LNPre") and not model.cfg.final_rms:
        direction = direction - direction.mean(1, keepdim=True)  # the same as centring every write
    scale = 1 if norm is None else end["ln_final.hook_scale"][:, 0]
    parts = {part: (write * direction).sum(1) / scale for part, write in writes.items()}
    bias = model.b_U[first] - model.b_U[second] + (toward * getattr(norm, "b", 0)).sum(1)
    parts["output bias", "bias", None, None] = bias

    result = {part: finite(value.cpu().double().numpy()) for part, value in parts.items()}
    tolerance = max(1e-3, 8 * torch.finfo(logits.dtype).eps)
    whole = measures.difference(read, *sides)
    if (abs(sum(result.values()) - whole) > tolerance * (1 + sum(map(abs, result.values())))).any():
        raise examine(model).refusal("the parts do not sum to the logit difference, since something edits the stream")
    return result, sides
