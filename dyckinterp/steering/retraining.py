"""Trains a sweep's twins again with kinds of string mixed in. `data_effects` does that once, and `steer` in rounds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from dyckinterp import stats
from dyckinterp.errors import BadValue
from dyckinterp.files import write_csv
from dyckinterp.language.string_kinds import Kind, as_kinds
from dyckinterp.population.loading import load_population
from dyckinterp.population.population import Population
from dyckinterp.sweeps import run
from dyckinterp.sweeps.backlog import backlog_of
from dyckinterp.sweeps.options import AXES, MAX_TWINS, NOT_FOR_RETRAINING, flag_of, resolve
from dyckinterp.sweeps.sweep import Sweep
from dyckinterp.twins import mixes
from dyckinterp.twins.config import TwinConfig

# Where the study's twins differ most in their rule. A task's preset replaces each with the first of its own values.
_DEFAULTS = {"layers": 1, "weight_decay": 0, "objective": "answer"}
Seeds = tuple[int, int]  # of the initial weights, and of the data order
SEEDS = 8  # of `data_effects`, unless others are named


@dataclass(frozen=True)
class Retraining:
    sweep: Sweep  # of the unmixed twins
    kinds: list[Kind]

    @classmethod
    def of(cls, what: str, kinds: Any, arguments: Mapping[str, Any], waits: bool = False) -> "Retraining":
        """Checks all that was asked for, and writes nothing. With `waits`, any Slurm jobs are waited for."""
        asked = resolve(arguments)
        given = asked.given
        if stray := [key for key in NOT_FOR_RETRAINING if key in given]:
            raise BadValue(
                f"{what} chooses its twins' data itself, and trains them from birth. Drop {flag_of(stray[0])}."
            )
        of_task = {key: asked.axes[AXES[key].name][0] for key in _DEFAULTS if key in asked.from_task}
        defaults = {key: value for key, value in (_DEFAULTS | of_task).items() if not given & {key, "preset"}}
        defaults |= {} if "report" in given else {"report": False}
        options = resolve({**arguments, **defaults, "mix": mixes.NONE})
        if waits and options.slurm is not None:
            options = replace(options, slurm=options.slurm | {"wait": True})
        sweep = Sweep.of(options)
        if not sweep.data.task.rules:
            raise BadValue(f"{what} is about rules, and the task {sweep.data.task.name!r} has none.")
        if not (found := as_kinds(kinds, sweep.data)):
            raise BadValue('no built-in kind fits this data. Give your own, as in kinds={"mine": test_or_strings}.')
        if len({kind.word for kind in found}) < len(found):
            raise BadValue("two of these kinds have the same strings and nearly the same name. Keep one.")
        return cls(sweep, found)

    @property
    def settings(self) -> list[TwinConfig]:
        """The twins that were asked for, apart from their seeds."""
        return list(dict.fromkeys(replace(each, init_seed=0, shuffle_seed=0) for each in self.sweep.configs))

    @property
    def has_named_seeds(self) -> bool:
        return bool(self.sweep.options.given & {"init_seeds", "shuffle_seeds", "preset"})

    def seeds(self, count: int) -> list[Seeds]:
        """Those that were asked for. Otherwise no two twins share a seed, and so they are independent."""
        if self.has_named_seeds:
            return list(dict.fromkeys((each.init_seed, each.shuffle_seed) for each in self.sweep.configs))
        return [(seed, seed) for seed in range(count)]

    def sweep_of(
        self, wanted: Iterable[str], seeds: Sequence[Seeds], examples: int | None = None, reads_history: bool = True
    ) -> Sweep:
        """Each setting, with each of these mixes and seeds."""
        wanted, settings = list(wanted), self.settings
        if (twins := len(settings) * len(wanted) * len(seeds)) > MAX_TWINS:
            raise BadValue(f"that makes {twins:,} twins; the limit is {MAX_TWINS:,}. Take fewer kinds or seeds.")
        configs = [
            replace(setting, mix=mix, init_seed=init, shuffle_seed=order)
            for setting in settings
            for mix in wanted
            for init, order in seeds
        ]
        words = {word for mix in wanted for word in mixes.shares_in(mix)}
        stored = {kind.word: kind.strings for kind in self.kinds if kind.word in words and kind.word != kind.name}
        options = replace(self.sweep.options, examples=examples or self.sweep.options.examples)
        sweep = replace(self.sweep, options=options, configs=configs, kinds=stored, reads_history=reads_history)
        if self.has_named_seeds:
            sweep.check_data_orders()
        return sweep

    def conclude(self, table: pd.DataFrame, file_name: str) -> None:
        """Writes the result beside the folder's other derived files."""
        options = self.sweep.options
        run.conclude(replace(self.sweep, options=replace(options, quiet=True)), {})
        write_csv(table, options.out / file_name)
        options.say(f"Table: {options.out / file_name}")


