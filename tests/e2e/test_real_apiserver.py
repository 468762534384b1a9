"""`check --apiserver real`, and a pod's own token under `--kubeconfig`."""

import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import httpx2 as httpx
import pytest
import yaml

from pluginwatcher.host import proc
from pluginwatcher.testing import check_plugin
from tests.checking import NOT_FOR_SPEED, fake_command, noticed, raises, statuses
from tests.e2e.rig import SLICES, require_jail
from tests.manifests import edited
from tests.rbac import binding, documents, subject
from tests.support import CHECKOUT, FAKEPLUGIN, PLUGINWATCHER, cli_json, until
from tests.test_guides import run_page

HERE = Path(__file__).parent
CHART = (HERE / "chart.yaml").read_text()
DRIVER = [*FAKEPLUGIN, "dra"]
MAPS, BOARDS = "/api/v1/namespaces/gpus/configmaps", "/apis/gpu.example.com/v1/boards"
BOARD = {"apiVersion": "gpu.example.com/v1", "kind": "Board"}
NOT_APPLIED = """
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: everything}
webhooks:
  - name: a.example.com
    clientConfig: {service: {name: hook, namespace: gpus}}
    rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*"]}]
    sideEffects: None
    admissionReviewVersions: [v1]
---
{apiVersion: monitoring.coreos.com/v1, kind: PodMonitor, metadata: {name: gpu}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: elsewhere}
spec:
  policyName: own-node
  paramRef: {name: theirs, namespace: gpus, parameterNotFoundAction: Deny}
  validationActions: [Deny]
"""
REFUSED = """
---
apiVersion: gpu.example.com/v1
kind: Board
metadata: {name: big}
spec:
  slots: 5
---
{apiVersion: gpu.example.com/v1, kind: Board, metadata: {name: odd}, spec: {colour: red}}
---
{apiVersion: gpu.example.com/v2, kind: Board, metadata: {name: new}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: linted}, date: {}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-daemons}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods, secrets]}
  validations:
    - expression: '!request.userInfo.username.endsWith(":daemon-set-controller")'
      message: no daemons
    - {expression: 'object.kind != "Secret"', messageExpression: '"not " + object.data.pin'}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-daemons}
spec: {policyName: no-daemons, validationActions: [Deny]}
---
{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {pin: hunter2}}
"""


@pytest.fixture(autouse=True)
def _in_jail():
    require_jail()


def check(manifest, *words, program=DRIVER):
    flags = ["--settle=0", NOT_FOR_SPEED, "-f-", f"--exec=main={shlex.join(program)}"]
    return cli_json("check", *flags, *words, input=manifest)


def after(*requests, bound_to="pod"):
    script = HERE / "plugins/in_cluster.py"
    return [sys.executable, str(script), bound_to, json.dumps(requests), *DRIVER]


def stages(report):
    return {each["id"]: each["status"] for each in report["stages"]}


def errors(report):
    return [each for each in report["findings"] if each["severity"] == "error"]


def test_a_sound_chart_serves_a_pod_and_no_sandbox_sees_anothers_writes():
    held = {"name": "made", "finalizers": ["example.com/held"]}
    others = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}}\n"
    program = after(
        (201, "POST", "/api/v1/namespaces", {"metadata": held}),
        (201, "POST", "/api/v1/namespaces/made/configmaps", {"metadata": held}),
        (200, "DELETE", f"{MAPS}/doomed"),
        (200, "PATCH", f"{MAPS}/frozen", {"data": {"a": "1"}}),
        (200, "PATCH", f"{MAPS}/frozen", {"data": {"a": "2"}, "immutable": True}),
        (200, "GET", f"{MAPS}/kube-root-ca.crt"),
        (500, "GET", "/api/v1/namespaces/gpus/pods/{pod}/log"),
    )
    manifest = CHART + others % "doomed" + others % "frozen" + NOT_APPLIED
    only = "--only=registration,dra-prepare,kubelet-restart,dra-republish"
    code, report = check(manifest, "--apiserver=real", "--allocate", only, program=program)
    assert (code, noticed(report, "error", "warning")) == (0, set()), report
    assert {statuses(report)[each] for each in only[7:].split(",")} == {"passed"}
    assert {each["subject"] for each in report["not_judged"] if not each["field"]} == {
        "ValidatingWebhookConfiguration/everything",
        "PodMonitor/gpu",
        "ValidatingAdmissionPolicyBinding/elsewhere",
    }
    [unserved] = {each["message"].rpartition(": dial")[2] for each in report["findings"]}
    assert "no-egress" in unserved
    assert "v1.34.3, and stands in for that of 1.35" in report["notes"][-1]


