"""Two twins: models that are made from both, and how alike they are in their weights and in what they compute."""

import itertools
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.interventions.graph import head_name, mlp_name
from dyckinterp.interventions.sites import Heads, heads_in, mlps_in
from dyckinterp.language.drawing import Data, named_tests
from dyckinterp.language.tokens import Tokens
from dyckinterp.models import any_model, naming
from dyckinterp.models.caching import activations, in_every_layer
from dyckinterp.models.examination import AnyModel, HookedLSTM, HookedTransformer, Model, examine
from dyckinterp.models.inference import answers, finite, logits_of
from dyckinterp.models.naming import name_of, origin_of
from dyckinterp.models.structure import is_within

PARTS = {"qk": ("W_Q", "b_Q", "W_K", "b_K"), "ov": ("W_V", "b_V", "W_O")}
PARTS["all"] = PARTS["qk"] + PARTS["ov"]
MLP_WEIGHTS = ("W_in", "b_in", "W_out", "b_out")
Features = Float[np.ndarray, "string feature"]
CONSTANT = 1e-6  # features that vary by less than this share of their size are rounding noise


def require_comparable(a: Any, b: Any, what: str) -> None:
    """They must have one task and one shape. It warns if they began from different weights."""
    a, b = any_model.checked(a), any_model.checked(b)
    any_model.task_of(a).require_same(any_model.task_of(b), "the second model is")
    if _shape(a) != _shape(b):
        raise BadValue(f"{what} needs two models of one shape, and these are {_shape(a)} and {_shape(b)}.")
    inits = [origin_of(model).init for model in (a, b)]
    if None not in inits and inits[0] != inits[1]:
        warnings.warn(
            f"these twins began from different initial weights ({inits[0]} and {inits[1]}), so their heads do not "
            "correspond, and neither do their neurons or units. Compare twins that share an init seed.",
            stacklevel=3,
        )


def _shape(model: Model) -> str:
    cfg = model.cfg
    layers = checks.count(cfg.n_layers, "layer")
    if isinstance(model, HookedLSTM):
        return f"an LSTM of {layers} of {model.cfg.hidden} (width {cfg.d_model}, readout {model.cfg.readout})"
    folded = ", LayerNorm folded" if model.cfg.normalization_type == "LNPre" else ""
    details = f"width {cfg.d_model}{folded}"
    if model.cfg.attn_only:
        details += ", attention-only"
    if model.cfg.positional_embedding_type == "rotary":
        details += ", rotary positions"
    return f"a transformer of {layers} of {checks.count(model.cfg.n_heads, 'head')} ({details})"


def interpolate(a: AnyModel, b: AnyModel, share: float = 0.5) -> AnyModel:
    """A new model on the straight line between two of one shape. A `share` of 0 gives `a`, and 1 gives `b`.

    It keeps any change that the two have in common. A model with hooks is refused.
    """
    a, b = any_model.tied(a, b), any_model.tied(b, a)
    require_comparable(a, b, "interpolate")
    return between(a, b, checks.real("the share", share, 0, 1))


@torch.no_grad()
def between(a: Any, b: Any, share: float) -> Any:
    for model in (a, b):
        examine(model).require_no_hooks("only weights can be interpolated")
    if isinstance(a, HookedLSTM) and a.cfg.logit_count != b.cfg.logit_count:
        raise BadValue(
            f"one of these LSTMs has {a.cfg.logit_count} logits and the other {b.cfg.logit_count}, since their "
            "objectives differ. So no model lies between them. Take two with the same objective."
        )
    if share in (0, 1):
        result = any_model.clone(b if share else a)
    else:
        _require_the_same_changes(a, b)
        result = any_model.clone(a)
        for name, weight in result.named_parameters():
            weight.lerp_(b.get_parameter(name).to(weight), share)
    return naming.named(result, f"the model {share:g} of the way from {name_of(a)} to {name_of(b)}")


