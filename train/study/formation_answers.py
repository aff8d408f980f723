"""The analysis of the experiment `formation`. Its measures and thresholds were fixed before any timeline was seen."""

import pandas as pd

from dyckinterp import rules, stats
from dyckinterp.circuits.localization.result import SMALLEST_GAP
from dyckinterp.population import shipped
from dyckinterp.population.population import Population
from dyckinterp.report.wording import count_of
from dyckinterp.twins.factors import spell
from train.study.figures import Figures, Rows

LOOKS = 3  # times uniform attention to a leading `)`. The study's FIRST-SYMBOL heads have 9 or more
CARRIES = 0.5  # the share of the logit difference within `nesting` pairs from which the route is in place


def _first(timeline: pd.DataFrame, value: str) -> pd.Series:
    return stats.onset(timeline, value, above=0.5).set_index("name")["first"].astype(float)


def _median(examples: pd.Series) -> str:
    return f"{examples.median():,.0f}" if examples.notna().any() else "–"


def order(twins: Population) -> Rows:
    """Whether a one-layer twin's FIRST-SYMBOL circuit is first seen before its counting circuit."""
    twins = twins.where(n_layers=1)
    timeline = stats.formation(twins)
    firsts = {"heuristic": _first(timeline, "first_symbol_circuit"), "counting": _first(timeline, "counting_circuit")}
    for decay, table in twins.table.join(pd.DataFrame(firsts), on="name").groupby("weight_decay"):
        heuristic, counting = table["heuristic"], table["counting"].fillna(float("inf"))
        cases = (heuristic < counting, heuristic == counting, heuristic > counting, heuristic.isna())
        yield spell(decay), *(count_of(table, case) for case in cases), _median(heuristic), _median(table["counting"])


def pruned(twins: Population) -> pd.DataFrame:
    """The one-layer twins that had both circuits at once, and whose gap later closed for good.

    Their FIRST-SYMBOL head is the one that carried most of the gap when they last had both. `before` is its attention
    to a leading `)` then, `closed` that attention at the point from which the gap stays closed, and `end` at the end.
    """
    twins = twins.where(n_layers=1)
    timeline, heads = stats.formation(twins), twins.analysis("localization", at="all")
    last = timeline.query("first_symbol_circuit and counting_circuit").groupby("name")["examples"].max()
    closed = stats.onset(timeline, "gap", below=SMALLEST_GAP).set_index("name")["onset"].dropna()
    rows = []
    for name in last.index.intersection(closed.index):
        own = heads[heads["name"] == name]
        head = own[own["examples"] == last[name]].set_index("head")["gap_removed"].idxmax()
        attention = own[own["head"] == head].set_index("examples")["first_close"]
        points = {"before": last[name], "closed": closed[name], "end": attention.index.max()}
        rows.append({"name": name} | {when: attention[at] for when, at in points.items()})
    return twins.table.merge(pd.DataFrame(rows, columns=["name", "before", "closed", "end"]), on="name")


def pruning(twins: Population) -> Rows:
    for decay, table in pruned(twins).groupby("weight_decay"):
        medians = (f"{table[when].median():.1f}" for when in ("before", "closed", "end"))
        yield spell(decay), len(table), *medians, count_of(table, table["closed"] < LOOKS)


def vestiges(twins: Population) -> Rows:
    """A silent head looks at a leading `)` in a twin that has no gap. The larger experiment `seeds` is a check."""
    sources = {
        "`formation`, at the end": (twins, None),
        "`formation`, before training": (twins, 0),
        "`seeds`, at the end": (shipped.done_so_far("seeds"), None),
    }
    for title, (population, at) in sources.items():
        counters = population.where(n_layers=1, weight_decay=0, rule=rules.EQUAL_COUNT)
        most = counters.analysis("localization", at=at).groupby("name")[["first_close", "gap"]].max()
        table = counters.table.join(most, on="name")
        looks, has_gap = table["first_close"] >= LOOKS, table["gap"] >= SMALLEST_GAP
        yield title, *(count_of(table, case) for case in (~looks, looks & has_gap, looks & ~has_gap))


def route_shares(twins: Population) -> pd.DataFrame:
    """A timeline of the share that the edges from the first MLP to the second layer's values restore, added up."""
    edges = twins.analysis("edges", at="all")
    route = edges[(edges["source"] == "L0MLP") & edges["target"].str.fullmatch(r"L1H\d+\.v")]
    return route.groupby(["name", "examples"], as_index=False)["restored"].sum(min_count=1)


def figures(twins: Population, _: Population) -> Figures:
    nested = twins.where(n_layers=2, rule=rules.NESTED)
    route = stats.onset(route_shares(nested), "restored", above=CARRIES).set_index("name")["onset"]
    rise = stats.onset(stats.formation(nested), "ood_acc", above=rules.NESTED_ABOVE).set_index("name")["onset"]
    table = nested.table.join(pd.DataFrame({"route": route, "rise": rise}).astype(float), on="name")
    others = twins.where(n_layers=2).where(lambda each: each["rule"] != rules.NESTED)
    in_others = stats.onset(route_shares(others), "restored", above=CARRIES)
    return {
        "route_before": count_of(table, table["route"] < table["rise"]),
        "route_after": count_of(table, ~(table["route"] <= table["rise"])),
        "route_onset": _median(table["route"]),
        "rise_onset": _median(table["rise"]),
        "route_in_others": count_of(in_others, in_others["onset"].notna()),
    }
