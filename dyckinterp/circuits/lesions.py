"""Many ablations of one transformer, without redoing the work that they share."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dyckinterp import checks
from dyckinterp.circuits.ablation import METHODS, Means, edit_heads, mean_outputs
from dyckinterp.circuits.sites import all_heads
from dyckinterp.language import rules
from dyckinterp.language.datasets import Data, Dataset, as_dataset, named_tests
from dyckinterp.models import any_model
from dyckinterp.models.devices import full_float32
from dyckinterp.models.inference import batches, finite
from dyckinterp.models.transformer import HookedTransformer
from dyckinterp.twins.config import Head

KEPT_BYTES = 150 * 10**6


class Lesions:
    """Gives the answers of `ablate(model, heads, method)` on named test sets.

    Means come from `means_from`, or else the set named `id`, or else the standard ID test set.
    """

    def __init__(self, model: HookedTransformer, tests: Mapping[str, Dataset], means_from: Data = None) -> None:
        self.intact, self.tests = any_model.clone(model), tests
        self._means_from = tests.get("id") if means_from is None else as_dataset(means_from)
        self._edited = any_model.clone(model)
        self._batches = {split: list(batches(model, test.tokens)) for split, test in tests.items()}
        self._answers: dict[object, rules.Answers] = {}
        self._streams: dict[object, list[Tensor]] = {}  # by the ablations upstream; least recently used first

    @cached_property
    def _means(self) -> Means:
        return mean_outputs(self.intact, as_dataset(self._means_from))

    def answers(self, split: str, heads: Iterable[Head] = (), method: str = "uniform") -> rules.Answers:
        edits = frozenset((head, method) for head in heads)
        if (split, edits) not in self._answers:
            self._edited.load_state_dict(self.intact.state_dict())
            edit_heads(self._edited, (head for head, _ in edits), method, self._means if method == "mean" else None)
            self._answers[split, edits] = self._run(split, edits)
        return self._answers[split, edits]

    def right(self, split: str, heads: Iterable[Head] = (), method: str = "uniform") -> rules.Answers:
        return self.answers(split, heads, method) == self.tests[split].labels

    def accuracy(self, split: str, heads: Iterable[Head] = (), method: str = "uniform") -> float:
        return float(self.right(split, heads, method).mean())

    @torch.no_grad()
    @full_float32()
    def _run(self, split: str, edits: frozenset[tuple[Head, str]]) -> rules.Answers:
        last = self._edited.cfg.n_layers - 1
        logits = np.empty((len(self.tests[split]), 2))
        for (rows, tokens), stream in zip(self._batches[split], self._stream(split, edits, last), strict=True):

            def only_end(values: Tensor, hook: object, tokens: Tensor = tokens) -> Tensor:
                return any_model.at_end(values, tokens)[:, None]  # nothing after this mixes positions

            hooks = [(f"blocks.{last}.hook_resid_mid", only_end)]
            logits[rows] = (
                self._edited.run_with_hooks(stream, start_at_layer=last, fwd_hooks=hooks)[:, 0, :2].cpu().numpy()
            )
        return rules.answers(rules.probability(finite(logits)))

    def _stream(self, split: str, edits: frozenset[tuple[Head, str]], layer: int) -> list[Tensor]:
        """Each batch's residual stream before `layer`."""
        key = split, layer, frozenset(edit for edit in edits if edit[0][0] < layer)
        if key in self._streams:
            streams = self._streams.pop(key)
        elif layer == 0:
            streams = [self._edited(tokens, stop_at_layer=0) for _, tokens in self._batches[split]]
        else:
            below = self._stream(split, edits, layer - 1)
            streams = [self._edited(stream, start_at_layer=layer - 1, stop_at_layer=layer) for stream in below]
        self._streams[key] = streams
        while sum(part.nbytes for kept in self._streams.values() for part in kept) > KEPT_BYTES:
            del self._streams[next(iter(self._streams))]
        return streams


def head_effects(
    model: HookedTransformer, data: Data = None, methods: str | Iterable[str] = METHODS, *, means_from: Data = None
) -> pd.DataFrame:
    """A row a head: the change in ID and OOD accuracy when that head alone is ablated.

    Columns are `id_intact`, `ood_intact`, and `id_change_<method>`, `ood_change_<method>` for each
    method of `ablate`. Given one Dataset rather than Splits, they begin with `data_` instead.

    Means are over the ID test set (that of `data`, if it is Splits) or over `means_from`, never
    silently over the strings being scored. Hooks on the model play no part.
    """
    chosen = checks.some_of("the method", methods, METHODS)
    lesions = Lesions(any_model.transformer_only(model, "head_effects"), named_tests(data), means_from)
    intact = {split: lesions.accuracy(split) for split in lesions.tests}
    return pd.DataFrame(
        {"layer": layer, "head": head}
        | {f"{split}_intact": accuracy for split, accuracy in intact.items()}
        | {
            f"{split}_change_{method}": lesions.accuracy(split, [(layer, head)], method) - accuracy
            for method in chosen
            for split, accuracy in intact.items()
        }
        for layer, head in all_heads(model)
    )
