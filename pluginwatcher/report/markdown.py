"""Markdown in which a plugin's text stays text.

Such text only ever stands in a code span or a code block, where Markdown reads no markup, HTML,
link or mention. It must be masked already.
"""

import re
from collections.abc import Iterable, Sequence

from pluginwatcher.model.text import escaped

_LONGEST_LINE = 3000


def code(text: str) -> str:
    return f"`` {_inert(text)} ``" if text else ""


def code_block(lines: Iterable[str]) -> str:
    return "\n".join(["```text", *map(_inert, lines), "```"])


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown. A bar would end a cell even inside a code span, so none is left."""
    every = (columns, ["---"] * len(columns), *rows)
    cells = ([cell.replace("|", r"\x7c") for cell in row] for row in every)
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _inert(text: str) -> str:
    """One line with no two backticks in a row, so that it cannot close a span or a block."""
    return re.sub("`(?=`)", r"\\x60", escaped(text, _LONGEST_LINE))
