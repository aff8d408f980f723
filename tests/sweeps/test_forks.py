"""Forks, and the replays that reach them."""

import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import SMALL, checksums, environment, skip_without_kernel, wait_for

import dyckinterp as di
from dyckinterp.sweeps import fork_points
from dyckinterp.training import replay
from dyckinterp.training.choice import Choice
from dyckinterp.training.examples import Examples
from dyckinterp.training.first_state import new_record
from dyckinterp.twins import twin_file
from dyckinterp.twins.run_folder import RunFolder, recipe_of
from dyckinterp.twins.weights import checksum, initial_weights
from train.sweep import main

skip_without_kernel()
pytestmark = pytest.mark.usefixtures("without_workers")
NAME = "L1-H2-wd0-i0-s0-d16"
QUIET = {"quiet": True, "report": False}
LIKE_THE_FOLDER = {"data": SMALL, "examples": 800, "eval_every": 200, **QUIET}


@pytest.fixture
def parent(folder):
    return di.load_population(folder)[NAME]


def weights_of(model):
    return {name: each.detach().numpy() for name, each in model.named_parameters() if name != "unembed.b_U"}


def test_a_fork_with_nothing_changed_is_its_parent(folder):
    parents = di.load_population(folder).where(init_seed=0)
    family = di.fork(parents, at=[0, 8, 200, 408, 800], quiet=True)
    assert len(family) == 10 and family.table["finished"].all()
    for twin in family:
        assert twin.sha256 == parents[twin.parent].sha256 and twin.name == f"{twin.parent}_at{twin.forked_at}"
        pd.testing.assert_frame_equal(twin.history, parents[twin.parent].history)


@pytest.mark.parametrize("change", [{"shuffle_seeds": 7}, {"weight_decay": 0.01}, {"lr": 0.003}])
def test_a_fork_at_0_is_the_twin_of_that_condition(parent, change):
    plain = {"layers": 1, "d_model": 16, "init_seeds": 0, "weight_decay": 0} | change
    (expected,) = di.run_sweep(**plain, **LIKE_THE_FOLDER, out="plain")
    assert di.fork(parent, at=0, **change, quiet=True)[0].sha256 == expected.sha256 != parent.sha256


def test_a_fork_reads_the_new_order_from_its_fork_point(parent):

    def order(seed):
        return np.concatenate([np.random.RandomState([seed, n]).permutation(400) for n in range(2)])

    engine = Choice("native").start([new_record(parent.config, None)], SMALL.train)
    engine.advance(np.concatenate([order(0)[:240], order(5)[240:]]).reshape(1, -1, 8))
    (fork,) = di.fork(parent, at=240, shuffle_seeds=5, quiet=True)
    assert fork.sha256 == checksum(engine.states()[0][0])
    pd.testing.assert_frame_equal(fork.history[:1], parent.history[:1])


def test_changes_form_a_grid_whose_shared_past_is_trained_once(parent, folder, monkeypatch):
    steps, enter = [], replay.enter_losses
    monkeypatch.setattr(
        replay, "enter_losses", lambda record, losses: steps.append(len(losses)) or enter(record, losses)
    )
    grid = {"at": [200, 400], "shuffle_seeds": [1, 2], "weight_decay": [0, 0.1], "out": folder, "quiet": True}
    family = di.fork(NAME, **grid)
    assert len(family) == len(set(family.table["sha256"])) == 8 and sum(steps) == 50
    assert len(di.load_population(folder)) == 12 and len(di.fork(NAME, **grid | {"shuffle_seeds": 3})) == 4
    assert sum(steps) == 50
    assert len(family.map(di.head_effects, workers=1)) == 16


@pytest.mark.slow
def test_a_fork_of_a_fork_regrows_from_its_name_alone(parent):
    (child,) = di.fork(parent, at=200, shuffle_seeds=3, teach="NESTED", shares=0.2, nudges=1, quiet=True)
    (grandchild,) = di.fork(child, at=416, lr=0.001, nudges=2, out="elsewhere", quiet=True)
    assert grandchild.name == f"{NAME}_at200-s3-nested0.2-nudge1_at416-lr0.001-nudge2"
    (regrown,) = di.run_sweep(twins=grandchild.name, **LIKE_THE_FOLDER, out="regrown")
    assert regrown.sha256 == grandchild.sha256
    pd.testing.assert_frame_equal(regrown.history, grandchild.history)
    assert checksum(weights_of(grandchild.load(at=104))) == checksum(weights_of(parent.load(at=104)))
    with pytest.raises(ValueError, match=f"To fork at 96, fork {NAME}."):
        di.fork(child, at=96)


