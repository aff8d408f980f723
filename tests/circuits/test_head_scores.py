import itertools

import numpy as np
import pytest
from cases import SMALL, random_model

import dyckinterp as di
from dyckinterp.circuits.head_scores import attention_tests
from dyckinterp.language.shipped_tasks.brackets.strings import ALPHABET

MODEL = random_model(n_layers=2, n_heads=2, d_model=16)


def test_attention_tests_match_a_reading_of_their_definitions():
    random, texts = (np.random.RandomState(0), ["".join(s) for s in itertools.product("()", repeat=5)] + ["", ")("])
    attention, passes = np.zeros((1, len(texts), 42)), []
    for index, string in enumerate(texts):
        attention[0, index, : len(string) + 2] = looks = random.randint(1, 5, len(string) + 2)  # with ties
        depth = np.cumsum([1 if bracket == "(" else -1 for bracket in string])
        pairs = list(itertools.product(looks[1:-1][depth < 0], looks[1:-1][depth >= 0]))
        if pairs:
            violation, non_negative = all(a > b for a, b in pairs), all(a < b for a, b in pairs)
            passes.append(
                [violation, non_negative, violation if depth[-1] < 0 else non_negative, violation or non_negative]
            )
    scores = attention_tests(attention, ALPHABET.encode(texts))
    assert np.mean(passes, 0).all() and scores["n_tested"].item() == len(passes)
    assert [scores[name].item() for name in ("violation", "non_negative", "sign_matching", "hierarchical")] == np.mean(
        passes, 0
    ).tolist()


def test_a_uniform_head_scores_as_uniform():
    scores = di.head_scores(di.ablate(MODEL, (1, 0), "uniform"), SMALL).set_index(["layer", "head", "split"])
    assert scores.loc[(1, 0, "ood"), ["first_attention", "from_uniform", "hierarchical"]].tolist() == pytest.approx(
        [1, 0, 0], abs=1e-6
    )
    assert scores.loc[(0, 1, "ood"), "from_uniform"] > 0.05
