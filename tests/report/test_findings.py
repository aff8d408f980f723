"""The sentences and the picture that a report leads with."""

import re
from dataclasses import replace

import pandas as pd
import pytest

import dyckinterp as di
from dyckinterp.paper.replication import AGREES, DIFFERS, UNTESTED
from dyckinterp.population.flips import COLUMNS
from dyckinterp.report import content, page
from dyckinterp.report.run import Run
from dyckinterp.report.sections import (
    exactness,
    factors,
    flips,
    forks,
    formation,
    heads,
    programs,
    replication,
    rules,
    seeds,
    settings,
)


@pytest.fixture
def shallow(study):
    return di.Population(study.where(n_layers=1), study.data)


def section_of(module, population, extra=()):
    return module.section(Run(di.Population([*population, *extra], population.data) if extra else population))


def text_of(section):
    return " ".join(block if isinstance(block, str) else getattr(block, "text", "") for block in section.blocks)


def rows_of(section, name):
    return [
        [cell.text for cell in row]
        for block in section.blocks
        if getattr(block, "name", "") == name
        for row in getattr(block, "rows", ())
    ]


def relabelled(twin, **changes):
    config = replace(twin.config, **{key: value for key, value in changes.items() if key not in ("ood_acc", "rule")})
    return replace(twin, config=config, row=twin.row | changes | {"name": config.name}, analysis=None)


@pytest.mark.slow
def test_an_effect_that_fails_the_correction_is_not_claimed(shallow):
    # The paper's p for weight decay is 1e-17 here. Over these few seeds it is 0.04, and 0.08 once corrected.
    (finding,) = section_of(factors, shallow).findings
    assert finding.startswith("The tests find no clear effect of head count or weight decay")


def test_a_run_with_two_pairs_of_seeds_says_how_many_it_needs(study):
    quick = [f"L1-H2-wd{decay}-i{seed}-s{seed}" for decay in (0, 0.001) for seed in (0, 1)]
    twins = di.Population([replace(study[name], analysis=None) for name in quick], study.data)
    assert "at least 3 init seeds and 3 shuffle seeds, not 2 and 2" in text_of(section_of(rules, twins))
    tests = section_of(factors, twins)
    assert tests.findings == ["The seeds are too few to test whether any factor changes OOD accuracy."]
    assert tests.blocks[0] == "No test of weight decay was run, since the seeds are too few."
    assert section_of(seeds, twins).blocks == []


@pytest.mark.slow
def test_a_factor_that_only_goes_with_another_is_said_to_be_untested(shallow):
    some = shallow.where(n_heads=2, weight_decay=[0, 0.001])
    twins = [relabelled(twin, lr=0.001 if twin.weight_decay else 0.01) for twin in some]
    tests = section_of(factors, di.Population(twins, shallow.data))
    assert tests.findings == []
    assert "No test of weight decay or learning rate was run, since no two converged twins differ" in text_of(tests)


def test_a_table_is_refused_for_what_it_is(shallow, tmp_path):
    with pytest.raises(ValueError, match="needs a Population or a run folder, not a DataFrame"):
        di.write_report(shallow.table, tmp_path / "report.html")


def test_a_run_about_weight_decay_gets_its_paired_change():
    run = Run(di.load_study("decay"))
    ood = run.grid.groupby("weight_decay")["ood_acc"].mean()
    assert f"changes by {ood[0.01] - ood[0]:+.2f} from a weight decay of 0 to 0.01" in factors._paired_decay(run)


def test_a_finding_about_lstms_says_so_and_gives_the_direction(shallow):
    counters = shallow.where(n_heads=2, weight_decay=0.001)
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
        for index, twin in enumerate(counters)
        for hidden in (128, 256)
    ]
    tests = section_of(factors, counters, lstms)
    (finding,) = tests.findings
    assert "No test of architecture was run" in text_of(tests)
    assert finding == "In LSTMs, OOD accuracy tends to be higher with hidden=256 than with hidden=128."


@pytest.mark.slow
def test_a_mix_is_named_only_for_a_gain_that_its_test_supports(shallow):
    counters = [
        relabelled(twin, init_seed=seed, shuffle_seed=seed)
        for seed, twin in enumerate(shallow.where(weight_decay=0.001, n_heads=2))
    ]

    def findings(turned):
        mixed = [
            relabelled(twin, mix="0.5 short", rule="NESTED" if twin.init_seed < turned else twin.rule)
            for twin in counters
        ]
        return section_of(rules, di.Population(counters + mixed, shallow.data)).findings

    assert findings(13)[0] == "With mix=0.5 short, 13 of 15 twins are NESTED, against the usual 0 of 15."
    assert "mix" not in " ".join(findings(2))


def test_the_best_of_many_mixes_is_not_named_for_a_gain_that_chance_could_give(study):
    """Alone, 8 of 8 against 2 of 8 is clear. As the best of six mixes it is not."""

    def gains(*mixes):
        nested = {"none": 2, "0.5 short": 8} | dict.fromkeys(mixes, 2)
        twins = [
            relabelled(study[0], mix=mix, init_seed=seed, shuffle_seed=seed, rule="NESTED" if seed < count else "MIXED")
            for mix, count in nested.items()
            for seed in range(8)
        ]
        return settings.clear_gains(Run(study.with_twins(twins)))

    assert gains() == ["With mix=0.5 short, 8 of 8 twins are NESTED, against the usual 2 of 8."]
    assert gains(*(f"0.{tenths} long" for tenths in range(1, 6))) == []


