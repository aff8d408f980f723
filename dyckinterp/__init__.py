"""Mechanistic interpretability for populations of small bracket-classifying models.

The public names are listed in `__init__.pyi`. Each is imported on first use, since TransformerLens takes seconds to
import and reading a table does not need it.
"""

import sys
import warnings
from types import ModuleType

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


class _Package(ModuleType):
    """Python calls `__getattr__` only for a name that it cannot find, and nnsight gives every object a `save`."""

    def __getattribute__(self, name: str) -> object:
        return __getattr__(name) if name in __all__ and name not in globals() else super().__getattribute__(name)


sys.modules[__name__].__class__ = _Package

# Importing TransformerLens in a notebook without ipywidgets warns about progress bars that we never show.
warnings.filterwarnings("ignore", "IProgress not found", module="tqdm.auto")
