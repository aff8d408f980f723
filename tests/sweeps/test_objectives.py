"""Sweeps on words and under both objectives, and the presets of tasks."""

import numpy as np
import pytest
from cases import kernel_fault

import dyckinterp as di
from dyckinterp.steering.retraining import Retraining
from dyckinterp.sweeps import cost, grid
from dyckinterp.sweeps.backlog import backlog_of
from dyckinterp.sweeps.options import resolve
from dyckinterp.sweeps.placement import place
from dyckinterp.sweeps.sweep import Sweep

pytestmark = pytest.mark.usefixtures("without_workers")
needs_kernel = pytest.mark.skipif(bool(kernel_fault()), reason="needs the kernel")

DATA = di.make_data(task="questions", train_size=400, test_size=60)
BOTH = ["answer", "next-token"]
TINY = {"data": DATA, "layers": 1, "heads": 2, "d_model": 16, "eval_every": 80, "quiet": True, "report": False}


def names(**options):
    return [config.name for config in grid.twins_of(resolve(options))]


def test_readout_varies_only_among_lstms_that_learn_from_answers():
    def endings(**options):
        found = names(arch="lstm", layers=1, weight_decay=0, init_seeds=0, **options)
        return {name.removeprefix("lstm-L1-h128-wd0-i0-s0") for name in found}

    assert endings(objective="next-token") == {"-end-nexttoken"}
    assert endings(objective=BOTH) == endings(objective=BOTH, readout="last") == {"", "-end-nexttoken"}
    assert endings(objective=BOTH, readout=["last", "end"]) == {"", "-end", "-end-nexttoken"}
    with pytest.raises(ValueError, match="read at END"):
        endings(objective="next-token", readout="last")


def test_a_tasks_preset_replaces_the_quick_one_and_flags_override_it():
    stems = [f"questions_L2-H4-wd0-i{seed}-s{seed}-lr0.001-clip1" for seed in range(4)]
    expected = [stem + ending for stem in stems for ending in ("", "-nexttoken")]
    assert names(task="questions") == names(data=DATA) == expected
    assert resolve({"task": "questions"}).examples == 300_000
    assert names(task="questions", init_seeds=0, clip=None, objective="answer") == ["questions_L2-H4-wd0-i0-s0-lr0.001"]
    assert names(task="agreement") == [f"agreement_{name}" for name in names(weight_decay=0)]


def test_a_tasks_preset_leaves_other_presets_named_twins_and_forks_alone():
    assert names(task="questions", preset="paper") == [f"questions_{name}" for name in names(preset="paper")]
    name = "questions_L1-H2-wd0-i0-s0"
    for options in ({"twins": name}, {"fork": name, "at": 8}, {"init_from": "model.safetensors"}):
        resolved = resolve({"task": "questions", **options})
        assert resolved.axes == resolve(options).axes
        assert resolved.examples == (300_000 if "twins" in options else 1_000_000)  # no name spells its length


def test_a_preset_adds_no_twins_to_a_folder_that_was_begun_without_it(tmp_path):
    data = di.make_data(task="agreement", train_size=100, test_size=20)
    options = TINY | {"data": data, "examples": 8, "out": tmp_path}
    di.run_sweep(**options, weight_decay=0.001, init_seeds=0)  # as far as the quick preset's grid had got
    with pytest.raises(ValueError, match=r"folder's twins, add --weight-decay 0 0\.001\."):
        di.run_sweep(**options)
    assert len(di.run_sweep(**options, weight_decay=[0, 0.001])) == len(di.run_sweep(**options)) == 4
    assert names(data=tmp_path) == names(task="agreement")


def test_twins_of_two_objectives_never_share_a_stack(tmp_path):
    sweep = Sweep.of(resolve(TINY | {"engine": "stacked", "workers": 1, "out": tmp_path}))
    stacks = [[config.objective for config in each.configs] for each in place(backlog_of(sweep)).assignments]
    assert stacks == [["next-token"] * 4, ["answer"] * 4]


