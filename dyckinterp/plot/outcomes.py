"""Figures of where twins ended up. They take a Population, or a DataFrame shaped like its table."""

import itertools

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from dyckinterp import checks, stats
from dyckinterp.plot import style
from dyckinterp.plot.style import INK, OOD_SCALE, SERIES
from dyckinterp.population.population import Population
from dyckinterp.stats import frames
from dyckinterp.stats.frames import FAMILY, Columns, Twins
from dyckinterp.twins.config import BEYOND_THE_PAPER, FACTORS

NONE_CONVERGED = "No finished twin has reached 0.99 ID accuracy."
MOST_SETTINGS = 24


def _converged(twins: Twins, *needed: str) -> tuple[pd.DataFrame, int]:
    table = frames.table_of(twins, "ood_acc", *needed)
    table = table[frames.unforked(table)]
    kept = table[frames.converged(table) & table[["ood_acc", *needed]].notna().all(axis=1)]
    return kept, len(table) - len(kept)


def ood_histogram(twins: Twins) -> go.Figure:
    """Figure 1: OOD accuracy of converged twins, LSTMs beside transformers."""
    title = "Where twins end up"
    table, left_out = _converged(twins)
    if table.empty:
        return style.nothing(title, NONE_CONVERGED)
    table = table.assign(label=style.names_of(table), bin=np.minimum((table["ood_acc"] * 20 + 1e-9).astype(int), 19))
    panels = dict(list(table.groupby(table.get("arch", pd.Series("transformer", table.index)))))
    headings = [
        checks.count(len(panel), "LSTM" if arch == "lstm" else style.text(arch)) for arch, panel in panels.items()
    ]
    figure = make_subplots(cols=len(panels), subplot_titles=headings)
    for column, panel in enumerate(panels.values(), 1):
        if panel["bin"].value_counts().max() < 8:
            figure.update_yaxes(dtick=1, col=column)
        for rule, group in _by_rule(panel):
            bins = group.groupby("bin")["label"]
            figure.add_bar(
                x=(bins.size().index + 0.5) / 20,
                y=bins.size(),
                width=0.047,
                hovertext=[checks.listing(names, 10).replace(", ", "<br>") for _, names in bins],
                hovertemplate="%{y} twins:<br>%{hovertext}",
                marker_color=style.rule_colours(table).get(rule, INK),
                **_legend_once(figure, rule),
                row=1,
                col=column,
            )
    figure.update_xaxes(title=style.ood_title(table), range=[0, 1]).update_yaxes(title="Twins", tickformat="d")
    figure.update_layout(barmode="stack", legend_traceorder="normal")
    return style.finish(figure, title, left_out, remark=style.pooled_over(table))


