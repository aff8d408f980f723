"""The figures that the text of docs/results.md quotes, and the ways of writing a figure that the analyses share."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from dyckinterp import rules, stats
from dyckinterp.language.tokens import end_positions
from dyckinterp.population.population import Population
from dyckinterp.report.wording import mean_or_dash, with_interval
from dyckinterp.stats import crossed
from dyckinterp.stats.pairing import paired

Figures = dict[str, object]
Rows = Iterable[Sequence[object]]  # of a table in the docs


def figures_of(study: Population) -> Figures:
    transformers = study.where(arch="transformer")
    figures = _on_convergence(transformers) | _on_claims(study) | _on_first_symbol(transformers)
    return figures | _on_data(study)


def share_of(table: pd.DataFrame, hits: Any) -> str:
    return with_interval(crossed.proportion(table, hits), ".0%")


def ood_change(table: pd.DataFrame, factor: str, before: object, after: object) -> str:
    """The mean change in OOD accuracy, between converged twins that differ in nothing else."""
    return mean_or_dash(paired(table, factor, before, after), "ood_acc_change", "+z.2f")


def routes(table: pd.DataFrame) -> str:
    return ", ".join(f"`{kind}` in {count}" for kind, count in table["route"].value_counts().items())


def span(values: pd.Series, digits: int) -> str:
    return f"{values.min():.{digits}f} to {values.max():.{digits}f}"


def _on_convergence(study: Population) -> Figures:
    late = stats.convergence(study).merge(study.table).query("id_convergence > 385_000")
    first_right = study.history.query("id_acc > 0.99").groupby("name")["examples"].min()
    return {
        "all_right_by": f"{first_right.max():,}",
        "late": len(late),
        "late_with_decay": (late["weight_decay"] > 0).sum(),
    }


def _on_claims(study: Population) -> Figures:
    table = study.table.query("arch == 'transformer'")
    near, cell = table.query("ood_acc >= 0.9"), table.query("n_layers == 2 and weight_decay == 0.01")
    low = cell.query("ood_acc < 0.673")
    return {
        "near_nested": len(near),
        "near_nested_in_cell": near["name"].isin(cell["name"]).sum(),
        "near_nested_deep": (near["n_layers"] == 3).sum(),
        "low_in_cell": len(low),
        "low_inits": " and ".join(map(str, sorted(set(low["init_seed"])))),
    }


def _on_first_symbol(study: Population) -> Figures:
    twins = study.where(n_layers=1, weight_decay=0)
    heads = twins.analysis().merge(twins.table[["name", "rule"]])
    named = dict(list(heads[heads["first_symbol"]].groupby("rule")))
    carriers = named[rules.FIRST_SYMBOL]
    others = heads[(heads["rule"] == rules.FIRST_SYMBOL) & ~heads["first_symbol"]]
    return {
        "attention": span(carriers["first_close"], 0),
        "worst_removal": f"{carriers['ood_acc_after'].max():.3f}",
        "others_change": f"{others['ood_change_uniform'].abs().max():.3f}",
        "gap": span(carriers["gap"], 2),
        "mixed_gap": span(named[rules.MIXED]["gap"], 2),
        "counter_gap": span(named[rules.EQUAL_COUNT]["gap"], 2),
        "zeroed": f"{carriers['id_acc_zeroed'].min():.3f}",
    }


def _on_data(study: Population) -> Figures:
    data, figures = study.data, {}
    for name, split in (("train", data.train), ("test", data.id_test)):
        figures[f"short_in_{name}"] = f"{(end_positions(split.tokens[split.labels]) - 1 <= 20).mean():.0%}"
    return {"ood_length": f"{end_positions(data.ood_test.tokens).mean() - 1:.1f}", **figures}
