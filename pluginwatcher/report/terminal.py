"""The one way in which commands print: `console` for text, and the `print_` functions.

Text is only ever text: no markup, emoji codes or cut-off cells. None of these calls can fail,
whatever the streams are (see streams.py). rich is loaded on first use: the daemon never needs it.
"""

import json
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pluginwatcher.model.text import at_line_start, printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

_LONGEST_ERROR = 3000

Span = tuple[str, str]
"""Some text, and its style or an empty string."""

STYLES = {
    **dict.fromkeys(("error", "failed", "rejected"), "bold red"),
    **dict.fromkeys(("warning", "warned", "pending", "not-judged"), "yellow"),
    **dict.fromkeys(("passed", "registered"), "green"),
    **dict.fromkeys(("info", "skipped"), "cyan"),
}


def print_json(value: object) -> None:
    """In ASCII, which reads the same in every encoding."""
    sys.stdout.write(json.dumps(value, indent=2) + "\n")


def print_error(line: str) -> None:
    sys.stderr.write(printable(line, _LONGEST_ERROR) + "\n")


def print_spans(spans: Sequence[Span]) -> None:
    """Where no colour would show, this spares the time that rich takes to load."""
    if sys.stdout.isatty() or os.environ.keys() & {"FORCE_COLOR", "TTY_COMPATIBLE"}:
        console().print(styled(spans))
    else:
        sys.stdout.write("".join(text for text, _ in spans) + "\n")


def styled(spans: Sequence[Span]) -> "Text":
    from rich.text import Text

    return Text.assemble(*spans)


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> "Text":
    """One line a row, whatever the terminal's width, so that grep and awk work on it."""
    from rich.cells import cell_len
    from rich.text import Text

    rows = [[at_line_start(first), *others] for first, *others in rows]
    widths = [min(max(map(cell_len, cells)), 64) for cells in zip(columns, *rows, strict=True)]
    lines = []
    for row in (columns, *rows):
        line = Text(style="bold" if row is columns else "")
        for cell, width in zip(row, widths, strict=True):
            line.append(cell, STYLES.get(cell)).append(" " * max(width - cell_len(cell), 0) + "  ")
        line.rstrip()
        lines.append(line)
    return Text("\n").join(lines)
