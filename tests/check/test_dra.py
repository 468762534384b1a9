"""`check --allocate` on DRA drivers: each fault has its rule and severity, and no other."""

import sys

import pytest

from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.testing import check_plugin
from tests.checking import every_round, fake_command
from tests.manifests import serving_dra
from tests.support import FAKEPLUGIN

pytestmark = pytest.mark.slow

ONE_CLAIM = "dra-slices,dra-prepare,dra-cdi,dra-repeat,dra-unprepare,dra-health,dra-unknown"
FIRST = f"{ONE_CLAIM},dra-two-claims"
LATER = "dra-restart,dra-kubelet,dra-reboot,dra-upgrade,dra-republish"
LIFECYCLES = "kubelet-restart,sigterm,restart,sigkill,plugin-first,socket-deleted,refusal,upgrade"
WHOLE = "dra --kubeconfig={kubeconfig} --cdi-root={cdi} --node-name={node_name}"

# The fault, the checks to run, each rule's severity, and words of a finding.
FAULTY = [
    ("no-slices", f"{FIRST},{LATER}", {"dra-slices-missing": "error"}, "no ResourceSlice"),
    ("misnamed-slices", FIRST, {"dra-slices-missing": "error"}, "other.example.com"),
    ("invalid-slice", FIRST, {"dra-slice-refused": "error"}, "bad-key"),
    ("duplicate-in-pool", "dra-slices", {"dra-device-duplicate": "error"}, "dev-0"),
    ("incomplete-pool", FIRST, {"dra-pool-incomplete": "error"}, "1 slice"),
    ("publish-once", "dra-republish", {"dra-slices-not-restored": "warning"}, "not back"),
    ("failing-prepare", "dra-prepare", {"dra-prepare-failed": "error"}, "INTERNAL"),
    ("failing-claim", f"{FIRST},dra-reboot", {"dra-prepare-failed": "error"}, "on purpose"),
    ("omit-claim", FIRST, {"dra-prepare-failed": "error"}, "skipped"),
    ("extra-claim", FIRST, {"dra-prepare-failed": "error"}, "unknown claim UID"),
    ("NodePrepareResources=fail-once", FIRST, {"dra-prepare-failed": "warning"}, "repeated"),
    ("first-claim-only", FIRST, {"dra-prepare-failed": "error"}, "not one with 2"),
    ("one-claim-at-a-time", FIRST, {"dra-prepare-failed": "warning"}, "not one with 2"),
    ("one-spec-file", FIRST, {"cdi-unresolved": "error"}, "with two claims"),
    ("remove-all-specs", "dra-two-claims", {"cdi-unresolved": "error"}, "another claim"),
    ("unreadable-checkpoint", "dra-restart", {"lost-after-restart": "error"}, "cannot be read"),
    ("unreadable-checkpoint", "dra-reboot", {"lost-after-restart": "error"}, "cannot be read"),
    ("wrong-pool", FIRST, {"dra-reply-mismatch": "warning"}, "another-pool/dev-0"),
    ("no-cdi-ids", FIRST, {"dra-no-cdi-ids": "info"}, "no CDI ids"),
    ("malformed-id", FIRST, {"cdi-unresolved": "error"}, "vendor/class=name"),
    ("invalid-spec", FIRST, {"cdi-unresolved": "error"}, "needs 0.5.0"),
    ("missing-device-node", FIRST, {"cdi-device-missing": "error"}, "/dev/absent"),
    ("new-cdi-version", FIRST, {"cdi-version-too-new": "warning"}, "but 0.5.0 would do"),
    ("missing-cdi-mount", FIRST, {"cdi-mount-missing": "warning"}, "/absent"),
    ("prepare-once", FIRST, {"dra-prepare-not-repeatable": "error"}, "already prepared"),
    ("prepare-once", "dra-restart", {"dra-prepare-not-repeatable": "error"}, "was restarted"),
    ("unstable-ids", "dra-kubelet", {"dra-prepare-not-repeatable": "error"}, "in no spec"),
    ("trust-checkpoint", "dra-restart,dra-reboot", {"cdi-lost-after-reboot": "warning"}, "reboot"),
    ("failing-unprepare", ONE_CLAIM, {"dra-unprepare-failed": "warning"}, "INTERNAL"),
    ("strict-unprepare", "dra-unprepare", {"dra-unprepare-failed": "warning"}, "repeated"),
    ("strict-unprepare", "dra-unknown", {"dra-unprepare-failed": "warning"}, "does not have"),
    ("strict-unprepare", "dra-upgrade", {"dra-unprepare-failed": "warning"}, "taken over"),
    ("leave-spec", FIRST, {"cdi-spec-left-behind": "info"}, "still defines"),
    ("keep-devices", ONE_CLAIM, {"dra-device-not-reusable": "error"}, "in use"),
    ("accept-unknown-claim", FIRST, {"dra-unknown-claim-accepted": "warning"}, "does not have"),
    ("crash-on-unknown-claim", FIRST, {"dra-unknown-claim-crash": "error"}, "status 1"),
    ("failing-health", FIRST, {"dra-health-failed": "warning"}, "INTERNAL"),
    ("silent-health", FIRST, {"dra-health-failed": "warning"}, "no device within"),
    ("health-of-strangers", FIRST, {"dra-health-failed": "warning"}, "another-pool/dev-0"),
]


