"""Whole sweeps, most of them with real worker processes."""

import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from cases import SMALL, checksums, environment, python, skip_without_kernel, wait_for

import dyckinterp as di
import train
from dyckinterp.files import lock
from dyckinterp.sweeps import cluster
from dyckinterp.sweeps.options import resolve
from dyckinterp.sweeps.sweep import Sweep
from dyckinterp.training import loop
from dyckinterp.training.choice import Choice, choose
from dyckinterp.training.ledger import Ledger
from dyckinterp.training.schedule import Schedule
from dyckinterp.twins import twin_file
from dyckinterp.twins.run_folder import RunFolder
from train.sweep import main

skip_without_kernel()

QUIET = {"report": False, "quiet": True}
LONG = {"layers": 1, "weight_decay": 0, "init_seeds": range(3), "examples": 48_000, "snapshot_every": 4_000}
LONG["data"] = SMALL  # each worker would take a second to read the default data
TINY = {"layers": 1, "weight_decay": 0, "d_model": 16, "shuffle_seeds": 0, "data": SMALL} | QUIET
NAME = "L1-H2-wd0-i0-s0-d16"


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    """A function that gives the LONG sweep's twins, trained to so many examples without a stop."""

    @cache
    def straight(examples):
        out = tmp_path_factory.mktemp("straight")
        return train.run_sweep(**LONG | {"examples": examples}, **QUIET, workers=1, out=out)

    return straight


@pytest.fixture
def uninterrupted(straight):
    return straight(LONG["examples"])


@pytest.fixture
def long_flags(trained_folder):
    """The LONG sweep as a command has it."""
    flags = "--layers 1 --weight-decay 0 --init-seeds 0 1 2 --examples 48000 --snapshot-every 4000"
    return [*shlex.split(flags), "--data", str(trained_folder), "--no-report", "--out", "run"]


def start(*flags):
    command = [sys.executable, "-m", "train.sweep", *flags]
    return subprocess.Popen(
        command, env=environment(), text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
    )


def has_saved():
    return bool(RunFolder(Path("run")).twin_files())


@pytest.mark.slow
def test_the_bits_ignore_workers_neighbours_and_the_evaluation_schedule(uninterrupted):
    other = train.run_sweep(
        **LONG | {"init_seeds": (1, 9), "snapshot_every": None}, eval_every=7_777, workers=2, **QUIET
    )
    assert other[0].sha256 == uninterrupted[1].sha256
    assert other[0].history["examples"].tolist()[:2] == [7_784, 15_560]


@pytest.mark.parametrize(
    ("number", "whole_group", "status"),
    [
        (signal.SIGINT, True, 130),
        (signal.SIGTERM, False, 143),
        (signal.SIGTERM, True, 143),
        (signal.SIGKILL, False, -9),
        (signal.SIGKILL, True, -9),
    ],
)
@pytest.mark.slow
def test_a_stopped_sweep_resumes_to_the_same_twins(straight, long_flags, number, whole_group, status):
    sweep = start(*long_flags, "--workers", "2", "--examples", "10000000")  # so many that the signal finds it training
    wait_for(has_saved)
    (os.killpg if whole_group else os.kill)(sweep.pid, number)
    error = sweep.communicate(timeout=60)[1]  # returns only when the workers, who share the pipe, are gone
    assert sweep.returncode == status and "Traceback" not in error
    stopped = di.load_population("run").table
    assert len(stopped) and not stopped["finished"].any()
    examples = int(stopped["examples"].max()) // 24_000 * 24_000 + 24_000  # past wherever it stopped
    resumed, uninterrupted = train.run_sweep(**LONG | {"examples": examples}, **QUIET, out="run"), straight(examples)
    pd.testing.assert_frame_equal(resumed.table, uninterrupted.table)
    pd.testing.assert_frame_equal(resumed.history, uninterrupted.history, check_exact=True)
    assert resumed[0].snapshots == uninterrupted[0].snapshots
    assert not list(Path("run").rglob("*.tmp"))


@pytest.mark.slow
def test_two_sweeps_on_one_folder_do_no_harm(uninterrupted, long_flags):
    sweeps = [start(*long_flags, "--workers", "1") for _ in range(2)]
    assert [(sweep.communicate(timeout=120)[1], sweep.returncode) for sweep in sweeps] == [("", 0)] * 2
    assert checksums("run") == checksums(uninterrupted.folder)


def test_a_twin_is_saved_on_a_timer_and_when_told_to_stop(monkeypatch):
    folder, config, seen = RunFolder(Path("run")), di.TwinConfig(n_heads=2), []

    def tell(name, event, examples):
        seen.append((examples, twin_file.read(folder.twin_file(name)).examples if folder.twin_files() else 0))

    ledger = Ledger(
        folder, twin_file.Recipe("own", ""), SMALL, Schedule(10**6, 5000), tell, lambda: len(seen) in (2, 3)
    )
    loop.train(ledger, [config], Choice("native"))
    assert [saved for _, saved in seen] == [0, 0, seen[-1][0]]
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    seen.clear()
    loop.train(ledger, [config], Choice("native"))
    assert len(seen) == 3 and all(reached == saved for reached, saved in seen)