def test_the_forecast_times_each_objective_and_knows_the_disk_that_words_take(tmp_path, monkeypatch):
    options = TINY | {"init_seeds": 0, "examples": 80, "workers": 1, "out": tmp_path / "run"}
    backlog = backlog_of(Sweep.of(resolve(options)))
    seconds = {"answer": 1 / 80, "next-token": 30.5 / 80}
    monkeypatch.setattr(cost, "_seconds_per_example", lambda configs, *_: seconds[configs[0].objective])
    assert cost.forecast(backlog).startswith("about 31 seconds")
    expected = cost.disk_needed(backlog)
    di.run_sweep(**options)
    taken = sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())
    assert expected == pytest.approx(taken, rel=0.25)


@needs_kernel
@pytest.mark.parametrize("objective", BOTH)
def test_replay_and_forks_give_the_same_twin_and_teaching_takes_whole_outputs(objective, tmp_path):
    options = TINY | {"objective": objective, "init_seeds": 0}
    (short,) = di.run_sweep(**options, examples=120, out=tmp_path / "short")
    (parent,) = di.run_sweep(**options, examples=240, out=tmp_path / "run")
    assert parent.id_acc == di.accuracy(parent.model, DATA.id_test)
    replayed = di.load(tmp_path / "run" / "twins" / f"{parent.name}.safetensors", at=120)
    assert np.array_equal(di.predict(replayed, DATA.ood_test), di.predict(short.model, DATA.ood_test))

    same, taught = di.fork(parent, 120, teach="FIRST", shares=[0, 1], out=tmp_path / "forks", quiet=True)
    assert same.sha256 == parent.sha256 != taught.sha256
    lessons = taught.seen(120, 240)
    assert lessons.labels.tolist() == [DATA.task.rules["FIRST"](sentence) for sentence in lessons.strings]
    assert not (lessons.answers == lessons.answers_of("MAIN")).any()


def test_a_saved_transformer_goes_on_under_another_objective_but_an_lstm_cannot(tmp_path):
    options = TINY | {"arch": ["transformer", "lstm"], "hidden": 16, "objective": "answer", "init_seeds": 0}
    transformer, lstm = di.run_sweep(**options, examples=8, out=tmp_path / "run")
    onward = {"objective": "next-token", "data": DATA, "examples": 8, "quiet": True, "report": False}
    (twin,) = di.run_sweep(init_from=transformer.model, **onward, out=tmp_path / "on")
    assert twin.config.objective == "next-token" and transformer.sha256.startswith(twin.config.start)
    with pytest.raises(ValueError, match="fits only its own objective"):
        di.run_sweep(init_from=lstm.model, **onward, out=tmp_path / "on")


@needs_kernel
@pytest.mark.parametrize("objective", BOTH)
def test_a_flip_names_a_sentence_with_its_output_and_its_loss_on_the_answer(objective, tmp_path):
    (twin,) = di.run_sweep(**TINY, objective=objective, init_seeds=0, lr=0.01, examples=1024, out=tmp_path)
    flip = di.flips(twin, threshold=0.01, progress=False).iloc[0]
    example = twin.seen(flip["example"])
    assert [flip["string"], flip["label"]] == [example.strings[0], example.labels[0]]
    then = di.load(tmp_path / "twins" / f"{twin.name}.safetensors", at=flip["example"] // 8 * 8)
    assert flip["loss"] == pytest.approx(-np.log(di.predict(then, example)[0, example.answers[0]]), rel=1e-4)


def test_data_effects_and_steer_work_on_words_with_one_setting_of_the_preset(tmp_path):
    (setting,) = Retraining.of("steer", "short", {"data": DATA, "out": tmp_path}).settings
    assert setting.name == "questions_L2-H4-wd0-i0-s0-lr0.001-clip1"
    options = TINY | {"examples": 80, "eval_every": 16, "objective": "next-token", "out": tmp_path}
    effects = di.data_effects("centre-embedded", init_seeds=[0, 1], **options)
    assert effects["rule"].tolist() == list(DATA.task.labels)
    steering = di.steer("MAIN", "centre-embedded", budget=2, fresh=1, **options)
    seen = steering.twins.where(mix=steering.mix)[0].seen(0, 80)
    assert seen.isin(steering.data.train).all()
    assert seen.labels.tolist() == [DATA.task.rules["MAIN"](sentence) for sentence in seen.strings]
