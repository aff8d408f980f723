"""What there is to say of a factor: anything in which twins may differ, such as their depth or a seed.

Each factor is declared once, as a field of `TwinConfig`. Names, flags, grid axes, columns and groups follow from that.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields
from enum import Enum, auto
from typing import Any

import numpy as np

from dyckinterp import checks
from dyckinterp.errors import BadValue

NUMBER = r"[0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?"
TINY, HUGE = 1e-30, 1e30  # float32 holds everything in between


class Sets(Enum):
    """What a factor sets, and so what may change it."""

    NETWORK = auto()  # the weights that there are, and what is computed from them
    START = auto()  # the weights' first values
    WHOLE_RUN = auto()  # a condition of training that a fork keeps
    EACH_STEP = auto()  # a condition of training that a fork may change


@dataclass(frozen=True, eq=False)
class Factor:
    """A factor is a number or some text, with a `prefix` and a `check`, or else a choice among the keys of `words`."""

    name: str  # of its field in TwinConfig, and of its column
    title: str  # what sentences and figures call it
    sets: Sets
    default: Any
    help: str
    prefix: str = ""  # what stands before the number in a twin's name
    check: Callable[[str, Any], Any] | None = None  # returns the clean number, or raises
    text_pattern: str = ""  # if it is text, what that looks like in a name, with no spaces, and dots for hyphens
    words: Mapping[Any, str] | None = None  # each choice's word in a twin's name. The default has none
    option: str = ""  # of `run_sweep`, and so the flag
    in_paper_grid: bool = False  # the paper varied it, so a name spells even its default
    only_for: str | None = None  # the one architecture that has it
    elsewhere: Any = None  # its value in the other architecture

    @property
    def can_be_off(self) -> bool:
        """Whether None is one of its values. A table has infinity there, since pandas drops a missing group."""
        return self.default is None and not self.in_paper_grid

    @property
    def takes_none(self) -> bool:
        return self.can_be_off or bool(self.text_pattern)

    def applies_to(self, arch: str) -> bool:
        return self.only_for in (None, arch)

    def usual(self, arch: str) -> Any:
        return self.default if self.applies_to(arch) else self.elsewhere

    def clean(self, value: Any) -> Any:
        value = checks.as_written(value)
        if self.check is not None:
            is_off = str(value).lower() in ("none", "inf")
            return None if self.can_be_off and is_off else self.check(self.title, value)
        assert self.words is not None
        if isinstance(self.default, bool):
            return _truth(self.name, value)
        return checks.one_of(f"the value of {self.name}", value, self.words)

    def in_table(self, value: Any) -> Any:
        return math.inf if value is None and self.can_be_off else value

    def in_words(self, value: Any) -> str:
        """One of its values, from a config or a table, as a reader should see it."""
        if self.can_be_off and (value is None or value == math.inf):
            return "none"
        return spell(value) if isinstance(value, float) else str(value)

    def in_name(self, value: Any) -> str:
        if self.words is not None:
            return self.words[value]
        if self.text_pattern:
            return self.prefix + value.replace(" ", "").replace("-", ".")
        return f"no{self.prefix}" if value is None else self.prefix + self.in_words(value)

    @property
    def pattern(self) -> str:
        """A regular expression for all that `in_name` writes."""
        if self.words is not None:
            return "|".join(filter(None, self.words.values()))
        return self.prefix + (self.text_pattern or NUMBER) + (f"|no{self.prefix}" if self.can_be_off else "")

    def from_name(self, word: str) -> Any:
        if self.words is not None:
            return next(value for value, each in self.words.items() if each == word)
        if self.text_pattern:
            return word.removeprefix(self.prefix)
        return None if word == f"no{self.prefix}" else float(word.removeprefix(self.prefix))


def factor(title: str, sets: Sets, default: Any, help: str, **more: Any) -> Any:
    """A field of TwinConfig. If only one architecture has the factor, None stands for what is usual in the twin's."""
    declared = {"title": title, "sets": sets, "default": default, "help": help, **more}
    return field(default=None if "only_for" in more else default, metadata=declared)


def declared_in(config_class: Any) -> dict[str, Factor]:
    declared: list[Field[Any]] = [each for each in fields(config_class) if each.metadata]
    return {each.name: Factor(each.name, **{"option": each.name, **each.metadata}) for each in declared}


def whole_number(low: int, high: int) -> Callable[[str, Any], int]:
    return lambda name, value: checks.whole(name, value, low, high)


def seed(name: str, value: Any) -> int:
    return checks.seed(value, name)


def positive(name: str, value: Any) -> float:
    return checks.real(name, value, TINY, HUGE)


def zero_or_positive(name: str, value: Any, most: float = HUGE) -> float:
    number = checks.real(name, value, 0, most)
    return number if number == 0 else checks.real(name, number, TINY, most)


def below_one(name: str, value: Any) -> float:
    return zero_or_positive(name, value, most=0.999999)  # float32 cannot tell much more from 1


def _truth(name: str, value: Any) -> bool:
    if str(value).lower() not in ("true", "false", "1", "0"):
        raise BadValue(f"{name} must be true or false, not {value!r}.")
    return str(value).lower() in ("true", "1")


def spell(number: float) -> str:
    return np.format_float_positional(number, trim="-")
