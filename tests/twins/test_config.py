import re

import numpy as np
import pytest
import torch
from hypothesis import given, strategies

import dyckinterp as di
from dyckinterp.twins.weights import initial_weights

rates = strategies.floats(1e-12, 10)


@given(
    strategies.booleans(),
    rates | strategies.just(0),
    rates,
    strategies.integers(1, 99),
    strategies.sampled_from(["last", "end"]),
)
def test_a_name_spells_its_config(lstm, decay, lr, number, readout):
    shape = {"arch": "lstm", "hidden": number, "readout": readout} if lstm else {"n_heads": 2}
    config = di.TwinConfig(**shape, weight_decay=decay, lr=lr, batch_size=number, init_seed=number, d_model=2 * number)
    assert di.TwinConfig.from_name(config.name) == config


@pytest.mark.parametrize("name", ["L1-H2-wd0-i0-s0", "L1-H2-wd0.0-i0-s0", "L1-H2-wd0e0-i0-s0-d64-lr1e-4-b8"])
def test_spellings_of_one_twin_are_one_twin(name):
    assert di.TwinConfig.from_name(name).name == di.TwinConfig(n_heads=2, weight_decay=-0.0).name == "L1-H2-wd0-i0-s0"


def test_initial_weights_follow_mingpt_and_ignore_the_head_count():
    two, four = (initial_weights(di.TwinConfig(n_layers=2, n_heads=n, shuffle_seed=n)) for n in (2, 4))
    for name, weight in two.items():
        kind = name.split(".")[-1]
        spread = 0.01 if kind in ("W_O", "W_out") else 0.02 * kind.startswith("W_")
        assert weight.std() == pytest.approx(spread, rel=0.1)
        assert weight.mean() == pytest.approx(float(kind == "w"), abs=0.004)
        joined = np.hstack if kind in ("W_Q", "W_K", "W_V") else np.ravel
        assert np.array_equal(joined(weight), joined(four[name]))


def test_an_lstm_starts_from_torchs_default_distribution():
    ours = initial_weights(di.TwinConfig("lstm", 2, hidden=128))
    for name, theirs in torch.nn.LSTM(64, 128, 2).state_dict().items():
        assert ours[f"lstm.{name}"].std() == pytest.approx(float(theirs.std()), rel=0.15)
        assert abs(ours[f"lstm.{name}"]).max() <= 128**-0.5
    assert ours["embed.weight"].std() == pytest.approx(1, rel=0.15)


changes = strategies.fixed_dictionaries(
    {},
    optional={
        "shuffle_seed": strategies.integers(0, 2**32 - 1),
        "weight_decay": strategies.sampled_from([0, 1e-5, 0.3]),
        "lr": strategies.sampled_from([1e-4, 3e-3]),
        "nudge": strategies.integers(0, 99),
    },
)
lessons = strategies.fixed_dictionaries(
    {"teach": strategies.sampled_from(list(di.rules.RULES)), "taught_share": strategies.sampled_from([0, 0.001, 1])}
)


@given(
    strategies.lists(strategies.tuples(strategies.integers(0, 99), changes, lessons | strategies.just({})), max_size=3)
)
def test_a_forks_name_spells_its_whole_lineage(forks):
    config, at = di.TwinConfig(n_heads=2, optimizer="adamw", start="0123456789ab"), 0
    for steps, change, lesson in forks:
        config = config.fork(at := at + 8 * steps, **change, **lesson)
    assert di.TwinConfig.from_name(config.name) == config
    assert re.fullmatch(r"[A-Za-z0-9._-]+", config.name)
    assert sorted(config.lineage[::-1], key=lambda each: each.order) == config.lineage
