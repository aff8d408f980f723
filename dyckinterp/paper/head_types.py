"""What attention says about OOD behaviour: twins' head types, and how well ID attention predicts."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dyckinterp import checks
from dyckinterp.circuits.localization.result import TYPE_SCORE
from dyckinterp.errors import BadValue
from dyckinterp.population.population import Population
from dyckinterp.stats import crossed
from dyckinterp.stats.frames import Twins, counted, notes, pooling, table_of, why_left_out

TEST_SHARE = 120 / 270  # as in the follow-up study
CELL = ["n_layers", "weight_decay"]
AS_FITTED = "the figures are for the predictor as it was fitted here"


def _best_scores(twins: Twins, scores: pd.DataFrame | None, split: str, columns: list[str]) -> pd.DataFrame:
    """Each twin's highest scores on one split."""
    if scores is None and isinstance(twins, Population):
        scores = twins.analysis("head_scores", missing="skip")
    if not isinstance(scores, pd.DataFrame) or not {"name", "split", *columns} <= set(scores.columns):
        raise BadValue(
            "this needs head scores: run `python -m dyckinterp analyze DIR`, or pass scores=pop.map(di.head_scores)."
        )
    return scores[scores["split"] == split].groupby("name", sort=False)[columns].max().dropna()


def head_types(twins: Population) -> pd.DataFrame:
    """A row an analysed transformer: its `head_type` on OOD strings, and what making all attention uniform does.

    The type is `violation`, `sign-matching`, `both` or `neither`. The effects are `id_change_uniform` and
    `ood_change_uniform`. `twins` must be a Population that `analyze` has been run on.
    """
    if not isinstance(twins, Population):
        raise BadValue("head_types needs a Population that has been analysed.")
    has = _best_scores(twins, None, "ood", ["violation", "sign_matching"]) >= TYPE_SCORE
    kinds = np.array(["neither", "violation", "sign-matching", "both"])[has["violation"] + 2 * has["sign_matching"]]
    found = twins.analysis("localization", missing="skip").groupby("name").first().loc[has.index]
    changes = {
        f"{split}_change_uniform": found[f"{split}_acc_all_uniform"] - found[f"{split}_intact"]
        for split in ("id", "ood")
    }
    return pd.DataFrame({"head_type": kinds, **changes}, has.index).reset_index()


def predict_rule(twins: Twins, scores: pd.DataFrame | None = None, *, splits: int = 50, seed: int = 0) -> pd.DataFrame:
    """How well in-distribution attention predicts an OOD accuracy of 0.5 or more, in twins not seen.

    A row a `predictor` and `scheme`, with the mean `auroc` over `folds`. The `attention` predictor is
    not fitted: it is a twin's highest hierarchical score on ID strings. The `hyperparameters` baseline
    is a logistic regression on the number of layers, weight decay, their cell and the head count. Schemes are
    stratified `random` splits, and each `cell` of layers and weight decay that has both classes held out.

    `scores` is the result of `pop.map(head_scores)`, and by default what `analyze` stored. `splits` and `seed` are the
    number and the seed of the random splits. The interval runs from `low` to `high`.
    """
    from sklearn.linear_model import LogisticRegression

    table = table_of(twins, "name", "ood_acc", *CELL)
    attention = table["name"].map(_best_scores(twins, scores, "id", ["hierarchical"])["hierarchical"])
    kept = table[counted(table) & attention.notna() & table["ood_acc"].notna()]
    attention, nested = attention[kept.index].to_numpy(float), (kept["ood_acc"] >= 0.5).to_numpy()
    cells = kept.groupby(CELL, dropna=False).ngroup().to_numpy()
    factors = kept[[column for column in (*CELL, "n_heads") if column in kept]].assign(cell=cells)
    features = pd.get_dummies(factors.astype(str)).to_numpy(float)

    def predicted(predictor: str, test: np.ndarray) -> np.ndarray:
        if predictor == "attention":
            return attention[test]
        # Rounded, so that twins with the same hyperparameters tie exactly.
        return LogisticRegression().fit(features[~test], nested[~test]).decision_function(features[test]).round(9)

    rows = []
    schemes = {"random": _random_folds(nested, splits, seed), "cell": (cells == cell for cell in np.unique(cells))}
    for scheme, candidates in schemes.items():
        folds = [test for test in candidates if len(set(nested[test])) == len(set(nested[~test])) == 2]
        for predictor in ("attention", "hyperparameters"):
            aurocs, influence = [], np.zeros(len(kept))
            for test in folds:
                auroc, part = crossed.superiority(predicted(predictor, test), nested[test])
                aurocs.append(auroc)
                influence[test] += part / len(folds)
            estimate = crossed.Estimate(np.nan, note="no fold has twins on both sides of 0.5, inside it and out")
            if folds:
                estimate = crossed.auroc(kept, float(np.mean(aurocs)), influence)
            counts = {"folds": len(folds), "n": len(kept), "n_left_out": len(table) - len(kept)}
            fitted = predictor != "attention" and bool(folds) and AS_FITTED
            note = notes(estimate.note, fitted, pooling(kept, apart=list(factors)), why_left_out(table))
            rows.append({"predictor": predictor, "scheme": scheme, **counts, **estimate.columns("auroc"), "note": note})
    return pd.DataFrame(rows)


def _random_folds(classes: np.ndarray, splits: int, seed: int) -> Iterator[np.ndarray]:
    from sklearn.model_selection import StratifiedShuffleSplit

    splits, seed = checks.whole("splits", splits, 1, 10_000), checks.seed(seed)
    if min(classes.sum(), (~classes).sum()) >= 2:
        splitter = StratifiedShuffleSplit(splits, test_size=round(TEST_SHARE * len(classes)), random_state=seed)
        for _, test in splitter.split(classes, classes):
            yield np.isin(np.arange(len(classes)), test)
