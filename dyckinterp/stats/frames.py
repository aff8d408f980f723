"""Takes a Population or a plain DataFrame, and decides which twins count."""

import json
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.labels import CONVERGED_ACCURACY, MIXED, UNCONVERGED
from dyckinterp.language.parts import Parts
from dyckinterp.language.shipped_tasks import tasks
from dyckinterp.language.task import as_task
from dyckinterp.population.population import Population
from dyckinterp.twins.config import BEYOND_THE_PAPER, FACTORS, SEEDS
from dyckinterp.twins.factors import spell

Twins: TypeAlias = Population | pd.DataFrame
Columns = str | Iterable[str] | None
# What twins must share to be one family, differing in their seeds alone.
FAMILY = (*(name for name in FACTORS if name not in SEEDS), "examples", "start_sha256")
_TITLES = {name: each.title for name, each in FACTORS.items()} | {"start_sha256": "starting weights"}


def as_list(columns: Columns) -> list[str]:
    if columns is None:
        return []
    return list(map(checks.as_written, columns if pd.api.types.is_list_like(columns) else [columns]))


def _checked(frame: Any, needed: Iterable[str]) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame):
        raise BadValue(f"expected a Population or a DataFrame, not {type(frame).__name__}.")
    if frame.empty:
        raise BadValue("there are no rows to work on: the population or the table is empty.")
    # An index such as `name` is a column like any other, and a float32 weight decay is the one that was meant.
    named_index = [name for name in frame.index.names if name is not None and name not in frame]
    frame = (frame.reset_index(named_index) if named_index else frame).reset_index(drop=True)
    for column in frame.select_dtypes(["float32", "float16"]):
        frame[column] = frame[column].to_numpy().astype(str).astype(float)
    if len(found := _tasks_in(frame)) > 1:
        names = checks.listing(repr(each["task"]) for each in found)
        raise BadValue(f"these twins are of several tasks ({names}), whose numbers mean different things. Take one.")
    _fill_in_defaults(frame)
    for column in needed:
        checks.one_of("the column", column, map(str, frame.columns))
    for column in {"id_acc", "ood_acc"} & set(frame.columns):
        frame[column] = numbers(frame, column)
        if not frame[column].dropna().between(0, 1).all():
            raise BadValue(f"{column} must lie from 0 to 1. If it is in per cent, divide it by 100.")
    return frame


def _fill_in_defaults(frame: pd.DataFrame) -> None:
    """A blank is a default, as in rows from a release that lacked the factor, or None for no clipping."""
    archs = frame.get("arch", pd.Series("transformer", frame.index))
    for name in BEYOND_THE_PAPER:
        if name in frame and (blank := frame[name].isna()).any():
            defaults = archs.map({arch: usual_level(name, arch) for arch in archs.unique()})
            frame[name] = frame[name].astype(object).where(~blank, defaults).infer_objects()


def usual_level(factor: str, arch: str) -> Any:
    """Its default, as a table has it."""
    return FACTORS[factor].in_table(FACTORS[factor].usual(arch))


def numbers(frame: pd.DataFrame, column: str) -> pd.Series:
    try:
        return pd.to_numeric(frame[column]).astype(float)
    except (ValueError, TypeError) as error:
        raise BadValue(f"the column {column} must hold numbers ({error}).") from error


def table_of(twins: Twins, *needed: str) -> pd.DataFrame:
    """A row a twin, with the needed columns."""
    table = _checked(twins.table if isinstance(twins, Population) else twins, needed)
    if "name" in table and table["name"].duplicated().any():
        name = table["name"][table["name"].duplicated()].iloc[0]
        raise BadValue(f"{name} has several rows, and would count several times. Pass a table with a row a twin.")
    if "rule" in table:
        for rule in table["rule"].dropna().unique():
            checks.one_of("the rule", rule, labels_of(table))
    return table


def _tasks_in(table: pd.DataFrame) -> list[dict[str, str]]:
    """A row that does not name its task and rules, such as one of the paper's own table, is of the default task."""
    default = as_task().columns
    if table.empty or not default.keys() <= set(table):
        return [default]
    pairs = dict.fromkeys(zip(table["task"].tolist(), table["rules"].tolist(), strict=True))
    named = [{"task": task, "rules": rules} for task, rules in pairs if pd.notna(rules)]
    has_unnamed = len(named) < len(pairs)
    return [*named, default] if has_unnamed and default not in named else named


def parts_of(table: pd.DataFrame) -> Parts:
    """What the table's task declares, if it is one that ships."""
    named = _tasks_in(table.head(1))[0]
    return next((task.parts for task in tasks.values() if task.columns == named), Parts())


def rules_of(table: pd.DataFrame) -> list[str]:
    try:
        return list(map(str, json.loads(_tasks_in(table.head(1))[0]["rules"])))
    except (ValueError, TypeError) as error:
        raise BadValue("""the column `rules` must list the task's rules, as in ["SUBJECT", "NEAREST"].""") from error


