"""Reads a tidy table, whatever made it: its task, its factors and seeds, and which of its twins count."""

import json
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.labels import CONVERGED_ACCURACY, MIXED, UNCONVERGED
from dyckinterp.language.parts import Parts
from dyckinterp.language.shipped_tasks import tasks
from dyckinterp.language.task import as_task
from dyckinterp.population.converging import converged, converged_at, finished, thresholds
from dyckinterp.population.population import Population
from dyckinterp.twins.config import BEYOND_THE_PAPER, FACTORS, SEEDS
from dyckinterp.twins.factors import spell

Twins: TypeAlias = Population | pd.DataFrame
Columns = str | Iterable[str] | None
# What twins must share to be one family, differing in their seeds alone.
FAMILY = (*(name for name in FACTORS if name not in SEEDS), "examples", "start_sha256")
ABOUT_THE_TABLE = ("task", "rules", "factors", "converged_at")  # columns that say how to read the others
_TWINS_NAME = r"(?P<lstm>lstm-)?L\d+-[Hh]\d+-wd[\d.]+-i(?P<init_seed>\d+)-s(?P<shuffle_seed>\d+)"
_INFINITE = (np.inf, -np.inf)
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
    frame = frame.rename(columns=_as_before_csv)
    if frame.columns.has_duplicates:
        raise BadValue(f"the table has several columns called {frame.columns[frame.columns.duplicated()][0]!r}.")
    if len(found := _tasks_in(frame)) > 1:
        names = checks.listing(repr(each["task"]) for each in found)
        raise BadValue(f"these twins are of several tasks ({names}), whose numbers mean different things. Take one.")
    if "name" in frame and (nameless := int(frame["name"].isna().sum())) > 1:
        raise BadValue(
            f"{nameless:,} rows have no name, as the blank lines of a spreadsheet would. "
            "Keep only the rows that are twins, and drop any summary rows too."
        )
    if not is_from_elsewhere(frame):
        _fill_in_defaults(frame)
    else:
        for column in frame[factors_of(frame)].select_dtypes(exclude=["number", "bool", "category"]):
            frame[column] = frame[column].map(_as_before_csv)
    for column in needed:
        checks.one_of("the column", column, map(str, frame.columns))
    for column in {"id_acc", "ood_acc", "converged_at"} & set(frame.columns):
        frame[column] = numbers(frame, column)
        if not frame[column].dropna().between(0, 1).all():
            raise BadValue(f"{column} must lie from 0 to 1. If it is in per cent, divide it by 100.")
    return frame


def _as_before_csv(text: Any) -> Any:
    """Without the `'` that `write_csv` puts before what a spreadsheet would run as a formula."""
    return re.sub(r"^'(?=\s*[-=+@])", "", text) if isinstance(text, str) else text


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
    return _with_checked_labels(table)


def _with_checked_labels(table: pd.DataFrame) -> pd.DataFrame:
    if "rule" not in table:
        return table
    labels, found = labels_of(table), table["rule"].dropna().unique()
    # A CSV file gives the rule "1" back as a number.
    as_text = {rule: _as_before_csv(level_in_words("rule", checks.as_written(rule))) for rule in found}
    for rule in as_text.values():
        try:
            checks.one_of("the rule", rule, labels)
        except BadValue as error:
            remedy = """ For rules of your own, list them as in table.assign(rules='["SUBJECT", "NEAREST"]')."""
            raise BadValue(f"{error}{'' if 'rules' in table else remedy}") from None
    if any(rule != text for rule, text in as_text.items()) or isinstance(table["rule"].dtype, pd.CategoricalDtype):
        table["rule"] = table["rule"].astype(object).map(as_text)
    if len(found) and {"converged", "converged_at"} & set(table) and not is_timeline(table):
        # The labels may have gone by another threshold. The rule of a twin that only counts now is not known.
        counts, rule = converged(table), table["rule"]
        rule = rule.mask(rule.notna() & finished(table) & ~counts, UNCONVERGED)
        table["rule"] = rule.mask(counts & (rule == UNCONVERGED))
    return table


def is_timeline(table: pd.DataFrame) -> bool:
    """Whether its rows are about points in training, and not about where twins ended."""
    if not {"name", "examples"} <= set(table):
        return False
    return "final_rule" in table or bool(table[["name", "examples"]].drop_duplicates()["name"].duplicated().any())


def rows_of(twins: Twins, by: Columns, *needed: str, argument: str = "by") -> pd.DataFrame:
    """As `table_of`, but a twin may have several rows, as in a timeline, if it has only one in each group of `by`."""
    table = _checked(twins.table if isinstance(twins, Population) else twins, [*needed, *as_list(by)])
    if "name" in table and (repeated := table.duplicated(["name", *as_list(by)], keep=False)).any():
        _, rows = next(groups_of(table[repeated], list(dict.fromkeys(["name", *as_list(by)]))))
        apart = [column for column in ("examples", "layer", "head", "split") if varying(rows, [column])]
        remedy = f"Add {checks.listing(map(repr, apart)) if apart else 'what tells them apart'} to {argument}="
        raise BadValue(
            f"{rows['name'].iloc[0]} has several rows in one group, and would count several times. "
            f"{remedy}, or keep one row of each twin."
        )
    if is_timeline(table):  # an accuracy of the moment must drop no twin, or early points would have only the quick
        table = _with_seeds(table).assign(converged=table.get("converged", True))
    return _with_checked_labels(table)


