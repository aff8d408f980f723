"""How faithful a set of edges is, and the search for a small one. Every patch is run, and none is estimated."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import bootstrap

from dyckinterp import checks
from dyckinterp.circuits.circuit import Circuit
from dyckinterp.interventions.contrast import FEWEST_TOLD_APART, Contrast, halves, one_way, pairs_for
from dyckinterp.interventions.edits import Edit
from dyckinterp.interventions.graph import EMBED, Edge
from dyckinterp.interventions.runner import Runner
from dyckinterp.interventions.sites import graph_in
from dyckinterp.language.drawing import Data
from dyckinterp.language.pairs import Pairs
from dyckinterp.models import any_model
from dyckinterp.models.examination import HookedTransformer
from dyckinterp.models.inference import Logits, answers
from dyckinterp.models.naming import name_of

SEARCH_PAIRS, HELD_OUT_PAIRS = 128, 512
TOLD_APART_IN_SEARCH = 64  # the search takes more pairs until it can expect this many that the twin tells apart
RESAMPLES = 2000
ONE_AT_A_TIME = 24  # edges. A larger circuit loses up to a quarter of them in each round
RANDOM_CIRCUITS = 20
Edges = Sequence[Edge]


class _Trial:
    """Scores circuits on some pairs.

    The clean run with all other edges corrupt is the corrupt run with the clean embedding sent down the circuit's
    edges. It is computed that way, since a small circuit then leaves most nodes as they were.
    """

    def __init__(self, model: HookedTransformer, pairs: Pairs) -> None:
        self.graph, self.contrast = graph_in(model), Contrast.of(model, pairs)
        self._clean = pairs.clean.tokens
        self._runner = Runner(model, pairs.corrupt.tokens, pairs.clean.tokens)
        self._outside = {edge: Edit(edge, "intact") for edge in self.graph.edges if edge.source != EMBED}
        self._empty, self._full = (self.contrast.mean(logits) for logits in self.logits([[], self.graph.edges]))

    def logits(self, circuits: Sequence[Edges]) -> list[Logits]:
        runs = []
        for inside in map(set, circuits):
            runs.append([Edit(edge, "donor") for edge in inside if edge.source == EMBED])
            runs[-1] += [edit for edge, edit in self._outside.items() if edge not in inside]
        return list(self._runner.scan(runs))

    def faithfulness(self, circuits: Sequence[Edges]) -> np.ndarray:
        means = np.array([self.contrast.mean(logits) for logits in self.logits(circuits)])
        return (means - self._empty) / (self._full - self._empty)

    def interval(self, edges: Edges, seed: int) -> tuple[float, float]:
        """A 95% percentile bootstrap of one circuit's faithfulness. Pairs of one clean string are drawn together."""
        circuit, empty, full = map(self.contrast.margins, self.logits([edges, [], self.graph.edges]))
        string = np.unique(self._clean, axis=0, return_inverse=True)[1].ravel()
        carried, whole = np.bincount(string, circuit - empty), np.bincount(string, full - empty)

        def share(carried: np.ndarray, whole: np.ndarray, axis: int) -> np.ndarray:
            return carried.sum(axis) / whole.sum(axis)

        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            found = bootstrap(
                (carried, whole), share, n_resamples=RESAMPLES, paired=True, method="percentile", rng=seed
            )
        shares = found.bootstrap_distribution  # a resample has none if its pairs do not differ at all
        low, high = np.percentile(shares[np.isfinite(shares)], [2.5, 97.5])
        return float(low), float(high)

    def without_each(self, edges: Edges) -> np.ndarray:
        return self.faithfulness([[other for other in edges if other != edge] for edge in edges])


def faithfulness(model: HookedTransformer, edges: Any, pairs: Pairs | str = "nesting", data: Data = None) -> float:
    """How much of the difference within the pairs some edges carry by themselves.

    The clean strings are run with every other edge carrying its source's output on the corrupt string. The result is
    (circuit − empty) / (full − empty) of the mean logit difference, as in Mueller et al., arXiv 2504.13151.
    It is 0 for no edge and 1 for all. Dropping edges that oppose the answer can take it past 1. It is NaN, with a
    warning, if the twin hardly tells the pairs apart.

    `edges` are `(source, target)` pairs, a table with those two columns, or a Circuit. `pairs` and `data` are as for
    `patch`.
    """
    model = any_model.tied(model, pairs, data)
    any_model.transformer_only(model, "faithfulness")
    chosen = graph_in(model).edges_in(edges)
    trial = _Trial(model, one_way(model, pairs_for(model, pairs, data), stacklevel=3))
    if trial.contrast.is_slight:
        trial.contrast.warn("faithfulness is NaN")
        return np.nan
    trial.contrast.warn_if_few()
    return float(trial.faithfulness([chosen])[0])


