import pytest
import torch
from cases import FIRST_SYMBOL_TWIN, SMALL, random_model
from transformer_lens.hook_points import HookPoint

import dyckinterp as di

MODEL = random_model(n_layers=2, n_heads=2, d_model=16)


@pytest.mark.slow
def test_probes_read_what_is_there_and_nothing_else():
    table = di.probe(di.load(FIRST_SYMBOL_TWIN), ["z", "resid_pre"], ["first_symbol", "count"]).set_index(
        ["hook", "target"]
    )
    assert table.loc["blocks.0.attn.hook_z", "score"].min() > 0.9
    # Before attention, END knows only its position, and the length says a little of the first symbol.
    assert table.loc["blocks.0.hook_resid_pre", "score"].tolist() == pytest.approx([0.55, 0], abs=0.08)
    assert table["control"].tolist() == pytest.approx([0.5, 0, 0.5, 0], abs=0.08)


def test_a_probe_cannot_learn_repeated_strings_by_heart():
    # Here END's activations are a random code for each string: 40 can be learned by heart, but none predicts another.
    model, repeated = random_model(n_heads=2), SMALL.train[:40].strings * 5
    codes = torch.randn(42, 5, 256, generator=torch.Generator().manual_seed(0))
    model.cfg.use_hook_tokens, seen = True, []
    model.hook_tokens = HookPoint()
    model.setup()
    model.add_hook("hook_tokens", lambda tokens, hook: seen.append(tokens))

    def code(post, hook):
        per_token = codes[torch.arange(post.shape[1]), seen[-1]]
        return (100 * per_token.cumsum(1)).sin()

    model.add_hook("blocks.0.mlp.hook_post", code)
    found = di.probe(model, "post", "count", repeated).iloc[0]
    assert found["score"] < 0.1 and found["control"] < 0.1  # with a string in two folds, the score would be 1


def test_a_target_that_does_not_vary_is_refused():
    with pytest.raises(ValueError, match="too alike to probe for ever_negative"):
        di.probe(MODEL, "pattern", "ever_negative", SMALL.ood_test)


@pytest.mark.parametrize("target", ["count", "depth", "ever_negative"])
def test_another_seed_gives_other_folds(target):
    model = random_model(n_heads=2, d_model=16)
    first, again, other = (di.probe(model, targets=target, data=SMALL, seed=seed)["score_sd"][0] for seed in (0, 0, 1))
    assert first == again != other
