"""Each experiment's analysis, on its real design with planted outcomes."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import dyckinterp as di
from dyckinterp.population import shipped
from dyckinterp.population.twin import lineage_columns
from dyckinterp.stats import dynamics
from train.study import (
    answers,
    experiments,
    formation_answers,
    objective_answers,
    program_answers,
    tables,
    training_string_answers,
)


def assert_spans_students_interval(text, changes):
    """It may be wider, to allow for seeds unlike any that were drawn."""
    mean, low, high = map(float, re.findall(r"[-+][\d.]+", text))
    students = np.round(stats.ttest_1samp(changes, 0).confidence_interval(), 2)
    assert mean == round(np.mean(changes), 2) and students[0] - 0.3 < low <= students[0] <= students[1] <= high


def planted(study, experiment, outcome, like="L2-H2-wd0-i0-s0", analysis=lambda config: {}):
    """`outcome` gives the columns of a twin's row, and `analysis` its further tables. All else is as in `like`."""
    twins, model = [], study[like]
    for config in map(di.TwinConfig.from_name, experiments.designs(study)[experiment].twins):
        row = model.row | {"name": config.name} | config.factor_columns | lineage_columns(config) | outcome(config)
        twins.append(replace(model, config=config, row=row, analysis=model.analysis | analysis(config)))
    return di.Population(twins, study.data)


def test_an_outcome_that_the_init_decides_goes_to_the_init(study):
    def outcome(config):
        heuristic = config.init_seed % 3 == 0
        return {"ood_acc": 0.55 if heuristic else 0.0, "rule": "FIRST-SYMBOL" if heuristic else "EQUAL-COUNT"}

    figures = answers._seeds(planted(study, "seeds", outcome), study)
    assert figures["ood_acc_init"] == figures["heuristic_init"] == "100% (100% to 100%)"
    assert figures["ood_acc_order"].startswith("0%") and figures["first_symbol"].startswith("33%")


def test_the_effect_of_decay_is_paired_and_has_its_interval_over_inits(study):
    random = np.random.RandomState(0)
    twins = planted(study, "decay", lambda config: {"ood_acc": random.uniform(0, 0.7) + 20 * config.weight_decay})
    by_init = twins.table.pivot_table("ood_acc", "init_seed", "weight_decay")
    assert_spans_students_interval(answers._decay(twins, study)["change"], by_init[0.01] - by_init[0])


def test_a_factors_effect_is_paired_by_seed_and_leaves_out_what_did_not_converge(study):
    random = np.random.RandomState(0)

    def outcome(config):
        if config.attention_only and config.init_seed > 201:
            return {"rule": "UNCONVERGED", "id_acc": 0.5, "ood_acc": 1.0}
        return {
            "rule": "NESTED",
            "ood_acc": config.init_seed % 7 / 10 + random.uniform(0, 0.1) + 0.2 * bool(config.clip),
        }

    def analysis(config):
        row = {"name": config.name, "jumps": config.init_seed % 2 * (config.eps == 1e-8), "note": ""}
        return {"convergence": dict.fromkeys(dynamics.COLUMNS) | row}

    twins = planted(study, "factors", outcome, analysis=analysis)
    rows, ood = answers.by_setting(twins), twins.table.set_index("name")["ood_acc"]
    clipped, usual = (ood[experiments.factor_twins(setting)[:24]] for setting in ("clip", "paper"))
    assert_spans_students_interval(rows[1, "clip"]["ood_acc_change"], clipped.to_numpy() - usual.to_numpy())
    assert rows[1, "eps"]["jumps_change"].startswith("-0.50") and rows[1, "paper"]["jumps"] == "0.50"
    assert rows[2, "attnonly"]["NESTED"].startswith("2 of 12")
    assert abs(float(rows[2, "attnonly"]["ood_acc_change"].split()[0])) < 0.1


