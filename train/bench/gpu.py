"""Times the CUDA kernel: a step, where that step's time goes, and the paper's whole sweep."""

import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from dyckinterp import load_population, make_data
from dyckinterp.kernel.gpu.driver import Gpu
from dyckinterp.kernel.gpu.launcher import TIMERS, Launcher, Leg, keys_of
from dyckinterp.sweeps import child
from dyckinterp.training import gpu_check
from dyckinterp.training.first_state import new_record
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.twin_file import Recipe
from train.bench.table import Row

TIMING_SECONDS, TIMING_STEPS = 0.5, 4096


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


def _time_steps(gpu: Gpu, shape: TwinConfig) -> tuple[float, list[float]]:
    """The seconds for each twin's step on a GPU full of this shape, and the share that each of TIMERS takes."""
    data, record = make_data(train_size=2).id_test, new_record(shape, Recipe("own", ""))
    keys = keys_of(data.tokens, data.labels).take(range(TIMING_STEPS * shape.batch_size), mode="wrap")
    with Launcher(gpu, [shape] * gpu.multiprocessors, data.tokens) as launcher:
        legs = [Leg(launcher.admit(record), keys.reshape(TIMING_STEPS, -1)) for _ in range(launcher.slots)]
        launcher.start(legs, TIMING_SECONDS)
        began = time.perf_counter()
        gpu.wait()
        seconds = time.perf_counter() - began
        taken = sum(len(outcome.margins) for outcome in launcher.finish())
        return seconds / taken, (launcher.ticks / launcher.ticks.sum()).tolist()


def steps(device: str, shapes: list[TwinConfig]) -> dict[TwinConfig, float]:
    """Milliseconds per twin per step, with a twin on every multiprocessor. Prints the shares of a step."""
    gpu = Gpu(device)
    found = {shape: _time_steps(gpu, shape) for shape in shapes}
    shares = pd.DataFrame({f"L{c.n_layers}-H{c.n_heads}": shares for c, (_, shares) in found.items()}, TIMERS)
    print(f"Where the CUDA kernel's step goes, on the {gpu.multiprocessors} multiprocessors of the {gpu.name}:")
    print(shares.to_string(float_format="{:.0%}".format), end="\n\n", flush=True)
    return {shape: 1e3 * seconds for shape, (seconds, _) in found.items()}
