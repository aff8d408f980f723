"""Times the CUDA kernel: a step, where that step's time goes, and the paper's whole sweep."""

import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from dyckinterp import load_population
from dyckinterp.kernel.gpu.driver import Gpu
from dyckinterp.kernel.gpu.launcher import TIMERS
from dyckinterp.sweeps import child
from dyckinterp.training import gpu_check
from dyckinterp.twins.config import TwinConfig
from train.bench.table import Row

TIMING_SECONDS = 0.5


def whole_sweep(device: str) -> Row:
    """Call it before this process opens a context, which would keep the sweep off a GPU in exclusive mode."""
    child.call(gpu_check.check, device, [TwinConfig(n_heads=2)], seconds=600)  # so that the build is not timed
    with TemporaryDirectory() as scratch:
        flags = ["--preset", "paper", "--device", device, "--engine", "native", "--no-report", "--quiet"]
        began = time.perf_counter()
        subprocess.run([*child.python_running("train.sweep"), *flags, "--out", Path(scratch, "run")], check=True)
        seconds, study = time.perf_counter() - began, load_population()
        same = sum(twin.sha256 == study[twin.name].sha256 for twin in load_population(Path(scratch, "run")))
    return Row(f"the paper's 270 transformers on {device}", f"{seconds:.0f} s, {same} with their shipped checksums")


def steps(device: str, shapes: list[TwinConfig]) -> dict[TwinConfig, float]:
    """Milliseconds per twin per step, with a twin on every multiprocessor. Prints the shares of a step."""
    gpu = Gpu(device)
    found = {shape: gpu_check.pace(gpu, shape, TIMING_SECONDS) for shape in shapes}
    shares = pd.DataFrame({f"L{c.n_layers}-H{c.n_heads}": shares for c, (_, shares) in found.items()}, TIMERS)
    print(f"Where the CUDA kernel's step goes, on the {gpu.multiprocessors} multiprocessors of the {gpu.name}:")
    print(shares.to_string(float_format="{:.0%}".format), end="\n\n", flush=True)
    return {shape: 1e3 * pace.step / gpu.multiprocessors for shape, (pace, _) in found.items()}
