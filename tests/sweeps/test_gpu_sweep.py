"""Whole sweeps on emulated GPUs, and on a real one where there is one."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from cases import ON_GPU, checksums, environment, python, skip_without_kernel, wait_for
from emulator import logged

import dyckinterp as di
import train
from dyckinterp.files import lock
from dyckinterp.kernel import gpu
from dyckinterp.sweeps import child, placement
from dyckinterp.sweeps.backlog import backlog_of
from dyckinterp.sweeps.options import resolve
from dyckinterp.sweeps.placement import place
from dyckinterp.sweeps.sweep import Sweep
from dyckinterp.training.choice import Choice
from dyckinterp.twins import twin_file
from dyckinterp.twins.run_folder import RunFolder, recipe_of
from train.sweep import main

skip_without_kernel()
pytest.importorskip("cuda.bindings")
pytestmark = pytest.mark.slow

# Neither is whole batches, and a pass ends within the run. A smaller test set would bring 1,000 more strings to score.
DATA = di.make_data(train_size=100, test_size=26)
TWINS = ["L1-H1-wd0-i0-s0", "L1-H8-wd0.01-i1-s1", "L2-H2-wd0.001-i0-s1-lr0.001", "L3-H4-wd0.01-i2-s2"]
SWEEP = {"twins": TWINS, "examples": 130, "eval_every": 36, "snapshot_every": 60, "data": DATA}
QUIET = {"report": False, "quiet": True}


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    return train.run_sweep(**SWEEP, **QUIET, device="cpu", out=tmp_path_factory.mktemp("cpu")).folder


def digests(folder):
    """Of all that each twin's file and snapshot holds: weights, moments, history and predictions."""

    def digest(content):
        return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]["digest"]

    return {file.relative_to(folder): digest(file.read_bytes()) for file in Path(folder).rglob("*.safetensors")}


def flags(data_folder, *more, twins=TWINS):
    shared = "--examples 130 --eval-every 36 --snapshot-every 60 --no-report --out run --device cuda"
    return ["--twins", *twins, "--data", str(data_folder), *shlex.split(shared), *more]


def planned(**options):
    return place(backlog_of(Sweep.of(resolve({"out": "run", "data": DATA, "quiet": True} | options))))


@pytest.mark.parametrize("where", ["emulator", pytest.param("gpu", marks=ON_GPU)])
def test_a_gpus_files_are_the_cpus(emulate, on_cpu, where):
    if where == "emulator":
        emulate()
    train.run_sweep(**SWEEP, **QUIET, device="cuda", engine="native", out="run")
    assert len(digests(on_cpu)) == 12 and digests("run") == digests(on_cpu)
    if where == "emulator":
        processes = [pid for pid, _, _ in logged("context")]
        assert len(processes) == 2 and os.getpid() not in processes  # the check, and then the worker
        assert max(blocks for _, _, blocks in logged("launch")) == 2


@ON_GPU
def test_a_real_gpu_regrows_the_studys_twins(study):
    names = study.where(arch="transformer", init_seed=0, shuffle_seed=0).names
    regrown = train.regrow(names, device="cuda", engine="native", quiet=True)
    assert regrown.table["sha256"].tolist() == study[names].table["sha256"].tolist()
    pd.testing.assert_frame_equal(regrown.history[["ood_acc"]], study[names].history[["ood_acc"]], check_exact=True)


@pytest.mark.parametrize("where", ["emulator", pytest.param("gpu", marks=ON_GPU)])
def test_twins_at_different_steps_go_from_cpu_to_gpu_and_back(emulate, where):
    if where == "emulator":
        emulate()

    def relay(device, out):
        train.run_sweep(**SWEEP | {"twins": TWINS[1:3], "examples": 20}, **QUIET, device="cpu", out=out)
        train.run_sweep(**SWEEP | {"examples": 50}, **QUIET, device=device, out=out)
        train.run_sweep(**SWEEP, **QUIET, device="cpu", out=out)
        return digests(out)

    assert relay("cuda", "relay") == relay("cpu", "straight")


