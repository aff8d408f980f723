"""Checks the results that the notebooks' text claims. Each notebook has a module, named like it without its number.

A module's `check(nb, shown)` runs in the notebook's kernel, after the last cell. `nb` has the notebook's variables as
attributes, and `shown` has each cell's result, or else what it printed, by the cell's id. Every assert's message is
the passage of the text that it checks, and `test_notebooks.py` fails if the text no longer has that passage.
"""

import importlib
from types import SimpleNamespace

import dyckinterp as di


def module_of(notebook):
    return notebook.partition("-")[2].replace("-", "_")


def check(notebook, variables, shown):
    importlib.import_module(f"{__name__}.{module_of(notebook)}").check(SimpleNamespace(**variables), shown)


def from_end(model, string, layer, head):
    """END's attention, with a row for each key."""
    return di.attention(model, string).query(f"query_token == 'END' and layer == {layer} and head == {head}")


def edges_of(circuit):
    return set(zip(circuit.edges["source"], circuit.edges["target"], strict=True))
