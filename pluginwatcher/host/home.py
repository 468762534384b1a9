"""Keeps the keys and kubeconfigs in the user's home directory from the programs that we start."""

import os
import pwd
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pluginwatcher.host.janitor import temporary_directory
from pluginwatcher.host.layout import MAX_LINKS

_CREDENTIALS = (
    *(".aws", ".azure", ".config/gcloud", ".docker", ".git-credentials", ".gnupg", ".kube"),
    *(".netrc", ".npmrc", ".pypirc", ".ssh"),
)
"""These stay hidden even if the user names them. A container has no network to use them on."""
_CODE = ("bin", "sbin", "lib", "lib64", "libexec", "pyvenv.cfg")
"""What a program needs of a folder such as ~/.local or ~/.cargo, which also holds keys."""
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".sh", ".jar")


@contextmanager
def without_kube_directory(home: str) -> Iterator[str]:
    """A directory to give a command as HOME. It links to everything in the real one but .kube.

    This needs no namespace, so it also works where those are forbidden. What the command adds to
    the directory is copied to the real one at the end.
    """
    with temporary_directory("/tmp/pw-") as substitute:
        links = {path.name: path for path in _entries(Path(home).absolute())}
        for name in links.keys() - {".kube"}:
            Path(substitute, name).symlink_to(links[name])
        try:
            yield substitute
        finally:
            for path in _entries(Path(substitute)):
                with suppress(OSError):  # it is a socket, or the real home would have refused it
                    is_ours = path.is_symlink() and path.readlink() == links.get(path.name)
                    if not is_ours and path.name != ".kube":
                        _copy(path, Path(home, path.name))


def _copy(source: Path, target: Path) -> None:
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.copy2(source, target, follow_symlinks=False)


def dot_files_to_hide(user_words: Iterable[str]) -> list[str]:
    """The home directory's dot files, without those that a container needs in order to run.

    The words are those of the user's own command and variables. A manifest's words must not be
    among them, or a manifest could name a file in order to see it.
    """
    homes = _homes()
    needed = {each for path in _needed(user_words, homes) for each in _along_links(path)}
    hidden = []
    for home in homes:
        never = [home / name for name in _CREDENTIALS]
        kept = {path for path in needed if home in path.parents}
        ways = {parent for path in kept for parent in path.parents}
        ahead = [path for path in _entries(home) if path.name.startswith(".")]
        while ahead:
            if (path := ahead.pop()) in never or not (path in kept or path in ways):
                hidden.append(path)
            elif path in kept:
                hidden += [each for each in never if path in each.parents and each.exists()]
            elif not path.is_symlink():
                ahead += _entries(path)
    return sorted(map(str, hidden))


def _homes() -> set[Path]:
    """Under sudo, the caller's home counts too. /root is the HOME of every container."""
    homes = {"/root", os.path.expanduser("~"), os.path.expanduser(f"~{os.getenv('SUDO_USER', '')}")}
    with suppress(KeyError):
        homes.add(pwd.getpwuid(os.geteuid()).pw_dir)
    return {Path(os.path.realpath(home)) for home in homes if os.path.isabs(home)}


def _needed(user_words: Iterable[str], homes: set[Path]) -> Iterator[Path]:
    """A wrapper script may start our own Python, or any program on the user's PATH."""
    yield from (home / ".local/lib" for home in homes)  # where pip install --user puts packages
    yield from _absolute([sys.prefix, sys.base_prefix, *sys.path, str(Path(__file__).parents[2])])
    with suppress(FileNotFoundError):
        yield Path.cwd()
    for directory in _absolute(os.get_exec_path()):
        yield from _installation(directory, homes)
    for word in user_words:
        for path in _absolute([word, word.partition("=")[2], *re.split(r"""[\s=:;,"']""", word)]):
            yield path
            if os.path.isfile(path) and (os.access(path, os.X_OK) or path.suffix in _SCRIPTS):
                for program in (*_along_links(path), *_along_links(_interpreter(path))):
                    yield program
                    if os.path.isfile(program):
                        yield from _installation(program.parent, homes)


def _installation(directory: Path, homes: set[Path]) -> Iterator[Path]:
    """A directory of programs, and the libraries that are installed beside it."""
    prefix = directory.parent
    yield directory
    if directory.name in ("bin", "sbin") and Path(os.path.realpath(prefix.parent)) in homes:
        yield from (prefix / name for name in _CODE)
    elif directory.name in ("bin", "sbin", "shims"):
        yield prefix


def _interpreter(program: Path) -> Path:
    """What a script's #! line names. Any other program is its own interpreter."""
    with suppress(OSError), program.open("rb") as file:
        if line := re.match(rb"#! *(/[^\s\0]+)", file.read(256)):
            return Path(os.fsdecode(line[1]))
    return program


def _along_links(path: Path) -> Iterator[Path]:
    """Each link that is followed on the way to a path, and then the real path."""
    for _ in range(MAX_LINKS):
        link = next(filter(os.path.islink, [*reversed(path.parents), path]), None)
        if link is None:
            break
        yield link
        path = Path(os.path.normpath(link.parent / link.readlink() / path.relative_to(link)))
    yield path


def _absolute(texts: Iterable[str]) -> set[Path]:
    return {Path(os.path.normpath(text)) for text in texts if text.startswith("/")}


def _entries(directory: Path) -> list[Path]:
    try:
        return list(directory.iterdir())
    except OSError:  # it is missing, a file, or not ours to read
        return []
