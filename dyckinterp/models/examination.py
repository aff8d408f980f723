"""Tells a plain twin from a changed one, and from what cannot be read. Whatever takes a model calls `examine`.

- A *plain twin* is nothing but its weights, so the kernel and our graph may run it.
- A *changed twin* has a hook, a tied weight, another module or another setting. Only its own forward pass is right.
  A user's own HookedTransformer is one of these, unless it happens to be built just as a twin is.
- Any other model cannot be read at END on its task's strings, and is refused.

No hook is ever ignored. What runs a model goes through its own forward pass when it is not plain, and what needs its
weights alone, or a copy, refuses it.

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
from dyckinterp.models.padding import by_position, left_as_computed
from dyckinterp.models.structure import (
    Change,
    Structure,
    can_be_copied,
    differences,
    has_hooks,
    structure_of,
    unhooked_copy,
)
from dyckinterp.models.text_input import task_of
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
        if self.has_hooks and not places:
            named.insert(0, "a hook is attached")
        return BadValue(f"{reason}. In this model, {checks.listing(named, 6)}." if named else f"{reason}.")

    def require_no_hooks(self, reason: str) -> None:
        if self.has_hooks:
            raise _refusal_of_hooks(reason)

    def require_firing(self, names: Iterable[str]) -> None:
        """A hook elsewhere would do nothing, or would act in two places, and there would be no error."""
        if lost := [name for name in names if name not in self.firing]:
            raise self.refusal(
                f"this needs the hook point {checks.listing(lost, 3)}, which the forward pass does not go through "
                "exactly once with a value for each position"
            )


def _refusal_of_hooks(reason: str) -> BadValue:
    return BadValue(
        f"{reason}. In this model, a hook is attached. Remove it, as model.reset_hooks(including_permanent=True) does, "
        "and make your edit with di.ablate or in the weights."
    )


def examine(model: Any) -> Examined:
    """Raises ValueError for what cannot be read as a twin is."""
    if not isinstance(model, Model):
        raise BadValue(
            f"expected a model, not {type(model).__name__}. Take one from load(...) or pop[name].model, "
            "pass a HookedTransformer of your own, or use pop.map(function) for a whole population."
        )
    if isinstance(model, HookedTransformer) and (fault := _fault_in(model)):
        raise BadValue(f"this model cannot be read on the task {task_of(model).name!r}: {fault}.")
    found, shape, hooked = structure_of(model), _shape_of(model.cfg, task_of(model)), has_hooks(model)
    if shape is None:
        changes = {"cfg": Change("cfg has a shape that no twin has", found, can_be_copied(found))}
    else:
        is_folded = getattr(model.cfg, "normalization_type", None) == "LNPre"
        changes = differences(found, _fresh_structure(shape, is_folded, next(model.parameters()).dtype))
    if torch.nn.modules.module._global_forward_hooks or torch.nn.modules.module._global_forward_pre_hooks:
        changes["every module"] = Change("every module has one of torch's global hooks")
    _register_new_hook_points(model)
    if not changes:
        return Examined(shape, hooked, frozenset(name for name in model.hook_dict if not is_of_absent_mlp(model, name)))
    bare = unhooked_copy(model) if hooked else model  # the user's hooks must not see our strings
    tokens = _sample_for(bare)
    logits, firing = _watched(bare, tokens)
    examined = Examined(shape, hooked, firing, changes)
    _require_reading_at_end(bare, examined, tokens, logits)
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


def _fault_in(model: HookedTransformer) -> str | None:
    cfg, alphabet = model.cfg, task_of(model).alphabet
    if cfg.attention_dir != "causal":
        return (
            f"its attention is {cfg.attention_dir}, as in a classifier that is read at START. It must be causal, "
            "since its answer is read at END, where this model's would depend on the padding"
        )
    if cfg.n_layers < 1:
        return "it has no layer, so what it gives at END cannot depend on the string's symbols"
    has_logit_per_answer = cfg.d_vocab_out == len(alphabet.answers)
    # An answer that is no symbol needs a token only in order to have a logit.
    tokens = alphabet.tokens[: FIRST_TOKEN + len(alphabet.symbols)] if has_logit_per_answer else alphabet.tokens
    is_task_known = hasattr(model, "task")  # if it is only the default, spare tokens are a sign of another task
    if cfg.d_vocab < len(tokens) or (cfg.d_vocab > len(tokens) and not is_task_known):
        return (
            f"it has {cfg.d_vocab:,} tokens, and the task has these {len(tokens)}: {' '.join(tokens)}. "
            "If it is of another task, pass that task's Splits, Dataset or Pairs, or set `model.task`"
        )
    if not has_logit_per_answer and cfg.d_vocab_out not in (len(tokens), cfg.d_vocab):
        return (
            f"it has {checks.count(cfg.d_vocab_out, 'output')}, so it is not clear which are the answers. It needs "
            f"one for each of the {len(alphabet.answers)} answers, or one for each of its {cfg.d_vocab:,} tokens"
        )
    if cfg.n_ctx < alphabet.max_length + 2:
        return (
            f"it has {cfg.n_ctx} positions, and the longest string needs {alphabet.max_length + 2} with START and END. "
            "If your strings are shorter, give the task a smaller max_length"
        )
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
    rows = sample_of(model)[:2, : getattr(model.cfg, "n_ctx", None)]  # a user's model may have no room for an output
    return torch.tensor(rows, dtype=torch.long, device=next(model.parameters()).device)


@torch.no_grad()
@left_as_computed()
def _watched(model: Model, tokens: torch.Tensor) -> tuple[torch.Tensor, frozenset[str]]:
    """The logits of one forward pass, and the hook points that it went through as a twin's does."""
    if isinstance(model, HookedLSTM):  # it fires its own, and refuses where it cannot
        return model(tokens), frozenset(name for name, each in model.named_modules() if isinstance(each, HookPoint))
    calls = Counter[int]()

    def count(point: HookPoint, given: Any, value: torch.Tensor) -> None:
        # An expert's hook points, for one, see only the tokens that were routed to it.
        if by_position(point.name or "", value).shape[:2] == tokens.shape:
            calls[id(point)] += 1

    with ExitStack() as handles:
        for point in set(model.hook_dict.values()):
            handles.enter_context(point.register_forward_hook(count))
        logits = model(tokens)
    # TransformerLens runs ln1 three times: for the queries, for the keys and for the values.
    return logits, frozenset(
        name for name, point in model.hook_dict.items() if calls[id(point)] in ((1, 3) if ".ln1." in name else (1,))
    )


@torch.no_grad()
@left_as_computed()
def _require_reading_at_end(model: Model, examined: Examined, tokens: torch.Tensor, logits: torch.Tensor) -> None:
    """We batch strings and trim their padding, so what follows END, and the other strings, must not matter."""
    read = int((tokens[0] == END).int().argmax()) + 1
    others = torch.full_like(tokens, FIRST_TOKEN)
    others[0, :read] = tokens[0, :read]
    first = logits[0, :read]
    rounding = max(1e-5, 4 * torch.finfo(first.dtype).eps)

    def gives_the_same(batch: torch.Tensor) -> bool:
        return torch.allclose(model(batch)[0, :read], first, rtol=rounding, atol=rounding, equal_nan=True)

    if gives_the_same(others):
        return
    if not gives_the_same(tokens):
        raise examined.refusal(
            "this model answers differently each time, as dropout makes it do. Call model.eval() first"
        )
    raise examined.refusal(
        "this model's output depends on later tokens, or on the other strings in a batch. "
        "It must be causal, since it is read at END"
    )
