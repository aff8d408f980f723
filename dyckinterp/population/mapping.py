"""Runs one function over many twins, and stacks what comes back."""

from __future__ import annotations

import functools
import inspect
import itertools
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

import joblib
import numpy as np
import pandas as pd
from tqdm import tqdm

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.files import has_telling_index
from dyckinterp.language.splits import Splits
from dyckinterp.population.timeline import AT_THE_END
from dyckinterp.population.twin import Twin, loaders, needs_replay
from dyckinterp.population.workers import in_workers

Points = int | Iterable[int] | str | None  # numbers of examples, or "all" for every snapshot, or None for the end
Job = tuple[Twin, int | None]  # a twin, and the snapshot to take
Outcome = tuple[Any, str | None, list[Any]]  # a result or else why there is none, and any warnings
MOST_POINTS, MOST_JOBS = 100_000, 10_000_000
# What torch says in a copy of a process that has used a GPU, or has taken a gradient on a machine that has one.
_NOT_IN_A_COPY = re.compile("forked subprocess|fork-based multiprocessing")


class Failure(str):
    """Why a function failed on a twin. It also keeps the traceback, which cannot itself leave a worker process."""

    traceback = ""


class MapFailed(BadValue):
    """A function failed on some twins. `failures` gives the reasons, and `partial` the other twins' rows.

    The first twin's traceback is printed with the error, and each reason has its own as `.traceback`.
    """

    failures: dict[str, str]
    partial: pd.DataFrame

    @classmethod
    def naming(cls, failures: dict[str, str], total: int, partial: pd.DataFrame) -> MapFailed:
        """Make the error from each twin's reason, the number of twins that were tried, and the other twins' rows."""
        reasons = "".join(f"\n  {label}: {failure}" for label, failure in list(failures.items())[:3])
        error = cls(f"{len(failures)} of {total} failed: {checks.listing(failures, 20)}.{reasons}")
        error.failures, error.partial = failures, partial
        for label, failure in list(failures.items())[:1]:
            if where := getattr(failure, "traceback", ""):
                error.add_note(f"\nIn {label}:\n{where.rstrip()}")
        return error


def run_all(
    function: Callable[[Any], Any], jobs: Sequence[Job], workers: int | None, device: str, progress: bool
) -> Iterator[tuple[str, Any, str | None]]:
    """Yields, in order, each job's label, and its result or else why there is none."""
    default = joblib.cpu_count() if device == "cpu" else 1
    processes = default if workers is None else checks.whole("workers", workers, 1, 4096)
    if not jobs:
        return
    import_module("dyckinterp.models.any_model")  # it takes seconds, which each worker would spend again

    def run(task: list[int]) -> list[Outcome]:
        twin, points = jobs[task[0]][0], [jobs[index][1] for index in task]
        return [_call(function, load) for load in loaders(twin, points, device)]

    tasks = _tasks(jobs)
    processes = min(processes, len(tasks))
    finished = zip(tasks, in_workers(run, tasks, processes) if processes > 1 else map(run, tasks), strict=True)
    outcomes: dict[int, Outcome] = {}
    style = {"unit": "twin", "leave": False, "delay": 3, "mininterval": 1 if sys.stderr.isatty() else 10}
    for index, (twin, at) in enumerate(tqdm(jobs, disable=not progress, **style)):
        while index not in outcomes:
            task, found = next(finished)
            if processes > 1 and any(_may_be_the_workers_fault(failure, device) for _, failure, _ in found):
                warnings.warn(
                    "torch cannot do this in a worker, once this process has used a GPU or taken a gradient beside "
                    "one. So these twins are run here, one at a time.",
                    stacklevel=4,
                )
                found = run(task)
            outcomes |= dict(zip(task, found, strict=True))
        result, failure, warned = outcomes.pop(index)
        label = twin.name if at is None else f"{twin.name} at {at}"
        for category, message in warned:
            warnings.warn(f"{label}: {message}", category, stacklevel=4)
        yield label, result, failure


def _tasks(jobs: Sequence[Job]) -> list[list[int]]:
    """Groups the jobs, by index. Those that need one twin replayed go together, in the order of its training."""
    tasks = []
    for _, group in itertools.groupby(range(len(jobs)), key=lambda index: jobs[index][0].name):
        indices = list(group)
        twin, points = jobs[indices[0]][0], [jobs[index][1] for index in indices]
        replayed = dict(zip(indices, needs_replay(twin, points), strict=True))
        tasks += [[index] for index in indices if not replayed[index]]
        if together := [index for index in indices if replayed[index]]:
            tasks.append(sorted(together, key=lambda index: jobs[index][1] or 0))
    return tasks


def _may_be_the_workers_fault(failure: str | None, device: str) -> bool:
    return failure is not None and bool(_NOT_IN_A_COPY.search(failure) or f"{device} is not available" in failure)


