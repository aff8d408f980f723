import itertools
import pickle

import numpy as np
import pytest
import torch
from cases import FIRST_SYMBOL_TWIN, SMALL, hooks_on, planted_twin, random_model, stock_logit_diff, strings
from hypothesis import given
from scipy.special import rel_entr, softmax

import dyckinterp as di
from dyckinterp.language import variables
from dyckinterp.language.tokens import PAD
from dyckinterp.programs.scrubbing import halves

MODEL = random_model(n_layers=2, n_heads=2, d_model=16)
TESTED, OTHERS = SMALL.id_test.strings[:20], SMALL.train.strings[:60]


def depth_of(prefix):
    return prefix.count("(") - prefix.count(")")


def places_of(string):
    """Each position's token and depth, by plain Python."""
    depths = [depth_of(string[:end]) for end in range(len(string) + 1)]
    return list(zip(["START", *string, "END"], [*depths, depths[-1]], strict=True))


@given(strings.filter(len))
def test_variables_are_what_plain_python_gives(string):
    tokens, task = di.Dataset(string).tokens, di.tasks["brackets"]
    table = variables.table_of(variables.chosen(task, [*di.variables(), depth_of]), tokens, tokens != PAD)
    assert list(zip(table["token"], table["depth"], strict=True)) == places_of(string)
    assert table["lowest_depth"].tolist() == list(itertools.accumulate(table["depth"], min))
    assert table["depth_of"][1:].tolist() == (table["count of ("] - table["count of )"])[1:].tolist()
    assert table["position"].tolist() == list(range(len(string) + 2))
    assert (set(table["length"]), set(table["first_symbol"])) == ({len(string)}, {string[0]})


def test_a_task_may_bring_variables():
    task = di.Task("ends", "ab", 4, variables={"doubled": lambda prefix: prefix[-2:] in ("aa", "bb")})
    assert di.variables(task)[-1] == "doubled"
    tokens = task.alphabet.encode(["aabb"])
    table = variables.table_of(variables.chosen(task, "doubled"), tokens, variables.at_symbols(tokens))
    assert table["doubled"].tolist() == [False, True, False, True]
    with pytest.raises(ValueError, match="Give the task again"):
        variables.chosen(pickle.loads(pickle.dumps(task)), "doubled")
    with pytest.raises(ValueError, match="has a variable 'length' without being given one"):
        di.variables(di.Task("ends", "ab", 4, variables={"length": len}))
    with pytest.raises(ValueError, match="variables must be a dict of functions"):
        di.Task("ends", "ab", 4, variables=[len])


def stock_means(hook, index):
    found = {}
    for string in OTHERS:
        values = MODEL.run_with_cache(string, names_filter=hook)[1][hook][0]
        for key, value in zip(places_of(string), values, strict=True):
            found.setdefault(key, []).append(value[index])
    overall = torch.stack([each for values in found.values() for each in values]).mean(0)
    return {key: torch.stack(values).mean(0) for key, values in found.items()}, overall


@pytest.mark.parametrize(
    ("node", "hook", "index"),
    [
        ("L0MLP", "blocks.0.hook_mlp_out", ()),
        ("L1H1.v", "blocks.1.attn.hook_v", (1,)),
        ("L0H0", "blocks.0.attn.hook_z", (0,)),
        ("blocks.0.hook_resid_post", "blocks.0.hook_resid_post", ()),
    ],
)
def test_scrubbing_agrees_with_stock_hooks(node, hook, index, monkeypatch):
    monkeypatch.setattr("dyckinterp.programs.scrubbing.LEAST_LOSS", 0)
    (means, overall), tested = stock_means(hook, index), [*TESTED, "(" * 30]

    def replacing(value_for):
        def replace(value, hook):
            for row, string in enumerate(tested):
                for position, key in enumerate(places_of(string)):
                    value[row, position, *index] = value_for(key)
            return value

        return [(hook, replace)]

    intact = stock_logit_diff(MODEL, tested)
    scrubbed = stock_logit_diff(MODEL, tested, replacing(lambda key: means.get(key, overall)))
    seen = []
    monkeypatch.setattr("dyckinterp.programs.scrubbing._divergence", lambda *both: seen.append(both) or 1.0)
    found = di.scrub(MODEL, {node: ["token", "depth"]}, tested, means_from=OTHERS + TESTED)
    assert np.allclose(np.diff(seen[0])[..., 0], [intact, scrubbed], atol=1e-4) and abs(scrubbed - intact).max() > 1e-3
    assert found.agreement == np.mean((intact > 0) == (scrubbed > 0))
    assert found.unmatched == sum(key not in means for string in tested for key in places_of(string)) > 0
    assert hooks_on(MODEL) == 0


def test_the_loss_is_scipys_divergence():
    from dyckinterp.programs.scrubbing import _divergence

    a, b = np.random.RandomState(0).normal(0, 4, (2, 6, 3))
    assert _divergence(a, b) == pytest.approx(rel_entr(softmax(a, 1), softmax(b, 1)).sum(1))


@pytest.mark.parametrize("method", ["mean", "resample"])
def test_a_claim_that_omits_a_needed_variable_is_rejected(method):
    model, random = planted_twin(), np.random.RandomState(0)
    data = ["".join(random.choice(["(", ")"], 12)) for _ in range(600)]
    right, wrong = (di.scrub(model, {"L0H0": by}, data, method=method) for by in (["position", "depth"], "position"))
    assert right.agreement > 0.99 and right.loss_recovered > 0.95
    assert max(wrong.agreement, wrong.control, right.control) < 0.65
    idle = di.scrub(model, {"L0H1": []}, data, method=method)
    assert idle.agreement > 0.97


