"""What a sweep has left to do, from the twins that are already in its folder."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from dyckinterp.errors import BadValue
from dyckinterp.sweeps import grid
from dyckinterp.sweeps.sweep import Sweep
from dyckinterp.training.choice import choose
from dyckinterp.training.schedule import Schedule
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.twin_file import Record


@dataclass
class Backlog:
    sweep: Sweep
    seen: dict[TwinConfig, int] = field(default_factory=dict)  # the examples that each twin has behind it
    left: dict[TwinConfig, int] = field(default_factory=dict)  # those that each unfinished twin has still to see
    with_promised_bits: set[TwinConfig] = field(default_factory=set)  # twins last trained on the native engine
    unreadable: dict[str, str] = field(default_factory=dict)  # by name, what is wrong with a twin's file
    with_gaps: int = 0  # twins that passed a point without the evaluation or snapshot that this sweep asks for there

    def work(self, configs: Iterable[TwinConfig]) -> int:
        """The relative time that these twins still need."""
        return sum(self.left[config] * grid.cost(config) for config in configs)


def backlog_of(sweep: Sweep) -> Backlog:
    """Refuses where the folder's twins have the names that the sweep asks for, but are not those twins."""
    options, wanted = sweep.options, sweep.options.examples
    backlog, engines = Backlog(sweep), set[str]()
    for config in sweep.configs:
        if not sweep.folder.twin_file(config.name).exists():
            backlog.seen[config], backlog.left[config] = config.forked_at, wanted - config.forked_at
            continue
        try:
            record = sweep.folder.read_twin(config.name, sweep.recipe)
        except (ValueError, OSError) as error:
            backlog.unreadable[config.name] = str(error)
            continue
        if record.step > options.schedule.steps(config.batch_size) and not sweep.reads_history:
            raise BadValue(
                f"{config.name} in {options.out} has already seen {record.examples:,} examples, and so is not the twin "
                f"of {wanted:,} that you ask for. Choose another --out, or raise --examples."
            )
        if record.examples > config.forked_at:
            engines |= {used["engine"] for used in record.engines}
        backlog.seen[config] = record.examples
        if record.examples < wanted:
            backlog.left[config] = wanted - record.examples
        if record.engines and record.engines[-1]["numerics"] is not None:
            backlog.with_promised_bits.add(config)
        backlog.with_gaps += _has_gaps(record, sweep)
    if engines and not backlog.left and options.engine != "auto":
        _require_the_engine(sweep, engines)
    return backlog


def _require_the_engine(sweep: Sweep, used: set[str]) -> None:
    """Engines round differently, so a sweep that names one must not just return the twins of another."""
    options = sweep.options
    device = options.device[0] if options.names_gpus else "cpu"
    if not any(choose(config, options.engine, device, options.isa)[0].engine in used for config in sweep.configs):
        raise BadValue(
            f"these twins are already finished in {options.out}, and the {options.engine} engine trained none of them. "
            "Choose another --out, or drop --engine."
        )


def _has_gaps(record: Record, sweep: Sweep) -> bool:
    config, options = record.config, sweep.options

    def lacks_some(every: int, kept: Iterable[int]) -> bool:
        points = Schedule(record.examples, every).evaluations(config.batch_size)
        return not {point for point in points if config.forked_at < point < record.examples} <= set(kept)

    if "eval_every" in options.given and lacks_some(options.eval_every, record.history["examples"].tolist()):
        return True
    return bool(options.snapshot_every and lacks_some(options.snapshot_every, sweep.folder.snapshots(config.name)))
