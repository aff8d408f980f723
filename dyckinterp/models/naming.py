"""What a model is, in words, so that no result passes an edited model off as the twin that it came from."""

import hashlib
import re
from dataclasses import replace
from typing import Any

import torch

from dyckinterp import checks
from dyckinterp.models.examination import examine
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.origin import Origin
from dyckinterp.twins.twin_file import Recipe

BY_HAND = "a model that was built by hand"
UNKNOWN_DATA = Recipe("unknown", "")
_NOT_ITS_OWN_NAME = re.compile(r"\bL\d+-H\d+-wd|^custom$")  # a twin's, or TransformerLens's default


def give(model: Any, origin: Origin) -> Any:
    model.origin = replace(origin, fingerprint=_fingerprint(model))
    if not isinstance(model.cfg, TwinConfig):
        model.cfg.model_name = origin.name
    return model


def named(model: Any, name: str, **changes: Any) -> Any:
    """The same model, under a name for what it now is."""
    return give(model, replace(origin_of(model), name=name, changes=tuple(examine(model).changes), **changes))


def origin_of(model: Any) -> Origin:
    """A model that was built by hand has none, and gets one that holds only its name."""
    if hasattr(model, "origin"):
        return model.origin
    cfg = model.cfg
    if isinstance(cfg, TwinConfig):
        return Origin(cfg.network, BY_HAND, None, UNKNOWN_DATA)
    # Its cfg may be taken from a twin, name and all.
    return Origin(None, BY_HAND if _NOT_ITS_OWN_NAME.search(cfg.model_name) else cfg.model_name, None, UNKNOWN_DATA)


def name_of(model: Any) -> str:
    examined, origin = examine(model), origin_of(model)
    name = origin.name
    if origin.fingerprint:  # a model that was built by hand has no twin's name to lose
        name = getattr(model.cfg, "model_name", name)
        if changed := [place for place in examined.changes if place not in origin.changes]:
            name += f" with {checks.listing(changed, 3)} changed"
        elif origin.fingerprint != _fingerprint(model):
            name += " with its weights changed"
    return f"{name} with hooks attached" if examined.has_hooks else name


def _fingerprint(model: torch.nn.Module) -> str:
    digest = hashlib.blake2b()
    for parameter in model.parameters():
        if not parameter.is_meta:  # such a tensor has a shape and no values
            digest.update(parameter.detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()
