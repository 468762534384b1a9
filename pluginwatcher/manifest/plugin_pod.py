"""A pod with its roles: whether it is a plugin, of which type, and what each container does.

`lint`, `check` and both doctors all ask this class, so that they agree. No manifest states these
roles. They are read from names, flags and mounts, and each is either sure or a guess.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from pluginwatcher.manifest.command_lines import (
    REGISTRATION_PATH,
    SidecarContainer,
    registration_path,
    sidecar_in,
)
from pluginwatcher.manifest.fields import Field, Value
from pluginwatcher.manifest.outline import outline
from pluginwatcher.manifest.paths import (
    clean_path,
    mount_of,
    path_to,
    paths_named_by,
    place_of,
    source_of,
)
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.plugin import CSI, DEVICE, DRA
from pluginwatcher.model.podspec import Container, PodSpec

# These also match the usual misspellings, so that a pod with one is found and reported.
REGISTRY_NAME = re.compile(r"plugins_registry|kubelet/*plugins?[-_/]?regist\w*")
DEVICES_NAME = re.compile(r"/device-plugins(?![^/])|kubelet/*device[-_]?plugins?(?![^/])")

_WATCHED = ("plugins_registry", "device-plugins")
_PLUGIN_DIRECTORY = re.compile(
    r"/(plugins_registry|device-plugins)(/|$)|/kubelet/plugins/(?!kubernetes\.io|volume(/|$))"
)
_SAYS_PLUGIN = re.compile(r"device-?plugin|kubelet-?plugin|\bdra(net)?\b")
_DRA_SETTING = re.compile(r"kubelet[-_]?registrar[-_]?directory", re.IGNORECASE)
_CSI_CONTROLLER = re.compile(
    r"csi-(external-)?(provisioner|attacher|resizer|snapshotter|health-monitor)|csi-?addons"
)
_CLIENT_NAME = re.compile(
    r"liveness|provisioner|attacher|resizer|snapshotter|monitor|metrics|addons"
)
"""In the name of a container that dials the driver, often from the driver's own image."""
_MENTIONS_REGISTERING = re.compile(r"registrar|\{registry\}|(plugins|pluginwatcher)_registry", re.I)


@dataclass(frozen=True)
class PluginType:
    name: str
    """CSI, DEVICE or DRA."""
    is_sure: bool


