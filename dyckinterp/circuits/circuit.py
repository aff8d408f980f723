"""What `find_circuit` finds. It needs no torch."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

import dyckinterp
from dyckinterp import checks
from dyckinterp.interventions.graph import Graph, graph_of


@dataclass(frozen=True, eq=False)
class Circuit:
    """A few edges that carry the difference within some pairs. Every figure is from pairs that the search never saw.

    Attributes:
        shape: Its layers and heads.
        edges: A row an edge: `source`, `target`, `kind`, and `effect`, the faithfulness lost without that edge.
        faithfulness: The share of the mean logit difference that these edges carry alone. It can pass 1.
        agreement: The share of clean strings that the circuit answers as the whole model does.
        told_apart: The share of pairs whose two strings the whole model answers differently. A circuit without
            any edge agrees on the rest.
        random: The faithfulness of each of some random circuits with as many edges.
        curve: A row for each circuit that the search passed through: its `edges`, its `faithfulness`, and as
            `searched` its faithfulness on the pairs that the search saw.
        faithfulness_interval: The low and high end of a 95% bootstrap interval over the held-out pairs. It is about
            these edges. A search on other pairs may find others.
        attention_only: Whether the twin has no MLPs, and so no edges to or from them.
        parallel: Whether each MLP runs beside its layer's heads, and so has no edges from them.
        note: Why there is no circuit, if there is none.
    """

    name: str
    shape: tuple[int, int]
    edges: pd.DataFrame
    faithfulness: float
    agreement: float
    told_apart: float
    random: pd.Series
    curve: pd.DataFrame
    note: str
    faithfulness_interval: tuple[float, float]
    attention_only: bool
    parallel: bool = False

    @property
    def graph(self) -> Graph:
        return graph_of(*self.shape, self.attention_only, self.parallel)

    @property
    def depth(self) -> int:
        """How many heads and MLPs its longest path passes through."""
        return self.graph.depth(self.graph.edges_in(self.edges))

    @property
    def summary(self) -> list[str]:
        if self.note:
            return [f"{self.name} has no circuit here", self.note[0].upper() + self.note[1:]]
        low, high = self.faithfulness_interval
        return [
            f"{self.name}: {len(self.edges)} of {checks.count(len(self.graph.edges), 'edge')}",
            f"On held-out pairs: faithfulness {self.faithfulness:.2f} "
            f"(95% interval {low:z.2f} to {high:z.2f}; random circuits: {self.random.mean():z.2f}), "
            f"agreement {self.agreement:.2f}. The whole twin tells {self.told_apart:.0%} of them apart.",
        ]

    def __repr__(self) -> str:
        rows = [f"  {edge.source}→{edge.target}  {edge.effect:+.2f}" for edge in self.edges.itertuples()]
        return "\n".join([*self.summary, *rows])

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """A notebook shows the picture. This is the one call from a lower layer to the package's public interface."""
        return dyckinterp.plot.circuit(self)._repr_mimebundle_(**options)

    def to_frame(self) -> pd.DataFrame:
        """The rows that `pop.map(find_circuit)` stacks, and `stats.circuits` sums up.

        They are `edges`, with the circuit's figures as further columns. A twin without a circuit has one row.
        """
        figures = {key: getattr(self, key) for key in ("depth", "faithfulness", "agreement", "told_apart", "note")}
        figures["faithfulness_low"], figures["faithfulness_high"] = self.faithfulness_interval
        rows = self.edges if len(self.edges) else self.edges.reindex([0])
        return rows.assign(size=len(self.edges), random=self.random.mean(), **figures)
