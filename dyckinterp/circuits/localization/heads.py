"""Names the heads behind FIRST-SYMBOL and behind counting, from interventions alone."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dyckinterp.circuits.bootstrap import mean_with_interval
from dyckinterp.circuits.head_scores import attention_tests, end_attention
from dyckinterp.circuits.lesions import Lesions
from dyckinterp.circuits.localization import result
from dyckinterp.circuits.localization.result import SMALLEST_GAP, TYPE_SCORE, Found, HeadSet, Localization
from dyckinterp.circuits.localization.units import localize_units
from dyckinterp.errors import BadValue
from dyckinterp.interventions.sites import all_heads
from dyckinterp.language import labels
from dyckinterp.language.answers import as_truths
from dyckinterp.language.datasets import Dataset, Strings
from dyckinterp.language.drawing import Data, as_dataset
from dyckinterp.language.labels import CONVERGED_ACCURACY, Answered
from dyckinterp.language.shipped_tasks.brackets import rules
from dyckinterp.language.shipped_tasks.brackets.labels import false_rates
from dyckinterp.language.shipped_tasks.brackets.strings import CLOSE, OPEN
from dyckinterp.language.splits import Splits
from dyckinterp.models import any_model
from dyckinterp.models.examination import HookedLSTM, HookedTransformer, Model
from dyckinterp.models.inference import predict
from dyckinterp.models.naming import name_of
from dyckinterp.twins.config import Head

MOST_SETS = 30  # of one size, to try exhaustively: every size for up to 6 heads
IDLE_CHANGE = 0.01  # the share of answers that ablating an idle head may change
SCORED = ("id", "ood")


def localize(model: Model, data: Data = None) -> Localization:
    """Find the heads where a twin's rules live. Hooks on the model take effect.

    - `.first_symbol` is the smallest set of heads whose uniform ablation removes more than half of the *gap*: the
      False rate on OOD strings that begin with `)`, less that on those that begin with `(`. It is empty when the gap
      is under 0.1.
    - `.counting` is the smallest set that keeps ID accuracy at 0.99 with all other heads mean-ablated, less any
      FIRST-SYMBOL head that does not count. Such a head does not count if the rest of the set keeps that accuracy
      without it: either with all other heads zeroed, or on the strings that begin with `(`, with all other heads at
      their mean over those. For an LSTM it lists counter units, as (layer, unit). It is empty if the twin does not
      count, as after training on another task.
    - `.table` has each head's roles and the evidence, with 95% bootstrap intervals over strings.

    The search tries every set of a size while there are at most 30, which covers twins of up to 6 heads. Past that it
    is greedy, may miss the smallest set, and says so. Ties go to the set that scores best.

    In an LSTM, a unit is a candidate if its cell correlates with the depth at |r| ≥ 0.8. `.counting` is the shortest
    run of candidates, strongest first, whose mean ablation takes ID accuracy more than halfway to chance. As many
    random other units are the control. A count that is spread over many cells is not found: try `interchange`.

    `data` is Splits, or strings of both kinds, ID and OOD. The gap is taken on `data.rule_test`, and all that is named
    `ood` on `data.ood_test`.
    """
    model = any_model.tied(model, data)
    any_model.require_analysis(model, "localization")
    tests = _tests(any_model.data_for(model, data))
    agreed = tests.pop("agreed", tests["id"])
    agreement = labels.agreement(Answered(agreed.tokens, agreed.verdicts, as_truths(predict(model, agreed))))
    if isinstance(model, HookedLSTM):
        return localize_units(model, {split: tests[split] for split in SCORED}, agreement)
    ablations = Ablations(model, tests)
    carriers = ablations.first_symbol()
    first_symbol = carriers.best
    counts = min(agreement, ablations.accuracy("id")) >= CONVERGED_ACCURACY
    counters = ablations.counting(first_symbol) if counts else Found([], exact=True)

    figures, table = _figures(ablations, carriers, counters), _table(ablations, first_symbol, counters)
    summary = [f"{name_of(model)}: ID accuracy {figures['id_intact']:.3f}, OOD accuracy {figures['ood_intact']:.3f}"]
    summary += result.on_first_symbol(carriers, figures)
    if counts:
        summary += result.on_counting(counters, first_symbol, figures)
    else:
        summary.append(f"Counting: {result.why_it_does_not_count(figures['id_intact'], agreement)}")
    summary += result.on_attention(table)
    others = [list(heads) for heads in counters.sets[1:]]
    return Localization(list(first_symbol), list(counters.best), table, figures, summary, others)


def _tests(data: Splits | Strings) -> dict[str, Dataset]:
    if isinstance(data, Splits):
        return {name.removesuffix("_test"): test for name, test in data.tests.items()}
    mixed = as_dataset(data)
    ood = rules.equal_count(mixed.tokens) & ~rules.nested(mixed.tokens)
    if set(mixed.labels[~ood].tolist()) != {False, True} or set(mixed.tokens[ood, 1].tolist()) != {OPEN, CLOSE}:
        raise BadValue(
            "localize needs ID strings of both labels, and OOD strings (equal counts, not nested) that begin "
            "with each bracket. Valid: Splits such as pop.data, or id_test + ood_test."
        )
    return {"id": mixed[~ood], "ood": Dataset.from_tokens(mixed.tokens[ood])}


class Ablations(Lesions):
    """Unless it says `mean`, an ablation here is uniform."""

    intact: HookedTransformer

    def __init__(self, model: HookedTransformer, tests: dict[str, Dataset]) -> None:
        super().__init__(model, tests)
        self.heads = all_heads(model)
        self.gap_split = "rule" if "rule" in tests else "ood"

    def without(self, heads: HeadSet) -> list[Head]:
        return [head for head in self.heads if head not in heads]

    def gap(self, heads: Iterable[Head] = ()) -> float:
        tokens = self.tests[self.gap_split].tokens
        after_open, after_close = false_rates(tokens, self.answers(self.gap_split, heads))
        return round(after_close - after_open, 12)

    def first_symbol(self) -> Found:
        if self.gap() < SMALLEST_GAP:
            return Found([], exact=True)

        def prepare(sets: list[HeadSet]) -> None:
            self.prepare(self.gap_split, [(heads, "uniform") for heads in sets])

        return smallest(
            self.heads, lambda heads: -abs(self.gap(heads)), np.nextafter(-self.gap() / 2, 0), True, prepare
        )

    def counting(self, first_symbol: HeadSet) -> Found:
        """The smallest sets that suffice, and then those that share no head with the best of them."""
        found = smallest(self.heads, self._kept_if_enough, CONVERGED_ACCURACY, grow=False)
        sets, unused = found.sets, self.without(found.best)
        if found.best and self._kept_if_enough(unused) >= CONVERGED_ACCURACY:
            sets = sets + smallest(unused, self._kept_if_enough, CONVERGED_ACCURACY, grow=False).sets
        sets = list(dict.fromkeys(self._counters_among(heads, first_symbol) for heads in sets))
        needed = [heads for heads in sets if not any(set(other) < set(heads) for other in sets)]
        return Found(sorted(needed, key=len), found.exact)

    def _kept_if_enough(self, heads: Iterable[Head]) -> float:
        """ID accuracy with every other head mean-ablated. A failure may be cut short, since no search ranks those."""
        return self.accuracy_if_above(CONVERGED_ACCURACY, "id", self.without(tuple(heads)), "mean")

    def _counters_among(self, heads: HeadSet, first_symbol: HeadSet) -> HeadSet:
        """Drops the FIRST-SYMBOL heads that a constant can replace, from a set that suffices.

        The mean of such a head holds a share of "the first bracket closes", which turns nested strings False. So
        mean ablation can fail although the head carries nothing of the count.
        """
        for suspect in first_symbol:
            rest = tuple(head for head in heads if head != suspect)
            if rest and rest != heads and self.kept(rest)[1] >= CONVERGED_ACCURACY:
                heads = rest
        return heads

    def kept(self, heads: HeadSet) -> tuple[str, float]:
        """The first ablation of all other heads that keeps ID accuracy, and that accuracy. Failing that, the mean."""
        others = self.without(heads)
        at_mean = self.accuracy("id", others, "mean")
        if at_mean >= CONVERGED_ACCURACY or not heads:
            return "mean", at_mean
        if (zeroed := self.accuracy("id", others, "zero")) >= CONVERGED_ACCURACY:
            return "zero", zeroed
        if self._opening and (opening := self._opening.accuracy("id", others, "mean")) >= CONVERGED_ACCURACY:
            return "opening mean", opening
        return "mean", at_mean

    @cached_property
    def _opening(self) -> Lesions | None:
        """On the ID strings that begin with `(`, where the first symbol can neither help nor mislead."""
        strings = self.tests["id"][self.tests["id"].tokens[:, 1] == OPEN]
        return Lesions(self.intact, {"id": strings}) if len(strings) else None


def smallest(
    heads: Sequence[Head],
    score: Callable[[HeadSet], float],
    enough: float,
    grow: bool,
    prepare: Callable[[list[HeadSet]], None] = lambda sets: None,
) -> Found:
    """The smallest sets that score `enough` or more.

    The greedy search starts from all heads or, with `grow`, adds the best head until the score is
    reached. It then drops the least useful head for as long as the score holds.
    `prepare` is told of sets that are about to be scored, since they are quicker to run together.
    """

    def prepared(sets: Iterable[HeadSet]) -> list[HeadSet]:
        prepare(listed := list(sets))
        return listed

    for size in range(len(heads) + 1):
        if size > 1 and math.comb(len(heads), size) > MOST_SETS:
            break
        if size == 2 and math.comb(len(heads), len(heads) // 2) <= MOST_SETS:
            # Together, all the sets cost about as much as those of one size do alone.
            prepare([chosen for n in range(size, len(heads) + 1) for chosen in itertools.combinations(heads, n)])
        if sets := [chosen for chosen in prepared(itertools.combinations(heads, size)) if score(chosen) >= enough]:
            return Found(sorted(sets, key=score, reverse=True), exact=True)
    else:
        return Found([], exact=True)

    chosen = () if grow else tuple(heads)
    while score(chosen) < enough:
        if len(chosen) == len(heads):
            return Found([], exact=False)
        chosen = max(prepared(tuple(sorted((*chosen, head))) for head in heads if head not in chosen), key=score)
    while score(fewer := max(prepared(itertools.combinations(chosen, len(chosen) - 1)), key=score)) >= enough:
        chosen = fewer
    return Found([chosen], exact=len(chosen) == size)


def _figures(ablations: Ablations, carriers: Found, counters: Found) -> dict[str, Any]:
    first_symbol = carriers.best
    counting_ablation, id_acc_counting = ablations.kept(counters.best)
    return {
        "id_intact": ablations.accuracy("id"),
        "ood_intact": ablations.accuracy("ood"),
        "gap": ablations.gap(),
        "gap_after": ablations.gap(first_symbol),
        "id_acc_after": ablations.accuracy("id", first_symbol),
        "ood_acc_after": ablations.accuracy("ood", first_symbol),
        "id_acc_zeroed": ablations.accuracy("id", first_symbol, "zero"),
        "id_acc_counting": id_acc_counting,
        "id_acc_all_uniform": ablations.accuracy("id", ablations.heads),
        "ood_acc_all_uniform": ablations.accuracy("ood", ablations.heads),
        "exact": carriers.exact and counters.exact,
        "counting_ablation": counting_ablation,
    }


def _table(ablations: Ablations, first_symbol: HeadSet, counters: Found) -> pd.DataFrame:
    counting, intact = counters.best, ablations.answers(ablations.gap_split)
    ood = ablations.tests["ood"].tokens
    looks = attention_tests(end_attention(ablations.intact, ood), ood)
    closes = ablations.tests[ablations.gap_split].tokens[:, 1] == CLOSE
    for split in SCORED:
        ablations.prepare(split, [([head], method) for head in ablations.heads for method in ("uniform", "mean")])
    ablations.prepare("id", [(ablations.without((head,)), "mean") for head in ablations.heads])

    heads = ablations.heads
    turned_true = np.array([ablations.answers(ablations.gap_split, [head]) for head in heads], np.int8) - intact
    right_alone = np.array([ablations.right("id", ablations.without((head,)), "mean") for head in heads])
    evidence = mean_with_interval("gap_removed", turned_true[:, closes], less=turned_true[:, ~closes])
    evidence |= mean_with_interval("id_acc_alone", right_alone)
    changed = np.zeros(len(heads))  # the largest share of answers that any ablation of each head changes
    for method, split in itertools.product(("uniform", "mean"), SCORED):
        change = np.array([ablations.right(split, [head], method) for head in heads], np.int8) - ablations.right(split)
        evidence |= mean_with_interval(f"{split}_change_{method}", change)
        changed = np.maximum(changed, abs(change).mean(1))

    rows = []
    for index, head in enumerate(heads):
        row: dict[str, Any] = {"layer": head[0], "head": head[1], "roles": ""}
        row |= {"first_symbol": head in first_symbol, "counting": head in counting}
        row |= {column: values[index] for column, values in evidence.items()}
        row |= {name: float(looks[name][index]) for name in ("violation", "sign_matching", "first_close")}
        causal = {
            "first-symbol": head in first_symbol,
            "counting": head in counting,
            "backup counting": head not in counting and any(head in other for other in counters.sets),
        }
        roles = causal | {
            "violation": row["violation"] >= TYPE_SCORE,
            "sign-matching": row["sign_matching"] >= TYPE_SCORE,
            "idle": not any(causal.values()) and changed[index] <= IDLE_CHANGE,
        }
        rows.append(row | {"roles": ", ".join(role for role, has in roles.items() if has) or "other"})
    return pd.DataFrame(rows)
