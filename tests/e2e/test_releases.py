"""What differs between releases: four real kubelets, and the daemon as each of seven releases.

Every subject has a Node of its own, and all of them play a scenario at the same time, so that
each wait is sat out only once. The expected outcomes are given by version, not read from the
rows under test.
"""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing

import pytest

from pluginwatcher.kube.objects import MIGRATED
from pluginwatcher.model.objects import at
from pluginwatcher.model.release import RELEASES
from tests.e2e.rig import CSIDRIVERS, CSINODES
from tests.e2e.subjects import KubeletOf, WatcherAs
from tests.scenarios import entry
from tests.subjects import YES, Play
from tests.support import until
from tests.traits import EVERY_DRA, TRAITS

SUBJECTS = {
    **{f"kubelet-{v}": (KubeletOf, RELEASES[v]) for v in ("1.31", "1.32", "1.33", "1.34")},
    **{f"as-{version}": (WatcherAs, release) for version, release in RELEASES.items()},
}


def since(subject, version):
    return subject.release.version >= version


def can_wipe(subject):
    """The real 1.31 asks for resource.k8s.io/v1alpha3, at which this server has no slices."""
    return since(subject, "1.32") or not subject.is_kubelet


def registered(subject, stack, kind, name, **settings):
    plugin = subject.plugin(stack, kind, name=name, **{"node_id": "n1"} | settings)
    assert plugin.wait_verdict(timeout=60) == YES
    return plugin


def versions_in_the_node(subject, _):
    version = f"v{subject.release.patch}"
    info = subject.node()["status"]["nodeInfo"]
    assert info["kubeletVersion"] == version
    assert info["kubeProxyVersion"] == ("" if since(subject, "1.33") else version)


def a_csinode_loses_its_owner(subject, stack):
    first = registered(subject, stack, "csi", "first.example.com")
    old = subject.cluster.patch(CSINODES, subject.name, {"metadata": {"ownerReferences": None}})
    second = registered(subject, stack, "csi", "second.example.com")
    new, is_anew = subject.csinode()["metadata"], since(subject, "1.35")
    assert (new["uid"] != old["metadata"]["uid"], "ownerReferences" in new) == (is_anew, is_anew)
    assert subject.holdings(first.name) == ({"annotation": "n1"} if is_anew else entry())
    assert subject.holdings(second.name) == entry()


def a_limit_changes(subject, stack, is_refreshed=None):
    name = f"limit.{subject.name}.example.com"
    subject.cluster.create(CSIDRIVERS, name, spec={"nodeAllocatableUpdatePeriodSeconds": 10})
    stack.callback(subject.cluster.delete, CSIDRIVERS, name)
    endpoint = str(subject.root / "plugins/limit.sock")
    served = {"route": "none", "endpoint": endpoint, "node_id": "n1"}
    old = subject.plugin(stack, "csi", max_volumes=5, **served)
    registered(subject, stack, "csi", name, advertise=endpoint, shared=True)
    old.stop()
    new = subject.plugin(stack, "csi", max_volumes=7, **served)
    if is_refreshed or since(subject, "1.35"):
        subject.holds(name, entry(count=7))
    else:
        time.sleep(13)  # a call that is not made is no event
        assert (subject.holdings(name), new.calls) == (entry(count=5), [])


def what_a_start_finds(subject, stack):
    driver = registered(subject, stack, "csi", "back.example.com", max_volumes=5)
    subject.kill()
    driver.stop()
    has_slice = subject.cluster.add_slice(subject.name)
    subject.start()
    registered(subject, stack, "csi", driver.name, max_volumes=7)
    assert subject.holdings(driver.name) == entry(count=7)
    subject.settle()
    until(has_slice, expected=not since(subject, "1.34"))


