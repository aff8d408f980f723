"""Rank tests of whether each factor changes OOD accuracy."""

import itertools
from collections.abc import Iterator
from typing import Any

import pandas as pd

from dyckinterp import plot, stats
from dyckinterp.paper.claims import SIGNIFICANT
from dyckinterp.report.blocks import Aside, Figure, Heading, Section
from dyckinterp.report.run import Run
from dyckinterp.report.tables import Table, column, columns, estimates, table
from dyckinterp.report.wording import joined, mean_of, prose
from dyckinterp.stats import frames
from dyckinterp.stats.comparison import MOST_LEVELS, SHARED, compare_with_shared_levels, holm
from dyckinterp.stats.pairing import paired
from dyckinterp.twins.config import BEYOND_THE_PAPER

MOST_IN_ALL_PAIRS = 4  # levels. Of more, each is compared with the first alone
LONGEST_LEVELS = 50  # characters of the levels that one finding names
NEVER_TESTED = {"arch": "no LSTM is like a transformer in all else", "start_sha256": "the tests are only of settings"}


def section(run: Run) -> Section | None:
    if run.grid.empty:
        return None
    result = Section("tests", "Tests", "Which factors change OOD accuracy?")
    tests = rank_tests(run)
    result.tables["tests"] = tests.drop(columns=SHARED, errors="ignore")
    if len(tests) and len(done := tests.dropna(subset="p_value")):
        result.find(*_clear(run, done), _unclear(run, done))
        shared = (
            " The p-values and the intervals allow for the seeds that twins share."
            if frames.seeds_in(run.grid)
            else " The tests take the twins to be independent of each other."
        )
        result.add(
            prose(
                "Each row is a two-sided rank test between the levels *a* and *b* of one factor, among converged twins "
                "that have a counterpart alike in all else. The *effect* runs from −1 to 1, and is positive when *b* "
                "is higher. The *corrected p* allows for the number of tests, by Holm's method, and a finding needs "
                "one below {}.{}",
                *(SIGNIFICANT, shared),
            ),
            _table(run, done),
            _paired_decay(run),
            Aside(_untested(run, tests)),
        )
        if run.is_ours:
            result.add(
                Figure("factors", plot.ood_by_factor(run.grid), "These p-values are not corrected across panels.")
            )
    elif len(run.good) and run.factors:
        if len(tests) and tests["effect"].notna().any():
            result.find("The seeds are too few to test whether any factor changes OOD accuracy.")
        result.add(_untested(run, tests), _paired_decay(run))
    _add_prediction(run, result)
    return result


def rank_tests(run: Run) -> pd.DataFrame:
    """Each factor that varies, under one Holm correction. Ours are tested within each number of layers.

    Twins are matched, since a folder that has gathered several sweeps need not be a full grid.
    """
    parts, grid = [], run.grid
    if not run.is_ours:  # a seed that no two twins share is no reason to keep any apart
        grid = grid.drop(columns=[seed for seed in frames.seeds_in(grid) if grid[seed].dropna().is_unique])
    for factor in _testable(run):
        twins = grid.dropna(subset=factor) if run.is_ours else grid  # in a user's column, a blank is a level too
        within = ["n_layers"] if run.is_ours and factor != "n_layers" else []
        found = [
            compare_with_shared_levels(rows, factor, within, groups, matched=True)
            for rows, groups in _contrasts(run, twins, factor)
        ]
        parts += [part.astype({"a": object, "b": object}).assign(factor=factor) for part in found]
    if not parts:
        return pd.DataFrame()
    tests = pd.concat(parts, ignore_index=True)
    if run.is_ours and "arch" in run.factors:  # a factor of one architecture leaves it unsaid
        alone = {factor: run.grid.dropna(subset=factor)["arch"].iloc[0] for factor in tests["factor"].unique()}
        tests["arch"] = tests.get("arch", pd.Series(None, tests.index, object)).fillna(tests["factor"].map(alone))
    first = [name for name in ("factor", "arch", "n_layers") if name in tests]
    return tests[[*first, *tests.columns.difference(first, sort=False)]].assign(p_holm=holm(tests["p_value"]))


