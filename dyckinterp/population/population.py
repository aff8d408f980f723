"""Many twins, as tidy tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from dyckinterp import checks
from dyckinterp.errors import BadValue, NotFound, OutOfRange
from dyckinterp.language.answers import answers_from
from dyckinterp.language.drawing import make_data
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task
from dyckinterp.population import stored
from dyckinterp.population.basis import Basis
from dyckinterp.population.twin import Twin, history_columns
from dyckinterp.twins.config import FACTORS, canonical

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
                "A Twin has a history and a row of results, which a model or a name lacks. Use load_population for "
                "a run folder. To analyse models, call the function on each, as in [di.localize(m) for m in models]."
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
    data, which is then drawn on first use.
    """

    def __init__(
        self,
        twins: Iterable[Twin],
        data: Splits | Task,
        *,
        title: str = "",
        folder: Path | None = None,
        left_out: Sequence[str] = (),
    ) -> None:
        self._twins = _by_name(twins)
        if isinstance(data, Task):
            self._task = data
        elif isinstance(data, Splits):
            self.data = data
        else:
            raise BadValue(
                f"a Population's data must be Splits, such as pop.data, or a Task, not {type(data).__name__}."
            )
        self.title, self.folder, self.left_out = title, folder, list(left_out)
        self.total = len(self._twins)
        self._no_rows = pd.DataFrame({"name": []})  # an empty selection keeps its columns

    @cached_property
    def data(self) -> Splits:
        return make_data(task=self._task)

    @property
    def _data_or_task(self) -> Splits | Task:
        """For what need not wait the seconds that drawing takes."""
        return self.data if "data" in vars(self) else self._task

    @cached_property
    def _basis(self) -> Basis:
        return Basis(self._data_or_task)

    @cached_property
    def _table(self) -> pd.DataFrame:
        if not self._twins:
            return self._no_rows
        table = pd.DataFrame([twin.row for twin in self._twins.values()])
        incomplete = [column for column in _WHOLE_NUMBERS if column in table and table[column].isna().any()]
        return table.astype(dict.fromkeys(incomplete, "Int64"))

    @property
    def table(self) -> pd.DataFrame:
        """A row a twin. It is a copy, so change it as you like.

        Beside a column for each factor, it has `examples`, `id_acc`, `ood_acc`, `rule`, `settled`, `finished`,
        `engine`, `numerics`, `sha256`, `task` and `rules`. The brackets add the OOD False rates `false_after_open` and
        `false_after_close`. Forks have `parent`, `parent_rule`, `forked_at`, `nudge`, `skip`,
        `teach` and `taught_share`. In the study, `shipped` marks the twins whose weights are in the package.
        """
        return self._table.copy()

    @property
    def history(self) -> pd.DataFrame:
        """A row a twin and evaluation. `rule` is the label at the time.

        `loss` is the mean training loss since the row before. Each `objective` has its own, on a scale of its own.
        """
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

    def predictions(self, split: str = "ood_test") -> pd.DataFrame:
        """What the twins say on `"ood_test"` or `"id_test"`, with a row a twin and a column a string.

        A cell is P(True) or, where the task's answers are words, the twin's answer. The probabilities of all those
        words are in `twin.predictions[split]`, as `predict` gives them.
        """
        strings = self.data.tests[checks.one_of("the split", split, self.data.tests)].strings
        if without := [twin.name for twin in self._twins.values() if split not in twin.predictions]:
            raise NotFound(
                f"the predictions of {checks.listing(without, 3)} are not shipped, to keep the package small. "
                "di.regrow(pop.names) trains those twins again, and returns them with their predictions."
            )
        values, alphabet = [twin.predictions[split] for twin in self._twins.values()], self.task.alphabet
        if not alphabet.is_true_or_false:
            values = [np.array(alphabet.answers, object)[answers_from(alphabet, each)] for each in values]
        return pd.DataFrame(np.reshape(values, (len(self), len(strings))), pd.Index(self.names, name="name"), strings)

    def where(self, mask: Any = None, /, **columns: Any) -> Population:
        """Select twins, as in `pop.where(n_layers=1, weight_decay=[0, 0.01])`.

        A column is given one value, or a list of those that it may have. `mask` is a boolean Series over `table`, or a
        function that makes one from it.
        """
        table = self.table
        keep = np.ones(len(table), bool)
        if mask is not None:
            keep &= self._as_mask(mask(table) if callable(mask) else mask)
        for column, wanted in columns.items():
            checks.one_of("the column", column, table.columns)
            wanted = checks.as_written(wanted)
            several = getattr(wanted, "array", wanted) if _is_several(wanted) else [wanted]
            values = list(map(checks.as_written, checks.at_most(column, several, MOST_VALUES)))
            if (factor := FACTORS.get(column)) and (factor.words or factor.takes_none):
                values = [factor.in_table(factor.clean(value)) for value in values]
            for value in values:
                if column == "rule":
                    checks.one_of("the rule", value, self.task.labels)
                elif isinstance(value, bool) and not pd.api.types.is_bool_dtype(table[column]):
                    raise BadValue(f"the column {column} does not hold True or False.")
                elif isinstance(value, str) and pd.api.types.is_numeric_dtype(table[column]):
                    raise BadValue(f"the column {column} holds numbers, not text such as {value!r}.")
            if column == "name":
                values = [canonical(str(value)) for value in values]
            keep &= table[column].isin(values).to_numpy(bool)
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
        result = Population(twins, self._data_or_task, title=self.title, folder=self.folder, left_out=self.left_out)
        result.total, result._no_rows = max(self.total, len(result)), self._table.iloc[:0]
        return result

    def _subset(self, names: Iterable[str]) -> Population:
        return self.with_twins(self._twins[name] for name in names)

    def analysis(self, table: str = "localization", *, missing: str = "raise") -> pd.DataFrame:
        """Read back what `analyze` stored.

        Args:
            table: `"localization"`, `"head_scores"`, `"head_effects"`, or one that `analyze(also=...)` added.
            missing: `"raise"` makes a twin that has not been analysed an error, and `"skip"` leaves it out.

        Returns:
            The rows of all twins, with `name`. Where an earlier release stored counting heads that only the weights
            can confirm, `counting` is blank until `analyze` is run with those weights at hand.
        """
        return stored.table(self, table, missing)

    def map(
        self,
        function: Callable[..., Any],
        /,
        *,
        at: int | Iterable[int] | str | None = None,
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
            at: Numbers of examples, as for `load`, or `"all"` for every snapshot. The result then has `examples` too.
                A twin is replayed once for all of its points. There may be up to 100,000 of them.
            workers: The number of processes. The default is one a core, or one on a GPU.
            device: A torch device, such as `"cpu"` or `"cuda"`.
            errors: With `"raise"`, twins that fail are named in a MapFailed, whose `partial` holds the other twins'
                rows. With `"warn"` they are named in a warning, and those rows are returned.

        Returns:
            The results as one table, whose `name` column joins to `table`.
        """
        from dyckinterp.population.mapping import map_twins

        return map_twins(list(self), self.data, function, arguments, at, workers, device, errors, progress)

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
        return canonical(key)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and canonical(name) in self._twins

    def __iter__(self) -> Iterator[Twin]:
        return (replace(twin) for twin in self._twins.values())

    def __len__(self) -> int:
        return len(self._twins)

    def __repr__(self) -> str:
        found = [twin.row["rule"] for twin in self._twins.values()]
        tally = ", ".join(f"{found.count(rule)} {rule}" for rule in self.task.labels if rule in found)
        twins = checks.count(len(self), "twin")
        return f"Population({twins}: {tally})" if tally else f"Population({twins})"