def find_circuit(
    model: HookedTransformer,
    pairs: Pairs | str = "nesting",
    faithfulness: float = 0.9,
    data: Data = None,
    *,
    seed: int = 0,
) -> Circuit:
    """Find a few edges that carry the difference within the pairs, by dropping those that matter least.

    The search sees 128 pairs, or as many more as it takes to hold 64 that the twin tells apart, and never over half of
    them. The result is measured on up to 512 of the others. The search is greedy, so a smaller circuit, or another as
    good, may exist. `pairs` and `data` are as for `patch`.

    The circuit is the smallest found that comes as close to 1 as `faithfulness` does, from either side. `seed` splits
    the pairs and draws the random circuits.

    Returns:
        A Circuit, which a notebook shows as a picture. It has no edges, and there is a warning, if there is nothing to
        explain: the logits differ by under 0.01, or under 5% of the pairs get different answers and a typical pair's
        probabilities differ by under 0.001.
    """
    model = any_model.tied(model, pairs, data)
    any_model.transformer_only(model, "find_circuit")
    tolerance = 1 - checks.real("faithfulness", faithfulness, 0.01, 1)
    pairs = one_way(model, pairs_for(model, pairs, data), stacklevel=3)
    contrast = Contrast.of(model, pairs)
    search, held_out = (_Trial(model, half) for half in halves(pairs, seed, _search_size(contrast), HELD_OUT_PAIRS))
    no_circuit = Circuit(
        name=name_of(model),
        shape=(model.cfg.n_layers, model.cfg.n_heads),
        edges=_table([], []),
        faithfulness=np.nan,
        agreement=np.nan,
        told_apart=held_out.contrast.told_apart,
        random=pd.Series([], dtype=float),
        curve=pd.DataFrame(columns=["edges", "faithfulness", "searched"], dtype=float),
        note="",
        faithfulness_interval=(np.nan, np.nan),
        attention_only=model.cfg.attn_only,
        parallel=model.cfg.parallel_attn_mlp,
    )
    for trial in (held_out, search):
        if trial.contrast.is_slight:
            return replace(no_circuit, note=trial.contrast.warn("there is no circuit"))
    contrast.warn_if_few()

    circuits, searched = _prune(search, tolerance)
    best = max(np.flatnonzero(abs(1 - searched) <= tolerance))
    edges, everything, random = circuits[best], search.graph.edges, np.random.RandomState(seed)
    controls = [
        [everything[i] for i in random.permutation(len(everything))[: len(edges)]] for _ in range(RANDOM_CIRCUITS)
    ]
    scores = held_out.faithfulness([*circuits, *controls])
    curve = pd.DataFrame(
        {"edges": list(map(len, circuits)), "faithfulness": scores[: len(circuits)], "searched": searched}
    )
    return replace(
        no_circuit,
        edges=_table(edges, scores[best] - held_out.without_each(edges)),
        faithfulness=float(scores[best]),
        agreement=float(np.mean(answers(held_out.logits([edges])[0]) == answers(held_out.contrast.clean))),
        random=pd.Series(scores[len(circuits) :]),
        curve=curve[::-1].reset_index(drop=True),
        faithfulness_interval=held_out.interval(edges, seed),
    )


def _search_size(contrast: Contrast) -> int:
    """The pairs that are told apart make most of the mean difference, so a few of them must not decide the search."""
    if contrast.told_apart < FEWEST_TOLD_APART:  # the difference is then spread over all pairs, if there is any
        return SEARCH_PAIRS
    return max(SEARCH_PAIRS, math.ceil(TOLD_APART_IN_SEARCH / contrast.told_apart))


def _prune(trial: _Trial, tolerance: float) -> tuple[list[list[Edge]], np.ndarray]:
    """Ever smaller circuits, from all edges to none, and the faithfulness of each."""
    circuits, scores = [trial.graph.edges], [1.0]
    while edges := circuits[-1]:
        without = trial.without_each(edges)
        if len(edges) <= ONE_AT_A_TIME:
            order, count = np.argsort(abs(1 - without), kind="stable"), 1
        else:
            order, count = np.argsort(abs(scores[-1] - without), kind="stable"), len(edges) // 4
        while True:
            smaller = trial.graph.connected(edges[index] for index in order[count:])
            (score,) = trial.faithfulness([smaller])
            # Edges that matter little alone may matter together, as when they back each other up.
            if count == 1 or abs(score - scores[-1]) <= tolerance / 2 + 0.01:
                break
            count //= 2
        circuits.append(smaller)
        scores.append(score)
    return circuits, np.array(scores)


def _table(edges: Edges, effects: Any) -> pd.DataFrame:
    table = pd.DataFrame(list(edges), columns=list(Edge._fields), dtype=str)
    return table.assign(kind=pd.Series([edge.kind for edge in edges], dtype=str), effect=np.asarray(effects, float))
