"""Users' own strings, from files as people really save them, or from a DataFrame."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.files import PathLike, as_path, undecoded
from dyckinterp.language import json_lists, tables
from dyckinterp.language.answers import decode, encode
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import as_dataset
from dyckinterp.language.splits import SPLITS, Splits
from dyckinterp.language.tables import COLUMNS, Table, as_label, as_word, is_label, unquoted
from dyckinterp.language.task import Task, as_task
from dyckinterp.language.tokens import Alphabet, end_positions

_NAMES_FOR_LABELS = re.compile(r"(^|_)(labels?|targets?|class|answers?|outputs?|gold|truth|y)($|_)")
_NAMES_FOR_ROW_NUMBERS = ("id", "index")


def read_strings(path: PathLike, *, labels: PathLike | None = None, task: Task | str | None = None) -> Dataset:
    """Read your own strings from a file.

    It and `read_splits` take these, up to 200 MB and 2,000,000 rows:

    - UTF-8, or UTF-16 with a byte order mark, and any line ending. An accent may be composed or decomposed.
    - Commas, semicolons, tabs or bars, found from the header or from Excel's `sep=` line. A title above the header,
      blank rows, quotes, extra columns, and headings in any case.
    - A JSON list of strings, of `[string, label]`, of `[string, label, split]`, or of objects with those keys. Where
      `[` is one of the task's symbols, the file's name must end in `.json`.
    - Spaces around a string, or between all of its symbols. A blank string beside a label is the empty string.
    - A quote or a delimiter that is one of the task's symbols. It stays in its string.
    - The labels `true`, `yes`, `t`, `y`, `1`, `1.0` or `1.0e+00` in any case, and their opposites. If the task's
      answers are words, a label is the whole output as text.
    - Lines of `input<TAB>output`, with those headings or with none.

    Args:
        path: A text file of one string a line, a table with a `string` column, or a JSON list of `[string, label]`.
        labels: A file of one label a line. Each line of `path` is then one string, and a blank line the empty one.
        task: A Task, or a shipped task's name. The default is the brackets.

    Returns:
        A Dataset. Labels come from that file, or a `label` or `balanced` column, or else the task's first rule.
        A table that seems to have labels under another heading is refused.
    """
    path, task = as_path(path), as_task(task)
    table = (
        _table_in(path, ["string"], task.alphabet)
        if labels is None
        else _side_by_side(path, as_path(labels), task.alphabet)
    )
    table = table._replace(rows=list(table.rows))
    strings = _strings(table, task.alphabet)
    if not strings:
        raise BadValue(f"{path} holds no strings.")
    if "label" in table.headings:
        return Dataset(strings, _labels(table, strings, task.alphabet), task=task)
    _require_no_other_labels(table, task.alphabet)
    return Dataset(strings, task=task)


def read_splits(source: Any, *, task: Task | str | None = None) -> Splits:
    """Read and check your own data, for `run_sweep(data=...)`. A test string that is also in train is refused.

    Args:
        source: A file or DataFrame with `string`, `label` and `split` columns, or Splits.
        task: A Task, or a shipped task's name. The default is that of the Splits, or else the brackets.
    """
    task = source.task if task is None and isinstance(source, Splits) else as_task(task)
    if isinstance(source, Splits):
        data = replace(source.with_code_of(task))  # which checks it, as it may come from an old run folder
        _distinct(data.train + data.id_test + data.ood_test)
    else:
        data = _splits_in(source, task)
    data.require_rules_told_apart()
    return data


def _splits_in(source: Any, task: Task) -> Splits:
    is_frame = hasattr(source, "columns")
    table = tables.from_frame(source, task.alphabet) if is_frame else _table_in(as_path(source), COLUMNS, task.alphabet)
    table = table._replace(rows=list(table.rows))
    strings, splits = _strings(table, task.alphabet), np.array(_splits(table))
    everything = Dataset(strings, _labels(table, strings, task.alphabet), task=task)
    for split in SPLITS:
        if split not in splits:
            raise BadValue(f"{table.name} has no rows in the split {split!r}. It needs {checks.listing(SPLITS)}.")
    _require_unseen_tests(table, everything, splits == "train")
    return Splits(*(everything[splits == split] for split in SPLITS))


def split_by_length(data: Dataset, longest: int, *, test_size: int = 1000, seed: int = 0) -> Splits:
    """Train on short strings, and test on long ones. A string that occurs twice is taken once.

    Args:
        data: Labelled strings of all lengths.
        longest: The most symbols in a string of `train` or `id_test`. The OOD test is drawn from the longer strings.
        test_size: The most strings in each test set. The ID test takes at most a fifth of the short ones.
        seed: The seed that picks the test strings.
    """
    data, size = as_dataset(data), checks.whole("test_size", test_size, 1, 100_000)
    data = data[np.random.RandomState(checks.seed(seed)).permutation(_distinct(data))]
    is_short = end_positions(data.tokens) - 1 <= checks.whole("longest", longest, 0, data.task.max_length)
    short, long = data[is_short], data[~is_short]
    if len(short) < 5 or not len(long):
        raise BadValue(
            f"{len(short):,} distinct strings have up to {longest} symbols, and {len(long):,} have more. "
            "Choose a `longest` that leaves 5 or more short ones, and a long one."
        )
    held_out = min(size, len(short) // 5)
    return Splits(short[held_out:], short[:held_out], long[:size])


def _distinct(data: Dataset) -> np.ndarray:
    """The first place of each string. Its copies must have its label."""
    rows = np.ascontiguousarray(data.tokens).view(f"V{data.tokens.shape[1]}")[:, 0]
    _, firsts, copy_of = np.unique(rows, return_index=True, return_inverse=True)
    if len(clashing := np.flatnonzero((data.outputs != data.outputs[firsts][copy_of]).any(1))):
        raise BadValue(f"{data[clashing[0]].strings[0]!r:.60} has two different labels. Remove one of them.")
    return firsts


def _table_in(path: Path, required: Sequence[str], alphabet: Alphabet) -> Table:
    lines = tables.lines_of(path)
    if json_lists.is_json(lines, path, alphabet):
        return json_lists.from_json(lines, path)
    return tables.from_lines(lines, path, required, alphabet)


def _side_by_side(path: Path, labels_path: Path, alphabet: Alphabet) -> Table:
    strings, labels = tables.lines_of(path), tables.lines_of(labels_path)
    while labels and not labels[-1].strip():
        labels.pop()
    for number, label in enumerate(labels, 1):
        _label(label, f"{labels_path}, line {number}", alphabet)
    if len(strings) < len(labels) or any(map(str.strip, strings[len(labels) :])):
        raise BadValue(f"{path} has {len(strings):,} lines, and {labels_path} has {len(labels):,}. They must match.")
    return Table(str(path), "line", ["string", "label"], enumerate(zip(strings, labels, strict=False), 1))


def _cells(table: Table, heading: str) -> Iterator[tuple[int, str]]:
    column = table.column(heading)
    return ((number, cells[column]) for number, cells in table.rows)


def _strings(table: Table, alphabet: Alphabet) -> list[str]:
    quotes, strings = alphabet.without_symbols("\"'"), []
    for number, cell in _cells(table, "string"):
        text = cell.strip().strip(quotes).strip()
        groups = [alphabet.respelled(group) for group in text.split()]
        string = alphabet.separator.join(groups)
        if fault := alphabet.fault_in(string):
            raise BadValue(f"{table.place(number)}: the string {string!r:.60} {fault}. {undecoded(cell) or ''}".strip())
        has_uneven_spaces = not alphabet.separator and 1 < len(groups) < len(string)
        may_hold_its_label = len(groups) > 1 and "label" not in table.headings and _ends_in_a_label(text, alphabet)
        if has_uneven_spaces or may_hold_its_label or re.search(r"[\t-\r\x1c-\x1f\x85\u2028\u2029]", text):
            raise BadValue(
                f"{table.place(number)}: {text!r:.60} may be several values, such as a string and its label. "
                "If so, separate them with commas under a header that names the columns. If not, remove the gaps."
            )
        strings.append(string)
    return strings


def _ends_in_a_label(text: str, alphabet: Alphabet) -> bool:
    """After one wide gap, as where an editor has turned a tab into spaces."""
    parts = re.split(r"\s{2,}", text)
    return len(parts) == 2 and is_label(parts[1], alphabet)


def _label(cell: str, place: str, alphabet: Alphabet) -> bool | str:
    if not alphabet.is_true_or_false:
        if advice := undecoded(cell):
            raise BadValue(f"{place}: the label is {cell!r:.60}. {advice}")
        text = unquoted(cell, alphabet)
        return decode(alphabet, encode(alphabet, [text], lambda _, label: f"{place}: the label is {label}"))[0]
    label = as_label(cell)
    if label is None:
        found = repr(cell)[:60] if cell.strip() else "blank"
        advice = undecoded(cell) or "Valid: true or false, yes or no, 1 or 0."
        raise BadValue(f"{place}: the label is {found}. {advice}")
    return label


def _labels(table: Table, strings: list[str], alphabet: Alphabet) -> list[bool | str]:
    labels = []
    first_seen: dict[str, tuple[int, bool | str]] = {}
    for string, (number, cell) in zip(strings, _cells(table, "label"), strict=True):
        label = _label(cell, table.place(number), alphabet)
        earlier, earlier_label = first_seen.setdefault(string, (number, label))
        if label != earlier_label:
            raise BadValue(f"{table.place(number)}: {string!r} is labelled {label}, but {earlier_label} at {earlier}.")
        labels.append(label)
    return labels


def _splits(table: Table) -> list[str]:
    splits = []
    for number, cell in _cells(table, "split"):
        split = cell if cell in SPLITS else as_word(cell)
        if split not in SPLITS:
            raise BadValue(f"{table.place(number)}: the split is {cell!r:.60}. Valid: {checks.listing(SPLITS)}.")
        splits.append(split)
    return splits


def _require_no_other_labels(table: Table, alphabet: Alphabet) -> None:
    """The first rule would take the place of labels that stand under another heading."""
    for column, heading in enumerate(table.headings):
        if heading in ("string", *_NAMES_FOR_ROW_NUMBERS):
            continue
        filled = [cells[column] for _, cells in table.rows if cells[column].strip()]
        if filled and (_NAMES_FOR_LABELS.search(heading) or _seem_to_be_labels(filled, alphabet)):
            raise BadValue(
                f"{table.name}: column {column + 1} ({heading!r:.60}) seems to hold labels, but only one called "
                "'label' is read. Rename it to that. If it holds something else, remove it."
            )


def _seem_to_be_labels(cells: list[str], alphabet: Alphabet) -> bool:
    """A few may be mistyped. But where 0 and 1 stand among other numbers, they are counts."""
    others = {cell: count for cell, count in Counter(cells).items() if not is_label(cell, alphabet)}
    has_numbers = any(re.fullmatch(r"[-+.,\d\s]*\d\s*", cell) for cell in others)
    return not has_numbers and sum(others.values()) < min(len(cells), 2 + len(cells) // 10)


def _require_unseen_tests(table: Table, everything: Dataset, is_train: np.ndarray) -> None:
    leaked = np.flatnonzero(~is_train)[everything[~is_train].isin(everything[is_train])]
    if len(leaked):
        numbers = [number for number, _ in table.rows]
        raise BadValue(
            f"{table.name}: {len(leaked):,} of the test strings also occur in train, which would flatter every twin. "
            f"Remove {table.unit} {checks.listing(numbers[index] for index in leaked)}. In pandas, that is "
            'table[(table.split == "train") | ~table.string.isin(table.string[table.split == "train"])].'
        )
