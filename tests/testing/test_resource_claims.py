"""The fixtures take a DRA driver from its slices to a container."""

import json
import re
import urllib.request

import grpc
import pytest

from pluginwatcher.rpc.messages.podresources import ListPodResourcesResponse
from pluginwatcher.testing import AllocationError, WaitTimeout
from tests.support import until

DRIVER = "fake.dra.example.com"


def claim_calls(fake):
    calls = (call for call in fake.calls if "prepare" in call.lower())
    return [(call, [each["name"] for each in call.request["claims"]]) for call in calls]


def test_a_fake_with_no_settings_only_registers_until_its_slices_are_wanted(kubelet, fake_plugin):
    fake = fake_plugin("dra")
    assert list(kubelet.wait_registered(DRIVER).versions) == ["v1.DRAPlugin"]
    assert not (kubelet.root_dir / "api.kubeconfig").exists()
    kubelet.wait_slices(DRIVER, 2)
    fake.set_devices([("a", "Healthy")])
    [published] = kubelet.wait_slices(DRIVER, 1)
    assert published["spec"]["devices"][0]["name"] == "a"


def test_devices_are_taken_until_their_claim_is_unprepared(kubelet, fake_plugin):
    fake_plugin("dra")
    first = kubelet.claim(DRIVER, devices=["dev-1"])
    with pytest.raises(AllocationError, match=r'wants 2 devices, but .* has \["dev-0"\] free'):
        kubelet.claim(DRIVER, 2)
    container = kubelet.prepare(first)
    assert (container.device_ids, container.devices[0].host_path) == (("dev-1",), "/dev/null")
    kubelet.unprepare(first)
    assert kubelet.prepare(kubelet.claim(DRIVER, 2)).envs["FAKE_DEVICES"] == "dev-0,dev-1"


def test_each_prepare_and_unprepare_reaches_the_newest_instance(kubelet, fake_plugin):
    old = fake_plugin("dra", pod_uid="old")
    claim = kubelet.claim(DRIVER)
    assert kubelet.prepare(claim) == kubelet.prepare(claim)
    new = fake_plugin("dra", pod_uid="new", kubeconfig=kubelet.kubeconfig)
    kubelet.unprepare(claim)
    kubelet.unprepare(claim)
    assert claim_calls(old) == [("NodePrepareResources", [claim.name])] * 2
    assert claim_calls(new) == [("NodeUnprepareResources", [claim.name])] * 2


def read(kubelet, path):
    server = json.loads(kubelet.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(server + path) as reply:
        return json.load(reply)


def claim_and_pod(kubelet, claim):
    """The claim as a driver reads it, and the pod that it is reserved for."""
    scope = f"namespaces/{claim.namespace}"
    stored = read(kubelet, f"/apis/resource.k8s.io/v1/{scope}/resourceclaims/{claim.name}")
    [user] = stored["status"]["reservedFor"]
    pod = read(kubelet, f"/api/v1/{scope}/pods/{user['name']}")
    assert (pod["metadata"]["uid"], pod["spec"]["nodeName"]) == (user["uid"], "node-1")
    assert [each["resourceClaimName"] for each in pod["spec"]["resourceClaims"]] == [claim.name]
    return stored, pod


def test_the_driver_can_read_the_claims_parameters_and_its_pod(kubelet, fake_plugin):
    fake_plugin("dra")
    claim = kubelet.claim(DRIVER, parameters={"sharing": "none"}, namespace="other")
    [config] = claim_and_pod(kubelet, claim)[0]["status"]["allocation"]["devices"]["config"]
    assert config["opaque"] == {"driver": DRIVER, "parameters": {"sharing": "none"}}


@pytest.mark.parametrize(
    ("fault", "words"),
    [("failing-claim", "fails on purpose"), ("invalid-spec", "cdi-unresolved.*needs 0.5.0")],
)
def test_prepare_says_why_the_pod_would_not_start(kubelet, fake_plugin, fault, words):
    fake_plugin("dra", faults=fault)
    with pytest.raises(AllocationError, match=words):
        kubelet.prepare(kubelet.claim(DRIVER))


@pytest.mark.parametrize(
    ("fault", "words"),
    [("invalid-slice", "refused .*bad-key"), ("misnamed-slices", "other.example.com")],
)
def test_the_wait_for_slices_says_what_there_is_instead(kubelet, fake_plugin, fault, words):
    fake_plugin("dra", faults=fault)

    def failure():
        with pytest.raises(WaitTimeout) as raised:
            kubelet.wait_slices(DRIVER, timeout=0)
        return str(raised.value)

    until(lambda: re.search(words, failure()))


def test_the_wait_for_slices_says_if_nothing_has_the_api_server(kubelet):
    with pytest.raises(WaitTimeout, match=r"pass the driver \{kubeconfig\}"):
        kubelet.wait_slices(DRIVER, timeout=0)


def pod_with(claim, **entry):
    container = {"name": "main", "resources": {"claims": [{"name": "gpu"}]}}
    claims = [{"name": "gpu"} | (entry or {"resourceClaimName": claim.name})]
    return {
        "metadata": {"name": "p"},
        "spec": {"resourceClaims": claims, "containers": [container]},
    }


def test_a_pod_has_its_claim_until_it_is_evicted(kubelet, fake_plugin):
    fake = fake_plugin("dra")
    pod = pod_with(claim := kubelet.claim(DRIVER, 2))
    assert kubelet.admit(pod)["main"].envs["FAKE_DEVICES"] == "dev-0,dev-1"
    with grpc.insecure_channel(f"unix:{kubelet.root_dir}/pod-resources/kubelet.sock") as channel:
        reply = channel.unary_unary("/v1.PodResourcesLister/List")(b"", timeout=10)
    [listed] = ListPodResourcesResponse.FromString(reply).pod_resources[0].containers
    devices = listed.dynamic_resources[0].claim_resources
    assert [(d.device_name, len(d.cdi_devices)) for d in devices] == [("dev-0", 1), ("dev-1", 2)]
    kubelet.admit(pod)
    assert len(claim_calls(fake)) == 1
    kubelet.restart()
    assert kubelet.admit(pod)["main"].device_ids == ("dev-0", "dev-1")
    kubelet.evict(pod)
    methods = ["NodePrepareResources", "NodePrepareResources", "NodeUnprepareResources"]
    assert claim_calls(fake) == [(method, [claim.name]) for method in methods]
    assert kubelet.claim(DRIVER, 2).devices == ("dev-0", "dev-1")


def test_the_driver_can_read_an_admitted_pod_until_it_is_evicted(kubelet, fake_plugin):
    fake_plugin("dra")
    pod = pod_with(claim := kubelet.claim(DRIVER))
    for value in ("first", "second"):
        pod["metadata"]["annotations"] = {"a.io/b": value}
        kubelet.admit(pod)
        assert claim_and_pod(kubelet, claim)[1]["metadata"]["annotations"] == {"a.io/b": value}
        kubelet.evict(pod)


def test_a_pod_must_name_a_claim_that_exists(kubelet):
    with pytest.raises(ValueError, match=r"resourceClaims\[0\] needs a resourceClaimName"):
        kubelet.admit(pod_with(None, resourceClaimTemplateName="t"))
    with pytest.raises(AllocationError, match='has no claim "absent"'):
        kubelet.admit(pod_with(None, resourceClaimName="absent"))
