"""Checks that a torch device exists before anything is put on it."""

from typing import Any

import torch


def available(device: Any) -> str:
    """`device` as text, or an error. There is never a fallback to the CPU."""
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"{device!r} is not a device. Valid are torch's, such as cpu, cuda, cuda:1 or mps.") from error
    try:
        torch.zeros(1, device=parsed).cpu()
    except Exception as error:  # each of torch's back ends fails in its own way
        reason = (str(error).splitlines() or [type(error).__name__])[0][:120].rstrip(".")
        raise ValueError(
            f"the device {device} is not available here ({reason}). Use cpu, or another machine."
        ) from error
    return str(parsed)
