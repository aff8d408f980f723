"""What opens when a twin's name is clicked: the lines that load it, and what is known of its heads."""

from typing import Any

import pandas as pd

from dyckinterp.population import stored
from dyckinterp.population.population import Population
from dyckinterp.population.released import CheckpointSource
from dyckinterp.population.twin import FolderSource, Twin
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
    found = {twin.name: _profile(population, twin) for twin in population}
    for name, edges in population.analysis("circuits", missing="skip").groupby("name"):
        found[name]["summary"].append(_circuit(edges))
    return found


def _circuit(edges: pd.DataFrame) -> str:
    first = edges.iloc[0]
    if not first["size"]:
        return f"It has no circuit for {first['pairs']} pairs: {first['note']}"
    listed = ", ".join(f"{edge.source}→{edge.target} ({edge.effect:+z.2f})" for edge in edges.itertuples())
    return f"Its circuit for {first['pairs']} pairs has faithfulness {first['faithfulness']:.2f}: {listed}."


def _profile(population: Population, twin: Twin) -> dict[str, Any]:
    profile: dict[str, Any] = {"code": "\n".join(["import dyckinterp as di", *_loading(twin)]), "heads": []}
    found = stored.localization(population.folder, twin)
    if found is None:
        return profile | {"summary": [f"To see its heads here, run: {command_on(population, 'analyze')}"]}
    if twin.arch == "transformer":
        for row in found.table.to_dict("records"):
            changes = [f"{row[column]:+z.3f}" for column in HEAD_COLUMNS]
            profile["heads"].append([f"L{row['layer']}H{row['head']}", row["roles"], *changes])
    return profile | {"summary": found.summary[1:]}


def _loading(twin: Twin) -> list[str]:
    source = twin.source
    if isinstance(source, FolderSource):
        remarks = ["# It began from saved weights, so its name alone cannot regrow it."] if twin.config.start else []
        return [*remarks, f"model = di.load({str(source.folder.twin_file(twin.name))!r})"]
    if isinstance(source, CheckpointSource):
        return [f"model = di.load_mingpt({str(source.files[max(source.files)])!r}, n_heads={twin.n_heads})"]
    regrow = [] if twin.row.get("shipped") else [f"di.regrow({twin.name!r})  # once: its weights are not shipped"]
    return [*regrow, f"model = di.load({twin.name!r})"]
