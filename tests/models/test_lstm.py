import pickle

import numpy as np
import pytest
import torch
from cases import EDGES, ON_GPU, SMALL, hooks_on, random_model
from scipy.special import expit

import dyckinterp as di
from dyckinterp.models.lstm import STEP_HOOKS

TOKENS = di.to_tokens(EDGES)


@pytest.fixture
def model():
    return random_model(arch="lstm", n_layers=2, hidden=12, d_model=8)


def counter_lstm(unit):
    """One cell adds up the brackets, and the next two fire when the total is off zero."""
    model = random_model(arch="lstm", hidden=6, d_model=2, readout="end")
    lstm, above, below = model.lstm, (unit + 1) % 6, (unit + 2) % 6
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
        model.embed.weight[3:, 0] = torch.tensor([1.0, -1.0])
        bias, from_input, from_hidden = (
            lstm.bias_ih_l0.view(4, 6),
            lstm.weight_ih_l0.view(4, 6, 2),
            lstm.weight_hh_l0.view(4, 6, 6),
        )
        bias[[0, 1, 3], unit], from_input[2, unit, 0] = 20, 20
        for reader, sign in ((above, 1), (below, -1)):
            bias[:, reader] = torch.tensor([-10.0, -20, 20, 20])
            from_hidden[0, reader, unit] = 30 * sign
        model.unembed.weight[0, [above, below]], model.unembed.bias[1] = 10, 3
    return model


@pytest.mark.parametrize("layers", [[0], [1], [0, 1]])
@pytest.mark.parametrize("training", [True, False])
def test_the_hooked_and_fused_paths_agree_in_outputs_and_gradients(model, layers, training):
    def run(hooks):
        logits = model.run_with_hooks(TOKENS, fwd_hooks=hooks)
        return [logits, *torch.autograd.grad(logits.square().mean(), list(model.parameters()))]

    def look(value, hook):
        seen.append((hook.layer(), hook.ctx["position"], value.shape))

    seen = []
    model.train(training)
    stepwise = run([(f"blocks.{layer}.hook_cell", look) for layer in layers])
    assert seen == [(layer, position, (len(EDGES), 12)) for layer in layers for position in range(42)]
    torch.testing.assert_close(stepwise, run([]), atol=1e-5, rtol=0)


def test_a_torch_pre_hook_takes_effect_with_no_other_hook(model):
    expected = model.run_with_hooks(TOKENS, fwd_hooks=[("blocks.0.hook_cell", lambda value, hook: value / 2)])
    assert not torch.allclose(model(TOKENS), expected, atol=1e-3)
    model.blocks[0].hook_cell.register_forward_pre_hook(lambda _, inputs: inputs[0] / 2)
    torch.testing.assert_close(model(TOKENS), expected)


def test_the_cache_stacks_steps_that_obey_the_lstm_equations(model):
    cache = model.run_with_cache(TOKENS)[1]
    i, f, g, o, cell, hidden = (cache[f"blocks.1.hook_{name}"] for name in STEP_HOOKS)
    assert cache["hook_embed"].shape == (len(EDGES), 42, 8)
    torch.testing.assert_close(cell[:, 1:], f[:, 1:] * cell[:, :-1] + (i * g)[:, 1:])
    torch.testing.assert_close(hidden, o * cell.tanh())
    torch.testing.assert_close(hidden, model.lstm(model.embed(TOKENS))[0])
    torch.testing.assert_close(di.cache(model, EDGES, "hidden", batch_size=5)["blocks.1.hook_hidden"], hidden)
    assert hooks_on(model) == 0


@pytest.mark.parametrize(
    "name", ["hook_embed", "blocks.0.hook_cell", "blocks.0.hook_hidden", "blocks.1.hook_forget_gate"]
)
def test_an_edit_leaves_earlier_steps_and_changes_later_ones(model, name):
    def edit(value, hook):
        if hook.ctx["position"] == 5:
            value += 1

    change = (model.run_with_hooks(TOKENS, fwd_hooks=[(name, edit)]) - model(TOKENS)).abs().amax((0, 2))
    assert change[:5].max() < 1e-6 and change[5:8].min() > 1e-4


@pytest.mark.parametrize("readout", ["last", "end"])
def test_the_answer_is_read_where_the_config_says(readout):
    model = random_model(arch="lstm", hidden=12, readout=readout)
    false, true = model(di.to_tokens("(())"))[0, 41 if readout == "last" else 5].tolist()
    assert di.predict(model, "(())")[0] == pytest.approx(expit(true - false), abs=1e-6)


@pytest.mark.parametrize("method", ["mean", "zero"])
def test_ablating_a_unit_matches_a_hook(model, method):
    tokens = di.to_tokens(SMALL.id_test)
    mean = model.run_with_cache(tokens)[1]["blocks.0.hook_hidden"][tokens != 1][:, 3].mean()

    def hold(value, hook):
        value[:, 3] = mean * (method == "mean")

    ablated = pickle.loads(pickle.dumps(di.ablate(model, unit=(0, 3), method=method, data=SMALL)))
    expected = model.run_with_hooks(TOKENS, fwd_hooks=[("blocks.0.hook_hidden", hold)])
    torch.testing.assert_close(di.ablate(ablated, unit=[])(TOKENS), expected, atol=1e-5, rtol=0)
    assert not torch.allclose(model(TOKENS), expected, atol=1e-3)


@pytest.mark.parametrize(
    "wrong", [lambda m: di.ablate(m, head=(0, 0)), di.head_scores, di.head_effects, di.patch, di.attribute]
)
def test_what_needs_heads_points_to_units(model, wrong):
    with pytest.raises(ValueError, match="unit="):
        wrong(model)


@pytest.mark.parametrize("unit", [0, 4])
def test_a_planted_counter_is_found_probed_and_drawn(unit):
    model = counter_lstm(unit)
    assert di.accuracy(model, SMALL.id_test) == 1
    assert di.localize(model, SMALL).counting == [(0, unit)]
    assert di.probe(model, targets="depth", data=SMALL)["score"].item() > 0.999
    depth, cell = di.plot.cell_traces(model, "(()))").data[:2]
    assert cell.name == f"L0U{unit}" and np.allclose(cell.y, depth.y, atol=1e-3)


def test_analyses_run_in_full_float32_and_leave_the_users_setting(request):
    torch.backends.cuda.matmul.allow_tf32 = True
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    seen = set()

    def look(*_):
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        if torch.__version__ >= "2.9":
            seen.update(each.fp32_precision != "ieee" for each in (matmul, cudnn.rnn))
        else:
            seen.update(each.allow_tf32 for each in (matmul, cudnn))

    lstm, transformer = random_model(arch="lstm", hidden=8), random_model(n_heads=2)
    lstm.lstm.register_forward_hook(look)
    transformer.blocks[0].register_forward_hook(look)
    lstm(di.to_tokens("()"))
    for analysis in (di.predict, di.cache, di.attribute):
        analysis(transformer, "()")
    assert seen == {False} and torch.backends.cuda.matmul.allow_tf32 and torch.backends.cudnn.allow_tf32


@ON_GPU
def test_on_a_gpu_an_lstms_fused_and_hooked_paths_agree():
    model, tokens = di.load("lstm-L2-h128-wd0-i0-s0", device="cuda"), di.to_tokens(di.make_data().ood_test)
    assert (model(tokens) - model.run_with_cache(tokens)[0]).abs().max() < 1e-3
