"""Which files a directory gives, and which of them are parts of a chart or of a kustomization."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.files import read_documents
from pluginwatcher.manifest.kinds import written
from pluginwatcher.model.errors import SetupError

_SUFFIXES = (".yaml", ".yml", ".json")
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")


def files_in(path: str, exclude: Sequence[str] = ()) -> list[str]:
    """The path itself or, for a directory, the YAML and JSON files below it.

    Hidden files are left out, and so is the directory in which Go keeps other projects' sources.
    """
    if path == "-":
        return [path]

    def refuse(error: OSError) -> None:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}")

    def is_wanted(file: str) -> bool:
        return not any(_matches(file, path, glob) for glob in exclude)

    if not os.path.isdir(path):
        return [path] if is_wanted(path) else []
    found: list[str] = []
    for folder, folders, names in os.walk(path, onerror=refuse):
        folders[:] = [n for n in folders if n[0] != "." and is_wanted(os.path.join(folder, n))]
        if os.path.isfile(os.path.join(folder, "vendor", "modules.txt")) and "vendor" in folders:
            folders.remove("vendor")
        names = [n for n in names if n.lower().endswith(_SUFFIXES) and not n.startswith(".")]
        found += filter(os.path.isfile, (os.path.join(folder, name) for name in names))
    return sorted(filter(is_wanted, found))


def _matches(file: str, named: str, glob: str) -> bool:
    """Whether the glob matches the file or a directory above it. ** is any number of directories.

    A glob may start at any depth below the working directory or the path that was named. One that
    starts with ./ starts just there.
    """
    whole, pattern = Path(os.path.abspath(file)), Path(os.path.expanduser(glob))
    if pattern.is_absolute() or pattern.parts[:1] == ("..",):
        return _starts_with(whole.parts, Path(os.path.abspath(pattern)).parts)
    parts = pattern.parts if glob.startswith("./") else ("**", *pattern.parts)
    top = Path(os.path.abspath(named))
    starts = (start for start in (Path.cwd(), top, top.parent) if whole.is_relative_to(start))
    return bool(pattern.parts) and any(
        _starts_with(whole.relative_to(start).parts, parts) for start in starts
    )


def _starts_with(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    places = {0}
    for step in pattern:
        if step == "**" and places:
            places = set(range(min(places), len(parts) + 1))
        else:
            places = {n + 1 for n in places if n < len(parts) and fnmatchcase(parts[n], step)}
    return bool(places)


def is_in_chart_templates(file: str) -> bool:
    folders = Path(os.path.abspath(file)).parents
    return any(e.name == "templates" and os.path.isfile(e.parent / "Chart.yaml") for e in folders)


@dataclass
class Kustomizations:
    """Kustomize reads only the files below a kustomization, so those above a file tell its role."""

    _read: dict[Path, Field | None] = field(default_factory=dict)
    _listed: dict[tuple[Path, str], set[str]] = field(default_factory=dict)

    def is_patch(self, file: str) -> bool:
        keys = ("patches", "patchesStrategicMerge", "patchesJson6902")
        return any(self._listing(file, key) for key in keys)

    def of_resource(self, file: str) -> Field | None:
        """The kustomization that has this file among its resources."""
        return self._listing(file, "resources")

    def _listing(self, file: str, key: str) -> Field | None:
        path = os.path.abspath(file)
        for folder in Path(path).parents:
            if folder not in self._read:
                self._read[folder] = _kustomization_in(folder)
            if found := self._read[folder]:
                if (folder, key) not in self._listed:
                    items = found[key].items() if found[key].type == "a list" else []
                    names = (written(each) or written(each, "path") for each in items)
                    self._listed[folder, key] = {os.path.normpath(folder / each) for each in names}
                if path in self._listed[folder, key]:
                    return found
        return None


def _kustomization_in(folder: Path) -> Field | None:
    for file in filter(os.path.isfile, (folder / name for name in _KUSTOMIZATIONS)):
        with suppress(SetupError):
            return next((e for e in read_documents(str(file)) if e.type == "a mapping"), None)
    return None
