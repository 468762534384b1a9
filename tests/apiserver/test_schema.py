"""Protobuf bodies. tests/e2e/test_apiserver.py sends those that a real server has encoded."""

import pytest

from pluginwatcher.apiserver.schema import decode
from pluginwatcher.apiserver.status import StatusError
from tests.api_requests import NODES
from tests.apiserver.protobuf import protobuf, wire

NODE = f"{NODES}/node-1"
ONE_GIBIBYTE = wire((1, b"1Gi"))


def entry(key, value):
    return wire((1, key), (2, value))


def decoded_device(version, encoded):
    body = protobuf(
        f"resource.k8s.io/{version}".encode(), b"ResourceSlice", (2, wire((6, encoded)))
    )
    [device] = decode(body)["spec"]["devices"]
    return device


def test_a_v1alpha3_capacity_is_a_bare_quantity():
    basic = wire((2, entry(b"memory", ONE_GIBIBYTE)))
    device = decoded_device("v1alpha3", wire((1, b"d"), (2, basic)))
    assert device == {"name": "d", "basic": {"capacity": {"memory": "1Gi"}}}


def test_a_claim_keeps_its_stored_spec_and_allocation():
    stored = {
        "spec": {"devices": {}},
        "status": {"allocation": {"a": 1}, "devices": [{"pool": "old"}]},
    }
    status = wire((4, wire((2, b"new"), (4, wire((1, b"Ready"), (2, b"True"))))))
    body = protobuf(b"resource.k8s.io/v1", b"ResourceClaim", (2, wire((1, b""))), (3, status))
    claim = decode(body, stored)
    devices = [{"pool": "new", "conditions": [{"type": "Ready", "status": "True"}]}]
    assert claim["spec"] == stored["spec"]
    assert claim["status"] == {"allocation": {"a": 1}, "devices": devices}


@pytest.mark.parametrize("api_version", [b"v1", b"meta.k8s.io/v1", b"resource.k8s.io/v1beta1"])
def test_delete_options_may_come_in_any_version(api_version):
    options = decode(protobuf(api_version, b"DeleteOptions", (2, wire((1, b"u")))))
    assert options["preconditions"] == {"uid": "u"}


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"k8s\0", 400),
        (protobuf(b"v1", b"Node", (1, b"\xff")), 400),
        (protobuf(b"v1", b"Node", (1, b"\x08\x01")), 400),
        (protobuf(b"v1", b"Pod"), 415),
        (protobuf(b"a.io/v1", b"Node"), 415),
    ],
)
def test_what_cannot_be_decoded(body, code):
    with pytest.raises(StatusError) as refusal:
        decode(body)
    assert refusal.value.code == code


def test_a_node_in_protobuf_loses_nothing_that_we_cannot_decode(http):
    before = http.get(NODE).json()
    metadata = wire((1, b"node-1"), (11, wire((1, b"a"), (2, b"b"))))
    capacity = wire((1, wire((1, b"a.io/b"), (2, wire((1, b"2"))))))
    body = protobuf(b"v1", b"Node", (1, metadata), (3, capacity))
    after = http.put(f"{NODE}/status", content=body).json()
    assert after["status"] == {"capacity": {"a.io/b": "2"}} | {
        key: before["status"][key] for key in ("addresses", "nodeInfo")
    }
    assert after["metadata"]["labels"] == {"a": "b"}
