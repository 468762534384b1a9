"""The manager as each release, with no API server."""

import pytest

from pluginwatcher import Kubelet, SetupError
from pluginwatcher.model import timings
from pluginwatcher.model.release import RELEASES
from pluginwatcher.testing import SyncKubelet
from tests.aio import OneMethodHandler, next_event
from tests.scenarios import entry
from tests.subjects import YES, Library, Play
from tests.traits import TRAITS

QUICK = {"first_retry": 0.03, "get_info": 30}


@pytest.mark.parametrize("version", RELEASES)
@pytest.mark.parametrize("scenario", TRAITS, ids=lambda scenario: scenario.__name__)
def test_trait(scenario, version, stack, monkeypatch):
    monkeypatch.setattr(timings, "DRA_HEALTH_RETRY", 0.05)
    has_dra = scenario.needs_dra or RELEASES[version].has_dra
    gates = {"DynamicResourceAllocation": has_dra}
    kubelet = SyncKubelet(kubelet_version=version, feature_gates=gates, deadlines=QUICK)
    scenario(Play(Library(stack.enter_context(kubelet)), stack, scenario))


@pytest.mark.parametrize(("version", "is_mutable"), [("1.34", False), ("1.35", True)])
def test_a_volume_limit_changes_while_the_kubelet_is_down(version, is_mutable, stack):
    kubelet = stack.enter_context(SyncKubelet(kubelet_version=version))
    old = kubelet.start_fake("csi", max_volumes=5, node_id="n1", faults="no-recreate")
    kubelet.wait_registered(old.name)
    old.socket.rename(kubelet.root_dir / "away.sock")
    kubelet.restart()
    Library(kubelet).stays(old.name, entry(count=5))
    assert kubelet.start_fake("csi", max_volumes=7, node_id="n1").wait_verdict()[0] is is_mutable
    Library(kubelet).holds(old.name, entry(count=7) if is_mutable else {})


@pytest.mark.parametrize(("version", "expected"), [("1.32", "v1.32.3"), ("v1.33.1+k3s1", "")])
def test_the_kube_proxy_version(version, expected):
    info = Kubelet("/unused", kubelet_version=version).node()["status"]["nodeInfo"]
    assert info["kubeProxyVersion"] == expected


def test_an_unknown_version_lists_the_known_ones():
    with pytest.raises(SetupError, match=r"1\.31, 1\.32, .* 1\.37"):
        Kubelet("/unused", kubelet_version="1.30")


def test_a_paths_backoff_outlasts_its_socket(stack):
    kubelet = stack.enter_context(
        SyncKubelet(kubelet_version="1.36", deadlines={"first_retry": 600})
    )
    failing = kubelet.start_fake("dra", faults="bad-version")
    kubelet.wait_rejected(failing.name)
    failing.stop()
    successor = kubelet.start_fake("dra")
    assert kubelet.start_fake("dra", name="elsewhere").wait_verdict() == YES
    Library(kubelet).settle()
    assert successor.calls == []


async def test_a_users_handler_is_not_deregistered_after_it_refused(root, fake):
    class Refuses(OneMethodHandler):
        async def on_call(self, verb, plugin):
            verbs.append(verb)
            if verb == "register":
                raise KeyError

    verbs = []
    async with Kubelet(root, {"DRAPlugin": Refuses()}, kubelet_version="1.33") as kubelet:
        plugin = fake("dra")
        assert (await next_event(kubelet, "rejected")).retry_in is None
        plugin.stop()
        await next_event(kubelet, "removed")
    assert verbs == ["validate", "register"]
