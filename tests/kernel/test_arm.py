"""The kernel cross-compiled for Arm, and run under qemu."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest
from cases import NO_FORCED_INLINING, PINNED, pinned_checksum, skip_without_kernel
from kernel.test_objectives import CASES, digest

import dyckinterp as di
from dyckinterp.kernel import cpu
from dyckinterp.kernel.cpu import source
from dyckinterp.training import gpu_check

skip_without_kernel()
COMPILER, QEMU = "aarch64-linux-gnu-g++", "qemu-aarch64"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (shutil.which(COMPILER) and shutil.which(QEMU)), reason=f"needs {COMPILER} and {QEMU}"),
]


class Emulated:
    """Stands in for `cpu.library()`, and sends each job to a build of run_job.cpp."""

    def __init__(self, *command):
        self.command = command

    def dyck_supports(self, isa):
        return isa in (b"neon", b"portable")

    def dyck_run(self, isa, reference):
        job = reference._obj
        sizes, size = cpu.Shape(*job.shape), 4 * job.parameters
        inputs = [(job.weights, size), (job.tokens, sizes.context * job.strings)]
        outputs = [(job.out, 4 * sizes.answers * job.strings)]
        if job.action == cpu.TRAIN:
            inputs += [(job.first, size), (job.second, size), (job.labels, job.strings)]
            inputs += [(job.lengths, 8 * job.strings)] * sizes.next_token
            outputs = [
                (job.out, 4 * job.strings // job.batch),
                (job.weights, size),
                (job.first, size),
                (job.second, size),
            ]
        sent = bytes(job) + b"".join(ctypes.string_at(*array) for array in inputs)
        reply = subprocess.run([*self.command, isa], input=sent, capture_output=True, check=True).stdout
        for address, length in outputs:
            ctypes.memmove(address, reply, length)
            reply = reply[length:]


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    """NEON is built as users get it. The portable back end, which Arm never needs, compiles sooner if not inlined."""
    folder = tmp_path_factory.mktemp("arm")
    for unit in [*source.UNITS, Path(__file__).with_name("run_job.cpp")]:
        flags = [*source.FLAGS, *(NO_FORCED_INLINING if unit.stem == "portable" else ())]
        subprocess.run([COMPILER, *flags, f"-I{source.FOLDER}", "-c", unit], cwd=folder, check=True)
    subprocess.run([COMPILER, "-static", *folder.glob("*.o"), "-o", folder / "run_job"], check=True)
    return Emulated(QEMU, folder / "run_job")


@pytest.mark.parametrize("name", list(PINNED)[::2])  # one of each kind, since qemu is slow
def test_neon_gives_the_pinned_bits(arm, monkeypatch, name):
    monkeypatch.setattr(cpu, "library", lambda: arm)
    assert pinned_checksum(name, "neon") == PINNED[name]


@pytest.mark.parametrize("isa", ["neon", "portable"])
@pytest.mark.parametrize(
    "name",
    [
        "L2-H2-wd0-i0-s0",
        "L2-H4-wd0-i0-s0-d48-b20",
        "lstm-L2-h32-wd0-i0-s0",
        "L2-H2-wd0-i0-s0-d16-nopos-attnonly-beta0.9-eps0.001-clip0.01",
    ],
)
def test_arm_flushes_tiny_numbers_as_x86_does(arm, monkeypatch, name, isa):
    twins = gpu_check.hard_twins(di.TwinConfig.from_name(name))
    here = [gpu_check.on_cpu(twin) for twin in twins]
    monkeypatch.setattr(cpu, "library", lambda: arm)
    assert [gpu_check.on_cpu(twin, isa) for twin in twins] == here


def test_neon_gives_the_pinned_bits_for_words_and_next_tokens(arm, monkeypatch):
    monkeypatch.setattr(cpu, "library", lambda: arm)
    assert [digest(case, "neon") for case in CASES.values()] == [case.pinned for case in CASES.values()]
