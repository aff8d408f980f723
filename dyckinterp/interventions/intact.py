"""A plain transformer's forward pass, node by node, keeping what each node writes.

It skips what cannot reach the answer. An activation has a row for each real token, with no padding, and in the last
layer a row for each string's END alone.
"""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from dyckinterp.interventions.edits import Means, Positions, chosen_places
from dyckinterp.interventions.graph import EMBED, LOGITS, Node, graph_of, mlp_name, node_of
from dyckinterp.language.tokens import END, PAD
from dyckinterp.models.inference import Tensors
from dyckinterp.models.rotary import rotated
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import POSITIONS

Rows = Float[Tensor, "row feature"]


class IntactRun:
    def __init__(self, config: TwinConfig, weights: Tensors, tokens: Int[Tensor, "string pos"]) -> None:
        self.weights, self.tokens, self.last = weights, tokens, config.n_layers - 1
        self.graph = graph_of(config.n_layers, config.n_heads or 0, config.attention_only)
        self.is_rotary = config.positions == "rotary"
        places = list(config.answer_logits)
        self._to_answers, self._answer_bias = weights["unembed.W_U"][:, places], weights["unembed.b_U"][places]
        self.real = tokens != PAD
        self.row_at = self.real.flatten().cumsum(0).view_as(tokens) - 1  # at PAD, its string's END again
        self.end_rows = self.row_at[tokens == END]
        self._real_places = self.real.flatten().nonzero()[:, 0]

        embedded = weights["embed.W_E"][tokens]
        if not self.is_rotary:
            embedded = embedded + weights[POSITIONS][: tokens.shape[1]]
        self.outputs: dict[str, Rows] = {EMBED: embedded[self.real]}  # what each source writes
        self.inner: dict[str, Rows] = {}  # a head's z, or an MLP's neurons
        self.streams: dict[tuple[int, bool], Rows] = {}  # by `reader`: the stream as it is read
        self.normed: dict[tuple[int, bool], Rows] = {}
        stream = self.outputs[EMBED]
        for layer in range(config.n_layers):
            normed = self._read((layer, False), stream)
            stream = (self.at_ends(stream) if layer == self.last else stream) + weights[f"blocks.{layer}.attn.b_O"]
            for node in self._heads(layer):
                stream += self._write(node, self.attend(node, normed, normed, normed))
            if mlp := self.graph.nodes.get(mlp_name(layer)):
                stream = stream + self._write(mlp, self.neurons(mlp, self._read((layer, True), stream)))
        self.logits = self.unembed(self._read(self.reader(LOGITS), stream))

    def _heads(self, layer: int) -> list[Node]:
        return [node for node in self.graph.nodes.values() if node.layer == layer and node.head is not None]

    def _read(self, reader: tuple[int, bool], stream: Rows) -> Rows:
        self.streams[reader], self.normed[reader] = stream, self.norm(reader, stream)
        return self.normed[reader]

    def _write(self, node: Node, inner: Rows) -> Rows:
        self.inner[node.name], self.outputs[node.name] = inner, self.project(node, inner)
        return self.outputs[node.name]

    def reader(self, target: str) -> tuple[int, bool]:
        """Which LayerNorm a target reads through: its layer, and whether it is the MLP's."""
        if target == LOGITS:
            return self.last + 1, False
        node = self.graph.nodes[node_of(target)]
        return node.layer, node.head is None

    def at_ends(self, rows: Tensor) -> Tensor:
        return rows if len(rows) == len(self.end_rows) else rows.index_select(0, self.end_rows)

    def where(self, positions: Positions, replaced: Tensor, rest: Tensor) -> Tensor:
        """The rows of `replaced` at those positions, and of `rest` elsewhere."""
        if positions is None:
            return replaced
        chosen = chosen_places(self.tokens, positions)[self.real]
        chosen = chosen if len(chosen) == len(rest) else self.at_ends(chosen)
        return torch.where(chosen.view(-1, *[1] * (rest.ndim - 1)), replaced, rest)

    def norm(self, reader: tuple[int, bool], stream: Rows) -> Rows:
        layer, is_mlp = reader
        name = "ln_final" if layer > self.last else f"blocks.{layer}.ln{2 if is_mlp else 1}"
        return functional.layer_norm(
            stream, stream.shape[1:], self.weights[f"{name}.w"], self.weights[f"{name}.b"], 1e-5
        )

    def attend(self, node: Node, to_query: Rows | None, to_key: Rows, to_value: Rows) -> Rows:
        """A head's z, from its three normalised inputs. Without a query its attention is uniform."""

        def part(letter: str, rows: Rows) -> Rows:
            at = f"blocks.{node.layer}.attn"
            projected = torch.addmm(
                self.weights[f"{at}.b_{letter}"][node.head], rows, self.weights[f"{at}.W_{letter}"][node.head]
            )
            if self.is_rotary and letter != "V":
                positions = self._real_places % self.tokens.shape[1]
                return rotated(projected, positions if len(rows) == len(positions) else self.at_ends(positions))
            return projected

        def by_string(rows: Rows) -> Float[Tensor, "string pos d_head"]:
            return rows.index_select(0, self.row_at.flatten()).unflatten(0, self.row_at.shape)

        keys, values = by_string(part("K", to_key)), by_string(part("V", to_value))
        if node.layer == self.last:
            queries = 0 * keys[:, 0] if to_query is None else part("Q", self.at_ends(to_query))
            scores = (keys * queries[:, None]).sum(2) / math.sqrt(keys.shape[2])
            return (scores.masked_fill(~self.real, -math.inf).softmax(1)[:, :, None] * values).sum(1)
        queries = 0 * keys if to_query is None else by_string(part("Q", to_query))
        z = functional.scaled_dot_product_attention(queries[None], keys[None], values[None], is_causal=True)
        return z.reshape(-1, z.shape[-1]).index_select(0, self._real_places)

    def neurons(self, node: Node, normed: Rows) -> Rows:
        at = f"blocks.{node.layer}.mlp"
        pre = torch.addmm(self.weights[f"{at}.b_in"], normed, self.weights[f"{at}.W_in"])
        return functional.gelu(pre, approximate="tanh")

    def project(self, node: Node, inner: Rows) -> Rows:
        """What a node writes to the stream."""
        at = f"blocks.{node.layer}"
        if node.head is None:
            return torch.addmm(self.weights[f"{at}.mlp.b_out"], inner, self.weights[f"{at}.mlp.W_out"])
        return inner @ self.weights[f"{at}.attn.W_O"][node.head]

    def unembed(self, normed: Rows) -> Float[Tensor, "string answer"]:
        return torch.addmm(self._answer_bias, normed, self._to_answers)

    def averaged(self) -> dict[str, Tensor]:
        """The activations whose means can replace a site, under their hook names."""
        found: dict[str, Tensor] = {}
        for layer in range(self.last + 1):
            at, mlp = f"blocks.{layer}", mlp_name(layer)
            found[f"{at}.hook_resid_pre"] = self.streams[layer, False]
            found[f"{at}.attn.hook_z"] = torch.stack([self.inner[head.name] for head in self._heads(layer)], dim=1)
            if mlp in self.graph.nodes:
                found |= {f"{at}.mlp.hook_post": self.inner[mlp], f"{at}.hook_mlp_out": self.outputs[mlp]}
        return found

    def mean_output(self, source: str, means: Means) -> Float[Tensor, " d_model"]:
        if source == EMBED:
            return means["blocks.0.hook_resid_pre"]
        node = self.graph.nodes[source]
        if node.head is None:
            return means[f"blocks.{node.layer}.hook_mlp_out"]
        return self.project(node, means[f"blocks.{node.layer}.attn.hook_z"][node.head])
