import numpy as np
import pytest
import torch
from cases import SMALL, hooks_on, random_model, stock_logit_diff
from transformer_lens import HookedTransformer

import dyckinterp as di

pytestmark = pytest.mark.filterwarnings("ignore:HookedTransformer is deprecated")


def stock_accuracy(model, test, reference, heads):
    """From TransformerLens's own cache and hooks, on full rows of 42 tokens."""
    stock = HookedTransformer(model.cfg)  # whose queries at PAD are its own, as in the follow-up study
    stock.load_state_dict(model.state_dict())
    with torch.no_grad():
        cache = stock.run_with_cache(di.to_tokens(reference.strings))[1]

    def fix(pattern, hook):
        for layer, head in heads:
            if layer == hook.layer():
                pattern[:, head] = cache[hook.name][:, head].mean(0)

    margins = stock_logit_diff(model, test.strings, [(lambda name: name.endswith("pattern"), fix)])
    return np.mean((margins > 0) == test.labels)


@pytest.fixture(scope="module")
def model():
    return di.load("L2-H4-wd0.01-i0-s0")


def test_each_head_at_its_mean_pattern_agrees_with_stock_hooks(model):
    effects = di.head_effects(model, SMALL, "mean_attention")
    for split, test in (("id", SMALL.id_test), ("ood", SMALL.ood_test)):
        expected = [
            stock_accuracy(model, test, SMALL.id_test, [head]) for head in effects[["layer", "head"]].to_numpy()
        ]
        assert (effects[f"{split}_intact"] + effects[f"{split}_change_mean_attention"]).tolist() == pytest.approx(
            expected
        )
    assert effects["ood_change_mean_attention"].abs().max() > 0.05 and hooks_on(model) == 0


def test_all_heads_together_give_one_row(model):
    (row,) = di.head_effects(model, SMALL, ["uniform", "mean_attention"], means_from=SMALL.ood_test, together=True).iloc
    every_head = [(layer, head) for layer in range(2) for head in range(4)]
    fixed, flat = row["ood_intact"] + row[["ood_change_mean_attention", "ood_change_uniform"]]
    assert fixed == pytest.approx(stock_accuracy(model, SMALL.ood_test, SMALL.ood_test, every_head))
    assert flat == pytest.approx(di.accuracy(di.ablate(model, "all", "uniform"), SMALL.ood_test))
    assert "head" not in row and fixed != row["ood_intact"]


def test_a_head_whose_pattern_never_varies_loses_nothing():
    flat = di.ablate(random_model(n_layers=2, n_heads=2), "all", "uniform")
    assert not di.head_effects(flat, SMALL, "mean_attention").filter(like="change").any(axis=None)


@pytest.mark.parametrize("method", ["mean_attention", "resample"])
def test_ablate_names_the_call_for_what_is_no_change_of_weights(model, method):
    with pytest.raises(ValueError, match=rf"head_effects\(model, methods='{method}'\)"):
        di.ablate(model, "all", method)
