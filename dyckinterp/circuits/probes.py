"""Linear probes: what can be read from an activation, whether or not the model uses it."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dyckinterp import checks
from dyckinterp.language.datasets import Data, named_tests
from dyckinterp.language.tokens import CLOSE, CONTEXT, END, OPEN, Tokens, depths
from dyckinterp.models import any_model
from dyckinterp.models.any_model import Model
from dyckinterp.models.caching import activations
from dyckinterp.models.hook_names import Names, has_two_position_axes, hook_names
from dyckinterp.models.lstm import HookedLSTM
from dyckinterp.models.string_cache import by_position

TARGETS = ("count", "depth", "ever_negative", "first_symbol")


def probe(
    model: Model,
    names: Names = None,
    targets: str | Iterable[str] = TARGETS,
    data: Data = None,
    *,
    folds: int = 5,
    seed: int = 0,
) -> pd.DataFrame:
    """Fit linear probes, to see what can be read from an activation.

    `depth` is read at every bracket. `count` (the final depth), `ever_negative` and `first_symbol` are read at END.
    The first two are scored by R², where chance is 0, and the others by balanced accuracy, where it is 0.5.

    Args:
        model: A twin's model, as `load` returns it.
        names: Hook points, as for `cache`. The default is each layer's output, or an LSTM's cell state.
        targets: Any of those four.
        data: Splits, whose two test sets are used, or else strings or a Dataset. The default is the twin's own data.
        folds: The number of folds. No string is in two of them.
        seed: The seed of the folds, and of the control's shuffle.

    Returns:
        A row a hook point and target: the probe's cross-validated `score`, beside its `control`, which is the same
        probe on shuffled labels.
    """
    default = "cell" if isinstance(any_model.checked(model), HookedLSTM) else "resid_post"
    hooks = hook_names(model, default if names is None else names)
    chosen = checks.some_of("the target", targets, TARGETS)
    folds, seed = checks.whole("folds", folds, 2, 100), checks.seed(seed)
    tokens = np.vstack([test.tokens for test in named_tests(any_model.data_for(model, data)).values()])
    string_ids = np.unique(tokens, axis=0, return_inverse=True)[1].reshape(-1, 1)

    rows = []
    for hook in hooks:
        features: dict[bool, np.ndarray] = {}
        for target in chosen:
            running = target == "depth"
            where = tokens >= OPEN if running else tokens == END
            if running not in features:
                features[running] = gather(model, tokens, hook, where)
            labels, groups = (
                np.broadcast_to(values, where.shape)[where] for values in (_truth(tokens, target), string_ids)
            )
            rows.append({"hook": hook, "target": target} | _fit(features[running], labels, groups, target, folds, seed))
    return pd.DataFrame(rows)


def gather(
    model: Model, tokens: Tokens, hook: str, where: Bool[np.ndarray, "string pos"]
) -> Float[np.ndarray, "row feature"]:
    """One hook point's activations at the chosen places, string by string."""
    slots, result = np.cumsum(where).reshape(where.shape) - 1, None
    for rows, batch, values in activations(model, tokens, [hook]):
        found = by_position(hook, values[hook]).cpu()
        if has_two_position_axes(hook):  # keys out of sight count as 0, however the batch was trimmed
            found = torch.nn.functional.pad(found.nan_to_num(neginf=0), (0, CONTEXT - batch.shape[1]))
        flat, chosen = any_model.to_numpy(found.flatten(2)), where[rows, : batch.shape[1]]
        if result is None:
            result = np.empty((where.sum(), flat.shape[2]))
        result[slots[rows, : batch.shape[1]][chosen]] = flat[chosen]
    assert result is not None
    return result


def _truth(tokens: Tokens, target: str) -> np.ndarray:
    if target == "ever_negative":
        return depths(tokens).min(1, keepdims=True) < 0
    return tokens[:, 1:2] == CLOSE if target == "first_symbol" else depths(tokens).astype(float)


def _fit(
    features: np.ndarray, labels: np.ndarray, groups: np.ndarray, target: str, folds: int, seed: int
) -> dict[str, object]:
    classes = labels.dtype == bool
    kinds = (labels, ~labels) if classes else (np.ones(len(labels), bool),)
    if len(np.unique(labels)) < 2 or min(len(set(groups[kind])) for kind in kinds) < 2 * folds:
        raise ValueError(
            f"these strings are too few or too alike to probe for {target}: it needs {2 * folds} distinct strings "
            "(of each class), and a target that varies. Pass other data, or other targets."
        )
    metric = "balanced_accuracy" if classes else "r2"
    reader = LogisticRegression(max_iter=2000, class_weight="balanced") if classes else Ridge()
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed) if classes else GroupKFold(folds)
    scores, control = (
        cross_val_score(
            make_pipeline(StandardScaler(), reader),
            features,
            y,
            groups=groups,
            cv=splitter,
            scoring=metric,
            error_score="raise",
        )
        for y in (labels, np.random.RandomState(seed).permutation(labels))
    )
    return {
        "metric": metric,
        "score": scores.mean(),
        "score_sd": scores.std(ddof=1),
        "control": control.mean(),
        "n": len(labels),
    }
