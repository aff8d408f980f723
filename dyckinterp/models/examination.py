"""Tells a plain twin from a changed one, and from what is no twin. Every function that takes a model calls `examine`.

- A *plain twin* is nothing but its weights, so the kernel and our graph may run it.
- A *changed twin* has a hook, a tied weight, another module or another setting. Only its own forward pass is right.
- *No twin* cannot be read as a twin is, and is refused.

No hook is ever ignored. What runs a model goes through its own forward pass when it is not plain, and what needs its
weights alone, a copy or its edges refuses it.

To tell the last two apart, it is run a few times on two strings, without its hooks. A changed twin cannot be copied if
a module's `forward` is replaced by a function, and loses a hook point that its pass does not go through exactly once.

A new architecture needs `transformer.network_of` to read it from a model's `cfg`.
All else is compared with a freshly built twin.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import torch
from transformer_lens import HookedTransformer
from transformer_lens.hook_points import HookPoint

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.task import Task
from dyckinterp.language.tokens import END, FIRST_TOKEN, Tokens
from dyckinterp.models import lstm, transformer
from dyckinterp.models.lstm import HookedLSTM
from dyckinterp.models.padding import left_as_computed
from dyckinterp.models.structure import Change, Structure, differences, has_hooks, structure_of, unhooked_copy
from dyckinterp.models.text_input import places_among, task_of
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import initial_weights

Model = HookedTransformer | HookedLSTM
AnyModel = TypeVar("AnyModel", HookedTransformer, HookedLSTM)  # for a function that returns the kind that it takes
_SAMPLE_LENGTHS = np.array([0.3, 0.05, 0.1, 1, 0.15, 0.3, 0.5, 0.7])  # as shares of the longest


@dataclass(frozen=True)
class Examined:
    shape: TwinConfig | None  # of the twin that the model is compared with, if a twin can have its shape
    has_hooks: bool
    firing: frozenset[str]  # the hook points that its forward pass goes through exactly once, unless a flag is off
    changes: dict[str, Change] = field(default_factory=dict)  # apart from hooks, by module or attribute

    @property
    def plain(self) -> TwinConfig | None:
        """A plain twin's shape, and None for a changed twin."""
        return None if self.has_hooks or self.changes else self.shape

    def refusal(self, reason: str, places: Iterable[str] = ()) -> BadValue:
        """An error that names the changes at `places`, or else all of them."""
        named = [self.changes[place].words for place in list(places) or self.changes]
        if not named and self.has_hooks:
            return _refusal_of_hooks(reason)
        return BadValue(f"{reason}. In this model, {checks.listing(named, 6)}." if named else f"{reason}.")

    def require_no_hooks(self, reason: str) -> None:
        if self.has_hooks:
            raise _refusal_of_hooks(reason)

    def require_firing(self, names: Iterable[str]) -> None:
        """A hook elsewhere would do nothing, or would act in two places, and there would be no error."""
        if lost := [name for name in names if name not in self.firing]:
            raise self.refusal(
                f"this needs the hook point {checks.listing(lost, 3)}, which the forward pass no longer goes through "
                "exactly once"
            )


def _refusal_of_hooks(reason: str) -> BadValue:
    return BadValue(
        f"{reason}. In this model, a hook is attached. Remove it, as model.reset_hooks(including_permanent=True) does, "
        "and make your edit with di.ablate or in the weights."
    )


def examine(model: Any) -> Examined:
    """Raises ValueError for what is no twin."""
    if not isinstance(model, Model):
        raise BadValue(
            f"expected a model, not {type(model).__name__}. Take one from load(...) or pop[name].model, "
            "or use pop.map(function) for a whole population."
        )
    if isinstance(model, HookedTransformer) and (fault := _fault_in(model.cfg, task_of(model))):
        raise BadValue(f"this model is no twin: {fault}.")
    found, shape, hooked = structure_of(model), _shape_of(model.cfg, task_of(model)), has_hooks(model)
    if shape is None:
        changes = {"cfg": Change("cfg has a shape that no twin has", found)}
    else:
        is_folded = getattr(model.cfg, "normalization_type", None) == "LNPre"
        changes = differences(found, _fresh_structure(shape, is_folded, next(model.parameters()).dtype))
    if torch.nn.modules.module._global_forward_hooks or torch.nn.modules.module._global_forward_pre_hooks:
        changes["every module"] = Change("every module has one of torch's global hooks")
    _register_new_hook_points(model)
    if not changes:
        return Examined(shape, hooked, frozenset(name for name in model.hook_dict if not is_of_absent_mlp(model, name)))
    bare = unhooked_copy(model) if hooked else model  # the user's hooks must not see our strings
    examined = Examined(shape, hooked, _firing(bare), changes)
    _require_reading_at_end(bare, examined)
    return examined


