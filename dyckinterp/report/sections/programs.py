"""The short programs that answer as the twins do."""

import pandas as pd

from dyckinterp.plot.style import GREY, SERIES, rule_colours
from dyckinterp.report.blocks import Figure, Folded, Section
from dyckinterp.report.pictures import Strip, strips
from dyckinterp.report.run import Run
from dyckinterp.report.tables import Table, columns, names, table
from dyckinterp.report.wording import count_of, mean_of, out_of, prose, tally
from dyckinterp.stats import analyses, frames

BY = ["arch", "n_layers"]
AGREEMENTS = {"agreement": "agreement of the program", "rule_agreement": "agreement of the rule"}


def section(run: Run) -> Section | None:
    if (programs := run.analysis_of_all("programs", run.good)) is None:
        return None
    from dyckinterp.programs.program import GOOD_ENOUGH  # late, since it needs torch

    result = Section("programs", "Programs", "What does each twin compute?", tables={"programs": programs})
    on_ood = analyses.on_ood_strings(programs)
    twins = run.good.merge(
        on_ood[[name for name in ("name", "fits", "outline", *AGREEMENTS) if name in on_ood]], on="name"
    )
    result.find(f"A short program fits {out_of(twins['fits'])} converged twins.")
    for keys, group in frames.groups_of(twins, BY):
        outlines = group["outline"][group["fits"]].value_counts()
        if len(outlines) and 2 * outlines.iloc[0] > len(group) > 1:
            fitted = f"{outlines.iloc[0]} of {len(group)} {run.twins_with(keys)}"
            result.find(f"A program with the outline “{outlines.index[0]}” fits {fitted}.")

    definition = prose(
        "A short *program* was fitted to each twin's answers, and opens with a click on the twin's name in [the table "
        "of twins](#twins). It *fits* if it answers as the twin does on {:.0%} of unseen ID strings and of unseen OOD "
        "strings.",
        GOOD_ENOUGH,
    )
    if run.rules:
        definition += prose(" A twin's *rule* is that of its label, or {} if it is MIXED.", run.rules[0])
    definition += prose(
        " A program's *outline* says what a string usually needs for the answer {0}, and leaves out any exception. "
        "A *vote* adds up a number for each symbol, which goes by the symbol and by the variables named, and says {0} "
        "if the sum is above 0.",
        repr(run.task.answers[1]) if run.task else True,
    )
    if run.task and run.task.parts.shown_variable == "depth":
        definition += prose(" The *depth* is the count of `(` less that of `)` so far.")
    title, axis = "How well does a short program account for each twin?", "Agreement on unseen OOD strings"
    result.add(Figure("programs", strips(title, axis, _strips(run, twins)), definition))
    every = table(
        "programs",
        names(programs),
        *columns(programs, {"strings": "unseen strings", "n": "their number"} | AGREEMENTS),
        *columns(programs, {"outline": "outline", "numbers": "fitted numbers"}),
    )
    result.add(
        run.summary("fits", twins, BY, _cells),
        _outlines(run, twins[twins["fits"]]),
        Folded("Each twin and class of strings", every),
    )
    return result


def _strips(run: Run, twins: pd.DataFrame) -> list[Strip]:
    twins = twins.set_index("name")
    if not run.rules:
        return [Strip("twins with their programs", twins["agreement"], SERIES[0])]
    return [
        Strip(f"{label} twins with their {what}", own[name], colour)
        for label, own_colour in rule_colours(run.good).items()
        if len(own := twins[twins["rule"] == label])
        for name, what, colour in (("agreement", "programs", own_colour), ("rule_agreement", "rule", GREY))
    ]


def _cells(twins: pd.DataFrame) -> dict[str, object]:
    means = {
        f"mean {title} on OOD strings": mean_of(twins, name) for name, title in AGREEMENTS.items() if name in twins
    }
    return {
        "twins that a program fits": count_of(twins, twins["fits"]),
        **means,
        "median agreement of the program": twins["agreement"].median(),
    }


def _outlines(run: Run, fitting: pd.DataFrame) -> Table:
    rows = [
        keys | {"count": len(group), "labels": tally(group["rule"].dropna())}
        for keys, group in frames.groups_of(fitting, [*BY, "outline"])
    ]
    found = pd.DataFrame(rows, columns=[*BY, "outline", "count", "labels"])
    found = found.sort_values([*BY, "count"], ascending=[True, True, False])
    headings = {"outline": "outline", "count": "twins", "labels": "their labels"}
    return table("outlines", *run.factor_columns(found, BY), *columns(found, headings))
