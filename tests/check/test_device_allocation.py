"""`check --allocate` on device plugins."""

import json
import sys

import pytest

from pluginwatcher.model.timings import PATIENCE
from pluginwatcher.testing import check_plugin
from tests.checking import every_round, fake_command, raising
from tests.support import cli, rules_in

pytestmark = pytest.mark.slow

STEPS = "allocate,preference,pre-start,device-reuse,device-paths"
EAGER = '--settings={"preferred_allocation":true,"pre_start":true}'


def allocate(command, **options):
    words = fake_command(command) if isinstance(command, str) else command
    return check_plugin(words, **{"allocate": True, "only": STEPS, "settle": 0.1} | options)


@every_round
@pytest.mark.parametrize(
    ("fault", "rule", "severity", "text"),
    raising(
        [
            ("unhealthy-devices", "devices-unavailable", "error", "no healthy devices"),
            ("failing-preference", "preference-failed", "error", "UNIMPLEMENTED"),
            ("unknown-preference", "preference-invalid", "warning", "no-such-device"),
            ("forgetful-preference", "preference-invalid", "warning", "must include"),
            ("failing-allocate", "allocate-failed", "error", "fails on purpose"),
            ("Allocate=garbage", "allocate-failed", "error", "not a valid AllocateResponse"),
            ("empty-allocation", "allocate-failed", "error", "no containers return"),
            ("one-device-only", "allocate-failed", "warning", "not one with 2"),
            ("response-per-device", "allocate-responses-extra", "warning", "2 responses"),
            ("allocate-once", "device-reuse-failed", "error", "already taken"),
            ("allocate-once --device=a", "device-reuse-failed", "error", "an earlier pod"),
            ("failing-pre-start", "pre-start-failed", "error", "UNIMPLEMENTED"),
            ("missing-device-path", "device-path-missing", "error", "/nonexistent"),
            ("missing-mount-source", "mount-source-missing", "warning", "/nonexistent"),
            ("undefined-cdi-device", "cdi-unresolved", "error", "fake=undefined"),
        ],
        1,
    ),
)
def test_a_fault(fault, rule, severity, text, round_):
    report = allocate(f"device --fault={fault}")
    assert {(each.rule, each.severity) for each in report.findings} == {(rule, severity)}
    assert text in report.findings[-1].message


def test_a_call_that_hangs_is_given_up():
    [found] = allocate("device --fault=Allocate=hang", timeout=PATIENCE).findings
    assert f"Allocate did not answer within {PATIENCE:g} s" in found.message


def test_the_report_shows_what_a_container_gets():
    done = cli("check", "--allocate", f"--only={STEPS}", "--", *fake_command(f"device {EAGER}"))
    assert sum(line.startswith("passed  ") for line in done.stdout.splitlines()) == 5
    assert (
        "A container with dev-1 of example.com/fake would get:\n"
        "  variable    FAKE_DEVICES=dev-1\n"
        "  device      /dev/dev-1 from /dev/null (rw)\n"
        "  mount       /opt/fake from /tmp (read-only)\n"
    ) in done.stdout


def test_without_the_flag_nothing_is_allocated():
    command = fake_command("device --fault=failing-allocate")
    report = check_plugin(command, only="devices,deadlines", settle=0.1).to_json()
    assert (report["ok"], report["allocations"]) == (True, [])
    assert "Allocate" not in [call["method"] for call in report["calls"]]


def test_simulated_hardware_can_be_waived():
    report = allocate("device --fault=missing-device-path", skip="device-path-missing").to_json()
    assert (report["ok"], rules_in(report)) == (True, set())
    assert report["allocations"][0]["envs"] == {"FAKE_DEVICES": "dev-0"}


LISTS_AND_MAKES_ITS_DEVICE = """
import os, runpy, grpc, fakeplugin.allocation as allocation
os.makedirs(os.path.dirname(path := os.environ["DEVICE"]), exist_ok=True)
open(path, "w").close()
allocation._NOWHERE = path
with grpc.insecure_channel("unix:/var/lib/kubelet/pod-resources/kubelet.sock") as channel:
    channel.unary_unary("/v1.PodResourcesLister/List")(b"")
runpy.run_module("fakeplugin", run_name="__main__")
"""
ARGUMENTS = ["device", "--fault=missing-device-path", "--root-dir=/var/lib/kubelet"]


def test_an_isolated_command_may_make_its_device_anywhere():
    command = [sys.executable, "-c", LISTS_AND_MAKES_ITS_DEVICE, *ARGUMENTS]
    report = allocate(command, isolate=True, env={"DEVICE": "/run/made/device"})
    assert (report.findings, report.allocations[0].devices[0].host_path) == ((), "/run/made/device")


@pytest.mark.parametrize(
    ("device", "rules"), [("/run/shared/a", []), ("/run/private/a", ["device-path-missing"])]
)
def test_a_manifests_pod_shares_only_its_host_paths(tmp_path, device, rules):
    paths = {"registry": "/var/lib/kubelet/plugins_registry", "shared": "/run/shared"}
    paths["pod-resources"] = "/var/lib/kubelet/pod-resources"
    container = {
        "name": "plugin",
        "command": ["plugin", "-c", LISTS_AND_MAKES_ITS_DEVICE, *ARGUMENTS],
        "env": [{"name": "DEVICE", "value": device}],
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in paths.items()],
    }
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()]
    spec = {"containers": [container | {"image": "plugin"}], "volumes": volumes}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}
    (file := tmp_path / "pod.json").write_text(json.dumps(pod))
    report = allocate(None, manifest=file, exec={"plugin": sys.executable})
    assert [each.rule for each in report.findings] == rules