@pytest.fixture(autouse=True)
def impatience(monkeypatch):
    """These waits only ever run out here, or end at once."""
    shorter = {"SLICE_REPAIR": 3, "CDI_LEEWAY": 0.1, "PREPARE_PAUSES": (0,), "HEALTH_TIMEOUT": 2}
    for name, value in shorter.items():
        monkeypatch.setattr(timings, name, value)


def allocate(arguments, **options):
    command = fake_command(arguments) if isinstance(arguments, str) else arguments
    return check_plugin(command, **{"allocate": True, "settle": 0.1} | options)


def severities(report):
    """A rule that is an error on some release counts as one."""
    findings = sorted(report.findings, key=lambda each: each.severity == "error")
    return {each.rule: each.severity for each in findings if each.rule != "slow-call"}


def statuses(report):
    return {each.id: each.status for each in report.checks}


def all_passed(checks):
    return dict.fromkeys(checks.split(","), "passed")


@every_round
@pytest.mark.parametrize(("fault", "only", "rules", "words"), FAULTY, ids=[r[0] for r in FAULTY])
def test_a_fault(fault, only, rules, words, round_):
    report = allocate(f"{WHOLE} --fault={fault}", only=only)
    assert severities(report) == rules, report.findings
    assert report.ok == ("error" not in rules.values())
    assert any(words in each.message for each in report.findings), report.findings


def test_a_fake_with_no_settings_passes_and_the_container_is_shown():
    report = allocate("dra", only=f"{FIRST},{LATER}")
    assert (statuses(report), report.findings) == (all_passed(f"{FIRST},{LATER}"), ())
    [shown] = report.to_json()["allocations"]
    assert shown["envs"]["FAKE_DEVICES"] == "dev-0"


def test_nothing_is_allocated_without_the_flag():
    report = allocate(f"{WHOLE} --fault=failing-claim", allocate=False, skip=LIFECYCLES)
    assert report.ok and [id_ for id_ in statuses(report) if "dra" in id_] == ["dra-service"]


def test_each_release_is_asked_in_its_own_versions_and_judges_a_pool_in_its_own_way():
    versions = "--version=v1.DRAPlugin --version=v1beta1.DRAPlugin --version=1.0.0"
    arguments = f"{WHOLE} {versions} --fault=incomplete-pool"
    releases = "1.31,1.32,1.36"
    report = allocate(arguments, only="dra-slices,dra-cdi", kubelet_version=releases)
    verdicts = {each["version"]: each["ok"] for each in report.to_json()["releases"]}
    assert verdicts == {"1.31": True, "1.32": True, "1.36": False}, report.findings


def test_a_manifests_pod_is_followed_through_a_rolling_update(tmp_path):
    manifest = serving_dra("--fault=trust-checkpoint")
    (file := tmp_path / "driver.yaml").write_text(manifest)
    only = "dra-cdi,dra-upgrade,dra-reboot"
    report = allocate(None, manifest=file, exec={"main": FAKEPLUGIN}, only=only)
    assert statuses(report) == all_passed(only) | {"dra-reboot": "warned"}, report.checks


def test_waivers():
    report = allocate(f"{WHOLE} --fault=no-slices", only="dra-slices", skip="dra-slices-missing")
    assert report.ok
    report = allocate(f"{WHOLE} --fault=missing-device-node", only=FIRST, skip="cdi-device-missing")
    assert statuses(report) == all_passed(FIRST)


def test_a_driver_that_was_given_no_api_server_is_not_judged():
    with pytest.raises(SetupError, match=r"given no API server: pass it \{kubeconfig\}"):
        allocate(["env", "-i", *fake_command("dra")], only=FIRST)