def _call(function: Callable[[Any], Any], load: Callable[[], Any]) -> Outcome:
    with warnings.catch_warnings(record=True) as caught:
        try:
            result, failure = function(load()), None
        except Exception as error:
            result, failure = None, Failure(f"{type(error).__name__}: {error}")
            failure.traceback = traceback.format_exc()
    warned = [(w.category if w.category.__module__ == "builtins" else UserWarning, str(w.message)) for w in caught]
    return result, failure, warned


def _plain(value: Any) -> Any:
    """Tensors as NumPy, so that no result keeps a model's graph alive."""
    if hasattr(value, "detach"):
        from dyckinterp.models.any_model import to_numpy

        value = to_numpy(value)
    return value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value


def as_frame(result: Any) -> pd.DataFrame:
    result = _plain(result)
    if isinstance(result, pd.Series) and not result.index.is_unique:  # as columns, its values would collide
        return result.reset_index(name="value")
    if isinstance(result, pd.Series | Mapping):
        return pd.DataFrame([{key: _plain(value) for key, value in result.items()}])
    if hasattr(result, "to_frame") and not isinstance(result, pd.DataFrame):
        result = result.to_frame()
    if isinstance(result, pd.DataFrame):
        return result.reset_index(drop=result.empty or not has_telling_index(result))
    if isinstance(result, np.ndarray):
        axes = ["row"] if result.ndim == 1 else [f"axis_{axis}" for axis in range(result.ndim)]
        return pd.DataFrame(
            dict(zip(axes, np.indices(result.shape).reshape(result.ndim, -1), strict=True)) | {"value": result.ravel()}
        )
    if isinstance(result, list | tuple):
        if result and all(isinstance(item, Mapping) for item in result):
            return pd.concat(map(as_frame, result), ignore_index=True)
        return pd.DataFrame({"row": range(len(result)), "value": pd.Series([_plain(item) for item in result])})
    return pd.DataFrame({"value": [result]})


def _wants_data(function: Callable[..., Any]) -> bool:
    if isinstance(function, functools.partial) and "data" in function.keywords:
        return False
    try:
        return "data" in list(inspect.signature(function).parameters)[1:]
    except (TypeError, ValueError):  # a builtin without a signature
        return False


def listed_points(at: Any) -> list[int | None] | None:
    """None stands for all that are stored, and a point of None for the end."""
    if isinstance(at, str):
        checks.one_of("at", at, ["all"])
        return None
    points = checks.at_most("at", at, MOST_POINTS) if isinstance(checks.as_written(at), Iterable) else [at]
    return list(dict.fromkeys(point if point is None else checks.whole("at", point, 0, 10**12) for point in points))


def jobs_at(twins: Sequence[Twin], at: Points) -> list[Job]:
    if at is not None and any(twin.config is None for twin in twins):
        raise BadValue("these models were trained elsewhere, so they have no earlier points to go to. Drop `at`.")
    if (points := listed_points(at)) is None:
        return [(twin, examples) for twin in twins for examples in twin.snapshots]
    if len(twins) * len(points) > MOST_JOBS:
        raise BadValue(f"{len(twins):,} twins at {len(points):,} points pass the limit of {MOST_JOBS:,} models.")
    return [(twin, examples) for twin in twins for examples in points]


def map_twins(
    twins: Sequence[Twin],
    data: Splits,
    function: Callable[..., Any],
    arguments: dict[str, Any],
    at: Points,
    workers: int | None,
    device: str,
    errors: str,
    progress: bool,
) -> pd.DataFrame:
    checks.one_of("errors", errors, ("raise", "warn"))
    if not callable(function):
        raise BadValue(f"map needs a function of a model, not {type(function).__name__}.")
    if not twins:
        raise BadValue("this population is empty, so there is nothing to map over. Check the `where` that made it.")
    if _wants_data(function):
        arguments = {"data": data} | arguments
    jobs = jobs_at(twins, at)
    outcomes = run_all(lambda model: as_frame(function(model, **arguments)), jobs, workers, device, progress)
    frames, failures = [], {}
    for (twin, examples), (label, frame, failure) in zip(jobs, outcomes, strict=True):
        keys = {"name": twin.name} | ({} if at is None else {"examples": examples})
        if failure is None and at is not None and (taken := [column for column in AT_THE_END if column in frame]):
            raise BadValue(
                f"the function's result has a column {taken[0]!r}, which in a timeline says how the twin ended, "
                "and so which twins count. Give your value another name."
            )
        if failure is None and (clash := keys.keys() & set(frame.columns)):
            failure = f"its result has a column {clash.pop()!r}, which map needs for itself"
        if failure is None:
            frames.append(pd.concat([pd.DataFrame(keys, index=frame.index), frame], axis=1))
        else:
            failures[label] = failure
    table = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame({"name": []})
    if failures:
        error = MapFailed.naming(failures, len(jobs), table)
        if errors == "raise":
            raise error
        warnings.warn("\n".join([str(error), *getattr(error, "__notes__", [])]), stacklevel=3)
    return table
