"""Write the table of protobuf fields by which the embedded API server decodes request bodies.

Up to 1.34, each Kubernetes program embeds the gzipped descriptors of the API's messages. This
script reads them out of the kubelets that `make kubernetes` installs, without running them.

With --check, it changes nothing, and fails if the committed table is stale.
"""

import json
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

CHECKOUT = Path(__file__).parent.parent
TABLE = CHECKOUT / "pluginwatcher/apiserver/protobuf_fields.json"
OLD_KUBELET = CHECKOUT / ".tools/kubelet-1.31.4/bin/kubelet"
"""The only release whose ResourceSlices and ResourceClaims are v1alpha3."""

Fields = dict[str, dict[str, Any]]
"""The fields of one message, by name. schema.py's `_Field` says what each has."""

DRA_VERSIONS = ("v1", "v1beta2", "v1beta1", "v1alpha3")
ROOTS = (
    "runtime.Unknown",
    "meta.v1.DeleteOptions",
    *(f"core.v1.{kind}" for kind in ("ConfigMap", "Event", "Node", "Secret")),
    "authentication.v1.SelfSubjectReview",
    *(f"authorization.v1.{of}SubjectAccessReview" for of in ("", "Local", "Self")),
    "authorization.v1.SelfSubjectRulesReview",
    "coordination.v1.Lease",
    "events.v1.Event",
    *(f"resource.{v}.{kind}" for v in DRA_VERSIONS for kind in ("ResourceClaim", "ResourceSlice")),
)
"""The table has these messages, and all that their fields lead to."""

LEFT_OUT = {
    # The server sets these itself, or does not have them.
    "ObjectMeta": "selfLink creationTimestamp deletionTimestamp deletionGracePeriodSeconds "
    "managedFields",
    # A plugin has no reason to change these, so an update keeps their stored values.
    "NodeSpec": "externalID configSource",
    "NodeStatus": "phase addresses daemonEndpoints nodeInfo images volumesInUse volumesAttached "
    "config runtimeHandlers features",
    "ResourceClaim": "spec",
    "ResourceClaimStatus": "allocation reservedFor deallocationRequested",
    # The server's answer to a review does not depend on these.
    "LocalSubjectAccessReview": "status",
    "ResourceAttributes": "fieldSelector labelSelector",
    "SelfSubjectAccessReview": "status",
    "SelfSubjectReview": "status",
    "SelfSubjectRulesReview": "status",
    "SubjectAccessReview": "status",
    "SubjectAccessReviewSpec": "extra",
    # This is JSON inside protobuf.
    "AllocatedDeviceStatus": "data",
}
"""The fields that the server does not decode, by message."""

SCALARS = {
    FieldDescriptorProto.TYPE_STRING: "string",
    FieldDescriptorProto.TYPE_BYTES: "bytes",
    FieldDescriptorProto.TYPE_BOOL: "bool",
    FieldDescriptorProto.TYPE_INT32: "int",
    FieldDescriptorProto.TYPE_INT64: "int",
}
GOGOPROTO_NULLABLE = 65001
"""The number of the field option that is false unless the field is a pointer in Go."""


def field(number: int, type_: str, shape: str) -> dict[str, Any]:
    return {"number": number, "type": type_, "shape": shape}


def short_name(full_name: str) -> str:
    """`core.v1.Node` for `.k8s.io.api.core.v1.Node`."""
    return re.sub(r"^\.?k8s\.io\.(api|apimachinery\.pkg(\.apis?)?)\.", "", full_name)


def messages_in(program: Path) -> Iterator[tuple[str, DescriptorProto]]:
    content = memoryview(program.read_bytes())
    for gzip_header in re.finditer(rb"\x1f\x8b\x08\x00", content):
        with suppress(zlib.error, DecodeError):  # most matches are something else
            packed = content[gzip_header.start() :][: 1 << 20]
            file = FileDescriptorProto.FromString(zlib.decompressobj(wbits=31).decompress(packed))
            for message in file.message_type:
                yield short_name(f"{file.package}.{message.name}"), message


def fields_of(message: DescriptorProto) -> Fields:
    map_entries = {each.name: each for each in message.nested_type if each.options.map_entry}
    fields = {}
    for each in message.field:
        if each.name in LEFT_OUT.get(message.name, "").split():
            continue
        options = {option.field_number: option.data for option in UnknownFieldSet(each.options)}
        if entry := map_entries.get(each.type_name.rpartition(".")[2]):
            value, shape = entry.field[1], "map"
        elif each.label == each.LABEL_REPEATED:
            value, shape = each, "list"
        else:
            value, shape = each, "pointer" if options.get(GOGOPROTO_NULLABLE, True) else "value"
        type_ = short_name(value.type_name) or SCALARS[value.type]
        fields[each.name] = field(each.number, type_, shape)
    return fields


def table_of(programs: list[Path]) -> dict[str, Fields]:
    """Where two programs have a message, the later one's is taken."""
    known = dict(pair for program in programs for pair in messages_in(program))
    table, wanted = {}, set(ROOTS)
    while wanted:
        name = wanted.pop()
        if name not in known:
            sys.exit(f"There is no descriptor of {name} in {' or '.join(map(str, programs))}.")
        table[name] = fields_of(known[name])
        wanted |= {each["type"] for each in table[name].values()} - {*table, *SCALARS.values()}
    return table


def as_text(table: dict[str, Fields]) -> str:
    """JSON with one field on each line, so that a change is easy to review."""

    def message(name: str) -> str:
        lines = (f'\n    "{key}": {json.dumps(each)}' for key, each in table[name].items())
        return f'  "{name}": {{' + ",".join(lines) + "\n  }"

    return "{\n" + ",\n".join(map(message, sorted(table))) + "\n}\n"


if __name__ == "__main__":
    kubelet = shutil.which("kubelet")
    if not (kubelet and OLD_KUBELET.exists()):
        sys.exit("The kubelets are not installed, or not on PATH. Run `make fields`.")
    text = as_text(table_of([OLD_KUBELET, Path(kubelet)]))
    if "--check" not in sys.argv:
        TABLE.write_text(text)
    elif text != TABLE.read_text():
        sys.exit(f"{TABLE.name} is stale, so run `make fields`.")
