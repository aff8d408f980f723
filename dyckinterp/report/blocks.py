"""What a page is made of: sections, which hold paragraphs, figures and tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
import plotly.graph_objects as go

from dyckinterp import plot
from dyckinterp.report.tables import Table


class Figure(NamedTuple):
    name: str  # also that of its file, if it is exported
    figure: go.Figure
    caption: str = ""


class Sketch(NamedTuple):
    label: str
    name: str
    svg: str


class Sketches(NamedTuple):
    """Some twins' circuits, side by side."""

    sketches: list[Sketch]
    caption: str


class Heading(NamedTuple):
    text: str


class Aside(NamedTuple):
    """A paragraph in small print, which defines terms or states a limit."""

    text: str


class Bullets(NamedTuple):
    lines: Sequence[str]


class Commands(NamedTuple):
    lines: list[str]


class Folded(NamedTuple):
    """A long table, which opens on a click."""

    summary: str
    table: Table


Block: TypeAlias = (
    str | Figure | Sketches | Heading | Aside | Bullets | Commands | Folded | Table
)  # text is a paragraph


@dataclass
class Section:
    """One question of the page. Its first picture answers it, and its findings say the answer in a sentence each."""

    id: str
    link: str  # its word in the list of links
    title: str
    blocks: list[Block] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # in full, by the names of their CSV files

    def add(self, *blocks: Block) -> None:
        """A block that has nothing to show is left out."""
        self.blocks += [block for block in blocks if _shows_something(block)]

    def find(self, *sentences: str) -> None:
        self.findings += filter(None, sentences)


def _shows_something(block: Any) -> bool:
    match block:
        case Figure():
            return not plot.is_empty(block.figure)
        case Folded():
            return _shows_something(block.table)
        case Table():
            return bool(block.rows)
        case str():
            return bool(block)
    return bool(block[0])
