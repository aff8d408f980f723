"""Percentile bootstrap over test strings."""

import numpy as np
from jaxtyping import Float

RESAMPLES = 2000


def resampled_means(values: np.ndarray, random: np.random.Generator) -> Float[np.ndarray, " resample"]:
    """Per-string outcomes take few values, so a resample is one multinomial draw over them."""
    kinds, counts = np.unique(values, return_counts=True)
    return random.multinomial(len(values), counts / len(values), RESAMPLES) @ kinds.astype(float) / len(values)


def mean_with_interval(name: str, values: np.ndarray, less: np.ndarray | None = None) -> dict[str, float]:
    """The mean of `values` (less that of an independent sample), with its 95% interval."""
    random = np.random.default_rng(0)
    mean, means = values.mean(), resampled_means(values, random)
    if less is not None:
        mean, means = mean - less.mean(), means - resampled_means(less, random)
    low, high = np.percentile(means, [2.5, 97.5])
    return {name: float(mean), f"{name}_low": float(low), f"{name}_high": float(high)}
