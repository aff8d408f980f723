"""Populations, statistics, figures and the report, where the answers are words."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

import dyckinterp as di
from dyckinterp.errors import BadValue
from dyckinterp.plot.lettering import unwrap
from dyckinterp.report.run import Run
from dyckinterp.report.sections import exactness, flips, rules
from dyckinterp.stats.analyses import verified

WORDS = ["1", "False", "<i>"]  # a number, a truth value and markup, all of which must stay text
RULES = {"HEAD": lambda string: string.split()[0], "TAIL": lambda string: string.split()[-1]}
TASK = di.Task("ends", WORDS, max_length=6, rules=RULES, draw=lambda random: random.choice(WORDS, 6), answers=WORDS)


@pytest.fixture(scope="module")
def pop(tmp_path_factory):
    data = di.make_data(task=TASK, train_size=150, test_size=40)
    twins = {"layers": 1, "weight_decay": 0, "d_model": 16, "init_seeds": 0, "objective": ["answer", "next-token"]}
    training = {"lr": 0.01, "examples": 4000, "eval_every": 1000}
    return di.run_sweep(data=data, **twins, **training, out=tmp_path_factory.mktemp("ends"), report=False, quiet=True)


def answering(pop, rule):
    """The first twin, as if it had converged and gave this rule's answers to the OOD strings."""
    twin, strings = pop[0], pop.data.ood_test.strings
    predictions = twin.predictions | {"ood_test": np.eye(3)[[WORDS.index(rule(string)) for string in strings]]}
    predictions["id_test"] = np.eye(3)[pop.data.id_test.answers]
    return pop.with_twins([replace(twin, predictions=predictions, row=twin.row | pop.data.columns(predictions))])


def test_each_prediction_is_the_word_with_the_highest_logit(pop):
    said, test = pop.predictions(), pop.data.ood_test
    for twin in pop:
        at_end = twin.model(twin.model.to_tokens(test.strings))[:, 7, 3:6]  # the symbols follow START, PAD and END
        assert said.loc[twin.name].tolist() == [WORDS[best] for best in at_end.argmax(-1)]
    assert pop[:0].predictions().shape == (0, len(test))


def test_agreement_counts_the_words_that_a_rule_gives(pop):
    said = pop.predictions()
    own = {"partial": lambda string: "<i>" if string.startswith("1") else None}
    for shares in (di.stats.agreement(pop, own), di.stats.agreement(said, own, task=TASK)):
        for name, rule in (RULES | own).items():
            judged = [string for string in said if rule(string)]
            expected = (said[judged] == [rule(string) for string in judged]).mean(axis=1)
            assert shares[name].tolist() == pytest.approx(expected.tolist())


def test_agreement_refuses_what_is_no_answer_of_the_task(pop):
    said = pop.predictions()
    with pytest.raises(BadValue, match="hold numbers"):
        di.stats.agreement(said.map(lambda word: 1), task=TASK)
    with pytest.raises(BadValue, match="the answer 'other'"):
        di.stats.agreement(said.map(lambda word: "other"), task=TASK)
    with pytest.raises(BadValue, match="gives None on every one"):
        di.stats.agreement(pop, lambda string: None)
    said.iloc[0, 0] = None
    with pytest.raises(BadValue, match="may be missing"):
        di.stats.agreement(said, task=TASK)


@pytest.mark.parametrize("distance", [0.555, 0.625, 0.685])
def test_embed_takes_all_words_as_equally_far_apart(distance):
    codes = np.random.RandomState(0).randint(3, size=(3, 101))[[0, 1, 2, 0]]
    found = di.stats.embed(pd.DataFrame(np.array(["0", "0.1", "1"])[codes]), cluster_distance=distance)
    disagreement = pdist(codes, "hamming")
    assert pdist(found[["x", "y"]], "sqeuclidean") == pytest.approx(101 * disagreement, abs=1e-3)
    expected = hierarchy.fcluster(hierarchy.linkage(disagreement, "average"), distance, "distance")
    assert np.array_equal(pdist(found[["cluster"]]) == 0, pdist(expected[:, None]) == 0)


def test_programs_are_refused_before_any_analysis(pop):
    with pytest.raises(BadValue, match="two answers"):
        di.analyze(pop, also="programs")
    assert not (pop.folder / "analysis").exists()


def test_figures_name_the_answer_as_text(pop):
    model, said = pop[0].model, pop.predictions().iloc[0]
    remark = di.plot.attention(model, string := next(iter(said.index[said == "<i>"]))).layout.title.subtitle.text
    assert remark == f"It answers “&lt;i&gt;”, with a probability of {di.predict(model, string).max():.3f}."
    titles = di.plot.tuning(di.tuning(model, "L0MLP", "token", samples=5)).layout.annotations
    assert unwrap(titles[1].text).endswith("the logit of the right answer")


def test_the_report_speaks_of_words_and_of_the_objective(pop):
    page = di.write_report(pop.folder, "page.html").read_text().partition("<script")[0]
    assert "&lt;i&gt;" in page and 'data-figure="rules"' in page
    assert "Under <code>next-token</code>" in page and "objective=next-token" in page
    assert "True" not in page and "<i>" not in page


def test_the_report_counts_the_answers_that_no_rule_gives(pop):
    def second(string):
        return string.split()[1]

    strings = pop.data.ood_test.strings
    share = np.mean([second(string) not in (rule(string) for rule in RULES.values()) for string in strings])
    assert rules._as_no_rule(Run(answering(pop, second))).endswith(f"on up to {share:.1%} of the OOD strings.")


def test_a_twin_that_was_tried_on_no_short_string_is_not_called_exact(pop):
    twins = answering(pop, RULES["HEAD"]).table
    lengths = pd.DataFrame({"length": [1, 2], "strings": 0, "wrong": 0, "shortest": None})
    checked = lengths.assign(name=twins["name"][0], against="HEAD", tried_beyond=90, found_beyond=4)
    table = verified(twins, checked)
    (finding,) = exactness._findings(table)
    assert table["wrong"].isna().all() and "finds errors in 1 of 1" in finding and "every string" not in finding


def test_flips_are_counted_by_the_first_word_of_their_labels():
    task, strings = di.tasks["questions"], ["the owl does sing . ask", "my fox does wait . ask"]
    causes = pd.DataFrame({"string": strings, "label": map(task.rules["MAIN"], strings)})
    (row,) = flips._causes(causes, task).rows
    assert [cell.text for cell in row[:3]] == ["does", "2", "6"]


def test_the_published_claims_count_only_the_objective_answer(study):
    table = study.table
    assert set(table["objective"]) == {"answer"}
    both = pd.concat([table, table.assign(name=table["name"] + "-nexttoken", objective="next-token", ood_acc=1.0)])
    pd.testing.assert_frame_equal(di.stats.published_cells(both), di.stats.published_cells(table))
