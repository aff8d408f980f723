"""Transformers and LSTMs, behind one way to build, copy and read them."""

from collections import Counter
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformer_lens import HookedTransformer

from dyckinterp.errors import BadValue
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import Data, as_dataset
from dyckinterp.language.splits import Splits
from dyckinterp.models import devices, lstm, naming, transformer
from dyckinterp.models.examination import Model, examine
from dyckinterp.models.lstm import HookedLSTM
from dyckinterp.models.padding import at_end, left_as_computed
from dyckinterp.models.structure import unhooked_copy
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
    """A weight as its module uses it, pruned or tied. It is refused if that module is no longer a twin's."""
    examined, module = examine(model), name.rpartition(".")[0]
    if replaced := [place for place in examined.changes if f"{module}.forward.".startswith(f"{place}.")]:
        raise examined.refusal(f"this needs to know what {module} does with its weights", replaced)
    return attrgetter(name)(model)


def data_for(model: Model, data: Data) -> Splits | Dataset:
    """`data` if there is any, which must be of the twin's task, and otherwise the data that it was trained with."""
    if data is None:
        return naming.origin_of(checked(model)).data()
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
    """The model, if it is a twin, plain or changed."""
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
