"""What a pod's spec says of the plugin in it: its type, and the names that it may register."""

import re
from dataclasses import dataclass, field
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
    """A workload's plugin. It is equal for all the pods that would register the same names."""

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
    title: frozenset[str] = field(compare=False)
    """The words in its name and its images' paths, which may name its vendor or its resources."""
    settings: frozenset[str] = field(compare=False)
    """The words in its arguments and variables, which may name its resources."""
    container: str
    """The container whose log would have the kubelet's refusal."""

    @property
    def stated_names(self) -> list[str]:
        """The `names` of all its drivers."""
        return [name for each in self.names for name in each]

    @property
    def full_names(self) -> list[str]:
        """The stated names that are domains, and so cannot be just a folder's."""
        return [name for name in self.stated_names if "." in name]

    @property
    def sure_type(self) -> str | None:
        """Its type as a kubelet spells it, unless that is a guess."""
        names = (name for name, spelt in TYPE_NAMES.items() if spelt == self.type)
        return next(names, None) if self.is_type_sure else None


def roles_of(spec: Object, workload: str) -> PluginPod:
    return PluginPod.of_object({"spec": spec}, workload.rpartition("/")[2])


def is_plugin(roles: PluginPod) -> bool:
    """Whether the pod could make a plugin's socket."""
    return bool(roles.running and (roles.type or roles.directories))


def plugin_of(roles: PluginPod, spec: Object, workload: str) -> WorkloadPlugin:
    own = _OWN_DIRECTORY.findall(" ".join(f"{each}/" for each in roles.directories))
    flags = [name for each in roles.possible_drivers for name in _stated_names(each)]
    advertised = [each.flags.text(REGISTRATION_PATH) for each in roles.registrars] or [
        registration_path((*each.command, *each.args)) or "" for each in roles.possible_registrars
    ]
    names = [
        (*flags * (len(advertised) == 1), *_OWN_DIRECTORY.findall(path)) for path in advertised
    ]
    settings = (w for e in roles.possible_drivers for w in (*e.command, *e.args, *e.env.values()))
    likeliest = roles.registering or roles.possible_registrars or roles.running
    return WorkloadPlugin(
        workload,
        TYPE_NAMES[roles.type.name] if roles.type else None,
        is_type_sure=bool(roles.sure_type),
        is_windows=any(map(is_windows_path, roles.host_paths))
        or "windows" in (at(spec, "os", "name"), at(spec, "nodeSelector", "kubernetes.io/os")),
        names=tuple(names) or ((*flags, *own),),
        words=frozenset(words_in(" ".join([roles.names, *own, *flags]))),
        title=frozenset(words_in(_title(roles))),
        settings=frozenset(words_in(" ".join(settings))),
        container=next((each.name for each in likeliest), ""),
    )


def words_in(name: str) -> list[str]:
    """The words in a name that tell one driver from another."""
    return [word for word in re.findall(r"[a-z0-9]+", name.lower()) if word not in _COMMON_WORDS]


def is_called_csi(name: str) -> bool:
    """An absent driver shows its type only by its name, as ebs.csi.aws.com does."""
    return "/" not in name and "csi" in re.split(r"[-.]", name)


def image_path(image: str) -> str:
    """Without its tag, and without its registry's host, from which many vendors' plugins come."""
    return re.sub(r"^[^/]*[.:][^/]*/|[:@][^/]*$", "", image)


def _title(roles: PluginPod) -> str:
    paths = (image_path(each.image) for each in roles.running)
    return " ".join([roles.spec.name, *paths, *(each.name for each in roles.running)])


def _stated_names(container: Container) -> list[str]:
    names = _NAME_FLAG.findall(" ".join((*container.command, *container.args)))[-1:]
    names += [container.env[key] for key in _NAME_VARIABLES if key in container.env]
    return [name for name in names if "$" not in name]