def test_forks_stray_when_they_end_under_another_label_than_their_parent(study):
    def outcome(config):
        parent = study[config.parent.name]
        strays = config.forked_at <= 500_000 and (config.shuffle_seed in (100, 101) or config.nudge == 0)
        return {"rule": "UNCONVERGED" if strays else parent.rule, "parent_rule": parent.rule}

    figures = answers._fate(planted(study, "fate", outcome), study)
    assert [figures[f"strays_1_{at}"].split()[0] for at in experiments.FORK_POINTS] == ["33%"] * 2 + ["0%"] * 3
    assert figures["nudged_2"].startswith("4 of 24")


def test_a_fork_that_teaching_breaks_is_not_taken_for_nested(study):
    def outcome(config):
        if config.taught_share == 0.1 and config.shuffle_seed == 100:
            return {"rule": "UNCONVERGED", "id_acc": 0.5, "ood_acc": 1.0}
        return {"rule": "NESTED", "ood_acc": 0.9} if config.taught_share >= 0.01 else {"rule": "MIXED", "ood_acc": 0.5}

    figures = answers._teaching(planted(study, "teaching", outcome), study)
    assert [figures[f"nested_1_{taught}"][0] for taught in (0, 50, 500, 5000, 50000)] == list("00096")
    assert figures["ood_1_50000"] == "0.90"


def test_an_lstms_count_is_sought_in_its_first_layer(study):
    def analysis(config):
        first = {0: np.nan, 1: 0.5}.get(config.init_seed, 0.95)
        table = {"at": ["blocks.0.hook_cell", "blocks.1.hook_cell"], "rank": [1, 1], "accuracy": [first, 1.0]}
        return {"interchange": table | {"random": [0.0, 0.0], "full": [1.0, 0.25]}}

    twins = planted(study, "LSTMs", lambda config: {}, "lstm-L2-h128-wd0-i0-s0", analysis)
    inits, figures = twins.table["init_seed"], answers._lstms(twins, study)
    assert figures["hierarchical"].startswith("48 of 48") and figures["later_layers"] == "1.00"
    assert figures["rank_1"].startswith(f"{(inits > 1).sum()} of {(inits > 0).sum()}")


def test_an_lstm_at_chance_counts_as_tried_and_adds_no_accuracy(study):
    everyone = study.where(arch="lstm").table
    learned = everyone.query("rule != 'UNCONVERGED'")
    figures = answers._lstms_by_setting(everyone, learned)
    assert figures["learned_2_0.001_128"] == "2 of 2, at 0.69 to 0.90" and figures["learned_3_0.001_128"] == "0 of 2"


def test_a_route_is_the_strongest_kind_of_edge_into_the_second_layer(study):
    def analysis(config):
        edges = [("embed", "L0H0.k", "embed→k", 9), ("L0MLP", "L1H0.v", "MLP→v", 0.5), ("L1H0", "logits", "", 1)]
        edges += [("L0H0", f"L1H{head}.k", "head→k", -0.1 * config.init_seed) for head in (0, 1)]
        table = dict(zip(("source", "target", "kind", "effect"), zip(*edges, strict=True), strict=True))
        figures = {key: [5] * 5 for key in ("size", "faithfulness", "random", "told_apart")}
        changes = {f"{split}_change_{way}": [0.1] for split in ("id", "ood") for way in ("uniform", "mean_attention")}
        return {"circuits": table | figures, "attention_ablation": changes}

    twins = planted(study, "circuits", lambda c: {"rule": "NESTED" if c.n_heads == 2 else "MIXED"}, analysis=analysis)
    assert answers._circuits(twins, study)["nested_routes"] == "`MLP→v` in 27, `head→k` in 18"


