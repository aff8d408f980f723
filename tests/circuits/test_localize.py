import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from cases import FIRST_SYMBOL_TWIN, random_model
from hypothesis import given, strategies
from scipy import stats

import dyckinterp as di
from dyckinterp.circuits.bootstrap import mean_with_interval
from dyckinterp.circuits.localization.heads import smallest
from dyckinterp.language.shipped_tasks.brackets.strings import OPEN
from dyckinterp.language.tokens import END

DATA = di.make_data(train_size=2, test_size=120)
SIGN, SPECIAL, AT_ONE, ELSEWHERE, COUNT, FIRST, VERDICT = range(7)


def planted(layers, counters, first_symbol=None, decoy=None):
    """A twin built by hand. Features have zero mean and tokens one norm, so LayerNorm only scales by 4."""
    model = random_model(n_layers=layers, n_heads=4)
    feature = torch.eye(64)[::2] - torch.eye(64)[1::2]
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.fill_(name.endswith(".w"))
        model.W_E[:] = torch.stack([*[feature[SPECIAL]] * 3, feature[SIGN], -feature[SIGN]])
        model.W_pos[:] = feature[ELSEWHERE]
        model.W_pos[1] = feature[AT_ONE]
        for layer, head in filter(None, (first_symbol, decoy)):
            attention = model.blocks[layer].attn
            attention.b_Q[head, 0], attention.W_K[head, :, 0] = 10, feature[AT_ONE]
        for (layer, head), written in [
            *((head, COUNT) for head in counters),
            *[(first_symbol, FIRST)] * bool(first_symbol),
        ]:
            attention = model.blocks[layer].attn
            attention.W_V[head, :, 0], attention.W_O[head, 0] = feature[SIGN] / 8, feature[written] / 100
        # True, unless the mean bracket is off zero either way or the first bracket closes.
        mlp = model.blocks[-1].mlp
        mlp.W_in[:, :3] = torch.stack([2000 * feature[COUNT], -2000 * feature[COUNT], -200 * feature[FIRST]], 1)
        mlp.b_in[2], mlp.W_out[:3], mlp.b_out[:] = -8, -feature[VERDICT], 2 * feature[VERDICT]
        model.W_U[:, 1] = feature[VERDICT]
    return model


PLACEMENTS = [(1, *[(0, head) for head in heads]) for heads in list(itertools.permutations(range(4), 3))[::5]]
PLACEMENTS += [(2, (0, 3), (1, 0), (1, 1)), (2, (1, 2), (0, 1), (0, 0)), (3, (1, 1), (2, 3), (0, 2))]


@pytest.mark.parametrize(("layers", "counter", "first_symbol", "decoy"), PLACEMENTS)
def test_planted_circuits_are_found_and_the_decoy_is_not(layers, counter, first_symbol, decoy):
    found = di.localize(planted(layers, [counter], first_symbol, decoy), DATA)
    table = found.table.set_index(["layer", "head"])
    assert (found.first_symbol, found.counting, found.other_counting) == ([first_symbol], [counter], [])
    assert table.loc[decoy, "first_close"] > 10 and table.loc[decoy, "roles"] == "idle"
    assert table.loc[first_symbol, "gap_removed"] == 1
    assert (found.figures["id_acc_after"], found.figures["ood_acc_after"]) == (1, 0)


def test_redundant_counting_is_reported():
    # With mirrored negatives the mean count is 0, so a mean-ablated counter does not bias the other.
    mirrored = [s.translate(str.maketrans("()", ")(")) for s in DATA.id_test[~DATA.id_test.labels].strings]
    found = di.localize(planted(1, [(0, 1), (0, 3)], decoy=(0, 0)), DATA.id_test + di.Dataset(mirrored) + DATA.ood_test)
    assert (found.first_symbol, found.counting, found.other_counting) == ([], [(0, 1)], [[(0, 3)]])
    assert "redundant" in repr(found) and found.table["roles"][3] == "backup counting"


def accuracy_with_constants(model, strings, constants):
    """By stock hooks on a one-layer twin. `constants` has each replaced head's output."""

    def replace_heads(z, hook):
        for head, constant in constants.items():
            z[:, :, head] = constant

    tokens = torch.tensor(strings.tokens).long()
    with torch.no_grad():
        logits = model.run_with_hooks(tokens, fwd_hooks=[("blocks.0.attn.hook_z", replace_heads)])[tokens == END]
    return np.mean((logits[:, 1] > logits[:, 0]).numpy() == strings.labels)


def mean_outputs(model, strings):
    tokens = torch.tensor(strings.tokens).long()
    with torch.no_grad():
        _, cache = model.run_with_cache(tokens, names_filter="blocks.0.attn.hook_z")
    return cache["z", 0][tokens == END].mean(0)


