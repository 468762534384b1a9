"""What GitHub Actions reads from a step: annotations on its output, and a file for the summary."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.rules import Severity
from pluginwatcher.model.text import escaped

_LEVELS = {"error": "error", "warning": "warning", "info": "notice"}
_OF_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})
_LONGEST_LINE = 3000
LONGEST_SUMMARY = 1_000_000
"""In bytes. GitHub drops the whole of a step's summary if it is over 1 MiB."""
_CUT_SHORT = "The summary is cut short here. The job's log has the whole report."


def annotation(severity: Severity, lines: Iterable[str], **properties: str) -> str:
    """One workflow command. No text can end it, or add a property. All must be masked already."""
    named = (f"{name}={escaped(text).translate(_OF_PROPERTY)}" for name, text in properties.items())
    message = "%0A".join(escaped(line, _LONGEST_LINE).replace("%", "%25") for line in lines)
    return f"::{_LEVELS[severity]} {','.join(named)}::{message}"


@contextmanager
def commands_stopped() -> Iterator[None]:
    """The runner obeys no line that is printed meanwhile, since no input can guess the token."""
    token = os.urandom(16).hex()
    print(f"::stop-commands::{token}", flush=True)
    try:
        yield
    finally:
        print(f"::{token}::", flush=True)


def in_repository(file: str) -> str | None:
    """The path by which an annotation names a file, if the file is in the checkout."""
    top = Path(os.path.realpath(os.environ.get("GITHUB_WORKSPACE", ".")))
    path = Path(os.path.realpath(file))
    return str(path.relative_to(top)) if os.path.isfile(path) and top in path.parents else None


def add_to_summary(blocks: Iterable[str]) -> None:
    """Append as many whole blocks of Markdown as fit. Outside a job there is no summary."""
    if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    data = b""
    for block in (f"\n{each}\n".encode() for each in blocks):
        if len(data) + len(block) > LONGEST_SUMMARY:
            data += f"\n{_CUT_SHORT}\n".encode()
            break
        data += block
    try:
        with open(path, "ab") as file:
            file.write(data)
    except OSError as error:
        raise SetupError(f"cannot write the job summary {path}: {error.strerror}") from None
