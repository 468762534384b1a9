"""A real kubelet prepares and unprepares a pod's claims as we do, and pydra under --allocate."""

from contextlib import ExitStack
from dataclasses import dataclass

import grpc
import pytest

from fakeplugin import FakePlugin
from pluginwatcher.model.pools import Device
from pluginwatcher.model.scheduler import allocated_claim
from pluginwatcher.testing import AllocationError, SyncKubelet, check_plugin
from tests.e2e.pod_node import PODS, kubelet_for_pods
from tests.e2e.pydra import PYDRA, PYDRA_ENV
from tests.e2e.rig import SLICES, Cluster, RealKubelet
from tests.e2e.runtime import Runtime
from tests.support import until

CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
EVENTS = "/api/v1/namespaces/default/events"

# The words of the kubelet's event, for each fault that keeps it from starting the pod.
REFUSED = {
    "failing-prepare": "NodePrepareResources: rpc error: code = Internal",
    "failing-claim": "failed for ResourceClaim",
    "omit-claim": "skipped 2 ResourceClaims",
    "extra-claim": "returned result for unknown claim UID",
}
# It hands these to the runtime, which would not find their ids.
UNRESOLVED = ("malformed-id", "invalid-spec")
ACCEPTED = ("healthy", "beta", "wrong-pool", "no-cdi-ids", "failing-unprepare")
CASES = (*REFUSED, *UNRESOLVED, *ACCEPTED)


class StoppingRuntime(Runtime):
    """It also lets the kubelet end a pod."""

    def service(self, details):
        method = details.method.rpartition("/")[2]
        table = {"StopContainer": self._containers, "StopPodSandbox": self._pods}.get(method)
        if table is None:
            return super().service(details)

        def stop(data, _):
            table.pop(self._messages["cri.Id"].FromString(data).id, None)
            return b""

        return grpc.unary_unary_rpc_method_handler(stop)


def settings(case):
    return {
        "name": f"{case}.example.com",
        "faults": () if case in ("healthy", "beta") else case,
        "versions": ["v1beta1.DRAPlugin"] if case == "beta" else None,
    }


def pod_with(name, claims):
    """One container has the first claim, one a request that it lacks, and one has both."""
    uses = {
        "first": [{"name": "a", "request": "devices"}],
        "other-request": [{"name": "a", "request": "other"}],
        "both": [{"name": key} for key in "ab"[: len(claims)]],
    }
    spec = {
        "automountServiceAccountToken": False,
        "hostNetwork": True,
        "resourceClaims": [
            {"name": key, "resourceClaimName": claim}
            for key, claim in zip("ab", claims, strict=False)
        ],
        "containers": [
            {"name": container, "image": "example.com/image:v1", "resources": {"claims": used}}
            for container, used in uses.items()
        ],
    }
    return {"metadata": {"name": name}, "spec": spec}


def calls_of(fake):
    """Each call about claims, with the fields and the number of those in it."""
    calls = (call for call in list(fake.calls) if "prepare" in call.lower())
    return [(str(call), [sorted(each) for each in call.request["claims"]]) for call in calls]


def devices_in(ids):
    """The fake's ids without their claims' UIDs."""
    return sorted(each[: each.find("=") + 1] + each[-5:] for each in ids)


@dataclass
class Node:
    cluster: Cluster
    runtime: Runtime
    fakes: dict

    def bind(self, name, claims):
        """Play the scheduler for a pod, whose claims exist."""
        pod = self.cluster.create(PODS, name, spec=pod_with(name, claims)["spec"])
        user = {"resource": "pods", "name": name, "uid": pod["metadata"]["uid"]}
        for claim in claims:
            users = [*self.cluster.get(CLAIMS, claim)["status"]["reservedFor"], user]
            self.cluster.patch(CLAIMS, f"{claim}/status", {"status": {"reservedFor": users}})
        binding = {"metadata": {"name": name}, "target": {"name": RealKubelet.name}}
        assert self.cluster.http.post(f"{PODS}/{name}/binding", json=binding).is_success

    def outcome(self, name):
        """The CDI ids of each container, or the message of the kubelet's event."""

        def failure():
            events = self.cluster.get(EVENTS)["items"]
            own = (each for each in events if each["involvedObject"]["name"] == name)
            return [e["message"] for e in own if e["reason"] == "FailedPrepareDynamicResources"]

        until(lambda: f"{name}.both" in self.runtime.created or failure(), timeout=90)
        created = {
            key.partition(".")[2]: devices_in(each.name for each in config.cdi_devices)
            for key, config in list(self.runtime.created.items())
            if key.startswith(f"{name}.")
        }
        return created or failure()[0]


