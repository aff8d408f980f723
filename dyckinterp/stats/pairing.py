"""Twins beside those of the same seeds that differ in a factor, or that keep to the paper's recipe."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from dyckinterp.errors import BadValue
from dyckinterp.stats.frames import (
    FAMILY,
    SEEDS,
    as_asked_for,
    converged,
    finished,
    groups_of,
    usual_level,
    varying_within_arch,
)
from dyckinterp.twins.config import BEYOND_THE_PAPER

OUTCOMES = ("ood_acc", "jumps")


class Setting(NamedTuple):
    arch: str
    n_layers: int
    departures: dict[str, Any]  # none for the usual setting
    # The finished ones. `ood_acc_change` and `jumps_change` are there where both of a pair converge.
    twins: pd.DataFrame


def counterparts(table: pd.DataFrame, controls: pd.Index, apart: Sequence[str]) -> pd.DataFrame:
    """For each twin, the row of the control that differs from it only in the factors `apart`, or else a blank row."""
    keys = pd.DataFrame({column: as_asked_for(table, column) for column in (*FAMILY, *SEEDS) if column in table})
    if keys.duplicated().any():
        raise BadValue("some twins have the same seeds and factors, and so cannot be paired. Keep one of each.")
    alike = keys.drop(columns=list(apart))
    found = alike.merge(alike.loc[controls].assign(control=controls), how="left")
    return table.reindex(found["control"]).set_axis(table.index)


def paired(table: pd.DataFrame, factor: str, before: Any, after: Any) -> pd.DataFrame:
    """The converged twins of one level that have a converged counterpart at another, with their `ood_acc_change`."""
    table = table[converged(table)]
    controls = counterparts(table, table.index[table[factor] == before], [factor])
    table = table.assign(ood_acc_change=table["ood_acc"] - controls["ood_acc"])
    return table[table[factor] == after].dropna(subset="ood_acc_change")


def settings(table: pd.DataFrame) -> Iterator[Setting]:
    """`table` has a row a twin, with its `jumps`. Within each number of layers, the usual setting comes first."""
    factors = varying_within_arch(table, BEYOND_THE_PAPER)
    table = table[finished(table)].astype(dict.fromkeys(OUTCOMES, float))
    for keys, family in groups_of(table, ["arch", "n_layers"]):
        defaults = {name: usual_level(name, keys["arch"]) for name in factors}
        groups = [
            ({name: level for name, level in levels.items() if pd.notna(level) and level != defaults[name]}, twins)
            for levels, twins in groups_of(family, factors)
        ]
        usual = next((twins for departures, twins in groups if not departures), family[:0])
        before = counterparts(family, usual.index[converged(usual)], factors)
        changes = {f"{name}_change": (family[name] - before[name]).where(converged(family)) for name in OUTCOMES}
        for departures, twins in sorted(groups, key=lambda group: [factors.index(name) for name in group[0]]):
            yield Setting(keys["arch"], int(keys["n_layers"]), departures, twins.join(pd.DataFrame(changes)))
