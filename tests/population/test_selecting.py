"""Selecting twins as one selects rows in pandas."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch
from cases import SMALL

import dyckinterp as di


def test_booleans_are_a_mask_and_never_positions(study):
    mask, expected = study.table["rule"] == "FIRST-SYMBOL", study.where(rule="FIRST-SYMBOL").names
    by_name = pd.Series(mask.to_numpy(), study.names)[::-1]
    for given in (mask.tolist(), list(mask.to_numpy()), mask, mask.to_numpy(), torch.tensor(mask.tolist()), by_name):
        assert study[given].names == expected
    for wrong in ([True, False], True, np.True_):
        with pytest.raises(ValueError, match="True or False for each"):
            study[wrong]
    assert study[np.array([1, 0])].names == study.names[1::-1]


@pytest.mark.parametrize(
    "decay", [np.float32(0.001), np.array([0.001], np.float32), torch.tensor(0.001), Decimal("0.001")]
)
def test_a_number_in_another_type_is_the_one_that_was_written(study, decay, without_workers):
    assert study.where(weight_decay=decay).names == study.where(weight_decay=0.001).names != []
    grid = {"layers": 1, "heads": 2, "init_seeds": np.int32(0), "examples": 8, "d_model": 16, "data": SMALL}
    made = di.run_sweep(**grid, weight_decay=decay, out="run", report=False, quiet=True)
    assert made.names == ["L1-H2-wd0.001-i0-s0-d16"]


def test_float32_columns_group_as_written(study):
    table = study.table.astype({"weight_decay": "float32"})
    assert sorted(set(di.stats.means(table, "weight_decay")["weight_decay"])) == [0, 0.001, 0.01]


@pytest.mark.parametrize("absent", ["L1-H3-wd0-i0-s0", "L0-H2-wd0-i0-s0", "L1-H2-wd9e999-i0-s0", "twin", 3, None])
def test_what_is_no_twin_is_not_in_a_population(study, absent):
    assert absent not in study and "L1-H2-wd0.0-i0-s0" in study


def test_an_index_that_carries_meaning_is_written(study):
    di.write_csv(study[:2].predictions(), "said.csv")
    assert pd.read_csv("said.csv", index_col=0).index.tolist() == study.names[:2]
    di.write_csv(study.table.groupby(["arch", "n_layers"])["ood_acc"].mean(), "means.csv")
    assert pd.read_csv("means.csv").columns.tolist() == ["arch", "n_layers", "ood_acc"]
    di.write_csv(study.table[study.table["n_layers"] == 2], "rows.csv")
    assert pd.read_csv("rows.csv").columns.tolist() == study.table.columns.tolist()
    di.write_csv(pd.DataFrame({"a": [1]}, ["=1+1"]), "formula.csv")
    assert pd.read_csv("formula.csv").iloc[0, 0] == "'=1+1"
