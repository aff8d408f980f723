"""Which twins of a table have finished training, and which of those have converged."""

import numpy as np
import pandas as pd

from dyckinterp.errors import BadValue
from dyckinterp.language.labels import CONVERGED_ACCURACY, UNCONVERGED


def finished(table: pd.DataFrame) -> pd.Series:
    return table.get("finished", pd.Series(True, table.index)).fillna(True).astype(bool)


def converged(table: pd.DataFrame) -> pd.Series:
    """The finished twins that are right in distribution. Only their OOD accuracy means anything."""
    keep = finished(table)
    if "converged" in table:
        if not table["converged"].astype(object).isin([True, False]).all():
            raise BadValue("the column `converged` must hold True or False for each twin, with none missing.")
        return keep & table["converged"].astype(bool)
    if "id_acc" in table:
        keep &= table["id_acc"] >= thresholds(table)
    if "rule" in table and not {"id_acc", "converged_at"} <= set(table):  # else its label may go by another threshold
        keep &= table["rule"] != UNCONVERGED
    return keep


def thresholds(table: pd.DataFrame) -> pd.Series:
    return table.get("converged_at", pd.Series(np.nan, table.index)).fillna(CONVERGED_ACCURACY)


def converged_at(table: pd.DataFrame) -> float:
    """The ID accuracy that counts as converged. If the rows differ in it, this is the lowest."""
    return float(thresholds(table).min()) if len(table) else CONVERGED_ACCURACY
