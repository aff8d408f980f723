"""The methods and the cache that a twin has in place of TransformerLens's own, so that its tutorials work on it."""

import functools
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformer_lens import ActivationCache, HookedTransformer
from transformer_lens.HookedTransformer import Output

from dyckinterp.errors import BadValue
from dyckinterp.language.task import Task
from dyckinterp.language.tokens import END, FIRST_TOKEN, PAD, START
from dyckinterp.models import generation, padding, text_input

StateDict = dict[str, Tensor]
_FORWARD = inspect.signature(HookedTransformer.forward)


def _projecting_with_gain(method: Callable[..., Any]) -> Callable[..., Any]:
    """For the methods that project before they normalise, to save memory. There the gain goes into the directions."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def with_gain(cache: "GainCache", *args: Any, **kwargs: Any) -> Any:
        _, *named = signature.bind(cache, *args, **kwargs).arguments.items()
        given = dict(named)
        directions, layer = given.get("project_output_onto"), given.get("layer")
        if directions is None or not given.get("apply_ln"):
            return method(cache, **given)
        reader = cache._layer_norm(layer, given.get("mlp_input", False))
        stock = ActivationCache(dict(cache.cache_dict), cache.model, cache.has_batch_dim)
        if reader.endswith("ln2"):  # TransformerLens would divide the neurons by the scale of ln1
            stock.cache_dict[f"blocks.{layer}.ln1.hook_scale"] = cache[f"{reader}.hook_scale"]
        gain = cache._gain(reader).to(directions)
        given["project_output_onto"] = directions * (gain if directions.ndim == 1 else gain[:, None])
        return method(stock, **given)

    return with_gain


class GainCache(ActivationCache):
    """An ActivationCache whose `apply_ln_to_stack`, `logit_attrs` and `apply_ln=True` include LayerNorm's gain.

    TransformerLens takes that gain to be 1. LayerNorm's bias belongs to no component, so it is added only where the
    whole LayerNorm is run again.
    """

    def _layer_norm(self, layer: int | None, mlp_input: bool) -> str:
        if layer in (None, -1, self.model.cfg.n_layers):
            return "ln_final"
        return f"blocks.{layer}.ln{2 if mlp_input else 1}"

    def _gain(self, layer_norm: str) -> Float[Tensor, " d_model"]:
        has_norms = self.model.cfg.normalization_type is not None
        gain = getattr(self.model.get_submodule(layer_norm), "w", None) if has_norms else None
        return self.model.W_U.new_ones(self.model.cfg.d_model) if gain is None else gain.detach()

    def apply_ln_to_stack(
        self,
        residual_stack: Tensor,
        layer: int | None = None,
        mlp_input: bool = False,
        pos_slice: Any = None,
        batch_slice: Any = None,
        has_batch_dim: bool = True,
        recompute_ln: bool = False,
    ) -> Tensor:
        """As TransformerLens's, with the gain. A whole stack then sums to LayerNorm's output, less its bias."""
        scaled = super().apply_ln_to_stack(
            residual_stack, layer, mlp_input, pos_slice, batch_slice, has_batch_dim, recompute_ln
        )
        reader = self._layer_norm(layer, mlp_input)
        if recompute_ln and reader == "ln_final":  # that module itself has been run
            return scaled
        return scaled * self._gain(reader).to(scaled)

    def apply_slice_to_batch_dim(self, batch_slice: Any) -> "GainCache":
        sliced = super().apply_slice_to_batch_dim(batch_slice)
        return GainCache(sliced.cache_dict, self.model, sliced.has_batch_dim)

    get_full_resid_decomposition = _projecting_with_gain(ActivationCache.get_full_resid_decomposition)
    stack_neuron_results = _projecting_with_gain(ActivationCache.stack_neuron_results)


def equip(model: Any, task: Task) -> None:
    """Set on the instance, so that the model stays a HookedTransformer and not a subclass of it."""
    model.task, model.tokenizer = task, text_input.make_tokenizer(task.alphabet)
    for method in METHODS:
        setattr(model, method.__name__, partial(method, model))


def input_to_embed(
    model: HookedTransformer, input: Any, prepend_bos: Any = None, padding_side: Any = None, *args: Any, **kwargs: Any
) -> Any:
    tokens = text_input.as_input(model, input, prepend_bos, padding_side)
    return HookedTransformer.input_to_embed(model, tokens, prepend_bos, padding_side, *args, **kwargs)


def forward(model: HookedTransformer, *args: Any, **kwargs: Any) -> Any:
    """The padding repeats END, in what this returns and in what each hook is given."""
    _, *named = _FORWARD.bind(model, *args, **kwargs).arguments.items()
    given = dict(named)
    tokens = given.get("tokens")
    if given.get("start_at_layer") is None:
        tokens = text_input.as_input(model, given["input"], given.get("prepend_bos"), given.get("padding_side"))
        tokens = given["input"] = torch.atleast_2d(tokens)
        if model.cfg.positional_embedding_type == "standard" and tokens.shape[1] > len(model.W_pos):
            _require_only_a_target_beyond(len(model.W_pos), given)
            return _loss_of_longest_rows(model, given)
    elif tokens is None:
        tokens = _marks_in(model, given["input"])
    tokens = padding.to_copy_in(tokens)
    with padding.copied_for_hooks(model, tokens):
        result = HookedTransformer.forward(model, **given)
    if isinstance(result, Output):
        return result._replace(logits=text_input.marked(padding.with_end_copied(result.logits, tokens), model))
    if given.get("stop_at_layer") is not None:
        return padding.with_end_copied(result, tokens)
    if given.get("return_type", "logits") == "logits":
        return text_input.marked(padding.with_end_copied(result, tokens), model)
    return result


def _require_only_a_target_beyond(context: int, given: dict[str, Any]) -> None:
    width = given["input"].shape[1]
    if given.get("return_type") != "loss" or width > context + 1:
        raise BadValue(
            f"these rows have {width} tokens, and the twin has {context} positions. If they are from "
            f"generate, pass rows[:, :{context}], since the twin never reads the last token of the longest output."
        )


def _loss_of_longest_rows(model: HookedTransformer, given: dict[str, Any]) -> Tensor:
    """The last token of the longest output has no position. It needs none in a loss, where it is only a target."""
    tokens, mask = given["input"], given.get("attention_mask")
    read = {"input": tokens[:, :-1], "attention_mask": None if mask is None else mask[:, :-1], "return_type": "logits"}
    logits = torch.nn.functional.pad(forward(model, **given | read), (0, 0, 0, 1))
    return loss_fn(model, logits, tokens, mask, given.get("loss_per_token", False))


def _marks_in(model: HookedTransformer, stream: Float[Tensor, "batch pos d_model"]) -> Int[Tensor, "batch pos"]:
    """END and PAD, for a residual stream that comes without its tokens. They are the equal rows at its back."""
    last = stream[:, -1:]
    at_back = (stream == last).all(2).flip(1).cumprod(1).flip(1)
    is_symbol = (last == model.W_E[FIRST_TOKEN:]).all(2).any(1, keepdim=True)  # which repeats, if nothing is added
    marks = torch.where(at_back.cumsum(1) == 1, END, at_back * PAD)
    return marks.masked_fill(is_symbol, START)


def loss_fn(
    model: HookedTransformer, logits: Tensor, tokens: Tensor, attention_mask: Any = None, per_token: bool = False
) -> Tensor:
    """PAD is no target, so a string's loss does not depend on the others in its batch.

    True has the number of PAD. So for a next-token twin, `attention_mask` says whether that after END is an answer.
    """
    is_real = tokens != PAD
    if text_input.knows_next_tokens(model) and text_input.task_of(model).alphabet.is_true_or_false:
        follows_end = torch.nn.functional.pad(tokens[..., :-1] == END, (1, 0))
        if attention_mask is not None:
            is_real |= follows_end
        elif (tokens[follows_end] == START).any():
            raise BadValue(
                "these rows hold answers, and True has the number of PAD. Pass an attention_mask that is 1 up to each "
                "row's answer, and 0 on the padding."
            )
    is_real = is_real.to(logits.device)
    mask = is_real if attention_mask is None else is_real & attention_mask.to(is_real)
    return HookedTransformer.loss_fn(model, logits, tokens, mask, per_token)


def run_with_cache(model: HookedTransformer, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    result, cache = HookedTransformer.run_with_cache(model, *args, **kwargs)
    return result, cache if isinstance(cache, dict) else GainCache(cache.cache_dict, model, cache.has_batch_dim)


def load_and_process_state_dict(
    model: HookedTransformer, state_dict: StateDict, fold_ln: bool = True, *args: Any, **kwargs: Any
) -> None:
    if fold_ln:
        state_dict = _with_ln_final_folded(model.fill_missing_keys(dict(state_dict)), fold_biases=True)
    HookedTransformer.load_and_process_state_dict(model, state_dict, fold_ln, *args, **kwargs)


def fold_layer_norm(
    model: HookedTransformer, state_dict: StateDict, fold_biases: bool = True, center_weights: bool = True
) -> StateDict:
    state_dict = _with_ln_final_folded(state_dict, fold_biases)
    return HookedTransformer.fold_layer_norm(model, state_dict, fold_biases, center_weights)


def _with_ln_final_folded(state: StateDict, fold_biases: bool) -> StateDict:
    """TransformerLens guesses W_U's axes from its shape, and wrongly if it is square. This leaves it nothing to fold.

    Its other guesses are about an MLP's weights, which are never square in a twin.
    """
    if "ln_final.w" not in state:
        return state
    gain, bias, unembed = state["ln_final.w"], state["ln_final.b"], state["unembed.W_U"]
    folded = {"unembed.W_U": unembed * gain[:, None], "ln_final.w": torch.ones_like(gain)}
    if fold_biases:
        folded["unembed.b_U"] = state["unembed.b_U"] + (unembed * bias[:, None]).sum(0)
        folded["ln_final.b"] = torch.zeros_like(bias)
    return state | folded


METHODS = (
    text_input.to_tokens,
    input_to_embed,
    forward,
    loss_fn,
    run_with_cache,
    load_and_process_state_dict,
    fold_layer_norm,
    generation.generate,
    generation.generate_stream,
)
