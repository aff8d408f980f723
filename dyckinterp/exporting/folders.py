"""Writes twins as Hugging Face folders. The study's twins are regrown as needed."""

import csv
import io
import json
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.exporting import gpt2
from dyckinterp.exporting.model_card import card_of
from dyckinterp.files import PathLike, as_csv, as_path, listing, write_whole
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.splits import Splits
from dyckinterp.models import any_model
from dyckinterp.models.saving import record_of
from dyckinterp.population.population import Population
from dyckinterp.population.twin import Twin
from dyckinterp.sweeps.run import regrow
from dyckinterp.twins.weights import checksum


def export(twins: Any, folder: PathLike, *, data: Splits | None = None, progress: bool = True) -> Path:
    """Write twins as standard Hugging Face folders, and return `folder`. Nothing is uploaded or replaced.

    Args:
        twins: A model, edited or not, a Twin, or a Population, whose twins each get a folder of their name. Twins of
            the study are regrown as needed. LSTMs and rotary twins are refused, or left out of a Population with a
            warning, since a GPT-2 cannot express them.
        folder: A new or empty folder. The same call resumes in it. A file there that differs from what this call
            would write is an error.
        data: The Splits that the model card's figures are measured on. The default is the twins' own data.
    """
    folder = as_path(folder)
    if data is not None and not isinstance(data, Splits):
        raise BadValue("data must be Splits, since a model card gives both ID and OOD accuracy.")
    if isinstance(twins, Population) and twins.is_from_elsewhere:
        raise BadValue(
            "export takes a population that was trained here. A model of your own that is built as a twin is can be "
            "exported by itself, as export(pop[name].model, folder)."
        )
    if isinstance(twins, Population):
        _export_population(twins, folder, data or twins.data, progress)
    elif isinstance(twins, Twin):
        _export_twins({folder: twins}, data, progress)
    else:
        _export_model(any_model.tied(twins, data), folder, data)
    return folder


def _export_population(population: Population, folder: Path, data: Splits, progress: bool) -> None:
    obstacles = [f"{twin.name} {reason}" for twin in population if (reason := gpt2.obstacle(twin.known_config))]
    if len(obstacles) == len(population):
        raise BadValue(f"no twin here is one that a GPT-2 can express. Left out: {checks.listing(obstacles, 3)}.")
    if obstacles:
        warnings.warn(f"left out, since a GPT-2 cannot express them: {checks.listing(obstacles, 20)}.", stacklevel=3)
        population = population[[twin.name for twin in population if not gpt2.obstacle(twin.known_config)]]
    about = {"task": population.task.description, "data_sha256": population.data.sha256}
    files = {"population.json": json.dumps(about).encode()}
    for name, test in population.data.tests.items():
        files[f"{name}.jsonl"] = _as_json_lines(test)
    table = _added_to(folder / "twins.csv", population.table.drop(columns="shipped", errors="ignore"))
    _complete(folder, files)
    _export_twins({folder / twin.name: twin for twin in population}, data, progress)
    write_whole(folder / "twins.csv", table)


def _as_json_lines(test: Dataset) -> bytes:
    """A `label` is an answer's number, as the classifier has it. Words have their whole `output` too."""
    rows = pd.DataFrame({"text": test.strings, "label": test.answers})
    if not test.task.alphabet.is_true_or_false:
        rows["output"] = test.labels
    return "".join(f"{json.dumps(row)}\n" for row in rows.to_dict("records")).encode()


def _added_to(file: Path, table: pd.DataFrame) -> bytes:
    """The table as CSV, with the rows of earlier exports and any columns that the user has added. No cell changes."""
    try:
        earlier = file.read_text(encoding="utf-8-sig") if file.exists() else ""
    except UnicodeDecodeError:
        raise _differs(file) from None
    rows: dict[str | None, dict[str, str]] = {}
    for text in (earlier, as_csv(table).decode()):
        for row in csv.DictReader(io.StringIO(text)):
            known = rows.setdefault(row.get("name"), {})
            if "name" not in row or any(known.get(column) not in (None, "", cell) for column, cell in row.items()):
                raise _differs(file)
            known |= row
    return pd.DataFrame(rows.values()).to_csv(index=False).encode()


def _export_twins(twins: dict[Path, Twin], data: Splits | None, progress: bool) -> None:
    for twin in twins.values():
        if reason := gpt2.obstacle(twin.known_config):
            raise BadValue(f"{twin.name} {reason}, which a GPT-2 cannot express. di.save can store it.")
    if absent := [twin.name for twin in twins.values() if not twin.row.get("shipped", True)]:
        regrow(absent, quiet=not progress)
    for folder, twin in tqdm(twins.items(), "Exporting", unit="twin", leave=False, delay=3, disable=not progress):
        _export_model(twin.load(), folder, data)


def _export_model(model: Any, folder: Path, data: Splits | None) -> None:
    record = record_of(model, "export", data)
    sha256 = checksum(record.weights | record.extras)
    files = gpt2.files_of(record, {"name": record.description, "sha256": sha256})
    splits = any_model.data_for(model, data)
    assert isinstance(splits, Splits)
    _complete(folder, {"README.md": card_of(model, record, splits, sha256).encode()} | files)


def _complete(folder: Path, files: dict[str, bytes]) -> None:
    """Write, in order, those of the files that the folder lacks. The others must be there byte for byte."""
    present = [name for name in files if (folder / name).exists()]
    if listing(folder, "") and not present:
        raise FileExistsError(f"{folder} is not empty, and holds no such export. Choose a new folder.")
    for name in present:
        if (folder / name).read_bytes() != files[name]:
            raise _differs(folder / name)
    for name, content in files.items():
        if name not in present:
            write_whole(folder / name, content)


def _differs(file: Path) -> FileExistsError:
    return FileExistsError(
        f"{file} is not what this export would write. It comes from other weights, other data or another release, or "
        "it has been edited. Choose a new folder, or move the earlier export away."
    )
