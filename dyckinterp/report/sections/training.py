"""The twins' accuracies over training."""

from dyckinterp import plot
from dyckinterp.report.blocks import Figure, Section
from dyckinterp.report.run import Run
from dyckinterp.report.wording import prose
from dyckinterp.stats import frames


def section(run: Run) -> Section | None:
    if not run.has_history:
        return None
    result = Section("training", "Training", "When did each twin settle?")
    result.add(Figure("curves", plot.training_curves(run.population), _convergence(run)))
    varied = frames.varying(run.everyone, ["arch", "n_layers", "weight_decay"])
    if varied != ["weight_decay"]:
        result.add(Figure("heatmap-depth", plot.heatmap_by_depth(run.population)))
    if "weight_decay" in varied:
        result.add(Figure("heatmap-decay", plot.heatmap_by_weight_decay(run.population)))
    return result


def _convergence(run: Run) -> str:
    assert run.task is not None
    settled = "it has one rule's label"
    if levels := run.task.parts.labelling.levels:
        settled = f"its OOD accuracy is below {levels.low_below} or above {levels.high_above}"
        settled += f", or its label is {levels.middle}"
    return prose(
        "A twin's *ID convergence* is the point after which its ID accuracy is above {:g} at over 99% of the "
        "evaluations. Its *OOD convergence* is the point after which, just as often, {}.",
        *(run.converged_at, settled),
    )
