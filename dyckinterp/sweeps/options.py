"""A sweep's options: a preset, overridden by a TOML file, overridden by flags or arguments."""

import itertools
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.files import as_path, read_text, undecoded
from dyckinterp.kernel.cpu import ISAS
from dyckinterp.language.shipped_tasks import tasks
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task, as_task
from dyckinterp.training.choice import ENGINES, is_cuda, runs_on
from dyckinterp.training.schedule import Schedule
from dyckinterp.twins.config import FACTORS, STUDY_EXAMPLES, setting, task_in, usual_examples
from dyckinterp.twins.factors import Factor, Sets
from dyckinterp.twins.run_folder import RunFolder, regrown_folder

MAX_TWINS = 100_000
MAX_EVENTS = 100_000  # evaluations, or snapshots, of one twin
AXES = {each.option: each for each in FACTORS.values()}  # each factor is an axis of the grid, and so an option
# None mostly leaves an option out. But `clip=None` ends clipping, and `positions=None` is refused in favour of "none".
_NONE_SAYS_SOMETHING = {key for key, each in AXES.items() if each.can_be_off or "none" in (each.words or ())}
_FOR_FORKS = ("at", "nudges", "skip", "teach", "shares")
_LISTS = ("twins", "fork", "init_from", *_FOR_FORKS)
NOT_FOR_RETRAINING = (*_LISTS, "mix", "shard")  # `data_effects` and `steer` take all the other options


def _options_that_set(*kinds: Sets) -> set[str]:
    return {FACTORS[name].option for name in setting(*kinds)}


# What each of these options decides, and so may not be given beside it.
_DECIDES = {
    "twins": {*AXES, "fork", "init_from"},
    "fork": {*_options_that_set(Sets.NETWORK, Sets.START, Sets.WHOLE_RUN), "init_from"},
    "init_from": _options_that_set(Sets.NETWORK, Sets.START),
    "data": {"lengths"},
}

_PAPER = {"weight_decay": (0, 0.001, 0.01), "init_seeds": range(5), "shuffle_seeds": range(3)}
PRESETS: dict[str, dict[str, Any]] = {
    "quick": {"layers": (1, 2), "heads": (2,), "hidden": (128,), "weight_decay": (0, 0.001), "init_seeds": (0, 1)},
    "paper": {"layers": (1, 2, 3), "heads": (2, 4), **_PAPER},
    "paper-lstm": {"arch": "lstm", "layers": (2, 3), "hidden": (128, 256), **_PAPER},
}


def number(text: str) -> float:
    """Counts may be written 1e6 or 1_000_000; what must be whole is checked later."""
    try:
        return int(text)
    except ValueError:
        return float(text)


def _option(group: str | None, default: Any, help: str, **how: Any) -> Any:
    """A field of Options. `how` tells argparse how to read its flag, and `group` is its heading in `--help`."""
    return field(default=default, metadata={"group": group, "help": help, **how})


_general = partial(_option, None)
TWINS_GROUP = "twins: every combination is trained"
_twins = partial(_option, TWINS_GROUP, nargs="+", action="extend")
_forks = partial(
    _option, "forks: the same twin up to a point, and then every combination of changes", nargs="+", action="extend"
)
_training = partial(_option, "training")
_hardware = partial(_option, "hardware")
_NUMBER, _NAME = {"type": number, "metavar": "N"}, {"metavar": "NAME"}


