"""Turns a path as the node spells it into one that we can open."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pluginwatcher.host import links
from pluginwatcher.host.sockets import is_abstract


@dataclass(frozen=True)
class NodeFiles:
    host_root: str = ""
    """Where the node's / is mounted. Empty if it is our own."""

    def locate(self, path: str | Path) -> str:
        """Our path to the file. An absolute link leads to the node's file, and not to ours."""
        path = str(path)
        if not self.host_root or is_abstract(path) or path.startswith("/proc/"):
            return path
        return links.locate(self.host_root, path)

    def on_node(self, given: Path) -> Path:
        """A path that the user gave, with or without the host root before it."""
        path = Path(os.path.abspath(given))
        is_prefixed = self.host_root and path.is_relative_to(self.host_root)
        return "/" / path.relative_to(self.host_root) if is_prefixed else path

    def stat(self, path: str | Path) -> os.stat_result | None:
        with suppress(OSError, ValueError):
            return os.stat(self.locate(path))
        return None

    def is_directory(self, path: str | Path) -> bool:
        return os.path.isdir(self.locate(path))

    def names_in(self, directory: str | Path) -> list[str]:
        """The names in a directory, or none if it cannot be listed."""
        with suppress(OSError, ValueError):
            return sorted(os.listdir(self.locate(directory)))
        return []
