"""Reads request bodies as kube-apiserver does: it decodes protobuf, and prunes JSON.

Both go by protobuf_fields.json, which `make fields` generates from Kubernetes' own descriptors.
"""

import base64
import json
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any, Literal, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from pluginwatcher.apiserver.status import StatusError, Unserved
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.quantity import parse_quantity

MAGIC = b"k8s\0"
"""The first bytes of every Kubernetes object in protobuf."""
METADATA = "meta.v1.ObjectMeta"

_TIME, _MICRO_TIME, _QUANTITY = "meta.v1.Time", "meta.v1.MicroTime", "resource.Quantity"
_PARTLY_DECODED = ("Node", "ResourceClaim")
"""The table leaves out some fields of these kinds' spec and status."""
_PYTHON_TYPES = {"string": str, "int": int, "bool": bool, _TIME: str, _QUANTITY: str}


class _Field(NamedTuple):
    name: str
    """In these messages, a field has the same name in protobuf and in JSON."""
    number: int
    type: str
    """`string`, `bytes`, `bool`, `int` or the name of a message."""
    shape: Literal["value", "pointer", "list", "map"]
    """How Go holds the field. It sends a value even if that is empty, and a pointer only if set."""

    @property
    def keeps_empty(self) -> bool:
        """Whether an empty value differs from an absent one. An empty time is null in JSON."""
        return self.shape == "pointer" and self.type not in (_TIME, _MICRO_TIME)


@cache
def _messages() -> dict[str, list[_Field]]:
    table = json.loads((files("pluginwatcher.apiserver") / "protobuf_fields.json").read_bytes())
    return {
        message: [_Field(name, **each) for name, each in fields.items()]
        for message, fields in table.items()
    }


def message_name(api_version: str, type_: str) -> str:
    """The table's name for a type of this API, such as `resource.v1.ResourceSlice`."""
    if type_ == "DeleteOptions":  # a client sends these in the version of the deleted object
        return "meta.v1.DeleteOptions"
    group, _, version = api_version.rpartition("/")
    return f"{group.removesuffix('.k8s.io') or 'core'}.{version}.{type_}"


def decode(body: bytes, stored: Object | None = None) -> Object:
    """A protobuf body as JSON. Fields that we cannot decode are taken from the stored object."""
    try:
        envelope = _decoded("runtime.Unknown", body.removeprefix(MAGIC))
        kind, api_version = envelope["typeMeta"]["kind"], envelope["typeMeta"].get("apiVersion", "")
        message = message_name(api_version, kind)
        if message not in _messages() or (kind == "ResourceClaim" and stored is None):
            raise Unserved(415, f"pluginwatcher cannot read a {kind} that is sent as protobuf")
        decoded: Object = _decoded(message, base64.b64decode(envelope.get("raw", "")))
    except (DecodeError, KeyError, TypeError, ValueError, OverflowError, OSError):
        raise StatusError(400, "the body is not a Kubernetes object in protobuf") from None
    if kind in _PARTLY_DECODED:
        parts = {field.name: _messages()[field.type] for field in _messages()[message]}
        for part in ("spec", "status"):
            known = {field.name for field in parts.get(part, ())}
            kept = {key: value for key, value in at(stored, part).items() if key not in known}
            decoded[part] = kept | at(decoded, part)
    return {"apiVersion": api_version, "kind": kind, **decoded}


def _on_wire(data: bytes) -> list[tuple[int, Any]]:
    """The number and the raw value of each field in an encoded message."""
    fields: Any = UnknownFieldSet(Empty.FromString(data))
    return [(each.field_number, each.data) for each in fields]


def _decoded(type_: str, data: Any) -> Any:
    match type_:
        case "string":
            return str(data, "utf-8")
        case "bytes":
            return base64.b64encode(data).decode()
        case "bool":
            return bool(data)
        case "int":
            return data - (data >> 63 << 64)  # a negative number is sent in two's complement
    result: Object = {}
    fields = {field.number: field for field in _messages()[type_]}
    for field, raw in ((fields[n], raw) for n, raw in _on_wire(data) if n in fields):
        if field.shape == "map":
            entry = dict(_on_wire(raw))  # protobuf numbers the key 1 and the value 2
            value = _decoded(field.type, entry.get(2, b""))
            result.setdefault(field.name, {})[str(entry.get(1, b""), "utf-8")] = value
        elif field.shape == "list":
            result.setdefault(field.name, []).append(_decoded(field.type, raw))
        elif (value := _decoded(field.type, raw)) or field.keeps_empty:
            result[field.name] = value
    return _in_json(type_, result)


def _in_json(type_: str, message: Object) -> Object | str:
    """Quantities and times are messages in protobuf, but strings in JSON."""
    if type_ == _QUANTITY:
        return message.get("string") or "0"
    if type_ in (_TIME, _MICRO_TIME):
        time = datetime.fromtimestamp(message.get("seconds", 0), UTC)
        micros = f".{message.get('nanos', 0) // 1000:06}" if type_ == _MICRO_TIME else ""
        return f"{time:%FT%T}{micros}Z" if message else ""
    return message


def pruned(type_: str, value: Any, path: str) -> Any:
    """JSON as Go reads it: an unknown field is dropped, and a wrong type is refused."""
    wanted = _PYTHON_TYPES.get(type_, dict)
    if value is None:
        return "0" if type_ == _QUANTITY else wanted()
    if type_ == _QUANTITY:
        if parse_quantity(text := str(value).strip()) is None:
            raise StatusError(400, f"{path}: quantities must match a form such as 100m or 64Mi")
        return text
    _expect(wanted, value, path)
    if wanted is not dict:
        return value
    result: Object = {}
    for field in _messages()[type_]:
        defaults_to_zero = (field.shape, field.type) == ("value", _QUANTITY)
        if (given := value.get(field.name)) is None and not defaults_to_zero:
            continue
        place = f"{path}.{field.name}"
        kept: Any
        if field.shape == "map":
            entries = _expect(dict, given, place).items()
            kept = {k: pruned(field.type, v, f"{place}[{k}]") for k, v in entries}
        elif field.shape == "list":
            items = enumerate(_expect(list, given, place))
            kept = [pruned(field.type, v, f"{place}[{n}]") for n, v in items]
        else:
            kept = pruned(field.type, given, place)
        if kept or field.keeps_empty:
            result[field.name] = kept
    return result


def with_string_data(secret: Object) -> Object:
    """A Secret whose stringData has moved to its data."""
    entries = at(secret, "stringData").items()
    data = at(secret, "data") | {k: base64.b64encode(v.encode()).decode() for k, v in entries}
    return {key: value for key, value in secret.items() if key != "stringData"} | {"data": data}


def _expect(wanted: type, value: Any, path: str) -> Any:
    found = type(value)
    if found is not wanted or (found is int and not -(2**63) <= value < 2**63):
        raise StatusError(
            400, f"cannot unmarshal {found.__name__} into {path}, of type {wanted.__name__}"
        )
    return value
