"""A run folder: its recipe, its data, and where each twin's files lie."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from dyckinterp import checks, store
from dyckinterp.data import SPLITS, Dataset, Splits, make_data
from dyckinterp.files import lock, write_whole
from dyckinterp.sampling import LENGTH_OPTIONS
from dyckinterp.store import FORMAT, SUFFIX, Recipe, Record, TwinFileError


def regrown_folder() -> Path:
    """Where `--twins` puts twins by default, and where `load(name)` looks for them."""
    return Path(os.environ.get("DYCKINTERP_REGROWN", "runs/regrown")).expanduser()


def recipe_of(data: Splits) -> Recipe:
    """Data equal to a standard set has that set's recipe, however it was given."""
    sha256 = data.sha256
    return Recipe(next((option for option in LENGTH_OPTIONS if make_data(option).sha256 == sha256), "own"), sha256)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def twin_file(self, name: str) -> Path:
        return self.path / "twins" / f"{name}{SUFFIX}"

    def twin_files(self) -> list[Path]:
        return sorted((self.path / "twins").glob(f"[!.]*{SUFFIX}"))

    def snapshot_file(self, name: str, examples: int) -> Path:
        return self.path / "snapshots" / name / f"{examples}{SUFFIX}"

    def snapshots(self, name: str) -> list[int]:
        files = (self.path / "snapshots" / name).glob(f"*{SUFFIX}")
        return sorted(int(file.stem) for file in files if file.stem.isdecimal())

    def lock_file(self, name: str) -> Path:
        return self.path / ".locks" / name

    def remove_leftovers(self, name: str) -> None:
        """Delete the half-written files of a killed sweep. Call it only with the twin's lock."""
        twin = self.twin_file(name)
        for file in (*twin.parent.glob(f".{twin.name}.*.tmp"), *self.snapshot_file(name, 0).parent.glob(".*.tmp")):
            file.unlink(missing_ok=True)

    def recipe(self) -> Recipe | None:
        """From recipe.json, or else from a twin that was copied in without one. None for a new folder."""
        file = self.path / "recipe.json"
        if not file.exists():
            return next((store.read(twin).recipe for twin in self.twin_files()), None)
        try:
            about = json.loads(file.read_bytes())
            newer, version = about["format"] > FORMAT, about["format"]
            if not newer:
                return Recipe(str(about["lengths"]), str(about["data_sha256"]))
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"{file} is damaged. Delete it, and the next sweep writes it again.") from error
        raise ValueError(f"{file} has format {version}, and this dyckinterp reads up to {FORMAT}. Upgrade dyckinterp.")

    def check_recipe(self, recipe: Recipe) -> None:
        found = self.recipe()
        if found not in (None, recipe):
            raise ValueError(
                f"{self.path} holds twins trained on {found}, but this sweep asks for {recipe}. "
                "A folder has one recipe: use the folder's, or choose another --out."
            )

    def prepare(self, recipe: Recipe, data: Splits) -> None:
        """Create the folder, or check that it has this recipe and restore its data if need be."""
        try:
            with lock(self.lock_file("recipe"), wait=True):
                self.check_recipe(recipe)
                if self._stored_data(recipe) is None:
                    for name in SPLITS:
                        split = getattr(data, name)
                        rows = (
                            f"{s},{label:d}\n" for s, label in zip(split.strings, split.labels.tolist(), strict=True)
                        )
                        write_whole(self.path / "data" / f"{name}.csv", ("string,label\n" + "".join(rows)).encode())
                if not (self.path / "recipe.json").exists():
                    about = json.dumps({"format": FORMAT, **asdict(recipe)}, indent=2)
                    write_whole(self.path / "recipe.json", f"{about}\n".encode())
        except OSError as error:
            if error.strerror is None:
                raise
            raise type(error)(f"cannot write to {self.path}: {error.strerror}. Choose another --out.") from error

    def data(self, recipe: Recipe) -> Splits:
        data = self._stored_data(recipe)
        if data is None and recipe.lengths in LENGTH_OPTIONS:
            data = make_data(recipe.lengths)
        if data is None or data.sha256 != recipe.data_sha256:
            raise ValueError(
                f"the data in {self.path / 'data'} is missing or is not what these twins were trained on, "
                f"{recipe}. Run the sweep again with the same --data to restore it."
            )
        return data

    def _stored_data(self, recipe: Recipe) -> Splits | None:
        def split(name: str) -> Dataset:
            rows = (self.path / "data" / f"{name}.csv").read_text().splitlines()[1:]
            return Dataset([row[:-2] for row in rows], [row.endswith("1") for row in rows])

        try:
            data = Splits(*map(split, SPLITS))
        except (FileNotFoundError, ValueError):
            return None
        return data if data.sha256 == recipe.data_sha256 else None

    def read_twin(self, name: str, recipe: Recipe) -> Record:
        file = self.twin_file(name)
        record = store.read(file)
        if record.config.name != name:
            raise TwinFileError(f"{file} holds the twin {record.config.name}. Give it that name, or move it away.")
        if record.recipe != recipe:
            raise TwinFileError(f"{file} was trained on {record.recipe}, not on this folder's {recipe}. Move it away.")
        return record

    def read_snapshot(self, twin: Record, examples: int) -> Record:
        """The same twin after `examples` examples."""
        name = twin.config.name
        if examples == twin.examples:
            return twin
        if examples not in self.snapshots(name):
            valid = checks.listing(sorted({*self.snapshots(name), twin.examples}), 20)
            raise checks.NotFound(
                f"{name} has no snapshot at {examples!r} examples. Valid: {valid}. "
                "For others, train it into a new folder with --snapshot-every."
            )
        file = self.snapshot_file(name, int(examples))
        record = store.read(file)
        if (record.config, record.recipe, record.examples) != (twin.config, twin.recipe, examples):
            raise TwinFileError(f"{file} is not a snapshot of this {name} at {examples} examples. Move it away.")
        return record
