"""What our classes inherit from TransformerLens is right, or refused."""

import pytest
import torch
from cases import random_model

import dyckinterp as di

MODEL, LSTM = random_model(n_heads=2, d_model=16), random_model(arch="lstm", n_layers=2, hidden=4, d_model=4)
STRINGS = ["()", "(())()", ")("]


@pytest.mark.parametrize("name", ["blocks.0.hook_resid_post", "blocks.0.attn.hook_pattern"])
def test_a_cache_without_its_batch_axis_is_still_read_at_end(name):
    expected = di.cache(MODEL, "(())()").at_end(name)[0]
    assert torch.equal(di.cache(MODEL, "(())()").remove_batch_dim().at_end(name), expected)
    assert torch.allclose(di.cache(MODEL, STRINGS).apply_slice_to_batch_dim(1).at_end(name), expected, atol=1e-6)


def test_a_slice_of_a_cache_knows_its_own_strings():
    sliced = di.cache(MODEL, STRINGS).apply_slice_to_batch_dim((1, 3))
    assert sliced.strings == STRINGS[1:] and sliced.end.tolist() == [7, 3]
    with pytest.raises(ValueError, match="2 strings"):
        sliced.remove_batch_dim()


def test_a_position_from_the_back_is_refused_where_it_would_be_padding():
    with pytest.raises(ValueError, match="differ in length"):
        di.cache(MODEL, STRINGS).decompose_resid(pos_slice=-2)
    cache = di.cache(MODEL, STRINGS)
    assert torch.allclose(cache.decompose_resid(pos_slice=-1).sum(0), cache.at_end(("resid_post", 0)), atol=1e-5)


def test_an_lstms_cache_refuses_what_needs_a_residual_stream():
    with pytest.raises(ValueError, match="needs a transformer"):
        di.cache(LSTM, STRINGS).accumulated_resid()


def test_an_lstms_caching_hooks_keep_every_step():
    tokens, name = di.to_tokens(STRINGS), "blocks.1.hook_hidden"
    expected = LSTM.lstm(LSTM.embed(tokens))[0]
    cache, hooks, _ = LSTM.get_caching_hooks()
    LSTM.run_with_hooks(tokens, fwd_hooks=hooks)
    assert torch.allclose(cache[name], expected, atol=1e-6)

    cache = LSTM.add_caching_hooks(name)
    for rows in (slice(None), slice(1)):  # a second pass replaces the first
        LSTM(tokens[rows])
        assert torch.allclose(cache[name], expected[rows], atol=1e-6)
    LSTM.reset_hooks()
    assert torch.allclose(LSTM.run_with_cache(tokens, pos_slice=(2, 5))[1][name], expected[:, 2:5], atol=1e-6)


def test_an_lstms_backward_hooks_are_told_their_step():
    seen = []
    with LSTM.hooks(bwd_hooks=[("blocks.1.hook_hidden", lambda _, hook: seen.append(hook.ctx["position"]))]):
        LSTM("()")[0, -1, 1].backward()
    assert seen == list(range(41, -1, -1))
    with pytest.raises(ValueError, match="gradients"):
        LSTM.run_with_cache("()", incl_bwd=True)
