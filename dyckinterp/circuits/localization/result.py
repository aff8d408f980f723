"""What `localize` finds, and the sentences that sum it up. It needs no torch, so that stored results open quickly."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from dyckinterp.language.labels import CONVERGED_ACCURACY
from dyckinterp.twins.config import Head

TYPE_SCORE = 0.8  # the attention score from which a head has a type
SMALLEST_GAP = 0.1  # below this, there is no FIRST-SYMBOL behaviour to localize
_ABLATIONS_IN_WORDS = {
    "mean": "With every other head mean-ablated",
    "zero": "With every other head zeroed",
    "opening mean": "On the strings that begin with `(`, and with every other head at its mean over those",
}

HeadSet = tuple[Head, ...]


@dataclass(frozen=True, eq=False)
class Localization:
    """The heads (in an LSTM, the units) behind each rule.

    `table` has a row a head. Columns with `_low` and `_high` have 95% bootstrap intervals over test strings. They say
    nothing of other twins, and do not allow for the heads having been chosen on the same strings.

    - `roles`: `first-symbol`; `counting`; `backup counting`, in one of the further sets that suffice, which are
      `other_counting`; `violation` and `sign-matching`, from attention on OOD strings; `idle` if no ablation of it
      alone changes over 1% of answers; else `other`.
    - `gap_removed`: how far the gap falls when this head alone is uniform.
    - `id_acc_alone`: ID accuracy with every other head mean-ablated, FIRST-SYMBOL heads included.
    - `{id,ood}_change_{uniform,mean}`: the change in accuracy when this head alone is ablated.
    - `violation`, `sign_matching`, `first_close`: as in `head_scores`.

    `figures` describes the whole twin: `id_intact`, `ood_intact` and `gap`; `gap_after`, `id_acc_after` and
    `ood_acc_after` with the FIRST-SYMBOL heads uniform, and `id_acc_zeroed` with them zeroed; `id_acc_counting` with
    only the counting heads left, and `counting_ablation`, which says whether the others were then at their `mean`, at
    `zero` or at their `opening mean`; `{id,ood}_acc_all_uniform`; and `exact`, which says whether every set was tried.
    """

    first_symbol: list[Head]
    counting: list[Head]
    table: pd.DataFrame
    figures: dict[str, Any]
    summary: list[str]
    other_counting: list[list[Head]] = field(default_factory=list)

    def __repr__(self) -> str:
        return "\n".join(self.summary)

    def to_frame(self) -> pd.DataFrame:
        """The rows that `pop.map(localize)` stacks: `table`, with `figures` as further columns."""
        return self.table.assign(**self.figures)

    def to_dict(self) -> dict[str, Any]:
        """All that this holds, as plain values that can be stored as JSON."""
        return asdict(self) | {"table": self.table.to_dict("list")}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Localization":
        """Rebuild a result from what `to_dict` returned."""
        first_symbol, counting, *others = (
            [(layer, index) for layer, index in heads]
            for heads in (saved["first_symbol"], saved["counting"], *saved["other_counting"])
        )
        return cls(first_symbol, counting, pd.DataFrame(saved["table"]), saved["figures"], saved["summary"], others)


@dataclass(frozen=True)
class Found:
    """The outcome of a search over sets of heads."""

    sets: list[HeadSet]  # best first; empty if no set does the job
    exact: bool  # whether every smaller set was tried

    @property
    def best(self) -> HeadSet:
        return self.sets[0] if self.sets else ()

    def __str__(self) -> str:
        return spell_heads(self.best) + ("" if self.exact else " (greedy search)")


def spell_heads(heads: Sequence[Head], letter: str = "H") -> str:
    return ", ".join(f"L{layer}{letter}{index}" for layer, index in heads) or "none"


def on_first_symbol(found: Found, figures: dict[str, Any]) -> list[str]:
    gap = figures["gap"]
    if gap < SMALLEST_GAP:
        return [f"FIRST-SYMBOL: none. The gap in False rate between `)` and `(` strings is {gap:.2f}."]
    if not found.sets:
        search = "" if found.exact else " (greedy search)"
        return [f"FIRST-SYMBOL: the gap is {gap:.2f}, but making heads uniform does not halve it{search}."]
    lines = [
        f"FIRST-SYMBOL: {found}. Made uniform, the gap goes from {gap:.2f} to {figures['gap_after']:.2f}, "
        f"at ID accuracy {figures['id_acc_after']:.3f} and OOD {figures['ood_acc_after']:.3f}."
    ]
    if figures["id_acc_after"] < CONVERGED_ACCURACY <= figures["id_intact"]:
        lines.append("  That costs ID accuracy too, so it is no clean removal of the heuristic.")
    if found.sets[1:]:
        lines.append(f"  These also halve the gap: {'; '.join(map(spell_heads, found.sets[1:]))}.")
    return lines


def on_counting(found: Found, first_symbol: HeadSet, figures: dict[str, Any]) -> list[str]:
    """For a twin that counts."""
    ablation = _ABLATIONS_IN_WORDS[figures["counting_ablation"]]
    lines = [f"Counting: {found}. {ablation}, ID accuracy is {figures['id_acc_counting']:.3f}."]
    if found.sets[1:]:
        lines.append(f"  Counting is redundant. These also suffice: {'; '.join(map(spell_heads, found.sets[1:]))}.")
    if both := sorted(set(first_symbol) & set(found.best)):
        zeroed = figures["id_acc_zeroed"]
        lines.append(
            f"Both jobs: {spell_heads(both)}. With the FIRST-SYMBOL heads zeroed, ID accuracy is {zeroed:.3f}."
        )
    return lines


def why_it_does_not_count(id_acc: float, agreement: float) -> str:
    if id_acc < CONVERGED_ACCURACY:
        return f"none, since ID accuracy is below {CONVERGED_ACCURACY} to begin with."
    return f"none. The twin does another task: where the rules agree, it follows them on {agreement:.1%} of strings."


def on_attention(table: pd.DataFrame) -> list[str]:
    lines = []
    for role in ("violation", "sign-matching", "idle"):
        rows = table[table["roles"].str.contains(role)]
        if len(rows):
            lines.append(f"{role.capitalize()}: {spell_heads(list(zip(rows['layer'], rows['head'], strict=True)))}")
    return lines
