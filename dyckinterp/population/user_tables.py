"""Checks the tables that describe a population from elsewhere: its models' names, its items, and its columns."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

import pandas as pd

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.files import has_telling_index
from dyckinterp.language.labels import MIXED, UNCONVERGED
from dyckinterp.language.task import MOST_RULES, line_of_text
from dyckinterp.population.answer_key import quoted
from dyckinterp.twins.config import SEEDS

# Statistics read these columns of a population's table, so a column of the user's cannot take their names.
OUR_COLUMNS = ("name", "ood_acc", "rule", "finished", "converged", "converged_at", "task", "rules", "factors", "sha256")


def as_names(noun: str, given: Iterable[Any]) -> list[str]:
    """Each as text. A whole number stands for its digits."""
    names = []
    for name in map(checks.as_written, given):
        is_whole = isinstance(name, int) and not isinstance(name, bool)
        if not (is_whole or (isinstance(name, str) and name.strip())):
            remedy = "Join the levels of a MultiIndex into one name." if isinstance(name, tuple) else "Rename it."
            raise BadValue(f"a {noun}'s name must be text or a whole number, not {name!r:.60}. {remedy}")
        names.append(str(name))
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise BadValue(f"more than one {noun} is called {quoted(repeated)}. Give each {noun} a name of its own.")
    return names


def require_table(argument: str, table: Any, shape: str) -> None:
    if not isinstance(table, pd.DataFrame) or not len(table):
        found = "one without rows" if isinstance(table, pd.DataFrame) else f"a {type(table).__name__}"
        raise BadValue(f"`{argument}` must be a DataFrame with {shape}, not {found}.")


def rule_names(rules: pd.DataFrame) -> list[str]:
    names = [line_of_text("a rule's name", name) for name in as_names("rule", rules.columns)]
    if not 2 <= len(names) <= MOST_RULES:
        raise BadValue(f"`rules` must have from 2 to {MOST_RULES} columns, one for each rule, and it has {len(names)}.")
    if taken := [name for name in names if name in (MIXED, UNCONVERGED, "name", "id_acc")]:
        raise BadValue(f"a rule cannot be called {taken[0]!r}, which has another meaning in tables. Rename it.")
    return names


def in_order_of(answers: pd.DataFrame, rules: pd.DataFrame) -> pd.DataFrame:
    """The rules' rows, in the order of the answers' items."""
    for argument, items in (("answers", answers.index), ("rules", rules.index)):
        if items.has_duplicates:
            raise BadValue(
                f"`{argument}` has several rows for an item: {quoted(items[items.duplicated()].unique())}. "
                "Keep one of each, or give each row an index of its own."
            )
        if items.to_frame().isna().any(axis=None):
            raise BadValue(f"an item in the index of `{argument}` is missing (NaN or None). Give each item a name.")
    levels = list(answers.index.names)
    if len(set(levels)) == len(levels) > 1 and set(levels) == set(rules.index.names):
        rules = rules.reorder_levels(levels)
    places = {item: place for place, item in enumerate(rules.index)}
    if fault := _not_lined_up("item", "rules", list(answers.index), list(places)):
        is_transposed = set(answers.columns) == places.keys()
        remedy = "Pass answers.T, with a row an item." if is_transposed else "Both need the same index, in any order."
        raise BadValue(f"the items of `answers` and `rules` do not line up: {fault}. {remedy}")
    return rules.iloc[[places[item] for item in answers.index]]


def _not_lined_up(noun: str, argument: str, wanted: list[Any], found: list[Any]) -> str:
    faults = []
    for verb, these, others in (("lacks", wanted, set(found)), ("also has", found, set(wanted))):
        if odd := [each for each in these if each not in others]:
            faults.append(f"{verb} {checks.count(len(odd), noun)} ({quoted(odd)})")
    return f"`{argument}` {' and '.join(faults)}" if faults else ""


def own_columns(names: list[str], twins: pd.DataFrame | None) -> pd.DataFrame:
    """The user's `twins`, with a row for each of these models, in their order."""
    if twins is None:
        return pd.DataFrame(index=names)
    require_table("twins", twins, "a row a model, indexed by the models' names")
    if list(twins.columns).count("name") == 1 and (not has_telling_index(twins) or twins["name"].eq(twins.index).all()):
        twins = twins.set_index("name")
    twins = twins.set_axis(as_names("model", twins.index)).set_axis(as_names("column", twins.columns), axis=1)
    if fault := _not_lined_up("model", "twins", names, list(twins.index)):
        raise BadValue(f"the models do not line up: {fault}. Its index must hold the models' names, in any order.")
    if taken := [column for column in OUR_COLUMNS if column in twins]:
        raise BadValue(
            f"`twins` has the column {quoted(taken)}, a name that the population needs for itself. Drop or rename it."
        )
    table = pd.DataFrame({column: list(map(_plain, twins[column].loc[names].array)) for column in twins}, names)
    if "id_acc" in table:
        for name, accuracy in table["id_acc"].items():
            checks.real(f"the id_acc of {name!r}", accuracy, 0, 1)
    return table


def _plain(cell: Any) -> Any:
    """As it would come back from a CSV file, whether its column was categorical, nullable or float32."""
    return None if cell is pd.NA else checks.as_written(cell)


def factors_among(table: pd.DataFrame, outcomes: str | Iterable[str]) -> list[str]:
    """The columns that are neither seeds nor outcomes."""
    others = [column for column in table if column not in SEEDS]
    named = checks.some_of("the outcome", outcomes, others)
    factors = [column for column in others if column not in (*named, "id_acc")]
    for column in (*factors, *table.filter(SEEDS)):
        try:
            sorted(set(table[column].dropna()))
        except TypeError as error:
            raise BadValue(
                f"the levels of the column {column!r} cannot be told apart and put in order ({error}). "
                "Make them all text or all numbers, or name the column in outcomes= if it is no factor."
            ) from error
    return factors


def is_among(column: pd.Series, levels: list[Any]) -> pd.Series:
    """None stands for a blank, which pandas holds as NaN in a column of numbers."""
    return column.isin(levels) | (column.isna() & any(level is None for level in levels))


def distinct(table: pd.DataFrame, columns: list[str]) -> int:
    """How many combinations of these columns' levels occur."""
    return len(table[columns].drop_duplicates()) if columns else 1


def as_cell(names: Iterable[str]) -> str:
    """A list as a table holds it, so that it survives a CSV file."""
    return json.dumps(list(names), ensure_ascii=False)