def _by_rule(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    found = table.get("rule", pd.Series("twin", table.index)).fillna("twin")
    return [(rule, table[found == rule]) for rule in (*style.rule_colours(table), "twin") if (found == rule).any()]


def _legend_once(figure: go.Figure, name: str) -> dict[str, object]:
    name = style.text(name)
    return {"name": name, "legendgroup": name, "showlegend": all(trace.name != name for trace in figure.data)}


def embedding(twins: Population, embedded: pd.DataFrame | None = None) -> go.Figure:
    """Figure 2: t-SNE of converged twins' OOD answers, by depth and by OOD accuracy.

    `embedded` is a result of `stats.embed`, if you have one already.
    """
    title = "Twins that answer alike lie together"
    table, left_out = _converged(twins, "name", "n_layers")
    if table.empty:
        return style.nothing(title, NONE_CONVERGED)
    if embedded is None:
        embedded = stats.embed(twins[table["name"].tolist()] if isinstance(twins, Population) else twins)
    table = table.merge(embedded).sort_values("identical", ascending=False, kind="stable")
    together = (
        style.names_of(table)
        .groupby([table["x"], table["y"]])
        .transform(lambda names: checks.listing(names, 6).replace(", ", "<br>"))
    )
    table = table.assign(
        size=np.minimum(7 + 2 * np.sqrt(table["identical"]), 36),
        hover=together + table["ood_acc"].map("<br>OOD {:.3f}".format),
    )
    figure = make_subplots(cols=2, subplot_titles=["By layers", "By OOD accuracy"], horizontal_spacing=0.07)

    def add(points: pd.DataFrame, column: int, name: str, **marker: object) -> None:
        points = points.drop_duplicates(["x", "y"])
        marker |= {"size": points["size"], "opacity": 0.85, "line": {"width": 0.5, "color": INK}}
        places = {"x": points["x"], "y": points["y"], "hovertext": points["hover"], "hoverinfo": "text"}
        figure.add_scatter(**places, mode="markers", marker=marker, name=name, showlegend=bool(name), row=1, col=column)

    looks = zip(itertools.cycle(SERIES), itertools.cycle(("circle", "diamond", "square", "cross", "x")))
    for (depth, group), (colour, symbol) in zip(style.by_depth(table).items(), looks, strict=False):
        add(group, 1, depth, color=colour, symbol=symbol)
    add(table, 2, "", color=table.drop_duplicates(["x", "y"])["ood_acc"], coloraxis="coloraxis")
    method = style.text(table["method"].iloc[0])
    figure.update_xaxes(title=f"{method} 1", showticklabels=False, zeroline=False)
    figure.update_yaxes(title=f"{method} 2", showticklabels=False, zeroline=False)
    figure.update_layout(coloraxis=OOD_SCALE, legend={"orientation": "h", "y": -0.12, "itemsizing": "constant"})
    remark = f"A larger point is several twins with identical answers. {style.pooled_over(table, 'n_layers')}"
    return style.finish(figure, title, left_out, 480, remark)


def _strips(
    figure: go.Figure, panel: pd.DataFrame, levels: pd.Series, all_levels: list[object], row: int, column: int
) -> None:
    """Each twin as a point above its level, with a bar at each level's mean."""
    place = levels.map({level: index for index, level in enumerate(all_levels)}).astype(float)
    rank, size = place.groupby(place).cumcount(), place.groupby(place).transform("size")
    x = place + (rank - (size - 1) / 2) * np.minimum(0.1, 0.6 / size)
    for rule, group in _by_rule(panel):
        figure.add_scatter(
            x=x[group.index],
            y=group["ood_acc"],
            mode="markers",
            marker={"color": style.rule_colours(panel).get(rule, INK), "size": 7, "opacity": 0.8},
            hovertext=style.names_of(group),
            hovertemplate="%{hovertext}<br>OOD %{y:.3f}",
            **_legend_once(figure, rule),
            row=row,
            col=column,
        )
    centres = panel["ood_acc"].groupby(place).mean()
    bar = {"symbol": "line-ew", "size": 22, "line": {"width": 2, "color": INK}}
    mean = {"x": centres.index, "y": centres, "hovertemplate": "%{y:.3f}", "legendrank": 2000}
    figure.add_scatter(**mean, mode="markers", marker=bar, **_legend_once(figure, "mean"), row=row, col=column)
    ticks = {"tickvals": list(range(len(all_levels))), "ticktext": list(map(style.text, all_levels))}
    figure.update_xaxes(
        **ticks, range=[-0.5, len(all_levels) - 0.5], showgrid=False, zeroline=False, row=row, col=column
    )
    figure.update_yaxes(range=[-0.05, 1.05], title="OOD accuracy" if column == 1 else None, row=row, col=column)


def ood_by_depth(twins: Twins) -> go.Figure:
    """Figure 3: OOD accuracy by depth and weight decay."""
    title = "OOD accuracy by layers and weight decay"
    table, left_out = _converged(twins, "n_layers", "weight_decay")
    if table.empty:
        return style.nothing(title, NONE_CONVERGED)
    panels = style.by_depth(table)
    figure = make_subplots(
        cols=len(panels), subplot_titles=list(panels), shared_yaxes=True, horizontal_spacing=0.1 / len(panels)
    )
    for column, panel in enumerate(panels.values(), 1):
        _strips(figure, panel, panel["weight_decay"], sorted(set(table["weight_decay"])), 1, column)
    remark = style.pooled_over(table, "n_layers", "weight_decay")
    return style.finish(figure.update_xaxes(title="Weight decay"), title, left_out, remark=remark)


def ood_by_setting(twins: Twins, by: Columns = None) -> go.Figure:
    """OOD accuracy at each depth, for each combination of some factors' values.

    `by` takes any columns, such as `["positions", "clip"]`. The default is every factor that varies, but the seeds.
    """
    title = "OOD accuracy by setting"
    everyone = frames.table_of(twins, "n_layers", *frames.as_list(by))
    table, left_out = _converged(everyone, "n_layers")
    if table.empty:
        return style.nothing(title, NONE_CONVERGED)
    everyone = everyone[frames.unforked(everyone)]  # a setting at which no twin converged keeps its place, empty
    factors = [column for column in FAMILY if column != "n_layers"]
    columns = frames.as_list(by) or frames.varying_within_arch(everyone, factors)
    settings = pd.Series("", everyone.index)
    changes = {}
    for keys, group in frames.groups_of(everyone, columns):
        words = _setting_in_words(keys)
        settings[group.index] = label = ", ".join(words) or "defaults"
        changes[label] = len(words)
    if len(changes) > MOST_SETTINGS:
        return style.nothing(title, f"There are {len(changes):,} settings, and room for {MOST_SETTINGS}. Select fewer.")
    levels: list[object] = list(sorted(changes, key=changes.__getitem__))
    panels = style.by_depth(table)
    figure = make_subplots(
        len(panels), subplot_titles=list(panels), shared_xaxes=True, vertical_spacing=0.2 / len(panels)
    )
    for row, panel in enumerate(panels.values(), 1):
        _strips(figure, panel, settings[panel.index], levels, row, 1)
    figure.update_xaxes(title="Setting", row=len(panels), automargin=True)
    remark = style.pooled_over(table, "n_layers", *columns)
    return style.finish(figure, title, left_out, 200 + 220 * len(panels), remark)


def _setting_in_words(keys: dict[str, object]) -> list[str]:
    """As in a twin's name, a default goes unsaid unless the paper varied that factor. Both objectives are named."""
    unsaid = {name: FACTORS[name].in_table(FACTORS[name].default) for name in BEYOND_THE_PAPER if name != "objective"}
    return [
        f"{column}={frames.level_in_words(column, level)}"
        for column, level in keys.items()
        if pd.notna(level) and level != unsaid.get(column)
    ]


def ood_by_factor(twins: Twins) -> go.Figure:
    """Figure 4: transformers' OOD accuracy by head count and by weight decay, with the tests of `stats.compare`."""
    title = "Does head count matter? Does weight decay?"
    everyone = frames.table_of(twins, "n_heads")
    everyone = everyone[everyone["n_heads"].notna()]
    table, left_out = _converged(everyone, "n_layers", "weight_decay") if len(everyone) else (everyone, 0)
    if table.empty:
        return style.nothing(title, "No finished transformer has reached 0.99 ID accuracy.")
    table = table.assign(
        n_heads=table["n_heads"].astype(int), decay=np.where(table["weight_decay"] > 0, "some", "none")
    )
    factors = {"n_heads": "Heads", "decay": "Weight decay"}
    panels = style.by_depth(table)

    def heading(depth: str, factor: str) -> str:
        tests = stats.compare(panels[depth], factor)
        if tests["p_value"].isna().all():
            return f"{depth}: {'one level' if tests['effect'].isna().all() else 'too few seeds'}, no test"
        return f"{depth}: {'smallest corrected p' if len(tests) > 1 else 'p'} = {tests['p_holm'].min():.2g}"

    headings = [heading(depth, factor) for factor in factors for depth in panels]
    figure = make_subplots(
        2,
        len(panels),
        subplot_titles=headings,
        shared_yaxes=True,
        vertical_spacing=0.22,
        horizontal_spacing=0.1 / len(panels),
    )
    for row, (factor, label) in enumerate(factors.items(), 1):
        for column, panel in enumerate(panels.values(), 1):
            _strips(figure, panel, panel[factor], sorted(set(table[factor])), row, column)
        figure.update_xaxes(title=label, row=row)
    pooled = style.pooled_over(table, "n_layers", "n_heads", "weight_decay")
    remark = f"Two-sided rank tests that allow for shared seeds, each panel on its own. {pooled}"
    return style.finish(figure, title, left_out, 620, remark)


def variance_components(components: Twins) -> go.Figure:
    """Each family's shares of variance, with intervals, from `stats.variance_components` or the twins to give it."""
    title = "Initial weights or data order?"
    if not (isinstance(components, pd.DataFrame) and "component" in components):
        components = stats.variance_components(components)
    shown = components.dropna(subset="share")
    if shown.empty:
        return style.nothing(title, "No family varies over 2 init seeds crossed with 2 shuffle seeds.")
    lstm = (shown["family"] == "pooled") & (shown.get("arch", "") == "lstm")
    shown = shown.assign(family=shown["family"].mask(lstm, "pooled LSTMs").map(style.text))
    headings = {"init": "Initial weights", "order": "Data order", "interaction": "Their interaction"}
    figure = make_subplots(cols=3, subplot_titles=list(headings.values()), shared_yaxes=True, horizontal_spacing=0.04)
    for column, component in enumerate(headings, 1):
        part = shown[shown["component"] == component]
        bars = style.error_bars(part, "share", "share_low", "share_high") | {"color": SERIES[0], "thickness": 2}
        figure.add_scatter(
            x=part["share"],
            y=part["family"],
            error_x=bars,
            mode="markers",
            marker={"color": SERIES[0], "size": 9},
            name=component,
            row=1,
            col=column,
        )
    figure.update_xaxes(title="Share of variance", range=[-0.04, 1.04])
    figure.update_yaxes(autorange="reversed", type="category").update_layout(showlegend=False)
    remark = "Bars are 95% intervals." if shown["share_low"].notna().any() else "These seeds are too few for intervals."
    return style.finish(figure, title, height=190 + 26 * shown["family"].nunique(), remark=remark)