def test_a_nudge_moves_one_weight_by_one_unit_in_the_last_place(parent):
    before, moved = weights_of(parent.model), set()
    for fork in di.fork(parent, at=800, nudges=range(3), quiet=True):
        after = weights_of(fork.model)
        steps = np.concatenate([(after[name].view("i4") - before[name].view("i4")).ravel() for name in before])
        assert sorted(steps[steps != 0]) == [1]
        moved.add(steps.argmax())
    assert len(moved) == 3


@pytest.mark.parametrize(("rule", "says"), [("NESTED", 0), ("EQUAL-COUNT", 1), ("FIRST-SYMBOL", 0.5)])
def test_taught_examples_replace_a_share_of_the_ordinary_ones(rule, says):
    plain = di.TwinConfig(n_heads=2)
    taught = plain.fork(0, teach=rule, taught_share=0.1)
    examples = Examples(SMALL, recipe_of(SMALL), RunFolder(Path()), [taught])

    def rows_of(config, start=60_000, stop=160_000):
        return examples.stream(config).batches(start // 8, stop // 8).ravel()

    ordinary, rows = rows_of(plain), rows_of(taught)
    replaced = examples.strings[rows[rows != ordinary]]
    assert len(replaced) == pytest.approx(10_000, abs=300) and replaced.labels.mean() == pytest.approx(says, abs=0.06)
    assert di.rules.equal_count(replaced).all() and not di.rules.nested(replaced).any()
    assert not replaced.isin(SMALL.ood_test + di.make_data().ood_test).any()
    assert np.array_equal(rows_of(taught, 65_000, 66_000), rows[5000:6000])
    assert not np.array_equal(rows_of(taught.fork(0, shuffle_seed=1)) >= 400, rows >= 400)


@pytest.mark.filterwarnings("ignore:Leaving the native")
@pytest.mark.parametrize("engine", ["stacked", "hooked"])
@pytest.mark.slow
def test_forks_train_on_the_torch_engines_too(parent, engine):
    grid = {"at": [720, 760], "teach": "EQUAL-COUNT", "shares": 0.5, "lr": 0.003, "quiet": True}
    native, other = di.fork(parent, **grid), di.fork(parent, **grid, engine=engine, workers=1, out="torch")
    assert other.table["engine"].tolist() == [f"native+{engine}"] * 2
    assert other.predictions().to_numpy() == pytest.approx(native.predictions().to_numpy(), abs=1e-3)
    assert native.predictions().to_numpy()[0] != pytest.approx(parent.predictions["ood_test"], abs=0.02)


@pytest.mark.slow
def test_forks_train_on_slurm(parent):
    pytest.importorskip("submitit")
    grid = {"at": [200, 400], "shuffle_seeds": 1, "quiet": True}
    there = di.fork(parent, **grid, out="slurm", slurm={"shards": 2, "cpus": 1, "cluster": "local", "wait": True})
    assert checksums(there.folder) == checksums(di.fork(parent, **grid).folder)


@pytest.mark.slow
def test_a_fork_that_is_killed_and_resumed_equals_one_that_was_not(folder):
    flags = [
        "--fork",
        str(folder / "twins" / f"{NAME}.safetensors"),
        "--at",
        "400",
        "--teach",
        "NESTED",
        "--shares",
        "0.1",
    ]
    flags += ["--examples", "200000", "--eval-every", "5000", "--snapshot-every", "10000", "--no-report", "--quiet"]
    sweep = subprocess.Popen([sys.executable, "-m", "train.sweep", *flags], env=environment(), start_new_session=True)
    wait_for(lambda: list(Path("runs/forks/twins").glob("L1*")))
    os.killpg(sweep.pid, signal.SIGKILL)
    sweep.wait()
    assert di.load_population("runs/forks")[0].examples < 200_000
    assert main(flags) == main([*flags, "--out", "whole"]) == 0
    assert checksums("runs/forks") == checksums("whole")


def test_a_twin_of_the_study_is_replayed_and_held_to_its_shipped_history(study):
    name = "L1-H2-wd0-i3-s1"
    (fork,) = di.fork(name, at=12_000, examples=20_000, quiet=True)
    pd.testing.assert_frame_equal(fork.history, study[name].history[:4])
    assert di.accuracy(di.load(name, at=15_000), study.data.ood_test) == study[name].history["ood_acc"][2]


def test_a_twin_loads_at_any_step(parent, folder):
    (shorter,) = di.run_sweep(twins=NAME, **LIKE_THE_FOLDER | {"examples": 248}, out="shorter")
    for model in (parent.load(at=248), di.load(folder / "twins" / f"{NAME}.safetensors", at=248)):
        assert checksum(weights_of(model)) == shorter.sha256 and model.cfg.model_name == f"{NAME} at 248 examples"
    assert checksum(weights_of(parent.load(at=0))) == checksum(initial_weights(parent.config))
    for at, message in ((250, "nearest are 248 and 256"), (808, "ends at 800"), (-8, "whole number")):
        with pytest.raises(ValueError, match=message):
            parent.load(at=at)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": 808}, "ends at 800 examples"),
        ({"at": [400, 404]}, "nearest are 400 and 408"),
        ({"at": 400, "examples": 200}, "Raise --examples"),
        ({"at": 400, "teach": "NESTED"}, "go together"),
        ({"at": 400, "teach": "nested", "shares": 0.1}, "NESTED, EQUAL-COUNT"),
        ({"at": 400, "teach": "NESTED", "shares": 5}, "from 0 to 1"),
        ({"at": 400, "layers": 2}, "already decides --layers"),
        ({"at": 400, "lengths": "paper"}, "its parent's data"),
        ({"at": None}, "needs --at"),
    ],
)
def test_a_bad_fork_is_refused_before_any_work(parent, options, message):
    with pytest.raises(ValueError, match=message):
        di.fork(parent, **options)
    assert not Path("runs").exists()


