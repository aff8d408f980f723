"""Building the shipped study, and the page that reports it."""

from dataclasses import replace

import pytest
from cases import ROOT

from dyckinterp.population.population import Population
from dyckinterp.sweeps import summary
from train.study import results, tables
from train.study.__main__ import main
from train.study.build import slices

PAGE = (ROOT / "docs/results.md").read_text(encoding="utf-8")


def test_the_package_holds_the_whole_study_at_full_length(study):
    assert sorted(study.names) == sorted(name for names in slices().values() for name in names)
    assert study.table.value_counts(["arch", "examples"]).to_dict() == {
        ("transformer", 1_000_000): 270,
        ("lstm", 1_000_000): 12,
    }


@pytest.mark.slow
def test_the_results_and_the_experiments_have_the_studys_numbers(study):
    for file, text in results.up_to_date(study).items():
        assert file.read_text(encoding="utf-8") == text, "run `python -m train.study L1-i0`"


def test_stale_tables_and_figures_are_replaced(study):
    stale = PAGE.replace("| 60 of 60 | agrees |", "| 59 of 60 | differs |").replace("| 0.350 (0.22) | 30 |", "| | |")
    assert "59 of 60" in stale and "0.350 (0.22)" not in stale
    assert results.with_tables(stale, tables.of_the_study(study)) == PAGE
    assert results.with_figures("<!--a_0.1-->3<!---->, 3", {"a_0.1": 4}) == "<!--a_0.1-->4<!---->, 3"


def test_a_page_without_the_tables_is_refused():
    with pytest.raises(ValueError, match="Restore that header"):
        results.with_tables("# Results\n", {"verdict": []})


def test_an_unknown_slice_is_refused_before_any_is_built(capsys):
    assert main(["L1-i0", "L4-i0"]) == 1
    shown = capsys.readouterr()
    assert shown.out == "" and "the slice 'L4-i0' does not exist" in shown.err


@pytest.mark.parametrize(
    ("name", "numerics", "verdict"),
    [
        ("L1-H2-wd0-i0-s0", 1, "DIFFERS"),
        ("lstm-L3-h128-wd0.01-i0-s0", 1, "DIFFERS"),
        ("L1-H2-wd0-i0-s0", None, "only the native engine promises"),
        ("lstm-L2-h128-wd0-i0-s0", 1, "trained on a torch engine"),
    ],
)
def test_another_checksum_is_a_fault_only_where_both_twins_promise_bits(study, name, numerics, verdict):
    twin = replace(study[name], row=study[name].row | {"sha256": "0" * 64, "numerics": numerics})
    (line,), broken = summary.against_study(Population([twin], study.data), [twin.config])
    assert verdict in line and (name in broken) == (verdict == "DIFFERS")
