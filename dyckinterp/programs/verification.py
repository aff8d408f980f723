"""Checks a twin against a rule on every string up to a length, and searches the longer ones."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.interventions.measures import lead
from dyckinterp.language.answers import NO_ANSWER, Answers, Rule, outputs_of
from dyckinterp.language.drawing import Data, named_tests
from dyckinterp.language.enumeration import every_string, longest_within
from dyckinterp.language.random_edits import edited, lengthened
from dyckinterp.language.task import Task
from dyckinterp.language.tokens import Alphabet, Tokens, end_positions
from dyckinterp.models import any_model
from dyckinterp.models.examination import Model
from dyckinterp.models.inference import Margins, answers, finite, logits_of
from dyckinterp.models.naming import name_of
from dyckinterp.models.text_input import task_of

MOST_STRINGS = 2**29  # those of up to 28 brackets, which take a 3-layer twin some hours
DEFAULT_STRINGS = 2**21  # those of up to 20
COLUMNS = ("length", "tried", "found", "example")
KEPT = 8  # of the strings with each right answer, those that are nearest to an error
ROUNDS = 4  # of edits at each length, after the first strings


class Judged(NamedTuple):
    """Strings that are in a rule's grammar, with the rule's answers and the twin's."""

    tokens: Tokens
    right: Answers
    said: Answers
    leads: Margins  # the right answer's logit less the best other one's

    def where(self, rows: np.ndarray) -> "Judged":
        return Judged(*(each[rows] for each in self))

    def hardest(self) -> Tokens:
        """Those of each right answer are kept apart, since some answers may be rare, and errors lie near them."""
        order = np.argsort(self.leads, kind="stable")
        kept = [order[self.right[order] == answer][:KEPT] for answer in np.unique(self.right)[::-1]]
        return self.tokens[np.concatenate(kept or [order])]


Judge = Callable[[Tokens], Judged]


@dataclass(frozen=True, eq=False)
class Verification:
    """Where a twin departs from a rule.

    Attributes:
        rule: The rule's name.
        table: A row a `length`: its `strings` that are in the rule's grammar, and how many the twin gets `wrong`. With
            True and False, it also has how many of those it `wrongly_accepted` and `wrongly_rejected`.
        counterexamples: The first of those strings, shortest first.
        noun: What its summary calls a symbol.
        beyond: A row for each greater `length`: the strings that a search `tried`, the errors that it `found`, and an
            `example`. It seeks errors out, so their share is no error rate. It is None if there was no search.
        passed_over: How many strings of the table's lengths are outside the rule's grammar.
    """

    name: str
    rule: str
    table: pd.DataFrame
    counterexamples: list[str]
    noun: str
    beyond: pd.DataFrame | None
    passed_over: int

    def __repr__(self) -> str:
        return self._within() + self._past()

    def _within(self) -> str:
        totals, short = self.table.sum(), f"of up to {checks.count(self.table['length'].max(), self.noun)}"
        if not totals["strings"]:
            return (
                f"None of the {self.passed_over:,} strings {short} is in the grammar of {self.rule}, so they show "
                f"nothing about {self.name}."
            )
        everything, outside = f"{totals['strings']:,} strings {short}", ""
        if self.passed_over:
            everything += " that are in its grammar"
            outside = f" The other {self.passed_over:,} were passed over."
        if not totals["wrong"]:
            return f"{self.name} follows {self.rule} on all {everything}.{outside}"
        kinds = ""
        if "wrongly_accepted" in totals:
            kinds = f": it wrongly accepts {totals['wrongly_accepted']:,} and rejects {totals['wrongly_rejected']:,}"
        return (
            f"{self.name} departs from {self.rule} on {totals['wrong']:,} of the {everything}{kinds}.{outside}\n"
            f"The shortest: {(' | ' if self.noun == 'word' else '  ').join(self.counterexamples[:8])}"
        )

    def _past(self) -> str:
        if self.beyond is None or self.beyond.empty:
            return ""
        tried, found = (self.beyond[self.beyond[column] > 0] for column in ("tried", "found"))
        if tried.empty:
            return "\nA search met no longer string that is in the grammar."
        longest = checks.count(tried["length"].max(), self.noun)
        search = f"\nA search of {tried['tried'].sum():,} longer strings, of up to {longest}, found"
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
    rule: str | Rule | None = None,
    max_length: int | None = None,
    *,
    data: Data = None,
    counterexamples: int = 1000,
    search: int = 20_000,
    progress: bool = True,
) -> Verification:
    """Try a twin on every string of 1 to `max_length` symbols, which shows errors that no test set holds.

    It then searches each greater length, by editing the strings that come nearest to an error. Hooks on the model
    make all this many times slower. Only the answer is checked, and no later word of an output.

    Strings for which the rule gives None are passed over. A grammar may have few short strings or none, and random
    ones seldom fit it. So if any were passed over, the search also begins from real strings.

    Args:
        rule: The name of one of the task's rules, by default the first, a Program, or a function from a string to
            its output.
        max_length: The default is the longest that keeps to 2 million strings, which is 20 brackets. The limit is
            half a billion strings, or 28 brackets.
        data: Those real strings, or Splits, whose test sets are used. The default is the twin's own data.
        counterexamples: How many to keep. All are counted.
        search: Roughly how many longer strings to try. Each length gets a few at least, and with 0 none is tried.
    """
    model = any_model.tied(model, data, rule)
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

    def judge(tokens: Tokens) -> Judged:
        if callable(rule):
            right = outputs_of(alphabet, rule, "the rule", alphabet.decode(tokens))[:, 0]
        else:
            right = task.answers_of(rule_name, tokens)
        tokens, right = tokens[right != NO_ANSWER], right[right != NO_ANSWER]
        logits = finite(logits_of(model, tokens)) if len(tokens) else np.empty((0, len(task.answers)))
        return Judged(tokens, right, answers(logits), lead(logits, right))

    given = None if data is None else any_model.data_for(model, data)  # bad data is refused before the long work
    table, shortest, hard = _try_all(judge, alphabet, longest, most, progress)
    passed_over = _count(alphabet, longest) - int(table["strings"].sum())
    beyond = None
    try:
        if budget:
            tests = named_tests(any_model.data_for(model, given)).values() if passed_over else []
            real = np.vstack([hard[:0], *(test.tokens for test in tests)])
            beyond = search_longer(judge, alphabet, hard, real, longest, budget)
    except Exception as error:  # a user's rule, or a hook, need only work up to `max_length`
        reason = error if isinstance(error, BadValue | OSError) else f"one gave {type(error).__name__}: {error}"
        warnings.warn(f"no longer string was searched, since {reason}", stacklevel=2)
    if not table["strings"].any() and (beyond is None or not beyond["tried"].any()):
        raise BadValue(
            f"nothing was verified, since {rule_name} gives None for every string that was tried. Give strings of its "
            "grammar as `data`, with a `search` above 0."
        )
    return Verification(name, rule_name, table, shortest, alphabet.noun, beyond, passed_over)


