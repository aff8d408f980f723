"""The last position of a batch is each string's END. The oracle is each string alone, which has no padding."""

import pytest
import torch
from cases import random_model, strings
from hypothesis import given, settings, strategies
from transformer_lens import HookedTransformer, patching

import dyckinterp as di
from dyckinterp.language.tokens import END, PAD, START
from dyckinterp.models.padding import by_position

MODELS = {
    "transformer": random_model(n_layers=2, n_heads=2, d_model=16),
    "rotary": random_model(n_layers=2, n_heads=2, d_model=16, positions="rotary"),
    "lstm read at END": random_model(arch="lstm", n_layers=2, hidden=4, d_model=4, readout="end"),
    "lstm read after the padding": random_model(arch="lstm", n_layers=2, hidden=4, d_model=4),
}
MODEL = MODELS["transformer"]
TEXTS = ["()", "(()))(", "", ")(("]


def close(ours, expected):
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)


def one_by_one(model, texts=TEXTS):
    return torch.cat([model(text)[:, -1] for text in texts])


def test_a_counter_does_not_look_nested(study):
    twin, test = study["L1-H2-wd0-i0-s0"], study.data.ood_test
    with torch.no_grad():
        said = twin.model(test.strings)[:, -1, :2].argmax(1).bool().numpy()
    assert (said == test.labels).mean() == twin.ood_acc < 0.02


@pytest.mark.parametrize("kind", MODELS)
@settings(max_examples=5)
@given(texts=strategies.lists(strings, min_size=2, max_size=3))
def test_the_last_position_has_each_strings_own_logits_and_activations(kind, texts):
    model, expected = MODELS[kind], one_by_one(MODELS[kind], texts)
    trimmed = model.tokenizer(texts, padding=True, return_tensors="pt")["input_ids"]
    for form in (texts, di.to_tokens(texts), trimmed):
        close(model(form)[:, -1], expected)
    alone = model.run_with_cache(texts[0])[1]
    for cache in (model.run_with_cache(texts)[1], di.cache(model, texts)):
        for name, values in alone.items():
            last = by_position(name, values)[0, -1]
            close(by_position(name, cache[name])[0, -1][..., : last.shape[-1]], last)


def test_every_way_to_run_a_transformer_has_end_last():
    expected, name = one_by_one(MODEL), "blocks.0.hook_resid_post"
    close(MODEL(TEXTS, return_type="both").logits[:, -1], expected)
    close(MODEL.run_with_hooks(TEXTS, fwd_hooks=[(name, lambda value, hook: None)])[:, -1], expected)
    assert MODEL(TEXTS, return_type=None) is None
    stream = MODEL(TEXTS, stop_at_layer=1)
    close(MODEL.run_with_cache(TEXTS, pos_slice=-1)[1][name][:, 0], stream[:, -1])
    close(stream[:, -1], di.cache(MODEL, TEXTS).at_end(name))


@pytest.mark.parametrize("kind", ["transformer", "rotary"])
@pytest.mark.parametrize("layer", [0, 1])
def test_a_pass_that_starts_from_a_stream_finds_its_padding(kind, layer):
    model, unfinished = MODELS[kind], torch.tensor([[START, 3, 3, 3]])
    for tokens in (model.to_tokens(TEXTS), unfinished):
        close(model(model(tokens, stop_at_layer=layer), start_at_layer=layer), model(tokens))


def test_the_loss_leaves_out_the_padding():
    each = torch.cat([HookedTransformer.forward(MODEL, text, "loss", loss_per_token=True)[0] for text in TEXTS])
    close(MODEL(TEXTS, return_type="loss"), each.mean())


def test_only_padding_after_end_is_replaced_and_by_the_rows_last_token():
    tokens = torch.tensor([[PAD, START, 3, END, 4, PAD], [START, 3, 4, PAD, PAD, PAD]])
    expected = HookedTransformer.forward(MODEL, tokens).clone()
    expected[0, -1] = expected[0, 4]
    assert torch.equal(MODEL(tokens), expected)


@pytest.mark.parametrize("name", ["hook_embed", "blocks.0.attn.hook_k", "blocks.1.hook_resid_post", "unembed.hook_out"])
def test_an_edit_of_end_shows_in_the_last_position(name):
    def run(texts):
        def edit(value, hook):
            value[range(len(texts)), [len(text) + 1 for text in texts]] *= -2

        with MODEL.hooks([(name, edit)]):
            logits, cache = MODEL.run_with_cache(texts)
            return logits[:, -1], cache[name][:, -1], di.cache(MODEL, texts)[name][:, -1]

    for ours, alone in zip(run(TEXTS), zip(*(run([text]) for text in TEXTS), strict=True), strict=True):
        close(ours, torch.cat(alone))
    assert not torch.allclose(run(TEXTS)[0], one_by_one(MODEL), atol=1e-3)


def test_an_edit_of_an_lstms_end_shows_in_the_last_position():
    model, name = MODELS["lstm read at END"], "blocks.1.hook_hidden"
    with model.hooks([(name, lambda value, hook: 0 * value if hook.ctx["position"] == 3 else value)]):
        logits, cache = model.run_with_cache(TEXTS)
    close(logits[0, -1], model.unembed.bias)
    assert not cache[name][0, -1].any()


@pytest.mark.parametrize("kind", MODELS)
def test_gradients_flow_from_the_last_position(kind):
    model = MODELS[kind]
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    expected = torch.autograd.grad(one_by_one(model).sum(), weights)
    close(torch.autograd.grad(model(TEXTS)[:, -1].sum(), weights), expected)
    close(torch.autograd.grad(model.run_with_cache(TEXTS)[0][:, -1].sum(), weights), expected)


def test_a_tutorials_patching_metric_reads_the_answer():
    def patched(clean, corrupt):
        cache = MODEL.run_with_cache(clean)[1]
        return patching.get_act_patch_attn_head_out_all_pos(
            MODEL, MODEL.to_tokens(corrupt), cache, lambda logits: (logits[:, -1, 1] - logits[:, -1, 0]).sum()
        )

    close(patched(["()", "(())()"], [")(", "))(()("]), patched("()", ")(") + patched("(())()", "))(()("))


def test_a_hook_may_run_the_model_on_other_strings_of_the_same_shape():
    seen, name = [], "blocks.0.hook_resid_post"

    def run_again(value, hook):
        if not seen:
            seen.append(None)
            seen.append(MODEL.run_with_cache(TEXTS[::-1])[1][name])

    with MODEL.hooks([("hook_embed", run_again)]):
        cache = MODEL.run_with_cache(TEXTS)[1]
    close(seen[1].flip(0), cache[name])