def test_a_first_symbol_head_that_does_not_count_is_not_listed():
    model, strings = di.load(FIRST_SYMBOL_TWIN), di.make_data().id_test
    found = di.localize(model)
    assert (found.first_symbol, found.counting, found.other_counting) == ([(0, 0)], [(0, 1)], [])
    assert found.table["roles"].tolist() == ["first-symbol", "counting"] and "Both jobs" not in repr(found)
    assert "Counting: L0H1. With every other head zeroed, ID accuracy is 1.000." in repr(found)
    assert found.figures["id_acc_counting"] == accuracy_with_constants(model, strings, {0: 0}) == 1
    assert accuracy_with_constants(model, strings, {0: mean_outputs(model, strings)[0]}) < 0.99


def test_nor_is_one_whose_mean_and_whose_zero_both_do_harm():
    model = planted(1, [(0, 1)], first_symbol=(0, 2))
    with torch.no_grad():
        model.blocks[0].mlp.b_in[2] = 14  # only a clear `(` in the first place now keeps this neuron from saying False
    found, opening = di.localize(model, DATA), DATA.id_test[DATA.id_test.tokens[:, 1] == OPEN]
    for constant in (0, mean_outputs(model, DATA.id_test)[2]):
        assert accuracy_with_constants(model, DATA.id_test, {2: constant}) < 0.99
    assert (found.first_symbol, found.counting) == ([(0, 2)], [(0, 1)])
    means = mean_outputs(model, opening)
    expected = accuracy_with_constants(model, opening, {head: means[head] for head in (0, 2, 3)})
    assert (found.figures["counting_ablation"], found.figures["id_acc_counting"]) == ("opening mean", expected)


def test_heads_that_truly_do_both_jobs_are_listed_under_both():
    model, strings = di.load("L1-H4-wd0-i0-s0"), di.make_data().id_test
    found, opening = di.localize(model), strings[strings.tokens[:, 1] == OPEN]
    assert found.first_symbol == found.counting == [(0, 0), (0, 2)] and "Both jobs: L0H0, L0H2" in repr(found)
    assert found.table["roles"][0] == "first-symbol, counting"
    means = mean_outputs(model, opening)
    for head in (0, 2):
        assert accuracy_with_constants(model, opening, {each: means[each] for each in (head, 1, 3)}) < 0.99


def test_a_users_hook_takes_effect():
    model = planted(1, [(0, 1)], first_symbol=(0, 0))

    def uniform(scores, hook):
        scores[:, 0] = scores[:, 0].where(scores[:, 0].isinf(), 0)

    model.add_hook("blocks.0.attn.hook_attn_scores", uniform)
    found = di.localize(model, DATA)
    assert (found.first_symbol, found.counting, found.figures["ood_intact"]) == ([], [(0, 1)], 0)


def test_with_an_own_ood_set_ood_means_that_set_and_the_gap_keeps_the_standard_one():
    model, data = di.load(FIRST_SYMBOL_TWIN), di.make_data()
    own = replace(data, ood_test=di.Dataset([s for s in DATA.ood_test.strings if s[0] == ")"]))
    found, effects = di.localize(model, own), di.head_effects(model, own, "uniform")
    assert (found.first_symbol, found.figures["gap"], found.figures["ood_intact"]) == ([(0, 0)], 1, 1)
    assert found.table["ood_change_uniform"].tolist() == effects["ood_change_uniform"].tolist() == [-1, 0]


def test_an_unconverged_twin_has_no_counting_circuit():
    found = di.localize(random_model(n_heads=2), DATA)
    assert found.counting == [] and "below 0.99" in repr(found)


def test_data_of_one_kind_is_refused():
    with pytest.raises(ValueError, match="OOD strings"):
        di.localize(random_model(n_heads=2), DATA.id_test)


@given(
    strategies.lists(strategies.integers(0, 9), min_size=1, max_size=12),
    strategies.integers(1, 40),
    strategies.booleans(),
)
def test_the_search_is_optimal_when_effects_add_up(worth, enough, grow):
    found = smallest(list(enumerate(worth)), lambda heads: sum(value for _, value in heads), enough, grow)
    totals = np.cumsum(sorted(worth, reverse=True))
    assert [len(heads) for heads in found.sets[:1]] == (1 + np.flatnonzero(totals >= enough)[:1]).tolist()


def test_bootstrap_intervals_match_the_binomial_and_the_normal():
    values = np.arange(500) < 150
    expected = stats.binom(500, 0.3).ppf([0.025, 0.975]) / 500
    assert list(mean_with_interval("x", values).values()) == pytest.approx([0.3, *expected], abs=0.008)
    half_width = 1.96 * np.sqrt(2 * 0.3 * 0.7 / 500)
    found = mean_with_interval("x", ~values, less=values)
    assert list(found.values()) == pytest.approx([0.4, 0.4 - half_width, 0.4 + half_width], abs=0.008)
    assert list(mean_with_interval("x", values[:1]).values()) == [1, 1, 1]
