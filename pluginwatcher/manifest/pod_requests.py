"""Reads from a Pod, given as a dict, which devices and volumes each of its containers asks for."""

from collections.abc import Mapping
from typing import Any

from pluginwatcher.model.allocation import ContainerRequest, Mount, PodRequest, Role
from pluginwatcher.model.text import quote
from pluginwatcher.model.validation import is_resource_name


def pod_request(pod: Mapping[str, Any]) -> PodRequest:
    """Raise ValueError, naming the field, for a pod that the API server would refuse."""
    pod = _mapping(pod, "the pod")
    if pod.get("kind", "Pod") != "Pod":
        raise ValueError(f"the kind should be Pod, not {quote(str(pod['kind']))}")
    metadata, spec = (_mapping(pod.get(key), key) for key in ("metadata", "spec"))
    containers, claims = [], _claims(spec)
    for key in ("initContainers", "containers"):
        for path, item in _entries(spec.get(key), f"spec.{key}"):
            containers.append(_container(item, path, key == "initContainers", claims))
    if not spec.get("containers"):
        raise ValueError("spec.containers is missing or empty")
    if len({each.name for each in containers}) < len(containers):
        raise ValueError("two containers of the pod have the same name")
    namespace = str(metadata.get("namespace") or "default")
    return PodRequest(
        namespace, _name(metadata, "metadata"), tuple(containers), (*claims.values(),)
    )


def _claims(spec: Mapping[str, Any]) -> dict[str, str]:
    """Map each name in spec.resourceClaims to the name of its ResourceClaim."""
    claims = {}
    for path, entry in _entries(spec.get("resourceClaims"), "spec.resourceClaims"):
        if not entry.get("resourceClaimName"):
            raise ValueError(f"{path} needs a resourceClaimName, since no template is read")
        claims[_name(entry, path)] = str(entry["resourceClaimName"])
    return claims


def _entries(value: object, path: str) -> list[tuple[str, Mapping[str, Any]]]:
    if not isinstance(items := value or [], list | tuple):
        raise ValueError(f"{path} should be a list")
    return [(f"{path}[{i}]", _mapping(item, f"{path}[{i}]")) for i, item in enumerate(items)]


def _container(
    container: Mapping[str, Any], path: str, is_init: bool, claims: Mapping[str, str]
) -> ContainerRequest:
    resources = _mapping(container.get("resources"), f"{path}.resources")
    limits, requests = (
        _counts(resources.get(key), f"{path}.resources.{key}") for key in ("limits", "requests")
    )
    for name, count in requests.items():
        if limits.get(name) != count:
            raise ValueError(
                f"{path}.resources.limits should have {name}: {count}, as requests has"
            )
    role: Role = "init" if is_init else "main"
    if is_init and container.get("restartPolicy") == "Always":
        role = "native sidecar"
    wanted = {name: count for name, count in limits.items() if count}
    uses = []
    for place, use in _entries(resources.get("claims"), f"{path}.resources.claims"):
        if (name := _name(use, place)) not in claims:
            raise ValueError(f"{place}.name {quote(name)} is not in spec.resourceClaims")
        uses.append((claims[name], str(use.get("request") or "")))
    mounts = _entries(container.get("volumeMounts"), f"{path}.volumeMounts")
    of_volumes = tuple((_name(each, place), _mount(each)) for place, each in mounts)
    return ContainerRequest(_name(container, path), wanted, role, tuple(uses), of_volumes)


def _mount(mount: Mapping[str, Any]) -> Mount:
    path, sub_path = (str(mount.get(key) or "") for key in ("mountPath", "subPath"))
    return Mount(path, sub_path, bool(mount.get("readOnly")))


def _counts(value: object, path: str) -> dict[str, int]:
    counts = {}
    for name, amount in _mapping(value, path).items():
        if is_resource_name(str(name)):
            digits = str(amount).removesuffix(".0")
            digits = f"{digits[:-1]}000" if digits[:-1] and digits.endswith("k") else digits
            if not digits.isdecimal():
                raise ValueError(f"{path}[{name}] should be a whole number, not {amount!r}")
            counts[name] = int(digits)
    return counts


def _name(fields: Mapping[str, Any], path: str) -> str:
    if not (isinstance(name := fields.get("name"), str) and name):
        raise ValueError(f"{path}.name is missing, or is not a string")
    return name


def _mapping(value: object, path: str) -> Mapping[str, Any]:
    if not (value is None or isinstance(value, Mapping)):
        raise ValueError(f"{path} should be a dict, not {type(value).__name__}")
    return value or {}
