"""Trains populations of twins: `python -m train.sweep`, or `train.run_sweep` from Python."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from train.run import SweepFailed, regrow, run_sweep

__all__ = ["SweepFailed", "regrow", "run_sweep"]


def __getattr__(name: str) -> Any:
    # Late, so that a worker imports only what it needs.
    if name in __all__:
        return getattr(import_module("train.run"), name)
    raise AttributeError(f"module 'train' has no attribute {name!r}")
