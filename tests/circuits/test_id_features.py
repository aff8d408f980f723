from dataclasses import replace
from itertools import accumulate

import numpy as np
import pytest
from cases import SMALL, random_model, stock_logit_diff
from scipy import stats

import dyckinterp as di

MODEL = random_model(n_layers=2, n_heads=2, d_model=16)


@pytest.fixture(scope="module")
def features():
    return di.id_features(MODEL, SMALL)


def test_no_out_of_distribution_string_plays_a_part(features):
    assert di.id_features(MODEL, replace(SMALL, ood_test=di.Dataset([")("]))).equals(features)
    assert len(features.filter(like="attention_")) == 24 * 6 and features.notna().all()


def test_attention_statistics_agree_with_the_table_of_attention(features):
    table = di.attention(MODEL, SMALL.id_test).query("query > 0")
    rows = table.groupby(["layer", "head", "string", "query"])["attention"]
    entropy = rows.apply(lambda weights: stats.entropy(weights, base=len(weights)))
    from_end = table.query("query_token == 'END'")
    last_tenth = (from_end["key"] - 1 >= 0.9 * (from_end["query"] - 1)) & (from_end["key_token"] != "END")

    def by_head(values):
        return values.groupby(["layer", "head"]).sum() / len(SMALL.id_test)

    def mass(chosen):
        return by_head(from_end[chosen].set_index(["layer", "head"])["attention"])

    previous = table.query("key == query - 1").groupby(["layer", "head", "string"])["attention"].mean()
    expected = {
        "any_entropy": by_head(entropy.groupby(["layer", "head", "string"]).mean()),
        "any_previous": by_head(previous),
        "entropy": by_head(entropy.groupby(["layer", "head", "string"]).last()),
        "close": mass(from_end["key_token"] == ")"),
        "final": mass(from_end["key"] == from_end["query"] - 1),
        "tenth9": mass(last_tenth),
    }
    for name, values in expected.items():
        found = features[[f"attention_all_max_{name}", f"attention_all_mean_{name}", f"attention_last_min_{name}"]]
        assert found.tolist() == pytest.approx([values.max(), values.mean(), values[1].min()], abs=1e-5)
    assert features["hierarchical"] == di.head_scores(MODEL, SMALL).query("split == 'id'")["hierarchical"].max()


def test_the_chance_that_a_dip_lowers_the_margin_is_that_over_all_pairs(features):
    strings = [s for s in (SMALL.id_test + SMALL.train).strings if s.count("(") - s.count(")") == 2]
    margins = dict(zip(strings, stock_logit_diff(MODEL, strings), strict=True))
    dips = {s for s in strings if min(accumulate(1 if bracket == "(" else -1 for bracket in s)) < 0}
    lower = [margins[a] < margins[b] for a in dips for b in set(strings) - dips if len(a) == len(b)]
    assert len(lower) > 10 and features["margin_dip_surplus"] == pytest.approx(np.mean(lower))


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [(MODEL, ["()"], "needs Splits"), (random_model(arch="lstm", hidden=4), SMALL, "needs a transformer")],
)
def test_bad_input_is_explained(model, data, message):
    with pytest.raises(ValueError, match=message):
        di.id_features(model, data)
