"""Reports on populations that were trained elsewhere."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from cases import SMALL
from scipy.stats import mannwhitneyu
from transformer_lens import HookedTransformer, HookedTransformerConfig

import dyckinterp as di
from dyckinterp.report import content, page
from dyckinterp.report.run import Run
from dyckinterp.report.sections import factors

OURS = r"bracket|layer|seed|train|string|transformer|NESTED|0\.99|weight decay|\bheads?\b|paper"
ITEMS = ["=1+1 <b>", "007", *(f"a longer item {number}" for number in range(18))]
RULES = pd.DataFrame({"<i>NEAR": ["is"] * 20, "`FAR`": ["are", "was", *["is"] * 10, *["are"] * 8]}, ITEMS)
NAMES = ["=cmd()", "</script>", "007", *(f"model {number}" for number in range(9))]


def answers():
    """The first six follow the second rule, and the others the first. All err on one of the ten agreed items."""
    said = pd.DataFrame({name: RULES.iloc[:, int(place < 6)] for place, name in enumerate(NAMES)})
    said.iloc[2] = "was"
    return said


def words_in(html):
    """All that a reader can see, in the text, the figures and the dialogs."""
    text, figures, profiles = re.split('<script id="(?:figures|profiles)"[^>]*>', html[: html.index("<script>")])
    shown = re.findall(r'"(?:text|name|hovertemplate)":"((?:[^"\\]|\\.)*)"', figures)
    return " ".join(
        [re.sub("<style>.*</style>|<[^>]*>", " ", text, flags=re.S), *shown, *re.findall('"lead":"[^"]*', profiles)]
    )


def test_answers_get_a_report_in_their_own_words():
    own = pd.DataFrame({"size": ["small"] * 6 + ["large"] * 6, "count": [1, 2] * 6, "id": range(12)}, NAMES)
    pop = di.Population.from_answers(answers(), RULES, own, converged_at=0.85, outcomes="id")
    html = di.write_report(pop, "page.html", export="csv").read_text()
    words = words_in(html)
    assert not re.findall(OURS, words)
    assert "12 of 12 twins converged, with an ID accuracy of 0.85 or more." in words
    assert "OOD accuracy tends to be higher with size=large than with size=small." in words
    assert "no clear effect of count" in words and "10 ID and 10 OOD items" in words
    text = html[: html.index("<script")]
    assert ">007<" in text and "&lt;i&gt;NEAR" in text and "`FAR`" in text and not re.search("<i>|<b>", text)
    assert list(json.loads(re.search('<script id="profiles"[^>]*>(.*?)</script>', html)[1])) == NAMES
    assert pd.read_csv("page-files/twins.csv", dtype=str)["name"][:3].tolist() == ["'=cmd()", "</script>", "007"]


def test_models_that_each_have_a_seed_of_their_own_are_still_tested():
    own = pd.DataFrame({"size": ["small"] * 6 + ["large"] * 6, "init_seed": range(12)}, NAMES)
    pop = di.Population.from_answers(answers(), RULES, own, converged_at=0.85)
    (test,) = factors.rank_tests(Run(pop)).to_dict("records")
    sides = (pop.where(size=size).table["ood_acc"] for size in ("small", "large"))
    assert test["p_value"] == pytest.approx(mannwhitneyu(*sides).pvalue)


def test_a_blank_in_a_users_factor_is_a_level_that_is_tested():
    own = pd.DataFrame({"clip": [None] * 6 + [1.0] * 6}, NAMES)
    pop = di.Population.from_answers(answers(), RULES, own, converged_at=0.85)
    result, accuracies = factors.section(Run(pop)), pop.table["ood_acc"]
    assert result.tables["tests"]["p_value"].item() == pytest.approx(
        mannwhitneyu(accuracies[:6], accuracies[6:]).pvalue
    )
    assert result.findings == ["OOD accuracy tends to be higher with clip=1 than with no value of clip."]


def test_a_factor_gets_no_credit_for_another_that_it_mostly_goes_with():
    sizes, tuned = [0] * 30 + [1] * 30, [False] * 25 + [True] * 5 + [False] * 5 + [True] * 25
    said = pd.DataFrame({number: RULES.iloc[:, size] for number, size in enumerate(sizes)})
    pop = di.Population.from_answers(said, RULES, pd.DataFrame({"size": sizes, "tuned": tuned}))
    assert di.stats.compare(pop, "tuned")["p_value"].item() < 1e-5
    assert factors.section(Run(pop)).findings == [
        "OOD accuracy tends to be higher with size=0 than with size=1.",
        "The tests find no clear effect of tuned on OOD accuracy, but cannot rule one out.",
    ]


def test_a_population_that_misses_the_threshold_is_told_how_to_lower_it():
    words = words_in(page.render(content.build(di.Population.from_answers(answers(), RULES))))
    assert "0 of 12 twins converged" in words and "the highest is 0.9, so set a lower converged_at" in words
    assert "nan" not in words.split()


@pytest.mark.slow
def test_a_users_columns_may_have_the_names_of_ours():
    columns = {"arch": ["rnn", "lstm"] * 6, "n_layers": ["few"] * 6 + ["many"] * 6, "mix": "a", "cluster": "x"}
    own = pd.DataFrame(columns | {"init_seed": np.arange(12) // 2 % 3, "examples": np.arange(12) / 7}, NAMES)
    built = content.build(di.Population.from_answers(answers(), RULES, own, converged_at=0.85, outcomes="examples"))
    assert built.lead.name == "rules" and set(built.tables["tests"]["factor"]) == {"arch", "n_layers"}
    assert "n_layers=many" in built.profiles[NAMES[-1]].terms and "mix" not in words_in(page.render(built))


@pytest.mark.slow
def test_models_get_a_report_without_our_training():
    sizes = {"n_layers": 1, "d_model": 8, "d_head": 4, "n_ctx": 42, "d_vocab": 5, "d_vocab_out": 2, "act_fn": "relu"}
    models = {
        f"run {seed}": HookedTransformer(HookedTransformerConfig(**sizes, seed=seed, device="cpu")) for seed in range(3)
    }
    built = content.build(di.Population.from_models(models, SMALL, converged_at=0))
    words = words_in(page.render(built))
    assert "NESTED: Every" in words and not re.findall("seed|training|weight decay|published", words)
    assert any(name.endswith("-string") for name in built.figures)
    assert built.profiles["run 0"].parts[0].code == "model = pop['run 0'].model"
