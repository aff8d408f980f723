"""A sweep as it was asked for. It is made once, and every later step only reads it."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product

from dyckinterp.errors import BadValue
from dyckinterp.files import write_whole
from dyckinterp.language import string_kinds
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import make_data
from dyckinterp.language.mixed_data import fit_to_mix
from dyckinterp.language.splits import Splits
from dyckinterp.language.string_kinds import Kind
from dyckinterp.language.task import Task
from dyckinterp.language.user_data import read_splits
from dyckinterp.population.twin import Twin
from dyckinterp.sweeps import grid, parents
from dyckinterp.sweeps.options import AXES, Options, checked, data_folder, default_out, flag_of
from dyckinterp.training.examples import teaching_pool
from dyckinterp.training.first_state import read_start
from dyckinterp.training.past import Past
from dyckinterp.training.replay import latest_state
from dyckinterp.twins import mixes, stored_data, twin_file
from dyckinterp.twins.config import START_DIGITS, TwinConfig
from dyckinterp.twins.run_folder import RunFolder, recipe_of
from dyckinterp.twins.twin_file import Recipe, Record

ForkPoints = dict[TwinConfig, list[int]]  # by parent: the examples at which any shard has still to fork it


@dataclass(frozen=True)
class Sweep:
    options: Options
    configs: list[TwinConfig]  # of this shard
    data: Splits
    recipe: Recipe
    parents: dict[TwinConfig, Past] = field(default_factory=dict)  # of its forks
    fork_points: ForkPoints = field(default_factory=dict)
    starts: dict[str, Record] = field(default_factory=dict)  # the saved models to keep in the folder, by `start`
    kinds: dict[str, Dataset] = field(default_factory=dict)  # the strings of users' kinds to keep there, by word
    reads_history: bool = False  # its results come from histories, so a twin that was trained for longer will do

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.options.out)

    def create_folder(self) -> None:
        self.folder.prepare(self.recipe, self.data)
        for start, record in self.starts.items():
            twin_file.save(record, self.folder.start_file(start))
        for word, strings in self.kinds.items():
            write_whole(self.folder.kind_file(word), stored_data.kind_as_json(strings))

    def check_data_orders(self) -> None:
        """Refuses to take the init seeds as shuffle seeds in a folder that has these twins with shuffle seed 0."""
        for config in self.configs if self.options.pairs_seeds else ():
            other = replace(config, shuffle_seed=0)
            if self.folder.twin_file(other.name).exists() and not self.folder.twin_file(config.name).exists():
                raise BadValue(
                    f"{self.folder.path} has {other.name}, but this sweep would train {config.name}: unless shuffle "
                    "seeds are named, a twin's is its init seed. To go on with the folder's twins, add "
                    "--shuffle-seeds 0. For twins with a data order each, choose another --out."
                )

    @classmethod
    def of(cls, options: Options) -> "Sweep":
        """Lists the twins and reads the data, which must be that of the folder if it exists. It writes nothing."""
        pasts = [parents.past_of(parent, options) for parent in options.fork or ()]
        starts = [parents.start_of(given) for given in options.init_from or ()]
        if pasts:
            options = checked(parents.as_parents_have_it(options, pasts))
            configs = grid.forks_of(options, [past.config for past in pasts])
        else:
            configs = grid.twins_from(options, starts) if starts else grid.twins_of(options)
        task = _task(options, configs)
        if "out" not in options.given:  # the task may have come from a parent or a folder
            options = replace(options, out=default_out(replace(options, task=task)))
        _check_preset(options, configs)
        data, recipe = _data(options, task, pasts, starts)
        if task.parts.sampler is None and any(config.teach for config in configs):
            teaching_pool(data, recipe)  # which refuses data that has none
        out = RunFolder(options.out)
        out.check_recipe(recipe)
        found, points = _parents(configs, {past.config: past for past in pasts}, options, recipe)
        by_start = _starts(configs, starts, found, out)
        places = [out, data_folder(options.data), *(past.folder for past in found.values())]
        folders = [folder for folder in places if folder is not None]
        own_kinds = _own_kinds(options, data, folders)
        configs = [_with_own_kinds(config, own_kinds) for config in configs] if own_kinds else configs
        kinds = _kinds(configs, data, own_kinds, folders)
        index, shards = options.shard
        return cls(options, grid.split(configs, shards)[index], data, recipe, found, points, by_start, kinds)


def _check_preset(options: Options, configs: list[TwinConfig]) -> None:
    """Refuses to add twins of a task's preset to a folder that has those which the sweep would train without it."""
    folder = RunFolder(options.out)
    if not options.from_task or all(folder.twin_file(config.name).exists() for config in configs):
        return

    def setting(config: TwinConfig) -> TwinConfig:
        return replace(config, init_seed=0, shuffle_seed=0, mix=mixes.NONE)

    def as_flags(source: Options) -> str:
        axes = {key: source.axes[each.name] for key, each in AXES.items() if key in options.from_task}
        return " ".join(f"{flag_of(key)} {' '.join(map(str, values)).lower()}" for key, values in axes.items())

    plain, stored, others = options.without_task_preset, [], set()
    with suppress(BadValue):  # the flags may make no twin without the preset
        others = set(map(setting, grid.twins_of(plain))) - set(map(setting, configs))
    for file in folder.twin_files():
        with suppress(ValueError):  # a file with no twin's name is reported when the folder is opened
            stored.append(TwinConfig.from_name(file.stem))
    if other := next((each for each in stored if each.parent is None and setting(each) in others), None):
        raise BadValue(
            f"{folder.path} has {other.name}, but the preset of {other.task.name!r} would train other twins. "
            f"To go on with the folder's twins, add {as_flags(plain)}. "
            f"For the preset's, choose another --out, or add {as_flags(options)}."
        )