def test_an_unknown_parent_is_not_made_up():
    with pytest.raises(FileNotFoundError, match="not in the study"):
        di.fork(NAME, at=8)


def test_a_twin_from_a_torch_engine_is_forked_only_from_its_stored_state(parent):
    (twin,) = di.run_sweep(twins=NAME, **LIKE_THE_FOLDER | {"examples": 80}, engine="stacked", out="torch")
    for refused in (lambda: di.fork(twin, at=40), lambda: twin.load(at=40)):
        with pytest.raises(LookupError, match=f"{NAME} cannot be replayed to 40 .* native engine"):
            refused()
    assert di.fork(twin, at=80, quiet=True)[0].sha256 == twin.sha256
    (longer,) = di.fork(twin, at=80, examples=160, quiet=True)
    assert longer.engine == "stacked+native"
    with pytest.raises(ValueError, match=f"another twin named {NAME}"):  # its forks are in that folder now
        di.fork(parent, at=80, quiet=True)


@pytest.mark.parametrize("at", [8, 200, 792])
def test_another_twin_is_never_passed_off_as_the_parent(folder, at):
    file = RunFolder(folder).twin_file(NAME)
    impostor = twin_file.read(RunFolder(folder).twin_file("L1-H2-wd0-i1-s0-d16"))
    twin_file.save(replace(impostor, config=di.TwinConfig.from_name(NAME)), file)
    shutil.rmtree(folder / "snapshots")
    for refused in (lambda: di.fork(file, at=at, quiet=True), lambda: di.load(file, at=at)):
        with pytest.raises(ValueError, match="departs from its history"):
            refused()
    assert not list(Path().glob("runs/forks/*/**/*.safetensors"))


@pytest.mark.slow
def test_the_history_keeps_each_evaluations_rule_and_the_table_how_settled_it_is():
    name, data = "L1-H2-wd0-i0-s2", di.make_data()
    (twin,) = di.run_sweep(twins=name, examples=125_000, eval_every=5_000, snapshot_every=5_000, out="run", **QUIET)
    labels = []
    for at in twin.history["examples"]:
        model = twin.load(at=at)
        labels.append(di.rules.label(di.accuracy(model, data), data.ood_test, di.predict(model, data.ood_test) > 0.5))
    assert twin.history["rule"].tolist() == labels and len(set(labels)) > 2
    assert twin.settled == labels[-5:].count(twin.rule) / 5


def test_a_report_shows_forks_and_keeps_them_out_of_the_grids_statistics(folder):
    before = di.stats.rule_shares(di.load_population(folder))
    family = di.fork(NAME, at=[200, 400], shuffle_seeds=[1, 2], out=folder, quiet=True)
    with pytest.warns(UserWarning, match="forks are left out"):
        after = di.stats.rule_shares(di.load_population(folder))
    assert after["count"].tolist() == before["count"].tolist() and (after["n_left_out"] == 4).all()
    for page in (di.write_report(folder), di.write_report(family)):
        assert "4 forks of 1 parent" in page.read_text() and family.names[0] in page.read_text()
    assert "0 of 4 finished twins" in (folder / "report.html").read_text()


