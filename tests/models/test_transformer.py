"""Names, initial weights, and twins as models."""

import pickle

import numpy as np
import pytest
import torch
from cases import EDGES, FIRST_SYMBOL_TWIN, python, random_model, stock_logit_diff, strings
from hypothesis import given, strategies
from scipy.special import expit
from transformer_lens import HookedTransformer

import dyckinterp as di
from dyckinterp.twins.weights import initial_weights

rates = strategies.floats(1e-12, 10)
MODEL = random_model(n_layers=2, n_heads=2, d_model=16)


@given(
    strategies.booleans(),
    rates | strategies.just(0),
    rates,
    strategies.integers(1, 99),
    strategies.sampled_from(["last", "end"]),
)
def test_a_name_spells_its_config(lstm, decay, lr, number, readout):
    shape = {"arch": "lstm", "hidden": number, "readout": readout} if lstm else {"n_heads": 2}
    config = di.TwinConfig(**shape, weight_decay=decay, lr=lr, batch_size=number, init_seed=number, d_model=2 * number)
    assert di.TwinConfig.from_name(config.name) == config


@pytest.mark.parametrize("name", ["L1-H2-wd0-i0-s0", "L1-H2-wd0.0-i0-s0", "L1-H2-wd0e0-i0-s0-d64-lr1e-4-b8"])
def test_spellings_of_one_twin_are_one_twin(name):
    assert di.TwinConfig.from_name(name).name == di.TwinConfig(n_heads=2, weight_decay=-0.0).name == "L1-H2-wd0-i0-s0"


def test_initial_weights_follow_mingpt_and_ignore_the_head_count():
    two, four = (initial_weights(di.TwinConfig(n_layers=2, n_heads=n, shuffle_seed=n)) for n in (2, 4))
    for name, weight in two.items():
        kind = name.split(".")[-1]
        spread = 0.01 if kind in ("W_O", "W_out") else 0.02 * kind.startswith("W_")
        assert weight.std() == pytest.approx(spread, rel=0.1)
        assert weight.mean() == pytest.approx(float(kind == "w"), abs=0.004)
        joined = np.hstack if kind in ("W_Q", "W_K", "W_V") else np.ravel
        assert np.array_equal(joined(weight), joined(four[name]))


def test_an_lstm_starts_from_torchs_default_distribution():
    ours = initial_weights(di.TwinConfig("lstm", 2, hidden=128))
    for name, theirs in torch.nn.LSTM(64, 128, 2).state_dict().items():
        assert ours[f"lstm.{name}"].std() == pytest.approx(float(theirs.std()), rel=0.15)
        assert abs(ours[f"lstm.{name}"]).max() <= 128**-0.5
    assert ours["embed.weight"].std() == pytest.approx(1, rel=0.15)


@given(strategies.lists(strings, min_size=1, max_size=9), strategies.integers(1, 9))
def test_predictions_are_stock_ones_whatever_the_batch_or_padding(texts, batch_size):
    assert di.predict(MODEL, texts, batch_size=batch_size) == pytest.approx(
        expit(stock_logit_diff(MODEL, texts)), abs=1e-5
    )


def test_a_loaded_twin_is_an_ordinary_hooked_transformer(study):
    state = torch.get_rng_state()
    model = di.load(FIRST_SYMBOL_TWIN)
    assert torch.equal(state, torch.get_rng_state())
    assert type(model) is HookedTransformer
    assert not model.b_U.any() and not model.b_U.requires_grad
    assert model.run_with_cache(di.to_tokens(EDGES))[1]["pattern", 0].shape == (len(EDGES), 2, 42, 42)
    assert di.accuracy(pickle.loads(pickle.dumps(model)), study.data.ood_test) == study[FIRST_SYMBOL_TWIN].ood_acc


def test_folding_keeps_predictions_and_leaves_the_original(study):
    twin = study[FIRST_SYMBOL_TWIN]
    before = twin.model.W_Q.clone()
    folded = twin.load(fold_ln=True)
    assert folded.cfg.normalization_type == "LNPre"
    assert stock_logit_diff(folded, EDGES) == pytest.approx(stock_logit_diff(twin.model, EDGES), abs=1e-3)
    assert torch.equal(twin.model.W_Q, before) and torch.equal(twin.load().W_Q, before)


def test_nan_weights_give_an_error_not_an_accuracy():
    model = random_model(n_heads=2)
    model.W_U.data[:] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        di.accuracy(model, ["()"])


def test_tables_need_no_torch_and_loading_is_silent_and_offline():
    program = f"""
import sys
connections = []
sys.addaudithook(lambda event, args: event in ("socket.connect", "socket.getaddrinfo") and connections.append(args))
import dyckinterp as di, train.sweep
di.load_population().table
assert "torch" not in sys.modules
di.predict(di.load({FIRST_SYMBOL_TWIN!r}), "()")
assert not connections, connections
"""
    result = python("-W", "always", "-c", program)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
