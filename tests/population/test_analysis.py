from dataclasses import replace

import pandas as pd
import pytest
from cases import FIRST_SYMBOL_TWIN, SMALL, is_nested

import dyckinterp as di
from dyckinterp.__main__ import main
from dyckinterp.language.shipped_tasks.brackets.pairs import surplus_pairs
from dyckinterp.population import optional_analyses, stored


def test_analyze_stores_each_twin_and_redoes_only_what_is_missing(folder):
    population = di.load_population(folder)
    with pytest.raises(LookupError, match="analyze"):
        population.analysis()
    assert main(["analyze", str(folder), "--workers", "1"]) == 0
    pd.testing.assert_frame_equal(population.analysis("head_scores"), population.map(di.head_scores, workers=1))
    effects = population.analysis("head_effects")
    pd.testing.assert_frame_equal(effects, population.map(di.head_effects, workers=1))

    damaged, *others = sorted((folder / "analysis").iterdir())
    content, before = damaged.read_bytes(), [file.stat().st_ino for file in others]
    damaged.write_bytes(content[:50])
    di.analyze(folder, workers=1)
    assert damaged.read_bytes() == content and [file.stat().st_ino for file in others] == before


def test_a_new_format_makes_the_shipped_analyses_stale_too(study, monkeypatch):
    assert len(study[:1].analysis()) == 2
    monkeypatch.setattr(stored, "FORMAT", stored.FORMAT + 1)
    with pytest.raises(LookupError, match="older method"):
        study[:1].analysis()


def test_an_analysis_that_cannot_be_read_is_an_error_and_not_absent(folder):
    population = di.load_population(folder)
    (folder / "analysis" / f"{population[0].name}.json").mkdir(parents=True)
    with pytest.raises(IsADirectoryError):
        population.analysis(missing="skip")


@pytest.mark.slow
def test_further_analyses_are_added_on_request_and_equal_the_calls(study, tmp_path):
    twins = study[[FIRST_SYMBOL_TWIN]]
    twins = twins.with_twins([replace(twins[0], analysis=None)])
    twins.folder, model = tmp_path, twins[0].model
    earlier = di.analyze(twins, workers=1)
    with pytest.raises(LookupError, match="--also circuits"):
        twins.analysis("circuits")
    di.analyze(twins, also="circuits", workers=1)
    di.analyze(earlier, also=["verification", "interchange"], workers=1)  # which must keep the circuits

    circuit = di.find_circuit(model, "first_symbol")
    pd.testing.assert_frame_equal(twins.analysis("circuits")[circuit.edges.columns], circuit.edges)
    checked = twins.analysis("verification")
    assert set(checked["against"]) == {"FIRST-SYMBOL"} and checked["strings"].sum() == 2**21 - 2
    assert twins.analysis("interchange").empty and len(twins.analysis("localization")) == 2
    page = di.write_report(twins, "page.html").read_text()
    assert "circuits share" in page and "embed→k" in page and "pairs has 4 edges and faithfulness 0.98" in page


def test_the_pairs_for_an_lstms_count_differ_in_nothing_else():
    pairs = surplus_pairs(SMALL)
    assert len(pairs) == 30 and di.rules.nested(pairs.clean).all()
    assert all(is_nested(corrupt + "))") for _, corrupt in pairs)


@pytest.mark.parametrize(("strings", "tried_to", "errs_at"), [((2**4, 2**6, 2**8), 7, None), ((2**4, 2**25), 3, 21)])
def test_exactness_goes_on_only_while_no_error_is_known(study, monkeypatch, strings, tried_to, errs_at):
    def verify(model, max_length, **options):
        """The twin is FIRST-SYMBOL up to 20 brackets, and errs at 21."""
        return di.verify(model, "FIRST-SYMBOL", max_length, search=20_000 if errs_at else 0, **options)

    monkeypatch.setattr(optional_analyses, "EXACTNESS_STRINGS", strings)
    monkeypatch.setattr(optional_analyses, "verify", verify)
    table = optional_analyses.compute("exactness", study[FIRST_SYMBOL_TWIN].model, study.data)
    assert (table["length"].max(), table["wrong"].sum(), table["errs_at"][0]) == (tried_to, 0, errs_at)
