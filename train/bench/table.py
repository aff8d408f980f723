"""The benchmark's one table, and its place in the docs."""

import platform
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import joblib

from dyckinterp.errors import BadValue
from dyckinterp.files import write_whole

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
_PLACE = re.compile(r"(?<=<!-- measured -->\n).*(?=<!-- end -->)", re.DOTALL)


class Row(NamedTuple):
    work: str
    ours: str
    stock: str = ""
    ratio: float | None = None  # how many times as fast ours is

    def __str__(self) -> str:
        ratio = "" if self.ratio is None else f"{self.ratio:.1f}"
        return f"| {self.work} | {self.ours} | {self.stock} | {ratio} |"


def processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor()


def heading() -> str:
    machine = f"Measured on an {processor()} with {joblib.cpu_count()} cores, and torch {version('torch')}."
    columns = "| work | dyckinterp | stock TransformerLens, torch or JAX | times as fast |"
    return f"{machine}\n\n{columns}\n|---|---|---|---|"


def write(rows: Iterable[Row], page: Path = PAGE) -> None:
    text, table = page.read_text(encoding="utf-8"), "\n".join([heading(), *map(str, rows), ""])
    if not _PLACE.search(text):
        raise BadValue(f"{page} has no place for the table. Restore its lines <!-- measured --> and <!-- end -->.")
    write_whole(page, _PLACE.sub(lambda _: table, text).encode())
