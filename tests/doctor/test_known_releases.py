"""A kubelet's known fault is named for just the releases that have it."""

from datetime import timedelta

import pytest

from pluginwatcher.doctor.evidence.consumers import Consumer, Consumers
from pluginwatcher.model import broken_releases
from pluginwatcher.model.release import RELEASES
from tests.doctor.planted import NOW, Planted
from tests.manifests import DEVICE, edited


@pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
def test_the_table_agrees_with_the_releases_that_check_and_lint_judge_by(release):
    version = f"v{release.version}.0"
    assert bool(broken_releases.REFUSAL_NOT_RETRIED.of_kubelet(version)) != release.retries_register
    is_kept = bool(broken_releases.FOREIGN_CSINODE_KEPT.of_kubelet(version))
    assert is_kept != release.replaces_foreign_csinode


@pytest.mark.parametrize(
    ("version", "is_known"),
    [
        ("v1.33.9", False),
        ("v1.34.0", True),
        ("v1.34.1+k3s1", True),
        ("v1.34.2", False),
        ("", False),
    ],
)
def test_a_claim_that_hangs_with_no_error(version, is_known):
    planted = Planted()
    planted.node("b", kubelet_version=version)
    started = NOW - timedelta(hours=1)
    pod = Consumer("default", "app", "b", started, awaits_sandbox=True, claim_drivers=("a.io",))
    [found] = planted.faults(consumers=Consumers(is_read=True, pods=(pod,)))
    assert ("v1.34.2 mends that" in found.message) == (found.severity == "error") == is_known


@pytest.mark.parametrize(
    ("surge", "version", "is_named"),
    [(1, "v1.36.3", True), (0, "v1.36.3", False), (1, "v1.37.0", False)],
)
def test_devices_that_are_lost_in_a_surge(surge, version, is_named):
    strategy = f"  updateStrategy: {{rollingUpdate: {{maxSurge: {surge}}}}}\n  template:"
    manifest = edited(DEVICE, "  template:", strategy)
    planted = Planted()
    planted.node("b", kubelet_version=version, resources={"example.com/widget": (2, 0)})
    planted.daemonset(manifest)
    planted.pod(manifest, "b")
    [found] = [each for each in planted.faults() if each.rule == "nothing-allocatable"]
    assert ("v1.37.0 mends that" in found.message) == is_named
