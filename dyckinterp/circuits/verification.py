"""Checks a twin against a rule on every string up to a length."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Int
from tqdm import tqdm

from dyckinterp import checks
from dyckinterp.language import rules
from dyckinterp.language.tokens import MAX_LENGTH, Tokens, decode, end_positions, from_brackets
from dyckinterp.models import any_model
from dyckinterp.models.any_model import Model
from dyckinterp.models.identity import name_of
from dyckinterp.models.inference import finite, logits_of

LONGEST = 28  # half a billion strings, which take a 3-layer twin some hours
CHUNK_BRACKETS = 14  # so that a chunk has 32,766 strings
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
    name = name_of(any_model.checked(model))
    longest, most = (
        checks.whole("max_length", max_length, 1, LONGEST),
        checks.whole("counterexamples", counterexamples, 1, 10**7),
    )
    if callable(rule):
        rule_name, verdicts = getattr(rule, "__name__", "the rule"), lambda tokens: rules.verdicts(rule, decode(tokens))
    else:
        rule_name, verdicts = rule, RULES[checks.one_of("the rule", rule, RULES)]

    lengths = range(1, longest + 1)
    accepted, rejected = np.zeros((2, longest + 1), int)
    found: dict[int, list[str]] = {length: [] for length in lengths}
    style = {"unit": "string", "unit_scale": True, "leave": False, "delay": 3, "disable": not progress}
    with tqdm(total=2 ** (longest + 1) - 2, **style) as bar:
        for tokens in _every_string(longest):
            said = rules.answers(rules.probability(finite(logits_of(model, tokens))))
            wrong, sizes = said != verdicts(tokens), end_positions(tokens) - 1
            accepted += np.bincount(sizes[wrong & said], minlength=longest + 1)
            rejected += np.bincount(sizes[wrong & ~said], minlength=longest + 1)
            for length in np.unique(sizes[wrong]):
                room = most - sum(len(found[shorter]) for shorter in range(1, length + 1))
                found[length] += decode(tokens[wrong & (sizes == length)][: max(room, 0)])
            bar.update(len(tokens))
    table = pd.DataFrame({"length": lengths, "strings": [2**length for length in lengths]})
    table = table.assign(wrong=(accepted + rejected)[1:], wrongly_accepted=accepted[1:], wrongly_rejected=rejected[1:])
    return Verification(name, rule_name, table, [string for each in found.values() for string in each][:most])


def _every_string(longest: int) -> Iterator[Tokens]:
    """A chunk is all the strings that continue one prefix, since the kernel computes what they share only once."""
    prefix_length = max(0, longest - CHUNK_BRACKETS)
    if prefix_length:
        yield from _every_string(prefix_length)
    for prefix in range(2**prefix_length):
        tails = range(1, longest - prefix_length + 1)
        yield np.vstack(
            [_strings(np.arange(prefix << tail, (prefix + 1) << tail), prefix_length + tail) for tail in tails]
        )


def _strings(numbers: Int[np.ndarray, " string"], length: int) -> Tokens:
    """Each number's binary digits as brackets, with 1 for `)`."""
    closing = np.zeros((len(numbers), MAX_LENGTH), bool)
    closing[:, :length] = numbers[:, None] >> np.arange(length)[::-1] & 1
    return from_brackets(closing, np.full(len(numbers), length))