def test_forks_under_other_conditions_are_not_said_to_keep_their_parents_label():
    fate = pd.DataFrame({"parent": ["a", "b"], "forked_at": 100, "decided_at": 100, "rule": "NESTED", "count": 3})
    assert forks._decided(fate.assign(parent_rule=None)) == ""
    assert forks._decided(fate.assign(parent_rule=["NESTED", None])).startswith("In 1 of 1 parents, no fork under")


def test_heads_are_not_summed_up_from_a_chosen_few(shallow, monkeypatch):
    monkeypatch.setattr(heads, "typical", lambda run, good: [])
    first, *others = twins = shallow.where(rule="FIRST-SYMBOL")
    assert f"of {len(twins)} FIRST-SYMBOL twins" in section_of(heads, twins).findings[0]
    assert not section_of(
        heads, di.Population([first, *(replace(t, analysis=None) for t in others)], shallow.data)
    ).findings


def test_a_report_on_a_selection_says_so_and_leaves_the_runs_files_alone(folder):
    before = [(folder / name, f"the run's {name}") for name in ("report.html", "twins.csv")]
    for file, text in before:
        file.write_text(text)
    page = di.write_report(di.load_population(folder).where(n_layers=1))
    assert "a selection: 2 of 4 twins" in page.read_text()
    assert all(file.read_text() == text for file, text in before)


@pytest.mark.slow
def test_twins_left_out_of_the_variance_shares_are_counted(study, shallow):
    found = section_of(seeds, shallow, study.where(n_layers=2, init_seed=0, arch="transformer"))
    assert [row[-2:] for row in rows_of(found, "variance")] == [["90", "18"]] * 3
    assert found.findings == []  # 5 by 3 seeds give no interval


@pytest.mark.parametrize(
    ("verdicts", "ending"),
    [
        ([DIFFERS, AGREES, DIFFERS], "1 of the 3 published claims that it tests, and differs on claims 1 and 3."),
        ([AGREES, DIFFERS, UNTESTED], "1 of the 2 published claims that it tests, and differs on claim 2."),
        ([AGREES] * 3, "3 of the 3 published claims that it tests."),
    ],
)
def test_the_replication_sentence_names_only_the_verdicts_that_occur(verdicts, ending):
    table = pd.DataFrame({"claim": [1, 2, 3], "verdict": verdicts})
    assert replication.verdicts(table) == f"This run agrees with {ending}"


@pytest.mark.slow
def test_the_findings_on_forks_are_counts_of_the_table():
    twins = di.load_study("fate")
    found, table = section_of(forks, twins), twins.table
    changed = table["rule"] != table["parent_rule"]
    assert f"After a nudge, {changed[table['nudge'].notna()].sum()} of 60 forks" in " ".join(found.findings)
    steady = (~changed[table["forked_at"] >= 500_000].groupby(table["parent"]).any()).sum()
    assert found.findings[0] == f"In {steady} of 10 parents, no fork from 500,000 examples on changes the label."
    assert "still open at the last fork point of L2-H2-wd0.001-i1-s0. " in text_of(found)


@pytest.mark.parametrize(
    ("experiment", "section", "picture"),
    [
        ("teaching", "forks", "teaching"),
        ("circuits", "circuits", None),
        ("LSTMs", "interchange", "interchange"),
        ("steering", "rules", "rules"),
    ],
)
@pytest.mark.slow
def test_a_report_leads_with_its_experiments_answer(experiment, section, picture):
    built = content.build(di.load_study(experiment))
    html = page.render(built).partition("<script")[0]
    assert (built.findings[0].section, getattr(built.lead, "name", None)) == (section, picture)
    assert set(re.findall('href="#([^"]+)"', html)) <= set(re.findall('id="([^"]+)"', html))
    assert all(len(finding.sentence) < 150 and ". " not in finding.sentence for finding in built.findings)
    assert not any(map(di.plot.is_empty, built.figures.values())) and "no test" not in html
    if experiment == "circuits":
        edges = built.tables["edges"].query("name == 'L2-H4-wd0.001-i0-s0'")
        assert "".join(part.sketch for part in built.profiles["L2-H4-wd0.001-i0-s0"].parts).count("<path") == len(edges)
        assert '<a href="#circuits">Circuits</a>' in html and '<section id="circuits">\n<h2>What do the twins' in html
    if experiment == "steering":
        assert "weight decay" not in " ".join(finding.sentence for finding in built.findings)  # it has no test


