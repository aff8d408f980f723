"""The analyses that `analyze` adds on request. Their settings are fixed, so that stored results can be compared."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from dyckinterp.circuits.circuit_search import find_circuit
from dyckinterp.circuits.id_features import id_features
from dyckinterp.circuits.interchange import interchange
from dyckinterp.circuits.lesions import head_effects
from dyckinterp.circuits.patching import patch
from dyckinterp.interventions.contrast import pairs_for
from dyckinterp.language.enumeration import longest_within
from dyckinterp.language.shipped_tasks.brackets.pairs import surplus_pairs
from dyckinterp.language.splits import Splits
from dyckinterp.models.examination import Model
from dyckinterp.models.inference import label_and_rule
from dyckinterp.models.lstm import HookedLSTM
from dyckinterp.models.transformer import HookedTransformer
from dyckinterp.population.flips import flips
from dyckinterp.programs.explaining import explain
from dyckinterp.programs.verification import verify

RANKS = (1, 4)
EDGE_PAIRS = 256
EXACTNESS_STRINGS = (2**17, 2**21, 2**25)  # those of up to 16, 20 and 24 brackets


def compute(table: str, model: Model, data: Splits) -> pd.DataFrame:
    """It has no rows where the method is not for this kind of model."""
    for_transformers, for_lstms = _METHODS[table]
    method = for_lstms if isinstance(model, HookedLSTM) else for_transformers
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the model hardly tells these pairs apart")  # the row's note says so
        warnings.filterwarnings("ignore", "the model tells few of these pairs apart")  # and its `told_apart` this
        return pd.DataFrame() if method is None else method(model, data)


def _circuit(model: HookedTransformer, data: Splits) -> pd.DataFrame:
    _, rule = label_and_rule(model, data)
    assert rule is not None  # `analyze` has refused a task without rules
    pairs = data.task.parts.pairs_of_rule.get(rule, rule)
    return find_circuit(model, pairs, data=data).to_frame().assign(pairs=pairs)


def _verification(model: Model, data: Splits) -> pd.DataFrame:
    _, rule = label_and_rule(model, data)
    return verify(model, rule, data=data, counterexamples=1, progress=False).to_frame().assign(against=rule)


def _edges(model: HookedTransformer, data: Splits) -> pd.DataFrame:
    """The pairs do not go by the twin's label, so that they are the same all through training."""
    rule = next(iter(data.task.rules))
    name = data.task.parts.pairs_of_rule.get(rule, rule)
    pairs = pairs_for(model, name, data)
    chosen = np.random.RandomState(0).permutation(len(pairs))[:EDGE_PAIRS]
    return patch(model, pairs[chosen], "edges", data).assign(pairs=name)


def _exactness(model: Model, data: Splits) -> pd.DataFrame:
    """The longer runs take minutes, so each is made only if strings of such a length are known, and no error is."""
    lengths = [longest_within(data.task.alphabet, strings) for strings in EXACTNESS_STRINGS]
    for length in dict.fromkeys(lengths):
        checked = verify(model, max_length=length, data=data, counterexamples=1, progress=False)
        by_length = pd.concat([checked.table.rename(columns={"strings": "tried", "wrong": "found"}), checked.beyond])
        errs_at = by_length.query("found > 0")["length"].tolist()
        within_reach = by_length[by_length["length"] <= lengths[-1]]
        if within_reach["found"].any() or not within_reach["tried"].any():
            break
    return checked.to_frame().assign(against=checked.rule, errs_at=errs_at[0] if errs_at else None)


def _attention_ablation(model: HookedTransformer, data: Splits) -> pd.DataFrame:
    """The follow-up study takes its mean patterns from the OOD strings."""
    return head_effects(model, data, ["uniform", "mean_attention"], means_from=data.ood_test, together=True)


def _id_features(model: HookedTransformer, data: Splits) -> pd.DataFrame:
    return pd.DataFrame([id_features(model, data)])


def _interchange(model: HookedLSTM, data: Splits) -> pd.DataFrame:
    """It swaps at the brackets alone. From END on, a cell could hold the answer in place of the count."""
    pairs, brackets = surplus_pairs(data), range(1, data.task.max_length + 1)
    hooks = [f"blocks.{layer}.hook_cell" for layer in range(model.cfg.n_layers)]
    found = [interchange(model, pairs, hook, rank, positions=brackets) for hook in hooks for rank in RANKS]
    return pd.concat([each.to_frame() for each in found])


def _flips(model: Model, data: Splits) -> pd.DataFrame:
    return flips(model, progress=False)


def _program(model: Model, data: Splits) -> pd.DataFrame:
    return explain(model, data).to_frame()


_Method = Callable[[Any, Splits], pd.DataFrame] | None
_METHODS: dict[str, tuple[_Method, _Method]] = {  # for a transformer, and for an LSTM
    "circuits": (_circuit, None),
    "verification": (_verification, _verification),
    "edges": (_edges, None),
    "exactness": (_exactness, _exactness),
    "attention_ablation": (_attention_ablation, None),
    "id_features": (_id_features, None),
    "interchange": (None, _interchange),
    "flips": (_flips, _flips),
    "programs": (_program, _program),
}
