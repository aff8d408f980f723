"""Computes what goes into a report: its tables, figures and typical twins."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd
import plotly.graph_objects as go

import dyckinterp
from dyckinterp import plot, stats
from dyckinterp.errors import BadValue
from dyckinterp.language.labels import differ_on
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import as_slug
from dyckinterp.population import stored
from dyckinterp.population.population import Population
from dyckinterp.population.twin import Twin
from dyckinterp.report import subjects
from dyckinterp.report.findings import findings
from dyckinterp.report.profiles import command_on, summary_of
from dyckinterp.report.wording import Finding
from dyckinterp.stats.analyses import verified
from dyckinterp.stats.comparison import MOST_LEVELS, holm
from dyckinterp.stats.dynamics import distance_from_typical
from dyckinterp.stats.embedding import as_no_rule
from dyckinterp.stats.forks import pooled
from dyckinterp.stats.frames import FAMILY, converged, has_history, is_fork, varying, varying_within_arch
from dyckinterp.training.flip_search import ONE_EXAMPLE
from dyckinterp.twins.config import BEYOND_THE_PAPER, FACTORS

CHEAP_HEADS = 8  # up to this many, a typical twin is localized on the spot, in seconds


@dataclass(frozen=True)
class Exhibit:
    """A typical twin of one rule."""

    twin: Twin
    summary: list[str]
    figures: list[str]


@dataclass(frozen=True)
class Content:
    population: Population
    findings: list[Finding]
    tables: dict[str, pd.DataFrame]
    figures: dict[str, go.Figure]
    exhibits: list[Exhibit]


def build(population: Population) -> Content:
    table, forked = population.table, is_fork(population.table)
    tables = {"twins": table.merge(stats.convergence(population), how="left") if has_history(population) else table}
    figures = {
        "curves": plot.training_curves(population),
        "heatmap-depth": plot.heatmap_by_depth(population),
        "heatmap-decay": plot.heatmap_by_weight_decay(population),
    }
    if not forked.all():
        _add_the_grid(population.where(~forked), tables, figures)
    if forked.any() and population.task.rules:
        tables |= {"fate": stats.fate(table), "forks": pooled(table)}
        figures["fate"] = plot.fate(tables["fate"])
    typical = _typical(population.where(converged(table)))
    exhibits = [_exhibit(population, population[name], figures) for name in typical]
    _share_one_scale(figures[name] for exhibit in exhibits for name in exhibit.figures)
    return Content(population, findings(population, tables), tables, figures, exhibits)


def _add_the_grid(population: Population, tables: dict[str, pd.DataFrame], figures: dict[str, go.Figure]) -> None:
    """All that takes twins as draws from a grid, which forks are not."""
    table = population.table
    good = population.where(converged(table))
    analysed = population.analysis("head_scores", missing="skip")
    has_predictions = all(twin.predictions for twin in population)  # a shipped experiment has none
    embedded = stats.embed(good) if len(good) and has_predictions else None
    if embedded is not None:
        tables["twins"] = tables["twins"].merge(embedded[["name", "cluster"]].astype({"cluster": "Int64"}), how="left")
    if has_predictions and population.task.rules and len(population.task.answers) > 2:
        tables["twins"] = tables["twins"].assign(as_no_rule=tables["twins"]["name"].map(as_no_rule(population)))

    unusual = varying_within_arch(table, [*BEYOND_THE_PAPER, "start_sha256"])
    by = ["n_layers", *unusual, "weight_decay"]
    tables |= {"rules": stats.rule_shares(table, by)} if population.task.rules else {"means": stats.means(table, by)}
    tables |= {"tests": _tests(table), "variance": stats.variance_components(table)}
    if population.task.has("replication"):
        tables |= {"replication": stats.replication(population), "cells": stats.published_cells(population)}
    # Twins analysed by choice would be no fair sample.
    if len(analysed) and set(good.where(arch="transformer").names) <= set(analysed["name"]):
        tables["prediction"] = stats.predict_rule(table[table["arch"] == "transformer"], analysed)
        tables["localization"] = population.analysis(missing="skip")
    circuits = population.analysis("circuits", missing="skip")
    if len(circuits) and set(good.where(arch="transformer").names) <= set(circuits["name"]):
        tables["circuits"] = stats.circuits(table[table["arch"] == "transformer"], circuits, ["n_layers", "rule"])
        tables["edges"] = circuits
    if factors := [name for name in unusual if name in FACTORS]:
        figures["settings"] = plot.ood_by_setting(table, factors)
        if "jumps" in tables["twins"] and factors != ["mix"]:
            tables["settings"] = subjects.settings_table(tables["twins"][~is_fork(tables["twins"])])
    if "mix" in factors and population.task.rules:
        with suppress(BadValue):  # no mixed twin has an unmixed one beside it
            tables["mixes"] = stats.mix_effects(table)
            figures["mixes"] = plot.data_effects(tables["mixes"])
    _add_further_analyses(good, tables)
    if "flips" in tables:
        causes = (tables["flips"]["verdict"] == ONE_EXAMPLE).groupby(tables["flips"]["name"]).sum()
        figures["flips"] = plot.flips(good[str(causes.idxmax())], tables["flips"])
    if has_predictions:
        figures["embedding"] = plot.embedding(population, embedded)
    figures |= {
        "histogram": plot.ood_histogram(table),
        "depth": plot.ood_by_depth(table),
        "factors": plot.ood_by_factor(table),
        "variance": plot.variance_components(tables["variance"]),
    }


def _add_further_analyses(good: Population, tables: dict[str, pd.DataFrame]) -> None:
    """Each only if all the converged twins have it, since those analysed by choice would be no fair sample."""
    analyses = [stored.read(good, twin) for twin in good]
    for name in ("flips", "verification", "interchange", "programs"):
        if all(name in analysis for analysis in analyses) and len(found := good.analysis(name, missing="skip")):
            found = verified(good.table, found) if name == "verification" else found
            tables |= {name: found} if len(found) else {}


def _tests(table: pd.DataFrame) -> pd.DataFrame:
    """Depth, then each other factor that varies within depths, under one Holm correction.

    Twins are matched, since a folder that has gathered several sweeps need not be a full grid.
    """
    good = table[converged(table)]
    parts = {"n_layers": stats.compare(table, "n_layers", matched=True)} if varying(table, ["n_layers"]) else {}
    if varying(table, ["weight_decay"]):
        some = sorted(set(table["weight_decay"]) - {0})
        groups = {"none": [0], "some": some} if (table["weight_decay"] == 0).any() else None
        parts["weight_decay"] = stats.compare(table, "weight_decay", "n_layers", groups, matched=True)
    for factor in (column for column in FAMILY if column not in ("arch", "n_layers", "weight_decay", "start_sha256")):
        if varying_within_arch(good, [factor]) and table[factor].nunique() <= MOST_LEVELS:
            within = [*varying(table, ["arch"]), "n_layers"]
            parts[factor] = stats.compare(table[table[factor].notna()], factor, within, matched=True)
    if not parts:
        return pd.DataFrame()
    tests = pd.concat(
        [part.astype({"a": object, "b": object}).assign(factor=factor) for factor, part in parts.items()],
        ignore_index=True,
    )
    first = [column for column in ("factor", "arch", "n_layers") if column in tests]
    return tests[[*first, *tests.columns.difference(first, sort=False)]].assign(p_holm=holm(tests["p_value"]))


def _typical(population: Population) -> list[str]:
    """For each rule, the twin whose training was most like the others': a transformer with weights, if there is one."""
    if not len(population):
        return []
    table = population.table
    order = {
        "absent": ~table.get("shipped", pd.Series(True, table.index)),
        "lstm": table["arch"] == "lstm",
        "distance": table["name"].map(distance_from_typical(population)),
    }
    best = table.assign(**order).sort_values(list(order), kind="stable").groupby("rule")["name"].first()
    return [best[rule] for rule in population.task.labels if rule in best]


