"""Twins compared by their answers string by string: with rules, and with each other."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float, Integer
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.answers import NO_ANSWER, Rule, as_truths, outputs_of
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.task import Task, as_task
from dyckinterp.population.answer_key import AnswerSheet, Numbers, numbers_of_rule
from dyckinterp.population.population import Population
from dyckinterp.stats.frames import Twins

FEWEST_FOR_TSNE = 10
Said = Integer[np.ndarray, "twin item"]  # each answer as a number


def _sheet_of(twins: Twins, split: str) -> AnswerSheet:
    """A DataFrame says nothing of its task, so its sheet has no rules."""
    if isinstance(twins, Population) and len(twins):
        return twins.answer_sheet(split)
    if not isinstance(twins, pd.DataFrame) or twins.empty or {"name", "ood_acc"} & set(twins.columns):
        raise BadValue(
            "this needs each twin's answer on each string: a Population with twins, or a DataFrame "
            "shaped like pop.predictions(), with a row a twin and a column a string."
        )
    cells = pd.Series(twins.to_numpy().ravel()).infer_objects()
    are_probabilities = pd.api.types.is_numeric_dtype(cells) and cells.between(0, 1).all()
    if cells.isna().any() or not (are_probabilities or pd.api.types.is_string_dtype(cells)):
        raise BadValue(
            "every prediction must be a probability of True, from 0 to 1, or else every one an answer as text. None "
            "may be missing. To read words from a CSV file as they are, use dtype=str and keep_default_na=False. "
            "Population.from_answers takes answers of any other kind."
        )
    numbers, answers = pd.factorize(as_truths(cells.to_numpy(float)) if are_probabilities else cells, sort=True)
    return AnswerSheet(twins.index.tolist(), twins.columns, tuple(answers.tolist()), numbers.reshape(twins.shape), {})


def _under_task(sheet: AnswerSheet, task: Task) -> AnswerSheet:
    """With the task's rules, and each answer as its place among the task's."""
    numbers = task.alphabet.answer_numbers
    if strange := [answer for answer in sheet.answers if answer not in numbers]:
        what = f"the answer {strange[0]!r:.60}" if isinstance(strange[0], str) else "numbers"
        raise BadValue(
            f"these predictions hold {what}, but the task's answers are {checks.listing(task.answers, 12)}. "
            "Give their own task as `task`, and keep words as text."
        )
    said = np.array([numbers[answer] for answer in sheet.answers], np.uint8)[sheet.said]
    return sheet._replace(answers=task.answers, said=said, verdicts=Dataset(sheet.items.tolist(), task=task).verdicts)


def _share_alike(said: Said, verdict: Numbers) -> Float[np.ndarray, " twin"]:
    """Among the strings to which the rule has an answer."""
    has_answer = verdict != NO_ANSWER
    return (said == verdict)[:, has_answer].mean(1) if has_answer.any() else np.full(len(said), np.nan)


def _own_verdict(name: str, function: Rule, sheet: AnswerSheet, task: Task | None) -> Numbers:
    who, items = f"the rule {name!r}", sheet.items.tolist()
    verdict = outputs_of(task.alphabet, function, who, items)[:, 0] if task else numbers_of_rule(who, function, sheet)
    if (verdict == NO_ANSWER).all():
        raise BadValue(f"{who} gives None on every one of these strings. It must return its answer.")
    return verdict


def as_no_rule(twins: Population) -> pd.Series:
    """By name, the share of the OOD strings on which a twin gives an answer that none of the task's rules gives."""
    sheet = _sheet_of(twins, "ood_test")
    as_some_rule = np.zeros(sheet.said.shape, bool)
    for verdict in sheet.verdicts.values():
        as_some_rule |= sheet.said == verdict
    return pd.Series((~as_some_rule).mean(1), sheet.names)


