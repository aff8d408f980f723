"""Patches edges with hooks in a transformer's own forward pass, where `in_graph` cannot run it.

A target reads the residual stream, which is the sum of what its sources wrote. So a hook on the target's input patches
an edge by adding the difference between what the source should have written and what it wrote in this run.
That is right only while the stream is such a sum. It is checked on the strings themselves, and refused where it fails.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from dyckinterp.interventions import in_hooks
from dyckinterp.interventions.edits import Edit, Means, Positions, chosen_places
from dyckinterp.interventions.graph import EMBED, LOGITS, Edge, node_of
from dyckinterp.interventions.sites import graph_in
from dyckinterp.models import any_model
from dyckinterp.models.caching import run_with_cache
from dyckinterp.models.examination import Examined, HookedTransformer
from dyckinterp.models.inference import Hook, Tensors, finite
from dyckinterp.models.switches import switched

Stream = Float[Tensor, "batch pos d_model"]
Place = tuple[str, tuple[int, ...]]  # a hook point, and the head within it if it has heads
CHECKED_AT_ONCE = 32  # strings, since the check holds three copies of the stream for each head
_ALL_PLACES: tuple[Any, ...] = (slice(None), slice(None))  # every string and position


@contextmanager
def inputs_apart(model: HookedTransformer) -> Iterator[None]:
    """Meanwhile, each MLP and each head's query, key and value has an input of its own, which a hook can edit.

    Heads that share their keys and values each get a copy of them, so an edge leads to one head alone.
    """
    flags = ["use_split_qkv_input", "use_hook_mlp_in"]
    if model.cfg.n_key_value_heads is not None:
        flags.append("ungroup_grouped_query_attention")
    configs = [getattr(module, "cfg", None) for module in model.modules()]  # a module from another model keeps its own
    with switched([(cfg, flag, True) for cfg in configs if isinstance(cfg, type(model.cfg)) for flag in flags]):
        yield


class Wiring:
    """The hook points at which a model's sources write, and at which its targets read."""

    def __init__(self, model: HookedTransformer, examined: Examined) -> None:
        cfg = model.cfg
        any_model.require_no_post_norm(model, "no edge begins at a single head")
        self.model, self.examined, self.graph = model, examined, graph_in(model)
        self.sources: dict[str, Place] = {EMBED: ("blocks.0.hook_resid_pre", ())}
        self.targets: dict[str, Place] = {}
        for node in self.graph.nodes.values():
            block = f"blocks.{node.layer}"
            if node.head is None:
                self.sources[node.name] = f"{block}.hook_mlp_out", ()
                self.targets[node.name] = f"{block}.hook_mlp_in", ()
                continue
            # Where TransformerLens works out each head's result, a user's hook may edit it.
            self.sources[node.name] = f"{block}.attn.hook_{'result' if cfg.use_attn_result else 'z'}", (node.head,)
            self.targets |= {target: (f"{block}.hook_{target[-1]}_input", (node.head,)) for target in node.targets}
        self.targets[LOGITS] = f"blocks.{cfg.n_layers - 1}.hook_resid_post", ()
        self.source_hooks = list(dict.fromkeys(hook for hook, _ in self.sources.values()))
        self.target_hooks = list(dict.fromkeys(hook for hook, _ in self.targets.values()))
        examined.require_firing([*self.source_hooks, self.targets[LOGITS][0]])
        self._output_weights = {
            hook: any_model.weight_of(model, hook.replace("hook_z", "W_O"))
            for hook in self.source_hooks
            if hook.endswith("hook_z")
        }

    def change(self, source: str, before: Tensor, after: Tensor) -> Stream:
        """How much more a source writes when its hook point holds `after`, than when it holds `before`."""
        hook, head = self.sources[source]
        precise = torch.promote_types(before.dtype, torch.float32)  # 16 bits would lose small changes
        change = after.expand_as(before)[*_ALL_PLACES, *head].to(precise) - before[*_ALL_PLACES, *head]
        return change @ self._output_weights[hook][head].to(change) if hook in self._output_weights else change

    def require_sums(self, base: Tensors, donor: Tensors) -> None:
        """Between two runs, each target's input must differ by just as much as its sources' outputs do."""
        changes = {source: self.change(source, base[hook], donor[hook]) for source, (hook, _) in self.sources.items()}
        total = cache(lambda sources: sum(changes[source] for source in sources))
        rounding = max(1e-4, *(8 * torch.finfo(values.dtype).eps for values in base.values()))
        for target, (hook, head) in self.targets.items():
            if hook not in base:
                raise self.examined.refusal(f"edges need the hook point {hook}, which the forward pass leaves out")
            before, after = (run[hook][*_ALL_PLACES, *head].float() for run in (base, donor))
            unexplained = after - before - total(self.graph.sources_of[target])
            if unexplained.abs().max() > rounding * max(before.abs().max(), after.abs().max()):
                raise self.examined.refusal(
                    f"edges need the residual stream to be the sum of what the embedding, the heads and the MLPs "
                    f"write, and what {node_of(target)} reads is not. Patch over heads or mlps instead"
                )


