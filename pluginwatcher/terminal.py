"""Terminal output in which text is only ever text: no markup, emoji codes or cut-off cells."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

STYLES = {
    **dict.fromkeys(("error", "failed", "rejected"), "bold red"),
    **dict.fromkeys(("warning", "warned", "pending"), "yellow"),
    **dict.fromkeys(("passed", "registered"), "green"),
    **dict.fromkeys(("info", "skipped"), "cyan"),
}


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Text:
    """One line a row, whatever the terminal's width, so that grep and awk work on it."""
    widths = [min(max(map(cell_len, cells)), 64) for cells in zip(columns, *rows, strict=True)]
    lines = []
    for row in (columns, *rows):
        line = Text(style="bold" if row is columns else "")
        for cell, width in zip(row, widths, strict=True):
            line.append(cell, STYLES.get(cell)).append(" " * max(width - cell_len(cell), 0) + "  ")
        line.rstrip()
        lines.append(line)
    return Text("\n").join(lines)
