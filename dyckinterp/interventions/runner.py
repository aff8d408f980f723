"""Runs a model on fixed strings, again and again, under different edits."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial

import numpy as np
import torch
from jaxtyping import Float, Int

from dyckinterp.interventions import in_hooks
from dyckinterp.interventions.edge_hooks import EdgeRuns, Wiring
from dyckinterp.interventions.edits import Edit, Means, place_of
from dyckinterp.interventions.graph import Edge
from dyckinterp.interventions.in_graph import EditedRuns
from dyckinterp.interventions.in_weights import by_layer, edited
from dyckinterp.interventions.intact import IntactRun
from dyckinterp.language.tokens import END, PAD, Tokens
from dyckinterp.models.any_model import transformer_only
from dyckinterp.models.caching import activations, in_every_layer, run_with_cache
from dyckinterp.models.devices import full_float32
from dyckinterp.models.examination import HookedTransformer, Model, examine
from dyckinterp.models.inference import Tensors, batches, finite, kernel_can_score, kernel_logits, tensors_of
from dyckinterp.models.text_input import task_of
from dyckinterp.twins.config import TwinConfig

Runs = Sequence[Sequence[Edit]]
VARIANT_BYTES = 20 * 10**6  # of edited weights, which the kernel scores together
MOST_KEPT_STRINGS = 256  # up to this many, activations are kept from one call to the next


def _precise(tensors: Tensors) -> Tensors:
    """The graph adds up small changes, which 16 bits would lose."""
    return {name: each.to(torch.promote_types(each.dtype, torch.float32)) for name, each in tensors.items()}


@torch.no_grad()
@full_float32()
def means_of(model: Model, tokens: Tokens) -> Means:
    """What `mean` replaces each site with: its mean over real tokens, or over END in a transformer's last layer."""
    config = examine(model).plain
    if config is None or config.arch != "transformer":
        return _mean_over(_averaged_by_hooks(model, tokens), next(model.parameters()))
    weights = _precise(tensors_of(model, config))
    parts = (IntactRun(config, weights, batch).averaged() for _, batch in batches(model, tokens))
    return _mean_over(parts, weights["embed.W_E"])


def mean_patterns(model: HookedTransformer, tokens: Tokens) -> Means:
    """Each head's mean attention, by query and key position. As in the follow-up study, queries at PAD count too."""
    names = in_every_layer(model, "attn.hook_pattern")
    rows = tokens[:, : model.cfg.n_ctx]  # a user's model may have no room for an output
    parts = (run_with_cache(model, batch, names)[1] for _, batch in batches(model, rows, trim=False))
    return _mean_over(parts, next(model.parameters()))


def _averaged_by_hooks(model: Model, tokens: Tokens) -> Iterator[dict[str, torch.Tensor]]:
    """For each batch, the outputs of every head, MLP and neuron, or of every LSTM unit, that the model still has."""
    outputs = ["attn.hook_z", "mlp.hook_post", "hook_mlp_out"]
    if getattr(model.cfg, "use_attn_result", False):
        outputs.append("attn.hook_result")
    names = sorted(name for name in examine(model).firing if name.endswith((*outputs, "hook_resid_pre", "hook_hidden")))
    # Only END's output of a transformer's last layer reaches the answer.
    end_only = [f"blocks.{model.cfg.n_layers - 1}.{ending}" for ending in outputs]
    for _, batch, values in activations(model, tokens, names):
        yield {name: values[name][batch == END if name in end_only else batch != PAD] for name in names}


def _mean_over(parts: Iterator[dict[str, torch.Tensor]], like: torch.Tensor) -> Means:
    """The mean row under each name. Totals are kept on the CPU, since not every GPU has float64."""
    totals: dict[str, torch.Tensor] = {}
    counts: dict[str, int] = {}
    for part in parts:
        for name, rows in _precise(part).items():
            totals[name] = totals.get(name, 0) + rows.sum(0).cpu().double()
            counts[name] = counts.get(name, 0) + len(rows)
    return {name: (total / counts[name]).to(like) for name, total in totals.items()}


