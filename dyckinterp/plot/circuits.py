"""Figures of one twin's insides. They take the tables that the circuit functions return, or a model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import sample_colorscale

import dyckinterp as di
from dyckinterp import checks
from dyckinterp.circuits.localization.result import Localization
from dyckinterp.errors import BadValue
from dyckinterp.language import variables
from dyckinterp.language.labels import CONVERGED_ACCURACY
from dyckinterp.language.shipped_tasks.brackets.rules import EQUAL_COUNT, FIRST_SYMBOL
from dyckinterp.language.task import Task
from dyckinterp.plot.layout import panels
from dyckinterp.plot.style import INK, RULE_COLOURS, SERIES, finish, require_result, text

if TYPE_CHECKING:
    from dyckinterp.interventions.sites import Heads
    from dyckinterp.models.examination import Model

SHOWN_UNITS = 4
MEASURES = ("node", "places", "activation", "effect", "effect_se", "variance_explained")  # the rest are variables


def _one_twin(table: Any, maker: str, *columns: str) -> pd.DataFrame:
    """A function's table, computed if given a model."""
    if not isinstance(table, pd.DataFrame):
        table = getattr(di, maker)(table)
    require_result(table, columns, f"di.{maker} returns for one twin")
    return table


def _labels(table: pd.DataFrame) -> list[str]:
    kind = "unit" if "unit" in table else "head"
    return [f"L{layer}{kind[0].upper()}{index}" for layer, index in zip(table["layer"], table[kind], strict=True)]


def _along(string: str, task: Task, height: float) -> tuple[go.Figure, list[str]]:
    """A figure along one string's tokens, and their names. A variable such as depth may have a second row."""
    if not isinstance(string, str):
        raise BadValue(f"this figure shows one string, not {type(string).__name__}.")
    tokens, labels = di.Dataset(string, task=task).tokens, list(map(text, task.alphabet.token_labels(string)))
    shown = task.parts.shown_variable
    heights = [height, 110] if shown else [height]
    figure = panels(heights, share_x=True)
    if shown:
        _draw_variable(figure, shown, task.parts.variables[shown].values(tokens)[0, : len(labels)], labels)
    ticks = {"tickvals": list(range(len(labels))), "ticktext": ["S", *labels[1:-1], "E"], "type": "linear"}
    figure.update_xaxes(**ticks, range=[-0.5, len(labels) - 0.5], showgrid=False, zeroline=False)
    return figure.update_xaxes(title="Token (S is START, E is END)", row=len(heights)), labels


def _draw_variable(figure: go.Figure, name: str, values: np.ndarray, labels: list[str]) -> None:
    marker = {"color": np.where(values < 0, SERIES[2], INK).tolist(), "size": 7}
    hover = {"hovertext": labels, "hovertemplate": "%{hovertext} at %{x}: " + name + " %{y}<extra></extra>"}
    figure.add_scatter(
        y=values,
        mode="lines+markers",
        line={"color": INK, "width": 1},
        marker=marker,
        **hover,
        showlegend=False,
        row=2,
        col=1,
    )
    figure.update_yaxes(
        title=name.capitalize(), zerolinecolor="#999999", tickformat="d", dtick=1 + np.ptp(values) // 5, row=2
    )


def attention(model: Model, string: str, head: Heads = "all") -> go.Figure:
    """Where each head looks from END. A bracket string has its depth profile below.

    `head` names the heads to show, written as for `ablate`.
    """
    from dyckinterp.interventions.sites import heads_in
    from dyckinterp.models.text_input import task_of

    table = di.attention(model, [string])
    rows = table[table["query_token"] == "END"].pivot(index=["layer", "head"], columns="key", values="attention")
    rows = rows.loc[heads_in(model, head)]  # type: ignore[arg-type]
    figure, labels = _along(string, task_of(model), 30 + 24 * len(rows))
    figure.add_heatmap(
        z=rows.to_numpy(),
        y=_labels(rows.reset_index()),
        text=[labels] * len(rows),
        hovertemplate="%{y} to %{text} at %{x}: %{z:.3f}<extra></extra>",
        colorscale="Blues",
        zmin=0,
        zmax=max(0.2, rows.max(axis=None)),  # so that near-uniform attention looks it
        ygap=2,
        colorbar={"title": {"text": "Attention"}},
    )
    figure.update_yaxes(title="Head", type="category", autorange="reversed", showgrid=False, row=1)
    return finish(figure, "Attention from END", _answer_to(model, string))


