"""What became of the forks of some twins."""

from collections.abc import Iterator

import pandas as pd
import plotly.graph_objects as go

from dyckinterp import checks, plot, stats
from dyckinterp.plot.style import rule_colours
from dyckinterp.report import pictures
from dyckinterp.report.blocks import Figure, Folded, Section
from dyckinterp.report.run import Run
from dyckinterp.report.tables import Table, column, columns, counts, labels, table
from dyckinterp.report.wording import out_of, prose
from dyckinterp.stats import frames
from dyckinterp.stats.forks import CONDITIONS, pooled

CHANGES = {"order": "a new data order", "nudge": "a nudge", "skip": "one skipped example", "teach": "teaching"}


def section(run: Run) -> Section | None:
    forks = run.everyone[frames.is_fork(run.everyone)]
    if forks.empty:
        return None
    result = Section("forks", "Forks", "What else might a twin have become?")
    about = f"This run has {checks.count(len(forks), 'fork')} of {checks.count(forks['parent'].nunique(), 'parent')}."
    if not run.rules:
        result.find(about)
        result.add(_definition(forks))
        return result

    result.tables = {"fate": (fate := stats.fate(run.everyone)), "forks": (by_change := pooled(run.everyone))}
    is_taught = (by_change["varied"] == "teach").any()
    result.find(*_taught(run, by_change), "" if is_taught else _decided(fate), *_changed(by_change), about)
    if is_taught:
        result.add(Figure("teaching", _teaching_figure(run, by_change), _definition(forks)))
    result.add(
        Figure("fate", plot.fate(fate), "" if is_taught else _definition(forks)),
        prose(
            "Where the forks of one point end under different labels, the parent's rule was still *open* there. It is "
            "*decided* from the point at which they all end as the parent does. {}Forks share their past, so the "
            "statistics on seeds and settings leave them out.",
            _still_open(fate),
        ),
        _pooled_table(run, by_change),
        Folded("Each parent's forks", _fate_table(run, fate[fate["count"] > 0])),
    )
    return result


def _definition(forks: pd.DataFrame) -> str:
    text = prose(
        "A *fork* trains as its parent did up to some number of examples, and then goes on with something changed."
    )
    if forks["nudge"].notna().any():
        text += prose(" A *nudge* changes one weight by the least step that its number format has.")
    if forks["teach"].notna().any():
        text += prose(" *Teaching* puts in a share of strings on which the rules differ, labelled by one rule.")
    return text


def _teaching_figure(run: Run, by_change: pd.DataFrame) -> go.Figure:
    taught = by_change[by_change["varied"] == "teach"]
    titles = [
        f"{run.twins_with({name: row[name] for name in ('arch', 'n_layers', 'examples')})}, "
        f"{_per_cent(row['taught_share'])} {row['teach']} from {row['forked_at']:,.0f} examples on"
        for row in taught.to_dict("records")
    ]
    rows = taught.assign(title=titles, colour=taught["teach"].map(rule_colours(run.everyone)))
    return pictures.bars("How much teaching does a fork need?", "Forks that take the rule that they are taught", rows)


def _taught(run: Run, by_change: pd.DataFrame) -> Iterator[str]:
    """The least share of taught examples from which on most forks take the rule."""
    taught = by_change[by_change["varied"] == "teach"]
    for keys, rows in frames.groups_of(taught, ["arch", "n_layers", "teach"]):
        by_share = rows.groupby("taught_share")[["count", "n"]].sum()
        is_enough = (2 * by_share["count"] > by_share["n"])[::-1].cummin()
        share = is_enough[is_enough].index.min() if is_enough.any() else by_share.index.max()
        twins = run.twins_with({name: keys[name] for name in ("arch", "n_layers")})
        count, n = by_share.loc[share]
        teaching = f"{_per_cent(share)} of the examples teach {keys['teach']}"
        yield f"When {teaching}, {count} of {n} forks of {twins} end with that label."


def _changed(by_change: pd.DataFrame) -> Iterator[str]:
    for varied, rows in by_change[by_change["varied"] != "teach"].groupby("varied", sort=False):
        count, n = rows["count"].sum(), rows["n"].sum()
        yield f"After {CHANGES[varied]}, {count} of {n} forks end under another label than their parent."


def _decided(every: pd.DataFrame) -> str:
    """It goes by the median point at which a rule was decided, and counts every fork from there on.

    A fork that trains under other conditions than its parent has no `parent_rule` to keep, and is passed over.
    """
    fate = every.dropna(subset="parent_rule")
    if fate["decided_at"].isna().all():
        return ""
    point = int(fate["decided_at"].dropna().astype(int).quantile(0.5, interpolation="higher"))
    later = fate[(fate["forked_at"] >= point) & (fate["count"] > 0)]
    keeps = (later["rule"] == later["parent_rule"]).groupby(later["parent"]).all()
    forks = "no fork" if len(fate) == len(every) else "no fork under the parent's conditions"
    return f"In {out_of(keeps)} parents, {forks} from {point:,} examples on changes the label."


def _still_open(fate: pd.DataFrame) -> str:
    fate = fate[fate["teach"].isna()] if "teach" in fate else fate
    last = fate[fate["forked_at"] == fate.groupby("parent")["forked_at"].transform("max")]
    parents = sorted(set(last["parent"][last["note"].str.contains("never settled")]))
    return f"The rule is still open at the last fork point of {checks.listing(parents, 6)}. " if parents else ""


def _pooled_table(run: Run, by_change: pd.DataFrame) -> Table:
    heading = "forks that leave their parent's label"
    if by_change["teach"].notna().any():
        heading = "forks that take the taught rule or, if untaught, leave their parent's label"
    return table(
        "forks",
        *run.factor_columns(by_change, ["arch", "n_layers", "examples"]),
        column("change", by_change["varied"], CHANGES.__getitem__),
        column("rule taught", by_change["teach"], style="label"),
        column("share taught", by_change["taught_share"].where(by_change["teach"].notna()), _per_cent),
        column("forked at", by_change["forked_at"].astype(int)),
        column("parents", by_change["parents"]),
        counts(heading, by_change),
    )


def _per_cent(share: float) -> str:
    return f"{share * 100:g}%"


def _fate_table(run: Run, fate: pd.DataFrame) -> Table:
    return table(
        "fate",
        column("parent", fate["parent"]),
        column("its label", fate["parent_rule"], style="label"),
        *([column("change", fate["varied"], CHANGES.__getitem__)] if "varied" in fate else []),
        *run.factor_columns(fate, CONDITIONS),
        column("forked at", fate["forked_at"]),
        labels(fate),
        counts("forks with it", fate),
        *columns(fate, {"ood_mean": "mean OOD accuracy of all forks", "ood_sd": "its standard deviation"}),
    )
