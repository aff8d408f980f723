"""Twins beside those of the same seeds that differ in a factor or a mix, or that keep to the paper's recipe."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dyckinterp.errors import BadValue
from dyckinterp.stats import crossed, frames
from dyckinterp.stats.frames import SEEDS, Twins
from dyckinterp.twins.config import BEYOND_THE_PAPER
from dyckinterp.twins.mixes import NONE

OUTCOMES = ("ood_acc", "jumps")


class Setting(NamedTuple):
    arch: str
    n_layers: int
    departures: dict[str, Any]  # none for the usual setting
    # The finished ones. `ood_acc_change` and `jumps_change` are there where both of a pair converge.
    twins: pd.DataFrame
    compared: list[str]  # the factors in which the settings differ


def counterparts(table: pd.DataFrame, controls: pd.Index, apart: Sequence[str]) -> pd.DataFrame:
    """For each twin, the row of the control that differs from it only in the factors `apart`, or else a blank row."""
    columns = [*frames.factors_of(table), *frames.seeds_in(table)]
    keys = pd.DataFrame({column: frames.as_asked_for(table, column) for column in columns})
    if keys.duplicated().any():
        raise BadValue("some twins have the same seeds and factors, and so cannot be paired. Keep one of each.")
    alike = keys.drop(columns=list(apart))
    found = alike.merge(alike.loc[controls].assign(control=controls), how="left")
    return table.reindex(found["control"]).set_axis(table.index)


def paired(table: pd.DataFrame, factor: str, before: Any, after: Any) -> pd.DataFrame:
    """The converged twins of one level that have a converged counterpart at another, with their `ood_acc_change`."""
    table = table[frames.converged(table)]
    controls = counterparts(table, table.index[table[factor] == before], [factor])
    table = table.assign(ood_acc_change=table["ood_acc"] - controls["ood_acc"])
    return table[table[factor] == after].dropna(subset="ood_acc_change")


def settings(table: pd.DataFrame) -> Iterator[Setting]:
    """`table` has a row a twin, with its `jumps`. Within each number of layers, the usual setting comes first."""
    factors = frames.varying_within_arch(table, BEYOND_THE_PAPER)
    table = table[frames.finished(table)].astype(dict.fromkeys(OUTCOMES, float))
    for keys, family in frames.groups_of(table, ["arch", "n_layers"]):
        defaults = {name: frames.usual_level(name, keys["arch"]) for name in factors}
        groups = [
            ({name: level for name, level in levels.items() if pd.notna(level) and level != defaults[name]}, twins)
            for levels, twins in frames.groups_of(family, factors)
        ]
        usual = next((twins for departures, twins in groups if not departures), family[:0])
        before = counterparts(family, usual.index[frames.converged(usual)], factors)
        changes = {f"{name}_change": (family[name] - before[name]).where(frames.converged(family)) for name in OUTCOMES}
        for departures, twins in sorted(groups, key=lambda group: [factors.index(name) for name in group[0]]):
            yield Setting(keys["arch"], int(keys["n_layers"]), departures, twins.join(pd.DataFrame(changes)), factors)


def mix_effects(twins: Twins) -> pd.DataFrame:
    """The change in each rule's share that each `mix` brings, against unmixed twins that differ in nothing else.

    The change is the share of pairs that gain the rule, less the share that lose it. Its interval joins those two
    shares' own, by Zou and Donner's method (Statistics in Medicine 27, 2008).

    Returns:
        A row for each `mix`, `rule`, and level of any other factor that varies. Over `n` pairs of finished twins, the
        rule's share goes from `unmixed` to `mixed`. That is a `change`, with a 95% interval from `low` to `high`.
    """
    table = frames.labelled_table_of(twins, "mix", *SEEDS)
    labels, rows = frames.labels_of(table), []
    table = table[frames.finished(table) & frames.unforked(table) & table["rule"].notna()]
    for keys, family in frames.groups_of(
        table, frames.varying(table, [column for column in frames.factors_of(table) if column != "mix"])
    ):
        is_unmixed = family["mix"] == NONE
        family = family.assign(unmixed=counterparts(family, family.index[is_unmixed], ["mix"])["rule"])
        for mix, group in family[~is_unmixed].groupby("mix", sort=False):
            pairs = group.dropna(subset="unmixed")
            for rule in labels if len(pairs) else ():
                mixed, unmixed = pairs["rule"] == rule, pairs["unmixed"] == rule
                counts = {"n": len(pairs), "n_left_out": len(group) - len(pairs)}
                shares = {"unmixed": unmixed.mean(), "mixed": mixed.mean()}
                change = paired_change(pairs, unmixed, mixed).columns("change")
                rows.append({"mix": mix} | keys | {"rule": rule} | counts | shares | change)
    if not rows:
        raise BadValue("no mixed twin here has a finished, unmixed one with its seeds. di.data_effects trains both.")
    return pd.DataFrame(rows).assign(**table.filter(["task", "rules"]).iloc[0])


def paired_change(pairs: pd.DataFrame, before: pd.Series, after: pd.Series) -> crossed.Estimate:
    """Unlike Student's interval, this does not shrink to a point when every pair does the same."""
    gain, loss = crossed.proportion(pairs, after & ~before), crossed.proportion(pairs, before & ~after)
    both = gain.value * loss.value
    opposed = np.sqrt(both / ((1 - gain.value) * (1 - loss.value))) if both else 0.0  # no pair can do both

    def joined(one: float, other: float) -> float:
        return float(np.sqrt(one**2 + other**2 + 2 * opposed * one * other))

    change = gain.value - loss.value
    low = change - joined(gain.value - gain.low, loss.high - loss.value)
    high = change + joined(gain.high - gain.value, loss.value - loss.low)
    return crossed.Estimate(change, float(np.clip(low, -1, 1)), float(np.clip(high, -1, 1)), gain.note)
