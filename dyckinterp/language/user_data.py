"""Users' own strings, from files as people really save them, or from a DataFrame."""

import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dyckinterp import checks
from dyckinterp.files import PathLike, as_path
from dyckinterp.language.datasets import SPLITS, Dataset, Splits
from dyckinterp.language.tables import Row, as_label, as_word, columns_in, file_rows, limit_rows
from dyckinterp.language.tokens import fault_in


def read_strings(path: PathLike) -> Dataset:
    """Read your own strings from a file.

    Args:
        path: A text file of one string a line, or a table with a `string` column.

    Returns:
        A Dataset. Labels come from a `label` or `balanced` column, and without one from the NESTED rule.
    """
    path = as_path(path)
    columns, rows = file_rows(path, required=("string",))
    strings, labels, _ = _checked(f"{path}, line", rows)
    if not strings:
        raise ValueError(f"{path} holds no strings.")
    return Dataset(strings, labels if "label" in columns else None)


def read_splits(source: Any) -> Splits:
    """Read and check your own training and test sets.

    Args:
        source: A file or DataFrame with `string`, `label` and `split` columns, or Splits.

    Returns:
        Splits, for `run_sweep(data=...)`.
    """
    required = ("string", "label", "split")
    if isinstance(source, Splits):
        name, where = "the data", "the data, string"
        rows: Iterable[Row] = _splits_rows(source)
    elif hasattr(source, "columns"):
        name, where = "the table", "the table, row"
        rows = _frame_rows(source, required)
    else:
        name = str(as_path(source))
        where, rows = f"{name}, line", file_rows(Path(name), required)[1]
    strings, labels, splits = _checked(where, rows)

    everything, parts = Dataset(strings, labels), {}
    for split in SPLITS:
        chosen = [index for index, given in enumerate(splits) if given == split]
        if not chosen:
            raise ValueError(f"{name} has no rows in the split {split!r}. It needs {checks.listing(SPLITS)}.")
        parts[split] = everything[chosen]
    for split in SPLITS[1:]:
        if leaked := int(parts[split].isin(parts["train"]).sum()):
            warnings.warn(
                f"{name}: {leaked:,} of the {len(parts[split]):,} {split} strings also occur in train.", stacklevel=2
            )
    return Splits(**parts)


def _splits_rows(data: Splits) -> Iterator[Row]:
    limit_rows(sum(len(getattr(data, split)) for split in SPLITS), "the data")
    number = 0
    for split in SPLITS:
        part = getattr(data, split)
        for string, label in zip(part.strings, part.labels.tolist(), strict=True):
            yield number, {"string": string, "label": str(label), "split": split}
            number += 1


def _frame_rows(frame: Any, required: Iterable[str]) -> Iterator[Row]:
    limit_rows(len(frame), "the table")
    columns = columns_in(frame.columns, required, "the table")
    cells = frame.iloc[:, list(columns.values())]
    for number, row in enumerate(cells.astype(object).where(cells.notna(), "").itertuples(index=False)):
        yield number, dict(zip(columns, map(str, row), strict=True))


def _checked(where: str, rows: Iterable[Row]) -> tuple[list[str], list[bool], list[str]]:
    strings, labels, splits = [], [], []
    first_seen: dict[str, tuple[int, bool]] = {}
    has_warned_of_spaces = False
    for number, cells in rows:
        if not any(cell.strip() for cell in cells.values()):
            continue
        spaced = cells["string"].strip().strip("\"'").strip()
        if re.search(r"[\t-\r\x1c-\x1f\x85\u2028\u2029]", spaced):
            raise ValueError(
                f"{where} {number}: {spaced!r:.60} is several values, with a tab or a line break between them. "
                "Give each string a line of its own, or add a header that names the columns."
            )
        groups = spaced.split()
        string = "".join(groups)
        if 1 < len(groups) < len(string) and not has_warned_of_spaces and not fault_in(string):
            has_warned_of_spaces = True
            warnings.warn(f"{where} {number}: {spaced!r:.60} is read as one string, without its spaces.", stacklevel=3)
        if fault := fault_in(string):
            raise ValueError(f"{where} {number}: the string {string!r:.60} {fault}.")
        if not string and "" not in first_seen:
            warnings.warn(f"{where} {number}: the string is blank, and is read as the empty string.", stacklevel=3)
        strings.append(string)
        if "label" in cells:
            label = as_label(cells["label"])
            if label is None:
                found = repr(cells["label"])[:60] if cells["label"].strip() else "blank"
                raise ValueError(f"{where} {number}: the label is {found}. Valid: true or false, yes or no, 1 or 0.")
            earlier, earlier_label = first_seen.setdefault(string, (number, label))
            if label != earlier_label:
                raise ValueError(f"{where} {number}: {string!r} is labelled {label}, but {earlier_label} at {earlier}.")
            labels.append(label)
        if "split" in cells:
            split = cells["split"] if cells["split"] in SPLITS else as_word(cells["split"])
            if split not in SPLITS:
                raise ValueError(
                    f"{where} {number}: the split is {cells['split']!r:.60}. Valid: {checks.listing(SPLITS)}."
                )
            splits.append(split)
    return strings, labels, splits
