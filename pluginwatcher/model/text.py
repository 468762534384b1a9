"""Makes a plugin's text safe to show: one line, valid UTF-8, no control codes, bounded."""

from collections.abc import Iterable, Sequence
from itertools import islice


def printable(text: str, limit: int = 1500) -> str:
    shown = text[:limit]
    if not shown.isprintable():
        shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)
    return shown if len(text) <= limit and len(shown) <= limit else shown[: limit - 3] + "..."


def quote(text: str) -> str:
    return f'"{printable(text, 300)}"'


def quote_all(texts: Iterable[str]) -> str:
    shown = [quote(text) for text in islice(texts, 9)]
    return "[" + ", ".join([*shown[:8], "..."] if len(shown) > 8 else shown) + "]"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def some_of(names: Sequence[str], most: int = 5, total: int = 0) -> str:
    """`total` is for a caller that has kept only the first names."""
    rest = (total or len(names)) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")
