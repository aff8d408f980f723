"""Kinds of training string, and mixing them in."""

from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pytest
from cases import SMALL, is_nested
from hypothesis import given, strategies

import dyckinterp as di
from dyckinterp.language import string_kinds
from dyckinterp.language.mixed_data import mixed
from dyckinterp.language.shipped_tasks.agreement import grammar as agreement


def depths(string):
    return list(accumulate((1 if bracket == "(" else -1 for bracket in string), initial=0))


PICKED = {
    "off-by-2": lambda s, d: abs(d[-1]) == 2,
    "far-off": lambda s, d: abs(d[-1]) >= 6,
    "closes-first": lambda s, d: s[0] == ")",
    "closes-first-off-by-2": lambda s, d: s[0] == ")" and abs(d[-1]) == 2,
    "opens-first-off-by-2": lambda s, d: s[0] == "(" and abs(d[-1]) == 2,
    "two-open-no-dip": lambda s, d: d[-1] == 2 and min(d) == 0,
    "dips-off-by-2": lambda s, d: abs(d[-1]) == 2 and min(d) < 0 and min(d) < d[-1],
    "shallow": lambda s, d: is_nested(s) and max(d) <= 3,
    "deep": lambda s, d: is_nested(s) and max(d) >= 7,
}
MEASURES = {
    ("short", "long"): len,
    ("few-changes", "many-changes"): lambda s: np.mean([a != b for a, b in pairwise(s)]),
    ("even", "lopsided"): lambda s: max(map(s.count, "()")) / len(s),
}


def test_each_kind_has_the_strings_that_its_name_says():
    kinds, train = di.kinds(SMALL), SMALL.train.strings
    for name, test in PICKED.items():
        assert kinds[name].strings == [string for string in train if test(string, depths(string))], name
    nested = list(filter(is_nested, train))
    assert kinds["nested-then-closes"].strings == [string + "))" for string in nested]
    assert kinds["closes-then-nested"].strings == ["))" + string for string in nested]
    assert kinds["nested-then-opens"].strings == [string + "((" for string in nested]
    negatives = [string for string in train if not is_nested(string)]
    for names, measure in MEASURES.items():
        values = sorted(map(measure, negatives))
        low, high = (kinds[name][~kinds[name].labels].strings for name in names)
        assert low == [string for string in negatives if measure(string) <= values[19]]
        assert high == [string for string in negatives if measure(string) >= values[-20]]
    assert all(kind.labels.tolist() == list(map(is_nested, kind.strings)) for kind in kinds.values())


@pytest.mark.parametrize("task", ["two-brackets", "agreement", "first-or-most"])
def test_every_task_has_kinds(task):
    data = di.make_data(task=task, train_size=200, test_size=20)
    kinds = di.kinds(data)
    assert {"short", "long", *data.task.kinds} <= kinds.keys()
    picked = [kind for name, kind in kinds.items() if name not in di.tasks["agreement"].parts.kinds]
    assert all(kind.isin(data.train).all() and 0 < len(kind) < 200 for kind in picked)


def test_the_kinds_outside_the_grammar_of_agreement_are_as_described():
    kinds = di.kinds(di.make_data(task="agreement", train_size=200, test_size=20))
    for name, expected in (("decoys", range(3)), ("roving-subject", range(10))):
        places = set()
        for sentence, label in zip(kinds[name].strings, kinds[name].labels, strict=True):
            words, (subject, *between, nearest) = sentence.split(), agreement.numbers(sentence)
            assert subject == nearest and set(between) == {not subject} and words[-2] in agreement.NOUN_IS_PLURAL
            assert label == (agreement.VERB_IS_PLURAL[words[-1]] == subject)
            places.add([word in agreement.NOUN_IS_PLURAL for word in words].index(True))
        assert places == set(expected)
    checksums = {
        name: string_kinds.checksum(kinds[name]) for name in di.tasks["agreement"].parts.kinds
    }  # twins' names rest on them
    assert checksums == {"decoys": "ee5f4f7f", "late-noun": "4464f1ec", "roving-subject": "2735eabc"}
    for words in map(str.split, kinds["late-noun"].strings):
        assert [word for word in words if word in agreement.NOUN_IS_PLURAL] == [words[-2]] and len(words) >= 5


