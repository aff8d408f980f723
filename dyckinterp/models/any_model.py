"""Transformers and LSTMs, behind one way to build, copy and read them."""

import copy
from collections import Counter
from dataclasses import replace
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformer_lens import HookedTransformer
from transformer_lens.utilities.architectures import POST_NORM_ARCHITECTURES

from dyckinterp.errors import BadValue
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import Data, as_dataset
from dyckinterp.language.pairs import Pairs
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task
from dyckinterp.models import devices, lstm, naming, transformer
from dyckinterp.models.examination import Model, examine
from dyckinterp.models.lstm import HookedLSTM
from dyckinterp.models.padding import at_end, left_as_computed
from dyckinterp.models.structure import is_within, unhooked_copy
from dyckinterp.models.text_input import places_among, reads_padding, task_of
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.origin import Origin
from dyckinterp.twins.weights import Weights


def build(
    config: TwinConfig, weights: Weights, device: str = "cpu", fold_ln: bool = False, origin: Origin | None = None
) -> Model:
    device = devices.available(device)
    model: Any
    if config.arch == "transformer":
        model = transformer.build(config, weights, device, fold_ln)
    elif fold_ln:
        raise BadValue(f"{config.name} is an LSTM, which has no LayerNorm to fold.")
    else:
        model = lstm.build(config, weights, device)
    return naming.give(model, origin or Origin.of(config))


def tied(model: Any, *arguments: Any) -> Any:
    """A user's own model, as one that knows the task of the `arguments` that came with it, and any Splits among them.

    The result shares its modules and hooks with `model`, which is left as it is. A twin knows both already.
    """
    if not isinstance(model, HookedTransformer) or (hasattr(model, "task") and hasattr(model, "origin")):
        return model
    holders = [model, *(each.clean if isinstance(each, Pairs) else each for each in arguments)]
    tasks = [each.task for each in holders if isinstance(getattr(each, "task", None), Task)]
    if not tasks:
        return model
    result: Any = copy.copy(model)
    result.task = model.task if hasattr(model, "task") else tasks[0]
    data = next((each for each in arguments if isinstance(each, Splits) and each.task == task_of(result)), None)
    result.origin = replace(naming.origin_of(model), given_data=data)
    return result


def adopt(model: Any, data: Splits, name: str, converged_at: float) -> Model:
    """A copy of a user's model for a population, which has that name and threshold, and `data` as its own data."""
    try:
        model = tied(model, data)
        examine(model).require_no_hooks("a population keeps copies of its models, which would not have your hooks")
        task_of(model).require_same(data.task, "the data is")
        return naming.named(clone(model), name, given_data=data, converged_at=converged_at)
    except BadValue as error:
        raise BadValue(f"{name}: {error}") from error


def clone(model: Any) -> Any:
    """A model of its own with the same weights and the same changes."""
    examined = examine(model)
    examined.require_no_hooks("this makes a new model, which would not have your hooks")
    if stuck := [place for place, change in examined.changes.items() if not change.can_be_copied]:
        raise examined.refusal(
            "this needs a copy of the model, and a function in place of a method would go on using the original's "
            "weights. Put a subclass of that module there instead",
            stuck,
        )
    result = unhooked_copy(model)
    result.origin = naming.origin_of(model)
    return result


class OwnWeights(dict[str, Tensor]):
    """The weights that can be edited one at a time. Asking for one that is tied, pruned or replaced is refused."""

    def __init__(self, model: Model) -> None:
        named = list(model.named_parameters(remove_duplicate=False))
        uses = Counter(id(weight) for _, weight in named)
        super().__init__((name, weight) for name, weight in named if uses[id(weight)] == 1)
        self._model = model

    def __missing__(self, name: str) -> NoReturn:
        raise examine(self._model).refusal(f"this needs {name} to be a weight of its own")


def weight_of(model: Model, name: str) -> Tensor:
    """A weight as its module uses it, pruned or tied. It is refused unless that module is TransformerLens's own."""
    path = name.rpartition(".")[0]
    module = dict(model.named_modules(remove_duplicate=False)).get(path)
    if not type(module).__module__.startswith("transformer_lens.") or "forward" in vars(module):
        examined = examine(model)
        replaced = [place for place in examined.changes if is_within(f"{path}.forward", place)]
        raise examined.refusal(f"this needs to know what {path} does with its weights", replaced)
    return attrgetter(name)(model)


def data_for(model: Model, data: Data) -> Splits | Dataset:
    """`data` if there is any, which must be of the twin's task, and otherwise the data that it was trained with."""
    if data is None:
        return naming.origin_of(checked(model)).data(task_of(model))
    dataset = as_dataset(data, task=task_of(model))
    return data if isinstance(data, Splits) else dataset


def strings_for(model: Model, data: Data) -> Dataset:
    """As `data_for`, with the ID test set in place of Splits."""
    return as_dataset(data_for(model, data))


def require_analysis(model: Model, analysis: str) -> None:
    task_of(checked(model)).require(analysis, "head_effects, patch or find_circuit, which work on any task")


def to_numpy(values: Tensor) -> np.ndarray:
    """NumPy has no bfloat16, so the short floats become float32."""
    values = values.detach().cpu()
    return (values.float() if values.dtype in (torch.bfloat16, torch.float16) else values).numpy()


def checked(model: Any) -> Model:
    """The model, if it can be read as a twin is."""
    examine(model)
    return model


def transformer_only(model: Any, what: str) -> HookedTransformer:
    if isinstance(checked(model), HookedLSTM):
        raise BadValue(
            f"{what} needs a transformer, and this twin is an LSTM, which has units instead of heads. "
            "For LSTMs there are cache, probe, localize, interchange, verify, patch(over='units') and "
            "ablate(unit=...)."
        )
    return model


def require_no_post_norm(model: HookedTransformer, consequence: str) -> None:
    if model.cfg.use_normalization_before_and_after or model.cfg.original_architecture in POST_NORM_ARCHITECTURES:
        raise BadValue(
            "this model normalizes what its attention and MLPs write before adding it to the residual stream, "
            f"so {consequence}. Use patch over heads or mlps instead."
        )


def device_of(model: Model) -> torch.device:
    return next(model.parameters()).device


def answer_places(model: Model) -> list[int]:
    """Where each of the task's answers is among the model's logits."""
    count = model.cfg.logit_count if isinstance(model, HookedLSTM) else model.cfg.d_vocab_out
    return places_among(count, task_of(model).alphabet)


@devices.full_float32()
@left_as_computed()
def answer_logits(model: Model, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch answer"]:
    """The logits of the task's answers, in their order, from the model's own forward pass."""
    logits = model(tokens)
    return (logits[:, -1] if reads_padding(model) else at_end(logits, tokens))[:, answer_places(model)]
