"""The fields of the kinds that drivers write, by which protobuf is decoded and JSON is pruned."""

import base64
import re
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from pluginwatcher.apiserver.status import Failure, Unserved
from pluginwatcher.model.objects import Object, at

MAGIC = b"k8s\0"

# A field is its number, its JSON key and its type, by default a string. [Type] is a list and
# {Type} a map. Go also sends the fields that are empty, but one with a ? only when it is set.
_DEVICE = [
    "attributes {Attribute}",
    "capacity {Capacity}",
    "consumesCounters [Consumption]",
    "nodeName ?",
    "nodeSelector NodeSelector?",
    "allNodes bool?",
    "taints [Taint]",
    "bindsToNode bool?",
    "bindingConditions []",
    "bindingFailureConditions []",
    "allowMultipleAllocations bool?",
    "nodeAllocatableResourceMappings {Mapping}",
]
_MESSAGES = {
    "Envelope": "1 type Type, 2 raw raw",
    "Type": "1 apiVersion, 2 kind",
    "Meta": "1 name, 2 generateName, 3 namespace, 5 uid, 6 resourceVersion, 7 generation int, "
    "11 labels {}, 12 annotations {}, 13 ownerReferences [Owner], 14 finalizers []",
    "Owner": "1 kind, 3 name, 4 uid, 5 apiVersion, 6 controller bool?, 7 blockOwnerDeletion bool?",
    "DeleteOptions": "2 preconditions Preconditions, 5 dryRun []",
    "Preconditions": "1 uid, 2 resourceVersion",
    "ResourceSlice": "1 metadata Meta, 2 spec SliceSpec",
    "SliceSpec": "1 driver, 2 pool Pool, 3 nodeName ?, 4 nodeSelector NodeSelector?, "
    "5 allNodes bool?, 6 devices [Device], 7 perDeviceNodeSelection bool?, "
    "8 sharedCounters [CounterSet]",
    "Pool": "1 name, 2 generation int?, 3 resourceSliceCount int?",
    "Device": ", ".join(f"{n} {field}" for n, field in enumerate(["name", *_DEVICE], 1)),
    "Basic": ", ".join(f"{n} {field}" for n, field in enumerate(_DEVICE, 1)),
    "v1beta1 Device": "1 name, 2 basic Basic?",
    "v1alpha3 Device": "1 name, 2 basic Basic?",
    "v1alpha3 Basic": "1 attributes {Attribute}, 2 capacity {Quantity}",
    "Attribute": "2 int int?, 3 bool bool?, 4 string ?, 5 version ?, 6 ints [int], "
    "7 bools [bool], 8 strings [], 9 versions []",
    "Capacity": "1 value Quantity, 2 requestPolicy Policy?",
    "Policy": "1 default Quantity?, 3 validValues [Quantity], 4 validRange Range?",
    "Range": "1 min Quantity?, 2 max Quantity?, 3 step Quantity?",
    "Mapping": "1 capacityKey ?, 2 allocationMultiplier Quantity?",
    "CounterSet": "1 name, 2 counters {Counter}",
    "Consumption": "1 counterSet, 2 counters {Counter}",
    "Counter": "1 value Quantity",
    "Taint": "1 key, 2 value, 3 effect, 4 timeAdded Time",
    "NodeSelector": "1 nodeSelectorTerms [Term]",
    "Term": "1 matchExpressions [Requirement], 2 matchFields [Requirement]",
    "Requirement": "1 key, 2 operator, 3 values []",
    "ResourceClaim": "1 metadata Meta, 3 status ClaimStatus",
    "ClaimStatus": "4 devices [DeviceStatus]",
    "DeviceStatus": "1 driver, 2 pool, 3 device, 6 networkData Network?, 7 shareID ?",
    "Network": "1 interfaceName, 2 ips [], 3 hardwareAddress",
    "Node": "1 metadata Meta, 2 spec NodeSpec, 3 status NodeStatus",
    "NodeSpec": "1 podCIDR, 3 providerID, 4 unschedulable bool, 5 taints [Taint], 7 podCIDRs []",
    "NodeStatus": "1 capacity {Quantity}, 2 allocatable {Quantity}, 4 conditions [Condition]",
    "Condition": "1 type, 2 status, 3 lastHeartbeatTime Time, 4 lastTransitionTime Time, "
    "5 reason, 6 message",
    "Lease": "1 metadata Meta, 2 spec LeaseSpec",
    "LeaseSpec": "1 holderIdentity ?, 2 leaseDurationSeconds int?, 3 acquireTime MicroTime, "
    "4 renewTime MicroTime, 5 leaseTransitions int?",
    "ConfigMap": "1 metadata Meta, 2 data {}, 3 binaryData {bytes}, 4 immutable bool?",
    "Secret": "1 metadata Meta, 2 data {bytes}, 3 type, 4 stringData {}, 5 immutable bool?",
    "Event": "1 metadata Meta, 2 involvedObject Reference, 3 reason, 4 message, 9 type",
    "events.k8s.io/v1 Event": "1 metadata Meta, 7 reason, 8 regarding Reference, 10 note, 11 type",
    "Reference": "1 kind, 2 namespace, 3 name, 4 uid, 5 apiVersion",
    "Text": "1 text",
    "Instant": "1 seconds int, 2 nanos int",
}
_PARTLY_DECODED = {"Node": {"spec": "NodeSpec", "status": "NodeStatus"}}
_PARTLY_DECODED["ResourceClaim"] = {"spec": "Text", "status": "ClaimStatus"}
_PYTHON_TYPES = {"": str, "int": int, "bool": bool, "Time": str, "Quantity": str}
_QUANTITY = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?")


