"""The fixtures' claims keep to shared counters, shares, and the classes of an applied manifest."""

import json
import urllib.request

import pytest

from pluginwatcher.testing import AllocationError, SyncKubelet
from tests.allocations import amounts, part, shareable
from tests.manifests import device_class, serving_dra
from tests.support import FAKEPLUGIN
from tests.testing.test_resource_claims import DRIVER, claim_and_pod

INDEX = f"device.attributes['{DRIVER}'].index"


@pytest.fixture
def kubelet():
    """Before 1.36, the API server drops counters and shares from a slice."""
    with SyncKubelet(kubelet_version="1.36") as running:
        yield running


def publish(kubelet, *specs):
    server = json.loads(kubelet.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    pool = {"name": "p", "generation": 1, "resourceSliceCount": len(specs)}
    for n, spec in enumerate(specs):
        spec = {"driver": DRIVER, "nodeName": "node-1", "pool": pool} | spec
        body = json.dumps({"metadata": {"name": f"slice-{n}"}, "spec": spec}).encode()
        url = f"{server}/apis/resource.k8s.io/v1/resourceslices"
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


def test_a_gpu_and_its_quarters_exclude_each_other(kubelet):
    devices = [part("whole", memory="4"), *(part(f"q{n}", memory="1") for n in range(4))]
    counters = [{"name": "gpu", "counters": amounts({"memory": "4"})}]
    publish(kubelet, {"sharedCounters": counters}, {"devices": devices})
    with pytest.raises(AllocationError, match="do not fit together"):
        kubelet.claim(DRIVER, count=5)
    assert kubelet.claim(DRIVER, count=2).devices == ("q0", "q1")
    with pytest.raises(AllocationError, match=r'has \["q2", "q3"\] free'):
        kubelet.claim(DRIVER, devices=["whole"])


def test_a_shareable_device_is_given_until_it_is_used_up(kubelet):
    publish(kubelet, {"devices": [shareable("nic", "10G", "4G")]})
    assert [kubelet.claim(DRIVER).devices for _ in range(2)] == [("nic",)] * 2
    with pytest.raises(AllocationError, match=r"has \[\] free"):
        kubelet.claim(DRIVER)


@pytest.mark.slow
def test_a_claim_is_of_an_applied_class(kubelet):
    classes = [
        device_class("large", f"{INDEX} > 7"),
        device_class("second", f"{INDEX} == 1", DRIVER),
        device_class("beyond", "device.driver.trim() != ''"),
    ]
    kubelet.apply(serving_dra() + "".join(classes), exec={"main": FAKEPLUGIN})
    claim = kubelet.claim(DRIVER, parameters={"of": "claim"})
    config = claim_and_pod(kubelet, claim)[0]["status"]["allocation"]["devices"]["config"]
    given = [(each["source"], each["opaque"]["parameters"]["of"]) for each in config]
    assert given == [("FromClass", "second"), ("FromClaim", "claim")]
    assert kubelet.prepare(claim).device_ids == ("dev-1",)
    for name, words in {None: 'free in the DeviceClass "second"', "beyond": "not judged"}.items():
        with pytest.raises(AllocationError, match=words):
            kubelet.claim(DRIVER, device_class=name)
    with pytest.raises(ValueError, match="not 'absent'"):
        kubelet.claim(DRIVER, device_class="absent")
    assert kubelet.claim(DRIVER, devices=["dev-0"]).devices == ("dev-0",)
