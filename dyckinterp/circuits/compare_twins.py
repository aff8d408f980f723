"""How alike two twins are: along the line between their weights, and in what their parts compute."""

import itertools

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from dyckinterp import checks
from dyckinterp.circuits.mixing import between, require_comparable
from dyckinterp.interventions.contrast import answers
from dyckinterp.interventions.graph import head_name
from dyckinterp.language.drawing import Data, named_tests
from dyckinterp.language.tokens import Tokens
from dyckinterp.models import any_model
from dyckinterp.models.caching import activations
from dyckinterp.models.examination import Model
from dyckinterp.models.hook_names import in_every_layer
from dyckinterp.models.inference import finite, logits_of
from dyckinterp.models.lstm import HookedLSTM

Features = Float[np.ndarray, "string feature"]
CONSTANT = 1e-6  # features that vary by less than this share of their size are rounding noise


def barrier(a: Model, b: Model, data: Data = None, *, points: int = 11) -> pd.DataFrame:
    """Loss and accuracy along the straight line between two twins: linear mode connectivity.

    The barrier is that of Entezari et al. (arXiv 2110.06296). Frankle et al. (arXiv 1912.05671), who began this, take
    the highest *error* less the mean of the two ends' errors, which you can compute from `id_acc`.

    Args:
        a: A transformer or an LSTM.
        b: Another of the same shape, and with any changes that `a` has. Neither may have hooks.
        data: Splits, whose two test sets are used, or else strings or a Dataset. The default is the data of `a`.
        points: How many evenly spaced points to take, both ends included.

    Returns:
        A row a point: its `share` of the way to `b`, the mean cross-entropy `loss` on the ID test set, `id_acc` and
        `ood_acc`. `excess` is the loss above the straight line between the ends' losses. Its maximum is the barrier.
        Given one Dataset rather than Splits, the accuracy is `data_acc`.
    """
    require_comparable(a, b, "barrier")
    tests, rows = named_tests(any_model.data_for(a, data)), []
    count = checks.whole("points", points, 2, 1001)
    for share in np.arange(count) / (count - 1):
        model, row = between(a, b, float(share)), {"share": share}
        for split, test in tests.items():
            logits = finite(logits_of(model, test.tokens))
            margins = np.where(test.labels, 1, -1) * (logits[:, 1] - logits[:, 0])
            row.setdefault("loss", np.logaddexp(0, -margins).mean())
            row[f"{split}_acc"] = np.mean(answers(logits) == test.labels)
        rows.append(row)
    table = pd.DataFrame(rows)
    return table.assign(excess=table["loss"] - np.interp(table["share"], [0, 1], table["loss"].iloc[[0, -1]]))


def similarity(a: Model, b: Model, data: Data = None) -> pd.DataFrame:
    """Linear CKA between what two twins' heads write at END, and between their layers' outputs there.

    It is 1 when two parts vary over the strings in the same way, up to a rotation and a scale (arXiv 1905.00414).

    Args:
        a: A transformer or an LSTM. An LSTM has layers alone.
        b: Another of the same shape. Hooks on either take effect.
        data: Splits, whose two test sets are pooled, or else strings or a Dataset. The default is the data of `a`.

    Returns:
        A row a pair of parts: their `kind` (`head` or `layer`), their names `a` and `b`, and their `cka`. That is NaN
        for a part whose output is constant.
    """
    require_comparable(a, b, "similarity")
    tokens = np.vstack([test.tokens for test in named_tests(any_model.data_for(a, data)).values()])
    ours, theirs = _outputs(a, tokens), _outputs(b, tokens)
    rows = [
        {"kind": one[0], "a": one[1], "b": other[1], "cka": _cka(ours[one], theirs[other])}
        for one, other in itertools.product(ours, theirs)
        if one[0] == other[0]
    ]
    return pd.DataFrame(rows).sort_values("kind", kind="stable", ignore_index=True)


def _outputs(model: Model, tokens: Tokens) -> dict[tuple[str, str], Features]:
    """By kind and name. Every model's rows are in the same order."""
    writers: dict[str, Tensor] = {}  # each layer's W_O, by the hook point of its z
    if isinstance(model, HookedLSTM):
        names = in_every_layer(model, "hook_hidden")
    elif model.cfg.use_attn_result:  # a hook there may edit what a head writes
        names = [*in_every_layer(model, "attn.hook_result"), *in_every_layer(model, "hook_resid_post")]
    else:
        for name in in_every_layer(model, "attn.hook_z"):
            writers[name] = any_model.weight_of(model, name.replace("hook_z", "W_O"))
        names = [*writers, *in_every_layer(model, "hook_resid_post")]
    parts: dict[tuple[str, str], list[np.ndarray]] = {}
    for _, batch, values in activations(model, tokens, names):
        for name in names:
            layer, output = int(name.split(".")[1]), any_model.at_end(values[name], batch)
            if name in writers:
                output = torch.stack([output[:, head] @ each for head, each in enumerate(writers[name])], dim=1)
            if ".attn." in name:
                found = {("head", head_name(layer, head)): each for head, each in enumerate(output.unbind(1))}
            else:
                found = {("layer", f"L{layer}"): output}
            for key, features in found.items():
                parts.setdefault(key, []).append(any_model.to_numpy(features))
    return {key: np.vstack(batches).astype(np.float64) for key, batches in parts.items()}


def _cka(x: Features, y: Features) -> float:
    centred_x, centred_y, norm = x - x.mean(0), y - y.mean(0), np.linalg.norm
    if norm(centred_x) <= CONSTANT * norm(x) or norm(centred_y) <= CONSTANT * norm(y):
        return np.nan
    return float(norm(centred_x.T @ centred_y) ** 2 / (norm(centred_x.T @ centred_x) * norm(centred_y.T @ centred_y)))
