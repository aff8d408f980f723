"""Figures. Each function returns a plotly Figure.

`twins` is a Population, or a DataFrame shaped like its `table`. A figure over training needs its `history` instead.

The paper's seven, in its order: `ood_histogram`, `embedding`, `ood_by_depth`, `ood_by_factor`,
`training_curves`, `heatmap_by_depth` and `heatmap_by_weight_decay`.
"""

from dyckinterp.plot.circuits import attention, cell_traces, head_effects, localization, patching, tuning
from dyckinterp.plot.compare_twins import barrier, similarity
from dyckinterp.plot.edges import circuit
from dyckinterp.plot.outcomes import (
    embedding,
    ood_by_depth,
    ood_by_factor,
    ood_by_setting,
    ood_histogram,
    variance_components,
)
from dyckinterp.plot.style import RULE_COLOURS, save
from dyckinterp.plot.training import fate, heatmap_by_depth, heatmap_by_weight_decay, training_curves
from dyckinterp.plot.training_data import data_effects, flips

__all__ = [
    "RULE_COLOURS",
    "attention",
    "barrier",
    "cell_traces",
    "circuit",
    "data_effects",
    "embedding",
    "fate",
    "flips",
    "head_effects",
    "heatmap_by_depth",
    "heatmap_by_weight_decay",
    "localization",
    "ood_by_depth",
    "ood_by_factor",
    "ood_by_setting",
    "ood_histogram",
    "patching",
    "save",
    "similarity",
    "training_curves",
    "tuning",
    "variance_components",
]
