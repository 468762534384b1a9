"""Versions as people type them, and each release's feature gates."""

import pytest

from pluginwatcher import Kubelet, SetupError
from pluginwatcher.kube.objects import MIGRATED
from pluginwatcher.model.release import RELEASES, _after
from pluginwatcher.model.versions import in_short, parse_release, parse_releases, with_dra

# From 1.31 to 1.37. A release does not know a gate that has "-".
GATES = {
    "DynamicResourceAllocation": "off off off on locked locked locked",
    "MutableCSINodeAllocatableCount": "- - off off on locked locked",
    "ResourceHealthStatus": "off off off off off on on",
    "DisableNodeKubeProxyVersion": "off off on on on locked locked",
    "KubeletRegistrationGetOnExistsOnly": "- off off off off off off",
    "CSIMigrationPortworx": "on on locked locked locked - -",
    "KubeletPodResourcesGet": "off off off on on locked locked",
    "KubeletPodResourcesDynamicResources": "off off off on on locked locked",
    "CSIVolumeHealth": "off off off off off off off",
}


@pytest.mark.parametrize("gate", GATES)
def test_a_gates_default_and_lock(gate):
    for version, state in zip(RELEASES, GATES[gate].split(), strict=True):
        assert parse_release(version).gates.get(gate, "-") == state
        if words := {"-": "is unknown", "locked": "is locked to true"}.get(state):
            with pytest.raises(SetupError, match=words):
                parse_release(version, {gate: False})
        else:
            assert parse_release(version, {gate: False}).gates[gate] == "off"


@pytest.mark.parametrize(
    ("version", "gates", "is_listed"),
    [*((each, {}, True) for each in RELEASES), ("1.32", {"CSIMigrationPortworx": False}, False)],
)
def test_portworx_is_migrated_unless_its_gate_is_off(version, gates, is_listed):
    csinode = Kubelet("/unused", kubelet_version=version, feature_gates=gates).csinode()
    assert ("portworx" in csinode["metadata"]["annotations"][MIGRATED]) is is_listed


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("v1.36.3+k3s1", "1.36"),
        ("v1.33.5-eks-4096722", "1.33"),
        ("1.32.4-gke.1106006", "1.32"),
        ("v1.35.0-rc.1", "1.35"),
        (" Kubernetes v1.34.3\n", "1.34"),
        ("1.33-1.35", "1.33-1.35"),
        ("v1.33.1-v1.35.2", "1.33-1.35"),
        ("1.36+, 1.31", "1.31, 1.36-1.37"),
        ("ALL", "1.31-1.37"),
    ],
)
def test_a_version_as_it_is_pasted(text, expected):
    assert in_short(each.version for each in parse_releases(text)) == expected


@pytest.mark.parametrize(
    "gate", [gate for gate, states in GATES.items() if states.endswith("locked")]
)
def test_a_feature_stays_on_in_a_release_that_has_removed_its_gate(gate):
    newest = list(RELEASES.values())[-1]
    later = with_dra(_after(_after(newest, "2.0.0", {gate: None}), "2.1.0", {}))
    features = [name for name, value in vars(type(later)).items() if isinstance(value, property)]
    assert gate not in later.gates
    assert [getattr(later, each) for each in features] == [
        getattr(newest, each) for each in features
    ]
