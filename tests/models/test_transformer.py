"""Twins as HookedTransformers."""

import pickle

import pytest
import torch
from cases import EDGES, FIRST_SYMBOL_TWIN, python, random_model, stock_logit_diff, strings
from hypothesis import given, strategies
from scipy.special import expit
from transformer_lens import HookedTransformer

import dyckinterp as di
from dyckinterp.twins.origin import Origin

MODEL = random_model(n_layers=2, n_heads=2, d_model=16)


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


@pytest.mark.slow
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
    of_old_torch = "ignore:Implicitly cleaning up:ResourceWarning"  # its own temporary folder, at exit
    result = python("-W", "always", "-W", of_old_torch, "-c", program)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.filterwarnings("ignore:HookedTransformer is deprecated")
def test_a_model_that_is_built_from_a_twins_cfg_is_not_that_twin(monkeypatch):
    twin = di.load(FIRST_SYMBOL_TWIN)
    own = HookedTransformer(twin.cfg)
    assert 0.01 < own.W_E.std() < 1
    with monkeypatch.context() as patched:
        patched.setattr(Origin, "data", lambda origin: pytest.fail("saving drew the data"))
        saved = di.load(di.save(own, "own"))
    for model in (own, saved, di.ablate(own, 0, "zero")):
        assert di.verify(model, max_length=1, search=0).name.startswith("a model that was built by hand")
    assert di.verify(twin, max_length=1, search=0).name == FIRST_SYMBOL_TWIN
    assert di.accuracy(saved, None) == di.accuracy(own, di.make_data())
    own.cfg.model_name = "mine"
    assert di.verify(own, max_length=1, search=0).name == "mine"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_a_rotary_twin_in_another_precision_is_still_plain(dtype):
    model = random_model(n_heads=2, d_model=16, positions="rotary").to(dtype, print_details=False)
    assert di.predict(di.load(di.save(model, "model")), EDGES) == pytest.approx(di.predict(model, EDGES), abs=0.02)
    model.blocks[0].attn.rotary_sin *= 0.5
    with pytest.raises(ValueError, match="rotary_sin"):
        di.save(model, "model")
