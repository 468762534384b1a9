"""`check -f` and `--isolate`: the pod that a user ships, run through the checks."""

import json
import os
import shlex
import sys

import pytest

from pluginwatcher.host.layout import KNOWN_ROOTS
from pluginwatcher.testing import WaitTimeout
from tests.checking import DRIVER_ONLY, NOT_FOR_SPEED, check, noticed, raises, raising, statuses
from tests.manifests import CSI, DEVICE, edited
from tests.support import FAKEPLUGIN, cli, cli_json

pytestmark = pytest.mark.slow

NAME = "disk.example.com"
FAKE_FLAGS = f"- --name={NAME}\n            - --route=none\n            - --root-dir=/tmp"
MANIFEST = edited(CSI, f"- --drivername={NAME}", FAKE_FLAGS)
DRIVER = shlex.join([*FAKEPLUGIN, "csi"])
FIRST = "--only=lint,socket,get-info,registration"
SURGE = ("maxSurge: 0", "maxSurge: 1, maxUnavailable: 0")
NO_REGISTRAR_PROBE = ("          livenessProbe: {httpGet: {path: /healthz, port: 9809}}\n", "")


def shipped(manifest, *options, driver=DRIVER):
    words = ["-f", "-", f"--exec=driver={driver}", "--settle=0", NOT_FOR_SPEED, *options]
    return cli_json("check", *words, input=manifest)


def severities(report):
    return {(each["rule"], each["severity"]) for each in report["findings"]}


def test_a_healthy_manifest_passes_every_check_strictly(tmp_path):
    socket = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
    then = shlex.join([sys.executable, "-c", socket, "{csi_socket}"])
    code, report = shipped(MANIFEST, "--strict", "--kubelet-version=all", "--then", then)
    assert (code, report["findings"], set(statuses(report).values())) == (0, [], {"passed"})
    assert {"lint", "pod", "csidriver", "then", "refusal", "upgrade"} <= set(statuses(report))
    assert report["plugins"][0]["endpoint"] == f"/var/lib/kubelet/plugins/{NAME}/csi.sock"
    assert len(report["notes"]) == 2


def test_a_mount_that_fails_serve_does_not_keep_the_pod_from_running():
    manifest = edited(MANIFEST, "mountPath: /var/lib/kubelet/pods", "mountPath: /pods")
    code, report = shipped(manifest, FIRST)
    stages = {each["id"]: each["status"] for each in report["stages"]}
    assert (code, stages["register"], stages["serve"]) == (1, "passed", "failed")
    assert severities(report) == {("pods-mount", "error")}
    last = cli("check", "-f-", "--until=apply", input=manifest).stdout.splitlines()[-1]
    assert last.endswith(": it cannot serve a pod.")