def _answer_to(model: Model, string: str) -> str:
    from dyckinterp.models.text_input import task_of

    alphabet, prediction = task_of(model).alphabet, di.predict(model, string)[0]
    if alphabet.is_true_or_false:
        return f"P(True) = {prediction:.3f}"
    answer = alphabet.answers[prediction.argmax()]
    return f"It answers “{text(answer)}”, with a probability of {prediction.max():.3f}."


def cell_traces(model: Model, string: str, unit: Heads | None = None) -> go.Figure:
    """An LSTM's cell states along a string. A bracket string has its depth below.

    `unit` names the cells, written as for `ablate`. For brackets, the default is those that track the depth best.
    """
    from dyckinterp.circuits.localization.units import depth_correlations
    from dyckinterp.interventions.sites import units_in
    from dyckinterp.language.drawing import as_dataset
    from dyckinterp.models.any_model import data_for, to_numpy

    if not isinstance(model, di.HookedLSTM):
        raise BadValue("cell_traces needs an LSTM. For a transformer there is plot.attention.")
    if unit is None:
        model.task.require("localization", "unit= to name the cells to show")
        units = list(depth_correlations(model, as_dataset(data_for(model, None)).tokens))[:SHOWN_UNITS]
    else:
        units = units_in(model, unit)
    figure, labels = _along(string, model.task, 230)
    cells = di.cache(model, string, "cell")
    for index, (layer, which) in enumerate(units):
        trace = to_numpy(cells[f"blocks.{layer}.hook_cell"][0, : len(labels), which])
        line = {"color": SERIES[index % len(SERIES)]}
        figure.add_scatter(y=trace, name=f"L{layer}U{which}", line=line, hovertext=labels, showlegend=True)
    shown = model.task.parts.shown_variable
    title = f"Cell states against {shown}" if shown else "Cell states"
    return finish(figure.update_yaxes(title="Cell state", row=1), title)


def head_effects(effects: pd.DataFrame | Model) -> go.Figure:
    """The change in ID and OOD accuracy when each head is ablated, from one twin's `di.head_effects` or its model."""
    table = _one_twin(effects, "head_effects", "layer", "head")
    columns = [column.split("_change_") for column in table.columns if "_change_" in column]
    splits, methods = (list(dict.fromkeys(parts[i] for parts in columns)) for i in (0, 1))
    if not columns:
        raise BadValue("this figure needs the table that di.head_effects returns for one twin.")
    figure = panels([190] * len(splits), share_x=True)
    for split, method in columns:
        row, colour = splits.index(split) + 1, SERIES[methods.index(method) % len(SERIES)]
        values = table[f"{split}_change_{method}"]
        figure.add_bar(
            x=_labels(table),
            y=values,
            name=text(method),
            legendgroup=method,
            showlegend=row == 1,
            marker_color=colour,
            row=row,
            col=1,
        )
        figure.update_yaxes(title=f"Change in {text(split.upper())} accuracy", row=row)
    reach = max(0.05, 1.1 * table.filter(like="_change_").abs().max(axis=None))
    figure.update_yaxes(range=[-reach, reach], zerolinecolor=INK)
    figure.update_xaxes(type="category").update_xaxes(title="Head", row=len(splits))
    return finish(figure.update_layout(legend_title="Ablation"), "Ablating one head at a time")


