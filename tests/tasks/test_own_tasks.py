"""A user's own task: what is refused, what a folder keeps of it, and how its names are shown."""

import dataclasses
import itertools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from cases import ROOT, python, skip_without_kernel
from hypothesis import given, settings
from hypothesis import strategies as st

import dyckinterp as di
from dyckinterp.kernel import gpu

skip_without_kernel()
pytestmark = pytest.mark.filterwarnings("ignore:drawing the task")

SOURCE = """
import dyckinterp as di
task = di.Task(
    "Ends <b>&", "a=", 8, {"<i>FIRST": lambda s: s[0] == "a", "=LAST": lambda s: s[-1] == "a"},
    lambda random: "".join(random.choice(["a", "="], 8)),
)
"""
TINY = {"layers": 1, "weight_decay": 0, "d_model": 16, "workers": 1, "quiet": True, "report": False}
FIRST, LAST = (lambda s: s[0] == "a"), (lambda s: s[-1] == "a")


def ends(**changes):
    def draw(random):
        return "".join(random.choice(["a", "b"], 8))

    usual = {"name": "ends", "symbols": "ab", "max_length": 8, "rules": {"FIRST": FIRST, "LAST": LAST}, "draw": draw}
    return di.Task(**usual | changes)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The task's file, and a folder of two converged twins that the command trained from it."""
    root = tmp_path_factory.mktemp("own")
    (root / "mine.py").write_text(SOURCE)
    flags = "--task mine.py --layers 1 --weight-decay 0 --d-model 16 --lr 0.01 --examples 4000 --eval-every 500"
    done = python("-m", "train.sweep", *flags.split(), "--no-report", cwd=root)
    assert done.returncode == 0 and "<i>FIRST" in done.stdout, done.stderr
    return root / "mine.py", root / "runs" / "ends-b"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rules": {"A": FIRST, "B": FIRST}}, "never differ"),
        ({"rules": {"A": FIRST, "B": lambda s: not FIRST(s)}}, "never agree"),
        ({"rules": {"A": FIRST, "B": lambda s: True}}, "always say True"),
        ({"rules": {"A": FIRST, "B": lambda s: s[9] == "a"}}, "'B' fails on '[ab]+' .IndexError"),
        ({"rules": {"A": FIRST, "B": lambda s: s.count("a")}}, "'B' gives . on '[ab]+', and not True or False"),
        ({"rules": {"A": FIRST, "MIXED": LAST}}, "cannot be called 'MIXED'"),
        ({"rules": {"A": FIRST}}, "two or more rules"),
        ({"draw": None}, "needs a `draw`"),
        ({"draw": lambda random: "abc"}, "gave 'abc', which holds 'c'"),
        ({"draw": lambda random: "a" * 9}, "has 9 symbols; the limit is 8"),
        ({"draw": lambda random: 1 / 0}, "fails .ZeroDivisionError"),
        ({"symbols": "aba"}, "given twice"),
        ({"symbols": ["a b", "c"]}, "holds a space"),
        ({"symbols": {"a", "b"}}, "order fixes their tokens"),
        ({"symbols": map(str, range(10**12))}, "limit is 200"),
        ({"max_length": 127}, "from 1 to 126"),
        ({"name": "two\nlines"}, "a line of text"),
    ],
)
def test_a_bad_task_is_refused_before_anything_is_written(changes, message):
    with pytest.raises(ValueError, match=message):
        di.run_sweep(task=ends(**changes), **TINY)
    assert not list(Path().iterdir())


def test_a_small_task_gives_what_it_has_unless_a_size_was_asked_for():
    with pytest.warns(UserWarning, match="116 to train on, 12 in its ID test and 128 in its OOD test"):
        data = di.make_data(task=ends())
    assert len({*data.train.strings, *data.id_test.strings, *data.ood_test.strings}) == 2**8
    with pytest.raises(ValueError, match="Ask for fewer"):
        di.make_data(task=ends(), train_size=200)


