"""What can be measured of a twin without any out-of-distribution string, for predicting its rule."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.special import entr
from sklearn.metrics import roc_auc_score

from dyckinterp.circuits.head_scores import attention_tests, end_attention
from dyckinterp.errors import BadValue
from dyckinterp.interventions.edits import Edit, HeadOutput
from dyckinterp.interventions.runner import Runner
from dyckinterp.interventions.sites import all_heads
from dyckinterp.language.shipped_tasks.brackets import rules
from dyckinterp.language.shipped_tasks.brackets.strings import CLOSE, OPEN, depths
from dyckinterp.language.splits import Splits
from dyckinterp.language.tokens import PAD, Tokens, end_positions
from dyckinterp.models import any_model
from dyckinterp.models.caching import activations, in_every_layer
from dyckinterp.models.examination import HookedTransformer

TRAINING_STRINGS = 10_000  # whose margins are read, since the test set has few of the telling kinds
TENTHS = 10
PerString = Float[np.ndarray, " string"]


def id_features(model: HookedTransformer, data: Splits | None = None) -> pd.Series:
    """Numbers that describe a transformer on in-distribution strings alone. `stats.predict_unseen` takes them.

    - `hierarchical`, `violation`, `sign_matching`: its highest `head_scores`.
    - `attention_*`: 24 statistics of a head's attention that know nothing of nesting, after the follow-up study. Each
      is given as its maximum, mean and minimum over all heads, and over those of the last layer. From END they are
      the entropy and its spread, the largest weight, the centre of mass, and the weight on START, END, the first and
      final bracket, each kind of bracket and each tenth of the string. From any query they are the entropy, and the
      weight on START, itself and the token before.
    - `margin_true`, `margin_false`: the mean *margin*, which is the logit of True less that of False, on nested strings
      and on the others.
    - `margin_dip_surplus`: among strings of one length with two `(` too many, the chance that one whose depth goes
      negative has a lower margin than one whose depth does not. `margin_dip_size` is the difference between their mean
      margins, as a share of that between True and False strings.
    - `margin_dip_deficit`: that chance with two `)` too many, for strings whose depth falls below its final value.
    - `margin_shallow`: that chance among nested strings, for those that return to depth 0 more than twice.
    - `margin_uniform`: the share of the difference between True and False strings that uniform attention leaves.

    Attention is read on the ID test set of `data`, which must be Splits, and margins on that and 10,000 training
    strings. A feature is NaN if the data has no string of the kind that it needs.
    """
    model = any_model.tied(model, data)
    any_model.transformer_only(model, "id_features")
    any_model.require_analysis(model, "id_features")
    splits = any_model.data_for(model, data)
    if not isinstance(splits, Splits):
        raise BadValue("id_features needs Splits, such as make_data's, to know which strings are in distribution.")
    tokens = splits.id_test.tokens
    from_end = end_attention(model, tokens)
    scores = attention_tests(from_end, tokens)
    features = {kind: scores[kind].max() for kind in ("hierarchical", "violation", "sign_matching")}

    by_head = pd.DataFrame(_from_end(from_end, tokens) | _from_all_queries(model, tokens))
    for scope, heads in (("all", by_head), ("last", by_head.tail(model.cfg.n_heads))):
        for pooling, values in heads.agg(["max", "mean", "min"]).iterrows():
            features |= values.add_prefix(f"attention_{scope}_{pooling}_").to_dict()

    sample = np.random.RandomState(0).permutation(len(splits.train))[:TRAINING_STRINGS]
    return pd.Series(features | _margins(model, np.vstack([tokens, splits.train.tokens[sample]])), dtype=float)


def _from_end(attention: Float[np.ndarray, "head string key"], tokens: Tokens) -> dict[str, np.ndarray]:
    keys, ends = np.arange(tokens.shape[1]), end_positions(tokens)[:, None]
    tenth = (keys - 1) * TENTHS // np.maximum(ends - 1, 1)
    weights = {
        "start": keys == 0,
        "first": keys == 1,
        "final": keys == ends - 1,
        "end": keys == ends,
        "open": tokens == OPEN,
        "close": tokens == CLOSE,
        "centre": keys / ends,
        **{f"tenth{each}": (tenth == each) & (tokens >= OPEN) for each in range(TENTHS)},
    }
    entropy = entr(attention).sum(2) / np.log(ends[:, 0] + 1)
    found = {"entropy": entropy.mean(1), "entropy_sd": entropy.std(1), "largest": attention.max(2).mean(1)}
    return found | {name: (attention * weight).sum(2).mean(1) for name, weight in weights.items()}


def _from_all_queries(model: HookedTransformer, tokens: Tokens) -> dict[str, np.ndarray]:
    """Means over each string's queries after START, which can see only itself, and then over strings."""
    names, batches = in_every_layer(model, "attn.hook_pattern"), []
    for rows, batch, patterns in activations(model, tokens, names):
        pattern = np.hstack([any_model.to_numpy(patterns[name]) for name in names])  # string head query key
        real = tokens[rows, None, 1 : batch.shape[1]] != PAD
        by_query = [
            entr(pattern[:, :, 1:]).sum(3) / np.log(np.arange(2, batch.shape[1] + 1)),
            pattern[:, :, 1:, 0],
            pattern.diagonal(-1, 2, 3),
            pattern.diagonal(0, 2, 3)[:, :, 1:],
        ]
        batches.append(np.mean(by_query, axis=3, where=real))
    means = np.hstack(batches).mean(1)
    return dict(zip(("any_entropy", "any_start", "any_previous", "any_self"), means, strict=True))


def _margins(model: HookedTransformer, tokens: Tokens) -> dict[str, float]:
    """A twin that only counts treats strings of one count and length alike. One that minds the depth does not."""
    uniform = [Edit(HeadOutput(*head), "uniform") for head in all_heads(model)]
    margin, flat_margin = np.diff(Runner(model, tokens).scan([[], uniform]))[:, :, 0]
    depth, nested, lengths = depths(tokens), rules.nested(tokens), end_positions(tokens) - 1
    count, dips = depth[:, -1], depth.min(1) < 0
    returns = np.sum((depth == 0) & (tokens == CLOSE), axis=1)
    gap = _mean(margin, nested) - _mean(margin, ~nested)
    return {
        "margin_true": _mean(margin, nested),
        "margin_false": _mean(margin, ~nested),
        "margin_dip_surplus": _lower_when(dips, margin, count == 2, lengths),
        "margin_dip_size": (_mean(margin, (count == 2) & ~dips) - _mean(margin, (count == 2) & dips)) / gap,
        "margin_dip_deficit": _lower_when(depth.min(1) < count, margin, count == -2, lengths),
        "margin_shallow": _lower_when(returns > 2, margin, nested, lengths),
        "margin_uniform": (_mean(flat_margin, nested) - _mean(flat_margin, ~nested)) / gap,
    }


def _mean(values: PerString, among: Bool[np.ndarray, " string"]) -> float:
    return values[among].mean() if among.any() else np.nan


def _lower_when(
    marked: Bool[np.ndarray, " string"], margin: PerString, among: Bool[np.ndarray, " string"], lengths: np.ndarray
) -> float:
    """The chance that a marked string has a lower margin than an unmarked one of its length."""
    chances, pairs = [], []
    for length in np.unique(lengths[among]):
        rows = among & (lengths == length)
        if both := marked[rows].sum() * (~marked[rows]).sum():
            chances.append(roc_auc_score(marked[rows], -margin[rows]))
            pairs.append(both)
    return float(np.average(chances, weights=pairs)) if pairs else np.nan
