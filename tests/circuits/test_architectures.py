"""Twins without positions, with rotary ones, or without MLPs, against stock TransformerLens hooks."""

import numpy as np
import pytest
import torch
from cases import EDGES, SMALL, kernel_fault, planted_pairs, random_model, stock_logit_diff
from hypothesis import given, strategies

import dyckinterp as di
from dyckinterp.models import any_model
from dyckinterp.models.examination import examine
from dyckinterp.twins import twin_file
from train.bench.stock_edges import StockEdges

pytestmark = pytest.mark.filterwarnings("ignore:the model (hardly )?tells", "ignore:.* pairs run the other way")
KINDS = {
    "rotary": {"positions": "rotary"},
    "attnonly": {"attention_only": True},
    "rotary-attnonly": {"positions": "rotary", "attention_only": True},
}
PAIRS = di.Pairs(["(())", "()", "((()))", "(" * 20 + ")" * 20], [")(()", "))", ")(())(", ")" * 40])


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    return random_model(n_layers=2, n_heads=2, d_model=16, **KINDS[request.param])


def margins(model, strings):
    p_true = di.predict(model, strings)
    return np.log(p_true / (1 - p_true))


def test_it_is_a_plain_twin_whose_answers_are_its_forward_passs(model):
    assert examine(model).plain is not None
    assert margins(model, EDGES) == pytest.approx(stock_logit_diff(model, EDGES), abs=1e-4)


@pytest.mark.parametrize("positions", [None, range(-1, 41)])
def test_every_edge_agrees_with_stock_hooks(model, positions):
    found, stock = di.patch(model, PAIRS, "edges", positions=positions), StockEdges(model, PAIRS.corrupt, PAIRS.clean)
    expected = [stock.patched([edge]) for edge in zip(found["source"], found["target"], strict=True)]
    assert found["patched"].tolist() == pytest.approx(expected, abs=1e-4)
    assert found["source"].str.contains("MLP").any() != model.cfg.attn_only


@pytest.mark.parametrize("hooked", [False, True])
def test_mean_ablation_agrees_with_stock_hooks(model, hooked):
    tokens, name = di.to_tokens(SMALL.id_test), "blocks.0.attn.hook_z"
    mean = model.run_with_cache(tokens)[1][name][tokens != 1].mean(0)

    def at_mean(z, hook):
        return torch.stack([z[:, :, 0], mean[1].expand_as(z[:, :, 1])], dim=2)

    with model.hooks([(name, lambda z, hook: z)] if hooked else []):  # which takes the way through hooks
        found = di.patch(model, PAIRS, replacement="mean", data=SMALL)["patched"][1]
    assert found == pytest.approx(stock_logit_diff(model, PAIRS.corrupt.strings, [(name, at_mean)]).mean(), abs=1e-4)
    expected = stock_logit_diff(model, EDGES, [(name, at_mean)])
    assert margins(di.ablate(model, (0, 1), "mean", SMALL), EDGES) == pytest.approx(expected, abs=1e-4)


def test_attributions_sum_to_the_answer(model):
    found = di.attribute(model, EDGES).groupby("row")["logit_diff"].sum()
    assert found.tolist() == pytest.approx(stock_logit_diff(model, EDGES), abs=1e-4)


def test_a_circuit_is_drawn_on_the_twins_own_graph(model):
    circuit = di.find_circuit(model, planted_pairs(60))
    assert circuit.curve["edges"].max() == len(circuit.graph.edges) == (29 if model.cfg.attn_only else 46)
    drawn = [annotation.text for annotation in di.plot.circuit(circuit).layout.annotations]
    assert "L1H1" in drawn and ("L0MLP" in drawn) != model.cfg.attn_only


def test_it_is_saved_folded_and_mixed_as_the_same_model(model):
    expected = di.predict(model, EDGES)
    path = di.save(model, "model.safetensors")
    others = [
        di.load(path),
        di.load(path, fold_ln=True),
        di.transplant(model, model, "all"),
        di.interpolate(model, model),
    ]
    for other in [*others, di.load(di.save(others[1], "folded.safetensors"))]:
        assert di.predict(other, EDGES) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(ValueError, match=r"one shape.*(attention-only|rotary positions)"):
        di.interpolate(model, random_model(n_layers=2, n_heads=2, d_model=16))


def test_the_other_analyses_run(model):
    assert set(di.cache(model, "()")) == set(model.run_with_cache("()")[1])
    assert len(di.localize(model, SMALL).table) == len(di.head_effects(model, SMALL, "resample")) == 4
    assert di.similarity(model, model, SMALL).query("a == b")["cka"].tolist() == pytest.approx([1] * 6)
    assert di.id_features(model, SMALL)["margin_true"] == pytest.approx(
        margins(model, (both := SMALL.id_test + SMALL.train)[both.labels]).mean(), abs=1e-4
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda model: di.ablate(model, mlp="all"),
        lambda model: di.ablate(model, neuron=(0, 0)),
        lambda model: di.patch(model, PAIRS, "mlps"),
        lambda model: di.patch(model, PAIRS, "neurons"),
        lambda model: di.transplant(model, model, mlp=0),
    ],
)
def test_an_mlp_that_is_not_there_is_refused_by_name(call):
    with pytest.raises(ValueError, match="attention-only"):
        call(random_model(n_heads=2, d_model=16, attention_only=True))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """One layer without positions, trained with every other factor changed too."""
    factors = {"positions": "none", "init_scale": 4, "beta2": 0.9, "eps": 1e-5, "clip": 0.5, "weight_decay": 0.01}
    usual = {"layers": 1, "init_seeds": 0, "d_model": 16, "examples": 800, "data": SMALL, "quiet": True}
    return di.run_sweep(**factors, **usual, out=tmp_path_factory.mktemp("run"), report=False)[0]


@given(strategies.text("()", max_size=40).flatmap(lambda s: strategies.tuples(*[strategies.permutations(s)] * 2)))
def test_one_layer_without_positions_answers_by_the_counts_alone(trained, orders):
    one, other = stock_logit_diff(trained.model, ["".join(order) for order in orders])
    assert one == pytest.approx(other, abs=1e-5)
    assert abs(np.diff(stock_logit_diff(trained.model, ["((((", "(())"]))) > 1e-3  # other counts do change it


@pytest.mark.skipif(bool(kernel_fault()), reason="needs the kernel")
@pytest.mark.usefixtures("without_workers")
def test_such_a_twin_is_regrown_replayed_and_forked_by_its_name(trained):
    (again,) = di.regrow(trained.name, examples=800, data=SMALL, quiet=True)
    same, unclipped = di.fork(trained, at=400, clip=[0.5, None], quiet=True)
    assert again.sha256 == same.sha256 == trained.sha256 != unclipped.sha256
    assert (same.parent_rule, unclipped.parent_rule) == (trained.rule, None)
    assert di.stats.fate(di.load_population("runs/forks"))["clip"].unique().tolist() == [0.5, np.inf]
    assert not unclipped.model.W_pos.any()


def test_a_model_that_was_given_positions_is_not_saved_as_one_without(trained):
    model = any_model.clone(trained.model)
    assert twin_file.read(di.save(model, "model.safetensors")).config.positions == "none"
    model.W_pos.data[3] = 1
    assert twin_file.read(di.save(model, "model.safetensors")).config.positions == "learned"