@pytest.mark.slow
def test_flips_and_programs_get_their_findings(shallow):
    counters = shallow.where(weight_decay=0.001, n_heads=2)
    stored = {
        "flips": {column: [1] * 3 for column in COLUMNS}
        | {"string": ["(())", "()", ")"], "label": [True, True, False]}
        | {"verdict": ["one example", "no single example", "not tested: unconverged"]}
    }
    twins = counters.with_twins(replace(twin, analysis=twin.analysis | stored) for twin in counters)
    found = section_of(flips, twins)
    assert "causes 15 of 30 flips" in found.findings[0] and "<code>(())</code> alone causes 15" in found.findings[1]
    assert rows_of(found, "causes") == [["True", "15", "4", "(())"]]
    fits = twins.analysis("programs").groupby("name")["fits"].first()
    assert section_of(programs, twins).findings[0] == f"A short program fits {fits.sum()} of 15 converged twins."


def test_twins_without_a_known_error_are_counted(shallow):
    twins = shallow.where(weight_decay=0.001, n_heads=2, shuffle_seed=0)
    counts = {"length": [1, 16], "strings": [2, 2**16], "wrong": [0, 0]}
    checked = [counts | {"errs_at": [length] * 2} for length in (None, None, 2, 7, 21)]
    stored = [
        replace(twin, analysis=twin.analysis | {"exactness": each}) for twin, each in zip(twins, checked, strict=True)
    ]
    found = section_of(exactness, twins.with_twins(stored))
    assert found.findings[-1] == "An error against NESTED was found in 3 of 5 converged twins."
    assert found.findings[-2] == "NESTED holds on every string of up to 16 symbols in 3 of 5 converged twins."
    assert rows_of(found, "exactness") == [["2 of 5", "7"]]


def test_no_rule_is_said_to_hold_at_lengths_that_have_no_sentence():
    twins = di.load_study("questions").where(objective="answer", mix="none")
    checked = {"exactness": {"length": [1, 2], "strings": [0, 0], "wrong": [0, 0], "errs_at": [9, 9]}}
    stored = twins.with_twins(replace(twin, analysis=twin.analysis | checked) for twin in twins)
    found = exactness.section(Run(stored))
    assert found.findings == [f"An error against MAIN was found in {len(twins)} of {len(twins)} converged twins."]


def test_a_finding_names_the_unusual_setting_in_which_alone_it_was_tested():
    """Only the twins on the mix have both objectives, and only those that predict next tokens have both data."""
    found = section_of(factors, di.load_study("programs-objectives").where(n_layers=2)).findings
    assert [sentence.partition(", OOD")[0] for sentence in sorted(found)] == [
        "In twins with mix=0.25 cut-short + 0.25 one-missing",
        "In twins with objective=next-token",
    ]


def test_twins_without_a_counterpart_of_their_seeds_do_not_widen_a_finding(study):
    """Both objectives are there on the usual data too, but never with the same seeds."""
    twins = di.load_study("programs-objectives").where(n_layers=2)
    classifiers = list(study.where(arch="transformer", n_layers=2, n_heads=2, weight_decay=0))
    found = section_of(factors, twins, extra=classifiers).findings
    assert any(sentence.startswith("In twins with mix=0.25 cut-short + 0.25 one-missing, OOD") for sentence in found)


def test_a_finding_does_not_name_a_factor_that_is_off_as_usual():
    twins = di.load_study("objectives").where(n_layers=3)
    found = section_of(factors, twins, extra=[relabelled(next(iter(twins)), clip=1.0, init_seed=0)]).findings
    assert found[0].startswith("OOD accuracy tends to be higher with objective=next-token")


def test_a_timeline_says_when_each_circuit_formed_and_which_was_lost(study):
    """Every twin counts from 200 examples on. Under decay, the heuristic comes before that and goes again."""
    with_heuristic = study["L1-H2-wd0-i0-s2"].analysis["localization"]
    without = study["L1-H2-wd0.001-i4-s1"].analysis["localization"]

    def followed(twin):
        states = {100: with_heuristic | {"counting": []}, 200: with_heuristic, 300: without}
        if not twin.weight_decay:
            states = {100: without | {"counting": []}, 200: without, 300: with_heuristic}
        timeline = {str(at): twin.analysis | {"localization": found} for at, found in states.items()}
        return replace(twin, analysis=twin.analysis | {"timeline": timeline})

    twins = study.where(n_layers=1, n_heads=2, weight_decay=[0, 0.001], init_seed=[0, 1, 2])
    found = section_of(formation, twins.with_twins(map(followed, twins[1:])), twins[:1])
    assert found.findings == [
        "Of the 17 twins in which both circuits form, FIRST-SYMBOL comes first in 9 and counting comes first in 8.",
        "Once formed, the FIRST-SYMBOL circuit is lost in 0 of 8 twins with weight decay 0.",
        "Once formed, the FIRST-SYMBOL circuit is lost in 9 of 9 twins with weight decay 0.001.",
    ]
    assert [row[2] for name in formation.CIRCUITS for row in rows_of(found, name)] == ["200", "200", "300", "100"]
    assert "Only 17 of the 18 converged twins" in text_of(found)
    drawn = {trace.name.lower() for trace in found.blocks[0].figure.data}
    assert {"id accuracy", "ood accuracy", "has a counting circuit", "has a first-symbol circuit"} <= drawn
