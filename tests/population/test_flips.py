"""Flips, held to real forks and to the model's own forward pass."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cases import SMALL, skip_without_kernel

import dyckinterp as di
from dyckinterp.training.flip_search import FlipSearch, Look
from dyckinterp.twins import twin_file

skip_without_kernel()
NAME = "L1-H2-wd0-i0-s0-d16"


@pytest.fixture(scope="module")
def restless(tmp_path_factory):
    """A twin whose high rate keeps it flipping. Its ID test is easy, so that it soon counts as converged."""
    data = replace(SMALL, id_test=di.Dataset([")" * 20, ")))" * 5 + "("]))
    options = {"layers": 1, "d_model": 16, "weight_decay": 0, "init_seeds": 0, "lr": 0.01, "examples": 20_480}
    out = tmp_path_factory.mktemp("restless")
    (twin,) = di.run_sweep(**options, eval_every=512, data=data, out=out, quiet=True, report=False)
    return twin, di.flips(twin, threshold=0.1)


def test_flips_are_the_changes_that_the_twins_own_history_shows(restless):
    twin, found = restless
    ood = twin.history.set_index("examples")["ood_acc"]
    later = found[found["since"] > 0]
    assert len(later) > 2
    assert later["ood_before"].tolist() == ood[later["since"]].tolist()
    assert later["ood_after"].tolist() == ood[later["until"]].tolist()
    assert (abs(found["ood_after"] - found["ood_before"]) > 0.1).all()
    changes = ood.diff(2).dropna()
    for until, change in changes[abs(changes) > 0.101].items():  # a run of spans that overlap counts once
        alike = found[np.sign(found["ood_after"] - found["ood_before"]) == np.sign(change)]
        assert (abs(alike["until"] - until) <= 1536).any()


def test_a_real_fork_without_the_example_ends_where_flips_says(restless):
    twin, found = restless
    tested = found.dropna(subset="ood_without")
    tested = tested[tested["ood_without"] != tested["ood_after"]]
    assert len(tested)
    for row in tested[:2].itertuples():
        at = row.example // 8 * 8
        (fork,) = di.fork(twin, at=at, skip=row.example, examples=row.until, quiet=True)
        assert fork.ood_acc == row.ood_without
        seen = twin.seen(row.example)
        assert (seen.strings, seen.labels.tolist()) == ([row.string], [row.label])
        p_true = di.predict(twin.load(at=at), row.string)[0]
        assert row.loss == pytest.approx(-np.log(p_true if row.label else 1 - p_true), rel=1e-3, abs=1e-5)


def test_only_converged_flips_are_tested_and_only_so_many(restless):
    twin, found = restless
    assert (found["ood_without"].notna() == (found["id_before"] >= 0.99)).all()
    capped = di.flips(twin, threshold=0.1, most_tested=0)
    assert capped["ood_without"].isna().all() and "not tested: too many" in set(capped["verdict"])
    none = di.flips(twin, threshold=1)
    assert none.empty and none.dtypes.equals(found.dtypes)
    assert di.plot.flips(twin, none).layout.title.subtitle.text == "It has 0 flips."
    marks = di.plot.flips(twin, found).data[1:]
    assert sorted(x for trace in marks for x in trace.x) == found["until"].tolist()


@pytest.mark.parametrize(
    ("undoing", "verdict", "example"),
    [
        (lambda example: example == 800, "one example", 800),
        (lambda example: example in (800, 880), "one example", 800),
        (lambda example: False, "no single example", None),
        (lambda example: True, "an ordinary example too", None),
    ],
)
def test_the_verdict_follows_from_the_skips(folder, monkeypatch, undoing, verdict, example):
    """A small loss after a calm comes before many larger ones, as it does in real flips."""
    losses = np.full(256, 1e-6)
    losses[[164, 174, 180, 190, 200]] = 0.05, 1, 2, 3, 4
    looks = [
        Look(64 * n, None, ood, part)
        for n, ood, part in zip(range(4), (0, 0, 1, 1), losses.reshape(4, -1), strict=True)
    ]
    search = FlipSearch(twin_file.read(folder / "twins" / f"{NAME}.safetensors"), SMALL, None, 0.2, 1)
    monkeypatch.setattr("dyckinterp.training.flip_search._accuracy", lambda *_: 1.0)
    monkeypatch.setattr(search, "_from", lambda *_: None)
    monkeypatch.setattr(search, "_hardest_example", lambda looks, step: {"example": 8 * step})
    monkeypatch.setattr(search, "_ood_without", lambda looks, example: 0.0 if undoing(example) else 1.0)
    row = search._explain(looks)
    assert row["verdict"] == verdict and example in (None, row["example"])


def test_it_works_through_map_and_analyze_and_on_a_fork(folder):
    pop = di.load_population(folder).where(n_layers=1)
    mapped = pop.map(di.flips, threshold=0, workers=1)
    own = mapped[mapped["name"] == NAME].drop(columns="name")
    assert len(own)
    pd.testing.assert_frame_equal(own, di.flips(folder / "twins" / f"{NAME}.safetensors", threshold=0))
    (fork,) = di.fork(pop[NAME], at=200, nudges=0, lr=0.01, quiet=True)
    assert di.flips(fork, threshold=0)["since"].min() >= 200


def test_analyze_stores_them_apart_from_those_of_an_unchanged_fork(restless):
    twin, _ = restless
    folder = twin.source.folder.path
    di.analyze(folder, also="flips", workers=1)
    stored, found = di.load_population(folder).analysis("flips"), di.flips(twin)
    assert len(found)
    pd.testing.assert_frame_equal(stored.drop(columns="name"), found, check_dtype=False)

    (fork,) = di.fork(twin, at=twin.examples - 8, out=folder, eval_every=512, quiet=True)
    family = di.analyze(di.load_population(folder)[[fork.name]], also="flips", workers=1)
    assert fork.sha256 == twin.sha256 and len(family.analysis("flips")) < len(found)
    pd.testing.assert_frame_equal(di.load_population(folder)[[twin.name]].analysis("flips"), stored)


def test_a_model_that_training_did_not_leave_is_refused(folder):
    twin = di.load_population(folder)[NAME]
    saved = di.load(di.save(twin.model, "saved.safetensors"))
    for model in (di.ablate(twin.model, 0, "zero"), twin.load(at=400), twin.load(fold_ln=True), saved):
        with pytest.raises(ValueError, match="not a twin as its training left it"):
            di.flips(model)
    model = twin.load()
    model.blocks[0].attn.attn_scale = 0.2
    with pytest.raises(ValueError, match="attn_scale"):
        di.flips(model)


def test_a_replay_that_ends_elsewhere_is_refused(folder):
    file = folder / "twins" / f"{NAME}.safetensors"
    record = twin_file.read(file)
    record.weights["embed.W_E"] = record.weights["embed.W_E"] + 1
    twin_file.save(record, file)
    with pytest.raises(ValueError, match="ends with other weights"):
        di.flips(di.load_population(folder)[NAME])
