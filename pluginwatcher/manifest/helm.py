"""Tells Helm's manifests from what it prints around them, and finds the template of each."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

_SOURCE = re.compile(r"(?:---)?[ \t]*+\n*+# Source: ([^\n]{1,500})\n")
_PLAIN_PATH = re.compile(r"\w[\w .+@-]*(/[\w .+@-]+)+")
_CHART_NAME = re.compile(r"""^name: *["']?([\w.-]+)""", re.MULTILINE)
_DEEPEST_CHART = 3
_RELEASE = re.compile(r"^(?:(?:USER-SUPPLIED|COMPUTED) VALUES:|REVISION: [0-9]+)$", re.MULTILINE)
_HEADING = re.compile(r"^(?:HOOKS:$|MANIFEST:$|(NOTES:))", re.MULTILINE)


class Printout:
    """Follows the output of `helm install --dry-run` or `helm get all`, one document at a time."""

    def __init__(self) -> None:
        self._in_notes = False

    def manifest_in(self, part: str) -> str:
        """The text without the release's values, the headings and the notes."""
        if source := source_of_document(part):
            self._in_notes = source.endswith("NOTES.txt")
        if self._in_notes or (not source and _RELEASE.search(part)):
            return ""
        headings = list(_HEADING.finditer(part))
        self._in_notes = any(each[1] for each in headings)
        return part[: headings[0].start()] if headings else part


def source_of_document(text: str) -> str:
    """The path in the comment that opens a document, or "".

    Anyone can write such a comment, so only a plain relative path with no ".." counts.
    """
    path = match[1].rstrip() if (match := _SOURCE.match(text)) else ""
    return path if _PLAIN_PATH.fullmatch(path) and ".." not in path.split("/") else ""


def locate(source: str) -> str:
    """The template's path from the working directory, if exactly one chart here has it.

    Helm starts the path with the chart's name, which may not be the name of its directory.
    """
    chart, _, rest = source.partition("/")
    paths = (directory / rest for directory in _charts(Path.cwd()).get(chart, ()))
    found = [path for path in paths if os.path.isfile(path)]
    return str(found[0]) if len(found) == 1 else source


@cache
def _charts(start: Path) -> dict[str, list[Path]]:
    """The directories of the charts near the top of this one, by each chart's name."""
    charts: dict[str, list[Path]] = {}
    for depth in range(_DEEPEST_CHART + 1):
        for file in filter(os.path.isfile, start.glob(f"{'*/' * depth}Chart.yaml")):
            with suppress(OSError), open(file, errors="replace", encoding="utf-8") as stream:
                if name := _CHART_NAME.search(stream.read(2**16)):
                    charts.setdefault(name[1], []).append(file.parent.relative_to(start))
    return charts
