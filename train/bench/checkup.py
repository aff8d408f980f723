"""`python -m train.bench.checkup`: regrows a few of the study's twins here, and prints a summary for a bug report."""

import platform
import sys
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib

import dyckinterp as di
from dyckinterp.commands import shell
from dyckinterp.kernel import cpu, gpu
from dyckinterp.kernel.gpu import packages
from dyckinterp.kernel.gpu.driver import Gpu
from dyckinterp.sweeps import child
from dyckinterp.sweeps.placement import CHECK_SECONDS
from dyckinterp.training import gpu_check
from dyckinterp.twins.config import TwinConfig

# Weight decay tests how tiny numbers are flushed. A deeper twin takes a core most of a minute, so only a GPU gets one.
TWINS = {"cpu": ["L1-H2-wd0-i0-s2", "L1-H4-wd0.01-i0-s0"]}
TWINS["cuda"] = [*TWINS["cpu"], "L2-H4-wd0.001-i0-s0"]
SHAPES = [TwinConfig(n_layers=layers, n_heads=4) for layers in (1, 2, 3)]
PACKAGES = ("dyckinterp", "torch", "transformer-lens", "numpy", "cuda-bindings", *packages.NVRTC_PACKAGES.values())
DRIVER_FILE = Path("/sys/module/nvidia/version")


def about_software() -> Iterator[str]:
    yield f"System: Python {platform.python_version()} on {platform.platform()}, with {joblib.cpu_count()} cores"
    installed = [found for name in PACKAGES for found in list(metadata.distributions(name=name))[:1]]
    yield "Packages: " + ", ".join(f"{found.name} {found.version}" for found in installed)
    yield f"CPU kernel: {cpu.why_not() or ', '.join(cpu.supported_isas())}"


def about_gpu() -> tuple[list[str], bool]:
    """Lines on the first GPU, and whether it passed its check."""
    cuda = gpu.driver_version()
    if cuda is None:
        return ["GPU: none, since NVIDIA's driver is not installed"], False
    driver = DRIVER_FILE.read_text().strip() if DRIVER_FILE.exists() else "an unknown version"
    lines = [f"Driver: {driver}, for CUDA {cuda[0]}.{cuda[1]}"]
    print("Checking the GPU against the CPU kernel. The first time, this compiles for a minute.", flush=True)
    try:
        lines.append(child.call(_describe_gpu, seconds=CHECK_SECONDS))
        major, minor = packages.nvrtc_version()
        lines.append(f"NVRTC: {major}.{minor}")
        child.call(gpu_check.check, "cuda", SHAPES, seconds=CHECK_SECONDS)
    except OSError as error:
        return [*lines, f"Check: FAILED: {error}"], False
    return [*lines, "Check: passed"], True


def _describe_gpu() -> str:
    found = Gpu("cuda")
    return f"GPU: {found.name}, compute capability {found.capability / 10}, {found.multiprocessors} multiprocessors"


def about_twins(device: str) -> Iterator[str]:
    names, study = TWINS[device], di.load_population()
    with TemporaryDirectory() as scratch:  # a new folder, so that they really are trained
        began = time.perf_counter()
        try:
            di.regrow(names, device=device, engine="native", out=scratch)
        except (OSError, ValueError) as error:
            yield f"Training on {device} FAILED: {error}"
            return
        yield f"Speed: {len(names)} twins in {time.perf_counter() - began:.0f} s on {device}, from start to end"
        for twin in di.load_population(scratch):
            verdict = "matches the study" if twin.sha256 == study[twin.name].sha256 else "DIFFERS from the study"
            yield f"{twin.name}: checksum {twin.sha256[:12]} {verdict}"


def main() -> int:
    def checkup() -> None:
        shell.Parser(prog="python -m train.bench.checkup", description=__doc__).parse_args()
        on_gpu, passed = about_gpu()
        lines = [*about_software(), *on_gpu, *about_twins("cuda" if passed else "cpu")]
        print("\nPaste this into a bug report:\n", *lines, sep="\n")

    return shell.run(checkup)


if __name__ == "__main__":
    sys.exit(main())
