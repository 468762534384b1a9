"""`check -f` on a container's probes, memory limit and stop signal."""

import shlex
import sys

import pytest

from tests.check.test_manifest import MANIFEST, severities, shipped, with_container
from tests.checking import NOT_FOR_SPEED, raises, raising, statuses
from tests.images import oci, program, tar
from tests.manifests import DEVICE, edited
from tests.support import cli_json

pytestmark = pytest.mark.slow

NAMES_ITS_SOCKET_AFTER_THE_SECOND = """
import os, signal, time
from fakeplugin import FakePlugin
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
name = f"{int(time.time())}.sock"
os.mkdir(f"/var/lib/kubelet/device-plugins/{name}.taken")
FakePlugin("device", "/var/lib/kubelet", route="kubelet.sock", file=name).start()
signal.pause()
"""
DIES_WHEN_ASKED_IN_A_LATER_POD = """
import os, signal
from fakeplugin import FakePlugin
signal.signal(signal.SIGTERM, lambda *_: (open("/csi/stopped", "w"), os._exit(0)))
def on_call(call):
    if "NodeGetInfo" in str(call) and os.path.exists("/csi/stopped"):
        print("panic: asked again", flush=True)
        os._exit(2)
plugin = FakePlugin("csi", "/tmp", name="disk.example.com", route="none", endpoint="/csi/csi.sock")
plugin.on_call = on_call
plugin.start()
signal.pause()
"""


def with_field(text):
    return edited(MANIFEST, "ports: [", f"{text}\n          ports: [")


def failed_stages(report):
    return [each["id"] for each in report["stages"] if each["status"] == "failed"]


@raises("never-ready")
def test_a_readiness_probe_on_a_wrong_path_fails_the_start_of_a_plugin_that_registers():
    probe = "readinessProbe: {httpGet: {path: /ready, port: health}, initialDelaySeconds: 3000}"
    code, report = shipped(with_field(probe), "--only=registration,pod")
    assert (code, severities(report)) == (1, {("never-ready", "error")})
    assert (failed_stages(report), statuses(report)["registration"]) == (["start"], "passed")
    assert "serves /healthz, and not /ready" in report["findings"][0]["message"]


def test_a_container_may_become_ready_late_and_no_delay_is_waited_out():
    script = "echo >> /tries; test $(wc -l < /tries) -gt 5"
    probe = f"readinessProbe: {{exec: {{command: [sh, -c, '{script}']}}, periodSeconds: 1}}"
    manifest = edited(with_field(probe), "9809}}", "9809}, initialDelaySeconds: 3000}")
    code, report = shipped(manifest, "--only=pod,socket-deleted")
    assert (code, report["findings"]) == (0, [])


@raises("memory-limit-too-low")
@pytest.mark.parametrize(("limit", "said"), [("100m", "is 1 byte"), ("10Mi", "limit is 10 MiB")])
def test_a_memory_limit_that_is_too_low(limit, said):
    manifest = with_field(f"resources: {{limits: {{memory: {limit}}}}}")
    # The fake may register before its memory is first read, but it cannot stay up.
    code, report = shipped(manifest, "--skip=lint", "--settle=10")
    assert [each["rule"] for each in report["findings"]] == ["memory-limit-too-low"], report
    assert (code, failed_stages(report)) == (1, ["start"])
    assert said in report["findings"][0]["message"]


def test_checks_that_share_a_new_pod_share_the_finding_for_its_crash():
    driver = shlex.join([sys.executable, "-c", DIES_WHEN_ASKED_IN_A_LATER_POD])
    code, report = shipped(
        MANIFEST, "--only=restart,upgrade", "--kubelet-version=1.34", driver=driver
    )
    found = [(each["rule"], each["checks"]) for each in report["findings"]]
    assert (code, found) == (1, [("lost-after-restart", ["restart", "upgrade"])]), report
    assert "panic: asked again" in report["findings"][0]["message"]


def test_a_plugin_may_name_its_socket_after_the_second():
    command = shlex.join([sys.executable, "-c", NAMES_ITS_SOCKET_AFTER_THE_SECOND])
    words = ["-f", "-", f"--exec=main={command}", "--only=restart,sigkill", "--settle=0"]
    code, report = cli_json("check", *words, NOT_FOR_SPEED, input=DEVICE)
    assert (code, report["findings"]) == (0, [])


@pytest.mark.parametrize(
    ("stop", "rule", "said"),
    raising(
        [
            ("SIGTREM", "stop-signal-invalid", "SIGTREM"),
            ("USR1", "sigterm-ignored", "2 s after SIGUSR1, the STOPSIGNAL of its image"),
        ],
        1,
    ),
)
def test_the_stop_signal_of_an_image(tmp_path, monkeypatch, stop, rule, said):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    layer = tar(*program("/bin/sh", "bin/sh"), *program("/bin/sleep", "bin/sleep"))
    (image := tmp_path / "image.tar").write_bytes(oci(layer, StopSignal=stop))
    manifest = with_container("main", "trap exit TERM; sleep 600 & wait")
    manifest = edited(manifest, "hostNetwork: false", "terminationGracePeriodSeconds: 2")
    _, report = shipped(manifest, f"--image=extra={image}", "--only=pod,sigterm")
    [found] = report["findings"]
    assert (found["rule"], said in found["message"]) == (rule, True)


def test_the_user_of_an_image_is_named_when_grpc_cannot_bind(tmp_path, monkeypatch):
    """Only the log of gRPC's C library has the cause, and the exception after it does not."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (image := tmp_path / "image.tar").write_bytes(oci(tar(*program("/bin/sh", "bin/sh")), User="7"))
    lines = [
        "E0101 add_port.cc] Error in bind for address /csi/a.sock: Permission denied",
        *("Traceback (most recent call last):", "  File driver.py, line 1"),
        "RuntimeError: Failed to bind to address unix:/csi/a.sock",
    ]
    manifest = with_container("main", "".join(f'echo "{each}"; ' for each in lines) + "exit 1")
    _, report = shipped(manifest, f"--image=extra={image}", "--only=registration,pod")
    [found] = report["findings"]
    assert "runs as user 7, by its image's USER" in found["message"]