class _Field(NamedTuple):
    number: int
    key: str
    shape: str
    type: str
    keeps_empty: bool


@cache
def _fields(message: str, api_version: str) -> list[_Field]:
    version = api_version.rpartition("/")[2]
    names = (f"{api_version} {message}", f"{version} {message}", message)
    text = next(_MESSAGES[name] for name in names if name in _MESSAGES)
    found = re.findall(r"(\d+) (\w+) ?([\[{]?)(\w*)[\]}]?(\??)", text)
    # In the oldest versions, the spec's nodeName and allNodes are sent even when they are empty.
    is_plain = message == "SliceSpec" and version in ("v1beta1", "v1alpha3")
    return [
        _Field(int(n), key, shape, type_, bool(mark) and not is_plain)
        for n, key, shape, type_, mark in found
    ]


def decode(body: bytes, stored: Object | None = None) -> Object:
    """A protobuf body as JSON. Fields that we cannot decode are taken from the stored object."""
    try:
        envelope = _decoded("Envelope", body.removeprefix(MAGIC), "")
        kind, api_version = envelope["type"]["kind"], envelope["type"].get("apiVersion", "")
        if kind not in _MESSAGES or (kind == "ResourceClaim" and stored is None):
            raise Unserved(415, f"pluginwatcher cannot read a {kind} that is sent as protobuf")
        decoded: Object = _decoded(kind, envelope.get("raw", b""), api_version)
    except (DecodeError, KeyError, TypeError, ValueError, OverflowError, OSError):
        raise Failure(400, "the body is not a Kubernetes object in protobuf") from None
    for part, message in _PARTLY_DECODED.get(kind, {}).items():
        known = {field.key for field in _fields(message, api_version)}
        kept = {key: value for key, value in at(stored, part).items() if key not in known}
        decoded[part] = kept | at(decoded, part)
    return {"apiVersion": api_version, "kind": kind, **decoded}


def _on_wire(data: bytes) -> list[tuple[int, Any]]:
    fields: Any = UnknownFieldSet(Empty.FromString(data))
    return [(each.field_number, each.data) for each in fields]


def _decoded(type_: str, data: Any, api_version: str) -> Any:
    match type_:
        case "":
            return str(data, "utf-8")
        case "raw":
            return data
        case "bytes":
            return base64.b64encode(data).decode()
        case "bool":
            return bool(data)
        case "int":
            return data - (data >> 63 << 64)
        case "Quantity":
            return _decoded("Text", data, "").get("text", "0")
        case "Time" | "MicroTime":
            parts = _decoded("Instant", data, "")
            time = datetime.fromtimestamp(parts.get("seconds", 0), UTC)
            micros = f".{parts.get('nanos', 0) // 1000:06}" if type_ == "MicroTime" else ""
            return f"{time:%FT%T}{micros}Z" if parts else ""
    result: Object = {}
    fields = {field.number: field for field in _fields(type_, api_version)}
    for field, raw in ((fields[n], raw) for n, raw in _on_wire(data) if n in fields):
        if field.shape == "{":
            entry = dict(_on_wire(raw))
            value = _decoded(field.type, entry.get(2, b""), api_version)
            result.setdefault(field.key, {})[str(entry.get(1, b""), "utf-8")] = value
        elif field.shape == "[":
            result.setdefault(field.key, []).append(_decoded(field.type, raw, api_version))
        elif (value := _decoded(field.type, raw, api_version)) or field.keeps_empty:
            result[field.key] = value
    return result


def pruned(type_: str, value: Any, api_version: str, path: str) -> Any:
    """JSON as Go reads it: an unknown field is dropped, and a wrong type is refused."""
    wanted = _PYTHON_TYPES.get(type_, dict)
    if value is None:
        return "0" if type_ == "Quantity" else wanted()
    if type_ == "Quantity":
        if not _QUANTITY.fullmatch(text := str(value).strip()):
            raise Failure(400, f"{path}: quantities must match {_QUANTITY.pattern}")
        return text
    _expect(wanted, value, path)
    if wanted is not dict:
        return value
    result: Object = {}
    for field in _fields(type_, api_version):
        is_required = (field.shape, field.type, field.keeps_empty) == ("", "Quantity", False)
        if (given := value.get(field.key)) is None and not is_required:
            continue
        place = f"{path}.{field.key}"
        kept: Any
        if field.shape == "{":
            entries = _expect(dict, given, place).items()
            kept = {k: pruned(field.type, v, api_version, f"{place}[{k}]") for k, v in entries}
        elif field.shape == "[":
            items = enumerate(_expect(list, given, place))
            kept = [pruned(field.type, v, api_version, f"{place}[{n}]") for n, v in items]
        else:
            kept = pruned(field.type, given, api_version, place)
        if kept or field.keeps_empty:
            result[field.key] = kept
    return result


def with_string_data(secret: Object) -> Object:
    """A Secret whose stringData has moved to its data."""
    entries = at(secret, "stringData").items()
    data = at(secret, "data") | {k: base64.b64encode(v.encode()).decode() for k, v in entries}
    return {key: value for key, value in secret.items() if key != "stringData"} | {"data": data}


def _expect(wanted: type, value: Any, path: str) -> Any:
    found = type(value)
    if found is not wanted or (found is int and not -(2**63) <= value < 2**63):
        raise Failure(
            400, f"cannot unmarshal {found.__name__} into {path}, of type {wanted.__name__}"
        )
    return value
