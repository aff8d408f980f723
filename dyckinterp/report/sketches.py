"""A stored circuit as a small SVG. A page may hold hundreds, for which plotly would be too slow and too large."""

import pandas as pd

from dyckinterp.interventions.graph import Edge, graph_of, node_of
from dyckinterp.plot.edges import DASHES, FAINT, HALF_HEIGHT, curve_of, node_width, places_of, stroke_of
from dyckinterp.plot.style import INK
from dyckinterp.twins.config import TwinConfig

WIDTH, ROW, MARGIN = 500, 58, 20  # in pixels


def sketch(config: TwinConfig, edges: pd.DataFrame) -> str:
    """It holds only numbers, and the names of nodes that the twin's graph has."""
    heads = config.n_heads or 1
    graph = graph_of(config.n_layers, heads, config.attention_only)
    places, width = places_of(config.n_layers, heads, config.attention_only), node_width(heads)
    top, parts = max(y for _, y in places.values()), []

    def pixels(x: float, y: float) -> tuple[int, int]:
        return round(MARGIN + WIDTH * x), round(MARGIN + ROW * (top - y))

    for row in edges.sort_values("effect", key=abs).itertuples():
        edge: Edge = graph.edge(row.source, row.target)
        start, bend, end = ("{} {}".format(*pixels(*point)) for point in curve_of(edge, places, width))
        (colour, thickness), dashes = stroke_of(row.effect), DASHES.get(edge.target.rpartition(".")[2], "none")
        style = f'fill="none" stroke="{colour}" stroke-width="{thickness:.1f}" stroke-dasharray="{dashes}"'
        parts.append(f'<path d="M{start}Q{bend} {end}" {style}><title>{edge}: {row.effect:+z.2f}</title></path>')
    used = {*edges["source"], *map(node_of, edges["target"])}
    for name, (x, y) in places.items():
        colour, (left, upper) = INK if name in used else FAINT, pixels(x - width / 2, y + HALF_HEIGHT)
        size = f'width="{WIDTH * width:.0f}" height="{2 * ROW * HALF_HEIGHT:.0f}"'
        node = f'<rect x="{left}" y="{upper}" {size} fill="white" stroke="{colour}"/>'
        node += '<text x="{}" y="{}" dy="4" fill="{}">{}</text>'.format(*pixels(x, y), colour, name)
        parts.insert(len(parts) if name in used else 0, node)
    size = f'width="{WIDTH + 2 * MARGIN}" height="{ROW * top + 2 * MARGIN:.0f}"'
    return f'<svg class="sketch" role="img" aria-label="A circuit" {size}>{"".join(parts)}</svg>'
