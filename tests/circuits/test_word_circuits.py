"""Twins whose answers are words, and twins that predict next tokens, against stock TransformerLens hooks and torch."""

import numpy as np
import pytest
import torch
from cases import SMALL, random_model
from word_cases import QUESTIONS, stock_logits, word_data, word_model

import dyckinterp as di
from dyckinterp.interventions.contrast import halves
from dyckinterp.interventions.edits import Edit, HeadOutput, Neuron
from dyckinterp.interventions.runner import Runner
from dyckinterp.language.pairs import turned
from dyckinterp.language.tokens import end_positions
from dyckinterp.models import any_model

pytestmark = pytest.mark.filterwarnings("ignore:the model (hardly )?tells")
LSTMS = [{"arch": "lstm", "hidden": 16, "readout": "end", "objective": each} for each in ("answer", "next-token")]
LSTMS.append({"arch": "lstm", "hidden": 16})
DATA, MODEL = word_data(), word_model()
PAIRS = di.rule_pairs(QUESTIONS, "MAIN", DATA)


def measure(logits, pairs=PAIRS):
    """From the first words of the labels, as text."""
    words = ([label.split()[0] for label in side.labels] for side in (pairs.clean, pairs.corrupt))
    first, second = ([QUESTIONS.answers.index(word) for word in side] for side in words)
    return (logits[range(len(pairs)), first] - logits[range(len(pairs)), second]).mean()


def cached(model, strings, name):
    return model.run_with_cache(di.to_tokens(strings), names_filter=name)[1][name]


def zero_head(layer, head):
    return f"blocks.{layer}.attn.hook_z", lambda value, hook: value.index_fill(2, torch.tensor([head]), 0)


def test_all_three_runners_match_stock_hooks():
    hooked, strings = word_model(), DATA.ood_test
    hooked.add_hook("hook_embed", lambda value, hook: value)
    edits = [Edit(HeadOutput(0, 1), "zero"), Edit(Neuron(1, 3), "zero")]
    hooks = [zero_head(0, 1), ("blocks.1.mlp.hook_post", lambda value, hook: value.index_fill(2, torch.tensor([3]), 0))]
    in_weights, in_graph = Runner(MODEL, strings.tokens), Runner(MODEL, strings.tokens, strings.tokens)
    for runner in (in_weights, in_graph, Runner(hooked, strings.tokens)):
        assert runner.logits(edits) == pytest.approx(stock_logits(MODEL, strings, hooks), abs=1e-4)


def test_accuracy_under_ablation_goes_by_the_best_of_all_answers():
    said = stock_logits(MODEL, DATA.id_test).argmax(1)
    own = di.Dataset(DATA.id_test, [QUESTIONS.answers[each] for each in said])
    table = di.head_effects(MODEL, own, ["zero", "mean", "resample", "mean_attention"], means_from=DATA)
    for row in table.itertuples():
        kept = np.mean(stock_logits(MODEL, own, [zero_head(row.layer, row.head)]).argmax(1) == said)
        assert (row.data_intact, 1 + row.data_change_zero) == pytest.approx((1, kept))
        for method in ("zero", "mean"):
            ablated = di.ablate(MODEL, (row.layer, row.head), method, DATA)
            assert di.accuracy(ablated, own) == pytest.approx(1 + getattr(row, f"data_change_{method}"))
    assert len(set(said)) > 2 and table["data_change_zero"].min() < 0


def test_patching_measures_each_pair_by_its_own_answers():
    clean, corrupt = (stock_logits(MODEL, side) for side in (PAIRS.clean, PAIRS.corrupt))
    table = di.patch(MODEL, "MAIN", "heads", DATA)
    for row in table.itertuples():
        name = f"blocks.{row.layer}.attn.hook_z"

        def swap(value, hook, head=row.head, donor=cached(MODEL, PAIRS.clean, name)):  # noqa: B008
            value[:, :, head] = donor[:, :, head]

        expected = measure(clean), measure(corrupt), measure(stock_logits(MODEL, PAIRS.corrupt, [(name, swap)]))
        assert (row.clean, row.corrupt, row.patched) == pytest.approx(expected, abs=1e-4)
        assert row.told_apart == np.mean(clean.argmax(1) != corrupt.argmax(1)) > 0


def test_turning_a_pair_changes_what_restoring_and_breaking_mean_and_nothing_else():
    backward = turned(PAIRS, np.ones(len(PAIRS), bool))
    broken, restored = di.patch(MODEL, PAIRS, direction="break"), di.patch(MODEL, backward)
    assert broken["restored"].to_numpy() == pytest.approx(restored["restored"].to_numpy(), abs=1e-4)
    mixed = di.patch(MODEL, turned(PAIRS, np.arange(len(PAIRS)) % 2 == 0))
    assert mixed["clean"][0] - mixed["corrupt"][0] == pytest.approx(broken["clean"][0] - broken["corrupt"][0])


