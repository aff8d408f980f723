"""What each engine can train, and the choice among them."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from dyckinterp.kernel import cpu, gpu, packing
from dyckinterp.language.datasets import Dataset
from dyckinterp.training.engines import Engine
from dyckinterp.training.engines.native import NativeEngine
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.twin_file import Record


def is_cuda(device: str) -> bool:
    return re.fullmatch(r"cuda(:[0-9]+)?", device) is not None


class EngineKind(ABC):
    """What can be known of an engine without importing torch."""

    numerics: int | None = None  # the version of the bits that it promises, if it promises any
    uses_torch = True

    def runs_on(self, device: str) -> bool:
        return True

    def refusal(self, config: TwinConfig, device: str) -> str | None:
        """Why it cannot train this twin on a device that it runs on, or None."""
        return None

    def stack_size(self, device: str) -> int:
        """How many twins it trains at once by default."""
        return 1

    @abstractmethod
    def start(self, records: Sequence[Record], train: Dataset, device: str, isa: str | None) -> Engine: ...


class Native(EngineKind):
    numerics = cpu.NUMERICS
    uses_torch = False

    def runs_on(self, device: str) -> bool:
        return device == "cpu" or is_cuda(device)

    def refusal(self, config: TwinConfig, device: str) -> str | None:
        return packing.unsupported(config) if device == "cpu" else gpu.unsupported(config)

    def start(self, records: Sequence[Record], train: Dataset, device: str, isa: str | None) -> Engine:
        (record,) = records
        return NativeEngine(record, train, isa)


class Stacked(EngineKind):
    def stack_size(self, device: str) -> int:
        return 8 if device == "cpu" else 256

    def start(self, records: Sequence[Record], train: Dataset, device: str, isa: str | None) -> Engine:
        from dyckinterp.training.engines.stacked import StackedEngine

        return StackedEngine(records, train, device)


class Hooked(EngineKind):
    def start(self, records: Sequence[Record], train: Dataset, device: str, isa: str | None) -> Engine:
        from dyckinterp.training.engines.hooked import HookedEngine

        (record,) = records
        return HookedEngine(record, train, device)


ENGINES: dict[str, EngineKind] = {"native": Native(), "stacked": Stacked(), "hooked": Hooked()}  # fastest first


@dataclass(frozen=True)
class Choice:
    """An engine, and where it runs."""

    engine: str
    device: str = "cpu"
    isa: str | None = None

    def __str__(self) -> str:
        return f"{self.engine} ({self.isa or self.device})"

    @property
    def kind(self) -> EngineKind:
        return ENGINES[self.engine]

    @property
    def is_cuda_kernel(self) -> bool:
        """Whether this is the native engine on a GPU, which `gpu_loop` drives and `start` does not."""
        return not self.kind.uses_torch and self.device != "cpu"

    def twins_at_once(self, twins: int, workers: int, stack_size: int | None) -> int:
        """How many of these twins one worker trains together. `stack_size` is the user's wish, if any."""
        if self.is_cuda_kernel:
            return twins
        usual = self.kind.stack_size(self.device)
        if usual > 1 and stack_size:
            return stack_size
        return min(usual, math.ceil(twins / workers))

    def start(self, records: Sequence[Record], train: Dataset) -> Engine:
        return self.kind.start(records, train, self.device, self.isa)


def choose(config: TwinConfig, engine: str, device: str, isa: str | None) -> tuple[Choice, str | None]:
    """The engine asked for, or else the next that can train the twin, with the reason for passing over the first.

    An LSTM takes `stacked` only if asked to, since torch's fused LSTM on `hooked` may be faster.
    """
    names = list(ENGINES)
    if config.arch == "lstm" and engine != "stacked":
        names.remove("stacked")
    reasons: list[str] = []
    for name in names if engine == "auto" else names[names.index(engine) :]:
        if not ENGINES[name].runs_on(device):
            continue
        on_cpu_kernel = device == "cpu" and not ENGINES[name].uses_torch
        reason = ENGINES[name].refusal(config, device)
        if reason is None and on_cpu_kernel and engine == "auto" and isa is None:
            reason = cpu.why_not()
        if reason is None:
            return Choice(name, device, cpu.pick_isa(isa) if on_cpu_kernel else None), next(iter(reasons), None)
        reasons.append(reason)
    raise AssertionError("the hooked engine trains anything")
