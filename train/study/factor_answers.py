"""The analysis of the experiment `factors`: a row for each depth and setting, against the paper's recipe."""

from dyckinterp import rules, stats
from dyckinterp.population.population import Population
from dyckinterp.report.wording import count_of, mean_or_dash
from dyckinterp.stats.frames import converged
from dyckinterp.stats.pairing import settings
from train.study.experiments import SETTINGS, factor_twins


def by_setting(twins: Population) -> dict[tuple[int, str], dict[str, str]]:
    """Rules are counted among all twins, and the rest among converged ones. A change is paired by the seeds."""
    everyone, rows = twins.table.merge(stats.convergence(twins)[["name", "jumps"]]), {}
    name_of = {name: setting for setting in SETTINGS for name in factor_twins(setting)}
    for setting in settings(everyone):
        table, good = setting.twins, setting.twins[converged(setting.twins)]
        row = {rule: count_of(table, table["rule"] == rule) for rule in (rules.FIRST_SYMBOL, rules.NESTED)}
        row |= {"converged": f"{len(good)} of {len(table)}", "ood": mean_or_dash(good, "ood_acc")}
        row["jumping"] = count_of(good, good["jumps"] > 0) if len(good) else "–"
        row["jumps"] = f"{good['jumps'].mean():.2f}" if len(good) else "–"
        for column in ("ood_acc_change", "jumps_change"):
            row[column] = mean_or_dash(table, column, "+z.2f") if setting.departures else ""
        rows[setting.n_layers, name_of[table["name"].iloc[0]]] = row
    return rows
