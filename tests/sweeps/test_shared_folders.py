"""Folders that hold more than one sweep's work, or the user's own files."""

import warnings
from functools import partial
from pathlib import Path

import pytest
from cases import SMALL, checksums

import dyckinterp as di
import train
from dyckinterp.sweeps import summary
from dyckinterp.training import first_state, ledger, loop
from dyckinterp.training.choice import Choice
from dyckinterp.training.schedule import Schedule
from dyckinterp.twins import twin_file
from dyckinterp.twins.run_folder import RunFolder, recipe_of

pytestmark = pytest.mark.usefixtures("without_workers")
NAME = "L1-H2-wd0-i0-s0-d16"
AGAIN = {"twins": NAME, "examples": 800, "report": False, "quiet": True}


def test_a_users_own_data_file_is_never_overwritten():
    mine = Path("data/strings.json")
    mine.parent.mkdir()
    mine.write_text(content := "string,label,split\n(),1,train\n((,0,id_test\n)(,0,ood_test\n")
    with pytest.raises(ValueError, match=r"strings\.json.*another --out"):
        train.run_sweep(**AGAIN, data=mine, out=".")
    assert mine.read_text() == content


def test_changed_data_is_restored_and_the_change_is_kept(folder):
    (folder / "data/strings.json").write_text("mine")
    with pytest.warns(UserWarning, match="restored"):
        assert train.run_sweep(**AGAIN, data=SMALL, out=folder).data == SMALL
    assert [file.read_text() for file in folder.glob("data/strings-changed-*")] == ["mine"]


@pytest.mark.parametrize("command", [di.run_sweep, partial(di.data_effects, "short")], ids=["sweep", "effects"])
def test_a_folder_whose_twins_share_one_order_is_not_filled_with_others(folder, command):
    before = checksums(folder)
    options = {"layers": 1, "weight_decay": 0, "d_model": 16, "init_seeds": [0, 1], "examples": 800, "data": SMALL}
    options |= {"out": folder, "report": False, "quiet": True}
    with pytest.raises(ValueError, match=r"has L1-H2-wd0-i1-s0-d16, .* add --shuffle-seeds 0"):
        command(**options)
    assert checksums(folder) == before
    command(**options, shuffle_seeds=0)
    assert set(di.load_population(folder).table["shuffle_seed"]) == {0}


@pytest.mark.parametrize("how", [{}, {"dry_run": True}, {"slurm": "cluster=local"}], ids=str)
def test_longer_twins_are_not_passed_off_as_shorter_ones(folder, how):
    with pytest.raises(ValueError, match=r"already seen 800 examples.* of 792 .* another --out"):
        di.run_sweep(**AGAIN | {"examples": 792}, **how, data=SMALL, out=folder)


def test_regrow_and_fork_refuse_longer_twins_too_but_a_batch_may_be_rounded_up(folder):
    assert di.regrow(NAME, examples=793, data=SMALL, out=folder, quiet=True)[0].examples == 800
    with pytest.raises(ValueError, match="already seen 800 examples"):
        di.regrow(NAME, examples=400, data=SMALL, out=folder)
    di.fork(NAME, at=800, examples=816, out=folder, quiet=True)
    with pytest.raises(ValueError, match="already seen 816 examples"):
        di.fork(NAME, at=800, out=folder)


def test_the_twins_of_one_engine_are_not_passed_off_as_anothers(folder):
    assert di.run_sweep(**AGAIN, data=SMALL, out=folder, engine="native")[NAME].engine == "native"
    with pytest.raises(ValueError, match="the hooked engine trained none of them"):
        di.run_sweep(**AGAIN, data=SMALL, out=folder, engine="hooked")


@pytest.mark.parametrize("interval", ["eval_every", "snapshot_every"])
def test_a_sweep_says_if_it_is_too_late_for_its_evaluations_or_snapshots(folder, interval):
    with warnings.catch_warnings(action="error"):
        di.run_sweep(**AGAIN, **{interval: 400}, data=SMALL, out=folder)
    with pytest.warns(UserWarning, match="Already past some of these snapshots or evaluations: 1 twin"):
        di.run_sweep(**AGAIN, **{interval: 100}, data=SMALL, out=folder)


def test_a_folder_can_give_a_sweep_its_data(folder):
    assert train.run_sweep(**AGAIN, data=folder, out=folder).data == SMALL


def test_without_locks_a_sweep_does_not_save_over_a_later_step(folder, monkeypatch):
    before, events = checksums(folder), []
    monkeypatch.setattr(ledger, "resume", lambda folder, config, recipe: first_state.new_record(config, recipe))
    schedule = Schedule(80, 80)
    books = ledger.Ledger(RunFolder(folder), recipe_of(SMALL), SMALL, schedule, lambda *told: events.append(told[1]))
    loop.train(books, [di.TwinConfig.from_name(NAME)], Choice("stacked"))
    assert events[-1] == "busy" and checksums(folder) == before


def test_the_snapshots_of_an_earlier_run_are_refused(folder):
    RunFolder(folder).twin_file(NAME).unlink()
    again = train.run_sweep(**AGAIN, data=SMALL, out=folder, engine="stacked")
    with pytest.raises(twin_file.TwinFileError, match="not a snapshot of this"):
        again[NAME].load(at=400)


def test_a_damaged_twin_does_not_decide_a_folder_without_a_recipe(folder):
    (folder / "recipe.json").unlink()
    RunFolder(folder).twin_files()[0].write_bytes(b"cut short")
    assert len(di.load_population(folder, skip_damaged=True)) == 3


def test_the_closing_table_keeps_recipes_apart(trained_folder):
    table = di.load_population(trained_folder).table.assign(rule="MIXED")
    assert len(summary.rule_table(table).splitlines()) == 3
    assert len(summary.rule_table(table.assign(lr=[0.1, 0.2] * 2)).splitlines()) == 5


def test_the_closing_table_leaves_unconverged_twins_out_of_the_ood_mean(trained_folder):
    table = di.load_population(trained_folder).table.assign(
        rule=["MIXED", *["UNCONVERGED"] * 3], id_acc=[1, 0.5, 0.5, 0.5], ood_acc=[0.25, 1, 1, 1]
    )
    _, half, none, note = summary.rule_table(table).splitlines()
    assert (half.split()[-2:], none.split()[-2:]) == (["0.750", "0.250"], ["0.500", "-"])
    assert "converged" in note
