"""Twins compared by their answers string by string: with rules, and with each other."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.answers import as_truths, truths_of
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.task import Task
from dyckinterp.population.population import Population
from dyckinterp.stats.frames import Twins

Rule = Callable[[str], bool]
FEWEST_FOR_TSNE = 10


def _answers(twins: Twins, split: str) -> pd.DataFrame:
    p_true = twins.predictions(split) if isinstance(twins, Population) else twins
    if not isinstance(p_true, pd.DataFrame) or p_true.empty or {"name", "ood_acc"} & set(p_true.columns):
        raise BadValue(
            "this needs each twin's answer on each string: a Population with twins, or a DataFrame "
            "shaped like pop.predictions(), with a row a twin and a column a string."
        )
    values = p_true.to_numpy(float)
    if not ((values >= 0) & (values <= 1)).all():
        raise BadValue("every prediction must be a probability of True, from 0 to 1, and none may be missing.")
    return pd.DataFrame(as_truths(values), p_true.index, p_true.columns)


def agreement(
    twins: Twins,
    rule: Rule | Mapping[str, Rule] | None = None,
    split: str = "ood_test",
    *,
    task: Task | str | None = None,
) -> pd.DataFrame:
    """The share of test strings on which each twin answers as each rule does, with a row a twin and a column a rule.

    `twins` is a Population, whose `id_acc` is given too, since a twin that says False to everything agrees with NESTED.
    Or it is a DataFrame shaped like its `predictions()`, whose `task` is by default the brackets. `split` is
    `"ood_test"` or `"id_test"`. A `rule` of your own, a function from a string to True or False, gets the column `own`.
    A dict of such functions names their columns.
    """
    said = _answers(twins, split)
    strings = said.columns.tolist()
    test = twins.data.tests[split] if isinstance(twins, Population) else Dataset(strings, task=task)
    verdicts = dict(test.verdicts)
    if rule is not None:
        own = rule if isinstance(rule, Mapping) else {"own": rule}
        verdicts |= {name: truths_of(function, f"the rule {name!r}", strings) for name, function in own.items()}
    shares = {name: (said.to_numpy() == verdict).mean(1) for name, verdict in verdicts.items()}
    beside = {"id_acc": twins.table["id_acc"].to_numpy()} if isinstance(twins, Population) else {}
    return pd.DataFrame({"name": said.index, **beside, **shares})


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
    points, which, identical = np.unique(said.to_numpy(), axis=0, return_inverse=True, return_counts=True)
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
        tree = hierarchy.linkage(squareform(differ + differ.T).astype(float) / points.shape[1], "average")
        clusters = hierarchy.fcluster(tree, checks.real("cluster_distance", cluster_distance, 0, 1), "distance") - 1
    by_size = np.argsort(np.argsort(-np.bincount(clusters[which]), kind="stable"))
    columns = {"x": places[which, 0], "y": places[which, 1], "cluster": by_size[clusters[which]]}
    return pd.DataFrame({"name": said.index, **columns, "identical": identical[which], "method": method})
