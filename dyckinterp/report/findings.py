"""The sentences that open a report, computed from its tables."""

import pandas as pd

from dyckinterp import checks
from dyckinterp.language.drawing import make_data
from dyckinterp.language.labels import CONVERGED_ACCURACY
from dyckinterp.language.shipped_tasks.brackets import rules
from dyckinterp.paper.claims import SIGNIFICANT
from dyckinterp.paper.replication import AGREES, DIFFERS, UNTESTED
from dyckinterp.population.population import Population
from dyckinterp.report import subjects
from dyckinterp.report.wording import Finding, interval, joined, mean_of, place, shown_in, tally
from dyckinterp.stats import crossed
from dyckinterp.stats.frames import FAMILY, converged, is_fork, level_in_words, pooling, title_of, usual_level, varying
from dyckinterp.stats.pairing import paired
from dyckinterp.twins.config import BEYOND_THE_PAPER
from dyckinterp.twins.run_folder import RunFolder

MOST_NAMED = 4  # comparisons in one sentence
_SWITCHED = {"False": "without that", "True": "with it"}


def findings(population: Population, tables: dict[str, pd.DataFrame]) -> list[Finding]:
    """What is particular to the run comes first."""
    everyone, found = tables["twins"], subjects.findings(tables, population.task)
    if len(everyone) < population.total:
        found[:0] = shown_in("", [f"This page is about a selection: {len(everyone):,} of {population.total:,} twins."])
    twins = everyone[~is_fork(everyone)]
    if twins.empty:
        return found or shown_in("", [f"This run has {checks.count(len(everyone), 'fork')}."])
    good = twins[converged(twins)]
    found += shown_in("rules", [_outcome(twins, good, len(population.left_out))])
    if len(good):
        found += shown_in("rules", [_by_depth(good), _by_decay(good), _too_few_seeds(good)])
        found += shown_in("twins", [_as_no_rule(good)])
        found += shown_in("tests", [_factors(tables["tests"], good)])
        found += shown_in("seeds", [_seeds(tables["variance"], good)])
    if population.data.rule_test is population.data.ood_test:  # else OOD accuracy says nothing of the heuristic
        found += shown_in("circuits", [_first_symbol(good, tables.get("localization"))])
    if "replication" in tables:
        found += shown_in("replication", [_replication(tables["replication"])])
    return found


def _outcome(twins: pd.DataFrame, good: pd.DataFrame, unreadable: int) -> str:
    unfinished = int((~twins["finished"]).sum())
    left_out = {"unconverged": len(twins) - len(good) - unfinished, "unfinished": unfinished, "unreadable": unreadable}
    others = [f"{n:,} {what}" for what, n in left_out.items() if n]
    text = f"{len(good):,} of {checks.count(len(twins) - unfinished, 'finished twin')} ended at "
    text += "0.99 accuracy or more in distribution (ID)."
    if good["rule"].notna().any():
        text += f" Out of distribution (OOD) they split into {tally(good['rule'])}."
    if others:
        text += f" Left out of the statistics: {joined(others)}."
    failed = twins[twins["finished"] & ~converged(twins)]
    if len(good) and len(failed) and failed["weight_decay"].min() > good["weight_decay"].max():
        text += f" No twin with a weight decay of {failed['weight_decay'].min():g} or more converges."
    return text + _shared_departures(twins)


def _shared_departures(twins: pd.DataFrame) -> str:
    """From the paper's recipe."""
    shared = {name: twins[name].dropna().unique() for name in BEYOND_THE_PAPER if name in twins}
    parts = [
        f"{name}={level_in_words(name, levels[0])}"
        for name, levels in shared.items()
        if len(levels) == 1 and levels[0] != usual_level(name, twins["arch"][twins[name].notna()].iloc[0])
    ]
    return f" All have {joined(parts)}." if parts else ""


def _by_depth(good: pd.DataFrame) -> str:
    groups = list(good.groupby(["arch", "n_layers"], sort=False))
    parts = []
    for key, group in groups:
        labels = tally(group["rule"].dropna())
        parts.append(f"{place(*key)} average {mean_of(group, 'ood_acc')}{labels and f', with {labels}'}")
    pooled = pooling(good, among=BEYOND_THE_PAPER)
    return f"In OOD accuracy, {'; '.join(parts)}.{pooled and f' That is {pooled}.'}" if 1 < len(groups) <= 6 else ""


def _by_decay(good: pd.DataFrame) -> str:
    """Only for a run that is about weight decay alone. In any other, the table of rules says the same."""
    is_about_decay = varying(good, FAMILY) in (["weight_decay"], ["n_heads", "weight_decay"])
    if not is_about_decay or good["weight_decay"].nunique() > 6:
        return ""
    parts = []
    for decay, group in good.groupby("weight_decay"):
        labels = tally(group["rule"].dropna())
        parts.append(f"{mean_of(group, 'ood_acc')} at {decay:g}{labels and f', with {labels}'}")
    text = f"By weight decay, mean OOD accuracy is {'; '.join(parts)}."
    low, high = good["weight_decay"].min(), good["weight_decay"].max()
    if len(pairs := paired(good, "weight_decay", low, high)) > 1:
        change = mean_of(pairs, "ood_acc_change", "+z.2f")
        text += f" From {low:g} to {high:g}, it changes by {change} between twins of the same seeds."
    return text


def _as_no_rule(good: pd.DataFrame) -> str:
    if "as_no_rule" not in good or not (shares := good["as_no_rule"]).any():
        return ""
    extent = f"{shares.min():.1%} to {shares.max():.1%}" if shares.nunique() > 1 else f"{shares.max():.1%}"
    return (
        f"On {extent} of the OOD strings, a converged twin gives an answer that no rule gives. "
        "So a low OOD accuracy need not mean that it follows another rule."
    )