def trained(sweep: Sweep) -> Population | None:
    """Its twins, or None if they are not trained here and now."""
    backlog = backlog_of(sweep)
    waiting = [each for each in sweep.configs if each in backlog.left or each.name in backlog.unreadable]
    if sweep.options.dry_run or waiting:
        failures = run.train(sweep if sweep.options.dry_run else replace(sweep, configs=waiting))
        if failures is None:
            return None
        if failures:
            raise run.SweepFailed(failures)
    else:
        sweep.create_folder()  # which restores any of its data or kinds
    population = load_population(sweep.folder.path, skip_damaged=True, task=sweep.data.task)
    return population[[config.name for config in sweep.configs]]


def table_at(twins: Population, examples: int) -> pd.DataFrame:
    """Their factors, and their accuracies and labels as they were after this many examples."""
    rows = []
    for twin in twins:
        history, size = twin.history, twin.known_config.batch_size
        then = history[history["examples"] == -(-examples // size) * size]
        if then.empty or then["rule"].isna().any():
            raise BadValue(
                f"{twin.name} was trained past {examples:,} examples, and has no label on record there. "
                "Choose another --out."
            )
        rows.append({"name": twin.name, **twin.known_config.factor_columns, **then.drop(columns="loss").iloc[0]})
    return pd.DataFrame(rows)


def data_effects(kinds: Any = None, share: float = 0.5, **sweep: Any) -> pd.DataFrame | None:
    """Train the same seeds with and without each kind of string mixed in, and compare the rules that they take.

    Args:
        kinds: Names from `kinds()`, or files of strings; or a dict that gives each name a test on strings, or a list of
            them. A test picks among the training strings. The default is all of the task's kinds.
        share: Of the training strings with a kind's answer, the share that give way to it, as in `mix`.
        sweep: As for `run_sweep`. The defaults are one layer, no weight decay, 8 twins that share no seed, the folder
            `runs/mixes` and no report. A task's own preset comes first. The same call resumes.

    Returns:
        A row for each `kind` and `rule`, as from `stats.mix_effects`: the rule's share among `n` `unmixed` twins and as
        many `mixed` ones, and the `change` with its 95% interval. A dry run returns None, and so does submitting to
        Slurm without waiting.
    """
    retraining = Retraining.of("data_effects", kinds, sweep)
    by_mix = {mixes.clean("mix", {kind.word: share}): kind for kind in retraining.kinds}
    twins = trained(retraining.sweep_of([mixes.NONE, *by_mix], retraining.seeds(SEEDS)))
    if twins is None:
        return None
    effects = stats.mix_effects(table_at(twins, retraining.sweep.options.examples))
    effects.insert(0, "kind", [by_mix[mix].name for mix in effects["mix"]])
    effects.insert(1, "strings", [len(by_mix[mix].strings) for mix in effects["mix"]])
    shown = effects[(effects["unmixed"] > 0) | (effects["mixed"] > 0)]
    shown = shown.drop(columns=["mix", "n_left_out", "note", "task", "rules"], errors="ignore")
    shown = shown.round(dict.fromkeys(["unmixed", "mixed", "change", "low", "high"], 2))
    retraining.sweep.options.say("\n".join(["", shown.to_string(index=False), *filter(None, effects["note"].unique())]))
    retraining.conclude(effects, "effects.csv")
    return effects