@dataclass(frozen=True, eq=False)
class PluginPod:
    spec: PodSpec

    @classmethod
    def of_object(cls, pod: Object, name: str) -> "PluginPod":
        """From a Pod, or a workload's pod template, as the API server returns it."""
        return cls(outline(Field(Value.of(at(pod, "spec")), name), name))

    @classmethod
    def of_commands(cls, commands: Sequence[Sequence[str]]) -> "PluginPod":
        """From a bare command and its sidecars, which have no images and no mounts."""
        containers = (Container(name=str(n), command=tuple(c)) for n, c in enumerate(commands))
        return cls(PodSpec(containers=tuple(containers), is_bare_command=True))

    @cached_property
    def running(self) -> list[Container]:
        """The main containers and the native sidecars."""
        return [each for each in self.spec.containers if each.role != "init"]

    @cached_property
    def sidecars(self) -> list[SidecarContainer]:
        """The registrars and livenessprobes, including any that is a plain init container."""
        found = [sidecar for each in self.spec.containers if (sidecar := sidecar_in(each))]
        return [each for each in found if each.is_sure or self._confirms(each, found)]

    def sidecar_of(self, container: Container) -> SidecarContainer | None:
        return next((each for each in self.sidecars if each.container is container), None)

    @cached_property
    def registrars(self) -> list[SidecarContainer]:
        return [e for e in self.sidecars if e.is_registrar and e.container.role != "init"]

    @cached_property
    def possible_registrars(self) -> list[Container]:
        """The containers that are not known as registrars, but that may register the driver."""

        def may_register(container: Container) -> bool:
            words = (*container.command, *container.args)
            is_hinted = self.spec.is_bare_command and _MENTIONS_REGISTERING.search(" ".join(words))
            return bool(is_hinted) or registration_path(words) is not None

        return [each for each in self.running if not self.sidecar_of(each) and may_register(each)]

    @cached_property
    def possible_drivers(self) -> list[Container]:
        """The running containers that are none of Kubernetes' sidecars. One is the plugin."""
        return [e for e in self.running if not (self.sidecar_of(e) or _is_csi_controller(e))]

    @cached_property
    def likely_drivers(self) -> list[Container]:
        """The possible drivers that are not named as clients, with the most mounts first."""
        servers = [each for each in self.possible_drivers if not _CLIENT_NAME.search(each.name)]
        return sorted(servers or self.possible_drivers, key=lambda each: -len(each.mounts))

    @cached_property
    def csi_sockets(self) -> list[str]:
        """The place at which each registrar expects its driver."""
        return [place_of(each.container, each.csi_socket) for each in self.registrars]

    @cached_property
    def registering(self) -> list[Container]:
        """The containers that may make a socket for the kubelet to find."""
        return [each.container for each in self.registrars] or [
            each for each in self.running if _watched_among(_writable_directories(each))
        ]

    @cached_property
    def directories(self) -> list[str]:
        """The node's directories in which the pod could make a plugin's socket."""
        mounted = {mount.volume.name for each in self.spec.containers for mount in each.mounts}
        paths = [v.host_path for v in self.spec.volumes if v.host_path and v.name not in mounted]
        paths += [path for each in self.spec.containers for path in _writable_directories(each)]
        return list(filter(_PLUGIN_DIRECTORY.search, dict.fromkeys(map(clean_path, paths))))

    @property
    def watched_directories(self) -> list[PurePosixPath]:
        """The plugins_registry and device-plugins in which the pod expects a kubelet to look."""
        return _watched_among(self.directories)

    @cached_property
    def host_paths(self) -> list[str]:
        return [each.host_path for each in self.spec.volumes if each.host_path]

    @cached_property
    def names(self) -> str:
        """The names of the pod, of its running containers and of their images, as one text."""
        images = (re.sub(r"[:@][^/]*$", "", each.image) for each in self.running)
        return " ".join([self.spec.name, *images, *(each.name for each in self.running)])

    @cached_property
    def is_named_as_plugin(self) -> bool:
        return bool(_SAYS_PLUGIN.search(self.names))

    @cached_property
    def looks_like_plugin(self) -> bool:
        """Whether it has a type, a registrar, or a path named like a directory that is watched."""
        has_registrar = any(each.is_registrar for each in self.sidecars)
        return bool(
            self.type or has_registrar or self._has(REGISTRY_NAME) or self._has(DEVICES_NAME)
        )

    @cached_property
    def type(self) -> PluginType | None:
        """None if the pod could not register. A controller and a monitoring agent cannot."""
        if self.registrars:
            return PluginType(CSI, is_sure=True)
        watched = {path.name for path in self.watched_directories}
        has_registry, has_devices = (name in watched for name in _WATCHED)
        if self.is_named_as_plugin:  # then a read-only or misspelt mount is a plugin's mistake
            has_registry |= self._has(REGISTRY_NAME) or self._mounts_root
            has_devices |= self._has(DEVICES_NAME)
        if has_registry and (re.search(r"\bdra(net)?\b", self.names) or self._has_dra_setting):
            return PluginType(DRA, is_sure=True)
        if has_devices or (has_registry and re.search(r"device-?plugin", self.names)):
            return PluginType(DEVICE, is_sure=True)
        if has_registry and re.search(r"\bcsi\b", self.names):
            return PluginType(CSI, is_sure=True)
        if self.possible_registrars or (has_registry and self._has_csi_setting):
            return PluginType(CSI, is_sure=False)
        # Any type may use the registry with no registrar, but most that do are DRA drivers.
        return PluginType(DRA, is_sure=False) if has_registry else None

    @property
    def sure_type(self) -> str | None:
        return self.type.name if self.type and self.type.is_sure else None

    @cached_property
    def why_not_followed(self) -> str | None:
        """Why the pod's spec does not show the way from the plugin's socket to the kubelet."""
        for each in self.registrars:
            paths = (
                each.flags.text(REGISTRATION_PATH),
                each.csi_socket,
                each.registration_directory,
            )
            stray = each.flags.ignored_from
            unread = () if stray is None else each.sidecar.arguments[stray : stray + 1]
            if word := next(filter(each.needs_shell, (*paths, *unread)), None):
                # A command substitution with a space in it has been split into words.
                value = f"{word} ...)" if word.count("(") > word.count(")") else word
                return f"only the script of {each.container.name} knows the value of {value}"
        for container in self.possible_registrars:
            if not self.registrars or _watched_among(_writable_directories(container)):
                return (
                    f"{container.name} has --{REGISTRATION_PATH}, "
                    "but its command line is not that of node-driver-registrar"
                )
        if self.registrars:
            return None
        if not self.type:
            if self.directories:
                return f"it mounts {self.directories[0]}, but has no registrar and no registry"
            return "it cannot write to plugins_registry or device-plugins, so it may be no plugin"
        if self.type.name == CSI:
            return "it seems to be a CSI driver, but no container is known as its registrar"
        if not self.type.is_sure:
            return "it mounts the registry with no registrar, and nothing says which type it is"
        if not (self.directories or self._has(REGISTRY_NAME) or self._has(DEVICES_NAME)):
            return "it mounts the kubelet's whole root, and no flag says where its sockets are"
        return None

    def _confirms(self, guess: SidecarContainer, found: Sequence[SidecarContainer]) -> bool:
        """Whether a container with the registrar's flags is one, and not a driver that has them."""
        container = guess.container
        if "registrar" in container.name:
            return True
        has_directory = "plugin-registration-path" in guess.flags.given or bool(
            mount_of(container, guess.registration_directory)
        )
        has_stock_flags = guess.is_stock and "csi-address" in guess.flags.given
        has_rival = any(each.is_registrar and each.is_sure for each in found)
        if not (has_directory or (has_stock_flags and not has_rival)):
            return False
        # A registrar is a client, so some other container must be there to be its driver.
        socket = place_of(container, guess.csi_socket)
        return any(
            self.spec.is_bare_command
            or path_to(other, socket)
            or any("sock" in path for path in paths_named_by(other))
            for other in self.running
            if not any(other is each.container for each in found)
            and not (_is_csi_controller(other) or _CLIENT_NAME.search(other.name))
        )

    def _has(self, directory: re.Pattern[str]) -> bool:
        """Whether a hostPath, a mountPath or a subPath has this directory's name."""
        mounts = (mount for each in self.spec.containers for mount in each.mounts)
        paths = (path for mount in mounts for path in (mount.path, f"/{mount.sub_path}"))
        return any(map(directory.search, (*self.host_paths, *paths)))

    @property
    def _mounts_root(self) -> bool:
        return any(path.rstrip("/").endswith("/kubelet") for path in self.host_paths)

    @property
    def _has_dra_setting(self) -> bool:
        return any(map(_DRA_SETTING.search, self._settings()))

    @property
    def _has_csi_setting(self) -> bool:
        return any(re.search(r"csi[-_.](address|endpoint|sock)", s, re.I) for s in self._settings())

    def _settings(self) -> Iterator[str]:
        for each in self.running:
            yield from (*each.command, *each.args, *each.env, *each.env.values())


def _is_csi_controller(container: Container) -> bool:
    program = (container.command or [container.image])[0].rpartition("/")[2]
    return bool(_CSI_CONTROLLER.search(program))


def _writable_directories(container: Container) -> list[str]:
    """The paths on the node that are, or may be, plugin directories of this container.

    Backup and logging agents mount the kubelet's whole root too. So a mount above a plugin
    directory counts only if the container's arguments or variables lead down into one.
    """
    mounts = [m for m in container.mounts if m.volume.host_path and not m.read_only]
    paths = [source_of(each) for each in mounts]
    above = [mount for mount in mounts if not _PLUGIN_DIRECTORY.search(source_of(mount))]
    named = paths_named_by(container) if above else []
    return paths + [place_of(container, p) for p in named if mount_of(container, p) in above]


def _watched_among(paths: Sequence[str]) -> list[PurePosixPath]:
    """Each of these paths that is inside a watched directory, cut back to that directory."""
    return [
        next(each for each in (path, *path.parents) if each.name == name)
        for path in map(PurePosixPath, paths)
        for name in _WATCHED
        if name in path.parts
    ]
