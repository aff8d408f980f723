"""The published claims, each with the test that decides whether a population agrees.

Figures are from Li, Kaufmann, Alvarez-Melis and Saphra, "Twin Studies of Factors in OOD
Generalization", its released tables, and the follow-up, arXiv 2507.06445.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dyckinterp import checks, rules
from dyckinterp.paper.evidence import DECAYS, DEPTHS, Evidence, Untested
from dyckinterp.paper.head_types import predict_rule
from dyckinterp.stats import crossed
from dyckinterp.stats.comparison import compare

Outcome = tuple[str, bool]  # our figure in words, and whether it agrees
SIGNIFICANT = 0.05
LONG_LAG = 100_000  # examples between ID and OOD convergence: a tenth of the run
_DIRECTIONS = {-1: "a fall in OOD accuracy", 0: "no clear effect", 1: "a rise in OOD accuracy"}


@dataclass(frozen=True)
class Claim:
    text: str
    published: str
    criterion: str
    test: Callable[[Evidence], Outcome]


def _percent(share: crossed.Estimate) -> str:
    return f"{share.value:.1%} ({share.low:.0%} to {share.high:.0%})"


def _share(twins: pd.DataFrame, hits: pd.Series) -> crossed.Estimate:
    return _with_interval(crossed.proportion(twins, hits, twins["weight"]))


def _with_interval(estimate: crossed.Estimate) -> crossed.Estimate:
    if np.isnan(estimate.low):
        raise Untested(estimate.note)
    return estimate


def _converge(evidence: Evidence) -> Outcome:
    points = evidence.grid(needs="id_convergence", converged_only=False)["id_convergence"]
    if points.isna().any():
        return f"{points.isna().sum()} of {len(points)} never do", False
    in_time = points <= 385_000
    text = f"all {len(points)} converge by {points.max():,} examples"
    if not in_time.all():
        text += f", but only {in_time.sum()} by 385,000"
    return text, bool(in_time.all())


def _two_peaks(evidence: Evidence) -> Outcome:
    twins = evidence.grid()
    zero = twins["ood_acc"] == 0
    by_depth = ", ".join(f"{part:.0%}" for part in zero.groupby(twins["n_layers"]).mean())
    counts = np.histogram(twins["ood_acc"], np.arange(11) / 10, weights=twins["weight"])[0]
    peak = 2 + counts[2:].argmax()
    share = _share(twins, zero)
    return (
        f"{_percent(share)} at 0 ({by_depth} by layers); another at {peak / 10:g} to {(peak + 1) / 10:g}",
        share.covers(0.24) and bool(peak >= 8),
    )


def _first_symbol(evidence: Evidence) -> Outcome:
    twins = evidence.grid(needs="rule")
    found = twins[twins["rule"] == rules.FIRST_SYMBOL]
    elsewhere = int(((found["n_layers"] > 1) | (found["weight_decay"] > 0)).sum())
    there = len(found) - elsewhere
    return f"{checks.count(there, 'twin')} there, {elsewhere} elsewhere", there > 0 and not elsewhere


def _decay_counts(evidence: Evidence) -> Outcome:
    counting = evidence.grid(depths=[1], decays=DECAYS[1:])["ood_acc"] < rules.EQUAL_COUNT_BELOW
    return f"{counting.sum()} of {len(counting)}", bool(counting.all())


def _below(depth: int, level: float, published: float, median_above: float = -1) -> Callable[[Evidence], Outcome]:
    def test(evidence: Evidence) -> Outcome:
        twins = evidence.grid(depths=[depth])
        hits = twins["ood_acc"] < level
        share = _share(twins, hits)
        return f"{hits.sum()} of {len(twins)}: {_percent(share)}", (
            share.covers(published) and twins["ood_acc"].median() > median_above
        )

    return test


def _few_nested(evidence: Evidence) -> Outcome:
    twins = evidence.grid()
    near = twins["ood_acc"] >= 0.9
    share, shallow = _share(twins, near), int((near & (twins["n_layers"] == 1)).sum())
    return f"{_percent(share)}; {shallow} with 1 layer", share.covers(0.104) and not shallow


def _matters(factor: str, groups: list[list[float]], signs: tuple[int, int, int]) -> Callable[[Evidence], Outcome]:
    """`signs` has the published direction of the effect at each number of layers, or 0 for none."""

    def test(evidence: Evidence) -> Outcome:
        depths = [depth for depth in DEPTHS if evidence.covers([depth], DECAYS)] or DEPTHS
        found = compare(evidence.grid(depths), factor, within="n_layers", groups=groups)
        text = "; ".join(
            f"{checks.count(row.n_layers, 'layer')}: p {row.p_independent:.2g}, effect {row.effect:+z.2f}"
            + ("" if np.isnan(row.low) else f" ({row.low:+.2f} to {row.high:+.2f}), p over seeds {row.p_value:.2g}")
            for row in found.itertuples()
        )
        if len(depths) < len(DEPTHS):
            text += f"; tested at {len(depths)} of {len(DEPTHS)} numbers of layers"
        ours = np.sign(found["effect"]) * (found["p_independent"] < SIGNIFICANT)
        published = [signs[depth - 1] for depth in depths]
        departures = [
            f"at {checks.count(depth, 'layer')}, {_DIRECTIONS[sign]} where the paper has {_DIRECTIONS[theirs]}"
            for depth, sign, theirs in zip(depths, ours, published, strict=True)
            if sign != theirs
        ]
        return f"{'; '.join(departures)} ({text})" if departures else text, not departures

    return test


def _grokking(evidence: Evidence) -> Outcome:
    twins = evidence.grid(needs="lag")
    share = _share(twins, twins["ood_rule"].isin([rules.NESTED, rules.EQUAL_COUNT]))  # the paper's two ends
    lags = twins.groupby("ood_rule")["lag"].median().reindex([rules.NESTED, rules.EQUAL_COUNT]).astype(float)
    said = ", ".join(
        f"no twin settles at {rule}" if np.isnan(lag) else f"{lag:,.0f} for {rule}" for rule, lag in lags.items()
    )
    agrees = share.covers(0.55) and lags[rules.NESTED] > LONG_LAG > lags[rules.EQUAL_COUNT]
    return f"{_percent(share)} converge OOD; median lag in examples: {said}", agrees


def _rule_changes(evidence: Evidence) -> Outcome:
    twins = evidence.grid(needs="rule_changes").dropna(subset="instability")
    changed = twins["rule_changes"] > 0
    share = _share(twins, changed)
    without, with_decay = (
        np.average(part["instability"], weights=part["weight"]) for _, part in twins.groupby(twins["weight_decay"] > 0)
    )
    text = f"{changed.sum()} of {len(twins)} change their rule: {_percent(share)}; "
    text += f"instability {with_decay:.3f} with decay, {without:.3f} without"
    return text, share.value < 0.1 and with_decay > without


def _lstms(evidence: Evidence) -> Outcome:
    lstms = evidence.lstms()
    above = lstms["ood_acc"] > 0.6
    return f"{above.sum()} of {len(lstms)} above 0.6", bool(above.all())


def _uniform_attention(evidence: Evidence) -> Outcome:
    twins = evidence.grid(depths=[2, 3], needs="head_type")
    parts, agrees = [], True
    for kind, published in (("sign-matching", 0.081), ("violation", -0.234), ("neither", -0.012)):
        group = twins[twins["head_type"] == kind]
        change = crossed.mean(group, group["ood_change_uniform"], crossed.CHANGE)
        if np.isnan(change.low):
            raise Untested(f"needs each head type from {crossed.FEWEST_SEEDS} seeds of each kind; {kind} has fewer")
        in_distribution = f", ID {group['id_change_uniform'].mean():+.2f}" if "id_change_uniform" in group else ""
        parts.append(
            f"{kind} {change.value:+.3f} ({change.low:+.2f} to {change.high:+.2f}; {len(group)} twins{in_distribution})"
        )
        agrees &= change.covers(published)
    return ", ".join(parts), agrees


def _attention_predicts(evidence: Evidence) -> Outcome:
    twins = evidence.grid(needs="hierarchical")
    found = predict_rule(twins, twins.assign(split="id")).set_index(["predictor", "scheme"])
    if found["low"].isna().any():
        raise Untested(f"needs {crossed.FEWEST_SEEDS} seeds of each kind, and cells with twins on both sides of 0.5")
    random, cell = found.loc["attention", "random"], found.loc["attention", "cell"]
    text = "; ".join(
        f"{row.auroc:.2f} ({row.low:.2f} to {row.high:.2f}) {how}"
        for row, how in ((random, "on random splits"), (cell, "by cell"))
    )
    baseline = " and ".join(f"{auroc:.2f}" for auroc in found.loc["hyperparameters", "auroc"])
    return (
        f"{text}; hyperparameters alone {baseline}",
        random.low <= 0.88 <= random.high and cell.low <= 0.74 <= cell.high,
    )


_INSIDE = "the published share is in our interval"
CLAIMS = (
    Claim("Every transformer converges ID", "all by 385,000 examples", "all converge by 385,000 examples", _converge),
    Claim(
        "OOD accuracy has two peaks",
        "24% at 0 (68%, 0%, 5% by layers); another near 0.9",
        f"{_INSIDE}, and the fullest tenth above 0.2 lies above 0.8",
        _two_peaks,
    ),
    Claim(
        "FIRST-SYMBOL arises only with 1 layer and no weight decay",
        "12 twins",
        "some twins there, and none elsewhere",
        _first_symbol,
    ),
    Claim("With weight decay every 1-layer twin is EQUAL-COUNT", "60 of 60", "all are below 0.2", _decay_counts),
    Claim(
        "2 layers prefer NESTED", "2% below 0.2", f"{_INSIDE}, and the median is above 0.5", _below(2, 0.2, 2 / 90, 0.5)
    ),
    Claim("3 layers have no strong preference", "20 of 90 below 0.1", _INSIDE, _below(3, 0.1, 20 / 90)),
    Claim(
        "Few are near NESTED, none with 1 layer",
        "10.4% at 0.9 or more",
        f"{_INSIDE}, and none has 1 layer",
        _few_nested,
    ),
    Claim(
        "Head count does not matter",
        "p by layers: 0.77, 0.054, 0.26",
        "the paper's p, which takes twins as independent, is 0.05 or more at every number of layers tested",
        _matters("n_heads", [[2], [4]], (0, 0, 0)),
    ),
    Claim(
        "Weight decay (none against some) matters",
        "p by layers: 1.6e-15, 3.8e-5, 1.3e-4",
        "the paper's p is below 0.05 wherever it is tested, and decay raises OOD accuracy at 2 layers alone",
        _matters("weight_decay", [[0], [0.001, 0.01]], (-1, 1, -1)),
    ),
    Claim(
        "NESTED arrives long after ID convergence, EQUAL-COUNT with it",
        "55% converge OOD",
        f"{_INSIDE}, and the median lag is over {LONG_LAG:,} examples for NESTED alone",
        _grokking,
    ),
    Claim(
        "Changes of rule are rare; weight decay makes OOD accuracy less steady",
        "one change seen",
        "under 10% change their rule, and instability is higher with decay",
        _rule_changes,
    ),
    Claim("Converged LSTMs are hierarchical", "all 83 above 0.6", "all are above 0.6", _lstms),
    Claim(
        "Uniform attention changes OOD accuracy by head type (2 and 3 layers)",
        "sign-matching +0.081 (40 twins), violation −0.234 (30), neither −0.012 (109)",
        "each published mean is in our interval",
        _uniform_attention,
    ),
    Claim(
        "ID attention predicts OOD accuracy of 0.5 or more",
        "AUROC 0.88 on random splits; 0.74 by cell; hyperparameters alone 0.88 and 0.47",
        "both published AUROCs of attention are in our intervals",
        _attention_predicts,
    ),
)
