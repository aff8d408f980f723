"""Turns a user's text file or DataFrame into a Table of text. The `csv` module splits the cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.files import read_text, undecoded
from dyckinterp.language.tokens import Alphabet

MAX_BYTES = 200 * 10**6
MAX_ROWS = 2_000_000
HEADER_WITHIN = 100  # lines
DELIMITERS = ",;\t|"
COLUMNS = ("string", "label", "split")  # in the order in which a JSON item lists them

Row = tuple[int, Sequence[str]]  # its number, and a cell for each heading


class Table(NamedTuple):
    name: str  # what a message calls it
    unit: str  # what a message calls a row: a line, an item or a row
    headings: list[str]  # as `as_word` spells them
    rows: Iterable[Row]

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"

    def column(self, heading: str) -> int:
        if heading not in self.headings:
            found = checks.listing(repr(each) for each in self.headings if each)
            raise BadValue(f"{self.name}: there is no {heading!r} column. Found: {found}.")
        if self.headings.count(heading) > 1:
            raise BadValue(f"{self.name}: there are two {heading!r} columns. Remove one.")
        return self.headings.index(heading)


class _Header(NamedTuple):
    line: int  # counted from 0
    delimiter: str
    headings: list[str]


def as_word(text: Any) -> str:
    """A heading or a split's name in one spelling, so that ` ID test` is `id_test`."""
    return re.sub(r"[\s-]+", "_", str(text).strip().strip("#\"'").strip().lower())  # numpy.savetxt's header has a #


def as_headings(cells: Iterable[Any]) -> list[str]:
    """The paper's authors call their labels `balanced`, and files of sentences often have `input` and `output`."""
    words = [as_word(cell) for cell in cells]
    if "string" not in words and {"input", "output"} <= set(words):
        words = [{"input": "string", "output": "label"}.get(word, word) for word in words]
    return words if "label" in words else ["label" if word == "balanced" else word for word in words]


def limit_rows(rows: int, name: object) -> None:
    if rows > MAX_ROWS:
        raise BadValue(f"{name} has {rows:,} rows; the limit is {MAX_ROWS:,}.")


def lines_of(path: Path) -> list[str]:
    text = read_text(path, MAX_BYTES).removesuffix("\n")
    limit_rows(text.count("\n"), path)
    return text.split("\n")


def from_frame(frame: Any, alphabet: Alphabet) -> Table:
    """A missing cell becomes a blank one. Strings, and labels that are words, must have stayed text in pandas."""
    limit_rows(len(frame), "the table")
    table = Table("the table", "row", as_headings(frame.columns), [])
    is_blank = frame.isna().all(axis=1).to_numpy()
    for heading in ["string"] if alphabet.is_true_or_false else ["string", "label"]:
        column = frame.iloc[:, table.column(heading)]
        if others := [cell for cell in column.dropna() if not isinstance(cell, str)]:
            raise BadValue(
                f"the table's {heading}s must be text, and {others[0]!r:.60} is not. Numbers have lost any leading "
                "zeros. Read it with dtype=str."
            )
        if (is_missing := column.isna().to_numpy() & ~is_blank).any():
            raise BadValue(
                f"{table.place(is_missing.argmax())}: the {heading} is missing. "
                "If it is the empty string, or text such as NA, read the file with keep_default_na=False."
            )
    cells = frame.astype(object).where(frame.notna(), "").itertuples(index=False)
    return table._replace(rows=_filled((number, [str(cell) for cell in row]) for number, row in enumerate(cells)))


def from_lines(lines: list[str], path: Path, required: Sequence[str], alphabet: Alphabet) -> Table:
    """A table with the `required` columns. Where that is `string` alone, it may be a plain list without a header."""
    delimiters = DELIMITERS
    if stated := re.fullmatch(r'"?sep=(.)"?\W*', lines[0], re.IGNORECASE):  # as Excel writes it
        delimiters, lines[0] = stated[1], ""
    header = _find_header(lines[:HEADER_WITHIN], delimiters, required, alphabet)
    if header is not None and len(required) == 1 and _is_no_header(header, lines, path, alphabet):
        header = None

    if header is None and len(required) == 1 and (pairs := _inputs_and_outputs(lines, path, alphabet)):
        return Table(str(path), "line", ["string", "label"], pairs)
    if header is None:
        _require_plain_list(path, lines, required, alphabet)
        padding = " \t" + alphabet.without_symbols(DELIMITERS)  # a spreadsheet adds it for empty columns
        rows = ((number, [line.strip(padding)]) for number, line in enumerate(lines, 1))
        return Table(str(path), "line", ["string"], _filled(rows))
    return Table(str(path), "line", header.headings, _rows_below(header, lines, path, alphabet))


