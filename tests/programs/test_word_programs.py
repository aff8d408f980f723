"""Tuning, scrubbing and verifying where answers are words, or where a rule has a grammar."""

import itertools

import numpy as np
import pytest
import torch
from scipy.special import rel_entr, softmax
from word_cases import QUESTIONS, stock_logits, word_data, word_model

import dyckinterp as di
from dyckinterp.language.shipped_tasks.questions import move_main
from dyckinterp.language.tokens import PAD
from dyckinterp.programs import scrubbing

DATA, MODEL = word_data(), word_model()
LSTM = {"arch": "lstm", "hidden": 16, "readout": "end"}


def lead(logits, right):
    return np.array([row[each] - np.delete(row, each).max() for row, each in zip(logits, right, strict=True)])


def test_tuning_measures_the_right_answer_less_the_best_other():
    strings, name = DATA.ood_test, "blocks.0.hook_mlp_out"
    values = MODEL.run_with_cache(di.to_tokens(strings))[1][name]
    mean = values[torch.from_numpy(strings.tokens != PAD)].mean(0)

    def replace(value, hook):
        value[:, 4] = mean

    intact, ablated = (lead(stock_logits(MODEL, strings, hooks), strings.answers) for hooks in ([], [(name, replace)]))
    table = di.tuning(MODEL, "L0MLP", "position", strings)
    assert table["effect"][4] == pytest.approx(np.mean(intact - ablated), abs=1e-4) != 0
    assert table.attrs["effect_on"] == "the right answer"


@pytest.mark.parametrize("config", [{}, LSTM, LSTM | {"objective": "next-token"}])
def test_scrubbing_goes_by_all_answers(config, monkeypatch):
    model, strings = word_model(**config), DATA.ood_test
    name = "blocks.0.hook_hidden" if config else "blocks.0.hook_mlp_out"
    values = model.run_with_cache(di.to_tokens(DATA.train))[1][name]
    mean = values[torch.from_numpy(DATA.train.tokens != PAD)].mean(0)
    intact = stock_logits(model, strings)
    scrubbed = stock_logits(model, strings, [(name, lambda value, hook: mean.expand_as(value))])
    losses, divergence = [], scrubbing._divergence
    monkeypatch.setattr(scrubbing, "_divergence", lambda *both: losses.append(divergence(*both)) or losses[-1])
    found = di.scrub(model, {name: []}, strings, means_from=DATA.train)
    assert found.agreement == np.mean(intact.argmax(1) == scrubbed.argmax(1)) < 1
    assert losses[0] == pytest.approx(rel_entr(softmax(intact, 1), softmax(scrubbed, 1)).sum(1), abs=1e-4)


def middle(string):
    return string[len(string) // 2] if len(string) % 2 else None


def ends_alike(string):
    return None if "cc" in string else string[0] == string[-1]


@pytest.mark.parametrize("config", [{}, LSTM | {"objective": "next-token"}])
@pytest.mark.parametrize(("rule", "answers"), [(middle, ["c", "a", "b"]), (ends_alike, [False, True])])
def test_verify_agrees_with_brute_force_within_the_grammar(rule, answers, config):
    task = di.Task("small", "abc", 9, {"RULE": rule}, answers=answers)
    model = word_model(task=task, **config)
    every = ["".join(each) for length in range(1, 6) for each in itertools.product("abc", repeat=length)]

    def errors(strings):
        said = stock_logits(model, di.Dataset(strings, task=task)).argmax(1)
        return [string for string, each in zip(strings, said, strict=True) if answers[each] != rule(string)]

    inside = [string for string in every if rule(string) is not None]
    for given in ("RULE", rule):
        found = di.verify(model, given, 5, data=["abababa"], search=300)
        assert found.counterexamples == errors(inside) != [] and found.table["wrong"].sum() == len(errors(inside))
        assert (found.table["strings"].sum(), found.passed_over) == (len(inside), len(every) - len(inside))
        assert f"of the {len(inside)} strings of up to 5 symbols that are in its grammar" in repr(found)
        examples = found.beyond["example"].dropna().tolist()
        assert errors(examples) == examples != [] and None not in map(rule, examples)
        assert ("wrongly_accepted" in found.table) == (rule is ends_alike)


def test_verify_searches_from_real_sentences_and_claims_nothing_of_no_strings():
    found = di.verify(MODEL, max_length=2, data=DATA, search=2000)
    assert found.table["strings"].sum() == 0 and "follows" not in repr(found) and repr(found).startswith("None of the")
    examples = di.Dataset(found.beyond["example"].dropna(), task=QUESTIONS)
    assert len(examples) > 5 and (stock_logits(MODEL, examples).argmax(1) != examples.answers).all()
    assert found.beyond["tried"].sum() > len(DATA.id_test) + len(DATA.ood_test)
    for options in ({"search": 0}, {"data": ["owl owl owl"], "search": 100}):
        with pytest.raises(ValueError, match="nothing was verified"):
            di.verify(MODEL, move_main, 1, **options)


def test_explain_refuses_more_than_two_answers():
    with pytest.raises(ValueError, match="two answers, and the task 'small' has 3"):
        di.explain(word_model(task=di.Task("small", "abc", 9, answers=["a", "b", "c"])))


def test_explain_counts_no_mistake_outside_the_grammar():
    def where_even(rule):
        return lambda string: None if len(string) % 2 else rule(string)

    def draw(random):
        return random.choice(["a", "b"], 2 * random.randint(2, 7))

    rules = {"FIRST": where_even(lambda string: string[0] == "a"), "LAST": where_even(lambda string: string[-1] == "a")}
    task = di.Task("even", "ab", 12, rules, draw)
    data = di.make_data(task=task, train_size=100, test_size=40)
    model = word_model(task=task, n_layers=1)
    model.unembed.b_U.data[1] = 100  # it says True to everything
    program = di.explain(model, data, variables=[])
    odd = program.table.set_index("strings").loc["odd in length"]
    assert odd["n"] > 0 and odd["mistakes"] == odd["false_alarms"] == 0 and np.isnan(odd["rule_agreement"])
    assert program.foreseen and not any(len(string) % 2 for string in program.foreseen)
