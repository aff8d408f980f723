"""What a shipped task may declare beyond the arguments of `Task`. The defaults are what a user's task gets.

These parts are code that workers run, and that a run folder finds again by the task's name. So only a task that ships
can have them.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Shaped

from dyckinterp.language.answers import Truths
from dyckinterp.language.labels import Labelling
from dyckinterp.language.tokens import Tokens

Values = Shaped[np.ndarray, "string pos"]


class Sampler(NamedTuple):
    """Draws many strings of each kind at once, in place of the task's `draw`."""

    lengths: tuple[str, ...]  # the values of `--lengths` that it knows. The first is the default
    splits: Callable[[str, int, int, int], Sequence[Tokens]]  # from lengths, train size, test size and seed
    teaching: Callable[[int, str, set[bytes]], Tokens]  # from a size, lengths, and the rows to leave out


class Running(NamedTuple):
    """A variable that a program keeps up to date with one line of its loop, beginning with 0."""

    values: Callable[[Tokens], Values]
    step: str
    needs: tuple[str, ...] = ()  # the variables that this line reads


@dataclass(frozen=True)
class Parts:
    # The rules again, for many token rows at once.
    fast_rules: Mapping[str, Callable[[Tokens], Truths]] = field(default_factory=dict)
    sampler: Sampler | None = None
    labelling: Labelling = field(default_factory=Labelling)
    # Kinds of training string, each as a function from the training set to a Dataset.
    kinds: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    # Kinds of pair, each as a function from data to Pairs, and the kind in which `analyze` seeks each rule's circuit.
    pairs: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    pairs_of_rule: Mapping[str, str] = field(default_factory=dict)
    # They take the place of the differences between counts. The first is shown beside attention and cell states.
    variables: Mapping[str, Running] = field(default_factory=dict)
    # What `probe` can read at END beside the rules' answers, and its default targets.
    targets_at_end: Mapping[str, Callable[[Tokens], np.ndarray]] = field(default_factory=dict)
    default_targets: Sequence[str] = ()
    # Further classes of string to test a program on, each as a function from ID strings and a RandomState to a Dataset.
    string_classes: Mapping[str, Callable[[Any, np.random.RandomState], Any]] = field(default_factory=dict)
    # The analyses that it has beyond those of every task.
    analyses: Collection[str] = ()
    # Options of a sweep that take the place of the quick preset's, so that its twins converge.
    preset: Mapping[str, Any] = field(default_factory=dict)
    # The word for each rule in the name of a fork that is taught it.
    lessons: Mapping[str, str] = field(default_factory=dict)
    # Whether twins' names and the hash of the data leave the task out. Only the default task's may.
    is_implied: bool = False

    @property
    def shown_variable(self) -> str | None:
        return next(iter(self.variables), None)

    @property
    def lengths(self) -> tuple[str, ...]:
        return self.sampler.lengths if self.sampler else ()
