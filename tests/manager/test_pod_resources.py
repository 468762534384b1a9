"""The pod resources API. tests/e2e/test_admission.py compares its replies with a kubelet's."""

import asyncio
import socket

import pytest

from pluginwatcher.manager.kubelet import Kubelet
from pluginwatcher.model.errors import SetupError
from tests.device_pods import RESOURCE, ask, pod_of, statuses_of_a_burst
from tests.support import Service, until
from tests.testing.test_resource_claims import pod_with


def entry(id_, *nodes):
    topology = {"topology": {"nodes": [{"ID": str(n)} for n in nodes]}} if nodes else {}
    return {"resource_name": RESOURCE, "device_ids": [id_]} | topology


def test_it_lists_the_containers_that_run(kubelet, fake_plugin):
    fake_plugin("device")
    kubelet.admit(pod := pod_of(init=1, sidecar=1, main=1, idle=0))
    containers = [
        {"name": "sidecar", "devices": [entry("dev-0")]},
        {"name": "main", "devices": [entry("dev-1")]},
        {"name": "idle"},
    ]
    described = {"name": "pod", "namespace": "default", "containers": containers}
    root, name = kubelet.root_dir, {"pod_name": "pod", "pod_namespace": "default"}
    kubelet.restart()
    assert ask(root, "List") == {"pod_resources": [described]}
    assert ask(root, "Get", **name) == {"pod_resources": described}
    kubelet.evict(pod)
    assert ask(root, "List") == {}
    assert ask(root, "Get", **name) == ("UNKNOWN", "pod pod in namespace default not found")


def test_every_healthy_device_is_allocatable_once_for_each_numa_node(kubelet, fake_plugin):
    devices = [("a", "Healthy"), ("b", "Healthy"), ("c", "Unhealthy")]
    fake_plugin("device", devices=devices, numa_nodes={"b": [1, 2]})
    kubelet.allocate(RESOURCE)
    expected = [entry("a"), entry("b", 1), entry("b", 2)]
    assert ask(kubelet.root_dir, "GetAllocatableResources") == {"devices": expected}


@pytest.mark.kubelet(kubelet_version="1.33")
def test_get_is_behind_its_gate(kubelet):
    assert ask(kubelet.root_dir, "Get") == ("UNKNOWN", "PodResources API Get method disabled")


@pytest.mark.kubelet(kubelet_version="1.33-1.34")
def test_claims_are_listed_from_1_34(kubelet, fake_plugin):
    driver = fake_plugin("dra", versions=["v1beta1.DRAPlugin"])
    kubelet.admit(pod_with(kubelet.claim(driver.name)))
    [container] = ask(kubelet.root_dir, "List")["pod_resources"][0]["containers"]
    assert ("dynamic_resources" in container) is (kubelet.kubelet_version == "1.34")


@pytest.mark.kubelet(kubelet_version="1.34")
def test_a_release_limits_the_rate(kubelet):
    assert statuses_of_a_burst(kubelet.root_dir) == {"OK", "RESOURCE_EXHAUSTED"}


async def test_without_a_release_every_call_is_answered(root):
    async with Kubelet(root):
        assert await asyncio.to_thread(statuses_of_a_burst, root) == {"OK"}


def test_the_daemon_replaces_a_dead_socket_and_a_deleted_one(root):
    path = root / "pod-resources/kubelet.sock"
    path.parent.mkdir(parents=True)
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    with Service("run", "--root-dir", root) as service:
        service.wait_log("watching")
        assert ask(root, "List") == {}
        # Do this atomically, or the socket might be recreated meanwhile.
        path.parent.rename(root / "away")
        until(lambda: ask(root, "List"), expected={})
    assert not path.exists()


async def test_a_file_in_the_directorys_place_is_named(root):
    (root / "pod-resources").touch()
    with pytest.raises(SetupError, match=r"cannot listen on .*/pod-resources/kubelet\.sock"):
        await Kubelet(root).__aenter__()
