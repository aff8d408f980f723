"""Loads the C++ kernel with ctypes, and is the only door to it."""

import ctypes
import platform
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.kernel.cpu import source
from dyckinterp.twins.config import FACTORS, NEXT_TOKEN, TwinConfig

# Raise this with any change that alters the bits of a trained twin.
NUMERICS = 1
ISAS = ("avx512", "avx2", "neon", "portable")  # fastest first
SCORE, TRAIN = 0, 1
MOST_VOCABULARY = 256
_REBUILD = "Install a C++ compiler if there is none, and run `pip install -e .` in the checkout"


class KernelMissing(OSError):
    """The kernel was not built, or was built from other source."""


class Shape(NamedTuple):
    """Mirrors `Shape` in job.h. Only an LSTM has `hidden` and `reads_padding`."""

    vocabulary: int
    context: int
    layers: int
    heads: int
    width: int
    hidden: int = 0
    reads_padding: int = 0
    attention_only: int = 0
    frozen_positions: int = 0
    answers: tuple[int, ...] = (0, 1)  # each answer's token. job.h has their count here, and the tokens in `Job`
    next_token: int = 0

    @classmethod
    def of(cls, config: TwinConfig) -> "Shape":
        alphabet = config.task.alphabet
        sizes = config.n_layers, config.n_heads or 0, config.d_model, config.hidden or 0
        switches = int(config.readout == "last"), int(config.attention_only), int(config.positions == "none")
        is_next_token = int(config.objective == NEXT_TOKEN)
        return cls(len(alphabet.tokens), alphabet.context, *sizes, *switches, alphabet.answer_tokens, is_next_token)


class Job(ctypes.Structure):
    """Mirrors `Job` in job.h."""

    _fields_ = (
        ("shape", ctypes.c_int32 * len(Shape._fields)),
        ("action", ctypes.c_int32),
        ("parameters", ctypes.c_int64),
        ("weights", ctypes.c_void_p),
        ("first", ctypes.c_void_p),
        ("second", ctypes.c_void_p),
        ("strings", ctypes.c_int64),
        ("tokens", ctypes.c_void_p),
        ("labels", ctypes.c_void_p),
        ("out", ctypes.c_void_p),
        ("batch", ctypes.c_int64),
        ("step", ctypes.c_int64),
        ("rate", ctypes.c_double),
        ("decay", ctypes.c_double),
        ("shrink", ctypes.c_double),
        ("variants", ctypes.c_int64),
        ("beta2", ctypes.c_double),
        ("eps", ctypes.c_double),
        ("clip", ctypes.c_double),
        ("lengths", ctypes.c_void_p),
        ("answer_tokens", ctypes.c_uint8 * MOST_VOCABULARY),
    )


@cache
def library() -> ctypes.CDLL:
    built = [path for suffix in EXTENSION_SUFFIXES if (path := source.FOLDER / f"_library{suffix}").exists()]
    if not built:
        raise KernelMissing(f"the C++ kernel is not built. {_REBUILD}")
    try:
        loaded = ctypes.CDLL(str(built[0]))
        loaded.dyck_source_hash.restype = ctypes.c_char_p
    except (OSError, AttributeError) as error:
        raise KernelMissing(f"the C++ kernel does not load ({error}). {_REBUILD}") from error
    if loaded.dyck_source_hash().decode() != source.source_hash():
        raise KernelMissing(f"the C++ kernel was built from older source. {_REBUILD}")
    loaded.dyck_run.restype = ctypes.c_char_p
    loaded.dyck_spin.restype = ctypes.c_double
    return loaded


def supported_isas() -> list[str]:
    return [isa for isa in ISAS if library().dyck_supports(isa.encode())]


def pick_isa(isa: str | None) -> str:
    supported = supported_isas()
    if isa is not None and checks.one_of("isa", isa, ISAS) not in supported:
        raise BadValue(f"this processor has no {isa}. Valid here: {checks.listing(supported)}.")
    return isa or supported[0]


def why_not() -> str | None:
    """Why torch is the better choice on this machine, or None."""
    try:
        fastest = pick_isa(None)
    except KernelMissing as error:
        return str(error)
    if (fastest, platform.machine()) == ("portable", "x86_64"):
        return "without AVX2 and FMA the kernel is slower still, though --engine native keeps its bits"
    return None


def spin(isa: str, rounds: int) -> float:
    """Runs bare multiply-adds, and returns how many floating-point operations that was."""
    return library().dyck_spin(pick_isa(isa).encode(), ctypes.c_int64(checks.whole("rounds", rounds, 1, 10**10)))


