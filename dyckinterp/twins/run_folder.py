"""A run folder: its recipe, its data, and where each twin's files lie."""

from __future__ import annotations

import json
import os
import secrets
import shlex
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.files import as_path, listing, lock, write_whole
from dyckinterp.language import string_kinds
from dyckinterp.language.answers import Truths
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import make_data
from dyckinterp.language.sentences import Sentences
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task, as_task
from dyckinterp.twins import stored_data, twin_file
from dyckinterp.twins.twin_file import DRAWN, FORMAT, SUFFIX, Recipe, Record, TwinFileError


def regrown_folder(task: Task) -> Path:
    """Where `--twins` puts twins by default, and where `load(name)` looks for them."""
    return as_path(os.environ.get("DYCKINTERP_REGROWN") or "runs/regrown") / task.slug


def recipe_of(data: Splits) -> Recipe:
    """Data equal to a standard set has that set's recipe, however it was given."""
    sha256 = data.sha256
    for lengths in data.task.parts.lengths:
        if make_data(lengths, task=data.task).sha256 == sha256:
            return Recipe(lengths, sha256)
    return Recipe("own" if data.teaching is None else DRAWN, sha256)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def quoted(self) -> str:
        """The path as a word of a shell command."""
        text = str(self.path)
        return shlex.quote(f"./{text}" if text.startswith(("-", "~")) else text)

    def twin_file(self, name: str) -> Path:
        return self.path / "twins" / f"{name}{SUFFIX}"

    def twin_files(self) -> list[Path]:
        return listing(self.path / "twins", SUFFIX)

    def snapshot_file(self, name: str, examples: int) -> Path:
        return self.path / "snapshots" / name / f"{examples}{SUFFIX}"

    def snapshots(self, name: str) -> list[int]:
        return _numbered(self.path / "snapshots" / name)

    def state_file(self, name: str, examples: int) -> Path:
        """A parent's whole state at a fork point, from which its forks begin."""
        return self.path / "parents" / name / f"{examples}{SUFFIX}"

    def passing_state_file(self, name: str) -> Path:
        """Where a replay has got to. It is overwritten and deleted, and so is never a fork point's file."""
        return self.path / "parents" / name / f"passing{SUFFIX}"

    def states(self, name: str) -> list[int]:
        return _numbered(self.path / "parents" / name)

    def start_file(self, start: str) -> Path:
        """The saved model from which the twins with this `start` begin."""
        return self.path / "starts" / f"{start}{SUFFIX}"

    def kind_file(self, word: str) -> Path:
        """The strings of a user's kind, which twins mix in."""
        return self.path / "kinds" / f"{word}.json"

    def kind(self, word: str, data: Splits) -> Dataset:
        """The strings of a kind in a twin's `mix`."""
        if word in (known := string_kinds.built_in(data.task)):
            return string_kinds.built_in_strings(word, data)
        strings = stored_data.read_kind(self.kind_file(word), data.task)
        if strings is None or not word.endswith(f"-{string_kinds.checksum(strings)}"):
            raise BadValue(
                f"the kind {word!r} is not built in, and {self.kind_file(word)} is missing or damaged."
                f"{checks.suggest(word, known)} The built-in kinds are {checks.listing(known, 40)}. "
                "A kind of your own is stored by the call of data_effects or steer that names it."
            )
        return strings

    def task(self) -> Task:
        """Without its code, unless it ships."""
        return stored_data.task_in(self.path / "data")

    def sentences(self) -> Sentences:
        """What the docstrings of a user's task said at the last sweep. A damaged file counts as none."""
        try:
            return Sentences.from_json((self.path / "sentences.json").read_bytes())
        except (OSError, ValueError):
            return Sentences()

    def lock_file(self, name: str) -> Path:
        return self.path / ".locks" / name

    def remove_leftovers(self, name: str) -> None:
        """Delete the half-written files of a killed sweep. Call it only with the twin's lock."""
        twin = self.twin_file(name)
        for file in (*twin.parent.glob(f".{twin.name}.*.tmp"), *self.snapshot_file(name, 0).parent.glob(".*.tmp")):
            file.unlink(missing_ok=True)

    def recipe(self) -> Recipe | None:
        """From recipe.json, or else that of most twins copied in without one. None for a new folder."""
        file = self.path / "recipe.json"
        if not file.exists():
            recipes = Counter[Recipe]()
            for twin in self.twin_files():
                with suppress(TwinFileError):  # named when that twin is read
                    recipes[twin_file.read(twin).recipe] += 1
            return max(recipes, key=recipes.__getitem__, default=None)
        try:
            about = json.loads(file.read_bytes())
            newer, version = about["format"] > FORMAT, about["format"]
            if not newer:
                return Recipe(str(about["lengths"]), str(about["data_sha256"]))
        except (ValueError, LookupError, TypeError) as error:
            raise BadValue(f"{file} is damaged. Delete it, and the next sweep writes it again.") from error
        raise BadValue(f"{file} has format {version}, and this dyckinterp reads up to {FORMAT}. Upgrade dyckinterp.")

    def existing_recipe(self) -> Recipe:
        recipe = self.recipe()
        if recipe is None:
            raise FileNotFoundError(
                f"{self.path} is not a run folder: it has no recipe.json and no twins. "
                f"`python -m train.sweep --out {self.quoted}` makes one."
            )
        return recipe

    def check_recipe(self, recipe: Recipe) -> None:
        found = self.recipe()
        if found not in (None, recipe):
            raise BadValue(
                f"{self.path} is for twins trained on {found}, but this sweep asks for {recipe}. "
                "So the task or the data is another, or the task's rules or `draw` have changed. "
                f"A folder has one recipe: use the folder's, with --data {self.quoted}, or choose another --out."
            )

    def prepare(self, recipe: Recipe, data: Splits) -> None:
        """Create the folder, or check that it has this recipe and restore its data if need be."""
        try:
            with lock(self.lock_file("recipe"), wait=True):
                self.check_recipe(recipe)
                if self._stored_data(recipe) is None:
                    self._store_data(data)
                if not (self.path / "recipe.json").exists():
                    about = json.dumps({"format": FORMAT, **asdict(recipe)}, indent=2)
                    write_whole(self.path / "recipe.json", f"{about}\n".encode())
                is_the_users = data.task.has_code and not data.task.is_shipped
                if is_the_users and (sentences := Sentences.of(data.task)) != self.sentences():
                    write_whole(self.path / "sentences.json", sentences.as_json())
        except OSError as error:
            if error.strerror is None:
                raise
            raise type(error)(f"cannot write to {self.path}: {error.strerror}. Choose another --out.") from error

    def _store_data(self, data: Splits) -> None:
        """Never overwrites: a file of the same name may be the user's own."""
        contents = {self.path / "data" / name: content for name, content in stored_data.contents(data).items()}
        for file in [file for file, content in contents.items() if file.exists() and file.read_bytes() != content]:
            if self.recipe() is None:
                raise BadValue(f"a sweep keeps its data at {file}, where there is another file. Choose another --out.")
            aside = file.rename(file.with_stem(f"{file.stem}-changed-{secrets.token_hex(3)}"))
            warnings.warn(f"{file} had changed, and is restored. The changed file is now {aside}.", stacklevel=2)
        for file, content in contents.items():
            write_whole(file, content)

    def data(self, recipe: Recipe, task: Task | None = None) -> Splits:
        """With a task, it has that task's code. Test strings that an old folder also has in train are left out."""
        return self.data_and_leaks(recipe, task)[0]

    def data_and_leaks(self, recipe: Recipe, task: Task | None = None) -> tuple[Splits, dict[str, Truths]]:
        data = self._stored_data(recipe)
        if data is None and recipe.lengths in as_task(task).parts.lengths:
            data = make_data(recipe.lengths, task=task)
        if data is None and recipe.lengths == DRAWN and task is not None and task.has_code:
            data = make_data(task=task)
        if data is None or data.sha256 != recipe.data_sha256:
            raise BadValue(
                f"the data in {self.path / 'data'} is missing or is not what these twins were trained on, "
                f"{recipe}. Run the sweep again with the same --data and --task to restore it."
            )
        is_standard = recipe.lengths in data.task.parts.lengths  # a sampler draws no string twice
        leaks = {} if is_standard else stored_data.leaks_in(data)
        data = stored_data.without_leaks(data, leaks)
        return data if task is None else data.with_code_of(task), leaks

    def training_data(self, recipe: Recipe, task: Task) -> Splits:
        """The data, for more twins to be trained on."""
        data, leaks = self.data_and_leaks(recipe, task)
        if leaks:
            raise BadValue(
                f"some test strings of {self.path} also occur in train, so no more twins are trained on its data. "
                "`load_population(folder).data` lacks those strings: give it as `data=`, with another `out=`."
            )
        data.require_rules_told_apart()
        return data

    def rescored(self, record: Record) -> Record:
        """With only those of a twin's scores that hold on `data`. A replay of it is held to these."""
        if record.recipe.lengths in record.config.task.parts.lengths:
            return record
        try:
            return stored_data.rescored(record, *self.data_and_leaks(record.recipe))
        except BadValue:  # the data is missing, which whatever needs it says
            return record

    def _stored_data(self, recipe: Recipe) -> Splits | None:
        data = stored_data.read(self.path / "data")
        return data if data is not None and data.sha256 == recipe.data_sha256 else None

    def read_twin(self, name: str, recipe: Recipe) -> Record:
        file = self.twin_file(name)
        record = twin_file.read(file)
        if record.description is not None:
            raise TwinFileError(f"{file} is a saved model, and not a trained twin. Move it away.")
        if record.config.name != name:
            raise TwinFileError(f"{file} holds the twin {record.config.name}. Give it that name, or move it away.")
        if record.recipe != recipe:
            raise TwinFileError(f"{file} was trained on {record.recipe}, not on this folder's {recipe}. Move it away.")
        return record

    def read_snapshot(self, twin: Record, examples: int) -> Record:
        """The same twin after `examples` examples, at which it must have a snapshot or have ended."""
        name = twin.config.name
        if examples == twin.examples:
            return twin
        file = self.snapshot_file(name, int(examples))
        record = twin_file.read(file)
        if record.examples != examples or not _leads_to(record, twin):
            raise TwinFileError(f"{file} is not a snapshot of this {name} at {examples} examples. Move it away.")
        return record


def folder_of(file: Path) -> RunFolder:
    """The run folder that a twin's file or a snapshot would belong to."""
    above = file.absolute().parent.parent
    return RunFolder(above.parent if above.name in ("snapshots", "parents") and file.stem.isdecimal() else above)


def _numbered(folder: Path) -> list[int]:
    return sorted(int(file.stem) for file in listing(folder, SUFFIX) if file.stem.isdecimal())


def _leads_to(snapshot: Record, twin: Record) -> bool:
    """Whether the twin passed through this snapshot, rather than an earlier run of the same name."""
    engines = [used for used in twin.engines if used["from_step"] < snapshot.step]
    scores = [
        dict(zip(record.history["examples"], record.history["ood_acc"], strict=True)) for record in (snapshot, twin)
    ]
    return (snapshot.config, snapshot.recipe, snapshot.engines) == (twin.config, twin.recipe, engines) and all(
        scores[1].get(examples, score) == score for examples, score in scores[0].items()
    )
