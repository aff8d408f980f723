"""Names the groups of a tidy table, for a figure's panels and rows."""

from typing import Any

import pandas as pd

from dyckinterp import checks
from dyckinterp.plot.style import text
from dyckinterp.stats import frames
from dyckinterp.twins.config import BEYOND_THE_PAPER, FACTORS, START_DIGITS

# As in a twin's name, a default can go unsaid unless the paper varied that factor. Both objectives are named.
_UNSAID = {name: FACTORS[name].in_table(FACTORS[name].default) for name in BEYOND_THE_PAPER if name != "objective"}


def layers_of(table: pd.DataFrame) -> list[str]:
    """The column that has the panels unless others are asked for. A table from elsewhere has none."""
    return ["n_layers"] if "n_layers" in table and not frames.is_from_elsewhere(table) else []


def varied_factors(table: pd.DataFrame) -> list[str]:
    return frames.varying_within_arch(table, frames.factors_of(table))


def settings_of(table: pd.DataFrame, columns: list[str], brief: bool = False) -> pd.Series:
    """Each row's values in these columns, in words, as ordered categories. If `brief`, defaults go unsaid."""
    is_ours, groups = not frames.is_from_elsewhere(table), []
    plain = "defaults" if set(columns) - {"arch"} else "Transformer" if frames.varying(table, columns) else ""
    for keys, rows in frames.groups_of(table, columns):
        said = {key: level for key, level in keys.items() if not (is_ours and _goes_unsaid(key, level, brief))}
        words = ", ".join(
            "LSTM" if is_ours and key == "arch" else setting_in_words(key, level, is_ours)
            for key, level in said.items()
        )
        order = (keys.get("arch") == "lstm", keys.get("n_layers") if brief and is_ours else 0, brief and len(said))
        groups.append((order, text(words or plain), rows.index))
    groups.sort(key=lambda group: group[0])
    labels = pd.concat([pd.Series(label, index, object) for _, label, index in groups])
    return labels[table.index].astype(pd.CategoricalDtype(labels.unique(), ordered=True))


def panels_of(table: pd.DataFrame, columns: list[str]) -> dict[str, pd.DataFrame]:
    """The rows of each panel, in order, under its heading. LSTMs never share a panel with transformers."""
    if "arch" in table and not frames.is_from_elsewhere(table):
        columns = list(dict.fromkeys(["arch", *columns]))
    return dict(list(table.groupby(settings_of(table, frames.apart_by_arch(table, columns)), observed=True)))


def _goes_unsaid(column: str, level: Any, brief: bool) -> bool:
    if pd.isna(level):
        return column in FACTORS  # as the heads of an LSTM
    return (column, level) == ("arch", "transformer") or (brief and level == _UNSAID.get(column))


def level_in_words(column: str, level: Any, is_ours: bool) -> str:
    return level[:START_DIGITS] if is_ours and column == "start_sha256" else frames.level_in_words(column, level)


def setting_in_words(column: str, level: Any, is_ours: bool) -> str:
    """As figures and reports name it. This is plain text, which is not yet escaped."""
    if pd.isna(level):
        return f"no value of {column}"
    words = level_in_words(column, level, is_ours)
    if is_ours and column in ("n_layers", "n_heads"):
        return checks.count(int(level), {"n_layers": "layer", "n_heads": "head"}[column])
    return f"weight decay {words}" if is_ours and column == "weight_decay" else f"{column}={words}"
