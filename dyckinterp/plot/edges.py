"""The picture of a circuit: its graph by layer, beside its faithfulness curve."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import plotly.graph_objects as go

import dyckinterp as di
from dyckinterp.circuits.circuit import Circuit
from dyckinterp.interventions.graph import EMBED, LOGITS, Edge, graph_of, node_of
from dyckinterp.plot.layout import panels, within
from dyckinterp.plot.style import INK, finish, nothing, text

if TYPE_CHECKING:
    from dyckinterp.models.transformer import HookedTransformer

Point = tuple[float, float]
SUPPORTS, OPPOSES, FAINT = "#2166AC", "#B2182B", "#C8C8C8"
# Each of a head's inputs has its own place under the head, as a share of the head's width, and its own line.
PORTS = {"q": (-0.3, "dot"), "k": (0.0, "dash"), "v": (0.3, "solid")}
DASHES = {"q": "3px,3px", "k": "11px,4px"}  # plotly's own grow with the width
HALF_HEIGHT = 0.16  # of a node, in rows
CLEARANCE = 0.02  # between an edge and a node that it passes, in widths of the graph
BOWS = np.linspace(-0.5, 0.5, 21)  # how far an edge's control point may move sideways
ALONG = np.linspace(0, 1, 49)[:, None]
WIDEST = 7  # pixels, for an effect of 1


def circuit(found: Circuit | HookedTransformer) -> go.Figure:
    """A circuit's graph, from the embedding at the bottom to the logits at the top, and its faithfulness curve.

    An edge's width shows how much faithfulness is lost without it. Blue edges support the answer, and red ones oppose
    it. An edge into a head arrives at q (dotted), k (dashed) or v (solid).

    `found` is what `find_circuit` returns, or a model.
    """
    if not isinstance(found, Circuit):
        found = di.find_circuit(found)
    title, remark = map(text, found.summary)
    if found.note:
        return nothing(title, remark)

    places, width = places_of(*found.shape, found.attention_only), node_width(found.shape[1])
    top = places[LOGITS][1]
    figure = panels([max(290, 40 + 70 * top)], 2, widths=[0.62, 0.38])
    used = {name: places[name] for name in nodes_in(found.edges)}
    for row in found.edges.sort_values("effect", key=abs).itertuples():
        _draw_edge(figure, Edge(row.source, row.target), row.effect, used, width)
    _draw_nodes(figure, found, places, width)
    _draw_curve(figure, found)
    _draw_key(figure)
    figure.update_xaxes(visible=False, range=[-0.05, 1.05], col=1)
    figure.update_yaxes(visible=False, range=[-0.3, top + 0.3], col=1)
    return finish(figure, title, remark)


def node_width(heads: int) -> float:
    return min(0.16, 0.8 / heads)


def places_of(layers: int, heads: int, attention_only: bool) -> dict[str, Point]:
    rows = 1 if attention_only else 2  # in each layer
    places = {EMBED: (0.5, 0.0), LOGITS: (0.5, rows * layers + 1.0)}
    for node in graph_of(layers, heads, attention_only).nodes.values():
        if node.head is None:
            places[node.name] = 0.5, 2 * node.layer + 2
        else:
            places[node.name] = (node.head + 0.5) / heads, rows * node.layer + 1
    return places


def nodes_in(edges: pd.DataFrame) -> set[str]:
    return {*edges["source"], *map(node_of, edges["target"])}


def curve_of(edge: Edge, places: dict[str, Point], width: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The start, the control point and the end of a quadratic Bézier curve that avoids the nodes in `places`."""
    shift, _ = PORTS.get(edge.target.rpartition(".")[2], (0.0, ""))
    start = np.add(places[edge.source], (0, HALF_HEIGHT))
    end = np.add(places[node_of(edge.target)], (shift * width, -HALF_HEIGHT))
    between = np.array([(x, y) for x, y in places.values() if start[1] < y < end[1]]).reshape(-1, 1, 2)

    def hidden(bend: np.ndarray) -> int:
        """How many of the curve's points lie behind a node, or nearly so."""
        distances = abs(_points_on(start, bend, end) - between)  # node, point, axis
        return (distances < (width / 2 + CLEARANCE, HALF_HEIGHT)).all(axis=-1).sum()

    # An edge that skips rows bows outward, as far as is usual for its length if that keeps it in sight.
    skipped = round(end[1] - start[1]) - 1
    usual = (1 if start[0] + end[0] >= 1 else -1) * min(0.4, 0.14 * skipped)
    bows = sorted([usual, *BOWS], key=lambda bow: abs(bow - usual)) if len(between) else [usual]
    return start, min(((start + end) / 2 + (bow, 0) for bow in bows), key=hidden), end


