"""Decides on which engine and device each twin of a sweep trains, and which twins train together."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.kernel import gpu
from dyckinterp.kernel.gpu.driver import gpu_count
from dyckinterp.sweeps import child, grid
from dyckinterp.sweeps.backlog import Backlog
from dyckinterp.sweeps.options import Options
from dyckinterp.sweeps.sweep import Sweep
from dyckinterp.training import gpu_check
from dyckinterp.training.choice import Choice, choose
from dyckinterp.twins.config import TwinConfig

CHECK_SECONDS = 300  # for one GPU and batch size. The first build alone takes half a minute
LEAST_EXAMPLES_FOR_A_GPU = 5_000_000  # with fewer in all, the CPU may be done before a GPU has been checked


@dataclass(frozen=True)
class Assignment:
    """Twins that one worker trains together: one, a stack, or all that the CUDA kernel trains on one GPU."""

    configs: tuple[TwinConfig, ...]
    choice: Choice


@dataclass
class Placement:
    backlog: Backlog
    choices: dict[TwinConfig, Choice] = field(default_factory=dict)
    reasons: dict[TwinConfig, str] = field(default_factory=dict)  # why a twin is on a slower engine
    warnings: list[str] = field(default_factory=list)
    assignments: list[Assignment] = field(default_factory=list)  # the longest first

    @property
    def sweep(self) -> Sweep:
        return self.backlog.sweep

    @property
    def workers(self) -> dict[str, int]:
        """How many processes train on each device."""
        counts = Counter(each.choice.device for each in self.assignments)
        return {device: min(self.sweep.options.most_workers(device), count) for device, count in counts.items()}

    @property
    def notes(self) -> list[str]:
        """What the user should be warned of."""
        slower = Counter((self.choices[config].engine, reason) for config, reason in self.reasons.items())
        notes = self.warnings + [
            f"Using the slower {engine} engine for {checks.count(twins, 'twin')}: {reason}."
            for (engine, reason), twins in slower.items()
        ]
        in_torch = {config for config, choice in self.choices.items() if choice.uses_torch}
        if leaving := len(in_torch & self.backlog.with_promised_bits):
            notes.append(
                f"Leaving the native engine, and so its promise of the same bits: {checks.count(leaving, 'twin')}."
            )
        stacks = any(choice.engine == "stacked" for choice in self.choices.values())
        if self.sweep.options.stack_size and self.choices and not stacks:
            notes.append("--stack-size has no effect, since no twin here is trained on the stacked engine.")
        if gaps := self.backlog.with_gaps:
            notes.append(
                f"Already past some of these snapshots or evaluations: {checks.count(gaps, 'twin')}. "
                "To get the earlier ones, move their files away, or train into a new --out."
            )
        return notes


def place(backlog: Backlog) -> Placement:
    placement, options = Placement(backlog), backlog.sweep.options
    first_device = "cpu" if options.device == ("auto",) else options.device[0]
    for config in backlog.left:
        placement.choices[config], reason = choose(config, options.engine, first_device, options.isa)
        if reason:
            if config in backlog.with_promised_bits and not options.names_gpus:
                raise BadValue(
                    f"{config.name} was begun on the native engine, and would become another twin on any other, but "
                    f"{reason}. To go on all the same, give --engine {placement.choices[config].engine}."
                )
            placement.reasons[config] = reason
    if first_device != "cpu":
        _spread_over_devices(placement)
    elif options.device == ("auto",) and options.isa is None and gpu.has_driver():
        _move_to_gpus_if_many(placement)
    placement.assignments = _assignments(placement)
    return placement


def _assignments(placement: Placement) -> list[Assignment]:
    options, left = placement.sweep.options, placement.backlog.left
    groups: dict[tuple[Choice, TwinConfig | None, int, str], list[TwinConfig]] = defaultdict(list)
    for config, choice in placement.choices.items():
        network = None if choice.is_cuda_kernel else config.network
        groups[choice, network, config.batch_size, config.objective].append(config)
    result = []
    for (choice, *_), group in groups.items():
        size = choice.twins_at_once(len(group), options.most_workers(choice.device), options.stack_size)
        group.sort(key=left.__getitem__)
        result += [Assignment(tuple(group[first : first + size]), choice) for first in range(0, len(group), size)]
    return sorted(result, key=lambda each: placement.backlog.work(each.configs), reverse=True)


def _share_out(configs: Sequence[TwinConfig], devices: Sequence[str], placement: Placement) -> None:
    for device, part in zip(devices, grid.split(configs, len(devices)), strict=True):
        for config in part:
            placement.choices[config] = replace(placement.choices[config], device=device, isa=None)


def _spread_over_devices(placement: Placement) -> None:
    """`--device` names GPUs. Twins that the CUDA kernel cannot train there take a torch engine."""
    native = [config for config, choice in placement.choices.items() if choice.is_cuda_kernel]
    options, faults = placement.sweep.options, {}
    for device in options.device if native else ():
        try:
            _check(device, native, options)
        except gpu.GpuUnusable as error:
            if options.engine == "native":
                raise OSError(
                    f"the native engine cannot train on {device}: {error}. "
                    "For the same twins use --device cpu, and for a torch engine drop --engine native."
                ) from error
            faults[device] = f"{device} failed its check ({error})"
    if trusted := [device for device in options.device if device not in faults]:
        _share_out(native, trusted, placement)
        placement.warnings += [f"{fault}, so the native engine does not use it." for fault in faults.values()]
    else:
        placement.choices |= dict.fromkeys(native, Choice("stacked"))
        placement.reasons |= dict.fromkeys(native, "; ".join(faults.values()))

    if in_torch := [config for config, choice in placement.choices.items() if choice.uses_torch]:
        for device in options.device:
            _require_torch_on(device, faults.get(device))
        _share_out(in_torch, options.device, placement)


def _require_torch_on(device: str, fault: str | None) -> None:
    """`fault` is why the CUDA kernel cannot use the device, if it was tried. The user must hear of both."""
    before = f"{fault}, and a torch engine cannot take over: " if fault else ""
    try:
        child.call(_open_in_torch, device, seconds=CHECK_SECONDS)
    except ChildProcessError as error:
        raise OSError(f"{before}torch cannot open {device}: {error}. Use cpu, or another machine.") from error
    except ValueError as error:
        raise BadValue(f"{before}{error}") from error


def _open_in_torch(device: str) -> None:
    from dyckinterp.models.devices import available

    available(device)


def _move_to_gpus_if_many(placement: Placement) -> None:
    """`--device auto`. Only twins that are on the CPU kernel may move, so no result can change."""
    options = placement.sweep.options
    native = [config for config, choice in placement.choices.items() if not choice.uses_torch]
    movable = [config for config in native if not gpu.unsupported(config)]
    examples = sum(placement.backlog.left[config] for config in movable)
    if len(movable) <= options.most_workers("cpu") or examples < LEAST_EXAMPLES_FOR_A_GPU:
        return
    try:
        devices = [f"cuda:{index}" for index in range(child.call(gpu_count, seconds=CHECK_SECONDS))]
    except OSError as error:
        placement.warnings.append(f"Not using a GPU: {str(error).rstrip('.')}.")
        return
    trusted = []
    for device in devices:
        try:
            _check(device, movable, options)
            trusted.append(device)
        except OSError as error:
            placement.warnings.append(f"Not using {device}: {str(error).rstrip('.')}.")
    if trusted:
        _share_out(movable, trusted, placement)


def _check(device: str, configs: Sequence[TwinConfig], options: Options) -> None:
    """Raises unless this GPU gives the CPU kernel's bits for these twins' shapes."""
    by_batch = defaultdict(list)
    for shape in dict.fromkeys(map(gpu_check.shape_to_check, configs)):
        by_batch[shape.batch_size].append(shape)
    if gpu.has_driver():
        options.say(f"Checking {device} against the CPU kernel. The first time, this compiles for a minute.")
    try:
        for shapes in by_batch.values():
            child.call(gpu_check.check, device, shapes, seconds=CHECK_SECONDS)
    except ChildProcessError as error:
        raise gpu.GpuUnusable(str(error)) from error
    except gpu.GpuOccupied as error:
        raise gpu.GpuOccupied(f"on {device}, {error}") from error
