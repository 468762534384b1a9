"""The start of the chain: the container runtime, the Node and the kubelet."""

from dataclasses import replace

import pytest

from pluginwatcher.doctor.evidence.machine import Machine, OtherKubelet, SeenKubelet, SeenProcess
from pluginwatcher.doctor.evidence.runtime import SeenRuntime
from pluginwatcher.doctor.rules.node.kubelet import kubelet_findings, kubelet_status
from tests.doctor.node.planted import BESIDE, KUBELET, broken

DEAD_RUNTIME = SeenRuntime("refused", "/run/containerd.sock", "default")
ANSWERS = KUBELET.socket


@pytest.mark.parametrize(
    ("seen", "sees_all", "state"),
    [
        (KUBELET, True, "running"),
        (SeenKubelet(process=SeenProcess(2, "kubelet", "suspended")), True, "down"),
        (SeenKubelet(is_pluginwatcher=True), True, "pluginwatcher"),
        (SeenKubelet(), True, "down"),
        (SeenKubelet(), False, "unknown"),
        (SeenKubelet(pod_resources="listening"), False, "running"),
        (SeenKubelet(pod_resources="refused", socket=ANSWERS), False, "down"),
        (SeenKubelet(socket=ANSWERS), True, "running"),
        (SeenKubelet(socket=ANSWERS, others=(OtherKubelet(2, "/k"),)), False, "down"),
        (SeenKubelet(socket=ANSWERS, others=(OtherKubelet(2, "/k", False),)), False, "running"),
    ],
)
def test_whether_the_kubelet_is_up(seen, sees_all, state):
    assert kubelet_status(Machine("n", kubelet=seen, sees_every_process=sees_all)).state == state


@pytest.mark.parametrize(
    ("reach", "pid", "fields", "words"),
    [
        ("listening", 2, {}, None),
        ("listening", 9, {}, "and not the kubelet"),
        ("refused", 0, {}, "nothing accepts"),
        ("missing", 0, {}, "does not exist"),
        ("missing", 0, {"is_in_view": False, "has_device_directory": False}, None),
    ],
)
def test_kubelet_sock(reach, pid, fields, words):
    seen = replace(KUBELET, socket=replace(ANSWERS, reach=reach, pid=pid), **fields)
    found = list(kubelet_findings(Machine("n", kubelet=seen)))
    assert [words in each.message for each in found] == [True] * bool(words)


def test_a_healthy_node(node):
    diagnosis = node.judge(*BESIDE)
    assert (diagnosis.findings, diagnosis.not_judged) == ((), ())
    links = ["runtime", "node", "kubelet", "pod", "socket", "endpoint", "api", "pods"]
    assert sorted(each["name"] for each in diagnosis.plugins) == sorted(BESIDE)
    for row in diagnosis.plugins:
        assert [each["link"] for each in row["chain"]] == links
        assert {each["state"] for each in row["chain"][:-1]} == {"ok"}


@pytest.mark.parametrize(
    ("runtime", "condition"),
    [
        (DEAD_RUNTIME, ""),
        (DEAD_RUNTIME, "container runtime is down"),
        (DEAD_RUNTIME, "PLEG is not healthy"),
        (SeenRuntime(), "container runtime is down"),
    ],
)
def test_a_dead_runtime_is_one_error(node, runtime, condition):
    node.machine["runtime"] = runtime
    node.node = {"ready": "False" if condition else "True", "condition": condition}
    node.stuck_on_mount(BESIDE[0])
    [found] = node.faults()
    assert (found.rule, found.severity) == ("runtime-down", "error")
    assert condition or "shop/web" in found.message
    assert "ok" not in {each["chain"][-1]["state"] for each in node.judge().plugins}
    assert {each["broken_at"] for each in node.judge().plugins} == {"runtime"}


def test_a_node_that_is_not_ready(node):
    node.node = {"ready": "False", "condition": "PLEG is not healthy"}
    assert node.rules() == ["node-not-ready"]
    assert broken(node.judge().plugins[0]) == {"node": ["node-not-ready"]}


@pytest.mark.parametrize("seen", [KUBELET, SeenKubelet()])
def test_a_kubelet_that_posts_no_status_is_one_error(node, seen):
    node.machine["kubelet"], node.node = seen, {"ready": "Unknown"}
    assert node.rules() == ["kubelet-down"]
    assert {each["broken_at"] for each in node.judge().plugins} == {"kubelet"}
