"""Caching, patching, attribution, attention tests and probes."""

import itertools

import numpy as np
import pytest
import torch
from cases import EDGES, FIRST_SYMBOL_TWIN, SMALL, hooks_on, is_nested, random_model, stock_logit_diff, strings
from hypothesis import given, strategies
from transformer_lens import ActivationCache

import dyckinterp as di
from dyckinterp.circuits.head_scores import attention_tests
from dyckinterp.language.tokens import encode

MODEL = random_model(n_layers=2, n_heads=2, d_model=16)
CALLS = {
    "cache": lambda model: di.cache(model, EDGES),
    "attribute": lambda model: di.attribute(model, EDGES),
    "patch": lambda model: di.patch(model, "count", data=SMALL),
    "head_scores": lambda model: di.head_scores(model, SMALL),
    "probe": lambda model: di.probe(model, targets="count", data=SMALL),
}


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


@pytest.mark.filterwarnings("ignore:the model hardly tells")
@pytest.mark.parametrize("call", CALLS)
def test_the_users_hooks_stay_and_ours_go_even_after_an_exception(call):
    model, calls = random_model(n_heads=2, d_model=16), []
    model.add_hook("hook_embed", lambda value, hook: calls.append(1))
    CALLS[call](model)
    assert calls and hooks_on(model) == 1
    passes = len(calls)
    for left in (1, passes):  # in the first forward pass, then in the last
        model.reset_hooks()
        countdown = iter(range(left - 1, -1, -1))
        model.add_hook("hook_embed", lambda value, hook, countdown=countdown: value + 0 / next(countdown))
        with pytest.raises(ZeroDivisionError):
            CALLS[call](model)
        assert hooks_on(model) == 1


def test_attention_is_labelled_with_its_tokens():
    table = di.attention(MODEL, ")(").query("layer == 1 and head == 0 and query_token == 'END'")
    assert table["key_token"].tolist() == ["START", ")", "(", "END"] and table["depth"].tolist() == [0, -1, 0, 0]
    assert table["attention"].tolist() == pytest.approx(
        MODEL.run_with_cache(di.to_tokens(")("))[1]["pattern", 1][0, 0, 3, :4].tolist(), abs=1e-6
    )


@given(strategies.integers(0, 99))
def test_pairs_differ_in_just_what_they_claim(seed):
    def changed(clean, corrupt):
        return [i for i, (a, b) in enumerate(zip(clean, corrupt, strict=True)) if a != b]

    def ood(string):
        return string.count("(") == string.count(")") and not is_nested(string)

    for clean, corrupt in di.first_symbol_pairs(SMALL, seed=seed):
        assert (clean[0], corrupt[0], len(changed(clean, corrupt))) == ("(", ")", 2) and ood(clean) and ood(corrupt)
    for clean, corrupt in di.count_pairs(SMALL, seed=seed):
        assert ood(clean) and len(changed(clean, corrupt)) == 1 and clean[0] == corrupt[0]
    for clean, corrupt in di.nesting_pairs(SMALL, seed=seed):
        assert is_nested(clean) and ood(corrupt) and len(changed(clean, corrupt)) == 2 and corrupt[0] == "("


def test_pairs_that_cannot_be_are_refused():
    with pytest.raises(ValueError, match="no pair"):
        di.first_symbol_pairs([")(", "()"])
    with pytest.raises(ValueError, match="pair 1 differ in length"):
        di.Pairs(["()", "()"], [")(", ")"])


