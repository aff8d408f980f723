"""The analysis of the experiments on training strings: flips and steering."""

from collections.abc import Mapping

import pandas as pd

from dyckinterp import rules
from dyckinterp.language.answers import Truths
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.shipped_tasks.brackets.strings import depths
from dyckinterp.language.tokens import end_positions
from dyckinterp.population.population import Population
from dyckinterp.report.wording import count_of, mean_of
from dyckinterp.stats.analyses import tested_flips
from dyckinterp.twins import mixes
from train.study.experiments import SECOND_TRIES, STEERING
from train.study.figures import Figures, Rows

SHORT = 12  # brackets


def _sorts_of(strings: Dataset) -> dict[str, Truths]:
    surplus, is_short = abs(depths(strings.tokens)[:, -1]), end_positions(strings.tokens) - 1 <= SHORT
    return {
        f"nested, of up to {SHORT} brackets": (surplus == 0) & is_short,
        "nested, and longer": (surplus == 0) & ~is_short,
        "the counts differ by 2": surplus == 2,
        "they differ by more": surplus > 2,
    }


def causes(twins: Population) -> Rows:
    """The strings that cause flips, beside the training set."""
    caused = tested_flips(twins.table, twins.analysis("flips")).query("caused")
    in_training = _sorts_of(twins.data.train)
    for sort, is_of_it in _sorts_of(Dataset(caused["string"].tolist())).items():
        yield sort, count_of(caused, is_of_it), f"{in_training[sort].mean():.1%}"


def flip_figures(twins: Population, _: Population) -> Figures:
    tested = tested_flips(twins.table, twins.analysis("flips"))
    return {"caused": count_of(tested, tested["caused"])}


def _with_mix(table: pd.DataFrame, layers: int, mix: str) -> pd.DataFrame:
    return table[(table["n_layers"] == layers) & (table["mix"] == mix)]


def steered(found: Mapping[str, Population]) -> Rows:
    experiments = {"brackets": "steering", "agreement": "steering-agreement"}
    by_task = {task: found[name].table for task, name in experiments.items()}
    for (task, layers), toward in STEERING.items():
        second = [(f"{rule}, second try", rule, mix) for rule, mix in SECOND_TRIES.get((task, layers), {}).items()]
        for title, rule, mix in [*((rule, rule, mix) for rule, mix in toward.items()), *second]:
            tables = (_with_mix(by_task[task], layers, each) for each in (mix, mixes.NONE))
            yield f"`{task}`, {layers}", title, f"`{mix}`", *(count_of(each, each["rule"] == rule) for each in tables)


def steering_figures(twins: Population, _: Population) -> Figures:
    """How many slight violations the NESTED twins of two layers notice."""
    noticed = twins.analysis("circuits").groupby("name")["told_apart"].first()
    table = twins.where(n_layers=2, rule=rules.NESTED).table.join(noticed, on="name")
    wanted = {"steered": STEERING["brackets", 2][rules.NESTED], "unmixed": mixes.NONE}
    return {f"{key}_notice": mean_of(table[table["mix"] == mix], "told_apart", ".0%") for key, mix in wanted.items()}