@given(st.lists(st.lists(st.integers(0, 2), max_size=5), min_size=1, max_size=4), st.booleans())
@settings(max_examples=25, derandomize=True)
def test_strings_survive_being_tokens(rows, in_words):
    symbols = ["é,", "END.", "'s"] if in_words else '😀"['
    strings = [(" " if in_words else "").join(symbols[index] for index in row) for row in rows]
    data = di.Dataset(strings, task=di.Task("any", symbols, 5))
    assert data.strings == strings
    assert [row[1 : 1 + len(own)] for row, own in zip((data.tokens - 3).tolist(), rows, strict=True)] == rows


def test_a_folder_is_analysed_and_reported_on_without_the_code(run):
    twins = di.analyze(run[1], workers=1)
    assert not twins.task.has_code and twins.table["id_acc"].min() == 1 and len(twins.analysis("head_effects")) == 4
    assert di.probe(twins[0].model, folds=2)["target"].tolist() == ["<i>FIRST", "=LAST"]
    page = di.write_report(twins, "page.html", export="csv").read_text()
    own = page[: page.index('<script id="figures"')]
    assert "Ends &lt;b&gt;&amp;" in own and "&lt;i&gt;FIRST" in own and "<i>FIRST" not in own
    assert not re.search("NESTED|EQUAL-COUNT|bracket |published", own)
    figures = json.loads(re.search(r'<script id="figures"[^>]*>(.*?)</script>', page)[1])
    assert "<i>FIRST" not in json.dumps(figures)
    cells = pd.read_csv("page-files/rules.csv")["rule"]
    assert cells.str.contains("LAST").any() and not cells.str.startswith("=").any()


def test_what_needs_the_rules_asks_for_the_task(run):
    file, folder = run
    bare, whole = di.load_population(folder), di.load_population(folder, task=file)
    for call in (lambda: di.verify(bare[0].model), lambda: di.analyze(bare, also="circuits")):
        with pytest.raises(ValueError, match="Give the task again"):
            call()
    assert di.predict(bare[0].model, "aa=").shape == (1,)
    assert whole.map(di.verify, workers=2)["strings"].sum() == 2 * 510
    by_path = di.load(folder / "twins" / f"{whole.names[0]}.safetensors", task=file)
    assert di.verify(by_path).counterexamples == di.verify(whole[0].model).counterexamples


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("s[-1]", "s[-2]", "another task named"),
        ('"="], 8', '"="], 7', "`draw` has changed"),
        ("=LAST", "Z", "one task"),
    ],
)
def test_a_folder_refuses_another_task_of_the_same_name(run, old, new, message):
    Path("other.py").write_text(SOURCE.replace(old, new))
    with pytest.raises(ValueError, match="task's rules or `draw` have changed"):
        di.run_sweep(task="other.py", out=run[1], **TINY)
    if "draw" not in message:
        with pytest.raises(ValueError, match=message):
            di.load(next((run[1] / "twins").iterdir()), task="other.py")


def test_a_copy_of_a_shipped_task_does_not_get_its_twins():
    mine = di.Task("first-or-most", "ab", 31, {"MAJORITY": LAST, "FIRST": FIRST})
    with pytest.raises(ValueError, match="give the path of its file"):
        di.load("first-or-most_L1-H2-wd0-i0-s0", at=0, task=mine)


def test_each_task_file_gets_its_own_neighbours():
    for letter in "ab":
        Path(letter).mkdir()
        Path(letter, "grammar.py").write_text(f"RULES = dict(FIRST=lambda s: s[0] == {letter!r})")
        Path(letter, "t.py").write_text(
            "import grammar, dyckinterp\ntask = dyckinterp.Task('t', 'ab', 2, grammar.RULES)"
        )
    assert [di.Dataset("ab", task=f"{letter}/t.py").labels[0] for letter in "ab"] == [True, False]