def _require_the_same_changes(a: Model, b: Model) -> None:
    if isinstance(a, HookedLSTM) and [each.tolist() for each in a.blocks.buffers()] != [
        each.tolist() for each in b.blocks.buffers()
    ]:
        raise BadValue("these LSTMs have different units ablated. Interpolate first, and then ablate.")
    for one, other in ((a, b), (b, a)):
        if unshared := _changes_only_in(one, other):
            raise examine(one).refusal(
                "only weights can be interpolated, so the two models must be changed alike or not at all. "
                f"{name_of(one)} has a change that the other lacks",
                unshared,
            )


def _changes_only_in(one: Model, other: Model) -> list[str]:
    theirs = examine(other).changes
    return [place for place, change in examine(one).changes.items() if change != theirs.get(place)]


def _require_only_weights(donor: Model, host: Model, module: str) -> None:
    """A part must not leave behind a change that makes it do what it does in the donor."""
    bearing = [
        place
        for place in _changes_only_in(donor, host)
        if is_within(place, module) or is_within(module, place) or is_within(place, "cfg")
    ]
    if bearing:
        raise examine(donor).refusal(
            f"only weights can be transplanted, and the donor's {module} has a change that the host's lacks", bearing
        )


@torch.no_grad()
def transplant(
    host: HookedTransformer,
    donor: HookedTransformer,
    head: Heads | None = None,
    part: str = "all",
    *,
    mlp: int | str | Iterable[int] | None = None,
) -> HookedTransformer:
    """A copy of one twin, with some heads or MLPs taken from another. LayerNorms and embeddings stay the host's.

    The two must have one shape and no hooks. The copy keeps any change that you made to the host. A donor's part that
    has a change in it, which the host's lacks, is refused.
    `head` and `mlp` are written as for `ablate`. `part="qk"` takes only where a head looks, `"ov"` only what it writes,
    and `"all"` both.
    """
    host, donor = any_model.tied(host, donor), any_model.tied(donor, host)
    require_comparable(any_model.transformer_only(host, "transplant"), donor, "transplant")
    examine(donor).require_no_hooks("only weights can be transplanted")
    checks.one_of("the part", part, PARTS)
    if head is None and (mlp is None or part != "all"):
        raise BadValue("say what to transplant: head=(layer, head), with a `part` if you like, or mlp=layer.")
    if head is not None and host.cfg.n_key_value_heads is not None:
        raise BadValue("this model groups its queries, so no head has keys and values of its own to transplant.")
    result, taken = any_model.clone(host), []
    ours, theirs = any_model.OwnWeights(result), any_model.OwnWeights(donor)
    for layer, index in [] if head is None else heads_in(host, head):
        _require_only_weights(donor, host, f"blocks.{layer}.attn")
        for name in (f"blocks.{layer}.attn.{weight}" for weight in PARTS[part]):
            ours[name][index].copy_(theirs[name][index])
        taken.append(head_name(layer, index) if part == "all" else f"{head_name(layer, index)}'s {part.upper()}")
    for layer in [] if mlp is None else mlps_in(host, mlp):
        module = f"blocks.{layer}.mlp"
        _require_only_weights(donor, host, module)
        names = [name for name, _ in host.named_parameters(remove_duplicate=False) if is_within(name, module)]
        for name in dict.fromkeys([*(f"{module}.{weight}" for weight in MLP_WEIGHTS), *names]):
            ours[name].copy_(theirs[name])
        taken.append(mlp_name(layer))
    return naming.named(result, f"{name_of(host)} with {checks.listing(taken, 4)} from {name_of(donor)}")


