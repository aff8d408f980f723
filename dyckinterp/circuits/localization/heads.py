"""Names the heads behind FIRST-SYMBOL and behind counting, from interventions alone."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from dyckinterp.circuits.head_scores import attention_tests, end_attention
from dyckinterp.circuits.lesions import Lesions
from dyckinterp.circuits.localization.bootstrap import mean_with_interval
from dyckinterp.circuits.localization.result import TYPE_SCORE, Localization, spell_heads
from dyckinterp.circuits.localization.search import Found, HeadSet, smallest
from dyckinterp.circuits.localization.units import localize_units
from dyckinterp.circuits.sites import Head, all_heads
from dyckinterp.language import rules
from dyckinterp.language.datasets import Data, Dataset, Splits, as_dataset, make_data
from dyckinterp.language.rules import CONVERGED_ACCURACY
from dyckinterp.language.tokens import CLOSE, OPEN
from dyckinterp.models import any_model
from dyckinterp.models.any_model import Model
from dyckinterp.models.lstm import HookedLSTM

SMALLEST_GAP = 0.1
IDLE_CHANGE = 0.01  # the share of answers that ablating an idle head may change
_SCORED = ("id", "ood")


def localize(model: Model, data: Data = None) -> Localization:
    """Find where a twin's rules live. The result prints as a summary.

    - `.first_symbol`: the smallest set of heads whose uniform ablation removes more than half of the
      *gap*, the False rate on OOD strings that begin with `)` less that on those that begin with `(`.
      Empty when the gap is under 0.1.
    - `.counting`: the smallest set that keeps ID accuracy at 0.99 with all other heads mean-ablated.
    - `.table`: each head's roles and the evidence, with 95% bootstrap intervals over strings.

    For an LSTM, `.counting` lists counter units as (layer, unit). `data` is Splits, or strings of both
    kinds, ID and OOD. The gap is taken on `data.rule_test`, and all that is named `ood` on
    `data.ood_test`. Hooks on the model play no part.
    """
    tests = _tests(data)
    if isinstance(any_model.checked(model), HookedLSTM):
        return localize_units(any_model.clone(model), {split: tests[split] for split in _SCORED})
    trials = _Trials(model, tests)  # type: ignore[arg-type]
    carriers, counters = trials.first_symbol(), trials.counting(trials.heads)
    first_symbol, counting = (found.sets[0] if found.sets else () for found in (carriers, counters))
    others = counters.sets[1:]
    if counting and trials.kept(trials.without(counting)) >= CONVERGED_ACCURACY:
        others += [found for found in trials.counting(trials.without(counting)).sets if found not in others]

    figures = {
        "id_intact": trials.accuracy("id"),
        "ood_intact": trials.accuracy("ood"),
        "gap": trials.gap(),
        "gap_after": trials.gap(first_symbol),
        "id_acc_after": trials.accuracy("id", first_symbol),
        "ood_acc_after": trials.accuracy("ood", first_symbol),
        "id_acc_zeroed": trials.accuracy("id", first_symbol, "zero"),
        "id_acc_counting": trials.kept(counting),
        "id_acc_all_uniform": trials.accuracy("id", trials.heads),
        "ood_acc_all_uniform": trials.accuracy("ood", trials.heads),
        "exact": carriers.exact and counters.exact,
    }
    table = trials.table(first_symbol, counting, others)
    summary = [
        f"{trials.intact.cfg.model_name}: ID accuracy {figures['id_intact']:.3f}, "
        f"OOD accuracy {figures['ood_intact']:.3f}",
        *_on_first_symbol(carriers, figures),
        *_on_counting(counters, others, figures),
    ]
    if both := sorted(set(first_symbol) & set(counting)):
        summary.append(_on_both_jobs(both, figures["id_acc_zeroed"], trials.counts_without(first_symbol)))
    for role in ("violation", "sign-matching", "idle"):
        if heads := [head for head, roles in zip(trials.heads, table["roles"], strict=True) if role in roles]:
            summary.append(f"{role.capitalize()}: {spell_heads(heads)}")
    return Localization(list(first_symbol), list(counting), table, figures, summary, list(map(list, others)))


def _tests(data: Data) -> dict[str, Dataset]:
    if data is None or isinstance(data, Splits):
        splits = data or make_data()
        return {name.removesuffix("_test"): test for name, test in splits.tests.items()}
    mixed = as_dataset(data)
    ood = rules.equal_count(mixed.tokens) & ~rules.nested(mixed.tokens)
    if set(mixed.labels[~ood].tolist()) != {False, True} or set(mixed.tokens[ood, 1].tolist()) != {OPEN, CLOSE}:
        raise ValueError(
            "localize needs ID strings of both labels, and OOD strings (equal counts, not nested) that begin "
            "with each bracket. Valid: Splits such as pop.data, or id_test + ood_test."
        )
    return {"id": mixed[~ood], "ood": Dataset.from_tokens(mixed.tokens[ood])}


class _Trials(Lesions):
    """The ablations that `localize` tries. Unless it says `mean`, an ablation here is uniform."""

    @property
    def heads(self) -> list[Head]:
        return all_heads(self.intact)

    @property
    def gap_split(self) -> str:
        return "rule" if "rule" in self.tests else "ood"

    def without(self, heads: HeadSet) -> list[Head]:
        return [head for head in self.heads if head not in heads]

    def gap(self, heads: Iterable[Head] = ()) -> float:
        tokens = self.tests[self.gap_split].tokens
        after_open, after_close = rules.false_rates(tokens, self.answers(self.gap_split, heads))
        return round(after_close - after_open, 12)

    def kept(self, heads: Iterable[Head]) -> float:
        """ID accuracy with every other head mean-ablated."""
        return self.accuracy("id", self.without(tuple(heads)), "mean")

    def counts_without(self, heads: HeadSet) -> bool:
        return self.accuracy("id", heads, "zero") >= CONVERGED_ACCURACY

    def first_symbol(self) -> Found:
        if self.gap() < SMALLEST_GAP:
            return Found([], exact=True)
        return smallest(self.heads, lambda heads: -abs(self.gap(heads)), np.nextafter(-self.gap() / 2, 0), grow=True)

    def counting(self, among: list[Head]) -> Found:
        if self.accuracy("id") < CONVERGED_ACCURACY:
            return Found([], exact=True)
        return smallest(among, self.kept, CONVERGED_ACCURACY, grow=False)

    def table(self, first_symbol: HeadSet, counting: HeadSet, others: list[HeadSet]) -> pd.DataFrame:
        ood = self.tests["ood"].tokens
        looks = attention_tests(end_attention(self.intact, ood), ood)
        closes = self.tests[self.gap_split].tokens[:, 1] == CLOSE
        # A FIRST-SYMBOL head's mean holds a share of "the first bracket closes", which no nested string has.
        misleading = set(first_symbol) & set(counting) if self.counts_without(first_symbol) else set()
        rows = []
        for index, head in enumerate(self.heads):
            row: dict[str, Any] = {"layer": head[0], "head": head[1], "roles": ""}
            row |= {"first_symbol": head in first_symbol, "counting": head in counting}
            turned_true = self.answers(self.gap_split, [head]).astype(int) - self.answers(self.gap_split)
            row |= mean_with_interval("gap_removed", turned_true[closes], less=turned_true[~closes])
            row |= mean_with_interval("id_acc_alone", self.right("id", self.without((head,)), "mean"))
            changed = 0.0
            for method in ("uniform", "mean"):
                for split in _SCORED:
                    change = self.right(split, [head], method).astype(int) - self.right(split)
                    row |= mean_with_interval(f"{split}_change_{method}", change)
                    changed = max(changed, abs(change).mean())
            row |= {name: float(looks[name][index]) for name in ("violation", "sign_matching", "first_close")}
            causal = {
                "first-symbol": head in first_symbol,
                "counting": head in counting and head not in misleading,
                "misleading mean": head in misleading,
                "backup counting": head not in counting and any(head in other for other in others),
            }
            roles = causal | {
                "violation": row["violation"] >= TYPE_SCORE,
                "sign-matching": row["sign_matching"] >= TYPE_SCORE,
                "idle": not any(causal.values()) and changed <= IDLE_CHANGE,
            }
            rows.append(row | {"roles": ", ".join(role for role, has in roles.items() if has) or "other"})
        return pd.DataFrame(rows)


def _greedy(found: Found) -> str:
    return "" if found.exact else " (greedy search)"


def _on_first_symbol(found: Found, figures: dict[str, Any]) -> list[str]:
    gap = figures["gap"]
    if gap < SMALLEST_GAP:
        return [f"FIRST-SYMBOL: none. The gap in False rate between `)` and `(` strings is {gap:.2f}."]
    if not found.sets:
        return [f"FIRST-SYMBOL: the gap is {gap:.2f}, but making heads uniform does not halve it{_greedy(found)}."]
    lines = [
        f"FIRST-SYMBOL: {spell_heads(found.sets[0])}{_greedy(found)}. Made uniform, the gap goes from {gap:.2f} to "
        f"{figures['gap_after']:.2f}, at ID accuracy {figures['id_acc_after']:.3f} "
        f"and OOD {figures['ood_acc_after']:.3f}."
    ]
    if figures["id_acc_after"] < CONVERGED_ACCURACY <= figures["id_intact"]:
        lines.append("  That costs ID accuracy too, so it is no clean removal of the heuristic.")
    if found.sets[1:]:
        lines.append(f"  These also halve the gap: {'; '.join(map(spell_heads, found.sets[1:]))}.")
    return lines


def _on_counting(found: Found, others: list[HeadSet], figures: dict[str, Any]) -> list[str]:
    if not found.sets:
        return [f"Counting: none, since ID accuracy is below {CONVERGED_ACCURACY} to begin with."]
    lines = [
        f"Counting: {spell_heads(found.sets[0])}{_greedy(found)}. With every other head mean-ablated, "
        f"ID accuracy is {figures['id_acc_counting']:.3f}."
    ]
    if others:
        lines.append(f"  Counting is redundant. These also suffice: {'; '.join(map(spell_heads, others))}.")
    return lines


def _on_both_jobs(heads: list[Head], zeroed: float, others_count: bool) -> str:
    evidence = f"With the FIRST-SYMBOL heads zeroed, ID accuracy is {zeroed:.3f}."
    if others_count:
        return f"  The others can count without {spell_heads(heads)}, whose mean misleads the twin. {evidence}"
    return f"Both jobs: {spell_heads(heads)}. {evidence}"
