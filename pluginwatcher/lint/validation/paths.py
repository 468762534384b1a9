"""The forms of paths and file modes."""

import re
from posixpath import normpath

from pluginwatcher.lint.validation.invalid import Invalid, Invalids
from pluginwatcher.lint.validation.names import Form, matching
from pluginwatcher.manifest.fields import Field


def _has_no_backstep(path: str) -> bool:
    return ".." not in path.split("/")


def _is_descending(path: str) -> bool:
    return not path.startswith("/") and _has_no_backstep(path)


def _without_root(path: str) -> str:
    return path.lstrip("/")


PATH = Form("a plain path", 'a path with no ".." in it', _has_no_backstep, mend=normpath)
ABSOLUTE_PATH = Form(
    "an absolute path", 'a path that starts with "/"', matching("(?s)/.*"), mend="/{}".format
)
RELATIVE_PATH = Form(
    "a plain relative path",
    'a path with no "/" at its start and no ".." in it',
    _is_descending,
    mend=_without_root,
)
FILE_IN_VOLUME = Form(
    "a path inside the volume",
    'a path that starts with neither "/" nor two dots, and has no ".." in it',
    lambda path: _is_descending(path) and not path.startswith(".."),
    mend=_without_root,
)


def file_mode(field: Field) -> Invalids:
    if not 0 <= (mode := field.integer()) <= 0o777:
        fix = "Write a mode from 0 to 0777, such as 0644."
        if re.fullmatch("[0-7]{3}", str(mode)):
            fix = f"Write 0{mode}, or {int(str(mode), 8)} in JSON. Without the 0 it is not octal."
        yield Invalid(field, f"is {mode}, which is not a file mode from 0 to 0777 (511)", fix)
