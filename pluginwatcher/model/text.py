"""Makes a plugin's or a manifest's text safe to show.

The result is one line of valid UTF-8 and of bounded length. It has no control code, no secret, and
nothing that a CI runner would obey.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import islice

from pluginwatcher.model.redaction import redacted

_CI_COMMAND = re.compile(r"#(?=#[a-z]*\[)")
"""GitHub obeys ##[error], Azure ##vso[...] and TeamCity ##teamcity[...], anywhere in a line."""


def printable(text: str, limit: int = 1500) -> str:
    return escaped(redacted(text, limit), limit)


def escaped(text: str, limit: int = 1500) -> str:
    """Like `printable`, for text that cannot hold a secret, such as the name of an input file."""
    shown = _CI_COMMAND.sub(lambda _: r"\x23", text[:limit])
    if not shown.isprintable():
        shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)
    return shown if len(text) <= limit and len(shown) <= limit else shown[: limit - 3] + "..."


def at_line_start(name: str) -> str:
    """A printable name or path for the start of a line. It is quoted unless it is plain.

    A CI runner obeys a line that starts with ::error::, and a crafted name could pass for one of
    our own lines.
    """
    return name if re.fullmatch(r"[-?]|<stdin>|[\w./][\w./@+=,~-]*", name) else f'"{name}"'


def quote(text: str) -> str:
    return f'"{printable(text, 300)}"'


def abridged(text: str, limit: int) -> str:
    """Text that is masked already, cut in the middle: a long error ends with its cause."""
    return (
        text if len(text) <= limit else f"{text[: limit // 2 - 3]} ... {text[-(limit // 2 - 2) :]}"
    )


def excerpt(text: str) -> str:
    """Like `quote`, for an error or a log's line."""
    return f'"{printable(abridged(redacted(text, 20_000), 600))}"'


def quote_all(texts: Iterable[str]) -> str:
    shown = [quote(text) for text in islice(texts, 9)]
    return "[" + ", ".join([*shown[:8], "..."] if len(shown) > 8 else shown) + "]"


def plural(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("ch") else "s"
    return f"{count} {noun}{ending}"


def some_of(names: Sequence[str], most: int = 5, total: int = 0) -> str:
    """The first few names, and a count of the rest. Give `total` if `names` is incomplete."""
    rest = (total or len(names)) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")
