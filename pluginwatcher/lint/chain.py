"""Follows a path from a container, through its mount and its volume, to the node, and draws it."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from pluginwatcher.lint.pod import LintedContainer, LintedPod, Setting
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.outline import UNDECLARED
from pluginwatcher.manifest.paths import clean_path, mount_of, place_of
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.podspec import VolumeMount
from pluginwatcher.model.sidecars import socket_path
from pluginwatcher.model.validation import check_dialable

DrawingRow = tuple[str, Field | None]

_SHELL_VARIABLE = re.compile(r"\$\{?(\w+)")


@dataclass(frozen=True, eq=False)
class MountChain:
    """A path in a container's flag, variable or mount, followed to where it really is."""

    pod: LintedPod
    container: LintedContainer
    setting: Setting

    @classmethod
    def of_mount(
        cls, pod: LintedPod, container: LintedContainer, mount: VolumeMount, source: Field
    ) -> "MountChain":
        return cls(pod, container, Setting("mountPath", mount.path, source["mountPath"]))

    @cached_property
    def path(self) -> str:
        """The path in the container. Drivers read unix://csi/csi.sock as /csi/csi.sock."""
        return clean_path(socket_path(self.setting.value))

    @cached_property
    def mount(self) -> VolumeMount | None:
        return mount_of(self.container.spec, self.path)

    @cached_property
    def place(self) -> str:
        return place_of(self.container.spec, self.path)

    @property
    def is_on_node(self) -> bool:
        return self.place.startswith("/")

    @property
    def is_known(self) -> bool:
        """Whether it is a path, and no variable or volume on its way is missing."""
        is_path = self.setting.value.lower().startswith(("/", "unix:"))
        is_declared = not self.mount or self.mount.volume.kind != UNDECLARED
        return is_path and is_declared and "$" not in self.setting.value and "$(" not in self.place

    @property
    def is_read_only(self) -> bool:
        return bool(self.mount and self.mount.read_only)

    @property
    def mount_source(self) -> Field:
        sources = (source for mount, source in self.container.mounts if mount is self.mount)
        return next(sources, self.setting.source)

    @property
    def volume_source(self) -> Field:
        """The field of the hostPath's path. Failing that, it is the volume or the mount."""
        volume = self.mount and self.pod.workload.volumes.get(self.mount.volume.name)
        return (volume["hostPath"]["path"] or volume) if volume else self.mount_source

    @property
    def where(self) -> str:
        if self.is_on_node:
            return f"{self.place} on the node"
        if self.mount:
            return f"in the {self.mount.volume.kind} volume {self.mount.volume.name}"
        return f"on no volume, so only inside the container {self.container.name}"

    def move_to(self, place: str, *, is_directory: bool = False) -> str:
        """The fix that would put this path at that place on the node, or "" if there is none."""
        if not self.mount:
            paths, name = (self.path, place), self.container.name
            inside, outside = paths if is_directory else map(posixpath.dirname, paths)
            return f"Mount the hostPath {outside} at {inside} in the container {name}"
        below = self.path.removeprefix(clean_path(self.mount.path))
        rest = clean_path(f"{self.mount.sub_path}/{below}").rstrip("/")
        if not place.endswith(rest):
            return ""
        host_path, name = place.removesuffix(rest) or "/", self.mount.volume.name
        if self.is_on_node:
            return f"Set the hostPath of the volume {name} to {host_path}"
        return f"Make the volume {name} a hostPath, with the path {host_path}"

    def rows(self) -> list[DrawingRow]:
        default = " (the default)" if self.setting.is_default else ""
        start = f"container {self.container.name}"
        if self.setting.name != "mountPath":
            start += f": {self.setting.name}={self.setting.value}{default}"
        rows: list[DrawingRow] = [(start, self.setting.source)]
        if not self.mount:
            return [*rows, ("  -> no volume is mounted there", None)]
        volume, sub_path = self.mount.volume, self.mount.sub_path
        details = (f", subPath {sub_path}" if sub_path else "") + ", readOnly" * self.is_read_only
        return [
            *rows,
            (f"  -> mountPath {self.mount.path}{details}", self.mount_source),
            (
                f"  -> volume {volume.name}: {volume.kind} {volume.host_path or ''}",
                self.volume_source,
            ),
            (
                f"  -> on the node: {self.place}" if self.is_on_node else "  -> not on the node",
                None,
            ),
        ]


def draw(*parts: MountChain | DrawingRow | str) -> list[str]:
    """The lines of a drawing of these parts. A string marks where the chain breaks."""
    rows: list[DrawingRow] = []
    for part in parts:
        if isinstance(part, str):
            rows.append((f"  XX {part}", None))
        else:
            rows += part.rows() if isinstance(part, MountChain) else [part]
    return [f"{f'line {source.line}' if source else '':11}{text.rstrip()}" for text, source in rows]


def undefined_variables(chain: MountChain) -> Iterator[ManifestFinding]:
    pod, container, mount = chain.pod, chain.container, chain.mount
    yield from undefined_in(
        pod, container, chain.setting.name, chain.setting.value, chain.setting.source
    )
    if mount and not chain.mount_source["subPathExpr"]:  # container-not-created covers that
        source = chain.mount_source["subPath"]
        yield from undefined_in(pod, container, "the subPath", mount.sub_path, source)
    if mount and "$(" in (mount.volume.host_path or ""):
        message = f"the hostPath {mount.volume.host_path} is taken as it is: it expands nothing"
        fix = "Write the path out, or move the variable into the mount's subPathExpr."
        yield pod.finding("variable-undefined", chain.volume_source, message, fix)


def undefined_in(
    pod: LintedPod, container: LintedContainer, name: str, text: str, source: Field
) -> Iterator[ManifestFinding]:
    if container.is_in_script and name != "the subPath":
        return  # the shell expands it; pod-not-followed covers the rest
    for match in _SHELL_VARIABLE.finditer(text):
        if match[1] in container.spec.env:
            message = f"{name} of the container {container.name} stays {text}: no shell expands it"
            yield pod.finding("variable-undefined", source, message, f"Write $({match[1]}).")
            return
    for variable in container.undefined_in(text)[:1]:
        message = f"{name} of the container {container.name} stays {text}, as $({variable}) is not"
        if variable in container.spec.env:
            fix = f"Define {variable} above the entry of env that uses it, and use one $ only."
            yield pod.finding("variable-undefined", source, f"{message} expanded there", fix)
        else:
            fix = f"Add {variable} to the env of the container {container.name}, "
            fix += "or write the path out."
            yield pod.finding("variable-undefined", source, f"{message} defined", fix)


def undialable_findings(pod: LintedPod, path: str, source: Field) -> Iterator[ManifestFinding]:
    try:
        check_dialable(path)
    except Refusal as refusal:
        yield pod.finding(refusal.rule, source, str(refusal))


def read_only(chain: MountChain) -> ManifestFinding:
    container, source = chain.container, chain.mount_source
    return chain.pod.finding(
        "socket-read-only",
        source["readOnly"] or source,
        f"the container {container.name} makes its socket at {chain.path}, on a read-only mount",
        f"Set readOnly: false on its mount of the volume {source['name'].text()}.",
        chain=draw(chain, "no socket can be made there"),
    )
