"""Tasks whose answers are words: their tokens, data, pairs, mixes, training rows and files."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dyckinterp as di
from dyckinterp.language.shipped_tasks import questions
from dyckinterp.language.training_rows import rows_of
from dyckinterp.twins import stored_data

DATA = di.make_data(task="questions", train_size=400, test_size=60)
AUXILIARIES = {"do", "does", "don't", "doesn't"}
SAME_FIRST_WORD = "the owl that does sing does laugh . ask"


def letters(**changes):
    usual = {"rules": {"REVERSED": lambda s: s[::-1] or None}, "answers": ["b", "a", "none"], "max_output": 4}
    return di.Task("letters", "abc", 4, **usual | changes)


def question_by_counting(sentence):
    """Independent of the grammar: the main auxiliary is the first that no relative clause is waiting for."""
    words, waiting = sentence.split()[:-2], 0
    for at, word in enumerate(words):
        waiting += (word in ("that", "who")) - (word in AUXILIARIES)
        if waiting < 0:
            return " ".join([word, *words[:at], *words[at + 1 :], "?"])


def test_answers_that_are_no_symbols_follow_the_symbols():
    alphabet = letters().alphabet
    assert alphabet.tokens == ("START", "PAD", "END", "a", "b", "c", "none")
    assert (alphabet.answer_tokens, alphabet.context) == ((4, 3, 6), 10)
    assert letters(max_output=1).alphabet.context == 6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"answers": ["a"]}, "two or more different words"),
        ({"answers": ["a", "b", "a"]}, "two or more different words"),
        ({"answers": ["a", "END"]}, "none of START"),
        ({"answers": [0, 1]}, "an answer must be a line of text"),
        ({"answers": {"a", "b"}}, "list of words"),
        ({"answers": (False, True)}, "whole outputs"),
        ({"answers": [f"w{n}" for n in range(251)]}, "257 tokens; the limit is 256"),
        ({"max_output": 123}, "at most 126"),
    ],
)
def test_bad_answers_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        letters(**changes)


@pytest.mark.parametrize(
    ("output", "message"),
    [("ca", "does not begin with one of"), ("abbbb", "max_output is 4"), ("ax", "'x' is none"), (True, "not text")],
)
def test_a_bad_output_is_refused_with_its_rule_and_string(output, message):
    with pytest.raises(ValueError, match=f"the rule 'R' gives .* on 'ab', .*{message}"):
        _ = di.Dataset("ab", task=letters(rules={"R": lambda string: output})).labels


@given(st.sampled_from(["a", "b", "none "]), st.text("abc", max_size=3), st.text("abc", max_size=4))
def test_a_training_row_is_start_the_string_end_the_output_and_end(answer, later, string):
    strings = di.Dataset([string], [answer + later], task=letters())
    assert strings.labels.tolist() == [(answer + later).strip()]
    (row,), (length,) = rows_of(strings)
    expected = ["START", *string, "END", answer.strip(), *later, "END"]
    assert [strings.task.alphabet.tokens[token] for token in row] == expected + ["PAD"] * (11 - len(expected))
    assert length == len(expected) - 1


def test_true_and_false_end_a_row_without_a_position_of_their_own():
    rows, lengths = rows_of(di.Dataset(["()" * 20, ")("]))
    assert (rows.shape, lengths.tolist()) == ((2, 43), [42, 4])
    assert (rows[0, -2:].tolist(), rows[1, :6].tolist()) == ([2, 1], [0, 4, 3, 2, 0, 1])


def test_questions_are_what_their_definition_says():
    for split in (DATA.train, DATA.id_test, DATA.ood_test):
        for sentence, label in zip(split.strings, split.labels, strict=True):
            asks, is_embedded = sentence.endswith("ask"), sentence.split()[2] in ("that", "who")
            assert label == (question_by_counting(sentence) if asks else sentence.removesuffix(" copy"))
            assert (asks and is_embedded) == (split is DATA.ood_test)
    assert all(questions.move_first(s).split()[0] != questions.move_main(s).split()[0] for s in DATA.ood_test.strings)
    assert 0.4 < np.mean([sentence.endswith("ask") for sentence in DATA.train.strings]) < 0.6
    assert questions.move_main("the owl do sing . ask") is None


def test_a_twin_is_labelled_by_its_likeliest_answers():
    for rule in DATA.task.rules:
        sure = {name: np.eye(len(DATA.task.answers))[test.answers_of(rule)] for name, test in DATA.tests.items()}
        assert DATA.rule(sure) == rule and DATA.accuracies(sure) == {"id_acc": 1, "ood_acc": rule == "MAIN"}


@pytest.mark.parametrize(
    ("sentence", "message"), [(SAME_FIRST_WORD, "tell the rules apart"), ("the the . ask", "outside a rule's grammar")]
)
def test_a_mix_may_not_give_the_rule_away_in_later_words(sentence, message):
    with pytest.raises(ValueError, match=message):
        di.mix(DATA, [sentence])


def test_a_mix_keeps_each_rows_answer():
    mixed = di.mix(DATA, di.kinds(DATA)["centre-embedded"], share=1).train
    assert (mixed.answers == DATA.train.answers).all()
    assert all(s.split()[2] in ("that", "who") for s in mixed.strings if s.endswith("copy"))


@pytest.mark.parametrize(("rule", "other"), [("MAIN", "FIRST"), ("FIRST", "MAIN")])
def test_pairs_are_grammatical_and_carry_their_rules_answers(rule, other):
    pairs, rules = di.rule_pairs("questions", rule, DATA), DATA.task.rules
    assert len(pairs) >= 0.75 * len(DATA.ood_test)  # an edit may only make neighbours that this small data has
    for strings, answers in zip(pairs, zip(*pairs.answers, strict=True), strict=True):
        assert [rules[rule](each).split()[0] for each in strings] == [DATA.task.answers[each] for each in answers]
        assert len({rules[other](each).split()[0] for each in strings}) == 1
    with pytest.raises(ValueError, match="the same answer"):
        di.Pairs(DATA.train[:1], DATA.train[:1])


def test_a_string_outside_the_grammar_has_no_label():
    strings = di.Dataset(["the the"], task="questions")
    assert strings.labels.tolist() == [None]
    with pytest.raises(ValueError, match="'the the' has no label"):
        _ = strings.answers


@pytest.mark.parametrize("header", ["", "input\toutput\n", "My sentences\nString\tLabel\n"])
def test_a_file_of_inputs_and_outputs_reads_as_it_comes(header):
    lines = [f"{string}\t{label}\r\n" for string, label in zip(DATA.id_test.strings, DATA.id_test.labels, strict=True)]
    Path("mine.txt").write_text(header + "".join(lines))
    assert di.read_strings("mine.txt", task="questions") == DATA.id_test
    Path("mine.txt").write_text(header + lines[0] + "the owl does sing . ask\towl ?\n")
    with pytest.raises(ValueError, match=r"line \d: the label is 'owl \?', which does not begin"):
        di.read_strings("mine.txt", task="questions")


PAIR = "the owl does sing . ask\tdoes the owl sing ?"
COLOURS = ["red", "green", "input", "output"]
TURNING = di.Task("turning", COLOURS, 6, {"REVERSE": lambda s: s.split()[::-1]}, answers=COLOURS, max_output=6)


def strings_in(text, task):
    Path("mine.tsv").write_text(text)
    return di.read_strings("mine.tsv", task=task)


def test_tabs_that_only_pad_a_line_are_passed_over():
    assert strings_in(f"{PAIR}\t\n{PAIR}\n", "questions").labels.tolist() == ["does the owl sing ?"] * 2
    assert strings_in("\t()\n\t)(\n", "brackets") == di.Dataset(["()", ")("])
    assert strings_in("\tfalse\n()\ttrue\n", "brackets") == di.Dataset(["", "()"], [False, True])


def test_a_header_is_no_row_even_if_its_headings_are_words_of_the_task():
    assert strings_in("input\toutput\nred input\tred\n", TURNING) == di.Dataset(["red input"], ["red"], task=TURNING)


@pytest.mark.parametrize(
    ("text", "task", "message"),
    [
        (f"{PAIR}\n{PAIR}\nthe fox does sing . ask\n", "questions", "line 3: it has 1 cell.*line 1 has 2"),
        (f"{PAIR}\n{PAIR}\ttrain\n", "questions", "line 2: it has 3 cells"),
        (f"source\ttarget\n{PAIR}\n", "questions", "line 1.*needs a header with string"),
        ("red green    red green\n", TURNING, "line 1.*may be several values"),
        ("1 0 1    1\n", di.Task("bits", "01", 6), "line 1.*may be several values"),
        ("string\tturned\nred green\t'Red green'\n", TURNING, "seems to hold labels"),
        ("string\tturned\nred green\tred green\ngreen\tgren\n", TURNING, "seems to hold labels"),
        ("string,valid\n(),false\n)(,true\n((,ture\n", "brackets", "seems to hold labels"),
    ],
)
def test_labels_are_never_passed_over_or_joined_to_their_strings(text, task, message):
    with pytest.raises(ValueError, match=message):
        strings_in(text, task)


def test_a_column_of_counts_or_notes_is_not_taken_for_labels():
    assert strings_in("string,depth\n(),1\n)(,0\n(()),2\n", "brackets") == di.Dataset(["()", ")(", "(())"])
    assert strings_in("string\tnote\nred green\treddish\n", TURNING).labels.tolist() == ["green red"]


@pytest.mark.parametrize(("label", "option"), [("03", {"dtype": str}), ("NA", {"keep_default_na": False})])
def test_labels_that_pandas_has_changed_are_refused(label, option):
    task = di.Task("sums", "0123456789+", 3, answers=[*"0123456789", "NA"], max_output=2)
    other = {"03": "15", "NA": "1 5 "}[label]
    Path("mine.csv").write_text(f"string,label,split\n1+2,{label},train\n7+8,{other},id_test\n8+7,{other},ood_test\n")
    with pytest.raises(ValueError, match=next(iter(option))):
        di.read_splits(pd.read_csv("mine.csv"), task=task)
    assert di.read_splits(pd.read_csv("mine.csv", **option), task=task).train.labels.tolist() == [label]


def test_data_of_words_survives_a_folder_and_a_pickle(tmp_path):
    for name, content in stored_data.contents(DATA).items():
        (tmp_path / name).write_bytes(content)
    for again in (stored_data.read(tmp_path), pickle.loads(pickle.dumps(DATA))):
        assert again == DATA and again.sha256 == DATA.sha256


def test_an_output_is_not_taken_for_a_longer_answer():
    task = di.Task("sums", "0123456789", 2, answers=[str(number) for number in range(19)], max_output=2)
    strings = di.Dataset(["11", "55"], [["1", "0"], "10"], task=task)
    assert strings.labels.tolist() == ["1 0", "10"] and strings.answers.tolist() == [1, 10]
    assert di.Dataset(strings.strings, strings.labels, task=task) == strings
