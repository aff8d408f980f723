"""What the twins' circuits share."""

from functools import partial

import pandas as pd

from dyckinterp import stats
from dyckinterp.report import sketch
from dyckinterp.report.blocks import Folded, Section, Sketch, Sketches
from dyckinterp.report.run import Run
from dyckinterp.report.tables import Table, column, columns, estimates, labels, table
from dyckinterp.report.wording import count_of, joined, mean_of, out_of, prose
from dyckinterp.stats import analyses, frames

SMALLEST_SHARE = 0.05  # of a circuit's effect, for a kind of edge to be shown
MOST_SKETCHES, MOST_ROUTES = 9, 3
ENDS = {"embed": "the embedding", "MLP": "an MLP", "head": "a head"}
PORTS = {"q": "queries", "k": "keys", "v": "values"}
BY = ["n_layers", "rule"]


def section(run: Run) -> Section | None:
    transformers = run.grid[run.grid["arch"] == "transformer"] if run.task else run.grid[:0]
    good = transformers[frames.converged(transformers)]
    if run.analysis_of_all("circuits", good) is None:
        return None
    edges = run.analysis("circuits", transformers)
    shared = stats.circuits(transformers, edges, BY)
    result = Section(
        "circuits", "Circuits", "What do the twins' circuits share?", tables={"circuits": shared, "edges": edges}
    )
    having = analyses.with_circuits(good, edges)
    if having.empty:
        result.add("No twin tells enough of its pairs of strings apart to have a circuit.")
        return result

    largest = sorted(frames.groups_of(having, BY), key=lambda group: -len(group[1]))
    result.find(*(_route(run, keys, twins) for keys, twins in largest[:MOST_ROUTES]))
    caption = prose(
        "A *circuit* is a few *edges*, each from one part's output to a later part's input, that carry the "
        "difference between the two strings of a pair. `L1H0` is head 0 of layer 1. Each of these twins has a circuit "
        "of middling size for its label. {}",
        sketch.KEY,
    )
    result.add(
        Sketches([_typical(run, twins, edges) for _, twins in largest[:MOST_SKETCHES]], caption),
        prose(
            "Each twin's pairs are those of its own rule, or of the first rule if it is MIXED. {} *Faithfulness* is "
            "the share of the mean difference within all held-out pairs that the circuit carries. The pairs that the "
            "twin does not tell apart add little to that mean, and a twin that hardly tells any apart has no circuit. "
            "A *route* is the strongest kind of edge into the last layer's heads. `MLP→v`, for one, goes from an MLP "
            "to their values.",
            _pairs(run),
        ),
        run.summary("routes", good, BY, partial(_cells, having)),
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
        f"In {out_of(hits)} circuits of {twins}, the strongest route into the last layer's heads is from "
        f"{ENDS.get(source, source)} to their {PORTS.get(port, port)}."
    )


def _typical(run: Run, having: pd.DataFrame, edges: pd.DataFrame) -> Sketch:
    twin = having.sort_values("size", kind="stable").iloc[len(having) // 2]
    svg = sketch.sketch(run.population[twin["name"]], run.is_ours, edges[edges["name"] == twin["name"]])
    return Sketch(twin["rule"], twin["name"], svg)


def _cells(with_circuits: pd.DataFrame, twins: pd.DataFrame) -> dict[str, str]:
    having = with_circuits[with_circuits["name"].isin(twins["name"])]
    cells = {"twins with a circuit": f"{len(having)} of {len(twins)}"}
    if having.empty:
        return cells
    route = having["route"].mode()[0]
    return cells | {
        "edges": mean_of(having, "size", ".1f"),
        "faithfulness": mean_of(having, "faithfulness"),
        "pairs told apart": mean_of(having, "told_apart", "z.0%"),
        "commonest route": route,
        "twins with that route": count_of(having, having["route"] == route),
    }


def _shares(run: Run, shared: pd.DataFrame) -> Table:
    """The kinds of edge that carry little are left to the CSV."""
    shown = shared[(shared["n"] > 0) & ~shared["measure"].isin(analyses.FIGURES) & (shared["mean"] >= SMALLEST_SHARE)]
    return table(
        "circuits",
        *run.factor_columns(shown, ["n_layers"]),
        labels(shown),
        column("kind of edge", shown["measure"]),
        estimates("share of the effect", shown, "mean", ".0%"),
        *columns(shown, {"count": "twins with such an edge", "n": "twins with a circuit"}),
        notes=shown["note"],
    )