def _testable(run: Run) -> list[str]:
    if not run.is_ours:
        most = min(MOST_LEVELS, len(run.grid) / 2)
        return [name for name in run.factors if 1 < run.grid[name].nunique(dropna=False) <= most]
    varied = frames.varying_within_arch(run.good, run.factors) if len(run.good) else []
    return [name for name in varied if name not in NEVER_TESTED and run.grid[name].nunique() <= MOST_LEVELS]


def _contrasts(run: Run, twins: pd.DataFrame, factor: str) -> list[tuple[pd.DataFrame, Any]]:
    """The rows and the `groups` for each call of `compare`."""
    levels = [None] * twins[factor].hasnans + twins[factor].dropna().drop_duplicates().sort_values().tolist()
    if run.is_ours and factor == "weight_decay" and levels[0] == 0:
        return [(twins, {"none": [0], "some": levels[1:]})]
    if run.is_ours and len(levels) <= MOST_IN_ALL_PAIRS:
        return [(twins, None)]
    if len(levels) <= MOST_IN_ALL_PAIRS:
        pairs = list(itertools.combinations(levels, 2))
    else:
        first = "none" if "none" in levels else levels[0]
        pairs = [(first, level) for level in levels if level != first]
    level = twins[factor].astype(object).where(twins[factor].notna(), None)
    return [(twins[level.isin([a, b])], {a: [a], b: [b]}) for a, b in pairs]


def _level(run: Run, factor: str, level: Any) -> str:
    if run.is_ours and factor == "weight_decay" and isinstance(level, str):
        return {"none": "no weight decay", "some": "weight decay"}[level]
    return run.setting(factor, level)


def _clear(run: Run, done: pd.DataFrame) -> Iterator[str]:
    """A sentence for each factor with a corrected p below the bar, or several if its direction differs by group."""
    within = [name for name in ("arch", "n_layers") if name in done and run.is_ours]
    for factor, rows in done[done["p_holm"] < SIGNIFICANT].groupby("factor", sort=False):
        places: dict[str, list[str]] = {}
        for keys, group in frames.groups_of(rows, within):
            tested = keys | _unusual_in_all(group) if run.is_ours else keys
            places.setdefault(_direction(run, factor, group), []).append(run.twins_with(tested))
        for direction, twins in places.items():
            yield (
                f"OOD accuracy {direction}."
                if twins == ["twins"]
                else f"In {_together(twins)}, OOD accuracy {direction}."
            )


def _unusual_in_all(tests: pd.DataFrame) -> dict[str, Any]:
    """The settings, other than defaults, that all the twins in these tests have. A finding holds only for those."""
    first, *rest = tests[SHARED]
    in_all = [
        name for name in BEYOND_THE_PAPER if name in first and all(each.get(name) == first[name] for each in rest)
    ]
    return {name: first[name] for name in in_all if first[name] != frames.usual_level(name, first["arch"])}


def _together(twins: list[str]) -> str:
    """Such as "twins with 1 layer or 2 layers"."""
    nouns = {each.partition(" with ")[0] for each in twins}
    if len(nouns) > 1 or len(twins) == 1:
        return joined(twins)
    return f"{nouns.pop()} with {joined((each.partition(' with ')[2] for each in twins), 'or')}"


def _direction(run: Run, factor: str, clear: pd.DataFrame) -> str:
    """The levels are named only if each of the higher ones is clearly above each of the lower, and that is short."""
    pairs = [(row["b"], row["a"]) if row["effect"] > 0 else (row["a"], row["b"]) for row in clear.to_dict("records")]
    higher, lower = (list(dict.fromkeys(side)) for side in zip(*pairs, strict=True))
    high, low = (joined((_level(run, factor, level) for level in side), "or") for side in (higher, lower))
    if len(higher) * len(lower) > len(pairs) or len(high + low) > LONGEST_LEVELS:
        return f"depends on {_named(run, factor)}"
    return f"tends to be higher with {high} than with {low}"


def _named(run: Run, factor: str) -> str:
    needs_article = run.is_ours and factor in ("n_layers", "mix", "objective")
    return f"the {run.title_of(factor)}" if needs_article else run.title_of(factor)


