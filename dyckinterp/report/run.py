"""What the sections of a report need to know of its population, worked out once."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import pandas as pd

from dyckinterp import stats
from dyckinterp.language.drawing import make_data
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task
from dyckinterp.plot import groups
from dyckinterp.population import stored
from dyckinterp.population.population import Population
from dyckinterp.report import tables
from dyckinterp.stats import frames
from dyckinterp.stats.embedding import as_no_rule
from dyckinterp.twins.config import BEYOND_THE_PAPER
from dyckinterp.twins.run_folder import RunFolder

MOST_SETTINGS = 36  # rows of a table by a user's factors
_RESULTS = {"n", "n_left_out", "count", "share", "mean", "sd", "low", "high", "note"}  # no table is split by these
_NOUNS = {"lstm": "LSTMs", "transformer": "transformers"}
_HEADINGS = {"arch": "architecture", "n_layers": "layers", "n_heads": "heads", "start_sha256": "began from"}


class Run:
    """`everyone` has a row a twin. `grid` has those that are no forks, and `good` those of them that converged."""

    def __init__(self, population: Population) -> None:
        self.population = population
        self.is_ours = not population.is_from_elsewhere
        self.task: Task | None = population.task if population.has_models else None
        self.item = "string" if self.task else "item"
        self.has_history = frames.has_history(population)
        self.everyone = everyone = population.table
        if self.has_history:
            self.everyone = everyone = everyone.merge(stats.convergence(population), how="left")
        self.grid = everyone[~frames.is_fork(everyone)]
        self.good = self.grid[frames.converged(self.grid)]
        self.rules, self.converged_at = frames.rules_of(everyone), frames.converged_at(everyone)

    @cached_property
    def data(self) -> Splits | None:
        """None where it would have to be drawn string by string, which takes long and which a report does not need."""
        is_quick = self.task is not None and (self.population.is_data_at_hand or self.task.parts.sampler is not None)
        return self.population.data if is_quick else None

    @cached_property
    def sample(self) -> Splits:
        """Strings to take examples from. So few take one round of draws."""
        return self.data or make_data(task=self.task, train_size=2_000, test_size=200, progress=False)

    @cached_property
    def factors(self) -> list[str]:
        """Those in which the twins of the grid differ."""
        return frames.varying(self.grid, frames.factors_of(self.everyone))

    @cached_property
    def unusual(self) -> list[str]:
        """The factors that vary here, and that the paper did not vary."""
        if not self.is_ours or self.grid.empty:
            return []
        return frames.varying_within_arch(self.grid, [*BEYOND_THE_PAPER, "start_sha256"])

    @cached_property
    def shared(self) -> dict[str, Any]:
        """The ways in which all of the twins depart from the paper's recipe."""
        shared = {}
        for name in BEYOND_THE_PAPER if self.is_ours else ():
            having = self.everyone.dropna(subset=name)
            if having[name].nunique() == 1 and having[name].iloc[0] != frames.usual_level(name, having["arch"].iloc[0]):
                shared[name] = having[name].iloc[0]
        return shared

    @cached_property
    def settings(self) -> list[str]:
        """The factors by which tables are split. Of a user's, they are as many as keep a table short."""
        if self.is_ours:
            unusual = sorted(self.unusual, key=lambda name: name == "mix")  # its levels are the longest to read
            return [name for name in ("arch", "n_layers", *unusual, "weight_decay") if name in self.factors]
        chosen: list[str] = []
        for name in (name for name in self.factors if name not in _RESULTS):
            if len(self.grid[[*chosen, name]].drop_duplicates()) <= min(MOST_SETTINGS, len(self.grid) / 2):
                chosen.append(name)
        return chosen

    @cached_property
    def embedded(self) -> pd.DataFrame | None:
        if len(self.good) < 2 or not frames.has_answers(self.population):
            return None
        return stats.embed(self.select(self.good))

    @cached_property
    def as_no_rule(self) -> pd.Series | None:
        """By name. With two answers, one rule or another gives each."""
        if self.rules and len(self.population.answers) > 2 and frames.has_answers(self.population):
            return as_no_rule(self.population)
        return None

    @cached_property
    def stored(self) -> dict[str, stored.Analysis]:
        """Each twin's stored analyses."""
        return {twin.name: stored.read(self.population, twin) if self.task else {} for twin in self.population}

    def select(self, rows: pd.DataFrame) -> Population:
        return self.population[rows["name"].tolist()]

    def analysis(self, name: str, twins: pd.DataFrame) -> pd.DataFrame:
        """The stored table of those of some twins that have it."""
        having = twins.loc[[name in self.stored[twin] for twin in twins["name"]]]
        return self.select(having).analysis(name, missing="skip") if len(having) else pd.DataFrame({"name": []})

    def analysis_of_all(self, name: str, twins: pd.DataFrame) -> pd.DataFrame | None:
        """None unless all of these twins have it, since those analysed by choice would be no fair sample."""
        if not all(name in self.stored[twin] for twin in twins["name"]):
            return None
        return found if len(found := self.analysis(name, twins)) else None

    def title_of(self, factor: str) -> str:
        return frames.title_of(factor, self.everyone)

    def level(self, factor: str, level: Any) -> str:
        return groups.level_in_words(factor, level, self.is_ours)

    def setting(self, factor: str, level: Any) -> str:
        return groups.setting_in_words(factor, level, self.is_ours)

    def twins_with(self, keys: Mapping[str, Any]) -> str:
        """Such as "LSTMs with 2 layers". What all the twins of the page share goes unsaid."""
        varied = frames.varying(self.everyone, keys)
        known = {name: keys[name] for name in varied if pd.notna(keys[name]) or not self.is_ours}
        noun = _NOUNS[known.pop("arch")] if "arch" in known and self.task else "twins"
        settings = " and ".join(self.setting(factor, level) for factor, level in known.items())
        return f"{noun} with {settings}" if settings else noun

    def factor_columns(self, frame: pd.DataFrame, factors: Iterable[str]) -> list[tables.Column]:
        """Those of the frame's factors in which the twins of the page differ."""
        headings = _HEADINGS if self.is_ours else {}
        return [
            tables.column(headings.get(name) or name.replace("_", " "), frame[name], partial(self.level, name))
            for name in frames.varying(self.everyone, factors)
            if name in frame
        ]

    def summary(
        self, name: str, twins: pd.DataFrame, by: list[str], cells_of: Callable[[pd.DataFrame], dict[str, Any]]
    ) -> tables.Table:
        """A row for each combination of `by`. `cells_of` takes a group of twins, and gives its cells by heading."""
        found = pd.DataFrame([keys | cells_of(group) for keys, group in frames.groups_of(twins, by)])
        factors = self.factor_columns(found, [each for each in by if each != "rule"])
        labels = [tables.labels(found)] if "rule" in by else []
        return tables.table(name, *factors, *labels, *tables.columns(found.drop(columns=by)))

    def how_to_analyse(self) -> str:
        folder = self.population.folder
        return f"python -m dyckinterp analyze {RunFolder(folder).quoted}" if folder else "pop = di.analyze(pop)"