@given(strategies.floats(0, 1), strategies.sampled_from([["(((("], ["()"], ["()", "(((("]]), strategies.integers(0, 9))
def test_that_share_of_their_label_gives_way_and_nothing_else_changes(share, strings, seed):
    data = di.mix(SMALL, strings, share, seed=seed)
    assert (data.id_test, data.ood_test) == (SMALL.id_test, SMALL.ood_test)
    assert data.train.labels.tolist() == SMALL.train.labels.tolist() == list(map(is_nested, data.train.strings))
    new = [after for before, after in zip(SMALL.train.strings, data.train.strings, strict=True) if before != after]
    assert sorted(new) == sorted(strings * round(200 * share))


def test_the_parts_of_a_mixture_take_different_places():
    strings = mixed(SMALL, [(di.Dataset("(("), 0.25), (di.Dataset("))"), 0.75)]).train.strings
    assert (strings.count("(("), strings.count("))")) == (50, 150)


@pytest.mark.parametrize(
    ("strings", "message"),
    [
        (["((", "())("], r"1 of the 2 strings to mix in tell the rules apart, such as '\(\)\)\('"),
        (SMALL.id_test[:3], "are test strings"),
        (di.Dataset(["(("], [True]), "another label than the rules give"),
        ([], "empty"),
        (["(x"], "only"),
    ],
)
def test_mix_refuses_what_would_give_something_away(strings, message):
    with pytest.raises(ValueError, match=message):
        di.mix(SMALL, strings)


def test_a_users_kind_is_known_by_its_strings():
    Path("mine.txt").write_text("((\r\n))\r\n", encoding="utf-8-sig")
    given = {
        "ends in (": lambda s: s[-1] == "(",
        "ends in )": lambda s: s[-1] == ")",
        "mine": ["((", "))"],
        "short": ["(("],
    }
    opens, closes, listed, short = string_kinds.as_kinds(given, SMALL)
    assert len(opens.strings) + len(closes.strings) == 400 and opens.word != closes.word and short.word != "short"
    assert string_kinds.as_kinds("mine.txt", SMALL) == [listed]


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ("shrot", "Did you mean 'short'"),
        ({"odd": lambda s: len(s) % 2 == 1}, "'odd' matches no string"),
        ({"bad": lambda s: s[99] == "("}, "the kind 'bad' fails on"),
        ({"count": len}, "not True or False"),
        ({"teach": [")("]}, "in the kind 'teach', 1 of the 1 strings"),
        ([len], "needs a name"),
        ([], "at least one kind"),
        ({3: ["(("]}, "line of text"),
    ],
)
def test_a_bad_kind_is_refused_by_name(kinds, message):
    with pytest.raises(ValueError, match=message):
        string_kinds.as_kinds(kinds, SMALL)


def test_the_kinds_and_their_draws_are_fixed():
    """Twins' names spell them, so a change here would give other twins under the same names."""
    kinds = di.kinds(SMALL)
    later = [kinds.pop(name) for name in ("cut-short", "one-missing")]
    mixes = [mixed(SMALL, [(kind, 0.05) for kind in each]).train for each in (kinds.values(), later)]
    assert list(map(string_kinds.checksum, mixes)) == ["8787e531", "8acc5f2a"]


def test_an_empty_training_string_adds_nothing_to_the_kinds_that_shorten_strings():
    with_empty = di.kinds(replace(SMALL, train=SMALL.train + di.Dataset([""])))
    assert all(with_empty[name] == di.kinds(SMALL)[name] for name in ("cut-short", "one-missing"))


def test_the_kinds_of_every_length_are_as_described():
    kinds, train = di.kinds(SMALL), SMALL.train.strings
    cut, missing = kinds["cut-short"], kinds["one-missing"]
    assert {1, 2, 3} <= set(map(len, cut.strings)) and cut.labels.tolist() == list(map(is_nested, cut.strings))
    assert all(any(whole.startswith(string) for whole in train) for string in cut.strings)
    assert all(is_nested(string) == (string.count("(") == string.count(")")) for string in cut.strings)
    less_one = {whole[:place] + whole[place + 1 :] for whole in train for place in range(len(whole))}
    assert set(missing.strings) <= less_one and all(len(string) % 2 for string in missing.strings)