def labels_of(table: pd.DataFrame) -> list[str]:
    """All that `rule` can be. Twins of a task without rules have no label."""
    rules = rules_of(table)
    return rules and [*rules, MIXED, UNCONVERGED]


def labelled_table_of(twins: Twins, *needed: str) -> pd.DataFrame:
    table = table_of(twins, "rule", *needed)
    if not rules_of(table):
        raise BadValue("this task has no rules, so its twins have no labels. stats.means gives their accuracies.")
    return table


def has_history(population: Population) -> bool:
    """Twins may have no evaluations yet, or have lost their accuracies to test strings that were in train."""
    curves = [twin.curves for twin in population]
    is_whole = not any(np.isnan(curve[column]).any() for curve in curves for column in ("id_acc", "ood_acc"))
    return is_whole and any(len(curve["examples"]) for curve in curves)


def history_of(twins: Twins) -> pd.DataFrame:
    """A row a twin and evaluation, in order."""
    needed = ["name", "examples", "id_acc", "ood_acc"]
    history = _checked(twins.history if isinstance(twins, Population) else twins, needed)
    history["examples"] = numbers(history, "examples")
    if history[needed].isna().any(axis=None) or history.duplicated(["name", "examples"]).any():
        raise BadValue("a history needs one complete row for each name and number of examples.")
    return history.iloc[np.lexsort((history["examples"], pd.factorize(history["name"])[0]))]


def finished(table: pd.DataFrame) -> pd.Series:
    return table.get("finished", pd.Series(True, table.index)).fillna(True).astype(bool)


def converged(table: pd.DataFrame) -> pd.Series:
    """The finished twins that are right in distribution. Only their OOD accuracy means anything."""
    keep = finished(table)
    if "id_acc" in table:
        keep &= table["id_acc"] >= CONVERGED_ACCURACY
    if "rule" in table:
        keep &= table["rule"] != UNCONVERGED
    return keep


def is_fork(table: pd.DataFrame) -> pd.Series:
    """A table without `parent` may still have names that say so."""
    if "parent" in table:
        return table["parent"].notna()
    return table.get("name", pd.Series("", table.index)).astype(str).str.contains(r"-s\d+.*_at\d")


def unforked(table: pd.DataFrame) -> pd.Series:
    """The twins that may count as draws from a grid. Forks share their past, so they may not."""
    if (forks := is_fork(table)).any():
        warnings.warn(
            "forks are left out, since they are no independent twins of a grid. di.stats.fate sums them up.",
            stacklevel=3,
        )
    return ~forks


def counted(table: pd.DataFrame) -> pd.Series:
    """The twins that statistics over a grid use."""
    return converged(table) & unforked(table)


def as_asked_for(table: pd.DataFrame, column: str) -> pd.Series:
    """A column in which twins of one sweep are alike. Only `examples` changes: it was rounded up to whole batches."""
    if column != "examples" or not varying(table, ["batch_size"]):
        return table[column]
    seen, batch = numbers(table, "examples").to_numpy(), numbers(table, "batch_size").fillna(1).to_numpy()
    lengths = np.unique(seen)
    shortest_that_rounds_to_it = np.searchsorted(lengths, seen - batch + 1)
    return pd.Series(lengths[shortest_that_rounds_to_it], table.index)


def varying(table: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    return [column for column in columns if column in table and as_asked_for(table, column).nunique(dropna=False) > 1]


def varying_within_arch(table: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    """That an LSTM has no heads, and a transformer no hidden size, is no variation in either."""
    parts = [part for _, part in groups_of(table, varying(table, ["arch"]))]
    return [column for column in columns if any(varying(part, [column]) for part in parts)]


def title_of(column: str) -> str:
    return _TITLES.get(column, column.replace("_", " "))


def level_in_words(column: str, level: Any) -> str:
    if column in FACTORS:
        return FACTORS[column].in_words(level)
    return spell(level) if isinstance(level, float) else str(level)


def pooling(table: pd.DataFrame, apart: Iterable[str] = (), among: Iterable[str] = FAMILY) -> str:
    """Says over which factors a figure for all of these twins is taken, or nothing if they are one family."""
    pooled = varying_within_arch(table, [column for column in among if column not in apart])
    return f"pooled over {', '.join(map(title_of, pooled))}" if pooled else ""


def groups_of(table: pd.DataFrame, by: list[str]) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """Each group's keys and rows, in order. Missing keys form a group of their own."""
    if not by:
        yield {}, table
        return
    for keys, rows in table.groupby(by, dropna=False, observed=True):
        yield dict(zip(by, keys, strict=True)), rows


def apart_by_arch(table: pd.DataFrame, by: Columns) -> list[str]:
    """The grouping asked for, with LSTMs never pooled with transformers."""
    return list(dict.fromkeys([*varying(table, ["arch"]), *as_list(by)]))


def notes(*parts: str | bool | None) -> str:
    return "; ".join(part for part in parts if part and isinstance(part, str))
