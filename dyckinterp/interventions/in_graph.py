"""Makes edits in the graph of a plain transformer, edges included, computing only what they change.

A run has two phases. The first works out a *recipe* for each node that the edits reach: its own edits, and the recipes
of its inputs. The second evaluates the recipe of the logits, and so nothing that cannot reach them. Values are kept
by recipe, so runs that share the earlier part of their edits share that work.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from cachetools import LRUCache
from jaxtyping import Float
from torch import Tensor

from dyckinterp.interventions.edits import Edit, HeadOutput, Means, MlpOutput, Neuron, Positions, Residual
from dyckinterp.interventions.graph import LOGITS, Edge, Node, head_name, mlp_name
from dyckinterp.interventions.intact import IntactRun, Rows

KEPT_BYTES = 100 * 10**6


@dataclass(frozen=True, eq=False)
class _Output:
    """The recipe of what a node writes. Equal recipes are one object, so they are quick to compare."""

    node: Node
    inputs: tuple["_Input", ...]
    edits: tuple[Edit, ...]


@dataclass(frozen=True)
class _Term:
    """How one source's part of an input differs from the intact run's."""

    source: str
    output: _Output | None  # None if the source itself is as in the intact run
    replacement: str | None = None
    positions: Positions = None


@dataclass(frozen=True)
class _Input:
    reader: tuple[int, bool]
    terms: tuple[_Term, ...]


class EditedRuns:
    def __init__(self, intact: IntactRun, donor: IntactRun | None, means: Callable[[], Means]) -> None:
        self.intact, self.donor, self.means, self.graph = intact, donor, means, intact.graph
        self._recipes: dict[object, _Output] = {}
        self._numbers: dict[object, int] = {}  # a recipe is slow to hash, and the cache hashes a key several times
        self._values: LRUCache[int, Rows] = LRUCache(KEPT_BYTES, getsizeof=lambda rows: rows.nbytes)

    def logits(self, edits: Sequence[Edit]) -> Float[Tensor, "string answer"]:
        on_edges, on_nodes = self._sorted(edits)
        outputs: dict[str, _Output] = {}
        for name, node in self.graph.nodes.items():
            inputs = tuple(self._input(target, outputs, on_edges) for target in node.targets)
            if on_nodes[name] or any(each.terms for each in inputs):
                recipe = node, inputs, tuple(on_nodes[name])
                outputs[name] = self._recipes.setdefault(recipe, _Output(*recipe))
        return self.intact.unembed(self._normed(self._input(LOGITS, outputs, on_edges)))

    def _sorted(self, edits: Sequence[Edit]) -> tuple[dict[tuple[str, str], Edit], dict[str, list[Edit]]]:
        on_edges: dict[tuple[str, str], Edit] = {}
        on_nodes = defaultdict(list)
        for edit in edits:
            site = edit.site
            if isinstance(site, Edge):
                on_edges[site] = edit
            elif isinstance(site, Residual):  # the stream there is all the edges that cross it
                before = self.graph.sources_of[f"{head_name(site.layer, 0)}.q"]
                later = [target for target in self.graph.sources_of if self.intact.reader(target)[0] >= site.layer]
                on_edges |= {(source, target): edit for source in before for target in later}
            elif isinstance(site, HeadOutput):
                on_nodes[head_name(site.layer, site.head)].append(edit)
            else:
                assert isinstance(site, MlpOutput | Neuron)
                on_nodes[mlp_name(site.layer)].append(edit)
        return on_edges, on_nodes

    def _input(self, target: str, outputs: dict[str, _Output], on_edges: dict[tuple[str, str], Edit]) -> _Input:
        terms = []
        for source in self.graph.sources_of[target]:
            edit = on_edges.get((source, target))
            if edit is None:
                if source in outputs:
                    terms.append(_Term(source, outputs[source]))
            elif edit.positions is not None:
                terms.append(_Term(source, outputs.get(source), edit.replacement, edit.positions))
            elif edit.replacement != "intact":
                terms.append(_Term(source, None, edit.replacement))
        return _Input(self.intact.reader(target), tuple(terms))

    def _kept(self, recipe: object, compute: Callable[[], Rows]) -> Rows:
        number = self._numbers.setdefault(recipe, len(self._numbers))
        value = self._values.get(number)
        if value is None:
            value = compute()
            if value.nbytes <= KEPT_BYTES:
                self._values[number] = value
        return value

    def _normed(self, recipe: _Input) -> Rows:
        def compute() -> Rows:
            stream = self.intact.streams[recipe.reader].clone()
            for term in recipe.terms:
                change = self._change(term)
                stream += change if len(change) == len(stream) else self.intact.at_ends(change)
            return self.intact.norm(recipe.reader, stream)

        return self._kept(recipe, compute) if recipe.terms else self.intact.normed[recipe.reader]

    def _change(self, term: _Term) -> Rows:
        """What a source's part of the stream is, less what it is in the intact run."""

        def compute() -> Rows:
            before = self.intact.outputs[term.source]
            now = before if term.output is None else self._output(term.output)
            if term.replacement is not None:
                now = self.intact.where(term.positions, self._replacement(term.source, term.replacement), now)
            return now - before

        return self._kept(term, compute)

    def _output(self, recipe: _Output) -> Rows:
        node = recipe.node
        inner = self._inner(node, recipe.inputs)
        for edit in recipe.edits:
            if edit.replacement == "uniform":
                to_key, to_value = map(self._normed, recipe.inputs[1:])
                inner = self.intact.where(edit.positions, self.intact.attend(node, None, to_key, to_value), inner)
            elif isinstance(edit.site, Neuron):
                inner, index = inner.clone(), edit.site.index
                replaced = self._neuron(node, index, edit.replacement)
                inner[:, index] = self.intact.where(edit.positions, replaced, inner[:, index])
        output = self.intact.project(node, inner)
        for edit in recipe.edits:
            if edit.replacement != "uniform" and not isinstance(edit.site, Neuron):
                output = self.intact.where(edit.positions, self._replacement(node.name, edit.replacement), output)
        return output

    def _inner(self, node: Node, inputs: tuple[_Input, ...]) -> Rows:
        if not any(each.terms for each in inputs):
            return self.intact.inner[node.name]
        normed = [self._normed(each) for each in inputs]
        return self.intact.neurons(node, *normed) if node.head is None else self.intact.attend(node, *normed)

    def _replacement(self, source: str, replacement: str) -> Tensor:
        intact = self.intact.outputs[source]
        if replacement == "donor":
            assert self.donor is not None
            return self.donor.outputs[source]
        if replacement == "mean":
            return self.intact.mean_output(source, self.means()).expand_as(intact)
        return intact if replacement == "intact" else torch.zeros_like(intact)

    def _neuron(self, node: Node, index: int, replacement: str) -> Tensor:
        intact = self.intact.inner[node.name][:, index]
        if replacement == "donor":
            assert self.donor is not None
            return self.donor.inner[node.name][:, index]
        if replacement == "mean":
            return self.means()[f"blocks.{node.layer}.mlp.hook_post"][index].expand_as(intact)
        return torch.zeros_like(intact)