def _too_few_seeds(good: pd.DataFrame) -> str:
    why = crossed.too_few(crossed.seeds_of(good), crossed.FEWEST_SEEDS)
    return why and f"This run has too few seeds for intervals, or for tests between twins that share seeds: {why}."


def _factors(tests: pd.DataFrame, good: pd.DataFrame) -> str:
    if tests.empty or tests["p_value"].isna().all():  # no test could be run, as with too few seeds
        return ""
    done = tests.dropna(subset="p_value")
    clear = done["p_holm"] < SIGNIFICANT
    sentences = []
    for factor, found in done[clear].groupby("factor", sort=False):
        parts = []
        for row in found.head(MOST_NAMED).to_dict("records"):
            where = f" in {place(row.get('arch', good['arch'].iloc[0]), row.get('n_layers'))}"
            a, b = (level_in_words(factor, level) for level in (row["a"], row["b"]))
            if factor == "n_layers":
                a, b = (checks.count(int(float(level)), "layer") for level in (a, b))
            a, b = (_SWITCHED.get(level, f"with {level}") for level in (a, b))
            parts.append(
                f"{row['mean_a']:.2f} {a} and {row['mean_b']:.2f} {b}{where} (corrected p = {row['p_holm']:.1g})"
            )
        if len(found) > MOST_NAMED:
            parts.append(f"and {len(found) - MOST_NAMED} more in the table of tests")
        sentences.append(f"By rank tests, {title_of(factor)} matters: mean OOD accuracy is {'; '.join(parts)}.")
    if unclear := [title_of(factor) for factor in tests["factor"].unique() if factor not in set(done["factor"][clear])]:
        sentences.append(
            "The rank tests cannot establish an effect of "
            f"{joined(unclear).replace(' and ', ' or ')}, which does not show that there is none."
        )
    return " ".join(sentences)


def _seeds(variance: pd.DataFrame, good: pd.DataFrame) -> str:
    # The last three rows are the transformers', if there are LSTMs too.
    pooled = variance[variance["family"] == "pooled"].dropna(subset="share").tail(3)
    if pooled.empty:
        if (variance["n"] > 0).any():  # the seeds are crossed, and all twins have one value
            return ""
        return (
            "Telling the effect of initial weights from that of data order needs at least 2 seeds of each, crossed. "
            "Name both --init-seeds and --shuffle-seeds for that."
        )
    names = {"init": "the initial weights", "order": "the data order", "interaction": "their interaction"}
    parts = [
        f"{row.share:.0%}{interval(row.share_low, row.share_high, '.0%')} to {names[row.component]}"
        for row in pooled.itertuples()
    ]
    top = pooled.loc[pooled["share"].idxmax()]
    text = f"Among {place(top.get('arch', good['arch'].iloc[0]))} that differ only in seeds"
    if top["n_left_out"]:
        text += f" ({top['n']} twins; {top['n_left_out']} more are outside the full grid of seeds or unconverged)"
    text += f", the variance in OOD accuracy goes {joined(parts)}."
    if pd.isna(top["share_low"]):
        text += f" These are rough figures: {top['note']}."
    elif (pooled["share_high"].drop(top.name) >= top["share_low"]).any():
        text += f" With {top['n_init']} × {top['n_order']} seeds, these 95% intervals are too wide to name the largest."
    return text


def _first_symbol(good: pd.DataFrame, localized: pd.DataFrame | None) -> str:
    if localized is None:
        return ""
    names = good["name"][good["rule"] == rules.FIRST_SYMBOL]
    found = localized[localized["name"].isin(names)].dropna(subset="first_symbol")
    if found.empty:
        return ""
    twins = (
        found.astype({"first_symbol": int})
        .groupby("name")
        .agg(heads=("first_symbol", "sum"), id=("id_acc_after", "first"), ood=("ood_acc_after", "first"))
    )
    removed = (twins["heads"] > 0) & (twins["ood"] < 0.1) & (twins["id"] >= CONVERGED_ACCURACY)
    return (
        f"Of {checks.count(len(twins), 'FIRST-SYMBOL twin')} analysed, "
        f"one head carries the heuristic in {(twins['heads'] == 1).sum()}. "
        f"Making the named heads' attention uniform removes it "
        f"(OOD accuracy under 0.1, ID accuracy still 0.99) in {removed.sum()}."
    )


def _replication(table: pd.DataFrame) -> str:
    claims = {verdict: table["claim"][table["verdict"] == verdict].tolist() for verdict in (AGREES, DIFFERS, UNTESTED)}
    if len(claims[UNTESTED]) == len(table):
        return f"This run tests none of the {len(table)} published claims."
    agreed, differing, untested = claims.values()
    parts = []
    if agreed:
        parts.append(f"agrees with {len(agreed)}")
    if differing:
        noun = "claims" if len(differing) > 1 else "claim"
        parts.append(f"differs on {len(differing)} ({noun} {joined(list(map(str, differing)))})")
    if untested:
        parts.append(f"does not test {len(untested)}")
    return f"Of the {len(table)} published claims, this run {joined(parts)}."


def commands_for_untested(population: Population, table: pd.DataFrame) -> list[str]:
    """A run that tests every published claim, if this one does not."""
    if not (table["verdict"] == UNTESTED).any():
        return []
    out = "runs/paper"
    if population.folder is not None and population.data.sha256 == make_data().sha256:
        out = RunFolder(population.folder).quoted
    return [
        f"python -m train.sweep --out {out} --preset paper --init-seeds 0 1 2",
        f"python -m train.sweep --out {out} --preset paper-lstm --hidden 128 --weight-decay 0 --shuffle-seeds 0",
        f"python -m dyckinterp analyze {out}",
        f"python -m dyckinterp report {out}",
    ]
