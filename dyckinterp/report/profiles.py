"""What opens when a twin's name is clicked, and the terms by which the filter finds that twin."""

import re
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from dyckinterp import checks
from dyckinterp.circuits.localization.result import Localization
from dyckinterp.population.twin import FolderSource, Twin
from dyckinterp.report.run import Run
from dyckinterp.report.sketch import sketch
from dyckinterp.stats import frames
from dyckinterp.twins import mixes

HEAD_COLUMNS = {
    "id_change_mean": "change in ID accuracy if mean-ablated",
    "ood_change_mean": "change in OOD accuracy if mean-ablated",
    "ood_change_uniform": "change in OOD accuracy if made uniform",
}


@dataclass
class Part:
    """One part of a twin's dialog."""

    title: str
    lines: list[str] = field(default_factory=list)
    sketch: str = ""
    code: str = ""
    table: list[list[str]] = field(default_factory=list)  # its first row has the headings


@dataclass
class Profile:
    lead: str
    parts: list[Part]
    terms: list[str]


def profiles(run: Run) -> dict[str, Profile]:
    circuits, programs = (
        dict(list(run.analysis(name, run.everyone).groupby("name"))) for name in ("circuits", "programs")
    )
    named = frames.varying(run.everyone, [*frames.factors_of(run.everyone), *frames.seeds_in(run.everyone)])
    named += [name for name in run.shared if name not in named]
    found = {}
    for twin in run.population:
        parts = [_loading(run, twin), _heads(run, twin)]
        parts += [_circuit(run, twin, circuits[twin.name])] if twin.name in circuits else []
        parts += [_program(programs[twin.name])] if twin.name in programs else []
        levels = {name: twin.row[name] for name in named if pd.isna(twin.row.get(name)) is not True}
        terms = _terms(run, twin, levels)
        found[twin.name] = Profile(_lead(run, twin, levels), [part for part in parts if part], terms)
    return found


def _lead(run: Run, twin: Twin, levels: dict[str, Any]) -> str:
    sentences = [f"It is labelled {twin.rule}."] if pd.notna(twin.rule) else []
    sentences.append(f"Its ID accuracy is {twin.id_acc:.3f}, and its OOD accuracy is {twin.ood_acc:.3f}.")
    if run.is_ours and (rule := twin.row.get("parent_rule")):
        sentences.append(f"Its parent ends as {rule}.")
    if levels:
        sentences.append(f"It has {', '.join(run.setting(name, level) for name, level in levels.items())}.")
    return " ".join(sentences)


def _terms(run: Run, twin: Twin, levels: dict[str, Any]) -> list[str]:
    """All that the page may call this twin, in lower case."""
    terms = [twin.name, *([twin.rule] if pd.notna(twin.rule) else [])]
    for name, level in levels.items():
        words = run.level(name, level)
        terms += [run.setting(name, level), f"{name}={words}", f"{run.title_of(name)} {words}"]
        terms += [words] if isinstance(level, str) else []
    if run.is_ours:
        config = twin.known_config
        terms += [config.arch, f"{config.arch}s", f"{config.n_layers}-layer", *mixes.shares_in(config.mix)]
        terms += [part for part in re.split("[-_]", twin.name) if re.search(r"\d", part)]
        terms += [config.parent.name, "fork", "forks"] if config.parent else []
    return list(dict.fromkeys(term.lower() for term in terms))


def _loading(run: Run, twin: Twin) -> Part | None:
    if not run.task:
        return None
    if isinstance(twin.source, FolderSource):
        lines = ["import dyckinterp as di", f"model = di.load({str(twin.source.folder.twin_file(twin.name))!r})"]
    elif run.is_ours and "shipped" in twin.row:
        regrow = [] if twin.shipped else [f"di.regrow({twin.name!r})  # once, since its weights are not shipped"]
        lines = ["import dyckinterp as di", *regrow, f"model = di.load({twin.name!r})"]
    else:
        lines = [f"model = pop[{twin.name!r}].model"]
    return Part("Loading it", code="\n".join(lines))


def summary_of(found: Localization) -> list[str]:
    """Without the twin's name. A line on FIRST-SYMBOL is about a gap that any twin may have, and is no label."""
    return [re.sub("^FIRST-SYMBOL:", "Heads behind the first bracket's gap:", line) for line in found.summary[1:]]


def _heads(run: Run, twin: Twin) -> Part | None:
    if not run.task:
        return None
    saved = run.stored[twin.name]
    if not saved:
        return Part("Its heads", [f"To see them here, run `{run.how_to_analyse()}` and write the report again."])
    found = Localization.from_dict(saved["localization"]) if saved["localization"] else None
    lines = summary_of(found) if found else []
    if twin.arch == "lstm":
        return Part("Its units", lines) if lines else None
    heads = found.table if found else pd.DataFrame(saved.get("head_effects"))
    roles = ["roles"] if "roles" in heads else []
    rows = [
        [f"L{row['layer']}H{row['head']}", *map(row.get, roles), *(f"{row[name]:+z.3f}" for name in HEAD_COLUMNS)]
        for row in heads.to_dict("records")
    ]
    return Part("Its heads", lines, table=[["head", *roles, *HEAD_COLUMNS.values()], *rows])


def _circuit(run: Run, twin: Twin, edges: pd.DataFrame) -> Part:
    first = edges.iloc[0]
    if not first["size"]:
        return Part("Its circuit", [f"It has no circuit for {first['pairs']} pairs: {first['note']}"])
    line = (
        f"Its circuit for {first['pairs']} pairs has {checks.count(len(edges), 'edge')} and faithfulness "
        f"{first['faithfulness']:.2f}. The twin tells {first['told_apart']:.0%} of those pairs apart."
    )
    return Part("Its circuit", [line], sketch=sketch(twin, run.is_ours, edges))


def _program(rows: pd.DataFrame) -> Part:
    """It has a row for each class of strings."""
    first = rows.iloc[0]
    shares = {"agreement": "the program agrees with the twin on"}
    if "rule_agreement" in rows:
        shares["rule_agreement"] = f"{first['against']} agrees with the twin on"
    table = [["unseen strings", *shares.values()]]
    table += [[row["strings"], *(f"{row[name]:.1%}" for name in shares)] for row in rows.to_dict("records")]
    if not first["fits"]:
        return Part(
            "Its program", ["No short program fits it. The table is for the best one that was found."], table=table
        )
    return Part("Its program", code=first["source"], table=table)
