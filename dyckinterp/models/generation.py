"""A transformer writes its output, one token after another.

TransformerLens's own `generate` pads on the left, knows no length of an output, and would drop False and True from its
text, since they have the numbers of START and PAD.
"""

from typing import Any, NoReturn

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor
from transformer_lens import HookedTransformer, TransformerLensKeyValueCache
from transformer_lens.utilities import sample_logits

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.tokens import END, PAD, START, Alphabet, numbers_in
from dyckinterp.models import padding, text_input
from dyckinterp.models.devices import full_float32


@torch.no_grad()
@full_float32()
@padding.left_as_computed()
def generate(
    model: HookedTransformer,
    input: Any = "",
    max_new_tokens: int | None = None,
    *,
    do_sample: bool | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    temperature: float | None = None,
    use_past_kv_cache: bool = True,
    return_type: str = "input",
    verbose: bool = False,
    **others: Any,
) -> str | list[str] | Int[Tensor, "batch pos"]:
    """Each string followed by the output that the twin writes, up to the second END or the task's `max_output`.

    Args:
        input: A string, several, a Dataset, or token rows. A row may be any beginning of START, a string, END and an
            output, and is padded on the right.
        do_sample: By default it takes the likeliest token, and samples if `top_k`, `top_p` or `temperature` is given.
        return_type: `"str"`, `"tokens"`, or `"input"` for the kind that was given. Text has no START, END or padding.
        verbose: It has no effect, since an output is too short for a progress bar.
    """
    if others:
        raise BadValue(f"a twin's generate has no {checks.listing(others)}. help(model.generate.func) has its options.")
    alphabet = text_input.task_of(model).alphabet
    checks.one_of("return_type", return_type, ("input", "str", "tokens"))
    most = alphabet.context if max_new_tokens is None else checks.whole("max_new_tokens", max_new_tokens, 1, 10**9)
    sampling = _sampling(do_sample, top_k, top_p, temperature)
    rows, given = _prompts(model, input)
    allowed = _allowed_tokens(model, rows, given, most)

    # The rows go forward together. A longer prompt keeps its own tokens until it is used up, so none needs a mask.
    lengths, read = given.clone(), 0
    cache = TransformerLensKeyValueCache.init_cache(model.cfg, rows.device, len(rows)) if use_past_kv_cache else None
    for position in range(int(given.min()), rows.shape[1]):
        goes_on = ~_is_finished(alphabet, rows, lengths) & (lengths < given + most)
        if not goes_on.any():
            break
        new = rows[:, read:position]
        logits = model(new, past_kv_cache=cache, attention_mask=torch.ones_like(new))[:, -1]
        if not logits.isfinite().all():
            raise BadValue("the model's logits are NaN or infinite: check its weights and any hooks on it.")
        read = position if use_past_kv_cache else 0
        writes = goes_on & (lengths == position)
        rows[writes, position] = sample_logits(logits.masked_fill(~allowed, -torch.inf), **sampling)[writes]
        lengths += writes

    if return_type == "tokens" or (return_type == "input" and numbers_in(input) is not None):
        return rows[:, : int(lengths.max())]
    texts = [_as_text(alphabet, row[:length]) for row, length in zip(rows.tolist(), lengths.tolist(), strict=True)]
    return texts[0] if isinstance(input, str) else texts


def generate_stream(model: HookedTransformer, *args: Any, **kwargs: Any) -> NoReturn:
    raise BadValue("a twin's output is short, and is not streamed. Use model.generate.")


def _sampling(do_sample: bool | None, top_k: Any, top_p: Any, temperature: Any) -> dict[str, Any]:
    """The arguments of `sample_logits`, which takes the likeliest token at a temperature of 0."""
    if do_sample is None:
        do_sample = (top_k, top_p, temperature) != (None, None, None)
    if not do_sample:
        return {"temperature": 0.0}
    if top_p is not None and (top_k is not None or not 0 < checks.real("top_p", top_p, 0) <= 1):
        raise BadValue("top_p must be above 0 and at most 1, and cannot be given together with top_k.")
    return {
        "top_k": None if top_k is None else checks.whole("top_k", top_k, 1, 10**9),
        "top_p": top_p,
        "temperature": 1.0 if temperature is None else checks.real("temperature", temperature, 0),
    }


def _prompts(model: HookedTransformer, input: Any) -> tuple[Int[Tensor, "batch pos"], Int[Tensor, " batch"]]:
    """Rows with room for a whole output, whose last token needs no position, and how many tokens each has so far."""
    task = text_input.task_of(model)
    given, context = task.alphabet.as_rows(input), task.alphabet.context
    if not given.size:
        raise BadValue("generate needs at least one string.")
    lengths = (given != PAD).sum(1)
    is_padded_on_the_right = ((given != PAD) == (np.arange(given.shape[1]) < lengths[:, None])).all()
    if not is_padded_on_the_right or (given[:, 0] != START).any() or lengths.max() > context:
        raise BadValue(f"each token row must begin with START, have up to {context} tokens, and then only PAD.")
    rows, device = np.full((len(given), context + 1), PAD), model.W_E.device
    rows[:, : lengths.max()] = given[:, : lengths.max()]
    return torch.tensor(rows, device=device), torch.tensor(lengths, device=device)


def _allowed_tokens(
    model: HookedTransformer, rows: Int[Tensor, "batch pos"], lengths: Int[Tensor, " batch"], most: int
) -> Bool[Tensor, " token"]:
    """A twin that learned from answers alone can write its answer, and nothing else."""
    alphabet = text_input.task_of(model).alphabet
    allowed = torch.full((len(alphabet.tokens),), text_input.knows_next_tokens(model), device=rows.device)
    if not allowed.all():
        is_at_end = (rows == END).int().argmax(1) == lengths - 1
        if min(alphabet.max_output, most) > 1 or not (is_at_end & (rows == END).any(1)).all():
            raise BadValue(
                "this twin was trained on answers alone, so any word but the one after END would mean nothing. Use "
                'di.predict, or give whole strings and max_new_tokens=1, or train with objective="next-token".'
            )
        allowed[list(alphabet.answer_tokens)] = True
    return allowed


def _is_finished(
    alphabet: Alphabet, rows: Int[Tensor, "batch pos"], lengths: Int[Tensor, " batch"]
) -> Bool[Tensor, " batch"]:
    ends = (rows == END).sum(1)
    written = lengths - 1 - (rows == END).int().argmax(1)
    room = 1 if alphabet.max_output == 1 else alphabet.max_output + 1  # with the END that closes several words
    return (ends > 1) | ((ends == 1) & (written >= room))


def _as_text(alphabet: Alphabet, row: list[int]) -> str:
    """A mark that the twin writes out of place is shown by its name."""
    end = row.index(END) if END in row else len(row)
    string, output = ([alphabet.tokens[token] for token in part] for part in (row[1:end], row[end + 1 :]))
    if alphabet.max_output > 1 and output and row[-1] == END:
        output.pop()
    if alphabet.is_true_or_false and output and row[end + 1] in alphabet.answer_tokens:
        output[0] = str(bool(row[end + 1]))
    answer = [output.pop(0)] if output and len(output[0]) > 1 else []  # a word stands before a space, as in a label
    return " ".join(filter(None, [alphabet.separator.join(string), *answer, alphabet.separator.join(output)]))
