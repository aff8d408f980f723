"""Any values over training: each twin's own curve, and means with their intervals."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb

from dyckinterp import checks, stats
from dyckinterp.errors import BadValue
from dyckinterp.language.shipped_tasks.brackets.rules import EQUAL_COUNT
from dyckinterp.plot import groups, style
from dyckinterp.plot.layout import panels
from dyckinterp.plot.marks import about_marks, mark_traces, marks_of
from dyckinterp.plot.style import INK, SERIES, text
from dyckinterp.population.population import Population
from dyckinterp.stats import crossed, frames, timelines
from dyckinterp.stats.frames import Columns, Twins

MOST_CURVES, MOST_POINTS, MOST_MEANS, MOST_PANELS = 300, 250, 40, 24
NO_HISTORY = "These twins have no accuracies on record from before their end."
ACCURACIES = {"id_acc": "#666666", "ood_acc": "#D55E00"}  # with their colours
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross")  # they tell lines apart in black and white
Trace = dict[str, Any]


class Line(NamedTuple):
    """How one value is drawn."""

    value: str
    label: str
    colour: str
    symbol: str


def training_curves(
    twins: Twins,
    value: str | Sequence[str | Sequence[str]] | None = None,
    by: Columns = None,
    *,
    labels: Mapping[str, str] | None = None,
    title: str | None = None,
    log_x: bool | None = None,
) -> go.Figure:
    """Values over training, from a Population or a timeline such as `pop.map(f, at=...)` returns.

    Without `value`, this is the paper's Figure 5: each twin's OOD accuracy, with marks where it converged in and out of
    distribution. With it, each value has its mean and 95% interval from `stats.means`, at the points that all of a
    panel's counted twins have. A value that has a row to itself also has each twin's own curve.

    Args:
        value: One column or several. ID and OOD accuracy share a row of panels, losses share another, and all other
            values a third. Lists within the list, as in `[["gap"], ["id_acc", "ood_acc"]]`, give the rows yourself.
        by: The columns whose combinations each get a column of panels. The default is the number of layers and the
            objective. LSTMs are never pooled with transformers, nor are the losses of different objectives.
        labels: Words for some values, by column. A value that is named after a rule takes that rule's colour.
        title: The figure's title.
        log_x: Whether examples are on a log axis. By default they are if the points crowd at the start.
    """
    rows = [["ood_acc"]] if value is None else _rows_of(value)
    values = [each for row in rows for each in row]
    words = {each: said[0].upper() + said[1:] for each, said in timelines.TITLES.items()} | {"loss": "Training loss"}
    words |= labels or {}
    words = {each: text(words.get(each, each)) for each in values}
    if title is None:
        title = f"{words[values[0]]} over training" if len(values) == 1 else "Means over training"
    else:
        title = text(title)
    if not has_timeline(twins):
        return style.nothing(title, NO_HISTORY)

    timeline = timelines.timeline_of(twins, *values)
    table = frames.table_of(last_rows(timeline), *frames.as_list(by))
    apart = groups.layers_of(table) if by is None else frames.as_list(by)
    if by is None or any("loss" in each for each in values):
        apart = list(dict.fromkeys([*apart, *frames.varying(table, ["objective"])]))
    columns = groups.panels_of(table, apart)
    if len(columns) > MOST_PANELS:
        raise BadValue(
            f"these twins would need {len(columns):,} columns of panels, and there is room for {MOST_PANELS}."
        )
    shown = set(table["name"].sample(min(MOST_CURVES, len(table)), random_state=0))
    log_x = _crowds_at_the_start(timeline["examples"]) if log_x is None else log_x
    marks = marks_of(twins, timeline, shown) if value is None else None
    hides_the_start = log_x and timeline["examples"].min() <= 0
    if hides_the_start:  # plotly would draw a level line from the edge, at a value that no twin had there
        timeline = timeline[timeline["examples"] > 0]
    curves = dict(list(timeline.groupby("name", sort=False)))

    height, narrowest = (190, 480) if value is None else (170, 120)  # twins' own curves need the full width
    figure = panels([height] * len(rows), len(columns), list(columns), share_x=True, share_y=True, narrowest=narrowest)
    lines, drawn, means = _lines_of(words, table), [], []
    for column, panel in enumerate(columns.values(), 1):
        counted = None if value is None else _shared_points(timeline[timeline["name"].isin(panel["name"])])
        own = panel[panel["name"].isin(shown & curves.keys())]
        for row, in_row in enumerate(rows, 1):
            traces = []
            for line in (lines[each] for each in in_row):
                has_means = counted is not None and counted[line.value].notna().any()
                if len(in_row) == 1 or not has_means:
                    traces += _own_curves(own, curves, line, marks, by_rule=len(in_row) == 1, faint=has_means)
                if has_means:
                    means.append(stats.means(counted, "examples", line.value))
                    traces += _mean_and_band(means[-1], line, is_alone=len(in_row) == 1)
            traces += [] if marks is None else mark_traces(marks[marks["name"].isin(own["name"])])
            drawn += [(trace, row, column) for trace in traces]
    _add(figure, drawn)

    for row, in_row in enumerate(rows, 1):
        is_share = all(crossed.bounds_of(timeline[each]) == crossed.SHARE for each in in_row)
        figure.update_yaxes(range=[-0.06, 1.06] if is_share else None, zeroline=False, row=row)
        figure.update_yaxes(title=_row_title(timeline, in_row, words), row=row, col=1)
    figure.update_xaxes(matches="x", **({"type": "log", "dtick": 1} if log_x else {}))
    figure.update_xaxes(title="Examples seen", row=len(rows))
    remarks = [
        _about_means(means, timeline) if value is not None else "",
        f"The curves are of a random {MOST_CURVES} of the {len(table):,} twins." if len(shown) < len(table) else "",
        about_marks(marks),
        "The log axis leaves out the start, at 0 examples." if hides_the_start else "",
        style.pooled_over(table, *apart),
    ]
    return style.finish(figure, title, *remarks)


def has_timeline(twins: Twins) -> bool:
    if isinstance(twins, Population):
        return frames.has_history(twins)
    return not isinstance(twins, pd.DataFrame) or "examples" in (*twins.columns, *twins.index.names)


def last_rows(timeline: pd.DataFrame) -> pd.DataFrame:
    """A row a twin, in which `rule` is the label that it ended with."""
    table = timeline.drop_duplicates("name", keep="last")
    return table.assign(rule=table["final_rule"]) if "final_rule" in table else table


def thinned(count: int, most: int) -> np.ndarray:
    """The places of at most so many of `count` points, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _rows_of(value: Any) -> list[list[str]]:
    asked = list(value) if pd.api.types.is_list_like(value) else [value]
    if any(map(pd.api.types.is_list_like, asked)):
        rows = [frames.as_list(row) for row in asked]
    else:
        kinds: dict[tuple[bool, bool], list[str]] = {}
        for each in dict.fromkeys(frames.as_list(asked)):
            kinds.setdefault((each in ACCURACIES, "loss" in each), []).append(each)
        rows = list(kinds.values())
    if not rows or not all(rows):
        raise BadValue("value must name at least one column of the timeline for each row of panels.")
    return rows