def test_a_variable_that_names_each_string_explains_nothing():
    """It would explain all, if a string's own activations were among the means or unmatched places were left alone."""
    with pytest.warns(UserWarning, match="100% of the places"):
        found = di.scrub(di.load(FIRST_SYMBOL_TWIN), {"resid_post": str}, SMALL.id_test.strings * 2)
    assert found.agreement == 0.5 and found.unmatched == 120


def test_an_lstm_is_scrubbed_step_by_step():
    model = random_model(arch="lstm", n_layers=2, hidden=4, d_model=4, readout="end")
    logits = model(SMALL.id_test.strings)
    model.unembed.bias.data[1] -= di.logit_diff(logits, SMALL.id_test).detach().quantile(0.5)
    right, wrong = (di.scrub(model, {"hook_embed": by}, SMALL.id_test) for by in ("token", "position"))
    assert right.agreement == 1 and wrong.agreement < 0.8


def test_copies_of_a_string_stay_in_one_half():
    first = halves(di.Dataset(TESTED * 2).tokens, 0)
    assert first[:20].tolist() == first[20:].tolist() and first.sum() == 20


@pytest.mark.parametrize("node", ["L0N3", "L1H1.pattern"])
def test_tuning_agrees_with_stock_hooks(node):
    tested, is_neuron = ["(()", ")(", "(())()"], node == "L0N3"
    hook = "blocks.0.mlp.hook_post" if is_neuron else "blocks.1.attn.hook_pattern"
    cached = [MODEL.run_with_cache(string, names_filter=hook)[1][hook][0] for string in tested]
    values = [each[:, 3] if is_neuron else each[1, -1] * each.shape[-1] for each in cached]
    expected = {}
    for string, activations in zip(tested, values, strict=True):
        for position, key in enumerate(places_of(string)):

            def ablate(value, hook, position=position, string=string):
                value[(0, position, 3) if is_neuron else (0, 1, len(string) + 1, position)] = (
                    torch.cat(values).mean() * is_neuron
                )
                return value if is_neuron else value / value.sum(-1, keepdim=True)

            effect = stock_logit_diff(MODEL, [string]) - stock_logit_diff(MODEL, [string], [(hook, ablate)])
            expected.setdefault(key, []).append([float(activations[position]), effect[0]])
    table = di.tuning(MODEL, node, ["token", "depth"], tested).set_index(["token", "depth"])
    assert set(table.index) == set(expected)
    for key, rows in expected.items():
        assert table.loc[key, ["activation", "effect"]].tolist() == pytest.approx(np.mean(rows, 0), abs=1e-5)
        assert table.loc[key, "places"] == len(rows)


def test_tuning_finds_what_a_planted_head_carries():
    by_both, by_token = (
        di.tuning(planted_twin(), "L1H1.v", by, SMALL.train, samples=3) for by in (["position", "depth"], "token")
    )
    assert by_both["variance_explained"][0] > 0.95 > 0.5 > by_token["variance_explained"][0]
    late = by_both.query("position == 12")
    assert late["activation"].is_monotonic_increasing and late["effect"].iloc[0] < 0 < late["effect"].iloc[-1]
    figure = di.plot.tuning(by_both.rename(columns={"depth": "<b>"}).query("position in (11, 12)"), fewest=1)
    assert list(figure.data[2].y) == late["activation"].tolist() and figure.layout.xaxis.title.text == "&lt;b&gt;"


def test_tuning_goes_through_a_population_whose_twins_are_drawn_apart(trained_folder):
    table = di.load_population(trained_folder)[:2].map(di.tuning, node="L0MLP", by="depth", samples=1, workers=1)
    with pytest.raises(ValueError, match="several twins"):
        di.plot.tuning(table)
    assert len(di.plot.tuning(table[table["name"] == table["name"][0]]).data) == 2


def test_the_empty_string_may_be_probed():
    assert di.probe(MODEL, "embed", "first_symbol", [*SMALL.ood_test.strings, ""], folds=2)["n"].tolist() == [61]


def test_probes_take_any_variable():
    targets = ["token", "lowest_depth", {"closed": lambda prefix: prefix[-1] == ")"}]
    table = di.probe(MODEL, "embed", targets, SMALL, folds=2).set_index("target")
    assert table["metric"].tolist() == ["balanced_accuracy", "r2", "balanced_accuracy"]
    assert table.loc[["token", "closed"], "score"].tolist() == [1, 1] and table.loc["lowest_depth", "score"] < 0.2


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ({"L0MLP": "dept"}, "Did you mean 'depth'"),
        ({"L0H5": "token"}, "does not exist"),
        ({"L0H0.pattern": "token"}, "q and k"),
        ({"L0H0": "token", "z": "token"}, "same part"),
        ({"L0MLP": [lambda s: 1, lambda s: 2]}, "two variables are called"),
        ({"L0MLP": lambda s: s[5]}, "fails on"),
        ({"L0MLP": lambda s: [s]}, "not a number"),
        ({(0, 1): "token"}, "names no place"),
        (["token"], "must be a dict"),
    ],
)
def test_bad_claims_are_refused(claims, message):
    with pytest.raises(ValueError, match=message):
        di.scrub(MODEL, claims, TESTED)
