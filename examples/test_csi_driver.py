"""A CSI driver written in Python, served in the test's own process."""

from concurrent.futures import ThreadPoolExecutor

import csi_pb2
import csi_pb2_grpc
import grpc
import pytest


class Driver(csi_pb2_grpc.IdentityServicer, csi_pb2_grpc.NodeServicer):
    def GetPluginInfo(self, request, context):
        return csi_pb2.GetPluginInfoResponse(name="my.csi.example.com", vendor_version="1.0")

    def NodeGetInfo(self, request, context):
        topology = csi_pb2.Topology(segments={"example.com/zone": "a"})
        return csi_pb2.NodeGetInfoResponse(node_id="node-1", accessible_topology=topology)


@pytest.fixture
def driver(kubelet):
    """The fixture plays node-driver-registrar for whatever listens on csi_socket."""
    with ThreadPoolExecutor() as pool:
        server = grpc.server(pool)
        csi_pb2_grpc.add_IdentityServicer_to_server(Driver(), server)
        csi_pb2_grpc.add_NodeServicer_to_server(Driver(), server)
        server.add_insecure_port(f"unix://{kubelet.csi_socket}")
        server.start()
        yield
        server.stop(0).wait()


def test_it_registers(kubelet, driver):
    plugin = kubelet.wait_registered("my.csi.example.com")
    assert plugin.node_id == "node-1"
    assert kubelet.node()["metadata"]["labels"]["example.com/zone"] == "a"
    assert "allocatable" not in kubelet.csinode()["spec"]["drivers"][0]


@pytest.mark.kubelet(node_labels={"example.com/zone": "b"})
def test_it_is_refused_in_another_zone(kubelet, driver):
    assert kubelet.wait_rejected("my.csi.example.com").rule == "topology-collision"
