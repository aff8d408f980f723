"""Lays a figure out for a width, so that no text is clipped and none is printed over other text.

Plotly wraps no text and moves no panel. So a figure only says which panels it has, with `panels`, and `lay_out` decides
how many stand side by side, where lines break, which way labels run, and what margins and height all that needs.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from dyckinterp import checks
from dyckinterp.plot.lettering import LINE, height_of, longest_part, unwrap, width_of, wrap

USUAL_WIDTH = 700  # a new figure has no width of its own, and looks right at this or more
LEAST_WIDTH = 250
NARROW = 500  # below this width, letters and panels are smaller
FONT, SMALL_FONT = 13, 10
SMALLEST = 0.8  # the size of crowded labels, against that of other text
EDGE = 6  # pixels that stay blank on each side
LABELS_SHARE = 0.42  # the most of the width that the names of rows may take
COLOUR_BAR = 10  # its thickness
TICK = 3  # the pixels between a y axis and its labels


class Panel(NamedTuple):
    x: go.layout.XAxis
    y: go.layout.YAxis
    heading: go.layout.Annotation | None


def panels(
    heights: Sequence[float],
    columns: int = 1,
    headings: Sequence[str] = (),
    *,
    share_x: bool = False,
    share_y: bool = False,
    narrowest: int = 200,
    widths: Sequence[float] | None = None,
) -> go.Figure:
    """An empty figure with a row of panels for each of `heights`, in pixels. `headings` are given row by row.

    Columns that would be narrower than `narrowest` move down, below the others. `widths` are their relative widths
    while they all stand side by side.
    """
    spacing = {"horizontal_spacing": 0, "vertical_spacing": 0}
    figure = make_subplots(len(heights), columns, shared_xaxes=share_x, shared_yaxes=share_y, **spacing)
    above = {"name": "heading", "x": 0.5, "y": 1, "yanchor": "bottom", "showarrow": False}
    figure.layout.annotations = [
        {"text": heading, "xref": f"x{_number(index)} domain", "yref": f"y{_number(index)} domain", **above}
        for index, heading in enumerate(headings)
        if heading
    ]
    grid = {"heights": list(heights), "widths": list(widths or [1] * columns)}
    figure.layout.meta = {**grid, "share_y": share_y, "narrowest": narrowest}
    return figure


def within(share: float) -> dict[str, str]:
    """The option for an annotation whose letters must shrink until it takes at most this share of the first panel."""
    return {"name": f"within {share}"}


def fit(figure: go.Figure, width: int) -> go.Figure:
    """A copy of a figure that is laid out for `width` pixels, such as 325 for one column of a paper.

    Text is wrapped, panels that have no room move down, and the height follows. A figure that does not come from
    `di.plot` only gets the width.

    >>> import dyckinterp as di
    >>> di.plot.fit(di.plot.ood_by_depth(di.load_population()), 325).layout.width
    325
    """
    width, copy = checks.whole("width", width, LEAST_WIDTH, 100_000), go.Figure(figure)
    if laid_out_for(copy):
        lay_out(copy, width)
    return copy.update_layout(width=width)


def laid_out_for(figure: go.Figure) -> int | None:
    return figure.layout.meta.get("width") if isinstance(figure.layout.meta, dict) else None


def lay_out(figure: go.Figure, width: int) -> None:
    """Arranges a figure from `panels`, in place. It may have been laid out for another width before."""
    layout, size = figure.layout, SMALL_FONT if width < NARROW else FONT
    rows, scale = _rows_of(figure), size / FONT
    _list_categories(figure)

    # Across the page: the y axes take what they need, and as many columns as fit share the rest.
    heights, left = [], 0.0
    for row, usual in zip(rows, layout.meta["heights"], strict=True):
        heights.append(max(usual * scale, *(_fit_row_names(panel.y, LABELS_SHARE * width, size) for panel in row)))
        left = max(left, *(_fit_y_title(panel.y, heights[-1], size) for panel in row))
    gap = 2 * size + (0 if layout.meta["share_y"] else left)
    left, right = EDGE + left, EDGE + size
    area = width - left - right
    words = [longest_part(panel.heading.text, size) - size for row in rows for panel in row if panel.heading]
    spans = _spans(layout.meta["widths"], area, gap, max([layout.meta["narrowest"] * scale, *words]))

    # Down the page: each band has all the rows of the columns that stand side by side.
    top, places = _fit_title(layout.title, width - 2 * EDGE, size), []
    bottom = top
    for first in range(0, len(rows[0]), len(spans)):
        for row, height in zip(rows, heights, strict=True):
            band = list(zip(row[first:], spans, strict=False))
            if layout.meta["share_y"]:
                _label_only_the_first(row[0].y, [panel.y for panel, _ in band])
            bottom += size + max(_fit_heading(panel.heading, end - start + size, size) for panel, (start, end) in band)
            places += [(panel, span, (bottom, bottom + height)) for panel, span in band]
            bottom += height + max(_fit_x_axis(panel.x, end - start, size) for panel, (start, end) in band)

    highest, lowest = places[0][2][0], places[-1][2][1]
    for panel, (start, end), (upper, lower) in places:
        panel.x.domain = [start / area, min(end / area, 1)]
        panel.y.domain = [(lowest - lower) / (lowest - highest), (lowest - upper) / (lowest - highest)]
    _shrink_notes(layout.annotations, spans[0][1], size)
    bars = _fit_colour_bars(figure, area, -(bottom - lowest) / (lowest - highest), size)
    total = math.ceil(bottom + bars + _fit_legend(figure, area, size) + EDGE)
    layout.title.update(x=EDGE / width, xanchor="left", y=1 - (EDGE + layout.title.font.size) / total, yanchor="bottom")
    layout.margin = {"l": left, "r": right, "t": highest, "b": total - lowest}
    layout.update(height=total, font_size=size)
    layout.meta = layout.meta | {"width": width}


def _number(index: int) -> str:
    """What follows x or y in the name of a panel's axis."""
    return str(index + 1) if index else ""


