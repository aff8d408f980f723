import numpy as np
import pytest
from cases import FIRST_SYMBOL_TWIN, all_strings, is_nested, stock_logit_diff

import dyckinterp as di
from dyckinterp.language import enumeration
from dyckinterp.language.shipped_tasks.brackets.strings import ALPHABET, CLOSE
from dyckinterp.programs.verification import Judged, search_longer

NESTED_TWIN = "L2-H4-wd0.001-i0-s0"


@pytest.mark.parametrize("name", [NESTED_TWIN, "lstm-L2-h128-wd0-i0-s0"])
def test_it_agrees_with_brute_force(name, monkeypatch):
    monkeypatch.setattr(enumeration, "CHUNK_STRINGS", 32)
    model, strings = di.load(name), [string for length in range(1, 11) for string in all_strings(length)]
    said = stock_logit_diff(model, strings) > 0 if name == NESTED_TWIN else di.predict(model, strings) > 0.5
    wrong = [string for string, answer in zip(strings, said, strict=True) if answer != is_nested(string)]
    for rule in ("NESTED", is_nested):
        found = di.verify(model, rule, 10, search=0)
        assert found.counterexamples == wrong != []
        assert found.table["wrong"].tolist() == [sum(len(s) == length for s in wrong) for length in range(1, 11)]
        assert found.table["wrongly_rejected"].sum() == sum(map(is_nested, wrong))
        assert found.table["strings"].sum() == len(strings)


def test_all_counterexamples_are_counted_though_few_are_kept():
    found = di.verify(di.load(NESTED_TWIN), max_length=15, counterexamples=3, search=0)
    assert found.counterexamples == ["()", "(())", "()()"] and found.table["wrongly_accepted"].iloc[-1] == 750


def test_a_twin_that_is_right_on_all_short_strings_is_found_wrong_on_longer_ones():
    model = di.load(FIRST_SYMBOL_TWIN)
    found = di.verify(model, "FIRST-SYMBOL", 16)
    assert found.counterexamples == [] and "follows FIRST-SYMBOL on all 131,070" in repr(found)
    errors = found.beyond.query("found > 0")
    assert found.beyond["length"].tolist() == list(range(17, 41)) and found.beyond["tried"].sum() <= 20_000
    assert errors["length"].iloc[0] == 21 and "The first is at 21" in repr(found)
    assert errors["example"].map(len).tolist() == errors["length"].tolist()
    examples = errors["example"].tolist()
    assert ((stock_logit_diff(model, examples) > 0) != di.rules.equal_count_first_symbol(examples)).all()


def test_the_search_climbs_to_an_error_that_sampling_would_miss():
    def judge(tokens):  # the twin accepts one string of each length, and the rule none
        leads = (tokens == CLOSE).sum(1) - 0.5
        return Judged(tokens, np.zeros(len(tokens), np.uint8), (leads < 0).astype(np.uint8), leads)

    start = di.Dataset(["))))", ")))"]).tokens
    found = search_longer(judge, ALPHABET, start, start[:0], 4, 20_000)
    assert found["example"].tolist()[10:] == ["(" * length for length in range(15, 41)]


def test_a_search_that_finds_nothing_claims_nothing():
    model = di.load(FIRST_SYMBOL_TWIN)
    found = di.verify(model, lambda string: di.predict(model, string) > 0.5, 2, search=200)
    assert "found no error. There may be some" in repr(found) and found.to_frame()["found_beyond"].tolist() == [0, 0]


def test_a_rule_for_short_strings_alone_still_works():
    with pytest.warns(UserWarning, match="no longer string was searched, since the rule fails on .*KeyError"):
        found = di.verify(di.load(FIRST_SYMBOL_TWIN), {"(": True, ")": False}.__getitem__, 1)
    assert found.counterexamples == ["("] and found.beyond is None and "found_beyond" not in found.to_frame()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("NESTED", 29), "28"), (("NESTED", 0), "28"), (("dyck", 4), "EQUAL-COUNT"), ((lambda s: "yes", 4), "True or")],
)
def test_bad_input_is_refused_at_once(arguments, message):
    with pytest.raises(ValueError, match=message):
        di.verify(di.load(FIRST_SYMBOL_TWIN), *arguments)
