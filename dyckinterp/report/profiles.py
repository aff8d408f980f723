"""What opens when a twin's name is clicked: the lines that load it, its heads, and a sketch of its circuit."""

import re
from typing import Any

import pandas as pd

from dyckinterp import checks
from dyckinterp.circuits.localization.result import Localization
from dyckinterp.interventions.graph import Edge, graph_of, node_of
from dyckinterp.paper.checkpoints import CheckpointSource
from dyckinterp.plot.edges import DASHES, FAINT, HALF_HEIGHT, curve_of, node_width, places_of, stroke_of
from dyckinterp.plot.style import INK
from dyckinterp.population import stored
from dyckinterp.population.population import Population
from dyckinterp.population.twin import FolderSource, Twin
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.run_folder import RunFolder

HEAD_COLUMNS = {
    "id_change_mean": "ID change, mean-ablated",
    "ood_change_mean": "OOD change, mean-ablated",
    "ood_change_uniform": "OOD change, made uniform",
}
WIDTH, ROW, MARGIN = 500, 58, 20  # in pixels


def command_on(population: Population, verb: str) -> str:
    folder = "DIR" if population.folder is None else RunFolder(population.folder).quoted
    return f"python -m dyckinterp {verb} {folder}"


def profiles(population: Population) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for twin in population:
        label = f"It is labelled {twin.rule}. Its" if twin.rule else "Its"
        parent = f" Its parent ends as {rule}." if (rule := twin.row.get("parent_rule")) else ""
        lead = f"{label} ID accuracy is {twin.id_acc:.3f}, and its OOD accuracy {twin.ood_acc:.3f}.{parent}"
        found[twin.name] = _profile(population, twin) | {"sketch": "", "program": "", "lead": lead}
    for name, edges in population.analysis("circuits", missing="skip").groupby("name"):
        found[name]["summary"].append(_circuit(edges))
        found[name]["sketch"] = sketch(population[name].config, edges) if edges["size"].iloc[0] else ""
    for name, rows in population.analysis("programs", missing="skip").groupby("name"):
        found[name]["program"] = rows["source"].iloc[0] if rows["fits"].iloc[0] else "# No short program fits it."
    return found


def summary_of(found: Localization) -> list[str]:
    """Without the twin's name. A line on FIRST-SYMBOL is about a gap that any twin may have, and is no label."""
    return [re.sub("^FIRST-SYMBOL:", "Heads behind the first bracket's gap:", line) for line in found.summary[1:]]


def _circuit(edges: pd.DataFrame) -> str:
    first = edges.iloc[0]
    if not first["size"]:
        return f"It has no circuit for {first['pairs']} pairs: {first['note']}"
    return (
        f"Its circuit for {first['pairs']} pairs has {checks.count(len(edges), 'edge')} and faithfulness "
        f"{first['faithfulness']:.2f}. The twin tells {first['told_apart']:.0%} of those pairs apart."
    )


def _profile(population: Population, twin: Twin) -> dict[str, Any]:
    profile: dict[str, Any] = {"code": "\n".join(["import dyckinterp as di", *_loading(twin)]), "heads": []}
    found = stored.localization(population, twin)
    if found is None and (saved := stored.read(population, twin)):
        effects = pd.DataFrame(saved.get("head_effects"))
        return profile | {"summary": [], "heads": _heads(effects.assign(roles="–"))}
    if found is None:
        return profile | {"summary": [f"To see its heads here, run: {command_on(population, 'analyze')}"]}
    return profile | {"summary": summary_of(found), "heads": _heads(found.table) if twin.arch == "transformer" else []}


def _heads(table: pd.DataFrame) -> list[list[str]]:
    return [
        [f"L{row['layer']}H{row['head']}", row["roles"], *(f"{row[column]:+z.3f}" for column in HEAD_COLUMNS)]
        for row in table.to_dict("records")
    ]


def _loading(twin: Twin) -> list[str]:
    source = twin.source
    if isinstance(source, FolderSource):
        remarks = ["# It began from saved weights, so its name alone cannot regrow it."] if twin.config.start else []
        return [*remarks, f"model = di.load({str(source.folder.twin_file(twin.name))!r})"]
    if isinstance(source, CheckpointSource):
        return [f"model = di.load_mingpt({str(source.files[max(source.files)])!r}, n_heads={twin.n_heads})"]
    regrow = [] if twin.row.get("shipped") else [f"di.regrow({twin.name!r})  # once: its weights are not shipped"]
    return [*regrow, f"model = di.load({twin.name!r})"]


def sketch(config: TwinConfig, edges: pd.DataFrame) -> str:
    """A stored circuit as a small SVG. A page may hold hundreds, for which plotly would be too slow and too large.

    It holds only numbers, and the names of nodes that the twin's graph has.
    """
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
