"""Figures of where twins ended up. They take a Population, or a table with a row a twin and its `ood_acc`."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from dyckinterp import checks, stats
from dyckinterp.plot import groups, style
from dyckinterp.plot.layout import panels
from dyckinterp.plot.style import INK, OOD_SCALE, SERIES
from dyckinterp.population.population import Population
from dyckinterp.stats import frames
from dyckinterp.stats.frames import Columns, Twins

MOST_SETTINGS = 40
UNLABELLED = "twin"


def _counted(twins: Twins, *needed: str) -> tuple[pd.DataFrame, str]:
    """The twins to draw, and a sentence on the others. If there is nothing to draw, that sentence says why."""
    table = frames.table_of(twins, "ood_acc")
    if absent := [column for column in needed if column not in table or table[column].isna().all()]:
        return table[:0], f"These twins have no {' and no '.join(map(frames.title_of, absent))}."
    converged = table[frames.counted(table)]
    if converged.empty:
        return converged, style.text(frames.none_converged(table))
    kept = converged.dropna(subset=["ood_acc", *needed])
    remark = style.sentence(frames.why_left_out(table))
    if blank := len(converged) - len(kept):
        remark += f" A missing value leaves out {checks.count(blank, 'twin')}."
    return kept, remark


def ood_histogram(twins: Twins) -> go.Figure:
    """Figure 1: OOD accuracy of converged twins, LSTMs beside transformers."""
    title = "Where twins end up"
    table, left_out = _counted(twins)
    if table.empty:
        return style.nothing(title, left_out)
    names, bin_of = style.names_of(table), np.minimum((table["ood_acc"] * 20 + 1e-9).astype(int), 19)
    parts = groups.panels_of(table, [])
    headings = [f"{heading}: " * bool(heading) + checks.count(len(part), "twin") for heading, part in parts.items()]
    figure = panels([280], len(parts), headings, narrowest=220)
    for column, part in enumerate(parts.values(), 1):
        if bin_of[part.index].value_counts().max() < 8:
            figure.update_yaxes(dtick=1, col=column)
        for rule, group in _by_rule(part):
            bins = names[group.index].groupby(bin_of)
            figure.add_bar(
                x=(bins.size().index + 0.5) / 20,
                y=bins.size(),
                width=0.047,
                hovertext=[_one_a_line(in_bin, 10) for _, in_bin in bins],
                hovertemplate="%{y} twins:<br>%{hovertext}",
                marker_color=style.rule_colours(table).get(rule, style.GREY),
                **_legend_once(figure, rule),
                row=1,
                col=column,
            )
    figure.update_xaxes(title=style.ood_title(table), range=[0, 1]).update_yaxes(title="Twins", tickformat="d")
    return style.finish(figure.update_layout(barmode="stack"), title, style.pooled_over(table), left_out)


def _one_a_line(names: pd.Series, most: int) -> str:
    return "<br>".join(names.iloc[:most]) + (f"<br>and {len(names) - most:,} more" if len(names) > most else "")


def _by_rule(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    found = table.get("rule", pd.Series(None, table.index, object)).astype(object).fillna(UNLABELLED)
    labels = dict.fromkeys([*style.rule_colours(table), UNLABELLED])
    return [(rule, table[found == rule]) for rule in labels if (found == rule).any()]


def _legend_once(figure: go.Figure, name: str) -> dict[str, object]:
    name = style.text(name)
    return {"name": name, "legendgroup": name, "showlegend": all(trace.name != name for trace in figure.data)}


def embedding(twins: Twins, embedded: pd.DataFrame | None = None) -> go.Figure:
    """Figure 2: t-SNE of converged twins' OOD answers, by layers and by OOD accuracy.

    Twins from elsewhere are shown by their labels in place of their layers. `embedded` is a result of `stats.embed`,
    if you have one already.
    """
    title = "Twins that answer alike lie together"
    table, left_out = _counted(twins, "name")
    if table.empty:
        return style.nothing(title, left_out)
    if embedded is None:
        embedded = stats.embed(twins[table["name"].tolist()] if isinstance(twins, Population) else twins)
    points = table[["name", "ood_acc"]].join(
        embedded.set_index("name")[["x", "y", "identical"]], on="name", how="inner"
    )
    points = points.sort_values("identical", ascending=False, kind="stable")
    together = style.names_of(points).groupby([points["x"], points["y"]]).transform(_one_a_line, 6)
    points["size"] = np.minimum(7 + 2 * np.sqrt(points["identical"]), 36)
    points["hover"] = together + points["ood_acc"].map("<br>OOD {:.3f}".format)
    layers = groups.layers_of(table)
    figure = panels([300], 2, ["By layers" if layers else "By label", "By OOD accuracy"], narrowest=220)

    def add(shown: pd.DataFrame, column: int, name: str, **marker: object) -> None:
        shown = shown.drop_duplicates(["x", "y"])
        marker |= {"size": shown["size"], "opacity": 0.85, "line": {"width": 0.5, "color": INK}}
        places = {"x": shown["x"], "y": shown["y"], "hovertext": shown["hover"], "hoverinfo": "text"}
        figure.add_scatter(**places, mode="markers", marker=marker, name=name, showlegend=bool(name), row=1, col=column)

    if layers:
        parts = list(zip(groups.panels_of(table, layers).items(), itertools.cycle(SERIES)))
    else:
        colours = style.rule_colours(table)
        parts = [((style.text(rule), part), colours.get(rule, style.GREY)) for rule, part in _by_rule(table)]
    for ((name, part), colour), symbol in zip(parts, itertools.cycle(("circle", "diamond", "square", "cross", "x"))):
        add(points[points.index.isin(part.index)], 1, name, color=colour, symbol=symbol)
    add(points, 2, "", color=points.drop_duplicates(["x", "y"])["ood_acc"], coloraxis="coloraxis")
    method = style.text(embedded["method"].iloc[0])
    figure.update_xaxes(title=f"{method} 1", showticklabels=False, zeroline=False)
    figure.update_yaxes(title=f"{method} 2", showticklabels=False, zeroline=False)
    figure.update_layout(coloraxis=OOD_SCALE, legend_itemsizing="constant")
    remark = "A larger point is several twins with identical answers."
    return style.finish(figure, title, remark, style.pooled_over(table, *layers), left_out)


def _strips(
    figure: go.Figure, column: int, part: pd.DataFrame, levels: pd.Series, all_levels: Sequence[str], flat: bool = False
) -> None:
    """Each twin as a point at its level, with a bar at each level's mean. If `flat`, each level is a row."""
    of_level, of_accuracy = "yx" if flat else "xy"
    place = levels[part.index].astype(str).map({level: index for index, level in enumerate(all_levels)}).astype(float)
    rank, size = place.groupby(place).cumcount(), place.groupby(place).transform("size")
    spread = place + (rank - (size - 1) / 2) * np.minimum(0.1, 0.6 / size)
    for rule, group in _by_rule(part):
        figure.add_scatter(
            **{of_level: spread[group.index], of_accuracy: group["ood_acc"]},
            mode="markers",
            marker={"color": style.rule_colours(part).get(rule, style.GREY), "size": 6, "opacity": 0.8},
            hovertext=style.names_of(group),
            hovertemplate=f"%{{hovertext}}<br>OOD %{{{of_accuracy}:.3f}}",
            **_legend_once(figure, rule),
            row=1,
            col=column,
        )
    centres = part["ood_acc"].groupby(place).mean()
    bar = {"symbol": "line-ns" if flat else "line-ew", "size": 16, "line": {"width": 2, "color": INK}}
    mean = {of_level: centres.index, of_accuracy: centres, "hovertemplate": f"%{{{of_accuracy}:.3f}}", "marker": bar}
    figure.add_scatter(**mean, mode="markers", legendrank=2000, **_legend_once(figure, "mean"), row=1, col=column)

    ends = [-0.5, len(all_levels) - 0.5]
    axes = dict(zip("xy", figure.get_subplot(1, column), strict=True))
    axes[of_level].update(
        tickvals=list(range(len(all_levels))), ticktext=all_levels, range=ends[::-1] if flat else ends
    )
    axes[of_level].update(showgrid=False, zeroline=False)
    axes[of_accuracy].update(range=[-0.05, 1.05], title="OOD accuracy")


