"""A sweep as it was asked for. It is made once, and everything from the plan to the workers only reads it."""

from collections import defaultdict
from dataclasses import dataclass, field

from dyckinterp.language.datasets import Splits, make_data
from dyckinterp.language.user_data import read_splits
from dyckinterp.sweeps import grid, parents
from dyckinterp.sweeps.options import Options, checked
from dyckinterp.sweeps.parents import Parent
from dyckinterp.training.beginnings import read_start
from dyckinterp.training.replay import latest_state
from dyckinterp.training.trail import Trail
from dyckinterp.twins.config import START_DIGITS, TwinConfig
from dyckinterp.twins.run_folder import RunFolder, recipe_of
from dyckinterp.twins.twin_file import Recipe, Record


@dataclass(frozen=True)
class Sweep:
    options: Options
    configs: list[TwinConfig]  # of this shard
    data: Splits
    recipe: Recipe
    parents: dict[TwinConfig, Parent] = field(default_factory=dict)  # of its forks
    starts: dict[str, Record] = field(default_factory=dict)  # the saved models to keep in the folder, by `start`

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.options.out)

    @classmethod
    def of(cls, options: Options) -> "Sweep":
        """Lists the twins and reads the data, which must be that of the folder if it exists. It writes nothing."""
        trails = [parents.trail_of(parent, options) for parent in options.fork or ()]
        starts = [parents.start_of(given) for given in options.init_from or ()]
        if trails:
            options = checked(parents.as_parents_have_it(options, trails))
            configs = grid.forks_of(options, [trail.config for trail in trails])
        else:
            configs = grid.twins_from(options, starts) if starts else grid.twins_of(options)
        data, recipe = _data(options, trails, starts)
        RunFolder(options.out).check_recipe(recipe)
        found = _parents(configs, {trail.config: trail for trail in trails}, options, recipe)
        by_start = _starts(configs, starts, found, RunFolder(options.out))
        return cls(options, grid.shard(configs, *options.shard), data, recipe, found, by_start)


def _data(options: Options, trails: list[Trail], starts: list[Record]) -> tuple[Splits, Recipe]:
    is_given = bool({"data", "lengths"} & options.given)
    if trails and not is_given:
        return trails[0].folder.data(trails[0].recipe), trails[0].recipe
    if options.data is None:
        data = make_data(options.lengths)
        recipe = Recipe(options.lengths, data.sha256)
    else:
        folder = parents.given_folder(options)
        data = read_splits(options.data) if folder is None else folder.data(folder.existing_recipe())
        recipe = recipe_of(data)
    if trails and trails[0].recipe != recipe:
        raise ValueError(
            f"a fork trains on its parent's data, and {trails[0].config.name} had {trails[0].recipe}, not {recipe}. "
            "If you meant a twin of that name in another folder, give the path of its file."
        )
    if strangers := [start for start in starts if start.recipe != recipe and not is_given]:
        raise ValueError(f"{strangers[0].description} was trained on {strangers[0].recipe}. Give --data or --lengths.")
    return data, recipe


def _parents(
    configs: list[TwinConfig], trails: dict[TwinConfig, Trail], options: Options, recipe: Recipe
) -> dict[TwinConfig, Parent]:
    """Refuses, before any work, a fork point that cannot be reached."""
    folder, points = RunFolder(options.out), defaultdict(set)
    asked_for = {config for config in configs if not folder.twin_file(config.name).exists()}
    for config in configs:
        if config.parent is None:
            continue
        if options.engine not in ("auto", "native") and asked_for.intersection(config.parent.lineage):
            raise ValueError(
                f"on the {options.engine} engine, the parent of {config.name} would not be the twin that the fork "
                "leaves. Train them on the native engine, or train the parent first and fork it at its end."
            )
        if config.parent not in trails:
            trails[config.parent] = parents.trail_by_name(config.parent, options, recipe)
        trail, at = trails[config.parent], config.forked_at
        if options.fork and trail.sha256 and at > trail.examples:
            raise ValueError(
                f"{trail.config.name} ends at {trail.examples:,} examples, so it cannot be forked at {at:,}."
            )
        if at > options.examples:
            raise ValueError(f"a fork at {at:,} examples cannot end at {options.examples:,}. Raise --examples.")
        if not folder.twin_file(config.name).exists():
            points[config.parent].add(at)
    for parent, wanted in points.items():
        trail = trails[parent]
        for at in wanted:
            stored = latest_state(trail, at, [folder, trail.folder])
            if stored is None or stored.examples < at:
                trail.check_replay(at, "It can be forked at 0 and, if its file has Adam's state, at its end.")
    return {parent: Parent(trail, tuple(sorted(points[parent]))) for parent, trail in trails.items()}


def _starts(
    configs: list[TwinConfig], given: list[Record], found: dict[TwinConfig, Parent], folder: RunFolder
) -> dict[str, Record]:
    starts = {start.sha256[:START_DIGITS]: start for start in given}
    for config in configs:
        if config.start is not None and config.start not in starts and not folder.twin_file(config.name).exists():
            starts[config.start] = read_start(config, found[config.parent].trail.folder if config.parent else folder)
    return starts