def test_several_gpus_share_the_twins_and_train_them_in_waves(emulate, on_cpu):
    emulate(gpus=2, bytes=23 * 10**6)  # for one twin of three layers, or two of one
    train.run_sweep(**SWEEP, **QUIET, device=["cuda:0", "cuda:1"], out="run")
    assert digests("run") == digests(on_cpu)
    assert [index for _, index, _ in logged("context")][:2] == [0, 1] and len(logged("context")) == 4
    assert {blocks for _, _, blocks in logged("launch")} == {1}


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_gpu_sweep_resumes_to_the_same_twins(emulate, on_cpu, number, status):
    emulate()
    arguments = flags(on_cpu, "--examples", "300", twins=TWINS[1:3])  # long enough to be stopped midway
    command = [sys.executable, "-m", "train.sweep", *arguments]
    sweep = subprocess.Popen(command, env=environment(), text=True, stderr=subprocess.PIPE, start_new_session=True)
    wait_for(RunFolder(Path("run")).twin_files)
    os.killpg(sweep.pid, number)
    assert "Traceback" not in sweep.communicate(timeout=60)[1] and sweep.returncode == status
    assert not di.load_population("run").table["finished"].all()
    assert main(arguments) == main([*arguments, "--device", "cpu", "--out", "straight"]) == 0
    assert len(digests("run")) == 12 and digests("run") == digests("straight")


def test_the_gpu_goes_on_while_the_disk_is_stuck_and_saves_on_a_timer(emulate):
    emulate()
    program = """
import threading, pathlib, dyckinterp as di
from dyckinterp.twins import twin_file
from dyckinterp.twins.run_folder import RunFolder, recipe_of
from dyckinterp.training import gpu_loop
from dyckinterp.training.choice import Choice
from dyckinterp.training.ledger import Ledger
from dyckinterp.training.schedule import Schedule

data, reached_end, save = di.make_data(train_size=100, test_size=4), threading.Event(), twin_file.save
def stuck(record, path):
    print(record.examples, reached_end.wait(60))
    save(record, path)
def tell(name, event, value):
    if value == 320:
        reached_end.set()
twin_file.save, gpu_loop.SAVE_SECONDS = stuck, 0
ledger = Ledger(RunFolder(pathlib.Path("run")), recipe_of(data), data, Schedule(320, 1000), tell)
gpu_loop.train(ledger, [di.TwinConfig(n_heads=2)], Choice("native", "cuda"))
"""
    examples, waits = zip(*map(str.split, python("-c", program).stdout.splitlines()), strict=True)
    assert 0 < int(examples[0]) < int(examples[-1]) == 320  # only the timer asks for a save before the end
    assert set(waits) == {"True"}  # the GPU reached the end while that save was stuck


def test_a_diverging_or_damaged_twin_fails_alone(emulate, on_cpu):
    emulate()
    wild, damaged = f"L1-H2-wd0-i0-s0-lr1{'0' * 30}", TWINS[1]
    RunFolder(Path("run")).prepare(recipe_of(DATA), DATA)
    twin_file.write_whole(RunFolder(Path("run")).twin_file(damaged), b"cut")
    with pytest.raises(train.SweepFailed) as caught:
        train.run_sweep(**SWEEP | {"twins": [wild, *TWINS[:2]]}, **QUIET, device="cuda", out="run")
    assert caught.value.failures.keys() == {wild, damaged} and "NaN" in caught.value.failures[wild]
    assert di.load_population("run", skip_damaged=True)[TWINS[0]].sha256 == checksums(on_cpu)[TWINS[0]]


def test_a_launch_that_fails_midway_loses_no_save(emulate, on_cpu, capsys):
    emulate(fails_after_file=RunFolder(Path("run")).twin_file(TWINS[0]))
    one_twin = ["--twins", TWINS[0], *flags(on_cpu)[5:], "--examples", "2000"]
    assert main(one_twin) == 1 and "CUDA_ERROR_LAUNCH_FAILED" in capsys.readouterr().err
    (twin,) = di.load_population("run")
    assert twin.examples == max(twin.snapshots) and not twin.finished
    assert main([*one_twin, "--device", "cpu"]) == main([*one_twin, "--device", "cpu", "--out", "straight"]) == 0
    assert digests("run") == digests("straight")


FAULTS = [
    ({"fault": "keeps denormals"}, "does not give the CPU kernel's bits"),
    ({"fault": "fails"}, "CUDA_ERROR_LAUNCH_FAILED"),
    ({"fault": "hangs"}, "did not answer within 3 s"),
    ({"fault": "crashes"}, "died with status -6"),
    ({"capability": 70}, "needs compute capability 7.5"),
    ({"capability": 999}, "does not know compute capability 99.9"),
    ({"version": 11080}, "runs only CUDA 11.8"),
    ({"gpus": 0}, "no such GPU"),
]


