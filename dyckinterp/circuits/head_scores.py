"""The published attention tests, which sort heads into types by where END looks."""

import warnings

import numpy as np
import pandas as pd
from jaxtyping import Float

from dyckinterp.interventions.sites import all_heads
from dyckinterp.language.drawing import Data, named_tests
from dyckinterp.language.shipped_tasks.brackets.strings import CLOSE, CONTEXT, OPEN, depths
from dyckinterp.language.tokens import PAD, Tokens
from dyckinterp.models import any_model
from dyckinterp.models.caching import activations, in_every_layer
from dyckinterp.models.examination import HookedTransformer
from dyckinterp.models.padding import by_position


def head_scores(model: HookedTransformer, data: Data = None) -> pd.DataFrame:
    """A row a head and split: how END attends. A head has a type at a score of 0.8 or more.

    - `violation`, `non_negative`, `sign_matching`, `hierarchical`: pass rates over the `n_tested`
      strings that have both negative and non-negative depths. A position's depth includes its own bracket. The first
      passes if every position of negative depth gets strictly more attention than every other, and the second if the
      reverse holds. The third is the first where the final depth is negative, and else the second. The last is either.
    - `first_open`, `first_close`: attention to position 1 when it holds that bracket, in multiples of
      uniform attention. `first_attention` is the same over both.
    - `from_uniform`: total variation distance from uniform attention, 0 to 1.

    These describe attention. Whether a head *matters* is for `localize` and `head_effects`.
    """
    model = any_model.tied(model, data)
    any_model.require_analysis(any_model.transformer_only(model, "head_scores"), "head_scores")
    heads = pd.DataFrame(all_heads(model), columns=["layer", "head"])
    tables = []
    for split, test in named_tests(any_model.data_for(model, data)).items():
        scores = attention_tests(end_attention(model, test.tokens), test.tokens)
        if empty := [name for name, values in scores.items() if np.isnan(values).any()]:
            warnings.warn(
                f"no {split} string is of the kind that these scores need, so they are NaN: {empty}.", stacklevel=2
            )
        tables.append(heads.assign(split=split, **scores))
    return pd.concat(tables, ignore_index=True)


def end_attention(model: HookedTransformer, tokens: Tokens) -> Float[np.ndarray, "head string key"]:
    names = in_every_layer(model, "attn.hook_pattern")
    result = np.zeros((len(tokens), len(names), model.cfg.n_heads, CONTEXT))
    for rows, batch, patterns in activations(model, tokens, names):
        for layer, name in enumerate(names):
            from_end = any_model.at_end(by_position(name, patterns[name]), batch)
            result[rows, layer, :, : batch.shape[1]] = any_model.to_numpy(from_end)
    return result.reshape(len(tokens), -1, CONTEXT).swapaxes(0, 1)


def attention_tests(attention: Float[np.ndarray, "head string key"], tokens: Tokens) -> dict[str, np.ndarray]:
    depth, bracket, real = depths(tokens), tokens >= OPEN, tokens != PAD
    negative, rest = bracket & (depth < 0), bracket & (depth >= 0)
    tested = np.logical_and(negative.any(1), rest.any(1))

    def favours(these: np.ndarray, those: np.ndarray) -> np.ndarray:
        return attention.min(2, where=these, initial=np.inf) > attention.max(2, where=those, initial=-np.inf)

    def mean(values: np.ndarray, strings: np.ndarray) -> np.ndarray:
        return values[:, strings].mean(1) if strings.any() else np.full(len(values), np.nan)

    violation, non_negative = favours(negative, rest), favours(rest, negative)
    first = attention[:, :, 1] * real.sum(1)
    return {
        "violation": mean(violation, tested),
        "non_negative": mean(non_negative, tested),
        "sign_matching": mean(np.where(depth[:, -1] < 0, violation, non_negative), tested),
        "hierarchical": mean(violation | non_negative, tested),
        "n_tested": np.full(len(attention), tested.sum()),
        "first_attention": mean(first, bracket[:, 1]),
        "first_open": mean(first, tokens[:, 1] == OPEN),
        "first_close": mean(first, tokens[:, 1] == CLOSE),
        "from_uniform": abs(attention - real / real.sum(1, keepdims=True)).sum(2).mean(1) / 2,
    }
