"""Each link of a plugin's chain is broken beside the real kubelet, among healthy plugins."""

import base64
import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from fakeplugin import FakePlugin
from pluginwatcher.host.ownership import live_owner
from pluginwatcher.model.rules import RULES
from tests.e2e.doctor.conftest import PODS
from tests.e2e.rig import NODES
from tests.e2e.subjects import wiping_slices
from tests.scenarios import counts
from tests.subjects import YES
from tests.support import Service, cli, cli_json, until

USUAL = Path("/var/lib/kubelet")


@pytest.fixture(autouse=True)
def no_driver_left(node):
    """A kubelet that the next test kills too soon would keep this one's drivers for good."""
    yield
    until(lambda: not node.csinode()["spec"]["drivers"])


def faults(report):
    return {(f["rule"], f["subject"]): f for f in report["findings"] if f["severity"] != "info"}


def breaks(report):
    return {row["name"]: row["broken_at"] for row in report["plugins"] if row["broken_at"]}


def healthy_plugins(node, cluster, stack):
    uid, long = str(uuid.uuid4()), "shared-accelerator.gpu.example.com"

    def digest(text, size):
        return (
            base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()[:size])
            .decode()
            .rstrip("=")
        )

    both = digest(f"other.{long}\0{uid}", 16)
    files = {long: f"{long}-{digest(uid, 8)}-reg.sock", f"other.{long}": f"dra-{both}-reg.sock"}
    plugins = [
        node.plugin(stack, "csi", name="well.io", file="registrar.sock"),
        node.plugin(
            stack,
            "device",
            name="well.io/a",
            route="kubelet.sock",
            device_plugin_dir=str(USUAL / "device-plugins"),
        ),
        node.plugin(stack, "device", name="well.io/b", file="unrelated.sock"),
    ]
    for name, file in files.items():
        endpoint = f"plugins/{name}/dra-{uid}.sock" if name == long else f"plugins/{name}/dra.sock"
        plugins.append(node.plugin(stack, "dra", name=name, file=file, endpoint=endpoint))
        cluster.add_slice(node.name, name)
    assert [each.wait_verdict() for each in plugins] == [YES] * 5
    for name in ("well.io/a", "well.io/b"):
        node.holds(name, counts(2, 2))
    return plugins


