"""The sentences that open a report."""

from dataclasses import replace

import pandas as pd
import pytest

import dyckinterp as di
from dyckinterp.paper.replication import AGREES, DIFFERS, UNTESTED
from dyckinterp.population.flips import COLUMNS
from dyckinterp.report import content, findings, page
from dyckinterp.report.profiles import profiles
from dyckinterp.stats.forks import pooled


@pytest.fixture
def shallow(study):
    return di.Population(study.where(n_layers=1), study.data)


def opening(population, extra=()):
    return " ".join(content.build(di.Population([*population, *extra], population.data)).findings)


def relabelled(twin, **changes):
    config = replace(twin.config, **{key: value for key, value in changes.items() if key != "ood_acc"})
    return replace(twin, config=config, row=twin.row | changes | {"name": config.name}, analysis=None)


@pytest.mark.slow
def test_the_opening_states_what_the_tables_hold(shallow):
    text, table = opening(shallow), shallow.table
    # The paper's p for weight decay is 1e-17 here. Over these few seeds it is 0.04, and 0.08 once corrected.
    assert "cannot establish an effect of weight decay or head count" in text
    assert f"Of {(table['rule'] == 'FIRST-SYMBOL').sum()} FIRST-SYMBOL twins analysed" in text


def test_a_run_with_two_pairs_of_seeds_says_how_many_it_needs(study):
    quick = [f"L1-H2-wd{decay}-i{seed}-s{seed}" for decay in (0, 0.001) for seed in (0, 1)]
    built = content.build(di.Population([replace(study[name], analysis=None) for name in quick], study.data))
    text = " ".join(built.findings)
    assert "at least 3 init seeds and 3 shuffle seeds, not 2 and 2" in text and "2 seeds of each, crossed" in text
    assert "rank tests" not in text
    assert "(0" not in text and "nan" not in text and "nan%" not in page.render(built).split('id="figures"')[0]
    assert "too few seeds, no test" in built.figures["factors"].to_json()


def test_a_table_is_refused_for_what_it_is(shallow, tmp_path):
    with pytest.raises(ValueError, match="needs a Population or a run folder, not a DataFrame"):
        di.write_report(shallow.table, tmp_path / "report.html")


def test_a_run_about_weight_decay_gets_its_paired_change():
    twins = di.load_study("decay").table
    ood = twins.groupby("weight_decay")["ood_acc"].mean()
    assert f"From 0 to 0.01, it changes by {ood[0.01] - ood[0]:+.2f} between" in findings._by_decay(twins)
    twins = di.load_study("agreement").table
    assert "No twin with a weight decay of 0.001 or more" in findings._outcome(twins, twins.query("id_acc > 0.99"), 0)


@pytest.mark.slow
def test_a_factor_that_only_goes_with_another_is_not_said_to_matter(shallow):
    text = opening(shallow, [relabelled(twin, lr=0.001) for twin in shallow.where(weight_decay=0)])
    assert "learning rate matters" not in text and "or learning rate" in text


def test_a_finding_about_lstms_says_so(shallow):
    lstms = [
        relabelled(
            twin,
            arch="lstm",
            n_heads=None,
            hidden=hidden,
            init_seed=index,
            shuffle_seed=index,
            ood_acc=hidden / 400 + index / 300,
        )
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_parent_is_not_called_open_for_nudges_made_before_it_settled():
    forks = di.load_study("fate")
    tables = {"twins": forks.table, "fate": di.stats.fate(forks), "forks": pooled(forks.table)}
    *by_change, sentence = findings.findings(forks, tables)
    assert "still open at the last fork point of L2-H2-wd0.001-i1-s0. " in sentence
    nudged = forks.table.query("nudge.notna() and n_layers == 1")
    assert f"after a nudge: {(nudged['rule'] != nudged['parent_rule']).sum()} of 36 (" in by_change[0]


@pytest.mark.parametrize(
    ("experiment", "section"),
    [("fate", "forks"), ("circuits", "edges"), ("factors", "settings"), ("LSTMs", "interchange"), ("effects", "mixes")],
)
@pytest.mark.slow
def test_a_report_leads_with_its_experiments_answer(experiment, section):
    built = content.build(di.load_study(experiment))
    html = page.render(built)
    assert built.findings[0].section == section and "are not shipped, nor finished" not in html
    assert all(f'id="{finding.section}"' in html for finding in built.findings)
    assert (
        max(figure.layout.height for name, figure in built.figures.items() if name == "fate" or name == "curves") < 1000
    )
    if experiment == "circuits":
        edges = built.tables["edges"].query("name == 'L2-H4-wd0.001-i0-s0'")
        assert profiles(built.population)["L2-H4-wd0.001-i0-s0"]["sketch"].count("<path") == len(edges)
        assert "tells apart, which are 38%" in " ".join(built.findings)


@pytest.mark.slow
def test_mixes_flips_and_programs_get_their_findings(shallow):
    counters = list(shallow.where(weight_decay=0.001, n_heads=2))
    base = counters[0].analysis
    stored = {
        "flips": {column: [1] * 3 for column in COLUMNS}
        | {"string": ["(())", "()", ")"], "label": [True, True, False]}
        | {"verdict": ["one example", "no single example", "not tested: unconverged"]},
        "programs": {
            "strings": ["OOD"],
            "agreement": [0.97],
            "rule_agreement": [0.5],
            "fits": [True],
            "outline": ["a vote on depth"],
            "source": ["x = 1"],
        },
    }
    mixed = [relabelled(twin, mix="0.5 short") for twin in counters]
    mixed = [replace(twin, row=twin.row | {"rule": "NESTED"}) for twin in mixed]
    twins = [replace(twin, analysis=base | stored | {"sha256": twin.sha256}) for twin in counters + mixed]
    built = content.build(di.Population(twins, shallow.data))
    by_section = {finding.section: finding for finding in built.findings}
    assert "end as 15 EQUAL-COUNT. The mix 0.5 short makes 15 of 15 NESTED" in by_section["mixes"]
    assert "with a median length of 4, cause 30, and (()) alone causes 30." in by_section["flips"]
    assert "It has 3 flips. Skipping one example undoes 1 of the 2 tested." in built.figures["flips"].to_json()
    assert "undoes 30 of 60" in by_section["flips"] and "their twins on 0.97" in by_section["programs"]
    assert "is “a vote on depth” in 15 EQUAL-COUNT and 15 NESTED." in by_section["programs"]
    assert all(f'id="{section}"' in page.render(built) for section in by_section)