def test_a_tasks_effects_are_paired_by_seed_and_leave_out_what_did_not_converge(study):
    random = np.random.RandomState(0)

    def outcome(config):
        if (config.n_layers, config.weight_decay, config.init_seed) == (2, 0, 200):
            return {"rule": "UNCONVERGED", "id_acc": 0.5, "ood_acc": 1.0}
        rule = "SUBJECT" if config.n_layers == 2 and config.init_seed % 2 else "NEAREST"
        return {"rule": rule, "ood_acc": random.uniform(0, 0.3) + 0.3 * config.n_layers - 100 * config.weight_decay}

    twins = di.Population(planted(study, "agreement", outcome), di.tasks["agreement"])
    table = twins.table.query("arch == 'transformer' and id_acc > 0.5")
    ood = table.pivot(index="init_seed", columns=["n_layers", "weight_decay"], values="ood_acc")
    found = answers._task_effects(twins, study)
    assert_spans_students_interval(found["decay_1"], ood[1][0.001] - ood[1][0])
    assert found["layers"].startswith(f"{(ood[2] - ood[1]).stack().mean():+.2f} (+")
    assert tables.task_outcomes(twins)[2][:2] == ("2, decay 0", "5 SUBJECT, 4 NEAREST, 1 UNCONVERGED")


def test_the_causes_of_flips_are_sorted_as_plain_counting_sorts_them():
    twins = di.load_study("flips")
    strings = twins.analysis("flips").query("verdict == 'one example'")["string"]
    sorts = [min(abs(string.count("(") - string.count(")")), 4) or -(len(string) <= 12) for string in strings]
    counts = [row[1].partition(" (")[0] for row in training_string_answers.causes(twins)]
    assert counts == [f"{sorts.count(sort)} of {len(sorts)}" for sort in (-1, 0, 2, 4)]


def test_each_steered_row_counts_its_own_twins():
    found = {name: di.load_study(name) for name in ("steering", "steering-agreement")}
    table = found["steering"].table.set_index("name")
    rows = {(row[0], row[1]): row[3:] for row in training_string_answers.steered(found)}
    for ending, seeds, cell in zip(
        ("-mix0.9dips.off.by.2", ""), (20, 10), rows["`brackets`, 2", "NESTED"], strict=True
    ):
        names = [f"L2-H2-wd0.001-i{seed}-s{seed}{ending}" for seed in range(200, 200 + seeds)]
        assert cell.startswith(f"{(table['rule'][names] == 'NESTED').sum()} of {seeds} (")
    second = found["steering-agreement"].table.query("name.str.contains('roving')")
    assert rows["`agreement`, 2", "NEAREST, second try"][0].startswith(f"{(second['rule'] == 'NEAREST').sum()} of 20 (")
    for layers, other in ((1, 2), (2, 1)):  # the docs say that one mix alone works with the other number of layers
        for rule, mix in experiments.STEERING["brackets", other].items():
            took_it = found["steering"].where(n_layers=layers, mix=mix).table["rule"] == rule
            assert took_it.mean() == ((layers, rule) == (1, "EQUAL-COUNT"))


def test_a_counter_that_rejects_only_the_turned_pair_is_not_said_to_reject_the_pair(study):
    def analysis(config):
        shortest = {0: "()", 1: ")("}.get(config.init_seed)
        wrong = [0, int(shortest is not None), 0]
        columns = {"length": [1, 2, 3], "strings": [2, 4, 8], "wrong": wrong, "wrongly_rejected": wrong}
        columns["shortest"] = [shortest] * 3
        return {"verification": columns | {"against": ["EQUAL-COUNT"] * 3}}

    twins = planted(study, "exactness", lambda config: {"rule": "EQUAL-COUNT"}, analysis=analysis)
    assert answers._exactness(twins, study)["rejecting_pair_1_equal_count"] == 18  # the twins of one init


def test_programs_are_summed_up_without_the_twins_that_the_method_was_developed_on(study):
    def analysis(config):
        agreement = 0.1 if config.shuffle_seed == 0 else 0.9 + config.init_seed / 100
        outline = "rare" if config.name == "L2-H2-wd0-i1-s1" else "usual"
        same = {"rule_agreement": 0.5, "numbers": 4, "closest_numbers": 9, "closest_agreement": 1.0}
        same |= {"fits": config.init_seed > 0, "outline": outline}
        columns = {"strings": ["ID", "OOD", "slight violations"], "agreement": [0, agreement, agreement - 0.5]}
        return {"programs": columns | {name: [value] * 3 for name, value in same.items()}}

    twins = planted(study, "programs", lambda config: {"rule": "MIXED"}, analysis=analysis)
    programs = program_answers.held_out(twins).query("n_layers == 2")
    assert programs.query("strings == 'OOD'")["agreement"].median() == pytest.approx(0.92)
    assert [row[1:] for row in program_answers.outlines(programs)] == [
        ("usual", "47 MIXED"),
        ("others (1)", "1 MIXED"),
        ("no short program fits", "12 MIXED"),
    ]


