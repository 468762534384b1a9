"""What a pod's spec says of the plugin in it: its type, and the names that it may register."""

import re
from dataclasses import dataclass
from typing import Literal

from pluginwatcher.doctor.pods import plugin_directories
from pluginwatcher.manifest.paths import is_windows_path
from pluginwatcher.manifest.plugin_pod import may_be_registrar
from pluginwatcher.model.objects import Object, at

Type = Literal["CSI", "DRA", "device"]

_NAME_FLAG = re.compile(r"(?:^|\s)--?(?:csi-?)?driver-?name[= ](\S+)", re.IGNORECASE)
_NAME_VARIABLES = ("DRIVER_NAME", "CSI_DRIVER_NAME")
_ADVERTISED = re.compile(r"-kubelet-registration-path[= ](\S+)")
_OWN_DIRECTORY = re.compile(r"[/\\](?:csi-)?plugins[/\\]+(?!kubernetes\.io)([^/\\]+)")
_SAYS_DEVICE_PLUGIN = re.compile(r"device-?plugin")
_COMMON_WORDS = {
    *("com", "io", "org", "net", "dev", "k8s", "kubernetes", "sigs", "x"),
    *("csi", "dra", "driver", "plugin", "device", "devices", "node"),
}


@dataclass(frozen=True)
class Plugin:
    """Equal for all the pods of one workload, as long as they would register the same names."""

    workload: str
    """KIND/NAMESPACE/NAME. Pods that have no owner share the name of the first one."""
    type: Type | None
    """None if it only mounts a driver's own directory, as a controller may."""
    is_type_sure: bool
    """A plugin of any type may use the registry with no registrar. Most that do are DRA drivers."""
    is_windows: bool
    names: tuple[tuple[str, ...], ...]
    """For each driver in the pod, what its flags and directories call it, the likeliest first."""
    words: frozenset[str]
    """Those in its name, its images and its directories."""
    container: str
    """The one that a kubelet would tell of a refusal."""


def plugin_in(pod: Object, workload: str) -> Plugin | None:
    """`pod` is a Pod, or a template of one."""
    spec, directories = at(pod, "spec"), plugin_directories(pod)
    sidecars = [each for each in at(spec, "initContainers") if each.get("restartPolicy")]
    containers = [*at(spec, "containers"), *sidecars]
    registrars = [each for each in containers if _is_registrar(each)]
    images = [re.sub(r"[:@][^/]*$", "", each.get("image", "")) for each in containers]
    title = " ".join([workload.rpartition("/")[2], *images, *(c["name"] for c in containers)])
    paths = [at(each, "hostPath").get("path", "") for each in at(spec, "volumes")]
    type_, is_sure = ("CSI", True) if registrars else _type_of(title, directories, paths)
    if not (type_ or directories):
        return None
    own = _OWN_DIRECTORY.findall(" ".join(f"{each}/" for each in directories))
    flags = [name for each in containers if each not in registrars for name in _stated(each)]
    names = [
        (*flags * (len(registrars) == 1), *_OWN_DIRECTORY.findall(advertised))
        for each in registrars
        for advertised in _ADVERTISED.findall(_command_line(each))[-1:] or [""]
    ]
    return Plugin(
        workload,
        type_,
        is_sure,
        is_windows=any(map(is_windows_path, paths))
        or "windows" in (at(spec, "os", "name"), at(spec, "nodeSelector", "kubernetes.io/os")),
        names=tuple(names) or ((*flags, *own),),
        words=frozenset(words_in(" ".join([title, *own, *flags]))),
        container=(registrars or containers)[0]["name"],
    )


def words_in(name: str) -> list[str]:
    """Those that tell one driver from another."""
    return [word for word in re.findall(r"[a-z0-9]+", name.lower()) if word not in _COMMON_WORDS]


def _type_of(title: str, directories: list[str], host_paths: list[str]) -> tuple[Type | None, bool]:
    has_root = any(path.rstrip("/").endswith("/kubelet") for path in host_paths)
    has_registry = any("/plugins_registry" in path for path in directories)
    has_devices = any("/device-plugins" in path for path in directories)
    if (has_registry or has_root) and re.search(r"\bdra(net)?\b", title):
        return "DRA", True
    if has_devices or ((has_registry or has_root) and _SAYS_DEVICE_PLUGIN.search(title)):
        return "device", True
    if has_registry:
        return ("CSI", True) if re.search(r"\bcsi\b", title) else ("DRA", False)
    return None, False


def _is_registrar(container: Object) -> bool:
    command, args = container.get("command", ()), container.get("args", ())
    return may_be_registrar(container.get("image", ""), command, args)


def _stated(container: Object) -> list[str]:
    variables = _variables(container)
    names = _NAME_FLAG.findall(_command_line(container))[-1:]
    names += [variables[key] for key in _NAME_VARIABLES if key in variables]
    return [name for name in names if "$" not in name]


def _command_line(container: Object) -> str:
    variables = _variables(container)
    line = " ".join([*at(container, "command"), *at(container, "args")])
    return re.sub(r"\$\((\w+)\)", lambda match: variables.get(match[1], match[0]), line)


def _variables(container: Object) -> dict[str, str]:
    return {each["name"]: each["value"] for each in at(container, "env") if "value" in each}
