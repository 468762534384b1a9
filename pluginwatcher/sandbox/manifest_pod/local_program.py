"""Finds the program of --exec on this machine, and gives it a path that works in a container."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence

from pluginwatcher.manifest.scripts import Words
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.text import quote

File = str | os.PathLike[str]
Program = File | Sequence[File]


def split_program(program: Program) -> Words:
    """Text is split as a shell would split it. A path, or a list, is taken as it is."""
    if isinstance(program, os.PathLike):
        return (os.path.abspath(program),)
    if not isinstance(program, str):
        return tuple(str(word) for word in program)
    try:
        return tuple(shlex.split(program))
    except ValueError as error:
        raise SetupError(f"cannot split the program {quote(program)}: {error}") from None


def from_this_machine(words: Words) -> Words:
    """The command with absolute paths, since a container has neither our PATH nor our directory."""
    program = os.path.expanduser(words[0])
    if not (found := shutil.which(program)):
        if "/" in program:
            reason = "it is not an executable file" if os.path.exists(program) else "no such file"
        else:
            hint = f"; write ./{program} for the file here" if os.path.isfile(program) else ""
            reason = f"it is not on PATH{hint}"
        raise SetupError(f"cannot run {quote(words[0])}: {reason}")
    return os.path.abspath(found), *map(_absolute, words[1:])


def with_interpreter(words: Words) -> Words:
    """Put the interpreter before a `#!/usr/bin/env NAME` script.

    The user means the NAME on their own PATH, such as a virtual environment's Python.
    """
    if not os.access(words[0], os.R_OK):
        return words
    with open(words[0], "rb") as file:
        line = re.fullmatch(rb"#! *(?:/usr)?/bin/env +([^-\s]\S*)\s*", file.readline(256))
    interpreter = shutil.which(os.fsdecode(line[1])) if line else None
    return (os.path.abspath(interpreter), *words) if interpreter else words


def files_in(words: Words) -> Words:
    return tuple(word for word in words if os.path.isabs(word) and os.path.isfile(word))


def _absolute(word: str) -> str:
    """Make a file's path absolute. A bare name such as `node` stays, as it may be a subcommand."""
    flag, equals, path = word.rpartition("=")
    is_relative = path.startswith(("./", "../")) and os.path.exists(path)
    if is_relative or (re.search(r"[./]", path) and not equals and os.path.isfile(path)):
        return flag + equals + os.path.abspath(path)
    return word
