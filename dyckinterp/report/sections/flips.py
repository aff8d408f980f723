"""The sudden changes in twins' OOD accuracy, and the training examples behind them."""

import pandas as pd

from dyckinterp import plot
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.task import Task
from dyckinterp.report.blocks import Figure, Folded, Section
from dyckinterp.report.run import Run
from dyckinterp.report.tables import Table, column, columns, names, table
from dyckinterp.report.wording import count_of, median_of, out_of, prose
from dyckinterp.stats import analyses
from dyckinterp.training.flip_search import ONE_EXAMPLE

ACCURACIES = {"ood_before": "OOD accuracy before", "ood_after": "after", "ood_without": "after, if it is skipped"}


def section(run: Run) -> Section | None:
    if run.task is None or (flips := run.analysis_of_all("flips", run.good)) is None:
        return None
    result = Section("flips", "Flips", "Which examples flip a twin?", tables={"flips": flips})
    most_caused = (flips["verdict"] == ONE_EXAMPLE).groupby(flips["name"]).sum().idxmax()
    caption = prose(
        "A *flip* is a sudden change of over 0.2 in OOD accuracy. One example *causes* it if training again "
        "without that example undoes over half of the change, and training without an ordinary one does not. This is "
        "the twin with the most such flips."
    )
    result.add(Figure("flips", plot.flips(run.population[str(most_caused)], flips), caption))
    if len(tested := analyses.tested_flips(run.good, flips)):
        result.find(f"One training example causes {out_of(tested['caused'])} flips that were tested.")
        result.add(f"One example causes {count_of(tested, tested['caused'])} of the flips that were tested.")
    if len(causes := tested[tested["caused"]]):
        if (repeats := causes["string"].value_counts()).iloc[0] > 2:
            result.find(prose("The string `{}` alone causes {} of them.", repeats.index[0], repeats.iloc[0]))
        result.add(_causes(causes, run.task))
    every = table(
        "flips",
        names(flips),
        column("suspected example", flips["example"]),
        column("its string", flips["string"], style="code"),
        *columns(flips, ACCURACIES | {"verdict": "cause"}),
    )
    result.add(Folded("Every flip", every))
    return result


def _causes(causes: pd.DataFrame, task: Task) -> Table:
    answers = Dataset(causes["string"].tolist(), causes["label"].tolist(), task=task).answers
    strings = causes["string"].groupby(answers)
    return table(
        "causes",
        column("the example's answer", [str(task.answers[answer]) for answer, _ in strings]),
        column("flips that such examples cause", strings.size()),
        column("their median length", [median_of(each.map(task.alphabet.split).map(len)) for _, each in strings]),
        column("the commonest", [each.mode()[0] for _, each in strings], style="code"),
    )
