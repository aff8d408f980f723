"""What `localize` finds. It needs no torch, so that stored results open quickly."""

from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

Head = tuple[int, int]
TYPE_SCORE = 0.8  # the attention score from which a head has a type


def spell_heads(heads: list[Head] | tuple[Head, ...], letter: str = "H") -> str:
    return ", ".join(f"L{layer}{letter}{index}" for layer, index in heads) or "none"


@dataclass(frozen=True, eq=False)
class Localization:
    """The heads (in an LSTM, the units) behind each rule. docs/methods.md explains the columns."""

    first_symbol: list[Head]
    counting: list[Head]
    table: pd.DataFrame
    figures: dict[str, Any]  # numbers about the whole twin, such as `gap` and `id_acc_after`
    summary: list[str]
    other_counting: list[list[Head]] = field(default_factory=list)  # further sets that suffice

    def __repr__(self) -> str:
        return "\n".join(self.summary)

    def to_frame(self) -> pd.DataFrame:
        """`table` with `figures` as further columns: what `pop.map(localize)` stacks."""
        return self.table.assign(**self.figures)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"table": self.table.to_dict("list")}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Localization":
        def heads(pairs: list[list[int]]) -> list[Head]:
            return [(layer, index) for layer, index in pairs]

        return cls(
            heads(saved["first_symbol"]),
            heads(saved["counting"]),
            pd.DataFrame(saved["table"]),
            saved["figures"],
            saved["summary"],
            [heads(other) for other in saved["other_counting"]],
        )
