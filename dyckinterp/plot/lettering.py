"""Measures and wraps a figure's text, without a browser."""

import html
import re
import unicodedata

# Plotly reads tags in any case. A break that `wrap` made is in capitals, so that it can be taken out again.
SOFT_BREAK = "<BR>"
LINE = 1.3  # the height of a line, in font sizes
_TAG = r"<[^>]*>"
# Ever smaller pieces, of which a line is made. A tag or an entity is never split.
_PHRASES, _WORDS = r".+?(?:, |$)", rf"(?:{_TAG}|\S)+\s*|\s+"
_PARTS, _LETTERS = rf"(?:{_TAG}|[^-_=])+[-_=]?|[-_=]", rf"{_TAG}|&#?\w+;|."


def _em(letter: str) -> float:
    """A letter's width in font sizes. These are near DejaVu Sans's, the widest font that a browser falls back on."""
    if unicodedata.east_asian_width(letter) in "WF" or letter in "mwMW%@→—":
        return 1.0
    if letter in " ijlIfrt.,:;'!|/()[]-":
        return 0.35
    return 0.7 if letter.isupper() or letter in "=+<>−" else 0.62


def lines_of(text: str) -> list[str]:
    return re.split("<br>", text, flags=re.IGNORECASE) if text else []


def width_of(text: str, size: float) -> float:
    """The width of its longest line, in pixels."""
    shown = [html.unescape(re.sub(_TAG, "", line)).rstrip() for line in lines_of(text)]
    return size * max((sum(map(_em, line)) for line in shown), default=0)


def height_of(text: str, size: float) -> float:
    return size * LINE * len(lines_of(text))


def unwrap(text: str | None) -> str:
    return (text or "").replace(SOFT_BREAK, "")


def longest_part(text: str, size: float) -> float:
    """The narrowest that the text can be wrapped without cutting into a word, other than at a hyphen."""
    words = re.findall(_WORDS, unwrap(text).replace("<br>", " "))
    return max((width_of(part, size) for word in words for part in re.findall(_PARTS, word)), default=0)


def wrap(text: str | None, room: float, size: float, *, at_commas: bool = False) -> str:
    """The text in lines of at most `room` pixels. A word is split only if it is longer than a line."""
    splits = [_PHRASES, _WORDS, _PARTS, _LETTERS] if at_commas else [_WORDS, _PARTS, _LETTERS]
    paragraphs = []
    for paragraph in unwrap(text).split("<br>"):
        lines = [""]
        for piece in _pieces(paragraph, room, size, splits):
            if lines[-1] and width_of(lines[-1] + piece, size) > room:
                lines.append("")
            lines[-1] += piece
        paragraphs.append(SOFT_BREAK.join(lines))
    return "<br>".join(paragraphs)


def _pieces(text: str, room: float, size: float, splits: list[str]) -> list[str]:
    """Splits the text, and each piece again for as long as it is too wide."""
    if not splits or width_of(text, size) <= room:
        return [text]
    return [each for piece in re.findall(splits[0], text, re.DOTALL) for each in _pieces(piece, room, size, splits[1:])]
