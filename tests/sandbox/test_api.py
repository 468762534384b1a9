"""A sandbox's API objects: the kubelet's writes, and the record of a plugin's failed requests."""

import pytest

from pluginwatcher.sandbox.sandbox import Sandbox
from tests import api_requests as table
from tests.api_requests import GROUP, embedded, slice_
from tests.apiserver.protobuf import protobuf, wire
from tests.support import until

NODE = f"{table.NODES}/node-1"


@pytest.fixture
def running():
    with embedded() as both:
        yield both


def test_what_cannot_be_served_is_named_by_a_failed_wait(running):
    kubelet, http = running
    pod = protobuf(b"v1", b"Pod", (1, wire((1, b"p"))))
    assert http.post("/api/v1/namespaces/default/pods", content=pod).status_code == 415
    for path in (f"{table.MAPS}/absent", f"{table.MAPS}/made", f"{table.CLAIMS}/c", f"{GROUP}/v9"):
        assert http.get(path).status_code == 404
    http.post(table.MAPS, json=table.labelled("made"))
    with pytest.raises(AssertionError) as failure:
        kubelet.wait_registered("nobody", timeout=0)
    named = [line.split()[7] for line in str(failure.value).split("\n") if "not serve" in line]
    assert named == ["/api/v1/namespaces/default/pods:", f"{table.MAPS}/absent:"]


def test_the_node_follows_the_kubelet_and_the_kubelet_the_nodes_labels(running):
    kubelet, http = running
    kubelet.start_fake("csi", name="a.example.com", topology={"a.io/zone": "z"})
    kubelet.wait_registered("a.example.com")
    csinode = http.get("/apis/storage.k8s.io/v1/csinodes/node-1").json()
    assert csinode["spec"] == kubelet.csinode()["spec"]
    patch = {"metadata": {"labels": {"a.io/rack": "1"}}}
    node = http.patch(NODE, json=patch, headers={"Content-Type": table.MERGE}).json()
    assert node["metadata"]["labels"]["a.io/zone"] == "z"
    kubelet.start_fake("csi", name="b.example.com", topology={"a.io/rack": "2"})
    assert "a.io/rack" in kubelet.wait_rejected("b.example.com").error


def test_the_kubelet_wipes_slices():
    with embedded(deadlines={"slice_wipe": 0.01}) as (kubelet, http):

        def left():
            return [each["metadata"]["name"] for each in http.get(table.SLICES).json()["items"]]

        fake = kubelet.start_fake("dra", name=table.DRIVER)
        kubelet.wait_registered(table.DRIVER)
        http.post(table.SLICES, json=slice_("elsewhere"))
        http.post(table.SLICES, json=slice_("its", nodeName="node-1"))
        http.post(table.SLICES, json=slice_("other", nodeName="node-1", driver="other"))
        fake.stop()
        until(left, expected=["elsewhere", "other"])
        kubelet.restart()
        assert left() == ["elsewhere"]


async def test_nothing_starts_unasked():
    async with Sandbox() as sandbox:
        await sandbox.stop_kubelet()
        await sandbox.start_kubelet()
        assert not (
            sandbox.api.slices or sandbox.api.is_given or sandbox.layout.kubeconfig.exists()
        )
