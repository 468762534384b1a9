"""Which kubeconfig files are read, and how several are merged: as in kubectl, the first wins."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pluginwatcher.kube.transport.errors import ConfigError
from pluginwatcher.kube.transport.fields import Fields, Warn, parse, read_file
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.text import quote


@dataclass(frozen=True)
class Kubeconfig:
    paths: tuple[Path, ...]
    context: str = ""
    """If it is empty, current-context decides."""

    @classmethod
    def as_kubectl_finds(cls, given: Path | None, context: str) -> "Kubeconfig":
        """The given file, or else the existing files of KUBECONFIG, or else ~/.kube/config."""
        if given:
            return cls((given,), context)
        listed = os.environ.get("KUBECONFIG") or ""
        names = listed.split(os.pathsep) if listed else [os.path.expanduser("~/.kube/config")]
        if paths := [Path(name) for name in dict.fromkeys(names) if os.path.exists(name)]:
            return cls(tuple(paths), context)
        if listed:
            raise SetupError(f"KUBECONFIG is {quote(listed)}, but no such file exists")
        raise SetupError(f"{names[0]} does not exist: give --kubeconfig, or set KUBECONFIG")

    def __str__(self) -> str:
        return os.pathsep.join(map(str, self.paths))


@dataclass(frozen=True)
class Entry:
    """A context, a cluster or a user."""

    fields: Fields
    folder: Path
    """The folder of the file that has the entry. Paths in the entry are relative to it."""


class Files:
    def __init__(self, paths: Sequence[Path], warn: Warn) -> None:
        self._paths, self._warn = paths, warn
        self._documents: dict[Path, Fields] = {}
        for path in paths:
            with self._naming_file_in_errors(path):
                document = self._documents[path] = Fields(parse(read_file(path, "the file"), warn))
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
                    entries.append(Entry(Fields(found[0].raw(kind), kind), path.absolute().parent))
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
