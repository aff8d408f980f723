"""Decodes a text file however it was saved."""

import codecs
from pathlib import Path

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, most_bytes: int) -> str:
    """The file's text with `\\n` line ends: UTF-8, UTF-16 or UTF-32, or else Windows-1252."""
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > most_bytes
            content = b"" if too_large else file.read(most_bytes + 1)  # a pipe has no size to ask for
    except OSError as error:
        raise type(error)(f"cannot read {path}: {error.strerror}.") from error
    if too_large or len(content) > most_bytes:
        raise ValueError(f"{path} is larger than the limit of {most_bytes // 10**6} MB.")
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")):
        raise ValueError(f"{path} is a workbook, an archive or a Parquet file, not text. Save it as CSV.")

    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in content[:200]:  # UTF-16 without a mark
        encoding = "utf-16-be" if content[:200:2].count(0) > content[1:200:2].count(0) else "utf-16-le"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8":
            raise ValueError(f"{path} is not text, or is cut short. Save it as UTF-8.") from error
        text = content.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
