"""Validates a CDI spec as a container runtime does, and reads the container edits from it.

The rules are those of the CDI library at version 1.1.0 of the specification.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pluginwatcher.model.text import quote

VERSIONS = ("0.3.0", "0.4.0", "0.5.0", "0.6.0", "0.7.0", "0.8.0", "1.0.0", "1.1.0")

_KIND = re.compile("/".join([r"[A-Za-z]([\w.-]*[A-Za-z0-9])?"] * 2), re.ASCII)
_NAME = re.compile(r"[A-Za-z0-9]([\w.:-]*[A-Za-z0-9])?", re.ASCII)
_HOOKS = ("prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop")

# A dict is an object with these keys and no others, a list holds any number of its one item, a
# range is an integer, and `dict` itself is a map of strings.
_UINT32, _INT64 = range(2**32), range(-(2**63), 2**63)
_EDITS = {
    "env": [str],
    "deviceNodes": [
        dict.fromkeys(("path", "hostPath", "type", "permissions"), str)
        | dict.fromkeys(("major", "minor"), _INT64)
        | dict.fromkeys(("fileMode", "uid", "gid"), _UINT32)
    ],
    "mounts": [{"hostPath": str, "containerPath": str, "options": [str], "type": str}],
    "hooks": [{"hookName": str, "path": str, "args": [str], "env": [str], "timeout": _INT64}],
    "netDevices": [{"hostInterfaceName": str, "name": str}],
    "intelRdt": dict.fromkeys(("closID", "l3CacheSchema", "memBwSchema"), str)
    | {"schemata": [str], "enableMonitoring": bool},
    "additionalGids": [_UINT32],
}
_SPEC = {
    "cdiVersion": str,
    "kind": str,
    "annotations": dict,
    "devices": [{"name": str, "annotations": dict, "containerEdits": _EDITS}],
    "containerEdits": _EDITS,
}

_Fields = dict[str, Any]


class InvalidSpec(ValueError):
    """A runtime would ignore the whole spec file. The message names the invalid field."""


@dataclass(frozen=True)
class DeviceNode:
    path: str
    host_path: str
    permissions: str = ""
    type: str = ""
    major: int = 0

    @property
    def is_looked_up(self) -> bool:
        """Whether the runtime must find it on the host to learn its numbers."""
        return not (self.type == "p" or (self.type and self.major))


@dataclass(frozen=True)
class CdiMount:
    host_path: str
    container_path: str
    options: tuple[str, ...] = ()
    type: str = ""

    @property
    def is_bind(self) -> bool:
        return not {"bind", "rbind"}.isdisjoint((self.type, *self.options))


@dataclass(frozen=True)
class Edits:
    """A spec's containerEdits: what the runtime adds to a container."""

    envs: Mapping[str, str] = field(default_factory=dict, hash=False)
    device_nodes: tuple[DeviceNode, ...] = ()
    mounts: tuple[CdiMount, ...] = ()
    hooks: tuple[str, ...] = ()
    """The path of each hook's program."""


@dataclass(frozen=True, eq=False)
class CdiSpec:
    devices: Mapping[str, Edits]
    """By the device's full id, vendor/class=name."""
    common: Edits
    """The edits that apply once if any of the spec's devices is used."""
    version: str
    least_version: str
    """The lowest cdiVersion that has all that the spec uses."""


def merged(edits: Iterable[Edits]) -> Edits:
    """A later variable, device node or mount replaces an earlier one of the same name or path."""
    parts = list(edits)
    return Edits(
        {name: value for part in parts for name, value in part.envs.items()},
        tuple({node.path: node for part in parts for node in part.device_nodes}.values()),
        tuple({mount.container_path: mount for part in parts for mount in part.mounts}.values()),
        tuple(hook for part in parts for hook in part.hooks),
    )


def is_id(text: str) -> bool:
    kind, _, name = text.partition("=")
    return bool(_KIND.fullmatch(kind) and _NAME.fullmatch(name))


def parse_spec(document: object) -> CdiSpec:
    """Raise InvalidSpec unless a runtime would accept this decoded JSON or YAML."""
    spec = _typed(document, _SPEC, "")
    version, kind = spec.get("cdiVersion", ""), spec.get("kind", "")
    if version.removeprefix("v") not in VERSIONS:
        raise InvalidSpec(f"cdiVersion {quote(version)} is not one of {', '.join(VERSIONS)}")
    if not _KIND.fullmatch(kind):
        raise InvalidSpec(f"kind {quote(kind)} is not a valid vendor/class")
    if not spec.get("devices"):
        raise InvalidSpec("it has no devices")
    devices: dict[str, Edits] = {}
    for index, device in enumerate(spec["devices"]):
        name, edits = device.get("name", ""), device.get("containerEdits", {})
        where = f"devices[{index}]"
        _require(_NAME.fullmatch(name), f"{where}.name {quote(name)} is not a valid device name")
        _require(f"{kind}={name}" not in devices, f"{where}.name {quote(name)} is repeated")
        _require(any(edits.values()) or "intelRdt" in edits, f"{where}.containerEdits is empty")
        devices[f"{kind}={name}"] = _edits(edits, f"{where}.containerEdits")
    for least, feature in _features(spec):
        is_enough = VERSIONS.index(version.removeprefix("v")) >= VERSIONS.index(least)
        _require(is_enough, f"cdiVersion is {version}, but {feature} needs {least}")
    common = _edits(spec.get("containerEdits", {}), "containerEdits")
    needed = max((least for least, _ in _features(spec)), key=VERSIONS.index, default=VERSIONS[0])
    return CdiSpec(devices, common, version.removeprefix("v"), needed)


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise InvalidSpec(complaint)