def _share_one_scale(figures: Iterable[go.Figure]) -> None:
    maps = [trace for figure in figures for trace in figure.data if trace.type == "heatmap"]
    highest = max((trace.zmax for trace in maps), default=1)
    for trace in maps:
        trace.zmax = highest


def shown_string(data: Splits) -> str:
    """An OOD string of middling length. If it can be, it is one that tells the last two rules apart."""
    strings, verdicts = data.rule_test, list(data.rule_test.verdicts.values())
    if len(verdicts) > 1 and (differ := differ_on(verdicts[-1], verdicts[-2])).any():
        strings = strings[differ]
    return sorted(strings.strings, key=len)[len(strings) // 2] if len(strings) else ""


def _exhibit(population: Population, twin: Twin, figures: dict[str, go.Figure]) -> Exhibit:
    """The twin on one string, and its localization or else its heads' effects. It adds their figures to `figures`."""
    task, is_lstm = population.task, twin.arch == "lstm"
    if is_lstm and not task.has("localization"):
        advice = "An LSTM has no heads to show. `di.patch(model, rule, over='units')` ranks its units."
        return Exhibit(twin, [advice], [])
    stems = [as_slug(label) for label in task.labels]  # they become the names of files
    stem = as_slug(twin.rule) if len(set(stems) - {""}) == len(stems) else f"rule-{task.labels.index(twin.rule) + 1}"

    own, summary = {}, []
    found, effects = stored.localization(population, twin), stored.read(population, twin).get("head_effects")
    try:
        model: Any = twin.model
        draw = plot.cell_traces if is_lstm else plot.attention
        own[f"{stem}-string"] = draw(model, shown_string(population.data))
        if not (found or effects) and _is_cheap(twin):
            if task.has("localization"):
                found = dyckinterp.localize(model, population.data)
            else:
                effects = dyckinterp.head_effects(model, population.data).to_dict("list")
    except (OSError, ValueError) as error:  # no weights here, or a sweep has moved on
        summary.append(_without_weights(twin, error))
    if found:
        own[f"{stem}-circuit"] = plot.localization(found)
        summary += summary_of(found)
    elif effects:
        own[f"{stem}-heads"] = plot.head_effects(pd.DataFrame(effects))
    else:
        summary.append(f"Run `{command_on(population, 'analyze')}` to see its circuit here.")
    figures |= own
    return Exhibit(twin, summary, list(own))


def _without_weights(twin: Twin, error: Exception) -> str:
    if not twin.row.get("shipped", True) and isinstance(error, FileNotFoundError):
        return f"Its weights do not ship, so its attention is not shown. `di.regrow({twin.name!r})` trains it again."
    return f"Not shown in full: {error}"


def _is_cheap(twin: Twin) -> bool:
    is_narrow = twin.d_model <= FACTORS["d_model"].default
    return twin.arch == "transformer" and is_narrow and twin.n_layers * twin.n_heads <= CHEAP_HEADS
