"""The kubelet's and the API server's rules on names, versions and labels, with no I/O.

The end-to-end tests compare these with a real API server on generated values.
"""

import os
import re
from collections.abc import Mapping, Sequence

from pluginwatcher.model.errors import Refusal, RewordedRefusal
from pluginwatcher.model.plugin import Plugin
from pluginwatcher.model.release import DEFAULT, Release
from pluginwatcher.model.text import quote, quote_all

MAX_SOCKET_PATH = 107
MAX_NODE_ID = 256
MAX_TEXT = 4096
MAX_VERSIONS = 100
DRA_ALPHA_SERVICE = "v1alpha3.NodeService"

_DNS_PART = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_DNS_PART}(\.{_DNS_PART})*")
_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
# The group is atomic, since a possessive one matches too much before Python 3.11.5.
_VERSION = re.compile(r"[ \t\n\f\r]*+v?((?>[0-9]++(?:\.[0-9]++)*))[^\n]*")

# NodeRestriction lets a kubelet set these, although they are in Kubernetes' own domains.
_KUBELET_LABELS = {
    *(f"kubernetes.io/{name}" for name in ("hostname", "os", "arch")),
    *(f"beta.kubernetes.io/{name}" for name in ("os", "arch", "instance-type")),
    *(f"topology.kubernetes.io/{name}" for name in ("zone", "region")),
    *(f"failure-domain.beta.kubernetes.io/{name}" for name in ("zone", "region")),
}

Version = tuple[int, ...]


def is_subdomain(text: str) -> bool:
    return len(text) <= 253 and bool(_SUBDOMAIN.fullmatch(text))


def is_dns_label(text: str) -> bool:
    return len(text) <= 63 and "." not in text and is_subdomain(text)


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return bool(_NAME.fullmatch(name)) and (not slash or is_subdomain(prefix))


def is_label_value(text: str) -> bool:
    return not text or bool(_NAME.fullmatch(text))


def is_resource_name(text: str) -> bool:
    """Whether this names an extended resource, as a device plugin must."""
    return (
        "/" in text
        and "kubernetes.io/" not in text
        and not text.startswith("requests.")
        and is_label_key(f"requests.{text}")
    )


def is_restricted_label(key: str) -> bool:
    """Whether NodeRestriction forbids a kubelet to set this label."""
    domain = "." + key.rpartition("/")[0]
    return (
        domain.endswith((".kubernetes.io", ".k8s.io"))
        and not domain.endswith((".kubelet.kubernetes.io", ".node.kubernetes.io"))
        and key not in _KUBELET_LABELS
    )


def parse_version(text: str) -> Version | None:
    """The numbers of a version, less trailing zeros, so that tuples compare as versions do."""
    match = _VERSION.fullmatch(text)
    parts = match[1].split(".") if match else []
    if len(parts) < 2 or (parts[0] != "0" and parts[0].startswith("0")):
        return None
    numbers = [int(part.lstrip("0")[:21] or "0") for part in parts]
    if max(numbers) >= 2**64:
        return None
    while len(numbers) > 1 and numbers[-1] == 0:
        numbers.pop()
    return tuple(numbers)


def csi_version(versions: Sequence[str]) -> Version:
    usable = [version for version in map(parse_version, versions) if version and version[0] == 1]
    if not usable:
        message = f"supported_versions {quote_all(versions)} has no version of the form 1.x"
        raise Refusal(message, rule="csi-version-unsupported")
    return max(usable)


def check_dra_versions(versions: Sequence[str], release: Release = DEFAULT) -> None:
    listed = f"supported_versions {quote_all(versions)}"
    if release.dra_versions == "1.x":
        if not any(version and version[0] == 1 for version in map(parse_version, versions)):
            raise Refusal(
                f"{listed} has no version of the form 1.x", rule="dra-version-unsupported"
            )
    elif release.dra_versions == "any":
        if not versions:
            words = "empty list of supported gRPC services"
            raise RewordedRefusal(
                f"{listed} is empty", rule="dra-service-unsupported", kubelet=words
            )
    elif not set(versions) & set(release.dra_services):
        message = f"{listed} has none of {quote_all(release.dra_services)}"
        raise Refusal(message, rule="dra-service-unsupported")


def dra_service(versions: Sequence[str], release: Release) -> str:
    """The service that the release calls on a DRA driver that it has accepted."""
    known = release.dra_services
    if release.dra_versions == "service":
        return next(name for name in versions if name in known)
    return next((name for name in known if name in versions), DRA_ALPHA_SERVICE)


