"""The forms of paths and file modes."""

import re

from pluginwatcher.lint.validation.invalid import Invalid, Invalids
from pluginwatcher.lint.validation.names import Form, matching
from pluginwatcher.manifest.fields import Field


def _has_no_backstep(path: str) -> bool:
    return ".." not in path.split("/")


def _is_descending(path: str) -> bool:
    return not path.startswith("/") and _has_no_backstep(path)


PATH = Form("a path without ..", "a path with no .. in it", _has_no_backstep, 4096)
ABSOLUTE_PATH = Form("an absolute path", "a path that starts with /", matching("(?s)/.*"), 4096)
RELATIVE_PATH = Form(
    "a relative path without ..", "a path with no / at its start and no ..", _is_descending, 4096
)
FILE_IN_VOLUME = Form(
    "a path inside the volume",
    "a path that starts with neither / nor two dots, and has no .. in it",
    lambda path: _is_descending(path) and not path.startswith(".."),
    4096,
)


def file_mode(field: Field) -> Invalids:
    if not 0 <= (mode := field.integer()) <= 0o777:
        fix = "Write a mode from 0 to 0777, such as 0644."
        if re.fullmatch("[0-7]{3}", str(mode)):
            fix = f"Write 0{mode}, or {int(str(mode), 8)} in JSON. Without the 0 it is not octal."
        yield Invalid(field, f"is {mode}, which is not a file mode from 0 to 0777 (511)", fix)
