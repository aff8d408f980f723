"""Populations of a user's own models."""

import pandas as pd
import pytest
import torch
from cases import SMALL
from transformer_lens import HookedTransformer, HookedTransformerConfig

import dyckinterp as di
from dyckinterp.models.inference import label_and_rule


def stock(layers, seed):
    sizes = {"d_model": 8, "d_head": 4, "n_ctx": 42, "d_vocab": 5, "d_vocab_out": 2}
    return HookedTransformer(HookedTransformerConfig(n_layers=layers, **sizes, act_fn="relu", seed=seed, device="cpu"))


@torch.no_grad()
def accuracy(model, strings):
    tokens = di.to_tokens(strings)
    return (model(tokens)[tokens == 2].argmax(-1).numpy() == strings.labels).mean()


@pytest.fixture(scope="module")
def models():
    return {"one": stock(1, 0), "two": stock(2, 1)}


@pytest.fixture(scope="module")
def pop(models):
    return di.Population.from_models(models, SMALL, converged_at=0)


def test_its_accuracies_are_those_of_stock_transformer_lens(models, pop):
    for name, model in models.items():
        assert (pop[name].id_acc, pop[name].ood_acc) == (
            accuracy(model, SMALL.id_test),
            accuracy(model, SMALL.ood_test),
        )
    assert "UNCONVERGED" not in pop.table["rule"].tolist()
    assert pop.map(di.accuracy, dataset=SMALL.ood_test, workers=1)["value"].tolist() == pop.table["ood_acc"].tolist()


def test_methods_hold_a_model_to_the_label_that_its_populations_threshold_gives(pop):
    assert [label_and_rule(twin.model, SMALL)[0] for twin in pop] == pop.table["rule"].tolist()


def test_neither_the_users_model_nor_the_populations_changes_with_the_other():
    model = stock(1, 0)
    attributes, weights = set(vars(model)), model.W_U.clone()
    pop = di.Population.from_models({"one": model}, SMALL)
    pop["one"].model.W_U.data.zero_()
    assert set(vars(model)) == attributes and model.training and torch.equal(model.W_U, weights)
    model.W_U.data.zero_()
    assert torch.equal(pop["one"].model.W_U, weights)


def test_a_size_is_a_factor_unless_the_users_factors_tell_it(models, pop):
    assert "pooled over n layers" in di.stats.means(pop)["note"].item()
    twins = pd.DataFrame({"size": ["small", "large"], "id_acc": 0.9}, list(models))
    named = di.Population.from_models(models, SMALL, twins, converged_at=0.9)
    test = di.stats.compare(named, "size", matched=True).iloc[0]
    assert (test["n_a"], test["n_b"]) == (1, 1) and "confounded" not in test["note"]


def test_what_needs_their_training_says_so(models, pop):
    with pytest.raises(ValueError, match=r"trained elsewhere.*Drop `at`"):
        pop.map(di.accuracy, at=[0, 8])
    with pytest.raises(ValueError, match=r"trained elsewhere.*Drop `at`"):
        di.analyze(pop, at="all")
    with pytest.raises(LookupError, match="no checkpoint at 8"):
        pop["one"].load(at=8)
    with pytest.raises(ValueError, match="dict from names to models"):
        di.Population.from_models(list(models.values()), SMALL)
    with pytest.raises(ValueError, match=r"^wrong: expected a model"):
        di.Population.from_models({"wrong": "model.pt"}, SMALL)