def test_a_dataset_keeps_its_labels_whether_or_not_they_were_read():
    other_code = ends(rules={"FIRST": LAST, "LAST": LAST})
    assert di.Dataset(di.Dataset("ab", task=ends()), task=other_code).labels.tolist() == [True]
    with pytest.raises(ValueError, match="one task throughout"):
        di.Dataset(di.Dataset("ab", task=ends()), task=ends(name="other"))


def test_forks_go_to_their_own_tasks_folder_and_keep_its_code():
    class Mine(di.Task):
        pass

    task = Mine("ends", "ab", 8, ends().rules, ends().draw)
    (parent,) = di.run_sweep(task=task, **TINY, init_seeds=0, examples=16)
    forks = di.fork(parent, 8, shuffle_seeds=1, quiet=True, workers=1)
    assert forks.folder == Path("runs/forks/ends").absolute() and forks[0].model.task is task


def test_an_lstms_logits_can_be_saved_and_its_letters_may_spell_a_mark():
    model = di.HookedLSTM(di.TwinConfig("lstm", hidden=4, task=di.Task("letters", "ENDPA", 6)))
    torch.save(model("PENDA"), "logits.pt")
    assert di.logit_diff(torch.load("logits.pt"), "PENDA") == di.logit_diff(model("PENDA"), "PENDA", model)
    assert model.tokenizer.encode("PENDA") == [0, 6, 3, 4, 5, 7, 2]


def test_drawn_data_is_restored_if_it_is_damaged_and_refused_if_one_rare_draw_changes():
    def seldom_shorter(random):
        string = ends().draw(random)
        return string[1:] if next(calls) == 5000 else string

    calls, task = itertools.count(), ends()
    first = di.run_sweep(task=task, **TINY, examples=16)
    with pytest.raises(ValueError, match="`draw` have changed"):
        di.run_sweep(task=ends(draw=seldom_shorter), **TINY, examples=16)
    Path("runs/ends/data/strings.json").write_text("{")
    with pytest.raises(ValueError, match="to restore it"):
        di.load_population("runs/ends")
    with pytest.warns(UserWarning, match="is restored"):
        assert di.run_sweep(task=task, **TINY, examples=16).data == first.data


def test_a_stored_folder_of_format_3_opens_and_trains_on():
    kept = ROOT / "tests" / "formats" / "3"
    expected = json.loads((kept / "task-expected.json").read_text())
    twins = di.load_population(shutil.copytree(kept / "task-run", "run"))
    assert twins.task == ends() and twins.table["rule"].tolist() == expected["rule"]
    assert di.predict(twins[0].model, "abab")[0] == pytest.approx(expected["abab"], abs=1e-6)
    again = di.run_sweep(data=di.make_data(task=ends(), train_size=40, test_size=10), **TINY, init_seeds=0, examples=80)
    assert again.data == twins.data and again[0].sha256 == twins[0].sha256
    assert (
        di.run_sweep(twins=twins.names, data="run", out="run", examples=88, quiet=True, report=False)[1].teach == "LAST"
    )


@pytest.mark.slow
def test_slurm_needs_none_of_the_users_code():
    pytest.importorskip("submitit")
    here = di.run_sweep(task=ends(), **TINY, examples=16, out="here")
    there = di.run_sweep(task=ends(), **TINY, examples=16, out="there", slurm="cluster=local wait=true cpus=1")
    assert there.table["sha256"].tolist() == here.table["sha256"].tolist()


def test_one_tasks_things_are_refused_in_anothers_place(run, study):
    twins = di.load_population(run[1])
    model, brackets = twins[0].model, study["L1-H2-wd0-i0-s0"].model
    calls = [
        lambda: di.predict(model, study.data.id_test),
        lambda: model(di.Dataset("()")),
        lambda: di.head_effects(brackets, twins.data),
        lambda: di.patch(model, di.nesting_pairs()),
        lambda: di.interpolate(model, brackets),
        lambda: dataclasses.replace(twins.data, ood_test=study.data.ood_test),
        lambda: di.load_population(run[1], task="agreement"),
        lambda: di.stats.means(pd.concat([twins.table, study.table])),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"one task throughout|several tasks"):
            call()
    for function in (di.localize, di.head_scores, di.id_features, lambda _: di.count_pairs(twins.data)):
        with pytest.raises(ValueError, match=r"task 'brackets' alone.* Use "):
            function(model)
    with pytest.raises(ValueError, match="bracket task alone"):
        di.stats.replication(twins.table)
    with pytest.raises(ValueError, match="its name is not enough"):
        di.load(twins.names[0])
    assert "two symbols" in gpu.unsupported(di.TwinConfig(n_heads=2, task="first-or-most"))


