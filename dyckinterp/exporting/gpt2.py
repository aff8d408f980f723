"""A twin as a GPT-2 of Hugging Face's, which opens without this package."""

import json
import re
from typing import Any

import einops
import numpy as np
import safetensors.numpy
import tokenizers

from dyckinterp.errors import BadValue
from dyckinterp.language.tokens import END, FIRST_TOKEN, MARKS, PAD, START, Alphabet
from dyckinterp.models.text_input import core_tokenizer
from dyckinterp.twins.config import NEXT_TOKEN, TwinConfig
from dyckinterp.twins.twin_file import Record
from dyckinterp.twins.weights import POSITIONS, Weights

# No symbol holds a space, so none of these is found inside a string, as END would be in SEND.
SPACED_MARKS = tuple(f"[ {mark} ]" for mark in MARKS)
UNKNOWN = "[ unknown ]"  # TransformerLens tries a tokenizer on other text. The model has no such token, and fails on it


def obstacle(config: TwinConfig) -> str | None:
    """Why a GPT-2 cannot compute such a twin."""
    if config.arch != "transformer":
        return "is an LSTM"
    return "has rotary positions" if config.positions == "rotary" else None


def files_of(record: Record, about: dict[str, Any]) -> dict[str, bytes]:
    """The content of each file, by name. `about` goes into the config, which comes last since loaders begin with it."""
    if reason := obstacle(record.config):
        raise BadValue(f"{record.description} {reason}, which a GPT-2 cannot express. di.save can store it.")
    alphabet = record.config.task.alphabet
    tensors = {name: np.ascontiguousarray(each, np.float32) for name, each in _tensors(record).items()}
    files = {
        "model.safetensors": safetensors.numpy.save(tensors, metadata={"format": "pt"}),
        "tokenizer.json": _tokenizer(alphabet).to_str(pretty=True).encode(),
        "tokenizer_config.json": json.dumps(_tokenizer_config(alphabet), indent=2).encode(),
    }
    if record.config.objective == NEXT_TOKEN:
        files["generation_config.json"] = json.dumps(_generation_config(alphabet), indent=2).encode()
    return files | {"config.json": json.dumps(_model_config(record.config) | {"dyckinterp": about}, indent=2).encode()}


def _generation_config(alphabet: Alphabet) -> dict[str, Any]:
    """It stops where a twin's `generate` does: at the END that closes several words, or else after one word."""
    most = 1 if alphabet.max_output == 1 else alphabet.max_output + 1
    return {"bos_token_id": START, "pad_token_id": PAD, "eos_token_id": END, "max_new_tokens": most, "do_sample": False}


def _model_config(config: TwinConfig) -> dict[str, Any]:
    labels = [str(answer) for answer in config.task.answers]
    return {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel", "GPT2ForSequenceClassification"],  # TransformerLens knows the first
        "vocab_size": len(config.task.alphabet.tokens),
        "n_positions": config.task.alphabet.context,
        "n_embd": config.d_model,
        "n_layer": config.n_layers,
        "n_head": config.n_heads,
        "n_inner": 4 * config.d_model,
        "activation_function": "gelu_pytorch_tanh",
        "tie_word_embeddings": False,
        **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop", "summary_first_dropout"), 0.0),
        "id2label": dict(enumerate(labels)),
        "label2id": {label: number for number, label in enumerate(labels)},
        "bos_token_id": START,
        "pad_token_id": PAD,
        "eos_token_id": END,
        # Only TransformerLens reads this. It counts positions from START, so its last position is then END. The
        # pipeline of transformers counts the padding too, and so the tokenizer itself must pad on the right.
        "default_padding_side": "left",
    }