def _crowds_at_the_start(examples: pd.Series) -> bool:
    """Whether the points span enough for a log axis, and the steps between them grow at least fivefold."""
    points = np.unique(examples[examples > 0])
    steps = np.diff(points)
    return len(points) > 3 and points[-1] >= 30 * points[0] and bool(steps[-3:].max() >= 5 * steps[:3].mean())


def _lines_of(words: dict[str, str], table: pd.DataFrame) -> dict[str, Line]:
    rule_colours = style.rule_colours(table)
    unused = {rule.lower(): rule_colours[rule] for rule in frames.rules_of(table) if len(rule) > 2}
    if EQUAL_COUNT in rule_colours:
        unused["counting"] = rule_colours[EQUAL_COUNT]
    others, lines = itertools.cycle(SERIES), {}
    for (value, label), symbol in zip(words.items(), itertools.cycle(SYMBOLS)):
        rule = next((rule for rule in unused if rule in f"{label} {value.replace('_', '-')}".lower()), None)
        colour = ACCURACIES.get(value) or unused.pop(rule or "", None) or next(others)
        lines[value] = Line(value, label, colour, symbol)
    return lines


def _row_title(timeline: pd.DataFrame, values: list[str], words: dict[str, str]) -> str:
    if len(values) == 1:
        return words[values[0]]
    if set(values) <= set(ACCURACIES):
        return "Accuracy"
    return "Share of twins" if all(timeline[each].dtype == "boolean" for each in values) else "Mean"


def _add(figure: go.Figure, drawn: Iterable[tuple[Trace, int, int]]) -> None:
    """Each name stands in the legend once."""
    named, traces, rows, columns = {""}, [], [], []
    for trace, row, column in drawn:
        traces.append({"legendgroup": trace["name"], "showlegend": trace["name"] not in named, **trace})
        named.add(trace["name"])
        rows.append(row)
        columns.append(column)
    figure.add_traces(traces, rows=rows, cols=columns)


