"""The rule about running pods whose volumes are not mounted, on evidence that is built by hand."""

import pytest

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.evidence.consumers import Consumers, RunningPod
from pluginwatcher.doctor.evidence.machine import Machine
from pluginwatcher.doctor.evidence.volumes import SeenTarget, SeenVolumes
from pluginwatcher.doctor.rules.node.volumes import volume_findings
from tests.consumers import DISK

RUNS = Consumers(True, running={"u1": RunningPod("ns/app")})
BARE = {"content": "directory", "given": "directory"}


def judge(consumers=None, seen=None, **target):
    usual = {"driver": DISK, "has_container": True, "pod": "ns/app"}
    one = SeenTarget("u1", "pv-1", **usual | target)
    volumes = SeenVolumes(**{"targets": (one,), "sees_containers": True} | (seen or {}))
    machine = Machine(node_name="a", volumes=volumes)
    return list(volume_findings(Evidence(ClusterObjects(), machine, consumers or Consumers())))


BY_API = {"content": "directory", "has_container": False, "seen": {"sees_containers": False}}
FAULTS = {
    "unmounted": (BARE, "the data goes to the node's disk"),
    "written-to": (BARE | {"has_files": True}, "nothing is mounted"),
    "bare-staging": ({"content": "staging", "given": "staging"}, "staging directory"),
    "mounted-late": ({"given": "directory"}, "only after the container had started"),
    "unmounted-since": ({"content": "directory"}, "a container that restarts"),
    "inline-not-propagated": (
        BARE | {"is_inline": True, "is_mounted_elsewhere": True},
        "has not reached",
    ),
    "covered": (BARE | {"covered_by": "/var/lib/kubelet"}, "a later one at /var/lib/kubelet"),
    "inline-covered": (BARE | {"is_inline": True, "covered_by": "/var"}, "a later one at /var"),
    "read-only-and-empty": (BARE | {"is_read_only": True}, "is read in its place"),
    "pods-is-a-link": (BARE | {"seen": {"pods_link": "/data/pods"}}, "a link to /data/pods"),
    "known-from-the-api": (BY_API | {"consumers": RUNS}, "the data goes to the node's disk"),
}
NO_FAULTS = {
    "mounted": {},
    "link": {"content": "link"},
    "starting-or-finished": {"content": "directory", "has_container": False},
    "not-known-to-run": BY_API,
    "stale-api": {"content": "directory", "has_container": False, "consumers": RUNS},
    "terminating": BARE | {"consumers": Consumers(True)},
    "inline-files": BARE | {"is_inline": True, "has_files": True},
    "no-record": BARE | {"driver": ""},
    "read-only-files": BARE | {"is_read_only": True, "has_files": True},
    "no-pod-to-judge": {"seen": {"targets": (), "unread": "hidden"}},
}


@pytest.mark.parametrize(("case", "words"), FAULTS.values(), ids=FAULTS)
def test_a_pod_with_the_nodes_disk_is_an_error(case, words):
    (found,) = judge(**case)
    assert (found.rule, found.severity, found.subject) == ("volume-not-mounted", "error", DISK)
    assert "ns/app (volume pv-1)" in found.message
    assert words in found.message


@pytest.mark.parametrize("case", NO_FAULTS.values(), ids=NO_FAULTS)
def test_other_targets_are_no_fault(case):
    assert judge(**case) == []


@pytest.mark.parametrize(("consumers", "has_targets"), [(RUNS, False), (None, True)])
def test_mounts_that_cannot_be_seen_are_unknown(consumers, has_targets):
    seen = {"targets": (), "unread": "hidden", "may_have_targets": has_targets}
    assert [each.rule for each in judge(consumers, seen)] == ["unknown"]
