"""The CPU kernel with any number of answers and under both objectives, held to stock torch in float64."""

import hashlib
from typing import NamedTuple

import numpy as np
import pytest
import torch
from cases import skip_without_kernel
from hypothesis import given, strategies
from torch import nn
from torch.nn import functional

from dyckinterp.kernel import cpu, packing
from dyckinterp.kernel.cpu import Shape

skip_without_kernel()
ISAS = cpu.supported_isas()
START, PAD, END, FIRST_SYMBOL = range(4)
WORDS = (7, 3, 22, 10, 4)


class Case(NamedTuple):
    shape: Shape
    pinned: str  # if this changes, so does every twin of its kind
    batch: int = 8
    clip: float | None = None
    weight_decay: float = 0
    shrink: float = 1


CASES = {
    "two words": Case(Shape(23, 20, 2, 2, 16, answers=(9, 4)), "3b27e0a05daf617f"),
    "five words": Case(Shape(23, 20, 2, 2, 32, answers=WORDS), "3a613d3be46827d3", weight_decay=0.01),
    "every token an answer": Case(
        Shape(256, 9, 1, 2, 16, answers=tuple(range(255, -1, -1))), "de943d4557c92d6b", batch=20, clip=1
    ),
    "next bracket": Case(Shape(5, 42, 1, 2, 32, next_token=1), "3ea0784e6e05ccb2"),
    "next word": Case(
        Shape(23, 40, 3, 4, 48, answers=WORDS, next_token=1), "13eca659a3fc3f3e", batch=20, weight_decay=0.01
    ),
    "next word, clipped": Case(
        Shape(80, 24, 2, 4, 64, answers=WORDS, next_token=1), "efbb818825886afe", clip=0.5, shrink=0.999
    ),
    "next word, attention alone": Case(
        Shape(23, 12, 2, 2, 16, 0, 0, 1, 1, WORDS, 1), "a201f91c57c797f5", batch=35, clip=0.5
    ),
    "next word, at the limits": Case(
        Shape(256, 128, 1, 1, 16, answers=(255, 3), next_token=1), "f3e611b170030988", batch=3
    ),
    "lstm, two words": Case(Shape(23, 12, 1, 0, 16, 16, answers=(9, 4)), "540e1ef9482d77b0"),
    "lstm, twenty words": Case(
        Shape(23, 12, 2, 0, 16, 32, 1, answers=tuple(range(22, 2, -1))), "0c77692a7842d619", batch=20, clip=0.1
    ),
    "lstm, next bracket": Case(Shape(5, 20, 1, 0, 16, 16, next_token=1), "ad9b16415ddff836", weight_decay=0.01),
    "lstm, next word": Case(
        Shape(23, 20, 2, 0, 32, 16, answers=WORDS, next_token=1), "bb1fc3b62e228d27", batch=20, clip=0.1
    ),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def random_weights(shape, seed=0):
    random, places = np.random.RandomState(seed), packing._places(shape, True)[0]
    return {
        name: (name.endswith(".w") + 0.2 * random.normal(size=places[name].shape)).astype(np.float32)
        for name in sorted(places)
    }


def first_state(shape, weights):
    zeros = {name: np.zeros_like(weight) for name, weight in weights.items()}
    return packing.pack(shape, weights, zeros, zeros)


def random_rows(shape, count, seed=0):
    """Tokens, labels and lengths. Rows repeat, begin with one another, and hold START, PAD and END in their outputs."""
    random, rows = np.random.RandomState(seed), []
    while len(rows) < count:
        size = random.choice([0, shape.context - 2, *random.randint(shape.context - 1, size=6)])
        row = [START, *random.randint(FIRST_SYMBOL, random.choice([5, shape.vocabulary]), size=size), END]
        if rows and random.rand() < 0.3:
            row = rows[-1][: random.randint(rows[-1].index(END) + 1, len(rows[-1]) + 1)]
        if shape.next_token and random.rand() < 0.6:
            extra = random.randint(shape.context - len(row) + 1)
            row = [*row, *random.randint(random.choice([3, shape.vocabulary]), size=extra)]
        rows.append(row)
    tokens = np.array([row + [PAD] * (shape.context - len(row)) for row in rows], np.uint8)
    labels = random.randint(shape.vocabulary if shape.next_token else len(shape.answers), size=count)
    return tokens, labels.astype(np.uint8), np.array([len(row) for row in rows])


def train(case, state, rows, isa=ISAS[0], step=0):
    tokens, labels, lengths = rows
    recipe = {"batch": case.batch, "clip": case.clip, "weight_decay": case.weight_decay, "shrink": case.shrink}
    lengths = lengths if case.shape.next_token else None
    return cpu.train(isa, case.shape, state, tokens, labels, lengths=lengths, step=step, lr=1e-4, **recipe)


class Stock:
    """The same network from torch's own layers and functions, in float64."""

    def __init__(self, shape, weights):
        self.shape = shape
        self.weights = {name: torch.tensor(w, dtype=torch.float64, requires_grad=True) for name, w in weights.items()}
        frozen = "pos_embed.W_pos" if shape.frozen_positions else None
        self.trained = {name: weight for name, weight in self.weights.items() if name != frozen}

    def lstm(self, tokens):
        w, shape = self.weights, self.shape
        layers = nn.LSTM(shape.width, shape.hidden, shape.layers, batch_first=True, dtype=torch.float64)
        own = {name.removeprefix("lstm."): weight for name, weight in w.items() if name.startswith("lstm.")}
        states = torch.func.functional_call(layers, own, w["embed.weight"][tokens])[0]
        return functional.linear(states, w["unembed.weight"], w["unembed.bias"])

    def transformer(self, tokens):
        w = self.weights

        def norm(x, name):
            return functional.layer_norm(x, x.shape[-1:], w[f"{name}.w"], w[f"{name}.b"])

        x = w["embed.W_E"][tokens] + w["pos_embed.W_pos"]
        for at in (f"blocks.{layer}" for layer in range(self.shape.layers)):
            inputs = norm(x, f"{at}.ln1")[:, None]
            q, k, v = (inputs @ w[f"{at}.attn.W_{part}"] + w[f"{at}.attn.b_{part}"][:, None] for part in "QKV")
            z = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + (z @ w[f"{at}.attn.W_O"]).sum(1) + w[f"{at}.attn.b_O"]
            if not self.shape.attention_only:
                hidden = norm(x, f"{at}.ln2") @ w[f"{at}.mlp.W_in"] + w[f"{at}.mlp.b_in"]
                x = x + functional.gelu(hidden, approximate="tanh") @ w[f"{at}.mlp.W_out"] + w[f"{at}.mlp.b_out"]
        return norm(x, "ln_final") @ w["unembed.W_U"]

    def logits(self, tokens):
        return (self.lstm if self.shape.hidden else self.transformer)(torch.tensor(tokens).long())

    def score(self, tokens):
        read_at = -1 if self.shape.reads_padding else (tokens == END).argmax(1)
        logits = self.logits(tokens)[np.arange(len(tokens)), read_at]
        return logits if self.shape.hidden and not self.shape.next_token else logits[:, list(self.shape.answers)]

    def loss(self, tokens, labels, lengths):
        if not self.shape.next_token:
            return functional.cross_entropy(self.score(tokens), torch.tensor(labels).long())
        logits = torch.cat([row[:length] for row, length in zip(self.logits(tokens), lengths, strict=True)])
        targets = [[*row[1:length], label] for row, label, length in zip(tokens, labels, lengths, strict=True)]
        return functional.cross_entropy(logits, torch.tensor(np.concatenate(targets)).long())


def assert_gradient_is_that_of_torch(case, rows):
    weights = random_weights(case.shape)
    state, stock = first_state(case.shape, weights), Stock(case.shape, weights)
    (loss,), expected = train(case._replace(weight_decay=0), state, rows), stock.loss(*rows)
    assert loss == pytest.approx(expected.item(), rel=1e-5, abs=1e-6)
    expected.backward()
    if case.clip:
        assert nn.utils.clip_grad_norm_(stock.trained.values(), case.clip) > case.clip
    for name, first_moment in packing.unpack(case.shape, state[1]).items():  # a tenth of the gradient
        gradient = stock.trained[name].grad.numpy() if name in stock.trained else 0
        np.testing.assert_allclose(10 * first_moment, gradient, atol=3e-5 * np.abs(gradient).max() + 1e-7, err_msg=name)


@each_case
def test_the_loss_and_gradient_are_those_of_torch(case):
    assert_gradient_is_that_of_torch(case, random_rows(case.shape, case.batch))


@pytest.mark.parametrize("layers", [(2, 2, 16), (1, 0, 16, 16)], ids=["transformer", "lstm"])
@given(strategies.integers(2, 20), strategies.integers(1, 40), strategies.integers(0, 1000))
def test_rows_may_share_any_prefix(layers, context, batch, seed):
    case = Case(Shape(5, context, *layers, next_token=1), "", batch)
    assert_gradient_is_that_of_torch(case, random_rows(case.shape, batch, seed))


@each_case
def test_thirty_steps_follow_torch(case):
    weights, rows = random_weights(case.shape), random_rows(case.shape, 30 * case.batch)
    state, stock = first_state(case.shape, weights), Stock(case.shape, weights)
    losses = train(case, state, rows)
    if case.shrink == 1:
        adam = torch.optim.Adam(stock.trained.values(), 1e-4, weight_decay=case.weight_decay)
    else:
        adam = torch.optim.AdamW(stock.trained.values(), 1e-4, weight_decay=(1 - case.shrink) / 1e-4)
    for loss, batch in zip(losses, np.arange(30 * case.batch).reshape(30, -1), strict=True):
        adam.zero_grad()
        expected = stock.loss(*(array[batch] for array in rows))
        expected.backward()
        if case.clip:
            nn.utils.clip_grad_norm_(stock.trained.values(), case.clip)
        adam.step()
        assert loss == pytest.approx(expected.item(), rel=1e-5)
    for name, weight in packing.unpack(case.shape, state[0]).items():  # each has moved by up to 3e-3
        np.testing.assert_allclose(weight, stock.weights[name].detach(), rtol=0, atol=1e-5, err_msg=name)


@each_case
def test_scores_are_the_answers_logits_at_the_first_end(case):
    shape, tokens = case.shape, random_rows(case.shape, 37)[0]
    variants = [random_weights(shape)]
    if not shape.hidden:
        changed = f"blocks.{shape.layers - 1}.attn.W_O"
        variants += [variants[0] | {changed: -variants[0][changed]}, random_weights(shape, 1)]
    flat = packing.pack(shape, *variants)
    scores = cpu.score_variants(ISAS[0], shape, flat, tokens)
    expected = [Stock(shape, weights).score(tokens).detach() for weights in variants]
    np.testing.assert_allclose(scores, expected, rtol=0, atol=3e-5)
    assert np.array_equal(cpu.score(ISAS[0], shape, flat[-1], tokens), scores[-1])


@pytest.mark.parametrize("name", ["next word", "lstm, next word"])
def test_nothing_past_a_rows_length_is_read(name):
    case = CASES[name]
    tokens, labels, lengths = random_rows(case.shape, 3 * case.batch)
    spoiled = np.where(np.arange(case.shape.context) < lengths[:, None], tokens, np.uint8(255))
    states = [first_state(case.shape, random_weights(case.shape)) for _ in range(2)]
    train(case, states[0], (tokens, labels, lengths))
    train(case, states[1], (spoiled, labels, lengths))
    assert np.array_equal(*states)


def digest(case, isa):
    """Of the state and the scores after a few steps. A quarter of the weights are tiny, as weight decay leaves them."""
    random, weights = np.random.RandomState(0), random_weights(case.shape)
    for name, weight in weights.items():
        tiny = random.randint(4, size=weight.shape[-1]) == 0
        weights[name] = np.ldexp(weight, tiny * random.randint(-125, -50, size=tiny.shape))
    state, rows = first_state(case.shape, weights), random_rows(case.shape, 4 * case.batch)
    train(case, state, rows, isa)
    scores = cpu.score(isa, case.shape, state[0], rows[0])
    return hashlib.sha256(state.tobytes() + scores.tobytes()).hexdigest()[:16]


@pytest.mark.parametrize("isa", ISAS)
@each_case
def test_every_back_end_gives_the_pinned_bits(case, isa):
    assert (cpu.NUMERICS, digest(case, isa)) == (1, case.pinned)


def changed(array, value):
    array = array.copy()
    array.flat[-1] = value
    return array


NEXT = Shape(6, 5, 1, 2, 16, next_token=1)
TOKENS, LABELS = np.array([[START, 3, 4, END, 5]] * 2, np.uint8), np.array([END, END], np.uint8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lengths": None}, "needs the rows' lengths"),
        ({"shape": NEXT._replace(next_token=0)}, "and only then"),
        ({"lengths": np.array([5.0, 4.5])}, "whole numbers"),
        ({"lengths": np.array([5])}, r"array of shape \(2,\)"),
        ({"lengths": np.array([5, 3])}, "must take in its row's first END"),
        ({"lengths": np.array([5, 6])}, "fit in the context"),
        ({"lengths": np.array([5, 2**32 + 5])}, "fit in the context"),
        ({"tokens": changed(TOKENS, 6)}, "not in the vocabulary"),
        ({"labels": changed(LABELS, 6)}, "not in the vocabulary"),
        ({"labels": LABELS.astype(int)}, "uint8 array"),
        ({"shape": NEXT._replace(next_token=0, answers=(3, 4)), "lengths": None}, "not 0 or 1"),
        (
            {"shape": NEXT._replace(next_token=0, answers=(3, 4, 5)), "lengths": None, "labels": changed(LABELS, 3)},
            "not the index of an answer",
        ),
        ({"shape": NEXT._replace(answers=())}, "the number of answers must be"),
        ({"shape": NEXT._replace(answers=(3, 259))}, "an answer's token must be"),
        ({"shape": NEXT._replace(answers=(3, 6))}, "a token of its own"),
        ({"shape": NEXT._replace(answers=(3, 4, 3))}, "a token of its own"),
        ({"shape": NEXT._replace(vocabulary=257)}, "4 to 256 tokens"),
        ({"shape": NEXT._replace(heads=0, hidden=16, reads_padding=1)}, "must be read at END"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    arguments = {"shape": NEXT, "tokens": TOKENS, "labels": LABELS, "lengths": np.array([4, 5])} | changes
    with pytest.raises(ValueError, match=message):
        state = first_state(NEXT, random_weights(NEXT))
        cpu.train(ISAS[0], state=state, **arguments, batch=2, step=0, lr=1e-4, weight_decay=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["five words", "next word, clipped"])
def test_the_jax_peer_has_the_kernels_losses(name):
    pytest.importorskip("jax")
    from train.bench import jax_peer

    case = CASES[name]._replace(weight_decay=0, shrink=1)
    twins, rows = [random_weights(case.shape, seed) for seed in range(2)], random_rows(case.shape, 2 * 20 * case.batch)
    by_step = jax_peer.Rows(*(array.reshape(2, 20, case.batch, *array.shape[1:]) for array in rows))
    losses = jax_peer.trainer(case.shape, twins, by_step, clip=case.clip)()
    for twin, weights in enumerate(twins):
        own_rows = [np.split(array, 2)[twin] for array in rows]
        np.testing.assert_allclose(losses[twin], train(case, first_state(case.shape, weights), own_rows), rtol=2e-5)
