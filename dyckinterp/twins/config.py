"""What a twin is: its hyperparameters and seeds, and the name that spells them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from dyckinterp import checks

ARCHS = ("transformer", "lstm")
READOUTS = ("last", "end")
D_MODEL, LR, BATCH_SIZE = 64, 1e-4, 8
STUDY_EXAMPLES = 1_000_000
Head = tuple[int, int]  # a layer, and a head or an LSTM's unit in it

_NUMBER = r"[0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?"
_NAME = re.compile(
    r"(?:L(?P<layers>\d+)-H(?P<n_heads>\d+)|lstm-L(?P<lstm_layers>\d+)-h(?P<hidden>\d+))"
    rf"-wd(?P<weight_decay>{_NUMBER})-i(?P<init_seed>\d+)-s(?P<shuffle_seed>\d+)"
    rf"(?:-d(?P<d_model>\d+))?(?:-lr(?P<lr>{_NUMBER}))?(?:-b(?P<batch_size>\d+))?(?P<end>-end)?"
)


@dataclass(frozen=True)
class TwinConfig:
    """A twin's hyperparameters and seeds, which its `name` spells.

    Args:
        arch: `"transformer"` or `"lstm"`.
        n_layers: The depth.
        n_heads: A transformer's heads in each layer.
        hidden: An LSTM's hidden size.
        weight_decay: Coupled L2, as in `torch.optim.Adam`.
        init_seed: The seed of the initial weights.
        shuffle_seed: The seed of the data order.
        d_model: The width, or an LSTM's embedding size.
        lr: The learning rate.
        batch_size: Strings in each step.
        readout: Where an LSTM is read: `"last"`, the last padded position and the default, or `"end"`.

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
        for field, value in clean.items():
            object.__setattr__(self, field, value)

    @property
    def name(self) -> str:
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
        return name

    @property
    def order(self) -> tuple[Any, ...]:
        """Sorts twins as a grid lists them."""
        shape = (ARCHS.index(self.arch), self.n_layers, self.n_heads or self.hidden)
        return (*shape, self.weight_decay, self.init_seed, self.shuffle_seed, self.name)

    @classmethod
    def from_name(cls, name: str) -> TwinConfig:
        """Read a twin's name.

        Args:
            name: Such as `L1-H2-wd0.001-i0-s0` or `lstm-L2-h128-wd0-i0-s0`.

        Returns:
            Its TwinConfig.
        """
        match = _NAME.fullmatch(name) if isinstance(name, str) else None
        if match is None:
            raise ValueError(f"{name!r} is not a twin's name, such as L1-H2-wd0.001-i0-s0 or lstm-L2-h128-wd0-i0-s0.")
        given = match.groupdict()
        layers, lstm_layers, end = given.pop("layers"), given.pop("lstm_layers"), given.pop("end")
        numbers: dict[str, Any] = {field: float(text) for field, text in given.items() if text}
        return cls("transformer" if layers else "lstm", int(layers or lstm_layers), readout=end and "end", **numbers)


def canonical(name: str) -> str:
    """The one spelling of a twin's name (`wd0e0` becomes `wd0`). Other text is returned as it is."""
    try:
        return TwinConfig.from_name(name).name
    except ValueError:
        return name


def spell(number: float) -> str:
    return np.format_float_positional(number, trim="-")


def _rate(name: str, value: Any, may_be_zero: bool) -> float:
    rate = checks.real(name, value, 0 if may_be_zero else 1e-30, 1e30)
    return rate if rate == 0 else checks.real(name, rate, 1e-30, 1e30)
