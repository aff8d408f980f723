"""What a model is, in words, so that no result passes an edited model off as the twin that it came from."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import torch

from dyckinterp.twins.config import TwinConfig


@dataclass(frozen=True)
class Identity:
    """A model keeps this as `model.identity`."""

    config: TwinConfig  # of the twin that it is, or was made from
    name: str
    init: str | None  # what its first weights were. Heads correspond only between models that share it
    fingerprint: str = ""  # of its weights when it got that name


def of_twin(config: TwinConfig, at: int | None = None) -> Identity:
    name = config.name if at is None else f"{config.name} at {int(at):,} examples"
    return Identity(config, name, f"seed {config.init_seed}")


def give(model: Any, identity: Identity) -> Any:
    model.identity = replace(identity, fingerprint=_fingerprint(model))
    if not isinstance(model.cfg, TwinConfig):
        model.cfg.model_name = identity.name
    return model


def named(model: Any, name: str, **changes: Any) -> Any:
    """The same model, under a name for what it now is."""
    return give(model, replace(identity_of(model), name=name, **changes))


def identity_of(model: Any) -> Identity:
    if found := getattr(model, "identity", None):
        return found
    # It was pickled by an earlier release, or built by hand.
    cfg = model.cfg
    if isinstance(cfg, TwinConfig):
        return of_twin(cfg)
    return Identity(TwinConfig(n_layers=cfg.n_layers, n_heads=cfg.n_heads, d_model=cfg.d_model), cfg.model_name, None)


def name_of(model: Any) -> str:
    identity = identity_of(model)
    name = identity.name if isinstance(model.cfg, TwinConfig) else model.cfg.model_name
    return name if identity.fingerprint in ("", _fingerprint(model)) else f"{name} with its weights changed"


def _fingerprint(model: torch.nn.Module) -> str:
    digest = hashlib.blake2b()
    for parameter in model.parameters():
        if not parameter.is_meta:  # such a tensor has a shape and no values
            digest.update(parameter.detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()
