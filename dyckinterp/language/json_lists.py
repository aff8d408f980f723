"""Reads a JSON list as a Table. Each item is a string, a list such as `[string, label]`, or an object."""

import json
import re
from pathlib import Path
from typing import Any

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.tables import COLUMNS, HEADER_WITHIN, Table, as_headings, limit_rows
from dyckinterp.language.tokens import Alphabet

MOST_KEYS = 1_000


def is_json(lines: list[str], path: Path, alphabet: Alphabet) -> bool:
    """A table's title may begin with `[` too, but hardly as a list of items does. A task's strings may."""
    opening = "".join(lines[:HEADER_WITHIN])
    if path.suffix.lower() == ".json":
        return bool(re.match(r"\s*[\[{]", opening))
    return bool(alphabet.without_symbols("[") and re.match(r'\s*\[\s*["\[{]', opening))


def from_json(lines: list[str], path: Path) -> Table:
    try:
        items = json.loads("\n".join(lines))
    except (ValueError, RecursionError) as error:
        raise BadValue(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(items, list):
        raise BadValue(f'{path} must hold a list, such as [["()", true], [")(", false]].')
    limit_rows(len(items), path)
    objects = [_as_object(item, f"{path}, item {number}") for number, item in enumerate(items, 1)]
    headings = list(dict.fromkeys(["string", *(key for each in objects for key in each)]))
    checks.at_most(f"the set of keys in {path}", headings, MOST_KEYS)
    rows = (["" if each.get(key) is None else str(each[key]) for key in headings] for each in objects)
    return Table(str(path), "item", headings, enumerate(rows, 1))


def _as_object(item: Any, place: str) -> dict[str, Any]:
    if isinstance(item, dict):
        cells = dict(zip(as_headings(item), item.values(), strict=True))
        if len(cells) < len(item):
            raise BadValue(f"{place}: two of its keys differ only in their case or spacing. Remove one.")
    elif isinstance(item, list) and not 1 <= len(item) <= len(COLUMNS):
        raise BadValue(f"{place}: expected [string, label], and found {json.dumps(item):.60}.")
    else:
        cells = dict(zip(COLUMNS, item if isinstance(item, list) else [item], strict=False))
    if not isinstance(cells.get("string"), str):
        raise BadValue(f"{place}: expected a string, and found {json.dumps(cells.get('string', item)):.60}.")
    return cells
