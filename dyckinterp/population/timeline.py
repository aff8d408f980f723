"""Makes a timeline of rows by twin and point, by adding what statistics need to know of each twin."""

import pandas as pd

from dyckinterp.population.converging import converged
from dyckinterp.twins.config import FACTORS

AT_THE_END = ("converged", "final_rule")  # they describe the twin at the end of its training, in each of its rows
TWIN_COLUMNS = (*FACTORS, "start_sha256", "task", "rules", *AT_THE_END)


def with_twin_columns(rows: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """A column that the rows have already is kept."""
    if rows.empty:
        return rows
    table = table.assign(converged=converged(table), final_rule=table["rule"]).set_index("name")
    added = [column for column in TWIN_COLUMNS if column in table and column not in rows]
    return rows.join(table[added], on="name")
