"""The files in a run folder's `data/` and `kinds/`, in every format. Reading them runs no code. See docs/format.md."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dyckinterp.errors import BadValue
from dyckinterp.language.answers import Answers
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.labels import not_told_apart
from dyckinterp.language.splits import SPLITS, Splits
from dyckinterp.language.task import Task, as_task, described
from dyckinterp.twins.twin_file import NO_RULE, Record

TASK, STRINGS = "task.json", "strings.json"  # JSON, since a spreadsheet would run a string such as `=1+1`
_DAMAGE = (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError)


def contents(data: Splits) -> dict[str, bytes]:
    """By the name of the file."""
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
            data.train.known_verdicts = dict.fromkeys(task.rules, data.train.labels)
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
    """The answers of fast rules are not kept, since they take no time to work out."""
    labels = _as_digits(split.labels)
    kept = [
        rule for rule in split.task.rules if rule in split.known_verdicts.keys() - split.task.parts.fast_rules.keys()
    ]
    return {
        "strings": split.strings,
        "labels": labels,
        "answers": {rule: _as_digits(split.answers_of(rule)) for rule in kept},
    }


def _from_json(saved: dict[str, Any], task: Task) -> Dataset:
    split = Dataset(saved["strings"], _from_digits(saved["labels"]), task=task)
    split.known_verdicts = {rule: _from_digits(digits) for rule, digits in saved["answers"].items()}
    return split


def _as_digits(answers: Answers) -> str:
    return (answers.astype(np.uint8) + ord("0")).tobytes().decode()


def _from_digits(digits: str) -> Answers:
    return np.frombuffer(digits.encode(), np.uint8) == ord("1")


# What follows is only for folders of formats 1 to 3.


def _from_csv(file: Path) -> Dataset:
    rows = file.read_text().splitlines()[1:]
    return Dataset([row[:-2] for row in rows], [row.endswith("1") for row in rows], task="brackets")


def leaks_in(data: Splits) -> dict[str, Answers]:
    """For each test set that has strings of the training set, which those are."""
    leaks = {name: data.sets[name].isin(data.train) for name in SPLITS[1:]}
    return {name: is_leaked for name, is_leaked in leaks.items() if is_leaked.any()}


def without_leaks(data: Splits, leaks: dict[str, Answers]) -> Splits:
    return Splits.unchecked(data.sets | {name: data.sets[name][~is_leaked] for name, is_leaked in leaks.items()})


def rescored(record: Record, data: Splits, leaks: dict[str, Answers]) -> Record:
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