class EdgeRuns:
    """Runs one batch of strings under edits, of which some are on edges."""

    def __init__(self, wiring: Wiring, tokens: Int[Tensor, "batch pos"], donor: Int[Tensor, "batch pos"]) -> None:
        self.wiring, self.model, self.tokens = wiring, wiring.model, tokens
        self._require_the_same_logits()
        names, parts = wiring.source_hooks + wiring.target_hooks, defaultdict(list)
        with inputs_apart(self.model):
            for strings in zip(tokens.split(CHECKED_AT_ONCE), donor.split(CHECKED_AT_ONCE), strict=True):
                of_base, of_donor = (run_with_cache(self.model, each, names)[1] for each in strings)
                wiring.require_sums(of_base, of_donor)
                for hook in wiring.source_hooks:
                    parts["intact", hook].append(of_base[hook])
                    parts["donor", hook].append(of_donor[hook])
        self._outputs = {key: torch.cat(values) for key, values in parts.items()}  # by replacement and hook point

    def _require_the_same_logits(self) -> None:
        """A user's hook or module may have been written for the shapes that `inputs_apart` changes."""
        own = any_model.answer_logits(self.model, self.tokens)
        finite(any_model.to_numpy(own))
        refusal = self.wiring.examined.refusal(
            "edges need each head to have its own input, as under cfg.use_split_qkv_input, and that changes what this "
            "model computes. Patch over heads or mlps instead"
        )
        try:
            with inputs_apart(self.model):
                apart = any_model.answer_logits(self.model, self.tokens)
        except (RuntimeError, IndexError, ValueError) as error:
            raise refusal from error
        rounding = max(1e-3, 16 * torch.finfo(own.dtype).eps)
        if not (apart - own).abs().max() <= rounding * (1 + own.abs().max()):
            raise refusal

    def logits(self, edits: Sequence[Edit], donor: Tensors, means: Means) -> Float[Tensor, "batch answer"]:
        """As `in_hooks.logits`, which makes the edits that are not on edges."""
        others = [edit for edit in edits if not isinstance(edit.site, Edge)]
        with inputs_apart(self.model):
            return in_hooks.logits(self.model, self.tokens, others, donor, means, self._hooks(edits, means))

    def _hooks(self, edits: Sequence[Edit], means: Means) -> list[Hook]:
        written: Tensors = {}  # at each source's hook point, in this run

        def keep(value: Tensor, hook: Any, name: str) -> Tensor:
            written[name] = value
            return value

        @cache
        def change(source: str, replacement: str, positions: Positions) -> Stream:
            name, _ = self.wiring.sources[source]
            if replacement == "mean":
                wanted = means[name]
            else:
                wanted = written[name].new_zeros(()) if replacement == "zero" else self._outputs[replacement, name]
            found = self.wiring.change(source, written[name], wanted)
            return found if positions is None else found * chosen_places(self.tokens, positions)[:, :, None]

        def patch(value: Tensor, hook: Any, by_head: dict[tuple[int, ...], list[Any]]) -> Tensor:
            changed = value.clone()
            for head, terms in by_head.items():
                changed[*_ALL_PLACES, *head] += sum(change(*term) for term in terms)
            return changed

        terms: dict[str, dict[tuple[int, ...], list[Any]]] = defaultdict(lambda: defaultdict(list))
        for edit in edits:
            if isinstance(edit.site, Edge):
                name, head = self.wiring.targets[edit.site.target]
                terms[name][head].append((edit.site.source, edit.replacement, edit.positions))
        keeping: list[Hook] = [(name, partial(keep, name=name)) for name in self.wiring.source_hooks]
        return keeping + [(name, partial(patch, by_head=by_head)) for name, by_head in terms.items()]
