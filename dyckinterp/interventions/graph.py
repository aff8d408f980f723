"""A transformer as a graph. Its nodes write to the residual stream, and read the sum of those before them.

Sources are `embed`, `L0H1` and `L0MLP`. Targets are `L1H2.q`, `L1H2.k`, `L1H2.v`, `L1MLP` and `logits`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from dyckinterp import checks
from dyckinterp.errors import BadValue

EMBED, LOGITS = "embed", "logits"


class Edge(NamedTuple):
    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source}→{self.target}"

    @property
    def kind(self) -> str:
        """What it is in any twin, whatever the numbering: `embed→k`, `MLP→v`, `head→logits`."""
        source = EMBED if self.source == EMBED else "MLP" if self.source.endswith("MLP") else "head"
        target = "MLP" if self.target.endswith("MLP") else self.target.rpartition(".")[2]
        return f"{source}→{target}"


class Node(NamedTuple):
    name: str
    layer: int
    head: int | None = None  # None in an MLP

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.name,) if self.head is None else tuple(f"{self.name}.{part}" for part in "qkv")


def head_name(layer: int, head: int) -> str:
    return f"L{layer}H{head}"


def mlp_name(layer: int) -> str:
    return f"L{layer}MLP"


def node_of(target: str) -> str:
    return target.partition(".")[0]


@dataclass(frozen=True)
class Graph:
    nodes: dict[str, Node]  # the heads and MLPs, in the order in which they run
    sources_of: dict[str, tuple[str, ...]]  # by target

    @property
    def edges(self) -> list[Edge]:
        return [Edge(source, target) for target, sources in self.sources_of.items() for source in sources]

    def edge(self, source: Any, target: Any) -> Edge:
        checks.one_of("the source", source, (EMBED, *self.nodes))
        checks.one_of("the target", target, self.sources_of)
        if source not in self.sources_of[target]:
            valid = checks.listing(self.sources_of[target], 80)
            raise BadValue(
                f"{source} writes after {target} has read, so there is no such edge. Valid sources: {valid}."
            )
        return Edge(source, target)

    def edges_in(self, given: Any) -> list[Edge]:
        """From (source, target) pairs, text such as `embed→L0H0.k`, a table of both columns, or a Circuit."""
        given = getattr(given, "edges", given)
        if {"source", "target"} <= set(getattr(given, "columns", ())):
            given = zip(given["source"], given["target"], strict=True)
        elif isinstance(given, str):
            given = [given]
        edges = []
        for item in given if isinstance(given, Iterable) else [given]:
            pair = [end.strip() for end in item.replace("->", "→").split("→")] if isinstance(item, str) else item
            if not isinstance(pair, list | tuple) or len(pair) != 2:
                raise BadValue(f"{item!r} is no edge. Give a list of pairs such as [('embed', 'L0H0.k')].")
            edges.append(self.edge(*pair))
        return list(dict.fromkeys(edges))

    def connected(self, edges: Iterable[Edge]) -> list[Edge]:
        """Those that lie on a path from the embedding to the logits. The others can carry no difference."""
        chosen = set(edges)
        reached, from_embed = {EMBED}, []
        for edge in self.edges:
            if edge in chosen and edge.source in reached:
                reached.add(node_of(edge.target))
                from_embed.append(edge)
        needed, result = {LOGITS}, []
        for edge in reversed(from_embed):
            if node_of(edge.target) in needed:
                needed.add(edge.source)
                result.append(edge)
        return result[::-1]

    def depth(self, edges: Iterable[Edge]) -> int:
        """How many heads and MLPs the longest path from the embedding to the logits passes through."""
        steps = {EMBED: 0}
        for source, target in self.connected(edges):
            steps[node_of(target)] = max(steps.get(node_of(target), 0), steps[source] + 1)
        return steps.get(LOGITS, 1) - 1


@cache
def graph_of(layers: int, heads: int, attention_only: bool = False, parallel: bool = False) -> Graph:
    """With `parallel`, a layer's MLP reads the stream at the same time as its heads, and not after them."""
    nodes: dict[str, Node] = {}
    sources_of: dict[str, tuple[str, ...]] = {}
    for layer in range(layers):
        attention = [Node(head_name(layer, head), layer, head) for head in range(heads)]
        mlp = [] if attention_only else [Node(mlp_name(layer), layer)]
        for group in [attention + mlp] if parallel else [attention, mlp]:
            sources_of |= {target: (EMBED, *nodes) for node in group for target in node.targets}
            nodes |= {node.name: node for node in group}
    return Graph(nodes, sources_of | {LOGITS: (EMBED, *nodes)})
