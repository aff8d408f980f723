"""The analysis of the other tasks' experiments: which of the paper's findings carry over."""

import pandas as pd

from dyckinterp.population.population import Population
from dyckinterp.report.wording import mean_or_dash
from dyckinterp.stats.frames import converged
from dyckinterp.stats.pairing import paired
from train.study.experiments import TASK_DECAY
from train.study.figures import span


def outcomes(twins: Population) -> list[tuple[str, str, str, str]]:
    """A row a setting: its name, its twins' labels, and the mean and range of OOD accuracy in those that converge."""
    rows = []
    for (arch, layers, decay), table in twins.table.groupby(["arch", "n_layers", "weight_decay"], sort=False):
        setting = "LSTM" if arch == "lstm" else f"{layers}, decay {decay:g}"
        counts, good = table["rule"].value_counts(), table[converged(table)]
        labels = ", ".join(f"{counts[label]} {label}" for label in twins.task.labels if label in counts)
        rows.append((setting, labels, mean_or_dash(good, "ood_acc"), span(good["ood_acc"], 2) if len(good) else "–"))
    return rows


def effects(twins: Population) -> dict[str, str]:
    """Changes in OOD accuracy, between converged transformers that differ in nothing else."""
    table = twins.table.query("arch == 'transformer'")
    table = table[converged(table)]
    labels = table.groupby(["n_layers", "weight_decay"])["rule"].nunique()
    return {
        "depth": _change(table, "n_layers", 1, 2),
        "decay_1": _change(table[table["n_layers"] == 1], "weight_decay", 0, TASK_DECAY),
        "decay_2": _change(table[table["n_layers"] == 2], "weight_decay", 0, TASK_DECAY),
        "split": f"{(labels > 1).sum()} of {len(labels)}",
    }


def _change(table: pd.DataFrame, factor: str, before: float, after: float) -> str:
    return mean_or_dash(paired(table, factor, before, after), "ood_acc_change", "+z.2f")
