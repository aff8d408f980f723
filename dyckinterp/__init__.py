"""Mechanistic interpretability for populations of small bracket-classifying models.

Names are imported on first use: TransformerLens takes seconds, and reading a table does not need it.
"""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dyckinterp import plot, rules, stats
    from dyckinterp.analysis import analyze
    from dyckinterp.circuits.ablation import ablate
    from dyckinterp.circuits.attribution import attribute
    from dyckinterp.circuits.caching import attention, cache
    from dyckinterp.circuits.heads import head_scores
    from dyckinterp.circuits.lesions import head_effects
    from dyckinterp.circuits.localize import localize
    from dyckinterp.circuits.pairs import Pairs, count_pairs, first_symbol_pairs, nesting_pairs
    from dyckinterp.circuits.patching import patch
    from dyckinterp.circuits.probing import probe
    from dyckinterp.config import TwinConfig
    from dyckinterp.data import Dataset, Splits, make_data
    from dyckinterp.files import write_csv
    from dyckinterp.inference import accuracy, predict, to_tokens
    from dyckinterp.loading import load, load_population
    from dyckinterp.localization import Localization
    from dyckinterp.lstm import HookedLSTM
    from dyckinterp.mapping import MapFailed
    from dyckinterp.mingpt import load_mingpt
    from dyckinterp.population import Population
    from dyckinterp.reading import read_splits, read_strings
    from dyckinterp.report import write_report
    from dyckinterp.store import TwinFileError
    from dyckinterp.twin import Twin

# Importing TransformerLens in a notebook without ipywidgets warns about progress bars that we never show.
warnings.filterwarnings("ignore", "IProgress not found", module="tqdm.auto")

_SUBMODULES = ("plot", "rules", "stats")
_NAMES = {
    "analysis": ["analyze"],
    "circuits.ablation": ["ablate"],
    "circuits.attribution": ["attribute"],
    "circuits.caching": ["attention", "cache"],
    "circuits.heads": ["head_scores"],
    "circuits.lesions": ["head_effects"],
    "circuits.localize": ["localize"],
    "circuits.pairs": ["Pairs", "count_pairs", "first_symbol_pairs", "nesting_pairs"],
    "circuits.patching": ["patch"],
    "circuits.probing": ["probe"],
    "config": ["TwinConfig"],
    "data": ["Dataset", "Splits", "make_data"],
    "files": ["write_csv"],
    "inference": ["accuracy", "predict", "to_tokens"],
    "loading": ["load", "load_population"],
    "localization": ["Localization"],
    "lstm": ["HookedLSTM"],
    "mapping": ["MapFailed"],
    "mingpt": ["load_mingpt"],
    "population": ["Population"],
    "reading": ["read_splits", "read_strings"],
    "report": ["write_report"],
    "store": ["TwinFileError"],
    "twin": ["Twin"],
}
_HOME = {name: module for module, names in _NAMES.items() for name in names}

__all__ = [*_HOME, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"dyckinterp.{name}")
    if name in _HOME:
        return getattr(import_module(f"dyckinterp.{_HOME[name]}"), name)
    raise AttributeError(f"module 'dyckinterp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
