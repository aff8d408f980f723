from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from cases import FIRST_SYMBOL_TWIN, SMALL

import dyckinterp as di
from dyckinterp.population import shipped
from dyckinterp.population.mapping import as_frame
from train.study import export

NAME = "L1-H2-wd0-i0-s0-d16"


@pytest.fixture
def pop(folder):
    return di.load_population(folder)


def test_table_history_and_models_agree(pop):
    assert pop.data == SMALL
    assert pop.history["examples"].tolist() == [200, 400, 600, 800] * 4
    for twin in pop:
        assert twin.id_acc == twin.history["id_acc"].iloc[-1] == di.accuracy(twin.model, SMALL.id_test)
        assert twin.ood_acc == di.accuracy(twin.model, SMALL.ood_test)
        assert twin.history["ood_acc"].iloc[1] == di.accuracy(twin.load(at=400), SMALL.ood_test)


def test_where_and_indexing(pop):
    assert pop.where(n_layers=1, init_seed=[0, 7]).names == [NAME] == pop[:1].names == pop[[NAME]].names
    assert pop.where(lambda table: table.n_layers > 1).names == pop.names[2:]
    assert pop.where(pop.table.sort_values("init_seed").n_layers > 1).names == pop.names[2:]
    assert pop["L1-H2-wd0.0-i0-s0-d16"].name == pop[0].name == NAME
    assert list(pop.where(n_layers=9).table.columns) == list(pop.table.columns)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda pop: pop.where(layers=1), "n_layers"),
        (lambda pop: pop.where(rule="nested"), "NESTED"),
        (lambda pop: pop.where(n_layers="1"), "numbers"),
        (lambda pop: pop.where([1, 0, 1, 0]), "mask"),
        (lambda pop: pop["L9"], NAME),
        (lambda pop: pop[NAME].load(at=123), "120 and 128"),
        (lambda pop: pop[NAME].load(at=808), "ends at 800"),
        (lambda pop: pop.where(n_layers=9).map(len), "empty"),
        (lambda pop: di.predict(pop[0], "()"), r"pop\[name\].model"),
        (lambda pop: di.load_population("nowhere"), "not a run folder"),
        (lambda pop: di.load(pop.folder), "load_population"),
    ],
)
def test_mistakes_are_explained(pop, wrong, message):
    with pytest.raises((ValueError, LookupError, OSError), match=message):
        wrong(pop)


def test_changing_what_a_population_gave_does_not_change_it(pop):
    table = pop.table
    table["id_acc"] = -1
    pop[NAME].model.W_U.data.zero_()
    assert (pop.table["id_acc"] >= 0).all()
    assert pop[NAME].model.W_U.any()


def test_map_runs_a_lambda_in_parallel_and_hands_it_the_data(pop):
    table = pop.map(lambda model, data, split: di.accuracy(model, getattr(data, split)), split="id_test", workers=2)
    assert table.merge(pop.table).eval("value == id_acc").tolist() == [True] * 4


@pytest.mark.parametrize(
    ("result", "columns"),
    [
        (torch.tensor(1.5, requires_grad=True), {"value": [1.5]}),
        ({"a": 1, "b": torch.tensor(2)}, {"a": [1], "b": [2]}),
        (pd.Series({"a": 1}), {"a": [1]}),
        ([{"a": 1}, {"a": 2}], {"a": [1, 2]}),
        ([(0, 1)], {"row": [0], "value": [(0, 1)]}),
        (np.array([[5, 6]]), {"axis_0": [0, 0], "axis_1": [0, 1], "value": [5, 6]}),
        (pd.DataFrame({"a": [7]}, pd.Index([3], name="key")), {"key": [3], "a": [7]}),
    ],
)
def test_map_makes_a_table_of_any_result(pop, result, columns):
    assert pop[:1].map(lambda model: result).drop(columns="name").to_dict("list") == columns


def test_map_names_the_twins_that_fail_and_keeps_the_rest(pop):
    def fussy(model):
        return 1 / (2 - model.cfg.n_layers)

    with pytest.raises(di.MapFailed, match=r"L2-H2-wd0-i1-s0-d16: ZeroDivisionError") as caught:
        pop.map(fussy, workers=1)
    with pytest.warns(UserWarning, match="2 of 4 failed"):
        rest = pop.map(fussy, workers=1, errors="warn")
    assert rest["name"].tolist() == caught.value.partial["name"].tolist() == pop.names[:2]


def test_map_over_snapshots_joins_to_the_history(pop):
    table = pop.map(lambda model, data: di.accuracy(model, data.ood_test), at="all", workers=1)
    assert table.merge(pop.history).eval("value == ood_acc").tolist() == [True] * 8


def test_shipped_weights_give_the_shipped_results(study):
    with_weights = study.where(shipped=True)
    assert sorted(with_weights.names) == sorted(export.picks(study))
    for twin in with_weights:
        assert di.predict(twin.model, study.data.ood_test[:200]) == pytest.approx(
            twin.predictions["ood_test"][:200], abs=1e-3
        )
    found, stored = (di.localize(study[FIRST_SYMBOL_TWIN].model).to_frame(), study[[FIRST_SYMBOL_TWIN]].analysis())
    pd.testing.assert_frame_equal(found, stored.drop(columns="name"), atol=0.005)


def test_weights_are_picked_while_the_study_has_only_its_first_slice(study):
    first = study.where(arch="transformer", n_layers=1, init_seed=0)
    assert FIRST_SYMBOL_TWIN in export.picks(first) and set(export.picks(first)) <= set(first.names)


def test_the_zoo_is_within_its_limits(study):
    sizes = {
        part: sum(file.stat().st_size for file in (shipped.FOLDER / part).iterdir()) for part in ("study", "weights")
    }
    assert sizes["study"] <= 10**7 and sizes["weights"] <= 8 * 10**6
    assert set(study.table["examples"]) == {1_000_000}
    assert set(study.where(arch="transformer").table["engine"]) == {"native"}


def test_weights_that_are_not_the_studys_are_refused(study):
    with pytest.raises(di.TwinFileError, match="not the study's"):
        replace(study[FIRST_SYMBOL_TWIN].source, sha256="0" * 64).weights(None)


def test_a_series_with_repeated_labels_keeps_every_value():
    frame = as_frame(pd.Series([1, 2, 3], pd.Index([0, 0, 1], name="head")))
    assert frame.to_dict("list") == {"head": [0, 0, 1], "value": [1, 2, 3]}


def test_a_population_says_what_it_is_made_of(study):
    twin = study[FIRST_SYMBOL_TWIN]
    for wrong, kind in (([twin.model], "HookedTransformer"), (twin.model, "HookedTransformer"), (twin.name, "str")):
        with pytest.raises(ValueError, match=f"made of Twins.*not of a .*{kind}"):
            di.Population(wrong, study.task)
    with pytest.raises(ValueError, match="data must be Splits"):
        di.Population([twin], "brackets")
    with pytest.raises(ValueError, match="two different twins"):
        di.Population([twin, replace(twin, row=twin.row | {"sha256": "0"})], study.task)
