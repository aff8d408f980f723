"""How many twins converged, how they are labelled, what was left out, and what made the page."""

from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from dyckinterp import checks
from dyckinterp.language.labels import Labelling
from dyckinterp.report.blocks import Bullets, Section
from dyckinterp.report.run import Run
from dyckinterp.report.wording import prose, with_code
from dyckinterp.stats import frames
from dyckinterp.twins.run_folder import recipe_of

MOST_LEFT_OUT = 20  # files that are named


def section(run: Run) -> Section:
    result = Section("about", "About", "About this page")
    if len(run.grid):
        result.find(_converged(run), _too_much_decay(run))
        if why := frames.why_left_out(run.grid):
            result.add(f"Statistics on OOD accuracy leave out {why.removeprefix('left out: ')}.")
    result.add(_labelling(run), " ".join(_facts(run)))
    if left_out := run.population.left_out:
        result.find(f"This page leaves out {checks.count(len(left_out), 'twin')} that could not be read.")
        result.add("These could not be read:", Bullets(left_out[:MOST_LEFT_OUT]))
    return result


def _converged(run: Run) -> str:
    if not frames.finished(run.grid).any():
        return "No twin has finished its training yet."
    twins = checks.count(frames.finished(run.grid).sum(), "finished twin" if run.is_ours else "twin")
    return f"{len(run.good):,} of {twins} converged, with an ID accuracy of {run.converged_at:g} or more."


def _too_much_decay(run: Run) -> str:
    failed = run.grid[frames.finished(run.grid) & ~frames.converged(run.grid)]
    if run.is_ours and len(run.good) and len(failed) and failed["weight_decay"].min() > run.good["weight_decay"].max():
        return f"No twin with a weight decay of {failed['weight_decay'].min():g} or more converged."
    return ""


def _labelling(run: Run) -> str:
    if not run.rules:
        return ""
    first = f"A twin is labelled UNCONVERGED if its ID accuracy is below {run.converged_at:g}"
    if run.task is None:
        return f"{first}. {Labelling().in_words.replace('strings', 'items')}"
    criterion = with_code(run.task.parts.labelling.in_words)
    return prose("{}, and MIXED if it does not follow the rules where they agree. {}", first, criterion)


def _facts(run: Run) -> Iterator[str]:
    twins, finished = run.everyone, frames.finished(run.everyone)
    if run.is_ours and finished.any():
        shortest, longest = twins["examples"][finished].agg(["min", "max"])
        yield f"The twins trained for {shortest:,}{f' to {longest:,}' if longest > shortest else ''} examples."
    if run.data is not None:
        yield f"The tests have {len(run.data.id_test):,} ID and {len(run.data.ood_test):,} OOD strings."
        recipe = recipe_of(run.data)
        lengths = (
            f", and its strings have the {recipe.lengths} lengths"
            if recipe.lengths in run.data.task.parts.lengths
            else ""
        )
        yield f"The checksum of the data begins with {recipe.data_sha256[:12]}{lengths}."
    elif run.task is None:
        in_id, in_ood = (len(run.population.rule_answers(split)) for split in ("id_test", "ood_test"))
        yield f"There are {in_id:,} ID and {in_ood:,} OOD items."
    else:
        yield "They have the task's standard data."
    with suppress(PackageNotFoundError):
        yield f"dyckinterp {version('dyckinterp')} wrote this page."