def test_a_driver_that_was_given_no_cdi_directory_is_not_judged_and_is_left_clean(tmp_path):
    arguments = f"dra --cdi-root={tmp_path}"
    with pytest.raises(SetupError, match=r"given no CDI directory: pass it \{cdi\}"):
        allocate(arguments, only=FIRST)
    assert list(tmp_path.iterdir()) == []
    assert allocate(arguments, only=FIRST, skip="dra-cdi").findings == ()


def test_a_driver_may_decline_to_report_health_as_the_go_library_has_it():
    arguments = f"{WHOLE} --version=v1.DRAPlugin --fault=NodeWatchResources=UNIMPLEMENTED"
    only = "dra-slices,dra-health"
    report = allocate(f"{arguments} --version=v1.DRAResourceHealth", only=only)
    assert statuses(report)["dra-health"] == "skipped"
    report = allocate(f"{arguments} --version=v1alpha1.DRAResourceHealth", only=only)
    assert statuses(report)["dra-health"] == "warned"


def test_a_driver_that_holds_a_lock_is_not_blamed_for_meeting_itself(tmp_path):
    command = ["flock", "--nonblock", "--no-fork", tmp_path / "lock", *fake_command(WHOLE)]
    report = allocate(command, only="restart,dra-republish")
    assert statuses(report) == all_passed("restart,dra-republish"), report.checks


WATCHER = """
import json, os, sys, time, urllib.request
print(os.environ["PLUGINWATCHER_POD_UID"], file=open(sys.argv[1], "a"), flush=True)
server = json.load(open(os.environ["KUBECONFIG"]))["clusters"][0]["cluster"]["server"]
stream = urllib.request.urlopen(server + "/apis/resource.k8s.io/v1/resourceslices?watch=true")
time.sleep(600)
"""


def test_a_driver_that_watches_its_slices_is_restarted_first_and_gets_longer(tmp_path, monkeypatch):
    monkeypatch.setattr(timings, "YOUNG_SLICE_REPAIR", 1.5)
    sidecar = [sys.executable, "-c", WATCHER, tmp_path / "pods"]
    options = {"sidecars": [sidecar], "only": "dra-republish", "kubelet_version": "1.34"}
    report = allocate(f"{WHOLE} --fault=publish-once", **options)
    assert [each.message[-20:] for each in report.findings] == ["not back 1.5 s later"]
    assert len((tmp_path / "pods").read_text().split()) == 3


REWRITER = """
import json, os, time, urllib.request
server = json.load(open(os.environ["KUBECONFIG"]))["clusters"][0]["cluster"]["server"]
slices = server + "/apis/resource.k8s.io/v1/resourceslices"

def send(method, url, body):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers, method=method)
    urllib.request.urlopen(request)

for each in json.load(urllib.request.urlopen(slices))["items"]:
    send("PUT", f"{slices}/{each['metadata']['name']}", each)
trusted_until = time.monotonic() + 8
for event in map(json.loads, urllib.request.urlopen(slices + "?watch=true")):
    if event["type"] == "DELETED" and time.monotonic() > trusted_until:
        lost = event["object"]
        send("POST", slices, lost | {"metadata": {"name": lost["metadata"]["name"]}})
time.sleep(600)
"""
"""Like Kubernetes' Go library, it overlooks the loss of a slice that it has just written."""


def test_a_successor_that_rewrites_its_slices_settles_before_the_wipe(monkeypatch):
    monkeypatch.setattr(timings, "SLICE_REPAIR", 9)
    sidecar = [sys.executable, "-c", REWRITER]
    options = {"sidecars": [sidecar], "only": "dra-republish", "kubelet_version": "1.34"}
    report = allocate(f"{WHOLE} --fault=publish-once", **options)
    assert statuses(report) == all_passed("dra-republish"), report.checks


LATE_PUBLISHER = """
import os, signal, sys
from fakeplugin import FakePlugin
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
with FakePlugin("dra", sys.argv[1]) as plugin:
    plugin.wait_verdict(timeout=60)
    if signal.sigtimedwait([signal.SIGTERM], 1):
        os._exit(1)
    plugin.publish(*sys.argv[2:])
    signal.sigwait([signal.SIGTERM])
"""


def test_a_driver_is_not_stopped_between_registering_and_publishing():
    command = [sys.executable, "-c", LATE_PUBLISHER, "{root}", "{kubeconfig}", "{cdi}", "node-1"]
    report = allocate(command, allocate=False, only="sigterm")
    assert statuses(report) == all_passed("sigterm"), report.checks


def test_a_plain_error_for_an_empty_request_is_no_proof_that_pods_would_fail():
    arguments = "dra --fault=NodePrepareResources=UNKNOWN"
    report = allocate(arguments, allocate=False, only="dra-service")
    assert severities(report) == {"dra-service-missing": "warning"}