def _task(options: Options, configs: list[TwinConfig]) -> Task:
    """The one task of these twins, with its code if an option or a parent brings that."""
    live = [parent.known_config.task for parent in options.fork or () if isinstance(parent, Twin)]
    task = options.task or next(iter(live), configs[0].task)
    for config in configs:
        task.require_same(config.task, f"{config.name} is")
    return task


def _data(options: Options, task: Task, pasts: list[Past], starts: list[Record]) -> tuple[Splits, Recipe]:
    """That of the parents, the user's own, or drawn from the task. No later step, worker or job draws it again."""
    is_given = bool({"data", "lengths"} & options.given)
    if pasts and not is_given:
        return pasts[0].folder.training_data(pasts[0].recipe, task), pasts[0].recipe
    if folder := data_folder(options.data):
        splits = folder.training_data(folder.existing_recipe(), task)
    elif options.data is not None:
        splits = read_splits(options.data, task=task)
    elif task.has_code:  # it is drawn each time, since a change in that code may show in any one string
        splits = make_data(options.lengths, task=task, progress=not options.quiet)
    elif stored := RunFolder(options.out).recipe():
        splits = RunFolder(options.out).training_data(stored, task)
    else:
        raise BadValue(f"files hold no code to draw the data of {task.name!r} with. Give --task, or --data its folder.")
    recipe = recipe_of(splits)
    if pasts and pasts[0].recipe != recipe:
        raise BadValue(
            f"a fork trains on its parent's data, and {pasts[0].config.name} had {pasts[0].recipe}, "
            f"not {recipe}. If you meant a twin of that name in another folder, give the path of its file."
        )
    for start in starts:  # a model that was built by hand names no data
        if start.recipe.data_sha256 and start.recipe != recipe and not is_given:
            raise BadValue(f"{start.description} was trained on {start.recipe}. Give --data or --lengths.")
    return splits, recipe


