"""Who holds a Node, by table."""

import json

import pytest

from pluginwatcher.kube.holders import PUBLISHER, Holders, holders_of, kubelet_traces
from pluginwatcher.kube.settings import NodeSettings
from pluginwatcher.model.objects import merged
from pluginwatcher.model.release import RELEASES

HERE = "host:/srv/node"
THEN, LATER = "2020-01-02T03:04:05Z", "2020-01-02T03:04:06Z"
FREE, KUBELET, OTHER = Holders(False, False), Holders(True, False), Holders(False, True)
PUBLISHER_OF_0_1_0 = (
    '{"id": "5f0c2a9be1d47733", "place": "host:/srv/node", "stoppedKubelet": ['
    '"heartbeat 2020-01-02T03:04:05Z", '
    '"lease 0b9d6c1e-3f57-4a8e-9c11-7d2f5e6a4b30 2020-01-02T03:04:05Z", '
    '"write 2020-01-02T03:04:05Z"]}'
)


def lease(time=THEN, uid="0b9d6c1e-3f57-4a8e-9c11-7d2f5e6a4b30"):
    return {"metadata": {"uid": uid}, "spec": {"renewTime": time}}


def written_by(manager, time=THEN):
    return {"metadata": {"managedFields": [{"manager": manager, "time": time}]}}


def ready(reason, time=THEN):
    condition = {"type": "Ready", "reason": reason, "lastHeartbeatTime": time}
    return {"status": {"conditions": [condition]}}


def info(**fields):
    return {"status": {"nodeInfo": fields}}


def with_publisher(text, node=None):
    return merged(node or {}, {"metadata": {"annotations": {PUBLISHER: text}}})


STOPPED = merged(written_by("kubelet") | ready("NodeStatusUnknown"), info(bootID="b"))
TAKEN = with_publisher(PUBLISHER_OF_0_1_0, STOPPED)
CASES = {
    "missing": ({}, {}, FREE),
    "made by hand": (written_by("kubectl-create") | info(bootID=""), {}, FREE),
    "marked by the node controller": (ready("NodeStatusNeverUpdated"), {}, FREE),
    **{
        f"ours as {version}": (NodeSettings("n", True, release=release).new_node(), {}, FREE)
        for version, release in RELEASES.items()
    },
    "only a Lease is left": ({}, lease(), KUBELET),
    "written by a kubelet": (written_by("kubelet"), {}, KUBELET),
    "k3s": (written_by("k3s") | ready("KubeletReady"), {}, KUBELET),
    "k3s, long silent": (merged(ready("NodeStatusUnknown"), info(bootID="b")), {}, KUBELET),
    "a runtime's version": (info(containerRuntimeVersion="containerd://2"), {}, KUBELET),
    "a port": ({"status": {"daemonEndpoints": {"kubeletEndpoint": {"Port": 1}}}}, {}, KUBELET),
    "our annotation": (with_publisher(json.dumps({"place": HERE})), {}, FREE),
    "another's annotation": (with_publisher('{"place": "there:/"}'), {}, OTHER),
    "a damaged annotation": (with_publisher("[junk"), {}, FREE),
    "a damaged annotation on a kubelet's": (with_publisher("[junk", STOPPED), {}, KUBELET),
    "traces that are no list": (
        with_publisher(
            json.dumps({"place": HERE, "stoppedKubelet": f"write {THEN}"}), written_by("kubelet")
        ),
        {},
        KUBELET,
    ),
    "taken over by 0.1.0": (TAKEN, lease(), FREE),
    "taken over, and the Lease is gone": (TAKEN, {}, FREE),
    "taken over, and renewed since": (TAKEN, lease(LATER), KUBELET),
    "taken over, with a new Lease": (TAKEN, lease(uid="new"), KUBELET),
    "taken over, and written since": (merged(TAKEN, written_by("kubelet", LATER)), {}, KUBELET),
    "taken over, with a new heartbeat": (merged(TAKEN, ready("KubeletReady", LATER)), {}, KUBELET),
    "taken over from elsewhere": (
        with_publisher(PUBLISHER_OF_0_1_0.replace("host:", "there:"), STOPPED),
        lease(),
        Holders(True, True),
    ),
}


@pytest.mark.parametrize(("node", "its_lease", "expected"), CASES.values(), ids=CASES)
def test_holders(node, its_lease, expected):
    assert holders_of(node, its_lease, HERE) == expected


def test_every_trace_that_0_1_0_stored_is_still_spelled_so():
    assert set(json.loads(PUBLISHER_OF_0_1_0)["stoppedKubelet"]) <= kubelet_traces(STOPPED, lease())
