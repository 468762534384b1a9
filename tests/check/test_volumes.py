"""The stage `serve` for a CSI driver. tests/e2e/node/ compares it with a real node."""

import json

import pytest

from tests.checking import NOT_FOR_SPEED, check, noticed, raises, raising, statuses
from tests.manifests import edited
from tests.support import cli, cli_json
from tests.volumes import (
    DRIVER,
    EXEC,
    INLINE_ONLY,
    NAME,
    PODS_MOUNT,
    STAGING_MOUNT,
    WITH_CLASS,
    WITH_PV,
    by_claim,
    claim,
    csi_driver,
    inline,
    persistent_volume,
    pod_with,
    secret,
    storage_class,
)

pytestmark = pytest.mark.slow

STEPS = ["volume-publish", "volume-repeat", "volume-restart", "volume-unpublish", "volume-reboot"]
ONLY = f"--only=lint,csi-spec,csi-node,{','.join(STEPS)}"
BOTH_MODES = {"volumeLifecycleModes": ["Persistent", "Ephemeral"]}
INPUTS = {"pv": WITH_PV, "class": WITH_CLASS, "inline": INLINE_ONLY}


def manifest(objects, arguments="", changes=()):
    flags = "".join(f", '{each}'" for each in arguments.split())
    text = edited(DRIVER, "/csi/csi.sock]", f"/csi/csi.sock{flags}]", *changes)
    return "\n---\n".join([text, *map(json.dumps, objects)])


def run(objects, arguments="", *options, changes=(), only=(ONLY,), **more):
    words = ["-f", "-", f"--exec=driver={EXEC['driver']}", "--settle=0.4", NOT_FOR_SPEED]
    text = manifest(objects, arguments, changes)
    return cli_json("check", *words, *only, *options, input=text, **more)


def serve(report):
    return report["stages"][-1]["status"]


def calls_in(log_dir, method, session="volume-publish"):
    logs = sorted(log_dir.glob(f"*/*/{session}/pod-*/driver.log"))
    lines = [line for log in logs for line in log.read_text().splitlines() if line.startswith("{")]
    return [each for each in map(json.loads, lines) if each["call"] == method]


@pytest.mark.parametrize("arguments", ["", "--no-stage"])
@pytest.mark.parametrize("sort", INPUTS)
def test_a_healthy_driver_serves_each_sort_of_volume(sort, arguments):
    code, report = run(INPUTS[sort], arguments, "--mount")
    assert (code, report["findings"], serve(report)) == (0, [], "passed")
    assert {statuses(report)[each] for each in STEPS} == {"passed"}
    methods = {each["method"] for each in report["calls"]}
    assert {"NodePublishVolume", "NodeUnpublishVolume"} <= methods
    assert ("NodeUnstageVolume" in methods) == (sort != "inline" and not arguments)
    assert ("DeleteVolume" in methods) == (sort == "class")
    assert any("fsGroup and SELinux" in each["reason"] for each in report["not_judged"])


def test_a_manifest_goes_as_far_as_a_pod_without_root():
    """The command in docs/volumes.md does the same as the user who runs the tests."""
    prefix = "unshare", "--user", "--map-user=1000", "--map-group=1000"
    words = ["check", "-f", "-", f"--exec=driver={EXEC['driver']}", NOT_FOR_SPEED]
    done = cli(*words, input=manifest(WITH_PV), prefix=prefix)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "It would serve a pod.")


def test_until_recover_makes_no_volume_call():
    code, report = run(WITH_PV, "--fault=no-target", "--until=recover", only=())
    assert (code, serve(report)) == (0, "skipped")
    assert not [each for each in report["calls"] if "Volume" in each["method"]]


