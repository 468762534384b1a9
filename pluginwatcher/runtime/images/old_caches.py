"""Removes the caches that earlier releases have left, which were never pruned.

Those releases hold no lock on an image that they use. So we look for their processes, and leave the
work to a later run if there may be one.
"""

import fcntl
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from pluginwatcher.host import proc
from pluginwatcher.runtime.images.location import images_directory

_OLD_NAME = re.compile(r"sha256-[0-9a-f]{64}|partial|lock")
_FORKER = re.compile(r"from pluginwatcher\.[a-z.]+\.forker import main")
"""In the command line of the process that starts the containers, in every release."""


def reclaim_old_caches() -> None:
    images = images_directory(os.environ)
    for name in ("v1", f"v2/user-{os.geteuid()}", "v2"):
        with suppress(OSError):
            if _our_entries(images / name) and not _may_be_in_use(images):
                _reclaim(images / name)


def _our_entries(cache: Path) -> list[Path]:
    return [
        each
        for each in cache.iterdir()
        if _OLD_NAME.fullmatch(each.name)
        and not each.is_symlink()
        and each.is_dir() == (each.name != "lock")
        and each.stat().st_uid == os.geteuid()
    ]


def _reclaim(cache: Path) -> None:
    """By those releases' own rules, so one that starts meanwhile never finds half an image."""
    with (cache / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        (partial := cache / "partial").mkdir(exist_ok=True)
        for each in _our_entries(cache):
            if each.name.startswith("sha256-"):
                each.rename(partial / f"{each.name}-{os.urandom(4).hex()}")
        shutil.rmtree(partial)
        if not _may_be_in_use(images_directory(os.environ)):
            (cache / "lock").unlink()
            cache.rmdir()


def _may_be_in_use(images: Path) -> bool:
    """Whether another `check --image` is running with this cache, or anything else runs a pod."""
    commands = {pid: proc.command_line(pid) for pid in proc.process_ids()}
    forkers = {pid for pid, words in commands.items() if any(map(_FORKER.search, words))}
    runs = {next(proc.ancestors(pid), pid) for pid in forkers} - forkers
    runs |= {pid for pid, line in commands.items() if "check" in line and proc.flag(line, "image")}
    runs -= {os.getpid(), *proc.ancestors(os.getpid())}
    return any(_may_use(pid, images) for pid in runs)


def _may_use(pid: int, images: Path) -> bool:
    variables = proc.read(f"/proc/{pid}/environ").split("\0")
    environment = dict(each.split("=", 1) for each in variables if "=" in each)
    return not environment or proc.is_same(images_directory(environment), images)
