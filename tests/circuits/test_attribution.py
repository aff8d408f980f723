import pytest
from cases import EDGES, FIRST_SYMBOL_TWIN, random_model, stock_logit_diff, strings
from hypothesis import given, strategies

import dyckinterp as di

MODEL = random_model(n_layers=2, n_heads=2, d_model=16)


@given(strategies.lists(strings, min_size=1, max_size=5))
def test_attributions_sum_to_the_logit_difference(texts):
    assert di.attribute(MODEL, texts).groupby("row")["logit_diff"].sum().tolist() == pytest.approx(
        stock_logit_diff(MODEL, texts), abs=1e-4
    )


def test_attributions_match_transformerlens_on_the_folded_model():
    folded = di.load(FIRST_SYMBOL_TWIN, fold_ln=True)
    cache = folded.run_with_cache(di.to_tokens(")(()"))[1]
    heads = cache.apply_ln_to_stack(cache.stack_head_results(pos_slice=5), layer=-1, pos_slice=5)
    expected = (heads[:, 0] @ (folded.W_U[:, 1] - folded.W_U[:, 0])).tolist()
    for model in (folded, di.load(FIRST_SYMBOL_TWIN)):
        assert di.attribute(model, ")(()").query("kind == 'head'")["logit_diff"].tolist() == pytest.approx(
            expected, abs=1e-3
        )


def test_attribution_refuses_a_stream_that_a_hook_edits():
    with (
        MODEL.hooks([("blocks.0.hook_resid_post", lambda value, hook: value.flip(-1))]),
        pytest.raises(ValueError, match="do not sum"),
    ):
        di.attribute(MODEL, EDGES)
