"""`data_effects` and `steer`, on twins too small to learn. A notebook steers real ones."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from cases import SMALL, checksums, skip_without_kernel

import dyckinterp as di
from dyckinterp.steering import mix_search
from dyckinterp.steering import steer as steering
from dyckinterp.sweeps import run
from dyckinterp.training.schedule import Schedule
from train import data_effects, steer

skip_without_kernel()
pytestmark = pytest.mark.usefixtures("without_workers")
TINY = {"d_model": 16, "examples": 160, "eval_every": 40, "data": SMALL, "quiet": True, "workers": 1}
STUDY = Schedule(1_000_000, eval_every=5_000)
MANY_DIGITS = dict.fromkeys(["lr", "eps", "init_scale", "beta2"], 1e-20)  # a name has room for one kind, not two
MINE = {"=mine": ["((((", "))))"]}


def never_trains(monkeypatch):
    monkeypatch.setattr(run, "train", lambda sweep: pytest.fail("it trained again"))


def test_effects_come_from_the_twins_of_each_mix_and_resume(monkeypatch):
    kinds = MINE | {"open": lambda s: s[-1] == "("}
    effects = di.data_effects(kinds, 0.25, **TINY, init_seeds=[0, 1])
    pop = di.load_population("runs/mixes")
    assert len(pop) == 6 and list(effects["kind"].unique()) == list(kinds) and set(effects["n"]) == {2}
    pd.testing.assert_frame_equal(
        effects.drop(columns=["kind", "strings"]).sort_values(["mix", "rule"], ignore_index=True),
        di.stats.mix_effects(pop).sort_values(["mix", "rule"], ignore_index=True),
    )
    twin = pop.where(mix=effects["mix"][0])[0]
    assert sum(map(twin.seen(0, 160).strings.count, MINE["=mine"])) > 8
    assert "\n'=mine," in Path("runs/mixes/effects.csv").read_text()
    assert di.fork(twin, at=80, quiet=True)[0].sha256 == twin.sha256  # in a folder that lacked the kind

    (file,) = Path("runs/mixes/kinds").glob("mine-*.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"strings": ["((", "))"]}))
    with pytest.raises(ValueError, match="is missing or damaged"):
        twin.seen(0)
    never_trains(monkeypatch)
    pd.testing.assert_frame_equal(di.data_effects(kinds, 0.25, **TINY, init_seeds=[0, 1]), effects)
    assert len(twin.seen(0)) == 1


def test_a_task_of_ones_own_needs_no_code_in_the_workers():
    rules = {"FIRST": lambda s: s[0] == "a", "LAST": lambda s: s[-1] == "a"}
    task = di.Task("ends", "ab", 12, rules, lambda random: random.choice(["a", "b"], 12), {"aa": lambda s: "aaa" in s})
    data = di.make_data(task=task, train_size=100, test_size=20)
    effects = di.data_effects(
        ["aa", "lopsided"], **TINY | {"data": data}, init_seeds=0, slurm="cluster=local wait=true"
    )
    assert effects["rule"].tolist() == [*task.labels] * 2 and len(di.load_population("runs/mixes/ends")) == 3


def test_the_search_finds_a_planted_mixture_within_its_budget_and_reports_on_fresh_seeds(monkeypatch):
    merits = {"0.5 short": 0.3, "0.5 deep": 0.2, "0.5 long": 0.1, "0.4 deep + 0.4 short": 0.9}
    monkeypatch.setattr(mix_search, "score", lambda twin, *_: merits.get(twin.mix, 0))
    arguments = {"kinds": ["far-off", "long", "deep", "short"], "budget": 9, "fresh": 2} | TINY
    found = di.steer("NESTED", **arguments)
    assert found.kinds == {"deep": 0.4, "short": 0.4}
    assert not found.search.query("round > 1")["mix"].str.contains("long").any()  # it is in the worse half
    table = di.load_population("runs/mixes").table
    searched = table[~table["name"].isin(found.twins.names)]
    assert 6 < searched["examples"].sum() / 160 == found.spent <= 9
    assert found.twins.table["init_seed"].tolist() == [1000, 1001] * 2 and searched["init_seed"].max() < 1000

    plain = {"layers": 1, "weight_decay": 0, "init_seeds": 1000, "shuffle_seeds": 1000, "report": False, "out": "plain"}
    (twin,) = di.run_sweep(**TINY | plain | {"data": found.data})
    assert twin.sha256 == found.twins.where(mix=found.mix)[0].sha256
    assert not found.succeeded and "FAILED" in repr(found) and "0 of 2" in repr(found)
    assert "FAILED" not in repr(replace(found, goal=0))

    before = checksums("runs/mixes")
    never_trains(monkeypatch)
    pd.testing.assert_frame_equal(di.steer("NESTED", **arguments).search, found.search)
    assert checksums("runs/mixes") == before


def test_longer_twins_give_effects_from_their_history_but_are_never_steers_fresh_ones(monkeypatch):
    seeds = {"init_seeds": [0, 1000]}
    di.data_effects("short", **TINY, **seeds)
    shorter = TINY | {"examples": 80}
    fresh_folder = di.data_effects("short", **shorter, **seeds, out="fresh")
    never_trains(monkeypatch)
    pd.testing.assert_frame_equal(di.data_effects("short", **shorter, **seeds), fresh_folder)
    with pytest.raises(ValueError, match=r"i1000-s1000-d16 in .* has already seen 160 examples"):
        di.steer("NESTED", "long", budget=3, fresh=1, **shorter)


def test_rules_whose_names_differ_in_no_plain_letter_have_a_table_each():
    rules = {"最初": lambda s: s[0] == "a", "最後": lambda s: s[-1] == "a"}
    task = di.Task("ends", "ab", 12, rules, lambda random: random.choice(["a", "b"], 12))
    options = TINY | {"data": di.make_data(task=task, train_size=100, test_size=20), "examples": 8}
    for rule in rules:
        di.steer(rule, "lopsided", budget=3, fresh=1, **options)
    assert len(list(Path("runs/mixes/ends").glob("steering-*.csv"))) == 2
    alike = di.Task("alike", "ab", 12, dict.fromkeys(["A B", "a-b", "C"], rules["最初"]), task.draw)
    names = [steering._file_name(rule, alike) for rule in alike.rules]
    assert names == ["steering-a-b_0.csv", "steering-a-b_1.csv", "steering-c.csv"]


def test_a_score_is_from_the_evaluations_that_were_asked_for(study):
    twin = study["L1-H2-wd0-i0-s2"]
    late = twin.history.set_index("examples").loc[range(410_000, 500_001, 10_000)]
    nearness = (1 - abs(late["ood_acc"] - 0.546)) * (2 * late["id_acc"] - 1)
    expected = ((late["rule"] == "FIRST-SYMBOL").mean() + nearness.mean()) / 2
    assert mix_search.score(twin, "FIRST-SYMBOL", study.data, Schedule(500_000, 10_000)) == pytest.approx(expected)
    with pytest.raises(ValueError, match="not evaluated every 1,000 examples"):
        mix_search.score(twin, "FIRST-SYMBOL", study.data, Schedule(500_000, 1_000))


def test_a_twin_scores_highest_for_its_own_rule_and_nothing_at_chance(study):
    rules = list(study.task.rules)
    for name in ("L1-H2-wd0-i0-s2", "L1-H2-wd0.01-i0-s0", "L2-H4-wd0.001-i0-s0"):
        scores = {rule: mix_search.score(study[name], rule, study.data, STUDY) for rule in rules}
        assert max(scores, key=scores.get) == study[name].rule and max(scores.values()) > 0.5
    at_chance = study.where(rule="UNCONVERGED")[0]
    assert at_chance.ood_acc == 1 and mix_search.score(at_chance, "NESTED", study.data, STUDY) < 0.01


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rule": "NESTD"}, "Did you mean 'NESTED'"),
        ({"rule": "MIXED"}, "the rule 'MIXED' does not exist"),
        ({"kinds": {"odd": lambda s: len(s) % 2 == 1}}, "matches no string"),
        ({"kinds": None, "budget": 2}, "Give at least 7"),
        ({"layers": [1, 2]}, "one setting at a time"),
        ({"first_fresh_seed": 3}, "not fresh"),
        ({"mix": "0.5short"}, "Drop --mix"),
        ({"fresh": 0}, "fresh must be"),
        ({"kinds": {"a" * 24: ["(("], "b" * 24: ["))"]}} | MANY_DIGITS, "shorter names for your kinds"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        di.steer(**{"rule": "NESTED", "kinds": "short"} | TINY | arguments)
    assert not any(tmp_path.iterdir())


def test_the_commands(folder, capsys):
    flags = ["--d-model", "16", "--examples", "16", "--data", str(folder), "--kinds", "short", "--workers", "1"]
    assert steer.main(["NESTED", *flags, "--dry-run"]) == 0
    assert "Expect about" in capsys.readouterr().out and not Path("runs").exists()
    assert steer.main(["NESTED", *flags, "--budget", "3", "--fresh", "1"]) == 0
    assert "FAILED to reach its goal of 90%" in capsys.readouterr().out
    assert data_effects.main([*flags, "--share", "0.1", "--init-seeds", "0"]) == 0
    assert "UNCONVERGED" in capsys.readouterr().out.rpartition("change")[2]
    assert data_effects.main([*flags, "--share", "2"]) == 1
