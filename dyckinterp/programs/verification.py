"""Checks a twin against a rule on every string up to a length, and searches the longer ones."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from tqdm import tqdm

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.answers import Answers, truths_of
from dyckinterp.language.enumeration import every_string, longest_within
from dyckinterp.language.random_edits import edited, lengthened
from dyckinterp.language.task import Task
from dyckinterp.language.tokens import Alphabet, Tokens, end_positions
from dyckinterp.models.examination import Model
from dyckinterp.models.inference import Margins, finite, logits_of
from dyckinterp.models.naming import name_of
from dyckinterp.models.text_input import task_of

MOST_STRINGS = 2**29  # those of up to 28 brackets, which take a 3-layer twin some hours
DEFAULT_STRINGS = 2**21  # those of up to 20
COLUMNS = ("length", "tried", "found", "example")
KEPT = 8  # of the strings with each right answer, those that are nearest to an error
ROUNDS = 4  # of edits at each length, after the first strings

Judge = Callable[[Tokens], tuple[Margins, Answers]]  # the twin's logit of True less that of False, and the right answer


@dataclass(frozen=True, eq=False)
class Verification:
    """Where a twin departs from a rule.

    Attributes:
        rule: The rule's name.
        table: A row a `length`: its `strings`, how many the twin gets `wrong`, and how many of those it
            `wrongly_accepted` and `wrongly_rejected`.
        counterexamples: The first of those strings, shortest first.
        noun: What its summary calls a symbol.
        beyond: A row for each greater `length`: the strings that a search `tried`, the errors that it `found`, and an
            `example`. It seeks errors out, so their share is no error rate. It is None if there was no search.
    """

    name: str
    rule: str
    table: pd.DataFrame
    counterexamples: list[str]
    noun: str
    beyond: pd.DataFrame | None

    def __repr__(self) -> str:
        totals, longest = self.table.sum(), self.table["length"].max()
        everything = f"{totals['strings']:,} strings of up to {checks.count(longest, self.noun)}"
        if not totals["wrong"]:
            return f"{self.name} follows {self.rule} on all {everything}.{self._past()}"
        return (
            f"{self.name} departs from {self.rule} on {totals['wrong']:,} of the {everything}: it wrongly accepts "
            f"{totals['wrongly_accepted']:,} and rejects {totals['wrongly_rejected']:,}.\n"
            f"The shortest: {(' | ' if self.noun == 'word' else '  ').join(self.counterexamples[:8])}{self._past()}"
        )

    def _past(self) -> str:
        if self.beyond is None or self.beyond.empty:
            return ""
        tried, lengths, found = self.beyond["tried"].sum(), self.beyond["length"], self.beyond[self.beyond["found"] > 0]
        search = f"\nA search of {tried:,} longer strings, of up to {checks.count(lengths.max(), self.noun)}, found"
        if found.empty:
            return f"{search} no error. There may be some all the same."
        length, example = found[["length", "example"]].iloc[0]
        return f"{search} errors at {checks.count(len(found), 'length')}.\nThe first is at {length}: {example}"

    def to_frame(self) -> pd.DataFrame:
        """The rows that `pop.map(verify)` stacks, which are `table` with the `shortest` counterexample.

        After a search they also have the totals `tried_beyond` and `found_beyond`.
        """
        table = self.table.assign(shortest=next(iter(self.counterexamples), None))
        if self.beyond is None:
            return table
        return table.assign(tried_beyond=self.beyond["tried"].sum(), found_beyond=self.beyond["found"].sum())


def verify(
    model: Model,
    rule: str | Callable[[str], bool] | None = None,
    max_length: int | None = None,
    *,
    counterexamples: int = 1000,
    search: int = 20_000,
    progress: bool = True,
) -> Verification:
    """Try a twin on every string of 1 to `max_length` symbols, which shows errors that no test set holds.

    It then searches each greater length, by editing the strings that come nearest to an error. Hooks on the model
    make all this many times slower.

    Args:
        rule: The name of one of the task's rules, by default the first, a Program, or a function from a string to
            True or False.
        max_length: The default is the longest that keeps to 2 million strings, which is 20 brackets. The limit is
            half a billion strings, or 28 brackets.
        counterexamples: How many to keep. All are counted.
        search: Roughly how many longer strings to try. Each length gets a few at least, and with 0 none is tried.
    """
    name, task = name_of(model), task_of(model)
    alphabet, most = task.alphabet, checks.whole("counterexamples", counterexamples, 1, 10**7)
    longest = longest_within(alphabet, DEFAULT_STRINGS)
    if max_length is not None:
        longest = checks.whole("max_length", max_length, 1, longest_within(alphabet, MOST_STRINGS))
    budget = checks.whole("search", search, 0, 10**7)
    if rule is None and not task.rules:
        raise BadValue(f"the task {task.name!r} has no rule to verify against. Give a function as `rule`.")
    if isinstance(own := getattr(rule, "task", None), Task):
        task.require_same(own, "this rule is")
    if callable(rule):
        rule_name = getattr(rule, "__name__", "the program" if hasattr(rule, "source") else "the rule")
    else:
        rule_name = next(iter(task.rules)) if rule is None else checks.one_of("the rule", rule, task.rules)

    def judge(tokens: Tokens) -> tuple[Margins, Answers]:
        logits = finite(logits_of(model, tokens))
        if callable(rule):
            return logits[:, 1] - logits[:, 0], truths_of(rule, "the rule", alphabet.decode(tokens))
        return logits[:, 1] - logits[:, 0], task.answers_of(rule_name, tokens)

    lengths = range(1, longest + 1)
    strings = [len(alphabet.symbols) ** length for length in lengths]
    accepted, rejected = np.zeros((2, longest + 1), int)
    found: dict[int, list[str]] = {length: [] for length in lengths}
    hard: list[Tokens] = []
    with tqdm(total=sum(strings), unit="string", unit_scale=True, leave=False, delay=3, disable=not progress) as bar:
        for tokens in every_string(alphabet, longest):
            (margins, right), sizes = judge(tokens), end_positions(tokens) - 1
            said = margins > 0
            wrong = said != right
            for last in (np.flatnonzero(sizes == length) for length in (longest - 1, longest)):
                hard.append(tokens[last[hardest(margins[last], right[last])]])
            accepted += np.bincount(sizes[wrong & said], minlength=longest + 1)
            rejected += np.bincount(sizes[wrong & ~said], minlength=longest + 1)
            for length in np.unique(sizes[wrong]):
                room = most - sum(len(found[shorter]) for shorter in range(1, length + 1))
                found[length] += alphabet.decode(tokens[wrong & (sizes == length)][: max(room, 0)])
            bar.update(len(tokens))
    table = pd.DataFrame({"length": lengths, "strings": strings})
    table = table.assign(wrong=(accepted + rejected)[1:], wrongly_accepted=accepted[1:], wrongly_rejected=rejected[1:])
    shortest = [string for each in found.values() for string in each][:most]
    beyond = _beyond(judge, alphabet, np.vstack(hard), longest, budget)
    return Verification(name, rule_name, table, shortest, alphabet.noun, beyond)


def _beyond(judge: Judge, alphabet: Alphabet, start: Tokens, last: int, budget: int) -> pd.DataFrame | None:
    try:
        return search_longer(judge, alphabet, start, last, budget) if budget else None
    except Exception as error:  # a user's rule, or a hook, need only work up to `max_length`
        reason = error if isinstance(error, BadValue) else f"one gave {type(error).__name__}: {error}"
        warnings.warn(f"no longer string was searched, since {reason}", stacklevel=3)
        return None


def hardest(margins: Margins, right: Answers) -> np.ndarray:
    """Their rows. Those that the rule accepts are kept apart, since they may be rare, and errors lie near them."""
    order = np.argsort(np.where(right, margins, -margins), kind="stable")
    return np.concatenate([order[right[order]][:KEPT], order[~right[order]][:KEPT]])


def search_longer(judge: Judge, alphabet: Alphabet, start: Tokens, last: int, budget: int) -> pd.DataFrame:
    """A row for each length past `last`. `start` has the hardest strings of that length and the one before.

    Each length begins with the hardest strings of the two before it, made longer, and with some random ones. It then
    edits its own hardest, again and again.
    """
    if len(start) > 4 * KEPT:
        start = start[hardest(*judge(start))]
    random, lengths, rows = np.random.RandomState(0), range(last + 1, alphabet.max_length + 1), []
    size = max(budget // max(len(lengths), 1) // (ROUNDS + 2), 1)
    for length in lengths:
        seeds = start[random.randint(len(start), size=2 * size)]
        for _ in range(2):
            is_short = end_positions(seeds) - 1 < length
            seeds[is_short] = lengthened(seeds[is_short], alphabet, random)
        symbols = random.randint(len(alphabet.symbols), size=(size // 4, alphabet.max_length))
        seeds[: len(symbols)] = alphabet.from_symbols(symbols, np.full(len(symbols), length))
        tokens = np.unique(seeds, axis=0)
        margins, right = judge(tokens)
        for _ in range(ROUNDS):
            parents = random.choice(hardest(margins, right), size)
            known, children = set(map(bytes, tokens)), np.unique(edited(tokens[parents], alphabet, random), axis=0)
            if len(new := children[[bytes(row) not in known for row in children]]):
                more, answers = judge(new)
                tokens, margins, right = np.vstack([tokens, new]), np.append(margins, more), np.append(right, answers)
        wrong = np.flatnonzero((margins > 0) != right)
        clearest = alphabet.decode(tokens[wrong[[np.abs(margins[wrong]).argmax()]]])[0] if len(wrong) else None
        rows.append((length, len(tokens), len(wrong), clearest))
        start = np.vstack([start[end_positions(start) == length], tokens[hardest(margins, right)]])
    return pd.DataFrame(rows, columns=list(COLUMNS))
