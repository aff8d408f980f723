"""Whether twins follow a rule on every string."""

from collections.abc import Iterator

import pandas as pd

from dyckinterp.plot.style import rule_colours
from dyckinterp.report import pictures
from dyckinterp.report.blocks import Figure, Folded, Section
from dyckinterp.report.run import Run
from dyckinterp.report.tables import column, columns, labels, names, table
from dyckinterp.report.wording import count_of, median_of, out_of, prose
from dyckinterp.stats import analyses, frames

COUNTS = {"length": "up to length", "strings": "strings", "wrong": "wrong", "wrongly_rejected": "wrongly rejected"}
SEARCH = {"tried_beyond": "longer strings tried", "found_beyond": "errors found in those"}


def section(run: Run) -> Section | None:
    result = Section("verification", "Exactness", "Does a twin follow its rule on every string?")
    checked = run.analysis_of_all("verification", run.good)
    if checked is not None and len(twins := analyses.verified(run.good, checked)):
        _add_against_labels(run, result, twins, checked)
    if (checked := run.analysis_of_all("exactness", run.good)) is not None:
        _add_against_the_first_rule(run, result, checked)
    return result if result.tables else None


def _add_against_labels(run: Run, result: Section, twins: pd.DataFrame, checked: pd.DataFrame) -> None:
    result.tables["verification"] = twins
    result.find(*_findings(twins))
    caption = "Each twin with a rule's label was held to that rule on every string in its grammar, up to some length."
    if len(tried := twins[twins["strings"] > 0]):
        result.add(
            Figure("exactness", pictures.without_errors(_shares(run, tried, checked), rule_colours(twins)), caption)
        )
        result.add(f"No error was found at those lengths in {count_of(tried, tried['wrong'] == 0)} of the twins.")
    if "tried_beyond" in twins:
        result.add(
            "A search then tried longer strings. It seeks errors out, so the share that it found is no error rate. "
            "Where it found none, there may be some all the same."
        )
    whole = twins.astype({name: "Int64" for name in (*COUNTS, *SEARCH) if name in twins})
    result.add(
        table(
            "verification",
            names(whole),
            labels(whole),
            *columns(whole, COUNTS),
            column("shortest error", whole["shortest"], style="code"),
            *columns(whole, SEARCH),
        )
    )


def _findings(twins: pd.DataFrame) -> Iterator[str]:
    longest = twins["length"].max()
    if len(unchecked := twins[twins["strings"] == 0]):  # no string of their rule's grammar is short enough
        errs = unchecked["found_beyond"] > 0
        yield f"A search of long strings finds errors in {out_of(errs)} twins with a rule's label."
    if (twins := twins[twins["strings"] > 0]).empty:
        return
    is_exact = twins["wrong"] == 0
    yield f"The rule of a twin's label holds on every string of up to {longest} symbols in {out_of(is_exact)} twins."
    if len(exact := twins[is_exact]) and "found_beyond" in exact and exact["found_beyond"].notna().all():
        yield f"A search of longer strings finds errors in {out_of(exact['found_beyond'] > 0)} of those twins."
    if len(shortest := twins["shortest"].value_counts()) and shortest.iloc[0] > 1:
        yield prose("The shortest error is most often `{}`, as it is in {} twins.", shortest.index[0], shortest.iloc[0])


def _shares(run: Run, twins: pd.DataFrame, checked: pd.DataFrame) -> dict[tuple[str, str], pd.Series]:
    """For each label and sort of twin, the share that has made no error up to each length."""
    errors = checked.pivot(index="length", columns="name", values="wrong").cumsum()
    shares = {}
    for keys, group in frames.groups_of(twins, ["arch", "n_layers", "rule"]):
        label = keys.pop("rule")
        shares[label, run.twins_with(keys)] = (errors[group["name"]] == 0).mean(axis=1)
    return shares


def _add_against_the_first_rule(run: Run, result: Section, checked: pd.DataFrame) -> None:
    result.tables["exactness"], rule = checked, run.rules[0]
    twins = analyses.with_known_errors(run.good, checked)
    longest = twins["tried_to"].max()
    is_exact = analyses.exact_to(twins, longest)
    if is_exact.any():
        result.find(f"{rule} holds on every string of up to {longest} symbols in {out_of(is_exact)} converged twins.")
    result.find(f"An error against {rule} was found in {out_of(twins['errs_at'].notna())} converged twins.")
    each_twin = table(
        "errors",
        names(twins),
        labels(twins),
        column("all strings tried up to length", twins["tried_to"]),
        column("length of the shortest known error", twins["errs_at"]),
    )
    result.add(
        f"Every converged twin was held to {rule} on all the short strings in its grammar, if it has any, and a search "
        "then tried longer ones. Where no error was found, there may be one on a longer string all the same.",
        run.summary("exactness", twins, run.settings, _known_errors),
        Folded("Each twin", each_twin),
    )


def _known_errors(twins: pd.DataFrame) -> dict[str, str]:
    return {
        "twins with no known error": count_of(twins, twins["errs_at"].isna()),
        "median length of the others' shortest known error": median_of(twins["errs_at"]),
    }