def dra_endpoint_taken(message: str, release: Release) -> Refusal:
    if release.dra_versions == "service":
        return Refusal(message, rule="dra-endpoint-taken")
    words = "already registered for plugin"
    return RewordedRefusal(message, rule="dra-endpoint-taken", kubelet=words)


def bounded(plugin: Plugin) -> Plugin:
    """The plugin with its fields cut to just over our limits: still refused, but small to keep."""
    end = MAX_TEXT + 1
    kept = tuple(version[:end] for version in plugin.versions[: MAX_VERSIONS + 1])
    return Plugin(plugin.type[:end], plugin.name[:end], plugin.endpoint[:end], kept, plugin.socket)


def check_size(texts: Sequence[str], versions: Sequence[str]) -> None:
    if len(versions) > MAX_VERSIONS:
        raise Refusal(f"it lists more than {MAX_VERSIONS} versions", rule="limit-exceeded")
    if len(longest := max([*texts, *versions], key=len)) > MAX_TEXT:
        raise Refusal(f"{quote(longest)} is over {MAX_TEXT} characters", rule="limit-exceeded")


def check_device_plugin(name: str, versions: Sequence[str], route: str) -> None:
    if "v1beta1" not in versions:
        message = f"the plugin's versions {quote_all(versions)} do not include v1beta1"
        if route == "kubelet.sock":
            words = "is not supported by kubelet. Supported version is"
            raise RewordedRefusal(message, rule="device-version-unsupported", kubelet=words)
        raise Refusal(message, rule="device-version-unsupported")
    if not is_resource_name(name):
        message = f"{quote(name)} is not a valid extended resource name"
        raise Refusal(message, rule="resource-name-invalid")


def check_dialable(path: str) -> None:
    """Refuse a path on the host that a kubelet could not dial."""
    if (size := len(os.fsencode(path))) > MAX_SOCKET_PATH:
        message = f"{quote(path)} is {size} bytes long; a kubelet can dial {MAX_SOCKET_PATH}"
        raise Refusal(message, rule="socket-path-too-long")
    if found := re.search(r"[%?#\x00-\x1f\x7f]", path):
        message = f"{quote(path)} has the character {quote(found[0])}"
        raise Refusal(message, rule="socket-path-misread")


def check_csi_name(name: str) -> None:
    if not name:
        message, words = 'the driver name "" is empty', "driver name is empty"
        raise RewordedRefusal(message, rule="csi-name-invalid", kubelet=words)
    if (size := len(name.encode())) > 63:
        reason = f"is {size} bytes long; the limit is 63"
    # Go lower-cases U+0130 to a plain "i", where Python adds a combining dot.
    elif not is_subdomain(name.replace("\u0130", "i").lower()):
        reason = "is not a DNS subdomain"
    else:
        return
    raise Refusal(f"the driver name {quote(name)} {reason}", rule="csi-name-invalid")


def check_labels(topology: Mapping[str, str], labels: Mapping[str, str]) -> None:
    """Refuse a topology that could not be added to a Node with these labels."""
    for key, value in topology.items():
        if labels.get(key, value) != value:
            message = (
                f"the driver reports {key}={quote(value)}, "
                f"but the Node already has {key}={quote(labels[key])}"
            )
            raise Refusal(message, rule="topology-collision")
    check_topology(topology)


def immutable_entry(name: str, changes: str) -> Refusal:
    message = f"the CSINode already has another entry for {quote(name)}: {changes}"
    return Refusal(message, rule="csi-entry-immutable")


def check_entry(name: str, node_id: str) -> None:
    """Refuse a name or node ID that is invalid in a CSINode.

    A kubelet learns of that only after it has written the Node.
    """
    check_csi_name(name)
    check_node_id(node_id)


def check_node_id(node_id: str) -> None:
    if not node_id:
        raise Refusal('NodeGetInfo returned the node_id ""', rule="node-id-empty")
    if (size := len(node_id.encode())) > MAX_NODE_ID:
        message = f"the node_id is {size} bytes long; the limit is {MAX_NODE_ID}: {quote(node_id)}"
        raise Refusal(message, rule="node-id-too-long")


def check_topology(topology: Mapping[str, str]) -> None:
    for key, value in topology.items():
        if not is_label_key(key):
            message = f"the topology key {quote(key)} is not a valid label key"
            raise Refusal(message, rule="topology-key-invalid")
        if not is_label_value(value):
            message = f"the value {quote(value)} of the topology key {key} is not a label value"
            raise Refusal(message, rule="topology-value-invalid")
