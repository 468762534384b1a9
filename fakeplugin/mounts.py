"""The two ways in which a fake CSI driver shows one directory at another: a link, or a mount."""

import os
import re
from pathlib import Path

_MS_BIND = 0x1000


class Linker:
    """Puts a symbolic link in place of the directory. It needs no rights, and never mounts."""

    def is_bound(self, path: Path) -> bool:
        return path.is_symlink()

    def bind(self, source: Path, path: Path) -> None:
        """Show the source at the path, which must be an empty directory."""
        if not path.is_symlink():
            path.rmdir()
            path.symlink_to(source.resolve())

    def unbind(self, path: Path) -> None:
        """Undo each bind at the path, which leaves the directory that was there before."""
        if path.is_symlink():
            path.unlink()
            path.mkdir(0o750)


class Mounter(Linker):
    """Makes bind mounts. With `may_link`, it links where it is not allowed to mount."""

    def __init__(self, *, may_link: bool) -> None:
        self._may_link = may_link

    def is_bound(self, path: Path) -> bool:
        return path.is_symlink() or _is_mount_point(path)

    def bind(self, source: Path, path: Path) -> None:
        if path.is_symlink():  # a mount would follow the link
            return
        try:
            _call("mount", path, bytes(source), bytes(path), None, _MS_BIND, None)
        except PermissionError:
            if not self._may_link:
                raise
            super().bind(source, path)

    def unbind(self, path: Path) -> None:
        super().unbind(path)
        while _is_mount_point(path):
            _call("umount", path, bytes(path))


def _is_mount_point(path: Path) -> bool:
    """Ask the mount table, since a bind within one file system changes nothing in stat."""
    escaped = re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % found[0][0], bytes(path.resolve()))
    lines = Path("/proc/self/mountinfo").read_bytes().split(b"\n")
    return any(line.split(b" ")[4:5] == [escaped] for line in lines)


def _call(function: str, path: Path, *arguments: object) -> None:
    import ctypes  # a fake that mounts nothing starts sooner without it

    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}", str(path))
