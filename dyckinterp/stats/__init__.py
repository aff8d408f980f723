"""Statistics over twins, on a Population or a DataFrame shaped like its table or history.

Every function returns a DataFrame. Where a number cannot be had, its `note` column says why, and
`n_left_out` counts the twins that played no part. docs/statistics.md gives their limits.
"""

from importlib import import_module
from typing import Any

from dyckinterp.stats.analyses import circuits
from dyckinterp.stats.comparison import compare
from dyckinterp.stats.dynamics import convergence
from dyckinterp.stats.embedding import agreement, embed
from dyckinterp.stats.forks import fate
from dyckinterp.stats.pairing import mix_effects
from dyckinterp.stats.shares import means, rule_shares, share
from dyckinterp.stats.timelines import formation, onset
from dyckinterp.stats.variance import variance_components

__all__ = [
    "agreement",
    "circuits",
    "compare",
    "convergence",
    "embed",
    "fate",
    "formation",
    "means",
    "mix_effects",
    "onset",
    "rule_shares",
    "share",
    "variance_components",
]

# These are built on this package, in modules of `dyckinterp.paper`, and are imported on first use.
_OF_THE_PAPER = {
    "head_types": "head_types",
    "predict_rule": "head_types",
    "predict_unseen": "predictors",
    "published_cells": "replication",
    "replication": "replication",
}
__all__ += list(_OF_THE_PAPER)


def __getattr__(name: str) -> Any:
    if name not in _OF_THE_PAPER:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"dyckinterp.paper.{_OF_THE_PAPER[name]}"), name)


def __dir__() -> list[str]:
    return __all__