def _points_on(start: np.ndarray, bend: np.ndarray, end: np.ndarray) -> np.ndarray:
    return (1 - ALONG) ** 2 * start + 2 * ALONG * (1 - ALONG) * bend + ALONG**2 * end


def stroke_of(effect: float) -> tuple[str, float]:
    """Its colour and width."""
    return SUPPORTS if effect >= 0 else OPPOSES, 0.8 + WIDEST * min(abs(effect), 1)


def _draw_edge(figure: go.Figure, edge: Edge, effect: float, places: dict[str, Point], width: float) -> None:
    (x, y), (colour, thickness) = _points_on(*curve_of(edge, places, width)).T, stroke_of(effect)
    line = {"color": colour, "width": thickness, "dash": DASHES.get(edge.target.rpartition(".")[2], "solid")}
    hover = f"{edge}: {effect:+.3f}<extra></extra>"
    figure.add_scatter(x=x, y=y, mode="lines", line=line, name=str(edge), hovertemplate=hover, showlegend=False)


def _draw_nodes(figure: go.Figure, found: Circuit, places: dict[str, Point], width: float) -> None:
    targets, used = set(found.edges["target"]), nodes_in(found.edges)
    for name, (x, y) in places.items():
        colour = INK if name in used else FAINT
        corners = {"x0": x - width / 2, "x1": x + width / 2, "y0": y - HALF_HEIGHT, "y1": y + HALF_HEIGHT}
        layer = "above" if name in used else "below"
        figure.add_shape(type="rect", **corners, line={"color": colour, "width": 1}, fillcolor="white", layer=layer)
        figure.add_annotation(x=x, y=y, text=name, showarrow=False, font_color=colour, **within(0.85 * width))
        for letter, (shift, _) in PORTS.items():
            if f"{name}.{letter}" in targets:
                place = {"x": x + shift * width, "y": y - HALF_HEIGHT, "yanchor": "top", **within(0.25 * width)}
                figure.add_annotation(**place, text=f"<b>{letter}</b>", showarrow=False, bgcolor="white", borderpad=0)


def _draw_curve(figure: go.Figure, found: Circuit) -> None:
    curve, size = found.curve[found.curve["edges"] > 0], len(found.edges)
    shared = {"row": 1, "col": 2, "hovertemplate": "%{x} edges: %{y:.3f}"}
    figure.add_scatter(
        x=curve["edges"], y=curve["faithfulness"], name="circuits tried", mode="lines+markers", line_color=INK, **shared
    )
    star = {"symbol": "star", "size": 15, "color": "#E69F00", "line": {"color": INK, "width": 1}}
    low, high = found.faithfulness_interval
    bar = {"array": [high - found.faithfulness], "arrayminus": [found.faithfulness - low], "color": "#E69F00"}
    figure.add_scatter(
        x=[size], y=[found.faithfulness], error_y=bar, name="this circuit", mode="markers", marker=star, **shared
    )
    cross = {"symbol": "x-thin", "size": 7, "line": {"color": "#888888", "width": 1}}
    figure.add_scatter(
        x=[size] * len(found.random), y=found.random, name="random circuits", mode="markers", marker=cross, **shared
    )
    ticks = [step * 10**power for power in range(4) for step in (1, 3)]
    figure.update_xaxes(title="Edges", type="log", tickvals=ticks, col=2)
    figure.update_yaxes(title="Faithfulness on held-out pairs", zerolinecolor="#999999", col=2)


def _draw_key(figure: go.Figure) -> None:
    lines = {"supports": {"color": SUPPORTS, "width": 4}, "opposes": {"color": OPPOSES, "width": 4}}
    lines |= {f"into {letter}": {"color": INK, "dash": dash} for letter, (_, dash) in PORTS.items()}
    for name, line in lines.items():
        figure.add_scatter(x=[None], y=[None], mode="lines", line=line, name=name, legendrank=1)
    figure.update_layout(legend_itemclick=False)
