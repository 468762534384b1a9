"""`run` writes only for a Node that is its own or abandoned, or that it is told to take over."""

import os
import signal
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from pluginwatcher.kube.holders import PUBLISHER
from tests.e2e.conftest import Publishing
from tests.e2e.rig import CSINODES, LEASES, NODES
from tests.e2e.subjects import Kubelet, wiping_slices
from tests.scenarios import entry
from tests.subjects import YES
from tests.support import cli, http_get, until

CSI = "fake.csi.example.com"
THEIRS = {"drivers": [{"name": "theirs", "nodeID": "n"}]}
READY = {"type": "Ready", "status": "True", "reason": "KubeletReady"}


def lease(skew=0, seconds=40):
    renewed = datetime.now(UTC) + timedelta(seconds=skew)
    return {"renewTime": f"{renewed:%Y-%m-%dT%H:%M:%S.%fZ}", "leaseDurationSeconds": seconds}


def create_as(manager, cluster, name):
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
    node = {"metadata": metadata, "status": {"conditions": [READY]}}
    assert cluster.http.post(NODES, json=node, headers={"User-Agent": manager}).is_success


def last_words(service):
    assert service.process.wait(60) == 2
    service.stop()
    return service.lines[-1]


@pytest.fixture
def repeat(stack):
    def start(action):
        def loop():
            while not done.wait(0.3):
                action()

        done, thread = threading.Event(), threading.Thread(target=loop)
        thread.start()
        stack.callback(thread.join)
        stack.callback(done.set)

    return start


@pytest.mark.parametrize("skew", [-60, 0, 86400])
def test_a_lease_that_changes_is_alive_whatever_time_it_shows(ours, cluster, repeat, skew):
    node = cluster.create(NODES, ours.name, status={"capacity": {"a.io/gpu": "2"}})
    csinode = cluster.create(CSINODES, ours.name, spec=THEIRS)
    has_slice = cluster.add_slice(ours.name)
    cluster.create(LEASES, ours.name, spec=lease(skew))
    repeat(lambda: cluster.patch(LEASES, ours.name, {"spec": lease(skew)}))
    assert "a live kubelet owns the Node" in last_words(ours.spawn("--take-over"))
    assert (ours.node(), ours.csinode(), has_slice()) == (node, csinode, True)
    assert list(ours.root.iterdir()) == []


def test_a_real_kubelet_is_left_alone_from_its_start(ours, cluster, stack):
    kubelet = stack.enter_context(closing(Kubelet(cluster)))
    ours.name, earlier = kubelet.name, len(cluster.requests())
    early = ours.spawn("--register-node")
    kubelet.plugin(stack, "csi", node_id="n1")
    assert "kubelet owns the Node" in last_words(early)
    kubelet.holds(CSI, entry())
    requests = cluster.requests()[earlier:]
    assert {verb for verb, uri in requests if "selfsubjectaccessreviews" not in uri} == {"get"}


def test_a_suspended_kubelet_keeps_its_node_unless_it_is_taken_over(ours, cluster, stack):
    with wiping_slices(cluster):
        kubelet = stack.enter_context(closing(Kubelet(cluster)))
    kubelet.plugin(stack, "csi", node_id="n1")
    kubelet.holds(CSI, entry())
    ours.name, has_slice = kubelet.name, cluster.add_slice(kubelet.name)
    until(lambda: cluster.get(LEASES, ours.name))
    os.kill(kubelet.pid, signal.SIGSTOP)
    cluster.patch(LEASES, ours.name, {"spec": lease(-3600, seconds=2)})  # silent for an hour
    earlier = len(cluster.requests())

    assert "`run --take-over`" in last_words(ours.spawn())
    flags = [f"--kubeconfig={cluster.kubeconfig()}", f"--node-name={ours.name}"]
    done = cli("check", "--isolate", *flags, "--", "true")
    assert (done.returncode, "kubelet owns the Node" in done.stderr) == (2, True), done.stderr
    requests = cluster.requests()[earlier:]
    assert {verb for verb, uri in requests if "selfsubjectaccessreviews" not in uri} == {"get"}
    assert (ours.drivers(), has_slice()) == ([CSI], True)

    warning = ours.start("--take-over").lines[0]
    assert f"drivers ({CSI})" in warning and f"ResourceSlices ({ours.name}-" in warning
    until(lambda: (ours.drivers(), has_slice()), expected=([], False))


@pytest.mark.parametrize("manager", ["kubelet", "k3s"])
def test_a_kubelets_node_with_no_lease_is_refused(ours, cluster, manager):
    create_as(manager, cluster, ours.name)
    node = ours.node()
    assert "a kubelet owns the Node" in last_words(ours.spawn())
    assert (ours.node(), ours.csinode()) == (node, None)


