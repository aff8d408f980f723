"""Compiling the CUDA kernel with NVRTC, which needs no GPU."""

import re
from dataclasses import replace

import pytest
from emulator import A10, H100, T4

from dyckinterp.kernel import gpu
from dyckinterp.kernel.gpu import build, packages

pytest.importorskip("cuda.bindings")


@pytest.mark.slow
@pytest.mark.parametrize("capability", [75, 90, 120])
def test_nvrtc_compiles_it_to_fit_and_with_no_spills_in_a_phases_loops(capability):
    if capability == 120 and packages.nvrtc_version() < (12, 8):
        capability = 86  # which has as much shared memory, and is what `.ci/lowest` covers
    target = {75: T4, 90: H100}.get(capability, replace(A10, capability=capability, flushes_as_x86=False))
    image, report = build.compile_for(build.TWINS, target)
    assert image.startswith(b"\x7fELF") and "warning" not in report
    assert int(re.search(r"(\d+) bytes smem", report)[1]) + target.stage_bytes <= target.shared_bytes
    spills = dict(re.findall(r"properties for (?:_Z\d+)?([a-z_]+).*\n.* [1-9]\d* bytes spill stores, (\d+)", report))
    # These run once a step. They keep values across their calls, or save their caller's.
    assert report.count("spill stores") > 40 and spills.keys() <= {"train_twins", "forward", "backward", "packv"}


def test_a_build_is_kept_on_disk_and_a_damaged_one_is_made_again(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    image = build.image_for(build.PROBE, T4)
    with monkeypatch.context() as patch:
        patch.delattr(build, "compile_for")
        assert build.image_for(build.PROBE, T4) == image
    (file,) = tmp_path.rglob("*.cubin")
    file.write_bytes(file.read_bytes()[:-1])
    assert build.image_for(build.PROBE, T4) == image != build.image_for(build.PROBE, H100)


def test_a_failed_build_is_one_line(tmp_path):
    (tmp_path / "bad.cu").write_text("first mistake;\nsecond mistake;")
    with pytest.raises(gpu.GpuUnusable, match=r"^[^\n]*does not compile for sm_75: bad.cu.*first.*second.*$"):
        build.compile_for(tmp_path / "bad.cu", T4)
