"""Edges, paths and faithfulness, against stock TransformerLens hooks and a hand-built twin."""

from functools import cache

import numpy as np
import pytest
from cases import FIRST_SYMBOL_TWIN, SMALL, hooks_on, planted_pairs, planted_twin, random_model, stock_logit_diff
from hypothesis import given, strategies

import dyckinterp as di
from dyckinterp.interventions.graph import graph_of
from train.bench.stock_edges import StockEdges

pytestmark = pytest.mark.filterwarnings("ignore:the model (hardly )?tells")
MODEL = random_model(n_layers=2, n_heads=2, d_model=16)
PAIRS = di.Pairs(["(())", "()", "((())(", "(" * 40], [")(()", "))", ")(())(", ")" * 40])
EDGES = graph_of(2, 2).edges
PATH = [("embed", "L0H0.v"), ("L0H0", "L1H1.v"), ("L1H1", "logits")]


@pytest.mark.parametrize(("layers", "heads", "edges"), [(1, 2, 13), (2, 4, 110), (3, 4, 262)])
def test_the_number_of_edges(layers, heads, edges):
    assert len(graph_of(layers, heads).edges) == edges


@pytest.mark.parametrize(("layers", "heads", "direction"), [(1, 4, "restore"), (2, 2, "break"), (3, 2, "restore")])
def test_every_edge_agrees_with_stock_hooks(layers, heads, direction):
    model = random_model(n_layers=layers, n_heads=heads, d_model=16)
    sides = (PAIRS.corrupt, PAIRS.clean) if direction == "restore" else (PAIRS.clean, PAIRS.corrupt)
    stock, table = StockEdges(model, *sides), di.patch(model, PAIRS, "edges", direction=direction)
    expected = [stock.patched([edge]) for edge in zip(table["source"], table["target"], strict=True)]
    assert table["patched"].tolist() == pytest.approx(expected, abs=1e-5)
    assert table["effect"].abs().max() > 0.01


def test_a_folded_model_has_the_same_edges():
    plain, folded = (di.patch(di.load(FIRST_SYMBOL_TWIN, fold_ln=fold), PAIRS, "edges") for fold in (False, True))
    assert folded["effect"].tolist() == pytest.approx(plain["effect"].tolist(), abs=1e-3)


def test_an_input_is_all_the_edges_into_it():
    stock = StockEdges(MODEL, PAIRS.corrupt, PAIRS.clean)
    for row in di.patch(MODEL, PAIRS, "inputs").itertuples():
        edges = [edge for edge in EDGES if edge.target == f"L{row.layer}H{row.head}.{row.input}"]
        assert row.patched == pytest.approx(stock.patched(edges), abs=1e-5)


@cache
def stock_with_no_edge_and_all():
    stock = StockEdges(MODEL, PAIRS.clean, PAIRS.corrupt)
    return stock, stock.patched(EDGES), stock.patched([])


@given(strategies.sets(strategies.sampled_from(EDGES), max_size=12))
def test_faithfulness_is_the_clean_run_with_all_other_edges_corrupt(outside):
    stock, empty, full = stock_with_no_edge_and_all()
    inside = [edge for edge in EDGES if edge not in outside]
    expected = (stock.patched(outside) - empty) / (full - empty)
    assert di.faithfulness(MODEL, inside, PAIRS) == pytest.approx(expected, abs=1e-3)


def test_all_edges_are_wholly_faithful_and_none_not_at_all():
    assert (di.faithfulness(MODEL, EDGES, PAIRS), di.faithfulness(MODEL, [], PAIRS)) == (1, 0)


def test_a_path_passes_its_first_nodes_change_through_the_others_alone():
    stock = StockEdges(MODEL, PAIRS.corrupt, PAIRS.clean)
    before, whole_way = stock.patched([]), stock_logit_diff(MODEL, PAIRS.clean.strings).mean() - stock.patched([])
    changed_mlp = stock.outputs([("L0H1", "L0MLP")])["L0MLP"]
    stock.donor["L0MLP"] = changed_mlp
    expected = (stock.patched([("L0MLP", "L1H0.v")]) - before) / whole_way
    assert di.path_patch(MODEL, PAIRS, ["L0H1", "L0MLP", "L1H0.v"]) == pytest.approx(expected, abs=1e-4)
    assert abs(expected) > 0.002


def test_an_edge_at_every_position_in_turn_is_the_edge():
    whole = di.patch(MODEL, PAIRS, "edges")["effect"]
    assert di.patch(MODEL, PAIRS, "edges", positions=range(-1, 41))["effect"].tolist() == pytest.approx(whole, abs=1e-5)
    assert (di.patch(MODEL, PAIRS, "edges", positions=0)["effect"].abs() < 1e-6).all()  # START is the same in both


