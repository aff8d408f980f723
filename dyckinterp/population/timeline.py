"""Makes a timeline of rows by twin and point, by adding what statistics need to know of each twin."""

import pandas as pd

from dyckinterp.language.labels import CONVERGED_ACCURACY, UNCONVERGED
from dyckinterp.twins.config import FACTORS

TWIN_COLUMNS = (*FACTORS, "start_sha256", "task", "rules", "converged_at", "converged", "final_rule")


def with_twin_columns(rows: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """`converged` and `final_rule` describe the twin at its end. A column that the rows have already is kept."""
    if rows.empty:
        return rows
    is_right = table["id_acc"] >= table.get("converged_at", CONVERGED_ACCURACY)
    converged = table["finished"] & is_right & (table["rule"] != UNCONVERGED)
    table = table.assign(converged=converged, final_rule=table["rule"]).set_index("name")
    added = [column for column in TWIN_COLUMNS if column in table and column not in rows]
    return rows.join(table[added], on="name")
