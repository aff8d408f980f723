"""How a report explains its task, its rules and its mixes."""

import html
import itertools
import re
from dataclasses import replace
from functools import partial

import pytest

import dyckinterp as di
from dyckinterp.language import drawing, string_kinds
from dyckinterp.language.sentences import Sentences, sentence_of
from dyckinterp.report.examples import examples, string_of_kind
from dyckinterp.report.run import Run
from dyckinterp.report.sections import kinds, task
from dyckinterp.twins.run_folder import RunFolder, recipe_of


@pytest.mark.parametrize("name", di.tasks)
def test_every_shipped_task_rule_and_kind_has_a_sentence(name):
    shipped = di.tasks[name]
    sentences = Sentences.of(shipped)
    assert sentences.strings.startswith("A string") and list(sentences.rules) == list(shipped.rules)
    assert sentences.kinds.keys() | string_kinds.OF_ANY_TASK.keys() == string_kinds.built_in(shipped).keys()
    assert all(map(sentence_of, string_kinds.OF_ANY_TASK.values()))


def test_a_function_is_not_explained_by_another_functions_docstring():
    def longer_than(string, length):
        """Whether it has more than
        so many symbols.

        More detail.
        """

    assert sentence_of(longer_than) == "Whether it has more than so many symbols."
    assert [sentence_of(each) for each in (partial(longer_than, length=3), len, lambda string: True, None)] == [""] * 4


def test_the_report_on_agreement_explains_it_without_drawing_its_data(monkeypatch):
    drawn, draws = [], drawing._draws
    monkeypatch.setattr(
        drawing, "_draws", lambda task, random, count: drawn.append(count) or draws(task, random, count)
    )
    twins = di.load_study("agreement")
    page = html.unescape(di.write_report(twins, "page.html").read_text().partition("<script")[0])
    assert sum(drawn) <= drawing.ROUND and not twins.is_data_at_hand
    opening, findings = page[: page.index('<section id="findings">')], re.findall("<li>(.*) <a href", page)
    assert "SUBJECT: The verb has the number" in opening and "last noun" in opening
    assert "No twin with a weight decay of 0.001 or more converged." in findings
    assert not any("effect" in finding and "weight decay" in finding for finding in findings)  # it was never tested
    shown = examples(Run(twins))
    assert sorted((each.split, *each.answers) for each in shown) == [
        *(("ID", "False", "False"), ("ID", "True", "True"), ("OOD", "False", "True"), ("OOD", "True", "False"))
    ]
    for each in shown:
        assert each.item in opening and each.answers == [str(rule(each.item)) for rule in twins.task.rules.values()]


def test_a_users_docstrings_reach_the_report_of_a_folder_that_has_no_code(tmp_path, study):
    def first(string):
        """It begins with `a`, as in <b>ab</b> or {this}."""
        return string[0] == "a"

    def draw(random):
        """A string has six letters."""
        return random.choice(["a", "b"], 6)

    ends = di.Task("ends", "ab", 6, {"FIRST": first, "LAST": lambda string: string[-1] == "a"}, draw)
    sets = {"train": ["aaa", "bbb"], "id_test": ["aba", "bab"], "ood_test": ["ab", "ba"]}
    data, folder = (
        di.Splits(**{name: di.Dataset(strings, task=ends) for name, strings in sets.items()}),
        RunFolder(tmp_path),
    )
    folder.prepare(recipe_of(data), data)
    opened = di.load_population(tmp_path)
    twin = replace(study[0], row=study[0].row | {"rule": "FIRST", **ends.columns})
    lead, rules, *_ = task.section(Run(opened.with_twins([twin]))).blocks
    assert not opened.task.has_code and "A string has six letters." in lead
    assert rules.lines[0] == "FIRST: It begins with <code>a</code>, as in &lt;b&gt;ab&lt;/b&gt; or {this}."
    (tmp_path / "sentences.json").write_text('{"strings": 1}')
    assert folder.sentences() == Sentences()


def test_each_kind_of_a_mix_is_defined_and_shown(study):
    twin = study[0]
    run = Run(study.with_twins([replace(twin, row=twin.row | {"mix": "0.5 dips-off-by-2 + 0.25 short"})]))
    paragraph, table = kinds.section(run).blocks
    assert "replaces 50% by strings of the kind dips-off-by-2 and 25% by strings of the kind short" in paragraph
    (_, meaning, dips), (_, _, short) = ([cell.text for cell in row] for row in table.rows)
    depths = list(itertools.accumulate(1 if bracket == "(" else -1 for bracket in dips))
    assert "differ by 2" in meaning and abs(depths[-1]) == 2 and min(depths) < min(0, depths[-1])
    assert di.Dataset(short).isin(string_kinds.built_in(study.task)["short"](study.data.train)).all()
    assert string_of_kind(run, "mine-0123abcd") is None
