"""The kernel's CUDA back end: what it can train, and how it fails. Importing this touches no GPU."""

import ctypes

from dyckinterp import checks
from dyckinterp.twins.config import NEXT_TOKEN, TwinConfig

SYMBOLS, MAX_LENGTH = 2, 40  # of the tasks that it can train, as its source has them

OLDEST_CAPABILITY = 75
WIDTH, HEADS, LARGEST_BATCH = 64, (1, 2, 4, 8), 16
# The products of these pairs lie just below 2^-126. x86 rounds the first up to it, and flushes the second.
EDGE_FACTORS = (((1 + 2**-13) * 2**-7, (1 - 2**-13) * 2**-119), ((1 + 2**-12) * 2**-7, (1 - 2**-12) * 2**-119))


class GpuUnusable(OSError):
    """The kernel cannot be built for this GPU, or cannot be trusted on it."""


class GpuOccupied(OSError):
    """The GPU is full or busy. Another engine would fare no better, but a later try may."""


def unsupported(config: TwinConfig) -> str | None:
    """Why the CUDA kernel cannot train this twin, or None."""
    if config.arch != "transformer":
        return "the CUDA kernel trains only transformers"
    if not config.task.alphabet.is_true_or_false:
        return "the CUDA kernel needs a task whose answers are True and False"
    if config.objective == NEXT_TOKEN:
        return "the CUDA kernel does not train on next tokens"
    if (len(config.task.symbols), config.task.max_length) != (SYMBOLS, MAX_LENGTH):
        return f"the CUDA kernel needs a task of two symbols and a max_length of {MAX_LENGTH}"
    if config.positions == "rotary":
        return "the CUDA kernel has no rotary positions"
    if config.attention_only:
        return "the CUDA kernel needs MLPs"
    if config.clip is not None:
        return "the CUDA kernel cannot clip, since it never holds a whole gradient"
    if config.d_model != WIDTH:
        return f"the CUDA kernel needs a width of {WIDTH}"
    if config.n_heads not in HEADS:
        return f"the CUDA kernel needs one of these head counts: {checks.listing(HEADS)}"
    if config.batch_size > LARGEST_BATCH:
        return f"the CUDA kernel needs a batch size of {LARGEST_BATCH} or less"
    return None


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that NVIDIA's driver runs, as `nvidia-smi` shows it, or None. It needs no package."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    number = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(number))
    return number.value // 1000, number.value % 1000 // 10


def has_driver() -> bool:
    """Whether NVIDIA's driver is installed. Loading it does not start it."""
    return driver_version() is not None