@dataclass(frozen=True)
class Options:
    """Each field, and each of AXES, is a flag, a key of the config file and an argument of `run_sweep`."""

    preset: str = _general(
        "quick", "quick (the default: 8 twins; a task may have its own), paper (270) or paper-lstm (180)", **_NAME
    )
    out: Any = _general(
        None,
        "the run folder (default: runs/PRESET or runs/TASK, runs/regrown with --twins, runs/forks or runs/mixes)",
        metavar="DIR",
    )
    dry_run: bool = _general(False, "list the twins, time and disk to expect, and stop", action="store_true")
    report: bool = _general(True, "do not write report.html", flag="--no-report", action="store_false")
    quiet: bool = _general(False, "print only warnings and errors", action="store_true")

    twins: tuple[str, ...] | None = _twins(None, "these twins instead of a grid, such as L1-H2-wd0-i0-s0", **_NAME)
    init_from: Any = _twins(None, "train on from these saved models, instead of from init seeds", metavar="FILE")

    fork: Any = _forks(None, "parents, by name or file. --shuffle-seeds, --lr and the like then are changes", **_NAME)
    at: Any = _forks(None, "the examples after which to fork", **_NUMBER)
    nudges: Any = _forks(None, "seeds, each of which moves one weight by one unit in the last place", **_NUMBER)
    skip: Any = _forks(None, "examples to go without, by their place from 0: a fork for each", **_NUMBER)
    teach: Any = _forks(None, "the rule that labels taught examples, such as NESTED", metavar="RULE")
    shares: Any = _forks(None, "the shares of later examples that are taught ones", **_NUMBER)

    examples: int = _training(
        STUDY_EXAMPLES, "examples a twin sees in all (default: 1000000, or the task's)", **_NUMBER
    )
    eval_every: int = _training(5_000, "examples between rows of history (default: 5000)", **_NUMBER)
    snapshot_every: int | None = _training(
        None, "examples between kept copies of the weights (default: none)", **_NUMBER
    )
    task: Any = _training(None, f"{', '.join(tasks)}, or a Python file that makes your own", metavar="TASK")
    lengths: str = _training(
        "released", "string lengths: released (the authors' code; default) or paper (their text)", **_NAME
    )
    data: Any = _training(None, "your own table, with string, label and split columns; or a run folder", metavar="FILE")

    engine: str = _hardware("auto", "auto (default), native, stacked or hooked", **_NAME)
    isa: str | None = _hardware(None, "the CPU kernel: avx512, avx2, neon or portable (default: the fastest)", **_NAME)
    device: tuple[str, ...] = _hardware(
        ("auto",),
        "cpu, cuda, several GPUs (cuda:0 cuda:1) or another torch device. The default, auto, takes GPUs for a large "
        "sweep, and only where they give the same twins",
        nargs="+",
        metavar="DEV",
    )
    workers: int | None = _hardware(None, "processes on each device (default: one a core, or one a GPU)", **_NUMBER)
    stack_size: int | None = _hardware(None, "twins that the stacked engine trains at once", **_NUMBER)
    shard: Any = _hardware((0, 1), "train only part I of N, counting from 0", metavar="I/N")
    slurm: Any = _hardware(
        None,
        "submit shards as a job array. Keys: shards, partition, time, cpus, gpus, mem_gb, account, qos, constraint, "
        "wait, cluster",
        nargs="*",
        metavar="KEY=VALUE",
    )

    # No flag: each factor's values, by its name in TwinConfig.
    axes: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    # No flag: the names of the options that were given. A fork or a saved model supplies the others.
    given: frozenset[str] = frozenset()
    # No flag: the names of the options that the task's own preset supplied.
    from_task: frozenset[str] = frozenset()

    @property
    def pairs_seeds(self) -> bool:
        """Whether each twin's shuffle seed is its init seed, as it is in a grid for which none are named."""
        is_named = "shuffle_seeds" in self.given | self.from_task | PRESETS[self.preset].keys()
        return _is_grid(self.given) and not is_named

    @property
    def without_task_preset(self) -> "Options":
        """With the quick preset's value of each factor that the task's own preset supplied."""
        factors = {key: AXES[key] for key in self.from_task if key in AXES}
        axes = {each.name: PRESETS["quick"].get(key, (each.default,)) for key, each in factors.items()}
        return replace(self, axes={**self.axes, **axes}, from_task=frozenset())

    @property
    def names_gpus(self) -> bool:
        return self.device not in (("auto",), ("cpu",))

    def most_workers(self, device: str) -> int:
        if device != "cpu":
            return (self.workers or 1) if self.names_gpus else 1
        import joblib  # late, so that `--help` need not wait for it

        return self.workers or joblib.cpu_count()

    def say(self, text: str) -> None:
        if not self.quiet:
            with suppress(OSError):  # a closed terminal must not stop the work
                print(text, flush=True)

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.examples, self.eval_every, self.snapshot_every)


def flags() -> dict[str, dict[str, Any]]:
    """Each option that is no factor, and how argparse should read it."""
    return {each.name: dict(each.metadata) for each in fields(Options) if each.metadata}


