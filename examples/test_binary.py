"""A driver in any language. Put your own command in the place of the fake."""

DRIVER = [
    "fakeplugin",
    "csi",
    "--root-dir={root}",
    "--route=none",
    "--endpoint=unix://{csi_socket}",
]


def test_it_survives_a_kubelet_restart(kubelet, plugin_process):
    process = plugin_process(DRIVER)
    kubelet.wait_registered("fake.csi.example.com")
    kubelet.restart()
    kubelet.wait_registered("fake.csi.example.com")
    assert kubelet.csinode()["spec"]["drivers"][0]["nodeID"] == "node-1"

    assert process.stop() == 0
    kubelet.wait_deregistered("fake.csi.example.com")


def test_it_conforms(check_plugin):
    report = check_plugin(DRIVER)
    assert report.ok
