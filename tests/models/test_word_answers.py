"""Twins whose answers are words, or that were trained on next tokens, against stock TransformerLens and torch."""

import numpy as np
import pytest
import torch
from transformer_lens import HookedTransformer

import dyckinterp as di
from dyckinterp.models import any_model, inference
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import initial_weights

DATA = di.make_data(task="questions", train_size=400, test_size=60)
QUESTIONS = DATA.task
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
