"""Which rule each twin took."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dyckinterp import plot, stats
from dyckinterp.report.blocks import Figure, Section
from dyckinterp.report.run import Run
from dyckinterp.report.sections.settings import clear_gains
from dyckinterp.report.tables import Column, Table, column, estimates, table
from dyckinterp.report.wording import interval, joined, prose, tally
from dyckinterp.stats import crossed, frames
from dyckinterp.twins.config import FACTORS

MOST_SPLITS = 3  # findings that each give one setting's labels


def section(run: Run) -> Section | None:
    if run.grid.empty:
        return None
    title = "Which rule did each twin take?" if run.rules else "Where did each twin end up?"
    result = Section("rules", "Rules" if run.rules else "Outcomes", title)
    by = run.settings
    if run.is_ours:  # the CSV files always have the paper's two factors
        by = ["n_layers", *(name for name in by if name in run.unusual), "weight_decay"]
    means = stats.means(run.grid, by)
    shares = stats.rule_shares(run.grid, by) if run.rules else None
    result.tables = {"means": means} if shares is None else {"rules": shares, "means": means}

    result.find(*clear_gains(run), *_split(run), _as_no_rule(run))
    first, *others = _figures(run)
    result.add(first, _intervals(run), _table(run, means, shares), *others)
    return result


def _figures(run: Run) -> list[Figure]:
    """The first is the one that best shows what the run varies."""
    figures = []
    goes_by_accuracy = run.is_ours and run.task is not None and run.task.parts.labelling.levels is not None
    if run.rules and run.settings and (run.unusual or not goes_by_accuracy):
        caption = "Each bar is the share of the finished twins of one setting that have that label."
        if set(run.unusual) & FACTORS.keys() - {"mix"}:
            caption = prose("{} The settings are [explained below](#settings).", caption)
        if "mix" in run.unusual:
            caption = prose("{} A *mix* puts [other kinds of string](#kinds) into the training set.", caption)
        figures.append(Figure("rules", plot.rule_shares(run.grid, run.settings), caption))
    if run.is_ours and not run.unusual and {"n_layers", "weight_decay"} & set(run.factors):
        figures.append(Figure("depth", plot.ood_by_depth(run.grid), _exact_accuracies(run)))
    if not run.is_ours and run.settings:
        figures.append(Figure("settings", plot.ood_by_setting(run.grid, run.settings)))
    is_said = any(each.name == "depth" for each in figures)
    figures.append(Figure("histogram", plot.ood_histogram(run.grid), "" if is_said else _exact_accuracies(run)))
    if run.embedded is not None:
        caption = prose(
            "Twins lie close together if they give like answers to the OOD {}s. The groups that they form are the "
            "*clusters* in [the table of twins](#twins).",
            run.item,
        )
        figures.append(Figure("embedding", plot.embedding(run.select(run.grid), run.embedded), caption))
    return figures


def _exact_accuracies(run: Run) -> str:
    """Of three rules or more, they are known only where the OOD test is at hand."""
    if run.data and run.data.rule_test is run.data.ood_test:
        test = run.data.ood_test
        scores = {rule: np.mean(answers == test.answers) for rule, answers in test.verdicts.items() if len(test)}
    elif run.task is None:
        answers = run.population.rule_answers("ood_test")
        scores = {rule: (answers[rule] == answers.iloc[:, 0]).mean() for rule in answers}
    else:
        scores = dict(zip(run.rules, (1, 0), strict=True)) if run.data is None and len(run.rules) == 2 else {}
    parts = joined(f"{score:.2f} under {rule}" for rule, score in scores.items())
    return parts and f"A twin that follows a rule exactly has an OOD accuracy of {parts}."


def _split(run: Run) -> Iterator[str]:
    """A sentence for each setting, if those are few and have no finding of their own. LSTMs always stand apart."""
    is_short = not run.unusual and len(run.good[run.settings].drop_duplicates()) <= MOST_SPLITS
    groups = frames.groups_of(run.good, run.settings if is_short else ["arch"] if run.task else [])
    for keys, twins in sorted(groups, key=lambda group: group[0].get("arch") == "lstm"):
        labels, named = twins["rule"].dropna(), run.twins_with(keys)
        if len(labels) == 1:
            yield f"Of the {named}, the one that converged is labelled {labels.iloc[0]}."
        elif labels.nunique() == 1:
            yield f"All converged {named} are labelled {labels.iloc[0]}."
        elif len(labels):
            yield f"The converged {named} split into {tally(labels)}."


def _as_no_rule(run: Run) -> str:
    if run.as_no_rule is None or not (shares := run.as_no_rule[run.good["name"]]).any():
        return ""
    return f"A converged twin answers as no rule does on up to {shares.max():.1%} of the OOD {run.item}s."


def _intervals(run: Run) -> str:
    if run.good.empty:
        return ""
    counted = "The table counts the finished twins with each label, and its mean is over the converged ones. "
    text = counted if run.rules else "The mean is over the converged twins. "
    if why := crossed.too_few(crossed.seeds_of(run.grid[frames.finished(run.grid)]), crossed.FEWEST_SEEDS):
        return text + f"It has no intervals, since {why}."
    text += "A range in parentheses is a 95% interval, and after a count it is for that count's share."
    if frames.seeds_in(run.grid):
        return text + " Intervals allow for the seeds that twins share, so they can be far wider than a count suggests."
    return text + " Intervals take the twins to be independent of each other."


def _table(run: Run, means: pd.DataFrame, shares: pd.DataFrame | None) -> Table:
    """`means` has a row a setting, and `shares` a row a setting and label, in the same order."""
    parts = run.factor_columns(means, run.settings)
    mean = estimates("mean OOD accuracy", means, "mean")
    if shares is None:
        return table("rules", *parts, column("converged twins", means["n"]), mean, notes=means["note"])
    by_label = [rows for _, rows in shares.groupby("rule", sort=False)]
    counts = [_counts(rows) for rows in by_label if rows["count"].any()]
    return table("rules", *parts, column("twins", by_label[0]["n"]), *counts, mean, notes=by_label[0]["note"])


def _counts(rows: pd.DataFrame) -> Column:
    texts = [f"{row['count']}{interval(row['low'], row['high'], '.0%')}" for row in rows.to_dict("records")]
    return column(rows["rule"].iloc[0], texts)