def _inputs_and_outputs(lines: list[str], path: Path, alphabet: Alphabet) -> list[Row]:
    """The rows of a file of `input<TAB>output` lines without a header. Any other file has none."""
    if not any("\t" in line for line in lines):  # a plain list may be long, and need not be split
        return []
    rows: list[Row] = [(number, line.rstrip().split("\t")) for number, line in enumerate(lines, 1) if line.strip()]
    pair = next((number for number, cells in rows if len(cells) == 2 and cells[0].strip()), None)
    if pair is None or not (_is_string(rows[0][1][0], alphabet) or is_label(rows[0][1][-1], alphabet)):
        return []
    for number, cells in rows:
        if len(cells) != 2:
            raise BadValue(
                f"{path}, line {number}: it has {checks.count(len(cells), 'cell')} between tabs, and line {pair} has "
                "2. Give each line a string, one tab and a label, or else a string alone."
            )
    return rows


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(cell.strip() for cell in row[1]))


def unquoted(cell: str, alphabet: Alphabet) -> str:
    """Without the spaces and quotes around it. A quote that is one of the task's symbols stays."""
    return cell.strip().strip(alphabet.without_symbols("\"'"))


def _is_string(cell: str, alphabet: Alphabet) -> bool:
    """Whether a cell holds symbols and nothing else, however many."""
    words = alphabet.respelled(unquoted(cell, alphabet)).split()
    return bool(words) and set(words if alphabet.separator else "".join(words)) <= set(alphabet.symbols)


def _holds_a_string(line: str, delimiters: str, alphabet: Alphabet) -> bool:
    return any(_is_string(cell, alphabet) for cell in (line, *re.split(f"[{re.escape(delimiters)}]", line)))


def _find_header(lines: list[str], delimiters: str, required: Sequence[str], alphabet: Alphabet) -> _Header | None:
    """The line above the data that names most of our columns. Among equals it is the last, as a title may name them."""

    def count_named(header: _Header) -> int:
        return len(set(header.headings) & {*required, *COLUMNS}) if required[0] in header.headings else 0

    header, most_named = None, 0
    for index, line in enumerate(lines):
        may_be_data = _holds_a_string(line, delimiters, alphabet)
        candidates = [_Header(index, each, as_headings(_first_row(lines[index:], each))) for each in delimiters]
        best = max(candidates, key=count_named)
        if count_named(best) > most_named or (0 < count_named(best) == most_named and not may_be_data):
            header, most_named = best, count_named(best)
        elif header is not None and may_be_data:
            break
    return header