def is_of_absent_mlp(model: Model, name: str) -> bool:
    """TransformerLens lists these hook points in an attention-only model too."""
    return getattr(model.cfg, "attn_only", False) and name.endswith(("hook_mlp_in", "hook_mlp_out"))


def _shape_of(cfg: Any, task: Task) -> TwinConfig | None:
    try:
        return cfg.network if isinstance(cfg, TwinConfig) else transformer.network_of(cfg, task)
    except ValueError:
        return None


@lru_cache(maxsize=32)
def _fresh_structure(shape: TwinConfig, folded: bool, dtype: torch.dtype) -> Structure:
    """In the model's own precision, to which its tables of rotary positions are rounded too."""
    weights = initial_weights(shape)
    fresh = lstm.build(shape, weights) if shape.hidden else transformer.build(shape, weights, "cpu", folded)
    return structure_of(torch.nn.Module.to(fresh, dtype))


def _fault_in(cfg: Any, task: Task) -> str | None:
    tokens, context = task.alphabet.tokens, task.alphabet.context
    if cfg.attention_dir != "causal":
        return (
            f"its attention is {cfg.attention_dir}, as in a classifier that is read at START. A twin's attention is "
            "causal, and its answer is read at END, where this model's would depend on the padding"
        )
    if cfg.d_vocab != len(tokens):
        return (
            f"it has {cfg.d_vocab:,} tokens, and a twin has these {len(tokens)}: {' '.join(tokens)}. "
            "If it is of another task, set `model.task`"
        )
    if cfg.d_vocab_out <= max(places_among(cfg.d_vocab_out, task.alphabet)):
        outputs = "one output" if cfg.d_vocab_out == 1 else f"{cfg.d_vocab_out} outputs"
        return f"it has {outputs}, and a twin has one for each token, or for each of its {len(task.answers)} answers"
    if cfg.n_ctx < context:
        return f"it has {cfg.n_ctx} positions, and a twin has {context}"
    return None


def _register_new_hook_points(model: Model) -> None:
    """After a module is swapped for one like it, TransformerLens still lists the old module's hook points."""
    for name, module in model.named_modules():
        if isinstance(module, HookPoint) and model.hook_dict.get(name, module) is not module:
            model.hook_dict[name] = model.mod_dict[name] = module
            module.name = name


def sample_of(model: Model) -> Tokens:
    """A changed twin is tried on these strings, wherever its structure alone cannot say what it does."""
    alphabet = task_of(model).alphabet
    symbols = np.random.RandomState(0).randint(len(alphabet.symbols), size=(len(_SAMPLE_LENGTHS), alphabet.max_length))
    return alphabet.from_symbols(symbols, (_SAMPLE_LENGTHS * alphabet.max_length).astype(int))


def _sample_for(model: Model) -> torch.Tensor:
    return torch.tensor(sample_of(model)[:2], dtype=torch.long, device=next(model.parameters()).device)


@torch.no_grad()
@left_as_computed()
def _firing(model: Model) -> frozenset[str]:
    if isinstance(model, HookedLSTM):  # it fires its own, and refuses where it cannot
        return frozenset(name for name, module in model.named_modules() if isinstance(module, HookPoint))
    calls = Counter[int]()
    with ExitStack() as handles:
        for point in set(model.hook_dict.values()):
            handles.enter_context(point.register_forward_hook(lambda point, *_: calls.update([id(point)])))
        model(_sample_for(model))
    return frozenset(name for name, point in model.hook_dict.items() if calls[id(point)] == 1)


@torch.no_grad()
@left_as_computed()
def _require_reading_at_end(model: Model, examined: Examined) -> None:
    """We batch strings and trim their padding, so what follows END, and the other strings, must not matter."""
    tokens = _sample_for(model)
    read = int((tokens[0] == END).int().argmax()) + 1
    others = torch.full_like(tokens, FIRST_TOKEN)
    others[0, :read] = tokens[0, :read]
    first = model(tokens)[0, :read]

    def gives_the_same(batch: torch.Tensor) -> bool:
        return torch.allclose(model(batch)[0, :read], first, rtol=1e-5, atol=1e-5, equal_nan=True)

    if gives_the_same(others):
        return
    if not gives_the_same(tokens):
        raise examined.refusal(
            "this model answers differently each time, as dropout makes it do. Call model.eval() first"
        )
    raise examined.refusal(
        "this model is no twin: its output depends on later tokens, or on the other strings in a batch. "
        "A twin is causal, and is read at END"
    )
