"""Each rule of `check` has a fault that trips it, and healthy fakes trip none."""

import importlib
import re
from pathlib import Path

import pytest

from fakeplugin import FAULTS
from pluginwatcher.check.suite import SUITE
from pluginwatcher.model.rules import RULES
from tests.check.test_dra import FAULTY as DRA_FAULTS
from tests.checking import (
    DRIVER_ONLY,
    LEGACY,
    NO_LONG_CALLS,
    NOT_FOR_SPEED,
    RAISED_BY_TESTS,
    check,
    every_round,
    noticed,
    statuses,
)
from tests.support import CHECKOUT, rules_in

pytestmark = pytest.mark.slow

FIRST = "socket,get-info,registration,devices,csi-spec,dra-service,deadlines"

LIFECYCLES = "kubelet-restart sigterm restart sigkill plugin-first socket-deleted refusal upgrade"

# The fake's arguments, the checks to run, and exactly the rules that it must trip.
ERRORS = [
    ("csi --fault=no-socket", FIRST, "nothing-appeared"),
    ("csi --fault=crash", FIRST, "command-exited"),
    ("csi --fault=failing-notify", FIRST, "notify-failed"),
    ("device --fault=failing-notify", FIRST, "notify-failed"),
    ("csi --fault=hidden-socket", FIRST, "socket-ignored"),
    ("dra --file=../elsewhere/a.sock", FIRST, "socket-ignored"),
    ("dra --fault=long-path", FIRST, "socket-path-too-long"),
    ("dra --fault=url-path", FIRST, "socket-path-misread"),
    ("csi --fault=never-listens", FIRST, "stale-socket"),
    ("csi --fault=never-answers", FIRST, "socket-unresponsive"),
    ("csi --fault=not-grpc", FIRST, "not-grpc"),
    ("csi --fault=strict-authority", FIRST, "authority-rejected"),
    ("csi --fault=wrong-service", FIRST, "not-a-registration-socket api-unsupported"),
    ("csi --fault=csi-v0", FIRST, "nodegetinfo-failed api-unsupported"),
    ("device --fault=alpha-register", FIRST, "api-unsupported"),
    ("csi --fault=slow-getinfo", FIRST, "getinfo-timeout"),
    ("csi --fault=failing-getinfo", FIRST, "getinfo-failed"),
    ("csi --fault=garbled-getinfo", FIRST, "reply-garbled"),
    ("csi --fault=invalid-utf8", FIRST, "reply-garbled"),
    ("csi --fault=oversized-reply", FIRST, "reply-too-large"),
    ("csi --fault=bad-type", FIRST, "unknown-plugin-type"),
    ("csi --fault=missing-endpoint", FIRST, "endpoint-missing"),
    ("csi --fault=missing-endpoint --fault=exit-when-refused", FIRST, "endpoint-missing"),
    ("csi --fault=unix-endpoint", FIRST, "endpoint-not-a-path"),
    ("csi --fault=dead-endpoint", FIRST, "endpoint-dead"),
    ("csi --fault=bad-version", FIRST, "csi-version-unsupported"),
    ("csi --fault=twin", FIRST, "csi-name-taken"),
    ("csi --fault=bad-name", FIRST, "csi-name-invalid"),
    ("csi --fault=failing-nodegetinfo", FIRST, "nodegetinfo-failed"),
    ("csi --fault=NodeGetInfo=hang", FIRST, "nodegetinfo-failed"),
    ("csi --fault=flaky-nodegetinfo", FIRST, "nodegetinfo-failed never-retried"),
    ("csi --fault=empty-node-id", FIRST, "node-id-empty"),
    ("csi --fault=long-node-id --fault=exit-when-refused", FIRST, "node-id-too-long"),
    ("csi --fault=bad-topology-key", FIRST, "topology-key-invalid"),
    ("csi --fault=bad-topology-value", FIRST, "topology-value-invalid"),
    ("csi --fault=colliding-topology", FIRST, "topology-collision"),
    (f"{DRIVER_ONLY} --fault=failing-getplugininfo", FIRST, "getplugininfo-failed"),
    (f"{DRIVER_ONLY} --fault=long-node-id", FIRST, "node-id-too-long"),
    ("device --fault=bad-version", FIRST, "device-version-unsupported"),
    (f"{LEGACY} --fault=bad-name", FIRST, "resource-name-invalid"),
    ("device --fault=link-first", FIRST, "link-before-socket"),
    ("device --fault=failing-options", FIRST, "device-options-failed"),
    ("device --fault=failing-stream", FIRST, "device-stream-failed"),
    (f"{LEGACY} --fault=ending-stream", FIRST, "device-stream-failed"),
    ("device --fault=silent-stream", FIRST, "device-stream-failed"),
    ("dra --fault=bad-version", FIRST, "dra-service-unsupported"),
    ("dra --fault=twin", FIRST, "dra-endpoint-taken"),
    ("dra --fault=unserved-dra", FIRST, "dra-service-missing"),
    ("device --fault=register-once", "kubelet-restart", "lost-after-kubelet-restart"),
    ("device --fault=no-wait-for-kubelet", "plugin-first", "needs-kubelet-first"),
    ("csi --fault=no-unlink", "sigkill", "lost-after-restart"),
    ("csi --fault=unstable-topology", "restart", "lost-after-restart"),
]
WARNINGS = [
    ("csi --fault=service-in-registry", FIRST, "not-a-registration-socket"),
    ("dra --fault=longish-path", FIRST, "path-too-long-elsewhere"),
    ("csi --fault=flaky-getinfo", FIRST, "registered-late"),
    (f"{DRIVER_ONLY} --fault=flaky-nodegetinfo", FIRST, "registered-late"),
    ("dra --fault=sluggish-getinfo", FIRST, "slow-call"),
    ("csi --fault=failing-getplugininfo", FIRST, "getplugininfo-failed"),
    ("csi --fault=other-name", FIRST, "csi-name-mismatch"),
    ("csi --fault=no-vendor-version", FIRST, "csi-identity-incomplete"),
    ("csi --fault=failing-probe", FIRST, "csi-identity-incomplete"),
    ("csi --fault=longish-node-id", FIRST, "csi-field-too-long"),
    ("csi --fault=negative-limit", FIRST, "volume-limit-invalid"),
    ("csi --fault=mixed-topology", FIRST, "topology-nonconforming"),
    ("csi --fault=undeclared-topology", FIRST, "topology-capability-missing"),
    ("csi --fault=restricted-label", FIRST, "label-restricted"),
    ("device --fault=duplicate-devices", FIRST, "device-id-duplicate"),
    ("device --fault=unknown-health", FIRST, "device-health-unknown"),
    (f"{LEGACY} --fault=unhealthy-devices", FIRST, "no-healthy-device"),
    ("device --fault=escaping-endpoint", f"{FIRST},kubelet-restart", "endpoint-outside-directory"),
    ("device --fault=flooding-stream", FIRST, "plugin-floods"),
    (f"{LEGACY} --fault=ignore-stream-end", "upgrade", "upgrade-loses-devices"),
    ("device --file={pod_uid} --fault=ignore-stream-end", "upgrade", "upgrade-loses-devices"),
    ("device --fault=other-options", FIRST, "options-disagree"),
    ("dra --fault=crash-on-restart", "kubelet-restart", "plugin-crashed"),
    ("dra --fault=ignore-sigterm", "sigterm", "sigterm-ignored"),
    ("dra --fault=leave-socket", "sigterm,restart", "socket-left-behind"),
    ("csi --fault=unstable-node-id", "restart", "node-info-unstable"),
    ("csi --fault=unstable-limit", "restart", "node-info-unstable"),
    ("csi --fault=no-recreate", "socket-deleted,refusal", "socket-not-recreated"),
    ("csi --fault=ignore-refusal", "refusal", "lost-after-refusal"),
    ("device --fault=ignore-refusal", "refusal", "lost-after-refusal"),
    ("csi --fault=hang-when-refused", "refusal,upgrade", "lost-after-refusal"),
    ("csi --fault=no-recreate --fault=unlink-successor", "upgrade", "upgrade-loses-socket"),
]
HARMLESS = [
    ("csi --fault=bind-before-listen", FIRST, ""),
    ("csi --fault=many-versions", FIRST, ""),
    ("csi --fault=abstract-endpoint", FIRST, ""),
    ("device --file={pod_uid}", "upgrade", ""),
    (f"{LEGACY} --file={{pod_uid}}", "upgrade", ""),
    ("csi --fault=exit-when-refused", "refusal", ""),
    ("dra --fault=ignore-refusal", "refusal", ""),
    (f"{LEGACY} --fault=ignore-refusal", "refusal", ""),
    (f"{LEGACY} --fault=empty-first-list", FIRST, ""),
]


