"""The experiments that ship, and how one gets into the package."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import skip_without_kernel
from hypothesis import given, strategies

import dyckinterp as di
from dyckinterp.population import shipped
from dyckinterp.twins.config import usual_examples
from train.study import build, experiments, export

skip_without_kernel()
NAMES = [f"L1-H2-wd0-i{init}-s7-d16" for init in (7, 8)]


@pytest.fixture
def half_built(monkeypatch):
    """A copy of the package in which `seeds` is two small twins, and only the first is there."""
    monkeypatch.setattr(shipped, "FOLDER", shutil.copytree(shipped.FOLDER, Path("package").absolute()))
    shutil.rmtree(shipped.design_file("seeds").parent)
    options = {"examples": 2_000, "eval_every": 80, "workers": 1, "report": False, "quiet": True}
    monkeypatch.setattr(build, "_train", lambda names, out: di.run_sweep(twins=names, out=out, **options))
    monkeypatch.setattr(build, "analyze", lambda twins, **options: di.analyze(twins, workers=1, **options))
    whole = experiments.Experiment({"a": NAMES[:1], "b": NAMES[1:]}, "small", ("attention_ablation",))
    build.build_experiment("seeds", experiments.Experiment({"a": NAMES[:1]}, "small", whole.analyses), Path("out"))
    export.write_design("seeds", whole)
    return whole


@pytest.mark.slow
def test_an_experiment_resumes_and_opens_as_it_was_trained(half_built):
    with pytest.raises(LookupError, match="has 1 of its 2 twins"):
        di.load_study("seeds")
    first = shipped.design_file("seeds").with_name("a.parquet")
    before = first.stat().st_ino
    build.build_experiment("seeds", half_built, Path("out"))
    opened, trained = di.load_study("seeds"), di.load_population("out/small")
    assert first.stat().st_ino == before

    pd.testing.assert_frame_equal(opened.table.drop(columns="shipped"), trained.table)
    pd.testing.assert_frame_equal(di.stats.convergence(opened), di.stats.convergence(trained))
    for table in ("localization", "head_effects", "attention_ablation"):
        pd.testing.assert_frame_equal(opened.analysis(table), trained.analysis(table))
    assert opened[0].history["examples"].tolist() == [800, 1_600, 2_000]
    assert len(opened.history.drop(columns="loss").merge(trained.history)) == 6
    with pytest.raises(LookupError, match=r"not shipped.*di\.regrow"):
        opened.predictions()
    assert "0 of 2 finished twins converged" in di.write_report(opened).read_text()


@pytest.mark.slow
def test_a_regrown_twin_is_held_to_its_experiments_checksum(half_built, capsys):
    di.regrow(NAMES[0], examples=2_000, workers=1)
    assert "matches the study" in capsys.readouterr().out
    (fork,) = di.fork(NAMES[0], at=800, out="forks", quiet=True)
    listed = shipped.listed(NAMES)[NAMES[0]]
    assert (fork.sha256, fork.parent_rule) == (listed.sha256, listed.rule)


@given(strategies.lists(strategies.tuples(strategies.integers(1, 9), strategies.floats(0, 1)), min_size=1, max_size=35))
def test_a_thinned_history_keeps_the_mean_loss_since_the_row_before(stretches):
    steps, losses = map(np.array, zip(*stretches, strict=True))
    thin, by_step = export.thinned({"examples": steps.cumsum(), "loss": losses}), losses.repeat(steps)
    assert thin["examples"][-1] == steps.sum() and len(thin["loss"]) == -(-len(steps) // 10)
    assert thin["loss"] == pytest.approx([part.mean() for part in np.split(by_step, thin["examples"][:-1])])


@pytest.mark.slow
def test_the_package_has_each_experiment_as_it_is_designed(study):
    designs = experiments.designs(study)
    assert tuple(designs) == shipped.EXPERIMENTS
    for name, experiment in designs.items():
        assert shipped.design(name) == {"analyses": list(experiment.analyses), "twins": experiment.twins}
        twins = shipped.done_so_far(name)
        assert all(twin.examples == usual_examples(twins.task) and len(twin.sha256) == 64 for twin in twins)


def test_the_lstms_that_are_not_regrown_give_one_answer_and_have_no_interchange(study):
    names = experiments.designs(study)["LSTMs"].slices[experiments.AT_CHANCE]
    assert len(names) == 6 and study[names].analysis("interchange").empty
    assert len(study[names].analysis("localization")) == 60
    assert all((study[name].predictions[test] < 0.5).all() for name in names for test in shipped.TESTS)


def test_an_unknown_experiment_lists_those_that_exist():
    with pytest.raises(ValueError, match=r"Did you mean 'seeds'.*LSTMs"):
        di.load_study("seed")


@pytest.mark.slow
def test_a_shipped_twins_stored_analyses_are_what_its_weights_give(monkeypatch):
    # The shipped circuits were searched on 128 pairs, however few of those a twin told apart.
    monkeypatch.setattr("dyckinterp.circuits.circuit_search.TOLD_APART_IN_SEARCH", 0)
    twins = di.load_study("circuits")[["L2-H2-wd0-i0-s0"]]
    model, ood = twins[0].model, twins.data.ood_test
    edges = di.find_circuit(model).edges
    pd.testing.assert_frame_equal(twins.analysis("circuits")[edges.columns], edges, atol=1e-3)
    assert (
        twins.analysis("verification")["wrong"][:10].tolist() == di.verify(model, max_length=10).table["wrong"].tolist()
    )
    change = di.accuracy(di.ablate(model, "all", "uniform"), ood) - twins[0].ood_acc
    assert twins.analysis("attention_ablation")["ood_change_uniform"][0] == pytest.approx(change)
    stored = twins.analysis("id_features").drop(columns="name").iloc[0]
    assert stored.to_dict() == pytest.approx(di.id_features(model).to_dict(), abs=1e-3)


def test_all_that_ships_is_well_under_20_mb():
    assert sum(file.stat().st_size for file in shipped.FOLDER.rglob("*")) < 18 * 10**6