def _own_curves(
    table: pd.DataFrame,
    curves: dict[str, pd.DataFrame],
    line: Line,
    marks: pd.DataFrame | None,
    by_rule: bool,
    faint: bool,
) -> list[Trace]:
    """Each is a staircase, since a slope between two evaluations would pass through values that are not on record."""
    traces, colours = [], style.rule_colours(table) if len(table) else {}
    for name, rule in zip(table["name"], table.get("rule", [None] * len(table)), strict=True):
        examples, values = (
            curves[name]["examples"].to_numpy(),
            curves[name][line.value].to_numpy(np.float32, na_value=np.nan),
        )
        is_kept = np.isin(examples, [] if marks is None else marks["examples"][marks["name"] == name])
        is_kept[thinned(len(examples), MOST_POINTS)] = True
        label, colour = (line.label, line.colour)
        if by_rule:
            label, colour = (text(rule), colours[rule]) if rule in colours else ("one twin", style.GREY)
        look = {
            "line": {"color": colour, "width": 1.6 if len(table) < 10 else 1, "shape": "hv"},
            "opacity": 0.4 if faint else 0.7,
        }
        hover = f"{text(name)}<br>{line.label} %{{y:.3g}} at %{{x:,}}<extra></extra>"
        places = {"x": examples[is_kept], "y": values[is_kept], "mode": "lines" if len(examples) > 1 else "markers"}
        traces.append({"name": label, "hovertemplate": hover, **places, **look})
    return traces


def _counted(timeline: pd.DataFrame) -> pd.DataFrame:
    return timeline[frames.converged(timeline) & ~frames.is_fork(timeline)]


def _shared_points(timeline: pd.DataFrame) -> pd.DataFrame:
    """The counted twins at the points that they all have. At other points a mean would move as twins came and went."""
    counted = _counted(timeline)
    twins_at = counted.groupby("examples").size()
    shared = twins_at.index[twins_at == counted["name"].nunique()]
    return counted[counted["examples"].isin(shared[thinned(len(shared), MOST_MEANS)])]


def _mean_and_band(means: pd.DataFrame, line: Line, is_alone: bool) -> list[Trace]:
    name, colour = ("mean", INK) if is_alone else (line.label, line.colour)
    fill: Trace = {"fill": "toself", "fillcolor": "rgba({}, {}, {}, 0.15)".format(*hex_to_rgb(colour)), "mode": "none"}
    has_interval, bands = means["low"].notna(), []
    for _, run in means[has_interval].groupby((~has_interval).cumsum()):  # a band does not bridge a point without one
        outline = {"x": [*run["examples"], *run["examples"][::-1]], "y": [*run["low"], *run["high"][::-1]]}
        bands.append({"name": "", "legendgroup": name, "hoverinfo": "skip", **outline, **fill})
    hover = [
        f"{line.label} at {row.examples:,.0f}<br>mean {row.mean:.3g} over {checks.count(row.n, 'twin')}"
        + ("" if pd.isna(row.low) else f" ({row.low:.3g} to {row.high:.3g})")
        for row in means.itertuples()
    ]
    look = {"line": {"color": colour, "width": 1.8}, "marker": {"size": 4, "symbol": line.symbol}}
    places = {"x": means["examples"].to_numpy(), "y": means["mean"].to_numpy(), "mode": "lines+markers"}
    return [*bands, {"name": name, "hovertext": hover, "hoverinfo": "text", **places, **look}]


def _about_means(means: list[pd.DataFrame], timeline: pd.DataFrame) -> str:
    if not means:
        return "Each line is one twin. A mean needs converged twins that are not forks, measured at the same points."
    points = pd.concat(means).query("n > 0")
    fewest, most = points["n"].min(), points["n"].max()
    twins = checks.count(most, "twin") if fewest == most else f"{fewest} to {most} twins"
    remark = f"Means over {twins}."
    if points["low"].notna().any():
        remark = f"Means over {twins}, with 95% intervals over seeds."
    if points["low"].isna().any():
        remark += " Where a mean has no band, the seeds are too few for an interval."
    if left_out := timeline["name"].nunique() - _counted(timeline)["name"].nunique():
        remark += f" The means leave out {checks.count(left_out, 'twin')} as unconverged, unfinished or forked."
    return remark