def _unclear(run: Run, done: pd.DataFrame) -> str:
    """Only of factors that were tested."""
    smallest = done.groupby("factor", sort=False)["p_holm"].min()
    titles = [_named(run, factor) for factor in smallest.index[smallest >= SIGNIFICANT]]
    factors = joined(titles, "or") if len(titles) <= 5 else f"{len(titles)} other factors"
    return factors and f"The tests find no clear effect of {factors} on OOD accuracy, but cannot rule one out."


def _untested(run: Run, tests: pd.DataFrame) -> str:
    """Why each factor that varies, and that has no p-value, has none."""
    reasons: dict[str, list[str]] = {}
    varied = run.factors
    if run.is_ours:
        varied = [*frames.varying(run.grid, ["arch"]), *frames.varying_within_arch(run.grid, run.factors)]
    for factor in varied:
        own = tests[tests["factor"] == factor] if len(tests) else pd.DataFrame(columns=["effect", "p_value"])
        if own["p_value"].notna().any():
            continue
        if run.is_ours and factor in NEVER_TESTED:
            why = NEVER_TESTED[factor]
        elif own["effect"].notna().any():
            why = "the seeds are too few"
        elif len(own) or run.good[factor].nunique() < 2:
            why = "no two converged twins differ in that alone"
        else:
            why = "too few twins share a level"
        reasons.setdefault(why, []).append(_named(run, factor))
    return " ".join(f"No test of {joined(titles, 'or')} was run, since {why}." for why, titles in reasons.items())


def _table(run: Run, done: pd.DataFrame) -> Table:
    sides = [
        column(side, [run.level(factor, level) for factor, level in zip(done["factor"], done[side], strict=True)])
        for side in ("a", "b")
    ]
    return table(
        "tests",
        column("factor", done["factor"], run.title_of),
        *(run.factor_columns(done, ["arch", "n_layers"]) if run.is_ours else ()),
        *sides,
        *columns(done, {"n_a": "twins at a", "n_b": "twins at b", "mean_a": "mean at a", "mean_b": "mean at b"}),
        estimates("effect", done, "effect", "+z.2f"),
        column("p", done["p_value"], "{:.2g}".format),
        column("corrected p", done["p_holm"], "{:.2g}".format),
        notes=done["note"],
    )


def _paired_decay(run: Run) -> str:
    """For a run that is about weight decay alone."""
    if not run.is_ours or set(run.factors) - {"n_heads"} != {"weight_decay"}:
        return ""
    low, high = run.good["weight_decay"].min(), run.good["weight_decay"].max()
    if low == high or len(pairs := paired(run.good, "weight_decay", low, high)) < 2:
        return ""
    change = mean_of(pairs, "ood_acc_change", "+z.2f")
    return (
        f"Between twins of the same seeds, OOD accuracy changes by {change} from a weight decay of {low:g} to {high:g}."
    )


def _add_prediction(run: Run, result: Section) -> None:
    if not run.is_ours or not (run.task and run.task.has("head_scores")):
        return
    transformers = run.grid[run.grid["arch"] == "transformer"]
    if run.analysis_of_all("head_scores", transformers[frames.converged(transformers)]) is None:
        return
    found = stats.predict_rule(transformers, run.analysis("head_scores", transformers))
    result.tables["prediction"] = found
    if len(shown := found.dropna(subset="auroc")):
        result.add(
            Heading("Does attention on ID strings give the rule away?"),
            prose(
                "The table says how well each predictor tells which twins have an OOD accuracy of 0.5 or more. "
                "*Attention* is the share of ID strings on which a twin's best head tracks where the depth of the "
                "brackets goes below 0. *AUROC* is the chance that such a twin is ranked above one with a lower OOD "
                "accuracy, so guessing gives 0.5."
            ),
            table(
                "prediction",
                column("predictor", shown["predictor"]),
                column("held out", shown["scheme"], {"random": "random twins", "cell": "one setting"}.__getitem__),
                column("twins", shown["n"]),
                estimates("AUROC", shown, "auroc"),
                notes=shown["note"],
            ),
        )