def test_a_kubelet_under_another_name_is_given_time_to_make_its_lease(ours, cluster):
    create_as("k3s", cluster, ours.name)
    node, service = ours.node(), ours.spawn("--take-over", "--http-endpoint=127.0.0.1:0")
    until(lambda: "waiting 40 s" in "".join(service.lines))
    routes = {"/healthz": 200, "/readyz": 503, "/status": 200, "/metrics": 200}
    assert {path: http_get(service.port, path)[0] for path in routes} == routes
    cluster.create(LEASES, ours.name, spec=lease(-60))
    assert "a live kubelet owns the Node" in last_words(service)
    assert (ours.node(), ours.csinode()) == (node, None)


@pytest.mark.parametrize("skew", [-300, 86400])
def test_a_stopped_kubelet_is_taken_over_only_once(ours, cluster, skew):
    create_as("kubelet", cluster, ours.name)
    cluster.create(LEASES, ours.name, spec=lease(skew, seconds=2))
    first = ours.start("--take-over")
    first.stop(signal.SIGKILL)
    second = ours.start()
    assert ["waiting 2 s" in "".join(each.lines) for each in (first, second)] == [True, False]
    second.stop()

    cluster.patch(LEASES, ours.name, {"spec": lease(skew, seconds=2)})
    assert "a kubelet owns the Node" in last_words(ours.spawn())
    assert "waiting 2 s" in "".join(ours.start("--take-over").lines)


def test_it_gives_way_to_a_lease_that_appears(ours, cluster):
    service = ours.start("--register-node")
    cluster.create(LEASES, ours.name, spec=lease(-60))
    csinode = cluster.patch(CSINODES, ours.name, {"spec": THEIRS})
    assert "a live kubelet owns the Node" in last_words(service)
    assert ours.csinode() == csinode


def test_it_gives_way_to_a_kubelet_that_replaces_the_node(ours, cluster):
    service = ours.start("--register-node")
    cluster.delete(NODES, ours.name)
    create_as("kubelet", cluster, ours.name)
    node, csinode = ours.node(), cluster.patch(CSINODES, ours.name, {"spec": THEIRS})
    assert "a live kubelet owns the Node" in last_words(service)
    assert (ours.node(), ours.csinode()) == (node, csinode)


def test_it_gives_way_to_a_real_kubelet(ours, cluster, stack):
    ours.name = Kubelet.name
    service = ours.start("--register-node")
    kubelet = stack.enter_context(closing(Kubelet(cluster)))
    kubelet.plugin(stack, "csi", node_id="n1")
    assert "a live kubelet owns the Node" in last_words(service)
    kubelet.holds(CSI, entry())


@pytest.fixture
def second(ours, cluster, stack):
    other = Publishing(cluster, ours.root / "second", stack)
    other.name = ours.name
    return other


def test_a_second_daemon_exits(ours, second, cluster, fake):
    first = ours.start("--register-node")
    assert fake("csi").wait_verdict() == YES
    csinode, annotations = ours.csinode(), ours.node()["metadata"]["annotations"]
    assert f"{ours.root}" in last_words(second.spawn("--register-node"))
    assert (ours.csinode(), ours.node()["metadata"]["annotations"]) == (csinode, annotations)
    assert first.process.poll() is None


def test_a_daemon_that_does_not_answer_loses_the_node(ours, second, fake):
    first = ours.start("--register-node")
    assert fake("csi").wait_verdict() == YES
    first.process.send_signal(signal.SIGSTOP)
    try:
        second.start()
        until(ours.drivers, expected=[])
    finally:
        first.process.send_signal(signal.SIGCONT)
    assert "another pluginwatcher" in last_words(first)
    assert ours.drivers() == []


@pytest.mark.parametrize("publisher", ["kept", None, "junk"])
def test_a_restart_waits_for_nobody(ours, cluster, publisher):
    ours.start("--register-node").stop(signal.SIGKILL)
    if publisher != "kept":
        cluster.patch(NODES, ours.name, {"metadata": {"annotations": {PUBLISHER: publisher}}})
    assert '"watching"' in ours.start().lines[0]


def test_a_writer_without_the_publisher_annotation_is_reported(ours, cluster, repeat):
    service = ours.start("--register-node")
    repeat(lambda: cluster.patch(CSINODES, ours.name, {"spec": THEIRS}))
    service.wait_log("problem", rule="node-contested")


def test_a_release_reports_a_rival_for_its_devices(ours, cluster, repeat, fake):
    service = ours.start("--register-node", "--kubelet-version=1.34")
    status = {"status": {"capacity": {fake("device").name: "0"}}}
    repeat(lambda: cluster.patch(NODES, f"{ours.name}/status", status))
    service.wait_log("problem", rule="node-contested")
