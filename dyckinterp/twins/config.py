"""What a twin is: its hyperparameters and seeds, and the name that spells them."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dyckinterp import checks
from dyckinterp.language import rules

ARCHS = ("transformer", "lstm")
READOUTS = ("last", "end")
OPTIMIZERS = ("adam", "adamw")
LESSONS = {rules.NESTED: "nested", rules.EQUAL_COUNT: "count", rules.FIRST_SYMBOL: "first"}  # and their words in names
LONGEST_NAME = 200  # with its endings, it must make a file name
START_DIGITS = 12  # of a checksum
D_MODEL, LR, BATCH_SIZE = 64, 1e-4, 8
STUDY_EXAMPLES = 1_000_000
Head = tuple[int, int]  # a layer, and a head or an LSTM's unit in it

_NUMBER = r"[0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?"
_NAME = re.compile(
    r"(?:L(?P<layers>\d+)-H(?P<n_heads>\d+)|lstm-L(?P<lstm_layers>\d+)-h(?P<hidden>\d+))"
    rf"-wd(?P<weight_decay>{_NUMBER})-i(?P<init_seed>\d+)-s(?P<shuffle_seed>\d+)"
    rf"(?:-d(?P<d_model>\d+))?(?:-lr(?P<lr>{_NUMBER}))?(?:-b(?P<batch_size>\d+))?(?P<end>-end)?"
    rf"(?P<adamw>-adamw)?(?:-from(?P<start>[0-9a-f]{{{START_DIGITS}}}))?"
)
_FORK = re.compile(
    rf"(?P<at>\d+)(?:-s(?P<shuffle_seed>\d+))?(?:-wd(?P<weight_decay>{_NUMBER}))?(?:-lr(?P<lr>{_NUMBER}))?"
    rf"(?:-(?P<lesson>{'|'.join(LESSONS.values())})(?P<taught_share>{_NUMBER})|(?P<untaught>-untaught))?"
    r"(?:-nudge(?P<nudge>\d+))?"
)


@dataclass(frozen=True)
class TwinConfig:
    """A twin's hyperparameters and seeds, which its `name` spells.

    Args:
        arch: `"transformer"` or `"lstm"`.
        n_layers: The depth.
        n_heads: A transformer's heads in each layer.
        hidden: An LSTM's hidden size.
        weight_decay: Coupled L2 under `adam`, and decoupled under `adamw`, as in torch.
        init_seed: The seed of the initial weights.
        shuffle_seed: The seed of the data order.
        d_model: The width, or an LSTM's embedding size.
        lr: The learning rate.
        batch_size: Strings in each step.
        readout: Where an LSTM is read: `"last"`, the last padded position and the default, or `"end"`.
        optimizer: `"adam"` or `"adamw"`.
        start: For a twin that began from a saved model, the first digits of that model's checksum.
        parent: For a fork, the twin that it left. Its other fields are then those that hold after the fork.
        forked_at: The examples that it shares with that parent.
        nudge: The seed that picks the one weight that moved at the fork, if one did.
        teach: The rule that labels a fork's taught examples.
        taught_share: The share of its examples that are taught ones.

    >>> TwinConfig(n_layers=2, n_heads=4, weight_decay=1e-3, lr=3e-4).name
    'L2-H4-wd0.001-i0-s0-lr0.0003'
    """

    arch: str = "transformer"
    n_layers: int = 1
    n_heads: int | None = None
    hidden: int | None = None
    weight_decay: float = 0.0
    init_seed: int = 0
    shuffle_seed: int = 0
    d_model: int = D_MODEL
    lr: float = LR
    batch_size: int = BATCH_SIZE
    readout: str | None = None  # an LSTM's default is "last", the last padded position
    optimizer: str = "adam"
    start: str | None = None
    parent: TwinConfig | None = None
    forked_at: int = 0
    nudge: int | None = None
    teach: str | None = None
    taught_share: float = 0.0

    def __post_init__(self) -> None:
        clean: dict[str, Any] = {
            "arch": checks.one_of("arch", self.arch, ARCHS),
            "n_layers": checks.whole("layers", self.n_layers, 1, 256),
            "weight_decay": _rate("weight decay", self.weight_decay, may_be_zero=True),
            "init_seed": checks.seed(self.init_seed, "an init seed"),
            "shuffle_seed": checks.seed(self.shuffle_seed, "a shuffle seed"),
            "d_model": checks.whole("d_model", self.d_model, 2, 4096),
            "lr": _rate("the learning rate", self.lr, may_be_zero=False),
            "batch_size": checks.whole("the batch size", self.batch_size, 1, 1_000_000),
            "optimizer": checks.one_of("the optimizer", self.optimizer, OPTIMIZERS),
        }
        if self.arch == "lstm":
            if self.n_heads is not None:
                raise ValueError("an LSTM has no heads: give it `hidden` instead.")
            clean["hidden"] = checks.whole("hidden", self.hidden, 1, 4096)
            clean["readout"] = checks.one_of("readout", self.readout or "last", READOUTS)
        else:
            if self.hidden is not None or self.readout not in (None, "end"):
                raise ValueError("a transformer has no hidden size, and is always read at END.")
            heads, width = checks.whole("heads", self.n_heads, 1, 4096), clean["d_model"]
            if width % heads:
                valid = checks.listing((n for n in range(1, width + 1) if width % n == 0), 12)
                raise ValueError(f"{heads} heads do not divide the width {width}. Valid head counts: {valid}.")
            clean |= {"n_heads": heads, "readout": "end"}
        for field, value in (clean | self._clean_fork(clean["batch_size"])).items():
            object.__setattr__(self, field, value)
        if self.parent is not None and len(self.name) > LONGEST_NAME:
            raise ValueError(f"this fork's name would pass {LONGEST_NAME} characters, the limit. Fork an earlier twin.")

    def _clean_fork(self, batch_size: int) -> dict[str, Any]:
        if self.parent is None:
            if self.forked_at or self.nudge is not None or self.teach or self.taught_share:
                raise ValueError("only a fork can be nudged or taught. Make one with `fork`.")
            return {}
        at = whole_batches(self.forked_at, batch_size)
        if at < self.parent.forked_at:
            raise ValueError(
                f"until {self.parent.forked_at:,} examples, {self.parent.name} is its own parent. "
                f"To fork at {at:,}, fork {self.parent.as_of(at).name}."
            )
        share = _rate("the share of taught examples", self.taught_share, may_be_zero=True, most=1)
        return {
            "forked_at": at,
            "nudge": None if self.nudge is None else checks.seed(self.nudge, "a nudge"),
            "teach": checks.one_of("the rule to teach", self.teach, LESSONS) if share else None,
            "taught_share": share,
        }

    def fork(self, at: int, **changes: Any) -> TwinConfig:
        """The twin that is this one for `at` examples, and goes on under other conditions.

        Args:
            at: The number of examples that they share.
            changes: Any of `shuffle_seed`, `weight_decay`, `lr`, `nudge`, and `teach` with `taught_share`.

        Returns:
            Its TwinConfig.
        """
        checks.some_of("the change", changes, ("shuffle_seed", "weight_decay", "lr", "nudge", "teach", "taught_share"))
        changes.setdefault("nudge", None)  # a nudge happens once, whereas the other conditions go on
        return replace(self, parent=self, forked_at=at, **changes)

    @property
    def lineage(self) -> list[TwinConfig]:
        """Its ancestors, the earliest first, and then itself."""
        return [self] if self.parent is None else [*self.parent.lineage, self]

    def as_of(self, examples: int) -> TwinConfig:
        """The twin that this one was at some point of its training.

        Args:
            examples: That point.

        Returns:
            An ancestor, or itself.
        """
        return [each for each in self.lineage if each.forked_at <= examples][-1]

    @property
    def coupled_decay(self) -> float:
        """What Adam adds to a gradient, for each unit of weight."""
        return self.weight_decay if self.optimizer == "adam" else 0.0

    @property
    def shrink(self) -> float:
        """What AdamW multiplies each weight by, before each step."""
        return 1 - self.lr * self.weight_decay if self.optimizer == "adamw" else 1.0

    @property
    def name(self) -> str:
        if self.parent is not None:
            return f"{self.parent.name}_at{self.forked_at}{self._changes_from(self.parent)}"
        lstm = self.arch == "lstm"
        shape = f"lstm-L{self.n_layers}-h{self.hidden}" if lstm else f"L{self.n_layers}-H{self.n_heads}"
        name = f"{shape}-wd{spell(self.weight_decay)}-i{self.init_seed}-s{self.shuffle_seed}"
        if self.d_model != D_MODEL:
            name += f"-d{self.d_model}"
        if self.lr != LR:
            name += f"-lr{spell(self.lr)}"
        if self.batch_size != BATCH_SIZE:
            name += f"-b{self.batch_size}"
        if lstm and self.readout == "end":
            name += "-end"
        if self.optimizer == "adamw":
            name += "-adamw"
        if self.start is not None:
            name += f"-from{self.start}"
        return name

    def _changes_from(self, parent: TwinConfig) -> str:
        text = ""
        if self.shuffle_seed != parent.shuffle_seed:
            text += f"-s{self.shuffle_seed}"
        if self.weight_decay != parent.weight_decay:
            text += f"-wd{spell(self.weight_decay)}"
        if self.lr != parent.lr:
            text += f"-lr{spell(self.lr)}"
        if (self.teach, self.taught_share) != (parent.teach, parent.taught_share):
            text += f"-{LESSONS[self.teach]}{spell(self.taught_share)}" if self.teach else "-untaught"
        if self.nudge is not None:
            text += f"-nudge{self.nudge}"
        return text

    @property
    def order(self) -> tuple[Any, ...]:
        """Sorts twins as a grid lists them, with each fork after its parent."""
        if self.parent is not None:
            changes = (self.weight_decay, self.lr, self.teach or "", self.taught_share, self.shuffle_seed)
            return (*self.parent.order, (self.forked_at, *changes, -1 if self.nudge is None else self.nudge))
        shape = (ARCHS.index(self.arch), self.n_layers, self.n_heads or self.hidden)
        return (*shape, self.weight_decay, self.init_seed, self.shuffle_seed, self.name)

    @classmethod
    def from_name(cls, name: str) -> TwinConfig:
        """Read a twin's name.

        Args:
            name: Such as `L1-H2-wd0.001-i0-s0`, `lstm-L2-h128-wd0-i0-s0` or the fork `L1-H2-wd0-i0-s0_at800-s10`.

        Returns:
            Its TwinConfig.
        """
        root, *forks = str(name).split("_at")
        first, later = _NAME.fullmatch(root), [match for fork in forks if (match := _FORK.fullmatch(fork))]
        if not isinstance(name, str) or first is None or len(later) < len(forks):
            raise ValueError(
                f"{name!r} is not a twin's name, such as L1-H2-wd0.001-i0-s0, lstm-L2-h128-wd0-i0-s0 "
                "or the fork L1-H2-wd0-i0-s0_at800000-s10."
            )
        given = first.groupdict()
        layers, lstm_layers = given.pop("layers"), given.pop("lstm_layers")
        words: dict[str, Any] = {"readout": "end" if given.pop("end") else None, "start": given.pop("start")}
        words["optimizer"] = "adamw" if given.pop("adamw") else "adam"
        config = cls("transformer" if layers else "lstm", int(layers or lstm_layers), **words | _numbers(given))
        for match in later:
            given = match.groupdict()
            at, lesson, untaught = int(given.pop("at")), given.pop("lesson"), given.pop("untaught")
            changes = _numbers(given)
            if lesson:
                changes["teach"] = next(rule for rule, word in LESSONS.items() if word == lesson)
            if untaught:
                changes["taught_share"] = 0
            config = config.fork(at, **changes)
        return config


def _numbers(texts: dict[str, Any]) -> dict[str, Any]:
    return {field: float(text) for field, text in texts.items() if text}


def canonical(name: str) -> str:
    """The one spelling of a twin's name (`wd0e0` becomes `wd0`). Other text is returned as it is."""
    try:
        return TwinConfig.from_name(name).name
    except ValueError:
        return name


def spell(number: float) -> str:
    return np.format_float_positional(number, trim="-")


def whole_batches(examples: Any, batch_size: int) -> int:
    """A point in training, which must lie at the end of a step."""
    at = checks.whole("at", examples, 0, 10**12)
    if left_over := at % batch_size:
        raise ValueError(
            f"at must be a whole number of batches of {batch_size}, and {at:,} examples are not. "
            f"The nearest are {at - left_over} and {at - left_over + batch_size}."
        )
    return at


def _rate(name: str, value: Any, may_be_zero: bool, most: float = 1e30) -> float:
    rate = checks.real(name, value, 0 if may_be_zero else 1e-30, most)
    return rate if rate == 0 else checks.real(name, rate, 1e-30, most)