def _typed(value: Any, shape: Any, where: str) -> Any:
    """The value as Go decodes it: keys in any case, null as absent, and any scalar as a string."""
    if shape is str and not isinstance(value, dict | list):
        return "" if value is None else str(value).lower() if type(value) is bool else str(value)
    if shape is bool and type(value) is bool:
        return value
    is_whole = type(value) is int or (type(value) is float and value.is_integer())
    if isinstance(shape, range) and is_whole and int(value) in shape:
        return int(value)
    if isinstance(shape, list) and isinstance(value, list):
        return [_typed(item, shape[0], f"{where}[{index}]") for index, item in enumerate(value)]
    if shape is dict and isinstance(value, dict):
        return {key: _typed(item, str, f"{where}.{key}") for key, item in value.items()}
    if isinstance(shape, dict) and isinstance(value, dict):
        names, fields = {name.lower(): name for name in shape}, {}
        for key, item in value.items():
            path = f"{where}.{key}".removeprefix(".")
            if not (name := names.get(str(key).lower())):
                raise InvalidSpec(f"the key {quote(path)} is unknown")
            if item is not None:
                fields[name] = _typed(item, shape[name], path)
        return fields
    raise InvalidSpec(f"{where or 'the document'} has the wrong type, or is out of range")


def _edits(edits: _Fields, where: str) -> Edits:
    def each(key: str, *required: str) -> Iterable[tuple[str, _Fields]]:
        for index, item in enumerate(edits.get(key, ())):
            for name in required:
                _require(item.get(name), f"{where}.{key}[{index}] has no {name}")
            yield f"{where}.{key}[{index}]", item

    nodes, hooks = [], []
    for place, node in each("deviceNodes", "path"):
        path, type_, access = node["path"], node.get("type", ""), node.get("permissions", "")
        _require(type_ in ("", *"bcup"), f"{place}.type {quote(type_)} is not b, c, u or p")
        is_access = access == "none" or set(access) <= set("rwm")
        _require(is_access, f"{place}.permissions {quote(access)} is not made of r, w and m")
        host_path = node.get("hostPath") or path
        nodes.append(DeviceNode(path, host_path, access, type_, node.get("major", 0)))
    for place, hook in each("hooks", "hookName", "path"):
        _require(hook["hookName"] in _HOOKS, f"{place}.hookName is not one of {', '.join(_HOOKS)}")
        _envs(hook, place)
        hooks.append(hook["path"])
    mounts = [
        CdiMount(m["hostPath"], m["containerPath"], tuple(m.get("options", ())), m.get("type", ""))
        for _, m in each("mounts", "hostPath", "containerPath")
    ]
    list(each("netDevices", "hostInterfaceName", "name"))
    return Edits(_envs(edits, where), tuple(nodes), tuple(mounts), tuple(hooks))


def _envs(holder: _Fields, where: str) -> dict[str, str]:
    for entry in holder.get("env", ()):
        _require(entry.find("=") > 0, f"{where}.env has {quote(entry)}, which is not KEY=value")
    return dict(entry.split("=", 1) for entry in holder.get("env", ()))


def _features(spec: _Fields) -> Iterable[tuple[str, str]]:
    """Each thing in the spec that an early version lacks, with the first version that has it."""
    holders = [spec, *spec["devices"]]
    edits = [holder.get("containerEdits", {}) for holder in holders]
    rdt = [each["intelRdt"] for each in edits if "intelRdt" in each]
    nodes = [node for each in edits for node in each.get("deviceNodes", ())]
    mounts = [mount for each in edits for mount in each.get("mounts", ())]
    uses = {
        ("1.1.0", "netDevices"): [each.get("netDevices") for each in edits],
        ("1.1.0", "intelRdt.schemata"): ["schemata" in each for each in rdt],
        ("1.1.0", "intelRdt.enableMonitoring"): [each.get("enableMonitoring") for each in rdt],
        ("0.7.0", "intelRdt"): [bool(rdt)],
        ("0.7.0", "additionalGids"): [each.get("additionalGids") for each in edits],
        ("0.6.0", "annotations"): [each.get("annotations") for each in holders],
        ("0.6.0", "a dot in the class"): ["." in spec["kind"].partition("/")[2]],
        ("0.5.0", "a device node's hostPath"): [each.get("hostPath") for each in nodes],
        ("0.5.0", "a name that starts with a digit"): [d["name"][0].isdigit() for d in holders[1:]],
        ("0.4.0", "a mount's type"): [each.get("type") for each in mounts],
    }
    return (feature for feature, signs in uses.items() if any(signs))