def _tokenizer(alphabet: Alphabet) -> tokenizers.Tokenizer:
    tokenizer = core_tokenizer(alphabet, SPACED_MARKS, UNKNOWN)
    if alphabet.separator:
        one_symbol, no_symbol = r"\s*\S++", max(alphabet.tokens[FIRST_TOKEN:], key=len) + "?"
    else:
        one_symbol, no_symbol = ".", " "
    # TransformerLens would cut a long string short, and answer for the rest. So such a string gets an unknown token.
    unreadable = [rf"\A(?:{one_symbol}){{{alphabet.max_length + 1}}}"]
    # So does an answer that is no symbol, which has a token that the twin has never read in a string.
    for answer in alphabet.tokens[FIRST_TOKEN + len(alphabet.symbols) :]:
        if alphabet.separator:
            unreadable.append(rf"(?<!\S){re.escape(answer)}(?!\S)")
        elif len(answer) == 1:
            unreadable.append(re.escape(answer))
    tokenizer.normalizer = tokenizers.normalizers.Replace(tokenizers.Regex("|".join(unreadable)), no_symbol)
    return tokenizer


def _tokenizer_config(alphabet: Alphabet) -> dict[str, Any]:
    """TransformerLens would drop END, where a twin is read, in two ways. These settings prevent both.

    It first asks transformers for a new template, of the `bos_token` and the text alone. A template cannot be written
    with a name that holds a space, and so it keeps ours. It also strips a final `eos_token`, so END is not called that.
    """
    start, pad, end = SPACED_MARKS
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": alphabet.context,
        "bos_token": start,
        "sep_token": end,
        "pad_token": pad,
        "eos_token": pad,
    }


def _tensors(record: Record) -> Weights:
    """With both heads, since a loader gives random weights to one that is missing."""
    ours, width = record.weights, record.config.d_model
    last_gain, last_bias, unembed = _without_output_bias(record)
    found = {"wte.weight": ours["embed.W_E"], "wpe.weight": ours[POSITIONS]}
    found |= {"ln_f.weight": last_gain, "ln_f.bias": last_bias}
    no_mlp = {"ln2.w": width, "ln2.b": width, "mlp.W_in": (width, 4 * width), "mlp.b_in": 4 * width}
    no_mlp |= {"mlp.W_out": (4 * width, width), "mlp.b_out": width}
    for layer in range(record.config.n_layers):
        block = {name: np.zeros(shape) for name, shape in no_mlp.items()}
        block |= {name.split(".", 2)[2]: each for name, each in ours.items() if name.startswith(f"blocks.{layer}.")}
        reading = [block[f"attn.W_{part}"] for part in "QKV"]
        theirs = {
            "ln_1": (block["ln1.w"], block["ln1.b"]),
            "attn.c_attn": (
                einops.rearrange(reading, "part head model d_head -> model (part head d_head)"),
                np.ravel([block[f"attn.b_{part}"] for part in "QKV"]),
            ),
            "attn.c_proj": (block["attn.W_O"].reshape(width, width), block["attn.b_O"]),
            "ln_2": (block["ln2.w"], block["ln2.b"]),
            "mlp.c_fc": (block["mlp.W_in"], block["mlp.b_in"]),
            "mlp.c_proj": (block["mlp.W_out"], block["mlp.b_out"]),
        }
        for name, (weight, bias) in theirs.items():
            found |= {f"h.{layer}.{name}.weight": weight, f"h.{layer}.{name}.bias": bias}
    heads = {"score.weight": unembed[:, list(record.config.answer_logits)].T, "lm_head.weight": unembed.T}
    return {f"transformer.{name}": each for name, each in found.items()} | heads


def _without_output_bias(record: Record) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The last LayerNorm's gain and bias, and W_U. A folded or edited twin may have an output bias, and GPT-2 has none.

    What LayerNorm has normalised sums to zero, so the mean of each column of W_U has no effect on it. With the gain
    folded into W_U, and a LayerNorm bias of all ones, that mean can carry the whole bias of its logit.
    """
    gain, bias, unembed = (record.weights[name].astype(float) for name in ("ln_final.w", "ln_final.b", "unembed.W_U"))
    if "unembed.b_U" not in record.extras:
        return gain, bias, unembed
    whole_bias, folded = bias @ unembed + record.extras["unembed.b_U"], gain[:, None] * unembed
    return np.ones_like(gain), np.ones_like(bias), folded - folded.mean(0) + whole_bias / len(gain)
