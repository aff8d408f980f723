"""Opens the minGPT checkpoints that the paper's authors released."""

from __future__ import annotations

import math
import re
import warnings
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from dyckinterp.errors import BadValue
from dyckinterp.files import PathLike, as_path
from dyckinterp.language import tables
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import make_data
from dyckinterp.language.shipped_tasks import tasks
from dyckinterp.language.splits import Splits
from dyckinterp.language.user_data import read_strings
from dyckinterp.models import any_model, naming
from dyckinterp.models.examination import Model
from dyckinterp.models.transformer import HookedTransformer
from dyckinterp.paper.mingpt import convert, read_state_dict
from dyckinterp.population import elsewhere
from dyckinterp.population.population import Population
from dyckinterp.population.twin import Elsewhere, Twin, lineage_columns
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.origin import Origin
from dyckinterp.twins.weights import checksum

PASS, PASSES = 200_000, 5  # a checkpoint was kept after each pass over the examples
PROPERTIES = "transformer_head_properties.csv"
_FIELDS = {
    "n_layer": "n_layers",
    "n_head": "n_heads",
    "n_embd": "d_model",
    "wd": "weight_decay",
    "lr": "lr",
    "batch_size": "batch_size",
    "rdm_seed": "init_seed",
    "shuffle_seed": "shuffle_seed",
}


def load_mingpt(
    path: PathLike, n_heads: int | None = None, *, device: str = "cpu", fold_ln: bool = False
) -> HookedTransformer | Population:
    """Open what the paper's authors released.

    Args:
        path: One minGPT checkpoint, or their whole `data` folder.
        n_heads: The checkpoint's head count. The weights do not say it, and a wrong count gives wrong answers with no
            error. It must be given unless the file lies in the authors' folder, whose table has it.
        device: A torch device, such as `"cpu"` or `"cuda"`.
        fold_ln: Whether to fold LayerNorm into the weights, as for `load`.

    Returns:
        A HookedTransformer for a checkpoint. For a folder, a Population that is scored on the authors' test strings,
        with their passes as its snapshots.
    """
    path = as_path(path)
    if path.is_dir():
        if n_heads is not None or fold_ln:
            raise BadValue("n_heads and fold_ln are for one checkpoint; a folder's table has the head counts.")
        return _population(path if (path / PROPERTIES).exists() else path / "data", device)
    state = read_state_dict(path)
    table = path.absolute().parent.parent.parent / PROPERTIES
    listed = _runs(table).get(path.absolute().parent.name.removeprefix("run_")) if table.exists() else None
    if listed and n_heads not in (None, listed.n_heads):
        raise BadValue(f"{table} says that this run has {listed.n_heads} heads, not {n_heads}.")
    if not listed and n_heads is None:
        raise BadValue(f"the head count is not in the weights: pass n_heads, from the authors' {PROPERTIES}.")
    layers = [int(match[1]) for key in state if (match := re.match(r"transformer\.h\.(\d+)\.", key))]
    width = state.get("transformer.wte.weight", torch.empty(64)).shape[-1]
    config = listed or TwinConfig(n_layers=max(layers, default=0) + 1, n_heads=n_heads, d_model=width)
    model: Any = any_model.build(config, convert(state, config, path), device, fold_ln)
    return naming.named(model, path.stem, init=None if listed is None else f"the authors' seed {listed.init_seed}")


def _runs(path: Path) -> dict[str, TwinConfig]:
    table = tables.from_lines(tables.lines_of(path), path, ("id", *_FIELDS), tasks["brackets"].alphabet)
    run, columns = table.column("id"), {ours: table.column(theirs) for theirs, ours in _FIELDS.items()}
    runs = {}
    for number, cells in table.rows:
        try:
            fields: dict[str, Any] = {name: float(cells[at].replace(",", ".")) for name, at in columns.items()}
            runs[cells[run].strip()] = TwinConfig(**fields)
        except ValueError as error:
            raise BadValue(f"{table.place(number)}: {error}") from error
    return runs


@dataclass(frozen=True)
class CheckpointSource(Elsewhere):
    files: dict[int, Path]  # by examples seen


def _model_in(file: Path, config: TwinConfig, at: int | None, device: str, fold_ln: bool) -> Model:
    return any_model.build(config, convert(read_state_dict(file), config, file), device, fold_ln, Origin.of(config, at))


def _twin(run: str, config: TwinConfig, files: dict[int, Path], data: Splits, device: str) -> Twin:
    last = max(files)
    models: dict[int | None, Any] = {
        at: partial(_model_in, file, config, None if at == last else at) for at, file in files.items()
    }
    row = {"name": config.name, **config.factor_columns, "examples": last, "finished": last == PASSES * PASS}
    row |= {"engine": "mingpt", "numerics": None, "settled": math.nan, **lineage_columns(config), "run_id": run}
    row["sha256"] = checksum(convert(read_state_dict(files[last]), config, files[last]))
    source = CheckpointSource(config.name, models | {None: models[last]}, files)
    return elsewhere.scored(source, row, data, device, config)


def _population(folder: Path, device: str) -> Population:
    if not (folder / PROPERTIES).exists():
        raise FileNotFoundError(f"there is no {folder / PROPERTIES}. Pass the authors' repository, or its data folder.")
    tests = [folder / "model_preds" / f"{kind}_data_preds.csv" for kind in ("indist", "ood")]
    if any(file.exists() for file in tests):
        data = Splits(Dataset([]), *map(read_strings, tests))
    else:
        warnings.warn(f"there is no {tests[0].parent}, so the twins are scored on our test sets.", stacklevel=3)
        data = replace(make_data(), train=Dataset([]))

    runs, left_out = _runs(folder / PROPERTIES), []
    twins: dict[str, Twin] = {}
    for run, config in tqdm(runs.items(), unit="twin", leave=False, delay=1):
        stem = folder / "model_weights" / f"run_{run}" / f"run_{run}_checkpoint"
        files = {n * PASS: file for n in range(1, PASSES + 1) if (file := Path(f"{stem}_{n}.pt")).exists()}
        if not files:
            left_out.append(f"run {run} has no checkpoint.")
            continue
        if config.name in twins:
            other = twins[config.name].row["run_id"]
            raise BadValue(f"the runs {other} and {run} are both {config.name}. Remove one from {PROPERTIES}.")
        twins[config.name] = _twin(run, config, files, data, device)
    if not twins:
        raise FileNotFoundError(f"there is no checkpoint of any listed run in {folder / 'model_weights'}.")
    if left_out:
        warnings.warn(
            f"{len(left_out)} of the {len(runs)} listed runs have no checkpoint; see `left_out`.", stacklevel=3
        )
    ordered = sorted(twins.values(), key=lambda twin: twin.known_config.order)
    return Population(ordered, data, title="the released twins", left_out=left_out)