def test_a_task_without_rules_trains_on_short_strings_and_is_tested_on_long_ones():
    """The two files are laid out as FLaRe's are, where a blank line is the empty string."""
    task, numbers = di.Task("parity", "01", 6), [bin(number)[3:] for number in range(1, 128)]
    Path("main.tok").write_text("".join(f"{' '.join(each)}\r\n" for each in numbers), "utf-8-sig")
    Path("labels.txt").write_text("".join(f"{each.count('1') % 2}\n" for each in numbers))
    strings = di.read_strings("main.tok", labels="labels.txt", task=task)
    assert strings.strings == numbers and strings.labels.tolist() == [each.count("1") % 2 == 1 for each in numbers]
    data = di.split_by_length(strings, 5)
    assert sorted(data.train.strings + data.id_test.strings) == sorted(numbers[:63])
    assert sorted(data.ood_test.strings) == numbers[63:]

    twins = di.run_sweep(data=data, **TINY | {"report": True, "quiet": False}, examples=16, eval_every=8)
    assert twins.table["rule"].isna().all() and twins[0].ood_acc == di.accuracy(twins[0].model, data.ood_test)
    assert "has no rules" in Path("runs/parity/report.html").read_text()
    with pytest.raises(ValueError, match="no rules"):
        di.stats.rule_shares(twins)
    Path("labels.txt").write_text("1\n0\n")
    with pytest.raises(ValueError, match=r"127 lines, and labels\.txt has 2"):
        di.read_strings("main.tok", labels="labels.txt", task=task)


@pytest.mark.parametrize(
    ("symbols", "text", "expected"),
    [
        ("()[]", "[[]]\n[]\n", ["[[]]", "[]"]),
        ("a,'", ",aaa,\n'aaa'\n", [",aaa,", "'aaa'"]),
        ("01", "string\n001\n0\n", ["001", "0"]),
        (["the", "dog"], "the  dog\n dog \n", ["the dog", "dog"]),
        (["the", "dog"], 'My list\nString;Label\n"the dog";1\ndog;0\n', ["the dog", "dog"]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_files_punctuation_is_told_from_the_tasks_symbols(symbols, text, expected):
    Path("strings.txt").write_text(text)
    assert di.read_strings("strings.txt", task=di.Task("any", symbols, 5)).strings == expected


def test_strings_that_pandas_has_read_as_numbers_are_refused():
    table = pd.DataFrame({"string": [1, 10, 11], "label": 1, "split": ["train", "id_test", "ood_test"]})
    with pytest.raises(ValueError, match="dtype=str"):
        di.read_splits(table, task=di.Task("bits", "01", 5))


def test_a_twin_follows_a_rule_only_if_it_sides_with_it_against_each_other():
    data = di.make_data(task="two-brackets", train_size=2, test_size=200)
    each_nested = np.array([data.task.rules["EACH-NESTED"](string) for string in data.ood_test.strings])

    def label(wrong_on_each_nested):
        said, where = np.ones(200, bool), np.flatnonzero(each_nested)
        said[where[: int(wrong_on_each_nested * len(where))]] = False
        return data.rule({"id_test": data.id_test.labels, "ood_test": said & each_nested})

    assert [label(share) for share in (0.15, 0.25, 0.75, 0.85)] == ["EACH-NESTED", "MIXED", "MIXED", "NESTED"]
