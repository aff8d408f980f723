"""Checks that a torch device exists before anything is put on it, and keeps its arithmetic in float32."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from dyckinterp.errors import BadValue
from dyckinterp.models.switches import Switch, switched


def available(device: Any) -> str:
    """`device` as text, or an error. There is never a fallback to the CPU."""
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise BadValue(f"{device!r} is not a device. Valid are torch's, such as cpu, cuda or cuda:1.") from error
    try:
        torch.zeros(1, device=parsed).cpu()
    except Exception as error:  # each of torch's back ends fails in its own way
        reason = textwrap.shorten((str(error).splitlines() or [type(error).__name__])[0], 200).rstrip(".")
        raise BadValue(f"the device {device} is not available here ({reason}). Use cpu, or another machine.") from error
    return str(parsed)


@contextmanager
def full_float32() -> Iterator[None]:
    """Turns TF32 off, which cuDNN's LSTM takes by default and many scripts turn on. It keeps only three digits."""
    backends: Any = torch.backends
    if hasattr(backends.cudnn, "rnn") and hasattr(backends.cudnn.rnn, "fp32_precision"):  # from torch 2.9
        owners = (backends.cuda.matmul, backends.cudnn.rnn, backends.mkldnn.matmul)
        switches: list[Switch] = [(owner, "fp32_precision", "ieee") for owner in owners]
    else:
        switches = [(owner, "allow_tf32", False) for owner in (backends.cuda.matmul, backends.cudnn)]
    with switched(switches):
        yield
