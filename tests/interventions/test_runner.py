"""The runner's three ways of making an edit must agree, and the kernel may score only what it computes exactly."""

import numpy as np
import pytest
import torch
from cases import EDGES, SMALL, kernel_fault, random_model, stock_logit_diff
from hypothesis import given, strategies

import dyckinterp as di
from dyckinterp.interventions.edits import Edit, HeadOutput, MlpOutput, Neuron, Residual
from dyckinterp.interventions.graph import graph_of
from dyckinterp.interventions.runner import Runner, means_of
from dyckinterp.kernel import cpu

pytestmark = pytest.mark.filterwarnings("ignore:the model (hardly )?tells")
SHAPE = {"n_layers": 2, "n_heads": 2, "d_model": 16}
MODEL, HOOKED = random_model(**SHAPE), random_model(**SHAPE)
HOOKED.add_hook("hook_embed", lambda value, hook: value)  # so that it runs through its own forward pass
PAIRS = di.Pairs(["(())", "()", "((())("], [")(()", "))", ")(())("])
MEANS = means_of(MODEL, SMALL.id_test.tokens)

either = strategies.integers(0, 1)
places = strategies.none() | strategies.lists(strategies.integers(-3, 5), min_size=1, max_size=3).map(tuple)
values = strategies.sampled_from(["donor", "mean", "zero"])
node_edits = strategies.one_of(
    strategies.builds(Edit, strategies.builds(HeadOutput, either, either), values | strategies.just("uniform"), places),
    strategies.builds(Edit, strategies.builds(MlpOutput, either), values, places),
    strategies.builds(Edit, strategies.builds(Neuron, either, strategies.integers(0, 63)), values, places),
)
stream_edits = strategies.builds(Edit, strategies.builds(Residual, either), strategies.just("donor"), places)
edge_edits = strategies.builds(
    Edit, strategies.sampled_from(graph_of(2, 2).edges), values | strategies.just("intact"), places
)
FAST, SLOW = (Runner(m, PAIRS.corrupt.tokens, PAIRS.clean.tokens, lambda: MEANS) for m in (MODEL, HOOKED))
DEEP = random_model(**SHAPE | {"n_layers": 3})
edits_in_weights = strategies.builds(
    Edit, strategies.builds(HeadOutput, strategies.integers(0, 2), either), strategies.sampled_from(["zero", "uniform"])
)


def runs_of(edits):
    """A run edits each site once, and the stream at one layer at most."""
    run = strategies.lists(edits, max_size=5, unique_by=lambda edit: isinstance(edit.site, Residual) or edit.site)
    return strategies.lists(run, min_size=1, max_size=3)


@given(runs_of(node_edits | stream_edits) | runs_of(node_edits | edge_edits))
def test_edits_in_the_graph_agree_with_hooks(runs):
    assert FAST.scan(runs) == pytest.approx(SLOW.scan(runs), abs=1e-5)


def test_means_agree_with_hooks():
    for name, mean in means_of(HOOKED, SMALL.id_test.tokens).items():
        assert torch.allclose(MEANS[name], mean, atol=1e-5), name


@pytest.mark.parametrize("method", ["zero", "mean"])
def test_ablating_neurons_matches_stock_hooks(method):
    tokens, name = di.to_tokens(SMALL.id_test), "blocks.0.mlp.hook_post"
    mean = MODEL.run_with_cache(tokens)[1][name][tokens != di.to_tokens("")[0, -1]].mean(0)

    def replace(value, hook):
        value[..., [3, 40]] = mean[[3, 40]] if method == "mean" else 0

    ablated = di.ablate(MODEL, neuron=[(0, 3), (0, 40)], method=method, data=SMALL)
    expected = stock_logit_diff(MODEL, EDGES, [(name, replace)])
    assert stock_logit_diff(ablated, EDGES) == pytest.approx(expected, abs=1e-5)
    assert stock_logit_diff(MODEL, EDGES) != pytest.approx(expected, abs=1e-3)


