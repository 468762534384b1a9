"""A DRA driver, from its slices to a container. Put your own command in the place of the fake."""

import sys

DRIVER = "gpu.example.com"
COMMAND = [
    *(sys.executable, "-m", "fakeplugin", "dra", f"--name={DRIVER}", "--root-dir={root}"),
    *("--kubeconfig={kubeconfig}", "--cdi-root={cdi}", "--node-name={node_name}"),
]


def test_a_pod_gets_its_gpu(kubelet, plugin_process):
    plugin_process(COMMAND)
    [published] = kubelet.wait_slices(DRIVER)
    assert [device["name"] for device in published["spec"]["devices"]] == ["dev-0", "dev-1"]

    claim = kubelet.claim(DRIVER, count=1)
    container = kubelet.prepare(claim)
    assert container.envs["FAKE_DEVICES"] == "dev-0"

    kubelet.restart()
    assert kubelet.prepare(claim) == container

    kubelet.unprepare(claim)
    assert list(kubelet.cdi_dir.iterdir()) == []