# The input, the fake's arguments, the rule, the check that finds it, and words of its message.
ERRORS = [
    ("pv", "--fault=failing-capabilities", "node-capabilities-failed", "publish", "on purpose"),
    ("pv", "--fault=unserved-publish", "volume-call-unimplemented", "publish", "NodePublish"),
    ("pv", "--fault=crash-on-publish", "volume-call-crashed", "publish", "panic: crashing"),
    ("pv", "--fault=needs-pod-info", "pod-info-missing", "publish", "pod is unknown"),
    ("inline", "--fault=needs-pod-info --fault=needs-read-only", "pod-info-missing", "publish", ""),
    ("pv", "--fault=needs-target", "target-not-made", "publish", "No such file"),
    ("inline", "--fault=no-target", "volume-not-mounted", "publish", "has no target"),
    ("pv", "--fault=empty-target", "volume-not-mounted", "publish", "an empty directory"),
    ("pv", "--fault=strict-stage", "volume-not-repeatable", "repeat", "NodeStageVolume"),
    ("inline", "--fault=strict-publish", "volume-not-repeatable", "repeat", "ALREADY_EXISTS"),
    ("pv", "--fault=forgetful-stage", "volume-not-repeatable", "restart", "for a second pod"),
    ("pv", "--fault=data-in-container", "volume-data-lost", "restart", "own files"),
    ("inline", "--fault=data-in-container", "volume-data-lost", "restart", "own files"),
    ("pv", "--fault=wipe-on-unpublish", "volume-data-lost", "unpublish", "another pod had ended"),
    ("pv", "--fault=trust-state", "volume-data-lost", "reboot", "after a reboot"),
    ("inline", "--fault=trust-state", "volume-not-mounted", "reboot", "after a reboot"),
]


@pytest.mark.parametrize(("sort", "arguments", "rule", "step", "words"), raising(ERRORS, 2))
def test_an_error_fails_the_stage(sort, arguments, rule, step, words):
    code, report = run(INPUTS[sort], arguments, only=(f"--only={','.join(STEPS)}",))
    assert (code, noticed(report), serve(report)) == (1, {rule}, "failed")
    assert report["findings"][0]["checks"] == [f"volume-{step}"]
    assert words in report["findings"][0]["message"]


REMARKS = [
    ("pv", "--fault=stack-mounts", "mounts-pile-up", "warning", "2 mounts on the node became 4"),
    ("pv", "--fault=failing-unpublish", "volume-cleanup-failed", "warning", "stay Terminating"),
    ("pv", "--fault=failing-unstage", "volume-cleanup-failed", "warning", "not be detached"),
    ("inline", "--fault=leave-mount", "volume-cleanup-failed", "warning", "is still mounted"),
    ("pv", "--fault=strict-unpublish", "volume-cleanup-failed", "warning", "deleted meanwhile"),
    ("class", "--fault=DeleteVolume=INTERNAL", "volume-cleanup-failed", "warning", "Released"),
    ("pv", "--fault=leave-target", "target-left-behind", "info", "has not removed"),
    ("pv", "--fault=flaky-publish", "volume-call-retried", "info", "UNAVAILABLE"),
    ("pv", "--fault=unpublish-once", "unpublish-not-repeatable", "info", "NOT_FOUND"),
    ("pv", "--fault=single-writer", "volume-not-shared", "info", "FAILED_PRECONDITION"),
]


@pytest.mark.parametrize(("sort", "arguments", "rule", "severity", "words"), raising(REMARKS, 2))
def test_a_pod_is_served_in_spite_of_a_lesser_fault(sort, arguments, rule, severity, words):
    code, report = run(INPUTS[sort], arguments, "--mount")
    [found] = report["findings"]
    assert (code, serve(report)) == (0, "passed")
    assert (found["rule"], found["severity"]) == (rule, severity)
    assert words in found["message"]


def test_a_pod_that_stays_terminating_is_reported_although_the_next_is_then_refused():
    _, report = run(WITH_PV, "--fault=single-writer --fault=failing-unpublish")
    assert noticed(report) == {"volume-cleanup-failed"}


def test_a_volume_for_many_writers_must_take_a_second_pod():
    objects = [csi_driver(), persistent_volume(accessModes=["ReadWriteMany"])]
    code, report = run(objects, "--fault=single-writer")
    assert (code, noticed(report)) == (1, {"volume-not-repeatable"})


def propagation(mount, new):
    return mount, mount.replace("mountPropagation: Bidirectional", new)


UNPRIVILEGED = (
    *("{privileged: true}", "{}"),
    *propagation(PODS_MOUNT, "readOnly: false"),
    *propagation(STAGING_MOUNT, "readOnly: false"),
)
MISTAKES = [
    (propagation(PODS_MOUNT, "readOnly: false"), "volume-not-mounted", "only in the container"),
    (
        propagation(PODS_MOUNT, "mountPropagation: HostToContainer"),
        "volume-not-mounted",
        "only in the container driver",
    ),
    (propagation(PODS_MOUNT, "readOnly: true"), "volume-call-denied", "kubelet/pods read-only"),
    ((f"            - {PODS_MOUNT}\n", ""), "volume-call-denied", "does not have the node's"),
    (UNPRIVILEGED, "volume-call-denied", "may not mount"),
    (propagation(STAGING_MOUNT, "readOnly: false"), "volume-not-repeatable", "nothing is staged"),
]


