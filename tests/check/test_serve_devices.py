"""`check -f` goes as far as a pod for devices and claims, with the input's DeviceClasses."""

import json

import pytest

from pluginwatcher.model import timings
from pluginwatcher.testing import check_plugin
from tests.checking import raises
from tests.manifests import DEVICE, device_class, edited, serving_dra
from tests.support import FAKEPLUGIN

pytestmark = pytest.mark.slow

DRIVER = "fake.dra.example.com"
INDEX = f"device.attributes['{DRIVER}'].index"
RECOVERY = "kubelet-restart,sigterm,restart,sigkill,plugin-first,socket-deleted,refusal,upgrade"
HUNG_PRE_START = "--fault=failing-pre-start", "--fault=PreStartContainer=hang"
NO_RIGHTS = """---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: bare}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: bare}
rules: [{apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: bare}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bare}
subjects: [{kind: ServiceAccount, name: bare, namespace: default}]
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    for name, value in {"UNASKED_CALL": 2, "UNASKED_SLICES": 2, "PREPARE_PAUSES": ()}.items():
        monkeypatch.setattr(timings, name, value)

    def run(manifest, **options):
        (file := tmp_path / "plugin.yaml").write_text(manifest)
        usual = {"skip": RECOVERY, "settle": 0.3, "kubelet_version": "1.36"}
        return check_plugin(manifest=file, exec={"main": FAKEPLUGIN}, **usual | options)

    return run


def device_plugin(*arguments):
    words = json.dumps(
        ["device", "--root-dir=/var/lib/kubelet", "--route=kubelet.sock", *arguments]
    )
    return edited(
        DEVICE, "          volumeMounts:", f"          args: {words}\n          volumeMounts:"
    )


def verdict(report):
    """The stage's status, the errors, and the exit status."""
    errors = sorted({each.rule for each in report.findings if each.severity == "error"})
    return report.stages[-1].status, errors, report.exit_code


PASSED, NOT_JUDGED = ("passed", [], 0), ("not-judged", [], 0)


def failed(rule):
    return "failed", [rule], 1


