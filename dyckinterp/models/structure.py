"""All that a forward pass depends on but the values of the weights: comparing it, and copying it without hooks."""

import copy
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial
from numbers import Number
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from transformer_lens import HookedRootModule
from transformer_lens.hook_points import HookPoint

from dyckinterp.models import lens_methods
from dyckinterp.twins.config import TwinConfig

Structure = dict[str, dict[str, Any]]  # by module and attribute. The model itself is ""
_CLASS = ""  # the attribute under which a module's class is listed

# Settings and bookkeeping that do not change what a model computes from its weights.
_HARMLESS_IN_CFG = {"model_name", "device", "dtype", "init_weights", "default_prepend_bos", "tokenizer_prepends_bos"}
_HARMLESS_IN_CFG |= {"use_attn_result", "use_split_qkv_input", "use_attn_in", "use_hook_mlp_in"}
_HARMLESS_IN_CFG |= {"n_params", "seed", "init_mode", "initializer_range"}
_HARMLESS = {*vars(nn.Module()), "name", "cfg", "origin", "dataset", "tokenizer", "task"}
_HARMLESS |= {"is_caching", "context_level", "mod_dict", "hook_dict", "fwd_hooks", "bwd_hooks", "ctx", "backward_scale"}
_HARMLESS |= {"normalization_type"}  # a block reads this once, to build its LayerNorms, and folding leaves it stale


@dataclass(frozen=True)
class Change:
    """One way in which a model is not built as a twin is. Equal changes have equal effects."""

    words: str  # such as "blocks.0.attn.attn_scale is changed"
    value: Any = None
    can_be_copied: bool = True


@dataclass(frozen=True)
class _Tied:
    to: str


@dataclass(frozen=True)
class _Method:
    """A function that is set on a module in place of one of its methods."""

    function: Any


def weight_hooks(module: nn.Module) -> OrderedDict[int, Any]:
    """The hooks by which torch prunes or normalises a weight. They are part of the module, unlike a user's hooks."""
    kinds = (BasePruningMethod, SpectralNorm, WeightNorm)
    return OrderedDict((key, hook) for key, hook in module._forward_pre_hooks.items() if isinstance(hook, kinds))


def structure_of(model: nn.Module) -> Structure:
    cfg = _settings(model.cfg)
    found: Structure = {"cfg": cfg}
    first_name: dict[int, str] = {}  # of each module and weight, by its id
    for name, module in model.named_modules(remove_duplicate=False):
        first, attributes = first_name.setdefault(id(module), name), vars(module)
        entry = found[name] = {_CLASS: type(module) if first == name else _Tied(first)}
        for key in attributes.keys() - _HARMLESS:
            entry[key] = _attribute(module, key, attributes[key])
        for key, weight in module._parameters.items():
            if weight is not None:
                first = first_name.setdefault(id(weight), f"{name}.{key}")
                entry[key] = weight.shape if first == f"{name}.{key}" else _Tied(first)
        for key, buffer in module._buffers.items():
            entry[key] = None if buffer is None else (buffer.shape, _comparable(buffer))
        if attributes.get("cfg", model.cfg) is not model.cfg and type(module.cfg) is type(model.cfg):
            entry |= {f"cfg.{key}": value for key, value in _settings(module.cfg).items() if value != cfg.get(key)}
    return found


def _settings(cfg: Any) -> dict[str, Any]:
    if isinstance(cfg, TwinConfig):  # an LSTM's, which is frozen
        return {}
    return {key: value for key, value in vars(cfg).items() if key not in _HARMLESS_IN_CFG}


def _attribute(module: nn.Module, key: str, value: Any) -> Any:
    if isinstance(value, partial) and value.func in lens_methods.METHODS:
        return None  # every twin has it, and a model that was built by hand computes the same without
    if callable(value) and hasattr(type(module), key):
        return _Method(value)
    if isinstance(value, Tensor) and weight_hooks(module):
        return "computed from other weights"
    return _comparable(value)


def _comparable(value: Any) -> Any:
    if value is None or isinstance(value, str | Number) or callable(value):
        return value
    if isinstance(value, Tensor):
        return None if value.is_meta else value.detach().to("cpu", torch.float32).numpy().tobytes()
    return type(value)


def differences(found: Structure, fresh: Structure) -> dict[str, Change]:
    """By the module or attribute that has changed. What lies within a replaced module is part of that one change."""
    changes: dict[str, Change] = {}
    if found == fresh:
        return changes
    for name in dict.fromkeys([*found, *fresh]):
        ours, theirs = found.get(name, {}), fresh.get(name, {})
        if any(is_within(name, place) for place in changes):
            continue
        if name and ours.get(_CLASS) != theirs.get(_CLASS):
            within = {each: entry for each, entry in found.items() if is_within(each, name)}
            changes[name] = Change(f"{name} {_what_module(ours.get(_CLASS))}", within, can_be_copied(within))
            continue
        for key in sorted(ours.keys() | theirs.keys()):
            value, place = ours.get(key), f"{name}.{key}".strip(".") or "the model's class"
            # A module never reads an attribute that its class does not know of, such as a user's note.
            # A new weight or buffer, which is listed as a tuple, is part of the model all the same.
            is_read = key in theirs or key.startswith("cfg.") or isinstance(value, _Method | _Tied | tuple)
            if is_read and value != theirs.get(key):
                words = f"is {value}" if name == "cfg" else _what_attribute(value)
                changes[place] = Change(f"{place} {words}", value, not isinstance(value, _Method))
    return changes


def can_be_copied(part: Structure) -> bool:
    return not any(isinstance(value, _Method) for entry in part.values() for value in entry.values())


def is_within(place: str, module: str) -> bool:
    return place == module or place.startswith(f"{module}.")


def _what_module(kind: Any) -> str:
    if isinstance(kind, _Tied):
        return f"is the same module as {kind.to}"
    return "is removed" if kind is None else f"is a module of class {kind.__name__}"


def _what_attribute(value: Any) -> str:
    if isinstance(value, _Tied):
        return f"is tied to {value.to}"
    return "is replaced by a function" if isinstance(value, _Method) else "is changed"


def has_hooks(model: nn.Module) -> bool:
    """Whether a hook of the user's, attached through TransformerLens or torch, would run in a forward pass."""
    return any(
        module._forward_hooks or (module._forward_pre_hooks and module._forward_pre_hooks != weight_hooks(module))
        for module in model.modules()
    )


def unhooked_copy(model: HookedRootModule) -> Any:
    """The hooks are never copied, since one may hold anything, such as a whole cache."""
    stand_ins: dict[int, Any] = {}  # what `deepcopy` takes in place of an object, by that object's id
    for shared in (getattr(model, "origin", None), getattr(model, "task", None)):  # frozen, and may hold much data
        stand_ins[id(shared)] = shared
    for module in model.modules():
        holders: list[Any] = [module._forward_hooks, module._backward_hooks, module._backward_pre_hooks]
        if isinstance(module, HookPoint):
            holders += [module.fwd_hooks, module.bwd_hooks, module.ctx]
        stand_ins |= {id(holder): type(holder)() for holder in holders}
        stand_ins[id(module._forward_pre_hooks)] = weight_hooks(module)
        for value in vars(module).values():
            if isinstance(value, Tensor) and not value.is_leaf:  # as a pruned weight is. torch will not copy those
                stand_ins[id(value)] = value.detach().clone()
    result = copy.deepcopy(model, stand_ins)
    result.is_caching, result.context_level = False, 0
    for module in result.modules():
        if isinstance(module, nn.LSTM):
            module.flatten_parameters()  # cuDNN wants them side by side in memory
    return result
