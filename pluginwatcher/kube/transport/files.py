"""Which kubeconfig files are read, and how several are merged: as in kubectl, the first wins."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pluginwatcher.host import links
from pluginwatcher.kube.transport.errors import ConfigError
from pluginwatcher.kube.transport.fields import Fields, Warn, parse, read_file
from pluginwatcher.kube.transport.kuberc import find_kuberc
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.text import quote


@dataclass(frozen=True)
class Kubeconfig:
    paths: tuple[Path, ...]
    context: str = ""
    """If it is empty, current-context decides."""
    root: Path | None = None
    """Where a node's root directory is mounted, if these paths and those in the files are its."""
    kuberc: Path | None = None
    """The file whose policy says which exec plugins may run."""

    @classmethod
    def as_kubectl_finds(
        cls, given: Path | None, context: str, kuberc: Path | None = None
    ) -> "Kubeconfig":
        """The given file, or else the existing files of KUBECONFIG, or else ~/.kube/config."""
        kuberc = find_kuberc(kuberc)
        if given:
            return cls((given,), context, kuberc=kuberc)
        listed = os.environ.get("KUBECONFIG") or ""
        names = listed.split(os.pathsep) if listed else [os.path.expanduser("~/.kube/config")]
        if paths := [Path(name) for name in dict.fromkeys(names) if os.path.exists(name)]:
            return cls(tuple(paths), context, kuberc=kuberc)
        if listed:
            raise SetupError(f"KUBECONFIG is {quote(listed)}, but no such file exists")
        raise SetupError(f"{names[0]} does not exist: give --kubeconfig, or set KUBECONFIG")

    def on_node(self, root: Path) -> "Kubeconfig":
        """The same files under a node's root. A path may already start with that root.

        Files that only we have, such as one that was copied into our container, stay ours.
        """
        root = Path(os.path.abspath(root))
        paths = [Path(os.path.abspath(each)) for each in self.paths]
        theirs = [Path("/", e.relative_to(root)) if e.is_relative_to(root) else e for e in paths]
        if not any(os.path.exists(locate(each, root)) for each in theirs) and all(
            os.path.exists(each) and not each.is_relative_to(root) for each in paths
        ):
            return self
        return replace(self, paths=tuple(theirs), root=root)

    def __str__(self) -> str:
        return os.pathsep.join(map(str, self.paths))


def locate(path: Path, root: Path | None) -> Path:
    """Our path to a file of the node whose root is `root`. Links are followed inside that root."""
    return path if root is None else Path(links.locate(str(root), str(path)))


@dataclass(frozen=True)
class Folder:
    """The folder of a kubeconfig. Paths in the file are relative to it."""

    path: Path
    root: Path | None

    def beside(self, file: str) -> Path:
        """As in Go, `..` is resolved in the text, without following symbolic links."""
        return Path(file if os.path.isabs(file) else os.path.normpath(self.path / file))


@dataclass(frozen=True)
class Entry:
    """A context, a cluster or a user."""

    fields: Fields
    folder: Folder
    """The folder of the file that has the entry."""


class Files:
    def __init__(self, kubeconfig: Kubeconfig, warn: Warn) -> None:
        self._paths, self._root, self._warn = kubeconfig.paths, kubeconfig.root, warn
        self._documents: dict[Path, Fields] = {}
        for path in self._paths:
            with self._naming_file_in_errors(path):
                content = read_file(locate(path, self._root), "the file")
                document = self._documents[path] = Fields(parse(content, warn))
                for key, value in (("apiVersion", "v1"), ("kind", "Config")):
                    if document.text(key) not in ("", value):
                        raise ConfigError(f"{key} must be {value}")

    def current_context(self) -> str:
        names = [document.text("current-context") for document in self._documents.values()]
        return next(filter(None, names), "")

    def entry(self, kind: str, name: str) -> Entry | None:
        """The first context, cluster or user of this name. Later files add no fields to it."""
        entries: list[Entry] = []
        for path, document in self._documents.items():
            with self._naming_file_in_errors(path):
                found = [
                    each for each in document.mappings(f"{kind}s") if each.text("name") == name
                ]
                if len(found) > 1:
                    raise ConfigError(f"{kind}s has {quote(name)} more than once")
                if found and not entries:
                    folder = Folder(path.absolute().parent, self._root)
                    entries.append(Entry(Fields(found[0].raw(kind), kind), folder))
                    found[0].warn_of_unread(self._warn)
        return entries[0] if entries else None

    def warn_of_unread(self) -> None:
        for document in self._documents.values():
            # These hold other programs' settings.
            document.raw("preferences")
            document.raw("extensions")
            document.warn_of_unread(self._warn)

    @contextmanager
    def _naming_file_in_errors(self, path: Path) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            if len(self._paths) == 1:
                raise
            raise ConfigError(f"in {path}, {error}") from None
