"""The habits of TransformerLens users: strings in, a cache, attention, head patching."""

import copy
import pickle

import numpy as np
import pytest
import torch
from cases import EDGES, FIRST_SYMBOL_TWIN, SMALL, random_model, strings
from hypothesis import given
from transformer_lens import HookedTransformer, patching
from transformers import AutoTokenizer

import dyckinterp as di

MODELS = {
    "transformer": random_model(n_heads=2, d_model=16),
    "lstm read after the padding": random_model(arch="lstm", hidden=4, d_model=4),
    "lstm read at END": random_model(arch="lstm", hidden=4, d_model=4, readout="end"),
}
MODELS["ablated"] = di.ablate(MODELS["transformer"], 0, "zero")
MODELS["pickled"] = pickle.loads(pickle.dumps(MODELS["transformer"]))
MODELS["ablated lstm"] = di.ablate(MODELS["lstm read at END"], unit=(0, 0), method="zero")


def test_the_opening_steps_of_a_transformer_lens_tutorial():
    model = di.load(FIRST_SYMBOL_TWIN)
    assert type(model) is HookedTransformer
    assert model.to_tokens("(())").tolist() == [[0, 3, 3, 4, 4, 2]]
    assert model.to_str_tokens("(())") == ["START", "(", "(", ")", ")", "END"]
    assert model.to_string(model.to_tokens("()")) == ["START()END"]
    assert model.to_single_token(")") == 4 and model.get_token_position(")", "(())") == 3

    logits, cache = model.run_with_cache("(())", remove_batch_dim=True)
    assert logits[0, -1, :2].argmax() == 1
    assert cache["pattern", 0].shape == (2, 6, 6)
    assert torch.allclose(
        cache["pattern", 0][:, -1], di.cache(model, ["(())", "()()()"]).at_end(("pattern", 0))[0, :, :6]
    )

    pairs = di.first_symbol_pairs()[:20]
    clean, corrupt = model.to_tokens(pairs.clean.strings), model.to_tokens(pairs.corrupt.strings)
    patched = patching.get_act_patch_attn_head_out_all_pos(
        model, corrupt, model.run_with_cache(clean)[1], lambda logits: di.logit_diff(logits, corrupt).mean()
    )
    assert patched[0].tolist() == pytest.approx(di.patch(model, pairs)["patched"].tolist(), abs=1e-3)


@pytest.mark.parametrize("kind", MODELS)
@given(string=strings)
def test_the_last_position_of_one_string_is_where_the_model_is_read(kind, string):
    model = MODELS[kind]
    assert model(string)[0, -1, :2].softmax(0)[1].item() == pytest.approx(di.predict(model, string)[0], abs=1e-5)
    assert model.to_str_tokens(string)[: len(string) + 2] == ["START", *string, "END"]


@pytest.mark.parametrize("kind", MODELS)
def test_logit_diff_reads_each_string_of_a_batch_in_any_form(kind):
    model, dataset = MODELS[kind], di.Dataset(EDGES)
    for form in (EDGES, dataset, dataset.tokens, torch.tensor(dataset.tokens), di.to_tokens(EDGES)):
        said = di.logit_diff(model(form), form).sigmoid().detach().numpy()
        assert said == pytest.approx(di.predict(model, form), abs=1e-5)
    assert model.run_with_cache("()")[1]["hook_embed"].shape[:2] == model.to_tokens("()").shape


def test_logit_diff_gives_the_true_accuracies_and_never_guesses_an_lstms_readout():
    model, data = di.load(FIRST_SYMBOL_TWIN), di.make_data()
    with torch.no_grad():
        said = di.logit_diff(model(data.ood_test.tokens), data.ood_test.tokens) > 0
    assert np.mean(said.numpy() == data.ood_test.labels) == 0.546

    lstm = MODELS["lstm read after the padding"]
    logits = lstm(EDGES).detach().clone()
    with pytest.raises(ValueError, match="model"):
        di.logit_diff(logits, EDGES)
    assert torch.equal(di.logit_diff(logits, EDGES, lstm), logits[:, -1, 1] - logits[:, -1, 0])


@pytest.mark.parametrize("kind", ["transformer", "lstm read at END"])
@pytest.mark.parametrize(("text", "message"), [("(a)", "'a'"), ("(" * 41, "40"), (["()", "[]"], r"'\['")])
def test_text_that_is_no_bracket_string_is_refused(kind, text, message):
    with pytest.raises(ValueError, match=message):
        MODELS[kind](text)


def test_rules_take_strings_datasets_arrays_and_tensors():
    texts = ["(())", "())(", ")(()", "(("]
    for form in (texts, np.array(texts), di.Dataset(texts), di.Dataset(texts).tokens, di.to_tokens(texts)):
        assert di.rules.nested(form).tolist() == [True, False, False, False]
        assert di.rules.equal_count(form).tolist() == [True, True, True, False]
        assert di.rules.first_symbol(form).tolist() == [True, True, False, False]
        assert di.rules.equal_count_first_symbol(form).tolist() == [True, True, False, False]


@pytest.mark.filterwarnings("ignore:the model (hardly )?tells")
@pytest.mark.parametrize("kind", [torch.bfloat16, torch.float16, torch.float64])
def test_a_model_in_another_precision_gives_nearly_the_same(kind):
    exact, other = (
        random_model(n_heads=2, d_model=16),
        random_model(n_heads=2, d_model=16).to(kind, print_details=False),
    )
    calls = [
        lambda model: di.predict(model, EDGES),
        lambda model: di.attention(model, EDGES)["attention"],
        lambda model: di.attribute(model, EDGES).select_dtypes("float"),
        lambda model: di.patch(model, "count", data=SMALL)["patched"],
        lambda model: di.predict(di.ablate(model, 0, "mean", SMALL), EDGES),
    ]
    for call in calls:
        assert np.asarray(call(other)) == pytest.approx(np.asarray(call(exact)), abs=0.1)
    assert len(di.head_scores(other, SMALL)) == len(di.head_scores(exact, SMALL))
    assert len(di.probe(other, targets="count", data=SMALL)) == len(di.probe(exact, targets="count", data=SMALL))
    assert len(di.localize(other, SMALL).table) == 2


@pytest.mark.parametrize(("symbols", "text"), [(["SEND", "PADS", "END."], "SEND END. PADS"), ("DENS", "SEND")])
def test_a_saved_tokenizer_finds_no_mark_within_the_text(symbols, text):
    model = random_model(n_heads=2, d_model=16, task=di.Task("mail", symbols, 4))
    model.tokenizer.save_pretrained("saved")
    for tokenizer in (model.tokenizer, AutoTokenizer.from_pretrained("saved"), copy.deepcopy(model).tokenizer):
        assert [tokenizer.encode(text)] == model.to_tokens(text).tolist()
