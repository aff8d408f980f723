"""Joins twins' stored analyses to their rows. The report and the docs take their answers from here."""

import pandas as pd

from dyckinterp.programs.string_classes import OOD
from dyckinterp.stats.frames import SEEDS
from dyckinterp.training.flip_search import ONE_EXAMPLE, TESTED

GOOD_SWAP = 0.9  # the accuracy from which a subspace counts as carrying the count


def with_circuits(twins: pd.DataFrame, edges: pd.DataFrame) -> pd.DataFrame:
    """The twins that have a circuit, with its figures and its `route`.

    That is the kind of edge into the last layer's heads that has the largest absolute effect in all, or "none".
    """
    edges = edges[edges["size"] > 0].merge(twins[["name", "n_layers"]], on="name")
    figures = edges.groupby("name")[["size", "faithfulness", "random", "told_apart"]].first()
    inward = edges.loc[[row.target.startswith(f"L{row.n_layers - 1}H") for row in edges.itertuples()]]
    effects = inward["effect"].abs().groupby([inward["name"], inward["kind"]]).sum().reset_index()
    routes = effects.sort_values("effect").groupby("name")["kind"].last()
    return twins.join(figures.assign(route=routes.reindex(figures.index, fill_value="none")), on="name", how="inner")


def verified(twins: pd.DataFrame, checked: pd.DataFrame) -> pd.DataFrame:
    """The twins that were held to their own label, with their `wrong` strings in all, and the `shortest`."""
    totals = checked.groupby("name").agg(
        against=("against", "first"),
        length=("length", "max"),
        wrong=("wrong", "sum"),
        wrongly_rejected=("wrongly_rejected", "sum"),
        shortest=("shortest", "first"),
    )
    table = twins.join(totals, on="name", how="inner")
    return table[table["rule"] == table["against"]]


def tested_flips(twins: pd.DataFrame, flips: pd.DataFrame) -> pd.DataFrame:
    """With their twins' seeds. A flip is `caused` if skipping one example undoes it."""
    tested = flips[flips["verdict"].isin(TESTED)].merge(twins[["name", *SEEDS]])
    return tested.assign(caused=tested["verdict"] == ONE_EXAMPLE)


def first_layer_swaps(twins: pd.DataFrame, swaps: pd.DataFrame) -> pd.DataFrame:
    """A row an LSTM and rank, which says whether a subspace of its first layer's cells `carries` the count."""
    first = twins.merge(swaps[swaps["at"] == "blocks.0.hook_cell"].dropna(subset="accuracy"), on="name")
    return first.assign(carries=first["accuracy"] >= GOOD_SWAP)


def on_ood_strings(programs: pd.DataFrame) -> pd.DataFrame:
    """One row for each twin's program."""
    return programs[programs["strings"] == OOD]