@pytest.mark.parametrize(("changes", "rule", "words"), raising(MISTAKES, 1))
def test_a_mistake_in_the_manifest_keeps_the_volume_from_the_pod(changes, rule, words):
    code, report = run(WITH_PV, changes=changes)
    assert (code, noticed(report, "error")) == (1, {rule})
    assert words in report["findings"][0]["message"]


def test_data_in_an_empty_dir_is_lost_with_the_drivers_pod():
    changes = (
        "- {name: socket, mountPath: /csi}\n            - {name: pods",
        "- {name: socket, mountPath: /csi}\n            - {name: data, mountPath: /csi/volumes}"
        "\n            - {name: pods",
        "      volumes:\n",
        "      volumes:\n        - {name: data, emptyDir: {}}\n",
    )
    code, report = run(INLINE_ONLY, changes=changes)
    assert (code, noticed(report)) == (1, {"volume-data-lost"})


@pytest.mark.parametrize(("options", "code"), [((), 0), (("--mount",), 2)])
@pytest.mark.parametrize(
    ("objects", "arguments", "words"),
    [
        (WITH_PV, "--fault=needs-backend", "lookup storage.example.com: no such host"),
        (WITH_PV, "--fault=needs-mount-program", "mount.fake"),  # no image was given
        (WITH_CLASS, "--fault=no-controller", "does not offer CreateVolume"),
        ([csi_driver()], "", f"the input has no volume of {NAME}"),
        ([*INLINE_ONLY, persistent_volume(csi={"driver": f"{NAME}m"})], "", "names the driver"),
        ([csi_driver(), persistent_volume(volumeMode="Block")], "", "a block volume"),
        (
            [*INLINE_ONLY, pod_with(data=inline(nodePublishSecretRef={"name": "login"}))],
            "",
            "the Secret default/login",
        ),
    ],
)
def test_a_lack_of_ours_leaves_the_stage_not_judged(objects, arguments, words, options, code):
    got, report = run(objects, arguments, *options, only=())
    assert (got, noticed(report), serve(report)) == (code, set(), "not-judged")
    assert words in report["stages"][-1]["reason"]


def test_a_call_that_hangs_is_not_judged_before_a_kubelet_would_give_up():
    code, report = run(WITH_PV, "--fault=NodePublishVolume=hang", only=())
    assert (code, noticed(report), serve(report)) == (0, set(), "not-judged")
    assert "did not answer within 10 s" in report["stages"][-1]["reason"]


def test_a_volume_that_we_made_up_may_have_to_be_read_only():
    code, report = run(INLINE_ONLY, "--fault=needs-read-only", "--mount")
    assert (code, report["findings"], serve(report)) == (0, [], "passed")


def test_an_inline_volume_does_not_hide_the_fault_of_one_that_persists():
    objects = [csi_driver(**BOTH_MODES), persistent_volume(), persistent_volume("spare")]
    code, report = run(objects, "--fault=forgetful-stage")
    assert (code, noticed(report)) == (1, {"volume-not-repeatable"})
    assert "PersistentVolume/spare" in [each["subject"] for each in report["not_judged"]]


@pytest.mark.parametrize(
    ("objects", "severities"), [([csi_driver()], ["warning"]), (WITH_PV, ["error"])]
)
def test_failing_capabilities_are_an_error_only_with_a_volume(objects, severities):
    _, report = run(objects, "--fault=failing-capabilities", only=())
    found = [each for each in report["findings"] if "NodeGetCapabilities" in each["message"]]
    assert [each["severity"] for each in found] == severities


@pytest.mark.parametrize(
    ("arguments", "rules"),
    [pytest.param("", {"staging-mount"}, marks=raises("staging-mount")), ("--no-stage", set())],
)
def test_only_a_driver_that_stages_needs_the_staging_directory(arguments, rules):
    changes = f"            - {STAGING_MOUNT}\n", ""
    code, report = run([csi_driver()], arguments, changes=changes, only=("--only=csi-node",))
    assert (code, noticed(report)) == (0, rules)


