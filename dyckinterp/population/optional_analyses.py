"""The analyses that `analyze` adds on request. Their settings are fixed, so that stored results can be compared."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from dyckinterp.circuits.id_features import id_features
from dyckinterp.circuits.interchange import interchange
from dyckinterp.circuits.lesions import head_effects
from dyckinterp.circuits.programs.explaining import explain
from dyckinterp.circuits.pruning import find_circuit
from dyckinterp.circuits.verification import verify
from dyckinterp.language import rules
from dyckinterp.language.bracket_task import BRACKETS
from dyckinterp.language.brackets import MAX_LENGTH
from dyckinterp.language.datasets import Dataset, Splits
from dyckinterp.language.pairs import Pairs
from dyckinterp.models.any_model import Model
from dyckinterp.models.inference import label_and_rule
from dyckinterp.models.lstm import HookedLSTM
from dyckinterp.models.transformer import HookedTransformer
from dyckinterp.population.flips import flips

RANKS = (1, 4)


def compute(table: str, model: Model, data: Splits) -> pd.DataFrame:
    """It has no rows where the method is not for this kind of model."""
    for_transformers, for_lstms = _METHODS[table]
    method = for_lstms if isinstance(model, HookedLSTM) else for_transformers
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the model hardly tells these pairs apart")  # the row's note says so
        warnings.filterwarnings("ignore", "the model tells few of these pairs apart")  # and its `told_apart` this
        return pd.DataFrame() if method is None else method(model, data)


def _circuit(model: HookedTransformer, data: Splits) -> pd.DataFrame:
    _, pairs = label_and_rule(model, data)
    assert pairs is not None  # `analyze` has refused a task without rules
    if data.task == BRACKETS:
        pairs = "first_symbol" if pairs == rules.FIRST_SYMBOL else "nesting"
    return find_circuit(model, pairs, data=data).to_frame().assign(pairs=pairs)


def _verification(model: Model, data: Splits) -> pd.DataFrame:
    _, rule = label_and_rule(model, data)
    return verify(model, rule, counterexamples=1, progress=False).to_frame().assign(against=rule)


def _attention_ablation(model: HookedTransformer, data: Splits) -> pd.DataFrame:
    """The follow-up study takes its mean patterns from the OOD strings."""
    return head_effects(model, data, ["uniform", "mean_attention"], means_from=data.ood_test, together=True)


def _id_features(model: HookedTransformer, data: Splits) -> pd.DataFrame:
    return pd.DataFrame([id_features(model, data)])


def _interchange(model: HookedLSTM, data: Splits) -> pd.DataFrame:
    """It swaps at the brackets alone. From END on, a cell could hold the answer in place of the count."""
    pairs, brackets = _surplus_pairs(data), range(1, MAX_LENGTH + 1)
    hooks = [f"blocks.{layer}.hook_cell" for layer in range(model.cfg.n_layers)]
    found = [interchange(model, pairs, hook, rank, positions=brackets) for hook in hooks for rank in RANKS]
    return pd.concat([each.to_frame() for each in found])


def _surplus_pairs(data: Splits) -> Pairs:
    """Nested strings, and the same with one `)` turned round. The depth never goes negative, so only the count tells.

    The default `count` pairs will not do, since a twin that follows NESTED rejects both of their strings.
    """
    random, clean = np.random.RandomState(0), data.id_test[rules.nested(data.id_test.tokens)].strings
    places = [random.choice([at for at, bracket in enumerate(string) if bracket == ")"]) for string in clean]
    corrupt = [string[:at] + "(" + string[at + 1 :] for string, at in zip(clean, places, strict=True)]
    return Pairs(Dataset(clean), Dataset(corrupt))


def _flips(model: Model, data: Splits) -> pd.DataFrame:
    return flips(model, progress=False)


def _program(model: Model, data: Splits) -> pd.DataFrame:
    return explain(model, data).to_frame()


_Method = Callable[[Any, Splits], pd.DataFrame] | None
_METHODS: dict[str, tuple[_Method, _Method]] = {  # for a transformer, and for an LSTM
    "circuits": (_circuit, None),
    "verification": (_verification, _verification),
    "attention_ablation": (_attention_ablation, None),
    "id_features": (_id_features, None),
    "interchange": (None, _interchange),
    "flips": (_flips, _flips),
    "programs": (_program, _program),
}
