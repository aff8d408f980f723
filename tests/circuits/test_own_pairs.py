"""Pairs that a user wrote, or that a twin tells apart only in part."""

import itertools
import warnings

import numpy as np
import pytest
import torch
from cases import FIRST_SYMBOL_TWIN, SMALL, planted_pairs, planted_twin, stock_logit_diff
from hypothesis import given, settings, strategies
from scipy import stats

import dyckinterp as di
from dyckinterp.circuits import circuit_search as pruning
from dyckinterp.interventions.contrast import halves


def told_apart(model, pairs):
    return pairs[(di.predict(model, pairs.clean) > 0.5) & (di.predict(model, pairs.corrupt) <= 0.5)]


# In the first a rule says which way each pair is written, and in the second only the twin does.
CASES = {
    "first_symbol": (di.load(FIRST_SYMBOL_TWIN), di.first_symbol_pairs(SMALL)[:40]),
    "planted": (planted_twin(), told_apart(planted_twin(), planted_pairs(60))[:40]),
}
PATHS = {"first_symbol": ["embed", "L0H0.k", "L0MLP", "logits"], "planted": ["embed", "L0H0.v", "L1H1.v", "logits"]}


def reversed_at(pairs, rows):
    return di.Pairs(*zip(*(pair[::-1] if row in rows else pair for row, pair in enumerate(pairs)), strict=True))


def shares(case, pairs):
    model, path = CASES[case][0], PATHS[case]
    edges = [(source.partition(".")[0], target) for source, target in itertools.pairwise(path)]
    return [
        *di.patch(model, pairs)["restored"],
        di.path_patch(model, pairs, path),
        di.faithfulness(model, edges, pairs),
    ]


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=5)
@given(strategies.sets(strategies.integers(0, 39), min_size=1, max_size=19) | strategies.just(set(range(0, 40, 2))))
def test_pairs_that_are_written_the_other_way_are_turned(case, rows):
    pairs = CASES[case][1]
    with warnings.catch_warnings(action="error"):
        expected = shares(case, pairs)
    with pytest.warns(UserWarning, match=f"{len(rows)} of these 40 pairs run the other way"):
        assert shares(case, reversed_at(pairs, rows)) == pytest.approx(expected, abs=1e-4)


def test_pairs_that_all_run_the_other_way_are_left_so():
    model, pairs = CASES["first_symbol"]
    with warnings.catch_warnings(action="error"):
        backward = di.patch(model, reversed_at(pairs, range(40)))
    assert backward["restored"].tolist() == pytest.approx(di.patch(model, pairs, direction="break")["restored"])


def test_a_circuit_and_a_subspace_do_not_depend_on_the_way_that_pairs_are_written():
    model, pairs = CASES["first_symbol"]
    mixed = reversed_at(pairs, range(0, 40, 2))
    with pytest.warns(UserWarning, match="run the other way"):
        assert repr(di.find_circuit(model, mixed)) == repr(di.find_circuit(model, pairs))
    found = di.interchange(model, mixed, steps=5)
    assert found.full == 1 and np.array_equal(found.subspace, di.interchange(model, pairs, steps=5).subspace)


def test_interchange_learns_in_inference_mode_and_from_a_model_that_was_made_there():
    expected = di.interchange(*CASES["planted"], steps=3).subspace
    with torch.inference_mode():
        model = planted_twin()
        inside = [di.interchange(each, CASES["planted"][1], steps=3) for each in (model, CASES["planted"][0])]
    for found in (*inside, di.interchange(model, CASES["planted"][1], steps=3)):
        assert found.subspace == pytest.approx(expected, abs=1e-6)


def test_the_interval_of_faithfulness_is_scipys_bootstrap_over_the_held_out_pairs():
    model, pairs = CASES["first_symbol"][0], di.first_symbol_pairs()[:160]
    circuit = di.find_circuit(model, pairs, faithfulness=0.8)
    held_out = halves(pairs, 0, 128, 512)[1]
    whole = np.subtract(*(stock_logit_diff(model, side.strings) for side in (held_out.clean, held_out.corrupt)))
    carried = whole * [di.faithfulness(model, circuit, held_out[row]) for row in range(len(held_out))]
    expected = stats.bootstrap(
        (carried, whole), lambda a, b, axis: a.sum(axis) / b.sum(axis), paired=True, method="percentile", random_state=0
    ).confidence_interval
    low, high = circuit.faithfulness_interval
    assert (low, high) == pytest.approx(expected, abs=(high - low) / 15) and low < circuit.faithfulness < high
    assert f"95% interval {low:.2f} to {high:.2f}" in repr(circuit)
    assert circuit.to_frame().loc[0, ["faithfulness_low", "faithfulness_high"]].tolist() == [low, high]


@pytest.mark.slow
def test_the_search_takes_more_pairs_when_few_are_told_apart_and_says_so(monkeypatch):
    model, telling, searched, prune = CASES["planted"][0], planted_pairs(200), [], pruning._prune
    alike = planted_pairs(2000).clean[200:1000]
    pairs = di.Pairs(telling.clean + alike, telling.corrupt + alike)
    monkeypatch.setattr(pruning, "_prune", lambda trial, most: searched.append(trial.contrast) or prune(trial, most))
    with pytest.warns(UserWarning, match=r"tells few of these pairs apart: (19|20)%"):
        di.find_circuit(model, pairs, faithfulness=0.5)
    assert searched[0].differs.sum() > 50  # 128 pairs would hold 25


def test_a_nested_twins_count_shows_in_nested_strings():
    model, data = di.load("L2-H4-wd0.001-i0-s0"), di.make_data()
    with pytest.warns(UserWarning, match=r"tells few of these pairs apart: 15%.*count_pairs\(data.id_test\)"):
        di.faithfulness(model, [], "count")
    pairs = di.count_pairs(data.id_test)
    assert len(pairs) == 500 and di.rules.nested(pairs.clean).all() and not di.rules.equal_count(pairs.corrupt).any()
    assert di.patch(model, pairs[:100], "mlps")["told_apart"][0] > 0.99
