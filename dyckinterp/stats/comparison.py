"""Does a hyperparameter matter? Rank tests between its levels."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.population.user_tables import distinct, is_among
from dyckinterp.stats import crossed, frames
from dyckinterp.stats.dynamics import COLUMNS
from dyckinterp.stats.frames import SEEDS, Columns, Twins
from dyckinterp.twins.config import FACTORS

MOST_LEVELS = 50
UNEVEN = 0.2  # two sides are confounded with a factor if their shares of one of its levels differ by more than this
SHARED = "_shared_levels"
Groups = Mapping[Any, Any] | Iterable[Any] | None
_FIGURES = ["mean_a", "mean_b", "u", "p_value", "p_holm", "p_independent", "effect", "low", "high"]
_RESULT = ["a", "b", "n_a", "n_b", "n_left_out", *_FIGURES, "note", SHARED]
# The columns of our own tables that are no setting. Any other column is the user's, and may be one.
_NO_SETTINGS = {"name", "id_acc", "ood_acc", "rule", "settled", "finished", "false_after_open", "false_after_close"}
_NO_SETTINGS |= {"engine", "numerics", "sha256", "shipped", "cluster", "head_type", "converged", "converged_at"}
_NO_SETTINGS |= {"final_rule", "onset", "first", *COLUMNS}


def compare(
    twins: Twins,
    factor: str,
    within: Columns = None,
    groups: Groups = None,
    value: str = "ood_acc",
    *,
    matched: bool = False,
) -> pd.DataFrame:
    """Test whether a hyperparameter matters, for each pair of its levels.

    `effect` is the rank-biserial correlation, from -1 to 1 and positive when `b` is higher. Its interval, `low` to
    `high`, and the two-sided `p_value` allow for the seeds that twins share, and need 3 seeds of each kind on each
    side. `p_holm` is that p, corrected over this table. `p_independent` is the paper's Mann-Whitney p, which holds
    only if no two twins share a seed. In that case it is also the `p_value`.

    Args:
        factor: The column whose levels are compared. In a population from elsewhere, a blank is a level too.
        within: Columns within whose groups to compare, such as `"n_layers"`, or in a timeline `"examples"`.
        groups: Pools levels: `{"none": [0], "some": [0.001, 0.01]}`, or just the two lists.
        value: The column of outcomes.
        matched: Whether to keep only twins that have a counterpart on the other side, alike in all else, seeds
            included. That rules out confounds. Where no seed tells some twins apart, each needs a counterpart of its
            own, and the spare ones are dropped at random. A column of your own, such as `dropout`, is matched too,
            unless it varies with the seeds, as an outcome would. `note` then names it if the two sides differ in it.
            In a population from elsewhere, its factors are matched and its `outcomes` are not.

    Returns:
        A row for each pair of levels, `a` and `b`, in each group. `note` names any other hyperparameter on which the
        two sides differ, or over which they are pooled.
    """
    return compare_with_shared_levels(twins, factor, within, groups, value, matched=matched).drop(columns=SHARED)


def compare_with_shared_levels(
    twins: Twins, factor: str, within: Columns, groups: Groups, value: str = "ood_acc", *, matched: bool
) -> pd.DataFrame:
    """As `compare`. The column SHARED has the level of each other factor that is the same in all twins of a test."""
    table = frames.rows_of(twins, within, factor, value, argument="within")
    table[value] = frames.numbers(table, value)
    levels = {name: is_among(table[factor], members) for name, members in _levels(table, factor, groups).items()}
    factors = [column for column in frames.factors_of(table) if column not in (factor, value)]
    others = [column for column in frames.varying(table, (*factors, *SEEDS)) if column != factor]
    table = table.assign(**{column: frames.as_asked_for(table, column) for column in others})
    own_settings, unclear = _own_columns(table[~frames.is_fork(table)], [factor, *frames.as_list(within)], value)
    others += own_settings
    rows = []
    by = [column for column in frames.apart_by_arch(table, within, _RESULT) if column != factor]
    for keys, group in frames.groups_of(table, by):
        usable = group[frames.counted(group) & np.isfinite(group[value])]
        present = [name for name, at_level in levels.items() if at_level[group.index].any()]
        if len(present) < 2:
            why = f"nothing to compare: {checks.count(len(present), 'level')} of {factor} here"
            rows.append(
                keys | {"a": next(iter(present), None), "n_a": 0, "n_b": 0, "n_left_out": len(group), "note": why}
            )
        for a, b in itertools.combinations(present, 2):
            other_levels = sum(levels[name][group.index].sum() for name in present if name not in (a, b))
            on_a_side = levels[a] | levels[b]
            kept = usable[on_a_side[usable.index]]
            left_out = frames.why_left_out(group[on_a_side[group.index]], value)
            confounds = _confounds(kept, levels[b][kept.index].to_numpy(bool), others)
            if matched and others:
                kept = _with_counterparts(kept, factor, levels[b], others)
                confounds = frames.notes("none has a converged counterpart", confounds) if kept.empty else ""
            in_b = levels[b][kept.index].to_numpy(bool)
            counts = {"n_a": (~in_b).sum(), "n_b": in_b.sum(), "n_left_out": len(group) - other_levels - len(kept)}
            test = _test(kept, kept[value].to_numpy(), in_b)
            pooled = frames.pooling(kept, among=[*factors, *own_settings])
            note = frames.notes(test["note"], confounds, _imbalance(kept, in_b, unclear), pooled, left_out)
            shared = {name: kept[name].iloc[0] for name in factors if kept[name].nunique(dropna=False) == 1}
            rows.append(keys | {"a": a, "b": b} | counts | test | {"note": note, SHARED: shared})
    result = pd.DataFrame(rows)
    result = result.reindex(columns=[*result.columns.difference(_RESULT, sort=False), *_RESULT])
    return result.assign(p_holm=holm(result["p_value"]))


def holm(p_values: pd.Series) -> pd.Series:
    ordered = p_values.dropna().sort_values()
    return (ordered * np.arange(len(ordered), 0, -1)).cummax().clip(upper=1).reindex(p_values.index)


def _levels(table: pd.DataFrame, factor: str, groups: Groups) -> dict[Any, list[Any]]:
    column = table[factor]
    try:
        found = column.dropna().drop_duplicates().sort_values().tolist()
    except TypeError as error:
        raise BadValue(f"the levels of {factor} must be all text or all numbers ({error}).") from error
    if groups is None:
        if len(found) > MOST_LEVELS:
            raise BadValue(
                f"{column.name} has {len(found)} levels; the limit is {MOST_LEVELS}. Pool them with groups=."
            )
        has_blank_level = factor in frames.factors_of(table) and frames.is_from_elsewhere(table) and column.hasnans
        return {level: [level] for level in ([None, *found] if has_blank_level else found)}
    if not pd.api.types.is_list_like(groups):
        raise BadValue("groups must be lists of levels, as in [[0], [0.001, 0.01]], or a dict of such lists.")
    named = groups if isinstance(groups, Mapping) else {", ".join(map(str, _listed(group))): group for group in groups}
    levels: dict[Any, list[Any]] = {name: _members(table, factor, group) for name, group in named.items()}
    members = [level for group in levels.values() for level in group]
    if len(set(members)) < len(members) or not set(members) & set(found):
        raise BadValue(f"groups must share out levels of {column.name}, each once. Valid: {checks.listing(found)}.")
    return levels


def _listed(group: Any) -> list[Any]:
    return [None] if group is None else frames.as_list(group)


def _members(table: pd.DataFrame, column: str, group: Any) -> list[Any]:
    """As the table has them, where a factor that is off is infinite."""
    if column in FACTORS and FACTORS[column].takes_none and not frames.is_from_elsewhere(table):
        return [FACTORS[column].in_table(FACTORS[column].clean(level)) for level in _listed(group)]
    return _listed(group)


def _with_counterparts(kept: pd.DataFrame, factor: str, in_b: pd.Series, others: list[str]) -> pd.DataFrame:
    """Twins that are alike in everything are numbered, so that nine on one side cannot all lean on one on the other."""
    shuffled = kept.sample(frac=1, random_state=0)  # the table may be sorted by its outcome
    number = shuffled.groupby([factor, *others], dropna=False).cumcount()
    sides = in_b[kept.index].groupby([*(kept[column] for column in others), number], dropna=False)
    return kept[sides.transform("nunique") == 2]


def _own_columns(table: pd.DataFrame, asked_for: list[str], value: str) -> tuple[list[str], list[str]]:
    """The user's columns that are surely settings, and those with few levels, which may be settings or outcomes.

    A setting is the same for all the seeds of a family, or else it tells apart twins that are otherwise alike.
    """
    if frames.is_from_elsewhere(table) or frames.is_timeline(table):  # their further columns are outcomes
        return [], []
    family = [column for column in table if column in (*frames.factors_of(table), *asked_for) and column not in SEEDS]
    seeds = frames.seeds_in(table)
    settings: list[str] = []
    unclear: list[str] = []
    for column in table.columns.difference([*family, *seeds, *_NO_SETTINGS, value], sort=False):
        if not table[column].map(pd.api.types.is_hashable).all():
            continue
        known, levels = [*family, *settings], table[column].nunique(dropna=False)
        if not 1 < levels <= min(MOST_LEVELS, len(table) / 2):
            continue
        is_fixed_in_families = distinct(table, [*known, column]) == distinct(table, known)
        tells_twins_apart = seeds and distinct(table, [*known, *seeds, column]) > distinct(table, [*known, *seeds])
        (settings if is_fixed_in_families or tells_twins_apart else unclear).append(column)
    return settings, unclear


def _shares_on_each_side(column: pd.Series, in_b: np.ndarray) -> pd.DataFrame:
    """A row a level, and a column for each side that has twins."""
    sides = column.astype(object).map(str).groupby(in_b)
    return pd.DataFrame({side: levels.value_counts(normalize=True) for side, levels in sides}).fillna(0).round(9)


def _imbalance(kept: pd.DataFrame, in_b: np.ndarray, columns: list[str]) -> str:
    found = [column for column in columns if _shares_on_each_side(kept[column], in_b).nunique(axis=1).gt(1).any()]
    return (
        f"the sides also differ in {checks.listing(found, 4)}, which is a confound if it is a setting" if found else ""
    )


def _confounds(kept: pd.DataFrame, in_b: np.ndarray, others: list[str]) -> str:
    """Says which hyperparameters have a level that only one side has, or that is much commoner on one side."""
    found = []
    for column in (column for column in others if column not in SEEDS):
        shares = _shares_on_each_side(kept[column], in_b)
        fewest, most = shares.min(axis=1), shares.max(axis=1)
        if ((fewest == 0) | (most - fewest > UNEVEN)).any():
            found.append(column)
    return f"confounded with {', '.join(map(str, found))}" if found else ""


def _test(kept: pd.DataFrame, values: np.ndarray, in_b: np.ndarray) -> dict[str, Any]:
    if in_b.all() or not in_b.any():
        return {"note": "one side has no twin left to count"}
    alike = bool(np.ptp(values) == 0)
    test = stats.mannwhitneyu(values[~in_b], values[in_b], alternative="two-sided")
    higher = crossed.auroc(kept, *crossed.superiority(values, in_b), side=in_b)
    p_independent = 1.0 if alike else test.pvalue
    share_seeds = any(seed_of.max() + 1 < len(kept) for seed_of in crossed.seeds_of(kept).values())
    return {
        "mean_a": values[~in_b].mean(),
        "mean_b": values[in_b].mean(),
        "u": test.statistic,
        "p_value": higher.p_value if share_seeds else p_independent,
        "p_independent": p_independent,
        "effect": 2 * higher.value - 1,
        "low": 2 * higher.low - 1,
        "high": 2 * higher.high - 1,
        "note": frames.notes(alike and "all values are equal", higher.note),
    }
