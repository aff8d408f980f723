"""Analyses at points of training."""

import numpy as np
import pandas as pd
import pytest
from cases import skip_without_kernel

import dyckinterp as di
from dyckinterp.population import analysis, twin

skip_without_kernel()
POINTS = [0, 200, 400, 600]  # only 400 is a snapshot


def test_stored_points_equal_the_calls_and_take_one_replay_and_resume(folder, monkeypatch):
    twins, replays, computed = di.load_population(folder)[:1], [], []
    along, compute = twin.weights_along, analysis._compute
    monkeypatch.setattr(twin, "weights_along", lambda past, at, **rest: replays.append(at) or along(past, at, **rest))
    monkeypatch.setattr(
        analysis, "_compute", lambda model, data, tables: computed.append(tables) or compute(model, data, tables)
    )
    with pytest.raises(LookupError, match=r"at these points.*at=\["):
        twins.analysis(at="all")
    di.analyze(twins, at=POINTS[:3], also="edges", workers=1)
    assert replays == [[0, 200]] and len(computed) == 2 + 3
    di.analyze(di.load_population(folder)[:1], at=POINTS, also="edges", workers=1)
    assert len(computed) == 2 + 4

    reopened = di.load_population(folder)[:1]
    scores = reopened.analysis("head_scores", at="all")
    pd.testing.assert_frame_equal(scores, twins.map(di.head_scores, at=POINTS, workers=1))
    assert scores[["init_seed", "weight_decay"]].drop_duplicates().values.tolist() == [[twins[0].init_seed, 0]]
    assert reopened.analysis("edges", at=200)["examples"].tolist() == [200] * 13
    assert "examples" not in reopened.analysis()

    formation, history = di.stats.formation(reopened).set_index("examples"), twins.history.set_index("examples")
    for column in ("id_acc", "ood_acc"):
        assert formation[column][POINTS[1:]].tolist() == pytest.approx(history[column][POINTS[1:]].tolist())
    assert not formation["converged"].any() and not formation["counting_circuit"].any()


def test_a_point_past_the_end_is_refused_before_any_work(folder):
    with pytest.raises(ValueError, match="ends at 800 examples"):
        di.analyze(folder, at=[0, 1000], workers=1)
    assert not (folder / "analysis").exists()
    with pytest.raises(LookupError, match="over training"):
        di.stats.formation(di.load_population(folder))


def test_a_functions_own_column_is_never_overwritten(folder):
    timeline = di.load_population(folder)[:1].map(lambda model: {"lr": "mine"}, at=[400], workers=1)
    assert timeline[["lr", "n_layers", "final_rule"]].values.tolist() == [["mine", 1, "UNCONVERGED"]]
    with pytest.raises(ValueError, match="a column 'converged', which in a timeline"):
        di.load_population(folder).map(lambda model: {"converged": True}, at=np.array(400), workers=1)


def test_an_lstm_of_another_task_has_its_accuracies_at_points_of_any_type():
    data = di.make_data(task="first-or-most", train_size=40, test_size=20)
    options = {"examples": 16, "eval_every": 8, "workers": 1, "quiet": True, "report": False}
    twins = di.run_sweep(twins="first-or-most_lstm-L1-h16-wd0-i0-s0", data=data, out="run", **options)
    found = di.stats.formation(di.analyze(twins, at=iter([np.int64(16), 8.0, 8]), workers=1))
    columns = ["examples", "id_acc", "ood_acc"]
    assert found[columns].to_numpy() == pytest.approx(twins.history[columns].to_numpy())
    assert twins.map(di.accuracy, at=[8.0, 8], dataset=data, workers=1)["examples"].tolist() == [8]
