"""The analysis of the experiment `formation`. docs/experiments.md says which figures were added afterwards."""

import pandas as pd

from dyckinterp import rules, stats
from dyckinterp.circuits.localization.result import SMALLEST_GAP
from dyckinterp.population.population import Population
from dyckinterp.report.wording import count_of
from train.study.experiments import FORMATION_POINTS
from train.study.figures import Figures, Rows

LOOKS = 3  # times uniform attention to a leading `)`. The study's FIRST-SYMBOL heads have 9 or more
CARRIES = 0.5  # the share of the logit difference within `nesting` pairs from which the route is in place


def with_firsts(twins: Population) -> pd.DataFrame:
    """The one-layer twins, with the first point at which each has either circuit, or a head that looks."""
    twins = twins.where(n_layers=1)
    timeline, table = stats.formation(twins), twins.table.set_index("name")
    for column, value, threshold in (
        ("heuristic", "first_symbol_circuit", 0.5),
        ("counting", "counting_circuit", 0.5),
        ("looking", "first_attention", LOOKS),
    ):
        table[column] = stats.onset(timeline, value, above=threshold).set_index("name")["first"].astype(float)
    return table.reset_index()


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


def by_decay(twins: Population) -> Rows:
    """A row a measure, and a column a weight decay."""
    columns, closing = [], pruned(twins)
    for decay, table in with_firsts(twins).groupby("weight_decay"):
        heuristic, counting = table["heuristic"], table["counting"].fillna(float("inf"))
        closed = closing[closing["weight_decay"] == decay]
        attention = ", ".join(f"{closed[when].median():.1f}" for when in ("before", "closed", "end"))
        columns.append(
            {
                "The FIRST-SYMBOL circuit is seen first": count_of(table, heuristic < counting),
                "Both are first seen at the same point": count_of(table, heuristic == counting),
                "The counting circuit is seen first": count_of(table, heuristic > counting),
                "No FIRST-SYMBOL circuit is ever seen": count_of(table, heuristic.isna()),
                "A head looks before the twin counts": count_of(table, table["looking"] < counting),
                "The twin had both circuits, and its gap then closed": count_of(
                    table, table["name"].isin(closed["name"])
                ),
                "Of those, the head no longer looks when the gap closes": count_of(closed, closed["closed"] < LOOKS),
                "Of those, the head no longer looks at the end": count_of(closed, closed["end"] < LOOKS),
                "Its median attention before, at the closing, and at the end": attention,
            }
        )
    return [(title, *(column[title] for column in columns)) for title in columns[0]]


def silent_heads(twins: Population, at: int | None = None) -> str:
    """How many one-layer counters without decay have a head that looks at a leading `)`, and yet have no gap."""
    counters = twins.where(n_layers=1, weight_decay=0, rule=rules.EQUAL_COUNT)
    most = counters.analysis("localization", at=at).groupby("name")[["first_close", "gap"]].max()
    table = counters.table.join(most, on="name")
    return count_of(table, (table["first_close"] >= LOOKS) & (table["gap"] < SMALLEST_GAP))


def route_shares(twins: Population) -> pd.DataFrame:
    """A timeline of the share that the edges from the first MLP to the second layer's values restore, added up."""
    edges = twins.analysis("edges", at="all")
    route = edges[(edges["source"] == "L0MLP") & edges["target"].str.fullmatch(r"L1H\d+\.v")]
    return route.groupby(["name", "examples"], as_index=False)["restored"].sum(min_count=1)


def figures(twins: Population, _: Population) -> Figures:
    deeper = twins.where(n_layers=2)
    timeline = stats.formation(deeper)
    route = stats.onset(route_shares(deeper), "restored", above=CARRIES).set_index("name")
    rise = stats.onset(timeline, "ood_acc", above=rules.NESTED_ABOVE).set_index("name")
    first_point = timeline[timeline["examples"] == FORMATION_POINTS[1]].set_index("name")
    columns = {"route": route["onset"], "rise": rise["onset"], "first_route": route["first"]}
    table = deeper.table.join(pd.DataFrame(columns | {"first_ood": first_point["ood_acc"]}).astype(float), on="name")
    nested = table[table["rule"] == rules.NESTED]
    return {
        "silent": silent_heads(twins),
        "silent_at_birth": silent_heads(twins, at=0),
        "never_looked": (pruned(twins)["before"] < LOOKS).sum(),
        "route_before": count_of(nested, nested["route"] < nested["rise"]),
        "rise_onset": f"{nested['rise'].median():,.0f}",
        "route_at_once": count_of(table, table["first_route"] <= FORMATION_POINTS[1]),
        "high_at_once": count_of(table, table["first_ood"] > rules.NESTED_ABOVE),
    }