def test_a_path_and_a_circuit_match_stock_hooks():
    split = word_model()
    split.set_use_split_qkv_input(True)
    change = cached(split, PAIRS.clean, "hook_embed") - cached(split, PAIRS.corrupt, "hook_embed")

    def swap(value, hook):
        value = value.clone()
        value[:, :, 1] += change
        return value

    clean, corrupt = (measure(stock_logits(split, side)) for side in (PAIRS.clean, PAIRS.corrupt))
    patched = measure(stock_logits(split, PAIRS.corrupt, [("blocks.1.hook_v_input", swap)]))
    share = pytest.approx((patched - corrupt) / (clean - corrupt), abs=1e-3)
    assert di.path_patch(MODEL, PAIRS, ["embed", "L1H1.v"]) == share != 0
    assert di.faithfulness(MODEL, ["embed→L1H1.v", "L1H1→L1MLP", "L1H1→logits", "L1MLP→logits"], PAIRS) == share


def test_a_circuit_is_scored_on_its_held_out_pairs():
    circuit, (_, held_out) = di.find_circuit(MODEL, PAIRS), halves(PAIRS, 0, 128, 512)
    assert circuit.faithfulness == pytest.approx(di.faithfulness(MODEL, circuit, held_out))
    clean, corrupt = (stock_logits(MODEL, side).argmax(1) for side in (held_out.clean, held_out.corrupt))
    assert circuit.told_apart == np.mean(clean != corrupt) and len(circuit.edges)


def test_attribution_splits_the_right_answer_less_the_best_other():
    table, logits = di.attribute(MODEL, DATA.ood_test), stock_logits(MODEL, DATA.ood_test)
    of_head = table[table["component"] == "L1H0"]
    z, scale = (cached(MODEL, DATA.ood_test, name) for name in ("blocks.1.attn.hook_z", "ln_final.hook_scale"))
    for row, label in enumerate(DATA.ood_test.labels):
        by_word, end = dict(zip(QUESTIONS.answers, logits[row], strict=True)), len(label.split()) + 2
        right = by_word.pop(word := label.split()[0])
        other, found = max(by_word, key=by_word.get), of_head.iloc[row]
        assert (found["answer"], found["against"]) == (word, other)
        assert table["logit_diff"][table["row"] == row].sum() == pytest.approx(right - by_word[other], abs=1e-3)
        write = z[row, end, 0] @ MODEL.W_O[1, 0]
        direct = ((write - write.mean()) / scale[row, end] * MODEL.ln_final.w @ MODEL.W_U).tolist()
        tokens = QUESTIONS.alphabet.tokens
        assert found["logit_diff"] == pytest.approx(direct[tokens.index(word)] - direct[tokens.index(other)], abs=1e-4)


@pytest.mark.parametrize("config", [{}, *LSTMS[:2]])
def test_interchange_brings_the_donors_own_answer(config):
    model = word_model(**config)
    lengths = end_positions(DATA.train.tokens)
    strings = DATA.train[lengths == np.bincount(lengths).argmax()]
    clean, corrupt = strings[:-1], strings[1:]
    differ = clean.answers != corrupt.answers
    pairs = di.Pairs(clean[differ], corrupt[differ])
    at = "blocks.1.hook_hidden" if config else "blocks.1.hook_resid_post"
    found = di.interchange(model, pairs, at, 2, steps=3)
    said = [stock_logits(model, side).argmax(1) for side in (pairs.clean, pairs.corrupt)]
    _, held_out = halves(turned(pairs, said[0] < said[1])[said[0] != said[1]], 0, 512, 512)
    base, donor = held_out.clean + held_out.corrupt, held_out.corrupt + held_out.clean
    given, basis = cached(model, donor, at), torch.from_numpy(found.subspace)

    def swap(value, hook):
        return value + ((given[:, hook.ctx["position"]] if config else given) - value) @ basis @ basis.T

    swapped = stock_logits(model, base, [(at, swap)]).argmax(1)
    assert found.accuracy == np.mean(swapped == stock_logits(model, donor).argmax(1))
    assert (found.full, found.told_apart) == (1, np.mean(said[0] != said[1]))


