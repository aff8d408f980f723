from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from cases import SMALL, all_strings, is_nested, strings
from hypothesis import given, strategies
from scipy import stats

import dyckinterp as di
from dyckinterp import rules
from dyckinterp.language.shipped_tasks.brackets import sampling
from dyckinterp.language.shipped_tasks.brackets.strings import ALPHABET

decode, encode = ALPHABET.decode, ALPHABET.encode


def is_equal(string):
    return string.count("(") == string.count(")")


def test_rules_match_brute_force_on_every_short_string():
    texts = [string for length in range(11) for string in all_strings(length)]
    assert rules.nested(encode(texts)).tolist() == list(map(is_nested, texts))
    assert rules.equal_count(encode(texts)).tolist() == list(map(is_equal, texts))
    assert rules.first_symbol(encode(texts)).tolist() == [is_equal(s) and s.startswith("(") for s in texts]
    for name, rule in di.tasks["brackets"].rules.items():
        assert list(map(rule, texts)) == rules.RULES[name](texts).tolist()


@given(strategies.lists(strings))
def test_tokens_are_start_brackets_end_then_padding(texts):
    expected = [[0, *(3 if c == "(" else 4 for c in s), 2] + [1] * (40 - len(s)) for s in texts]
    assert di.to_tokens(texts).tolist() == expected
    assert decode(encode(texts)) == texts


def test_one_bare_string_is_one_string():
    assert di.to_tokens("(())").shape == (1, 42)


@pytest.mark.parametrize("bad", ["(a)", "( )", "\uff08\uff09", "()\0", "(" * 41, None, b"()", 3])
def test_a_bad_string_is_refused_with_its_index(bad):
    with pytest.raises(ValueError, match="string 1 "):
        di.to_tokens(["()", bad])


@pytest.mark.parametrize("length", [2, 6, 10])
@pytest.mark.parametrize(
    ("sampler", "belongs"),
    [
        (sampling.nested, is_nested),
        (sampling.unequal, lambda s: not is_equal(s)),
        (sampling.equal_not_nested, lambda s: is_equal(s) and not is_nested(s)),
    ],
)
def test_samplers_are_uniform_over_the_enumerated_strings(sampler, belongs, length):
    counts = Counter(decode(sampler(np.random.RandomState(0), np.full(30_000, length))))
    assert set(counts) == set(filter(belongs, all_strings(length)))
    assert len(counts) == 1 or stats.chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize(("option", "mean", "variance"), [("released", 21, 19), ("paper", 20, 10)])
def test_lengths_are_binomial(option, mean, variance):
    lengths = sampling.draw_lengths(np.random.RandomState(0), 100_000, option, even=False)
    assert (lengths.mean(), lengths.var()) == pytest.approx((mean, variance), rel=0.02)


@pytest.mark.parametrize(("option", "odd_share"), [("released", 0), ("paper", 0.5)])
def test_splits_follow_the_recipe(option, odd_share):
    data = di.make_data(option)
    assert (len(data.train), len(data.id_test), len(data.ood_test)) == (200_000, 1000, 1000)
    assert len({*data.train.strings, *data.id_test.strings, *data.ood_test.strings}) == 202_000
    assert data.train.labels.mean() == data.id_test.labels.mean() == 0.5
    for split in (data.train[:5000], data.id_test):
        assert split.labels.tolist() == list(map(is_nested, split.strings)) == list(map(is_equal, split.strings))
    assert all(is_equal(s) and not is_nested(s) for s in data.ood_test.strings)
    assert not data.ood_test.labels.any()
    assert np.mean([len(s) % 2 for s in data.train[~data.train.labels].strings]) == pytest.approx(odd_share, abs=0.02)


def test_the_default_data_never_changes():
    di.make_data().train.labels[:] = False
    assert di.make_data().sha256 == "dd528e95c2ff91e794ad379f47aef0b0db89d920a28d38d00604457a2dd07c47"


@pytest.mark.parametrize(
    ("id_acc", "false_after_open", "false_after_close", "rule"),
    [
        (0.989, 0, 100, "UNCONVERGED"),
        (0.99, 10, 90, "FIRST-SYMBOL"),
        (1, 11, 90, "MIXED"),
        (1, 10, 89, "MIXED"),
        (1, 19, 20, "EQUAL-COUNT"),
        (1, 20, 20, "MIXED"),
        (1, 80, 80, "MIXED"),
        (1, 80, 81, "NESTED"),
    ],
)
def test_rule_labels_at_their_boundaries(id_acc, false_after_open, false_after_close, rule):
    said = np.r_[np.arange(100) >= false_after_open, np.arange(100) >= false_after_close]
    assert rules.label(id_acc, encode(["())("] * 100 + [")()("] * 100), said) == rule


@pytest.mark.parametrize("labels", [[1], [1, 2], ["yes", "no"], [1, None], [1, float("nan")]])
def test_labels_that_are_not_one_truth_a_string_are_refused(labels):
    with pytest.raises(ValueError, match="label"):
        di.Dataset(["()", ")("], labels)


def test_rule_labels_come_from_unseen_standard_strings_when_the_ood_set_is_unusual():
    standard = di.make_data().ood_test
    assert SMALL.rule_test is SMALL.ood_test
    assert replace(SMALL, train=SMALL.train + standard[:10], ood_test=di.Dataset(["(((("])).rule_test == standard[10:]