def test_the_search_finds_a_planted_path_and_not_the_decoy():
    model = planted_twin()
    circuit = di.find_circuit(model, planted_pairs())
    assert list(zip(circuit.edges["source"], circuit.edges["target"], strict=True)) == PATH
    assert circuit.faithfulness == pytest.approx(1, abs=0.02) and circuit.agreement == 1 and circuit.depth == 2
    assert circuit.random.abs().max() < 0.1
    assert circuit.curve["faithfulness"].iloc[[0, -1]].tolist() == [0, 1]
    assert di.path_patch(model, planted_pairs(), ["embed", "L0H0.v", "L1H1.v", "logits"]) == pytest.approx(1, abs=0.02)
    assert di.path_patch(model, planted_pairs(), ["embed", "L0H1.v", "L1H0.v", "logits"]) == pytest.approx(0, abs=0.02)
    assert hooks_on(model) == 0


def test_the_pairs_that_are_reported_on_were_never_searched():
    from dyckinterp.interventions.contrast import halves

    pairs = planted_pairs(20)[np.tile(np.arange(20), 5)]
    searched, held_out = halves(pairs, 0, 128, 512)
    assert len(searched) + len(held_out) == 100 and not set(searched.clean.strings) & set(held_out.clean.strings)


def test_the_first_symbol_twins_circuit_and_its_picture():
    circuit = di.find_circuit(di.load(FIRST_SYMBOL_TWIN), "first_symbol")
    names = ["embed→L0H0.k", "L0H0→L0MLP", "L0H0→logits", "L0MLP→logits"]
    assert (circuit.edges["source"] + "→" + circuit.edges["target"]).tolist() == names
    assert circuit.faithfulness == pytest.approx(0.98, abs=0.01)
    lines = {trace.name: trace.line for trace in di.plot.circuit(circuit).data}
    assert lines["L0MLP→logits"].width > 3 * lines["L0H0→logits"].width
    assert lines["embed→L0H0.k"].dash != lines["L0H0→L0MLP"].dash
    opposed = di.Circuit(**vars(circuit) | {"edges": circuit.edges.assign(effect=-circuit.edges["effect"])})
    assert di.plot.circuit(opposed).data[0].line.color != lines["L0H0→logits"].color


def test_a_twin_that_does_not_tell_the_pairs_apart_has_nothing_to_explain():
    model = di.load(FIRST_SYMBOL_TWIN)
    with pytest.warns(UserWarning, match="nothing to explain"):
        circuit = di.find_circuit(model, "nesting")
    assert circuit.edges.empty and np.isnan(circuit.faithfulness) and circuit.told_apart == 0
    assert "nothing to explain" in di.plot.circuit(circuit).layout.annotations[0].text
    with pytest.warns(UserWarning, match="nothing to explain"):
        assert np.isnan(di.faithfulness(model, [("embed", "logits")], "nesting"))


def test_patch_says_how_many_pairs_the_twin_tells_apart():
    model, pairs = di.load("L2-H4-wd0.001-i0-s0"), di.nesting_pairs()
    rejected = np.mean(stock_logit_diff(model, pairs.corrupt.strings) < 0)
    assert di.patch(model, pairs, "mlps")["told_apart"][0] == pytest.approx(rejected) == pytest.approx(0.36, abs=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: di.faithfulness(MODEL, [("L0H7", "logits")], PAIRS), "L0H7.*embed, L0H0, L0H1, L0MLP"),
        (lambda: di.faithfulness(MODEL, [("embed", "L0H0")], PAIRS), "L0H0.q, L0H0.k"),
        (lambda: di.faithfulness(MODEL, [("L1H0", "L0MLP")], PAIRS), "Valid sources: embed, L0H0, L0H1"),
        (lambda: di.faithfulness(MODEL, ("embed", "logits"), PAIRS), "is no edge"),
        (lambda: di.path_patch(MODEL, PAIRS, ["L0H0", "L0H1.v"]), "Valid sources: embed"),
        (lambda: di.path_patch(MODEL, PAIRS, ["L0H0"]), "a source and one or more targets"),
        (lambda: di.patch(MODEL, PAIRS, direction="back"), "restore, break"),
        (lambda: di.patch(MODEL, PAIRS, metric=lambda logits: logits), "a finite number for each string"),
        (lambda: di.find_circuit(MODEL, "count", 90, SMALL), "faithfulness"),
        (lambda: di.find_circuit(random_model(arch="lstm", hidden=4), PAIRS), "interchange"),
        (lambda: di.patch(random_model(arch="lstm", hidden=4), PAIRS, "edges"), "units"),
    ],
)
def test_bad_input_is_told_what_is_valid(call, message):
    with pytest.raises(ValueError, match=message):
        call()
