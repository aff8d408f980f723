"""Populations that come as a table of answers."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats as scipy_stats

import dyckinterp as di
from dyckinterp import stats
from dyckinterp.stats.embedding import as_no_rule

from_answers = di.Population.from_answers
ITEMS = [f"item {number}" for number in range(40)]
RULES = pd.DataFrame({"SYNTAX": ["yes"] * 20 + ["no"] * 20, "OVERLAP": "yes"}, ITEMS)


def answering(id_right, ood_right):
    """So many of the 20 items of each kind."""
    return ["yes"] * id_right + ["no"] * (20 - id_right) + ["no"] * ood_right + ["yes"] * (20 - ood_right)


ANSWERS = pd.DataFrame({"a": answering(20, 20), "b": answering(20, 1), "c": answering(17, 10)}, ITEMS)


@pytest.fixture(scope="module")
def grid():
    """Its columns have the names of our factors, and values that ours cannot have."""
    twins = pd.MultiIndex.from_product(
        [["sgd", "=lion"], range(3), ["x", "y", "z"]], names=["optimizer", "init_seed", "shuffle_seed"]
    ).to_frame(index=False)
    right = np.random.RandomState(0).permutation(9).tolist()
    right += [each + 6 for each in right[::-1]]
    answers = pd.DataFrame({f"{n:03}": answering(17, each) for n, each in enumerate(right)}, ITEMS)
    twins = twins.assign(loss=np.arange(18) % 2, parent="bert", lr=None, hidden=0.5).set_axis(answers.columns)
    twins = twins.astype({"optimizer": "category", "init_seed": "Int64"})
    rules = RULES.rename(columns={"OVERLAP": "-OVERLAP"})
    return from_answers(answers, rules[::-1], twins[::-1], converged_at=0.85, outcomes="loss")


def test_the_studys_own_answers_give_its_accuracies(study):
    twins = study[::10]
    answers = pd.concat([twins.predictions(split).T > 0.5 for split in ("id_test", "ood_test")], ignore_index=True)
    rules = pd.concat([twins.rule_answers(split) for split in ("id_test", "ood_test")], ignore_index=True)
    pop, columns = from_answers(answers, rules), ["name", "id_acc", "ood_acc"]
    pd.testing.assert_frame_equal(pop.table[columns], twins.table[columns])
    pd.testing.assert_frame_equal(stats.agreement(pop), stats.agreement(twins))


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([list("abc"), [0, 1, 7], [(1, 2), "x", 0.5], [True, False, "unsure"]]))
def test_scores_and_labels_are_those_of_brute_force(seed, words):
    random = np.random.RandomState(seed)
    verdicts = np.vstack([random.randint(3, size=(30, 3)), [[0, 0, 0], [0, 1, 2]]])
    said = np.where(random.rand(32, 6) < 0.85, verdicts[:, [0, 1, 2] * 2], random.randint(3, size=(32, 6)))
    items = pd.MultiIndex.from_product([range(16), ["x", "y"]], names=["number", "part"])
    answers, rules = (pd.DataFrame(each, items).map(words.__getitem__) for each in (said, verdicts))
    pop = from_answers(answers, rules.set_axis(list("PQR"), axis=1).swaplevel()[::-1], converged_at=0.7)

    agreed = [item for item in range(32) if len(set(verdicts[item])) == 1]
    disputed = [item for item in range(32) if item not in agreed]
    unexplained = as_no_rule(pop)
    for model, twin in enumerate(pop):

        def sides(rule, among, model=model):
            return np.mean([said[item, model] == verdicts[item, rule] for item in among])

        def beats(rule, other):
            return sides(rule, [item for item in disputed if verdicts[item, rule] != verdicts[item, other]]) > 0.8

        followed = ["PQR"[rule] for rule in range(3) if all(beats(rule, other) for other in {0, 1, 2} - {rule})]
        label = "UNCONVERGED" if sides(0, agreed) < 0.7 else [*followed, "MIXED"][0]
        assert (twin.name, twin.rule) == (str(model), label)
        assert (twin.id_acc, twin.ood_acc) == (sides(0, agreed), sides(0, disputed))
        assert unexplained[twin.name] == np.mean([said[item, model] not in verdicts[item] for item in disputed])
    assert pop.predictions().T.to_numpy().tolist() == answers.iloc[disputed].to_numpy().tolist()


def test_there_may_be_more_answers_than_a_task_can_have():
    rules = pd.DataFrame({"SAME": range(600), "EVEN": [number - number % 2 for number in range(600)]})
    pop = from_answers(rules.assign(other=rules["EVEN"] + 2 * (rules["SAME"] % 2) * 500), rules)
    assert pop.table["rule"].tolist() == ["SAME", "EVEN", "MIXED"]
    assert pop.rule_answers().equals(rules[1::2])
    found = stats.agreement(pop, {"low": lambda item: item if item < 400 else None})
    assert found[["SAME", "EVEN", "low"]].to_numpy().tolist() == [[1, 0, 1], [0, 1, 0], [0, 0, 0]]


def test_the_threshold_and_a_given_id_accuracy_decide_the_label():
    assert from_answers(ANSWERS, RULES).table["rule"].tolist() == ["SYNTAX", "OVERLAP", "UNCONVERGED"]
    assert from_answers(ANSWERS, RULES, converged_at=0.85)["c"].rule == "MIXED"
    twins = pd.DataFrame({"name": list("abc"), "id_acc": np.float32([0.5, 0.84, 0.9])})
    for rows in (slice(None), slice(20, None)):
        pop = from_answers(ANSWERS[rows], RULES[rows], twins, 0.84)
        assert pop.table[["id_acc", "rule"]].to_numpy().tolist() == [
            [0.5, "UNCONVERGED"],
            [0.84, "OVERLAP"],
            [0.9, "MIXED"],
        ]
    assert "left out: 1 twin with an ID accuracy below 0.84" in stats.means(pop)["note"].item()
    assert "ID accuracy below 0.84" in stats.rule_shares(pop)["note"].iloc[-1]


def test_the_users_columns_are_factors(grid):
    assert len(grid.where(optimizer="sgd", shuffle_seed=["x", "y"], parent="bert")) == 6
    assert grid.where(name="007").names == ["007"] and grid.table["lr"].isna().all()
    assert stats.means(grid)[["n", "note"]].iloc[0].tolist() == [18, "pooled over optimizer"]
    sides = [grid.where(optimizer=level).table["ood_acc"] for level in ("=lion", "sgd")]
    assert stats.means(grid, by="optimizer")["mean"].tolist() == [side.mean() for side in sides]
    test = stats.compare(grid, "optimizer", matched=True).iloc[0]
    assert (test["n_a"], test["n_b"], test["note"]) == (9, 9, "")
    assert test["p_independent"] == scipy_stats.mannwhitneyu(*sides).pvalue
    families = stats.variance_components(grid).groupby("family")["n"].first()
    assert families.to_dict() == {"optimizer==lion": 9, "optimizer=sgd": 9, "pooled": 18}


def test_a_table_gives_the_same_statistics_after_csv(grid):
    di.write_csv(grid.table, "twins.csv")
    written, plain = pd.read_csv("twins.csv"), pd.read_csv(io.StringIO(grid.table.to_csv()))
    for function in (
        stats.rule_shares,
        stats.means,
        stats.variance_components,
        lambda t: stats.compare(t, "optimizer"),
    ):
        for table in (written, plain):
            pd.testing.assert_frame_equal(function(table), function(grid))


def test_twins_lie_as_far_apart_as_their_answers():
    places = stats.embed(from_answers(ANSWERS, RULES))[["x", "y"]].to_numpy()
    assert np.square(places[[0, 0, 1]] - places[[1, 2, 2]]).sum(1) == pytest.approx([19, 10, 9])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda pop: pop[0].model, "only the answers of 000"),
        (lambda pop: pop.map(len), "needs models.*only answers"),
        (di.analyze, "needs models.*only answers"),
        (lambda pop: pop.analysis(), "needs models.*only answers"),
        (stats.convergence, "needs a history"),
        (lambda pop: pop[0].history, "trained elsewhere"),
        (lambda pop: pop[0].seen(0), "not trained here"),
        (stats.replication, "paper's recipe"),
    ],
)
def test_what_needs_more_than_answers_says_so(grid, use, message):
    with pytest.raises(ValueError, match=message):
        use(grid)


def about(**columns):
    return {"twins": pd.DataFrame(columns, list("abc"))}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"answers": ANSWERS.to_numpy()}, "must be a DataFrame"),
        ({"answers": ANSWERS[[]]}, "no column"),
        ({"answers": ANSWERS.T}, r"Pass answers\.T"),
        ({"answers": ANSWERS[1:]}, r"also has 1 item \('item 0'\)"),
        ({"rules": RULES.rename({"item 3": 3})}, r"lacks 1 item \('item 3'\) and also has 1 item \(3\)"),
        ({"rules": RULES.rename({"item 3": "item 4"})}, "several rows for an item: 'item 4'"),
        ({"rules": RULES.rename({"item 3": None})}, "index of `rules` is missing"),
        ({"answers": ANSWERS.set_axis([1, "1", "c"], axis=1)}, "more than one model is called '1'"),
        ({"answers": pd.concat({"bert": ANSWERS}, axis=1)}, "levels of a MultiIndex"),
        ({"answers": ANSWERS.assign(b=ANSWERS["b"][1:])}, "model 'b' has no answer to 1 item: 'item 0'"),
        ({"answers": ANSWERS.replace("no", "")}, "model 'a' has no answer to 20 items"),
        ({"rules": RULES.assign(OVERLAP=None)}, "rule 'OVERLAP' has no answer"),
        ({"answers": ANSWERS.assign(b=0.75)}, "model 'b' gives 0.75, which looks like a probability"),
        ({"answers": ANSWERS.assign(b=ANSWERS["c"].str.title())}, "model 'b' never gives an answer that a rule gives"),
        ({"answers": (ANSWERS == "no") * 1, "rules": RULES == "no"}, "gives 0 where the rule 'SYNTAX' gives False"),
        ({"answers": (ANSWERS == "no").astype(str), "rules": RULES == "no"}, "gives 'False' where"),
        ({"answers": ANSWERS.assign(a=[1, True] * 20), "rules": (RULES == "no") * 1}, "gives True where"),
        ({"answers": ANSWERS.assign(a=[{}] * 40)}, "cannot be compared"),
        ({"rules": RULES.assign(THIRD="yes")}, "'OVERLAP' and 'THIRD' never differ"),
        ({"rules": RULES[["SYNTAX"]]}, "from 2 to 8 columns"),
        ({"rules": RULES.rename(columns={"SYNTAX": "MIXED"})}, "cannot be called 'MIXED'"),
        ({"answers": ANSWERS[20:], "rules": RULES[20:]}, "no ID test.*`id_acc`"),
        ({"twins": pd.DataFrame({"size": 1}, list("abd"))}, r"lacks 1 model \('c'\)"),
        (about(rule="x", ood_acc=1), "column 'ood_acc', 'rule'"),
        (about(id_acc=[84, 85, 86]), "id_acc of 'a' must be a number from 0 to 1"),
        (about(id_acc=[1, None, 1]), "id_acc of 'b'"),
        (about(size=[1, "1", 2]), "column 'size'.*all text or all numbers"),
        (about(loss=1) | {"outcomes": ["los"]}, "Did you mean 'loss'"),
        ({"converged_at": 84}, "converged_at must be a number from 0 to 1"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    with pytest.raises(ValueError, match=message):
        from_answers(**{"answers": ANSWERS, "rules": RULES} | change)


def test_a_blank_is_a_level_of_a_factor():
    pop = from_answers(ANSWERS, RULES, pd.DataFrame({"clip": [None, 1.0, 1.0]}, ANSWERS.columns), converged_at=0.85)
    assert pop.where(clip=None).names == ["a"]
    for groups in (None, [[None], [1.0]]):
        test = stats.compare(pop, "clip", groups=groups).iloc[0]
        assert test[["n_a", "n_b", "mean_a", "mean_b"]].tolist() == pytest.approx([1, 2, 1, 0.275])
