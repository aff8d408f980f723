"""The commands that train twins, above all `python -m train.sweep`. The library behind them is `dyckinterp`."""

from typing import TYPE_CHECKING, Any

import dyckinterp

if TYPE_CHECKING:
    from dyckinterp import SweepFailed, regrow, run_sweep

__all__ = ["SweepFailed", "regrow", "run_sweep"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(dyckinterp, name)
    raise AttributeError(f"module 'train' has no attribute {name!r}")
