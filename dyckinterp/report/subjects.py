"""The findings about what is particular to a run: its forks, settings, mixes and further analyses."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dyckinterp import checks
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.task import Task
from dyckinterp.report.wording import (
    Finding,
    answer_in_words,
    count_of,
    interval,
    joined,
    mean_of,
    mean_or_dash,
    place,
    shown_in,
    tally,
)
from dyckinterp.stats import analyses
from dyckinterp.stats.frames import (
    FAMILY,
    converged,
    finished,
    groups_of,
    is_fork,
    level_in_words,
    pooling,
    rules_of,
    usual_level,
)
from dyckinterp.stats.pairing import Setting, settings
from dyckinterp.twins import mixes
from dyckinterp.twins.config import BEYOND_THE_PAPER

MOST_NAMED, MOST_OUTLINES = 6, 3  # parts of one sentence
CHANGES = {"order": "a new data order", "nudge": "a nudge", "skip": "one example skipped"}


def findings(tables: dict[str, pd.DataFrame], task: Task) -> list[Finding]:
    everyone = tables["twins"]
    twins = everyone[~is_fork(everyone)]
    good = twins[converged(twins)]
    found: list[Finding] = []
    if "fate" in tables:
        found += shown_in("forks", _forks(everyone[is_fork(everyone)], tables["fate"], tables["forks"]))
    if "settings" in tables:
        found += shown_in("settings", _settings(twins))
    if "mixes" in tables:
        found += shown_in("mixes", _mixes(twins, tables["mixes"]))
    if "flips" in tables:
        found += shown_in("flips", _flips(analyses.tested_flips(good, tables["flips"]), task))
    writers = {"edges": _circuits, "verification": _verification, "interchange": _interchange, "programs": _programs}
    for name, write in writers.items():
        if name in tables:
            found += shown_in(name, write(good, tables[name]))
    return found


def _some(parts: list[str], most: int = MOST_NAMED) -> str:
    more = [f"and {len(parts) - most} more in the table"] if len(parts) > most else []
    return "; ".join(parts[:most] + more)


def _forks(forks: pd.DataFrame, fate: pd.DataFrame, pooled: pd.DataFrame) -> Iterator[str]:
    groups = groups_of(pooled, ["arch", "n_layers", "examples", "varied", "teach"])
    for keys, rows in sorted(groups, key=lambda group: group[0]["varied"] != "teach"):  # the untaught are their control
        is_taught = keys["varied"] == "teach"
        parts: list[str] = []
        for row in rows.to_dict("records"):
            if is_taught:
                when = f"when {row['taught_share'] * 100:g}% of the examples from {row['forked_at']:,} on teach it"
            else:
                when = f"at {row['forked_at']:,}{'' if parts else ' examples'}"
            parts.append(f"{row['count']} of {row['n']}{interval(row['low'], row['high'], '.0%')} {when}")
        outcome = (
            f"take the rule {keys['teach']}"
            if is_taught
            else f"leave their parent's label after {CHANGES[keys['varied']]}"
        )
        yield f"Forks of {place(keys['arch'], keys['n_layers'])} that {outcome}: {_some(parts)}."
    parents, ended = forks["parent"].nunique(), forks["rule"][forks["finished"]]
    text = f"This run has {checks.count(len(forks), 'fork')} of {checks.count(parents, 'parent')}"
    text += f", which end as {tally(ended)}." if len(ended) else ", and none is finished."
    last = fate[fate["forked_at"] == fate.groupby("parent")["forked_at"].transform("max")]
    last = last[last["teach"].isna()] if "teach" in last else last
    if len(decided := last.dropna(subset="decided_at").groupby("parent")["decided_at"].max()):
        first, final = decided.min(), decided.max()
        when = f"{first:,}" if first == final else f"{first:,} to {final:,}"
        text += f" In {checks.count(len(decided), 'parent')} the rule is decided, by {when} examples."
    if still_open := sorted(set(last["parent"][last["note"].str.contains("never settled")])):
        text += f" The rule is still open at the last fork point of {checks.listing(still_open, MOST_NAMED)}."
    yield text + " Forks share their past, so the statistics on seeds and hyperparameters leave them out."


def setting_in_words(setting: Setting) -> str:
    """Where one factor varies, its usual value is named too."""
    levels = setting.departures
    if len(setting.compared) == 1 and pd.notna(usual := usual_level(setting.compared[0], setting.arch)):
        levels = levels or {setting.compared[0]: usual}
    parts = [f"{name}={level_in_words(name, level)}" for name, level in levels.items()]
    return ", ".join(parts) or "the usual setting"


def settings_table(twins: pd.DataFrame) -> pd.DataFrame:
    """Its cells are text, with intervals."""
    rows = []
    for setting in settings(twins):
        table, good = setting.twins, setting.twins[converged(setting.twins)]
        row = {"twins": place(setting.arch, setting.n_layers), "setting": setting_in_words(setting)}
        row |= {"converge": f"{len(good)} of {len(table)}", "labels": tally(good["rule"].dropna()) or "–"}
        change, jumps_change = (mean_or_dash(table, f"{name}_change", "+z.2f") for name in ("ood_acc", "jumps"))
        row |= {"mean OOD": mean_or_dash(good, "ood_acc"), "its change": change if setting.departures else ""}
        row |= {"jumps": mean_or_dash(good, "jumps"), "their change": jumps_change if setting.departures else ""}
        rows.append(row | {"note": pooling(table, BEYOND_THE_PAPER)})
    return pd.DataFrame(rows)


def _settings(twins: pd.DataFrame) -> Iterator[str]:
    parts: dict[str, list[str]] = {}
    for setting in settings(twins):
        table = setting.twins
        text = f"{place(setting.arch, setting.n_layers)} end as {tally(table['rule'].dropna()) or 'the table shows'}"
        if setting.departures and table["ood_acc_change"].count() > 1:
            text += f". Their OOD accuracy changes by {mean_or_dash(table, 'ood_acc_change', '+z.2f')}"
        if table["jumps_change"].count() > 1 and setting.departures:
            text += f", and the jumps of each by {mean_or_dash(table, 'jumps_change', '+z.1f')}"
        elif not setting.departures and (jumps := table["jumps"][converged(table)]).count():
            text += f", and jump {jumps.mean():.1f} times each"
        parts.setdefault(setting_in_words(setting), []).append(text)
    if pooled := pooling(twins[finished(twins)], [*BEYOND_THE_PAPER, "arch", "n_layers"]):
        yield f"In the comparisons of settings below, twins are {pooled}."
    for words, (first, *others) in list(parts.items())[:MOST_NAMED]:
        yield " ".join([f"With {words}, {first}.", *(f"The {text}." for text in others)])


def _mixes(twins: pd.DataFrame, effects: pd.DataFrame) -> Iterator[str]:
    """For each setting, the mix that does most for each rule."""
    factors = [name for name in FAMILY if name in effects and name != "mix"]
    for keys, rows in list(groups_of(effects, factors))[:MOST_NAMED]:
        unmixed = twins[finished(twins)].merge(rows[:1][factors].assign(mix=mixes.NONE))
        levels = [f"{name}={level_in_words(name, level)}" for name, level in keys.items() if pd.notna(level)]
        text = f"With {joined(levels)}, twins" if levels else "Twins"
        text += f" on the unmixed data end as {tally(unmixed['rule'].dropna())}."
        best = rows.loc[rows.groupby("rule", sort=False)["change"].idxmax()]
        tried = rows["mix"].nunique()
        if tried > 1:  # a mix's own interval does not hold once it is picked for being the best
            best = best.assign(low=None, high=None)
        for row in best[best["rule"].isin(rules_of(effects)) & (best["change"] > 0)].to_dict("records"):
            text += (
                f" The mix {row['mix']} makes {round(row['mixed'] * row['n'])} of {row['n']} {row['rule']}, which "
                f"changes that share by {row['change']:+z.2f}{interval(row['low'], row['high'], '+z.2f')}."
            )
        if best["n_left_out"].any():
            text += " That counts only the twins that have an unmixed one of the same seeds."
        if tried > 1:
            text += f" Each is the best of {tried} mixes for its rule, so test it on fresh seeds."
        yield text


def _flips(tested: pd.DataFrame, task: Task) -> Iterator[str]:
    if tested.empty:
        return
    caused = count_of(tested, tested["caused"])
    text = f"Skipping one training example undoes {caused} of the sudden changes in OOD accuracy that were tested."
    answers = Dataset(tested["string"].tolist(), tested["label"].tolist(), task=task).answers
    labelled = "labelled" if task.alphabet.max_output == 1 else "whose output begins with"
    for answer in np.unique(answers[tested["caused"]]):
        causes, label = tested[tested["caused"] & (answers == answer)], answer_in_words(task.answers[answer])
        length = causes["string"].map(lambda string: len(task.alphabet.split(string))).median()
        text += f" Strings {labelled} {label}, with a median length of {length:g}, cause {len(causes)}"
        repeats = causes["string"].value_counts()
        text += f", and {repeats.index[0]} alone causes {repeats.iloc[0]}." if repeats.iloc[0] > 2 else "."
    yield text


def _circuits(good: pd.DataFrame, edges: pd.DataFrame) -> Iterator[str]:
    for keys, labelled in groups_of(good[good["arch"] == "transformer"], ["n_layers", "rule"]):
        table = analyses.with_circuits(labelled, edges)
        if table.empty:
            continue
        text = (
            f"Of the {keys['rule']} twins with {checks.count(keys['n_layers'], 'layer')}, {len(table)} of "
            f"{len(labelled)} have a circuit. On average it has {mean_of(table, 'size', '.1f')} edges and a "
            f"faithfulness of {mean_of(table, 'faithfulness')}, but only to the pairs that the twin tells apart, "
            f"which are {mean_of(table, 'told_apart', 'z.0%')} of them."
        )
        routes = table["route"]
        if (route := routes.mode()[0]) != "none":
            text += (
                f" Its strongest route into the last layer's heads is {route} in {count_of(table, routes == route)}."
            )
        yield text


def _verification(good: pd.DataFrame, table: pd.DataFrame) -> Iterator[str]:
    longest = table["length"].max()
    if (unchecked := table[table["strings"] == 0]).size:
        errs = unchecked["found_beyond"] > 0
        yield (
            f"For {checks.count(len(unchecked), 'twin')} with a rule's label, no string of up to {longest} symbols is "
            f"in that rule's grammar. A search of longer ones finds errors in {count_of(unchecked, errs)}. Where it "
            "finds none, there may be some all the same."
        )
    if (table := table[table["strings"] > 0]).empty:
        return
    text = (
        f"Of the twins with a rule's label, {count_of(table, table['wrong'] == 0)} follow it on every string of up to "
        f"{longest} symbols, which says nothing of longer ones."
    )
    if len(shortest := table["shortest"].value_counts()):
        text += f" The commonest shortest error is {shortest.index[0]}, in {checks.count(shortest.iloc[0], 'twin')}."
    yield text


def _interchange(good: pd.DataFrame, swaps: pd.DataFrame) -> Iterator[str]:
    lstms = good[good["arch"] == "lstm"]
    parts = [
        f"{checks.count(rank, 'direction')} in {count_of(tried, tried['carries'])}"
        for rank, tried in analyses.first_layer_swaps(lstms, swaps).groupby("rank")
    ]
    if parts:
        yield (
            f"The converged LSTMs have OOD accuracies of {lstms['ood_acc'].min():.2f} to {lstms['ood_acc'].max():.2f}. "
            f"Their first layer's cells carry the count, for {analyses.GOOD_SWAP:.0%} of the swaps, "
            f"along {joined(parts)}."
        )


def _programs(good: pd.DataFrame, programs: pd.DataFrame) -> Iterator[str]:
    on_ood = good.merge(analyses.on_ood_strings(programs), on="name")
    for keys, table in groups_of(on_ood, ["arch", "n_layers"]):
        text = (
            f"Of the {place(keys['arch'], keys['n_layers'])}, a short program fits {count_of(table, table['fits'])}. "
            f"On unseen OOD strings, programs agree with their twins on {mean_of(table, 'agreement')} on average"
        )
        text += f", and rules on {mean_of(table, 'rule_agreement')}." if "rule_agreement" in table else "."
        text += f" The programs' median is {table['agreement'].median():.3f}."
        if len(fitting := table[table["fits"]]):
            kinds = sorted(fitting.groupby("outline"), key=lambda kind: -len(kind[1]))
            parts = [f"“{outline}” in {tally(twins['rule'].dropna()) or len(twins)}" for outline, twins in kinds]
            text += f" What they need to say True is {_some(parts, MOST_OUTLINES)}."
        yield text
