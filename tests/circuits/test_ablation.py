import pickle

import numpy as np
import pytest
import torch
from cases import EDGES, FIRST_SYMBOL_TWIN, SMALL, hooks_on, random_model, stock_logit_diff
from hypothesis import given, strategies

import dyckinterp as di
from dyckinterp.circuits.lesions import Lesions

MODEL = random_model(n_layers=3, n_heads=2, d_model=16)
HEADS = [(layer, head) for layer in range(3) for head in range(2)]
TOKENS = di.to_tokens(SMALL.id_test)
STOCK_CACHE = MODEL.run_with_cache(TOKENS)[1]
head_sets = strategies.lists(strategies.sampled_from(HEADS), unique=True)
methods = strategies.sampled_from(["mean", "zero", "uniform"])


def stock_mean(name, layer):
    return STOCK_CACHE[name, layer][TOKENS == 2 if layer == 2 else TOKENS != 1].mean(0)


def stock_hook(layer, head, method):
    def flatten(scores, hook):
        scores[:, head] = torch.where(scores[:, head].isinf(), scores[:, head], 0)

    def overwrite(z, hook):
        z[:, :, head] = stock_mean("z", layer)[head] * (method == "mean")

    return (
        (f"blocks.{layer}.attn.hook_attn_scores", flatten)
        if method == "uniform"
        else (f"blocks.{layer}.attn.hook_z", overwrite)
    )


@given(head_sets, methods)
def test_ablating_heads_matches_stock_hooks(heads, method):
    expected = stock_logit_diff(MODEL, EDGES, [stock_hook(*head, method) for head in heads])
    assert stock_logit_diff(di.ablate(MODEL, heads, method, SMALL), EDGES) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("layer", range(3))
@pytest.mark.parametrize("method", ["mean", "zero"])
def test_ablating_an_mlp_matches_stock_hooks(layer, method):
    hook = (
        f"blocks.{layer}.hook_mlp_out",
        lambda out, hook: 0 * out + stock_mean("mlp_out", layer) * (method == "mean"),
    )
    ablated = di.ablate(MODEL, mlp=layer, method=method, data=SMALL.id_test.strings)
    assert stock_logit_diff(ablated, EDGES) == pytest.approx(stock_logit_diff(MODEL, EDGES, [hook]), abs=1e-5)


def test_the_result_is_an_ordinary_model_and_the_original_is_untouched():
    model = random_model(n_layers=2, n_heads=2)
    before = stock_logit_diff(model, EDGES)
    once = di.ablate(model, (0, 1), "zero")
    twice = di.ablate(pickle.loads(pickle.dumps(once)), (1, 0), "zero")
    assert torch.equal(twice.W_V, di.ablate(model, ["0.1", "L1H0"], "zero").W_V)
    assert (hooks_on(model), hooks_on(once), type(once)) == (0, 0, type(model))
    once.W_E.data.zero_()
    once.cfg.n_ctx = 7
    assert np.array_equal(stock_logit_diff(model, EDGES), before) and model.cfg.n_ctx == 42


@pytest.mark.parametrize(
    ("given", "heads"),
    [
        ((0, 1), [1]),
        ("0.1", [1]),
        ("l0h3", [3]),
        (2, [2]),
        (np.int64(2), [2]),
        ([0, 1], [0, 1]),
        ([[0, 1]], [1]),
        ("all", [0, 1, 2, 3]),
    ],
)
def test_every_way_to_name_a_head(given, heads):
    ablated = di.ablate(random_model(n_heads=4), given, "zero")
    assert [head for head in range(4) if not ablated.W_V[0, head].any()] == heads


@pytest.mark.parametrize("head", [(0, 2), (3, 0), (-1, 0), 1, [0, 1], 0.1, True, "first", (0, 1, 1)])
def test_a_head_that_does_not_exist_lists_those_that_do(head):
    with pytest.raises(ValueError, match=r"3 layers of 2 heads, \(0, 0\) to \(2, 1\)"):
        di.ablate(MODEL, head)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "say what"),
        ({"mlp": 3}, "0, 1, 2"),
        ({"mlp": 0, "method": "uniform"}, "no attention"),
        ({"head": "all", "method": "noise"}, "mean, zero, uniform"),
        ({"head": "all", "data": []}, "empty"),
    ],
)
def test_other_mistakes_are_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        di.ablate(MODEL, **arguments)


def balanced_model():
    """Says True to half of the strings, so that an ablation shows in its answers."""
    model = random_model(n_layers=3, n_heads=2, d_model=16)
    model.b_U.data[0] = np.median(stock_logit_diff(model, SMALL.id_test.strings))
    return model


LESIONS = Lesions(balanced_model(), {"id": SMALL.id_test})


@given(head_sets, methods)
def test_the_shortcut_for_many_ablations_answers_as_ablate_does_whatever_came_before(heads, method):
    expected = di.predict(di.ablate(LESIONS.intact, heads, method, SMALL), SMALL.id_test) > 0.5
    assert np.array_equal(LESIONS.answers("id", heads, method), expected)


def test_head_effects_are_the_changes_that_ablate_gives():
    model = balanced_model()
    table = di.head_effects(model, SMALL).set_index(["layer", "head"])
    assert table.index.tolist() == HEADS and table.filter(like="change").any().all()
    for head in HEADS:
        for method in ("mean", "zero", "uniform"):
            ablated = di.ablate(model, head, method, SMALL)
            for split, test in (("id", SMALL.id_test), ("ood", SMALL.ood_test)):
                assert table.loc[head, f"{split}_change_{method}"] == di.accuracy(ablated, test) - di.accuracy(
                    model, test
                )


def test_head_effects_do_not_take_their_means_from_the_strings_that_they_score():
    model, data = di.load(FIRST_SYMBOL_TWIN), di.make_data()
    for source in (None, data.ood_test):
        found = di.head_effects(model, data.ood_test, "mean", means_from=source).iloc[0]
        expected = di.accuracy(di.ablate(model, (0, 0), "mean", source), data.ood_test)
        assert found["data_intact"] + found["data_change_mean"] == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
def test_the_default_warns_only_when_the_mean_harms_and_zero_does_not():
    model = di.load("L1-H2-wd0-i0-s2")
    with pytest.warns(UserWarning, match=r"to 0\.798 here, but zeroing leaves 1\.000.*method='zero'"):
        by_default = di.ablate(model, head=0)
    assert di.accuracy(by_default, di.make_data()) == di.accuracy(di.ablate(model, 0, "mean"), di.make_data())
    assert di.accuracy(di.ablate(model, head=1), di.make_data()) < 0.9  # this head is needed, so there is no warning
