"""Unpacks an image archive into the user's cache, once for each digest.

A directory gets its digest as its name only when it is whole and every layer is verified. So a run
that is killed, or two that race, leave nothing that a later run would take for an image.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pluginwatcher.host import links
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.security import Accounts
from pluginwatcher.model.text import printable
from pluginwatcher.runtime.images.archive import DAMAGE, Archive, Manifest, open_archive
from pluginwatcher.runtime.images.layers import ImageError, Tree

CACHE_FORMAT = "v2"
"""Raise it whenever the same archive would unpack differently."""
_LONGEST_ACCOUNTS = 2**22


@dataclass(frozen=True, kw_only=True)
class Image:
    root: Path
    """Its files, which other runs share: nobody may write there."""
    owners: Path
    """The list of the owners and modes that the files themselves do not have."""
    accounts: Accounts
    entrypoint: tuple[str, ...]
    cmd: tuple[str, ...]
    env: Mapping[str, str]
    working_dir: str
    stop_signal: str

    def has_program(self, program: str, search_path: str) -> bool:
        """Whether an absolute path, or a bare name, is in the image."""
        directories = [""] if "/" in program else search_path.split(":")
        return not program.startswith((".", "~")) and any(
            self._has(f"{directory}/{program}") for directory in directories
        )

    def _has(self, path: str) -> bool:
        try:
            return os.path.exists(links.resolve_under(str(self.root), path))
        except OSError:
            return False


def load_image(path: str | os.PathLike[str], name: str = "") -> Image:
    """The archive's image for this machine. If it has several, `name` says which."""
    try:
        with open(_existing(os.path.expanduser(path)), "rb") as file:
            cache = _cache()
            with open_archive(file, cache) as archive:
                manifest = archive.choose(name)
                folder = cache / f"sha256-{manifest.digest}"
                if not folder.is_dir():
                    _unpack(archive, manifest, folder)
    except ImageError as error:
        reason = str(error)
    except DAMAGE as error:
        reason = f"it is truncated or damaged ({printable(str(error), 200)})"
    except OSError as error:
        reason = printable(str(error), 300)
    else:
        pairs = (variable.partition("=") for variable in manifest.env)
        return Image(
            root=(root := folder / "root"),
            owners=folder / "owners.json",
            accounts=Accounts(manifest.user, _read(root, "/etc/passwd"), _read(root, "/etc/group")),
            entrypoint=manifest.entrypoint,
            cmd=manifest.cmd,
            env={key: value for key, _, value in pairs if key},
            working_dir=manifest.working_dir,
            stop_signal=manifest.stop_signal,
        )
    raise SetupError(f"cannot use the image {printable(os.fspath(path))}: {reason}")


def _read(root: Path, path: str) -> str:
    try:
        with open(links.resolve_under(str(root), path), encoding="utf-8", errors="replace") as file:
            return file.read(_LONGEST_ACCOUNTS)
    except OSError:
        return ""


def _existing(path: str) -> str:
    if os.path.isdir(path):
        raise ImageError("it is a directory. Pack an OCI layout with `tar -C DIR -cf FILE .`")
    if not os.path.exists(path):
        raise ImageError(
            "there is no such file. Images are never pulled: "
            "make an archive with `docker save -o FILE IMAGE`"
        )
    return path


def _cache() -> Path:
    home = os.environ.get("XDG_CACHE_HOME", "")
    base = home if os.path.isabs(home) else os.path.expanduser("~/.cache")
    cache = Path(base, "pluginwatcher", "images", CACHE_FORMAT).absolute()
    try:
        # Private, because an image may hold secrets, and directories that anybody can write to.
        cache.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImageError(
            f"cannot make the cache {cache}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a directory that you can write to"
        ) from None
    # Under `sudo -E` it is another user's, but a container's root must own its image's files.
    if cache.stat().st_uid != os.geteuid():
        (cache := cache / f"user-{os.geteuid()}").mkdir(0o700, exist_ok=True)
    return cache


def _unpack(archive: Archive, manifest: Manifest, folder: Path) -> None:
    partial = folder.with_name("partial")
    with folder.with_name("lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.is_dir():
            return
        # Only the lock's holder works here, so anything that we find is from a killed run.
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            tree = Tree(partial)
            for file, digest in manifest.layers:
                with archive.layer(file) as layer:
                    tree.apply(layer, digest)
            (whole := partial / "image").mkdir()
            tree.write(whole / "root")
            (whole / "owners.json").write_text(json.dumps(tree.owners()), encoding="ascii")
            whole.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
