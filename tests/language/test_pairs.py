import pytest
from cases import SMALL, is_nested
from hypothesis import given, strategies

import dyckinterp as di


@given(strategies.integers(0, 99))
def test_pairs_differ_in_just_what_they_claim(seed):
    def changed(clean, corrupt):
        return [i for i, (a, b) in enumerate(zip(clean, corrupt, strict=True)) if a != b]

    def ood(string):
        return string.count("(") == string.count(")") and not is_nested(string)

    for clean, corrupt in di.first_symbol_pairs(SMALL, seed=seed):
        assert (clean[0], corrupt[0], len(changed(clean, corrupt))) == ("(", ")", 2) and ood(clean) and ood(corrupt)
    for clean, corrupt in di.count_pairs(SMALL, seed=seed):
        assert ood(clean) and len(changed(clean, corrupt)) == 1 and clean[0] == corrupt[0]
    for clean, corrupt in di.nesting_pairs(SMALL, seed=seed):
        assert is_nested(clean) and ood(corrupt) and len(changed(clean, corrupt)) == 2 and corrupt[0] == "("


def test_pairs_that_cannot_be_are_refused():
    with pytest.raises(ValueError, match="no pair"):
        di.first_symbol_pairs([")(", "()"])
    with pytest.raises(ValueError, match="pair 1 differ in length"):
        di.Pairs(["()", "()"], [")(", ")"])
