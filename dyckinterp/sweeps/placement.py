"""Decides on which engine and device each twin of a sweep trains."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import joblib

from dyckinterp import checks
from dyckinterp.kernel import gpu
from dyckinterp.kernel.gpu.driver import gpu_count
from dyckinterp.sweeps import child, forecast, grid
from dyckinterp.sweeps.forecast import Left, duration
from dyckinterp.sweeps.options import Options
from dyckinterp.sweeps.sweep import Sweep
from dyckinterp.training import gpu_check
from dyckinterp.training.choice import Choice, choose
from dyckinterp.twins.config import TwinConfig

CHECK_SECONDS = 300  # for one GPU and batch size. The first build alone takes half a minute
SHORT_SWEEP_SECONDS = 20  # `auto` leaves such a sweep on the CPU, since checking a GPU may take as long


@dataclass
class Placement:
    choices: dict[TwinConfig, Choice] = field(default_factory=dict)
    reasons: dict[TwinConfig, str] = field(default_factory=dict)  # why a twin is on a slower engine
    reports: dict[str, gpu_check.Report] = field(default_factory=dict)  # of the GPUs that passed the check
    warnings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # why `auto` chose as it did

    @property
    def notes(self) -> list[str]:
        slower = Counter((self.choices[config].engine, reason) for config, reason in self.reasons.items())
        return self.warnings + [
            f"Using the slower {engine} engine for {checks.count(twins, 'twin')}: {reason}."
            for (engine, reason), twins in slower.items()
        ]


def place(left: Left, sweep: Sweep) -> Placement:
    placement, options = Placement(), sweep.options
    first_device = "cpu" if options.device == ("auto",) else options.device[0]
    known: dict[object, tuple[Choice, str | None]] = {}
    for config in left:
        kind = grid.shape_of(config), config.batch_size
        if kind not in known:
            known[kind] = choose(config, options.engine, first_device, options.isa)
        placement.choices[config], reason = known[kind]
        if reason:
            placement.reasons[config] = reason
    if first_device != "cpu":
        _spread_over_devices(placement, left, sweep)
    elif options.device == ("auto",) and options.isa is None and gpu.has_driver():
        _move_to_gpus_if_sooner(placement, left, sweep)
    return placement


def _spread_over_devices(placement: Placement, left: Left, sweep: Sweep) -> None:
    """`--device` names GPUs. Twins that the CUDA kernel cannot train there take a torch engine."""
    native = [config for config, choice in placement.choices.items() if choice.is_cuda_kernel]
    options, faults = sweep.options, []
    for device in options.device if native else ():
        try:
            placement.reports[device] = _checked(device, native, options)
        except gpu.GpuUnusable as error:
            if options.engine == "native":
                raise OSError(
                    f"the native engine cannot train on {device}: {error}. "
                    "For the same twins use --device cpu, and for a torch engine drop --engine native."
                ) from error
            faults.append(f"{device} failed its check ({error})")
    if placement.reports:
        placement.choices |= _on_checked_gpus(native, placement.reports, left, sweep)
        placement.warnings += [f"{fault}, so the native engine does not use it." for fault in faults]
    else:
        placement.choices |= dict.fromkeys(native, Choice("stacked"))
        placement.reasons |= dict.fromkeys(native, "; ".join(faults))

    in_torch = [config for config, choice in placement.choices.items() if choice.kind.uses_torch]
    for device in options.device if in_torch else ():
        try:
            child.call(_open_in_torch, device, seconds=CHECK_SECONDS)
        except ChildProcessError as error:
            raise OSError(f"torch cannot open {device}: {error}. Use cpu, or another machine.") from error

    def work(config: TwinConfig, _: str) -> float:
        return forecast.work([config], placement.choices[config].engine, left)

    for config, device in _balanced(in_torch, options.device, work).items():
        placement.choices[config] = replace(placement.choices[config], device=device)


def _open_in_torch(device: str) -> None:
    from dyckinterp.models.devices import available

    available(device)


def _move_to_gpus_if_sooner(placement: Placement, left: Left, sweep: Sweep) -> None:
    """`--device auto`. Only twins that are on the CPU kernel may move, so no result can change."""
    options = sweep.options
    movable = [c for c, choice in placement.choices.items() if not choice.kind.uses_torch and not gpu.unsupported(c)]
    if not movable:
        return
    movable.sort(key=lambda config: -forecast.work([config], "native", left))
    tasks = [([config], placement.choices[config]) for config in movable]
    on_cpu = forecast.on_workers(tasks, options.workers or joblib.cpu_count(), left, sweep)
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

    choices = _on_checked_gpus(movable, placement.reports, left, sweep)
    on_gpus = max(
        forecast.on_gpu([c for c in movable if choices[c].device == device], report, left, sweep)
        for device, report in placement.reports.items()
    )
    if on_gpus < on_cpu:
        placement.choices |= choices
    names = checks.listing(report.name for report in placement.reports.values())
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


def _on_checked_gpus(
    configs: Sequence[TwinConfig], reports: dict[str, gpu_check.Report], left: Left, sweep: Sweep
) -> dict[TwinConfig, Choice]:
    def seconds(config: TwinConfig, device: str) -> float:
        alone = forecast.alone_on_gpu(config, reports[device], left, sweep)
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
