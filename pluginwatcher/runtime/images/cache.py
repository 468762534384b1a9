"""Gives an archive's image as a directory in the user's cache, and unpacks only what that lacks.

A layer is shared only after it has matched its digest, so no archive can spoil another's image.
"""

import errno
import json
import os
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pluginwatcher.host import links
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.security import Accounts
from pluginwatcher.model.text import printable
from pluginwatcher.runtime.images.archive import DAMAGE, Archive, Manifest, open_archive
from pluginwatcher.runtime.images.errors import ImageError
from pluginwatcher.runtime.images.layers import read_layer, unpack_layer
from pluginwatcher.runtime.images.location import cache_bound, make_cache
from pluginwatcher.runtime.images.old_caches import reclaim_old_caches
from pluginwatcher.runtime.images.store import Store
from pluginwatcher.runtime.images.tree import Tree

_LONGEST_ACCOUNTS = 2**22
_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True, kw_only=True)
class Image:
    """No run prunes its files for as long as this object lives."""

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
        return _load_making_room(_existing(os.path.expanduser(path)), name)
    except ImageError as error:
        reason = str(error)
    except DAMAGE as error:
        reason = f"it is truncated or damaged ({printable(str(error), 200)})"
    except OSError as error:
        reason = printable(str(error), 300)
    raise SetupError(f"cannot use the image {printable(os.fspath(path))}: {reason}")


def _existing(path: str) -> Path:
    if not os.path.exists(path):
        raise ImageError(
            "there is no such file. Images are never pulled: "
            "make an archive with `docker save -o FILE IMAGE`"
        )
    return Path(path)


def _load_making_room(path: Path, name: str) -> Image:
    """If the disk is full, give up every image that is not in use, and try once more."""
    bound = cache_bound()
    reclaim_old_caches()
    store = Store(make_cache())
    for _ in range(2 if path.is_file() or path.is_dir() else 1):  # a pipe can be read only once
        try:
            return _load(path, name, store, bound)
        except OSError as error:
            if error.errno not in _DISK_IS_FULL:
                raise
            store.prune(0)
    raise ImageError(
        f"there is no room for it in the cache, {printable(str(store.directory))}. "
        "Free some space, or set XDG_CACHE_HOME to a directory on another disk"
    )


def _load(path: Path, name: str, store: Store, bound: int) -> Image:
    try:
        with open_archive(path, store.directory) as archive:
            manifest = archive.choose(name)
            key = f"image-sha256-{manifest.digest}"
            if not (folder := store.find(key)):
                # We take hold of the layers that we can use, before pruning makes room.
                for _, digest in manifest.layers:
                    store.find(_layer_key(digest))
                store.prune(bound)
                folder = _assemble(key, _merge_layers(archive, manifest, store), store)
        image = _image(manifest, folder)
        weakref.finalize(image, store.release)
        return image
    except BaseException:
        store.release()
        raise
    finally:
        store.prune(bound)


def _layer_key(digest: str) -> str:
    return f"layer-{digest.replace(':', '-')}"


def _merge_layers(archive: Archive, manifest: Manifest, store: Store) -> Tree:
    tree = Tree()
    for number, (file, digest) in enumerate(manifest.layers, 1):
        if not (folder := store.find(key := _layer_key(digest))):
            folder = store.new_folder(key)
            with archive.layer(file) as stream:
                if not unpack_layer(stream, digest, folder, size_below=tree.size):
                    raise ImageError(f"it is damaged: layer {number} does not match its digest")
            folder = store.seal(key, folder)
        tree.apply(read_layer(folder))
    return tree


def _assemble(key: str, tree: Tree, store: Store) -> Path:
    folder = store.new_folder(key)
    tree.write(folder / "root")
    (folder / "owners.json").write_text(json.dumps(tree.owners()), encoding="ascii")
    return store.seal(key, folder)


def _image(manifest: Manifest, folder: Path) -> Image:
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


def _read(root: Path, path: str) -> str:
    try:
        with open(links.resolve_under(str(root), path), encoding="utf-8", errors="replace") as file:
            return file.read(_LONGEST_ACCOUNTS)
    except OSError:
        return ""
