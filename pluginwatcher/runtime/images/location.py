"""Where the cache is, and how large it may grow."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.quantity import parse_quantity
from pluginwatcher.model.text import printable, quote
from pluginwatcher.runtime.images.errors import ImageError

CACHE_FORMAT = "v3"
"""Raise it whenever the same archive would unpack differently."""
BOUND_VARIABLE, DEFAULT_BOUND = "PLUGINWATCHER_IMAGE_CACHE_SIZE", "5Gi"


def cache_bound() -> int:
    """In bytes."""
    text = os.environ.get(BOUND_VARIABLE) or DEFAULT_BOUND
    if not text[0].isdigit() or (size := parse_quantity(text)) is None:
        raise SetupError(f"{BOUND_VARIABLE} is {quote(text)}, but must be a size such as 500Mi")
    return int(size)


def images_directory(environment: Mapping[str, str]) -> Path:
    """Where a process with this environment keeps its cache, whatever its release."""
    base = environment.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = f"{environment.get('HOME', os.path.expanduser('~'))}/.cache"
    return Path(base, "pluginwatcher", "images").absolute()


def make_cache() -> Path:
    cache = images_directory(os.environ) / CACHE_FORMAT
    try:
        for directory in reversed(cache.parents):
            _make(directory, 0o777)
        # Private, because an image may hold secrets, and directories that anybody can write to.
        _make(cache, 0o700)
        # Under `sudo -E` it is another user's, but a container's root must own its image's files.
        if cache.stat().st_uid != os.geteuid():
            (cache := cache / f"user-{os.geteuid()}").mkdir(0o700, exist_ok=True)
    except OSError as error:
        raise ImageError(
            f"cannot make the cache {printable(str(cache))}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a directory that you can write to"
        ) from None
    return cache


def _make(directory: Path, mode: int) -> None:
    if directory.is_dir():
        return
    directory.mkdir(mode, exist_ok=True)
    # A first run under `sudo -E` must not lock the user out of their own cache.
    above = directory.parent.stat()
    if str(above.st_uid) == os.environ.get("SUDO_UID"):
        with suppress(OSError):
            os.chown(directory, above.st_uid, above.st_gid, follow_symlinks=False)
