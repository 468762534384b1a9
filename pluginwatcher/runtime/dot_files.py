"""Chooses what to hide of the home directory from a container that has this machine's files."""

import os
import pwd
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from pluginwatcher.host import links
from pluginwatcher.runtime.home import entries

_CREDENTIALS = (
    *(".aws", ".azure", ".config/gcloud", ".docker", ".git-credentials", ".gnupg", ".kube"),
    *(".netrc", ".npmrc", ".pypirc", ".ssh"),
)
"""These stay hidden even if the user names them. A container has no network to use them on."""
_CODE = ("bin", "sbin", "lib", "lib64", "libexec", "pyvenv.cfg")
"""What a program needs of a folder such as ~/.local or ~/.cargo, which also holds keys."""
_SHARED = (".cache", ".config", ".local", ".local/share", ".local/state")
"""Many programs keep their data in these, so we never show one whole for a single program."""
_LONGEST_SCRIPT = 64 * 1024
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".sh", ".jar")


def dot_files_to_hide(user_words: Iterable[str]) -> list[str]:
    """The home directory's dot files, without those that a container needs in order to run.

    The words are those of the user's own command and variables. A manifest's words must not be
    among them, or a manifest could name a file in order to see it.
    """
    homes = _homes()
    needed = _needed_along_links(user_words, homes)
    hidden = []
    for home in homes:
        never = {home / name for name in _CREDENTIALS}
        kept = {path for path in needed if path.parts[: len(home.parts)] == home.parts} - {home}
        ways = {parent for path in kept for parent in path.parents}
        ahead = [path for path in entries(home) if path.name.startswith(".")]
        while ahead:
            if (path := ahead.pop()) in never or not (path in kept or path in ways):
                hidden.append(path)
            elif path in kept:
                hidden += [each for each in never if each.is_relative_to(path) and each.exists()]
            elif not path.is_symlink():
                ahead += entries(path)
    return sorted(map(str, hidden))


def ways_to(user_words: Iterable[str]) -> list[str]:
    """What a container needs in order to run, and the directories that lead there."""
    needed = _needed_along_links(user_words, _homes())
    ways = {each for path in needed for each in (path, *path.parents)}
    return sorted(str(each) for each in ways if os.path.exists(each))


def named_dot_files(text: str, user_words: Iterable[str]) -> list[str]:
    """The hidden dot files that a text, such as an error message, has a path to or into."""
    paths = {each for path in _paths_in(text) for each in (path, *path.parents)}
    return [each for each in dot_files_to_hide(user_words) if Path(each) in paths]


def _homes() -> frozenset[Path]:
    """Under sudo, the caller's home counts too. /root is the HOME of every container."""
    homes = {"/root", os.path.expanduser("~"), os.path.expanduser(f"~{os.getenv('SUDO_USER', '')}")}
    with suppress(KeyError):
        homes.add(pwd.getpwuid(os.geteuid()).pw_dir)
    return frozenset(_real(Path(home)) for home in homes if os.path.isabs(home))


def _needed_along_links(user_words: Iterable[str], homes: frozenset[Path]) -> set[Path]:
    of_any = _needed_by_any(homes, tuple(sys.path), tuple(os.get_exec_path()))
    return of_any | {each for path in _needed(user_words, homes) for each in _along_links(path)}


@lru_cache(maxsize=1)
def _needed_by_any(
    homes: frozenset[Path], python_path: tuple[str, ...], exec_path: tuple[str, ...]
) -> set[Path]:
    """Any script may start our Python, or anything on PATH. A check asks this dozens of times."""
    paths = {home / ".local/lib" for home in homes}  # where pip install --user puts packages
    paths |= _absolute([sys.prefix, sys.base_prefix, *python_path, str(Path(__file__).parents[2])])
    paths |= {path for each in _absolute(exec_path) for path in _installation(each, homes)}
    return {each for path in paths for each in _along_links(path)}


def _needed(user_words: Iterable[str], homes: frozenset[Path]) -> Iterator[Path]:
    """The further paths that a container with these words may need."""
    with suppress(FileNotFoundError):
        yield Path.cwd()
    yield from (named := {path for word in user_words for path in _paths_in(word)})
    for program in _programs(named):
        for path in _along_links(program):
            yield path
            if os.path.isfile(path):
                yield from _installation(path.parent, homes)


def _programs(paths: set[Path]) -> set[Path]:
    """The programs among the paths, and the programs that those name if they are scripts."""
    found: set[Path] = set()
    while paths := set(filter(_is_program, paths)) - found:
        found |= paths
        paths = {path for each in paths for path in _paths_in(_script(each))}
    return found


def _is_program(path: Path) -> bool:
    return os.path.isfile(path) and (os.access(path, os.X_OK) or path.suffix in _SCRIPTS)


def _script(program: Path) -> str:
    """The text of a script that starts with #!, or nothing for any other file."""
    with suppress(OSError), program.open("rb") as file:
        if file.read(2) == b"#!":
            return os.fsdecode(file.read(_LONGEST_SCRIPT))
    return ""


def _installation(directory: Path, homes: frozenset[Path]) -> Iterator[Path]:
    """A directory of programs, and the libraries that are installed beside it."""
    prefix, shared = directory.parent, {home / name for home in homes for name in _SHARED}
    if _real(directory) not in shared:
        yield directory
    if directory.name in ("bin", "sbin", "shims"):
        is_dot_folder = directory.name != "shims" and _real(prefix.parent) in homes
        is_mixed = is_dot_folder or _real(prefix) in shared
        yield from (prefix / name for name in _CODE) if is_mixed else [prefix]
        for file in prefix.glob("lib/python*/site-packages/*.pth"):  # as of an editable install
            with suppress(OSError):
                yield from _absolute(os.fsdecode(file.read_bytes()).splitlines())


def _along_links(path: Path) -> list[Path]:
    """Each link that is followed on the way to a path, and then the real path."""
    found = []

    def note_link(step: str) -> str | None:
        if target := links.read_link(step):
            found.append(Path(step))
        return target

    with suppress(OSError):  # a loop has no real path
        found.append(Path(links.resolve(str(path), note_link)))
    return found


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _paths_in(text: str) -> set[Path]:
    return _absolute([text, text.partition("=")[2], *re.split(r"""[\s\0=:;,"'()]""", text)])


def _absolute(texts: Iterable[str]) -> set[Path]:
    return {Path(os.path.normpath(text)) for text in texts if text.startswith("/")}
