"""The kernel's CUDA back end: what it can train, and how it fails. Importing this touches no GPU."""

import ctypes

from dyckinterp import checks
from dyckinterp.twins.config import TwinConfig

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
    if config.d_model != WIDTH:
        return f"the CUDA kernel needs a width of {WIDTH}"
    if config.n_heads not in HEADS:
        return f"the CUDA kernel needs one of these head counts: {checks.listing(HEADS)}"
    if config.batch_size > LARGEST_BATCH:
        return f"the CUDA kernel needs a batch size of {LARGEST_BATCH} or less"
    return None


def has_driver() -> bool:
    """Whether NVIDIA's driver is installed. Loading it does not start it."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
