"""How a twin tells the two sides of some pairs apart, which is what patching sets out to explain."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from scipy.special import softmax

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.interventions import measures
from dyckinterp.language.answers import Truths
from dyckinterp.language.drawing import Data
from dyckinterp.language.edited_pairs import rule_pairs
from dyckinterp.language.labels import differ_on
from dyckinterp.language.pairs import Pairs, turned
from dyckinterp.models import any_model
from dyckinterp.models.examination import Model
from dyckinterp.models.inference import Logits, Margins, answers, finite, logits_of

Metric = Callable[[Float[torch.Tensor, "string answer"]], Any]
SMALLEST_DIFFERENCE = 0.01  # in logits; a share of less than this is noise
FEWEST_TOLD_APART = 0.05
SMALLEST_CHANGE = 0.001  # in the probability that moves between answers, within a typical pair
FEW_TOLD_APART = 0.25  # below this share, a result is about a minority of the pairs
MOST_CANCELLED = 0.5  # of the difference within pairs that a rule shows to be written one way


def pairs_for(model: Model, pairs: Pairs | str, data: Data) -> Pairs:
    task = any_model.task_of(model)
    if isinstance(pairs, Pairs):
        task.require_same(pairs.clean.task, "these pairs are")
        return pairs
    valid = [*task.parts.pairs, *task.rules]
    if not isinstance(pairs, str) or pairs not in valid:
        raise BadValue(
            f"the task {task.name!r} has no {pairs!r:.60} pairs.{checks.suggest(pairs, valid)} "
            f"Give Pairs, or one of these names: {checks.listing(valid)}."
        )
    if pairs in task.parts.pairs:
        return task.parts.pairs[pairs](any_model.data_for(model, data))
    return rule_pairs(task, pairs, any_model.data_for(model, data))


def one_way(model: Model, pairs: Pairs, stacklevel: int = 4) -> Pairs:
    """Turns round, with a warning, the pairs whose difference would cancel that of the others in a mean.

    A rule that separates every pair says which way each is written. Without one, the twin's own logits do.
    Pairs whose answers are words have no direction, since their two answers change sides with their strings.
    """
    if not pairs.clean.task.alphabet.is_true_or_false:
        return pairs
    names = pairs.clean.task.rules if pairs.clean.task.has_code else ()
    sides = [(pairs.clean.answers_of(rule), pairs.corrupt.answers_of(rule)) for rule in names]
    # Under each rule, these are the pairs whose clean string has the rarer answer. In a tie, that is False.
    by_rule = [clean != (clean.mean() >= 0.5) for clean, corrupt in sides if differ_on(clean, corrupt).all()]
    backward = min(by_rule, key=np.sum, default=np.zeros(len(pairs), bool))

    contrast = Contrast.of(model, turned(pairs, backward))
    differences = contrast.margins(contrast.clean) - contrast.margins(contrast.corrupt)
    telling = differences[contrast.differs]
    cancelled = abs(telling).sum() - abs(telling.sum())
    if (
        contrast.told_apart >= FEWEST_TOLD_APART
        and cancelled > (MOST_CANCELLED if by_rule else 1e-9) * abs(telling).sum()
    ):
        most_favour_clean = np.mean(telling > 0) >= 0.5
        backward = backward ^ (differences < 0 if most_favour_clean else differences > 0)
    if backward.any():
        warnings.warn(
            f"{backward.sum():,} of these {len(pairs):,} pairs run the other way from the rest, and would cancel them "
            "in a mean. So their clean and corrupt strings have changed sides.",
            stacklevel=stacklevel,
        )
    return turned(pairs, backward)


def halves(pairs: Pairs, seed: int, most_first: int, most_second: int) -> tuple[Pairs, Pairs]:
    """Pairs to choose on, and pairs to report on. No clean string is in both."""
    _, groups = np.unique(pairs.clean.tokens, axis=0, return_inverse=True)
    if groups.max() < 3:
        raise BadValue("this needs pairs with 4 or more different clean strings, since it holds half of them out.")
    random = np.random.RandomState(checks.seed(seed))
    rank = random.permutation(groups.max() + 1)[groups.ravel()]
    order, cut = random.permutation(len(pairs)), min(most_first, (groups.max() + 1) // 2)
    return pairs[order[rank[order] < cut][:most_first]], pairs[order[rank[order] >= cut][:most_second]]


@dataclass(frozen=True)
class Contrast:
    """The intact twin's logits on both sides of some pairs, and how any other logits on those pairs are measured."""

    pairs: Pairs
    clean: Logits
    corrupt: Logits

    @classmethod
    def of(cls, model: Model, pairs: Pairs) -> "Contrast":
        return cls(pairs, *(finite(logits_of(model, side.tokens)) for side in (pairs.clean, pairs.corrupt)))

    def margins(self, logits: Logits) -> Margins:
        """The logit of the clean string's answer less that of the corrupt string's, or True less False."""
        return measures.difference(logits, *self.pairs.answers)

    def mean(self, logits: Logits, metric: Metric | None = None) -> float:
        """Of the `margins`, or else of a user's metric."""
        if metric is None:
            return float(np.mean(self.margins(logits)))
        if not callable(metric):
            raise BadValue(f"the metric must be a function of the logits, not {type(metric).__name__}.")
        values = torch.as_tensor(metric(torch.from_numpy(logits).float()), device="cpu").detach().double()
        if values.shape != (len(logits),) or not values.isfinite().all():
            raise BadValue(
                f"the metric must turn logits of shape {list(logits.shape)} into a finite number for each string, "
                f"and it gave shape {list(values.shape)}. An example is `lambda logits: logits.softmax(-1)[:, 1]`."
            )
        return float(values.mean())

    @property
    def differs(self) -> Truths:
        """It goes by the best of all answers, and not only by the two that a pair carries."""
        return answers(self.clean) != answers(self.corrupt)

    @property
    def told_apart(self) -> float:
        """The share of pairs whose two strings get different answers."""
        return float(self.differs.mean())

    @property
    def difference(self) -> float:
        return self.mean(self.clean) - self.mean(self.corrupt)

    @property
    def is_noise(self) -> bool:
        return abs(self.difference) < SMALLEST_DIFFERENCE

    @property
    def is_slight(self) -> bool:
        """Whether there is nothing to explain. A sure twin's logits may differ a good deal with no effect on it."""
        change = np.median(abs(softmax(self.clean, 1) - softmax(self.corrupt, 1)).sum(1) / 2)
        return self.is_noise or bool(self.told_apart < FEWEST_TOLD_APART and change < SMALLEST_CHANGE)

    def warn(self, consequence: str, stacklevel: int = 3) -> str:
        """Say that there is nothing to explain. Returns that sentence."""
        message = (
            f"the model hardly tells these pairs apart: {self.told_apart:.0%} get different answers, and the logits "
            f"differ by {self.difference:.2g}. There is nothing to explain, so {consequence}."
        )
        warnings.warn(message, stacklevel=stacklevel)
        return message

    def warn_if_few(self, stacklevel: int = 3) -> None:
        if self.told_apart < FEW_TOLD_APART:
            warnings.warn(
                f"the model tells few of these pairs apart: {self.told_apart:.0%} get different answers. So the result "
                "may miss the parts that decide its answer. Try the pairs of the rule that it follows. For the count "
                "in a bracket twin that follows NESTED, those are count_pairs(data.id_test).",
                stacklevel=stacklevel,
            )
