"""Figures. Each function returns a plotly Figure.

`twins` is a Population, or a table with a row a twin. A figure over training takes a Population or a timeline.
`fit` lays any of them out for another width, such as one column of a paper.

The paper's seven, in its order: `ood_histogram`, `embedding`, `ood_by_depth`, `ood_by_factor`,
`training_curves`, `heatmap_by_depth` and `heatmap_by_weight_decay`.
"""

from dyckinterp.plot.circuits import attention, cell_traces, head_effects, localization, patching, tuning
from dyckinterp.plot.compare_twins import barrier, similarity
from dyckinterp.plot.curves import training_curves
from dyckinterp.plot.edges import circuit
from dyckinterp.plot.forks import fate
from dyckinterp.plot.heatmaps import heatmap_by_depth, heatmap_by_weight_decay
from dyckinterp.plot.layout import fit
from dyckinterp.plot.outcomes import embedding, ood_by_depth, ood_by_factor, ood_by_setting, ood_histogram
from dyckinterp.plot.shares import rule_shares, variance_components
from dyckinterp.plot.style import RULE_COLOURS, is_empty, save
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
    "fit",
    "flips",
    "head_effects",
    "heatmap_by_depth",
    "heatmap_by_weight_decay",
    "is_empty",
    "localization",
    "ood_by_depth",
    "ood_by_factor",
    "ood_by_setting",
    "ood_histogram",
    "patching",
    "rule_shares",
    "save",
    "similarity",
    "training_curves",
    "tuning",
    "variance_components",
]
