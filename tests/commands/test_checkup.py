"""The summary for a bug report. Its notebook runs it whole, on the CPU."""

import pytest
from cases import python, skip_without_kernel

from train.bench import checkup

skip_without_kernel()


@pytest.mark.parametrize(("fault", "verdict"), [("none", "Check: passed"), ("keeps denormals", "Check: FAILED: the")])
@pytest.mark.slow
def test_the_summary_names_the_gpu_and_gives_the_result_of_its_check(emulate, fault, verdict):
    emulate(fault=fault, version=13020)
    shown = python("-c", "from train.bench import checkup; print(*checkup.about_gpu())").stdout
    assert "for CUDA 13.2" in shown and "GPU: Emulated GPU, compute capability 7.5, 2 multiprocessors" in shown
    assert verdict in shown and shown.split()[-1] == str(fault == "none")


def test_a_sweep_that_fails_is_a_line_of_the_summary(monkeypatch):
    monkeypatch.setitem(checkup.TWINS, "cpu", ["L1-H2-wd0-i0-s0-lr1e30"])
    (line,) = checkup.about_twins("cpu")
    assert line.startswith("Training on cpu FAILED") and "NaN" in line
