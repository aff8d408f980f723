"""Many twins, as tidy tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from dyckinterp import checks
from dyckinterp.errors import BadValue, NotFound, OutOfRange
from dyckinterp.language.answers import answers_from
from dyckinterp.language.drawing import make_data
from dyckinterp.language.labels import CONVERGED_ACCURACY, MIXED, UNCONVERGED
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task
from dyckinterp.population import elsewhere, stored
from dyckinterp.population.answer_key import AnswerKey, AnswerSheet, Items, spelled_out
from dyckinterp.population.basis import Basis
from dyckinterp.population.mapping import MapFailed, Points, map_twins
from dyckinterp.population.timeline import with_twin_columns
from dyckinterp.population.twin import ONLY_ANSWERS, Twin, history_columns
from dyckinterp.population.user_tables import is_among
from dyckinterp.twins.config import FACTORS, canonical

if TYPE_CHECKING:
    from dyckinterp.models.examination import Model

MOST_VALUES = 1_000_000  # that `where` takes for one column
_WHOLE_NUMBERS = ("n_heads", "hidden", "numerics", "forked_at", "nudge", "skip")


def _is_several(wanted: Any) -> bool:
    return is_list_like(wanted) and not isinstance(wanted, Mapping)  # a dict is one mix


def _by_name(twins: Any) -> dict[str, Twin]:
    found: dict[str, Twin] = {}
    for twin in twins if is_list_like(twins) else [twins]:
        if not isinstance(twin, Twin):
            raise BadValue(
                f"a Population is made of Twins, such as pop[name], and not of a {type(twin).__name__}. "
                "A Twin has a row of results, which a model or a name lacks. Use load_population for "
                "a run folder, and Population.from_models for models of your own."
            )
        if found.get(twin.name, twin).row.get("sha256") != twin.row.get("sha256"):
            raise BadValue(f"two different twins are called {twin.name}. Give each a Population of its own.")
        found[twin.name] = twin
    return found


class Population:
    """Twins that share one data set. Iterating gives Twins; so does indexing by name or position.
    Indexing by a slice, a list of either, or a boolean mask gives a smaller Population.

    `folder` is the run folder, if there is one, and `left_out` says why any file in it was skipped.
    `total` is the size of the population that these twins were selected from. A Task as `data` stands for its standard
    data, which is then drawn on first use. `from_answers` and `from_models` take models that were trained elsewhere.
    """

    def __init__(
        self,
        twins: Iterable[Twin],
        data: Splits | Task | AnswerKey,
        *,
        title: str = "",
        folder: Path | None = None,
        left_out: Sequence[str] = (),
    ) -> None:
        self._twins = _by_name(twins)
        if not isinstance(data, Splits | Task | AnswerKey):
            raise BadValue(
                f"a Population's data must be Splits, such as pop.data, or a Task, not {type(data).__name__}."
            )
        self._known = data
        self.title, self.folder, self.left_out = title, folder, list(left_out)
        self.total = len(self._twins)
        self._no_rows = pd.DataFrame({"name": []})  # an empty selection keeps its columns

    @classmethod
    def from_answers(
        cls,
        answers: pd.DataFrame,
        rules: pd.DataFrame,
        twins: pd.DataFrame | None = None,
        converged_at: float = CONVERGED_ACCURACY,
        *,
        outcomes: str | Iterable[str] = (),
    ) -> Population:
        """Make a population from what some models answered. It gets labels, statistics, figures and a report.

        Args:
            answers: A row an item and a column a model. Each cell is that model's answer, which may be any value.
            rules: The same items, in any order, and a column a rule. The items on which all rules agree are the ID
                test, and the others are the OOD test. Accuracy is against the first rule.
            twins: A row a model, indexed by the models' names. `init_seed` and `shuffle_seed` are seeds, and one of
                them is enough. Without seeds, the models count as independent. `id_acc` replaces the accuracy on the
                ID items, and is needed if there are none. Every other column is a factor.
            converged_at: The ID accuracy from which a model counts as converged.
            outcomes: The columns of `twins` that are results and not factors, such as a loss.

        >>> import pandas as pd
        >>> rules = pd.DataFrame({"SUBJECT": ["is", "is"], "NEAREST": ["is", "are"]}, ["the key", "the key to doors"])
        >>> answers = pd.DataFrame({"small": ["is", "are"], "large": ["is", "is"]}, rules.index)
        >>> Population.from_answers(answers, rules)
        Population(2 twins: 1 SUBJECT, 1 NEAREST)
        """
        return cls(*elsewhere.from_answers(answers, rules, twins, converged_at, outcomes), title="your answers")

    @classmethod
    def from_models(
        cls,
        models: Mapping[str, Model],
        data: Splits,
        twins: pd.DataFrame | None = None,
        converged_at: float = CONVERGED_ACCURACY,
        *,
        outcomes: str | Iterable[str] = (),
    ) -> Population:
        """Make a population from your own causal HookedTransformers, by name. It keeps a copy of each.

        The models must use the token numbers of `data`'s task, and are read at END. One that has a logit for each
        answer is read in that order. `twins`, `converged_at` and `outcomes` are as for `from_answers`.
        """
        return cls(elsewhere.from_models(models, data, twins, converged_at, outcomes), data, title="your models")

    @property
    def has_models(self) -> bool:
        """False for a population that was made from answers, which has no task or data either."""
        return not isinstance(self._known, AnswerKey)

    @property
    def is_from_elsewhere(self) -> bool:
        """Whether its factors are the user's own, and nothing else is known of its training."""
        return "factors" in self._table

    @property
    def is_data_at_hand(self) -> bool:
        """Whether `data` can be had without drawing it."""
        return isinstance(self._known, Splits)

    @property
    def data(self) -> Splits:
        if isinstance(known := self._data_or_task, Task):
            self._known = known = make_data(task=known)
        return known

    @property
    def _data_or_task(self) -> Splits | Task:
        """For what need not wait the seconds that drawing takes."""
        if isinstance(self._known, AnswerKey):
            raise BadValue(
                f"this needs models, or their task and data, and this population has only answers. {ONLY_ANSWERS}"
            )
        return self._known

    @cached_property
    def _basis(self) -> Basis:
        return Basis(self._data_or_task)

    @cached_property
    def _table(self) -> pd.DataFrame:
        if not self._twins:
            return self._no_rows
        table = pd.DataFrame([twin.row for twin in self._twins.values()])
        if "factors" in table:  # the user's columns may have the names of ours
            return table
        incomplete = [column for column in _WHOLE_NUMBERS if column in table and table[column].isna().any()]
        return table.astype(dict.fromkeys(incomplete, "Int64"))

    @property
    def table(self) -> pd.DataFrame:
        """A row a twin. It is a copy, so change it as you like.

        Beside a column for each factor, it has `examples`, `id_acc`, `ood_acc`, `rule`, `settled`, `finished`,
        `engine`, `numerics`, `sha256`, `task` and `rules`. The brackets add the OOD False rates `false_after_open` and
        `false_after_close`. Forks have `parent`, `parent_rule`, `forked_at`, `nudge`, `skip`,
        `teach` and `taught_share`. In the study, `shipped` marks the twins whose weights are in the package.

        A population from elsewhere has your own columns in place of our factors. Its column `factors` lists those
        that are factors, and `converged_at` is the ID accuracy that counts as converged.
        """
        return self._table.copy()

    @property
    def history(self) -> pd.DataFrame:
        """A row a twin and evaluation. `rule` is the label at the time.

        `loss` is the mean training loss since the row before. Each `objective` has its own, on a scale of its own.
        """
        if self.is_from_elsewhere:
            raise BadValue("this needs a history of training, and these models were trained elsewhere without one.")
        curves = [twin.curves for twin in self._twins.values()]
        names = np.repeat(self.names, [len(curve["examples"]) for curve in curves])
        return pd.DataFrame({"name": names, **history_columns(curves, self.task)})

    @property
    def task(self) -> Task:
        known = self._data_or_task
        return known if isinstance(known, Task) else known.task

    @property
    def names(self) -> list[str]:
        return list(self._twins)

    @property
    def labels(self) -> tuple[str, ...]:
        """All that a twin's `rule` can be."""
        if isinstance(self._known, AnswerKey):
            return (*self._known.tests["ood_test"].verdicts, MIXED, UNCONVERGED)
        return self.task.labels

    @property
    def answers(self) -> tuple[Any, ...]:
        """All that an answer can be."""
        return tuple(answer for answer in self._numbered_answers if answer is not None)

    @property
    def _numbered_answers(self) -> tuple[Any, ...]:
        return self._known.answers if isinstance(self._known, AnswerKey) else self.task.answers

    def _test(self, split: str) -> Items:
        if isinstance(self._known, AnswerKey):
            return self._known.tests[checks.one_of("the split", split, self._known.tests)]
        test = self.data.tests[checks.one_of("the split", split, self.data.tests)]
        return Items(pd.Index(test.strings), test.verdicts)

    def rule_answers(self, split: str = "ood_test") -> pd.DataFrame:
        """What the rules answer on `"ood_test"` or `"id_test"`, with a row a string or item and a column a rule."""
        items, verdicts = self._test(split)
        columns = {rule: spelled_out(numbers, self._numbered_answers) for rule, numbers in verdicts.items()}
        return pd.DataFrame(columns, items).infer_objects()

    def _stored_predictions(self, split: str) -> list[np.ndarray]:
        if without := [twin.name for twin in self._twins.values() if split not in twin.predictions]:
            raise NotFound(
                f"the predictions of {checks.listing(without, 3)} are not shipped, to keep the package small. "
                "di.regrow(pop.names) trains those twins again, and returns them with their predictions."
            )
        return [twin.predictions[split] for twin in self._twins.values()]

    def answer_sheet(self, split: str = "ood_test") -> AnswerSheet:
        """The twins' and the rules' answers as numbers, which is how statistics compare them."""
        (items, verdicts), said = self._test(split), self._stored_predictions(split)
        if self.has_models:
            said = [answers_from(self.task.alphabet, each) for each in said]
        numbers = np.stack(said) if said else np.empty((0, len(items)), np.uint8)
        return AnswerSheet(self.names, items, self._numbered_answers, numbers, verdicts)

    def predictions(self, split: str = "ood_test") -> pd.DataFrame:
        """What the twins say on `"ood_test"` or `"id_test"`, with a row a twin and a column a string or item.

        A cell is P(True) if a task's answers are True and False, and otherwise the twin's answer. Where a task's
        answers are words, the probabilities of all of them are in `twin.predictions[split]`, as `predict` gives them.
        """
        items = self._test(split).items
        if self.has_models and self.task.alphabet.is_true_or_false:
            cells = np.reshape(self._stored_predictions(split), (len(self), len(items)))
        else:
            cells = spelled_out(self.answer_sheet(split).said, self._numbered_answers)
        return pd.DataFrame(cells, pd.Index(self.names, name="name"), items)

    def where(self, mask: Any = None, /, **columns: Any) -> Population:
        """Select twins, as in `pop.where(n_layers=1, weight_decay=[0, 0.01])`.

        A column is given one value, or a list of those that it may have. `mask` is a boolean Series over `table`, or a
        function that makes one from it.
        """
        table = self.table
        keep = np.ones(len(table), bool)
        if mask is not None:
            keep &= self._as_mask(mask(table) if callable(mask) else mask)
        ours = {} if self.is_from_elsewhere else FACTORS
        for column, wanted in columns.items():
            checks.one_of("the column", column, table.columns)
            wanted = checks.as_written(wanted)
            several = getattr(wanted, "array", wanted) if _is_several(wanted) else [wanted]
            values = list(map(checks.as_written, checks.at_most(column, several, MOST_VALUES)))
            if (factor := ours.get(column)) and (factor.words or factor.takes_none):
                values = [factor.in_table(factor.clean(value)) for value in values]
            for value in values:
                if column == "rule":
                    checks.one_of("the rule", value, self.labels)
                elif isinstance(value, bool) and pd.api.types.infer_dtype(table[column]) != "boolean":
                    raise BadValue(f"the column {column} does not hold True or False.")
                elif isinstance(value, str) and pd.api.types.is_numeric_dtype(table[column]):
                    raise BadValue(f"the column {column} holds numbers, not text such as {value!r}.")
            if column == "name":
                values = [self._spelled(str(value)) for value in values]
            keep &= is_among(table[column], values).to_numpy(bool)
        return self._subset(table["name"][keep])

    def _as_mask(self, given: Any) -> np.ndarray:
        """A Series is lined up by its index, if that is the table's or the twins' names."""
        if isinstance(given, pd.Series) and given.index.is_unique:
            for index in (self._table.index, pd.Index(self.names)):
                if len(given) == len(index) and given.index.isin(index).all():
                    given = given.reindex(index).astype(object).where(lambda each: each.notna(), False).infer_objects()
        mask = np.asarray(given)
        if mask.shape != (len(self),) or (mask.dtype != bool and len(self)):
            raise BadValue(f"the mask must hold True or False for each of the {len(self)} twins.")
        return mask.astype(bool)

    def with_twins(self, twins: Iterable[Twin]) -> Population:
        """Other twins, which were trained on this population's data, with its folder."""
        result = Population(twins, self._known, title=self.title, folder=self.folder, left_out=self.left_out)
        result.total, result._no_rows = max(self.total, len(result)), self._table.iloc[:0]
        return result

    def _subset(self, names: Iterable[str]) -> Population:
        return self.with_twins(self._twins[name] for name in names)

    def analysis(self, table: str = "localization", *, missing: str = "raise", at: Points = None) -> pd.DataFrame:
        """Read back what `analyze` stored.

        Args:
            table: `"localization"`, `"head_scores"`, `"head_effects"`, or one that `analyze(also=...)` added.
            missing: `"raise"` makes a twin that has not been analysed an error, and `"skip"` leaves it out.
            at: Points that `analyze(at=...)` stored, or `"all"`. The result is then a timeline, as from `map`.

        Returns:
            The rows of all twins, with `name`. Where an earlier release stored counting heads that only the weights
            can confirm, `counting` is blank until `analyze` is run with those weights at hand.
        """
        if not self.has_models and missing == "skip":
            return pd.DataFrame({"name": []})
        rows = stored.table(self, table, missing, at)
        return rows if at is None else with_twin_columns(rows, self._table)

    def map(
        self,
        function: Callable[..., Any],
        /,
        *,
        at: Points = None,
        workers: int | None = None,
        device: str = "cpu",
        errors: str = "raise",
        progress: bool = True,
        **arguments: Any,
    ) -> pd.DataFrame:
        """Call `function(model, **arguments)` on every twin, in parallel.

        Each call starts its workers as copies of this process, so the function sees your code and variables as they
        are now. What it changes in a worker stays there. NumPy's, torch's and Python's global random generators are
        seeded anew in each, so seed them within the function if you need the same draws. A copy cannot use a GPU once
        your process has, nor take a gradient if your process has taken one on a machine with a GPU. Those twins are
        then run one at a time, with a warning.

        Args:
            function: It may return a DataFrame, anything with `to_frame()`, a dict or Series (one row), a list of
                dicts, a list or array, or one value. If it has a `data` parameter, it is given `self.data`.
            at: Numbers of examples, as for `load`, or `"all"` for every snapshot. The result is then a timeline,
                which also has `examples`, each twin's factors and seeds, `converged` and `final_rule`.
                A twin is replayed once for all of its points. There may be up to 100,000 of them.
            workers: The number of processes. The default is one a core, or one on a GPU.
            device: A torch device, such as `"cpu"` or `"cuda"`.
            errors: With `"raise"`, twins that fail are named in a MapFailed, whose `partial` holds the other twins'
                rows. With `"warn"` they are named in a warning, and those rows are returned.

        Returns:
            The results as one table, whose `name` column joins to `table`.
        """
        try:
            rows = map_twins(list(self), self.data, function, arguments, at, workers, device, errors, progress)
        except MapFailed as error:
            error.partial = error.partial if at is None else with_twin_columns(error.partial, self._table)
            raise
        return rows if at is None else with_twin_columns(rows, self._table)

    @overload
    def __getitem__(self, key: str | int) -> Twin: ...
    @overload
    def __getitem__(self, key: slice | list[Any] | np.ndarray) -> Population: ...
    def __getitem__(self, key: Any) -> Twin | Population:
        if isinstance(key, slice):
            return self._subset(self.names[key])
        if isinstance(key, list | tuple) or getattr(key, "ndim", 0) > 0:
            if any(isinstance(checks.as_written(item), bool) for item in key):
                return self.where(key)
            return self._subset(self._name(item) for item in key)
        return replace(self._twins[self._name(key)])  # a copy, so the model it loads is not kept here

    def _name(self, key: Any) -> str:
        key = checks.as_written(key)
        if isinstance(key, bool):
            raise BadValue(f"{key} is no position. A mask needs True or False for each of the {len(self)} twins.")
        if isinstance(key, int):
            if not -len(self) <= key < len(self):
                raise OutOfRange(f"there is no twin {key}: this population has {len(self)}.")
            return self.names[key]
        if key not in self:
            valid = checks.listing(self.names)
            raise NotFound(f"there is no twin {key!r} here.{checks.suggest(key, self.names)} Valid: {valid}.")
        return self._spelled(key)

    def _spelled(self, name: str) -> str:
        """Our twins' names have several spellings. A user's name is taken as it is."""
        return name if name in self._twins else canonical(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._spelled(name) in self._twins

    def __iter__(self) -> Iterator[Twin]:
        return (replace(twin) for twin in self._twins.values())

    def __len__(self) -> int:
        return len(self._twins)

    def __repr__(self) -> str:
        found = [twin.row["rule"] for twin in self._twins.values()]
        tally = ", ".join(f"{found.count(rule)} {rule}" for rule in self.labels if rule in found)
        twins = checks.count(len(self), "twin")
        return f"Population({twins}: {tally})" if tally else f"Population({twins})"
