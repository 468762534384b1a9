"""A device plugin on kubelet.sock. Put your own plugin in the place of the fake."""


def test_health_allocation_and_a_kubelet_restart(kubelet, fake_plugin):
    plugin = fake_plugin("device", name="example.com/gpu", route="kubelet.sock")
    assert kubelet.wait_devices("example.com/gpu").healthy == ("dev-0", "dev-1")

    plugin.set_health("dev-0", "Unhealthy")
    kubelet.wait_devices("example.com/gpu", allocatable=1, capacity=2)

    allocation = kubelet.allocate("example.com/gpu", 1)
    assert allocation.envs == {"FAKE_DEVICES": "dev-1"}
    assert allocation.devices[0].container_path == "/dev/dev-1"

    kubelet.restart()
    kubelet.wait_registered("example.com/gpu")


def test_an_init_container_passes_its_device_on(kubelet, fake_plugin):
    fake_plugin("device", name="example.com/gpu")
    resources = {"limits": {"example.com/gpu": 1}}
    pod = {
        "metadata": {"name": "trainer"},
        "spec": {
            "initContainers": [{"name": "warm-up", "resources": resources}],
            "containers": [{"name": "train", "resources": resources}],
        },
    }
    containers = kubelet.admit(pod)
    assert containers["train"].device_ids == containers["warm-up"].device_ids
    kubelet.evict(pod)