@every_round
@pytest.mark.parametrize(("arguments", "only", "rules"), ERRORS, ids=[row[0] for row in ERRORS])
def test_an_error(arguments, only, rules, round_):
    code, report = check(arguments, f"--only={only}", NO_LONG_CALLS)
    assert (code, rules_in(report, "error")) == (1, set(rules.split())), report["findings"]
    assert all(f["subject"] and f["message"] and f["fix"] for f in report["findings"])


@every_round
@pytest.mark.parametrize(
    ("arguments", "only", "rules"), WARNINGS + HARMLESS, ids=[row[0] for row in WARNINGS + HARMLESS]
)
def test_a_plugin_that_works(arguments, only, rules, round_):
    code, report = check(arguments, f"--only={only}", NO_LONG_CALLS)
    assert (code, rules_in(report) if rules == "slow-call" else noticed(report)) == (
        0,
        set(rules.split()),
    ), report["findings"]
    skipped = [id_ for id_, status in statuses(report).items() if status == "skipped"]
    assert skipped == ["get-info"] * report["played_registrar"]


def test_a_plugin_may_sit_out_a_refusal_from_1_36():
    code, report = check("csi --fault=ignore-refusal", "--only=refusal", "--kubelet-version=1.36")
    assert (code, report["findings"]) == (0, [])