def _in_order(levels: pd.Series) -> tuple[pd.Series, list[str]]:
    """Each twin's level in words, and all the levels."""
    return levels.map(style.text), list(map(style.text, sorted(set(levels))))


def ood_by_depth(twins: Twins) -> go.Figure:
    """Figure 3: OOD accuracy by number of layers and weight decay."""
    title = "OOD accuracy by layers and weight decay"
    table, left_out = _counted(twins, "n_layers", "weight_decay")
    if table.empty:
        return style.nothing(title, left_out)
    parts = groups.panels_of(table, ["n_layers"])
    figure = panels([280], len(parts), list(parts), share_y=True, narrowest=90)
    for column, part in enumerate(parts.values(), 1):
        _strips(figure, column, part, *_in_order(table["weight_decay"]))
    pooled = style.pooled_over(table, "n_layers", "weight_decay")
    return style.finish(figure.update_xaxes(title="Weight decay"), title, pooled, left_out)


def ood_by_setting(twins: Twins, by: Columns = None) -> go.Figure:
    """OOD accuracy for each combination of some factors' values, with a panel for each number of layers.

    `by` takes any columns, such as `["positions", "clip"]`. The default is every factor that varies, but the seeds.
    """
    title = "OOD accuracy by setting"
    everyone = frames.table_of(twins, *frames.as_list(by))
    table, left_out = _counted(everyone)
    if table.empty:
        return style.nothing(title, left_out)
    everyone = everyone[~frames.is_fork(everyone)]  # a setting at which no twin converged keeps its place, empty
    layers = [column for column in groups.layers_of(table) if column not in frames.as_list(by)]
    columns = frames.as_list(by) or [factor for factor in groups.varied_factors(everyone) if factor not in layers]
    settings = groups.settings_of(everyone, columns, brief=True).cat.rename_categories({"": "all twins"})
    levels = list(settings.cat.categories)
    if len(levels) > MOST_SETTINGS:
        return style.nothing(title, f"There are {len(levels):,} settings, and room for {MOST_SETTINGS}. Select fewer.")
    parts = groups.panels_of(table, layers)
    figure = panels([30 + 30 * len(levels)], len(parts), list(parts), share_y=True, narrowest=100)
    for column, part in enumerate(parts.values(), 1):
        _strips(figure, column, part, settings, levels, flat=True)
    return style.finish(figure, title, style.pooled_over(table, *layers, *columns), left_out)


