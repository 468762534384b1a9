"""The rules on a CSI volume's way to a pod: the driver's mounts, and the lifecycle modes."""

# ruff: noqa: E501 (each case of the tables is one line)

import pytest

from pluginwatcher.lint import concerning, lint
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.paths import MICROK8S
from tests.doctor.planted import Planted
from tests.manifests import CSI, DEVICE, RELEASES, edited, parsed

ROOT, K0S = "/var/lib/kubelet", "/var/lib/k0s/kubelet"
PODS, STAGING = f"{ROOT}/pods", f"{ROOT}/plugins/kubernetes.io/csi"
BOTH_WAYS = "mountPropagation: Bidirectional"


def driver(*mounts, root=ROOT, pod="hostNetwork: false"):
    """Each mount is a hostPath, a mountPath and its other fields. They replace the sound ones."""
    head, _, rest = edited(CSI, ROOT, root, "hostNetwork: false", pod).partition(
        f"            - {{mountPath: {root}/pods"
    )
    middle = rest[rest.index("        - name: registrar") : rest.index("        - {name: pods")]
    for n, (host_path, path, *fields) in enumerate(mounts):
        head += f"            - {{{', '.join([f'name: v{n}', f'mountPath: {path}', *fields])}}}\n"
        volume = f"hostPath: {{path: {host_path}}}" if host_path else "emptyDir: {}"
        middle += f"        - {{name: v{n}, {volume}}}\n"
    return head + middle


def shared(path):
    return path, path, BOTH_WAYS


ELSEWHERE = (PODS, "/pods", BOTH_WAYS)