def _with_seeds(timeline: pd.DataFrame) -> pd.DataFrame:
    """A history has no columns of seeds, but our twins' names spell them."""
    if seeds_in(timeline) or is_from_elsewhere(timeline):
        return timeline
    names = pd.Series(timeline["name"].unique(), timeline["name"].unique())
    spelled = names.astype(str).str.extract(_TWINS_NAME)
    if spelled["init_seed"].isna().any():
        return timeline
    spelled["arch"] = np.where(spelled.pop("lstm").notna(), "lstm", "transformer")
    return timeline.join(spelled.drop(columns=timeline.columns, errors="ignore"), on="name")


def _tasks_in(table: pd.DataFrame) -> list[dict[str, str]]:
    """A row that does not name its task and rules, such as one of the paper's own table, is of the default task."""
    default = as_task().columns
    if table.empty or "rules" not in table:
        return [default]
    names = table.get("task", pd.Series("your task", table.index))
    pairs = dict.fromkeys(zip(names.tolist(), table["rules"].tolist(), strict=True))
    named = [{"task": task, "rules": rules} for task, rules in pairs if pd.notna(rules)]
    has_unnamed = len(named) < len(pairs)
    return [*named, default] if has_unnamed and default not in named else named


def names_its_task(table: pd.DataFrame) -> bool:
    """A bare table of accuracies does not, so nothing should be said of its rules."""
    return bool({"rules", "rule"} & set(table))


def is_from_elsewhere(table: pd.DataFrame) -> bool:
    """Whether it lists its own factors. Its columns then mean what the user says, even if they have our names."""
    return "factors" in table


def factors_of(table: pd.DataFrame) -> list[str]:
    """The columns that twins must share to be one family, which differ in their seeds alone."""
    if not is_from_elsewhere(table):
        return [column for column in FAMILY if column in table]
    listed: list[str] = []
    for cell in table["factors"].unique():  # it may have been put together from several populations
        listed += FAMILY if pd.isna(cell) else _listed_in(cell, "factors", '["size", "dropout"]')
    return [column for column in dict.fromkeys(listed) if column in table]


def seeds_in(table: pd.DataFrame) -> list[str]:
    return [column for column in SEEDS if column in table]


def _listed_in(cell: Any, column: str, example: str) -> list[str]:
    with suppress(ValueError, TypeError):
        if isinstance(listed := json.loads(cell), list):
            return list(map(str, listed))
    raise BadValue(f"the column `{column}` must list the {column} as text, as in '{example}'.")


def parts_of(table: pd.DataFrame) -> Parts:
    """What the table's task declares, if it is one that ships."""
    named = _tasks_in(table.head(1))[0]
    return next((task.parts for task in tasks.values() if task.columns == named), Parts())


def rules_of(table: pd.DataFrame) -> list[str]:
    return _listed_in(_tasks_in(table.head(1))[0]["rules"], "rules", '["SUBJECT", "NEAREST"]')


def labels_of(table: pd.DataFrame) -> list[str]:
    """All that `rule` can be. Twins of a task without rules have no label."""
    rules = rules_of(table)
    return rules and [*rules, MIXED, UNCONVERGED]


def labelled_table_of(twins: Twins, *needed: str) -> pd.DataFrame:
    return with_labels(table_of(twins, "rule", *needed))


def with_labels(table: pd.DataFrame) -> pd.DataFrame:
    if not rules_of(table):
        raise BadValue("this task has no rules, so its twins have no labels. stats.means gives their accuracies.")
    return table


def has_history(population: Population) -> bool:
    """Twins may have no evaluations yet, or have lost their accuracies to test strings that were in train."""
    curves = [twin.curves for twin in population]
    is_whole = not any(np.isnan(curve[column]).any() for curve in curves for column in ("id_acc", "ood_acc"))
    return is_whole and any(len(curve["examples"]) for curve in curves)


def has_answers(population: Population) -> bool:
    """The twins of a shipped experiment come without them."""
    return all(twin.predictions for twin in population)


def history_of(twins: Twins) -> pd.DataFrame:
    """A row a twin and evaluation, in order."""
    needed = ["name", "examples", "id_acc", "ood_acc"]
    rows = twins.history if isinstance(twins, Population) else twins
    if isinstance(twins, Population) and len(twins) and rows.empty:
        raise BadValue("this needs a history of training, and no twin here was evaluated while it trained.")
    history = _checked(rows, needed)
    history["examples"] = numbers(history, "examples")
    if history[needed].isna().any(axis=None) or history.duplicated(["name", "examples"]).any():
        raise BadValue("a history needs one complete row for each name and number of examples.")
    return history.iloc[np.lexsort((history["examples"], pd.factorize(history["name"])[0]))]


