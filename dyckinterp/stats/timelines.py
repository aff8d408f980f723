"""Values over training: when each twin passed a threshold, and when its circuits formed."""

from typing import Any

import numpy as np
import pandas as pd

from dyckinterp import checks
from dyckinterp.errors import BadValue, NotFound
from dyckinterp.population import stored
from dyckinterp.population.population import Population
from dyckinterp.population.timeline import TWIN_COLUMNS, with_twin_columns
from dyckinterp.stats.frames import ABOUT_THE_TABLE, Twins, factors_of, numbers, rows_of

KEYS = ["name", "examples"]
CARRIED_GAP = 0.5  # the least part of the gap that heads must carry to count as a FIRST-SYMBOL circuit
TITLES = {
    "id_acc": "ID accuracy",
    "ood_acc": "OOD accuracy",
    "head_effect": "ID accuracy that rests on one head",
    "counting_circuit": "has a counting circuit",
    "first_symbol_circuit": "has a FIRST-SYMBOL circuit",
    "gap": "FIRST-SYMBOL gap",
    "first_attention": "attention to a leading ), in multiples of uniform",
}


def timeline_of(twins: Twins, *values: str) -> pd.DataFrame:
    """A row a twin and point, in order. A Population stands for its history.

    The values become floats, unless they are True and False, whose mean `stats.means` knows to lie from 0 to 1.
    """
    timeline = with_twin_columns(twins.history, twins.table) if isinstance(twins, Population) else twins
    if isinstance(timeline, pd.DataFrame):
        timeline = timeline.reset_index([key for key in KEYS if key in timeline.index.names and key not in timeline])
    if not isinstance(timeline, pd.DataFrame) or not set(KEYS) <= set(timeline):
        raise BadValue("this needs a timeline, with the columns name and examples, as pop.map(f, at=...) returns.")
    if len(repeated := timeline[timeline.duplicated(KEYS)]):
        raise BadValue(
            f"{repeated['name'].iloc[0]} has several rows at one point, such as one for each head. Keep one, as with "
            "timeline.sort_values(value).drop_duplicates(['name', 'examples'], keep='last') for the highest."
        )
    timeline = rows_of(timeline, "examples", "name", *values)
    timeline["examples"] = numbers(timeline, "examples")
    if timeline[KEYS].isna().any(axis=None):
        raise BadValue("each row of a timeline needs a name and a number of examples. Drop the rows that lack one.")
    if (timeline["examples"] % 1 == 0).all():
        timeline["examples"] = timeline["examples"].astype(int)
    for value in values:
        is_truth = pd.api.types.infer_dtype(timeline[value]) == "boolean"
        timeline[value] = timeline[value].astype("boolean") if is_truth else numbers(timeline, value)
    return timeline.iloc[np.lexsort((timeline["examples"], pd.factorize(timeline["name"])[0]))]


def onset(timeline: Twins, value: str, *, above: float | None = None, below: float | None = None) -> pd.DataFrame:
    """When each twin lastingly passed a threshold. Give either `above` or `below`.

    `timeline` is from `pop.map(f, at=...)` or `stats.formation`, or is a Population, which stands for its history.
    True counts as 1 and False as 0. A value that is missing, or equal to the threshold, has not passed it.

    Returns:
        A row a twin, with its factors and seeds. `onset` is the first point from which the value stays past the
        threshold, and `first` the first point at which it was past it at all. Each is missing if there is no such
        point. The value crossed somewhere after the point before, so both are only as fine as the timeline.
    """
    if (above is None) == (below is None):
        raise BadValue("give one threshold, as in above=0.5 or below=0.1.")
    rows = timeline_of(timeline, value).astype({value: float})
    if above is not None:
        passed = rows[value] > checks.real("above", above, -1e300, 1e300)
    else:
        passed = rows[value] < checks.real("below", below, -1e300, 1e300)
    stays = passed[::-1].groupby(rows["name"]).cummin()[::-1]

    twins = rows.drop_duplicates("name").set_index("name")
    result = pd.DataFrame(index=twins.index)
    for column, holds in (("onset", stays), ("first", passed)):
        result[column] = rows[holds].groupby("name")["examples"].min().convert_dtypes()
    result["note"] = ""
    result.loc[result["onset"].isna(), "note"] = "it was no longer past the threshold at the last point"
    result.loc[result["first"].isna(), "note"] = "it never passed the threshold"
    result.loc[~result.index.isin(rows.dropna(subset=value)["name"]), "note"] = f"it has no value of {value}"
    from_the_start = (result["onset"] == twins["examples"]).fillna(False)
    result.loc[from_the_start, "note"] = "it was past the threshold from the first point on"
    about_twins = dict.fromkeys([*TWIN_COLUMNS, *factors_of(twins), *ABOUT_THE_TABLE])
    return result.join(twins.filter(about_twins).drop(columns=["examples", *result], errors="ignore")).reset_index()


def formation(population: Population) -> pd.DataFrame:
    """The timeline of what `analyze(at=...)` stored, with a row a twin and point. Twins without any are left out.

    It has `id_acc` and `ood_acc`, and for a transformer `head_effect`, which is the most ID accuracy that is lost by
    mean-ablating one head. On the brackets it also has these, from `localize` and `head_scores`:

    - `counting_circuit`: whether some heads count, which takes an ID accuracy of 0.99. In an LSTM they are units.
    - `gap`: how much more often the twin rejects OOD strings that begin with `)` than those that begin with `(`.
    - `first_symbol_circuit`: whether making the FIRST-SYMBOL heads uniform lowers that gap by over 0.5.
    - `first_attention`: the most that any head attends from END to a leading `)` of an OOD string, in multiples of
      uniform attention.
    """
    if not isinstance(population, Population):
        raise BadValue(f"formation takes the Population that analyze returns, and not a {type(population).__name__}.")
    rows = []
    for twin in population:
        saved = stored.read(population, twin)
        for at in stored.points_in(saved):
            rows.append({"name": twin.name, "examples": at} | _state(stored.at_point(saved, at)))
    if not rows:
        raise NotFound(
            "no twin here has been analysed over training. Run pop = di.analyze(pop, at=range(0, 1_000_001, 50_000)), "
            "or with other points."
        )
    return with_twin_columns(pd.DataFrame(rows), population.table)


def _state(saved: stored.Analysis) -> dict[str, Any]:
    state = dict(saved.get("accuracies", {}))
    if effects := saved.get("head_effects"):
        state["id_acc"], state["ood_acc"] = effects["id_intact"][0], effects.get("ood_intact", [np.nan])[0]
        state["head_effect"] = -min(effects["id_change_mean"])
    if found := saved["localization"]:
        figures = found["figures"]
        state |= {"id_acc": figures["id_intact"], "ood_acc": figures["ood_intact"]}
        state["counting_circuit"] = bool(found["counting"])
        if "gap" in figures:  # an LSTM has none
            state["gap"] = figures["gap"]
            state["first_symbol_circuit"] = figures["gap"] - figures["gap_after"] > CARRIED_GAP
            state["first_attention"] = max(found["table"]["first_close"])
    return state
