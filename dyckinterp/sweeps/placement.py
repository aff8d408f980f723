"""Decides on which engine and device each twin of a sweep trains, and which twins train together."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.kernel import gpu
from dyckinterp.kernel.gpu.driver import gpu_count
from dyckinterp.sweeps import child, speeds
from dyckinterp.sweeps.backlog import Backlog, notes_on
from dyckinterp.sweeps.options import Options
from dyckinterp.sweeps.speeds import duration
from dyckinterp.sweeps.sweep import Sweep
from dyckinterp.training import gpu_check
from dyckinterp.training.choice import Choice, choose
from dyckinterp.twins.config import TwinConfig

CHECK_SECONDS = 300  # for one GPU and batch size. The first build alone takes half a minute
SHORT_SWEEP_SECONDS = 20  # `auto` leaves such a sweep on the CPU, since checking a GPU may take as long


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
    reports: dict[str, gpu_check.Report] = field(default_factory=dict)  # of the GPUs that passed the check
    warnings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # why `auto` chose as it did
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
        in_torch = {config for config, choice in self.choices.items() if choice.kind.numerics is None}
        if leaving := len(in_torch & self.backlog.with_promised_bits):
            notes.append(
                f"Leaving the native engine, and so its promise of the same bits: {checks.count(leaving, 'twin')}."
            )
        stacks = any(choice.kind.stack_size(choice.device) > 1 for choice in self.choices.values())
        if self.sweep.options.stack_size and self.choices and not stacks:
            notes.append("--stack-size has no effect, since no twin here is trained on the stacked engine.")
        return notes + notes_on(self.backlog)


def place(backlog: Backlog) -> Placement:
    placement, options = Placement(backlog), backlog.sweep.options
    first_device = "cpu" if options.device == ("auto",) else options.device[0]
    for config in backlog.left:
        placement.choices[config], reason = choose(config, options.engine, first_device, options.isa)
        if reason:
            placement.reasons[config] = reason
    if first_device != "cpu":
        _spread_over_devices(placement)
    elif options.device == ("auto",) and options.isa is None and gpu.has_driver():
        _move_to_gpus_if_sooner(placement)
    placement.assignments = _assignments(placement)
    return placement


def _assignments(placement: Placement) -> list[Assignment]:
    options, left = placement.sweep.options, placement.backlog.left
    groups: dict[tuple[Choice, TwinConfig | None, int], list[TwinConfig]] = defaultdict(list)
    for config, choice in placement.choices.items():
        groups[choice, None if choice.is_cuda_kernel else config.network, config.batch_size].append(config)
    result = []
    for (choice, *_), group in groups.items():
        size = choice.twins_at_once(len(group), options.most_workers(choice.device), options.stack_size)
        group.sort(key=left.__getitem__)
        result += [Assignment(tuple(group[first : first + size]), choice) for first in range(0, len(group), size)]
    return sorted(result, key=lambda each: speeds.work(each.configs, each.choice.engine, left), reverse=True)


def _spread_over_devices(placement: Placement) -> None:
    """`--device` names GPUs. Twins that the CUDA kernel cannot train there take a torch engine."""
    native = [config for config, choice in placement.choices.items() if choice.is_cuda_kernel]
    options, faults = placement.sweep.options, {}
    for device in options.device if native else ():
        try:
            placement.reports[device] = _checked(device, native, options)
        except gpu.GpuUnusable as error:
            if options.engine == "native":
                raise OSError(
                    f"the native engine cannot train on {device}: {error}. "
                    "For the same twins use --device cpu, and for a torch engine drop --engine native."
                ) from error
            faults[device] = f"{device} failed its check ({error})"
    if placement.reports:
        placement.choices |= _on_checked_gpus(native, placement)
        placement.warnings += [f"{fault}, so the native engine does not use it." for fault in faults.values()]
    else:
        placement.choices |= dict.fromkeys(native, Choice("stacked"))
        placement.reasons |= dict.fromkeys(native, "; ".join(faults.values()))

    in_torch = [config for config, choice in placement.choices.items() if choice.kind.uses_torch]
    for device in options.device if in_torch else ():
        _require_torch_on(device, faults.get(device))

    def work(config: TwinConfig, _: str) -> float:
        return speeds.work([config], placement.choices[config].engine, placement.backlog.left)

    for config, device in _balanced(in_torch, options.device, work).items():
        placement.choices[config] = replace(placement.choices[config], device=device)
    if options.engine in ("auto", "native"):
        for device in options.device:
            _stack_lstms_if_faster(placement, device)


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


def _stack_lstms_if_faster(placement: Placement, device: str) -> None:
    """Times the LSTMs of each shape on this device, as a stack and one by one."""
    sweep, stacked = placement.sweep, Choice("stacked", device)
    options = sweep.options
    by_shape = defaultdict(list)
    for config, choice in placement.choices.items():
        if config.arch == "lstm" and choice == Choice("hooked", device):
            by_shape[config.network, config.batch_size].append(config)
    groups = [group for group in by_shape.values() if len(group) > 1]
    if not groups:
        return
    stacks = [group[: stacked.twins_at_once(len(group), options.workers or 1, options.stack_size)] for group in groups]
    try:
        gains = child.call(speeds.stacking_gains, stacks, device, sweep.data, options.eval_every, seconds=CHECK_SECONDS)
    except ChildProcessError as error:
        placement.warnings.append(f"LSTMs train one by one on {device}, since timing a stack of them failed: {error}.")
        return
    for group, stack, gain in zip(groups, stacks, gains, strict=True):
        if gain > 1:
            placement.choices |= dict.fromkeys(group, stacked)
        shape = f"{checks.count(stack[0].n_layers, 'layer')} of {stack[0].hidden}"
        outcome = f"trains {gain:.2f} times as fast as they do one by one" if gain else "does not fit in memory"
        placement.remarks.append(f"On {device}, a stack of {len(stack)} LSTMs with {shape} {outcome}.")


def _move_to_gpus_if_sooner(placement: Placement) -> None:
    """`--device auto`. Only twins that are on the CPU kernel may move, so no result can change."""
    sweep, options, left = placement.sweep, placement.sweep.options, placement.backlog.left
    movable = [c for c, choice in placement.choices.items() if not choice.kind.uses_torch and not gpu.unsupported(c)]
    if not movable:
        return
    movable.sort(key=lambda config: -speeds.work([config], "native", left))
    alone = [([config], placement.choices[config]) for config in movable]
    on_cpu = speeds.on_workers(alone, options.most_workers("cpu"), left, sweep)
    if on_cpu < SHORT_SWEEP_SECONDS:
        placement.remarks.append("No GPU is tried for so short a sweep.")
        return

    try:
        devices = [f"cuda:{index}" for index in range(child.call(gpu_count, seconds=CHECK_SECONDS))]
    except OSError as error:
        placement.warnings.append(f"Not using a GPU: {_sentence(error)}")
        return
    for device in devices:
        try:
            placement.reports[device] = _checked(device, movable, options)
        except OSError as error:
            placement.warnings.append(f"Not using {device}: {_sentence(error)}")
    if not placement.reports:
        return

    choices = _on_checked_gpus(movable, placement)
    shares = {device: [c for c in movable if choices[c].device == device] for device in placement.reports}
    used = {device: report for device, report in placement.reports.items() if shares[device]}
    on_gpus = max(speeds.on_gpu(shares[device], report, left, sweep) for device, report in used.items())
    if on_gpus < on_cpu:
        placement.choices |= choices
    names = checks.listing(report.name for report in used.values())
    placement.remarks.append(
        f"{checks.count(len(movable), 'twin')} would take about {duration(on_gpus)} on the {names}, "
        f"and {duration(on_cpu)} on the CPU. The twins are the same on either."
    )


def _sentence(error: OSError) -> str:
    return re.sub(r"\.?$", ".", str(error), count=1)


def _checked(device: str, configs: Sequence[TwinConfig], options: Options) -> gpu_check.Report:
    by_batch = defaultdict(list)
    for shape in dict.fromkeys(map(gpu_check.shape_to_check, configs)):
        by_batch[shape.batch_size].append(shape)
    if not options.quiet and gpu.has_driver():
        print(f"Checking {device} against the CPU kernel. The first time, this compiles for a minute.", flush=True)
    try:
        reports = [child.call(gpu_check.check, device, shapes, seconds=CHECK_SECONDS) for shapes in by_batch.values()]
    except ChildProcessError as error:
        raise gpu.GpuUnusable(str(error)) from error
    except gpu.GpuOccupied as error:
        raise gpu.GpuOccupied(f"on {device}, {error}") from error
    return replace(reports[0], paces={shape: pace for report in reports for shape, pace in report.paces.items()})


def _on_checked_gpus(configs: Sequence[TwinConfig], placement: Placement) -> dict[TwinConfig, Choice]:
    reports = placement.reports

    def seconds(config: TwinConfig, device: str) -> float:
        alone = speeds.alone_on_gpu(config, reports[device], placement.backlog.left, placement.sweep)
        return alone / reports[device].multiprocessors

    return {config: Choice("native", device) for config, device in _balanced(configs, list(reports), seconds).items()}


def _balanced(
    configs: Sequence[TwinConfig], devices: Sequence[str], load_of: Callable[[TwinConfig, str], float]
) -> dict[TwinConfig, str]:
    """The dearest twin left goes to the device that is then least loaded."""
    loads, result = dict.fromkeys(devices, 0.0), {}
    for config in sorted(configs, key=lambda config: -load_of(config, devices[0])):
        after = {device: load + load_of(config, device) for device, load in loads.items()}
        result[config] = device = min(after, key=after.__getitem__)
        loads[device] = after[device]
    return result