@pytest.mark.parametrize("kind", ["csi", "device"])
def test_a_failing_notify_is_only_a_warning_on_1_34(kind):
    only = f"--only={FIRST},kubelet-restart,sigkill"
    code, report = check(f"{kind} --fault=failing-notify", only, "--kubelet-version=1.34")
    assert (code, noticed(report)) == (0, {"notify-failed"})


@pytest.mark.parametrize(
    ("kind", "quoted"), [("csi", "not found in the list of registered CSI drivers"), ("dra", "")]
)
def test_a_lost_upgrade_quotes_the_kubelet_on_csi_only_for_a_csi_driver(kind, quoted):
    _, report = check(f"{kind} --fault=no-recreate --fault=unlink-successor", "--only=upgrade")
    found = [(each["rule"], each["kubelet_error"]) for each in report["findings"]]
    assert found == [("upgrade-loses-socket", quoted)]


def test_a_test_sees_each_rule_of_check_raised():
    """The tables here compare the rules exactly. Other tests are held to their `raises` marks."""
    for path in Path(__file__).parent.glob("test_*.py"):
        importlib.import_module(f"tests.check.{path.stem}")
    importlib.import_module("tests.e2e.test_rights")  # only a real server has admission policies
    raised = {rule for _, _, rules in ERRORS + WARNINGS for rule in rules.split()}
    raised |= {rule for _, _, rules, _ in DRA_FAULTS for rule in rules} | RAISED_BY_TESTS
    cited = {rule for each in SUITE.in_sandboxes for rule in each.rules}
    assert cited >= {rule.id for rule in RULES.values() if rule.group == "check"}
    assert cited == raised


def test_each_fault_of_the_fake_is_used():
    tests = "".join(path.read_text() for path in CHECKOUT.glob("tests/**/test_*.py"))
    assert [fault for fault in FAULTS if not re.search(rf'(=|"){fault}[ "]', tests)] == []


@every_round
@pytest.mark.parametrize(
    "arguments",
    ["csi --topology=a.io/zone=z", "csi --shared", "device", f"{LEGACY} --file={{pod_uid}}", "dra"],
)
def test_a_healthy_fake_passes_everything_strictly(arguments, round_):
    code, report = check(arguments, "--strict", NOT_FOR_SPEED)
    assert (code, report["findings"], report["kubelet_version"]) == (0, [], "1.37.0")
    assert set(statuses(report).values()) == {"passed"}
    [plugin] = report["plugins"]
    own = {"CSIPlugin": {"csi-spec"}, "DevicePlugin": {"devices"}, "DRAPlugin": {"dra-service"}}
    expected = {"socket", "registration", *LIFECYCLES.split(), *own[plugin["type"]]}
    assert set(statuses(report)) == expected | (
        {"get-info"} if plugin["route"] == "registry" else set()
    )
