"""How a sweep ends: the table of rules, the derived files, and any checksums to compare."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dyckinterp.files import write_csv
from dyckinterp.language.drawing import make_data
from dyckinterp.language.labels import UNCONVERGED
from dyckinterp.sweeps.options import Options
from dyckinterp.twins.config import BEYOND_THE_PAPER, TwinConfig

if TYPE_CHECKING:
    import pandas as pd

    from dyckinterp.population.population import Population

_RECIPE = ("examples", *BEYOND_THE_PAPER, "parent", "forked_at", "teach", "taught_share")


def rule_table(table: pd.DataFrame) -> str:
    """Twins of each rule, by depth, weight decay and any part of the recipe that varies.

    The OOD mean leaves out unconverged twins: one that gives every string the same answer may score 1 there.
    """
    import pandas as pd

    from dyckinterp.stats.frames import labels_of, level_in_words, varying_within_arch

    recipe = varying_within_arch(table, _RECIPE)
    table = table.assign(**{key: table[key].astype(object).where(table[key].notna(), "-") for key in recipe})
    cells = list(table.groupby(["arch", "n_layers", "weight_decay", *recipe], sort=False))
    keys = pd.DataFrame(
        {"arch": arch, "layers": layers, "weight decay": level_in_words("weight_decay", decay)}
        | {key: level_in_words(key, value) for key, value in zip(recipe, rest, strict=True)}
        | {"twins": len(cell)}
        for (arch, layers, decay, *rest), cell in cells
    ).sort_values(["arch", "layers"], ascending=[False, True], kind="stable")
    counts = pd.DataFrame({rule: int((cell["rule"] == rule).sum()) for rule in labels_of(table)} for _, cell in cells)
    means = pd.DataFrame(
        {"mean ID": cell["id_acc"].mean(), "mean OOD": cell["ood_acc"][cell["rule"] != UNCONVERGED].mean()}
        for _, cell in cells
    )
    if set(table["arch"]) == {"transformer"}:
        keys = keys.drop(columns="arch")
    shown = pd.concat([keys, counts, means], axis=1).loc[keys.index]
    text = shown.to_string(index=False, float_format="{:.3f}".format, na_rep="-")
    if (table["rule"] == UNCONVERGED).any():
        text += "\nMean OOD is over converged twins."
    return text


def against_study(population: Population, configs: Sequence[TwinConfig]) -> tuple[list[str], dict[str, str]]:
    """A line on each twin's checksum, and those twins that ought to match the study's and do not."""
    from dyckinterp.population import shipped

    study_twins, lines, broken = shipped.listed(config.name for config in configs), [], {}
    task = population.task
    same_data = bool(study_twins) and task.is_shipped and population.data.sha256 == make_data(task=task).sha256
    for twin in (population[config.name] for config in configs if config.name in population):
        listed = study_twins.get(twin.name)
        if listed is None:
            verdict = "the shipped study does not have this twin"
        elif not same_data or twin.examples != listed.examples:
            verdict = "not compared, since the study has other data or another length"
        elif twin.sha256 == listed.sha256:
            verdict = "matches the study"
        elif listed.numerics is None:
            verdict = "not the study's bits: its twin was trained on a torch engine, which promises none"
        elif twin.numerics is None or twin.numerics != listed.numerics:
            verdict = "not the study's bits, which only the native engine promises"
        else:
            verdict = broken[twin.name] = f"DIFFERS from the study's {listed.sha256[:12]}. Please report that as a bug."
        lines.append(f"{twin.name}: checksum {twin.sha256[:12]}: {verdict}")
    return lines, broken


def conclude(population: Population, configs: Sequence[TwinConfig], options: Options) -> dict[str, str]:
    """Returns any further failures."""
    for reason in population.left_out:
        options.say(f"Left out: {reason}")
    if not len(population):
        return {}
    table = population.table
    write_csv(table, options.out / "twins.csv")
    if table["finished"].any():
        options.say(f"\n{rule_table(table[table['finished']])}\n")
    if unfinished := int((~table["finished"]).sum()):
        options.say(
            f"Not counted, since the sweep that last trained them was stopped short of its --examples: {unfinished} "
            f"of the folder's {len(table)} twins. That sweep's command finishes them."
        )
    lines, broken = against_study(population, configs) if options.twins else ([], {})
    for line in lines:
        options.say(line)
    if options.report:
        from dyckinterp.report import write_report

        options.say(f"Report: {write_report(population)}")
    return broken
