import numpy as np
import pytest
import torch
from cases import FIRST_SYMBOL_TWIN, hooks_on, planted_pairs, planted_twin, random_model

import dyckinterp as di

MODEL, PAIRS = planted_twin(decoy=0), planted_pairs()


@pytest.mark.slow
def test_a_planted_direction_is_found_among_louder_ones():
    found = di.interchange(MODEL, PAIRS, steps=200)
    planted = (np.eye(16)[4] - np.eye(16)[5]) / 2**0.5
    assert abs(found.subspace[:, 0] @ planted) > 0.9
    assert found.accuracy > 0.97 and found.full == 1 and found.random < 0.2
    start = di.interchange(MODEL, PAIRS, steps=0).subspace[:, 0]
    assert abs(start @ planted) < 0.5  # where the pairs differ most is not the answer
    assert hooks_on(MODEL) == 0 and all(parameter.grad is None for parameter in MODEL.parameters())


def test_no_subspace_explains_the_answer_where_the_pairs_do_not_differ():
    assert di.interchange(MODEL, PAIRS, positions=0, steps=5).accuracy == 0  # START is the same in both


def test_an_lstms_swap_matches_a_step_by_step_loop():
    from dyckinterp.interventions.edits import Edit, Subspace
    from dyckinterp.interventions.runner import Runner

    model, pairs = random_model(arch="lstm", n_layers=1, hidden=6, d_model=4), PAIRS[:3]
    direction = torch.nn.functional.normalize(torch.arange(6.0) - 2, dim=0)[:, None]
    cell = torch.nn.LSTMCell(4, 6)
    cell.load_state_dict({name.removesuffix("_l0"): value for name, value in model.lstm.state_dict().items()})

    def run(strings, donor=None):
        hidden, state, states = torch.zeros(3, 6), torch.zeros(3, 6), []
        for position, embedded in enumerate(model.embed(di.to_tokens(strings)).unbind(1)):
            hidden, new = cell(embedded, (hidden, state))
            state = new if donor is None else new + (donor[position] - new) @ direction @ direction.T
            hidden = hidden / new.tanh() * state.tanh()
            states.append(state)
        return model.unembed(hidden).detach().numpy(), states

    edit = Edit(Subspace("blocks.0.hook_cell", direction), "donor")
    expected = run(pairs.corrupt, run(pairs.clean)[1])[0]
    assert Runner(model, pairs.corrupt.tokens, pairs.clean.tokens).logits([edit]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_one_direction_of_an_lstms_cells_carries_its_count():
    found = di.interchange(di.load("lstm-L2-h128-wd0-i0-s0"), "nesting", steps=10)
    assert found.accuracy > 0.9 > 0.2 > found.random


def test_nothing_is_learned_from_pairs_that_the_twin_answers_alike():
    with pytest.warns(UserWarning, match="nothing to explain"):
        assert np.isnan(di.interchange(di.load(FIRST_SYMBOL_TWIN), "nesting").accuracy)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"at": "blocks.7.hook_resid_post"}, "hook_resid_post"), ({"at": "resid_post"}, "one hook"), ({"rank": 17}, "16")],
)
def test_bad_input_is_told_what_is_valid(options, message):
    with pytest.raises((ValueError, LookupError), match=message):
        di.interchange(MODEL, PAIRS, **options)
