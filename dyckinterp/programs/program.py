"""What `explain` returns."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import pandas as pd

from dyckinterp.errors import BadValue
from dyckinterp.language.task import Task
from dyckinterp.language.variables import Function
from dyckinterp.programs.scrubbing import Scrub
from dyckinterp.programs.source import compiled
from dyckinterp.programs.string_classes import ID, OOD

GOOD_ENOUGH = 0.9  # of agreement, for a scrub as for a program. It is the bar of arXiv 2602.08857
WIDTH = 100
STORED_EXAMPLES = 8  # on the brackets, enough to hold every counterexample of up to two symbols


@dataclass(frozen=True, eq=False)
class Program:
    """A short program that answers much as a twin does. Calling it on a string gives its answer.

    Attributes:
        source: Plain Python with no import, which defines `answer(string)`.
        functions: The variables that you or the task gave as functions, by the names under which the source calls them.
        description: What the source does, in words.
        outline: Its tests, and what its vote is on. Programs that differ only in the vote's terms have the same one.
            Where a string may pass by either of two tests, it has only the one by which more accepted strings do.
        numbers: Its fitted numbers, by what each is for.
        scrub: What scrubbing showed of the network. All else was only fitted to the twin's answers.
        scrubbed_at_end: Whether that was the last layer's output at END, which shows no more than the answers do.
        label: The twin's label, or None if its task has no rules.
        rule: The rule of that label, or else the task's first.
        table: A row for each class of `strings` that the fit never saw, with their number `n`, and the share that the
            twin `accepts`. `agreement` with its 95% interval is the program's with the twin, and `rule_agreement` the
            rule's. Of the twin's `mistakes` under the rule, the program has `foreseen` some, and it gives some
            `false_alarms`. All that is about the rule leaves out the strings that are outside its grammar. If the
            answers are two words, to accept a string is to give the second.
        counterexamples: Strings on which the program and the twin differ, shortest first.
        foreseen: Strings on which the twin departs from the rule, as the program says it will, shortest first.
        closest: The Program that spends up to all 12 numbers on small gains. It tends to agree a little better, and is
            harder to read. Its own `closest` is None.
    """

    name: str
    source: str
    functions: dict[str, Function]
    task: Task
    description: str
    outline: str
    numbers: dict[str, float]
    scrub: Scrub
    scrubbed_at_end: bool
    label: str | None
    rule: str | None
    table: pd.DataFrame
    counterexamples: list[str]
    foreseen: list[str]
    closest: "Program | None"

    @property
    def variables(self) -> list[str]:
        """Those that the program may use: `token`, `position`, and any that scrubbing found."""
        return next(iter(self.scrub.claims.values()))

    @property
    def agreement(self) -> pd.Series:
        """The share of unseen strings that it answers as the twin does, by their class."""
        return self.table.set_index("strings")["agreement"]

    @property
    def fits(self) -> bool:
        """Whether it agrees with the twin on 90% of the ID strings, and of the OOD ones."""
        return bool(self.agreement[[ID, OOD]].min() >= GOOD_ENOUGH)

    def __call__(self, string: str) -> bool | str:
        if fault := self.task.alphabet.fault_in(string):
            raise BadValue(f"a program takes one string of its task, and {string!r:.60} {fault}.")
        return _compiled(self)(string)

    def __repr__(self) -> str:
        title = self.name if self.label is None else f"{self.name}, labelled {self.label}"
        if self.fits:
            listing = textwrap.indent(self.source.rstrip(), "    ")
            parts = [_filled(f"{title}. {self.description}"), self._network(), "Fitted to its answers:", listing]
        else:
            best = f"The best one, in `.source`, agrees with it on under {GOOD_ENOUGH:.0%} of the ID or OOD strings."
            parts = [_filled(f"{title}. No short program fits it. {best}"), self._network()]
        parts += ["Agreement with the twin, on strings that the fit never saw:", self._scores()]
        return "\n\n".join(parts + ([self._errors()] if self.fits else []))

    def to_frame(self) -> pd.DataFrame:
        """The rows that `pop.map(explain)` stacks.

        They are `table`, with the `rule` that it is `against`, `fits`, `variables`, the scrub's agreement as
        `scrubbed`, how many `numbers` there are, the `outline`, the `source`, and the first 8 `counterexamples`, one to
        a line. `closest_agreement` and `closest_numbers` are those of `closest`.
        """
        about = {"against": self.rule, "fits": self.fits, "variables": ", ".join(self.variables)}
        closest = self.closest or self
        return self.table.assign(
            **about,
            scrubbed=self.scrub.agreement,
            numbers=len(self.numbers),
            outline=self.outline,
            source=self.source,
            counterexamples="\n".join(self.counterexamples[:STORED_EXAMPLES]),
            closest_agreement=closest.table["agreement"],
            closest_numbers=len(closest.numbers),
        )

    def _network(self) -> str:
        scrub, (point,) = self.scrub, self.scrub.claims
        verdict = "" if scrub.table["agreement"].min() >= GOOD_ENOUGH else " On some strings it uses more than those."
        kept = (
            f"{scrub.agreement:.1%} of its answers, and {scrub.control:.1%} if those variables are shuffled.{verdict}"
        )
        if self.scrubbed_at_end:
            final = ", ".join(["length", *self.variables[2:]])
            return _filled(
                "Scrubbing its last layer shows what the answer depends on, and not how it is computed: with nothing "
                f"left there but the final {final}, the twin keeps {kept}"
            )
        left = ", ".join(self.variables)
        return _filled(f"Shown by scrubbing: with nothing left in {point} but {left}, the twin keeps {kept}")

    def _scores(self) -> str:
        table = self.table.set_index("strings").rename_axis(None)
        accepted = "accepted" if self.task.alphabet.is_true_or_false else f"given {self.task.answers[1]!r}"
        shown = table[["n", "accepts", "agreement"]].set_axis(["strings", accepted, "program"], axis=1)
        if self.rule is not None:
            shown.insert(3, self.rule, table["rule_agreement"], allow_duplicates=True)
            foreseen = table["foreseen"].astype(str) + " of " + table["mistakes"].astype(str)
            shown.insert(4, "mistakes foreseen", foreseen, allow_duplicates=True)
            shown.insert(5, "false alarms", table["false_alarms"], allow_duplicates=True)
        return textwrap.indent(shown.to_string(float_format="{:.3f}".format), "    ")

    def _errors(self) -> str:
        verbs: dict[bool | str, str] = {False: "rejects", True: "accepts"}
        if not self.task.alphabet.is_true_or_false:
            verbs = {answer: f"answers {answer!r} to" for answer in self.task.answers}
        lines = []
        for answer, verb in verbs.items():
            if strings := [each for each in self.foreseen if self(each) == answer]:
                lines.append(f"As the program foresees, the twin {verb} these against {self.rule}: {_listed(strings)}")
        for answer, verb in verbs.items():
            if strings := [each for each in self.counterexamples if self(each) != answer]:
                lines.append(f"Unlike the program, the twin {verb} these: {_listed(strings)}")
        if not self.counterexamples:
            lines.append("No string was found on which the program and the twin differ.")
        return "\n".join(map(_filled, lines))


@lru_cache(maxsize=8)
def _compiled(program: Program) -> Callable[[str], bool | str]:
    """It is kept apart, so that a Program can be pickled."""
    return compiled(program.source, program.functions)


def _listed(strings: list[str]) -> str:
    return ", ".join(map(repr, strings[:4]))


def _filled(text: str) -> str:
    return textwrap.fill(text, WIDTH, break_on_hyphens=False, break_long_words=False)