@pytest.mark.parametrize(
    ("over", "hook"), [("heads", "attn.hook_z"), ("mlps", "hook_mlp_out"), ("residual", "hook_resid_pre")]
)
def test_patching_matches_stock_hooks_pair_by_pair(over, hook):
    pairs = di.Pairs(["(())", "()", "((())("], [")(()", "))", ")(())("])
    table = di.patch(MODEL, pairs, over)
    assert len(table) == {"heads": 4, "mlps": 2, "residual": 16}[over]
    for row in table.to_dict("records"):
        name, patched = f"blocks.{row['layer']}.{hook}", []
        for clean, corrupt in pairs:
            donor = MODEL.run_with_cache(di.to_tokens(clean))[1][name]
            where = np.s_[:, :, row["head"]] if over == "heads" else np.s_[:]
            if over == "residual":
                where = np.s_[
                    :,
                    len(clean) + 1
                    if row["position"] == -1
                    else row["position"]
                    if row["position"] <= len(clean)
                    else 41,
                ]

            def swap(value, hook, donor=donor, where=where):
                value[where] = donor[where]

            patched.append(stock_logit_diff(MODEL, [corrupt], [(name, swap)]))
        clean, corrupt = (stock_logit_diff(MODEL, side.strings).mean() for side in (pairs.clean, pairs.corrupt))
        assert row["patched"] == pytest.approx(np.mean(patched), abs=1e-5)
        assert row["restored"] == pytest.approx((np.mean(patched) - corrupt) / (clean - corrupt), abs=1e-3)


def test_a_share_of_no_difference_is_nan_with_a_warning():
    with pytest.warns(UserWarning, match="hardly tells"):
        assert di.patch(MODEL, di.Pairs("()", "()"))["restored"].isna().all()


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


def test_attention_tests_match_a_reading_of_their_definitions():
    random, texts = (np.random.RandomState(0), ["".join(s) for s in itertools.product("()", repeat=5)] + ["", ")("])
    attention, passes = np.zeros((1, len(texts), 42)), []
    for index, string in enumerate(texts):
        attention[0, index, : len(string) + 2] = looks = random.randint(1, 5, len(string) + 2)  # with ties
        depth = np.cumsum([1 if bracket == "(" else -1 for bracket in string])
        pairs = list(itertools.product(looks[1:-1][depth < 0], looks[1:-1][depth >= 0]))
        if pairs:
            violation, non_negative = all(a > b for a, b in pairs), all(a < b for a, b in pairs)
            passes.append(
                [violation, non_negative, violation if depth[-1] < 0 else non_negative, violation or non_negative]
            )
    scores = attention_tests(attention, encode(texts))
    assert np.mean(passes, 0).all() and scores["n_tested"].item() == len(passes)
    assert [scores[name].item() for name in ("violation", "non_negative", "sign_matching", "hierarchical")] == np.mean(
        passes, 0
    ).tolist()


def test_a_uniform_head_scores_as_uniform():
    scores = di.head_scores(di.ablate(MODEL, (1, 0), "uniform"), SMALL).set_index(["layer", "head", "split"])
    assert scores.loc[(1, 0, "ood"), ["first_attention", "from_uniform", "hierarchical"]].tolist() == pytest.approx(
        [1, 0, 0], abs=1e-6
    )
    assert scores.loc[(0, 1, "ood"), "from_uniform"] > 0.05


def test_probes_read_what_is_there_and_nothing_else():
    table = di.probe(di.load(FIRST_SYMBOL_TWIN), ["z", "resid_pre"], ["first_symbol", "count"]).set_index(
        ["hook", "target"]
    )
    assert table.loc["blocks.0.attn.hook_z", "score"].min() > 0.9
    # Before attention, END knows only its position, and the length says a little of the first symbol.
    assert table.loc["blocks.0.hook_resid_pre", "score"].tolist() == pytest.approx([0.55, 0], abs=0.08)
    assert table["control"].tolist() == pytest.approx([0.5, 0, 0.5, 0], abs=0.08)


def test_a_probe_cannot_learn_repeated_strings_by_heart():
    repeated = SMALL.train[:40].strings * 5
    assert di.probe(random_model(n_heads=2), "post", "count", repeated)["control"].item() < 0
    assert di.probe(random_model(n_heads=2), "post", "count", repeated)["score"].item() < 0.95


def test_a_target_that_does_not_vary_is_refused():
    with pytest.raises(ValueError, match="too alike to probe for ever_negative"):
        di.probe(MODEL, "pattern", "ever_negative", SMALL.ood_test)
