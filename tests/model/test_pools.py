"""Which of a driver's published devices a pod on this node can have."""

import pytest

from pluginwatcher.model.pools import offer
from pluginwatcher.model.release import DEFAULT
from pluginwatcher.model.scheduler import allocated_claim


def published(*devices, generation=1, count=1, pool="p", **where):
    listed = [{"name": each} if isinstance(each, str) else each for each in devices]
    pool = {"name": pool, "generation": generation, "resourceSliceCount": count}
    return {"spec": {"driver": "d", "pool": pool, "devices": listed} | (where or {"nodeName": "n"})}


def selector(operator, *values, key="cores", kind="matchExpressions"):
    return {"nodeSelectorTerms": [{kind: [{"key": key, "operator": operator, "values": values}]}]}


def offered(*slices):
    return offer(slices, "d", "n", {"cores": "8"}, DEFAULT)


@pytest.mark.parametrize(
    ("slices", "names"),
    [
        ([published("old"), published("new", generation=2)], ["new"]),
        ([published("a", count=2), published("b", count=2)], ["a", "b"]),
        ([published("a"), published("a", pool="q")], ["a", "a"]),
        ([published("a", allNodes=True)], ["a"]),
        ([published("a", nodeSelector=selector("In", "8"))], ["a"]),
        ([published("a", nodeSelector=selector("Gt", "4"))], ["a"]),
        ([published("a", nodeSelector=selector("Lt", "4"))], []),
        ([published("a", nodeSelector=selector("DoesNotExist"))], []),
        (
            [
                published(
                    "a", nodeSelector=selector("In", "n", key="metadata.name", kind="matchFields")
                )
            ],
            ["a"],
        ),
        ([published({"name": "a", "taints": [{"effect": "NoSchedule"}]}, "b")], ["b"]),
        (
            [
                published(
                    {"name": "a", "nodeName": "m"},
                    {"name": "b", "nodeName": "n"},
                    perDeviceNodeSelection=True,
                )
            ],
            ["b"],
        ),
    ],
)
def test_the_devices(slices, names):
    found = offered(*slices)
    assert ([each.name for each in found.devices], found.faults) == (names, ())


def test_slices_for_another_node_are_named_as_the_cause():
    assert 'for ["m"], but this node is "n"' in offered(published("a", nodeName="m")).why_none


def test_a_shared_device_is_allocated_with_its_share():
    capacity = {"a": {"value": "8"}, "b": {"value": "8", "requestPolicy": {"default": "1"}}}
    device = {"name": "a", "allowMultipleAllocations": True, "capacity": capacity}
    claim = allocated_claim("c", "default", offered(published(device)).devices)
    [result] = claim["status"]["allocation"]["devices"]["results"]
    assert (result["consumedCapacity"], len(result["shareID"])) == ({"a": "8", "b": "1"}, 36)