@pytest.mark.parametrize("config", LSTMS)
def test_an_lstms_units_match_its_hooks(config):
    model, name = word_model(**config), "blocks.0.hook_hidden"
    zeroed = stock_logits(model, PAIRS.clean, [(name, lambda value, hook: value.index_fill(1, torch.tensor([2]), 0))])
    ablated = di.ablate(model, unit=(0, 2), method="zero")
    assert di.predict(ablated, PAIRS.clean) == pytest.approx(torch.tensor(zeroed).softmax(1).numpy(), abs=1e-5)
    donor = cached(model, PAIRS.clean[:20], name)

    def swap(value, hook):
        value[:, 2] = donor[:, hook.ctx["position"], 2]

    patched = measure(stock_logits(model, PAIRS.corrupt[:20], [(name, swap)]), PAIRS[:20])
    assert di.patch(model, PAIRS[:20], "units")["patched"][2] == pytest.approx(patched, abs=1e-4)


@pytest.mark.parametrize("config", [{}, *LSTMS])
def test_the_barrier_is_torchs_cross_entropy_over_the_answers(config):
    one, other = word_model(**config), word_model(**config)
    with torch.no_grad():
        other.get_parameter("unembed.weight" if config else "unembed.W_U").mul_(3)
    logits = torch.tensor(stock_logits(di.interpolate(one, other), DATA.id_test))
    right = torch.tensor(DATA.id_test.answers).long()
    middle = di.barrier(one, other, DATA, points=3).iloc[1]
    assert middle["loss"] == pytest.approx(float(torch.nn.functional.cross_entropy(logits, right)), abs=1e-4)
    assert middle["id_acc"] == pytest.approx(float((logits.argmax(1) == right).double().mean()))
    assert di.similarity(one, other, DATA).query("a == b")["cka"].to_numpy() == pytest.approx(1)


def test_lstms_of_two_objectives_have_no_model_between_them():
    with pytest.raises(ValueError, match="objectives differ"):
        di.barrier(word_model(**LSTMS[0]), word_model(**LSTMS[1]), DATA)


def test_a_head_can_be_transplanted_between_objectives():
    donor = di.ablate(word_model(objective="next-token"), (0, 1), "zero")
    grafted = stock_logits(di.transplant(MODEL, donor, (0, 1)), DATA.id_test)
    assert grafted == pytest.approx(stock_logits(MODEL, DATA.id_test, [zero_head(0, 1)]), abs=1e-4)


def test_positions_end_with_the_longest_string():
    assert len(di.patch(MODEL, PAIRS, "residual", positions=[-20, 18])) == 4
    for position in (-21, 19):
        with pytest.raises(ValueError, match="a position"):
            di.patch(MODEL, PAIRS, positions=position)


def test_a_probe_passes_over_strings_outside_the_grammar():
    strings = DATA.train[np.isin(DATA.train.answers, [0, 1, 2])]
    alone = di.probe(MODEL, "blocks.1.hook_resid_post", "MAIN", strings, folds=2)
    mixed = di.probe(MODEL, "blocks.1.hook_resid_post", "MAIN", [*strings.strings, "owl", "the the"], folds=2)
    assert mixed["n"][0] == alone["n"][0] == len(strings) and mixed["metric"][0] == "balanced_accuracy"


def test_a_rule_without_an_answer_does_not_say_which_way_pairs_run():
    task = di.Task("some", "ab", 4, {"A": lambda string: None if string[0] == "b" else string[-1] == "a"})
    model = random_model(task=task, n_heads=2, d_model=16)
    pairs = di.Pairs(di.Dataset(["aa", "ab", "aba"], task=task), di.Dataset(["ba", "bb", "bba"], task=task))
    clean = np.diff(stock_logits(model, pairs.clean)).mean()
    assert di.patch(model, pairs)["clean"][0] == pytest.approx(clean, abs=1e-5)


def test_the_brackets_own_methods_read_a_next_token_lstm_as_any_other():
    config = {"arch": "lstm", "hidden": 16, "d_model": 16, "readout": "end"}
    ahead, plain = random_model(**config, objective="next-token"), random_model(**config)
    weights = {name: value[:2] if name.startswith("unembed") else value for name, value in ahead.state_dict().items()}
    plain.load_state_dict(weights)
    assert any_model.answer_places(ahead) == [0, 1] and ahead(["()"]).shape[2] == 5
    assert di.localize(ahead, SMALL).to_frame().equals(di.localize(plain, SMALL).to_frame())


def test_the_brackets_own_methods_read_a_next_token_transformer_as_any_other():
    ahead, plain = (random_model(n_heads=2, d_model=16, objective=each) for each in ("next-token", "answer"))
    assert di.localize(ahead, SMALL).to_frame().equals(di.localize(plain, SMALL).to_frame())
    for method in (di.head_scores, di.id_features):
        assert method(ahead, SMALL).equals(method(plain, SMALL))
