"""What each engine can train, and the choice among them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from dyckinterp.kernel import cpu, gpu, packing
from dyckinterp.language.datasets import Dataset
from dyckinterp.training.engines import Engine
from dyckinterp.training.engines.native import NativeEngine
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.twin_file import Record

ENGINES = ("native", "stacked", "hooked")  # fastest first
CPU_STACK, GPU_STACK = 8, 256  # twins that the stacked engine trains at once by default


def is_cuda(device: str) -> bool:
    return re.fullmatch(r"cuda(:[0-9]+)?", device) is not None


def runs_on(engine: str, device: str) -> bool:
    return engine != "native" or device == "cpu" or is_cuda(device)


@dataclass(frozen=True)
class Choice:
    """An engine, and where it runs. Only `start` imports torch."""

    engine: str
    device: str = "cpu"
    isa: str | None = None

    def __str__(self) -> str:
        return f"{self.engine} ({self.isa or self.device})"

    @property
    def uses_torch(self) -> bool:
        return self.engine != "native"

    @property
    def numerics(self) -> int | None:
        """The version of the bits that it promises, if it promises any."""
        return None if self.uses_torch else cpu.NUMERICS

    @property
    def is_cuda_kernel(self) -> bool:
        """Whether this is the native engine on a GPU, which `gpu_loop` drives and `start` does not."""
        return not self.uses_torch and self.device != "cpu"

    def twins_at_once(self, twins: int, workers: int, stack_size: int | None) -> int:
        """How many of these twins one worker trains together. `stack_size` is the user's wish, if any."""
        if self.engine == "stacked":
            return stack_size or min(CPU_STACK if self.device == "cpu" else GPU_STACK, math.ceil(twins / workers))
        return twins if self.is_cuda_kernel else 1

    def start(self, records: Sequence[Record], train: Dataset) -> Engine:
        if self.engine == "stacked":
            from dyckinterp.training.engines.stacked import StackedEngine

            return StackedEngine(records, train, self.device)
        (record,) = records
        if self.engine == "hooked":
            from dyckinterp.training.engines.hooked import HookedEngine

            return HookedEngine(record, train, self.device)
        return NativeEngine(record, train, self.isa)


def choose(config: TwinConfig, engine: str, device: str, isa: str | None) -> tuple[Choice, str | None]:
    """The engine that was asked for. If the native one cannot train the twin, it is a torch engine, with the reason."""
    if engine not in ("auto", "native"):
        return Choice(engine, device), None
    in_torch = Choice("hooked" if config.arch == "lstm" else "stacked", device)  # `hooked` has torch's fused LSTM
    if not runs_on("native", device):
        return in_torch, None
    reason = packing.unsupported(config) if device == "cpu" else gpu.unsupported(config)
    if reason is None and (engine, device, isa) == ("auto", "cpu", None):
        reason = cpu.why_not()
    if reason is not None:
        return in_torch, reason
    return Choice("native", device, cpu.pick_isa(isa) if device == "cpu" else None), None
