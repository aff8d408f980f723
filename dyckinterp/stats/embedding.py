"""Twins compared by their answers string by string: with rules, and with each other."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, UInt8
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.answers import NO_ANSWER, Answers, Rule, Verdicts, as_truths, outputs_of
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.task import Task
from dyckinterp.language.tokens import Alphabet
from dyckinterp.population.population import Population
from dyckinterp.stats.frames import Twins

FEWEST_FOR_TSNE = 10


def _answers(twins: Twins, split: str) -> pd.DataFrame:
    """A row a twin and a column a string. The cells are all bool, or all text."""
    if isinstance(twins, Population) and len(twins):
        said = twins.predictions(split)
    elif isinstance(twins, pd.DataFrame) and not twins.empty and not {"name", "ood_acc"} & set(twins.columns):
        said = twins
    else:
        raise BadValue(
            "this needs each twin's answer on each string: a Population with twins, or a DataFrame "
            "shaped like pop.predictions(), with a row a twin and a column a string."
        )
    cells = pd.Series(said.to_numpy().ravel()).infer_objects()
    if cells.notna().all():
        if pd.api.types.is_string_dtype(cells):
            return said
        if pd.api.types.is_numeric_dtype(cells) and cells.between(0, 1).all():
            return pd.DataFrame(as_truths(said.to_numpy(float)), said.index, said.columns)
    raise BadValue(
        "every prediction must be a probability of True, from 0 to 1, or else every one an answer as text. None may "
        "be missing. To read words from a CSV file as they are, use dtype=str and keep_default_na=False."
    )


def _numbered(said: pd.DataFrame, alphabet: Alphabet) -> UInt8[np.ndarray, "twin string"]:
    """Each answer as its place among the task's."""
    codes, found = pd.factorize(said.to_numpy().ravel())
    if strange := [answer for answer in found.tolist() if answer not in alphabet.answer_numbers]:
        what = f"the answer {strange[0]!r:.60}" if isinstance(strange[0], str) else "numbers"
        raise BadValue(
            f"these predictions hold {what}, but the task's answers are {checks.listing(alphabet.answers, 12)}. "
            "Give their own task as `task`, and keep words as text."
        )
    return np.array([alphabet.answer_numbers[answer] for answer in found.tolist()], np.uint8)[codes].reshape(said.shape)


def _share_alike(said: UInt8[np.ndarray, "twin string"], verdict: Answers) -> Float[np.ndarray, " twin"]:
    """Among the strings to which the rule has an answer."""
    has_answer = verdict != NO_ANSWER
    return (said == verdict)[:, has_answer].mean(1) if has_answer.any() else np.full(len(said), np.nan)


def _own_verdicts(rules: Mapping[str, Rule], test: Dataset) -> Verdicts:
    verdicts = {}
    for name, function in rules.items():
        verdicts[name] = outputs_of(test.task.alphabet, function, f"the rule {name!r}", test.strings)[:, 0]
        if (verdicts[name] == NO_ANSWER).all():
            raise BadValue(f"the rule {name!r} gives None on every one of these strings. It must return its answer.")
    return verdicts


def as_no_rule(twins: Population) -> pd.Series:
    """By name, the share of the OOD strings on which a twin gives an answer that none of the task's rules gives."""
    said = _numbered(_answers(twins, "ood_test"), twins.task.alphabet)
    as_some_rule = np.any([said == verdict for verdict in twins.data.ood_test.verdicts.values()], axis=0)
    return pd.Series((~as_some_rule).mean(1), twins.names)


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
    the strings on which it does not give None.
    """
    said = _answers(twins, split)
    test = twins.data.tests[split] if isinstance(twins, Population) else Dataset(said.columns.tolist(), task=task)
    numbers, verdicts = _numbered(said, test.task.alphabet), test.verdicts
    if rule is not None:
        verdicts |= _own_verdicts(rule if isinstance(rule, Mapping) else {"own": rule}, test)
    shares = {name: _share_alike(numbers, verdict) for name, verdict in verdicts.items()}
    beside = {"id_acc": twins.table["id_acc"].to_numpy()} if isinstance(twins, Population) else {}
    return pd.DataFrame({"name": said.index, **beside, **shares})


def _indicators(said: pd.DataFrame) -> tuple[Bool[np.ndarray, "twin column"], int]:
    """The answers as coordinates, and the number of those in which two twins differ if one of their answers does.

    With words there is one for each string and answer to it, so that no two words are closer than two others.
    """
    cells = said.to_numpy()
    if cells.dtype == bool:
        return cells, 1
    return np.hstack([column[:, None] == np.unique(column) for column in cells.T]), 2


def embed(twins: Twins, *, seed: int = 0, cluster_distance: float = 0.15) -> pd.DataFrame:
    """A row a twin: its place (`x`, `y`) in a t-SNE of OOD answers, and its `cluster`.

    Twins with identical answers share one point, and `identical` counts them. With under 10 distinct
    points, principal components stand in, as `method` says. Clusters come from the answers, not the
    picture: average linkage, cut where twins disagree on `cluster_distance` of the strings. The
    largest is cluster 0.

    `twins` is a Population, or a DataFrame shaped like its `predictions()`. `seed` is that of the t-SNE.
    """
    from sklearn.manifold import TSNE

    said = _answers(twins, "ood_test")
    indicators, per_answer = _indicators(said)
    points, which, identical = np.unique(indicators, axis=0, return_inverse=True, return_counts=True)
    points, which = points.astype(np.float32), which.ravel()
    method = "t-SNE" if len(points) >= FEWEST_FOR_TSNE else "PCA"
    if method == "t-SNE":
        places = TSNE(perplexity=min(30, (len(points) - 1) / 3), random_state=checks.seed(seed)).fit_transform(points)
    else:
        left, sizes, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
        places = np.pad(left * sizes, [(0, 0), (0, 1)])[:, :2]

    clusters = np.zeros(len(points), int)
    if len(points) > 1:
        differ = points @ (1 - points).T
        disagreement = squareform(differ + differ.T).astype(float) / (per_answer * said.shape[1])
        tree = hierarchy.linkage(disagreement, "average")
        clusters = hierarchy.fcluster(tree, checks.real("cluster_distance", cluster_distance, 0, 1), "distance") - 1
    by_size = np.argsort(np.argsort(-np.bincount(clusters[which]), kind="stable"))
    columns = {"x": places[which, 0], "y": places[which, 1], "cluster": by_size[clusters[which]]}
    return pd.DataFrame({"name": said.index, **columns, "identical": identical[which], "method": method})
