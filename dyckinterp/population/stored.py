"""The analyses that are stored with twins: in their run folder, or in the shipped study's tables."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from dyckinterp import checks
from dyckinterp.circuits.localization.result import Localization
from dyckinterp.files import write_whole
from dyckinterp.population.twin import Twin

FORMAT = 1  # raise it when a stored result would come out differently; older ones are then redone
TABLES = ("head_scores", "head_effects", "localization")
Analysis = dict[str, Any]


def _file(folder: Path, twin: Twin) -> Path:
    return folder / "analysis" / f"{twin.sha256}.json"


def write(folder: Path, twin: Twin, analysis: Analysis) -> None:
    write_whole(_file(folder, twin), json.dumps(analysis).encode())


def read(folder: Path | None, twin: Twin) -> Analysis | None:
    """None if the twin, as it is now, has not been analysed. A damaged file counts as that."""
    if twin.analysis is not None or folder is None:
        return twin.analysis
    try:
        saved = json.loads(_file(folder, twin).read_bytes())
        current = (saved["format"], saved["sha256"]) == (FORMAT, twin.sha256)
        fits = current and {"head_scores", "localization"} <= saved.keys()
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return saved if fits else None


def table(folder: Path | None, twins: Iterable[Twin], name: str, missing: str) -> pd.DataFrame:
    checks.one_of("the table", name, TABLES)
    checks.one_of("missing", missing, ("raise", "skip"))
    rows, absent = [], []
    for twin in twins:
        saved = read(folder, twin)
        if saved is None:
            absent.append(twin.name)
        elif name == "localization" or twin.arch == "transformer":
            columns = saved["head_scores"] if name == "head_scores" else saved["localization"]["table"]
            figures = {} if name == "head_scores" else saved["localization"]["figures"]
            rows += [
                {"name": twin.name} | dict(zip(columns, row, strict=True)) | figures
                for row in zip(*columns.values(), strict=True)
            ]
    if absent and missing == "raise":
        raise checks.NotFound(
            f"not analysed yet: {checks.listing(absent)}. Run `python -m dyckinterp analyze DIR`, or di.analyze(pop)."
        )
    result = pd.DataFrame(rows) if rows else pd.DataFrame({"name": []})
    if name == "head_effects":
        return result.filter(regex=r"^(name|layer|head|(id|ood)_(intact|change_uniform|change_mean))$")
    return result


def localization(folder: Path | None, twin: Twin) -> Localization | None:
    saved = read(folder, twin)
    return None if saved is None else Localization.from_dict(saved["localization"])
