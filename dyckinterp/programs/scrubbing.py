"""Tests the claim that a part of a twin carries nothing but some variables."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.special import log_softmax

from dyckinterp import checks
from dyckinterp.circuits.bootstrap import mean_with_interval
from dyckinterp.errors import BadValue
from dyckinterp.interventions.sites import Point, Replacement, gather, logits_under, points_in
from dyckinterp.language import variables
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import Data, named_tests
from dyckinterp.language.tokens import Tokens
from dyckinterp.language.variables import Variable, Variables
from dyckinterp.models import any_model
from dyckinterp.models.examination import Model
from dyckinterp.models.inference import Logits, answers
from dyckinterp.models.naming import name_of
from dyckinterp.models.padding import has_two_position_axes

METHODS = ("mean", "resample")
MOST_UNMATCHED = 0.05  # above this share of the places, there is a warning
LEAST_LOSS = 1e-3  # if the control loses less than this, in nats, there is nothing to recover
MOST_PLACES = 1_000_000  # whose activations are kept

Claims = Mapping[Point, Sequence[Variable]]


@dataclass(frozen=True, eq=False)
class Scrub:
    """How a twin answers when a part of it is left nothing but some variables.

    `agreement`, `control`, `loss_recovered` and `unmatched` are those of all the strings together.

    Attributes:
        claims: The names of the variables, by hook point or node.
        table: A row for each set of `data`, and a last one for `all`. It has the number of `strings`, the `agreement`
            with its 95% interval, the `control`, `loss_recovered`, and how many of the `places` were `unmatched`.
            `agreement` is the share of strings that are answered as by the intact twin, and `control` the same with
            the variables shuffled among the places that values come from. `loss_recovered` is the share of the
            control's KL divergence from the intact twin, over all answers, that the variables remove, or NaN if it has
            none. A place is unmatched if no other string has its values. It is scrubbed as if there were no variables,
            which counts against the claim.
    """

    name: str
    claims: dict[str, list[str]]
    table: pd.DataFrame

    @property
    def agreement(self) -> float:
        return float(self.table["agreement"].iloc[-1])

    @property
    def control(self) -> float:
        return float(self.table["control"].iloc[-1])

    @property
    def loss_recovered(self) -> float:
        return float(self.table["loss_recovered"].iloc[-1])

    @property
    def unmatched(self) -> int:
        return int(self.table["unmatched"].iloc[-1])

    def __repr__(self) -> str:
        left = " and ".join(f"only {', '.join(names) or 'noise'} in {point}" for point, names in self.claims.items())
        return f"{self.name}, with {left}:\n{self.table.round(3).to_string(index=False)}"

    def to_frame(self) -> pd.DataFrame:
        """The rows that `pop.map(scrub)` stacks, which are `table`."""
        return self.table


class Scrubber:
    """Scrubs fixed strings under one claim after another, with the activations of some `others`."""

    def __init__(self, model: Model, tokens: Tokens, others: Tokens, method: str = "mean", seed: int = 0) -> None:
        self.model, self.tokens, self.others, self.method, self.seed = model, tokens, others, method, seed
        self._activations: dict[Point, np.ndarray] = {}

    def run(self, claims: Claims, shuffled: bool = False) -> tuple[Logits, Int[np.ndarray, " string"]]:
        """Each string's logits, and how many of its places are unmatched."""
        random = np.random.RandomState(self.seed)
        made = [self._replacement(point, wanted, shuffled, random) for point, wanted in claims.items()]
        logits = logits_under(self.model, self.tokens, [replacement.hook_for for replacement, _ in made])
        return logits, np.sum([unmatched.sum(1) for _, unmatched in made], axis=0)

    def _replacement(
        self, point: Point, wanted: Sequence[Variable], shuffled: bool, random: np.random.RandomState
    ) -> tuple[Replacement, Bool[np.ndarray, "string pos"]]:
        here, there = point.places(self.tokens), point.places(self.others)
        if point not in self._activations:
            self._activations[point] = gather(self.model, self.others, point.hook, few_enough(there), point.part)
        values, both = self._activations[point], np.vstack([self.others, self.tokens])
        groups = variables.combinations(variables.table_of(wanted, both, np.vstack([there, here])))
        theirs, ours = groups[: len(values)], groups[len(values) :]
        theirs = random.permutation(theirs) if shuffled else theirs
        sizes = np.bincount(theirs)  # the others' combinations are numbered first
        is_matched = ours < len(sizes)
        if self.method == "mean":
            values, picks = means_by(theirs, values), np.minimum(ours, len(sizes))
        else:
            picks, matched = random.randint(len(values), size=len(ours)), ours[is_matched]
            starts = np.cumsum(sizes) - sizes
            picks[is_matched] = np.argsort(theirs, kind="stable")[starts[matched] + random.randint(sizes[matched])]
        rows, unmatched = np.full(here.shape, -1), np.zeros(here.shape, bool)
        rows[here], unmatched[here] = picks, ~is_matched
        return Replacement(point, values, rows), unmatched


def means_by(groups: Int[np.ndarray, " place"], values: Float[np.ndarray, "place feature"]) -> np.ndarray:
    """A row for each group, numbered from 0 without a gap, and a last row for all the places together."""
    return np.vstack([pd.DataFrame(values, copy=False).groupby(groups).mean().to_numpy(), values.mean(0)])


def few_enough(places: Bool[np.ndarray, "string pos"]) -> Bool[np.ndarray, "string pos"]:
    if places.sum() > MOST_PLACES:
        raise BadValue(f"these strings have {places.sum():,} places; the limit is {MOST_PLACES:,}. Give fewer.")
    return places


