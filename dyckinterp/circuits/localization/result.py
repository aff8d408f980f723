"""What `localize` finds. It needs no torch, so that stored results open quickly."""

from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from dyckinterp.circuits.localization.wording import on_both_jobs
from dyckinterp.twins.config import Head

TYPE_SCORE = 0.8  # the attention score from which a head has a type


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
        """The rows that `pop.map(localize)` stacks.

        Returns:
            `table`, with `figures` as further columns.
        """
        return self.table.assign(**self.figures)

    def to_dict(self) -> dict[str, Any]:
        """All that this holds, as plain values.

        Returns:
            A dict that can be stored as JSON.
        """
        return asdict(self) | {"table": self.table.to_dict("list")}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Localization":
        """Rebuild a stored result.

        Args:
            saved: What `to_dict` returned.

        Returns:
            A Localization.
        """

        def heads(pairs: list[list[int]]) -> list[Head]:
            return [(layer, index) for layer, index in pairs]

        both = sorted(set(heads(saved["first_symbol"])) & set(heads(saved["counting"])))
        summary = [  # release 1 stored this sentence in other words
            on_both_jobs(both, saved["figures"]["id_acc_zeroed"]) if line.startswith("  The others can count") else line
            for line in saved["summary"]
        ]
        return cls(
            heads(saved["first_symbol"]),
            heads(saved["counting"]),
            pd.DataFrame(saved["table"]),
            saved["figures"],
            summary,
            [heads(other) for other in saved["other_counting"]],
        )
