"""Pods, logs and file names, each read on its own."""

from datetime import UTC, datetime

import pytest

from pluginwatcher.doctor.evidence.pods import Revision, SeenContainer, SeenPod
from pluginwatcher.doctor.rules.node.names import mentions, name_in, resource_of
from pluginwatcher.doctor.rules.plugins import is_plugin, roles_of
from pluginwatcher.doctor.rules.pods import PluginRevision, crash_loops
from pluginwatcher.doctor.rules.refusals import find_refusal
from pluginwatcher.model.versions import nearest_release


@pytest.mark.parametrize(
    ("path", "mount", "args", "expected"),
    [
        ("/var/lib/kubelet/plugins_registry/", {}, [], True),
        ("/var/lib/kubelet/device-plugins", {}, [], True),
        ("/var/lib/k0s/kubelet/plugins/a.io", {}, [], True),
        ("/var/lib/kubelet", {"subPath": "plugins_registry"}, [], True),
        ("/var/lib/kubelet", {}, ["--dir=/m/plugins_registry"], True),
        ("/var/lib/kubelet", {}, [], False),
        ("/var/lib/kubelet/plugins", {}, [], False),
        ("/var/lib/kubelet/plugins_registry", {"readOnly": True}, [], False),
        ("/opt/grafana/plugins/a", {}, [], False),
    ],
)
def test_which_pods_are_plugins(path, mount, args, expected):
    container = {"args": args, "volumeMounts": [{"name": "v", "mountPath": "/m"} | mount]}
    spec = {"containers": [container], "volumes": [{"name": "v", "hostPath": {"path": path}}]}
    assert is_plugin(roles_of(spec, "Pod/a/b")) is expected


def run(start, end):
    times = {"startedAt": f"2026-01-01T{start}Z", "finishedAt": f"2026-01-01T{end}Z"}
    return {"terminated": {"exitCode": 1} | times}


def running(since):
    return {"running": {"startedAt": f"2026-01-01T{since}Z"}}


@pytest.mark.parametrize(
    ("state", "last", "restarts", "expected"),
    [
        ({"waiting": {"reason": "CrashLoopBackOff"}}, {}, 1, True),
        ({"waiting": {"reason": "ContainerCreating"}}, {}, 0, False),
        (run("11:59:00", "11:59:03"), {}, 2, True),
        (run("11:59:00", "11:59:03"), {}, 0, False),
        (run("01:00:00", "11:59:03"), {}, 9, False),
        (running("11:59:58"), run("11:59:00", "11:59:03"), 4, True),
        (running("11:58:00"), run("11:57:00", "11:57:03"), 4, False),
        (running("11:59:58"), run("01:00:00", "11:59:50"), 40, False),
    ],
)
def test_which_containers_keep_exiting(state, last, restarts, expected):
    status = {"name": "c", "state": state, "lastState": last, "restartCount": restarts}
    pod = SeenPod("a", "b", containers=(SeenContainer.of(status, with_id=False),))
    revision = PluginRevision(Revision("Pod/a/b", {}, (pod,)))
    assert any(crash_loops(pod, revision, datetime(2026, 1, 1, 12, tzinfo=UTC))) is expected


def test_a_refusal_is_the_last_word_of_a_log():
    refused = "RegisterPlugin error -- plugin registration failed with err: "
    collision = f"{refused}detected topology value collision"
    assert find_refusal(f"{collision}\nexiting").rule == "topology-collision"
    assert find_refusal(f"{collision}\nRegistrationStatus{{PluginRegistered:true}}") is None
    assert find_refusal(f"{refused}something new\x1b[2J").rule is None
    assert find_refusal("open /etc/config: no such file or directory") is None


def test_a_name_is_mentioned_only_as_a_whole():
    assert mentions("at /registry/a.io-reg.sock", "a.io")
    assert not mentions("second.a.io and a.io.example and a.io-two", "a.io")


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("a.io-reg.sock", "a.io"),
        ("a.io-0a1b2c3d-0000-1111-2222-333344445555-reg.sock", "a.io"),
        ("a.io-x_Y-3kLm9pQ-reg.sock", "a.io"),
        ("csi-filesystems-reg.sock", "csi-filesystems"),
        ("dra-x_Y-3kLm9pQx_Y-3kLm9pQ-reg.sock", None),
        ("registrar.sock", None),
    ],
)
def test_names_of_sockets(file, name):
    assert name_in(f"/registry/{file}") == name


def test_the_resource_that_a_socket_is_named_after():
    resources = ["nvidia.com/gpu", "amd.com/gpu", "nvidia.com/mig-1g.5gb"]
    files = ["nvidia-gpu.sock", "amd.com_gpu", "nvidia-mig-1g.5gb.sock", "gpu.sock", "other.sock"]
    assert [resource_of(file, resources) for file in files] == [*resources, None, None]


def test_an_unknown_release_counts_as_the_nearest():
    versions = {"v1.33.2+k3s1": "1.33", "v1.9.0": "1.31", "v1.100.0-eks-1": "1.37", "": "1.34"}
    assert {each: nearest_release(each).version for each in versions} == versions