def resolve(arguments: Mapping[str, Any]) -> Options:
    """Arguments override the config file that they name, and that overrides the preset."""
    said = {key: value for key, value in arguments.items() if value is not None or key in _NONE_SAYS_SOMETHING}
    given = _known(said, "the option", "config")
    in_file = _read_config(as_path(given.pop("config"))) if "config" in given else {}
    chosen = _overridden(in_file, given)
    _check_clashes(chosen)
    _check_forks(chosen)
    preset = checks.one_of("the preset", chosen.get("preset", "quick"), PRESETS)
    task = _task_of(chosen)
    of_task = dict(task.parts.preset) if task is not None and preset == "quick" and _is_grid(chosen) else {}
    wanted: dict[str, Any] = PRESETS["quick"] | PRESETS[preset] | of_task | chosen | {"task": task}
    axes = {factor.name: _axis(factor, wanted.pop(key, [factor.default])) for key, factor in AXES.items()}
    # With `--arch lstm` as a flag, the file's `heads` are simply not used.
    _check_factors_apply(given if "arch" in given else chosen, axes["arch"])
    if "twins" in chosen and "examples" not in chosen:
        wanted["twins"] = _several("twins", chosen["twins"])
        with suppress(BadValue):  # a task that does not ship has no length of its own
            wanted["examples"] = usual_examples(task_in(str(wanted["twins"][0]), task))
    return checked(Options(**wanted, axes=axes, given=frozenset(chosen), from_task=frozenset(of_task.keys() - chosen)))


def _is_grid(given: Iterable[str]) -> bool:
    """Otherwise names, parents or saved models say what the twins are."""
    return {"twins", "fork", "init_from"}.isdisjoint(given)


def _task_of(chosen: Mapping[str, Any]) -> Task | None:
    """The one that is named, or else that of the data."""
    if "task" in chosen:
        return as_task(chosen["task"])
    if isinstance(data := chosen.get("data"), Splits):
        return data.task
    return folder.task() if (folder := data_folder(data)) else None


def data_folder(data: Any) -> RunFolder | None:
    """The run folder that `--data` names, if it names one."""
    is_folder = isinstance(data, str | os.PathLike) and as_path(data).is_dir()
    return RunFolder(as_path(data).absolute()) if is_folder else None


def _decides(option: str, other: str) -> bool:
    return other in _DECIDES.get(option, ())


def _overridden(in_file: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A flag replaces the file's value, and any that says the same in another way, as `--twins` does `layers`."""
    chosen = dict(given)
    for key, value in in_file.items():
        if not any(flag == key or _decides(flag, key) or _decides(key, flag) for flag in given):
            chosen[key] = value
    if chosen.pop("slurm", False) is not False:  # its keys are overridden one by one
        chosen["slurm"] = _slurm_keys(in_file.get("slurm", False)) | _slurm_keys(given.get("slurm", False))
    return chosen


def _check_clashes(chosen: Mapping[str, Any]) -> None:
    for option, other in itertools.product(_DECIDES, sorted(chosen)):
        if option in chosen and _decides(option, other):
            raise BadValue(f"{flag_of(option)} already decides {flag_of(other)}: give only one of them.")


def _axis(factor: Factor, given: Any) -> tuple[Any, ...]:
    values = _several(factor.option, given)
    if not factor.takes_none and any(value is None for value in values):
        valid = f" Valid: {checks.listing(map(repr, factor.words))}." if factor.words else ""
        raise BadValue(f"each of {flag_of(factor.option)} must be one of its values, not None.{valid}")
    return values


def _check_factors_apply(keys: Iterable[str], archs: Iterable[Any]) -> None:
    archs = [FACTORS["arch"].clean(arch) for arch in archs]
    for key in keys:
        if key in AXES and not any(map(AXES[key].applies_to, archs)):
            raise BadValue(
                f"{flag_of(key)} is for --arch {AXES[key].only_for}, which this sweep does not train. "
                "Add that, or drop it."
            )


def _check_forks(chosen: Mapping[str, Any]) -> None:
    if "fork" not in chosen and (stray := [key for key in _FOR_FORKS if key in chosen]):
        raise BadValue(f"{flag_of(stray[0])} is for forks: name their parent with --fork.")
    if "fork" in chosen and "at" not in chosen:
        raise BadValue("--fork needs --at, the numbers of examples after which to fork.")
    if "fork" in chosen and "preset" in chosen:
        raise BadValue("--fork already decides the twins that --preset would: give only one of them.")
    if ("teach" in chosen) != ("shares" in chosen):
        raise BadValue("--teach and --shares go together, as in --teach NESTED --shares 0.001 0.01.")


def _slurm_keys(given: Any) -> dict[str, Any]:
    """From `KEY=VALUE` words, a mapping, or a switch."""
    if isinstance(given, Mapping):
        return dict(given)
    words = [] if isinstance(given, bool) else given.split() if isinstance(given, str) else given
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) and "=" in word for word in words):
        raise BadValue(f"--slurm takes KEY=VALUE words, such as shards=8 partition=cpu, not {given!r}.")
    return dict(word.split("=", 1) for word in words)


def flag_of(key: str) -> str:
    return "--" + key.replace("_", "-")


