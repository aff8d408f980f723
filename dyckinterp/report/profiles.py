"""What opens when a twin's name is clicked: the lines that load it, and what is known of its heads."""

import re
from typing import Any

import pandas as pd

from dyckinterp import checks
from dyckinterp.circuits.localization.result import Localization
from dyckinterp.paper.checkpoints import CheckpointSource
from dyckinterp.population import stored
from dyckinterp.population.population import Population
from dyckinterp.population.twin import FolderSource, Twin
from dyckinterp.report.sketches import sketch
from dyckinterp.twins.run_folder import RunFolder

HEAD_COLUMNS = {
    "id_change_mean": "ID change, mean-ablated",
    "ood_change_mean": "OOD change, mean-ablated",
    "ood_change_uniform": "OOD change, made uniform",
}


def command_on(population: Population, verb: str) -> str:
    folder = "DIR" if population.folder is None else RunFolder(population.folder).quoted
    return f"python -m dyckinterp {verb} {folder}"


def profiles(population: Population) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {
        twin.name: _profile(population, twin) | {"sketch": "", "program": ""} for twin in population
    }
    for twin in population:
        label = f"It is labelled {twin.rule}. Its" if twin.rule else "Its"
        parent = f" Its parent ends as {rule}." if (rule := twin.row.get("parent_rule")) else ""
        found[twin.name]["lead"] = (
            f"{label} ID accuracy is {twin.id_acc:.3f}, and its OOD accuracy {twin.ood_acc:.3f}.{parent}"
        )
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
