"""How an activation varies with some variables, and how that moves the answer."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.interventions import measures
from dyckinterp.interventions.sites import Point, Replacement, gather, logits_under, points_in
from dyckinterp.language import variables
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import Data, named_tests
from dyckinterp.language.tokens import END, end_positions
from dyckinterp.language.variables import Variables
from dyckinterp.models import any_model
from dyckinterp.models.caching import hook_names
from dyckinterp.models.examination import Model
from dyckinterp.models.inference import Hook, HookMaker, Margins
from dyckinterp.models.padding import has_two_position_axes
from dyckinterp.programs.scrubbing import few_enough, halves, means_by

COLUMNS = ("node", "places", "activation", "effect", "effect_se", "variance_explained")
MOST_RUNS = 200_000

Activations = Float[np.ndarray, "place feature"]


def tuning(
    model: Model, node: str, by: Variables, data: Data = None, *, samples: int = 100, seed: int = 0
) -> pd.DataFrame:
    """How a head's attention, a value, a neuron or an MLP's output varies with some variables, and moves the answer.

    Args:
        node: One hook point, or a node: `"L1H2"`, `"L1H2.v"`, `"L0MLP"`, a neuron `"L0N5"` or an LSTM's unit `"L0U5"`.
            `"L1H2.pattern"` is END's attention, by the variables of the place that it looks at.
        by: The variables: names from `di.variables()`, or your own functions of the string so far.
        samples: How many places of each combination are ablated, one at a time, to measure its effect.
        seed: The seed that picks them.

    Returns:
        A row for each combination of values, with its number of `places`.
        `activation` is the mean there: of a vector, along the direction in which those means differ most, and of
        attention, as a multiple of uniform attention.
        `effect`, with its standard error, is how far one such place raises the logit of True less that of False,
        against putting the mean over all places there or, for attention, against END not seeing it. With words, it is
        how far that place raises the logit of the string's label less the best other answer's.
        `variance_explained` is the same in all rows: the R² of each half of the strings under the other half's means.
    """
    model = any_model.tied(model, data)
    point, wanted = _one_point(model, node), variables.chosen(any_model.task_of(model), by)
    samples, seed = checks.whole("samples", samples, 1, MOST_RUNS), checks.seed(seed)
    if not wanted or {each.name for each in wanted} & set(COLUMNS):
        raise BadValue(f"by needs one variable or more, and none may be called {checks.listing(COLUMNS)}.")
    first, *others = named_tests(any_model.data_for(model, data)).values()
    pooled = sum(others, first)
    tokens = pooled.tokens
    where = few_enough(point.places(tokens))
    table = variables.table_of(wanted, tokens, where)
    groups, (strings, positions) = variables.combinations(table), np.nonzero(where)
    order = np.random.RandomState(seed).permutation(len(groups))
    tried = order[pd.Series(order).groupby(groups[order]).cumcount() < samples]
    if len(tried) > MOST_RUNS:
        raise BadValue(f"this takes {len(tried):,} runs; the limit is {MOST_RUNS:,}. Use fewer samples or variables.")

    in_first_half = halves(tokens, seed)[strings]
    if has_two_position_axes(point.hook):
        from_end = gather(model, tokens, point.hook, tokens == END, point.part)
        values = (from_end * (end_positions(tokens)[:, None] + 1))[where][:, None]  # in multiples of uniform attention
        ablations = _hiding(model, point, end_positions(tokens)[strings[tried]], positions[tried])
    else:
        values = gather(model, tokens, point.hook, where, point.part)
        rows = np.where(np.arange(tokens.shape[1]) == positions[tried, None], 0, -1)
        ablations = [Replacement(point, values.mean(0, keepdims=True), rows).hook_for]
    changes = _logit_diff(model, pooled)[strings[tried]] - _logit_diff(model, pooled[strings[tried]], ablations)
    effects, places = pd.Series(changes).groupby(groups[tried]), np.bincount(groups)

    result = table.iloc[np.unique(groups, return_index=True)[1]].reset_index(drop=True)
    result = result.assign(
        places=places,
        activation=_as_one_number(means_by(groups, values), places, effects.mean().to_numpy()),
        effect=effects.mean(),
        effect_se=effects.sem(),
        variance_explained=_variance_explained(groups, values, in_first_half),
    )
    result.insert(0, "node", node)
    result.attrs["effect_on"] = "True" if pooled.task.alphabet.is_true_or_false else "the right answer"  # for figures
    return result.sort_values(list(table.columns), key=_sortable, ignore_index=True)


def _logit_diff(model: Model, strings: Dataset, hooks: Sequence[HookMaker] = ()) -> Margins:
    logits = logits_under(model, strings.tokens, hooks)
    return measures.difference(logits, *measures.compared(logits, strings))


def _one_point(model: Model, node: str) -> Point:
    point, *others = points_in(model, node)
    if others:
        raise BadValue(f"{node!r} names several hook points. Pick one, such as {point.hook!r}.")
    if has_two_position_axes(point.hook) and not point.part:
        raise BadValue("attention is shown for one head at a time. Name it, as in 'L0H1.pattern'.")
    return point


def _hiding(
    model: Model, point: Point, ends: Int[np.ndarray, " string"], keys: Int[np.ndarray, " string"]
) -> list[HookMaker]:
    """Hides one key in each string from the head's query at END.

    That is exact in the scores. It is done again in the pattern, where a user's hook may have put the key back.
    """
    (scores,) = hook_names(model, point.hook.replace("hook_pattern", "hook_attn_scores"))

    def hook_for(name: str, strings: np.ndarray, width: int) -> Hook:
        from_end = np.arange(len(strings)), point.part[0], ends[strings]

        def hide(value: Float[Tensor, "batch head query key"], hook: Any) -> Tensor:
            changed = value.clone()
            changed[*from_end, keys[strings]] = -torch.inf if name == scores else 0
            if name != scores:
                whole, left = value[from_end].sum(1, keepdim=True), changed[from_end].sum(1, keepdim=True)
                changed[from_end] *= torch.where(left == 0, 0, whole / left)
            return changed

        return name, hide

    return [partial(hook_for, scores), partial(hook_for, point.hook)]


def _as_one_number(means: Activations, places: np.ndarray, effects: np.ndarray) -> Float[np.ndarray, " combination"]:
    """`means` ends in the overall mean. The direction is turned so that it rises with the effect."""
    if means.shape[1] == 1:
        return means[:-1, 0]
    centred = means[:-1] - means[-1]
    along = centred @ np.linalg.svd(centred * np.sqrt(places)[:, None], full_matrices=False)[2][0]
    return along if (places * along * effects).sum() >= 0 else -along


def _variance_explained(groups: np.ndarray, values: Activations, in_first_half: np.ndarray) -> float:
    left = 0.0
    for known in (in_first_half, ~in_first_half):
        seen, renumbered = np.unique(groups[known], return_inverse=True)
        rows = pd.Index(seen).get_indexer(groups[~known])  # where there is no match it gives -1, the overall mean
        left += np.square(values[~known] - means_by(renumbered, values[known])[rows]).sum()
    total = np.square(values - values.mean(0)).sum()
    return 1 - left / total if total > 1e-12 * np.square(values).sum() else np.nan  # what is left then is rounding


def _sortable(column: pd.Series) -> pd.Series:
    return column if variables.is_numeric(column) else column.astype(str)