def ood_by_factor(twins: Twins) -> go.Figure:
    """Figure 4: transformers' OOD accuracy by head count and by weight decay, with the tests of `stats.compare`.

    A factor has a panel at each number of layers at which it varies.
    """
    questions = {"n_heads": "Does head count matter?", "decay": "Does weight decay matter?"}
    everyone = frames.table_of(twins)
    if "n_heads" in everyone and everyone["n_heads"].notna().any():
        everyone = everyone[everyone["n_heads"].notna()]
    table, left_out = _counted(everyone, "n_layers", "n_heads", "weight_decay")
    if table.empty:
        return style.nothing(" ".join(questions.values()), left_out)
    table = table.assign(decay=np.where(frames.numbers(table, "weight_decay") > 0, "some", "none"))
    parts = groups.panels_of(table, ["n_layers"])
    shown = [(factor, layers) for factor in questions for layers, part in parts.items() if part[factor].nunique() > 1]
    if not shown:
        why = "Twins with the same layers differ neither in their heads nor in whether they have weight decay."
        return style.nothing(" ".join(questions.values()), why)

    def heading(factor: str, layers: str) -> str:
        twins = parts[layers].drop(columns="decay")
        if factor == "decay":
            pooled = twins["weight_decay"].groupby(parts[layers]["decay"]).unique().to_dict()
            tests = stats.compare(twins, "weight_decay", groups=pooled)
        else:
            tests = stats.compare(twins, factor)
        if tests["note"].str.contains("confounded with").any():
            return f"{layers}: no test, since another factor changes with it"
        if tests["p_value"].isna().all():
            return f"{layers}: too few seeds for a test"
        return f"{layers}: {'smallest corrected p' if len(tests) > 1 else 'p'} = {tests['p_holm'].min():.2g}"

    figure = panels([190], len(shown), [heading(*each) for each in shown], share_y=True, narrowest=150)
    for column, (factor, layers) in enumerate(shown, 1):
        _strips(figure, column, parts[layers], *_in_order(table[factor]))
        figure.update_xaxes(title="Heads" if factor == "n_heads" else "Weight decay", col=column)
    title = " ".join(dict.fromkeys(questions[factor] for factor, _ in shown))
    remark = "Two-sided rank tests that allow for shared seeds, each panel on its own."
    return style.finish(
        figure, title, remark, style.pooled_over(table, "n_layers", "n_heads", "weight_decay"), left_out
    )
