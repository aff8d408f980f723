"""Figures. Each function returns a plotly Figure.

The paper's seven, in its order: `ood_histogram`, `embedding`, `ood_by_depth`, `ood_by_factor`,
`training_curves`, `heatmap_by_depth` and `heatmap_by_weight_decay`.
"""

from dyckinterp.plot.circuits import attention, cell_traces, head_effects, localization, patching
from dyckinterp.plot.edges import circuit
from dyckinterp.plot.kin import barrier, fate, similarity
from dyckinterp.plot.outcomes import embedding, ood_by_depth, ood_by_factor, ood_histogram, variance_components
from dyckinterp.plot.style import RULE_COLOURS, save
from dyckinterp.plot.training import heatmap_by_depth, heatmap_by_weight_decay, training_curves

__all__ = [
    "RULE_COLOURS",
    "attention",
    "barrier",
    "cell_traces",
    "circuit",
    "embedding",
    "fate",
    "head_effects",
    "heatmap_by_depth",
    "heatmap_by_weight_decay",
    "localization",
    "ood_by_depth",
    "ood_by_factor",
    "ood_histogram",
    "patching",
    "save",
    "similarity",
    "training_curves",
    "variance_components",
]