class Runner:
    """`donor` has a string of the same length for each of `tokens`. `means` is called only if an edit needs them.

    Hooks on the model take effect. It must not change while the runner is in use.
    """

    def __init__(
        self, model: Model, tokens: Tokens, donor: Tokens | None = None, means: Callable[[], Means] = dict
    ) -> None:
        self.model, self.tokens, self.donor, self.means = model, tokens, donor, cache(means)
        self._kind = examine(model)
        self._kept: list[tuple[np.ndarray, EditedRuns]] = []
        self._kept_for_edges: dict[int, EdgeRuns] = {}  # by a batch's first row

    def logits(self, edits: Sequence[Edit] = ()) -> Float[np.ndarray, "string answer"]:
        return self.scan([edits])[0]

    @torch.no_grad()
    @full_float32()
    def scan(self, runs: Runs) -> Float[np.ndarray, "run string answer"]:
        """The logits under each list of edits in turn."""
        edits = [edit for run in runs for edit in run]
        result = np.empty((len(runs), len(self.tokens), len(task_of(self.model).answers)))
        config = self._kind.plain
        if config is None or config.arch != "transformer" or any(edit.needs_hooks for edit in edits):
            self._scan_with_hooks(runs, edits, result)
            return finite(result)
        weights = tensors_of(self.model, config)
        if self.donor is None and all(edit.is_in_weights for edit in edits) and kernel_can_score(config, weights):
            self._scan_in_weights(config, weights, runs, result)
        else:
            for rows, graph in self._graphs(config, _precise(weights)):
                for index, run in enumerate(runs):
                    result[index, rows] = graph.logits(run).cpu().numpy()
        return finite(result)

    def _scan_in_weights(self, config: TwinConfig, intact: Tensors, runs: Runs, result: np.ndarray) -> None:
        # The kernel reuses the layers that a run shares with the one before it, so like runs go side by side.
        order = sorted(range(len(runs)), key=lambda index: by_layer(runs[index], config.n_layers))
        at_once = max(1, VARIANT_BYTES // sum(tensor.nbytes for tensor in intact.values()))
        for first in range(0, len(order), at_once):
            chosen = order[first : first + at_once]
            variants = [edited(intact, runs[index], self._means_for(runs[index])) for index in chosen]
            result[chosen] = kernel_logits(config, variants, self.tokens)

    def _means_for(self, edits: Sequence[Edit]) -> Means:
        return self.means() if any(edit.replacement in ("mean", "mean_attention") for edit in edits) else {}

    def _batches(self) -> Iterator[tuple[Int[np.ndarray, " batch"], torch.Tensor, torch.Tensor | None]]:
        for rows, batch in batches(self.model, self.tokens):
            donor = None if self.donor is None else torch.from_numpy(self.donor[rows, : batch.shape[1]]).to(batch)
            yield rows, batch, donor

    def _graphs(self, config: TwinConfig, weights: Tensors) -> Iterator[tuple[Int[np.ndarray, " batch"], EditedRuns]]:
        def graph(batch: torch.Tensor, donor: torch.Tensor | None) -> EditedRuns:
            donor_run = None if donor is None else IntactRun(config, weights, donor)
            return EditedRuns(IntactRun(config, weights, batch), donor_run, self.means)

        graphs = ((rows, graph(batch, donor)) for rows, batch, donor in self._batches())
        if len(self.tokens) > MOST_KEPT_STRINGS:
            return graphs
        self._kept = self._kept or list(graphs)
        return iter(self._kept)

    def _scan_with_hooks(self, runs: Runs, edits: list[Edit], result: np.ndarray) -> None:
        on_nodes = [edit for edit in edits if not isinstance(edit.site, Edge)]
        self._kind.require_firing(dict.fromkeys(place_of(edit)[0] for edit in on_nodes))
        names = list({place_of(edit)[0] for edit in on_nodes if edit.replacement == "donor"})
        means = self._means_for(edits)
        for rows, batch, donor in self._batches():
            given = run_with_cache(self.model, donor, names)[1] if donor is not None and names else {}
            if len(on_nodes) < len(edits):
                logits = self._edge_runs(rows, batch, donor).logits
            else:
                logits = partial(in_hooks.logits, self.model, batch)
            for index, run in enumerate(runs):
                result[index, rows] = logits(run, given, means).cpu().double().numpy()

    @cached_property
    def _wiring(self) -> Wiring:
        return Wiring(transformer_only(self.model, "patching edges"), self._kind)

    def _edge_runs(self, rows: np.ndarray, batch: torch.Tensor, donor: torch.Tensor | None) -> EdgeRuns:
        assert donor is not None  # edges are patched on pairs
        found = self._kept_for_edges.get(rows[0]) or EdgeRuns(self._wiring, batch, donor)
        if len(self.tokens) <= MOST_KEPT_STRINGS:
            self._kept_for_edges[rows[0]] = found
        return found
