"""A workload as a PodSpec. tests/e2e/test_podspec.py compares one with a real kubelet's."""

import pytest

from pluginwatcher import SetupError
from pluginwatcher.manifest.pod import pod_spec
from pluginwatcher.model.podspec import Absent, Action, Placement, Probe
from tests.manifests import edited, parsed

POD = """
kind: Pod
metadata: {name: p, namespace: ns, labels: {b: 'x"y', a: z}}
spec:
  terminationGracePeriodSeconds: 0
  initContainers: [{name: first}, {name: beside, restartPolicy: Always}]
  containers:
    - name: main
      args: [$(A), $$(A), $(UNKNOWN), $(LATE), $(A, $A]
      resources: {limits: {cpu: 1500m, memory: 1Gi}}
      envFrom: [{prefix: C_, configMapRef: {name: map}}, {secretRef: {name: gone}}]
      env:
        - {name: A, value: $(C_key)-$(LATE)}
        - {name: LATE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: EMPTY, value: }
        - {name: CPU, valueFrom: {resourceFieldRef: {resource: requests.cpu}}}
        - {name: MIB, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
        - {name: WORD, valueFrom: {secretKeyRef: {name: secret, key: word}}}
        - {name: NO_KEY, valueFrom: {configMapKeyRef: {name: map, key: x, optional: true}}}
      ports: [{name: web, containerPort: 80}]
      livenessProbe: {httpGet: {port: web, path: healthz}, periodSeconds: 2}
      startupProbe: {exec: {command: [$(A), $(LATE)]}}
      lifecycle: {preStop: {exec: {command: [$(A)]}}}
      volumeMounts:
        - {name: host, mountPath: /h, subPathExpr: $(LATE)/x}
        - {name: files, mountPath: /f}
  volumes:
    - {name: host, hostPath: {path: /data, type: Directory}}
    - name: files
      projected:
        defaultMode: 0440
        sources:
          - configMap: {name: map}
          - secret: {name: secret, items: [{key: word, path: a/b, mode: 256}]}
          - downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}
---
{kind: ConfigMap, metadata: {name: map}, data: {key: v}, binaryData: {raw: /w==}}
---
{kind: ConfigMap, metadata: {name: map, namespace: other}, data: {key: wrong}}
---
{kind: Secret, metadata: {name: secret, namespace: ns}, data: {word: aGk=}}
"""


def resolve(text):
    manifests = parsed(text)
    return pod_spec(manifests.choose("p"), manifests, Placement(node_name="n1"))


def test_variables_expand_once_and_in_order():
    main = resolve(POD).containers[2]
    assert main.args == ("v-$(LATE)", "$(A)", "$(UNKNOWN)", "n1", "$(A", "$A")
    assert main.env == {
        "C_key": "v",
        "A": "v-$(LATE)",
        "LATE": "n1",
        "EMPTY": "",
        "CPU": "2",
        "MIB": "1024",
        "WORD": "hi",
    }
    assert main.absent == (
        Absent("Secret", "gone", variable="*"),
        Absent("ConfigMap", "map", "x", optional=True, variable="NO_KEY"),
    )


def test_volumes():
    host, files = resolve(POD).containers[2].mounts
    assert (host.volume.host_path, host.sub_path, host.read_only) == ("/data", "n1/x", False)
    assert (files.read_only, files.volume.mode, files.volume.modes) == (True, 0o440, {"a/b": 0o400})
    assert files.volume.files == {
        "key": b"v",
        "raw": b"\xff",
        "a/b": b"hi",
        "labels": b'a="z"\nb="x\\"y"',
    }


def test_roles_hooks_and_probes():
    pod = resolve(POD)
    main = pod.containers[2]
    assert [each.role for each in pod.containers] == ["init", "native sidecar", "main"]
    assert (pod.name, pod.namespace, pod.grace_period) == ("p", "ns", 0)
    assert main.liveness_probe == Probe(
        action=Action(kind="httpGet", port=80, path="/healthz"), period=2
    )
    assert main.startup_probe.action.command == ("$(C_key)-$(LATE)", "")
    assert main.pre_stop.command == ("$(A)",)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("path: a/b", "path: ../b", "stays inside the volume"),
        ("$(LATE)/x", "a/../..", "stays inside the volume"),
        ("data: {key: v}", "data: {key: v, ../a: v}", "no file name"),
        ("aGk=", "a?", "a string of base64"),
        ("1500m", "lots", "should be a quantity"),
        ("spec.nodeName", "spec.nodename", "no pod can refer to"),
        ("- {name: EMPTY, value: }", "- {name: A, value: $(A)$(A)}\n        " * 40, "over 2 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_what_no_node_would_run_is_refused(old, new, cause):
    with pytest.raises(SetupError, match=cause):
        resolve(edited(POD, old, new))
