"""What the twins' circuits share."""

import pandas as pd

from dyckinterp import stats
from dyckinterp.report import sketch
from dyckinterp.report.blocks import Folded, Section, Sketch, Sketches
from dyckinterp.report.run import Run
from dyckinterp.report.tables import Table, column, columns, estimates, table
from dyckinterp.report.wording import count_of, joined, mean_of, out_of, prose
from dyckinterp.stats import analyses, frames

SMALLEST_SHARE = 0.05  # of a circuit's effect, for a kind of edge to be shown
MOST_SKETCHES, MOST_ROUTES = 9, 3
ENDS = {"embed": "the embedding", "MLP": "an MLP", "head": "a head"}
PORTS = {"q": "queries", "k": "keys", "v": "values"}
BY = ["n_layers", "rule"]


def section(run: Run) -> Section | None:
    transformers = run.good[run.good["arch"] == "transformer"] if run.task else run.good[:0]
    if (edges := run.analysis_of_all("circuits", transformers)) is None:
        return None
    shared = stats.circuits(transformers, edges, BY)
    result = Section(
        "circuits", "Circuits", "What do the twins' circuits share?", tables={"circuits": shared, "edges": edges}
    )
    groups = [(keys, twins, analyses.with_circuits(twins, edges)) for keys, twins in frames.groups_of(transformers, BY)]
    if not (found := [(keys, having) for keys, _, having in groups if len(having)]):
        result.add("No twin tells enough of its pairs of strings apart to have a circuit.")
        return result

    largest = sorted(found, key=lambda group: -len(group[1]))
    result.find(*(_route(run, keys, having) for keys, having in largest[:MOST_ROUTES]))
    caption = prose(
        "A *circuit* is a few *edges*, each from one part's output to a later part's input, that carry the "
        "difference between the two strings of a pair. `L1H0` is head 0 of layer 1. Each of these twins has a circuit "
        "of middling size for its label. {}",
        sketch.KEY,
    )
    shown = [group for group in found if any(group is each for each in largest[:MOST_SKETCHES])]
    result.add(
        Sketches([_typical(run, having, edges) for _, having in shown], caption),
        prose(
            "Each twin's pairs are those of its own rule, or of the first rule if it is MIXED. {} *Faithfulness* is "
            "the share of the mean difference within pairs that the circuit carries. It says little of the pairs that "
            "the twin does not tell apart, and a twin that hardly tells any apart has no circuit. A *route* is the "
            "strongest kind of edge into the last layer's heads. `MLP→v`, for one, goes from an MLP to their values.",
            _pairs(run),
        ),
        _summary(run, groups),
        Folded("The share of the effect that each kind of edge carries", _shares(run, shared)),
    )
    return result


def _pairs(run: Run) -> str:
    named = run.task.parts.pairs_of_rule if run.task else {}
    if not named:
        return "The two strings of a pair are one edit apart, and only that rule tells them apart."
    return f"They are {joined(f'the {pairs} pairs for {rule}' for rule, pairs in named.items())}."


def _route(run: Run, keys: dict[str, object], having: pd.DataFrame) -> str:
    """Only one that most of these twins have."""
    route = having["route"].mode()[0]
    if route == "none" or not 2 * (hits := having["route"] == route).sum() > len(having) > 1:
        return ""
    source, _, port = route.partition("→")
    twins = f"{keys['rule']} {run.twins_with({'n_layers': keys['n_layers']})}"
    return (
        f"In {out_of(hits)} circuits of {twins}, the last layer's heads are fed mainly by "
        f"{ENDS.get(source, source)}, through their {PORTS.get(port, port)}."
    )


def _typical(run: Run, having: pd.DataFrame, edges: pd.DataFrame) -> Sketch:
    twin = having.sort_values("size", kind="stable").iloc[len(having) // 2]
    svg = sketch.sketch(run.population[twin["name"]], run.is_ours, edges[edges["name"] == twin["name"]])
    return Sketch(twin["rule"], twin["name"], svg)


def _summary(run: Run, groups: list[tuple[dict[str, object], pd.DataFrame, pd.DataFrame]]) -> Table:
    rows = []
    for keys, twins, having in groups:
        row = keys | {"twins with a circuit": f"{len(having)} of {len(twins)}"}
        if len(having):
            route = having["route"].mode()[0]
            row |= {
                "edges": mean_of(having, "size", ".1f"),
                "faithfulness": mean_of(having, "faithfulness"),
                "pairs told apart": mean_of(having, "told_apart", "z.0%"),
                "commonest route": route,
                "twins with that route": count_of(having, having["route"] == route),
            }
        rows.append(row)
    found = pd.DataFrame(rows)
    label = column("label", found["rule"], style="label")
    return table("routes", *run.factor_columns(found, ["n_layers"]), label, *columns(found.drop(columns=BY)))


def _shares(run: Run, shared: pd.DataFrame) -> Table:
    """The kinds of edge that carry little are left to the CSV."""
    shown = shared[(shared["n"] > 0) & ~shared["measure"].isin(analyses.FIGURES) & (shared["mean"] >= SMALLEST_SHARE)]
    return table(
        "circuits",
        *run.factor_columns(shown, ["n_layers"]),
        column("label", shown["rule"], style="label"),
        column("kind of edge", shown["measure"]),
        estimates("share of the effect", shown, "mean", ".0%"),
        *columns(shown, {"count": "twins with such an edge", "n": "twins with a circuit"}),
        notes=shown["note"],
    )
