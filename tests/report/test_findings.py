"""The sentences that open a report."""

from dataclasses import replace

import pandas as pd
import pytest

import dyckinterp as di
from dyckinterp.report import content, findings
from dyckinterp.stats.replication import AGREES, DIFFERS, UNTESTED


@pytest.fixture
def shallow(study):
    return di.Population(study.where(n_layers=1), study.data)


def opening(population, extra=()):
    return " ".join(content.build(di.Population([*population, *extra], population.data)).findings)


def relabelled(twin, **changes):
    config = replace(twin.config, **{key: value for key, value in changes.items() if key != "ood_acc"})
    return replace(twin, config=config, row=twin.row | changes | {"name": config.name}, analysis=None)


def test_the_opening_states_what_the_tables_hold(shallow):
    text, table = opening(shallow), shallow.table
    assert f"Weight decay matters: mean OOD accuracy is {table['ood_acc'].sum() / 30:.2f} with none and 0.00" in text
    assert "cannot establish an effect of head count" in text
    assert f"Of {(table['rule'] == 'FIRST-SYMBOL').sum()} FIRST-SYMBOL twins analysed" in text


def test_a_factor_that_only_goes_with_another_is_not_said_to_matter(shallow):
    text = opening(shallow, [relabelled(twin, lr=0.001) for twin in shallow.where(weight_decay=0)])
    assert "Learning rate matters" not in text and "or learning rate" in text


def test_a_finding_about_lstms_says_so(shallow):
    lstms = [
        relabelled(twin, arch="lstm", n_heads=None, hidden=hidden, ood_acc=hidden / 400 + index / 300)
        for index, twin in enumerate(shallow.where(n_heads=2, weight_decay=0))
        for hidden in (128, 256)
    ]
    table = di.Population([*shallow, *lstms], shallow.data).table
    assert "with 256 in 1-layer LSTMs" in findings._factors(content._tests(table), table)


def test_circuits_are_not_summed_up_from_a_chosen_few(shallow):
    first, *others = shallow.where(rule="FIRST-SYMBOL")
    assert "analysed" not in opening(di.Population([first, *(replace(t, analysis=None) for t in others)], shallow.data))


def test_a_report_on_a_selection_says_so_and_leaves_the_runs_files_alone(folder):
    before = di.write_report(folder).read_bytes(), (folder / "twins.csv").read_bytes()
    page = di.write_report(di.load_population(folder).where(n_layers=1))
    assert "a selection: 2 of 4 twins" in page.read_text()
    assert ((folder / "report.html").read_bytes(), (folder / "twins.csv").read_bytes()) == before


def test_twins_left_out_of_the_variance_shares_are_counted(study, shallow):
    assert "differ only in seeds, the variance" in opening(shallow)
    assert "differ only in seeds (90 twins; 18 more " in opening(
        shallow, study.where(n_layers=2, init_seed=0, arch="transformer")
    )


@pytest.mark.parametrize(
    ("verdicts", "ending"),
    [
        ([DIFFERS, AGREES, DIFFERS], "agrees with 1 and differs on 2 (claims 1 and 3)."),
        ([AGREES, DIFFERS, UNTESTED], "agrees with 1, differs on 1 (claim 2) and does not test 1."),
        ([AGREES] * 3, "agrees with 3."),
    ],
)
def test_the_replication_sentence_names_only_the_verdicts_that_occur(verdicts, ending):
    table = pd.DataFrame({"claim": [1, 2, 3], "verdict": verdicts})
    assert findings._replication(table) == f"Of the 3 published claims, this run {ending}"


def test_a_parent_is_not_called_open_for_nudges_made_before_it_settled():
    forks = di.load_study("fate")
    (sentence,) = findings.findings(forks, {"twins": forks.table, "fate": di.stats.fate(forks)})
    assert "still open at the last fork point of L2-H2-wd0.001-i1-s0. " in sentence
