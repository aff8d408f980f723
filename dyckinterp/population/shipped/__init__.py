"""The shipped study and experiments: every twin's results, and a few twins' weights.

`study/` has one Parquet file a slice, with a row a twin. `weights/` has twins' files without Adam state. Each folder in
`experiments/` has a `design.json`, and slices for those of its twins that are not the study's.
"""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import parquet

from dyckinterp import checks
from dyckinterp.errors import BadValue, NotFound
from dyckinterp.files import listing
from dyckinterp.kernel import cpu
from dyckinterp.language.drawing import make_data
from dyckinterp.language.task import Task, as_task
from dyckinterp.population import stored
from dyckinterp.population.population import Population
from dyckinterp.population.twin import Twin, earlier_weights, lineage_columns
from dyckinterp.training.past import Past, nearest
from dyckinterp.training.replay import weights_at
from dyckinterp.twins import twin_file
from dyckinterp.twins.config import TwinConfig, task_in, usual_examples
from dyckinterp.twins.run_folder import RunFolder, recipe_of, regrown_folder
from dyckinterp.twins.twin_file import HISTORY, SUFFIX, Recipe, Record
from dyckinterp.twins.weights import Weights

FOLDER = Path(__file__).parent
TESTS = ("id_test", "ood_test")
OTHER_TASKS = ("two-brackets", "agreement", "first-or-most")  # each has an experiment of its own name
EXPERIMENTS = (
    *("seeds", "decay", "adamw", "fate", "teaching", "circuits", "exactness", "LSTMs", "factors"),
    *(*OTHER_TASKS, "flips", "effects", "steering", "steering-agreement"),
    *("programs", *(f"programs-{task}" for task in OTHER_TASKS)),
    *("objectives", "programs-objectives", "questions", "formation"),
)


def weights_file(name: str) -> Path:
    return FOLDER / "weights" / f"{name}{SUFFIX}"


@dataclass(frozen=True)
class ShippedSource:
    """A twin of the study's recipe, shipped or regrown. `sha256` is the study's, if the study has it."""

    name: str
    sha256: str | None
    regrown: RunFolder

    @property
    def examples(self) -> int:
        return usual_examples(task_in(self.name))

    def weights(self, at: int | None) -> Weights:
        if at is None or (at == self.examples and weights_file(self.name).exists()):
            return self._final().weights
        at = checks.whole("at", at, 0, 10**12)
        regrown = self._regrown()
        if regrown is not None and self.sha256 in (None, regrown.sha256):
            return earlier_weights(regrown, self.regrown, at)
        return weights_at(self.past(), at, self.examples, ())

    def _regrown(self) -> Record | None:
        """As it was after its task's usual number of examples."""
        if not self.regrown.twin_file(self.name).exists():
            return None
        found = self.regrown.read_twin(self.name, standard_recipe(task_in(self.name)))
        if self.examples not in (found.examples, *self.regrown.snapshots(self.name)):
            return None
        return self.regrown.read_snapshot(found, self.examples)

    def _final(self) -> Record:
        file = weights_file(self.name)
        record = twin_file.read(file) if file.exists() else self._regrown()
        if record is None:
            raise FileNotFoundError(
                f"the weights of {self.name} are not shipped, nor finished in {self.regrown.path}. "
                f"Regrow them with `python -m train.sweep --twins {self.name}`, or di.regrow({self.name!r}). "
                "To open a twin of a run folder, give the path of its file."
            )
        if self.sha256 not in (None, record.sha256):
            raise twin_file.TwinFileError(
                f"{file if file.exists() else self.regrown.twin_file(self.name)} is not the study's {self.name}: only "
                "the native engine regrows a twin bit for bit. To open it all the same, load it by its path."
            )
        return record

    def past(self) -> Past:
        config = TwinConfig.from_name(self.name)
        found = nearest(config, lambda each: shipped_past(each) or Past.in_folder(each, self.regrown))
        return found or Past.by_name(config, standard_recipe(config.task), self.regrown)

    def snapshots(self) -> list[int]:
        return sorted({self.examples, *self.regrown.snapshots(self.name)})


def standard_recipe(task: Task) -> Recipe:
    return recipe_of(make_data(task=task))