def _first_row(lines: list[str], delimiter: str) -> list[str]:
    """It may span lines, as a heading does that was wrapped in a spreadsheet."""
    try:
        return next(csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _is_no_header(header: _Header, lines: list[str], path: Path, alphabet: Alphabet) -> bool:
    """Whether the line that looks like a header is just one string of a plain list, as the task's symbols may allow."""
    line = lines[header.line].strip()
    above = [each for each in lines[: header.line] if each.strip()]
    if not _is_string(line, alphabet):
        return False
    if alphabet.separator and len(header.headings) > 1 and header.delimiter != "\t":
        return True  # its delimiter stands between spaces, and is one of the task's words
    if "label" in header.headings:
        return False  # were it none, the rows below would be refused for their labels
    if above and all(_is_string(each, alphabet) for each in above):
        return True
    raise BadValue(
        f"{path}, line {header.line + 1}: {line!r:.60} may be a header, or one of your strings. "
        "If it is a string, move it below another. If it is a header, keep only the strings, one on each line."
    )


def _require_plain_list(path: Path, lines: list[str], required: Sequence[str], alphabet: Alphabet) -> None:
    """A first line of other text was most likely meant as a header, so the message says what a header needs."""
    number, line = next(((number, line) for number, line in enumerate(lines, 1) if line.strip()), (1, ""))
    string = line.strip().strip(alphabet.without_symbols(DELIMITERS))
    is_other_text = re.search(r"[^\W\d]", line) and not _is_string(string, alphabet)
    if len(required) > 1 or is_other_text:
        plain = "" if len(required) > 1 else f", and it is not a string of {alphabet.noun}s"
        no_splits = " di.read_strings reads a file without splits, which di.Splits or di.split_by_length then takes."
        raise BadValue(
            f"{path}, line {number} ({line!r:.60}): there is no {required[0]!r} column{plain}. "
            + (undecoded(line) or f"A table needs a header with {checks.listing(required)}.")
            + (no_splits if "split" in required and _holds_a_string(line, DELIMITERS, alphabet) else "")
        )


def _rows_below(header: _Header, lines: list[str], path: Path, alphabet: Alphabet) -> Iterator[Row]:
    """The rows that are not blank, each with as many cells as the header has."""
    _require_no_rows_above(header, lines, path, alphabet)
    width, body = len(header.headings), lines[header.line :]
    may_have_notes = width > 1 and bool(alphabet.without_symbols(header.delimiter))  # beyond the last heading
    is_quoted = bool(alphabet.without_symbols('"')) or _is_quoted_as_csv(body, header.delimiter)
    reader = csv.reader(
        (f"{line}\n" for line in [*body, ""]),  # the blank line at the end is swallowed if a quote is still open
        delimiter=header.delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
    )
    number, header_cells = header.line + 1, None
    try:
        for cells in reader:
            last_line = header.line + reader.line_num
            if last_line > number and (last_line > len(lines) or _has_swallowed_a_row(cells, header, alphabet)):
                raise csv.Error("a quote is not closed, and swallows the rows below")
            header_cells = header_cells or cells
            is_empty_string = width == 1 and cells == [""] and '""' in lines[number - 1]
            is_blank = not (is_empty_string or any(cell.strip() for cell in cells))
            if cells != header_cells and not is_blank:  # files that were joined end to end repeat the header
                if "string" in header.headings[len(cells) :]:
                    raise csv.Error(f"it has no cell under 'string'; the header's delimiter is {header.delimiter!r}")
                if len(cells) > width and not may_have_notes:
                    cells = _without_extra_cells(cells, header, alphabet)
                yield number, (cells + [""] * width)[:width]
            number = last_line + 1
    except csv.Error as error:
        raise BadValue(f"{path}, line {number}: {error}.") from error


def _without_extra_cells(cells: list[str], header: _Header, alphabet: Alphabet) -> list[str]:
    """Cells beyond the header may be a part of the string, and so must not be dropped."""
    width = len(header.headings)
    if alphabet.without_symbols(header.delimiter) and not any(cell.strip() for cell in cells[width:]):
        return cells[:width]
    raise csv.Error(f"it has more cells than the header has names. Quote a string that holds {header.delimiter!r}")


def _require_no_rows_above(header: _Header, lines: list[str], path: Path, alphabet: Alphabet) -> None:
    """What stands above the header is passed over as a title, which must not lose any data."""
    if "string" not in header.headings:
        return
    for number, line in enumerate(lines[: header.line], 1):
        cells = dict(zip(header.headings, line.split(header.delimiter), strict=False))
        has_label = "label" not in header.headings or is_label(cells.get("label", ""), alphabet)
        if has_label and _is_string(cells.get("string", ""), alphabet):
            raise BadValue(f"{path}, line {number}: this row stands above the header. Move the header to the top.")


def _has_swallowed_a_row(cells: list[str], header: _Header, alphabet: Alphabet) -> bool:
    later_lines = [line for cell in cells for line in cell.split("\n")[1:]]
    return any(_holds_a_string(line, header.delimiter, alphabet) for line in later_lines)


def _is_quoted_as_csv(lines: list[str], delimiter: str) -> bool:
    """Where `"` is a symbol, it only quotes in a file that a CSV writer made, which every line must then show."""
    if '"' in lines[0]:
        return True
    for line in (each for each in lines if '"' in each):
        rewritten = io.StringIO()
        csv.writer(rewritten, delimiter=delimiter, lineterminator="").writerow(_first_row([line], delimiter))
        if rewritten.getvalue() != line:
            return False
    return True


_TRUTHS = {"true": True, "yes": True, "t": True, "y": True, "false": False, "no": False, "f": False, "n": False}


def is_label(text: str, alphabet: Alphabet) -> bool:
    """Whether a cell seems to be meant as one. An output need only begin with an answer, in any case."""
    if alphabet.is_true_or_false:
        return as_label(text) is not None
    beginnings = tuple(str(answer).casefold() + alphabet.separator for answer in alphabet.answers)
    return (unquoted(text, alphabet).casefold() + alphabet.separator).startswith(beginnings)


def as_label(text: str) -> bool | None:
    word = text.strip().strip("\"'").lower()
    if number := re.fullmatch(r"([01])([.,]0*)?(e[+-]?0+)?", word):  # numpy.savetxt writes 1.000000000000000000e+00
        return number[1] == "1"
    return _TRUTHS.get(word)
