"""How faithful a set of edges is, and the search for a small one. Every patch is run, and none is estimated."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dyckinterp import checks
from dyckinterp.circuits.circuit import Circuit
from dyckinterp.circuits.contrast import Contrast, Logits, answers, halves, mean_metric, pairs_for
from dyckinterp.circuits.graph import EMBED, Edge, graph_of
from dyckinterp.circuits.runner.edits import Edit
from dyckinterp.circuits.runner.run import Runner
from dyckinterp.language.datasets import Data
from dyckinterp.language.pairs import Pairs
from dyckinterp.models import any_model
from dyckinterp.models.identity import name_of
from dyckinterp.models.transformer import HookedTransformer

SEARCH_PAIRS, HELD_OUT_PAIRS = 128, 512
ONE_AT_A_TIME = 24  # edges. A larger circuit loses up to a quarter of them in each round
RANDOM_CIRCUITS = 20
Edges = Sequence[Edge]


class _Trial:
    """Scores circuits on some pairs.

    The clean run with all other edges corrupt is the corrupt run with the clean embedding sent down the circuit's
    edges. It is computed that way, since a small circuit then leaves most nodes as they were.
    """

    def __init__(self, model: HookedTransformer, pairs: Pairs) -> None:
        self.graph, self.contrast = graph_of(model.cfg.n_layers, model.cfg.n_heads), Contrast.of(model, pairs)
        self._runner = Runner(model, pairs.corrupt.tokens, pairs.clean.tokens)
        self._outside = {edge: Edit(edge, "intact") for edge in self.graph.edges if edge.source != EMBED}
        self._empty, self._full = (mean_metric(logits) for logits in self.logits([[], self.graph.edges]))

    def logits(self, circuits: Sequence[Edges]) -> list[Logits]:
        runs = []
        for inside in map(set, circuits):
            runs.append([Edit(edge, "donor") for edge in inside if edge.source == EMBED])
            runs[-1] += [edit for edge, edit in self._outside.items() if edge not in inside]
        return list(self._runner.scan(runs))

    def faithfulness(self, circuits: Sequence[Edges]) -> np.ndarray:
        return (np.array([mean_metric(logits) for logits in self.logits(circuits)]) - self._empty) / (
            self._full - self._empty
        )

    def without_each(self, edges: Edges) -> np.ndarray:
        return self.faithfulness([[other for other in edges if other != edge] for edge in edges])


def _prepared(model: Any, what: str) -> HookedTransformer:
    return any_model.without_hooks(any_model.transformer_only(model, what), what, stacklevel=4)


def faithfulness(model: HookedTransformer, edges: Any, pairs: Pairs | str = "nesting", data: Data = None) -> float:
    """How much of the difference within the pairs some edges carry by themselves.

    The clean strings are run with every other edge carrying its source's output on the corrupt string. The result is
    (circuit − empty) / (full − empty) of the mean logit difference, as in Mueller et al., arXiv 2504.13151.

    Args:
        model: A transformer. Hooks on it play no part.
        edges: `(source, target)` pairs, a table with those two columns, or a Circuit.
        pairs: Pairs, or `"first_symbol"`, `"count"` or `"nesting"` to build them from `data`.
        data: Splits or strings. The default is the twin's own data.

    Returns:
        0 for no edge and 1 for all. Dropping edges that oppose the answer can take it past 1. It is NaN, with a
        warning, if the twin hardly tells the pairs apart.
    """
    model = _prepared(model, "faithfulness")
    chosen = graph_of(model.cfg.n_layers, model.cfg.n_heads).edges_in(edges)
    trial = _Trial(model, pairs_for(model, pairs, data))
    if trial.contrast.is_slight:
        trial.contrast.warn("faithfulness is NaN")
        return np.nan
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

    The search sees half of the pairs, or 128 if that is fewer. The result is measured on up to 512 of the others. The
    search is greedy, so a smaller circuit, or another as good, may exist.

    Args:
        model: A transformer. Hooks on it play no part.
        pairs: Pairs, or `"first_symbol"`, `"count"` or `"nesting"` to build them from `data`.
        faithfulness: The circuit is the smallest found that comes as close to 1 as this does, from either side.
        data: Splits or strings. The default is the twin's own data.
        seed: The seed that splits the pairs and draws the random circuits.

    Returns:
        A Circuit, which a notebook shows as a picture. If the twin hardly tells the pairs apart, it has no edges,
        and there is a warning.
    """
    model = _prepared(model, "find_circuit")
    tolerance = 1 - checks.real("faithfulness", faithfulness, 0.01, 1)
    search, held_out = (
        _Trial(model, half) for half in halves(pairs_for(model, pairs, data), seed, SEARCH_PAIRS, HELD_OUT_PAIRS)
    )
    name, shape, told_apart = (name_of(model), (model.cfg.n_layers, model.cfg.n_heads), held_out.contrast.told_apart)
    for trial in (held_out, search):
        if trial.contrast.is_slight:
            note = trial.contrast.warn("there is no circuit")
            no_curve = pd.DataFrame(columns=["edges", "faithfulness", "searched"], dtype=float)
            return Circuit(
                name, shape, _table([], []), np.nan, np.nan, told_apart, pd.Series([], dtype=float), no_curve, note
            )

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
    return Circuit(
        name,
        shape,
        _table(edges, scores[best] - held_out.without_each(edges)),
        faithfulness=float(scores[best]),
        agreement=float(np.mean(answers(held_out.logits([edges])[0]) == answers(held_out.contrast.clean))),
        told_apart=told_apart,
        random=pd.Series(scores[len(circuits) :]),
        curve=curve[::-1].reset_index(drop=True),
    )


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