def test_the_shared_vote_recovers_a_planted_one_and_fits_no_noise():
    random = np.random.RandomState(0)
    counts = random.randint(0, 30, (1000, 2))
    vote = program_answers.vote_of(counts, 2.3 - counts[:, 0] + 0.25 * counts[:, 1] > 0)
    assert vote["agreement"] > 0.99 and vote["forgiven"] == pytest.approx(7.3, abs=0.3)
    assert program_answers.vote_of(counts, random.rand(1000) < 0.5)["agreement"] < 0.55
    never = program_answers.vote_of(counts, np.zeros(1000, bool))
    assert never["agreement"] == never["constant"] == 1 and np.isnan(never["forgiven"])


def test_the_stored_programs_and_the_stored_verification_agree_on_who_rejects_the_pair():
    twins = shipped.done_so_far("programs").where(n_layers=[1, 2])
    pair = program_answers.on_the_pair(program_answers.held_out(twins)).set_index("name")
    shortest = twins.analysis("verification").groupby("name")["shortest"].first()
    assert 0 < pair["rejects"].mean() < 1 and pair["rejects"].equals(shortest[pair.index] == "()")


def test_the_order_of_the_circuits_is_what_a_plain_loop_over_the_stored_heads_gives():
    twins = di.load_study("formation").where(n_layers=1, weight_decay=0.001)
    heads, counts = twins.analysis("localization", at="all"), [0, 0, 0, 0]
    for _, own in heads.groupby("name"):
        heuristic = own[own["first_symbol"] & (own["gap"] - own["gap_after"] > 0.5)]["examples"].min()
        counting = own[own["counting"]]["examples"].min()
        counts[3 if np.isnan(heuristic) else 1 + int(np.sign(heuristic - counting))] += 1
    cells = [row[1] for row in formation_answers.by_decay(twins)]
    assert [cell.partition(" (")[0] for cell in cells[:4]] == [f"{count} of 20" for count in counts]


def test_contrasts_on_questions_are_paired_and_change_one_thing(study):
    def outcome(config):
        centre, is_next_token = config.mix == experiments.CENTRE_EMBEDDED, config.objective == "next-token"
        accuracy = config.init_seed % 4 / 10 + 0.2 * is_next_token + 0.4 * centre
        return {"ood_acc": accuracy, "rule": "MAIN" if accuracy > 0.75 else "MIXED"} | config.task.columns

    twins = di.Population(planted(study, "questions", outcome), di.tasks["questions"])
    changes = [figure.split()[0] for figure in objective_answers.question_contrasts(twins).values()]
    assert changes == ["+0.20", "+0%", "+0.40", "+50%", "+0.40", "+50%"]


def test_a_twin_is_exact_only_if_every_string_was_tried(study):
    def analysis(config):
        tried_to, errs_at = {200: (24, None), 201: (24, 25), 202: (24, 24), 203: (20, None)}.get(
            config.init_seed, (16, 2 + config.init_seed % 2)
        )
        lengths = range(1, tried_to + 1)
        wrong = [int(length == errs_at) for length in lengths]
        strings = [2**length for length in lengths]
        return {"exactness": {"length": lengths, "strings": strings, "wrong": wrong, "errs_at": [errs_at] * tried_to}}

    table = objective_answers.with_errors(planted(study, "objectives", lambda config: {}, analysis=analysis))
    assert set(table["init_seed"][table["exact"]]) == {200, 201}
    assert set(table["init_seed"][table["wrong"] == 0]) == {200, 201, 202, 203}
    assert set(table["init_seed"][table["wrong_if_even"] > 0]) == {204, 206, 208, 210}
