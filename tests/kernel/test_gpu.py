"""The CUDA kernel against the CPU kernel's bits: in the emulator, and on a GPU where there is one."""

import re
import shutil
from dataclasses import replace

import pytest
from cases import ON_GPU, python, skip_without_kernel
from emulator import A10, H100, T4, logged

import dyckinterp as di
from dyckinterp.kernel import gpu
from dyckinterp.kernel.gpu import build
from dyckinterp.language.tokens import PAD
from dyckinterp.sweeps import child
from dyckinterp.training import gpu_check
from train.bench import gpu as bench_gpu

skip_without_kernel()
pytest.importorskip("cuda.bindings")

EVERY_SHAPE = [di.TwinConfig(n_layers=layers, n_heads=heads) for layers in (1, 2, 3) for heads in gpu.HEADS]
TWO_SHAPES = [di.TwinConfig(n_layers=1, n_heads=8), di.TwinConfig(n_layers=4, n_heads=1)]


def check(shapes, batch=8):
    """Three steps, a resume and two evaluations of each shape, as `gpu_check` has them. Other bits are an error."""
    child.call(gpu_check.check, "cuda", [replace(shape, batch_size=batch) for shape in shapes], seconds=600)


def passes_in_the_emulator(shapes, batch=8):
    """Whether the check passes, after a probe and two launches of both multiprocessors for each shape."""
    check(shapes, batch)
    return [blocks for _, _, blocks in logged("launch")] == [1] + [2, 2] * len(shapes)


@pytest.mark.slow
@pytest.mark.parametrize("target", [H100, T4], ids=["H100", "T4"])
def test_every_depth_and_head_count_has_the_cpus_bits(emulate, target):
    emulate(target)
    assert passes_in_the_emulator(EVERY_SHAPE)


@pytest.mark.slow
@pytest.mark.parametrize("target", [H100, T4], ids=["H100", "T4"])
def test_the_bits_do_not_depend_on_the_order_of_the_threads(emulate, target):
    """This finds a missing barrier. Three layers run every phase that two do."""
    emulate(target, order="downward")
    assert passes_in_the_emulator([shape for shape in EVERY_SHAPE if shape.n_layers != 2])


@pytest.mark.slow
def test_the_factors_that_it_takes_have_the_cpus_bits(emulate):
    emulate()
    shapes = [di.TwinConfig(n_heads=2, positions="none"), di.TwinConfig(n_layers=2, n_heads=2, beta2=0.9, eps=1e-4)]
    assert not any(map(gpu.unsupported, shapes)) and list(map(gpu_check.shape_to_check, shapes)) == shapes
    assert passes_in_the_emulator(shapes)


@pytest.mark.slow
@pytest.mark.parametrize("target", [replace(T4, batch=1), replace(A10, batch=16)], ids=lambda target: target.batch)
def test_other_batch_sizes_have_the_cpus_bits(emulate, target):
    emulate(target, order="downward")
    assert passes_in_the_emulator(TWO_SHAPES, target.batch)


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "batch"), [("BEFORE_ROUNDING", 8), ("AFTER_ROUNDING_TO_DENORMAL", 5)])
def test_a_gpu_that_flushes_by_another_rule_gets_a_build_with_the_cpus_bits(emulate, rule, batch):
    emulate(replace(T4, batch=batch, flushes_as_x86=False), flush_rule=rule)
    assert passes_in_the_emulator(TWO_SHAPES, batch)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["BEFORE_ROUNDING", "AFTER_ROUNDING_TO_DENORMAL"])
def test_the_check_notices_another_flush_rule_that_the_probe_missed(emulate, rule):
    emulate(T4, flush_rule=rule, probed_rule="AS_X86")
    with pytest.raises(gpu.GpuUnusable, match="does not give the CPU kernel's bits"):
        check(TWO_SHAPES)


@pytest.mark.parametrize("batch", range(1, gpu.LARGEST_BATCH + 1))
def test_the_last_hard_step_has_as_many_nodes_as_any_batch(batch):
    rows = gpu_check.DATA.tokens[gpu_check.legs(batch)[-1][-1]]
    nodes = {row[:length].tobytes() for row in rows for length in range(1, 43)}
    assert PAD not in rows
    assert len(nodes) == sum(min(batch, 2**position) for position in range(42))


@pytest.mark.slow
def test_the_check_notices_a_fault_in_batches_too_large_for_shared_memory(emulate, tmp_path):
    header = shutil.copytree(build.FOLDER, tmp_path / "faulty") / "attention.h"
    header.write_text(header.read_text().replace("> STAGE_FLOATS) return;", "> STAGE_FLOATS) return void(two = one);"))
    emulate(A10, kernel=header.with_name("twins.cu"))
    check([di.TwinConfig(n_layers=1, n_heads=2)])  # a last layer does not use that code
    with pytest.raises(gpu.GpuUnusable, match="does not give the CPU kernel's bits"):
        check([di.TwinConfig(n_layers=2, n_heads=2)])


@pytest.mark.slow
def test_the_check_notices_a_fault_in_a_later_block(emulate):
    emulate(fault="the third block rounds down", multiprocessors=3)
    with pytest.raises(gpu.GpuUnusable, match="other bits on some of its multiprocessors"):
        check(TWO_SHAPES[:1])


@pytest.mark.slow
@ON_GPU
@pytest.mark.parametrize("batch", [8, 1, 5, 16])
def test_a_real_gpu_has_the_cpus_bits(batch):
    check(EVERY_SHAPE + TWO_SHAPES[1:], batch)


@pytest.mark.parametrize("batch", range(1, gpu.LARGEST_BATCH + 1))
def test_the_pinned_digests_are_the_cpu_kernels(batch):
    digests = [
        gpu_check.on_cpu(twin) for shape in gpu_check.fixed_shapes(batch) for twin in gpu_check.hard_twins(shape)
    ]
    assert gpu_check.joined(digests) == gpu_check.PINNED[batch]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "shown"), [("none", "passed"), ("keeps denormals", "pinned bits")])
def test_without_the_cpu_kernel_the_pinned_digests_decide(emulate, fault, shown):
    emulate(replace(T4, batch=1), fault=fault)
    program = """
import dyckinterp as di
from dyckinterp.kernel import cpu
from dyckinterp.training import gpu_check
cpu.source.source_hash = lambda: "edited"
gpu_check.check("cuda", [di.TwinConfig(n_heads=2, batch_size=1)])
print("passed")
"""
    result = python("-c", program)
    assert shown in (result.stdout + result.stderr).splitlines()[-1]
    assert bool(result.returncode) == (fault != "none")


@pytest.mark.slow
def test_the_benchmark_shares_a_step_out_among_its_parts(emulate, capfd):
    emulate()
    assert child.call(bench_gpu.steps, "cuda", EVERY_SHAPE[5:6], seconds=60).keys() == {EVERY_SHAPE[5]}
    shares = [int(share) for share in re.findall(r"(\d+)%", capfd.readouterr().err)]
    assert len(shares) == 7 and sum(shares) == pytest.approx(100, abs=4)