# A manifest, the root that is named, its one finding, a text on that line, and a text in the fix.
# fmt: off
MISTAKES = {
    "no mount": (driver(), None, "warning pods-mount", "name: driver", f"Mount the hostPath {PODS} at {PODS} in the container driver"),
    "no mount and no privileges": (edited(driver(), "privileged: true", ""), None, "warning pods-mount", "name: driver", "privileged: true"),
    "only the logs of pods": (driver(("/var/log/pods", "/logs")), None, "warning pods-mount", "name: driver", f"Mount the hostPath {PODS}"),
    "only the node's root": (driver(("/", "/host", BOTH_WAYS)), None, "warning pods-mount", "name: driver", f"Mount the hostPath {PODS}"),
    "only the registrar has it": (edited(driver(shared(PODS)), f"            - {{name: v0, mountPath: {PODS}, {BOTH_WAYS}}}\n", "", "name: registry}", f"name: registry}}\n            - {{name: v0, mountPath: {PODS}, {BOTH_WAYS}}}", ":v2.17.0", ":v2.17.0\n          securityContext: {privileged: true}"), None, "warning pods-mount", "name: driver", "container driver"),
    "no propagation": (driver((PODS, PODS)), None, "warning pods-mount", "v0, mountPath", BOTH_WAYS),
    "one way": (driver((PODS, PODS, "mountPropagation: HostToContainer")), None, "warning pods-mount", "HostToContainer", BOTH_WAYS),
    "a root with no propagation": (driver((ROOT, ROOT)), None, "warning pods-mount", "v0, mountPath", BOTH_WAYS),
    "read-only": (driver((*shared(PODS), "readOnly: true")), None, "warning pods-mount", "readOnly", "readOnly: false"),
    "a subPath": (driver((*shared(PODS), "subPath: a")), None, "warning pods-mount", "subPath", "Remove the subPath."),
    "an emptyDir": (driver((None, PODS, BOTH_WAYS)), None, "warning pods-mount", "emptyDir", f"with the path {PODS}"),
    "covered by a private mount": (driver(shared(ROOT), (PODS, PODS)), None, "warning pods-mount", "v1, mountPath", BOTH_WAYS),
    "covered by another volume": (driver(shared(ROOT), ("/srv", PODS, BOTH_WAYS)), None, "warning pods-mount", "/srv", f"v1 to {PODS}"),
    "elsewhere with no propagation": (driver((PODS, "/pods")), None, "warning pods-mount", "v0, mountPath", f"to {PODS}, and set {BOTH_WAYS}"),
    "elsewhere": (driver(ELSEWHERE), None, "error pods-mount", "mountPath: /pods", f"Set the mountPath to {PODS}."),
    "the root is elsewhere": (driver((ROOT, "/kubelet", BOTH_WAYS)), None, "error pods-mount", "mountPath: /kubelet", f"to {ROOT}."),
    "elsewhere by a subPath": (driver((ROOT, "/pods", BOTH_WAYS, "subPath: pods")), None, "error pods-mount", "mountPath: /pods", f"to {PODS}."),
    "elsewhere and private in its place": (driver(ELSEWHERE, (PODS, PODS)), None, "error pods-mount", "v1, mountPath", BOTH_WAYS),
    "elsewhere with hostPID": (driver(ELSEWHERE, pod="hostPID: true"), None, "warning pods-mount", "mountPath: /pods", f"to {PODS}."),
    "elsewhere with the node's root": (driver(ELSEWHERE, ("/", "/host")), None, "warning pods-mount", "mountPath: /pods", f"to {PODS}."),
    "elsewhere with the node's /proc": (driver(ELSEWHERE, ("/proc", "/host/proc")), None, "warning pods-mount", "mountPath: /pods", f"to {PODS}."),
    "the mountPath did not move": (driver((f"{K0S}/pods", PODS, BOTH_WAYS), root=K0S), K0S, "error pods-mount", f"mountPath: {PODS}", f"to {K0S}/pods."),
    "the same with no root named": (driver((f"{K0S}/pods", PODS, BOTH_WAYS), root=K0S), None, "error pods-mount", f"mountPath: {PODS}", f"to {K0S}/pods."),
    "the hostPath did not move": (driver((PODS, f"{K0S}/pods", BOTH_WAYS), root=K0S), K0S, "warning pods-mount", f"path: {PODS}", f"v0 to {K0S}/pods."),
    "neither moved": (driver(shared(PODS), root=K0S), K0S, "error pods-mount", f"path: {PODS}", f"v0 to {K0S}/pods, and set the mountPath to {K0S}/pods."),
    "the whole root did not move": (driver(shared(ROOT), root=K0S), K0S, "error pods-mount", f"path: {ROOT}}}", f"v0 to {K0S},"),
    "a root of another name": (driver(shared("/data/k/pods")), ROOT, "error pods-mount", "path: /data/k", f"v0 to {PODS},"),
    "that root may be the real one": (driver(shared("/data/k/pods")), None, "warning pods-mount", "path: /data/k", f"v0 to {PODS},"),
    "two roots and none is named": (driver(shared(PODS), root=K0S), None, "warning wrong-root", f"path: {PODS}", f"{K0S}/pods"),
    "nothing moved": (CSI, K0S, "error wrong-root", "plugins_registry", K0S),
    "MicroK8s' link is no mountPath": (driver(shared(PODS), root=MICROK8S), MICROK8S, "error pods-mount", f"mountPath: {PODS}", f"Set the mountPath to {MICROK8S}/pods."),
    "a misspelt propagation": (driver((PODS, PODS, "mountPropagation: bidirectional")), None, "error pod-invalid", "bidirectional", "Bidirectional"),
    "staging has no propagation": (driver(shared(PODS), (STAGING, STAGING)), None, "warning staging-mount", "v1, mountPath", BOTH_WAYS),
    "staging is covered": (driver(shared(ROOT), (STAGING, STAGING)), None, "warning staging-mount", "v1, mountPath", BOTH_WAYS),
    "staging is elsewhere": (driver(shared(PODS), (STAGING, "/staging", BOTH_WAYS)), None, "warning staging-mount", "/staging", f"to {STAGING}."),
    "plugins is elsewhere": (driver(shared(PODS), (f"{ROOT}/plugins", "/plugins", BOTH_WAYS)), None, "warning staging-mount", "mountPath: /plugins", f"to {ROOT}/plugins."),
    "staging did not move": (driver(shared(f"{K0S}/pods"), shared(STAGING), root=K0S), K0S, "warning staging-mount", f"path: {STAGING}", f"v1 to {K0S}/plugins/kubernetes.io/csi,"),
    "plugins did not move": (driver(shared(f"{K0S}/pods"), shared(f"{ROOT}/plugins"), root=K0S), K0S, "warning staging-mount", f"path: {ROOT}/plugins}}", f"v1 to {K0S}/plugins,"),
}

WORKING = {
    "no staging": (driver(shared(PODS)), None),
    "the whole root": (driver(shared(ROOT)), ROOT),
    "a parent of the root": (driver(shared("/var/lib")), None),
    "slashes": (driver((f"{ROOT}//pods/", f"{PODS}/", BOTH_WAYS)), f"{ROOT}/"),
    "a subPath": (driver((ROOT, PODS, BOTH_WAYS, "subPath: pods")), None),
    "a second view": (driver(shared(ROOT), ELSEWHERE, (STAGING, "/staging")), None),
    "a shared mount over a private one": (driver((ROOT, ROOT), shared(PODS)), None),
    "plugins only for sockets": (driver(shared(PODS), (f"{ROOT}/plugins", "/plugins")), None),
    "another program's plugins": (driver(shared(PODS), shared("/opt/tool/plugins")), None),
    "its own staging directory": (driver(shared(PODS), (STAGING, STAGING), shared(f"{STAGING}/disk.example.com")), None),
    "k0s": (edited(CSI, ROOT, K0S), K0S),
    "a root of any name": (edited(CSI, ROOT, "/data/k"), None),
    "MicroK8s' link as the hostPath": (driver((PODS, f"{MICROK8S}/pods", BOTH_WAYS), root=MICROK8S), MICROK8S),
    "MicroK8s by its mountPath alone": (driver((PODS, f"{MICROK8S}/pods", BOTH_WAYS)), None),
    "the driver runs outside the pod": (CSI[: CSI.index("        - name: driver")] + CSI[CSI.index("        - name: registrar") :], None),
}
# fmt: on


