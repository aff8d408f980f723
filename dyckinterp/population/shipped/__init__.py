"""The shipped study: every twin's results, and a few twins' weights.

`study/` has one Parquet file a slice, with a row a twin. `weights/` has twins' files without Adam state.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dyckinterp import checks
from dyckinterp.files import listing
from dyckinterp.language.datasets import make_data
from dyckinterp.population.population import Population
from dyckinterp.population.twin import Twin
from dyckinterp.twins import twin_file
from dyckinterp.twins.config import STUDY_EXAMPLES, TwinConfig
from dyckinterp.twins.origin import Origin
from dyckinterp.twins.run_folder import RunFolder, regrown_folder
from dyckinterp.twins.twin_file import HISTORY, SUFFIX, Recipe
from dyckinterp.twins.weights import Weights

FOLDER = Path(__file__).parent
TESTS = ("id_test", "ood_test")


def weights_file(name: str) -> Path:
    return FOLDER / "weights" / f"{name}{SUFFIX}"


@dataclass(frozen=True)
class ZooSource:
    """A twin of the study's recipe, shipped or regrown. `sha256` is the study's, if the study has it."""

    name: str
    sha256: str | None
    regrown: RunFolder

    def weights(self, at: int | None) -> Weights:
        final = at in (None, STUDY_EXAMPLES)
        if not final and checks.whole("at", at, 1, STUDY_EXAMPLES) % TwinConfig.from_name(self.name).batch_size:
            raise ValueError(f"at must be a whole number of batches, and {at} examples are not.")
        file = weights_file(self.name)
        if final and file.exists():
            record = twin_file.read(file)
        else:
            file = self.regrown.twin_file(self.name)
            command = f"python -m train.sweep --twins {self.name}" + ("" if final else f" --snapshot-every {at}")
            call = f"di.regrow({self.name!r}" + (")" if final else f", snapshot_every={at})")
            found = self.regrown.read_twin(self.name, Recipe("released", make_data().sha256)) if file.exists() else None
            if found is None or found.examples < STUDY_EXAMPLES:
                raise FileNotFoundError(
                    f"these weights of {self.name} are not shipped, nor finished in {self.regrown.path}. "
                    f"Regrow them with `{command}`, or {call}."
                )
            record = self.regrown.read_snapshot(found, STUDY_EXAMPLES)
        if self.sha256 not in (None, record.sha256):
            raise twin_file.TwinFileError(
                f"{file} is not the study's {self.name}: only the native engine regrows a twin bit for bit. "
                "To open it all the same, load it by its path."
            )
        return record.weights if at is None or final else self.regrown.read_snapshot(record, at).weights

    def origin(self) -> Origin | None:
        return None

    def snapshots(self) -> list[int]:
        return sorted({STUDY_EXAMPLES, *self.regrown.snapshots(self.name)})


def source_of(name: str, sha256: str | None) -> ZooSource:
    return ZooSource(name, sha256, RunFolder(regrown_folder().absolute()))


def study(may_be_empty: bool = False) -> Population:
    data, twins = make_data(), []
    sha256 = data.sha256
    files = listing(FOLDER / "study", ".parquet")
    if not files and not may_be_empty:
        raise FileNotFoundError(f"the shipped study is missing from {FOLDER}. Install dyckinterp again.")
    for file in files:
        for saved in pd.read_parquet(file).to_dict("records"):
            if saved["data_sha256"] != sha256:
                raise ValueError(
                    f"this machine does not draw the data that {file} was made with. Please report that as a bug."
                )
            row = json.loads(saved["row"])
            row["shipped"] = weights_file(row["name"]).exists()
            curves, predictions = ({key: np.asarray(saved[key]) for key in keys} for keys in (HISTORY, TESTS))
            source = source_of(row["name"], row["sha256"])
            twins.append(
                Twin(TwinConfig.from_name(row["name"]), row, curves, predictions, source, json.loads(saved["analysis"]))
            )
    return Population(sorted(twins, key=lambda twin: twin.config.order), data, title="the shipped study")
