"""A stored circuit as a small SVG. A page may hold hundreds, for which plotly would be too slow and too large."""

from typing import Any

import pandas as pd
from markupsafe import Markup, escape

from dyckinterp.interventions.graph import Edge
from dyckinterp.plot.edges import DASHES, FAINT, HALF_HEIGHT, curve_of, node_width, nodes_in, places_of, stroke_of
from dyckinterp.plot.style import INK
from dyckinterp.population.twin import Twin

WIDTH, ROW, MARGIN = 360, 58, 20  # in pixels
KEY = (
    "Blue edges support the answer and red ones oppose it, the more so the wider they are. Into a head, a dotted edge "
    "goes to its queries, a dashed one to its keys, and a solid one to its values."
)


def sketch(twin: Twin, is_ours: bool, edges: pd.DataFrame) -> Markup:
    """It holds only numbers, and the names of the twin's parts."""
    if is_ours:
        layers, heads, attention_only = (
            twin.known_config.n_layers,
            twin.known_config.n_heads or 1,
            twin.known_config.attention_only,
        )
    else:
        cfg: Any = twin.model.cfg
        layers, heads, attention_only = cfg.n_layers, cfg.n_heads, cfg.attn_only
    places, width = places_of(layers, heads, attention_only), node_width(heads)
    top, parts = max(y for _, y in places.values()), []

    def pixels(x: float, y: float) -> tuple[int, int]:
        return round(MARGIN + WIDTH * x), round(MARGIN + ROW * (top - y))

    used = {name: places[name] for name in nodes_in(edges)}
    for row in edges.sort_values("effect", key=abs).itertuples():
        edge = Edge(row.source, row.target)
        start, bend, end = ("{} {}".format(*pixels(*point)) for point in curve_of(edge, used, width))
        (colour, thickness), dashes = stroke_of(row.effect), DASHES.get(edge.target.rpartition(".")[2], "none")
        style = f'fill="none" stroke="{colour}" stroke-width="{thickness:.1f}" stroke-dasharray="{dashes}"'
        parts.append(
            f'<path d="M{start}Q{bend} {end}" {style}><title>{escape(edge)}: {row.effect:+z.2f}</title></path>'
        )
    for name, (x, y) in places.items():
        colour, (left, upper) = INK if name in used else FAINT, pixels(x - width / 2, y + HALF_HEIGHT)
        size = f'width="{WIDTH * width:.0f}" height="{2 * ROW * HALF_HEIGHT:.0f}"'
        node = f'<rect x="{left}" y="{upper}" {size} fill="white" stroke="{colour}"/>'
        node += '<text x="{}" y="{}" dy="4" fill="{}">{}</text>'.format(*pixels(x, y), colour, name)
        parts.insert(len(parts) if name in used else 0, node)
    across, down = WIDTH + 2 * MARGIN, round(ROW * top + 2 * MARGIN)
    size = f'width="{across}" viewBox="0 0 {across} {down}"'
    return Markup(f'<svg class="sketch" role="img" aria-label="A circuit" {size}>{"".join(parts)}</svg>')