def shipped_past(config: TwinConfig) -> Past | None:
    """Of a twin of the study or of an experiment. A fork has none of its own, and follows its parent's."""
    twin = listed([config.name]).get(config.name) if config.parent is None and config.task.is_shipped else None
    if twin is None:
        return None
    folder, recipe = RunFolder(regrown_folder(config.task).absolute()), standard_recipe(config.task)
    ending = {"examples": twin.examples, "rule": twin.rule}
    if not twin.predictions:  # its history is thinned, and so too coarse to be a fork's. Its name is enough
        return replace(Past.by_name(config, recipe, folder), planned=twin.examples, ending=ending)
    native_until = math.inf if twin.numerics == cpu.NUMERICS else 0
    known = (twin.curves, twin.examples, twin.sha256, native_until)
    return Past(config, recipe, folder, *known, planned=twin.examples, ending=ending)


def source_of(config: TwinConfig, sha256: str | None) -> ShippedSource:
    return ShippedSource(config.name, sha256, RunFolder(regrown_folder(config.task).absolute()))


@cache
def _standard_sha256(task: Task) -> str:
    return make_data(task=task).sha256


def twins_in(file: Path) -> list[Twin]:
    """Their data is checked if the task has a sampler. Otherwise it takes too long to draw, and `regrow` checks it."""
    twins = []
    for saved in pd.read_parquet(file).to_dict("records"):
        row = json.loads(saved["row"])
        config = TwinConfig.from_name(row["name"])
        if config.task.parts.sampler and saved["data_sha256"] != _standard_sha256(config.task):
            raise BadValue(
                f"this machine does not draw the data that {file} was made with. Please report that as a bug."
            )
        row["shipped"] = weights_file(row["name"]).exists()
        row |= {"settled": row.get("settled", math.nan), **config.factor_columns, **lineage_columns(config)}
        row |= config.task.columns
        curves, predictions = (
            {key: np.asarray(saved[key]) for key in keys if saved.get(key) is not None}
            for keys in ((*HISTORY, "rule"), TESTS)
        )
        source = source_of(config, row["sha256"])
        twins.append(Twin(config, row, curves, predictions, source, json.loads(saved["analysis"])))
    return twins


def _population(twins: Iterable[Twin], title: str, task: Task) -> Population:
    return Population(sorted(twins, key=lambda twin: twin.known_config.order), task, title=title)


def _slices_in(folder: Path, names: set[str] | None = None) -> list[Twin]:
    """With `names`, only those twins, and only their files are read in full."""
    files = listing(folder, ".parquet")
    if names is not None:
        files = [file for file in files if not names.isdisjoint(_names_in(file))]
    return [twin for file in files for twin in twins_in(file) if names is None or twin.name in names]


def _names_in(file: Path) -> list[str]:
    return [json.loads(row)["name"] for row in parquet.ParquetFile(file).read(["row"])["row"].to_pylist()]


def study(may_be_empty: bool = False) -> Population:
    twins = _slices_in(FOLDER / "study")
    if not twins and not may_be_empty:
        raise FileNotFoundError(f"the shipped study is missing from {FOLDER}. Install dyckinterp again.")
    return _population(twins, "the shipped study", as_task())


def design_file(experiment: str) -> Path:
    return FOLDER / "experiments" / experiment / "design.json"


def design(experiment: str) -> dict[str, list[str]]:
    """The names of its `twins`, and the further `analyses` that each of them has."""
    return json.loads(design_file(experiment).read_bytes())


def done_so_far(experiment: str) -> Population:
    """Those twins of an experiment that are trained and analysed."""
    planned = design(experiment)
    names, needed = set(planned["twins"]), {"localization", *planned["analyses"]}
    twins = _slices_in(FOLDER / "study", names) + _slices_in(design_file(experiment).parent)
    trained = _population(twins, experiment, task_in(planned["twins"][0]))
    done = trained.with_twins(twin for twin in trained if needed <= stored.read(trained, twin).keys())
    done.total = len(names)
    return done


def experiment(name: str) -> Population:
    spelled = {each.lower(): each for each in EXPERIMENTS}.get(str(name).lower(), name)
    done = done_so_far(checks.one_of("the experiment", spelled, EXPERIMENTS))
    if len(done) < done.total:
        raise NotFound(
            f"the experiment {spelled} is unfinished: it has {len(done)} of its {done.total} twins. "
            f"In a checkout, `python -m train.study {spelled}` trains the rest."
        )
    return done


def listed(names: Iterable[str]) -> dict[str, Twin]:
    """Those of some twins that are in the study or in an experiment."""
    wanted = set(names)
    found = {twin.name: twin for twin in _slices_in(FOLDER / "study", wanted)}
    for name in EXPERIMENTS:
        if (missing := wanted - found.keys()) and not missing.isdisjoint(design(name)["twins"]):
            found |= {twin.name: twin for twin in _slices_in(design_file(name).parent, missing)}
    return found
