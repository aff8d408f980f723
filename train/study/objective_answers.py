"""The analysis of the experiments `objectives` and `questions`. docs/experiments.md says what was added afterwards."""

import pandas as pd

from dyckinterp import rules
from dyckinterp.population.population import Population
from dyckinterp.report.wording import count_of, mean_of, mean_or_dash, tally, with_interval
from dyckinterp.stats import analyses
from dyckinterp.stats.frames import converged
from dyckinterp.stats.pairing import counterparts, paired, paired_change
from dyckinterp.twins import mixes
from dyckinterp.twins.config import NEXT_TOKEN
from train.study.experiments import CENTRE_EMBEDDED, EVERY_LENGTH, RIGHT_BRANCHING
from train.study.figures import Figures, Rows, ood_change, routes
from train.study.program_answers import SLIGHT, quartiles

SHORT, LONGEST = 16, 24  # brackets. Every twin is tried on all strings up to the first
MAIN = "MAIN"
DATA = {
    mixes.NONE: "the usual",
    EVERY_LENGTH: "every length",
    CENTRE_EMBEDDED: "centre-embedded",
    RIGHT_BRANCHING: "right-branching",
}


def _settings(table: pd.DataFrame) -> list[tuple[tuple[object, ...], pd.DataFrame]]:
    """Each setting's first cells and its twins, with the usual data first."""
    groups = table.groupby([table["mix"].map(list(DATA).index), "n_layers", "objective"])
    return [((layers, list(DATA.values())[mix], f"`{objective}`"), each) for (mix, layers, objective), each in groups]


def outcomes(twins: Population) -> Rows:
    changes = paired(twins.table, "objective", "answer", NEXT_TOKEN).set_index("name")["ood_acc_change"]
    for cells, table in _settings(twins.table.join(changes, on="name")):
        ood = mean_or_dash(table[converged(table)], "ood_acc")
        yield *cells, tally(table["rule"]), ood, mean_or_dash(table, "ood_acc_change", "+z.2f")


def with_errors(twins: Population) -> pd.DataFrame:
    """`errs_at` is the length of the shortest error known. A twin is `exact` only if every string was tried."""
    checked = twins.analysis("exactness")
    short = checked[checked["length"] <= SHORT]
    by_twin = {
        "wrong": short.groupby("name")["wrong"].sum(),
        "wrong_if_even": short[short["length"] % 2 == 0].groupby("name")["wrong"].sum(),
    }
    table = analyses.with_known_errors(twins.table, checked).join(pd.DataFrame(by_twin), on="name")
    return table.assign(exact=analyses.exact_to(table, LONGEST))


def errors(twins: Population) -> Rows:
    for cells, table in _settings(with_errors(twins).query("n_layers > 1")):
        wrong = f"{table['wrong'].median():,.10g}", f"{table['wrong'].min():,.0f}"
        without_errors = table["wrong_if_even"] == 0, table["wrong"] == 0, table["exact"]
        yield *cells, *wrong, *(count_of(table, each) for each in without_errors)


def programs(twins: Population) -> Rows:
    """A route leads into the second layer's heads, in deeper twins too, so that all compare with `circuits`."""
    found = twins.table.merge(twins.analysis("programs"), on="name")
    circuits = analyses.with_circuits(twins.table, twins.analysis("circuits"), layer=1)
    for cells, table in _settings(found):
        own, slight = circuits[circuits["name"].isin(table["name"])], table[table["strings"] == SLIGHT]
        each = analyses.on_ood_strings(table)
        outlines = each["outline"].where(each["fits"], "no short program fits").value_counts()
        in_words = "; ".join(f"{outline} ({count})" for outline, count in outlines.items())
        agreements = (quartiles(slight[column], ".2f") for column in ("rule_agreement", "agreement"))
        yield *cells, routes(own), *agreements, in_words


def _change_in_share(table: pd.DataFrame, rule: str, factor: str, before: str, after: str) -> str:
    controls = counterparts(table, table.index[table[factor] == before], [factor])
    pairs = table.assign(before=controls["rule"])[table[factor] == after].dropna(subset="before")
    return with_interval(paired_change(pairs, pairs["before"] == rule, pairs["rule"] == rule), "+z.0%")


def objective_figures(twins: Population, _: Population) -> Figures:
    table = with_errors(twins)
    exact = table[table["exact"]]
    figures: Figures = {
        "exact": f"{len(exact)} of {len(table)}",
        "later_errors": " and ".join(f"{length:g}" for length in exact["errs_at"]),
    }
    for (layers, objective), each in table[table["mix"] == mixes.NONE].groupby(["n_layers", "objective"]):
        rule = rules.FIRST_SYMBOL if layers == 1 else rules.NESTED
        figures[f"{layers}_{objective}"] = count_of(each, each["rule"] == rule)
    return figures


def question_outcomes(twins: Population) -> Rows:
    for (_, *cells), table in _settings(twins.table):
        means = mean_or_dash(table[converged(table)], "ood_acc"), mean_of(table, "ood_acc")
        yield *cells, tally(table["rule"]), count_of(table, table["rule"] == MAIN), *means


def question_contrasts(twins: Population) -> Figures:
    """Changes in OOD accuracy are between converged twins, and those in the share of MAIN between all twins."""
    contrasts = {
        "objective": ("objective", "answer", NEXT_TOKEN),
        "embedding": ("mix", RIGHT_BRANCHING, CENTRE_EMBEDDED),
        "more_embedding": ("mix", mixes.NONE, CENTRE_EMBEDDED),
    }
    figures: Figures = {}
    for key, contrast in contrasts.items():
        figures[f"{key}_ood"] = ood_change(twins.table, *contrast)
        figures[f"{key}_main"] = _change_in_share(twins.table, MAIN, *contrast)
    return figures


def question_figures(twins: Population, _: Population) -> Figures:
    """With the circuits of the MAIN twins, of all settings."""
    edges = twins.analysis("circuits").query("size > 0")
    table = analyses.with_circuits(twins.where(rule=MAIN).table, edges)
    edges = edges[edges["name"].isin(table["name"])]
    with_early_head = edges["name"][edges["target"].str.startswith("L0H")]
    return question_contrasts(twins) | {
        "size": mean_of(table, "size", ".1f"),
        "faithfulness": mean_of(table, "faithfulness"),
        "route": count_of(table, table["route"] == "MLP→v"),
        "early_head": count_of(table, table["name"].isin(with_early_head)),
    }
