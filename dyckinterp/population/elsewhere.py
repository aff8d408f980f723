"""Makes twins of models that were trained elsewhere, from their answers or from the models themselves."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.labels import CONVERGED_ACCURACY, Answered, Labelling, not_told_apart
from dyckinterp.language.splits import Splits
from dyckinterp.population import user_tables
from dyckinterp.population.answer_key import AnswerKey, Items, Numbering, quoted
from dyckinterp.population.twin import Elsewhere, Twin
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.twin_file import HISTORY
from dyckinterp.twins.weights import checksum

if TYPE_CHECKING:
    from dyckinterp.models.examination import Model

Names = str | Iterable[str]
_SIZES = ("n_layers", "n_heads", "d_model")
_NO_HISTORY = {key: np.empty(0) for key in HISTORY}


def from_answers(
    answers: pd.DataFrame, rules: pd.DataFrame, twins: pd.DataFrame | None, converged_at: float, outcomes: Names
) -> tuple[list[Twin], AnswerKey]:
    user_tables.require_table("answers", answers, "a row an item and a column a model")
    user_tables.require_table("rules", rules, "a row an item and a column a rule")
    rules = user_tables.in_order_of(answers, rules)
    names, rule_names = user_tables.as_names("model", answers.columns), user_tables.rule_names(rules)
    if not names:
        raise BadValue("`answers` has no column, and needs one for each model.")
    own = user_tables.own_columns(names, twins)
    about: dict[str, Any] = {"task": "answers", "rules": user_tables.as_cell(rule_names)}
    about |= _how_to_read(user_tables.factors_among(own, outcomes), converged_at)

    numbering = Numbering()
    verdicts = {name: numbering.of_rule(name, rules.iloc[:, place]) for place, name in enumerate(rule_names)}
    if alike := not_told_apart(verdicts):
        raise BadValue(
            f"the rules {alike[0][0]!r} and {alike[0][1]!r} never differ, so no model could be told to follow either. "
            "Add items on which they differ, or drop one of the rules."
        )
    is_agreed = np.all([each == verdicts[rule_names[0]] for each in verdicts.values()], axis=0)
    if not is_agreed.any() and "id_acc" not in own:
        raise BadValue(
            "the rules agree on no item, so there is no ID test. Add items on which they agree, or give each model's "
            "accuracy in distribution as the column `id_acc` of `twins`."
        )
    chosen = {"id_test": is_agreed, "ood_test": ~is_agreed}
    tests = {
        split: Items(answers.index[rows], {name: each[rows] for name, each in verdicts.items()})
        for split, rows in chosen.items()
    }

    found = []
    for place, row in enumerate(_rows(own)):
        said = numbering.of_model(row["name"], answers.iloc[:, place])
        by_split = {split: said[rows] for split, rows in chosen.items()}
        scores = _scores(by_split, tests, about["converged_at"], row.get("id_acc"))
        found.append(Twin(None, row | scores | about, _NO_HISTORY, by_split, Elsewhere(row["name"], {})))
    return found, AnswerKey(tuple(numbering.answers), tests)


def _scores(
    said: Mapping[str, np.ndarray], tests: Mapping[str, Items], converged_at: float, id_acc: float | None
) -> dict[str, Any]:
    def accuracy(split: str) -> float:
        return float(np.mean(said[split] == next(iter(tests[split].verdicts.values()))))

    id_acc = accuracy("id_test") if id_acc is None else float(id_acc)
    no_tokens = np.empty((len(said["ood_test"]), 0), np.uint8)
    disputed = Answered(no_tokens, tests["ood_test"].verdicts, said["ood_test"])
    rule = Labelling().label(id_acc, id_acc, disputed, converged_at)
    return {"id_acc": id_acc, "ood_acc": accuracy("ood_test"), "rule": rule, "finished": True}


def from_models(
    models: Mapping[str, Model], data: Splits, twins: pd.DataFrame | None, converged_at: float, outcomes: Names
) -> list[Twin]:
    from dyckinterp.models import any_model

    if not isinstance(models, Mapping) or not models:
        found = "an empty one" if isinstance(models, Mapping) else f"a {type(models).__name__}"
        raise BadValue(f'`models` must be a dict from names to models, such as {{"first": model}}, not {found}.')
    if not isinstance(data, Splits):
        raise BadValue(f"`data` must be Splits, such as make_data(task=task) gives, not a {type(data).__name__}.")
    data.require_rules_told_apart()
    names = user_tables.as_names("model", models)
    own = user_tables.own_columns(names, twins)
    factors = user_tables.factors_among(own, outcomes)
    converged_at = checks.real("converged_at", converged_at, 0, 1)

    # The copies are kept on the CPU, since the workers of `map` cannot read this process's GPU memory.
    named = zip(names, models.values(), strict=True)
    kept = [_moved(any_model.adopt(model, data, name, converged_at), "cpu") for name, model in named]
    shapes = pd.DataFrame([_shape_of(model) for model in kept], names)
    if "arch" in own and not own["arch"].eq(shapes["arch"]).all():
        raise BadValue(f"the column 'arch' of `twins` must say {quoted(shapes['arch'].unique())}. Rename it.")
    for column in shapes.columns.difference(own.columns, sort=False):
        own[column] = shapes[column]
        # A size that follows from the user's factors is no further factor, and would only be confounded with them.
        if user_tables.distinct(own, [*factors, column]) > user_tables.distinct(own, factors):
            factors.append(column)

    about, found_twins = _how_to_read(factors, converged_at), []
    for model, row in zip(kept, _rows(own), strict=True):
        weights = {name: any_model.to_numpy(tensor) for name, tensor in model.state_dict().items()}
        row |= {"finished": True, "sha256": checksum(weights)} | about
        found_twins.append(scored(Elsewhere(row["name"], {None: partial(_copy_of, model)}), row, data))
    return found_twins


def scored(
    source: Elsewhere, row: dict[str, Any], data: Splits, device: str = "cpu", config: TwinConfig | None = None
) -> Twin:
    """A model's twin, with its scores on the test sets added to its row. Only a twin of our recipe has a `config`."""
    from dyckinterp.models.inference import predict

    model = source.model(None, device, fold_ln=False)
    predictions = {split: predict(model, test) for split, test in data.tests.items()}
    scores = data.columns(predictions, row.get("converged_at", CONVERGED_ACCURACY), row.get("id_acc"))
    return Twin(config, row | scores, _NO_HISTORY, predictions, source)


def _copy_of(model: Model, device: str, fold_ln: bool) -> Model:
    from dyckinterp.models import any_model

    if fold_ln:
        raise BadValue(
            "fold_ln is for twins that were trained here. Fold your own model before you pass it to from_models, "
            "as model.process_weights_() does."
        )
    return _moved(any_model.clone(model), device)


def _moved(model: Any, device: str) -> Model:
    from dyckinterp.models import devices

    quietly = {"print_details": False} if _shape_of(model)["arch"] == "transformer" else {}
    return model.to(devices.available(device), **quietly)


def _shape_of(model: Model) -> dict[str, Any]:
    cfg = model.cfg
    return {"arch": getattr(cfg, "arch", "transformer"), **{key: getattr(cfg, key) for key in _SIZES}}


def _rows(own: pd.DataFrame) -> list[dict[str, Any]]:
    return own.rename_axis("name").reset_index().to_dict("records")


def _how_to_read(factors: list[str], converged_at: float) -> dict[str, Any]:
    """The columns from which statistics learn what the user said of a table."""
    return {"factors": user_tables.as_cell(factors), "converged_at": checks.real("converged_at", converged_at, 0, 1)}