def _parents(
    configs: list[TwinConfig], pasts: dict[TwinConfig, Past], options: Options, recipe: Recipe
) -> tuple[dict[TwinConfig, Past], ForkPoints]:
    """Refuses, before any work, a fork point that cannot be reached."""
    folder, points = RunFolder(options.out), defaultdict(set)
    asked_for = {config for config in configs if not folder.twin_file(config.name).exists()}
    for config in configs:
        if config.parent is None:
            continue
        if options.engine not in ("auto", "native") and asked_for.intersection(config.parent.lineage):
            raise BadValue(
                f"on the {options.engine} engine, the parent of {config.name} would not be the twin that the fork "
                "leaves. Train them on the native engine, or train the parent first and fork it at its end."
            )
        if config.parent not in pasts:
            pasts[config.parent] = parents.past_by_name(config.parent, options, recipe)
        past, at = pasts[config.parent], config.forked_at
        if options.fork and past.sha256 and at > past.examples:
            raise BadValue(f"{past.config.name} ends at {past.examples:,} examples, so it cannot be forked at {at:,}.")
        if at > options.examples:
            raise BadValue(f"a fork at {at:,} examples cannot end at {options.examples:,}. Raise --examples.")
        if config.skip is not None and config.skip >= options.examples:
            raise BadValue(f"a fork of {options.examples:,} examples has none at {config.skip:,} to skip.")
        if not folder.twin_file(config.name).exists():
            points[config.parent].add(at)
    for parent, wanted in points.items():
        past = pasts[parent]
        for at in wanted:
            stored = latest_state(past, at, [folder, past.folder])
            if stored is None or stored.examples < at:
                past.check_replay(at, "It can be forked at 0 and, if its file has Adam's state, at its end.")
    return pasts, {parent: sorted(points[parent]) for parent in pasts}


def _starts(
    configs: list[TwinConfig], given: list[Record], found: dict[TwinConfig, Past], folder: RunFolder
) -> dict[str, Record]:
    starts = {start.sha256[:START_DIGITS]: start for start in given}
    for config in configs:
        if config.start is not None and config.start not in starts and not folder.twin_file(config.name).exists():
            starts[config.start] = read_start(config, found[config.parent].folder if config.parent else folder)
    return starts


def _own_kinds(options: Options, data: Splits, folders: list[RunFolder]) -> list[Kind]:
    """The kinds of a user's task that `--mix` names. They come before any built-in kind of the same name."""
    names = {name for mix in options.axes["mix"] for name in mixes.shares_in(mixes.clean("mix", mix))}
    own = set() if data.task.is_shipped else names & set(data.task.kinds)
    for name, folder in product(sorted(names - own), folders):
        pattern = folder.kind_file(f"{name}-{'[0-9a-f]' * string_kinds.DIGITS}")
        if namesake := next(pattern.parent.glob(pattern.name), None):
            raise BadValue(
                f"{folder.path} has a kind of your own called {name!r}. To mix that in, call it {namesake.stem}. "
                "For a built-in kind of that name, use another folder."
            )
    return string_kinds.as_kinds(sorted(own), data) if own else []


def _with_own_kinds(config: TwinConfig, own_kinds: list[Kind]) -> TwinConfig:
    """A twin's name has the word of a user's kind, which ends in a checksum of its strings."""
    words = {kind.name: kind.word for kind in own_kinds}
    shares = {words.get(name, name): share for name, share in mixes.shares_in(config.mix).items()}
    return replace(config, mix=mixes.clean("mix", shares))


def _kinds(
    configs: list[TwinConfig], data: Splits, own_kinds: list[Kind], folders: list[RunFolder]
) -> dict[str, Dataset]:
    """Checks each kind that a twin mixes in, and fetches a user's from the first of these folders that has it."""
    stored = {kind.word: kind.strings for kind in own_kinds}
    words = {word for mix in {config.mix for config in configs} for word in mixes.shares_in(mix)}
    for word in sorted(words - stored.keys()):
        folder = next((each for each in folders if each.kind_file(word).exists()), folders[0])
        if not len(strings := folder.kind(word, data)):
            raise BadValue(f"the kind {word!r} matches no string of this data. `di.kinds(data)` lists those that do.")
        strings = fit_to_mix(data, strings)
        if word not in string_kinds.built_in(data.task):
            stored[word] = strings
    return stored
