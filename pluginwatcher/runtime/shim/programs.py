"""Says why a program could not be executed, where the kernel gives only an error number."""

import errno
import os
import re

_HEADER_BYTES = 4096
_INTERPRETER = rb"#![ \t]*([^ \t\n\0]+)"
_LOADER = rb"(?s)\x7fELF.*?(/(?:[\w.+-]+/)*ld[\w.+-]*\.so[.\d]*)\0"


def fault_of(program: str, search_path: list[str], error: OSError) -> str | None:
    """What is wrong with the program's own files. None if the cause may lie in this machine."""
    places = [program] if "/" in program else [os.path.join(d, program) for d in search_path]
    file = next(filter(os.path.exists, places), None)
    if error.errno == errno.ENOEXEC:
        return f"{error.strerror}: it is neither a program for this machine nor a script with #!"
    if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES):
        return None
    if file is None:
        where = "" if "/" in program else " in any directory of PATH"
        closed = ": its user may not enter the directory" if error.errno == errno.EACCES else where
        return f"{error.strerror}{closed}"
    if fault := _not_executable(file):
        return f"{error.strerror}: it {fault}"
    needed = _interpreter_of(file)
    if error.errno != errno.EACCES:
        named = f" ({needed!r})" if needed else ""  # repr shows the \r of a Windows line end
        return f"it is there, but the interpreter or dynamic loader that it names{named} is not"
    if needed and os.path.exists(needed) and (fault := _not_executable(needed)):
        return f"{error.strerror}: its interpreter {needed} {fault}"
    return None


def _not_executable(file: str) -> str | None:
    if os.path.isdir(file):
        return "is a directory"
    mode = os.stat(file).st_mode & 0o777
    if not mode & 0o111:
        return f"is not executable, as its mode is {mode:o}"
    if not (os.access(file, os.X_OK, effective_ids=True) or os.statvfs(file).f_flag & os.ST_NOEXEC):
        return "may be executed only by another user, and the container lacks DAC_OVERRIDE"
    return None


def _interpreter_of(file: str) -> str | None:
    """The program that a script names after #!, or the dynamic loader of an ELF file."""
    try:
        with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as opened:
            header = opened.read(_HEADER_BYTES) or b""
    except OSError:
        return None
    found = re.match(_INTERPRETER, header) or re.match(_LOADER, header)
    return os.fsdecode(found[1]) if found else None
