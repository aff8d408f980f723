"""A model remembers the data that it was trained with."""

import shutil

import pandas as pd
import pytest
from cases import SMALL

import dyckinterp as di

NAME = "L1-H2-wd0-i0-s0-d16"


def test_analyses_default_to_the_twins_own_data(folder):
    twin = di.load_population(folder)[NAME]
    expected = di.head_effects(twin.model, SMALL)
    assert not expected.equals(di.head_effects(twin.model, di.make_data()))
    for model in (twin.model, di.load(folder / "twins" / f"{NAME}.safetensors"), di.ablate(twin.model, [], "zero")):
        pd.testing.assert_frame_equal(di.head_effects(model), expected)
    for call in (di.head_scores, lambda *given: di.localize(*given).table):
        pd.testing.assert_frame_equal(call(twin.model), call(twin.model, SMALL))
    snapshot = di.load(folder / "snapshots" / NAME / "400.safetensors")
    pd.testing.assert_frame_equal(di.head_effects(snapshot), di.head_effects(snapshot, SMALL))


def test_a_twin_file_away_from_its_data_says_that_the_data_is_missing(folder):
    model = di.load(shutil.copy(folder / "twins" / f"{NAME}.safetensors", "."))
    with pytest.raises(FileNotFoundError, match=r"missing.*data="):
        di.localize(model)
    assert len(di.localize(model, SMALL).table) == 2
