"""Why a plugin's pod fails. Each case is judged as a cluster's and as one node's."""

import pytest

from pluginwatcher.doctor.evidence.machine import Machine
from pluginwatcher.doctor.rules.node.object_rules import node_findings
from tests.doctor.planted import LISTS, Planted, ago, looping, waiting
from tests.manifests import CSI, DEVICE, DRA, edited

DISK = "disk.example.com"
REFUSED = (
    "Registration process failed with error: RegisterPlugin error -- plugin registration failed "
    "with err: {}, restarting registration container."
).format
COLLISION = REFUSED('detected topology value collision: driver reported "zone":"b"')
UNAVAILABLE = REFUSED("rpc error: code = Unavailable desc = error reading from server: EOF")
FORBIDDEN = (
    'nodes "b" is forbidden: User "system:serviceaccount:plugins:default" cannot get resource '
    '"nodes" in API group "" at the cluster scope'
)
GAVE_UP = 'Still connecting\n"Error connecting to CSI driver" err="context deadline exceeded"'
PANIC = "starting\npanic: no such zone\n\ngoroutine 1 [running]:\nmain.main()\n\t/src/main.go:9"
PROBE = "Liveness probe failed: HTTP probe failed with statuscode: 500"
KILLED = looping(status=0, lasted=30)


def as_user(container):
    name = f"- name: {container}\n"
    return edited(CSI, name, f"{name}          securityContext: {{runAsUser: 1000}}\n")


CASES = {
    "a missing image, and a registrar that gives up": (
        {"driver": waiting("ImagePullBackOff"), "registrar": looping(lasted=30)},
        ["pod-not-running", 'image "example.com/disk:1.0"', "imagePullSecret"],
    ),
    "a driver that crashes, and sidecars that give up more often": (
        {
            "driver": looping(status=2, restarts=3),
            "registrar": looping(restarts=9),
            "liveness": looping(restarts=9),
            "logs": {"driver": PANIC, "registrar": GAVE_UP, "liveness": GAVE_UP},
        },
        ["container driver keeps", "panic: no such zone", "Also exiting: registrar, liveness"],
    ),
    "the same with no logs": (
        {"driver": looping(restarts=3), "registrar": looping(restarts=9)},
        ["container driver keeps"],
    ),
    "a driver that has crashed only once so far": (
        {
            "driver": looping(restarts=1) | {"state": {"running": {"startedAt": ago(2)}}},
            "registrar": looping(),
            "logs": {"driver": PANIC, "registrar": GAVE_UP},
        },
        ["container driver keeps"],
    ),
    "a driver that crashes in NodeGetInfo": (
        {
            "driver": looping(),
            "registrar": looping(),
            "logs": {"driver": PANIC, "registrar": UNAVAILABLE},
        },
        ["container driver keeps", "no such zone"],
    ),
    "a refusal, and a driver that a probe then kills": (
        {"driver": KILLED, "registrar": looping(), "logs": {"registrar": COLLISION}, "probe": 10},
        ["container registrar keeps", "(topology-collision)"],
    ),
    "a probe that kills": (
        {"driver": KILLED, "probe": 10},
        ["livenessProbe kills it", "statuscode: 500", "Point the probe"],
    ),
    "a probe that kills, with no right to events": (
        {"driver": KILLED, "read": LISTS - {"Events"}},
        ["as long as its livenessProbe takes"],
    ),
    "a probe that kills, whose event is gone": ({"driver": KILLED}, ["its livenessProbe takes"]),
    "a crash, which fails a probe too": (
        {"driver": looping(), "probe": 10, "logs": {"driver": PANIC}},
        ["no such zone", "-probe"],
    ),
    "a fatal error of Go's, after as long as a probe takes": (
        {"driver": looping(2, 40), "logs": {"driver": PANIC.replace("panic", "fatal error")}},
        ["no such zone", "-probe"],
    ),
    "a probe that kills, after a bind mount was denied": (
        {"driver": KILLED, "probe": 10, "logs": {"driver": "mount -o bind: permission denied"}},
        ["livenessProbe kills it", "-runAsUser"],
    ),
    "a container that the runtime cannot start": (
        {"driver": looping(128, 0, reason="StartError", message="the hook has failed")},
        ["the hook has failed", "never run", "-kubectl logs"],
    ),
    "an init container that waits": (
        {
            "manifest": edited(
                CSI, " containers:", " initContainers: [{name: w}]\n      containers:"
            ),
            "status": {"phase": "Pending"},
            "logs": {"w": "waiting for the toolkit"},
            **dict.fromkeys(["driver", "registrar", "liveness"], waiting("PodInitializing")),
        },
        ["init container w has not finished", "waiting for the toolkit"],
    ),
    "a probe that failed long ago": (
        {"driver": looping(lasted=100), "probe": 3000},
        ["container driver keeps", "-probe"],
    ),
    "a registrar that may not dial": (
        {"manifest": as_user("registrar"), "registrar": looping(), "logs": {"registrar": GAVE_UP}},
        ["registrar runs as user 1000", "Set runAsUser: 0 for registrar"],
    ),
    "the same, by its image's user": (
        {
            "registrar": looping() | {"user": {"linux": {"uid": 65532}}},
            "logs": {"registrar": GAVE_UP},
        },
        ["registrar runs as user 65532"],
    ),
    "a livenessprobe that may not dial": (
        {"manifest": as_user("liveness"), "driver": KILLED, "probe": 10},
        ["livenessProbe kills it", "Set runAsUser: 0 for liveness"],
    ),
    "a driver that may not bind": (
        {
            "driver": looping(),
            "logs": {"driver": "listen unix /csi/csi.sock: bind: permission denied"},
        },
        ["(non-root-denied)", "Set runAsUser: 0"],
    ),
    "a driver that runs and does not listen": (
        {"registrar": looping(), "logs": {"registrar": GAVE_UP, "driver": "waiting for the cloud"}},
        ["gave up on the driver in the container driver", "waiting for the cloud", "-user 1000"],
    ),
    "a sidecar that dials another socket": (
        {
            "manifest": edited(CSI, "/plugin/csi.sock", "/plugin/other.sock"),
            "registrar": looping(),
            "logs": {"registrar": GAVE_UP},
        },
        ["(csi-socket-mismatch)"],
    ),
    "a denied right in a refusal": (
        {"registrar": looping(message=REFUSED(f"rpc error: code = Internal desc = {FORBIDDEN}"))},
        ["ServiceAccount plugins/default the right to get nodes", 'verbs: ["get"]', "-csi.v1"],
    ),
    "a denied right in a structured log": (
        {"driver": looping(), "logs": {"driver": "err=" + FORBIDDEN.replace('"', '\\"')}},
        ["ServiceAccount plugins/default the right to get nodes"],
    ),
    "a denied right that the driver outlived": (
        {"driver": looping(), "logs": {"driver": f"{FORBIDDEN}\n{PANIC}"}},
        ["no such zone", "-ServiceAccount"],
    ),
    "a release that cannot pass its probe": (
        {"manifest": edited(CSI, "v2.17.0", "v2.11.0"), "registrar": KILLED, "probe": 10},
        ["v2.11.0", "Use v2.11.1"],
    ),
    "the same with no event": (
        {"manifest": edited(CSI, "v2.17.0", "v2.11.0"), "registrar": looping(status=2)},
        ["v2.11.0", "Use v2.11.1"],
    ),
    "a flag that the sidecar lacks": (
        {
            "manifest": edited(
                CSI, "--http-endpoint=:9809", "--http-endpoint=:9809\n            - --x"
            ),
            "registrar": looping(status=2),
        },
        ["(sidecar-flags-invalid)"],
    ),
    "too little memory": (
        {"driver": looping(137, reason="OOMKilled"), "registrar": looping(), "probe": 10},
        ["container driver keeps", "resources.limits.memory", "-probe"],
    ),
}


