"""Which engine and device each twin gets, on a machine whose two GPUs are taken to pass their check."""

import pytest
from cases import SMALL, skip_without_kernel

from dyckinterp.kernel import cpu, gpu
from dyckinterp.kernel.gpu.driver import gpu_count
from dyckinterp.sweeps import child
from dyckinterp.sweeps.backlog import backlog_of
from dyckinterp.sweeps.options import resolve
from dyckinterp.sweeps.placement import place
from dyckinterp.sweeps.sweep import Sweep
from dyckinterp.training import gpu_check

skip_without_kernel()


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    """The GPUs that have been checked."""
    devices = []

    def call(function, *arguments, seconds):
        if function is gpu_check.check:
            devices.append(arguments[0])
        return 2 if function is gpu_count else None

    monkeypatch.setattr(gpu, "has_driver", lambda: True)
    monkeypatch.setattr(child, "call", call)
    return devices


def planned(**options):
    return place(backlog_of(Sweep.of(resolve({"out": "run", "data": SMALL, "quiet": True} | options))))


def assignments(placed):
    return sorted((str(assignment.choice), len(assignment.configs)) for assignment in placed.assignments)


def test_auto_shares_a_large_sweep_among_the_gpus_that_it_has_checked(checked):
    placed = planned(workers=7)
    assert assignments(placed) == [("native (cuda:0)", 4), ("native (cuda:1)", 4)] and checked == ["cuda:0", "cuda:1"]
    assert planned(workers=7, arch=["transformer", "lstm"]).workers == {"cpu": 7, "cuda:0": 1, "cuda:1": 1}


@pytest.mark.parametrize(
    "options",
    [{"workers": 8}, {"examples": 600_000}, {"device": "cpu"}, {"isa": "portable"}, {"engine": "hooked"}, {"clip": 1}],
    ids=str,
)
def test_other_sweeps_stay_on_the_cpu_and_check_no_gpu(checked, options):
    assert planned(**{"workers": 2} | options).workers.keys() == {"cpu"} and not checked


def test_a_machine_without_a_driver_starts_no_check(monkeypatch):
    monkeypatch.setattr(gpu, "has_driver", lambda: False)
    monkeypatch.delattr(child, "call")
    assert planned(preset="paper").workers.keys() == {"cpu"}


def test_a_native_twin_goes_on_without_the_kernel_only_on_request(folder, monkeypatch):
    monkeypatch.setattr(cpu, "why_not", lambda: "the kernel is stale")
    longer = {"twins": "L1-H2-wd0-i0-s0-d16", "examples": 1600, "out": folder}
    with pytest.raises(ValueError, match=r"the kernel is stale\. To go on all the same, give --engine stacked"):
        planned(**longer)
    assert assignments(planned(**longer, engine="stacked")) == [("stacked (cpu)", 1)]


def test_a_named_gpu_takes_even_a_small_sweep(checked):
    assert assignments(planned(device="cuda", examples=8)) == [("native (cuda)", 8)] and checked == ["cuda"]


def test_lstms_on_a_gpu_are_stacked_only_on_request():
    lstms = {"arch": "lstm", "layers": 1, "weight_decay": 0, "device": "cuda"}
    assert assignments(planned(**lstms)) == [("hooked (cuda)", 1)] * 2
    assert assignments(planned(**lstms, engine="stacked")) == [("stacked (cuda)", 2)]


def test_factors_that_the_cuda_kernel_lacks_take_a_torch_engine_and_the_sweep_says_why():
    kept, others = ["", "-nopos-init4-beta0.9-eps0.001"], ["-clip1", "-rotary", "-attnonly"]
    placed = planned(twins=[f"L1-H2-wd0-i0-s0{ending}" for ending in kept + others], device="cuda")
    engines = {config.name.removeprefix("L1-H2-wd0-i0-s0"): each.engine for config, each in placed.choices.items()}
    assert engines == dict.fromkeys(kept, "native") | dict.fromkeys(others, "stacked")
    assert all(word in " ".join(placed.notes) for word in ("cannot clip", "rotary positions", "needs MLPs"))


def test_other_shapes_take_a_torch_engine_on_the_gpu_and_the_sweep_says_why():
    others = ["L1-H2-wd0-i0-s0-d32", "L1-H16-wd0-i0-s0", "L1-H2-wd0-i0-s0-b17", "lstm-L2-h128-wd0-i0-s0"]
    placed = planned(twins=["L1-H1-wd0-i0-s0", "L1-H8-wd0.01-i1-s1", *others], device="cuda")
    assert assignments(placed) == [("hooked (cuda)", 1), ("native (cuda)", 2), *[("stacked (cuda)", 1)] * 3]
    assert placed.workers == {"cuda": 1} and len(placed.notes) == 4
    assert all(word in " ".join(placed.notes) for word in ("width of 64", "head counts", "batch size", "transformers"))
