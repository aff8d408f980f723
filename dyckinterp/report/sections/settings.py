"""What each departure from the paper's recipe does, against twins of the same seeds that keep to it."""

from contextlib import suppress

import pandas as pd

from dyckinterp import plot, stats
from dyckinterp.errors import BadValue
from dyckinterp.language.labels import MIXED
from dyckinterp.paper.claims import SIGNIFICANT
from dyckinterp.report.blocks import Aside, Figure, Section
from dyckinterp.report.run import Run
from dyckinterp.report.tables import column, columns, estimates, labels, table
from dyckinterp.report.wording import joined, mean_or_dash, out_of, prose, tally
from dyckinterp.stats import crossed, frames, pairing
from dyckinterp.stats.pairing import Setting
from dyckinterp.twins.config import BEYOND_THE_PAPER, FACTORS

MOST_GAINS = 5  # among the findings
MEANINGS = {
    "objective": "Under `answer`, a twin learns from its answer alone. Under `next-token`, it learns to predict every "
    "token of the string and of its output. Both are scored on their answers.",
    "mix": "The kinds of string that are mixed into the training set, each with its share.",
    "attention_only": "Whether a transformer has no MLPs.",
    "clip": "The largest norm that a step's gradient may have.",
    "eps": "What Adam adds to its denominator.",
    "beta2": "Adam's decay rate for the mean squared gradient.",
    "positions": "How a transformer is told each token's position.",
}


def section(run: Run) -> Section | None:
    factors = [name for name in run.unusual if name in FACTORS]
    if not factors:
        return None
    result = Section("settings", "Settings", "What does each setting do?")
    if factors != ["mix"]:
        result.tables["settings"] = changes = _changes(run)
        unsaid = ["note", *(["twins"] if changes["twins"].nunique() == 1 else [])]
        result.add(
            table(
                "factors",
                column("factor", factors),
                column("its usual value", [run.level(name, FACTORS[name].default) for name in factors]),
                column(
                    "what it sets",
                    [MEANINGS.get(name, f"The {FACTORS[name].title}.") for name in factors],
                    style="docstring",
                ),
            ),
            Figure("settings", plot.ood_by_setting(run.grid, factors)),
            prose(
                "A *change* is the mean over pairs of converged twins that differ only in the setting. A *jump* is a "
                "change of over 0.2 in OOD accuracy from one evaluation to the next."
            ),
            table("settings", *columns(changes.drop(columns=unsaid)), notes=changes["note"]),
        )
    if "mix" in factors and run.rules:
        with suppress(BadValue):  # no mixed twin has an unmixed one beside it
            _add_mixes(run, result, stats.mix_effects(run.grid))
    result.add(
        Aside(
            "Each interval is for its own setting, so among many settings one may leave out 0 by chance. A finding "
            "names a setting only if its gain passes a rank test that is corrected for the number of settings."
        )
    )
    return result if result.tables else None


def _settings(run: Run) -> list[Setting]:
    return list(pairing.settings(run.grid if "jumps" in run.grid else run.grid.assign(jumps=None)))


def _in_words(run: Run, setting: Setting) -> str:
    return joined(run.setting(name, level) for name, level in setting.departures.items()) or "the usual setting"


def _changes(run: Run) -> pd.DataFrame:
    """Its cells are text, with intervals."""
    rows = []
    for setting in _settings(run):
        twins, good = setting.twins, setting.twins[frames.converged(setting.twins)]
        changed = twins if setting.departures else twins[:0]
        rows.append(
            {
                "twins": run.twins_with({"arch": setting.arch, "n_layers": setting.n_layers}),
                "setting": _in_words(run, setting),
                "converged": out_of(frames.converged(twins)),
                "labels": tally(good["rule"].dropna()) or "–",
                "mean OOD accuracy": mean_or_dash(good, "ood_acc"),
                "its change": mean_or_dash(changed, "ood_acc_change", "+z.2f"),
                "jumps": mean_or_dash(good, "jumps", "z.1f"),
                "their change": mean_or_dash(changed, "jumps_change", "+z.1f"),
                "note": frames.pooling(twins, BEYOND_THE_PAPER),
            }
        )
    return pd.DataFrame(rows)


def _add_mixes(run: Run, result: Section, effects: pd.DataFrame) -> None:
    result.tables["mixes"] = effects
    shown = effects[(effects["unmixed"] > 0) | (effects["mixed"] > 0)]
    caption = "Each point is the change in a label's share, from twins on the usual data to those with the mix."
    result.add(
        Figure("mixes", plot.data_effects(effects), caption),
        table(
            "mixes",
            *run.factor_columns(shown, ["mix", *(name for name in run.factors if name != "mix")]),
            labels(shown),
            column("pairs of twins", shown["n"]),
            column("share without the mix", shown["unmixed"], "{:.0%}".format),
            column("share with it", shown["mixed"], "{:.0%}".format),
            estimates("change", shown, "change", "+z.0%"),
        ),
    )


def clear_gains(run: Run) -> list[str]:
    """For each label and number of layers, the setting that gives it most often, if it gains clearly on the usual."""
    if not run.rules or not set(run.unusual) & set(FACTORS):
        return []
    every, found = _settings(run), []
    for usual in (setting for setting in every if not setting.departures):
        keys = {"arch": usual.arch, "n_layers": usual.n_layers}
        others = [each for each in every if each.departures and (each.arch, each.n_layers) == tuple(keys.values())]
        compared = {_in_words(run, other): both for other in others if len(both := _side_by_side(usual, other))}
        for label in (label for label in frames.labels_of(run.grid) if label != MIXED):
            # The best of many settings may gain by chance, so the bar is Bonferroni's.
            clear = [setting for setting, both in compared.items() if _gains(both, label, SIGNIFICANT / len(compared))]
            if clear:
                best = max(clear, key=lambda setting: _has_label(compared[setting], label, departs=True).mean())
                now, before = (_has_label(compared[best], label, departs) for departs in (True, False))
                sentence = f"With {best}, {out_of(now)} {run.twins_with(keys)} are {label}"
                found.append((before.mean() - now.mean(), f"{sentence}, against the usual {out_of(before)}."))
    return [sentence for _, sentence in sorted(found)[:MOST_GAINS]]


def _side_by_side(usual: Setting, other: Setting) -> pd.DataFrame:
    """The labelled twins of the families that both settings have. `departs` marks those of the other setting."""
    both = pd.concat([usual.twins.assign(departs=False), other.twins.assign(departs=True)]).dropna(subset="rule")
    family = [frames.as_asked_for(both, name) for name in frames.factors_of(both) if name not in other.compared]
    return both[both["departs"].groupby(family, dropna=False).transform("nunique") == 2]


def _has_label(both: pd.DataFrame, label: str, departs: bool) -> pd.Series:
    return both["rule"][both["departs"] == departs] == label


def _gains(both: pd.DataFrame, label: str, bar: float) -> bool:
    """By the rank test of `stats.compare`, but with the unconverged twins too."""
    departs, has_label = both["departs"].to_numpy(), (both["rule"] == label).to_numpy(float)
    higher = crossed.auroc(both, *crossed.superiority(has_label, departs), side=departs)
    return higher.value > 0.5 and higher.p_value < bar
