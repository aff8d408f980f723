"""How much of the outcome goes with the initial weights, and how much with the data order."""

from contextlib import suppress

import pandas as pd

from dyckinterp import plot, stats
from dyckinterp.errors import BadValue
from dyckinterp.report.blocks import Figure, Section
from dyckinterp.report.run import Run
from dyckinterp.report.tables import column, columns, estimates, table
from dyckinterp.report.wording import prose
from dyckinterp.stats import frames

SOURCES = {"init": "the initial weights", "order": "the data order", "interaction": "the combination of the two seeds"}


def section(run: Run) -> Section | None:
    if len(frames.seeds_in(run.grid)) == 2 and len(run.grid):
        with suppress(BadValue):  # twins from elsewhere may have the same seeds and factors
            return _section(run, stats.variance_components(run.grid))
    return None


def _section(run: Run, variance: pd.DataFrame) -> Section:
    result = Section("seeds", "Seeds", "Which seed decides the outcome?", tables={"variance": variance})
    pooled = variance[variance["family"] == "pooled"].dropna(subset="share")
    if pooled.empty:
        return result
    for keys, shares in frames.groups_of(pooled, ["arch"] if "arch" in pooled else []):
        result.find(_largest(shares, run.twins_with(keys)))
    caption = prose(
        "A *family* is a set of twins that differ only in their two seeds. The variance of their OOD accuracy splits "
        "into what goes with the initial weights, what goes with the data order, and their *interaction*, which "
        "goes only with the two combined."
    )
    shown = variance if variance["family"].nunique() > 2 else variance[variance["family"] != "pooled"]
    result.add(
        Figure("variance", plot.variance_components(shown), caption),
        "The table pools the families. It counts the converged twins that make up a full grid of seeds.",
        table(
            "variance",
            *run.factor_columns(pooled, ["arch"] if run.is_ours else []),
            column("source", pooled["component"], SOURCES.__getitem__),
            estimates("share of the variance", pooled, "share", ".0%", ends="share_"),
            *columns(
                pooled, {"n_init": "init seeds", "n_order": "shuffle seeds", "n": "twins", "n_left_out": "left out"}
            ),
            notes=pooled["note"],
        ),
    )
    return result


def _largest(shares: pd.DataFrame, twins: str) -> str:
    """It is named only if its interval lies above the others'."""
    top = shares.loc[shares["share"].idxmax()]
    if pd.isna(top["share_low"]):
        return ""
    if (shares["share_high"].drop(top.name) >= top["share_low"]).any():
        return f"The intervals are too wide to say which seed matters most to the {twins}."
    source = SOURCES[top["component"]]
    return f"Among {twins} that differ only in seeds, the largest share of the variance goes with {source}."