@pytest.fixture(scope="module")
def node(cluster, tmp_path_factory):
    with ExitStack() as stack:
        stack.callback((RealKubelet.root / "dra_manager_state").unlink, missing_ok=True)
        stack.callback(cluster.http.delete, SLICES)
        stack.callback(cluster.http.delete, CLAIMS)
        node = Node(cluster, StoppingRuntime(), {})
        # As a node, it may ask for a claim before the authorizer knows of the pod.
        stack.enter_context(kubelet_for_pods(cluster, node.runtime, user="admin"))
        where = {"cdi_root": tmp_path_factory.mktemp("cdi"), "node_name": RealKubelet.name}
        where["kubeconfig"] = cluster.kubeconfig()
        for case in CASES:
            fake = FakePlugin("dra", RealKubelet.root, **where, **settings(case))
            node.fakes[case] = stack.enter_context(fake)
        for case, fake in node.fakes.items():
            assert fake.wait_verdict(timeout=60) == (True, "")
            for index in range(2):
                device = Device(fake.name, RealKubelet.name, f"dev-{index}")
                body = allocated_claim(name := f"{case}-{index}", "default", [device])
                cluster.create(CLAIMS, name, spec=body["spec"])
                cluster.patch(CLAIMS, f"{name}/status", {"status": body["status"]})
            node.bind(case, [f"{case}-0", f"{case}-1"])
        yield node


@pytest.fixture
def sandbox():
    with SyncKubelet(kubelet_version="1.34") as kubelet:
        yield kubelet


def start(sandbox, case):
    fake = sandbox.start_fake("dra", **settings(case))
    return fake, [sandbox.claim(fake.name).name for _ in range(2)]


def test_the_fake_publishes_to_a_real_server(node):
    def drivers():
        return {each["spec"]["driver"] for each in node.cluster.get(SLICES)["items"]}

    # Other tests in this jail leave slices of their own.
    until(lambda: {fake.name for fake in node.fakes.values()} - drivers(), expected=set())


@pytest.mark.parametrize("case", CASES)
def test_a_pod_starts_or_waits_as_on_the_real_kubelet(node, sandbox, case):
    fake, claims = start(sandbox, case)
    pod, theirs = pod_with(case, claims), node.outcome(case)
    if case in ACCEPTED:
        ours = {name: devices_in(each.cdi_devices) for name, each in sandbox.admit(pod).items()}
        assert ours == theirs
        assert len(ours["both"]) == (0 if case == "no-cdi-ids" else 2)
    else:
        with pytest.raises(AllocationError, match="Prepare" if case in REFUSED else "CDI id"):
            sandbox.admit(pod)
        assert REFUSED[case] in theirs if case in REFUSED else len(theirs["both"]) == 2
    assert calls_of(fake) == calls_of(node.fakes[case])[:1]


def test_a_shared_claim_is_prepared_for_its_first_pod_and_unprepared_after_its_last(node, sandbox):
    real = node.fakes["healthy"]
    fake, claims = start(sandbox, "healthy")
    node.outcome("healthy")
    # Only one is shared: of two prepared claims, kubelet 1.34.3 notes a new pod for just one.
    node.bind("second", ["healthy-0"])
    assert node.outcome("second")["first"] == node.outcome("healthy")["first"]
    pods = {"healthy": pod_with("healthy", claims), "second": pod_with("second", claims[:1])}
    for pod in pods.values():
        sandbox.admit(pod)
    for name, pod in pods.items():
        sandbox.evict(pod)
        node.cluster.delete(PODS, name)
        until(lambda name=name: not node.cluster.get(PODS, name), timeout=60)
        assert calls_of(fake) == calls_of(real)
    assert [len(claims) for _, claims in calls_of(real)] == [2, 1, 1]


def test_a_claim_is_unprepared_although_its_prepare_failed(node, sandbox):
    fake, claims = start(sandbox, case := "failing-claim")
    with pytest.raises(AllocationError):
        sandbox.admit(pod_with(case, claims))
    sandbox.evict(pod_with(case, claims))
    node.outcome(case)
    node.cluster.delete(PODS, case)
    until(lambda: calls_of(node.fakes[case])[-1], expected=calls_of(fake)[-1], timeout=60)
    assert calls_of(fake)[-1][0] == "NodeUnprepareResources"


def test_a_pod_stays_while_unprepare_fails(node, sandbox):
    _, claims = start(sandbox, case := "failing-unprepare")
    sandbox.admit(pod_with(case, claims))
    for _ in range(2):
        with pytest.raises(AllocationError, match="NodeUnprepareResources failed"):
            sandbox.evict(pod_with(case, claims))
    node.outcome(case)
    node.cluster.delete(PODS, case)
    log = node.cluster.directory / f"{RealKubelet.name}.log"
    until(lambda: "NodeUnprepareResources fails on purpose" in log.read_text(), timeout=60)
    assert node.cluster.get(PODS, case)["metadata"]["deletionTimestamp"]


def test_what_allocate_finds_in_pydra(tmp_path):
    for interface in ("eth0", "eth1"):
        (tmp_path / interface).mkdir()
    env = PYDRA_ENV | {"SYS_CLASS_NET": str(tmp_path)}
    lifecycles = (
        "kubelet-restart,sigterm,restart,sigkill,plugin-first,socket-deleted,refusal,upgrade"
    )
    skip = f"{lifecycles},slow-call"
    report = check_plugin(PYDRA, env=env, allocate=True, skip=skip, kubelet_version="1.34")
    assert {each.rule: each.severity for each in report.findings} == {
        "dra-unknown-claim-accepted": "warning",  # it falls back on its first device
        "dra-slices-not-restored": "warning",
    }
    assert [each.id for each in report.checks if each.status == "skipped"] == ["dra-health"]
