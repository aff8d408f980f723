"""The files in a run folder's `data/` and `kinds/`, in every format. Reading them runs no code. See docs/format.md."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dyckinterp.errors import BadValue
from dyckinterp.language.answers import Outputs, Truths, decode, encode
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.labels import not_told_apart
from dyckinterp.language.splits import SPLITS, Splits
from dyckinterp.language.task import Task, as_task, described
from dyckinterp.language.tokens import Alphabet
from dyckinterp.twins.twin_file import NO_RULE, Record

TASK, STRINGS = "task.json", "strings.json"  # JSON, since a spreadsheet would run a string such as `=1+1`
_DAMAGE = (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError)


def contents(data: Splits) -> dict[str, bytes]:
    """By the name of the file."""
    if data.task.has_code and not data.task.is_shipped:
        with suppress(BadValue):  # the rules need not work on a user's own training strings
            _ = data.train.verdicts  # they are kept, to show later whether a rule has changed
    sets = {name: _as_json(split) for name, split in data.sets.items()}
    return {TASK: json.dumps(data.task.description, indent=2).encode(), STRINGS: json.dumps(sets).encode()}


def task_in(folder: Path) -> Task:
    if not (folder / TASK).exists():
        return as_task("brackets")  # which had no such file before format 4
    try:
        return described(json.loads((folder / TASK).read_bytes()))
    except (ValueError, LookupError, TypeError) as error:
        raise BadValue(f"{folder / TASK} is damaged. Run the sweep again with its --task to restore it.") from error


def read(folder: Path) -> Splits | None:
    """The data as its twins were trained and scored on it. None if a file is missing or damaged."""
    try:
        if not (folder / TASK).exists():
            return Splits.unchecked({name: _from_csv(folder / f"{name}.csv") for name in SPLITS})
        task, saved = task_in(folder), json.loads((folder / STRINGS).read_bytes())
        data = Splits.unchecked({name: _from_json(split, task) for name, split in saved.items()})
        if (folder / "draw.txt").exists():  # format 3 kept no answers on train, but drawn labels are every rule's
            data.train.known_outputs = dict.fromkeys(task.rules, data.train.outputs.copy())
        return data if saved.keys() >= set(SPLITS) else None
    except _DAMAGE:
        return None


def kind_as_json(strings: Dataset) -> bytes:
    return json.dumps(_as_json(strings)).encode()


def read_kind(file: Path, task: Task) -> Dataset | None:
    """None if the file is missing or damaged."""
    try:
        return _from_json(json.loads(file.read_bytes()), task)
    except _DAMAGE:
        return None


def _as_json(split: Dataset) -> dict[str, Any]:
    """A rule's outputs are null where they are the labels. Those of fast rules are not kept, as they take no time."""
    alphabet, kept = split.task.alphabet, {}
    for rule in split.task.rules:
        if rule in split.known_outputs and rule not in split.task.parts.fast_rules:
            outputs = split.outputs_of(rule)
            kept[rule] = None if np.array_equal(outputs, split.outputs) else _as_text(outputs, alphabet)
    return {"strings": alphabet.decode(split.tokens), "labels": _as_text(split.outputs, alphabet), "answers": kept}


def _from_json(saved: dict[str, Any], task: Task) -> Dataset:
    outputs = _from_text(saved["labels"], task.alphabet)
    known = {
        rule: outputs if each is None else _from_text(each, task.alphabet) for rule, each in saved["answers"].items()
    }
    if len(outputs) != len(saved["strings"]):
        raise BadValue("the strings and their labels do not line up")
    return Dataset.from_tokens(task.alphabet.encode(saved["strings"]), task=task, outputs=outputs, known=known)


def _as_text(outputs: Outputs, alphabet: Alphabet) -> str | list[str | None]:
    """True and False are digits, and no answer is a slash, which comes just before them."""
    return (outputs + np.uint8(ord("0"))).tobytes().decode() if alphabet.is_true_or_false else decode(alphabet, outputs)


def _from_text(saved: Any, alphabet: Alphabet) -> Outputs:
    if alphabet.is_true_or_false:
        return np.frombuffer(saved.encode(), np.uint8)[:, None] - np.uint8(ord("0"))
    return encode(alphabet, saved, lambda index, label: f"label {index} is {label}")


# What follows is only for folders of formats 1 to 3.


def _from_csv(file: Path) -> Dataset:
    rows = file.read_text().splitlines()[1:]
    return Dataset([row[:-2] for row in rows], [row.endswith("1") for row in rows], task="brackets")


def leaks_in(data: Splits) -> dict[str, Truths]:
    """For each test set that has strings of the training set, which those are."""
    leaks = {name: data.sets[name].isin(data.train) for name in SPLITS[1:]}
    return {name: is_leaked for name, is_leaked in leaks.items() if is_leaked.any()}


def without_leaks(data: Splits, leaks: dict[str, Truths]) -> Splits:
    return Splits.unchecked(data.sets | {name: data.sets[name][~is_leaked] for name, is_leaked in leaks.items()})


def rescored(record: Record, data: Splits, leaks: dict[str, Truths]) -> Record:
    """A twin's record as it would be on `data`, from which the leaks are gone.

    Only its last predictions were kept. So earlier accuracies on a set that leaked are unknown, and so are earlier
    labels. Where the OOD set left two rules alike, an earlier MIXED may have been either of them.
    """
    if not record.history or not (leaks or not_told_apart(data.rule_test.verdicts)):
        return record
    predictions, history = dict(record.predictions), dict(record.history)
    is_doubtful = bool(leaks) | (history["rule"] == len(data.task.rules))  # that is the code of MIXED
    history["rule"] = np.where(is_doubtful, NO_RULE, history["rule"])
    for name, is_leaked in leaks.items():
        history[name.replace("test", "acc")] = np.full(len(history["examples"]), np.nan)
        if name in predictions:
            predictions[name] = predictions[name][~is_leaked]
    if "ood_test" in leaks:
        predictions.pop("agreed_test", None)  # its strings were drawn to match the whole OOD set
    if predictions and history["examples"][-1:].tolist() == [record.examples]:
        for column, accuracy in data.accuracies(predictions).items():
            history[column] = np.append(history[column][:-1], accuracy)
    return replace(record, predictions=predictions, history=history)
