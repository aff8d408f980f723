"""The table with a row for each twin."""

import pandas as pd

from dyckinterp.report.blocks import Aside, Section
from dyckinterp.report.run import Run
from dyckinterp.report.tables import Column, column, columns, labels, table
from dyckinterp.report.wording import prose
from dyckinterp.stats import frames

MOST_FACTORS = 8  # columns of a user's. A twin's dialog has them all
# By column: its heading, and what it means.
OF_ANSWERS = {
    "as_no_rule": (
        "as no rule",
        "*As no rule* is the share of the OOD {}s on which it gives an answer that no rule gives.",
    ),
    "cluster": ("cluster", "Twins of one *cluster* give like answers to the OOD {}s."),
}
OF_TRAINING = {
    "id_convergence": (
        "ID convergence",
        "Points of [convergence](#training) are in examples, and a dash marks one that it never reached.",
    ),
    "ood_convergence": ("OOD convergence", ""),
    "settled": ("settled", "*Settled* is the share of the last fifth of its evaluations that have its final label."),
    "rule_changes": (
        "changes of rule",
        "A *change of rule* is a move between two rules that it kept to for a tenth of its training each.",
    ),
    "instability": ("instability", "*Instability* is the mean change in OOD accuracy from one evaluation to the next."),
}


def section(run: Run) -> Section:
    twins = _with_answers(run)
    further = {name: about for name, about in OF_ANSWERS.items() if name not in run.everyone}
    further |= OF_TRAINING if run.is_ours else {}
    further = {name: about for name, about in further.items() if name in twins and twins[name].notna().any()}
    result = Section("twins", "Twins", "The twins", tables={"twins": twins})
    result.add(
        "Click a name to see more of that twin, or a heading to sort. Unconverged twins sort last by OOD accuracy, "
        "since one that gives the same answer to everything may score well.",
        Aside(_names(run)),
        table(
            "twins",
            column("name", twins["name"], str, style="twin", order=_places(run)),
            labels(twins),
            column("ID accuracy", twins["id_acc"]),
            column("OOD accuracy", twins["ood_acc"], order=twins["ood_acc"].where(frames.converged(twins))),
            *_factors(run, twins),
            *columns(twins, {name: heading for name, (heading, _) in further.items()}),
        ),
        Aside(prose(" ".join(meaning for _, meaning in further.values()).replace("{}", run.item))),
    )
    return result


def _with_answers(run: Run) -> pd.DataFrame:
    """A user's column of one of these names keeps its place."""
    found = {}
    if run.embedded is not None:
        found["cluster"] = run.everyone["name"].map(run.embedded.set_index("name")["cluster"]).astype("Int64")
    if run.as_no_rule is not None:
        found["as_no_rule"] = run.everyone["name"].map(run.as_no_rule)
    return run.everyone.assign(**{name: values for name, values in found.items() if name not in run.everyone})


def _places(run: Run) -> list[int]:
    """Our twins sort as in their grid, and others as they were given."""
    twins = sorted(run.population, key=lambda twin: twin.known_config.order) if run.is_ours else run.population
    places = {twin.name: place for place, twin in enumerate(twins)}
    return [places[name] for name in run.everyone["name"]]


def _factors(run: Run, twins: pd.DataFrame) -> list[Column]:
    """Our twins' names spell their factors, but not their length of training."""
    if run.is_ours:
        return columns(twins, {name: name for name in frames.varying(twins, ["examples", "engine"])})
    return run.factor_columns(twins, [*run.factors, *frames.seeds_in(twins)])[:MOST_FACTORS]


def _names(run: Run) -> str:
    if not run.is_ours:
        return ""
    text = prose(
        "The name `L2-H4-wd0.01-i3-s1` means 2 layers, 4 heads in each, weight decay 0.01, seed 3 for the initial "
        "weights and seed 1 for the data order. Any further ending names another setting, which the twin's dialog "
        "spells out."
    )
    if (run.everyone["arch"] == "lstm").any():
        text += prose(" In `lstm-L2-h128`, 128 is the hidden size.")
    if frames.is_fork(run.everyone).any():
        text += prose(
            " The ending `_at800000-s10` says that a fork left its parent after 800,000 examples, and went on in the "
            "order of seed 10."
        )
    return text
