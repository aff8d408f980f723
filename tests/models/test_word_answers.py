"""Twins whose answers are words, or that were trained on next tokens, against stock TransformerLens and torch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from transformer_lens import HookedTransformer

import dyckinterp as di
from dyckinterp.language.training_rows import rows_of
from dyckinterp.models import any_model, inference, naming
from dyckinterp.models.examination import examine
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import initial_weights

DATA = di.make_data(task="questions", train_size=400, test_size=60)
QUESTIONS, BRACKETS = DATA.task, di.Dataset("").task
LETTERS = di.Task("letters", "ab", 4, answers=["yes", "a", "c"], max_output=3)
KINDS = {
    "transformer": {"n_layers": 2, "n_heads": 2},
    "next-token transformer": {"n_layers": 2, "n_heads": 2, "objective": "next-token"},
    "lstm": {"arch": "lstm", "hidden": 16, "readout": "end"},
    "lstm that reads the padding": {"arch": "lstm", "hidden": 16, "readout": "last"},
    "next-token lstm": {"arch": "lstm", "hidden": 16, "readout": "end", "objective": "next-token"},
}


def random_twin(task, kind="next-token transformer", seed=0, **factors):
    config, random = TwinConfig(task=task, d_model=16, **KINDS[kind] | factors), np.random.RandomState(seed)
    weights = {name: random.normal(0, 0.5, each.shape).astype("f") for name, each in initial_weights(config).items()}
    return any_model.build(config, weights)


@torch.no_grad()
def stock_answer_logits(model, strings):
    tokens, task = di.to_tokens(strings), strings.task
    if isinstance(model, HookedTransformer):
        logits = HookedTransformer.forward(model, tokens)
    else:
        logits = model.unembed(model.lstm(model.embed(tokens))[0])
    read = logits[:, -1] if getattr(model.cfg, "readout", "") == "last" else logits[tokens == 2]
    if read.shape[1] == len(task.answers):
        return read
    return read[:, [task.alphabet.tokens.index(each) if isinstance(each, str) else int(each) for each in task.answers]]


@pytest.mark.parametrize("kind", KINDS)
def test_predictions_are_the_softmax_over_the_answers(kind):
    model, strings = random_twin(QUESTIONS, kind), DATA.id_test
    if isinstance(model, HookedTransformer):
        model.unembed.b_U.normal_(generator=torch.Generator().manual_seed(0))
    expected = stock_answer_logits(model, strings)
    np.testing.assert_allclose(di.predict(model, strings), expected.softmax(1), atol=1e-4)
    np.testing.assert_allclose(inference.torch_logits(model, strings.tokens), expected, atol=1e-4)
    assert inference.answers(inference.logits_of(model, strings.tokens)).tolist() == expected.argmax(1).tolist()
    said = [QUESTIONS.answers[each] for each in expected.argmax(1)]
    right = [word == label.split()[0] for word, label in zip(said, strings.labels, strict=True)]
    assert di.accuracy(model, strings) == np.mean(right)


@pytest.mark.parametrize("kind", KINDS)
def test_logit_diff_is_the_right_answers_lead_over_the_best_other(kind):
    model, strings = random_twin(QUESTIONS, kind), DATA.ood_test[:8]
    expected = []
    for row, label in zip(stock_answer_logits(model, strings).tolist(), strings.labels, strict=True):
        expected.append(row.pop(QUESTIONS.answers.index(label.split()[0])) - max(row))
    for form in (strings, strings.strings, di.to_tokens(strings)):
        logits = model(form)
        assert di.logit_diff(logits, form).tolist() == pytest.approx(expected, abs=1e-4)
        assert di.logit_diff(logits.clone(), form, model).tolist() == pytest.approx(expected, abs=1e-4)
    di.logit_diff(logits, strings).sum().backward()
    assert next(model.embed.parameters()).grad.any()
    with pytest.raises(ValueError, match="model="):
        di.logit_diff(logits.clone(), di.to_tokens(strings))


def test_logit_diff_goes_by_a_datasets_own_labels():
    model, texts = random_twin(LETTERS), ["ab", "b"]
    logits, first = model(texts), stock_answer_logits(model, di.Dataset(texts, task=LETTERS))[0]
    found = di.logit_diff(logits, di.Dataset(texts, ["c", "a"], task=LETTERS))
    assert found[0].item() == pytest.approx((first[2] - first[:2].max()).item(), abs=1e-5)
    with pytest.raises(ValueError, match="right answer"):
        di.logit_diff(logits, texts)


def test_a_next_token_lstm_on_the_brackets_is_read_at_false_and_true():
    model, strings = random_twin(BRACKETS, "next-token lstm"), di.Dataset(["", "(()", "()"])
    expected = stock_answer_logits(model, strings).diff()[:, 0]
    assert di.predict(model, strings) == pytest.approx(expected.sigmoid().numpy(), abs=1e-5)
    torch.testing.assert_close(di.logit_diff(model(strings).clone(), strings), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_model_keeps_its_answers_and_objective(kind, tmp_path):
    model = random_twin(QUESTIONS, kind)
    again = di.load(di.save(naming.named(model, "mine", recipe=naming.UNKNOWN_DATA), tmp_path / "mine.safetensors"))
    assert again.origin.config == model.origin.config
    assert np.array_equal(di.predict(again, DATA.id_test), di.predict(model, DATA.id_test))
    assert examine(again).plain is not None
    assert di.cache(again, DATA.id_test[:3], "hook_embed").at_end("hook_embed").shape == (3, 16)


@pytest.mark.filterwarnings("ignore:HookedTransformer is deprecated")
def test_a_model_with_one_logit_for_each_answer_is_read_in_that_order():
    twin, places = random_twin(QUESTIONS), list(QUESTIONS.alphabet.answer_tokens)
    model, state = HookedTransformer(replace(twin.cfg, d_vocab_out=len(places))), twin.state_dict()
    model.load_state_dict(state | {name: state[name][..., places] for name in ("unembed.W_U", "unembed.b_U")})
    model.task = QUESTIONS
    np.testing.assert_allclose(di.predict(model, DATA.id_test), di.predict(twin, DATA.id_test), atol=1e-4)
    model.cfg.d_vocab_out += 1
    with pytest.raises(ValueError, match="10 outputs"):
        di.predict(model, DATA.id_test)


def test_an_answer_that_is_no_symbol_has_a_token_and_a_name():
    model = random_twin(LETTERS)
    assert model.to_str_tokens(torch.arange(7)) == ["START", "PAD", "END", "a", "b", "yes", "c"]
    assert model.to_single_token("yes") == 5


@pytest.mark.parametrize("kind", ["next-token transformer", "next-token lstm"])
def test_the_last_position_of_rows_with_outputs_is_each_rows_last_token(kind):
    model, rows = random_twin(QUESTIONS, kind), rows_of(DATA.id_test[:4])
    tokens = torch.tensor(rows.tokens[:, :-1]).long()
    for lengths in (rows.lengths, rows.lengths - 2):
        cut = tokens.masked_fill(torch.arange(tokens.shape[1]) >= torch.tensor(lengths)[:, None], 1)
        alone = torch.cat([model(row[:length])[:, -1] for row, length in zip(cut, lengths, strict=True)])
        torch.testing.assert_close(model(cut)[:, -1], alone, atol=1e-4, rtol=1e-4)


def test_the_loss_counts_true_which_has_the_number_of_pad():
    model, rows = random_twin(BRACKETS), rows_of(di.Dataset(["()", ")(()", "(())()"]))
    tokens, mask = torch.tensor(rows.tokens[:, :12]).long(), torch.arange(12) <= torch.tensor(rows.lengths)[:, None]
    logits = HookedTransformer.forward(model, tokens)[:, :-1]
    expected = torch.nn.functional.cross_entropy(logits[mask[:, 1:]], tokens[:, 1:][mask[:, 1:]])
    torch.testing.assert_close(model(tokens, return_type="loss", attention_mask=mask.long()), expected)
    with pytest.raises(ValueError, match="attention_mask"):
        model(tokens, return_type="loss")


@pytest.mark.parametrize(
    "strings", [di.Dataset(["()" * 20, ")("]), di.Dataset(["abba", "a"], ["c a b", "a"], task=LETTERS)]
)
def test_the_loss_takes_the_longest_rows_whose_last_token_has_no_position(strings):
    model, rows = random_twin(strings.task), rows_of(strings)
    tokens = torch.tensor(rows.tokens).long()
    mask = torch.arange(model.cfg.n_ctx + 1) <= torch.tensor(rows.lengths)[:, None]
    assert mask[0].all()
    logits = HookedTransformer.forward(model, tokens[:, :-1], attention_mask=torch.ones_like(tokens[:, :-1]))
    expected = torch.nn.functional.cross_entropy(logits[mask[:, 1:]], tokens[:, 1:][mask[:, 1:]])
    torch.testing.assert_close(model(tokens, return_type="loss", attention_mask=mask.long()), expected)
    with pytest.raises(ValueError, match=rf"pass rows\[:, :{model.cfg.n_ctx}\]"):
        model(tokens)


@torch.no_grad()
def greedy(model, row):
    """A plain loop over stock TransformerLens, on one row."""
    row, most = list(row), model.task.alphabet.max_output
    while row.count(2) < 2 and len(row) <= model.cfg.n_ctx:
        if 2 in row and len(row) - row.index(2) - 1 == most + (most > 1):
            break
        row.append(int(HookedTransformer.forward(model, torch.tensor([row]))[0, -1].argmax()))
    return row


@pytest.mark.parametrize("use_cache", [True, False])
@pytest.mark.parametrize("positions", ["learned", "rotary"])
@pytest.mark.parametrize("task", [QUESTIONS, LETTERS, BRACKETS], ids=lambda task: task.name)
def test_generate_equals_a_plain_greedy_loop(task, positions, use_cache):
    model, random = random_twin(task, positions=positions), np.random.RandomState(0)
    model.unembed.b_U[2] = 2 * (task is QUESTIONS)  # so that some outputs are closed
    strings = [task.alphabet.separator.join(random.choice(task.symbols, n)) for n in (3, task.max_length, 0, 4)]
    prompts = [model.to_tokens(string)[0].tolist() for string in strings]
    expected = [greedy(model, row) for row in prompts]
    padded = [row + [1] * (max(map(len, expected)) - len(row)) for row in expected]
    options = {"use_past_kv_cache": use_cache}
    assert model.generate(di.to_tokens(strings, task=task), **options).tolist() == padded
    assert model.generate(strings, return_type="tokens", top_k=1, **options).tolist() == padded
    assert model.generate(strings[0], **options) == model.generate(strings, **options)[0]
    for beginning in (prompts[0][:2], expected[0][:-1]):
        assert model.generate(torch.tensor(beginning), **options).tolist() == [greedy(model, beginning)]


def writing(task, rows):
    """A twin that a hook makes write the given rows."""
    model, wanted = random_twin(task), torch.tensor(rows).long()

    def write(logits, hook):
        return torch.nn.functional.one_hot(wanted[:, 1 : logits.shape[1] + 1], logits.shape[2]).float()

    model.add_hook("unembed.hook_out", write)
    return model


@pytest.mark.parametrize(
    "strings",
    [
        DATA.ood_test[:4],
        di.Dataset(["(())", ")(", "()" * 20]),
        di.Dataset(["ab", "b", "abab"], ["yes ab", "ab", "c"], task=LETTERS),
    ],
    ids=["questions", "brackets", "letters"],
)
def test_generated_text_is_the_string_and_its_output_as_a_label_has_it(strings):
    model = writing(strings.task, rows_of(strings).tokens)
    expected = [f"{string} {label}" for string, label in zip(strings.strings, strings.labels, strict=True)]
    assert model.generate(strings, use_past_kv_cache=False) == expected


def test_sampling_follows_the_models_probabilities():
    model = random_twin(BRACKETS)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        written = model.generate(["()"] * 2000, temperature=2, return_type="tokens")[:, -1]
    expected = (model("()")[0, -1] / 2).softmax(0).tolist()
    assert (written.bincount(minlength=5) / 2000).tolist() == pytest.approx(expected, abs=0.04)


def test_a_twin_that_learned_from_answers_alone_writes_only_its_answer():
    model, strings = random_twin(QUESTIONS, "transformer"), DATA.id_test[:6]
    with pytest.raises(ValueError, match="answers alone"):
        model.generate(strings)
    said = [QUESTIONS.answers[each] for each in di.predict(model, strings).argmax(1)]
    assert [text.split()[-1] for text in model.generate(strings, max_new_tokens=1)] == said
    counter = di.load("L1-H2-wd0-i0-s2")
    assert counter.generate(["(())", ")("]) == ["(()) True", ")( False"]
    with pytest.raises(ValueError, match="answers alone"):
        counter.generate(torch.tensor([0, 3]))


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ("(a)", {}, "'a'"),
        ([], {}, "at least one"),
        (torch.tensor([[1, 0, 3, 2]]), {}, "begin with START"),
        ("()", {"freq_penalty": 1}, "no freq_penalty"),
        ("()", {"max_new_tokens": 0}, "max_new_tokens"),
        ("()", {"top_p": 0}, "top_p"),
    ],
)
def test_generate_names_what_it_cannot_take(given, options, message):
    with pytest.raises(ValueError, match=message):
        random_twin(BRACKETS).generate(given, **options)
