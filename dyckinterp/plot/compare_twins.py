"""Figures of two twins that are compared."""

import pandas as pd
import plotly.graph_objects as go

from dyckinterp.plot.layout import panels
from dyckinterp.plot.style import INK, SERIES, finish, require_result, text


def barrier(line: pd.DataFrame) -> go.Figure:
    """Accuracy and loss along the line between two twins, from the result of `di.barrier`."""
    require_result(line, ["share", "loss", "excess"], "di.barrier(a, b) returns")
    figure = panels([240], 2)
    for column, colour in zip(line.filter(regex="_acc$"), SERIES[::2], strict=False):
        name = f"{text(column.removesuffix('_acc').upper())} accuracy"
        figure.add_scatter(x=line["share"], y=line[column], name=name, line_color=colour, row=1, col=1)
    figure.add_scatter(x=line["share"], y=line["loss"], name="ID loss", line_color=INK, row=1, col=2)
    figure.update_xaxes(title="Share of the way from the first twin to the second")
    figure.update_yaxes(title="Accuracy", range=[-0.05, 1.05], col=1)
    figure.update_yaxes(title="Cross-entropy", range=[-0.005, max(0.1, 1.1 * line["loss"].max())], col=2)
    return finish(figure, "Between two twins", f"The barrier in the loss is {line['excess'].max():.2g}.")


def similarity(pairs: pd.DataFrame) -> go.Figure:
    """Linear CKA between two twins' heads, and between their layers, from the result of `di.similarity`."""
    require_result(pairs, ["kind", "a", "b", "cka"], "di.similarity(a, b) returns")
    kinds = dict(list(pairs.groupby("kind")))
    figure = panels([280], len(kinds), [f"{text(kind).capitalize()}s" for kind in kinds])
    for column, rows in enumerate(kinds.values(), 1):
        grid = rows.pivot(index="a", columns="b", values="cka").loc[rows["a"].unique(), rows["b"].unique()]
        figure.add_heatmap(
            z=grid.to_numpy(),
            x=list(map(text, grid.columns)),
            y=list(map(text, grid.index)),
            coloraxis="coloraxis",
            texttemplate="%{z:.2f}" if len(grid) <= 8 else "",
            hovertemplate="%{y} and %{x}: %{z:.3f}<extra></extra>",
            row=1,
            col=column,
        )
    figure.update_xaxes(title="In the second twin", type="category")
    figure.update_yaxes(title="In the first twin", type="category", autorange="reversed")
    scale = {"colorscale": "Blues", "cmin": 0, "cmax": 1, "colorbar": {"title": {"text": "CKA"}}}
    return finish(figure.update_layout(coloraxis=scale), "Which parts compute the same at END?")