def test_an_unknown_role_and_a_version_that_the_release_lacks_are_not_judged():
    theirs = binding(
        subject("gpu", "gpus"), to="Role/theirs", namespace="kube-system", name="theirs"
    )
    program = after(
        (200, "GET", "/api/v1/namespaces/kube-system/secrets"),
        (403, "GET", "/api/v1/secrets"),
    )
    words = ("--apiserver=real", "--kubelet-version=1.34", "--only=registration,api-requests")
    code, report = check(CHART + documents(theirs), *words, program=program)
    assert (code, noticed(report, "error", "warning")) == (0, {"api-request-denied"}), report
    assert "rights" in [each["field"] for each in report["not_judged"]]

    slices = f"{shlex.join(FAKEPLUGIN)} dra --root-dir={{root}} --kubeconfig={{kubeconfig}}"
    words = ("--apiserver=real", "--kubelet-version=1.33", "--until=register")
    _, report = cli_json("check", *words, "--", *shlex.split(slices), "--version=v1beta1.DRAPlugin")
    assert [(each["subject"], each["field"]) for each in report["not_judged"]] == [
        ("resource.k8s.io/v1", "apiVersion")
    ]


def test_each_refusal_is_one_finding_at_its_line_and_no_pod_runs():
    manifest = CHART + REFUSED
    code, report = check(manifest, "--apiserver=real")
    found = {each["subject"]: each for each in errors(report)}
    expected = {
        "DaemonSet/gpu-dra": ("pod-not-admitted", "template:", "denied request: no daemons"),
        "Board/big": ("object-invalid", "slots: 5", "less than or equal to 4"),
        "Board/odd": ("object-invalid", "colour", 'unknown field "spec.colour"'),
        "Board/new": ("object-invalid", "v2", "does not serve the version"),
        "Secret/s": ("object-invalid", "kind: Secret", "not <Secret key pin>"),
        "ConfigMap/linted": ("object-invalid", "date", "is an unknown field"),
    }
    assert (code, stages(report)["apply"], stages(report)["start"]) == (1, "failed", "skipped")
    assert (found.keys(), len(errors(report))) == (expected.keys(), len(expected))
    for name, (rule, text, words) in expected.items():
        each = found[name]
        assert (each["rule"], words in each["message"]) == (rule, True), each
        assert text in manifest.splitlines()[each["line"] - 1], each


def test_until_apply_needs_no_program(tmp_path):
    (tmp_path / "chart.yaml").write_text(CHART)
    options = {"apiserver": "real", "until": "apply", "kubelet_version": "1.34"}
    report = check_plugin(manifest=tmp_path / "chart.yaml", log_dir=tmp_path, **options)
    assert (report.ok, report.not_judged, report.notes[1:]) == (True, (), ())
    assert report.stages[0].status == "passed"
    assert "Serving securely" in (tmp_path / "run-1/kube-apiserver.log").read_text()


def test_the_guide_shows_what_its_command_prints():
    assert run_page((CHECKOUT / "docs/real-apiserver.md").read_text(), CHECKOUT)


@raises("custom-resource-refused")
def test_a_custom_resource_of_the_plugins_that_its_schema_refuses():
    program = after(
        (422, "POST", BOARDS, BOARD | {"metadata": {"name": "a"}, "spec": {"slots": 5}})
    )
    code, report = check(CHART, "--apiserver=real", "--until=register", program=program)
    [found] = errors(report)
    assert (code, found["rule"]) == (1, "custom-resource-refused")
    assert "spec.slots in body should be less than or equal to 4" in found["message"]


