"""A CSI driver's volumes. A driver that mounts needs `kubelet.apply`, with its manifest."""

import pytest

from pluginwatcher.testing import AllocationError

DRIVER = "fake.csi.example.com"
DISK = {
    "apiVersion": "v1",
    "kind": "PersistentVolume",
    "metadata": {"name": "disk"},
    "spec": {"csi": {"driver": DRIVER, "volumeHandle": "disk-1"}},
}
POD = {
    "metadata": {"name": "app"},
    "spec": {
        "containers": [{"name": "main", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
        "volumes": [{"name": "data", "csi": {"driver": DRIVER}}],
    },
}


def test_a_later_pod_finds_the_data(kubelet, fake_plugin):
    fake_plugin("csi")
    volume = kubelet.mount(DISK)
    (volume.path / "note").write_text("hello")
    kubelet.unmount(volume)
    assert (kubelet.mount(DISK).path / "note").read_text() == "hello"


def test_a_pod_gets_its_inline_volume(kubelet, fake_plugin):
    fake_plugin("csi")
    [mount] = kubelet.admit(POD)["main"].mounts
    assert mount.container_path == "/data"
    assert kubelet.local_path(mount.host_path).is_dir()
    kubelet.evict(POD)
    assert not kubelet.local_path(mount.host_path).exists()


def test_a_driver_that_publishes_nothing_is_caught(kubelet, fake_plugin):
    fake_plugin("csi", faults="no-target")
    with pytest.raises(AllocationError, match="the node has no target"):
        kubelet.mount(DISK)
