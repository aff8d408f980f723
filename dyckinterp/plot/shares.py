"""Figures of shares with their intervals: of the twins that follow each rule, and of the variance."""

import pandas as pd
import plotly.graph_objects as go

from dyckinterp import stats
from dyckinterp.language.labels import MIXED, UNCONVERGED
from dyckinterp.plot import groups, style
from dyckinterp.plot.layout import panels
from dyckinterp.plot.style import SERIES
from dyckinterp.stats import frames
from dyckinterp.stats.frames import Columns, Twins

MOST_ROWS = 60


def rule_shares(twins: Twins, by: Columns = None) -> go.Figure:
    """The share of twins that follow each rule, with 95% intervals. Each label that any twin has gets a panel.

    Each combination of the columns `by` has a row. The default is every factor that varies, but the seeds. `twins` may
    be the result of `stats.rule_shares`, which has its groups already.
    """
    title = "Which rule do twins follow?"
    if isinstance(twins, pd.DataFrame) and {"rule", "share", "n_left_out"} <= set(twins):
        shares, remark = twins.reset_index(drop=True), ""
        keys = about = shares.iloc[:, : shares.columns.get_loc("rule")]
    else:
        about = frames.table_of(twins, *frames.as_list(by))
        if "rule" not in about or not frames.rules_of(about):
            return style.nothing(title, "These twins have no labels.")
        columns = frames.apart_by_arch(about, groups.varied_factors(about) if by is None else by)
        if columns and len(about[columns].drop_duplicates()) > MOST_ROWS:
            return style.nothing(title, f"There are more than {MOST_ROWS} settings. Name fewer factors in `by`.")
        shares, remark = stats.rule_shares(about, columns), style.pooled_over(about, *columns)
        keys = shares[columns].assign(**about.iloc[0].filter(frames.ABOUT_THE_TABLE))
    columns = [column for column in keys if column not in frames.ABOUT_THE_TABLE]
    settings = groups.settings_of(keys, columns, brief=len(columns) > 2).sort_values(kind="stable")
    shares = shares.loc[settings.index].assign(setting=settings.astype(str).replace("", "all twins"))
    colours = style.colours_of([rule for rule in shares["rule"].unique() if rule not in (MIXED, UNCONVERGED)])
    shares = shares[shares["n"] > 0]
    taken = [rule for rule in colours if shares["count"][shares["rule"] == rule].any()]
    if not taken:
        return style.nothing(title, "No finished twin has a label.")

    height = 10 + 24 * shares["setting"].nunique()
    figure = panels([height], len(taken), list(map(style.text, taken)), share_y=True, narrowest=76)
    for column, rule in enumerate(taken, 1):
        rows = shares[shares["rule"] == rule]
        hover = [
            f"{row['setting']}<br>{row['count']} of {row['n']} twins are {style.text(rule)}"
            + ("" if pd.isna(row["low"]) else f": {row['low']:.0%} to {row['high']:.0%}")
            for row in rows.to_dict("records")
        ]
        bars = {
            "x": rows["share"],
            "y": rows["setting"],
            "error_x": style.error_bars(rows, "share"),
            "orientation": "h",
        }
        look = {"name": style.text(rule), "marker_color": colours[rule], "hovertext": hover, "hoverinfo": "text"}
        figure.add_bar(**bars, **look, showlegend=False, row=1, col=column)
    figure.update_xaxes(title="Share of twins", range=[0, 1.02]).update_yaxes(type="category", autorange="reversed")
    return style.finish(figure, title, _about_intervals(shares["low"]), remark)


def variance_components(components: Twins) -> go.Figure:
    """Each family's shares of variance, with intervals, from `stats.variance_components` or the twins to give it."""
    title, why_not = (
        "Initial weights or data order?",
        "No family varies over 2 init seeds crossed with 2 shuffle seeds.",
    )
    if not (isinstance(components, pd.DataFrame) and {"component", "share"} <= set(components)):
        if len(frames.seeds_in(frames.table_of(components))) < 2:
            return style.nothing(title, why_not)
        components = stats.variance_components(components)
    shown = components.dropna(subset="share")
    if shown.empty:
        return style.nothing(title, why_not)
    lstm = (shown["family"] == "pooled") & (shown.get("arch", "") == "lstm")
    shown = shown.assign(family=shown["family"].mask(lstm, "pooled LSTMs").map(style.text))
    headings = {"init": "Initial weights", "order": "Data order", "interaction": "Their interaction"}
    figure = panels([10 + 26 * shown["family"].nunique()], 3, list(headings.values()), share_y=True, narrowest=70)
    for column, component in enumerate(headings, 1):
        part = shown[shown["component"] == component]
        bars = style.error_bars(part, "share", "share_low", "share_high") | {"color": SERIES[0], "thickness": 2}
        look = {"mode": "markers", "marker": {"color": SERIES[0], "size": 8}, "name": component, "showlegend": False}
        figure.add_scatter(x=part["share"], y=part["family"], error_x=bars, **look, row=1, col=column)
    figure.update_xaxes(title="Share of variance", range=[-0.06, 1.06])
    figure.update_yaxes(autorange="reversed", type="category")
    return style.finish(figure, title, _about_intervals(shown["share_low"]))


def _about_intervals(lows: pd.Series) -> str:
    return "Lines are 95% intervals." if lows.notna().any() else "These seeds are too few for intervals."
