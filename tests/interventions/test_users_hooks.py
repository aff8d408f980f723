"""What each analysis does with hooks that the user has attached."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from cases import EDGES, FIRST_SYMBOL_TWIN, SMALL, hooks_on, planted_pairs, planted_twin, random_model

import dyckinterp as di

CALLS = {
    "cache": lambda model: di.cache(model, EDGES),
    "attribute": lambda model: di.attribute(model, EDGES),
    "patch": lambda model: di.patch(model, "count", data=SMALL),
    "head_scores": lambda model: di.head_scores(model, SMALL),
    "probe": lambda model: di.probe(model, targets="count", data=SMALL),
}


@pytest.mark.filterwarnings("ignore:the model (hardly )?tells")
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


def make_head_0_uniform(pattern, hook):
    visible = torch.ones(pattern.shape[2:]).tril()
    pattern[:, 0] = visible / visible.sum(1, keepdim=True)


HONOURING = {
    "head_effects": lambda model: di.head_effects(model, SMALL, ["mean", "zero", "uniform", "resample"]),
    "id_features": lambda model: di.id_features(model, SMALL).to_frame(),
    "localize": lambda model: di.localize(model, SMALL).table,
    "similarity": lambda model: di.similarity(model, model, SMALL),
    "tuning": lambda model: di.tuning(model, "L0H0.pattern", "token", SMALL, samples=10),
}


@pytest.mark.parametrize("call", HONOURING)
def test_a_hook_gives_the_result_of_the_same_edit_in_the_weights(call):
    model = di.load(FIRST_SYMBOL_TWIN)
    expected = HONOURING[call](di.ablate(model, (0, 0), "uniform"))
    assert not HONOURING[call](model).equals(expected)
    model.add_hook("blocks.0.attn.hook_pattern", make_head_0_uniform)
    pd.testing.assert_frame_equal(HONOURING[call](model), expected, atol=2e-3)


def test_interchange_runs_with_the_hooks():
    model = planted_twin()
    assert di.interchange(model, planted_pairs(40), steps=0).full == 1
    model.add_hook("blocks.0.attn.hook_z", lambda value, hook: 0 * value)
    with pytest.warns(UserWarning, match="nothing to explain"):
        assert np.isnan(di.interchange(model, planted_pairs(40), steps=0).full)


def test_uniform_ablation_overrides_a_pattern_that_a_hook_has_set():
    def look_at_start(pattern, hook):
        pattern[:, 1] = torch.eye(pattern.shape[3])[0]

    model = di.load(FIRST_SYMBOL_TWIN)
    expected = di.accuracy(di.ablate(model, (0, 1), "uniform"), SMALL)
    model.add_hook("blocks.0.attn.hook_pattern", look_at_start)
    row = di.head_effects(model, SMALL, "uniform").iloc[1]
    assert row["id_intact"] < 0.9 and row["id_intact"] + row["id_change_uniform"] == pytest.approx(expected)


def test_a_hook_on_the_last_position_edits_end_in_every_string():
    def silence(z, hook):
        z[:, -1] = 0

    model = random_model(n_heads=2, d_model=16)
    expected = di.predict(di.ablate(model, "all", "zero"), EDGES)
    model.add_hook("blocks.0.attn.hook_z", silence)
    assert di.predict(model, EDGES) == pytest.approx(expected, abs=1e-5)


REFUSING = {
    "ablate": lambda model, plain: di.ablate(model, 0, "zero"),
    "interpolate": lambda model, plain: di.interpolate(plain, model),
    "barrier": lambda model, plain: di.barrier(model, plain, SMALL),
    "transplant into": lambda model, plain: di.transplant(model, plain, 0),
    "transplant from": lambda model, plain: di.transplant(plain, model, 0),
    "save": lambda model, plain: di.save(model, "out"),
    "export": lambda model, plain: di.export(model, "out"),
    "flips": lambda model, plain: di.flips(model),
    "init_from": lambda model, plain: di.run_sweep(init_from=model, data=SMALL, examples=8, out="out"),
}


@pytest.mark.filterwarnings("ignore:.*pairs run the other way")
@pytest.mark.parametrize("call", REFUSING)
def test_what_cannot_keep_a_hook_refuses_it(call):
    model, plain = (random_model(n_heads=2, d_model=16) for _ in range(2))
    model.add_hook("blocks.0.attn.hook_pattern", make_head_0_uniform)
    with pytest.raises(ValueError, match=r"a hook is attached.*reset_hooks"):
        REFUSING[call](model, plain)
    assert hooks_on(model) == 1 and not Path("out").exists()