@pytest.mark.parametrize(
    ("changes", "rule"),
    raising(
        [
            ((f"path=/var/lib/kubelet/plugins/{NAME}/", "path=/csi/"), "endpoint-missing"),
            (("kubelet/plugins_registry", "kubelet/plugin_registry"), "socket-ignored"),
            (("kubelet/pods}}", "kubelet/nothing, type: Directory}}"), "mount-failed"),
            (("name: pods, m", "subPathExpr: $(E), name: pods, m"), "container-not-created"),
            (("///csi/csi.sock", "///csi/other.sock"), "csi-socket-mismatch"),
            (("--route=none", "--rout=none"), "command-exited"),
        ],
        1,
    ),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_running_it_shows_the_mistake(changes, rule):
    code, report = shipped(edited(MANIFEST, *changes), "--skip=lint")
    assert (code, noticed(report, "error")) == (1, {rule})
    assert "/tmp/pw-" not in json.dumps(report["findings"])


def test_a_driver_without_its_registrar_is_told_so():
    registrar = MANIFEST[MANIFEST.index("- name: registrar") : MANIFEST.index("- name: liveness")]
    code, report = shipped(edited(MANIFEST, registrar, ""), FIRST)
    [found] = [each for each in report["findings"] if each["severity"] == "error"]
    assert (code, found["rule"]) == (1, "nothing-appeared")
    assert "no container that ran is a node-driver-registrar" in found["message"]


@raises("probe-failed")
def test_a_probe_that_never_passes():
    probe = ("path: /healthz, port: health}", "path: /other, port: health}, periodSeconds: 1")
    code, report = shipped(edited(MANIFEST, *probe), "--only=pod")
    assert (code, noticed(report)) == (1, {"probe-failed"})


def test_the_stock_registrars_habits_bite_only_with_a_surge():
    words = ["--only=socket-deleted,upgrade"]
    _, report = shipped(edited(MANIFEST, *NO_REGISTRAR_PROBE), *words)
    assert severities(report) == {("socket-not-recreated", "info")}
    _, report = shipped(edited(MANIFEST, *NO_REGISTRAR_PROBE, *SURGE), "--only=upgrade")
    assert severities(report) == {("upgrade-loses-socket", "warning")}


@raises("csidriver-name-mismatch prestop-failed")
def test_the_driver_is_compared_with_its_csidriver_and_hooks_are_run():
    hook = "lifecycle: {preStop: {exec: {command: [sh, -c, exit 3]}}}\n          ports: ["
    manifest = edited(MANIFEST, f"--name={NAME}", "--name=other.example.com", "ports: [", hook)
    code, report = shipped(manifest, "--only=csidriver,sigterm")
    assert (code, noticed(report)) == (0, {"csidriver-name-mismatch", "prestop-failed"})


def test_another_kubelet_root():
    k0s = "/var/lib/k0s/kubelet"
    manifest = edited(MANIFEST, "/var/lib/kubelet", k0s)
    code, report = shipped(manifest, FIRST)
    assert (code, report["plugins"][0]["socket"]) == (0, f"{k0s}/plugins_registry/{NAME}-reg.sock")
    code, report = shipped(MANIFEST, FIRST, f"--kubelet-root={k0s}")
    assert (code, noticed(report, "error")) == (1, {"wrong-root", "socket-ignored"})


def test_microk8s_links_the_default_root_to_its_own():
    code, report = shipped(MANIFEST, FIRST, f"--kubelet-root={KNOWN_ROOTS['MicroK8s']}")
    assert (code, severities(report)) == (0, {("wrong-root", "warning")})


@raises("device-plugins-mount")
def test_device_plugins_stays_under_the_default_root():
    plugin = shlex.join(
        [*FAKEPLUGIN, "device", "--route=kubelet.sock", "--root-dir=/var/lib/kubelet"]
    )
    words = ["-f", "-", f"--exec=main={plugin}", "--kubelet-root=/var/lib/k0s/kubelet"]
    code, report = cli_json("check", *words, "--only=kubelet-restart", "--settle=0", input=DEVICE)
    assert (code, report["node"]["status"]["allocatable"]) == (0, {"example.com/fake": "2"})
    moved = edited(DEVICE, "{path: /var/lib/kubelet", "{path: /var/lib/k0s/kubelet")
    code, report = cli_json("check", *words, "--skip=lint", input=moved)
    assert (code, noticed(report, "error")) == (1, {"device-plugins-mount"})


def test_a_pod_that_the_api_server_would_refuse_is_not_run():
    code, report = shipped(
        edited(MANIFEST, "name: pods, mount", "name: other, mount"), "--only=sigterm"
    )
    assert (code, noticed(report), statuses(report)["sigterm"]) == (1, {"pod-invalid"}, "skipped")


@raises("then-failed")
def test_a_then_command_that_fails():
    words = ["--only=then", "--then", "sh -c 'echo $PLUGINWATCHER_NODE_NAME is sad; exit 4'"]
    code, report = check(DRIVER_ONLY, *words)
    assert (code, noticed(report)) == (1, {"then-failed"})
    assert "[sh] node-1 is sad" in report["output"]


def listening_on_a_port(*arguments):
    program = (
        "import socket, fakeplugin.cli as fake, os;"
        "s = socket.create_server(('127.0.0.1', int(os.environ['PORT']))); fake.main()"
    )
    return ["--", sys.executable, "-c", program, *arguments, "--root-dir={root}"]


def test_a_port_keeps_two_instances_apart_unless_they_are_isolated():
    words = ["--only=registration,upgrade", "--settle=0"]
    done = cli("check", *words, "--env=PORT=0", *listening_on_a_port("dra"))
    assert done.returncode == 2 and "cannot share its TCP port" in done.stderr
    _, report = cli_json("check", *words, "--env=PORT=80", "--isolate", *listening_on_a_port("dra"))
    assert statuses(report)["upgrade"] == "passed"


def test_pid_1_without_a_handler_ignores_sigterm():
    directory, python = os.path.split(FAKEPLUGIN[0])  # the shell finds it on our PATH
    script = f"{shlex.join([python, *FAKEPLUGIN[1:]])} dra --root-dir=/var/lib/kubelet; true"
    words = ["--isolate", "--only=sigterm", "--settle=0", "--", "/bin/sh", "-c", script]
    _, report = cli_json("check", *words, env=os.environ | {"PATH": directory})
    assert noticed(report) == {"sigterm-ignored"}


def test_the_stand_in_finds_a_socket_in_any_directory():
    for options in ([], ["--isolate"]):
        driver = "csi --route=none --endpoint=csi-plugins/a/csi.sock"
        assert check(driver, "--only=registration", *options)[1]["played_registrar"]


def test_a_plugin_that_cannot_start_is_not_said_to_be_refused():
    script = "echo libfoo.so: not found >&2; exit 127"
    done = cli("check", "--", "sh", "-c", script)
    assert done.returncode == 1
    for text in ("It did not start", "status 127", "libfoo.so: not found"):
        assert text in done.stdout
    assert "would not work" not in done.stdout


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["-f", "-"], "--exec driver=PROGRAM"),
        (["-f", "-", "--exec=driver"], "CONTAINER=PROGRAM"),
        (["-f", "-", "--node", "-"], "cannot both read standard input"),
        (["-f", "-", "--", "true"], "exactly one of"),
        (["--exec=a=b", "--", "true"], "need -f"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_cannot_do_its_job(words, text, tmp_path):
    (stale := tmp_path / "report.xml").write_text("<testsuites/>")
    done = cli("check", "--junit", stale, *words, input=MANIFEST)
    assert (done.returncode, text in done.stderr, stale.exists()) == (2, True, False)


def test_the_fixtures_apply_a_manifest(kubelet):
    pod = kubelet.apply(MANIFEST, exec={"driver": DRIVER})
    assert kubelet.wait_registered(NAME, timeout=60).node_id == "node-1"
    pod.stop()
    kubelet.wait_deregistered(NAME)
    assert "NodeGetInfo" in pod.output
    kubelet.apply(
        edited(MANIFEST, "kubelet/pods}}", "kubelet/nothing, type: Directory}}"),
        exec={"driver": DRIVER},
    )
    with pytest.raises(WaitTimeout, match="FailedMount"):
        kubelet.wait_registered(NAME, timeout=0.1)


@raises("poststart-failed")
def test_a_failed_post_start_hook_is_fatal_unless_it_may_lack_the_image():
    hook = "lifecycle: {postStart: {exec: {command: [sh, -c, exit 3]}}}\n          "
    _, report = shipped(edited(MANIFEST, "ports: [", f"{hook}ports: ["), "--only=pod")
    assert severities(report) == {("poststart-failed", "warning")}
    image = "image: registry.k8s.io/sig-storage/csi-node"
    _, report = shipped(edited(MANIFEST, image, hook + image), "--only=pod")
    assert severities(report) == {("poststart-failed", "error")}


def test_a_patient_probe_and_no_grace_period_are_no_faults():
    probe = ("port: 9809}}", "port: 9809}, failureThreshold: 9}")
    manifest = edited(MANIFEST, *probe, "hostNetwork: false", "terminationGracePeriodSeconds: 0")
    code, report = shipped(manifest, "--only=socket-deleted,sigterm")
    assert (code, report["findings"]) == (0, [])


def test_a_mistake_that_both_lint_and_the_run_find_is_said_once():
    manifest = edited(MANIFEST, "kubelet/plugins_registry", "kubelet/plugin_registry")
    done = cli("check", "-f", "-", f"--exec=driver={DRIVER}", FIRST, input=manifest)
    assert (done.stdout.count("error socket-ignored"), done.stdout.count("when run")) == (1, 1)
    assert ": 1 error," in done.stdout


def with_container(kind, script):
    container = f"        - {{name: extra, image: busybox, command: [sh, -c, '{script}']}}\n"
    start = "      initContainers:\n" if kind == "init" else ""
    return edited(MANIFEST, "      volumes:", f"{start}{container}      volumes:")


def test_a_sidecar_that_crash_loops_is_one_error():
    manifest = with_container("main", "sleep 0.3; exit 1")
    code, report = shipped(manifest, "--exec=extra=sh", "--only=registration,pod", "--settle=2.5")
    assert (code, severities(report)) == (1, {("command-exited", "error")})


def test_an_init_container_that_never_ends_is_named():
    manifest = with_container("init", "sleep 600")
    code, report = shipped(manifest, "--exec=extra=sh", FIRST)
    assert (code, "init container extra" in report["findings"][0]["message"]) == (1, True)


IMPATIENT = """
import grpc, time
from pluginwatcher.rpc.messages.deviceplugin import RegisterRequest
request = RegisterRequest(version="v1beta1", endpoint="a.sock", resource_name="example.com/a")
channel = grpc.insecure_channel("unix:/var/lib/kubelet/device-plugins/kubelet.sock")
while True:
    call = channel.unary_unary("/v1beta1.Registration/Register").future(request.SerializeToString())
    time.sleep(0.2)
"""


def test_a_plugin_that_abandons_each_register_is_not_waited_for_without_end():
    words = ["-f", "-", f"--exec=main={shlex.join([sys.executable, '-c', IMPATIENT])}"]
    code, report = cli_json("check", *words, FIRST, input=DEVICE)
    assert (code, noticed(report, "error")) == (1, {"endpoint-missing"})


def test_the_sidecars_timeouts_hold_for_a_slow_driver():
    endpoint, address = "- --http-endpoint=:9809", "- --csi-address=/probe/csi.sock"
    manifest = edited(MANIFEST, endpoint, f"{endpoint}\n            - --timeout=60s")
    manifest = edited(manifest, address, f"{address}\n            - --probe-timeout=60s")
    manifest = edited(manifest, "port: health}}", "port: health}, timeoutSeconds: 60}")
    driver = f"{DRIVER} --fault=GetPluginInfo=1.5 --fault=Probe=3.2"
    code, report = shipped(manifest, "--only=csi-spec", driver=driver)
    assert (code, report["findings"]) == (0, [])
    assert {c["method"]: c["deadline"] for c in report["calls"]}["GetPluginInfo"] == 60
