"""What a pod's spec says of the plugin in it: its type, and the names that it may register."""

import re
from dataclasses import dataclass
from typing import Literal

from pluginwatcher.manifest.command_lines import REGISTRATION_PATH, registration_path
from pluginwatcher.manifest.paths import is_windows_path
from pluginwatcher.manifest.plugin_pod import PluginPod
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.plugin import CSI, DEVICE, DRA
from pluginwatcher.model.podspec import Container

TypeLabel = Literal["CSI", "DRA", "device"]
TYPE_NAMES: dict[str, TypeLabel] = {CSI: "CSI", DRA: "DRA", DEVICE: "device"}
"""How the table spells each plugin type."""

_NAME_FLAG = re.compile(r"(?:^|\s)--?(?:csi-?)?driver-?name[= ](\S+)", re.IGNORECASE)
_NAME_VARIABLES = ("DRIVER_NAME", "CSI_DRIVER_NAME")
_OWN_DIRECTORY = re.compile(r"[/\\](?:csi-)?plugins[/\\]+(?!kubernetes\.io)([^/\\]+)")
_COMMON_WORDS = {
    *("com", "io", "org", "net", "dev", "k8s", "kubernetes", "sigs", "x"),
    *("csi", "dra", "driver", "plugin", "device", "devices", "node"),
}


@dataclass(frozen=True)
class WorkloadPlugin:
    """The plugin that a workload runs. It is equal for all pods that would register the
    same names.
    """

    workload: str
    """KIND/NAMESPACE/NAME. Pods that have no owner share the name of the first one."""
    type: TypeLabel | None
    """None if it only mounts a driver's own directory, as a controller may."""
    is_type_sure: bool
    """False if the type is only the likeliest one."""
    is_windows: bool
    names: tuple[tuple[str, ...], ...]
    """For each driver in the pod, what its flags and directories call it, the likeliest first."""
    words: frozenset[str]
    """The distinctive words in its name, its images and its directories."""
    container: str
    """The container whose log would have the kubelet's refusal."""

    @property
    def sure_type(self) -> str | None:
        """Its type as a kubelet spells it, unless that is a guess."""
        names = (name for name, spelt in TYPE_NAMES.items() if spelt == self.type)
        return next(names, None) if self.is_type_sure else None


def plugin_in(pod: Object, workload: str) -> WorkloadPlugin | None:
    """`pod` is a Pod, or a template of one."""
    roles, spec = PluginPod.of_object(pod, workload.rpartition("/")[2]), at(pod, "spec")
    if not (roles.running and (roles.type or roles.directories)):
        return None
    own = _OWN_DIRECTORY.findall(" ".join(f"{each}/" for each in roles.directories))
    flags = [name for each in roles.possible_drivers for name in _stated_names(each)]
    advertised = [each.flags.text(REGISTRATION_PATH) for each in roles.registrars] or [
        registration_path((*each.command, *each.args)) or "" for each in roles.possible_registrars
    ]
    names = [
        (*flags * (len(advertised) == 1), *_OWN_DIRECTORY.findall(path)) for path in advertised
    ]
    return WorkloadPlugin(
        workload,
        TYPE_NAMES[roles.type.name] if roles.type else None,
        is_type_sure=bool(roles.sure_type),
        is_windows=any(map(is_windows_path, roles.host_paths))
        or "windows" in (at(spec, "os", "name"), at(spec, "nodeSelector", "kubernetes.io/os")),
        names=tuple(names) or ((*flags, *own),),
        words=frozenset(words_in(" ".join([roles.names, *own, *flags]))),
        container=(roles.registering or roles.possible_registrars or roles.running)[0].name,
    )


def words_in(name: str) -> list[str]:
    """The words in a name that tell one driver from another."""
    return [word for word in re.findall(r"[a-z0-9]+", name.lower()) if word not in _COMMON_WORDS]


def _stated_names(container: Container) -> list[str]:
    names = _NAME_FLAG.findall(" ".join((*container.command, *container.args)))[-1:]
    names += [container.env[key] for key in _NAME_VARIABLES if key in container.env]
    return [name for name in names if "$" not in name]
