"""The rules about pods that wait for a plugin, on evidence that is built by hand."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from pluginwatcher.doctor.collect.consumer_log import logged_events
from pluginwatcher.doctor.collect.consumer_pods import candidate_of
from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.evidence.consumers import AwaitedVolume, Consumer, Consumers
from pluginwatcher.doctor.evidence.events import WarningEvent
from pluginwatcher.doctor.evidence.machine import Machine
from pluginwatcher.doctor.evidence.nodes import CsiNodeSummary, NodeSummary
from pluginwatcher.doctor.evidence.volumes import SeenTarget, SeenVolumes
from pluginwatcher.doctor.rules.consumers import judge_consumers
from pluginwatcher.doctor.rules.node.links import is_serving_known
from pluginwatcher.doctor.rules.problems import join
from tests.clusters import ago
from tests.consumers import (
    BROKEN,
    CONFIG,
    DISK,
    GPU,
    INLINE,
    WIDGET,
    consumer,
    rejected,
    serving,
    set_up,
)

NOW = datetime(2026, 7, 1, 12, tzinfo=UTC)
DATA = AwaitedVolume("data", "pv-1", DISK)
UNREGISTERED = f"driver name {DISK} not found in the list of registered CSI drivers"
ATTACH = 'AttachVolume.Attach failed for volume "pv-1" : '
PREPARE = "Failed to prepare dynamic resources: prepare dynamic resources: "
MULTI = 'Multi-Attach error for volume "pv-1" Volume is already used by pod(s) old'
ABORTED = "rpc error: code = Aborted desc = the volume is not ready"
RPC = "rpc error: code = Unknown desc = no firmware"


def event(message, reason="FailedMount", age=10, count=5):
    return WarningEvent(reason, message, NOW - timedelta(seconds=age), count)


def timeout(*unmounted):
    lists = f"unmounted volumes=[{' '.join(unmounted)}], unattached volumes=[]"
    return event(f"Unable to attach or mount volumes: {lists}: timed out waiting for the condition")


def waits(*events, age=3600, name="app", node="b", volumes=(DATA,), **more):
    started = NOW - timedelta(seconds=age)
    return Consumer("ns", name, node, started, True, volumes, events=events, **more)


def prepares(error, drivers=(GPU,), before=()):
    failed = event(PREPARE + error, "FailedPrepareDynamicResources")
    return waits(*before, failed, claim_drivers=drivers)


def evidence_of(*pods, now=NOW, **more):
    return Evidence(ClusterObjects(now=now), consumers=Consumers(True, pods=pods, **more))


def judge(*pods, **more):
    return list(join(judge_consumers(evidence_of(*pods, **more)).problems))


def briefly(findings):
    return [f"{each.severity} {each.rule} {each.subject}" for each in findings]


MOUNT, ATTACHING = f"error mount-failing {DISK}", f"error attach-failing {DISK}"
NOTE, WAITING = f"info pod-waiting {DISK}", f"warning pod-waiting {DISK}"
IN_TREE = AwaitedVolume("old", "old", "ebs.csi.aws.com", is_in_tree=True)
DEVICE_MOUNT = set_up().replace("SetUp", "MountDevice")
FAULTS = {
    "set-up": (waits(event(set_up())), MOUNT, "/csi/records/v1.json"),
    "stage": (waits(event(DEVICE_MOUNT)), MOUNT, "MountDevice"),
    "block": (
        waits(event('MapVolume.MapPodDevice failed for volume "pv-1" : x', "FailedMapVolume")),
        MOUNT,
        "MapPodDevice",
    ),
    "second-try": (waits(event(set_up(), count=2), age=2), MOUNT, BROKEN),
    "second-try-in-other-words": (
        waits(event(set_up(error="a"), count=1), event(set_up(error="b"), count=1), age=2),
        MOUNT,
        ": b",
    ),
    "one-slow-try": (waits(event(set_up(), count=1), age=130), MOUNT, BROKEN),
    "rate-limited": (waits(event(set_up(), age=540)), MOUNT, BROKEN),
    "no-time": (waits(WarningEvent("FailedMount", set_up())), MOUNT, BROKEN),
    "unregistered": (waits(event(set_up(error=UNREGISTERED))), MOUNT, "running and registered"),
    "dead-socket": (
        waits(event(set_up(error="code = Unavailable desc = dial unix csi.sock: connect: no"))),
        MOUNT,
        "nothing listens",
    ),
    "deadline-behind-aborted": (
        waits(
            event(
                set_up(error="rpc error: code = DeadlineExceeded desc = context deadline exceeded")
            ),
            event(set_up(error=ABORTED)),
        ),
        MOUNT,
        "does not answer in time",
    ),
    "aborted-after-a-harmless-error": (
        waits(event(MULTI, "FailedAttachVolume"), event(ATTACH + ABORTED, "FailedAttachVolume")),
        ATTACHING,
        "not ready",
    ),
    "denied": (
        waits(event(set_up(error='User "system:serviceaccount:a:b" cannot get resource "nodes"'))),
        MOUNT,
        "Bind the account",
    ),
    "beside-a-configmap": (waits(event(set_up()), event(set_up("config", "x"))), MOUNT, BROKEN),
    "in-tree": (
        waits(event(set_up("ebs.csi.aws.com-vol-1")), volumes=(IN_TREE,)),
        "error mount-failing ebs.csi.aws.com",
        BROKEN,
    ),
    "unread-claim": (
        waits(event(set_up()), volumes=(AwaitedVolume("data"),)),
        "error mount-failing a CSI driver",
        BROKEN,
    ),
    "unread-claim-of-named-driver": (
        waits(event(set_up(error=UNREGISTERED)), volumes=(AwaitedVolume("data"),)),
        MOUNT,
        "not registered",
    ),
    "timeout": (waits(timeout("data")), MOUNT, "VolumeAttachment"),
    "timeout-beside-its-cause": (waits(event(set_up()), timeout("data")), MOUNT, BROKEN),
    "attach": (waits(event(ATTACH + RPC, "FailedAttachVolume")), ATTACHING, "no firmware"),
    "no-attacher": (
        waits(event(f"{ATTACH}timed out waiting for external-attacher of x", "FailedAttachVolume")),
        ATTACHING,
        "attachRequired: false",
    ),
    "attached-at-last": (
        waits(event(ATTACH + RPC, "FailedAttachVolume"), event(set_up())),
        MOUNT,
        BROKEN,
    ),
    "failing-after-a-reboot": (waits(event("", "Pulling"), event(set_up())), MOUNT, BROKEN),
    "prepare": (
        prepares(f"NodePrepareResources: {RPC}", before=[event(set_up())]),
        f"error prepare-failing {GPU}",
        "no firmware",
    ),
    "prepare-of-one-driver": (
        prepares(f"DRA driver {GPU} is not registered", (GPU, "nic.example.com")),
        f"error prepare-failing {GPU}",
        "running and registered",
    ),
    "prepare-of-either-driver": (
        prepares(f"NodePrepareResources: {RPC}", (GPU, "nic.example.com")),
        f"error prepare-failing {GPU}, nic.example.com",
        "does not say which",
    ),
    "prepare-of-unread-claim": (
        prepares(f"plugin name {GPU} not found in the list of registered DRA plugins", ("",)),
        f"error prepare-failing {GPU}",
        "not registered",
    ),
    "missing-claim": (
        prepares("fetch ResourceClaim gpu: not found"),
        f"warning pod-waiting {GPU}",
        "has not been called",
    ),
    "first-try": (waits(event(set_up(), count=1), age=5), NOTE, "first try"),
    "first-prepare": (
        waits(
            event(PREPARE + RPC, "FailedPrepareDynamicResources", 5, 1), age=5, claim_drivers=(GPU,)
        ),
        f"error prepare-failing {GPU}",
        "no firmware",
    ),
    "multi-attach": (
        waits(event(MULTI, "FailedAttachVolume", age=400), timeout("data")),
        NOTE,
        "another node",
    ),
    "long-multi-attach": (waits(event(MULTI, "FailedAttachVolume", 3000)), WAITING, "another node"),
    "pulled-before-a-reboot": (waits(event("", "Pulling", 2400), age=1200), WAITING, "no event"),
    "timeout-of-unread-claim": (
        waits(timeout("data"), volumes=(AwaitedVolume("data"),)),
        "warning pod-waiting a CSI driver",
        "in vain",
    ),
    "attach-of-unread-claim": (
        waits(event(ATTACH + "no", "FailedAttachVolume"), volumes=(AwaitedVolume("data"),)),
        "error attach-failing a CSI driver",
        "cannot be attached",
    ),
    "own-secret": (
        waits(event(set_up(error="failed to find the secret s in the namespace ns with error"))),
        WAITING,
        "Create the Secret",
    ),
    "old-event": (waits(event(set_up(), age=3000)), NOTE, "nothing has failed"),
    "no-event": (waits(), WAITING, "no event says why"),
    "no-right": (waits(has_unread_events=True), f"warning unknown {DISK}", "list events"),
}


@pytest.mark.parametrize(("pod", "expected", "words"), FAULTS.values(), ids=FAULTS)
def test_a_waiting_pod_is_named_with_its_plugin_and_node(pod, expected, words):
    (found,) = judge(pod)
    assert briefly([found]) == [expected]
    assert found.message.startswith("on b: for the pod ns/app, ")
    assert words in str(found)


NO_FAULTS = {
    "new": waits(age=20),
    "new-with-no-right": waits(age=20, has_unread_events=True),
    "configmap": waits(event(set_up("config", 'configmap "config" not found'))),
    "configmap-beside-unread-claim": waits(
        event(set_up("config", "not found")), volumes=(AwaitedVolume("data"),)
    ),
    "timeout-of-a-configmap": waits(timeout("config")),
    "mounted-since": waits(event(set_up(), age=200), timeout("config")),
    "pulling": waits(event(set_up(), age=200), event("", "Pulling")),
    "changing-owner": waits(event("processed 9 files", "VolumePermissionChangeInProgress")),
    "no-network": waits(event(set_up(), age=200), event("", "FailedCreatePodSandBox")),
    "attached-since": waits(
        event(ATTACH + RPC, "FailedAttachVolume"),
        event('AttachVolume.Attach succeeded for volume "pv-1" ', "SuccessfulAttachVolume"),
        age=100,
    ),
}


@pytest.mark.parametrize("pod", NO_FAULTS.values(), ids=NO_FAULTS)
def test_a_wait_is_no_fault_of_a_plugin(pod):
    assert judge(pod) == []
    assert judge_consumers(evidence_of(pod)).not_judged == []


def cannot_create(message, reason="CreateContainerError", limits=(WIDGET,)):
    return consumer(limits=limits, state={"waiting": {"reason": reason, "message": message}})


BOTH = (WIDGET, "example.com/widget-cores")
LOST_SANDBOX = {"type": "PodReadyToStartContainers", "status": "False"}
LOST_SANDBOX["lastTransitionTime"] = ago(1000)
HAS_SANDBOX = LOST_SANDBOX | {"status": "True"}
ALLOCATION = [f"error allocation-failing {WIDGET}"]
PODS = {
    "allocate": (rejected(RPC), ALLOCATION),
    "unhealthy": (rejected(f"cannot allocate unhealthy devices {WIDGET}", 9, BOTH), ALLOCATION),
    "rejected-long-ago": (rejected(RPC, age=7200), []),
    "all-in-use": (rejected(f"requested number of devices unavailable for {WIDGET}."), []),
    "cpu-manager": (rejected("not enough cpus available to satisfy request"), []),
    "pre-start": (cannot_create(f"device plugin PreStartContainer RPC failed: {RPC}"), ALLOCATION),
    "cdi": (cannot_create("unresolvable CDI devices example.com/w=0"), ALLOCATION),
    "device-path": (cannot_create("failed to generate spec: lstat /dev/w0: no such"), ALLOCATION),
    "hook": (cannot_create("error running hook #0: exit status 1\nunknown device"), ALLOCATION),
    "images-requirement": (cannot_create("error running hook #0: \nrequirement error: cuda"), []),
    "cdi-of-no-plugin": (cannot_create("unresolvable CDI devices a/b=0", limits=()), []),
    "missing-secret": (cannot_create('secret "a" not found', "CreateContainerConfigError"), []),
    "inline": (consumer(volumes=[INLINE]), [WAITING]),
    "rebooted": (
        consumer(
            volumes=[INLINE],
            state={"terminated": {"reason": "Unknown"}},
            status={"phase": "Running", "conditions": [LOST_SANDBOX]},
        ),
        [WAITING],
    ),
    "no-csi-volume": (consumer(volumes=[CONFIG]), []),
    "running": (serving(volumes=[INLINE]), []),
    "has-sandbox": (consumer(volumes=[INLINE], status={"conditions": [HAS_SANDBOX]}), []),
    "no-image": (consumer(volumes=[INLINE], state={"waiting": {"reason": "ErrImagePull"}}), []),
    "terminating": (consumer(volumes=[INLINE], metadata={"deletionTimestamp": ago(1)}), []),
    "unscheduled": (consumer(node="", volumes=[INLINE], limits=[WIDGET]), []),
}


@pytest.mark.parametrize(("pod", "expected"), PODS.values(), ids=PODS)
def test_a_pod_is_judged_by_its_status(pod, expected):
    now = datetime.fromisoformat(LOST_SANDBOX["lastTransitionTime"]) + timedelta(seconds=1000)
    found = candidate_of(pod, now)
    assert briefly(judge(*([found.consumer] if found else []), now=now)) == expected


def failing(n, error):
    volume = AwaitedVolume("data", f"pvc-{n}", DISK)
    return waits(
        event(set_up(f"pvc-{n}", error)), name=f"p{n}", node="ab"[n % 2], volumes=(volume,)
    )


def test_pods_with_one_kind_of_error_share_a_finding():
    pods = [failing(n, f"mount /pods/{n}/x of vol-{n}: wrong fs type") for n in range(50)]
    many, one = judge(*pods, failing(50, UNREGISTERED))
    assert (many.nodes, one.nodes) == (("a", "b"), ("a",))
    assert "ns/p0 on a, ns/p1 on b, ns/p10 on a and 47 more" in many.message


def test_errors_that_all_differ_give_only_a_few_findings():
    findings = judge(*(failing(n, "x" * n) for n in range(1, 30)))
    assert len(findings) == 4
    assert "and 23 more" in findings[-1].message
    assert "The errors differ" in findings[-1].message


def test_a_pod_on_a_node_that_is_not_ready_is_left_to_the_node():
    cluster = ClusterObjects(now=NOW, nodes={"b": NodeSummary("b", "uid", ready="Unknown")})
    evidence = replace(evidence_of(waits(event(set_up()))), cluster=cluster)
    assert judge_consumers(evidence).problems == []


@pytest.mark.parametrize(
    ("age", "drivers", "expected"), [(9, [DISK], NOTE), (9, [], MOUNT), (300, [DISK], MOUNT)]
)
def test_a_driver_may_register_just_after_a_pods_first_tries(age, drivers, expected):
    cluster = ClusterObjects(now=NOW, csinodes={"b": CsiNodeSummary(dict.fromkeys(drivers, "b"))})
    evidence = evidence_of(waits(event(set_up(error=UNREGISTERED)), age=age))
    assert briefly(join(judge_consumers(replace(evidence, cluster=cluster)).problems)) == [expected]


def test_what_was_not_read_is_said():
    blind = evidence_of(waits(has_unread_events=True))
    assert "ns/app" in judge_consumers(blind).not_judged[0]
    assert not is_serving_known(blind, DISK)
    assert is_serving_known(blind, WIDGET)
    assert not is_serving_known(replace(blind, consumers=Consumers()), WIDGET)
    assert briefly(judge(left_out=7)) == ["warning unknown Pods"]


@pytest.mark.parametrize(
    ("content", "age", "expected"),
    [
        ("volume", 60, []),
        ("volume", -60, [MOUNT]),
        ("directory", 60, [MOUNT]),
        ("directory", 400, [f"warning unknown {DISK}"]),
    ],
)
def test_a_logged_error_is_over_once_the_volume_is_mounted(content, age, expected):
    pod = waits(event(set_up(), age=age), has_unread_events=True, uid="u1")
    volumes = SeenVolumes((SeenTarget("u1", "pv-1", DISK, content=content),))
    evidence = replace(evidence_of(pod), machine=Machine(node_name="b", volumes=volumes))
    assert briefly(join(judge_consumers(evidence).problems)) == expected


OPERATION = (
    'Operation for "{volumeName:kubernetes.io/csi/d^h podName: nodeName:}" failed. No retries '
    "permitted until 2026-07-01 14:00:01.5 +0200 CEST m=+9.1 (durationBeforeRetry 1s). Error: "
    'MountVolume.SetUp failed for volume "pv-1" (UniqueName: "kubernetes.io/csi/d^h") pod "app" '
    f'(UID: "u1") : {BROKEN}'
)
HEADER = f"E{NOW.astimezone():%m%d %H:%M:%S}.000001  7 file.go:1] "
NOT_PREPARED = r'"Failed to prepare dynamic resources" err="failed: \"gpu-0\" is gone" pod="ns/app"'
IN_JSON = (
    f'{{"ts":{NOW.timestamp() * 1000},"msg":"Failed to prepare dynamic resources",'
    '"err":"it is gone","pod":{"name":"app","namespace":"ns"}}'
)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (HEADER + OPERATION, set_up()),
        (HEADER + NOT_PREPARED, '"gpu-0" is gone'),
        (IN_JSON, "it is gone"),
        (HEADER + OPERATION.replace("u1", "u0"), None),
        (HEADER + NOT_PREPARED.replace("ns/", "other/"), None),
        ('{"msg": "app failed", "ts": "x", "pod": 3}', None),
    ],
)
def test_the_kubelets_log_stands_in_for_events(line, words):
    pod = waits(age=5, claim_drivers=(GPU,), has_unread_events=True, uid="u1")
    events = logged_events([line, line], pod, NOW)
    findings = judge(replace(pod, events=events))
    assert [each.severity for each in findings] == (["error"] if words else [])
    assert all(words in each.message and "kubelet's log" in each.message for each in findings)