def servers_of(check_pid):
    """The process IDs of a check's two servers."""
    pids = (pid for pid in proc.process_ids() if check_pid in proc.ancestors(pid))
    found = {Path(proc.command_line(pid)[0]).name: pid for pid in pids}
    return {name: found[name] for name in ("etcd", "kube-apiserver")}


def test_two_checks_have_private_servers_that_do_not_outlive_them(tmp_path, stack):
    checks = {}
    for number in (signal.SIGKILL, signal.SIGTERM):
        then = f"--then=sh -c 'touch {tmp_path}/{number}; sleep 1000'"
        words = ["check", "--apiserver=real", "--settle=0", "--only=then", then]
        process = subprocess.Popen([*PLUGINWATCHER, *words, "--", *fake_command("csi")])
        checks[number] = stack.enter_context(process)
        stack.callback(process.kill)
    for number, process in checks.items():
        until((tmp_path / str(number)).exists, timeout=100)
        servers = servers_of(process.pid)
        directory = Path(f"/proc/{servers['etcd']}/cwd").readlink()
        assert directory.stat().st_mode & 0o777 == 0o700
        etcd_ports, [port] = (proc.tcp_ports(next(proc.ancestors(pid))) for pid in servers.values())
        assert not etcd_ports
        assert httpx.get(f"https://127.0.0.1:{port}/version", verify=False).status_code == 401
        process.send_signal(number)
        assert process.wait() in (-signal.SIGKILL, 128 + signal.SIGTERM)
        left = [directory, *(Path(f"/proc/{pid}") for pid in servers.values())]
        until(lambda left=left: not any(map(Path.exists, left)))


def test_under_kubeconfig_the_pod_has_its_account_if_that_exists(cluster, stack):
    flags = [f"--kubeconfig={cluster.kubeconfig()}", "--node-name=own-token", "--allocate"]
    flags += ["--only=dra-slices,api-requests", "--kubelet-version=1.34"]
    code, report = check(CHART, *flags)
    [gap] = [each for each in report["not_judged"] if each["field"] == "rights"]
    assert (code, "not found" in gap["reason"]) == (0, True), report

    # No controller gathers an aggregated role here. The DaemonSet is not needed.
    chart = edited(CHART, "ClusterRole, name: gpu}", "ClusterRole, name: gpu-node}")
    wanted = (each for each in yaml.safe_load_all(chart) if each["kind"] != "DaemonSet")
    objects = yaml.safe_dump_all(each for each in wanted if "Definition" not in each["kind"])
    cluster.create("/api/v1/namespaces", "gpus")
    cluster.kubectl("apply", "--namespace=gpus", "-f-", input=objects)
    spec = {"driver": "a.io", "nodeName": "a", "pool": {"name": "a", "resourceSliceCount": 1}}
    of_admin = {"metadata": {"name": "a"}, "spec": spec}

    def is_in_effect():
        return "own-node" in cluster.http.post(f"{SLICES}?dryRun=All", json=of_admin).text

    stack.callback(until, is_in_effect, expected=False)
    stack.callback(cluster.kubectl, "delete", "--namespace=gpus", "-f-", input=objects)
    until(is_in_effect)

    program = after((403, "GET", "/api/v1/secrets?watch=1"), bound_to="node")
    code, report = check(CHART, *flags, program=program)
    [found] = [each for each in report["findings"] if each["rule"].startswith("api-")]
    assert (code, found["rule"], statuses(report)["dra-slices"]) == (
        0,
        "api-request-denied",
        "passed",
    )
    assert "gpus/gpu may not watch secrets" in found["message"]
    assert "rights" not in [each["field"] for each in report["not_judged"]]
    assert cluster.get("/api/v1/namespaces/gpus/pods")["items"] == []