def _known(values: Mapping[str, Any], what: str, *extra: str) -> dict[str, Any]:
    valid = [*flags(), *AXES, "no_report", *extra]
    known = {checks.one_of(what, key.lower().replace("-", "_"), valid): value for key, value in values.items()}
    if len(known) < len(values):
        raise BadValue(f"{what} {next(key for key in values if key not in known)!r} is given twice.")
    if "no_report" in known:
        known["report"] = not _switch("no_report", known.pop("no_report"))
    return known


def _read_config(path: Path) -> dict[str, Any]:
    text = read_text(path, 10**6)
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadValue(f"{path} is not valid TOML: {error}. {undecoded(text) or ''}".strip()) from error
    if advice := undecoded(str(values)):  # in a comment, what could not be decoded does no harm
        raise BadValue(f"cannot read a value in {path}. {advice}")
    return _known(values, f"in {path}, the key")


def _switch(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise BadValue(f"{key} must be true or false, not {value!r}.")
    return value


def _several(key: str, value: Any) -> tuple[Any, ...]:
    value = checks.as_written(value)
    several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    values = tuple(map(checks.as_written, itertools.islice(value, MAX_TWINS + 1))) if several else (value,)
    if len(values) > MAX_TWINS:
        raise BadValue(f"{flag_of(key)} has too many values; the limit is {MAX_TWINS:,} twins a sweep.")
    if not values:
        raise BadValue(f"{flag_of(key)} is empty: give it at least one value.")
    return values


def _shard(value: Any) -> tuple[int, int]:
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", value)):
        value = (int(match[1]), int(match[2]))
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise BadValue(f"--shard must be I/N, such as 0/3, not {value!r}.")
    shards = checks.whole("the number of shards", value[1], 1, MAX_TWINS)
    return checks.whole("the shard (shards count from 0)", value[0], 0, shards - 1), shards


def _devices(given: Any) -> tuple[str, ...]:
    names = [name.strip() for each in _several("device", given) for name in str(each).split(",")]
    names = ["cpu" if name.startswith("cpu:") else name for name in names]
    if len(names) == 1:
        return (names[0],)
    if not all(map(is_cuda, names)):
        raise BadValue(f"--device takes one device, or several GPUs such as cuda:0 cuda:1, not {' '.join(names)}.")
    return tuple(dict.fromkeys(f"cuda:{int(name[5:] or 0)}" for name in names))


def checked(options: Options) -> Options:
    clean: dict[str, Any] = {
        key: _several(key, getattr(options, key)) for key in _LISTS if getattr(options, key) is not None
    }
    limits = {"examples": 10**12, "eval_every": 10**12, "snapshot_every": 10**12, "workers": 4096, "stack_size": 4096}
    for key, most in limits.items():
        if getattr(options, key) is not None:
            clean[key] = checks.whole(flag_of(key), getattr(options, key), 1, most)
    for key in ("eval_every", "snapshot_every"):
        if key in clean and clean["examples"] > MAX_EVENTS * clean[key]:
            raise BadValue(
                f"{flag_of(key)} {clean[key]} comes more than {MAX_EVENTS:,} times a twin, the limit. Raise it."
            )
    for key in ("dry_run", "report", "quiet"):
        _switch(key, getattr(options, key))
    checks.one_of("the length option", options.lengths, as_task().parts.lengths)
    checks.one_of("the engine", options.engine, ("auto", *ENGINES))
    options = replace(options, **clean, device=_devices(options.device), shard=_shard(options.shard))
    if options.isa is not None:
        checks.one_of("the instruction set", options.isa, ISAS)
        if options.engine not in ("auto", "native") or options.names_gpus:
            raise BadValue("--isa is for the native engine on the CPU: drop it, or drop --engine and --device.")
    if options.names_gpus and not runs_on(options.engine, device := options.device[0]):
        raise BadValue(
            f"the {options.engine} engine runs on cpu and cuda, not on {device}: use --engine stacked or hooked."
        )
    return replace(options, out=as_path(default_out(options) if options.out is None else options.out))


def default_out(options: Options) -> Path:
    task = task_in(str(options.twins[0]), options.task) if options.twins else as_task(options.task)
    is_standard = options.data is None and options.lengths == "released" and options.examples <= usual_examples(task)
    if options.twins and task.is_shipped and is_standard and options.engine in ("auto", "native"):
        return regrown_folder(task)
    if options.fork is not None or options.init_from is not None:
        return Path("runs", "from" if options.fork is None else "forks", task.slug)
    if "mix" in options.given:
        return Path("runs", "mixes", task.slug)
    return Path("runs", task.slug or ("twins" if options.twins else options.preset))