def a_start_with_other_gates(subject, _):
    """The scenarios after this one have DRA on."""
    gates = "DynamicResourceAllocation=true,"
    is_late = since(subject, "1.33")
    gates += "MutableCSINodeAllocatableCount=true" if is_late else "CSIMigrationPortworx=false"
    subject.kill()
    has_slice = subject.cluster.add_slice(subject.name)
    subject.cluster.patch(CSINODES, subject.name, {"metadata": {"ownerReferences": None}})
    subject.start(f"--feature-gates={gates}")
    if since(subject, "1.35"):
        until(lambda: at(subject.csinode(), "metadata", "ownerReferences"))
    subject.settle()
    until(has_slice, expected=not can_wipe(subject))
    metadata = subject.csinode()["metadata"]
    assert ("portworx" in metadata["annotations"][MIGRATED]) is is_late
    assert ("ownerReferences" in metadata) is since(subject, "1.35")


def when_slices_are_wiped(subject, stack):
    def start(name, **settings):
        return registered(subject, stack, "dra", name, versions=EVERY_DRA, **settings)

    endpoint = str(subject.root / "plugins/dies.sock")
    service = subject.plugin(stack, "dra", route="none", endpoint=endpoint)
    start("endpoint-dies", advertise=endpoint, shared=True)
    leaver, old = start("socket-goes"), start("old-leaves", shared=True)
    start("stays")
    new = subject.plugin(stack, "dra", name=old.name, versions=EVERY_DRA, file="new", shared=True)
    assert new.wait_verdict(timeout=60)[0] is since(subject, "1.32")
    names = ("endpoint-dies", "socket-goes", "old-leaves", "stays")
    slices = {name: subject.cluster.add_slice(subject.name, name) for name in names}
    subject.settle()
    for plugin in (service, leaver, old):
        plugin.stop()

    began, wiped = time.monotonic(), {}
    if since(subject, "1.33"):  # the wait is long enough to see what the gate does, too
        a_limit_changes(subject, stack, is_refreshed=True)
    while (seconds := time.monotonic() - began) < 42:
        for name in slices.keys() - wiped.keys():
            if not slices[name]():
                wiped[name] = "at once" if seconds < 27 else "after 30 s"
        time.sleep(1)
    expected = {"socket-goes": "at once", "old-leaves": "at once"} if can_wipe(subject) else {}
    if since(subject, "1.33"):
        expected = {"socket-goes": "after 30 s"}
    if since(subject, "1.34"):
        expected["endpoint-dies"] = "after 30 s"
    assert wiped == expected


SCENARIOS = [
    versions_in_the_node,
    a_csinode_loses_its_owner,
    a_limit_changes,
    *(trait for trait in TRAITS if not trait.needs_dra),
    what_a_start_finds,
    a_start_with_other_gates,
    *(trait for trait in TRAITS if trait.needs_dra),
    when_slices_are_wiped,
]


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(len(SUBJECTS)) as pool:
        yield pool


@pytest.fixture(scope="module")
def subjects(cluster, threads):
    with ExitStack() as stack:
        stack.callback(cluster.restart_api_server)
        cluster.restart_api_server(
            "--feature-gates=MutableCSINodeAllocatableCount=true",
            "--runtime-config=resource.k8s.io/v1beta1=true",
        )

        def start(kind, release):
            return stack.enter_context(closing(kind(cluster, release)))

        starts = {id_: threads.submit(start, *how) for id_, how in SUBJECTS.items()}
        wait(starts.values())
        yield {id_: started.result() for id_, started in starts.items()}


@pytest.fixture(scope="module", params=SCENARIOS, ids=lambda scenario: scenario.__name__)
def plays(request, subjects, threads):
    scenario = request.param

    def play(subject):
        with ExitStack() as stack:
            if scenario in TRAITS:
                scenario(Play(subject, stack, scenario))
            else:
                scenario(subject, stack)

    futures = {id_: threads.submit(play, subject) for id_, subject in subjects.items()}
    wait(futures.values())
    return futures


@pytest.mark.parametrize("player", SUBJECTS)
def test_scenario(plays, player):
    plays[player].result()
