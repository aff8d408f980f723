"""The sentences that open a report, computed from its tables."""

from collections import Counter

import pandas as pd

from dyckinterp import checks
from dyckinterp.language import rules
from dyckinterp.language.datasets import make_data
from dyckinterp.population.population import Population
from dyckinterp.stats.claims import SIGNIFICANT
from dyckinterp.stats.frames import SEEDS, converged, is_fork
from dyckinterp.stats.replication import AGREES, DIFFERS, UNTESTED
from dyckinterp.twins.config import spell
from dyckinterp.twins.run_folder import RunFolder

MOST_NAMED = 4  # comparisons in one sentence
FACTOR_NAMES = {
    "n_layers": "depth",
    "n_heads": "head count",
    "hidden": "hidden size",
    "d_model": "width",
    "lr": "learning rate",
}


def factor_name(factor: str) -> str:
    return FACTOR_NAMES.get(factor, factor.replace("_", " "))


def _and(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _tally(labels: pd.Series) -> str:
    return _and([f"{count:,} {rule}" for rule, count in Counter(labels).most_common()])


def _place(arch: str, layers: float | None = None) -> str:
    kind = "LSTMs" if arch == "lstm" else "transformers"
    return kind if layers is None or pd.isna(layers) else f"{int(layers)}-layer {kind}"


def findings(population: Population, tables: dict[str, pd.DataFrame]) -> list[str]:
    everyone, sentences = tables["twins"], []
    if len(everyone) < population.total:
        sentences.append(f"This page is about a selection: {len(everyone):,} of {population.total:,} twins.")
    if "fate" in tables:
        sentences.append(_forks(everyone[is_fork(everyone)], tables["fate"]))
    twins = everyone[~is_fork(everyone)]
    if twins.empty:
        return sentences
    good = twins[converged(twins)]
    sentences.append(_outcome(twins, good, len(population.left_out)))
    if len(good):
        sentences += [_by_depth(good), _factors(tables["tests"], good), _seeds(tables["variance"], good)]
    if population.data.rule_test is population.data.ood_test:  # else OOD accuracy says nothing of the heuristic
        sentences.append(_first_symbol(good, tables.get("localization")))
    return [sentence for sentence in (*sentences, _replication(tables["replication"])) if sentence]


def _forks(forks: pd.DataFrame, fate: pd.DataFrame) -> str:
    parents, ended = forks["parent"].nunique(), forks["rule"][forks["finished"]]
    text = f"This run has {checks.count(len(forks), 'fork')} of {checks.count(parents, 'parent')}"
    text += f", which end as {_tally(ended)}." if len(ended) else ", and none is finished."
    last = fate[fate["forked_at"] == fate.groupby("parent")["forked_at"].transform("max")]
    if still_open := sorted(set(last["parent"][last["note"].str.contains("never settled")])):
        text += f" The rule is still open at the last fork point of {checks.listing(still_open, MOST_NAMED)}."
    return text + " Forks share their past, so the statistics on seeds and hyperparameters leave them out."


def _outcome(twins: pd.DataFrame, good: pd.DataFrame, unreadable: int) -> str:
    unfinished = int((~twins["finished"]).sum())
    left_out = {"unconverged": len(twins) - len(good) - unfinished, "unfinished": unfinished, "unreadable": unreadable}
    others = [f"{n:,} {what}" for what, n in left_out.items() if n]
    text = f"{len(good):,} of {checks.count(len(twins) - unfinished, 'finished twin')} ended at "
    text += "0.99 accuracy or more in distribution (ID)."
    if len(good):
        text += f" Out of distribution (OOD) they split into {_tally(good['rule'])}."
    if others:
        text += f" Left out of the statistics: {_and(others)}."
    return text


def _by_depth(good: pd.DataFrame) -> str:
    groups = list(good.groupby(["arch", "n_layers"], sort=False))
    parts = [f"{_place(*key)} average {group['ood_acc'].mean():.2f} ({_tally(group['rule'])})" for key, group in groups]
    return f"In OOD accuracy, {'; '.join(parts)}." if 1 < len(groups) <= 6 else ""


def _factors(tests: pd.DataFrame, good: pd.DataFrame) -> str:
    if tests.empty:
        return ""
    done = tests.dropna(subset="p_value")
    # The p-value takes twins as independent, so a finding must also survive the seeds that they share.
    clear = (done["p_holm"] < SIGNIFICANT) & ((done["low"] > 0) | (done["high"] < 0))
    sentences = []
    for factor, found in done[clear].groupby("factor", sort=False):
        parts = []
        for row in found.head(MOST_NAMED).to_dict("records"):
            place = f" in {_place(row.get('arch', good['arch'].iloc[0]), row.get('n_layers'))}"
            a, b = (spell(level) if isinstance(level, float) else level for level in (row["a"], row["b"]))
            if factor == "n_layers":
                a, b = (checks.count(int(level), "layer") for level in (a, b))
            parts.append(
                f"{row['mean_a']:.2f} with {a} and {row['mean_b']:.2f} with {b}{place} "
                f"(corrected p = {row['p_holm']:.1g})"
            )
        if len(found) > MOST_NAMED:
            parts.append(f"and {len(found) - MOST_NAMED} more in the table of tests")
        sentences.append(f"{factor_name(factor).capitalize()} matters: mean OOD accuracy is {'; '.join(parts)}.")
    if unclear := [
        factor_name(factor) for factor in tests["factor"].unique() if factor not in set(done["factor"][clear])
    ]:
        sentences.append(
            f"This run cannot establish an effect of {_and(unclear).replace(' and ', ' or ')}, "
            "which does not show that there is none."
        )
    return " ".join(sentences)


def _seeds(variance: pd.DataFrame, good: pd.DataFrame) -> str:
    # The last three rows are the transformers', if there are LSTMs too.
    pooled = variance[variance["family"] == "pooled"].dropna(subset="share").tail(3)
    if pooled.empty:
        if min(good[seed].nunique() for seed in SEEDS) < 2:
            return "Telling the effect of initial weights from that of data order needs at least 2 seeds of each."
        return ""
    names = {"init": "the initial weights", "order": "the data order", "interaction": "their interaction"}
    parts = [
        f"{row.share:.0%} ({row.share_low:.0%} to {row.share_high:.0%}) to {names[row.component]}"
        for row in pooled.itertuples()
    ]
    top = pooled.loc[pooled["share"].idxmax()]
    text = f"Among {_place(top.get('arch', good['arch'].iloc[0]))} that differ only in seeds"
    if top["n_left_out"]:
        text += f" ({top['n']} twins; {top['n_left_out']} more are outside the full grid of seeds or unconverged)"
    text += f", the variance in OOD accuracy goes {_and(parts)}."
    if (pooled["share_high"].drop(top.name) >= top["share_low"]).any():
        text += f" With {top['n_init']} × {top['n_order']} seeds, these 95% intervals are too wide to name the largest."
    return text


def _first_symbol(good: pd.DataFrame, localized: pd.DataFrame | None) -> str:
    if localized is None:
        return ""
    found = localized[localized["name"].isin(good["name"][good["rule"] == rules.FIRST_SYMBOL])].dropna(
        subset="first_symbol"
    )
    if found.empty:
        return ""
    twins = (
        found.astype({"first_symbol": int})
        .groupby("name")
        .agg(heads=("first_symbol", "sum"), id=("id_acc_after", "first"), ood=("ood_acc_after", "first"))
    )
    removed = (twins["heads"] > 0) & (twins["ood"] < 0.1) & (twins["id"] >= rules.CONVERGED_ACCURACY)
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
        parts.append(f"differs on {len(differing)} ({noun} {_and(list(map(str, differing)))})")
    if untested:
        parts.append(f"does not test {len(untested)}")
    return f"Of the {len(table)} published claims, this run {_and(parts)}."


def commands_for_untested(population: Population, table: pd.DataFrame) -> list[str]:
    """A small run that tests every published claim, if this one does not."""
    if not (table["verdict"] == UNTESTED).any():
        return []
    out = "runs/paper"
    if population.folder is not None and population.data.sha256 == make_data().sha256:
        out = RunFolder(population.folder).quoted
    return [
        f"python -m train.sweep --out {out} --preset paper --init-seeds 0 1 --shuffle-seeds 0 1",
        f"python -m train.sweep --out {out} --preset paper-lstm --hidden 128 --weight-decay 0 --shuffle-seeds 0",
        f"python -m dyckinterp analyze {out}",
        f"python -m dyckinterp report {out}",
    ]