def why_left_out(table: pd.DataFrame, value: str | None = None, *, unconverged_too: bool = True) -> str:
    """A clause on the twins that are not `counted`, or that lack a `value`. It is empty if there are none.

    Forks have a warning of their own.
    """
    forks = is_fork(table)
    unfinished = ~forks & ~finished(table)
    failed = ~forks & ~unfinished & ~converged(table) & unconverged_too
    lacking = ~(forks | unfinished | failed) & (
        value is not None and table[value].isna() | table[value].isin(_INFINITE)
    )
    reasons = [
        (failed, "twin", f" {unconverged_in_words(table[failed])}"),
        (unfinished, "unfinished twin", ""),
        (lacking, "twin", f" without a {value}" if value in ("rule", "circuit") else f" without a value of {value}"),
    ]
    parts = [f"{checks.count(rows.sum(), noun)}{why}" for rows, noun, why in reasons if rows.any()]
    return notes(parts and f"left out: {', '.join(parts)}", bool(failed.all()) and _how_to_count_them(table))


def unconverged_in_words(table: pd.DataFrame) -> str:
    """What these unconverged twins have in common, to follow the word "twins"."""
    needed = " or ".join(map(spell, thresholds(table).unique().tolist())) or spell(CONVERGED_ACCURACY)
    if "final_rule" in table:
        return f"that did not finish with an ID accuracy of {needed} or more"
    if "converged" in table:
        return "for which the column `converged` is False"
    if "id_acc" not in table:
        return "with the label UNCONVERGED"
    return f"with an ID accuracy below {needed}{', or none' if table['id_acc'].isna().any() else ''}"


def _how_to_count_them(table: pd.DataFrame) -> str:
    """For models from elsewhere, of which 0.99 may be too much to ask."""
    if "converged" in table or "engine" in table or "id_acc" not in table or table["id_acc"].isna().all():
        return ""
    remedy = "set a lower converged_at" if "converged_at" in table else "add a column `converged_at` or `converged`"
    return f"the highest is {table['id_acc'].max():.4g}, so {remedy}"


def none_converged(table: pd.DataFrame) -> str:
    """Sentences for a figure that has no twin left to show."""
    if "converged" in table and "final_rule" not in table:
        return "The column `converged` is False for every finished twin."
    remedy = _how_to_count_them(table)
    sentence = f"No finished twin has reached {spell(converged_at(table))} ID accuracy."
    return f"{sentence} {remedy.capitalize()}." if remedy else sentence


def is_fork(table: pd.DataFrame) -> pd.Series:
    """A table without `parent` may still have names that say so."""
    is_ours = table["factors"].isna() if is_from_elsewhere(table) else True
    if "parent" in table:
        return table["parent"].notna() & is_ours
    return table.get("name", pd.Series("", table.index)).astype(str).str.contains(r"-i\d+-s\d+.*_at\d") & is_ours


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
    if column != "examples" or is_from_elsewhere(table) or not varying(table, ["batch_size"]):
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


def title_of(column: str, table: pd.DataFrame | None = None) -> str:
    ours = {} if table is not None and is_from_elsewhere(table) else _TITLES
    return ours.get(column, str(column).replace("_", " "))


def level_in_words(column: str, level: Any) -> str:
    if column in FACTORS:
        return FACTORS[column].in_words(level)
    return spell(level) if isinstance(level, float) else str(level)


def pooling(table: pd.DataFrame, apart: Iterable[str] = (), among: Iterable[str] | None = None) -> str:
    """Says over which factors a figure for all of these twins is taken, or nothing if they are one family."""
    among = factors_of(table) if among is None else among
    pooled = varying_within_arch(table, [column for column in among if column not in apart])
    return f"pooled over {', '.join(title_of(column, table) for column in pooled)}" if pooled else ""


def groups_of(table: pd.DataFrame, by: list[str]) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """Each group's keys and rows, in order. Missing keys form a group of their own."""
    if not by:
        yield {}, table
        return
    for keys, rows in table.groupby(by, dropna=False, observed=True):
        yield dict(zip(by, keys, strict=True)), rows


def apart_by_arch(table: pd.DataFrame, by: Columns, results: Iterable[str] = ()) -> list[str]:
    """The grouping asked for, with LSTMs never pooled with transformers. `results` are the columns to go beside it."""
    return list(dict.fromkeys([*varying(table, ["arch"]), *beside(by, results)]))


def beside(by: Columns, results: Iterable[str]) -> list[str]:
    """The columns to group by, if none has the name of a column of results."""
    if taken := [column for column in results if column in as_list(by)]:
        raise BadValue(f"the result has a column {taken[0]!r} of its own. Rename yours, to group by it.")
    return as_list(by)


def notes(*parts: object) -> str:
    return "; ".join(part for part in parts if part and isinstance(part, str))
