"""Data that would give a wrong score or label is refused, and an old folder that holds some is scored without it."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from cases import ROOT, SMALL, is_nested

import dyckinterp as di

RULES = {
    "FIRST": lambda s: s[0] == "a",
    "LAST": lambda s: s[-1] == "a",
    "NEARLY-FIRST": lambda s: (s[0] == "a") != s.startswith("abbbbbb"),
}


def ends(rules):
    return di.Task("ends", "ab", 14, rules, lambda random: "".join(random.choice(["a", "b"], 14)))


def following(rule, data):
    return {name: np.array(list(map(rule, test.strings)), float) for name, test in data.tests.items()}


@pytest.mark.parametrize("split", ["id_test", "ood_test"])
def test_splits_refuse_a_test_string_in_train(split):
    with pytest.raises(ValueError, match=rf"2 of the 60 {split} strings also occur in train.*isin"):
        replace(SMALL, train=SMALL.train + getattr(SMALL, split)[:2])


@pytest.fixture
def leaky():
    """Format 3 let twins be tested on training strings. The last 20 of these 30 ID strings are such."""
    return di.load_population(shutil.copytree(ROOT / "tests" / "formats" / "3" / "leaky-run", "run"))


def test_an_old_folder_is_scored_on_its_unseen_strings(leaky):
    (twin,), unseen = leaky, di.make_data(train_size=40, test_size=10).id_test
    flattered = di.accuracy(twin.model, unseen + leaky.data.train[:20])
    assert leaky.data.id_test == unseen and leaky.predictions("id_test").shape == (1, 10)
    assert twin.id_acc == di.accuracy(twin.model, unseen) < flattered
    assert twin.history["id_acc"].tolist() == pytest.approx([np.nan, np.nan, twin.id_acc], nan_ok=True)
    assert twin.history["ood_acc"].notna().all()
    assert twin.name in di.write_report(leaky).read_text(encoding="utf-8")


def test_an_old_folders_analyses_on_leaked_strings_are_made_again(leaky):
    with pytest.raises(LookupError, match="analy"):
        leaky.analysis("head_effects")
    assert di.analyze(leaky, workers=1).analysis("head_effects")["id_intact"].tolist() == [leaky[0].id_acc] * 2


def test_an_old_folder_with_leaks_is_replayed_but_not_trained_on(leaky):
    options = {"twins": leaky.names, "quiet": True, "report": False}
    with pytest.raises(ValueError, match="also occur in train"):
        di.run_sweep(**options, data="run", out="run", examples=2408)
    with pytest.raises(ValueError, match="also occur in train"):
        di.fork(leaky[0], 800, shuffle_seeds=1, out="forks", quiet=True)
    (again,) = di.run_sweep(**options, data=leaky.data, out="clean", examples=1608)
    assert di.predict(leaky[0].load(at=1608), "(())") == di.predict(again.model, "(())")


def test_the_ood_set_tells_apart_two_rules_that_seldom_differ():
    for seed in range(3):
        data = di.make_data(task=ends(RULES), train_size=20, test_size=12, seed=seed)
        assert [data.rule(following(rule, data)) for rule in RULES.values()] == list(RULES)
        assert not data.teaching.isin(data.ood_test).any()


def test_two_rules_that_never_differ_are_refused_by_name():
    task = ends(RULES | {"NEARLY-FIRST": RULES["FIRST"]})
    with pytest.raises(ValueError, match="'FIRST' and 'NEARLY-FIRST' differ on no string"):
        di.make_data(task=task, train_size=20, test_size=10)
    own = di.Splits(*(di.Dataset(strings, task=task) for strings in (["aa", "bb"], ["aba", "bab"], ["ab", "ba"])))
    with pytest.raises(ValueError, match="'FIRST' and 'NEARLY-FIRST' differ on no OOD string"):
        di.run_sweep(data=own)
    assert own.rule(following(RULES["FIRST"], own)) is None  # as in an old folder, where it was MIXED
    assert own.rule(following(RULES["LAST"], own)) == "LAST"


def test_no_label_comes_from_strings_that_were_trained_on():
    data = replace(SMALL, train=SMALL.train + di.make_data().ood_test, ood_test=di.Dataset("(((((((((((((("))
    assert data.rule(following(is_nested, data)) is None
    with pytest.raises(ValueError, match="outside the training set"):
        di.read_splits(data)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_rule_that_changed_on_one_training_string_is_refused(is_mixed):
    rules = {name: RULES[name] for name in ("FIRST", "LAST")}
    data = di.make_data(task=ends(rules), train_size=40, test_size=10)
    data = di.mix(data, ["aaaa"], share=0.1) if is_mixed else data
    di.run_sweep(data=data, layers=1, weight_decay=0, init_seeds=0, examples=8, out="run", quiet=True, report=False)
    odd_one = data.train.strings[7]
    changed = ends(rules | {"LAST": lambda s: rules["LAST"](s) != (s == odd_one)})
    with pytest.raises(ValueError, match=f"'LAST' gave another answer on '{odd_one}'"):
        di.run_sweep(data="run", task=changed, examples=16, out="run")
    with pytest.raises(ValueError, match="gave another answer"):
        di.load_population("run", task=changed)


def test_first_symbol_has_one_meaning(study):
    agreement = di.stats.agreement(study[["L1-H2-wd0-i0-s2"]], split="id_test")
    assert agreement["FIRST-SYMBOL"].tolist() == [1.0]
    assert di.rules.RULES["FIRST-SYMBOL"](["((", "()", ")("]).tolist() == [False, True, False]


@pytest.mark.parametrize("rules", [di.tasks["brackets"].rules, di.rules.RULES])
def test_the_brackets_rules_and_draw_make_a_task_of_ones_own(rules):
    data = di.make_data(task=di.Task("mine", "()", 40, rules, di.tasks["brackets"].draw), train_size=200, test_size=40)
    assert data.train.labels.tolist() == list(map(is_nested, data.train.strings))
    assert di.rules.equal_count(data.ood_test.strings).all() and not di.rules.nested(data.ood_test.strings).any()
    assert [data.rule(following(rule, data)) for rule in di.tasks["brackets"].rules.values()] == list(rules)


def test_the_general_criterion_is_stricter_than_the_papers(study):
    """The docs quote these counts."""
    nested, brackets = study.where(rule="NESTED"), di.tasks["brackets"]
    mine = di.Task("mine", "()", 40, brackets.rules)
    data = di.Splits(
        *(di.Dataset(each.strings, task=mine) for each in (study.data.train[:2], *study.data.tests.values()))
    )
    labels = [data.rule(twin.predictions) for twin in nested]
    assert (len(labels), labels.count("MIXED")) == (71, 44)
