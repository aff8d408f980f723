import pandas as pd
import pytest

import dyckinterp as di
from dyckinterp.__main__ import main


def test_analyze_stores_each_twin_and_redoes_only_what_is_missing(folder):
    population = di.load_population(folder)
    with pytest.raises(LookupError, match="analyze"):
        population.analysis()
    assert main(["analyze", str(folder), "--workers", "1"]) == 0
    pd.testing.assert_frame_equal(population.analysis("head_scores"), population.map(di.head_scores, workers=1))
    effects = population.analysis("head_effects")
    pd.testing.assert_frame_equal(effects, population.map(di.head_effects, workers=1)[effects.columns])

    damaged, *others = sorted((folder / "analysis").iterdir())
    content, before = damaged.read_bytes(), [file.stat().st_ino for file in others]
    damaged.write_bytes(content[:50])
    di.analyze(folder, workers=1)
    assert damaged.read_bytes() == content and [file.stat().st_ino for file in others] == before