def test_a_fork_knows_its_parents_label_only_where_that_is_comparable(parent):
    family = di.fork(parent, at=400, shuffle_seeds=1, weight_decay=[0, 0.1], quiet=True)
    assert [twin.parent_rule for twin in family] == [parent.rule, None]
    assert di.fork(parent, at=400, shuffle_seeds=2, examples=600, quiet=True)[0].parent_rule is None


def test_a_fork_has_its_parents_whole_length_however_the_parent_is_given(parent, folder):
    (from_snapshot,) = di.fork(folder / "snapshots" / NAME / "400.safetensors", at=400, quiet=True)
    (from_name,) = di.fork(f"{NAME}_at200", at=600, out=folder, quiet=True)
    assert from_snapshot.sha256 == from_name.sha256 == parent.sha256


def test_a_fork_is_evaluated_as_its_parent_was_when_batches_do_not_divide_the_interval():
    (twin,) = di.run_sweep(twins=f"{NAME}-b32", **LIKE_THE_FOLDER | {"eval_every": 100}, out="run")
    pd.testing.assert_frame_equal(di.fork(twin, at=32, quiet=True)[0].history, twin.history)


def test_twins_of_one_name_are_never_taken_for_each_other(parent, folder):
    file = RunFolder(shutil.copytree(folder, Path("other"))).twin_file(NAME)
    record = twin_file.read(file)
    record.weights["ln_final.b"] += 1e-6
    twin_file.save(record, file)
    with pytest.raises(ValueError, match="two different parents have one name"):
        di.fork([parent, file], at=800)
    di.fork(parent, at=800, examples=808, quiet=True)
    for out in ("runs/forks", folder):  # the one holds the first twin's fork, and the other that twin itself
        with pytest.raises(ValueError, match="another twin named"):
            di.fork(file, at=800, examples=808, out=out, quiet=True)
    with pytest.raises(ValueError, match="would not be the twin that the fork leaves"):
        di.run_sweep(twins=[NAME, f"{NAME}_at80"], engine="stacked", **LIKE_THE_FOLDER, out="torch")


def test_forks_of_a_parent_that_was_extended_since_are_as_in_a_fresh_folder(parent, folder):
    grid = {"at": [400, 800], "shuffle_seeds": [1, 2], "quiet": True}
    di.fork(parent, **grid)
    longer = di.run_sweep(twins=NAME, **LIKE_THE_FOLDER | {"examples": 1000}, out=folder)[NAME]
    grid["shuffle_seeds"] = [1, 2, 3]  # the new forks begin from the states that were stored before
    again, fresh = di.fork(longer, **grid), di.fork(longer, **grid, out="fresh")
    assert again.table["parent_rule"].tolist() == [longer.rule] * 6
    pd.testing.assert_frame_equal(again.table, fresh.table)


@pytest.mark.parametrize(("first", "second"), [(800, 0), (0, 800), (800, 400)])
def test_two_parents_of_one_name_are_kept_apart_at_any_points(parent, folder, first, second):
    file = RunFolder(shutil.copytree(folder, Path("other"))).twin_file(NAME)
    record = twin_file.read(file)
    record.weights["ln_final.b"] += 1e-6
    twin_file.save(record, file)
    di.fork(parent, at=first, quiet=True)
    shutil.rmtree("runs/forks/parents")  # the forks alone must tell
    with pytest.raises(ValueError, match=f"another twin named {NAME}"):
        di.fork(file, at=second, quiet=True)


def test_a_replay_resumes_and_never_deletes_what_another_command_forks_from(parent, monkeypatch):
    out, offered, steps, enter = RunFolder(Path("runs/forks")), set(), [], replay.enter_losses

    def step(record, losses):
        offered.update(out.states(NAME))  # another command would take any of these for its fork point
        if record.examples == 400 and 400 not in steps:
            steps.append(400)
            raise OSError("stopped")
        steps.append(record.examples)
        enter(record, losses)

    monkeypatch.setattr(fork_points, "SAVE_SECONDS", 0)
    monkeypatch.setattr(replay, "enter_losses", step)
    with pytest.raises(OSError, match="stopped"):
        di.fork(parent, at=600, quiet=True)
    assert di.fork(parent, at=600, quiet=True)[0].sha256 == parent.sha256 and steps == [0, 200, 400, 400]
    assert offered <= set(out.states(NAME)) and len(list(Path("runs/forks/parents", NAME).iterdir())) == 1
