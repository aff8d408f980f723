"""The rows of the docs' tables, by the title of each table's last column."""

from collections.abc import Mapping
from typing import Any

from dyckinterp import rules, stats
from dyckinterp.paper.replication import DIFFERS, UNTESTED
from dyckinterp.population import shipped
from dyckinterp.population.population import Population
from dyckinterp.report.wording import mean_or_dash
from dyckinterp.stats.frames import converged
from dyckinterp.twins.factors import spell
from train.study import formation_answers, objective_answers, program_answers, training_string_answers
from train.study.experiments import FORK_POINTS, SETTINGS
from train.study.figures import Figures, Rows, span


def of_the_study(study: Population) -> dict[str, Rows]:
    return {"verdict": _claims(study), "95% interval": _cells(study)}


def _claims(study: Population) -> Rows:
    for row in stats.replication(study).itertuples():
        verdict = {DIFFERS: f"**{DIFFERS}**", UNTESTED: "not tested"}.get(row.verdict, row.verdict)
        yield row.claim, row.text, row.published, row.ours, verdict


def _cells(study: Population) -> Rows:
    for row in stats.published_cells(study).itertuples():
        published, ours = f"{row.published_mean:.3f} ({row.published_sd:.2f})", f"{row.mean:.3f} ({row.sd:.2f})"
        yield row.n_layers, spell(row.weight_decay), published, row.n, ours, f"{row.low:.2f} to {row.high:.2f}"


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
        "change in OOD accuracy": rows(
            settings,
            "factors_first_symbol_1_* factors_ood_acc_change_1_* factors_jumps_change_1_* "
            "factors_nested_2_* factors_ood_acc_change_2_*",
        ),
        "its mean OOD accuracy": rows(
            {count: f"{count:,}" for count in (0, 50, 500, 5000, 50_000)},
            "teaching_nested_1_* teaching_ood_1_* teaching_nested_2_* teaching_ood_2_*",
        ),
        "AUROC at 0.8": rows(predictors, "unseen_*_0.5 unseen_*_0.5_gain unseen_*_0.8"),
        "hidden size 256": rows(lstms, "LSTMs_learned_*_128 LSTMs_learned_*_256"),
    }


def of_experiments(found: Mapping[str, Population]) -> dict[str, Rows]:
    """The tables that are worked out row by row, from the twins of each experiment."""
    return {
        "share of the training set": training_string_answers.causes(found["flips"]),
        "without it": training_string_answers.steered(found),
        "labels of its twins": program_answers.outlines(program_answers.held_out(found["programs"])),
        "the rule's": program_answers.of_other_tasks(found),
        "decay 0.01": formation_answers.by_decay(found["formation"]),
        "its change from `answer`": objective_answers.outcomes(found["objectives"]),
        "exact to 24": objective_answers.errors(found["objectives"]),
        "what the programs need to say True": objective_answers.programs(found["programs-objectives"]),
        "over all twins": objective_answers.question_outcomes(found["questions"]),
        "its range": [(f"`{task}`", *row) for task in shipped.OTHER_TASKS for row in task_outcomes(found[task])],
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