@pytest.mark.usefixtures("without_workers")
def test_more_seeds_and_examples_extend_a_folder(folder):
    before = checksums(folder)
    extended = train.run_sweep(**TINY, init_seeds=(0, 5), examples=1600, out=folder)
    fresh = train.run_sweep(**TINY, init_seeds=(0, 5), examples=1600, out="fresh")
    assert [extended[name].sha256 for name in fresh.names] == fresh.table["sha256"].tolist()
    assert len(extended) == 5 and extended["L1-H2-wd0-i1-s0-d16"].sha256 == before["L1-H2-wd0-i1-s0-d16"]
    short = train.run_sweep(**TINY, init_seeds=0, examples=400, out="short")
    assert di.load(folder / "twins" / f"{NAME}.safetensors", at=400).W_Q.equal(short[NAME].model.W_Q)


def test_another_recipe_is_refused_by_its_difference(folder):
    with pytest.raises(ValueError, match=r"own data.*asks for --lengths paper"):
        train.run_sweep(lengths="paper", out=folder)


def test_a_damaged_or_diverging_twin_fails_alone(folder):
    (folder / "twins" / f"{NAME}.safetensors").write_bytes(b"cut")
    wild, healthy = f"{NAME}-lr1{'0' * 30}", "L1-H2-wd0-i7-s0-d16"
    with pytest.raises(train.SweepFailed) as caught:
        train.run_sweep(twins=[NAME, wild, healthy], examples=80, data=SMALL, out=folder, **QUIET)
    assert set(caught.value.failures) == {NAME, wild}
    assert "damaged" in caught.value.failures[NAME] and "NaN" in caught.value.failures[wild]
    assert (folder / "twins" / f"{NAME}.safetensors").read_bytes() == b"cut"
    assert di.load_population(folder, skip_damaged=True)[healthy].finished


@pytest.mark.slow
def test_a_disk_that_fills_fails_the_twin_and_loses_nothing(uninterrupted, long_flags):
    before = checksums(shutil.copytree(uninterrupted.folder, "run"))
    flags = [*long_flags, "--examples", "48008"]
    result = python(
        "-m", "train.sweep", *flags, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))
    )
    assert result.returncode == 1 and "3 twins failed" in result.stderr and "Traceback" not in result.stderr
    assert checksums("run") == before


@pytest.mark.parametrize("slurm", [False, {"cluster": "local", "shards": 2}], ids=["here", "on Slurm"])
def test_a_sweep_too_large_for_the_disk_is_refused(monkeypatch, slurm):
    if slurm:
        pytest.importorskip("submitit")
    monkeypatch.setattr("dyckinterp.sweeps.cost.disk_free", lambda path: 1000)
    with pytest.raises(OSError, match="too full"):
        train.run_sweep(out="run", slurm=slurm)
    assert not Path("run").exists()


@pytest.mark.usefixtures("without_workers")
def test_other_shapes_go_to_torch_engines_with_a_line_saying_so(capsys):
    options = {
        "arch": ("transformer", "lstm"),
        "hidden": 8,
        "d_model": 24,
        "init_seeds": 0,
        "examples": 40,
        "workers": 1,  # each would import torch
        "quiet": False,
    }
    table = train.run_sweep(**TINY | options).table
    assert table["engine"].tolist() == ["stacked", "hooked"]
    assert (
        "slower stacked engine for 1 twin: the kernel needs a width that is a multiple of 16" in capsys.readouterr().out
    )


@pytest.mark.parametrize(
    ("hidden", "engine", "device", "taken", "reason"),
    [
        (16, "native", "cpu", "native", None),
        (8, "native", "cpu", "hooked", "the kernel needs a hidden size that is a multiple of 16"),
        (16, "stacked", "cpu", "stacked", None),
        (16, "auto", "cuda", "hooked", "the CUDA kernel trains only transformers"),
    ],
)
def test_an_lstms_engine(hidden, engine, device, taken, reason):
    choice, why = choose(di.TwinConfig("lstm", hidden=hidden), engine, device, None)
    assert (choice.engine, choice.device, why) == (taken, device, reason)


@pytest.mark.parametrize(
    ("flags", "warning"),
    [("--d-model 24", "Using the slower stacked engine"), ("--stack-size 4", "--stack-size has no")],
)
@pytest.mark.usefixtures("without_workers")
def test_a_quiet_sweep_still_warns(flags, warning, capsys):
    assert (
        main(shlex.split(f"--layers 1 --weight-decay 0 --init-seeds 0 --examples 8 --no-report --quiet {flags}")) == 0
    )
    shown = capsys.readouterr()
    assert shown.out == "" and shown.err.startswith(f"warning: {warning}")


