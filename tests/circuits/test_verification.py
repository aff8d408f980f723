import pytest
from cases import FIRST_SYMBOL_TWIN, all_strings, is_nested, stock_logit_diff

import dyckinterp as di
from dyckinterp.circuits import verification

NESTED_TWIN = "L2-H4-wd0.001-i0-s0"


@pytest.mark.parametrize("name", [NESTED_TWIN, "lstm-L2-h128-wd0-i0-s0"])
def test_it_agrees_with_brute_force(name, monkeypatch):
    monkeypatch.setattr(verification, "CHUNK_BRACKETS", 4)
    model, strings = di.load(name), [string for length in range(1, 11) for string in all_strings(length)]
    said = stock_logit_diff(model, strings) > 0 if name == NESTED_TWIN else di.predict(model, strings) > 0.5
    wrong = [string for string, answer in zip(strings, said, strict=True) if answer != is_nested(string)]
    for rule in ("NESTED", is_nested):
        found = di.verify(model, rule, 10)
        assert found.counterexamples == wrong != []
        assert found.table["wrong"].tolist() == [sum(len(s) == length for s in wrong) for length in range(1, 11)]
        assert found.table["wrongly_rejected"].sum() == sum(map(is_nested, wrong))
        assert found.table["strings"].sum() == len(strings)


def test_all_counterexamples_are_counted_though_few_are_kept():
    found = di.verify(di.load(NESTED_TWIN), max_length=15, counterexamples=3)
    assert found.counterexamples == ["()", "(())", "()()"] and found.table["wrongly_accepted"].iloc[-1] == 750


def test_a_first_symbol_twin_follows_its_rule_exactly():
    found = di.verify(di.load(FIRST_SYMBOL_TWIN), "FIRST-SYMBOL", 16)
    assert found.counterexamples == [] and "follows FIRST-SYMBOL on all 131,070" in repr(found)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("NESTED", 29), "28"), (("NESTED", 0), "28"), (("dyck", 4), "EQUAL-COUNT"), ((lambda s: None, 4), "True or")],
)
def test_bad_input_is_refused_at_once(arguments, message):
    with pytest.raises(ValueError, match=message):
        di.verify(di.load(FIRST_SYMBOL_TWIN), *arguments)
