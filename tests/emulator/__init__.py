"""Emulated GPUs: the real CUDA source on fibers, behind a stand-in for NVIDIA's driver.

A process that is started under `Emulator.environment(...)` finds them as it would find real ones, so the product has
no path that is there for the tests.
"""

import hashlib
import platform
import subprocess
from pathlib import Path
from unittest import mock

import pytest

from dyckinterp.files import lock
from dyckinterp.kernel.gpu import build, packages

FOLDER = Path(__file__).parent
H100, A10, T4 = build.Target(90, 227 * 1024), build.Target(86, 99 * 1024), build.Target(75, 64 * 1024)
_LIBRARY = ["g++", "-std=c++17", "-shared", "-fPIC", "-pthread"]
_ARITHMETIC = ["-mfma", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE"]
_CHECKS = ["-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error", "-fvisibility=hidden", "-w"]


class Emulator:
    def __init__(self, folder):
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            pytest.skip("the emulator needs Linux on x86-64")
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self._built("libcuda.so.1", FOLDER / "driver.cpp")

    def _built(self, name, *arguments):
        """The library of that name, which is compiled unless this process or another has done so."""
        library = self.folder / name
        with lock(self.folder / f"{name}.lock", wait=True):
            if not library.exists():
                subprocess.run([*_LIBRARY, *arguments, "-o", library], check=True)
        return library

    def _install(self, source, entry, target, flush_rule, stand_in=None):
        """Puts a library into the cache of builds, where NVRTC's output would be."""
        defines = target.defines | {"SOURCE": f'"{stand_in or source}"', "ENTRY": entry, "FLUSH_RULE": flush_rule}
        level = "-O2" if target in (T4, H100) and flush_rule == "AS_X86" else "-O1"  # others run few steps
        flags = [level, *_ARITHMETIC, *_CHECKS, *(f"-D{name}={value}" for name, value in defines.items())]
        library = self._built(f"{hashlib.sha256(repr(flags).encode()).hexdigest()}.so", *flags, FOLDER / "module.cpp")
        with mock.patch.dict("os.environ", XDG_CACHE_HOME=str(Path.cwd())):
            build.keep(source, target, bytes(library) + b"\0")

    def environment(self, target=T4, flush_rule="AS_X86", probed_rule=None, kernel=None, **settings):
        """The variables for GPUs that need this build. Their cache, log and locks lie in the current directory.

        `kernel` is another source file, such as one with a planted fault, which they run in place of twins.cu.
        """
        probe_target = build.Target(target.capability, target.shared_bytes)
        self._install(build.PROBE, "probe", probe_target, probed_rule or flush_rule)
        self._install(build.TWINS, "train_twins", target, flush_rule, kernel)
        defaults = {"gpus": 1, "multiprocessors": 2, "bytes": 10**9, "fails_after_file": "", "fault": "none"}
        defaults |= {"capability": target.capability, "shared_bytes": target.shared_bytes, "folder": Path.cwd()}
        defaults["version"] = 1000 * packages.nvrtc_version()[0]  # the oldest driver that can load this NVRTC's code
        variables = {f"EMULATED_{name.upper()}": str(value) for name, value in (defaults | settings).items()}
        return variables | {"LD_LIBRARY_PATH": str(self.folder), "XDG_CACHE_HOME": str(Path.cwd())}


def logged(event):
    """Each `context` or `launch` so far, as its process, its GPU, and the launch's blocks."""
    lines = Path("log").read_text().splitlines() if Path("log").exists() else []
    return [(int(pid), int(gpu), int(value)) for pid, gpu, what, value in map(str.split, lines) if what == event]
