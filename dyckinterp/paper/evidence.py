"""The twins of a run that can speak to the published claims: those trained by the paper's recipe."""

import itertools
from collections.abc import Sequence

import pandas as pd

from dyckinterp.errors import BadValue
from dyckinterp.language.drawing import make_data
from dyckinterp.paper.head_types import head_types
from dyckinterp.population.population import Population
from dyckinterp.stats.dynamics import convergence
from dyckinterp.stats.frames import Twins, converged, has_history, is_fork, is_from_elsewhere, parts_of, table_of
from dyckinterp.twins.config import BEYOND_THE_PAPER, FACTORS, STUDY_EXAMPLES

DEPTHS, HEADS, DECAYS = (1, 2, 3), (2, 4), (0, 0.001, 0.01)
LSTM_DEPTHS, HIDDEN = (2, 3), (128, 256)
GRID = ["n_layers", "n_heads", "weight_decay"]  # what tells the paper's families apart
FEWEST_IN_FAMILY, FEWEST_LSTMS = 4, 5
LSTM_CONVERGED = 0.85  # the share of evaluations with ID accuracy above 0.99
_NEEDS = {
    "rule": "rule labels",
    "head_type": "`python -m dyckinterp analyze`",
    "hierarchical": "`python -m dyckinterp analyze`",
}


class Untested(Exception):
    """A run lacks what a claim needs."""


class Evidence:
    def __init__(self, twins: Twins) -> None:
        if is_from_elsewhere(table_of(twins)):
            raise BadValue(
                "the published claims are about twins of the paper's recipe. Use stats.compare or rule_shares."
            )
        table = table_of(twins, "ood_acc", *GRID)
        if "replication" not in parts_of(table).analyses:
            raise BadValue("the published claims are about the bracket task alone. Use stats.compare or rule_shares.")
        self.other_data = False
        self.left_out: set[int] = set()  # the unconverged twins that `grid` has passed over
        if isinstance(twins, Population):
            # The authors' own twins come without a training set.
            self.other_data = bool(len(twins.data.train)) and twins.data.sha256 != make_data().sha256
            if has_history(twins):
                table = table.merge(convergence(twins).drop(columns="note"))
            scores = twins.analysis("head_scores", missing="skip")
            if len(scores):
                table = table.merge(head_types(twins), how="left")
                table["hierarchical"] = table["name"].map(
                    scores[scores["split"] == "id"].groupby("name")["hierarchical"].max()
                )
        keep = table["ood_acc"].notna() & ~is_fork(table) & (not self.other_data)
        if "start_sha256" in table:
            keep &= table["start_sha256"].isna()
        keep &= table.get("examples", STUDY_EXAMPLES) == STUDY_EXAMPLES
        archs = table.get("arch", pd.Series("transformer", table.index))
        for each in (FACTORS[name] for name in BEYOND_THE_PAPER if name in table):
            keep &= (table[each.name] == each.in_table(each.default)) | ~archs.map(each.applies_to)
        lstm = archs == "lstm"
        on_grid = table["n_layers"].isin(DEPTHS) & table["n_heads"].isin(HEADS) & table["weight_decay"].isin(DECAYS)
        self.transformers = table[keep & on_grid]
        lstm &= table["n_layers"].isin(LSTM_DEPTHS) & table["weight_decay"].isin(DECAYS)
        lstm &= table["hidden"].isin(HIDDEN) if "hidden" in table else True
        self._lstms = table[keep & lstm]

    def covers(self, depths: Sequence[int], decays: Sequence[float], twins: pd.DataFrame | None = None) -> bool:
        twins = self.transformers[converged(self.transformers)] if twins is None else twins
        sizes = twins.groupby(GRID).size().to_dict()
        return all(sizes.get(family, 0) >= FEWEST_IN_FAMILY for family in itertools.product(depths, HEADS, decays))

    def grid(
        self,
        depths: Sequence[int] = DEPTHS,
        decays: Sequence[float] = DECAYS,
        needs: str = "ood_acc",
        converged_only: bool = True,
    ) -> pd.DataFrame:
        """The twins of these cells, with a `weight` that makes each family count alike, as in the paper."""
        twins = self.transformers
        twins = twins[twins["n_layers"].isin(depths) & twins["weight_decay"].isin(decays)]
        if converged_only:
            self.left_out.update(twins.index[~converged(twins)])
            twins = twins[converged(twins)]
        if self.other_data:
            raise Untested("needs the default data")
        if not self.covers(depths, decays, twins):
            at = "/".join(map(str, depths))
            raise Untested(
                f"needs {FEWEST_IN_FAMILY} full-length twins in each of the paper's families with {at} layers"
            )
        if needs not in twins or (needs in _NEEDS and twins[needs].isna().any()):
            raise Untested(f"needs {_NEEDS.get(needs, 'the training history')}")
        return twins.assign(weight=1 / twins.groupby(GRID)["ood_acc"].transform("size"))

    def lstms(self) -> pd.DataFrame:
        steady = self._lstms[self._lstms.get("id_share", pd.Series(0, self._lstms.index)) >= LSTM_CONVERGED]
        if len(steady) < FEWEST_LSTMS:
            raise Untested(f"needs {FEWEST_LSTMS} converged LSTMs, and has {len(steady)}")
        self.left_out.update(self._lstms.index.difference(steady.index))
        return steady
