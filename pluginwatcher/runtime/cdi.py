"""Reads directories of CDI specs, and resolves ids as a runtime does when it creates a container.

An invalid file is ignored as a whole. The ids that other files define still resolve.
"""

import json
import os
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from pluginwatcher.model.cdi import CdiSpec, Edits, InvalidSpec, is_id, merged, parse_spec
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.text import quote, quote_all

LARGEST_SPEC = 4 * 2**20

_TOO_NEW = "1.1.0"
_DEVICE_TYPES = {stat.S_IFBLK: "b", stat.S_IFCHR: "cu", stat.S_IFIFO: "p"}


@dataclass(frozen=True)
class Problem:
    rule: str
    message: str
    path: str = ""
    """The path that the host lacks, if that is the problem."""


@dataclass(frozen=True)
class Resolution:
    edits: Edits
    """The variables, mounts and devices that the resolved ids add to the container."""
    problems: tuple[Problem, ...]


@dataclass
class _Specs:
    definitions: dict[str, dict[Path, CdiSpec]] = field(default_factory=dict)
    """For each id, the files that define it in the last directory that has any."""
    dropped: list[tuple[bytes, str]] = field(default_factory=list)
    """The text of each file that a runtime does not use, and why."""


def resolve(
    ids: Iterable[str], directories: Sequence[Path], locate: Callable[[str], str] = lambda p: p
) -> Resolution:
    """Look up CDI ids. A later directory wins. `locate` maps a spec's host path to our own."""
    wanted = dict.fromkeys(ids)
    specs = _read(directories if wanted else ())
    used: set[CdiSpec] = set()
    parts, problems = [], []
    for id_ in wanted:
        if len(files := specs.definitions.get(id_, {})) != 1:
            why = _why_unresolved(id_, specs, directories)
            problems.append(Problem("cdi-unresolved", f"the CDI id {quote(id_)} {why}"))
            continue
        [(file, spec)] = files.items()
        if spec not in used and spec.least_version != spec.version == _TOO_NEW:
            message = f"{file} has cdiVersion {_TOO_NEW}, but {spec.least_version} would do"
            problems.append(Problem("cdi-version-too-new", message))
        parts += [spec.devices[id_]] if spec in used else [spec.common, spec.devices[id_]]
        used.add(spec)
    edits = merged(parts)
    return Resolution(edits, (*problems, *_missing_on_host(edits, locate)))


def defined_ids(directories: Sequence[Path]) -> set[str]:
    return set(_read(directories).definitions)


def annotated_ids(annotations: Mapping[str, str]) -> list[str]:
    """The ids that a container's annotations ask for."""
    lists = (value for key, value in annotations.items() if key.startswith("cdi.k8s.io/"))
    return [id_ for each in lists for id_ in each.split(",")]


def _read(directories: Sequence[Path]) -> _Specs:
    specs = _Specs()
    for directory in directories:
        found: dict[str, dict[Path, CdiSpec]] = {}
        for path in sorted(
            p for p in [*directory.glob("*"), *directory.glob("*/*")] if p.is_file()
        ):
            is_read = path.parent == directory and path.name.endswith((".json", ".yaml"))
            text = b""
            try:
                with path.open("rb") as file:
                    text = file.read(LARGEST_SPEC + 1)
                if not is_read:
                    why = f"{path} is not read: only *.json and *.yaml are, and no subdirectory"
                    specs.dropped.append((text, why))
                    continue
                if len(text) > LARGEST_SPEC:
                    raise SetupError(f"the CDI spec {path} is over {LARGEST_SPEC >> 20} MiB")
                spec = _parsed(text)
            except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
                specs.dropped.append((text, f"{path} is invalid: {' '.join(str(error).split())}"))
            else:
                for id_ in spec.devices:
                    found.setdefault(id_, {})[path] = spec
        specs.definitions |= found
    return specs


def _without_repeats(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    seen = set()
    for key, _ in pairs:
        if key in seen:
            raise InvalidSpec(f"the key {quote(str(key))} is repeated")
        seen.add(key)
    return dict(pairs)


class _StrictLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _without_repeats([(k.value, v) for k, v in node.value if isinstance(k, yaml.ScalarNode)])
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """PyYAML takes a PCI address for a number in base 60, which Go's parser does not."""
        if isinstance(node, yaml.ScalarNode) and ":" in node.value:
            return node.value
        return super().construct_object(node, deep)


@lru_cache(maxsize=32)
def _parsed(text: bytes) -> CdiSpec:
    """A wait for a spec reads the others again and again, and PyYAML is slow."""
    return parse_spec(_decode(text))


def _decode(text: bytes) -> object:
    """A runtime reads either format under either suffix. PyYAML refuses JSON that has tabs."""
    with suppress(json.JSONDecodeError):
        return json.loads(text, object_pairs_hook=_without_repeats)
    return next(yaml.load_all(text, _StrictLoader), None)


def _why_unresolved(id_: str, specs: _Specs, directories: Sequence[Path]) -> str:
    if not is_id(id_):
        return "is not of the form vendor/class=name"
    if files := specs.definitions.get(id_):
        return f"is defined by {' and by '.join(map(str, files))}, so by neither"
    kind, _, name = id_.encode().partition(b"=")
    for signs in ((kind, name), (name,), (kind,)):
        for text, why in specs.dropped:
            if all(sign in text for sign in signs):
                return f"does not resolve, and {why}"
    places = " or ".join(map(str, directories))
    others = f", where specs define {quote_all(specs.definitions)}" if specs.definitions else ""
    dropped = "".join(f"; {why}" for _, why in specs.dropped[:1])
    return f"is in no spec in {places}{others}{dropped}"


def _missing_on_host(edits: Edits, locate: Callable[[str], str]) -> Iterable[Problem]:
    for node in (each for each in edits.device_nodes if each.is_looked_up):
        lead = f"the device node {quote(node.host_path)} of a CDI spec"
        try:
            types = _DEVICE_TYPES.get(stat.S_IFMT(os.stat(locate(node.host_path)).st_mode))
        except (OSError, ValueError):
            yield Problem("cdi-device-missing", f"{lead} is not on the host", node.host_path)
            continue
        if types is None or node.type not in types:
            wanted = f"a device of type {node.type}" if node.type else "a device"
            yield Problem("cdi-device-missing", f"{lead} is not {wanted} on the host")
    for mount in edits.mounts:
        if mount.is_bind and not os.path.exists(locate(mount.host_path)):
            message = f"the mount source {quote(mount.host_path)} of a CDI spec is not on the host"
            yield Problem("cdi-mount-missing", message, mount.host_path)
