"""The control that trains from the authors' initial weights."""

import numpy as np
import torch
from cases import skip_without_kernel
from scipy.stats import ks_2samp

import dyckinterp as di
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import initial_weights
from train.published_inits import control

CONFIG = TwinConfig(n_layers=2, n_heads=2, weight_decay=0.01, init_seed=365)


def test_our_initial_weights_have_the_distribution_of_mingpts():
    before = torch.get_rng_state()
    theirs, ours = control.drawn_by_torch(CONFIG), initial_weights(CONFIG)
    assert torch.equal(before, torch.get_rng_state())
    assert theirs.keys() == ours.keys()
    for name, tensor in ours.items():
        assert ks_2samp(tensor.ravel(), theirs[name].ravel()).pvalue > 0.01 / len(ours), name
        assert np.array_equal(tensor, theirs[name]) == (".W_" not in name), name


def test_from_our_weights_the_control_retraces_the_study(monkeypatch, study):
    skip_without_kernel()
    monkeypatch.setattr(control, "drawn_by_torch", initial_weights)
    listed = study.history.query("name == 'L2-H2-wd0.01-i0-s1' and examples == 20_000").iloc[0]
    found = control.accuracies(TwinConfig.from_name(listed["name"]), di.make_data(), 20_000)
    assert found == {"id_test": listed["id_acc"], "ood_test": listed["ood_acc"]}
