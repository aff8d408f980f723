"""What mixing strings into the training set does to each rule's share, between twins of the same seeds."""

import numpy as np
import pandas as pd

from dyckinterp.errors import BadValue
from dyckinterp.stats import crossed
from dyckinterp.stats.frames import (
    FAMILY,
    SEEDS,
    Twins,
    finished,
    groups_of,
    labelled_table_of,
    labels_of,
    unforked,
    varying,
)
from dyckinterp.stats.pairing import counterparts
from dyckinterp.twins.mixes import NONE


def mix_effects(twins: Twins) -> pd.DataFrame:
    """The change in each rule's share that each `mix` brings, against unmixed twins that differ in nothing else.

    The change is the share of pairs that gain the rule, less the share that lose it. Its interval joins those two
    shares' own, by Zou and Donner's method (Statistics in Medicine 27, 2008).

    Args:
        twins: A Population, or a DataFrame shaped like its `table`.

    Returns:
        A row for each `mix`, `rule`, and level of any other factor that varies. Over `n` pairs of finished twins, the
        rule's share goes from `unmixed` to `mixed`. That is a `change`, with a 95% interval from `low` to `high`.
    """
    table = labelled_table_of(twins, "mix", *SEEDS)
    labels, rows = labels_of(table), []
    table = table[finished(table) & unforked(table) & table["rule"].notna()]
    for keys, family in groups_of(table, varying(table, [column for column in FAMILY if column != "mix"])):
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