def agreement(
    twins: Twins,
    rule: Rule | Mapping[str, Rule] | None = None,
    split: str = "ood_test",
    *,
    task: Task | str | None = None,
) -> pd.DataFrame:
    """The share of test strings on which each twin answers as each rule does, with a row a twin and a column a rule.

    `twins` is a Population, whose `id_acc` is given too, since a twin that has learned nothing may agree with a rule.
    Or it is a DataFrame shaped like its `predictions()`, whose `task` is by default the brackets. `split` is
    `"ood_test"` or `"id_test"`. A `rule` of your own, a function from a string to its output, gets the column `own`.
    A dict of such functions names their columns. Only the first word of an output counts, and a rule's share is of
    the strings on which it does not give None. In a population from answers, a rule is a function of an item.
    """
    sheet = _sheet_of(twins, split)
    if isinstance(twins, Population):
        own_task, beside = twins.task if twins.has_models else None, {"id_acc": twins.table["id_acc"].to_numpy()}
    else:
        own_task, beside = as_task(task), {}
        sheet = _under_task(sheet, own_task)
    own_rules = {} if rule is None else rule if isinstance(rule, Mapping) else {"own": rule}
    verdicts = sheet.verdicts | {name: _own_verdict(name, each, sheet, own_task) for name, each in own_rules.items()}
    shares = {name: _share_alike(sheet.said, verdict) for name, verdict in verdicts.items()}
    return pd.DataFrame({"name": sheet.names, **beside, **shares})


def _differences(said: Said) -> Float[np.ndarray, "twin twin"]:
    """The number of items on which each two twins answer differently."""
    counts = np.zeros((len(said), len(said)))
    for twin, own in enumerate(said):
        counts[twin, :twin] = list(map(np.count_nonzero, said[:twin] != own))
    return counts + counts.T


def _coordinates(differences: Float[np.ndarray, "twin twin"]) -> Float[np.ndarray, "twin component"]:
    """Principal components, in which the squared distance between two twins is the number of their differences.

    That is classical scaling. It needs no coordinate for each item and answer, of which there may be millions.
    """
    centred = differences - differences.mean(0) - differences.mean(1, keepdims=True) + differences.mean()
    variances, directions = np.linalg.eigh(-centred / 2)
    return (directions * np.sqrt(variances.clip(min=0)))[:, ::-1]


def embed(twins: Twins, *, seed: int = 0, cluster_distance: float = 0.15) -> pd.DataFrame:
    """A row a twin: its place (`x`, `y`) in a t-SNE of OOD answers, and its `cluster`.

    Twins with identical answers share one point, and `identical` counts them. With under 10 distinct
    points, principal components stand in, as `method` says. Clusters come from the answers, not the
    picture: average linkage, cut where twins disagree on `cluster_distance` of the strings. The
    largest is cluster 0.

    `twins` is a Population, or a DataFrame shaped like its `predictions()`. `seed` is that of the t-SNE.
    """
    from sklearn.manifold import TSNE

    sheet = _sheet_of(twins, "ood_test")
    said = np.ascontiguousarray(sheet.said)
    as_bytes = said.view(f"V{said[0].nbytes}")[:, 0]
    _, first, which, identical = np.unique(as_bytes, return_index=True, return_inverse=True, return_counts=True)
    differences = _differences(said[first])
    points = _coordinates(differences)
    method = "t-SNE" if len(points) >= FEWEST_FOR_TSNE else "PCA"
    if method == "t-SNE":
        places = TSNE(perplexity=min(30, (len(points) - 1) / 3), random_state=checks.seed(seed)).fit_transform(points)
    else:
        places = np.pad(points, [(0, 0), (0, 1)])[:, :2]

    clusters = np.zeros(len(points), int)
    if len(points) > 1:
        disagreement = squareform(differences) / len(sheet.items)
        tree = hierarchy.linkage(disagreement, "average")
        clusters = hierarchy.fcluster(tree, checks.real("cluster_distance", cluster_distance, 0, 1), "distance") - 1
    by_size = np.argsort(np.argsort(-np.bincount(clusters[which]), kind="stable"))
    columns = {"x": places[which, 0], "y": places[which, 1], "cluster": by_size[clusters[which]]}
    return pd.DataFrame({"name": sheet.names, **columns, "identical": identical[which], "method": method})
