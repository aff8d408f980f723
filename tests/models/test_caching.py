import pytest
import torch
from cases import random_model
from transformer_lens import ActivationCache

import dyckinterp as di

MODEL = random_model(n_layers=2, n_heads=2, d_model=16)


def test_the_cache_is_the_stock_one_in_the_order_given():
    texts = ["(()", "", ")(()(", "()"]
    cache, stock = di.cache(MODEL, texts, batch_size=3), MODEL.run_with_cache(di.to_tokens(texts)[:, :7])[1]
    assert isinstance(cache, ActivationCache)
    torch.testing.assert_close(cache.cache_dict, stock.cache_dict)
    assert cache.end.tolist() == [4, 1, 6, 3] and cache.mask.sum(1).tolist() == [5, 2, 7, 4]
    torch.testing.assert_close(cache.at_end(("pattern", 1))[0], stock["pattern", 1][0, :, 4])
    torch.testing.assert_close(cache.at_end("blocks.0.attn.hook_z")[3], stock["z", 0][3, 3])


def test_names_filter_the_cache():
    assert list(di.cache(MODEL, "()", ["pattern", "embed", "z1"])) == [
        "hook_embed",
        "blocks.0.attn.hook_pattern",
        "blocks.1.attn.hook_pattern",
        "blocks.1.attn.hook_z",
    ]


@pytest.mark.parametrize(
    "names", ["blocks.2.hook_resid_pre", "patern", "blocks.0.attn.hook_result", lambda name: False, []]
)
def test_an_unknown_hook_name_lists_the_valid_ones(names):
    with pytest.raises(ValueError, match=r"Valid: hook_embed.*blocks\.1\.attn\.hook_pattern"):
        di.cache(MODEL, "()", names)


def test_a_huge_cache_is_refused():
    with pytest.raises(ValueError, match="GB"):
        di.cache(MODEL, di.make_data().train)


def test_attention_is_labelled_with_its_tokens():
    table = di.attention(MODEL, ")(").query("layer == 1 and head == 0 and query_token == 'END'")
    assert table["key_token"].tolist() == ["START", ")", "(", "END"] and table["depth"].tolist() == [0, -1, 0, 0]
    assert table["attention"].tolist() == pytest.approx(
        MODEL.run_with_cache(di.to_tokens(")("))[1]["pattern", 1][0, 0, 3, :4].tolist(), abs=1e-6
    )