def barrier(a: Model, b: Model, data: Data = None, *, points: int = 11) -> pd.DataFrame:
    """Loss and accuracy along the straight line between two twins: linear mode connectivity.

    The barrier is that of Entezari et al. (arXiv 2110.06296). Frankle et al. (arXiv 1912.05671), who began this, take
    the highest *error* less the mean of the two ends' errors, which you can compute from `id_acc`.

    The two must have one shape, the same changes and no hooks. `data` defaults to that of `a`. The `points` are evenly
    spaced, and include both ends.

    Returns:
        A row a point: its `share` of the way to `b`, the mean cross-entropy `loss` on the ID test set, `id_acc` and
        `ood_acc`. `excess` is the loss above the straight line between the ends' losses. Its maximum is the barrier.
        Given one Dataset rather than Splits, the accuracy is `data_acc`. The loss is that of the answer at END, over
        the task's answers alone, whichever objective the twins had.
    """
    a, b = any_model.tied(a, data, b), any_model.tied(b, data, a)
    require_comparable(a, b, "barrier")
    tests, rows = named_tests(any_model.data_for(a, data)), []
    count = checks.whole("points", points, 2, 1001)
    for share in np.arange(count) / (count - 1):
        model, row = between(a, b, float(share)), {"share": share}
        for split, test in tests.items():
            logits = finite(logits_of(model, test.tokens))
            of_right = np.take_along_axis(logits, test.answers[:, None], 1)
            row.setdefault("loss", np.logaddexp.reduce(logits - of_right, axis=1).mean())
            row[f"{split}_acc"] = np.mean(answers(logits) == test.answers)
        rows.append(row)
    table = pd.DataFrame(rows)
    return table.assign(excess=table["loss"] - np.interp(table["share"], [0, 1], table["loss"].iloc[[0, -1]]))


def similarity(a: Model, b: Model, data: Data = None) -> pd.DataFrame:
    """Linear CKA between what two twins' heads write at END, and between their layers' outputs there.

    It is 1 when two parts vary over the strings in the same way, up to a rotation and a scale (arXiv 1905.00414).
    The two must have one shape, and an LSTM has layers alone. The test sets are pooled, and default to those of `a`.

    Returns:
        A row a pair of parts: their `kind` (`head` or `layer`), their names `a` and `b`, and their `cka`. That is NaN
        for a part whose output is constant.
    """
    a, b = any_model.tied(a, data, b), any_model.tied(b, data, a)
    require_comparable(a, b, "similarity")
    tokens = np.vstack([test.tokens for test in named_tests(any_model.data_for(a, data)).values()])
    ours, theirs = _outputs(a, tokens), _outputs(b, tokens)
    rows = [
        {"kind": one[0], "a": one[1], "b": other[1], "cka": _cka(ours[one], theirs[other])}
        for one, other in itertools.product(ours, theirs)
        if one[0] == other[0]
    ]
    return pd.DataFrame(rows).sort_values("kind", kind="stable", ignore_index=True)


def _outputs(model: Model, tokens: Tokens) -> dict[tuple[str, str], Features]:
    """By kind and name. Every model's rows are in the same order."""
    writers: dict[str, Tensor] = {}  # each layer's W_O, by the hook point of its z
    if isinstance(model, HookedLSTM):
        names = in_every_layer(model, "hook_hidden")
    elif model.cfg.use_attn_result:  # a hook there may edit what a head writes
        names = [*in_every_layer(model, "attn.hook_result"), *in_every_layer(model, "hook_resid_post")]
    else:
        for name in in_every_layer(model, "attn.hook_z"):
            writers[name] = any_model.weight_of(model, name.replace("hook_z", "W_O"))
        names = [*writers, *in_every_layer(model, "hook_resid_post")]
    parts: dict[tuple[str, str], list[np.ndarray]] = {}
    for _, batch, values in activations(model, tokens, names):
        for name in names:
            layer, output = int(name.split(".")[1]), any_model.at_end(values[name], batch)
            if name in writers:
                output = torch.stack([output[:, head] @ each for head, each in enumerate(writers[name])], dim=1)
            if ".attn." in name:
                found = {("head", head_name(layer, head)): each for head, each in enumerate(output.unbind(1))}
            else:
                found = {("layer", f"L{layer}"): output}
            for key, features in found.items():
                parts.setdefault(key, []).append(any_model.to_numpy(features))
    return {key: np.vstack(batches).astype(np.float64) for key, batches in parts.items()}


def _cka(x: Features, y: Features) -> float:
    centred_x, centred_y, norm = x - x.mean(0), y - y.mean(0), np.linalg.norm
    if norm(centred_x) <= CONSTANT * norm(x) or norm(centred_y) <= CONSTANT * norm(y):
        return np.nan
    return float(norm(centred_x.T @ centred_y) ** 2 / (norm(centred_x.T @ centred_x) * norm(centred_y.T @ centred_y)))
