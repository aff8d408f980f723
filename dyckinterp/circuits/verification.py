"""Checks a twin against a rule on every string up to a length."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from tqdm import tqdm

from dyckinterp import checks
from dyckinterp.language import rules
from dyckinterp.language.tokens import MAX_LENGTH, Tokens, decode, from_brackets
from dyckinterp.models import any_model
from dyckinterp.models.any_model import Model
from dyckinterp.models.inference import finite, logits_of

LONGEST = 28  # half a billion strings, which take a 3-layer twin some hours
CHUNK = 2**15
RULES = rules.RULES | {rules.FIRST_SYMBOL: rules.equal_count_first_symbol}


@dataclass(frozen=True, eq=False)
class Verification:
    """Where a twin departs from a rule.

    Attributes:
        name: The twin's name.
        rule: The rule's name.
        table: A row a `length`: its `strings`, how many the twin gets `wrong`, and how many of those it
            `wrongly_accepted` and `wrongly_rejected`.
        counterexamples: The first of those strings, shortest first.
    """

    name: str
    rule: str
    table: pd.DataFrame
    counterexamples: list[str]

    def __repr__(self) -> str:
        totals, longest = self.table.sum(), self.table["length"].max()
        everything = f"{totals['strings']:,} strings of up to {checks.count(longest, 'bracket')}"
        if not totals["wrong"]:
            return f"{self.name} follows {self.rule} on all {everything}."
        return (
            f"{self.name} departs from {self.rule} on {totals['wrong']:,} of the {everything}: it wrongly accepts "
            f"{totals['wrongly_accepted']:,} and rejects {totals['wrongly_rejected']:,}.\n"
            f"The shortest: {'  '.join(self.counterexamples[:8])}"
        )

    def to_frame(self) -> pd.DataFrame:
        """The rows that `pop.map(verify)` stacks.

        Returns:
            `table`, with the `shortest` counterexample as a further column.
        """
        return self.table.assign(shortest=next(iter(self.counterexamples), None))


def verify(
    model: Model,
    rule: str | Callable[[str], bool] = rules.NESTED,
    max_length: int = 20,
    *,
    counterexamples: int = 1000,
    progress: bool = True,
) -> Verification:
    """Try a twin on every string of 1 to `max_length` brackets. The test sets hold few short strings and no odd ones.

    Args:
        model: A transformer or an LSTM. Hooks on it take effect, and make this many times slower.
        rule: `"NESTED"`, `"EQUAL-COUNT"`, `"FIRST-SYMBOL"`, or a function from a string to True or False. Here
            FIRST-SYMBOL means what such twins do: equal counts, and a leading `(`.
        max_length: At most 28. Each further bracket doubles the time, and 20 brackets are 2 million strings.
        counterexamples: How many to keep. All are counted.
        progress: Whether to show a progress bar for long work.

    Returns:
        A Verification.
    """
    name = any_model.name_of(any_model.checked(model))
    longest, most = (
        checks.whole("max_length", max_length, 1, LONGEST),
        checks.whole("counterexamples", counterexamples, 1, 10**7),
    )
    if callable(rule):
        rule_name, verdicts = getattr(rule, "__name__", "the rule"), lambda tokens: rules.verdicts(rule, decode(tokens))
    else:
        rule_name, verdicts = rule, RULES[checks.one_of("the rule", rule, RULES)]

    rows, found = [], list[str]()
    with tqdm(
        total=2 ** (longest + 1) - 2, unit="string", unit_scale=True, disable=not progress, leave=False, delay=3
    ) as bar:
        for length in range(1, longest + 1):
            accepted = rejected = 0
            for tokens in _every_string(length):
                said = rules.answers(rules.probability(finite(logits_of(model, tokens))))
                wrong = said != verdicts(tokens)
                accepted, rejected = accepted + int((wrong & said).sum()), rejected + int((wrong & ~said).sum())
                found += decode(tokens[wrong][: most - len(found)])
                bar.update(len(tokens))
            rows.append((length, 2**length, accepted + rejected, accepted, rejected))
    table = pd.DataFrame(rows, columns=["length", "strings", "wrong", "wrongly_accepted", "wrongly_rejected"])
    return Verification(name, rule_name, table, found)


def _every_string(length: int) -> Iterator[Tokens]:
    """In alphabetical order, in which neighbours share the most of their prefixes, and so of the kernel's work."""
    for first in range(0, 2**length, CHUNK):
        numbers = np.arange(first, min(first + CHUNK, 2**length), dtype=np.uint64) << np.uint64(64 - length)
        closing = np.unpackbits(numbers.astype(">u8").view(np.uint8).reshape(-1, 8), axis=1)[:, :MAX_LENGTH]
        yield from_brackets(closing.view(bool), np.full(len(numbers), length))