def _address(array: Any, dtype: type, shape: tuple[int, ...], written: bool = False) -> int:
    """The kernel sees only addresses, so what it cannot check about an array is checked here."""
    fits = isinstance(array, np.ndarray) and array.dtype == dtype and array.shape == shape
    if not (fits and array.flags.c_contiguous and array.flags.aligned and (array.flags.writeable or not written)):
        kind = "contiguous writable" if written else "contiguous"
        raise BadValue(f"the kernel needs a {kind} {dtype.__name__} array of shape {shape}.")
    return int(array.ctypes.data)


def _run(isa: str, shape: Shape, weights: np.ndarray, tokens: np.ndarray, out: np.ndarray, **fields: Any) -> None:
    variants = fields.setdefault("variants", 1)
    sizes = shape._asdict() | {"answers": checks.whole("the number of answers", len(shape.answers), 1, MOST_VOCABULARY)}
    job = Job(
        shape=tuple(checks.whole("a dimension", size, 0, 2**20) for size in sizes.values()),
        answer_tokens=tuple(checks.whole("an answer's token", at, 0, MOST_VOCABULARY - 1) for at in shape.answers),
        parameters=np.size(weights) // variants,
        weights=_address(weights, np.float32, (np.size(weights),)),
        strings=len(tokens),
        tokens=_address(tokens, np.uint8, (len(tokens), shape.context)),
        out=out.ctypes.data,
        **fields,
    )
    if fault := library().dyck_run(pick_isa(isa).encode(), ctypes.byref(job)):
        raise BadValue(f"the kernel refused the job: {fault.decode()}.")


def score(isa: str, shape: Shape, weights: np.ndarray, tokens: np.ndarray) -> Float[np.ndarray, "string answer"]:
    """The logits of `shape.answers` at each row's first END."""
    logits = np.empty((len(tokens), len(shape.answers)), np.float32)
    _run(isa, shape, weights, tokens, logits, action=SCORE)
    return logits


def score_variants(
    isa: str, shape: Shape, weights: Float[np.ndarray, "variant parameter"], tokens: np.ndarray
) -> Float[np.ndarray, "variant string answer"]:
    """As `score` on each of several transformers. Leading layers that neighbours share are computed once."""
    variants = checks.whole("the variants", len(weights), 1, 2**20)
    logits = np.empty((variants, len(tokens), len(shape.answers)), np.float32)
    _run(isa, shape, weights.reshape(-1), tokens, logits, action=SCORE, variants=variants)
    return logits


def train(
    isa: str,
    shape: Shape,
    state: Float[np.ndarray, "3 parameter"],
    tokens: np.ndarray,
    labels: np.ndarray,
    *,
    batch: int,
    step: int,
    lr: float,
    weight_decay: float,
    shrink: float = 1.0,
    beta2: float = 0.999,
    eps: float = 1e-8,
    clip: float | None = None,
    lengths: Int[np.ndarray, " string"] | None = None,
) -> Float[np.ndarray, " step"]:
    """Takes an Adam step on each batch, updating `state` (weights and both moments). Returns the losses.

    A label is an index in `shape.answers`. Under `shape.next_token` it is a row's last token instead: `tokens` then
    holds the rest of the row, and `lengths` says how many of its positions are in use.
    """
    _address(state, np.float32, (3, np.size(state) // 3), written=True)
    if np.may_share_memory(state, tokens) or np.may_share_memory(state, labels):
        raise BadValue("the kernel's state may not overlap its tokens or labels.")
    if (lengths is not None) != bool(shape.next_token):
        raise BadValue("the kernel needs the rows' lengths when it trains on next tokens, and only then.")
    if lengths is not None:
        if not np.issubdtype(np.asarray(lengths).dtype, np.integer):
            raise BadValue("the kernel needs lengths that are whole numbers.")
        lengths = np.array(lengths, np.int64)  # a copy, so it cannot overlap the state
    label_type = np.bool_ if np.asarray(labels).dtype == np.bool_ else np.uint8
    losses = np.empty(len(tokens) // checks.whole("the batch size", batch, 1, 2**31), np.float32)
    _run(
        isa,
        shape,
        state[0],
        tokens,
        losses,
        action=TRAIN,
        first=state[1].ctypes.data,
        second=state[2].ctypes.data,
        labels=_address(labels, label_type, (len(tokens),)),
        lengths=None if lengths is None else _address(lengths, np.int64, (len(tokens),)),
        batch=int(batch),
        step=checks.whole("the step", step, 0, 2**62),
        rate=checks.real("the learning rate", lr, 0),
        shrink=shrink,
        decay=checks.real("weight decay", weight_decay, 0),
        beta2=FACTORS["beta2"].clean(beta2),
        eps=FACTORS["eps"].clean(eps),
        clip=FACTORS["clip"].clean(clip) or 0,
    )
    return losses
