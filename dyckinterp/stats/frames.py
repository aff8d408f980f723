"""Takes a Population or a plain DataFrame, and decides which twins count."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dyckinterp import checks
from dyckinterp.language.rules import CONVERGED_ACCURACY, LABELS, UNCONVERGED
from dyckinterp.population.population import Population

Twins: TypeAlias = Population | pd.DataFrame
Columns = str | Iterable[str] | None
SEEDS = ("init_seed", "shuffle_seed")
# What twins must share to be one family, differing in their seeds alone.
FAMILY: tuple[str, ...] = (
    "arch",
    "n_layers",
    "n_heads",
    "hidden",
    "weight_decay",
    "d_model",
    "lr",
    "batch_size",
    "readout",
    "examples",
)
FAMILY += ("optimizer", "start_sha256")


def as_list(columns: Columns) -> list[str]:
    if columns is None:
        return []
    return list(map(checks.as_written, columns if pd.api.types.is_list_like(columns) else [columns]))


def _checked(frame: Any, needed: Iterable[str]) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"expected a Population or a DataFrame, not {type(frame).__name__}.")
    if frame.empty:
        raise ValueError("there are no rows to work on: the population or the table is empty.")
    # An index such as `name` is a column like any other, and a float32 weight decay is the one that was meant.
    named_index = [name for name in frame.index.names if name is not None and name not in frame]
    frame = (frame.reset_index(named_index) if named_index else frame).reset_index(drop=True)
    for column in frame.select_dtypes(["float32", "float16"]):
        frame[column] = frame[column].to_numpy().astype(str).astype(float)
    for column in needed:
        checks.one_of("the column", column, map(str, frame.columns))
    for column in {"id_acc", "ood_acc"} & set(frame.columns):
        frame[column] = numbers(frame, column)
        if not frame[column].dropna().between(0, 1).all():
            raise ValueError(f"{column} must lie from 0 to 1. If it is in per cent, divide it by 100.")
    return frame


def numbers(frame: pd.DataFrame, column: str) -> pd.Series:
    try:
        return pd.to_numeric(frame[column]).astype(float)
    except (ValueError, TypeError) as error:
        raise ValueError(f"the column {column} must hold numbers ({error}).") from error


def table_of(twins: Twins, *needed: str) -> pd.DataFrame:
    """A row a twin, with the needed columns."""
    table = _checked(twins.table if isinstance(twins, Population) else twins, needed)
    if "name" in table and table["name"].duplicated().any():
        name = table["name"][table["name"].duplicated()].iloc[0]
        raise ValueError(f"{name} has several rows, and would count several times. Pass a table with a row a twin.")
    if "rule" in table:
        for rule in table["rule"].dropna().unique():
            checks.one_of("the rule", rule, LABELS)
    return table


def history_of(twins: Twins) -> pd.DataFrame:
    """A row a twin and evaluation, in order."""
    needed = ["name", "examples", "id_acc", "ood_acc"]
    history = _checked(twins.history if isinstance(twins, Population) else twins, needed)
    history["examples"] = numbers(history, "examples")
    if history[needed].isna().any(axis=None) or history.duplicated(["name", "examples"]).any():
        raise ValueError("a history needs one complete row for each name and number of examples.")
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


def varying(table: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    return [column for column in columns if column in table and table[column].nunique(dropna=False) > 1]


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
