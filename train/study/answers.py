"""Each experiment's analysis, as the figures that the docs quote. Their ranges are 95% intervals."""

from collections.abc import Callable, Mapping

import pandas as pd

from dyckinterp import rules, stats
from dyckinterp.circuits.localization.result import TYPE_SCORE
from dyckinterp.population.population import Population
from dyckinterp.report.wording import count_of, interval, mean_of, mean_or_dash, with_interval
from dyckinterp.stats import analyses, crossed
from dyckinterp.stats.forks import by_parent, pooled
from dyckinterp.stats.frames import converged
from dyckinterp.stats.pairing import paired, settings
from dyckinterp.twins.config import STUDY_EXAMPLES
from train.study import formation_answers, objective_answers, program_answers, training_string_answers
from train.study.experiments import HALFWAY, SETTINGS, TASK_DECAY, factor_twins
from train.study.figures import Figures, ood_change, routes, share_of, span


def answers(found: Mapping[str, Population], study: Population) -> Figures:
    """`found` has the twins of each experiment."""
    figures: Figures = {}
    for name, analysis in _ANALYSES.items():
        figures |= {f"{name}_{key}": value for key, value in analysis(found[name], study).items()}
    figures["seeds_silent"] = formation_answers.silent_heads(found["seeds"])
    return figures | _prediction(found["exactness"], found["decay"])


def _key(*parts: object) -> str:
    return "_".join(f"{part:g}" if isinstance(part, float) else str(part) for part in parts).replace("-", "_").lower()


def _seeds(twins: Population, _: Population) -> Figures:
    table = twins.table.assign(heuristic=lambda each: (each["rule"] == rules.FIRST_SYMBOL).astype(float))
    figures: Figures = {_key(rule): share_of(table, table["rule"] == rule) for rule in rules.LABELS}
    for value in ("ood_acc", "heuristic"):
        for row in stats.variance_components(table, value).query("family == 'pooled'").itertuples():
            estimate = crossed.Estimate(row.share, row.share_low, row.share_high)
            figures[_key(value, row.component)] = with_interval(estimate, ".0%")
    heads = twins.analysis("localization").groupby("name")["first_symbol"].sum()
    heuristic = table[table["rule"] == rules.FIRST_SYMBOL]
    return figures | {"one_head": count_of(heuristic, heuristic["name"].map(heads) == 1)}


def _decay(twins: Population, _: Population) -> Figures:
    """Two orders are too few for an interval over fresh ones, so this one is over inits alone."""
    table = twins.table[converged(twins.table)]
    pairs = paired(table, "weight_decay", 0, 0.01).drop(columns="shuffle_seed")
    figures: Figures = {"change": mean_of(pairs, "ood_acc_change", "+z.2f")}
    for decay, cell in table.groupby("weight_decay"):
        figures[_key("mean", decay)] = f"{cell['ood_acc'].mean():.2f}"
        figures[_key("nested", decay)] = f"{(cell['rule'] == rules.NESTED).sum()} of {len(cell)}"
    return figures


def _adamw(twins: Population, study: Population) -> Figures:
    """At decay 0 the two optimisers are one, so those twins are the study's."""
    table = pd.concat([study.where(n_layers=1, weight_decay=0).table, twins.table], ignore_index=True)
    figures: Figures = {}
    for decay, cell in table.groupby("weight_decay"):
        figures[_key("first_symbol", decay)] = count_of(cell, cell["rule"] == rules.FIRST_SYMBOL)
        figures[_key("equal_count", decay)] = count_of(cell, cell["rule"] == rules.EQUAL_COUNT)
    return figures


def _fate(twins: Population, study: Population) -> Figures:
    forks, parents = twins.table, study.table.set_index("name")
    figures: Figures = {}
    for row in pooled(forks).to_dict("records"):
        spread = interval(row["low"], row["high"], ".0%")
        if row["varied"] == "nudge":
            figures[_key("nudged", row["n_layers"])] = f"{row['count']} of {row['n']}{spread}"
        else:
            figures[_key("strays", row["n_layers"], row["forked_at"])] = f"{row['share']:.0%}{spread}"
    nudged = forks[forks["nudge"].notna()]
    distances = (nudged["ood_acc"] - nudged["parent"].map(parents["ood_acc"])).abs()
    for layers, each in distances.groupby(nudged["n_layers"]):
        figures[_key("nudged_distance", layers)] = f"{each.max():.2f}"
    return figures


