"""Our PodSpec is what a real kubelet hands to its container runtime for the same manifest."""

import os
import stat
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.pod import pod_spec
from pluginwatcher.model.podspec import Placement
from tests.e2e.pod_node import HOST_IP, PODS, kubelet_for_pods
from tests.e2e.rig import NODES, Cluster, RealKubelet
from tests.e2e.runtime import POD_IP, Runtime
from tests.support import until

FILE = Path(__file__).with_name("pods.yaml")
MANIFESTS = Manifests.read([str(FILE)])
CONTAINERS = [
    (workload.name, each["name"].text())
    for workload in MANIFESTS.workloads
    if workload.name not in ("stuck", "unexpanded")
    for each in workload.containers
]
KUBELETS_OWN_MOUNTS = {"/etc/hosts", "/dev/termination-log"}
VOLUME_PLUGINS = {"emptyDir": "empty-dir", "downwardAPI": "downward-api"}


@dataclass
class Node:
    cluster: Cluster
    runtime: Runtime

    def ours(self, name):
        ip = self.cluster.get("/api/v1/namespaces/default/services", "kubernetes")["spec"][
            "clusterIP"
        ]
        service = {"SERVICE_HOST": ip, "SERVICE_PORT": "443", "SERVICE_PORT_HTTPS": "443"}
        service |= dict.fromkeys(("PORT", "PORT_443_TCP"), f"tcp://{ip}:443")
        service |= {
            "PORT_443_TCP_PROTO": "tcp",
            "PORT_443_TCP_PORT": "443",
            "PORT_443_TCP_ADDR": ip,
        }
        placement = Placement(
            node_name=RealKubelet.name,
            uid=self.cluster.get(PODS, name)["metadata"]["uid"],
            host_ip=HOST_IP,
            pod_ip=POD_IP,
            allocatable=self.cluster.get(NODES, RealKubelet.name)["status"]["allocatable"],
            service_env={f"KUBERNETES_{key}": value for key, value in service.items()},
        )
        return pod_spec(MANIFESTS.choose(name), MANIFESTS, placement)

    def both(self, pod, name):
        (ours,) = (each for each in self.ours(pod).containers if each.name == name)
        return ours, until(lambda: self.runtime.created.get(f"{pod}.{name}"), timeout=60)

    def refusals(self, pod):
        """Why the kubelet cannot create containers, by their names."""
        statuses = self.cluster.get(PODS, pod)["status"].get("containerStatuses", [])
        waiting = {each["name"]: each["state"].get("waiting", {}) for each in statuses}
        return {
            name: state["message"]
            for name, state in waiting.items()
            if state.get("reason") == "CreateContainerConfigError"
        }


@pytest.fixture(scope="module")
def node(cluster):
    runtime = Runtime()
    with ExitStack() as stack:
        stack.callback(cluster.kubectl, "delete", "--ignore-not-found", "-f", FILE)
        stack.enter_context(kubelet_for_pods(cluster, runtime))
        cluster.kubectl("create", "-f", FILE)
        for workload in MANIFESTS.workloads:
            binding = {"metadata": {"name": workload.name}, "target": {"name": RealKubelet.name}}
            assert cluster.http.post(f"{PODS}/{workload.name}/binding", json=binding).is_success
        yield Node(cluster, runtime)


@pytest.mark.parametrize(("pod", "name"), CONTAINERS)
def test_command_and_environment(node, pod, name):
    ours, theirs = node.both(pod, name)
    assert (ours.command, ours.args) == (tuple(theirs.command), tuple(theirs.args))
    assert ours.env == {variable.key: variable.value for variable in theirs.envs}
    assert ours.working_dir == theirs.working_dir


def volume_directory(node, pod, volume):
    plugin = VOLUME_PLUGINS.get(volume.kind, volume.kind.lower())
    own = f"pods/{node.ours(pod).uid}/volumes/kubernetes.io~{plugin}/{volume.name}"
    return Path(volume.host_path or RealKubelet.root / own)


@pytest.mark.parametrize(("pod", "name"), CONTAINERS)
def test_mounts(node, pod, name):
    ours, theirs = node.both(pod, name)
    mounts = [each for each in theirs.mounts if each.container_path not in KUBELETS_OWN_MOUNTS]
    assert [(each.path, each.read_only) for each in ours.mounts] == [
        (each.container_path, each.readonly) for each in mounts
    ]
    for mine, mount in zip(ours.mounts, mounts, strict=True):
        directory = volume_directory(node, pod, mine.volume)
        if mine.sub_path:
            # The kubelet binds a subPath elsewhere, and names that place.
            assert (directory / mine.sub_path).samefile(mount.host_path)
        else:
            assert directory == Path(mount.host_path)


def test_projected_files(node):
    ours, _ = node.both("volumes", "files")
    for volume in (mount.volume for mount in ours.mounts):
        directory = volume_directory(node, "volumes", volume) / "..data"
        theirs = {
            str(path.relative_to(directory)): (path.read_bytes(), stat.S_IMODE(path.stat().st_mode))
            for path in directory.rglob("*")
            if path.is_file()
        }
        if found := theirs.get("annotations"):
            # The kubelet adds annotations of its own, such as the time when it first saw the pod.
            lines = (line for line in found[0].split(b"\n") if b"kubernetes.io/config." not in line)
            theirs["annotations"] = b"\n".join(lines), found[1]
        assert theirs == {
            os.path.normpath(path): (data, volume.modes.get(path, volume.mode))
            for path, data in volume.files.items()
        }


def test_hooks_and_exec_probes(node):
    ours, _ = node.both("expansion", "actions")
    commands = [ours.post_start.command, ours.liveness_probe.action.command]
    until(lambda: len(node.runtime.executed) >= 2, timeout=60)
    assert node.runtime.executed == {("expansion.actions", command) for command in commands}


def test_containers_start_in_our_order(node):
    node.both("order", "main")
    ours = node.ours("order").containers
    created = [id_ for id_ in list(node.runtime.created) if id_.startswith("order.")]
    assert created == [f"order.{each.name}" for each in ours]
    assert [each.role for each in ours] == ["init", "native sidecar", "init", "main"]


@pytest.mark.parametrize("pod", ["expansion", "references", "order"])
def test_namespaces_and_host_name(node, pod):
    ours = node.ours(pod)
    _, container = node.both(pod, ours.containers[0].name)
    sandbox = node.runtime.sandboxes[pod]
    of_pod, of_node = 0, 2
    modes = sandbox.linux.security.namespaces
    assert (ours.host_network, ours.host_pid) == (modes.network == of_node, modes.pid == of_node)
    assert ours.share_process_namespace == (modes.pid == of_pod)
    assert ours.hostname == (sandbox.hostname or RealKubelet.name)
    grace = container.annotations["io.kubernetes.pod.terminationGracePeriod"]
    assert ours.grace_period == int(grace)


def test_what_is_absent_and_not_optional_stops_a_container(node):
    lacking = {
        each.name
        for each in node.ours("stuck").containers
        if any(not a.optional for a in each.absent)
    }
    node.both("stuck", "fine")
    until(lambda: set(node.refusals("stuck")), timeout=60, expected=lacking)
    assert lacking == {"no-key", "no-secret"}


def test_a_sub_path_needs_a_value_for_each_variable(node):
    until(lambda: len(node.refusals("unexpanded")), timeout=60, expected=2)
    assert node.refusals("unexpanded") == {
        each.name: f"missing value for {absent.name}"
        for each in node.ours("unexpanded").containers
        for absent in each.absent
    }