def verdicts(findings):
    return [f"{each.severity} {each.rule}" for each in findings]


@pytest.mark.parametrize("name", MISTAKES)
def test_a_faulty_mount_gets_one_finding_with_the_value_to_write(name):
    text, root, verdict, on_line, fix = MISTAKES[name]
    findings = lint(parsed(text), root, RELEASES)
    assert verdicts(findings) == [verdict]
    assert on_line in text.splitlines()[findings[0].line - 1]
    assert fix in findings[0].fix


@pytest.mark.parametrize("name", WORKING)
def test_a_sound_mount_gets_no_finding(name):
    text, root = WORKING[name]
    assert lint(parsed(text), root, RELEASES) == []


def test_a_wrong_root_does_not_hide_a_second_mistake():
    findings = lint(parsed(driver((PODS, PODS))), K0S)
    assert verdicts(findings) == ["warning pods-mount", "error wrong-root"]


INLINE = """---
apiVersion: v1
kind: Pod
metadata: {name: user}
spec:
  containers: [{name: main, image: example.com/app:1}]
  volumes: [{name: data, csi: {driver: disk.example.com}}]
"""
NIGHTLY = """---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: "@daily"
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: example.com/app:1}]
          volumes: [{name: data, csi: {driver: disk.example.com}}]
"""
VOLUME = """---
apiVersion: v1
kind: PersistentVolume
metadata: {name: data}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  csi: {driver: disk.example.com, volumeHandle: data}
"""
CLASS = """---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: fast}
provisioner: disk.example.com
"""
UNSUPPORTED = ["error volume-mode-unsupported"]


def with_modes(modes):
    return edited(CSI, "attachRequired: false", f"volumeLifecycleModes: [{modes}]")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CSI + INLINE, UNSUPPORTED),
        (CSI + NIGHTLY, UNSUPPORTED),
        (with_modes("") + INLINE, UNSUPPORTED),
        (with_modes("Persistent") + INLINE, UNSUPPORTED),
        (with_modes("Ephemeral") + VOLUME, UNSUPPORTED),
        (with_modes("Ephemeral") + CLASS, UNSUPPORTED),
        (CSI + VOLUME + CLASS, []),
        (with_modes("Ephemeral") + INLINE, []),
        (with_modes("Ephemeral, Persistent") + INLINE + VOLUME + CLASS, []),
        (CSI + edited(INLINE, "disk", "tape"), []),
        (CSI.partition("---")[0] + INLINE, []),
        (with_modes("ephemeral") + INLINE, ["error object-invalid"]),
        (edited(with_modes("Ephemeral"), "Modes", "Mode") + INLINE, ["error object-invalid"]),
    ],
    ids=lambda value: "" if isinstance(value, str) else None,
)
def test_a_volume_needs_its_mode_in_the_csidriver(text, expected):
    findings = lint(parsed(text), None, RELEASES)
    assert verdicts(findings) == expected
    if expected == UNSUPPORTED:
        assert "disk.example.com" in text.splitlines()[findings[0].line - 1]
        assert "volumeLifecycleModes: [Persistent, Ephemeral]" in findings[0].fix


def test_an_unsupported_mode_concerns_only_its_own_driver():
    manifests = parsed(f"{CSI}---\n{edited(CSI, 'disk', 'tape')}---\n{DEVICE}{INLINE}")
    findings = lint(manifests)
    assert [len(concerning(findings, each)) for each in manifests.plugins] == [1, 0, 0]


def test_an_example_needs_only_one_version_that_has_its_mode(tmp_path):
    for folder, text in {"v1": CSI, "v2": with_modes("Ephemeral"), "examples": INLINE}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "all.yaml").write_text(text)
    assert lint(Manifests.read([str(tmp_path)])) == []


def test_doctor_shows_a_faulty_mount_but_does_not_guess_at_a_drivers_modes():
    inline = "        - {name: own, csi: {driver: disk.example.com}}\n"
    planted = Planted(attaches={"disk.example.com": False})
    planted.daemonset(driver(ELSEWHERE) + inline)
    assert verdicts(planted.lint_findings()) == ["error pods-mount"]
