"""A real monitor beside the real kubelet: through the API server's proxy, and through restarts."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.clusters import NAMESPACE, PODS, Planter, crashing
from tests.e2e.all_nodes.rights import ROLE, kubeconfig_of
from tests.manifests import DEVICE
from tests.subjects import YES
from tests.support import CHECKOUT, Service, healthy_series, http_get, rules_in, until

POD_IP = "192.0.2.7"
"""An API server does not proxy to a loopback address."""


@pytest.fixture
def monitor(node, cluster, stack):
    def run(host, *words):
        where = [f"--kubeconfig={cluster.kubeconfig()}", f"--http-endpoint={host}:0"]
        service = stack.enter_context(Service("monitor", *where, "--interval=0.5", *words))
        service.wait_log("monitoring")
        return service

    return run


@pytest.fixture
def twin(node, cluster, stack):
    """The name of a Node with no kubelet, so that its pods keep the status that we give them."""
    Planter(cluster).node("twin", "a.io")
    stack.callback(cluster.delete_node, "twin")
    return "twin"


def plant_pod(cluster, stack, daemonset, node, **more):
    name = Planter(cluster).pod(daemonset, node, **more)
    stack.callback(cluster.delete, PODS, f"{name}?gracePeriodSeconds=0")
    return name


def plant_daemonset(cluster, stack, manifest):
    settings = {"serviceAccountName": "default", "automountServiceAccountToken": False}
    made = Planter(cluster).daemonset(manifest, **settings)
    stack.callback(cluster.kubectl, "-n", "plugins", "delete", "ds", made["metadata"]["name"])
    return made


def test_kubectl_shows_a_suspended_driver_as_broken(node, twin, cluster, monitor, start, stack):
    subprocess.run(["ip", "address", "add", POD_IP, "dev", "lo"], check=True)
    stack.callback(subprocess.run, ["ip", "address", "delete", f"{POD_IP}/32", "dev", "lo"])
    path = node.root / "plugins/a.io/csi.sock"
    own, advertised = (
        f"--settings={json.dumps({k: str(path)})}" for k in ("endpoint", "advertise")
    )
    driver = start("csi", "--route=none", own, wait=False).process
    until(path.exists, timeout=60)
    start("csi", "--name=a.io", "--shared", advertised)
    running = monitor(POD_IP, "--grace=2", f"--node-name={twin}")
    manifest = (CHECKOUT / "deploy/daemonset.yaml").read_text().replace("9808", str(running.port))
    daemonset = plant_daemonset(cluster, stack, manifest)
    plant_pod(cluster, stack, daemonset, twin, status={"podIP": POD_IP})
    operator = kubeconfig_of(cluster, ROLE["rules"], monitors_in=NAMESPACE)

    def kubectl(kubeconfig=operator, output="json"):
        words = [Path(sys.executable).with_name("kubectl-pluginwatcher"), "-o", output]
        done = subprocess.run([*words, "--kubeconfig", kubeconfig], capture_output=True, text=True)
        return done.returncode, json.loads(done.stdout) if output == "json" else done.stdout

    until(lambda: kubectl()[1]["findings"], expected=[])
    assert re.search(r"twin +ready +\S+ +registered", kubectl(output="text")[1])

    driver.send_signal(signal.SIGSTOP)
    stack.callback(driver.send_signal, signal.SIGCONT)
    running.wait_log("found", rule="endpoint-dead")
    code, report = kubectl()
    [found] = report["findings"]
    assert (code, found["rule"], found["subject"]) == (1, "endpoint-dead", "a.io")
    assert found["nodes"] == [twin] and "suspended" in found["message"]
    assert re.search(r"twin +ready +\S+ +broken", kubectl(output="text")[1])

    code, report = kubectl(kubeconfig_of(cluster, ROLE["rules"]))
    [found] = report["findings"]
    assert (code, found["severity"]) == (0, "info") and "1 may not be asked" in found["message"]

    running.stop()
    code, report = kubectl()
    assert (code, rules_in(report)) == (0, {"unknown"})
    assert "1 did not answer" in report["findings"][0]["message"]


@pytest.mark.parametrize(
    ("kind", "type_", "settings"),
    [
        ("device", "DevicePlugin", {"route": "kubelet.sock", "file": "170000000{}.sock"}),
        ("dra", "DRAPlugin", {"pod_uid": "0a1b2c3d-0000-4000-8000-00000000000{}"}),
        ("csi", "CSIPlugin", {}),
    ],
)
def test_a_plugin_keeps_its_series_through_a_crash(node, monitor, plant, kind, type_, settings):
    def start(run):
        plugin = plant(kind, **{key: value.format(run) for key, value in settings.items()})
        assert plugin.wait_verdict() == YES
        return plugin

    plugin = start(0)
    if kind == "device":
        node.holds(plugin.name, {"devices": ("2", "2")})
    port, labels, seen = monitor("127.0.0.1", "--grace=0").port, (plugin.name, type_), set()
    until(lambda: healthy_series(port).get(labels), expected=1)
    before = healthy_series(port).keys()

    def health():
        seen.update(series := healthy_series(port))
        return series.get(labels)

    plugin.kill()
    until(health, expected=0)
    plugin.socket.unlink()
    until(lambda: health() is not None and str(plugin.socket) not in http_get(port, "/status")[1])
    start(1)
    until(health, expected=1)
    assert seen == before


def test_a_monitor_sees_the_runtimes_socket_go_and_come_back(node, monitor):
    running, path = monitor("127.0.0.1", "--grace=0"), Path(f"/run/{node.name}.sock")
    moved = path.rename(path.with_suffix(".away"))
    try:
        assert f"{path} does not exist" in running.wait_log("found", rule="runtime-down")["message"]
    finally:
        moved.rename(path)
    running.wait_log("resolved", rule="runtime-down")


def test_a_failing_pod_keeps_its_series_when_it_is_replaced(twin, cluster, monitor, stack):
    daemonset = plant_daemonset(cluster, stack, DEVICE)
    [container] = daemonset["spec"]["template"]["spec"]["containers"]
    running, seen = monitor("127.0.0.1", "--grace=0", f"--node-name={twin}"), []
    for _ in range(2):
        name = plant_pod(cluster, stack, daemonset, twin, **{container["name"]: crashing()})
        running.wait_log("found", rule="crash-looping", subject=f"plugins/{name}")
        seen.append({key for key in healthy_series(running.port) if key[0] != "a.io"})
        cluster.delete(PODS, f"{name}?gracePeriodSeconds=0")
        running.wait_log("resolved", rule="crash-looping", subject=f"plugins/{name}")
    assert seen == [{(f"plugins/{daemonset['metadata']['name']}", "DevicePlugin")}] * 2
