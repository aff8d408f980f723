"""How much of the variance is due to the initial weights, to the data order, and to their interaction."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from dyckinterp.errors import BadValue
from dyckinterp.stats import frames
from dyckinterp.stats.crossed import FEWEST_WITHOUT_BOUNDS, TINY
from dyckinterp.stats.frames import SEEDS, Columns, Twins
from dyckinterp.twins.config import FACTORS

COMPONENTS = ("init", "order", "interaction")
DRAWS = 20_000
_NUMBERS = [f"{name}{end}" for name in ("variance", "share") for end in ("", "_low", "_high")]


def variance_components(twins: Twins, value: str = "ood_acc", family: Columns = None) -> pd.DataFrame:
    """Split the variance of an outcome between the initial weights, the data order and their interaction.

    A twin is a function of its two seeds, so there is no noise term. Where twins are missing, seeds are dropped
    until a family's table is full. The parts come from a two-way random-effects analysis of variance, with negative
    estimates taken as 0, and generalised pivotal intervals. The `pooled` rows average the families' mean squares.
    Those have fewer degrees of freedom where leaving out a seed moves them much, as with two peaks or alike families.

    Intervals need 8 inits crossed with 8 orders. Where each twin has a pair of seeds of its own, as by default, the
    two kinds cannot be told apart, and there are no shares: name `shuffle_seeds` to cross them.

    `value` is the column of outcomes. The twins of one `family` share those columns, by default every hyperparameter.
    A timeline gives all these rows for each of its points, with `examples`.

    Returns:
        Three rows a family, and three for `family == "pooled"`: `init`, `order` and `interaction`. Each has its
        `variance` and its `share` of their sum, with 95% intervals (`_low`, `_high`).
    """
    if isinstance(twins, pd.DataFrame) and frames.is_timeline(twins) and twins["examples"].nunique() > 1:
        timeline = frames.rows_of(twins, "examples", value)  # to pool its points would count a twin at each of them
        points = [
            variance_components(rows, value, family).assign(examples=at) for at, rows in timeline.groupby("examples")
        ]
        return pd.concat(points, ignore_index=True)
    table = frames.table_of(twins, value, *frames.as_list(family))
    if lacking := [column for column in SEEDS if column not in table]:
        raise BadValue(
            f"telling the initial weights from the data order needs both kinds of seed, and the column "
            f"{lacking[0]!r} does not exist. stats.means gives the spread over all seeds, as `sd`."
        )
    table[value] = frames.numbers(table, value)
    usable = frames.counted(table) & np.isfinite(table[value]) & table[list(SEEDS)].notna().all(axis=1)
    factors = [column for column in frames.factors_of(table) if column != value]
    unfinished_apart = [column for column in factors if column != "examples" or frames.varying(table[usable], [column])]
    by = frames.varying(table, unfinished_apart) if family is None else frames.apart_by_arch(table, family)

    # The label names the keys too, so a factor loses nothing if it has the name of a column of the result.
    rows, grids = [], []
    for keys, group in frames.groups_of(table, by):
        kept = group[usable[group.index]]
        if kept.duplicated(list(SEEDS)).any():
            raise BadValue("two twins of one family have the same seeds: name what tells them apart in family=.")
        grid = _complete(kept.pivot(index=SEEDS[0], columns=SEEDS[1], values=value))
        label = {"family": _label(keys, frames.is_from_elsewhere(table))}
        rows += _rows(label | keys | label, [grid], group, value)
        grids.append((keys.get("arch"), grid, group))

    for arch in dict.fromkeys(arch for arch, _, _ in grids):
        of_arch = [(grid, group) for each, grid, group in grids if each is arch or each == arch]
        ours = [grid for grid, _ in of_arch if min(grid.shape) > 1]
        # Pooling needs the same seeds in every family: take the seeds that keep the most twins.
        seeds = dict.fromkeys((tuple(grid.index), tuple(grid.columns)) for grid in ours)
        options = [_cut_to(ours, list(inits), list(orders)) for inits, orders in seeds]
        pooled = max(options, key=lambda option: sum(grid.size for grid in option), default=[pd.DataFrame()])
        keys = {"family": "pooled"} | ({"arch": arch} if "arch" in by else {})
        rows += _rows(keys, pooled, pd.concat(group for _, group in of_arch), value)
    return pd.DataFrame(rows)


def _cut_to(grids: list[pd.DataFrame], inits: list[int], orders: list[int]) -> list[pd.DataFrame]:
    """The part with these seeds, of each grid that has them all."""
    return [grid.loc[inits, orders] for grid in grids if {*inits} <= {*grid.index} and {*orders} <= {*grid.columns}]


def _label(keys: dict[str, Any], is_from_elsewhere: bool) -> str:
    """As in a twin's name: `L1-H2-wd0`."""
    if is_from_elsewhere:
        return ", ".join(f"{key}={frames.level_in_words(key, value)}" for key, value in keys.items()) or "all"
    return "-".join(filter(None, (_word(key, value, keys) for key, value in keys.items() if pd.notna(value)))) or "all"