def patching(patched: pd.DataFrame | Model) -> go.Figure:
    """How much of the difference within the pairs each patch carries, from one twin's `di.patch` or its model."""
    table = _one_twin(patched, "patch", "restored", "effect", "clean", "corrupt")
    value = "restored" if table["restored"].notna().all() else "effect"
    grid = _patched_grid(table, value)
    across, down = grid.columns.name, grid.index.name
    reach = max(0.1 if across in ("Neuron", "Unit") else 1, grid.abs().max(axis=None))
    figure = panels([30 + (45 if down == "Layer" else 24) * len(grid)]).add_heatmap(
        z=grid.to_numpy(),
        x=list(map(text, grid.columns)),
        y=list(map(text, grid.index)),
        zmin=-reach,
        zmax=reach,
        colorscale="RdBu",
        texttemplate="%{z:.2f}" if grid.shape[1] <= 16 and across != "Target" else "",
        hovertemplate=f"{down} %{{y}}, {across.lower()} %{{x}}: %{{z:.3f}}<extra></extra>",
        hoverongaps=False,
        colorbar={"title": {"text": "Share of the difference" if value == "restored" else "Effect"}},
    )
    figure.update_xaxes(title=across, type="category", showgrid=False)
    figure.update_yaxes(title=down, type="category", showgrid=False)
    remark = f"The metric's mean is {table['clean'].iloc[0]:.2f} on clean strings and {table['corrupt'].iloc[0]:.2f}"
    remark += " on corrupt ones."
    if "told_apart" in table:
        remark += f" The twin tells {table['told_apart'].iloc[0]:.0%} of the pairs apart."
    return finish(figure, "Patching one site at a time", remark)


def _patched_grid(table: pd.DataFrame, value: str) -> pd.DataFrame:
    """Rows and columns in the model's order, named by their axis titles."""
    if "source" in table:
        down, across = "source", "target"
    elif "input" in table:
        table, down, across = table.assign(head=_labels(table)), "input", "head"
    elif "position" in table:
        table = table.sort_values("position", key=lambda position: position % 1000, kind="stable")  # END comes last
        table = table.assign(position=[{-1: "END", 0: "START"}.get(each, each) for each in table["position"]])
        down, across = "layer", "position"
    else:
        down, across = "layer", next((column for column in ("head", "neuron", "unit") if column in table), "MLP")
        table = table.assign(MLP="")
    grid = table.pivot(index=down, columns=across, values=value).loc[table[down].unique(), table[across].unique()]
    return grid.rename_axis(index=down.capitalize(), columns=across[0].upper() + across[1:])


def localization(found: Localization | Model) -> go.Figure:
    """The evidence on each head or unit, with intervals, from `di.localize` or a model. Named ones are in colour."""
    if not isinstance(found, Localization):
        found = di.localize(found)
    table, counting = found.table, RULE_COLOURS[EQUAL_COUNT]
    # column, axis title, the column that marks the named ones, their colour
    ablated = ("id_change_mean", "ID change when mean-ablated", "counting", counting)
    if "unit" in table:
        measures = [("depth_correlation", "Cell's correlation with depth", "counting", counting), ablated]
    else:
        gap = ("gap_removed", "First-symbol gap removed when uniform", "first_symbol", RULE_COLOURS[FIRST_SYMBOL])
        measures = [
            gap,
            ablated,
            ("id_acc_alone", "ID accuracy with the other heads at their mean", "counting", counting),
        ]
    labels = [f"{label} ({text(roles)})" for label, roles in zip(_labels(table), table["roles"], strict=True)]
    figure = panels([20 + 28 * len(table)], len(measures), share_y=True, narrowest=120)
    for index, (column, heading, named, colour) in enumerate(measures, 1):
        values = table[column]
        low, high = (table.get(f"{column}_{end}", values) for end in ("low", "high"))
        bars = {"array": high - values, "arrayminus": values - low, "width": 0, "color": INK, "thickness": 1.5}
        marker = {"color": np.where(table[named], colour, "#BBBBBB").tolist(), "size": 12}
        figure.add_scatter(
            x=values,
            y=labels,
            error_x=bars,
            mode="markers",
            marker=marker,
            hovertemplate="%{y}: %{x:.3f}<extra></extra>",
            row=1,
            col=index,
        )
        least, most = {"id_change_mean": (-0.5, 0), "id_acc_alone": (0.5, 1)}.get(column, (0, 1))
        span = [min(least, low.min()) - 0.05, max(most, high.max()) + 0.05]
        figure.update_xaxes(title=heading, range=span, zerolinecolor="#999999", col=index)
        if column == "id_acc_alone":
            figure.add_vline(CONVERGED_ACCURACY, line={"dash": "dot", "width": 1}, col=index)
    figure.update_yaxes(autorange="reversed", type="category").update_layout(showlegend=False)
    return finish(figure, "Where the rules live", text(found.summary[0]))


