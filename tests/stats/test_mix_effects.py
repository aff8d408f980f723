import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dyckinterp as di
from dyckinterp.stats.pairing import paired_change

RULES = {"E": "EQUAL-COUNT", "F": "FIRST-SYMBOL", "U": "UNCONVERGED"}


def twins(labels, mix="none", **more):
    seeds = range(len(labels))
    columns = {"init_seed": seeds, "shuffle_seed": seeds, "rule": [RULES[each] for each in labels], "mix": mix}
    return pd.DataFrame(columns | more)


def test_twins_are_paired_by_their_seeds_within_each_setting():
    one = [twins("EEEF", n_layers=1), twins("FFUFF", "0.5 short", n_layers=1)[::-1]]
    two = [twins("FFFF", n_layers=2), twins("EEEE", "0.5 short", n_layers=2)]
    effects = di.stats.mix_effects(pd.concat(one + two))
    found = effects.set_index(["n_layers", "rule"])
    assert found.loc[(1, "FIRST-SYMBOL"), ["n", "n_left_out", "unmixed", "mixed", "change"]].tolist() == [
        4,
        1,
        0.25,
        0.75,
        0.5,
    ]
    assert found.loc[(1, "UNCONVERGED"), "change"] == 0.25
    # Even where every pair does the same, four pairs leave room for doubt.
    least = stats.binomtest(4, 4).proportion_ci().low
    assert found.loc[(2, "EQUAL-COUNT"), ["low", "high"]].tolist() == pytest.approx([1 - 2**0.5 * (1 - least), 1])
    assert found.loc[(2, "NESTED"), ["low", "high"]].tolist() == pytest.approx([least - 1, 1 - least])
    figure = di.plot.data_effects(effects.assign(kind="<b>"))
    assert [trace.name for trace in figure.data] == ["EQUAL-COUNT", "FIRST-SYMBOL", "UNCONVERGED"]
    assert list(figure.data[0].y) == ["&lt;b&gt;, 1 layer", "&lt;b&gt;, 2 layers"]
    with pytest.raises(ValueError, match="unmixed one with its seeds"):
        di.stats.mix_effects(one[1])


def test_the_interval_covers_the_true_change():
    """Exactly, over every outcome of 8 pairs."""
    outcomes = [(gains, losses, 8 - gains - losses) for gains in range(9) for losses in range(9 - gains)]
    states = [pd.Series(np.repeat(["gain", "loss", "same"], outcome)) for outcome in outcomes]
    intervals = [paired_change(twins("E" * 8), each == "loss", each == "gain") for each in states]
    for gain, loss in ((0.05, 0.05), (0.3, 0.3), (0.5, 0.1), (0.7, 0.01), (0.9, 0.01), (0.1, 0.6)):
        chances = stats.multinomial.pmf(outcomes, 8, [gain, loss, 1 - gain - loss])
        assert 0.93 < chances @ [interval.covers(gain - loss) for interval in intervals] <= 1
    assert np.mean([interval.high - interval.low for interval in intervals]) < 1.4
