"""A real kubelet and ours admit the same pods, each with a fake device plugin of its own."""

import json
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from fakeplugin import FAULTS, FakePlugin
from pluginwatcher.model.allocation import DeviceSpec, Mount
from pluginwatcher.model.rules import RULES
from pluginwatcher.testing import AllocationError, SyncKubelet
from tests.device_pods import allocation_calls, ask, healthy, pod_of
from tests.e2e.pod_node import PODS, kubelet_for_pods
from tests.e2e.rig import NODES, RealKubelet
from tests.e2e.runtime import FINISHES, Runtime
from tests.support import until

EAGER = {"preferred_allocation": True, "pre_start": True}
NUMA = {"numa_nodes": {"d0": [], "d1": [0], "d2": [0, 1]}}
ONE, REUSE, GROW = {"main": 1}, {"init": 1, "main": 1}, {"init": 1, "main": 2}

# The fake's settings, the pod's containers, and the rule under which it does not start.
CASES = {
    "plain": ({}, {"a": 1, "b": 2}, None),
    "eager": (EAGER, {"a": 2, "b": 1, "idle": 0}, None),
    "no-choice": (EAGER | NUMA, {"main": 3}, None),
    "reuse": (EAGER, REUSE, None),
    "grow": (EAGER, GROW, None),
    "shrink": ({}, {"init": 2, "a": 1, "b": 2}, None),
    "sidecar": (EAGER, {"init": 1, "sidecar": 1, "main": 1}, None),
    "too-many": ({}, {"a": 2, "b": 2}, "devices-unavailable"),
    "unhealthy-devices": ({}, ONE, "devices-unavailable"),
    "other-options": ({"preferred_allocation": True}, ONE, None),
    "failing-preference": ({}, ONE, "preference-failed"),
    "unknown-preference": ({}, ONE, None),
    "forgetful-preference": ({}, GROW, None),
    "failing-allocate": ({}, ONE, "allocate-failed"),
    "empty-allocation": ({}, ONE, "allocate-failed"),
    "one-device-only": ({}, {"main": 2}, "allocate-failed"),
    "response-per-device": ({}, {"main": 2}, None),
    "allocate-once": ({}, REUSE, "device-reuse-failed"),
    "failing-pre-start": ({}, ONE, "pre-start-failed"),
    # A kubelet passes these on. It is the runtime that minds.
    "missing-device-path": ({}, ONE, None),
    "missing-mount-source": ({}, ONE, None),
}
DETERMINED = ("eager", "no-choice", "reuse", "grow", "sidecar", "other-options")
"""In these, the plugin's preference leaves a kubelet no choice of device."""


def resource(case):
    return f"example.com/{case}"


def pod(case):
    made = pod_of(name=case, resource=resource(case), **CASES[case][1])
    for container in (*made["spec"]["initContainers"], *made["spec"]["containers"]):
        container["image"] = FINISHES if container["name"] == "init" else "example.com/runs:v1"
    made["spec"] |= {"nodeName": RealKubelet.name, "automountServiceAccountToken": False}
    return made


def start_fakes(stack, root):
    def start(case):
        settings = {"faults": [case] if case in FAULTS else [], "devices": healthy(3)}
        fake = FakePlugin("device", root, name=resource(case), **settings | CASES[case][0])
        return stack.enter_context(fake)

    return {case: start(case) for case in CASES}


@dataclass
class Theirs:
    cluster: object
    runtime: Runtime
    fakes: dict

    def verdict(self, case):
        """How the pod ends up, and the kubelet's words."""
        status = self.cluster.get(PODS, case)["status"]
        if status["phase"] == "Failed":
            return status["reason"], status["message"]
        for each in status.get("containerStatuses", ()):
            state = each["state"].get("waiting", {})
            if state.get("reason", "").endswith("ConfigError"):
                return "does not start", state["message"]
        is_created = all(f"{case}.{name}" in self.runtime.created for name in CASES[case][1])
        return ("starts", "") if is_created else None


@pytest.fixture(scope="module")
def theirs(cluster):
    runtime = Runtime()
    with ExitStack() as stack:
        stack.enter_context(kubelet_for_pods(cluster, runtime))
        node = Theirs(cluster, runtime, start_fakes(stack, RealKubelet.root))
        names = set(map(resource, CASES))
        until(lambda: names <= set(cluster.get(NODES, RealKubelet.name)["status"]["capacity"]), 60)
        for case in CASES:
            reply = cluster.http.post(PODS, json=pod(case))
            assert reply.is_success, reply.text
        for case in CASES:
            until(lambda case=case: node.verdict(case), 90)
        yield node


