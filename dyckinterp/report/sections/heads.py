"""A look inside one typical twin of each label."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

import dyckinterp
from dyckinterp import plot
from dyckinterp.circuits.localization.result import Localization
from dyckinterp.language.shipped_tasks.brackets.rules import FIRST_SYMBOL
from dyckinterp.language.task import Task, as_slug
from dyckinterp.population.twin import Twin
from dyckinterp.report.blocks import Aside, Block, Bullets, Figure, Heading, Section
from dyckinterp.report.examples import shown_string
from dyckinterp.report.profiles import summary_of
from dyckinterp.report.run import Run
from dyckinterp.report.wording import count_of, out_of, prose, with_code
from dyckinterp.stats import frames
from dyckinterp.stats.dynamics import distance_from_typical
from dyckinterp.twins.config import FACTORS

CHEAP_HEADS = 8  # up to this many, a typical twin is analysed on the spot, in seconds
COUNTING_BELOW = 0.1  # the OOD accuracy of a twin that has lost its FIRST-SYMBOL heads and only counts


def section(run: Run) -> Section | None:
    task, good = run.task, run.everyone[frames.converged(run.everyone)]
    if task is None or not run.rules or good.empty:
        return None
    result = Section("inside", "Inside", "What goes on inside a typical twin?")
    transformers = run.good[run.good["arch"] == "transformer"]
    if task.has("localization") and (localized := run.analysis_of_all("localization", transformers)) is not None:
        result.tables["localization"] = run.analysis("localization", run.grid)
        _add_removal(run, result, localized)
    shown = [run.population[name] for name in typical(run, good)]
    blocks = [block for twin in shown for block in _exhibit(run, task, twin)]
    if blocks:
        result.add(*_introduction(run, task, any(twin.arch != "lstm" for twin in shown)), *blocks)
        _share_one_scale([block for block in blocks if isinstance(block, Figure)])
    return result


def typical(run: Run, good: pd.DataFrame) -> list[str]:
    """For each label, the twin that was most like the others: a transformer with weights, if there is one."""
    if run.is_ours:
        distance = good["name"].map(distance_from_typical(run.select(good)))
    else:
        distance = (good["ood_acc"] - good.groupby("rule")["ood_acc"].transform("median")).abs()
    is_absent = ~good["shipped"] if run.is_ours and "shipped" in good else False
    order = pd.DataFrame({"absent": is_absent, "lstm": good["arch"] == "lstm", "distance": distance})
    best = good.loc[order.sort_values(list(order), kind="stable").index].groupby("rule")["name"].first()
    return [best[label] for label in frames.labels_of(good) if label in best]


def _add_removal(run: Run, result: Section, localized: pd.DataFrame) -> None:
    """On a user's own OOD set, OOD accuracy says nothing of the heuristic."""
    if run.data is None or run.data.rule_test is not run.data.ood_test:
        return
    heads = localized.dropna(subset="first_symbol").astype({"first_symbol": bool}).groupby("name")
    after = heads.agg({"first_symbol": "any", "id_acc_after": "first", "ood_acc_after": "first"})
    twins = run.good[run.good["rule"] == FIRST_SYMBOL].join(after, on="name", how="inner")
    counts = (twins["ood_acc_after"] < COUNTING_BELOW) & (twins["id_acc_after"] >= run.converged_at)
    if (removed := twins["first_symbol"] & counts).any():
        result.find(
            f"Making some heads attend uniformly turns {out_of(removed)} FIRST-SYMBOL twins into EQUAL-COUNT twins."
        )
        result.add(
            f"In {count_of(twins, removed)} of the FIRST-SYMBOL twins, making the heads behind that rule attend "
            f"uniformly takes OOD accuracy below {COUNTING_BELOW}, and the twin still counts as converged."
        )


def _introduction(run: Run, task: Task, has_heads: bool) -> Iterator[Block]:
    over = " throughout training. One whose weights are at hand is preferred" if run.is_ours else ""
    yield f"For each label, this shows the twin whose OOD accuracy was nearest to that label's median{over}."
    if not has_heads:
        yield Aside(prose("`L0U1` is unit 1 of layer 0. The *depth* is the count of `(` less that of `)` so far."))
        return
    yield prose(
        "A *head* is one of a layer's attention heads, and `L0H1` is head 1 of layer 0. To *mean-ablate* a head is to "
        "replace its output with its mean, and to make it *uniform* is to have it attend to all positions alike."
    )
    if task.has("localization"):
        yield Aside(
            prose(
                "The *gap* is how much more often a twin says False to OOD strings that begin with `)` than to those "
                "that begin with `(`. *Counting* heads keep ID accuracy at 0.99 when all the others are replaced by "
                "constants, and a *backup counting* head is in another set that would do as well. The *depth* of a "
                "string is its count of `(` less that of `)` so far. A *violation* head attends to the places where "
                "the depth is negative, and a *sign-matching* head to those where it has the sign of the final depth. "
                "Ablating an *idle* head changes at most 1% of the answers. Bars are 95% intervals over test strings."
            )
        )


def _exhibit(run: Run, task: Task, twin: Twin) -> list[Block]:
    """The twin on one string, and its localization or else its heads' effects. Nothing if it has no figure."""
    is_lstm = twin.arch == "lstm"
    if is_lstm and not task.has("localization"):
        return []
    stems = [as_slug(label) for label in task.labels]  # they become the names of files
    stem = as_slug(twin.rule) if len(set(stems) - {""}) == len(stems) else f"rule-{task.labels.index(twin.rule) + 1}"

    saved, figures, lines = run.stored[twin.name], [], []
    found = Localization.from_dict(saved["localization"]) if saved.get("localization") else None
    effects = saved.get("head_effects")
    try:
        model: Any = twin.model
        draw = plot.cell_traces if is_lstm else plot.attention
        figures.append(Figure(f"{stem}-string", draw(model, shown_string(run.sample))))
        if not (found or effects) and _is_cheap(twin):
            if task.has("localization"):
                found = dyckinterp.localize(model, run.population.data)
            else:
                effects = dyckinterp.head_effects(model, run.population.data).to_dict("list")
    except (OSError, ValueError) as error:  # no weights here, or a sweep has moved on
        lines.append(_without_weights(twin, error))
    if found:
        figures.append(Figure(f"{stem}-circuit", plot.localization(found)))
        lines[:0] = map(with_code, summary_of(found))
    elif effects:
        figures.append(Figure(f"{stem}-heads", plot.head_effects(pd.DataFrame(effects))))
    else:
        lines.append(prose("To see what each head does, run `{}` and write the report again.", run.how_to_analyse()))
    return [Heading(f"A typical {twin.rule} twin: {twin.name}"), Bullets(lines), *figures] if figures else []


def _without_weights(twin: Twin, error: Exception) -> str:
    if not twin.row.get("shipped", True) and isinstance(error, FileNotFoundError):
        return prose(
            "Its weights do not ship, so its attention is not shown. `di.regrow({})` trains it again.", repr(twin.name)
        )
    return f"It is not shown in full: {error}"


def _is_cheap(twin: Twin) -> bool:
    is_narrow = twin.d_model <= FACTORS["d_model"].default
    return twin.arch == "transformer" and is_narrow and twin.n_layers * twin.n_heads <= CHEAP_HEADS


def _share_one_scale(figures: list[Figure]) -> None:
    traces = [trace for each in figures for trace in each.figure.data]
    maps = [trace for trace in traces if trace.type == "heatmap"]  # only attention is drawn as one
    highest = max((trace.zmax for trace in maps), default=1)
    for trace in maps:
        trace.zmax = highest