@pytest.mark.parametrize(
    ("manifest", "expected", "words"),
    [
        (device_plugin(), PASSED, "FAKE_DEVICES"),
        (device_plugin("--fault=unhealthy-devices"), NOT_JUDGED, "hardware may be absent"),
        (device_plugin("--fault=missing-device-path"), NOT_JUDGED, "not on the host"),
        (device_plugin("--fault=undefined-cdi-device"), NOT_JUDGED, "in no spec"),
        (device_plugin("--fault=Allocate=hang"), NOT_JUDGED, "or Allocate within 2 s"),
        (
            device_plugin(*HUNG_PRE_START),
            NOT_JUDGED,
            "within 2 s",
        ),
        (device_plugin("--fault=failing-allocate"), failed("allocate-failed"), "INTERNAL"),
        (serving_dra(), PASSED, "dra-republish"),
        (serving_dra("--fault=trust-checkpoint"), PASSED, "cdi-lost-after-reboot"),
        (serving_dra("--fault=silent-health"), PASSED, "without dra-health"),
        (serving_dra("--fault=no-slices"), NOT_JUDGED, "no ResourceSlice"),
        (serving_dra("--fault=missing-device-node"), NOT_JUDGED, "not on the host"),
        (serving_dra("--fault=NodeUnprepareResources=hang"), NOT_JUDGED, "within 2 s"),
        (serving_dra("--fault=NodePrepareResources=3"), NOT_JUDGED, "NodePrepareResources within"),
        (serving_dra("--fault=demand-config"), NOT_JUDGED, "check's claim has none"),
        (serving_dra("--fault=demand-config") + device_class("a", "true", DRIVER), PASSED, "dev-0"),
        (serving_dra("--fault=misnamed-slices"), failed("dra-slices-missing"), "other.example"),
        (serving_dra("--node-name=node-2"), failed("dra-slices-missing"), "node-2"),
        (serving_dra("--fault=invalid-slice"), failed("dra-slice-refused"), "bad-key"),
        (serving_dra("--fault=failing-claim"), failed("dra-prepare-failed"), "on purpose"),
        (serving_dra("--cdi-root=/tmp/cdi"), failed("cdi-unresolved"), "in no spec"),
        (
            edited(
                serving_dra(),
                "      tolerations",
                "      serviceAccountName: bare\n      tolerations",
            )
            + NO_RIGHTS,
            failed("api-request-denied"),
            "resourceslices",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_only_a_proved_fault_fails_the_stage_by_default(check, manifest, expected, words):
    report = check(manifest)
    assert verdict(report) == expected, (report.stages, report.findings)
    assert words in json.dumps(report.to_json())


def test_a_path_that_only_the_plugins_container_has_is_a_fault(check):
    manifest = edited(
        device_plugin("--fault=missing-device-path"),
        "volumeMounts:\n",
        "volumeMounts:\n            - {name: own, mountPath: /nonexistent/fakeplugin}\n",
        "volumes:\n",
        "volumes:\n        - {name: own, emptyDir: {}}\n",
    )
    report = check(manifest)
    assert verdict(report) == failed("device-path-missing"), report.stages
    assert any("Only the plugin's own container" in each.message for each in report.findings)


def test_the_claim_is_of_a_class_that_fits_and_the_others_are_named(check):
    classes = [
        device_class("large", f"{INDEX} > 7"),
        device_class("foreign", "device.driver == 'other.example.com'", "other.example.com"),
        device_class("second", f"{INDEX} == 1", "other.example.com"),
    ]
    report = check(serving_dra("--fault=refuse-config") + "".join(classes))
    assert verdict(report) == PASSED, (report.stages, report.findings)
    assert report.allocations[0].device_ids == ("dev-1",)
    named = [each.subject for each in report.not_judged if "other hardware" in each.reason]
    assert named == ["DeviceClass/large", "DeviceClass/foreign"]


@raises("dra-class-selects-nothing")
def test_a_selector_that_fits_no_device(check):
    report = check(serving_dra() + device_class("a", "device.driver == 'fake.example.com'"))
    assert verdict(report) == failed("dra-class-selects-nothing")


@raises("dra-selector-fails")
def test_a_selector_that_fails_beside_one_that_fits(check):
    report = check(serving_dra() + device_class("a", "true") + device_class("b", f"{INDEX}s == 1"))
    [found] = [each for each in report.findings if each.rule == "dra-selector-fails"]
    assert verdict(report) == PASSED and "no such key: indexs" in found.message


@raises("dra-class-config-refused")
@pytest.mark.parametrize("before", ["", device_class("plain", "true")], ids=["first", "second"])
def test_config_that_the_driver_refuses(check, before):
    manifest = serving_dra("--fault=refuse-config") + before + device_class("tuned", "true", DRIVER)
    report = check(manifest)
    assert verdict(report) == failed("dra-class-config-refused"), report.findings
    assert any('DeviceClass "tuned"' in each.message for each in report.findings)


def test_config_is_not_blamed_for_a_failure_that_comes_without_it_too(check):
    report = check(serving_dra("--fault=failing-claim") + device_class("a", "true", DRIVER))
    assert verdict(report) == failed("dra-prepare-failed")


def test_a_selector_that_we_cannot_evaluate_is_not_judged(check):
    report = check(serving_dra() + device_class("a", "device.driver.split('.').size() == 4"))
    assert verdict(report) == NOT_JUDGED and "lacks split()" in report.stages[-1].reason


def test_malformed_cel_is_refused_before_anything_runs(check):
    report = check(serving_dra() + device_class("a", "device.driver = 'a'"))
    assert (report.stages[0].status, report.exit_code) == ("failed", 1)