@pytest.mark.parametrize(("settings", "reason"), FAULTS, ids=lambda value: str(value)[:30])
def test_a_gpu_that_fails_its_check_trains_no_native_twin(emulate, monkeypatch, on_cpu, capsys, settings, reason):
    emulate(**settings)
    monkeypatch.setattr(placement, "CHECK_SECONDS", 3 if "3 s" in reason else 300)
    assert main(flags(on_cpu, "--engine", "native")) == 1
    error = capsys.readouterr().err
    assert reason in error and "--device cpu" in error and error.count("\n") == 1 and not Path("run").exists()

    call = child.call  # torch knows no emulated GPU, so it is not asked
    monkeypatch.setattr(child, "call", lambda f, *a, **k: f is placement._open_in_torch or call(f, *a, **k))
    placed = planned(twins=TWINS, device="cuda")
    assert {assignment.choice for assignment in placed.assignments} == {Choice("stacked", "cuda")}
    assert "slower stacked engine for 4 twins: cuda failed its check" in placed.notes[0] and reason in placed.notes[0]


def test_when_the_check_fails_and_torch_cannot_take_over_one_line_gives_both_causes(emulate, on_cpu, capsys):
    emulate(capability=70)
    assert main(flags(on_cpu)) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert "needs compute capability 7.5" in error and "the device cuda is not available here (" in error


def test_a_full_or_busy_gpu_is_a_clear_error(emulate, on_cpu, capsys):
    emulate(bytes=10**6)
    assert main(flags(on_cpu)) == 1 and "error: on cuda, the GPU's memory is full" in capsys.readouterr().err
    emulate()
    with lock(Path("gpu0"), wait=True):
        assert main(flags(on_cpu)) == 1 and "error: on cuda, the GPU is busy" in capsys.readouterr().err
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("settings", "devices", "said"),
    [
        ({"gpus": 2}, {"cuda:0", "cuda:1", "cpu"}, ""),
        ({"fault": "keeps denormals"}, {"cpu"}, "Not using cuda:0: the Emulated GPU does not give"),
        ({"gpus": 0}, {"cpu"}, ""),
    ],
)
def test_auto_takes_only_gpus_that_pass_their_check(emulate, monkeypatch, settings, devices, said):
    emulate(**settings)
    monkeypatch.setattr(gpu, "has_driver", lambda: True)  # this process began before the emulator was there
    placed = planned(twins=[*TWINS[:2], "lstm-L2-h128-wd0-i0-s0"], workers=1, examples=10**7)
    text = " ".join(placed.notes)
    assert placed.workers.keys() == devices and said in text and bool(said) == bool(text)


def test_a_dry_run_shows_what_auto_chose(emulate):
    emulate()
    shown = python("-m", "train.sweep", "--layers=1", "--examples", 10**8, "--workers=2", "--dry-run").stdout
    assert "4 to train on native (cuda:0)" in shown and "on this machine's CPU" in shown
    assert not Path("runs").exists()


@pytest.mark.parametrize("gpus", [1, 0])
def test_slurm_uses_the_cuda_kernel_if_it_is_given_a_gpu(emulate, on_cpu, gpus):
    pytest.importorskip("submitit")
    emulate()
    slurm = {"cluster": "local", "gpus": gpus, "wait": True}
    twins = train.run_sweep(**SWEEP | {"twins": TWINS[:2]}, **QUIET, slurm=slurm, out="run")
    assert checksums("run").items() <= checksums(on_cpu).items() and len(twins) == 2
    assert len(logged("context")) == 2 * gpus


@pytest.mark.parametrize("where", ["emulator", pytest.param("gpu", marks=ON_GPU)])
def test_adamw_and_forks_on_a_gpu_are_the_cpus(emulate, where):
    if where == "emulator":
        emulate()
    parent = "L1-H2-wd0.5-i0-s0-lr0.01-adamw"
    twins = [parent, f"{parent}_at16-s3-nested0.5", f"{parent}_at24-wd2-nudge0"]
    data = di.make_data(train_size=100, test_size=14)
    assert "agreed_test" in data.tests  # so that a third set is scored too
    for device in ("cpu", "cuda"):
        di.run_sweep(twins=twins, examples=48, data=data, **QUIET, device=device, engine="native", out=device)
    assert len(digests("cpu")) == 5 and digests("cuda") == digests("cpu")