def halves(tokens: Tokens, seed: int) -> Bool[np.ndarray, " string"]:
    """Which strings lie in the first of two random halves. Copies of one string stay together."""
    distinct, which = np.unique(tokens, axis=0, return_inverse=True)
    if len(distinct) < 2:
        raise BadValue("one string is too few, since its activations are compared with other strings'. Give more.")
    return (np.random.RandomState(seed).permutation(len(distinct)) % 2 == 0)[which.ravel()]


def scrub(
    model: Model,
    claims: Mapping[str, Variables],
    data: Data = None,
    *,
    method: str = "mean",
    means_from: Data = None,
    seed: int = 0,
) -> Scrub:
    """Test the claim that some hook points or nodes carry nothing but some variables.

    Each activation gives way to its mean over the places, in other strings, where the variables have the same values.
    If the claim holds, the answers stay. Hooks on the model take effect.

    With several claims, all values come from the intact twin. In the last layer, what reaches the answer only through
    END is averaged over END alone.

    Args:
        claims: The variables, by hook point or by node, as in `{"L0MLP": ["token", "position", "depth"]}`.
        method: `"mean"`, or `"resample"`, which takes one of those places at random (Chan et al. 2022).
        means_from: The other strings, less any that are in `data`. By default each half of `data` serves the other.
        seed: The seed of the halves, of the resampling and of the control.
    """
    model = any_model.tied(model, data, means_from)
    task = any_model.task_of(any_model.checked(model))
    checks.one_of("the method", method, METHODS)
    if not isinstance(claims, Mapping) or not claims:
        raise BadValue("claims must be a dict of variables by hook point or node, such as {'L0MLP': ['token']}.")
    named = {where: variables.chosen(task, given) for where, given in claims.items()}
    tests = named_tests(any_model.data_for(model, data))
    others = None if means_from is None else _other_strings(model, means_from, tests)
    result = scrub_sets(model, named, tests, others, method, checks.seed(seed))
    if (share := result.unmatched / result.table["places"].iloc[-1]) > MOST_UNMATCHED:
        warnings.warn(
            f"{share:.0%} of the places have values that no other string has, which counts against the claim. "
            "Give more strings as means_from, or fewer variables.",
            stacklevel=2,
        )
    return result


def scrub_sets(
    model: Model,
    claims: Mapping[str, list[Variable]],
    tests: Mapping[str, Dataset],
    others: Tokens | None,
    method: str,
    seed: int,
) -> Scrub:
    by_point: dict[Point, list[Variable]] = {}
    for where, wanted in claims.items():
        for point in points_in(model, where):
            _require_scrubbable(point, list(by_point))
            by_point[point] = wanted
    tokens = np.vstack([test.tokens for test in tests.values()])
    if others is None:
        first = halves(tokens, seed)
        turns = [(first, tokens[~first]), (~first, tokens[first])]
    else:
        turns = [(np.ones(len(tokens), bool), others)]

    intact = logits_under(model, tokens)
    scrubbed, control, unmatched = np.empty_like(intact), np.empty_like(intact), np.empty(len(tokens), int)
    for rows, donors in turns:
        scrubber = Scrubber(model, tokens[rows], donors, method, seed)
        scrubbed[rows], unmatched[rows] = scrubber.run(by_point)
        control[rows], _ = scrubber.run(by_point, shuffled=True)
    found = pd.DataFrame(
        {
            "agrees": answers(scrubbed) == answers(intact),
            "control_agrees": answers(control) == answers(intact),
            "loss": _divergence(intact, scrubbed),
            "control_loss": _divergence(intact, control),
            "places": sum(point.places(tokens).sum(1) for point in by_point),
            "unmatched": unmatched,
        }
    )
    sets = found.groupby(np.repeat(list(tests), [len(test) for test in tests.values()]), sort=False)
    table = pd.DataFrame([_row(*each) for each in [*(sets if len(tests) > 1 else []), ("all", found)]])
    return Scrub(name_of(model), {where: [each.name for each in wanted] for where, wanted in claims.items()}, table)


def _require_scrubbable(point: Point, earlier: list[Point]) -> None:
    if has_two_position_axes(point.hook):
        raise BadValue(f"{point.hook} is about two positions at once. Scrub the head's q and k instead.")
    if any(
        other.hook == point.hook and (other.part == point.part or () in (other.part, point.part)) for other in earlier
    ):
        raise BadValue(f"two claims are about the same part of {point.hook}. Keep one.")


def _other_strings(model: Model, given: Data, tests: Mapping[str, Dataset]) -> Tokens:
    sets = named_tests(any_model.data_for(model, given)).values()
    others = np.vstack([each.tokens[~np.any([each.isin(test) for test in tests.values()], axis=0)] for each in sets])
    if not len(others):
        raise BadValue("all the strings of means_from are in data too. Give others, or leave means_from out.")
    return others


def _row(name: object, found: pd.DataFrame) -> dict[str, object]:
    lost = found["control_loss"].mean()
    return {
        "data": name,
        "strings": len(found),
        **mean_with_interval("agreement", found["agrees"].to_numpy()),
        "control": found["control_agrees"].mean(),
        "loss_recovered": 1 - found["loss"].mean() / lost if lost > LEAST_LOSS else np.nan,
        "places": int(found["places"].sum()),
        "unmatched": int(found["unmatched"].sum()),
    }


def _divergence(intact: Logits, other: Logits) -> Float[np.ndarray, " string"]:
    """The Kullback-Leibler divergence, over the task's answers."""
    ours, theirs = log_softmax(intact, 1), log_softmax(other, 1)
    return (np.exp(ours) * (ours - theirs)).sum(1)