ATTACHER = pod_with("controller")
ATTACHER["spec"]["containers"][0]["image"] = "example.com/csi-attacher:v4"


@pytest.mark.parametrize(
    ("objects", "arguments", "severities"),
    [
        pytest.param(
            [csi_driver(attachRequired=True)],
            "--fault=no-controller",
            ["warning"],
            marks=raises("attacher-missing"),
        ),
        ([persistent_volume()], "--fault=no-controller", ["warning"]),
        ([], "--fault=no-controller", ["info"]),
        ([csi_driver(attachRequired=True)], "", []),
        ([csi_driver(attachRequired=True), ATTACHER], "--fault=no-controller", []),
        (
            [csi_driver(attachRequired=True, volumeLifecycleModes=["Ephemeral"])],
            "--fault=no-controller",
            [],
        ),
    ],
)
def test_attaching_that_nothing_can_do(objects, arguments, severities):
    code, report = run(objects, arguments, only=("--only=csi-node",))
    assert (code, [each["severity"] for each in report["findings"]]) == (0, severities)


def test_two_checks_share_the_replies_about_capabilities(tmp_path):
    options = "--kubelet-version=1.34", f"--log-dir={tmp_path}"
    objects = [csi_driver(attachRequired=True)]
    code, report = run(objects, "", *options, only=("--only=csi-spec,csi-node",))
    assert (code, statuses(report)) == (0, {"csi-spec": "passed", "csi-node": "passed"})
    for method in ("GetPluginCapabilities", "NodeGetCapabilities"):
        assert len(calls_in(tmp_path, method, "first")) == 1


def test_a_class_is_provisioned_and_attached_with_its_secrets_which_no_report_shows(tmp_path):
    parameters = {"tier": "gold", "csi.storage.k8s.io/fstype": "xfs"}
    for use in ("provisioner", "controller-publish", "node-stage"):
        parameters[f"csi.storage.k8s.io/{use}-secret-name"] = "${pvc.name}-login"
        parameters[f"csi.storage.k8s.io/{use}-secret-namespace"] = "${pvc.namespace}"
    objects = [
        csi_driver(attachRequired=True, tokenRequests=[{"audience": "vault"}]),
        storage_class(parameters=parameters, mountOptions=["noatime"]),
        claim(storageClassName="fast"),
        pod_with(data=by_claim()),
        secret("data-login", password="open-sesame"),
    ]
    arguments = (
        '--settings={"print_secrets":true} --topology=example.com/zone=a --fault=leave-mount'
    )
    code, report = run(objects, arguments, "--mount", f"--log-dir={tmp_path}")
    assert (code, serve(report)) == (0, "passed")
    assert "open-sesame" not in json.dumps(report)
    assert "eyJ" not in json.dumps(report)
    [create], [attach] = (
        calls_in(tmp_path, m) for m in ("CreateVolume", "ControllerPublishVolume")
    )
    stage = calls_in(tmp_path, "NodeStageVolume")[0]
    assert create["parameters"] == stage["volume_context"] == {"tier": "gold"}
    assert create["capacity_range"] == {"required_bytes": str(2 * 2**30)}
    assert create["accessibility_requirements"]["preferred"] == [
        {"segments": {"example.com/zone": "a"}}
    ]
    assert [list(each["secrets"]) for each in (create, attach, stage)] == [["password"]] * 3
    assert stage["volume_capability"]["mount"] == {"fs_type": "xfs", "mount_flags": ["noatime"]}
    assert stage["publish_context"] == {"node": "node-1"}


@pytest.mark.parametrize(
    ("arguments", "rules"),
    [("", set()), ("--fault=no-controller", set()), ("--fault=no-target", {"volume-not-mounted"})],
)
def test_a_command_is_isolated_for_mount(arguments, rules):
    code, report = check(f"csi {arguments}", "--mount", "--only=registration")
    assert (code, noticed(report)) == (len(rules), rules)
    assert serve(report) == ("failed" if rules else "passed")


def test_a_running_plugin_is_given_no_volume(tmp_path):
    done = cli("check", "--mount", f"--csi-endpoint={tmp_path}/csi.sock")
    assert (done.returncode, "--mount needs -f or a command" in done.stderr) == (2, True)