@pytest.mark.parametrize("on_node", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_the_cause_is_named_once(case, on_node):
    """A word that starts with a minus must be absent."""
    given, words = dict(CASES[case][0]), CASES[case][1]
    manifest, probe = given.pop("manifest", CSI), given.pop("probe", None)
    planted = Planted(read=given.pop("read", LISTS))
    planted.node("b")
    planted.daemonset(manifest)
    pod = planted.pod(manifest, "b", **given)
    if probe:
        planted.warn(pod, "Unhealthy", PROBE, seconds_ago=probe)
    if on_node:
        [found] = node_findings(planted.evidence(machine=Machine("b")))
    else:
        [found] = planted.faults()
    assert found.severity == "error"
    assert found.subject == ("plugins/disk-node-b" if on_node else "DaemonSet/plugins/disk-node")
    for word in words:
        assert (word.removeprefix("-") in str(found)) != word.startswith("-"), found


@pytest.mark.parametrize(
    ("run", "state", "is_looping"),
    [
        ({"reason": "Unknown", "startedAt": ago(620)}, {"running": {"startedAt": ago(200)}}, False),
        ({"reason": "Error", "startedAt": ago(620)}, {"running": {"startedAt": ago(200)}}, True),
        ({"reason": "StartError", "startedAt": "1970-01-01T00:00:00Z"}, None, True),
    ],
)
def test_reboots_are_no_crash_loop_but_failed_starts_are(run, state, is_looping):
    ended = {"terminated": {"exitCode": 128, "finishedAt": ago(201)} | run}
    planted = Planted()
    planted.node("b", DISK)
    planted.pod(CSI, "b", driver={"restartCount": 2, "state": state or ended, "lastState": ended})
    assert [each.rule for each in planted.faults()] == ["crash-looping"] * is_looping


def test_a_pod_that_waits_for_its_own_volume_is_at_fault_after_a_few_tries():
    planted = Planted()
    planted.node("b")
    pending = {"phase": "Pending", "startTime": ago(20)}
    states = dict.fromkeys(["driver", "registrar", "liveness"], waiting("ContainerCreating"))
    pod = planted.pod(CSI, "b", status=pending, **states)
    planted.warn(pod, "FailedMount", "/x is not a directory", count=1)
    assert planted.faults() == []
    planted.warn(pod, "FailedMount", "/x is not a directory", count=4)
    [found] = planted.faults()
    assert found.rule == "pod-not-running" and "/x is not a directory" in found.message


@pytest.mark.parametrize(
    ("manifest", "container", "log", "fix"),
    [
        (DEVICE, "main", "listen unix /d/a.sock: bind: permission denied", "runAsUser: 0"),
        (DEVICE, "main", "no device found; waiting", None),
        (DEVICE, "main", "open /sys/class/x: permission denied", None),
        (DEVICE, "main", FORBIDDEN, None),
        (DRA, "main", FORBIDDEN.replace("nodes", "resourceslices"), "get resourceslices"),
        (DRA, "main", FORBIDDEN.replace("nodes", "events"), None),
        (DRA, "main", f"{FORBIDDEN}\nCaches populated\nidle", None),
    ],
)
def test_a_log_tells_a_broken_plugin_from_one_with_no_hardware(manifest, container, log, fix):
    planted = Planted(slices={"gpu.example.com": {"a": 1}})
    kind = "node.kubernetes.io/instance-type"
    planted.node("a", labels={kind: "gpu"}, resources={"example.com/widget": (1, 1)})
    planted.node("b", labels={kind: "cpu"})
    planted.pod(manifest, "a")
    planted.pod(manifest, "b", logs={container: log})
    assert [(each.severity, fix in each.fix) for each in planted.faults()] == [
        ("error", True)
    ] * bool(fix)


@pytest.mark.parametrize(("version", "is_named"), [("v1.35.6-eks-1", True), ("v1.36.0", False)])
def test_a_kubelet_that_does_not_retry_is_named(version, is_named):
    planted = Planted()
    planted.node("b", kubelet_version=version)
    planted.pod(CSI, "b", logs={"registrar": UNAVAILABLE})
    [found] = planted.faults()
    assert ("Kubelet v1.35.6 is known" in found.message and "v1.36.0" in found.message) == is_named


def test_a_sample_of_logs_speaks_for_the_rest():
    planted = Planted()
    for number in range(30):
        planted.node(f"n{number:02}")
        logs = {"registrar": COLLISION} if number % 2 else {}
        planted.pod(CSI, f"n{number:02}", registrar=looping(), logs=logs)
    [found] = planted.faults()
    assert len(found.nodes) == 30 and "collision" in found.message and "15 of 30" in found.message


NEW = edited(
    CSI,
    *("disk:1.0", "disk:2.0", "- --drivername", "- --zone=x\n            - --drivername"),
    *("env: [", "env: [{name: MODE, value: fast}, {name: PASSWORD, value: hunter2}, "),
)


def rollout(old_fails=False, new_that_work=0, generation=2):
    planted = Planted()
    planted.node("a", DISK)
    planted.node("b")
    planted.pod(CSI, "a", **({"driver": looping()} if old_fails else {}))
    planted.pod(NEW, "b", generation=generation, driver=looping())
    for number in range(new_that_work):
        planted.node(f"c{number}", DISK)
        planted.pod(NEW, f"c{number}", generation=2)
    [found] = planted.faults()
    return found


@pytest.mark.parametrize("generation", [1, 2])
def test_a_rollout_whose_new_pods_fail_shows_what_changed(generation):
    found = rollout(generation=generation)
    assert (
        'containers[driver].image went from "example.com/disk:1.0" to "example.com/disk:2.0"'
        in found.message
    )
    for word in ('args gained "--zone=x"', '"value": "fast"', "env[PASSWORD] was added"):
        assert word in found.message
    assert "hunter2" not in found.message and "rollout undo" in found.fix


@pytest.mark.parametrize("state", [{"old_fails": True}, {"new_that_work": 2}, {"generation": 0}])
def test_a_template_is_not_blamed_where_it_does_not_tell_the_pods_apart(state):
    assert "rollout" not in str(rollout(**state))
