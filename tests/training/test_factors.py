"""Every factor on every engine, against stock TransformerLens and torch in float64."""

import numpy as np
import pytest
import torch
from cases import EDGES, SMALL, kernel_fault, perturbed
from transformer_lens import HookedTransformer, HookedTransformerConfig

import dyckinterp as di
from dyckinterp.kernel import cpu
from dyckinterp.training.choice import Choice

pytestmark = pytest.mark.filterwarnings("ignore:HookedTransformer is deprecated")
STEPS = 6
STRINGS = di.Dataset(EDGES, np.arange(len(EDGES)) % 2 == 0) + SMALL.train[:200]
TRANSFORMER = {"n_layers": 2, "n_heads": 2, "d_model": 16, "weight_decay": 0.01, "lr": 1e-3}
LSTM = {"arch": "lstm", "n_layers": 2, "hidden": 16, "d_model": 16, "weight_decay": 0.01, "lr": 1e-3}
# Without a large eps, Adam's step hardly depends on the size of the gradient, and so would hide a wrong clip.
OPTIMIZER = {"beta2": 0.7, "eps": 1e-3, "clip": 0.01}
CASES = [
    TRANSFORMER | {"positions": "none"},
    TRANSFORMER | {"positions": "rotary"},
    TRANSFORMER | {"positions": "rotary", "n_layers": 1, "attention_only": True},
    TRANSFORMER | {"attention_only": True},
    TRANSFORMER | {"beta2": 0.7},
    TRANSFORMER | {"eps": 1e-3},
    TRANSFORMER | OPTIMIZER | {"n_layers": 1},
    TRANSFORMER | OPTIMIZER | {"positions": "none", "attention_only": True, "batch_size": 20, "optimizer": "adamw"},
    LSTM | OPTIMIZER,
]
needs_kernel = pytest.mark.skipif(bool(kernel_fault()), reason="needs the kernel")


def rows_for(config):
    return np.arange(STEPS * config.batch_size).reshape(1, STEPS, -1)


def stock_transformer(config):
    model = HookedTransformer(
        HookedTransformerConfig(
            n_layers=config.n_layers,
            d_model=config.d_model,
            d_head=config.d_model // config.n_heads,
            n_ctx=42,
            d_vocab=5,
            act_fn="gelu_pytorch_tanh",
            attn_only=config.attention_only,
            positional_embedding_type="rotary" if config.positions == "rotary" else "standard",
            dtype=torch.float64,
            device="cpu",
        )
    ).double()
    return model, lambda tokens: model(tokens)[tokens == 2][:, :2]


def stock_lstm(config):
    model = torch.nn.Module()
    model.embed, model.unembed = torch.nn.Embedding(5, config.d_model), torch.nn.Linear(config.hidden, 2)
    model.lstm = torch.nn.LSTM(config.d_model, config.hidden, config.n_layers, batch_first=True)
    return model.double(), lambda tokens: model.unembed(model.lstm(model.embed(tokens))[0][:, -1])


def stock_training(record):
    """The losses, the final weights, and the final logits on the edge cases."""
    config = record.config
    model, logits_of = stock_lstm(config) if config.hidden else stock_transformer(config)
    assert set(dict(model.named_parameters())) - {"unembed.b_U"} == set(record.weights)
    model.load_state_dict({name: torch.tensor(weight) for name, weight in record.weights.items()}, strict=False)
    frozen = {"pos_embed.W_pos"} if config.positions == "none" else set()
    trained = [model.get_parameter(name) for name in record.weights if name not in frozen]
    kind = torch.optim.AdamW if config.optimizer == "adamw" else torch.optim.Adam
    adam = kind(trained, config.lr, (0.9, config.beta2), config.eps, config.weight_decay)
    tokens, labels, losses = torch.tensor(STRINGS.tokens).long(), torch.tensor(STRINGS.labels).long(), []
    for rows in rows_for(config)[0]:
        loss = torch.nn.functional.cross_entropy(logits_of(tokens[rows]), labels[rows])
        adam.zero_grad()
        loss.backward()
        if config.clip:
            assert torch.nn.utils.clip_grad_norm_(trained, config.clip) > config.clip
        adam.step()
        losses.append(loss.item())
    weights = {name: model.get_parameter(name).detach().numpy() for name in record.weights}
    return losses, weights, logits_of(tokens[: len(EDGES)]).detach().numpy()


@pytest.mark.parametrize("case", CASES, ids=lambda case: di.TwinConfig(**case).name)
def test_each_engine_trains_a_factor_as_stock_code_does(case):
    record = perturbed(**case)
    losses, weights, logits = stock_training(record)
    native = [] if kernel_fault() or case.get("positions") == "rotary" else ["native"]
    for engine in [*native, "stacked", "hooked"]:
        ours = Choice(engine).start([record], STRINGS)
        assert ours.advance(rows_for(record.config))[0] == pytest.approx(losses, abs=1e-5), engine
        assert ours.score(STRINGS.tokens[: len(EDGES)])[0] == pytest.approx(logits, abs=2e-5), engine
        for name, weight in ours.states()[0][0].items():  # a step moves a weight by up to 1e-3
            np.testing.assert_allclose(weight, weights[name], rtol=0, atol=5e-6, err_msg=f"{name} on {engine}")


@needs_kernel
@pytest.mark.parametrize("case", [CASES[0], CASES[3], *CASES[6:]], ids=lambda case: di.TwinConfig(**case).name)
def test_every_back_end_gives_a_factor_the_same_bits(case):
    record = perturbed(**case)
    engines = [Choice("native", isa=isa).start([record], STRINGS) for isa in cpu.supported_isas()]
    for engine in engines:
        engine.advance(rows_for(record.config))
    assert len({engine.state.tobytes() for engine in engines}) == 1


@needs_kernel
@pytest.mark.parametrize("shape", [TRANSFORMER, TRANSFORMER | {"batch_size": 20}, LSTM])
def test_a_clip_that_is_never_reached_changes_no_bit(shape):
    engines = [Choice("native").start([perturbed(**shape, clip=clip)], STRINGS) for clip in (None, 1e9, 0.01)]
    for engine in engines:
        engine.advance(rows_for(engine.config))
    free, loose, tight = (engine.state.tobytes() for engine in engines)
    assert free == loose != tight
