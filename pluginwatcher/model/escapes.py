"""Reads text as it was before a program escaped it for JSON, Go, Python, a URL or a terminal."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_MAX_LEVELS = 3
"""Enough for JSON inside a JSON log line that is itself quoted."""
_BYTE = r"(?:%|\\x)([0-9A-Fa-f]{2})|\\([0-3][0-7]{2})"
_ESCAPE = (
    rf"(?P<bytes>(?:{_BYTE})+)|(?P<units>(?:\\u[0-9A-Fa-f]{{4}})+)"
    r"""|\\U(?P<wide>00(?:0[0-9A-Fa-f]|10)[0-9A-Fa-f]{4})"""
    r"""|\\(?P<letter>[abfnrtv"'/\\])|\x1b\[[0-9;]*m"""
)
_LETTERS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}
"""Python escapes a character below 256 like a byte. If that is not UTF-8, read it as Latin-1."""


class Reading(NamedTuple):
    """A text with some levels of escapes undone."""

    text: str
    places: list[tuple[int, int]] | None = None
    """For each character, its span in the original text. None if this is the original."""

    def original(self, start: int, end: int) -> tuple[int, int]:
        return (self.places[start][0], self.places[end - 1][1]) if self.places else (start, end)


def readings(text: str) -> Iterator[Reading]:
    """The text itself, and then with one more level of escapes undone each time."""
    yield (reading := Reading(text))
    for _ in range(_MAX_LEVELS):
        if not (
            any(map(reading.text.__contains__, "%\\\x1b")) and re.search(_ESCAPE, reading.text)
        ):
            return
        yield (reading := _unescaped(reading))


def _unescaped(reading: Reading) -> Reading:
    old = reading.places or [(each, each + 1) for each in range(len(reading.text))]
    parts, places, done = [], [], 0
    for match in re.finditer(_ESCAPE, reading.text):
        meaning = _meaning(match)
        parts += [reading.text[done : match.start()], meaning]
        places += [*old[done : match.start()], *[reading.original(*match.span())] * len(meaning)]
        done = match.end()
    return Reading("".join([*parts, reading.text[done:]]), places + old[done:])


def _meaning(match: re.Match[str]) -> str:
    if match["bytes"]:
        numbers = (int(x, 16) if x else int(o, 8) for x, o in re.findall(_BYTE, match[0]))
        return bytes(numbers).decode(errors="surrogateescape").translate(_AS_LATIN_1)
    if match["wide"]:
        return chr(int(match["wide"], 16))
    if match["units"]:
        return bytes.fromhex(match[0].replace("\\u", "")).decode("utf-16-be", "surrogatepass")
    return _LETTERS.get(match["letter"], match["letter"] or "")
