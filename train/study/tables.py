"""The rows of the docs' tables, by the title of each table's last column."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from dyckinterp import rules, stats
from dyckinterp.paper.evidence import DEPTHS
from dyckinterp.paper.replication import DIFFERS, UNTESTED
from dyckinterp.population import shipped
from dyckinterp.population.population import Population
from dyckinterp.report.wording import mean_or_dash
from dyckinterp.stats.frames import converged
from dyckinterp.stats.pairing import paired
from dyckinterp.twins.factors import spell
from train.study import program_answers, training_string_answers
from train.study.experiments import FORK_POINTS, SETTINGS, TASK_DECAY
from train.study.figures import Figures, Rows, span


def of_the_study(study: Population) -> dict[str, Rows]:
    return {"verdict": _claims(study), "95% interval": _cells(study), "their interaction": _variances(study)}


def _claims(study: Population) -> Rows:
    for row in stats.replication(study).itertuples():
        verdict = {DIFFERS: f"**{DIFFERS}**", UNTESTED: "not tested"}.get(row.verdict, row.verdict)
        yield row.claim, row.text, row.published, row.ours, verdict


def _cells(study: Population) -> Rows:
    for row in stats.published_cells(study).itertuples():
        published, ours = f"{row.published_mean:.3f} ({row.published_sd:.2f})", f"{row.mean:.3f} ({row.sd:.2f})"
        yield row.n_layers, spell(row.weight_decay), published, row.n, ours, f"{row.low:.2f} to {row.high:.2f}"


def _variances(study: Population) -> Rows:
    for layers in DEPTHS:
        pooled = stats.variance_components(study.where(arch="transformer", n_layers=layers)).query("family == 'pooled'")
        yield layers, *(f"{row.share:.0%}" for row in pooled.itertuples())


def of_figures(figures: Figures) -> dict[str, Rows]:
    """The tables whose cells are named figures."""

    def rows(headings: Mapping[Any, str], names: str) -> list[list[object]]:
        """A row for each heading. Its key takes the place of `*` in each of the names."""
        return [
            [heading, *(figures[name.replace("*", str(key))] for name in names.split())]
            for key, heading in headings.items()
        ]

    settings = {
        name: ", ".join(f"`{factor}={value!r}`" for factor, value in changes.items()) or "the paper's recipe"
        for name, changes in SETTINGS.items()
    }
    first_symbol = {
        "attention": "how many times more than uniformly it attends to a leading `)`",
        "worst_removal": "the highest OOD accuracy that is left when it is made uniform",
        "others_change": "the most that OOD accuracy moves when another head is made uniform",
        "zeroed": "the lowest ID accuracy when it is zeroed",
        "gap": "the [gap](methods.md#localize)",
        "mixed_gap": "the gap in the 9 MIXED twins",
        "counter_gap": "the gap in the 3 EQUAL-COUNT twins that have such a head",
    }
    points = {point: f"a new order from {point:,} examples on" for point in FORK_POINTS}
    heads = {"sign_matching": "sign-matching", "violation": "violation"}
    published = {"sign_matching": "sign-matching | +0.081", "violation": "violation | −0.221", "neither": "neither | "}
    labels = {"1_equal_count": "1 | EQUAL-COUNT", "1_first_symbol": "1 | FIRST-SYMBOL", "2_nested": "2 | NESTED"}
    predictors = {
        "hierarchical": "the highest hierarchical score, not fitted",
        "attention": "the follow-up study's forest on attention statistics",
        "margins": "our forest on head scores and [margins](methods.md#attribution-head-scores-and-probes)",
    }
    lstms = {"2_0": "2 | 0", "2_0.001": "2 | 0.001", "3_0": "3 | 0"}
    return {
        "measured": rows(first_symbol, "*"),
        "both together": rows(
            {"ood_acc": "OOD accuracy", "heuristic": "being FIRST-SYMBOL"},
            "seeds_*_init seeds_*_order seeds_*_interaction",
        ),
        "2 layers": rows(points, "fate_strays_1_* fate_strays_2_*")
        + rows({"": "a nudge at 500,000"}, "fate_nudged_1 fate_nudged_2"),
        "strongest route": rows(
            {"nested": rules.NESTED, "mixed": rules.MIXED},
            "circuits_*_found circuits_*_told_apart circuits_*_size circuits_*_faithfulness "
            "circuits_*_random circuits_*_routes",
        ),
        "in the circuit": rows(heads | {"other": "neither"}, "circuits_inside_*"),
        "uniform": rows(
            published, "circuits_twins_* circuits_mean_attention_* circuits_id_change_* circuits_uniform_*"
        ),
        "errors": rows(
            labels,
            "exactness_exact_* exactness_even_* exactness_rejecting_pair_* exactness_first_failure_* exactness_wrong_*",
        ),
        rules.EQUAL_COUNT: rows(
            {decay: decay for decay in ("0", "0.01", "0.1", "1")}, "adamw_first_symbol_* adamw_equal_count_*"
        ),
        "NESTED twins": rows({"0": "0 | 0.66", "0.01": "0.01 | 0.87"}, "decay_mean_* decay_nested_*"),
        "change in jumps": rows(
            settings,
            "factors_converged_1_* factors_first_symbol_1_* factors_ood_acc_change_1_* "
            "factors_jumping_1_* factors_jumps_1_* factors_jumps_change_1_*",
        ),
        "its change": rows(
            settings, "factors_converged_2_* factors_nested_2_* factors_ood_2_* factors_ood_acc_change_2_*"
        ),
        "its mean OOD accuracy": rows(
            {count: f"{count:,}" for count in (0, 50, 500, 5000, 50_000)},
            "teaching_nested_1_* teaching_ood_1_* teaching_nested_2_* teaching_ood_2_*",
        ),
        "AUROC at 0.8": rows(predictors, "unseen_*_0.5 unseen_*_0.5_gain unseen_*_0.8"),
        "hidden size 256": rows(lstms, "LSTMs_learned_*_128 LSTMs_learned_*_256"),
        "mean accuracy of a random subspace": rows({1: "1", 4: "4"}, "LSTMs_rank_* LSTMs_random_*"),
    }


def of_experiments(study: Population) -> dict[str, Rows]:
    """The tables on training strings, on programs and on the other tasks."""
    programs = program_answers.held_out(shipped.done_so_far("programs"))
    found = {task: twins for task in shipped.OTHER_TASKS if len(twins := shipped.done_so_far(task))}
    return {
        "share of the training set": training_string_answers.causes(shipped.done_so_far("flips")),
        "without it": training_string_answers.steered(),
        "their labels": training_string_answers.transferred(),
        "slight violations": program_answers.agreements(programs),
        "labels of its twins": program_answers.outlines(programs),
        "brackets forgiven": program_answers.votes(study),
        "the rule's": program_answers.of_other_tasks(),
        "its range": [(f"`{task}`", *row) for task, twins in found.items() for row in task_outcomes(twins)],
        "settings with several labels": [(f"`{task}`", *task_effects(twins).values()) for task, twins in found.items()],
    }


def task_outcomes(twins: Population) -> list[tuple[str, str, str, str]]:
    """A row a setting: its name, its twins' labels, and the mean and range of OOD accuracy in those that converge."""
    rows = []
    for (arch, layers, decay), table in twins.table.groupby(["arch", "n_layers", "weight_decay"], sort=False):
        setting = "LSTM" if arch == "lstm" else f"{layers}, decay {decay:g}"
        counts, good = table["rule"].value_counts(), table[converged(table)]
        labels = ", ".join(f"{counts[label]} {label}" for label in twins.task.labels if label in counts)
        rows.append((setting, labels, mean_or_dash(good, "ood_acc"), span(good["ood_acc"], 2) if len(good) else "–"))
    return rows


def task_effects(twins: Population) -> dict[str, str]:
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