def _teaching(twins: Population, _: Population) -> Figures:
    figures: Figures = {}
    for (layers, share), forks in by_parent(twins.table).groupby(["n_layers", "taught_share"]):
        key = _key(layers, round(share * (STUDY_EXAMPLES - HALFWAY)))
        figures[f"nested_{key}"] = count_of(forks, forks["rule"] == rules.NESTED)
        figures[f"ood_{key}"] = f"{forks['ood_acc'][converged(forks)].mean():.2f}"
    return figures | {"best_1": f"{twins.where(n_layers=1).table['ood_acc'].max():.2f}"}


def _circuits(twins: Population, _: Population) -> Figures:
    edges = twins.analysis("circuits").query("size > 0")
    figures = _heads_inside(twins, edges) | _attention_ablation(twins)
    for rule in (rules.NESTED, rules.MIXED):
        labelled = twins.where(rule=rule).table
        table = analyses.with_circuits(labelled, edges)
        own = {
            "found": f"{len(table)} of {len(labelled)}",
            "size": mean_of(table, "size", ".1f"),
            "routes": routes(table),
            "route_from_mlp": share_of(table, table["route"].str.startswith("MLP")),
        }
        own |= {column: mean_of(table, column) for column in ("faithfulness", "random", "told_apart")}
        figures |= {_key(rule, name): value for name, value in own.items()}
    return figures


def _heads_inside(twins: Population, edges: pd.DataFrame) -> Figures:
    """Second-layer heads by their type on OOD strings, in the twins that have a circuit."""
    heads = twins.analysis("head_scores").query("split == 'ood' and layer == 1").merge(twins.table, on="name")
    heads = heads[heads["name"].isin(edges["name"])]
    sources = set(zip(edges["name"], edges["source"], strict=True))
    heads["inside"] = [(row.name, f"L1H{row.head}") in sources for row in heads.itertuples()]
    types = {kind: heads[kind] >= TYPE_SCORE for kind in ("violation", "sign_matching")}
    types["other"] = ~(types["violation"] | types["sign_matching"])
    return {f"inside_{kind}": count_of(heads[has], heads["inside"][has]) for kind, has in types.items()}


def _attention_ablation(twins: Population) -> Figures:
    types = stats.head_types(twins)[["name", "head_type"]]
    table = twins.table.merge(types).merge(twins.analysis("attention_ablation"))
    figures: Figures = {}
    for kind, group in table[table["head_type"] != "both"].groupby("head_type"):
        figures[_key("twins", kind)] = len(group)
        figures[_key("id_change", kind)] = f"{group['id_change_mean_attention'].mean():+z.2f}"
        for method in ("uniform", "mean_attention"):
            figures[_key(method, kind)] = mean_of(group, f"ood_change_{method}", "+z.3f")
    return figures


def _exactness(twins: Population, _: Population) -> Figures:
    """MIXED twins have no rule to follow. No twin was trained on a string of odd length."""
    checked = twins.analysis("verification")
    even, failed = checked[checked["length"] % 2 == 0], checked[checked["wrong"] > 0]
    by_twin = {
        "wrong_if_even": even.groupby("name")["wrong"].sum(),
        "first_failure": failed.groupby("name")["length"].min(),
    }
    table = analyses.verified(twins.table, checked).join(pd.DataFrame(by_twin), on="name")
    figures: Figures = {"exact": count_of(table, table["wrong"] == 0)}
    for (layers, rule), group in table.groupby(["n_layers", "rule"]):
        inexact = group[group["wrong"] > 0]
        own = {
            "exact": count_of(group, group["wrong"] == 0),
            "even": count_of(group, group["wrong_if_even"] == 0),
            "rejecting_pair": (group["shortest"] == "()").sum(),  # a counter may reject `)(` alone
            "first_failure": f"{inexact['first_failure'].median():g}",
            "wrong": f"{inexact['wrong'].median():,.0f}",
        }
        figures |= {_key(name, layers, rule): value for name, value in own.items()}
    return figures