@pytest.mark.usefixtures("without_workers")
def test_own_data_from_a_file_or_from_python_gives_the_same_twin():
    data = replace(SMALL, ood_test=di.Dataset(["(" * 39, "()" * 20]))
    rows = [
        (s, label, split)
        for split in ("train", "id_test", "ood_test")
        for s, label in zip(getattr(data, split).strings, getattr(data, split).labels, strict=True)
    ]
    pd.DataFrame(rows, columns=["string", "label", "split"]).to_csv("mine.csv", sep=";")
    twins = [
        train.run_sweep(**TINY | {"data": given}, examples=80, out=out)[0]
        for given, out in (("mine.csv", "a"), (data, "b"))
    ]
    assert twins[0].row == twins[1].row and di.load_population("a").data == data
    assert len(twins[0].predictions["rule_test"]) == 1000


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_a_later_train_py_does_no_harm():
    Path("script.py").write_text(
        "import train\nopen('train.py', 'w').write('raise SystemExit(9)')\n"
        "import dyckinterp as di\ndata = di.make_data(train_size=8, test_size=4)\n"
        "print(len(train.run_sweep(examples=8, data=data, quiet=True, report=False)))"
    )
    assert python("script.py").stdout == "8\n"


@pytest.mark.usefixtures("without_workers")
def test_shards_copied_into_one_folder_form_one_population(trained_folder):
    for index in range(3):
        train.run_sweep(**TINY | {"layers": (1, 2)}, examples=800, shard=f"{index}/3", out=f"part{index}")
        assert 0 < len(checksums(f"part{index}")) < 4
        shutil.copytree(f"part{index}", "all", dirs_exist_ok=True)
    assert checksums("all") == checksums(trained_folder)


@pytest.mark.slow
def test_three_submitted_shards_survive_a_kill_and_a_preemption(uninterrupted):
    pytest.importorskip("submitit")
    sweep = Sweep.of(resolve({**LONG, "out": "run"}))
    configs, folder = sweep.configs, sweep.folder
    slurm = cluster.Slurm(shards=3, cpus=1, cluster="local")
    # A lock of ours keeps each job waiting, half trained, until its signal has come.
    train.run_sweep(**LONG | {"examples": 12_000}, **QUIET, out="run")
    with lock(folder.lock_file(configs[0].name), wait=True), lock(folder.lock_file(configs[1].name), wait=True):
        jobs = cluster.start(sweep, slurm)
        for job, number in zip(jobs, (signal.SIGKILL, signal.SIGUSR2), strict=False):
            wait_for(lambda job=job: "another sweep" in (job.stdout() or ""))
            os.kill(int(job.stdout().split("process ")[1].split()[0]), number)
        wait_for(lambda: "Requeued" in jobs[1].stdout())
    assert [job.result() for job in jobs[1:]] == [{}, {}]
    assert di.load_population("run").table["examples"].tolist() == [12_000, 48_000, 48_000]
    train.run_sweep(**LONG, **QUIET, out="run", slurm={"shards": 3, "cpus": 1, "cluster": "local", "wait": True})
    assert checksums("run") == checksums(uninterrupted.folder)


@pytest.mark.slow
def test_an_unshipped_twin_regrows_to_its_checksum_and_then_loads(study, capsys):
    name = study.where(n_layers=1, shipped=False).names[0]
    with pytest.raises(FileNotFoundError, match=f"python -m train.sweep --twins {name}"):
        di.load(name)
    assert train.regrow(name)[name].sha256 == study[name].sha256
    assert "matches the study" in capsys.readouterr().out
    assert di.accuracy(di.load(name), study.data.ood_test) == study[name].ood_acc

    file = RunFolder(Path("runs/regrown")).twin_file(name)
    record = twin_file.read(file)
    record.weights["ln_final.b"] += 1
    twin_file.save(record, file)
    assert main(["--twins", name, "--no-report"]) == 1 and "DIFFERS" in capsys.readouterr().err


def test_slurm_jobs_pass_their_cores_on_to_srun(monkeypatch):
    submitit, settings = pytest.importorskip("submitit"), {}
    monkeypatch.setattr(submitit.AutoExecutor, "update_parameters", lambda _, **given: settings.update(given))
    monkeypatch.setattr(submitit.AutoExecutor, "submit_array", lambda *_: [])
    cluster.start(Sweep.of(resolve({**LONG, "out": "run"})), cluster.Slurm(cpus=6, cluster="local"))
    assert "export SRUN_CPUS_PER_TASK=6" in settings["local_setup"]


@pytest.mark.slow
def test_a_stack_larger_than_the_limit_on_open_files_trains():
    program = """
import resource, dyckinterp as di
resource.setrlimit(resource.RLIMIT_NOFILE, (130, 130))
grid = dict(layers=1, heads=2, d_model=8, weight_decay=0, init_seeds=range(140), examples=8)
how = dict(data=di.make_data(train_size=8, test_size=4), engine="stacked", stack_size=140, workers=1, out="run")
print(len(di.run_sweep(**grid, **how, report=False, quiet=True)))
"""
    assert python("-c", program).stdout == "140\n"
