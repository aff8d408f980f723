"""The analyses that are stored with twins: in their run folder, or in the shipped study's tables."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from dyckinterp import checks
from dyckinterp.circuits.localization.result import Localization
from dyckinterp.errors import NotFound
from dyckinterp.files import write_whole
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task
from dyckinterp.population import old_analyses
from dyckinterp.population.basis import CODE_BEHIND, Basis
from dyckinterp.population.mapping import Points, listed_points
from dyckinterp.population.twin import Twin
from dyckinterp.twins.run_folder import RunFolder

FORMAT = 2  # raise it when a method or one of its settings changes; older results are then redone
TABLES = ("head_scores", "head_effects", "localization")
# These are stored only on request.
OPTIONAL = (
    *("circuits", "edges", "verification", "exactness", "programs"),
    *("attention_ablation", "id_features", "interchange", "flips"),
)
_IF_THE_TASK_HAS_THEM = ("head_scores", "localization", "id_features", "interchange")
# The tables of a twin at its end. Its `timeline` holds the same for points of its training, by their examples as text.
Analysis = dict[str, Any]


class Population(Protocol):
    """What this module needs of a Population, which is built on it."""

    folder: Path | None

    @property
    def _basis(self) -> Basis: ...

    @property
    def _data_or_task(self) -> Splits | Task: ...

    @property
    def task(self) -> Task: ...

    def __iter__(self) -> Iterator[Twin]: ...


def require_table_for(task: Task, name: str) -> None:
    if name in _IF_THE_TASK_HAS_THEM:
        task.require(name, "the tables 'head_effects' and 'circuits'")


def _file(folder: Path, stem: str) -> Path:
    return folder / "analysis" / f"{stem}.json"


def write(folder: Path, twin: Twin, analysis: Analysis) -> None:
    write_whole(_file(folder, twin.name), json.dumps(analysis).encode())


def read(population: Population, twin: Twin, basis: Basis | None = None) -> Analysis:
    """Those tables, of all that the twin brings and its folder holds, that still hold for it in this population."""
    basis, folder = basis or population._basis, population.folder
    found = _still_valid(twin.analysis, twin, basis)
    if folder is None:
        return found
    in_folder = _still_valid(_json_in(_file(folder, twin.name)), twin, basis)
    return merged(found, in_folder or _still_valid(_in_old_folder(folder, twin), twin, basis))


def merged(old: Analysis, new: Analysis) -> Analysis:
    result = old | new
    if code := old.get("code", {}) | new.get("code", {}):
        result["code"] = code
    if "timeline" in old:
        points = {at: merged(old["timeline"].get(at, {}), each) for at, each in new.get("timeline", {}).items()}
        result["timeline"] = old["timeline"] | points
    return result


def points_in(saved: Analysis) -> list[int]:
    return sorted(map(int, saved.get("timeline", {})))


def at_point(saved: Analysis, at: int | None) -> Analysis:
    """The tables after some number of examples, or with None those at the end."""
    return saved if at is None else saved.get("timeline", {}).get(str(at), {})


def for_point(tables: Analysis, at: int | None) -> Analysis:
    """An analysis in which `at_point` finds these tables."""
    return tables if at is None else {"timeline": {str(at): tables}}


def _json_in(file: Path) -> Any:
    with suppress(FileNotFoundError, ValueError):  # a damaged file counts as none
        return json.loads(file.read_bytes())


def _in_old_folder(folder: Path, twin: Twin) -> Any:
    """Up to format 3, the file was named by the weights' checksum, and was always of the folder's own data."""
    saved = _json_in(_file(folder, twin.sha256))
    if not isinstance(saved, dict) or not (recipe := RunFolder(folder).recipe()):
        return None
    if "flips" in saved and not old_analyses.has_its_own_weights(folder, twin):
        del saved["flips"]
    return old_analyses.upgraded(saved, twin.name, recipe.data_sha256)


def _still_valid(saved: Any, twin: Twin, basis: Basis) -> Analysis:
    if not isinstance(saved, dict) or not {"head_scores", "localization"} <= saved.keys():
        return {}
    if (saved.get("format"), saved.get("sha256")) != (FORMAT, twin.sha256):
        return {}
    if not basis.has_data(saved.get("data_sha256")):
        return {}
    code = saved.get("code", {})
    outdated = [name for name in CODE_BEHIND if name in saved and not basis.has_code(name, code.get(name))]
    valid = {name: value for name, value in saved.items() if name not in outdated}
    if outdated:  # or their checksums would be merged with tables that other code gave
        valid["code"] = {name: behind for name, behind in code.items() if name not in outdated}
    if "timeline" in valid:
        points = {at: _still_valid(each, twin, basis) for at, each in valid["timeline"].items()}
        valid["timeline"] = {at: each for at, each in points.items() if each}
    return valid


def lacks_a_part(saved: Analysis, twin: Twin) -> bool:
    """Whether an analysis has no head effects or no counting heads, as one from an old folder may."""
    has_blank = bool(saved["localization"]) and None in saved["localization"]["table"]["counting"]
    return has_blank or (twin.arch == "transformer" and "head_effects" not in saved)


def _rows(saved: Analysis, name: str) -> list[dict[str, Any]]:
    table, figures = (saved[name]["table"], saved[name]["figures"]) if name == "localization" else (saved[name], {})
    return [dict(zip(table, row, strict=True)) | figures for row in zip(*table.values(), strict=True)]


def table(population: Population, name: str, missing: str, at: Points = None) -> pd.DataFrame:
    checks.one_of("the table", name, (*TABLES, *OPTIONAL))
    checks.one_of("missing", missing, ("raise", "skip"))
    basis, asked, rows = Basis(population._data_or_task), listed_points(at), []
    absent: list[str] = []
    for twin in population:
        if missing == "raise":
            require_table_for(population.task, name)
        elif name in _IF_THE_TASK_HAS_THEM and not population.task.has(name):
            continue
        whole = read(population, twin, basis)
        if whole and name in ("head_scores", "head_effects") and twin.arch != "transformer":
            continue
        points = [each for each in (points_in(whole) if asked is None else asked) if name in at_point(whole, each)]
        if len(points) < (1 if asked is None else len(asked)):
            absent.append(twin.name)
        for point in points:
            keys = {"name": twin.name} | ({} if point is None else {"examples": point})
            rows += [keys | row for row in _rows(at_point(whole, point), name)]
    if absent and missing == "raise":
        raise _not_analysed(absent, name, population.folder, at is not None)
    found = pd.DataFrame(rows) if rows else pd.DataFrame({"name": []})
    has_blanks = "counting" in found and found["counting"].isna().any()
    return found.astype({"counting": "boolean"}) if has_blanks else found


def _not_analysed(twins: list[str], name: str, folder: Path | None, over_time: bool) -> NotFound:
    flag, argument = (f" --also {name}", f", also={name!r}") if name in OPTIONAL else ("", "")
    if over_time:
        flag, argument = f"{flag} --at N N ...", f"{argument}, at=[...]"
    command = f"`python -m dyckinterp analyze {RunFolder(folder).quoted}{flag}`, or " if folder else ""
    return NotFound(
        f"not analysed yet{' at these points' if over_time else ''}, or only by an older method, on other data or with "
        f"other code of the task: {checks.listing(twins)}. Run {command}di.analyze(pop{argument})."
    )


def localization(population: Population, twin: Twin) -> Localization | None:
    saved = read(population, twin).get("localization")
    return Localization.from_dict(saved) if saved else None