def _lstms(twins: Population, _: Population) -> Figures:
    """Claim 12 counts an LSTM whose ID accuracy is above 0.99 at 85% of its evaluations."""
    table = twins.table.merge(stats.convergence(twins)[["name", "id_share"]]).query("id_share >= 0.85")
    figures: Figures = {"hierarchical": count_of(table, table["ood_acc"] > 0.6)}
    swaps = twins.analysis("interchange")
    later = swaps[swaps["name"].isin(table["name"]) & ~swaps["at"].str.startswith("blocks.0.")]
    figures["later_layers"] = f"{later['accuracy'].max():.2f}"
    for rank, tried in analyses.first_layer_swaps(table, swaps).groupby("rank"):
        figures[f"rank_{rank}"] = count_of(tried, tried["carries"])
        figures[f"random_{rank}"] = f"{tried['random'].mean():.3f}"
    return figures | _lstms_by_setting(twins.table, table)


def _lstms_by_setting(everyone: pd.DataFrame, learned: pd.DataFrame) -> Figures:
    """This breakdown was added after most of the results were known, so it describes them and tests nothing."""
    figures: Figures = {}
    for (layers, decay, hidden), names in everyone.groupby(["n_layers", "weight_decay", "hidden"])["name"]:
        ood = learned["ood_acc"][learned["name"].isin(names)]
        text = f"{len(ood)} of {len(names)}"
        if len(ood) == 1:
            text += f", at {ood.item():.2f}"
        elif len(ood) > 1:
            text += f", at {span(ood, 2)}"
        figures[_key("learned", layers, decay, hidden)] = text
    return figures


def _factors(twins: Population, _: Population) -> Figures:
    rows = by_setting(twins)
    return {_key(column, *setting): value for setting, row in rows.items() for column, value in row.items()}


def _task_effects(twins: Population, _: Population) -> Figures:
    """Changes in OOD accuracy, between converged transformers that differ in nothing else."""
    table = twins.table.query("arch == 'transformer'")
    table = table[converged(table)]
    return {
        "layers": ood_change(table, "n_layers", 1, 2),
        "decay_1": ood_change(table[table["n_layers"] == 1], "weight_decay", 0, TASK_DECAY),
    }


def _prediction(regrown: Population, new: Population) -> Figures:
    """The fit leaves out the regrown twins of the two cells that it is scored in. Intervals are over inits alone."""
    figures: Figures = {}
    features = pd.concat([regrown.analysis("id_features"), new.analysis("id_features")])
    for threshold in (0.5, rules.NESTED_ABOVE):
        for row in stats.predict_unseen(
            regrown, new.table.drop(columns="shuffle_seed"), features, threshold=threshold
        ).itertuples():
            key = _key("unseen", row.predictor, threshold)
            figures[key] = with_interval(crossed.Estimate(row.auroc, row.low, row.high), ".2f")
            gain = with_interval(crossed.Estimate(row.gain, row.gain_low, row.gain_high), "+z.2f")
            figures[f"{key}_gain"] = "" if row.predictor == "hierarchical" else gain
            figures[_key("unseen_below", threshold)] = f"{row.n_below} of {row.n}"
    return figures


_ANALYSES: dict[str, Callable[[Population, Population], Figures]] = {
    "seeds": _seeds,
    "decay": _decay,
    "adamw": _adamw,
    "fate": _fate,
    "teaching": _teaching,
    "circuits": _circuits,
    "exactness": _exactness,
    "LSTMs": _lstms,
    "factors": _factors,
    "flips": training_string_answers.flip_figures,
    "steering": training_string_answers.steering_figures,
    "programs": program_answers.figures,
    "two-brackets": _task_effects,
    "first-or-most": _task_effects,
    "objectives": objective_answers.objective_figures,
    "questions": objective_answers.question_figures,
    "formation": formation_answers.figures,
}


def by_setting(twins: Population) -> dict[tuple[int, str], dict[str, str]]:
    """Rules are counted among all twins, and the rest among converged ones. A change is paired by the seeds."""
    everyone, rows = twins.table.merge(stats.convergence(twins)[["name", "jumps"]]), {}
    name_of = {name: setting for setting in SETTINGS for name in factor_twins(setting)}
    for setting in settings(everyone):
        table, good = setting.twins, setting.twins[converged(setting.twins)]
        row = {rule: count_of(table, table["rule"] == rule) for rule in (rules.FIRST_SYMBOL, rules.NESTED)}
        row["jumps"] = f"{good['jumps'].mean():.2f}" if len(good) else "–"
        for column in ("ood_acc_change", "jumps_change"):
            row[column] = mean_or_dash(table, column, "+z.2f") if setting.departures else ""
        rows[setting.n_layers, name_of[table["name"].iloc[0]]] = row
    return rows
