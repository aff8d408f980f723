import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import FIRST_SYMBOL_TWIN

import dyckinterp as di
from dyckinterp.__main__ import main
from dyckinterp.report import tables
from dyckinterp.report.blocks import Figure
from dyckinterp.report.profiles import profiles
from dyckinterp.report.run import Run
from dyckinterp.report.sections import factors, heads, replication
from dyckinterp.stats.dynamics import distance_from_typical
from dyckinterp.sweeps import grid
from dyckinterp.sweeps.options import resolve
from train.sweep import main as sweep
from train.sweep import parser


@pytest.mark.slow
def test_a_sweep_ends_by_printing_its_report(capsys):
    assert sweep(["--layers", "1", "--weight-decay", "0", "--init-seeds", "0", "--examples", "80"]) == 0
    page = Path("runs/quick/report.html").absolute()
    assert capsys.readouterr().out.endswith(f"Report: {page}\n")
    assert "0 of 1 finished twin" in page.read_text()


def test_tables_export_as_csv(folder):
    assert main(["report", str(folder), "--export", "csv"]) == 0
    assert len(pd.read_csv(folder / "report-files" / "replication.csv")) == 14
    assert pd.read_csv(folder / "twins.csv")["sha256"].tolist() == di.load_population(folder).table["sha256"].tolist()


def test_the_commands_take_points_and_the_name_of_an_experiment(folder, monkeypatch):
    calls = []
    monkeypatch.setattr(di, "analyze", lambda twins, at, **rest: calls.append(at))
    monkeypatch.setattr(di, "write_report", lambda twins, path, export: calls.append(twins.title))
    for arguments in (["--at", "0", "4e2"], ["--at", "all"], []):
        assert main(["analyze", str(folder), *arguments]) == 0
    assert main(["report", "programs-agreement"]) == 0
    assert calls == [[0, 400], "all", None, "programs-agreement"]


def test_text_with_a_number_sorts_by_that_number():
    texts = ["-0.50 (-0.9 to +0.1)", "+0.10", "1,200 of 3,000", "7%", "–", None, "L1-H2", "3-layer"]
    numbers = [cell.number for cell in tables.column("change", texts).cells]
    assert numbers[:6] == pytest.approx([-0.5, 0.1, 1200, 7, np.nan, np.nan], nan_ok=True) and numbers[6:] == [None] * 2


@pytest.mark.slow
def test_only_a_factor_that_varies_gets_a_figure(study):
    def titles(twins):
        return [block.figure.to_json() for block in factors.section(Run(twins)).blocks if isinstance(block, Figure)]

    (figure,) = titles(study.where(n_layers=1, n_heads=2))
    assert "eight decay" in figure and "Heads" not in figure and "no test" not in figure
    assert titles(study.where(n_layers=1, n_heads=2, weight_decay=0)) == []


def test_each_twins_lines_load_that_twin(folder, study):
    for population in (di.load_population(folder)[:1], study[[FIRST_SYMBOL_TWIN]]):
        exec(profiles(Run(population))[population.names[0]].parts[0].code, names := {})
        assert di.predict(names["model"], ")(") == di.predict(population[0].model, ")(")


def test_a_twin_is_typical_over_all_its_training_and_not_just_where_it_has_its_last_label(study):
    counters = study.where(arch="transformer", rule="EQUAL-COUNT")
    curves = np.array([twin.curves["ood_acc"] for twin in counters])
    expected = np.abs(curves - np.median(curves, axis=0)).mean(1)
    assert distance_from_typical(counters)[counters.names].tolist() == pytest.approx(expected.tolist())


@pytest.mark.slow
def test_the_exhibits_are_typical_and_share_a_colour_scale(study):
    run = Run(study.where(n_layers=1, arch="transformer"))
    counter = next(study[name] for name in heads.typical(run, run.good) if study[name].rule == "EQUAL-COUNT")
    assert counter.history["ood_acc"].median() < 0.05
    figures = [block for block in heads.section(run).blocks if isinstance(block, Figure)]
    maps = [each.figure.data[-1] for each in figures if each.name.endswith("-string")]
    assert len(maps) == 3 and len({each.zmax for each in maps}) == 1 and maps[0].zmax >= max(m.z.max() for m in maps)


def test_the_commands_for_untested_claims_would_train_enough_twins(folder):
    commands = replication.commands_for_all_claims(Run(di.load_population(folder)))
    assert [shlex.split(command)[2] for command in commands] == ["train.sweep"] * 2 + ["dyckinterp"] * 2
    for command, twins in zip(commands[:2], (162, 10), strict=True):
        assert len(grid.twins_of(resolve(vars(parser().parse_args(shlex.split(command)[3:]))))) == twins