def tuning(table: pd.DataFrame, fewest: int = 5) -> go.Figure:
    """An activation, and its effect on the answer, against one or two variables.

    The last variable runs along the axis, and each value of the one before it has a line.

    `table` is from `di.tuning`. With more variables, first pick the rows with one value of the others. Combinations
    with fewer than `fewest` places are left out.
    """
    if not isinstance(table, pd.DataFrame) or table.empty or not set(MEASURES) < set(table):
        raise BadValue("plot.tuning draws a table from di.tuning, which must have a row.")
    if table["variance_explained"].nunique() > 1:
        raise BadValue("these rows are from several twins or nodes, each with a scale of its own. Pick those of one.")
    names = [name for name in table if name not in (*MEASURES, "name")]
    *by, along = [name for name in names if table[name].nunique(dropna=False) > 1] or names[-1:]
    if len(by) > 1:
        raise BadValue(f"one figure takes two variables. Pick the rows with one value of {by[0]!r}.")
    shown = table[table["places"] >= checks.whole("fewest", fewest, 1, 10**9)]
    lines = [(key[0], rows) for key, rows in shown.groupby(by, sort=False, dropna=False)] if by else [("", shown)]
    colours = SERIES if len(lines) <= len(SERIES) else sample_colorscale("Viridis", np.linspace(0, 1, len(lines)))
    is_numeric, at = variables.is_numeric(table[along]), str(table["node"].iloc[0])
    activation = "END's attention, against uniform" if at.endswith(".pattern") else "Activation"
    # A table that was stacked or read from a file no longer says which answer a positive effect favours.
    measure = f"logit of {text(table.attrs['effect_on'])}" if "effect_on" in table.attrs else "logit difference"
    figure = panels([260], 2, [activation, f"Effect of one place on the {measure}"])
    for (value, rows), colour in zip(lines, colours, strict=False):
        style = {"x": rows[along] if is_numeric else rows[along].map(text), "marker": {"color": colour}}
        style |= {"mode": "lines+markers" if is_numeric else "markers", "name": text(value), "legendgroup": text(value)}
        style["hovertext"] = [checks.count(places, "place") for places in rows["places"]]
        bars = {"array": 1.96 * rows["effect_se"], "thickness": 1, "width": 0, "color": colour}
        figure.add_scatter(y=rows["activation"], row=1, col=1, showlegend=bool(by), **style)
        figure.add_scatter(y=rows["effect"], error_y=bars, row=1, col=2, showlegend=False, **style)
    figure.update_xaxes(title=text(along), type="linear" if is_numeric else "category")
    figure.update_yaxes(zerolinecolor="#999999").update_layout(legend_title_text=text(by[0]) if by else "")
    explained = table["variance_explained"].iloc[0]
    remark = "It does not vary." if pd.isna(explained) else f"The variables explain {explained:z.0%} of its variance."
    remark += " Bars are 95% intervals."
    if len(shown) < len(table):
        remark += f" Left out for having under {fewest} places: {checks.count(len(table) - len(shown), 'combination')}."
    return finish(figure, f"{text(at)}, by {text(' and '.join(map(str, names)))}", remark)