def test_healthy_chains_and_then_a_stopped_kubelet(node, cluster, doctor, stack, tmp_path):
    plugins = healthy_plugins(node, cluster, stack)
    # A second watcher's plugins are not this kubelet's business.
    other = Path("/var/lib/other")
    stack.enter_context(Service("run", "--root-dir", other)).wait_log("watching")
    for kind, route in (("csi", "registry"), ("device", "kubelet.sock")):
        assert stack.enter_context(FakePlugin(kind, other, route=route)).wait_verdict() == YES
    assert faults(cli_json("doctor", "--root-dir", other)[1]) == {}
    before = [list(each.calls) for each in plugins]
    report = doctor(*(f"--expect={each.name}" for each in plugins))
    assert faults(report) == {}
    assert [each.calls for each in plugins] == before
    assert {row["name"]: [e["state"] for e in row["chain"][2:7]] for row in report["plugins"]} == {
        each.name: ["ok", "unknown", "ok", "ok", "ok"] for each in plugins
    }
    hidden = ["unshare", "--pid", "--fork", "--mount-proc", sys.executable, "-m", "pluginwatcher"]
    words = ["doctor", "--root-dir", node.root, "--node-name", node.name, "--strict"]
    done = subprocess.run(
        [*hidden, *words, "--kubeconfig", cluster.kubeconfig()], capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()

    os.kill(node.pid, signal.SIGSTOP)
    stack.callback(node.restart)
    assert "suspended" in faults(doctor())["kubelet-down", "kubelet"]["message"]
    node.kill()
    report = doctor("--node-name", node.name)
    assert list(faults(report)) == [("kubelet-down", "kubelet")]
    assert set(breaks(report).values()) == {"kubelet"}
    assert "kubelet   broken" in cli("doctor").stdout
    # The DaemonSet does not mount pod-resources.
    script = f'mount -t tmpfs none {node.root}/pod-resources && exec "$@"'
    mounted = ["unshare", "--mount", "sh", "-c", script, "sh", *hidden[4:], *words]
    assert b"kubelet-down" in subprocess.run(mounted, capture_output=True).stdout
    for each in plugins:
        each.stop()
    cluster.patch("/apis/storage.k8s.io/v1/csinodes", node.name, {"spec": {"drivers": None}})


def test_service_sockets(node, doctor, start, stack):
    services = node.root / "plugins"
    names = ("dead.io", "gone.io", "deleted.io", "one.io", "renamed.io")
    paths = {name: services / name / "csi.sock" for name in names}
    paths["dead.io"] = services / "any-folder/any.sock"
    drivers = {
        name: node.plugin(stack, "csi", name=name, route="none", endpoint=str(path))
        for name, path in paths.items()
    }

    def registrar(name, path, has_flag=False):
        if not has_flag:
            return node.plugin(stack, "csi", name=name, shared=True, advertise=str(path))
        words = [f"--name={name}", "--shared", f"--settings={json.dumps({'advertise': str(path)})}"]
        return start("csi", *words, flag=path, wait=False)

    registrars = {name: registrar(name, path, name == "dead.io") for name, path in paths.items()}
    for name in names:
        until(lambda name=name: node.holdings(name), timeout=60)
    assert faults(doctor()) == {}

    drivers["dead.io"].kill()
    drivers["gone.io"].stop()
    paths["deleted.io"].unlink()
    registrar("two.io", paths["one.io"], has_flag=True)
    registrars["renamed.io"].kill()
    stack.callback((node.root / "plugins_registry/renamed.io-reg.sock").unlink)
    registrar("new.io", paths["renamed.io"], has_flag=True)
    until(lambda: node.holdings("two.io") and node.holdings("new.io"), timeout=60)

    def socket_of(name):
        return f"{node.root}/plugins_registry/{name}-reg.sock"

    report = doctor()
    found = faults(report)
    assert set(found) == {
        *(("endpoint-dead", socket_of(name)) for name in ("dead.io", "deleted.io", "gone.io")),
        ("endpoint-shared", str(paths["one.io"])),
        ("driver-renamed", "renamed.io"),
    }
    assert "was deleted" in found["endpoint-dead", socket_of("deleted.io")]["message"]
    assert breaks(report)["dead.io"] == breaks(report)["two.io"] == "endpoint"


@pytest.mark.parametrize("end", ["killed", "stopped", "deleted", "suspended"])
def test_a_driver_whose_folder_has_another_name(node, doctor, start, stack, end):
    until(lambda: not node.csinode()["spec"]["drivers"])
    shutil.rmtree(node.root / "plugins")
    old, path = (node.root / f"plugins/{folder}/csi.sock" for folder in ("old", "vendor"))
    old.parent.mkdir(parents=True)
    with socket.socket(socket.AF_UNIX) as left_behind:
        left_behind.bind(str(old))
    os.utime(old, (0, 0))
    stack.callback(shutil.rmtree, old.parent)
    if end == "suspended":  # it takes a known endpoint to tell whose process has stopped
        path = node.root / "plugins/a.io/csi.sock"
    stack.callback(path.unlink, missing_ok=True)
    settings = json.dumps({"endpoint": str(path)})
    words = ["--route=none", "--fault=no-recreate", f"--settings={settings}"]
    driver = start("csi", *words, wait=False).process
    until(path.exists, timeout=60)
    start("csi", "--name=a.io", "--shared", f"--settings={json.dumps({'advertise': str(path)})}")
    assert faults(doctor()) == {}

    if end == "deleted":
        path.unlink()
    elif end == "suspended":
        driver.send_signal(signal.SIGSTOP)
        stack.callback(driver.send_signal, signal.SIGCONT)
    else:
        driver.send_signal(signal.SIGKILL if end == "killed" else signal.SIGTERM)
        driver.wait()
    [(key, found)] = faults(doctor()).items()
    assert key == ("endpoint-dead", f"{node.root}/plugins_registry/a.io-reg.sock")
    assert str(path) in found["message"]


def test_sockets_with_unusual_names(node, cluster, doctor, start, stack):
    until(lambda: not node.csinode()["spec"]["drivers"])
    settings = {"file": "gpu.io.sock", "endpoint": "plugins/gpu.io/plugin.sock"}
    start("dra", "--name=gpu.io", f"--settings={json.dumps(settings)}")
    start("device", "--name=bad-name", '--settings={"file": "refused.sock"}')
    assert set(faults(doctor())) == {
        ("no-slices", "gpu.io"),
        ("not-registered", f"{node.root}/plugins_registry/refused.sock"),
    }

    # With two such registrars, nothing says which is whose, but neither is missing.
    for name in ("one", "two"):
        plugin = node.plugin(stack, "csi", name=f"{name}.io", file=f"{len(name)}{name[0]}.sock")
        assert plugin.wait_verdict(timeout=30) == YES
    rules = {rule for rule, _ in faults(doctor("--expect=one.io"))}
    assert rules <= {"no-slices", "not-registered"}


def test_refusals_are_quoted(node, cluster, doctor, start, make_pod, stack):
    until(lambda: not node.csinode()["spec"]["drivers"])
    planted = {
        "colliding-topology": "topology-collision",
        "bad-topology-key": "topology-key-invalid",
        "bad-topology-value": "topology-value-invalid",
        "long-node-id": "node-id-too-long",
        "empty-node-id": "node-id-empty",
        "failing-nodegetinfo": "nodegetinfo-failed",
        "bad-version": "csi-version-unsupported",
    }
    plugins = {
        rule: node.plugin(stack, "csi", fault, name=f"{fault}.io")
        for fault, rule in planted.items()
    }
    dra = start("dra", "--name=old.io", "--fault=bad-version")
    cluster.add_slice(node.name, "old.io")
    told = {rule: each.wait_verdict(timeout=30)[1] for rule, each in plugins.items()}
    # A kubelet logs a refusal after it has told the plugin.
    files = [*(each.socket.name for each in plugins.values()), "old.io-reg.sock"]
    until(lambda: all(file in (cluster.directory / "real.log").read_text() for file in files))
    found = faults(doctor())
    assert len(found) == len(planted) + 1
    for rule, plugin in plugins.items():
        refusal = found["not-published", plugin.name]
        assert "The kubelet's log says" in refusal["message"]
        assert refusal["fix"] == RULES[rule].fix, refusal["message"]
    assert found["not-registered", "old.io"]["fix"] == RULES["dra-service-unsupported"].fix
    dra.process.terminate()
    dra.process.wait()

    # The stock registrar exits when it is refused, and its driver lives on.
    for each in plugins.values():
        each.stop()
    stack.enter_context(FakePlugin("csi", node.root, name="a.io", route="none"))
    dead = node.root / "plugins_registry/a.io-reg.sock"
    with socket.socket(socket.AF_UNIX) as registrar:
        registrar.bind(str(dead))
    stack.callback(dead.unlink)
    found = faults(doctor())
    assert "the driver lives" in found["not-published", "a.io"]["message"]
    assert {each["fix"] for each in found.values()} == {RULES["not-published"].fix}
    uid = make_pod("refused", dead.parent, node.root / "plugins/a.io")
    log = Path(f"/var/log/pods/default_refused_{uid}/main/3.log")
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text(f"2026-01-01T00:00:00Z stderr F E0101 {told['topology-collision']}\n")
    refusal = faults(doctor())["not-published", "a.io"]
    assert 'The log of default/refused, container main, says: "E0101 ' in refusal["message"]
    assert refusal["fix"] == RULES["topology-collision"].fix

    # With no socket and no pod, the refusal in the kubelet's log shows that it is a node's driver.
    name = plugins["topology-collision"].name
    stack.enter_context(FakePlugin("csi", node.root, name=name, route="none"))
    assert faults(doctor())["not-published", name]["severity"] == "error"


def test_the_pod_behind_a_socket(node, doctor, start, make_pod, tmp_path):
    uid = make_pod("owner", node.root / "plugins_registry")
    file = tmp_path / f"pods/{uid}/containers/registrar/0a1b2c3d"
    file.parent.mkdir(parents=True)
    file.touch()
    script = 'mount --bind "$0" /etc/hosts && exec "$@"'
    start("csi", "--name=owned.io", prefix=["unshare", "--mount", "sh", "-c", script, file])
    report = doctor()
    [row] = [each for each in report["plugins"] if each["name"] == "owned.io"]
    assert (row["pod"], row["container"], faults(report)) == ("default/owner", "registrar", {})


@pytest.mark.parametrize(
    ("file", "rule"),
    [(f"dra-{'x' * 66}.sock", "socket-path-too-long"), ("dra-#1.sock", "socket-path-misread")],
    ids=["too long", "misread"],
)
def test_a_dra_endpoint_that_the_kubelet_cannot_dial(node, cluster, doctor, stack, file, rule):
    """The kubelet registers it, and leaves its slices for 30 s. Its process has another client."""
    well = node.plugin(stack, "dra", name="well.io")
    plugin = node.plugin(stack, "dra", name="faraway.io", endpoint=f"plugins/faraway.io/{file}")
    for each in (well, plugin):
        assert each.wait_verdict() == YES
        cluster.add_slice(node.name, each.name)
    until(lambda: set(faults(doctor())), expected={(rule, str(plugin.endpoint))}, timeout=20)
    assert list(breaks(doctor())) == [plugin.name]
    assert set(faults(doctor("--get-info"))) == {(rule, str(plugin.socket))}


def test_a_device_plugin_that_serves_outside_its_directory(node, doctor, stack):
    settings = {"route": "kubelet.sock", "file": "../plugins/away.sock"}
    plugin = node.plugin(
        stack, "device", name="a.io/away", advertise="../plugins/away.sock", **settings
    )
    node.holds(plugin.name, counts(2, 2))
    [row] = [each for each in doctor()["plugins"] if each["name"] == plugin.name]
    assert (row["endpoint"], row["broken_at"]) == (f"{node.root}/plugins/away.sock", None)
    plugin.stop()
    node.kill()
    (USUAL / "device-plugins/kubelet_internal_checkpoint").unlink()
    node.cluster.patch(NODES, f"{node.name}/status", {"status": {"capacity": {plugin.name: None}}})
    with wiping_slices(node.cluster):
        node.start()


def test_device_plugins_and_slices(node, cluster, doctor, start, listen, stack):
    devices = node.root / "device-plugins"
    well = stack.enter_context(
        FakePlugin("device", node.root, name="a.io/well", route="kubelet.sock")
    )
    once = start(
        "device",
        "--name=a.io/once",
        "--route=kubelet.sock",
        "--fault=register-once",
        "--fault=no-recreate",
        wait=False,
    )
    dra = node.plugin(stack, "dra", name="wiped.io")
    has_slice = cluster.add_slice(node.name, dra.name)
    for name in (well.name, "a.io/once"):
        until(lambda name=name: node.holdings(name), expected=counts(2, 2), timeout=60)
    assert faults(doctor()) == {}

    node.restart()
    until(lambda: node.node()["status"]["capacity"].get("a.io/once"), expected="0")
    until(has_slice, expected=False)
    node.holds(well.name, counts(2, 2))
    dra.wait_verdict(2)
    listen(devices / "silent.sock")
    killed = node.plugin(stack, "device", name="a.io/killed", route="kubelet.sock")
    node.holds(killed.name, counts(2, 2))
    killed.kill()
    node.holds(killed.name, counts(2, 0))
    report = doctor()
    found = faults(report)
    assert set(found) == {
        ("socket-unlinked", f"{devices}/a.io_once.sock"),
        ("no-devices", f"{devices}/silent.sock"),
        ("endpoint-dead", str(killed.socket)),
        ("no-slices", dra.name),
    }
    assert (
        f"pid {once.process.pid}"
        in found["socket-unlinked", f"{devices}/a.io_once.sock"]["message"]
    )
    assert breaks(report) == {
        "a.io/once": "socket",
        None: "api",
        killed.name: "socket",
        dra.name: "api",
    }

    path = devices / "kubelet.sock"
    path.unlink()
    assert "does not exist" in faults(doctor())["kubelet-socket-dead", str(path)]["message"]
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    found = faults(doctor())
    assert "Restart the kubelet" in found["kubelet-socket-dead", str(path)]["fix"]
    assert ("kubelet-down", "kubelet") not in found


@pytest.mark.parametrize("program", ["k3s", "any-name"])
def test_an_embedded_kubelet_with_another_root(
    node, cluster, doctor, make_pod, stack, monkeypatch, tmp_path, program
):
    root = Path("/var/lib/k/kubelet")  # in a longer one, the longest endpoint could not be dialled
    (tmp_path / program).symlink_to(shutil.which("kubelet"))
    node.kill()
    (USUAL / "device-plugins/kubelet_internal_checkpoint").unlink(missing_ok=True)
    monkeypatch.setattr(node, "command", (tmp_path / program, f"--root-dir={root}"))
    with wiping_slices(cluster):
        node.start()
    monkeypatch.setattr(node, "root", root)
    healthy_plugins(node, cluster, stack)
    until(lambda: set(faults(doctor())), expected=set())
    (root / "pod-resources/kubelet.sock").unlink()
    assert f"pid {node.pid}" in live_owner(root)

    lost = stack.enter_context(FakePlugin("csi", USUAL, name="lost.io"))
    assert set(faults(doctor())) == {("wrong-root", str(lost.socket))}
    lost.stop()
    if program != "k3s":
        return
    make_pod("looping", USUAL / "plugins_registry")
    make_pod("pulling", root / "plugins_registry")
    make_pod("unrelated", "/var/log")
    ended = {"terminated": {"exitCode": 1, "reason": "Error"}}
    states = {
        "looping": ended,
        "unrelated": ended,
        "pulling": {"waiting": {"reason": "ErrImagePull"}},
    }

    def look():
        for name, state in states.items():
            status = {"name": "main", "image": "x", "imageID": "", "ready": False}
            status |= {"restartCount": 3, "state": state}
            cluster.patch(PODS, f"{name}/status", {"status": {"containerStatuses": [status]}})
        found = faults(doctor())
        return len(found) >= 2 and found

    found = until(look, timeout=60)  # the kubelet writes a status of its own once
    assert set(found) == {
        ("crash-looping", "default/looping"),
        ("pod-not-running", "default/pulling"),
    }
    assert (
        f"hostPath {USUAL}/plugins_registry" in found["crash-looping", "default/looping"]["message"]
    )
