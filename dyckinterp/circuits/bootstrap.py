"""Percentile bootstrap over test strings."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy import stats

RESAMPLES = 1000
BATCH = 50  # resamples at a time, which then stay in the processor's cache

Outcomes = Shaped[np.ndarray, "... string"]


def mean_with_interval(name: str, values: Outcomes, less: Outcomes | None = None) -> dict[str, Any]:
    """The mean of `values` (less that of an independent sample), with its 95% interval.

    Several rows of outcomes share their resamples, which is much quicker, and give a list under each name.
    """
    samples = [sample.astype(float) for sample in (values, less) if sample is not None]
    # SciPy asks for two strings or more, and one string twice has the same resamples.
    samples = [sample if sample.shape[-1] > 1 else sample.repeat(2, axis=-1) for sample in samples]

    def statistic(*drawn: Int[np.ndarray, "... string"], axis: int = -1) -> np.ndarray:
        means = [sample @ _counts(strings).T / sample.shape[-1] for sample, strings in zip(samples, drawn, strict=True)]
        return means[0] if less is None else means[0] - means[1]

    strings = [np.arange(sample.shape[-1]) for sample in samples]
    low = high = mean = statistic(*strings)
    if any(np.ptp(sample, axis=-1).any() for sample in samples):  # otherwise every resample has that mean
        found = stats.bootstrap(strings, statistic, n_resamples=RESAMPLES, batch=BATCH, method="percentile", rng=0)
        low, high = found.confidence_interval
    return {name: mean.tolist(), f"{name}_low": low.tolist(), f"{name}_high": high.tolist()}


def _counts(drawn: Int[np.ndarray, "... string"]) -> Float[np.ndarray, "... string"]:
    """How often each resample drew each string."""
    firsts = np.arange(0, drawn.size, drawn.shape[-1]).reshape(*drawn.shape[:-1], 1)  # each resample gets its own bins
    return np.bincount((firsts + drawn).ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)
