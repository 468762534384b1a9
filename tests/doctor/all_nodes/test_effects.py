"""Pods that are not served are one finding with the fault that explains them."""

from dataclasses import replace
from datetime import timedelta

import pytest

from pluginwatcher.doctor.evidence.consumers import AwaitedVolume, Consumer, Consumers
from pluginwatcher.doctor.evidence.events import WarningEvent
from pluginwatcher.doctor.evidence.nodes import NodeTaint
from pluginwatcher.doctor.evidence.secrets import masked
from tests.doctor.planted import NOW, Planted, looping
from tests.manifests import CSI, edited

DISK = "disk.example.com"
ERROR = 'MountVolume.SetUp failed for volume "pv" : rpc error: code = Internal desc = no target'
DEAD = ERROR.replace("Internal", "Unavailable")
UNREGISTERED = ERROR.replace("no target", f"{DISK} not found in the list of registered CSI drivers")
PODS_MOUNT = "- {mountPath: /var/lib/kubelet/pods, name: pods, mountPropagation: Bidirectional}"


def faults(manifest=CSI, *, waiting_on="b", driver=DISK, error=ERROR, **containers):
    planted = Planted()
    planted.daemonset(manifest)
    for node in "ab":
        planted.node(node, DISK)
        planted.pod(manifest, node, **(containers if node == "b" else {}))
    pod = Consumer(
        *("default", "app", "", NOW - timedelta(hours=1)),
        awaits_sandbox=True,
        volumes=(AwaitedVolume("data", "pv", driver),),
        events=(WarningEvent("FailedMount", error, NOW, 9),),
    )
    pods = tuple(replace(pod, node=node) for node in waiting_on)
    return planted.faults(consumers=Consumers(is_read=True, pods=pods))


def test_a_driver_that_is_down_explains_the_pods_on_its_node():
    [found] = faults(error=DEAD, registrar=looping())
    assert found.rule == "crash-looping"
    assert "default/app" in found.message and "no target" in found.message


def test_it_explains_no_other_node_no_other_driver_and_no_answer_of_the_driver():
    for apart in (
        faults(error=DEAD, waiting_on="a", registrar=looping()),
        faults(error=DEAD, driver="x.io", registrar=looping()),
        faults(registrar=looping()),
    ):
        assert [each.rule for each in apart] == ["crash-looping", "mount-failing"]


def test_a_mistake_in_the_spec_explains_the_mounts():
    [found] = faults(edited(CSI, PODS_MOUNT, PODS_MOUNT.replace("/var/lib/kubelet", "")))
    assert found.rule == "mount-failing" and "(pods-mount)" in found.message
    assert "/var/lib/kubelet/pods" in found.fix


def test_a_mount_that_would_fail_in_silence_is_a_warning_but_the_lack_of_one_is_not():
    private = edited(CSI, PODS_MOUNT, PODS_MOUNT.replace("Bidirectional", "None"))
    assert [each.rule for each in faults(private, waiting_on="")] == ["pods-mount"]
    assert faults(edited(CSI, PODS_MOUNT, ""), waiting_on="") == []


def waiting_pod(error, reason="FailedMount"):
    event = WarningEvent(reason, error, NOW, 9)
    volumes, started = (AwaitedVolume("data", "pv", DISK),), NOW - timedelta(hours=1)
    pod = Consumer("default", "app", "b", started, True, volumes, events=(event,))
    return Consumers(is_read=True, pods=(pod,))


@pytest.mark.parametrize(("drivers", "rules"), [([], []), ([DISK], ["attach-failing"])])
def test_attaching_depends_on_the_node_only_while_its_csinode_lacks_the_driver(drivers, rules):
    planted = Planted()
    planted.node("b", *drivers)
    planted.pod(CSI, "b", driver=looping())
    waiting = waiting_pod('AttachVolume.Attach failed for volume "pv" : no', "FailedAttachVolume")
    assert [each.rule for each in planted.faults(consumers=waiting)] == ["crash-looping", *rules]


def test_a_taint_that_keeps_the_driver_away_is_an_error_where_a_pod_waits():
    manifest = edited(CSI, "tolerations: [{operator: Exists}]", "tolerations: [{key: other}]")
    planted = Planted()
    planted.daemonset(manifest)
    for node in "bc":
        planted.node(node, taints=(NodeTaint("gpu", "NoSchedule"),))
    found = planted.faults(consumers=waiting_pod(UNREGISTERED))
    assert [(each.rule, each.severity, each.nodes) for each in found] == [
        ("pod-unscheduled", "error", ("b",)),
        ("pod-unscheduled", "warning", ("c",)),
    ]
    assert "gpu:NoSchedule" in found[0].message and "default/app" in found[0].message


def test_a_new_pod_that_is_not_scheduled_explains_nothing_while_the_old_one_serves():
    planted = Planted()
    planted.node("b", DISK)
    planted.pod(CSI, "b")
    planted.unscheduled_pod(CSI, "b")
    found = planted.faults(consumers=waiting_pod(DEAD))
    assert [(each.rule, each.severity) for each in found] == [
        ("mount-failing", "error"),
        ("pod-unscheduled", "warning"),
    ]


@pytest.mark.parametrize(
    ("error", "said", "unsaid"),
    [
        (f"mount failed: {'-o option ' * 400} mount error(13)", "mount error(13)", "listens"),
        ("not supported by driver a.io (no CSIDriver object)", "Install the", "Add the mode"),
        ("code = Unavailable desc = dial unix /etc/vault.sock: connect: no", "vault", "listens"),
        ("code = Unavailable desc = dial unix /a/plugins/b/s: connect: no", "listens", "Install"),
    ],
    ids=["long", "uninstalled", "another's socket", "its own socket"],
)
def test_what_an_error_is_taken_to_mean(error, said, unsaid):
    planted = Planted()
    planted.node("b", DISK)
    [found] = planted.faults(consumers=waiting_pod(masked(ERROR.replace("no target", error))))
    assert said in str(found) and unsaid not in str(found)


def test_two_daemonsets_that_take_one_port_are_one_finding():
    own = edited(CSI, "hostNetwork: false", "hostNetwork: true")
    other = edited(own, DISK, "other.io", "disk", "other", "9809", "9819")
    planted = Planted()
    planted.node("b", DISK, "other.io")
    for manifest in (own, other):
        planted.daemonset(manifest)
    planted.pod(other, "b")
    log = "listen tcp :9808: bind: address already in use"
    planted.pod(own, "b", liveness=looping(), logs={"liveness": log})
    [found] = planted.faults()
    assert "DaemonSet/plugins/other-node" in found.message and "another port" in found.fix
