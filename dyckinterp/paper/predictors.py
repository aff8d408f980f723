"""Whether in-distribution features predict OOD behaviour in a cell of the grid that the predictor never saw."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.paper.head_types import AS_FITTED, CELL
from dyckinterp.population.population import Population
from dyckinterp.stats import crossed
from dyckinterp.stats.frames import Twins, counted, groups_of, notes, numbers, pooling, table_of, why_left_out

Predictor = str | Sequence[str]
FEWEST_ON_A_SIDE = 5  # with fewer, intervals come out far too narrow
TREES, SMALLEST_LEAF = 300, 2  # as in the follow-up study


def predict_unseen(
    seen: Twins,
    unseen: Twins | None = None,
    features: pd.DataFrame | None = None,
    predictors: Mapping[str, Predictor] | None = None,
    *,
    threshold: float = 0.5,
    seed: int = 0,
) -> pd.DataFrame:
    """How well `id_features` predict an OOD accuracy of `threshold` or more, in cells that a predictor never saw.

    A cell is the twins of one number of layers and weight decay. The AUROC is over pairs of twins that lie in one cell
    and on opposite sides of the threshold, so knowing the cell is of no use. An interval needs 5 twins on each side.

    Args:
        seen: The twins to fit on: a Population, or a DataFrame shaped like its `table`.
        unseen: The twins to score. Twins of their cells are left out of the fit. By default each cell of `seen` is
            scored in turn.
        features: The result of `pop.map(di.id_features)`, or any table with `name` and a row for each of the twins.
            The default is what `analyze(also="id_features")` stored.
        predictors: By name, a column that is taken as it is, or a list of columns to fit a random forest on. The
            defaults are the follow-up study's `hierarchical` score and its forest on `attention` statistics, and our
            forest on the `margins` and head scores.
        threshold: The OOD accuracy that divides the two classes.
        seed: The seed of the forests.

    Returns:
        A row a predictor: its `auroc` from `low` to `high`, over `n` twins in `folds` cells, of which `n_below` are
        under the threshold; and its `gain` on the first predictor, from `gain_low` to `gain_high`.
    """
    threshold, seed = checks.real("threshold", threshold, 0, 1), checks.seed(seed)
    values = _features([seen] if unseen is None else [seen, unseen], features)
    chosen = _checked(_defaults(values) if predictors is None else predictors, values)
    used = list(dict.fromkeys(column for predictor in chosen.values() for column in _columns(predictor)))
    values = pd.DataFrame({column: numbers(values, column) for column in used})

    known, offered = _usable(seen, values, threshold)
    tested, offered = (known, offered) if unseen is None else _usable(unseen, values, threshold)
    cells = [cell for _, cell in groups_of(tested, CELL) if cell["above"].nunique() == 2]
    if not cells:
        raise BadValue(
            f"no pair of layers and weight decay has converged twins on both sides of {threshold:g} to score."
        )
    scored = pd.concat(cells)
    counts = {"folds": len(cells), "n": len(scored), "n_below": int((~scored["above"]).sum())}
    counts["n_left_out"] = offered - len(scored)
    left_out = why_left_out(table_of(seen if unseen is None else unseen))

    pairs = np.array([cell["above"].sum() * (~cell["above"]).sum() for cell in cells])
    results = {}
    for name, predictor in chosen.items():
        auroc, influences = 0.0, []
        for cell, weight in zip(cells, pairs / pairs.sum(), strict=True):
            fitted_on = _outside(known, cell if unseen is None else tested)
            scores = _scores(predictor, values, fitted_on, cell, seed)
            within, influence = crossed.superiority(scores, cell["above"].to_numpy())
            auroc += weight * within
            influences.append(weight * influence)
        results[name] = min(float(auroc), 1.0), np.concatenate(influences)

    rows, (first_auroc, first_influence) = [], next(iter(results.values()))
    for name, (auroc, influence) in results.items():
        estimate = crossed.auroc(scored, auroc, influence)
        gain = crossed.symmetric(scored, auroc - first_auroc, influence - first_influence, crossed.CHANGE)
        if scored["above"].value_counts().min() < FEWEST_ON_A_SIDE:
            estimate = crossed.Estimate(auroc, note="too few twins on one side of the threshold for an interval")
            gain = crossed.Estimate(gain.value)
        fitted = not isinstance(chosen[name], str) and AS_FITTED
        gains = {"gain": gain.value, "gain_low": gain.low, "gain_high": gain.high}
        rows.append({"predictor": name} | counts | estimate.columns("auroc") | gains)
        rows[-1]["note"] = notes(estimate.note, fitted, pooling(scored, apart=CELL), left_out)
    return pd.DataFrame(rows)


def _defaults(values: pd.DataFrame) -> dict[str, Predictor]:
    attention = [column for column in values if str(column).startswith("attention_")]
    margins = [column for column in values if str(column).startswith("margin_")]
    head_scores = ["hierarchical", "violation", "sign_matching"]
    return {"hierarchical": "hierarchical", "attention": attention, "margins": [*head_scores, *margins]}


def _columns(predictor: Predictor) -> list[str]:
    return [predictor] if isinstance(predictor, str) else list(predictor)


def _checked(predictors: Any, values: pd.DataFrame) -> Mapping[str, Predictor]:
    if not isinstance(predictors, Mapping) or not predictors:
        raise BadValue('predictors must be a dict, such as {"mine": ["margin_true", "margin_false"]}.')
    for name, predictor in predictors.items():
        if not checks.some_of("the feature", predictor, list(values.columns)):
            raise BadValue(f"the predictor {name!r} has no feature. Give it a column, or a list of columns.")
    return predictors


def _features(groups: list[Twins], given: pd.DataFrame | None) -> pd.DataFrame:
    """A row a twin, under its name."""
    if given is None and all(isinstance(group, Population) for group in groups):
        given = pd.concat([group.analysis("id_features") for group in groups]).drop_duplicates()
    if not isinstance(given, pd.DataFrame) or "name" not in given:
        raise BadValue('this needs features: pass pop.map(di.id_features), or run di.analyze(pop, also="id_features").')
    return table_of(given).set_index("name")


def _usable(twins: Twins, values: pd.DataFrame, threshold: float) -> tuple[pd.DataFrame, int]:
    """The converged transformers, and how many twins there were in all."""
    table = table_of(twins, "name", "ood_acc", *CELL)
    kept = table[counted(table) & table["ood_acc"].notna() & (table.get("arch", "") != "lstm")]
    missing = ~np.isfinite(values.reindex(kept["name"]))
    if missing.any(axis=None):
        names, columns = missing.index[missing.any(axis=1)], missing.columns[missing.any()]
        raise BadValue(
            f"the features {checks.listing(columns, 3)} are missing or infinite for {checks.listing(names, 3)}. "
            "Compute them, or leave those twins or features out."
        )
    return kept.assign(above=kept["ood_acc"] >= threshold), len(table)


def _outside(table: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """The rows whose cell is not among the others'."""
    return table[~pd.MultiIndex.from_frame(table[CELL]).isin(pd.MultiIndex.from_frame(others[CELL]))]


def _scores(
    predictor: Predictor, values: pd.DataFrame, fitted_on: pd.DataFrame, cell: pd.DataFrame, seed: int
) -> np.ndarray:
    from sklearn.ensemble import RandomForestClassifier

    if isinstance(predictor, str):
        return values.loc[cell["name"], predictor].to_numpy()
    if fitted_on["above"].nunique() < 2:
        raise BadValue("a forest needs twins on both sides of the threshold in other cells than those that it scores.")
    forest = RandomForestClassifier(TREES, min_samples_leaf=SMALLEST_LEAF, random_state=seed)
    forest.fit(values.loc[fitted_on["name"], list(predictor)], fitted_on["above"])
    return forest.predict_proba(values.loc[cell["name"], list(predictor)])[:, 1]
