"""LayerNorm's gain in TransformerLens's helpers, and folding it away. The oracle is the model's own modules."""

import pytest
import torch
from cases import perturbed, random_model

import dyckinterp as di
from dyckinterp.models import any_model

MODEL = random_model(n_layers=2, n_heads=2, d_model=16)
TEXTS = ["()", "(()))(", ")(("]
CACHES = {
    "run_with_cache": lambda: MODEL.run_with_cache(TEXTS)[1],
    "di.cache": lambda: di.cache(MODEL, TEXTS),
    "a slice": lambda: MODEL.run_with_cache([*TEXTS, "()"])[1].apply_slice_to_batch_dim((0, 3)),
}


def close(ours, expected):
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("made_by", CACHES)
def test_logit_attributions_are_the_true_ones(made_by):
    cache, parts = CACHES[made_by](), di.attribute(MODEL, TEXTS)
    heads = cache.logit_attrs(cache.stack_head_results(pos_slice=-1), 1, incorrect_tokens=0, pos_slice=-1)
    assert heads.T.flatten().tolist() == pytest.approx(parts.query("kind == 'head'")["logit_diff"].tolist(), abs=1e-4)
    whole = cache.logit_attrs(cache.decompose_resid(pos_slice=-1), 1, pos_slice=-1).sum(0)
    close(whole + MODEL.ln_final.b @ MODEL.W_U[:, 1], MODEL(TEXTS)[:, -1, 1])
    close(cache.accumulated_resid(apply_ln=True)[-1] @ MODEL.W_U, MODEL(TEXTS))


@pytest.mark.parametrize("made_by", CACHES)
@pytest.mark.parametrize(
    ("layer", "mlp_input", "norm", "stream"),
    [
        (None, False, "ln_final", "blocks.1.hook_resid_post"),
        (1, False, "blocks.1.ln1", "blocks.1.hook_resid_pre"),
        (1, True, "blocks.1.ln2", "blocks.1.hook_resid_mid"),
    ],
)
def test_a_normalised_stack_sums_to_what_the_layer_norm_gives_less_its_bias(made_by, layer, mlp_input, norm, stream):
    cache, module = CACHES[made_by](), MODEL.get_submodule(norm)
    expected = module(cache[stream]) - module.b
    close(cache.apply_ln_to_stack(cache[stream][None], layer, mlp_input)[0], expected)
    close(cache.decompose_resid(layer, mlp_input, apply_ln=True).sum(0), expected)
    full = cache.get_full_resid_decomposition(layer, mlp_input, apply_ln=True)
    close(full.sum(0), expected)
    for directions in (MODEL.W_U, MODEL.W_U[:, 1]):
        projected = cache.get_full_resid_decomposition(layer, mlp_input, apply_ln=True, project_output_onto=directions)
        close(projected, full @ directions)
    if not mlp_input:
        close(cache.stack_head_results(layer, incl_remainder=True, apply_ln=True).sum(0), expected)
        neurons = cache.stack_neuron_results(layer, apply_ln=True, project_output_onto=MODEL.W_U)
        close(neurons, cache.stack_neuron_results(layer, apply_ln=True) @ MODEL.W_U)


@pytest.mark.parametrize(("heads", "width"), [(1, 16), (4, 16), (2, 4)])
def test_folding_keeps_the_logits_when_weights_are_square(heads, width):
    task = di.Task("letters", "abcdefghijklm", 14)  # 16 tokens and 16 positions
    record = perturbed(0.2, n_layers=2, n_heads=heads, d_model=width, task=task)
    model, texts = any_model.build(record.config, record.weights), ["abc", "mlkjih"]
    expected, folded = model(texts), any_model.build(record.config, record.weights, fold_ln=True)
    close(folded(texts), expected)
    close(model.fold_layer_norm(model.state_dict())["unembed.W_U"], folded.W_U)
    model.process_weights_()
    close(model(texts).log_softmax(2), expected.log_softmax(2))