@dataclass
class Ours:
    kubelet: SyncKubelet
    fakes: dict
    results: dict


@pytest.fixture(scope="module")
def ours():
    with ExitStack() as stack:
        kubelet = stack.enter_context(SyncKubelet(kubelet_version="1.34"))
        node = Ours(kubelet, start_fakes(stack, kubelet.root_dir), {})
        for case in CASES:
            try:
                node.results[case] = kubelet.admit(pod(case), timeout=60)
            except AllocationError as error:
                node.results[case] = str(error)
        yield node


@pytest.mark.parametrize("case", CASES)
def test_the_verdict(theirs, ours, case):
    (verdict, words), result, rule = theirs.verdict(case), ours.results[case], CASES[case][2]
    assert (verdict == "starts") == (rule is None) == isinstance(result, dict)
    if rule:
        assert verdict in result
        unavailable = "requested number of devices unavailable"
        assert (unavailable if case == "too-many" else RULES[rule].kubelet) in words


def shape(calls):
    """What stays of the calls if any free device may be chosen: how many are new, how many used."""
    used, shapes = set(), []
    for method, *values in calls:
        lists = (each for each in values if isinstance(each, list))
        shapes.append((method, [(len(ids), len(used.intersection(ids))) for ids in lists]))
        used.update(values[0] if method == "Allocate" else ())
    return shapes


@pytest.mark.parametrize("case", CASES)
def test_the_calls(theirs, ours, case):
    real, mine = allocation_calls(theirs.fakes[case]), allocation_calls(ours.fakes[case])
    if CASES[case][2] == "pre-start-failed":  # a kubelet goes on trying
        assert all(call == real[1] for call in real[1:])
        real = real[:2]
    assert mine == real if case in DETERMINED else shape(mine) == shape(real)


@pytest.mark.parametrize("case", [case for case, row in CASES.items() if not row[2]])
def test_what_the_runtime_is_told(theirs, ours, case):
    for name, granted in ours.results[case].items():
        config = theirs.runtime.created[f"{case}.{name}"]
        devices = {DeviceSpec(d.container_path, d.host_path, d.permissions) for d in config.devices}
        mounts = [Mount(m.container_path, m.host_path, m.readonly) for m in config.mounts]
        assert [m for m in mounts if m.container_path == "/opt/fake"] == list(granted.mounts)
        assert [v.key for v in config.envs if "FAKE" in v.key] == list(granted.envs)
        assert len(devices) == len(granted.devices)
        assert case not in DETERMINED or devices == set(granted.devices)


def unordered(reply):
    """A kubelet lists pods and devices in any order, but containers in that of the pod."""
    if isinstance(reply, list):
        return list(map(unordered, reply))
    if not isinstance(reply, dict):
        return reply
    return {
        key: sorted(unordered(value), key=json.dumps)
        if key in ("devices", "pod_resources") and isinstance(value, list)
        else unordered(value)
        for key, value in reply.items()
    }


def both(ours, method, package="v1", **request):
    def answered(root):
        reply = ask(root, method, package, **request)
        return None if reply == ("RESOURCE_EXHAUSTED", "rejected by rate limit") else [reply]

    roots = (ours.kubelet.root_dir, RealKubelet.root)
    return [unordered(until(lambda root=root: answered(root))[0]) for root in roots]


@pytest.mark.parametrize("package", ["v1", "v1alpha1"])
def test_list(theirs, ours, package):
    mine, real = (
        {each["name"]: each for each in reply["pod_resources"]}
        for reply in both(ours, "List", package)
    )
    # In v1alpha1, a kubelet also lists the pods that have ended. We keep none.
    rejected = {case for case in CASES if theirs.verdict(case)[0] == "UnexpectedAdmissionError"}
    assert set(real) == set(mine) | (rejected if package == "v1alpha1" else set())
    assert set(mine) == set(CASES) - rejected
    assert [mine[case] for case in DETERMINED] == [real[case] for case in DETERMINED]


@pytest.mark.parametrize("name", [*DETERMINED, "absent"])
def test_get(theirs, ours, name):
    mine, real = both(ours, "Get", pod_name=name, pod_namespace="default")
    assert mine == real


def test_get_allocatable_resources(theirs, ours):
    mine, real = both(ours, "GetAllocatableResources")
    assert mine == real
    assert len(mine["devices"]) > len(CASES)
