"""The run beside the paper's published claims."""

import pandas as pd

from dyckinterp import stats
from dyckinterp.language.drawing import make_data
from dyckinterp.paper.replication import AGREES, DIFFERS, UNTESTED
from dyckinterp.report.blocks import Commands, Folded, Section
from dyckinterp.report.run import Run
from dyckinterp.report.tables import Table, column, columns, estimates, table
from dyckinterp.report.wording import joined, prose
from dyckinterp.twins.run_folder import RunFolder

CLAIM = {"claim": "claim", "text": "what it says"}


def section(run: Run) -> Section | None:
    if not (run.is_ours and run.task and run.task.has("replication") and len(run.grid)):
        return None
    grid = run.select(run.grid)
    claims, cells = stats.replication(grid), stats.published_cells(grid)
    result = Section("replication", "Replication", "How does it compare with the paper?")
    result.tables = {"replication": claims, "cells": cells}
    result.find(verdicts(claims))
    tested, untested, cells = (
        claims[claims["verdict"] != UNTESTED],
        claims[claims["verdict"] == UNTESTED],
        cells[cells["n"] > 0],
    )
    result.add(
        prose(
            "The claims are those of Li, Kaufmann, Alvarez-Melis and Saphra, *Twin Studies of Factors in OOD "
            "Generalization*, and of its follow-up, arXiv 2507.06445. Only twins trained by the paper's recipe count."
        )
    )
    if len(tested):
        result.add(
            prose(
                "Ranges are 95% intervals, and wide ones agree easily. A plain *p* takes twins as independent, as the "
                "paper's do, and *p over seeds* does not. The CSV file gives each verdict's criterion."
            ),
            table(
                "replication",
                *columns(tested, CLAIM | {"verdict": "verdict", "published": "the paper", "ours": "this run"}),
            ),
        )
    if len(cells):
        result.add("This is the OOD accuracy of the transformers, beside the paper's.", _cells(cells))
    if len(untested):
        result.add(
            prose(
                "This run does not test {} of the {} claims. These commands train enough twins to test them all. Add "
                "`--dry-run` to a sweep to see how long it will take.",
                *(len(untested), len(claims)),
            ),
            Commands(commands_for_all_claims(run)),
            Folded(
                "What each untested claim needs",
                table("untested", *columns(untested, CLAIM | {"ours": "what it needs"})),
            ),
        )
    return result


def verdicts(claims: pd.DataFrame) -> str:
    agreed, differing = (claims["claim"][claims["verdict"] == verdict].tolist() for verdict in (AGREES, DIFFERS))
    if not (tested := len(agreed) + len(differing)):
        return ""
    if tested == 1:
        return f"This run tests one published claim, and {'agrees with' if agreed else 'differs from'} it."
    text = f"This run agrees with {len(agreed)} of the {tested} published claims that it tests"
    return text + (
        f", and differs on claim{'s' * (len(differing) > 1)} {joined(map(str, differing))}." if differing else "."
    )


def _cells(cells: pd.DataFrame) -> Table:
    return table(
        "cells",
        column("layers", cells["n_layers"]),
        column("weight decay", cells["weight_decay"], "{:g}".format),
        column("mean OOD accuracy in the paper", cells["published_mean"], "{:.2f}".format),
        estimates("in this run", cells, "mean"),
        column("its standard deviation in the paper", cells["published_sd"], "{:.2f}".format),
        column("in this run", cells["sd"], "{:.2f}".format),
        column("twins", cells["n"]),
        notes=cells["note"],
    )


def commands_for_all_claims(run: Run) -> list[str]:
    folder, out = run.population.folder, "runs/paper"
    if folder is not None and run.population.data.sha256 == make_data().sha256:
        out = RunFolder(folder).quoted
    return [
        f"python -m train.sweep --out {out} --preset paper --init-seeds 0 1 2",
        f"python -m train.sweep --out {out} --preset paper-lstm --hidden 128 --weight-decay 0 --shuffle-seeds 0",
        f"python -m dyckinterp analyze {out}",
        f"python -m dyckinterp report {out}",
    ]
