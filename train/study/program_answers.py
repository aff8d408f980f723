"""The analysis of the experiments on programs. It leaves out the twins on which `explain` was developed."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from sklearn.linear_model import LogisticRegression

from dyckinterp import rules
from dyckinterp.language.answers import Truths
from dyckinterp.language.shipped_tasks.brackets.strings import depths
from dyckinterp.language.variables import at_symbols
from dyckinterp.population import shipped
from dyckinterp.population.population import Population
from dyckinterp.programs.source import compiled
from dyckinterp.report.wording import count_of, tally
from dyckinterp.stats.analyses import on_ood_strings
from dyckinterp.stats.frames import converged
from train.study.experiments import DEVELOPED_ON
from train.study.figures import Figures, Rows

Counts = Int[np.ndarray, "string 2"]  # of the brackets below depth 0, and of those above it
SLIGHT = "slight violations"
RARE = 3  # outlines that fewer twins of a depth have share a row
PAIR = "()"
ABOVE = 20  # brackets above depth 0, in the string for which a vote's forgiveness is given


def held_out(twins: Population) -> pd.DataFrame:
    """A row for each converged twin and class of strings."""
    table = twins.table
    table = table[converged(table) & (table["shuffle_seed"] != DEVELOPED_ON)]
    return table.merge(twins.analysis("programs"), on="name")


def quartiles(values: pd.Series, style: str = ".3f") -> str:
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    return f"{median:{style}} ({low:{style}} to {high:{style}})"


def outlines(programs: pd.DataFrame) -> Rows:
    for layers, table in on_ood_strings(programs).groupby("n_layers"):
        fitting = table[table["fits"]]
        counts = fitting["outline"].value_counts()
        for outline in counts.index[counts >= RARE]:
            yield layers, outline, tally(fitting["rule"][fitting["outline"] == outline])
        if len(rare := counts.index[counts < RARE]):
            yield layers, f"others ({len(rare)})", tally(fitting["rule"][fitting["outline"].isin(rare)])
        if not table["fits"].all():
            yield layers, "no short program fits", tally(table["rule"][~table["fits"]])


def _fitted(counts: Counts, said: Truths) -> Float[np.ndarray, "3"]:
    """The start and the two weights. Truths that are all the same need a start alone."""
    if said.all() or not said.any():
        return np.array([1.0 if said.all() else -1.0, 0, 0])
    vote = LogisticRegression(C=100, solver="newton-cholesky").fit(counts, said)
    return np.array([*vote.intercept_, *vote.coef_[0]])


def vote_of(counts: Counts, said: Truths) -> dict[str, float]:
    """Each half of the strings scores the fit to the other half."""
    in_first = np.arange(len(said)) < len(said) / 2
    right = 0
    for half in (in_first, ~in_first):
        start, *weights = _fitted(counts[~half], said[~half])
        right += np.sum((start + counts[half] @ weights > 0) == said[half])
    start, below, above = _fitted(counts, said)
    return {
        "agreement": right / len(said),
        "constant": max(said.mean(), 1 - said.mean()),
        "forgiven": (start + ABOVE * above) / -below if below < 0 < above else np.nan,
    }


def shared_votes(study: Population) -> pd.DataFrame:
    """One vote for every twin, with three numbers of its own: a start, and weights for brackets below and above 0.

    These two terms were the first that a greedy search chose on the twins of `DEVELOPED_ON`. They are fitted to a
    twin's stored answers to the OOD test.
    """
    tokens = study.data.ood_test.tokens
    counts = np.column_stack([((sign * depths(tokens) > 0) & at_symbols(tokens)).sum(1) for sign in (-1, 1)])
    rows = []
    for twin in study.where(arch="transformer", n_layers=[2, 3], rule=[rules.NESTED, rules.MIXED]):
        if twin.known_config.shuffle_seed != DEVELOPED_ON:
            rows.append({"rule": twin.rule} | vote_of(counts, rules.answers(twin.predictions["ood_test"])))
    return pd.DataFrame(rows)


def on_the_pair(programs: pd.DataFrame) -> pd.DataFrame:
    """Whether each program rejects `()`, and its twin. They differ just if that is among the counterexamples."""
    table = on_ood_strings(programs)
    foreseen = table["source"].map(lambda source: not compiled(source, {})(PAIR)).astype(bool)
    differs = table["counterexamples"].map(lambda strings: PAIR in strings.split("\n")).astype(bool)
    return table.assign(foreseen=foreseen, rejects=foreseen != differs)


def figures(twins: Population, study: Population) -> Figures:
    programs = held_out(twins).query("n_layers > 1")
    deeper = on_ood_strings(programs).query("rule in (@rules.NESTED, @rules.MIXED)")
    slight = programs[(programs["n_layers"] == 2) & (programs["strings"] == SLIGHT)]
    medians = {"deeper": deeper["agreement"], "slight": slight["agreement"], "slight_rule": slight["rule_agreement"]}
    found: Figures = {key: f"{values.median():.2f}" for key, values in medians.items()}
    for rule, votes in shared_votes(study).groupby("rule"):
        found[f"vote_{rule.lower()}"] = f"{votes['agreement'].median():.2f}"
        found[f"constant_{rule.lower()}"] = f"{votes['constant'].median():.2f}"
        found[f"forgiven_{rule.lower()}"] = f"{votes['forgiven'].median():.0f}"
    pair = on_the_pair(programs)
    for key, table in {"foreseen": pair[pair["rejects"]], "false_alarms": pair[~pair["rejects"]]}.items():
        found[key] = count_of(table, table["foreseen"])
    return found


def of_other_tasks(found: Mapping[str, Population]) -> Rows:
    for task in shipped.OTHER_TASKS:
        for layers, table in on_ood_strings(held_out(found[f"programs-{task}"])).groupby("n_layers"):
            medians = (f"{table[column].median():.2f}" for column in ("agreement", "rule_agreement"))
            yield f"`{task}`", layers, f"{table['fits'].sum()} of {len(table)}", *medians