def _word(key: str, value: Any, keys: dict[str, Any]) -> str:
    factor, words = FACTORS.get(key), frames.level_in_words(key, value)
    if key == "readout":  # only an LSTM has a choice of it
        return words if keys.get("arch", "lstm") == "lstm" else ""
    if key == "optimizer":
        return words
    if factor is None or not (factor.in_paper_grid if factor.words is None else value in factor.words):
        return f"{key}={words}"
    return factor.in_name(value)


def _complete(grid: pd.DataFrame) -> pd.DataFrame:
    """Drops, one at a time, the seed whose line has the largest share of its cells missing."""
    while grid.isna().any(axis=None):
        by_init, by_order = grid.isna().mean(axis=1), grid.isna().mean(axis=0)
        if by_init.max() >= by_order.max():
            grid = grid.drop(index=by_init.idxmax())
        else:
            grid = grid.drop(columns=by_order.idxmax())
    return grid


def _rows(keys: dict[str, Any], grids: list[pd.DataFrame], twins: pd.DataFrame, value: str) -> list[dict[str, Any]]:
    a, b = grids[0].shape
    used = a * b * len(grids) if min(a, b) > 1 else 0
    found, why = np.full((len(_NUMBERS), 3), np.nan), "needs 2 init seeds crossed with 2 shuffle seeds, all converged"
    if used:
        found, why = _estimate(np.stack([grid.to_numpy(float) for grid in grids])), ""
        if np.isnan(found[3]).all():
            why = "no variance to share out: these twins all have one value"
        elif min(a, b) < FEWEST_WITHOUT_BOUNDS:
            why = f"an interval needs {FEWEST_WITHOUT_BOUNDS} seeds of each kind, not {a} × {b}"
    rows, why = [], frames.notes(why, frames.why_left_out(twins, value))
    for component, column in zip(COMPONENTS, found.T, strict=True):
        counts = {"n_init": a, "n_order": b, "n": used, "n_left_out": len(twins) - used, "note": why}
        rows.append(keys | {"component": component} | dict(zip(_NUMBERS, column, strict=True)) | counts)
    return rows


def _mean_squares(y: Float[np.ndarray, "family init order"]) -> Float[np.ndarray, " component"]:
    _, inits, orders = y.shape
    y = y - y.mean((1, 2), keepdims=True)
    init, order = y.mean(2, keepdims=True), y.mean(1, keepdims=True)
    sums = [orders * np.square(init).sum(), inits * np.square(order).sum(), np.square(y - init - order).sum()]
    return np.array(sums) / _degrees_if_normal(y)


def _degrees_if_normal(y: Float[np.ndarray, "family init order"]) -> Float[np.ndarray, " component"]:
    families, inits, orders = y.shape
    return families * np.array([inits - 1, orders - 1, (inits - 1) * (orders - 1)])


def _degrees(y: Float[np.ndarray, "family init order"]) -> Float[np.ndarray, " component"]:
    """Those of a chi-squared variable that varies as each mean square does, by the jackknife over each kind of seed."""
    variance = np.zeros(len(COMPONENTS))
    for axis in (1, 2):
        seeds = y.shape[axis]
        without_one = [_mean_squares(np.delete(y, seed, axis)) for seed in range(seeds)]
        variance += (seeds - 1) * np.var(without_one, axis=0)
    return np.clip(2 * _mean_squares(y) ** 2 / (variance + TINY**2), 1, _degrees_if_normal(y))


def _estimate(y: Float[np.ndarray, "family init order"]) -> Float[np.ndarray, "number component"]:
    """The two-way random-effects analysis of variance, with generalised pivotal intervals if there are enough seeds."""
    (_, inits, orders), squares = y.shape, _mean_squares(y)
    found = np.full((len(_NUMBERS), len(COMPONENTS)), np.nan)
    if squares.sum() < TINY:
        found[0] = 0
        return found

    def components(squares: Float[np.ndarray, "... component"]) -> tuple[np.ndarray, np.ndarray]:
        variances = np.maximum(0, (squares - squares[..., 2:] * [1, 1, 0]) / [orders, inits, 1])
        return variances, variances / variances.sum(-1, keepdims=True)

    found[0], found[3] = components(squares)
    if min(inits, orders) >= FEWEST_WITHOUT_BOUNDS:
        degrees = _degrees(y)
        chi_squared = np.random.default_rng(0).chisquare(degrees, (DRAWS, len(COMPONENTS)))
        # A mean square below the interaction's is luck, and would shrink its interval to the one point 0.
        draws = np.maximum(squares, squares[2]) * degrees / chi_squared
        found[1:3], found[4:6] = (np.percentile(drawn, [2.5, 97.5], axis=0) for drawn in components(draws))
        found[4], found[5] = np.minimum(found[4], found[3]), np.maximum(found[5], found[3])
    return found
