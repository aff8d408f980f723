"""Engines advance weights and Adam state over given batches, and score strings. Nothing else."""

import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jaxtyping import Float, Int

from dyckinterp.kernel import cpu, gpu
from dyckinterp.kernel.packing import unsupported
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.tokens import Tokens
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.twin_file import Record
from dyckinterp.twins.weights import Weights

ENGINES = ("native", "stacked", "hooked")
State = tuple[Weights, Weights, Weights]  # the weights, and Adam's first and second moments


class Engine(Protocol):
    """Holds twins of one shape that stand at one step. Only `stacked` holds more than one."""

    def advance(self, rows: Int[np.ndarray, "twin step batch"]) -> Float[np.ndarray, "twin step"]:
        """Take a step on each batch of rows of the training set. Returns the losses."""

    def score(self, tokens: Tokens) -> Float[np.ndarray, "twin string 2"]:
        """The logits of False and True."""

    def states(self) -> list[State]:
        """A copy of each twin's state."""


@dataclass(frozen=True)
class Choice:
    """An engine, and where it runs."""

    engine: str
    device: str = "cpu"
    isa: str | None = None

    def __str__(self) -> str:
        return f"{self.engine} ({self.isa or self.device})"

    @property
    def numerics(self) -> int | None:
        """The version of the bits that this engine promises, if it promises any."""
        return cpu.NUMERICS if self.engine == "native" else None

    @property
    def is_cuda_kernel(self) -> bool:
        """Whether this is the native engine on a GPU, which `gpu_loop` drives and `start` does not."""
        return self.engine == "native" and self.device != "cpu"

    def start(self, records: Sequence[Record], train: Dataset) -> Engine:
        # Late imports: a native worker never loads torch, nor a stacked one TransformerLens.
        if self.engine == "stacked":
            from dyckinterp.training.engines.stacked import StackedEngine

            return StackedEngine(records, train, self.device)
        (record,) = records
        if self.engine == "hooked":
            from dyckinterp.training.engines.hooked import HookedEngine

            return HookedEngine(record, train, self.device)
        from dyckinterp.training.engines.native import NativeEngine

        return NativeEngine(record, train, self.isa)


def is_cuda(device: str) -> bool:
    return re.fullmatch(r"cuda(:[0-9]+)?", device) is not None


def choose(config: TwinConfig, engine: str, device: str, isa: str | None) -> tuple[Choice, str | None]:
    """The engine for a twin and, if it is not the one asked for or the fastest, the reason."""
    if engine == "hooked":
        return Choice("hooked", device), None
    in_torch = Choice("hooked" if config.arch == "lstm" else "stacked", device)
    if engine == "stacked":
        return in_torch, None if in_torch.engine == engine else "the stacked engine trains only transformers"
    if is_cuda(device):
        reason = gpu.unsupported(config)
        return in_torch if reason else Choice("native", device), reason
    if device != "cpu":
        return in_torch, None
    if reason := unsupported(config):
        return in_torch, reason
    try:
        back_end = cpu.pick_isa(isa)
    except cpu.KernelMissing as error:
        if engine == "native" or isa:
            raise
        return in_torch, str(error)
    if (engine, isa, back_end, platform.machine()) == ("auto", None, "portable", "x86_64"):
        reason = "without AVX2 and FMA the kernel is slower still, though --engine native keeps its bits"
        return in_torch, reason
    return Choice("native", isa=back_end), None
