"""Runs a model on fixed strings, again and again, under different edits."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
import torch
from jaxtyping import Float, Int

from dyckinterp.interventions import in_hooks
from dyckinterp.interventions.edits import Edit, Means
from dyckinterp.interventions.graph import Edge
from dyckinterp.interventions.in_graph import EditedRuns
from dyckinterp.interventions.in_weights import by_layer, edited
from dyckinterp.interventions.intact import IntactRun
from dyckinterp.language.tokens import Tokens
from dyckinterp.models import plain
from dyckinterp.models.caching import run_with_cache
from dyckinterp.models.devices import full_float32
from dyckinterp.models.examination import Examined, Model, examine
from dyckinterp.models.inference import batches, finite
from dyckinterp.twins.config import TwinConfig

BATCH_SIZE = 128
VARIANT_BYTES = 20 * 10**6  # of edited weights, which the kernel scores together
MOST_KEPT_STRINGS = 256  # up to this many, activations are kept from one call to the next


def _plain_transformer(model: Model, examined: Examined) -> tuple[TwinConfig, plain.Tensors] | None:
    config = examined.plain
    if config is None or config.arch != "transformer":
        return None
    return config, plain.tensors_of(model, config)


def _precise(tensors: plain.Tensors) -> plain.Tensors:
    """The graph adds up small changes, which 16 bits would lose."""
    return {name: each.to(torch.promote_types(each.dtype, torch.float32)) for name, each in tensors.items()}


@torch.no_grad()
@full_float32()
def means_of(model: Model, tokens: Tokens) -> Means:
    """What `mean` replaces each site with: its mean over real tokens, or over END in a transformer's last layer."""
    found = _plain_transformer(model, examine(model))
    if found is None:
        return in_hooks.means_of(model, tokens)
    config, weights = found[0], _precise(found[1])
    totals: dict[str, torch.Tensor] = {}
    counts: dict[str, int] = {}
    for _, batch in batches(model, tokens):
        for name, rows in IntactRun(config, weights, batch).averaged().items():
            totals[name] = totals.get(name, 0) + rows.sum(0).cpu().double()
            counts[name] = counts.get(name, 0) + len(rows)
    return {name: (total / counts[name]).to(weights["embed.W_E"]) for name, total in totals.items()}


class Runner:
    """`donor` has a string of the same length for each of `tokens`. `means` is called only if an edit needs them.

    Hooks on the model take effect. It must not change while the runner is in use.
    """

    def __init__(
        self, model: Model, tokens: Tokens, donor: Tokens | None = None, means: Callable[[], Means] = dict
    ) -> None:
        self.model, self.tokens, self.donor, self.means = model, tokens, donor, cache(means)
        self._kind = examine(model)
        self._plain = _plain_transformer(model, self._kind)
        self._kept: list[tuple[np.ndarray, EditedRuns]] = []

    def logits(self, edits: Sequence[Edit] = ()) -> Float[np.ndarray, "string 2"]:
        return self.scan([edits])[0]

    @torch.no_grad()
    @full_float32()
    def scan(self, runs: Sequence[Sequence[Edit]]) -> Float[np.ndarray, "run string 2"]:
        """The logits under each list of edits in turn."""
        edits = [edit for run in runs for edit in run]
        result = np.empty((len(runs), len(self.tokens), 2))
        if self._plain is None or any(edit.needs_hooks for edit in edits):
            self._scan_with_hooks(runs, edits, result)
        elif self.donor is None and all(edit.is_in_weights for edit in edits) and plain.kernel_can_score(*self._plain):
            self._scan_in_weights(runs, result)
        else:
            for rows, graph in self._graphs():
                for index, run in enumerate(runs):
                    result[index, rows] = graph.logits(run).cpu().numpy()
        return finite(result)

    def _scan_in_weights(self, runs: Sequence[Sequence[Edit]], result: np.ndarray) -> None:
        assert self._plain is not None
        config, intact = self._plain
        # The kernel reuses the layers that a run shares with the one before it, so like runs go side by side.
        order = sorted(range(len(runs)), key=lambda index: by_layer(runs[index], config.n_layers))
        at_once = max(1, VARIANT_BYTES // sum(tensor.nbytes for tensor in intact.values()))
        for first in range(0, len(order), at_once):
            chosen = order[first : first + at_once]
            variants = [edited(intact, runs[index], self._means_for(runs[index])) for index in chosen]
            result[chosen] = plain.kernel_logits(config, variants, self.tokens)

    def _means_for(self, edits: Sequence[Edit]) -> Means:
        return self.means() if any(edit.replacement in ("mean", "mean_attention") for edit in edits) else {}

    def _batches(self) -> Iterator[tuple[Int[np.ndarray, " batch"], torch.Tensor, torch.Tensor | None]]:
        for rows, batch in batches(self.model, self.tokens, BATCH_SIZE):
            yield (
                rows,
                batch,
                None if self.donor is None else torch.from_numpy(self.donor[rows, : batch.shape[1]]).to(batch),
            )

    def _graphs(self) -> Iterator[tuple[Int[np.ndarray, " batch"], EditedRuns]]:
        assert self._plain is not None
        config, weights = self._plain[0], _precise(self._plain[1])

        def graph(batch: torch.Tensor, donor: torch.Tensor | None) -> EditedRuns:
            donor_run = None if donor is None else IntactRun(config, weights, donor)
            return EditedRuns(IntactRun(config, weights, batch), donor_run, self.means)

        graphs = ((rows, graph(batch, donor)) for rows, batch, donor in self._batches())
        if len(self.tokens) > MOST_KEPT_STRINGS:
            return graphs
        self._kept = self._kept or list(graphs)
        return iter(self._kept)

    def _scan_with_hooks(self, runs: Sequence[Sequence[Edit]], edits: list[Edit], result: np.ndarray) -> None:
        if any(isinstance(edit.site, Edge) for edit in edits):
            raise self._kind.refusal("edges can be patched only in a transformer that is nothing but a twin's weights")
        self._kind.require_firing(dict.fromkeys(in_hooks.place_of(edit)[0] for edit in edits))
        names = list({in_hooks.place_of(edit)[0] for edit in edits if edit.replacement == "donor"})
        means = self._means_for(edits)
        for rows, batch, donor in self._batches():
            activations = run_with_cache(self.model, donor, names)[1] if donor is not None and names else {}
            for index, run in enumerate(runs):
                result[index, rows] = in_hooks.logits(self.model, batch, run, activations, means).cpu().double().numpy()