def _rows_of(figure: go.Figure) -> list[list[Panel]]:
    layout = figure.layout
    headings = {each.xref: each for each in layout.annotations if each.name == "heading"}
    columns = len(layout.meta["widths"])
    numbers = map(_number, range(columns * len(layout.meta["heights"])))
    found = [Panel(layout[f"xaxis{n}"], layout[f"yaxis{n}"], headings.get(f"x{n} domain")) for n in numbers]
    return [found[first : first + columns] for first in range(0, len(found), columns)]


def _list_categories(figure: go.Figure) -> None:
    """Gives each axis of categories its labels as `ticktext`, where they can be measured and wrapped."""
    for letter, axes in (("x", list(figure.select_xaxes())), ("y", list(figure.select_yaxes()))):
        shared = {(name := axis.plotly_name.replace("axis", "")): axis.matches or name for axis in axes}
        for axis, group in zip(axes, shared.values(), strict=True):
            if axis.type == "category" and axis.ticktext is None and (axis.showticklabels is not False or axis.matches):
                traces = [trace for trace in figure.data if shared[trace[f"{letter}axis"] or letter] == group]
                labels = list(dict.fromkeys(str(label) for trace in traces for label in trace[letter]))
                axis.update(tickvals=labels, ticktext=labels)


def _spans(widths: list[float], area: float, gap: float, narrowest: float) -> list[tuple[float, float]]:
    """Where each of the columns that stand side by side starts and ends."""
    most = max(1, int((area + gap) // (narrowest + gap)))
    if most < len(widths):
        bands = math.ceil(len(widths) / most)
        widths = [1] * math.ceil(len(widths) / bands)  # four columns become two and two, and not three and one
    unit = (area - gap * (len(widths) - 1)) / sum(widths)
    starts = [unit * sum(widths[:index]) + gap * index for index in range(len(widths))]
    return [(start, start + unit * share) for start, share in zip(starts, widths, strict=True)]


def _label_only_the_first(source: go.layout.YAxis, axes: list[go.layout.YAxis]) -> None:
    title = source.title.to_plotly_json()
    for axis in axes:
        axis.showticklabels = source.showticklabels if axis is axes[0] else False
        axis.title = title if axis is axes[0] else {"text": ""}


def _shows_labels(axis: Any) -> bool:
    return axis.visible is not False and axis.showticklabels is not False


# Each of the functions below fits some text into the room that it is given, and returns the pixels that it then takes.


def _fit_title(title: go.layout.Title, room: float, size: int) -> float:
    large, small = round(1.23 * size), size - 1
    title.update(text=wrap(title.text, room, large), font_size=large)
    title.subtitle.update(text=wrap(title.subtitle.text, room, small), font_size=small)
    return EDGE + height_of(title.text, large) + height_of(title.subtitle.text, small) + size / 2


def _fit_heading(heading: go.layout.Annotation | None, room: float, size: int) -> float:
    if heading is None:
        return 0
    heading.text = wrap(heading.text, room, size, at_commas=True)
    return height_of(heading.text, size)


def _fit_row_names(axis: go.layout.YAxis, room: float, size: int) -> float:
    """This returns the height that the panel needs to keep them apart."""
    if not axis.ticktext:
        return 0
    axis.ticktext = [wrap(label, room, size, at_commas=True) for label in axis.ticktext]
    return len(axis.ticktext) * (max(height_of(label, size) for label in axis.ticktext) + size / 2)


def _fit_y_title(axis: go.layout.YAxis, room: float, size: int) -> float:
    """This returns the width of the title and the tick labels together."""
    axis.title.update(text=wrap(axis.title.text, room, size), font_size=size, standoff=size / 2)
    axis.update(ticks="outside", ticklen=TICK, tickcolor="rgba(0, 0, 0, 0)")
    labels = TICK + max(width_of(label, size) for label in axis.ticktext or ["−0.05"]) if _shows_labels(axis) else 0
    return labels + (height_of(axis.title.text, size) + size / 2 if axis.title.text else 0)


def _fit_x_axis(axis: go.layout.XAxis, room: float, size: int) -> float:
    axis.title.update(text=wrap(axis.title.text, room + size, size), font_size=size, standoff=size / 2)
    title = height_of(axis.title.text, size) + size / 2 if axis.title.text else 0
    if axis.ticktext:
        labels = _fit_column_names(axis, room, size)
    else:
        axis.update(nticks=max(3, int(room / (3.6 * size))), tickangle=0)
        labels = LINE * size
    return title + (labels + size / 3 if _shows_labels(axis) else 0)


def _fit_column_names(axis: go.layout.XAxis, room: float, size: int) -> float:
    """They lie flat if each word fits, if need be in smaller letters. Otherwise they stand upright, and where even that
    is too tight, some are left out.
    """
    labels, slot = list(map(unwrap, axis.ticktext)), room / len(axis.ticktext)
    longest = max((width_of(word, size) for label in labels for word in label.split()), default=0)
    shrink = min(1, slot / (longest + size / 4))
    if shrink >= SMALLEST:
        axis.update(ticktext=[wrap(label, slot / shrink, size) for label in labels], tickangle=0)
        axis.tickfont.size = shrink * size
        return max(height_of(label, size) for label in axis.ticktext)
    small, lie_flat = SMALLEST * size, all(len(label) == 1 for label in labels)  # an upright bracket would mislead
    needed = SMALLEST * longest if lie_flat else 1.15 * small
    step = 1 if slot >= needed else math.ceil(1.5 * needed / slot)
    axis.update(tickvals=axis.tickvals[::step], ticktext=labels[::step], tickangle=0 if lie_flat else -90)
    axis.tickfont.size = small
    return LINE * small if lie_flat else max(width_of(label, small) for label in axis.ticktext)


def _shrink_notes(annotations: Sequence[go.layout.Annotation], panel_width: float, size: int) -> None:
    for note in annotations:
        if (note.name or "").startswith("within "):
            room = float(note.name.split()[1]) * panel_width
            note.font.size = max(1, min(size, room / max(width_of(note.text, 1), 1e-9)))


def _fit_legend(figure: go.Figure, room: float, size: int) -> float:
    """It lies at the foot. Plotly puts its entries on one line, or else in columns as wide as the widest."""
    entries = [trace for trace in figure.data if trace.name and trace.showlegend is not False]
    figure.layout.showlegend = bool(entries) and figure.layout.showlegend is not False
    if not figure.layout.showlegend:
        return 0
    key, legend = 46, figure.layout.legend  # the pixels of an entry beside its name
    for trace in entries:
        trace.name = wrap(trace.name, room - key, size)
    legend.update(orientation="h", traceorder="normal", x=0, yref="container", y=0, yanchor="bottom")
    legend.title.update(text=wrap(legend.title.text, room, size), side="top", font_size=size)
    widths = [key + width_of(trace.name, size) for trace in entries]
    lines = 1 if sum(widths) <= room else math.ceil(len(entries) / max(1, room // max(widths)))
    line = max(16, *(height_of(trace.name, size) for trace in entries)) + 3
    return lines * line + height_of(legend.title.text, size) + size


def _fit_colour_bars(figure: go.Figure, room: float, top: float, size: int) -> float:
    """It lies flat below the panels. `top` is its upper edge, in heights of all the panels above their foot."""
    scales = [figure.layout.coloraxis, *figure.select_traces({"type": "heatmap"})]
    bars = [scale.colorbar for scale in scales if scale.colorbar.title.text]
    for bar in bars:
        bar.update(orientation="h", thickness=COLOUR_BAR, lenmode="pixels", len=min(room, 18 * size), nticks=4)
        bar.update(x=0.5, y=top, yanchor="top", tickangle=0, outlinewidth=0, title_side="top", title_font_size=size)
    return COLOUR_BAR + 20 + 3 * size if bars else 0
