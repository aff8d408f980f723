"""Linear probes: what can be read from an activation, whether or not the model uses it."""

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.interventions.sites import Where, gather
from dyckinterp.language import variables
from dyckinterp.language.answers import NO_ANSWER
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import Data, named_tests
from dyckinterp.language.task import Task
from dyckinterp.language.tokens import END, Tokens
from dyckinterp.language.variables import Variable, Variables
from dyckinterp.models import any_model
from dyckinterp.models.caching import Names, hook_names
from dyckinterp.models.examination import HookedLSTM, Model


def probe(
    model: Model,
    names: Names = None,
    targets: Variables | None = None,
    data: Data = None,
    *,
    folds: int = 5,
    seed: int = 0,
) -> pd.DataFrame:
    """Fit linear probes, to see what can be read from an activation.

    A target is a variable from `di.variables()`, or your own function of the string so far. It is read at every symbol,
    or at END if it is `length` or `first_symbol`. So are the brackets' `count` (the final depth) and `ever_negative`,
    and the answers of any task's rules, on the strings that are in their grammar.

    Numbers are scored by R², where chance is 0, and all else by balanced accuracy.
    A row has one hook point and target, with its cross-validated `score` and a `control` on shuffled labels.

    Args:
        names: Hook points, as for `cache`. The default is each layer's output, or an LSTM's cell state.
        targets: Any of those. The default is `count`, `depth`, `ever_negative` and `first_symbol`, or on another task
            its rules.
        folds: The number of folds. No string is in two of them.
        seed: The seed of the folds, and of the control's shuffle.
    """
    model = any_model.tied(model, data)
    default = "cell" if isinstance(any_model.checked(model), HookedLSTM) else "resid_post"
    hooks = hook_names(model, default if names is None else names)
    chosen = _targets(any_model.task_of(model), targets)
    folds, seed = checks.whole("folds", folds, 2, 100), checks.seed(seed)
    tests = list(named_tests(any_model.data_for(model, data)).values())
    tokens = np.vstack([test.tokens for test in tests])
    string_ids = np.unique(tokens, axis=0, return_inverse=True)[1].reshape(-1, 1)

    rows = []
    for hook in hooks:
        features: dict[bool, np.ndarray] = {}
        for target in chosen:
            running = isinstance(target, Variable) and not target.is_constant
            name = target.name if isinstance(target, Variable) else target
            where = variables.at_symbols(tokens) if running else tokens == END
            if running not in features:
                features[running] = gather(model, tokens, hook, where)
            labels, groups = _truth(tests, tokens, target, where), np.broadcast_to(string_ids, where.shape)[where]
            known = labels != NO_ANSWER if isinstance(target, str) and target in tests[0].task.rules else slice(None)
            scores = _fit(features[running][known], labels[known], groups[known], name, folds, seed)
            rows.append({"hook": hook, "target": name} | scores)
    return pd.DataFrame(rows)


def _targets(task: Task, given: Variables | None) -> list[str | Variable]:
    """A name stands for what is read at END, and is worked out here."""
    at_end = [*task.parts.targets_at_end, *task.rules]
    if given is None:
        given = task.parts.default_targets or at_end
    valid = dict.fromkeys([*at_end, *variables.built_in(task)])
    found: list[str | Variable] = []
    for each in given if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]:
        if not (callable(each) or isinstance(each, Mapping)):
            variables.checked_name("the target", each, valid, task)
        found += [each] if isinstance(each, str) and each in at_end else variables.chosen(task, each)
    if not found:
        raise BadValue(f"there is no target to probe for. Valid: {checks.listing(valid)}.")
    return found


def _truth(tests: list[Dataset], tokens: Tokens, target: str | Variable, where: Where) -> np.ndarray:
    """Floats for what is scored by R². Classes are numbered."""
    if isinstance(target, Variable):
        values = variables.table_of([target], tokens, where)[target.name]
        return (
            values.to_numpy(float) if variables.is_numeric(values) else pd.factorize(values.astype(str), sort=True)[0]
        )
    if of_tokens := tests[0].task.parts.targets_at_end.get(target):
        return of_tokens(tokens)
    return np.hstack([test.answers_of(target) for test in tests])


def _fit(
    features: np.ndarray, labels: np.ndarray, groups: np.ndarray, target: str, folds: int, seed: int
) -> dict[str, object]:
    classes = labels.dtype != float
    kinds = [labels == each for each in np.unique(labels)] if classes else [np.ones(len(labels), bool)]
    if len(np.unique(labels)) < 2 or min(len(set(groups[kind])) for kind in kinds) < 2 * folds:
        raise BadValue(
            f"these strings are too few or too alike to probe for {target}: it needs {2 * folds} distinct strings "
            "(of each class), and a target that varies. Pass other data, or other targets."
        )
    metric = "balanced_accuracy" if classes else "r2"
    reader = LogisticRegression(max_iter=2000, class_weight="balanced") if classes else Ridge()
    splitter = (StratifiedGroupKFold if classes else GroupKFold)(folds, shuffle=True, random_state=seed)
    pipeline = make_pipeline(StandardScaler(), reader)
    scores_on = partial(cross_val_score, pipeline, features, groups=groups, cv=splitter, scoring=metric)
    scores = scores_on(labels, error_score="raise")
    control = scores_on(np.random.RandomState(seed).permutation(labels), error_score="raise").mean()
    return dict(metric=metric, score=scores.mean(), score_sd=scores.std(ddof=1), control=control, n=len(labels))