def _count(alphabet: Alphabet, longest: int) -> int:
    return sum(len(alphabet.symbols) ** length for length in range(1, longest + 1))


def _try_all(
    judge: Judge, alphabet: Alphabet, longest: int, most: int, progress: bool
) -> tuple[pd.DataFrame, list[str], Tokens]:
    """The table, the `most` shortest errors, and the hardest strings of the last two lengths."""
    lengths, total = range(1, longest + 1), _count(alphabet, longest)
    strings, errors, accepted = np.zeros((3, longest + 1), int)
    found: dict[int, list[str]] = {length: [] for length in lengths}
    hard: list[Tokens] = []
    with tqdm(total=total, unit="string", unit_scale=True, leave=False, delay=3, disable=not progress) as bar:
        for tokens in every_string(alphabet, longest):
            judged = judge(tokens)
            sizes, wrong = end_positions(judged.tokens) - 1, judged.said != judged.right
            hard += [judged.where(sizes == length).hardest() for length in (longest - 1, longest)]
            strings += np.bincount(sizes, minlength=longest + 1)
            errors += np.bincount(sizes[wrong], minlength=longest + 1)
            accepted += np.bincount(sizes[wrong & (judged.said == 1)], minlength=longest + 1)
            for length in np.unique(sizes[wrong]):
                room = most - sum(len(found[shorter]) for shorter in range(1, length + 1))
                found[length] += alphabet.decode(judged.tokens[wrong & (sizes == length)][: max(room, 0)])
            bar.update(len(tokens))
    table = pd.DataFrame({"length": lengths, "strings": strings[1:], "wrong": errors[1:]})
    if alphabet.is_true_or_false:
        table = table.assign(wrongly_accepted=accepted[1:], wrongly_rejected=(errors - accepted)[1:])
    return table, [string for each in found.values() for string in each][:most], np.vstack(hard)


def search_longer(
    judge: Judge, alphabet: Alphabet, start: Tokens, real: Tokens, last: int, budget: int
) -> pd.DataFrame:
    """A row for each length past `last`. `start` has the hardest strings of that length and the one before.

    Each length begins with the hardest strings of the two before it, made longer, with some random ones, and with some
    of the `real` ones. It then edits its own hardest, again and again.
    """
    if len(start) > 4 * KEPT:
        start = judge(start).hardest()
    random, lengths, rows = np.random.RandomState(0), range(last + 1, alphabet.max_length + 1), []
    size = max(budget // max(len(lengths), 1) // (ROUNDS + 2), 1)
    for length in lengths:
        made = _seeds(alphabet, start, length, 2 * size, random)
        taken = random.permutation(real[end_positions(real) - 1 == length])[: 2 * size]
        judged = judge(np.unique(np.vstack([made, taken]), axis=0))
        for _ in range(ROUNDS if len(judged.tokens) else 0):
            hardest, known = judged.hardest(), set(map(bytes, judged.tokens))
            children = np.unique(edited(hardest[random.randint(len(hardest), size=size)], alphabet, random), axis=0)
            if len(new := children[[bytes(row) not in known for row in children]]):
                judged = Judged(*map(np.concatenate, zip(judged, judge(new), strict=True)))
        wrong = judged.where(judged.said != judged.right)
        clearest = alphabet.decode(wrong.tokens[[wrong.leads.argmin()]])[0] if len(wrong.tokens) else None
        rows.append((length, len(judged.tokens), len(wrong.tokens), clearest))
        start = np.vstack([start[end_positions(start) == length], judged.hardest()])
    return pd.DataFrame(rows, columns=list(COLUMNS))


def _seeds(alphabet: Alphabet, start: Tokens, length: int, count: int, random: np.random.RandomState) -> Tokens:
    """Strings of `start` made up to that length. An eighth are random instead, and all are if it has none."""
    seeds = start
    if len(start):
        seeds = start[random.randint(len(start), size=count)]
        for _ in range(2):
            is_short = end_positions(seeds) - 1 < length
            seeds[is_short] = lengthened(seeds[is_short], alphabet, random)
    symbols = random.randint(len(alphabet.symbols), size=(count // 8 if len(start) else count, alphabet.max_length))
    return np.vstack([alphabet.from_symbols(symbols, np.full(len(symbols), length)), seeds[len(symbols) :]])