def test_neurons_under_a_users_metric_at_one_position_match_stock_hooks():
    pairs = di.Pairs(["(())", "()()"], [")(()", "))(("])
    table = di.patch(MODEL, pairs, "neurons", metric=lambda logits: logits.softmax(-1)[:, 1], positions=2)
    donor = MODEL.run_with_cache(di.to_tokens(pairs.clean))[1]["blocks.0.mlp.hook_post"]
    row = table.loc[table["effect"].abs().idxmax()]

    def swap(value, hook):
        value[:, 2, int(row["neuron"])] = donor[:, 2, int(row["neuron"])]

    difference = stock_logit_diff(MODEL, pairs.corrupt.strings, [("blocks.0.mlp.hook_post", swap)])
    assert row["patched"] == pytest.approx(np.mean(1 / (1 + np.exp(-difference))), abs=1e-6)
    assert len(table) == 128 and abs(row["effect"]) > 1e-4


def test_resampling_a_head_is_patching_it_from_a_string_of_its_length():
    model, donor = di.load("L1-H2-wd0-i0-s2"), ")" + "(" * 10 + ")" * 9
    strings = [string for string in di.make_data().ood_test.strings if len(string) == 20]
    table = di.head_effects(model, strings, "resample", means_from=[donor])
    donated = model.run_with_cache(di.to_tokens(donor))[1]["z", 0]
    for head in (0, 1):

        def swap(value, hook, head=head):
            value[:, :, head] = donated[:, :, head]

        accuracy = np.mean(stock_logit_diff(model, strings, [("blocks.0.attn.hook_z", swap)]) < 0)
        assert table["data_intact"][head] + table["data_change_resample"][head] == pytest.approx(accuracy)
    assert table["data_change_resample"][0] > 0.2


def _edit_a_weight(model):
    model.blocks[0].attn.W_V.data *= 2


def _give_an_output_bias(model):
    model.unembed.b_U.data[1] = 3


CHANGES = {
    "a weight": (_edit_a_weight, True),
    "an output bias": (_give_an_output_bias, True),
    "a hook": (lambda m: m.add_hook("hook_embed", lambda value, hook: 2 * value), False),
    "a permanent hook": (lambda m: m.add_perma_hook("hook_embed", lambda value, hook: 2 * value), False),
    "a torch hook": (lambda m: m.blocks[0].mlp.register_forward_hook(lambda module, given, made: 2 * made), False),
    "a torch pre-hook": (lambda m: m.ln_final.register_forward_pre_hook(lambda module, given: given[0] ** 2), False),
    "another module": (lambda m: setattr(m.blocks[0], "mlp", torch.nn.Identity()), False),
    "another forward": (lambda m: setattr(m.blocks[0].mlp, "forward", lambda value: value), False),
    "another activation": (lambda m: setattr(m.blocks[0].mlp, "act_fn", torch.relu), False),
    "another epsilon": (lambda m: setattr(m.ln_final, "eps", 1.0), False),
    "another scale": (lambda m: setattr(m.blocks[0].attn, "attn_scale", 0.1), False),
    "another setting": (lambda m: setattr(m.cfg, "attn_scores_soft_cap", 0.01), False),
}


@pytest.mark.skipif(bool(kernel_fault()), reason="needs the kernel")
@pytest.mark.parametrize("change", CHANGES)
def test_predict_follows_any_change_to_a_model(change, monkeypatch):
    model, calls, score = random_model(**SHAPE), [], cpu.score_variants
    before = di.predict(model, EDGES)
    monkeypatch.setattr(cpu, "score_variants", lambda *arguments: calls.append(1) or score(*arguments))
    make, on_the_kernel = CHANGES[change]
    make(model)
    after = di.predict(model, EDGES)
    assert after == pytest.approx(1 / (1 + np.exp(-stock_logit_diff(model, EDGES))), abs=1e-5)
    assert after != pytest.approx(before, abs=1e-4) and bool(calls) == on_the_kernel


@given(strategies.lists(strategies.lists(edits_in_weights, max_size=3, unique_by=lambda edit: edit.site), max_size=6))
def test_runs_that_share_layers_in_the_kernel_equal_each_run_alone(runs):
    runner = Runner(DEEP, SMALL.ood_test.tokens)
    together = runner.scan(runs)
    assert all(np.array_equal(logits, runner.logits(run)) for logits, run in zip(together, runs, strict=True))
