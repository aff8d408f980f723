"""Runs a user's Python file, such as the one that `--task mine.py` names."""

import runpy
import sys
from pathlib import Path
from typing import Any

from dyckinterp.errors import BadValue, Explained


def names_in(path: Path) -> dict[str, Any]:
    """What the file defines. Like a script, it may import its neighbours."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path} to take the task from.")
    sys.path.insert(0, folder := str(path.absolute().parent))
    imported = set(sys.modules)
    try:
        return runpy.run_path(str(path))
    except Explained:
        raise
    except Exception as error:
        raise BadValue(f"{path} does not run ({type(error).__name__}: {error}). Try `python {path}`.") from error
    finally:
        sys.path.remove(folder)
        _forget_neighbours(sys.modules.keys() - imported, Path(folder))


def _forget_neighbours(modules: set[str], folder: Path) -> None:
    """They are read afresh the next time, since they may have been edited, or be another task's of the same name."""
    for name in modules:
        top = folder / name.partition(".")[0]
        file = Path(getattr(sys.modules[name], "__file__", None) or "")
        if file == top.with_suffix(".py") or file.is_relative_to(top):
            del sys.modules[name]
