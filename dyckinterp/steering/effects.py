"""`data_effects`: what each kind of training string does to each rule's share, measured by retraining."""

from typing import Any

import pandas as pd

from dyckinterp import stats
from dyckinterp.steering.retraining import Retraining, table_at, trained
from dyckinterp.twins import mixes

SEEDS = 8


def data_effects(kinds: Any = None, share: float = 0.5, **sweep: Any) -> pd.DataFrame | None:
    """Train the same seeds with and without each kind of string mixed in, and compare the rules that they take.

    Args:
        kinds: Names from `kinds()`, or files of strings; or a dict that gives each name a test on strings, or a list of
            them. A test picks among the training strings. The default is all of the task's kinds.
        share: Of the training strings with a kind's label, the share that give way to it, as in `mix`.
        sweep: As for `run_sweep`. The defaults are one layer, no weight decay, 8 twins that share no seed, the folder
            `runs/mixes` and no report. The same call resumes.

    Returns:
        A row for each `kind` and `rule`, as from `stats.mix_effects`: the rule's share among `n` `unmixed` twins and as
        many `mixed` ones, and the `change` with its 95% interval. A dry run returns None, and so does submitting to
        Slurm without waiting.
    """
    retraining = Retraining.of("data_effects", kinds, sweep)
    by_mix = {mixes.clean("mix", {kind.word: share}): kind for kind in retraining.kinds}
    twins = trained(retraining.sweep_of([mixes.NONE, *by_mix], retraining.seeds(SEEDS)))
    if twins is None:
        return None
    effects = stats.mix_effects(table_at(twins, retraining.sweep.options.examples))
    effects.insert(0, "kind", [by_mix[mix].name for mix in effects["mix"]])
    effects.insert(1, "strings", [len(by_mix[mix].strings) for mix in effects["mix"]])
    shown = effects[(effects["unmixed"] > 0) | (effects["mixed"] > 0)]
    shown = shown.drop(columns=["mix", "n_left_out", "note", "task", "rules"], errors="ignore")
    shown = shown.round(dict.fromkeys(["unmixed", "mixed", "change", "low", "high"], 2))
    retraining.say("\n".join(["", shown.to_string(index=False), *filter(None, effects["note"].unique())]))
    retraining.conclude(effects, "effects.csv")
    return effects
