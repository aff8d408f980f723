"""Percentile bootstrap over test strings."""

import numpy as np
from scipy import stats

RESAMPLES = 1000


def mean_with_interval(name: str, values: np.ndarray, less: np.ndarray | None = None) -> dict[str, float]:
    """The mean of `values` (less that of an independent sample), with its 95% interval."""
    samples = [values] if less is None else [values, less]
    low = high = mean = _difference_of_means(values, less)
    if any(np.ptp(sample.astype(float)) > 0 for sample in samples):  # otherwise every resample has that mean
        # SciPy asks for two values or more, and one value twice has the same resamples.
        samples = [sample if len(sample) > 1 else sample.repeat(2) for sample in samples]
        found = stats.bootstrap(samples, _difference_of_means, n_resamples=RESAMPLES, method="percentile", rng=0)
        low, high = found.confidence_interval
    return {name: float(mean), f"{name}_low": float(low), f"{name}_high": float(high)}


def _difference_of_means(values: np.ndarray, less: np.ndarray | None = None, axis: int = -1) -> np.ndarray:
    return values.mean(axis) - (0 if less is None else less.mean(axis))
