"""Each mistake gets its rule, its line and the value to write. What works gets no error."""

# ruff: noqa: E501 (each case of the tables is one line)

import re

import pytest

from pluginwatcher.lint import LINT_RULES, REFUSALS, RULE_IDS, concerning, lint
from pluginwatcher.lint.input import LintedInput
from tests.manifests import CSI, DEVICE, DRA, RELEASES, edited, parsed

K0S = "/var/lib/k0s/kubelet"
MICROK8S = "/var/snap/microk8s/common/var/lib/kubelet"
DIRECTORY = "/var/lib/kubelet/plugins/disk.example.com"
SOCKET = f"{DIRECTORY}/csi.sock"
ADVERTISED = f"path={SOCKET}"
SOCKET_VOLUME = f"hostPath: {{path: {DIRECTORY}}}"
REGISTRY = "path: /var/lib/kubelet/plugins_registry"
DEVICES = "/var/lib/kubelet/device-plugins"
ENDPOINT = "- --http-endpoint=:9809"
PROBE = "livenessProbe: {httpGet: {path: /healthz, port: 9809}}"
NEXT = "\n            - "
FIELD = "\n          "
NON_ROOT = f"{FIELD}securityContext: {{runAsUser: 1000}}"
IMAGE = "image: example.com/disk:1.0"
ON_HOST = edited(CSI, "hostNetwork: false", "hostNetwork: true")
SECOND = edited(CSI, "disk", "tape")
CONFIG_MAP = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: x}}\n"
CONTROLLER = """---
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller}
spec:
  selector: {matchLabels: {app: controller}}
  template:
    metadata: {labels: {app: controller}}
    spec:
      hostNetwork: true
      containers:
        - name: driver
          image: example.com/disk:1.0
          args: [--endpoint=unix:///csi/csi.sock]
          ports: [{containerPort: 9100}]
          volumeMounts: [{name: own, mountPath: /csi}]
      volumes: [{name: own, emptyDir: {}}]
"""
PROXY = """- name: proxy
          image: example.com/proxy:1
          env: [{name: FROM, value: "unix:///s/csi.sock"}, {name: TO, value: "unix:///s/in.sock"}]
          volumeMounts: [{name: socket, mountPath: /s}]
        - name: liveness"""
PROXIED = edited(CSI, "///csi/csi.sock", "///csi/in.sock", "- name: liveness", PROXY)
TOLD_DRA = edited(
    DRA,
    "args: []",
    "args: [--kubelet-registrar-directory-path, /var/lib/kubelet/plugins_registry,"
    " --kubelet-plugins-directory-path=/var/lib/kubelet/plugins]",
)


def hook(script):
    return f"{FIELD}lifecycle: {{preStop: {{exec: {{command: [/bin/sh, -c, '{script}']}}}}}}"


def both(second, first=CSI):
    return f"{first}---\n{second}"


def selecting(text, label):
    return edited(text, "kubernetes.io/os: linux", label)


def requiring(*terms):
    terms = ", ".join(f"{{matchExpressions: [{each}]}}" for each in terms)
    required = f"requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{terms}]}}"
    return edited(CSI, "hostNetwork: false", f"affinity: {{nodeAffinity: {{{required}}}}}")


# A manifest, its one finding, a text on the finding's line, and a text in the fix or the message.
# fmt: off
MISTAKES = {
    "a device plugin is not root": (edited(DEVICE, ":1.0", f":1.0{NON_ROOT}"), "error non-root-denied", "runAsUser", "cannot make its socket in /var/lib/kubelet/device-plugins"),
    "a DRA driver is not root": (edited(DRA, "      containers:", "      securityContext: {runAsUser: 7, fsGroup: 7}\n      containers:"), "error non-root-denied", "runAsUser", "runs as user 7"),
    "the registrar is not root": (edited(CSI, ":v2.17.0", f":v2.17.0{NON_ROOT}"), "error non-root-denied", "runAsUser", "/var/lib/kubelet/plugins_registry"),
    "the driver is not root": (edited(CSI, "{privileged: true}", "{privileged: true, runAsUser: 1000}"), "error non-root-denied", "runAsUser", DIRECTORY),
    "livenessprobe is not root": (edited(CSI, ":v2.19.0", f":v2.19.0{NON_ROOT}"), "warning non-root-denied", "runAsUser", "only if the driver changes its mode"),
    "a stock sidecar may not be root": (edited(CSI, ":v2.19.0", f":v2.19.0{FIELD}securityContext: {{runAsNonRoot: true}}"), "error container-not-created", "runAsNonRoot", "its image will run as root"),
    "root is both asked for and forbidden": (edited(DEVICE, ":1.0", f":1.0{FIELD}securityContext: {{runAsNonRoot: true, runAsUser: 0}}"), "error container-not-created", "runAsNonRoot", "runAsUser is 0"),
    "a memory limit in thousandths": (edited(CSI, IMAGE, f"{IMAGE}{FIELD}resources: {{limits: {{memory: 100m}}}}"), "error memory-limit-too-low", "100m", "100Mi"),
    "a memory limit below a stock sidecar's": (edited(CSI, PROBE, f"{PROBE}{FIELD}resources: {{limits: {{memory: 2Mi}}}}"), "error memory-limit-too-low", "2Mi", "Raise"),
    "a pod's memory limit with no unit": (edited(CSI, "hostNetwork: false", "resources: {limits: {memory: 128}}"), "error memory-limit-too-low", "memory: 128", "Raise"),
    "another directory is advertised": (edited(CSI, ADVERTISED, "path=/var/lib/kubelet/plugins/x/csi.sock"), "error endpoint-missing", "plugins/x", SOCKET),
    "the container's path is advertised": (edited(CSI, ADVERTISED, "path=/plugin/csi.sock"), "error endpoint-missing", "path=/plugin/", SOCKET),
    "a relative path is advertised": (edited(CSI, ADVERTISED, "path=csi.sock"), "error endpoint-missing", "path=csi.sock", SOCKET),
    "a URL is advertised": (edited(CSI, ADVERTISED, f"path=unix://{SOCKET}"), "error endpoint-not-a-path", "path=unix", f"to {SOCKET}"),
    "the last flag wins": (edited(CSI, ENDPOINT, f"{ENDPOINT}{NEXT}-kubelet-registration-path{NEXT}/x.sock"), "error endpoint-missing", "- /x.sock", SOCKET),
    "the socket's hostPath moved": (edited(CSI, SOCKET_VOLUME, "hostPath: {path: /srv/x}"), "error endpoint-missing", "/srv/x", f"socket to {DIRECTORY}."),
    "the socket is on an emptyDir": (edited(CSI, SOCKET_VOLUME, "emptyDir: {}"), "error endpoint-missing", "emptyDir", f"with the path {DIRECTORY}"),
    "a subPath is not advertised": (edited(CSI, ", name: socket}", ", name: socket, subPath: a}"), "error endpoint-missing", ADVERTISED, f"{DIRECTORY}/a/csi.sock"),
    "the registrar misses the proxy": (edited(PROXIED, "=/plugin/csi.sock", "=/plugin/x.sock"), "error endpoint-missing", "x.sock", "to /plugin/csi.sock"),
    "the driver has another file": (edited(CSI, "///csi/csi.sock", "///csi/x.sock"), "error csi-socket-mismatch", "x.sock", "CSI_ENDPOINT to unix:///csi/csi.sock"),
    "the driver has no volume": (edited(CSI, "- {mountPath: /csi, name: socket}", ""), "error csi-socket-mismatch", "CSI_ENDPOINT,", "volume socket at /csi"),
    "the driver has another volume": (edited(CSI, "/csi, name: socket", "/csi, name: pods"), "error csi-socket-mismatch", "/csi, name", "volume socket at /csi"),
    "a flag overrides the variable": (edited(CSI, "$(CSI_ENDPOINT)", "/csi/x.sock"), "error csi-socket-mismatch", "x.sock", "--endpoint to /csi/csi.sock"),
    "the registrar has another file": (edited(CSI, "=/plugin/csi.sock", "=/plugin/x.sock"), "error csi-socket-mismatch", "x.sock", "to /plugin/csi.sock"),
    "the registrar has the default": (edited(CSI, "- --csi-address=/plugin/csi.sock", ""), "error csi-socket-mismatch", "name: registrar", "Add --csi-address=/plugin/csi.sock"),
    "the registrar has no address": (edited(CSI, "=/plugin/csi.sock", "="), "error csi-socket-mismatch", "--csi-address=", "is empty"),
    "livenessprobe has another file": (edited(CSI, "/probe/csi.sock", "/probe/x.sock"), "error csi-socket-mismatch", "x.sock", "to /probe/csi.sock"),
    "the registry lacks a slash": (edited(CSI, REGISTRY, "path: /var/lib/kubeletplugins_registry"), "error socket-ignored", "kubeletplugins", "to /var/lib/kubelet/plugins_registry"),
    "the registry is plugins": (edited(CSI, REGISTRY, "path: /var/lib/kubelet/plugins"), "error socket-ignored", "name: registry, host", "to /var/lib/kubelet/plugins_registry"),
    "the registry is hidden": (edited(CSI, REGISTRY, f"{REGISTRY}/.a"), "error socket-ignored", "/.a", "dot"),
    "the registry is mounted elsewhere": (edited(CSI, "/registration,", "/reg,"), "error socket-ignored", "name: registrar", "Add --plugin-registration-path=/reg."),
    "only the registry moved": (edited(CSI, REGISTRY, f"path: {K0S}/plugins_registry"), "error wrong-root", K0S, "to /var/lib/kubelet/plugins_registry"),
    "only the pods moved": (edited(CSI, "path: /var/lib/kubelet/pods", f"path: {K0S}/pods"), "warning wrong-root", K0S, "to /var/lib/kubelet/pods"),
    "the registry is read-only": (edited(CSI, "name: registry}", "name: registry, readOnly: true}"), "error socket-read-only", "readOnly", "readOnly: false"),
    "the driver's mount is read-only": (edited(CSI, "/csi, name: socket", "/csi, name: socket, readOnly: yes"), "error socket-read-only", "readOnly", "volume socket"),
    "the advertised path has 108 bytes": (edited(CSI, "plugins/disk.example.com", "plugins/" + "x" * 74), "error socket-path-too-long", "registration-path", "108 bytes"),
    "the registrar's path is too long": (edited(CSI, REGISTRY, f"{REGISTRY}/{'x' * 48}"), "error socket-path-too-long", "--drivername", "108 bytes"),
    "a path reads as a URL": (edited(CSI, "plugins/disk.example.com", "plugins/a#b"), "error socket-path-misread", "registration-path", '"#"'),
    "a variable is undefined": (edited(CSI, ADVERTISED, "path=$(SOCK)"), "error variable-undefined", "$(SOCK)", "Add SOCK"),
    "the driver's variable is undefined": (edited(CSI, "name: CSI_ENDPOINT", "name: OTHER"), "error variable-undefined", "--endpoint", "Add CSI_ENDPOINT"),
    "a variable comes too late": (edited(CSI, '///csi/csi.sock"}', '//$(D)/csi.sock"}, {name: D, value: /csi}'), "error variable-undefined", "$(D)", "Define D above"),
    "a variable is a shell's": (edited(CSI, "=/plugin/csi.sock", "=${A}", PROBE, f"{PROBE}{FIELD}env: [{{name: A, value: /plugin/csi.sock}}]"), "error variable-undefined", "${A}", "Write $(A)"),
    "a hostPath has a variable": (edited(CSI, REGISTRY, "path: '$(ROOT)/plugins_registry'"), "error variable-undefined", "$(ROOT)", "expands nothing"),
    "no path is advertised": (edited(CSI, f"- --kubelet-registration-{ADVERTISED}", ""), "error sidecar-flags-invalid", "name: registrar", f"Add --kubelet-registration-{ADVERTISED}"),
    "a flag is misspelt": (edited(CSI, "--kubelet-registration", "--kublet-registration"), "error sidecar-flags-invalid", "kublet", "Write --kubelet-registration-path"),
    "a flag was taken away": (edited(CSI, ENDPOINT, f"{ENDPOINT}{NEXT}--logtostderr"), "error sidecar-flags-invalid", "logtostderr", "v2.17.0 exits 2"),
    "a flag may be new": (edited(CSI, ENDPOINT, f"{ENDPOINT}{NEXT}--novel", "v2.17.0", "v2.40.0"), "warning sidecar-flags-invalid", "novel", "newer"),
    "a duration has no unit": (edited(CSI, ENDPOINT, f"{ENDPOINT}{NEXT}--timeout=30"), "error sidecar-flags-invalid", "timeout", "invalid value"),
    "two words are one": (edited(CSI, ENDPOINT, f"{ENDPOINT}{NEXT}--v 5"), "error sidecar-flags-invalid", "--v 5", "Write --v=5"),
    "a log format is in capitals": (edited(CSI, ENDPOINT, f"{ENDPOINT}{NEXT}--logging-format=JSON"), "error sidecar-flags-invalid", "JSON", "text or json"),
    "an address lacks a slash": (edited(CSI, "address=/plugin", "address=unix://plugin"), "error sidecar-flags-invalid", "unix://plugin", "to unix:///plugin/csi.sock"),
    "an endpoint is only a port": (edited(CSI, "endpoint=:9809", "endpoint=9809"), "error sidecar-flags-invalid", "endpoint=9809", "the form :PORT"),
    "a release's /healthz expires": (edited(CSI, "v2.17.0", "v2.11.0"), "error sidecar-release-broken", "v2.11.0", "Use v2.11.1"),
    "a release has no /healthz": (edited(CSI, "v2.17.0", "v2.5.0"), "error sidecar-release-broken", "v2.5.0", "Use v2.5.1"),
    "a broken /healthz is not asked": (edited(CSI, "v2.17.0", "v2.11.0", PROBE, ""), "info socket-not-recreated", "name: registrar", "needs v2.11.1"),
    "two flags conflict": (edited(CSI, ENDPOINT, f"{ENDPOINT}{NEXT}--health-port=9000"), "error sidecar-flags-invalid", "http-endpoint", "only one of"),
    "a stray word hides a flag": (edited(CSI, ENDPOINT, f"{ENDPOINT}{NEXT}stray{NEXT}--v=5"), "warning sidecar-flags-invalid", "stray", "reads no flag after"),
    "the registrar runs as its probe": (edited(CSI, ENDPOINT, f"{ENDPOINT}{NEXT}--mode=kubelet-registration-probe"), "error sidecar-flags-invalid", "--mode", "Remove --mode"),
    "a subPathExpr's variable is unknown": (edited(CSI, "name: registry}", "name: registry, subPathExpr: $(U)}"), "error container-not-created", "$(U)", "Give U a value"),
    "a subPathExpr's variable is empty": (edited(CSI, "name: pods, m", "subPathExpr: $(E), name: pods, m", "env: [", "env: [{name: E}, "), "error container-not-created", "$(E)", "missing value for E"),
    "a variable's key is missing": (edited(CSI, "env: [", "env: [{name: K, valueFrom: {configMapKeyRef: {name: c, key: b}}}, ") + CONFIG_MAP, "error container-not-created", "name: K", "Add b to the ConfigMap c"),
    "a volume's key is missing": (edited(CSI, "volumes:", "volumes:\n        - {name: c, configMap: {name: c, items: [{key: b, path: b}]}}", "- {mountPath: /probe,", f"- {{mountPath: /c, name: c}}{NEXT}{{mountPath: /probe,") + CONFIG_MAP, "error container-not-created", "items:", "has no key b"),
    "a sidecar listens on localhost": (edited(CSI, "endpoint=:9809", "endpoint=localhost:9809"), "error probe-port-unserved", "port: 9809", "Listen on :9809"),
    "a surge with a port of the node": (edited(DRA, "args: []", "ports: [{containerPort: 1, hostPort: 81}]"), "warning port-conflict", "maxSurge", "port 81"),
    "the socket is in the registry": (edited(CSI, "plugins/disk", "plugins_registry/disk"), "warning not-a-registration-socket", "registration-path", DIRECTORY),
    "the CSIDriver has another name": (edited(CSI, "{name: disk.example.com}", "{name: x.example.com}"), "warning csidriver-name-mismatch", "x.example.com", "CSIDriver disk.example.com"),
    "a surge": (edited(CSI, "maxSurge: 0", "maxSurge: 10%, maxUnavailable: 0"), "warning upgrade-loses-socket", "maxSurge", "maxSurge: 0"),
    "a hook deletes the socket": (edited(CSI, IMAGE, IMAGE + hook("sync; rm -f /csi/*.sock")), "warning prestop-deletes-socket", "preStop", "/csi/*.sock"),
    "a hook deletes the registrar's": (edited(CSI, PROBE, PROBE + hook("rm /registration/disk.example.com-reg.sock"), "registry.k8s.io/sig-storage", "example.com"), "warning prestop-deletes-socket", "preStop", "-reg.sock"),
    "a hook has no shell": (edited(CSI, PROBE, PROBE + hook("rm -rf /registration/*")), "warning prestop-cannot-run", "preStop", "/bin/sh"),
    "a probe does nothing": (edited(CSI, PROBE, "livenessProbe: {exec: {command: [/csi-node-driver-registrar, --mode=kubelet-registration-probe]}}"), "warning probe-always-passes", "--mode", "port 9809"),
    "a probe's port has no such name": (edited(CSI, "port: health", "port: helth"), "warning probe-port-unserved", "helth", "no port named helth"),
    "a probe's port is closed": (edited(CSI, ENDPOINT, ""), "warning probe-port-unserved", "port: 9809", "Add --http-endpoint=:9809"),
    "two sidecars have one port": (edited(CSI, "9809", "9808"), "error port-conflict", "name: liveness", "such as 9809"),
    "the driver has the registrar's port": (edited(CSI, "9808}]", "9808}, {containerPort: 9809}]"), "error port-conflict", "http-endpoint", "such as 9810"),
    "the driver listens on livenessprobe's": (edited(CSI, "- --drivername", f"- --metrics-address=:9808{NEXT}--drivername"), "error port-conflict", "metrics", "port 9808"),
    "a host port is declared twice": (edited(ON_HOST, "v2.19.0", f"v2.19.0{FIELD}ports: [{{containerPort: 9808}}]"), "error pod-not-admitted", "[{containerPort: 9808", "another port"),
    "two DaemonSets have one port": (both(edited(ON_HOST, "disk", "tape", "9809", "9810"), ON_HOST), "error port-conflict", "containerPort", "stays Pending"),
    "a controller has the port": (ON_HOST + edited(CONTROLLER, "9100", "9809"), "warning port-conflict", "containerPort: 9809", "cannot start"),
    "two drivers have one socket": (both(edited(SECOND, "plugins/tape", "plugins/disk")), "error socket-shared", SOCKET_VOLUME, SOCKET),
    "two drivers have one name": (both(edited(SECOND, "name=tape", "name=disk", "{name: tape.", "{name: disk.")), "error socket-shared", "--drivername", "disk.example.com-reg.sock"),
    "labels decide if they meet": (both(selecting(edited(SECOND, "plugins/tape", "plugins/disk"), "a: b"), selecting(CSI, "c: d")), "warning socket-shared", SOCKET_VOLUME, "any node that runs both"),
    "a controller has the socket": (CSI + edited(CONTROLLER, "emptyDir: {}", SOCKET_VOLUME), "warning socket-shared", "name: own, hostPath", SOCKET),
    "device-plugins moved with the root": (edited(DEVICE, "{path: /var/lib/kubelet", f"{{path: {K0S}"), "error device-plugins-mount", K0S, f"to {DEVICES}."),
    "device-plugins is misspelt": (edited(DEVICE, "kubelet/device-plugins", "kubelet/device_plugins"), "error device-plugins-mount", "hostPath", f"to {DEVICES}."),
    "device-plugins is an emptyDir": (edited(DEVICE, f"hostPath: {{path: {DEVICES}}}", "emptyDir: {}"), "error device-plugins-mount", "emptyDir", f"path {DEVICES}"),
    "device-plugins is not mounted": (edited(DEVICE, f"- {{name: sockets, mountPath: {DEVICES}}}", ""), "error device-plugins-mount", "hostPath", f"sockets at {DEVICES}"),
    "only kubelet.sock is mounted": (edited(DEVICE, DEVICES, f"{DEVICES}/kubelet.sock"), "error device-plugins-mount", "hostPath", "as a directory"),
    "only the mountPath moved": (edited(DEVICE, "mountPath: /var/lib/kubelet", f"mountPath: {K0S}"), "warning device-plugins-mount", K0S, f"to {DEVICES}"),
    "device-plugins is read-only": (edited(DEVICE, "sockets, mountPath", "sockets, readOnly: true, mountPath"), "error socket-read-only", "readOnly", "readOnly: false"),
    "a DRA registry is misspelt": (edited(DRA, REGISTRY, "path: /var/lib/kubelet/plugin_registry"), "error socket-ignored", "plugin_registry", "to /var/lib/kubelet/plugins_registry"),
    "only a DRA driver's hostPaths moved": (edited(DRA, "{path: /var/lib/kubelet", f"{{path: {K0S}"), "error endpoint-missing", f"{K0S}/plugins}}", f"mount it at {K0S}/plugins"),
    "a DRA driver is told of no mount": (edited(TOLD_DRA, "path=/var/lib/kubelet/plugins", "path=/data"), "error endpoint-missing", "args", "Mount the hostPath /data"),
    "a DRA registry is read-only": (edited(TOLD_DRA, "registry, mountPath", "registry, readOnly: true, mountPath"), "error socket-read-only", "readOnly", "volume registry"),
    "a variable from an absent ConfigMap": (edited(CSI, ADVERTISED, "path=$(SOCK)", PROBE, f"{PROBE}{FIELD}envFrom: [{{configMapRef: {{name: c}}}}]"), "info pod-not-followed", "name: disk-node", "$(SOCK) in registrar needs"),
    "a reader of device-plugins": (edited(DEVICE, "widget-device-plugin", "exporter", "sockets, mountPath", "sockets, readOnly: true, mountPath"), "info pod-not-followed", "name: widgets", "cannot write"),
    "the registrar's address is relative": (edited(CSI, "=/plugin/csi.sock", "=csi.sock"), "info pod-not-followed", "name: disk-node", "csi.sock, which is no plain path"),
    "a path has a stray dollar": (edited(CSI, ADVERTISED, "path=$ROOT/csi.sock"), "info pod-not-followed", "name: disk-node", "$ROOT/csi.sock, which"),
    "a pod of no known type": (edited(DRA, "gpu-dra", "gpu"), "info pod-not-followed", "name: gpu", "which type"),
    "a pod with only the root": (edited(DEVICE, "/device-plugins", ""), "info pod-not-followed", "name: widgets", "whole root"),
    "a node driver with no registrar": (CSI + edited(CONTROLLER, "Deployment", "DaemonSet", "emptyDir: {}", "hostPath: {path: /var/lib/kubelet/plugins/b}"), "info pod-not-followed", "name: controller", "no registrar"),
    "the upstream image has no shell": (edited(CSI, "- --csi-address=/plugin/csi.sock" + NEXT, "- /csi-node-driver-registrar --csi-address=/plugin/csi.sock ", NEXT + "--http", " --http", "registrar:v2.17.0", f"registrar:v2.17.0{FIELD}command: [sh, -c]"), "error registrar-cannot-run", "[sh, -c]", "no shell"),
    "the registrar is an init container": (edited(CSI, "        - name: registrar", "      initContainers:\n        - name: registrar", PROBE, "", "livenessprobe:v2.19.0", f"livenessprobe:v2.19.0{FIELD}restartPolicy: Always"), "error registrar-cannot-run", "name: registrar", "restartPolicy: Always"),
    "Linux has a capital": (selecting(CSI, "kubernetes.io/os: Linux"), "error no-node-matches", "os: Linux", 'Write linux in place of "Linux"'),
    "a distribution is the system": (selecting(CSI, "beta.kubernetes.io/os: ubuntu"), "error no-node-matches", "ubuntu", "Write linux"),
    "uname's architecture": (selecting(CSI, "kubernetes.io/arch: x86_64"), "error no-node-matches", "x86_64", "Write amd64"),
    "no label has such a value": (selecting(CSI, "pool: a b"), "error pod-invalid", "a b", "not a label value"),
    "os.name has a capital": (edited(CSI, "hostNetwork: false", "os: {name: Linux}"), "error pod-invalid", "os: {", "Write linux"),
    "an affinity is misspelt": (requiring("{key: kubernetes.io/arch, operator: In, values: [aarch64]}"), "error no-node-matches", "aarch64", "Write arm64"),
    "an affinity contradicts the selector": (requiring("{key: kubernetes.io/os, operator: In, values: [windows]}"), "error no-node-matches", "windows", "os=linux and for kubernetes.io/os=windows"),
    "a label is there and is not": (requiring("{key: a, operator: Exists}, {key: a, operator: DoesNotExist}"), "error no-node-matches", "affinity", "a Exists and for a DoesNotExist"),
    "an operator is misspelt": (requiring("{key: a, operator: in, values: [b]}"), "error pod-invalid", "affinity", "Write In"),
    "an affinity lists no value": (requiring("{key: a, operator: In, values: []}"), "error pod-invalid", "affinity", "values"),
    "a probe's port is a quoted number": (edited(CSI, "port: health", "port: '9808'"), "error pod-invalid", "'9808'", "9808"),
    "an affinity term is empty": (requiring(""), "error no-node-matches", "affinity", "selects no node"),
    "no tolerations": (edited(DEVICE, "[{operator: Exists}]", "[]"), "info tolerations-missing", "tolerations", "operator: Exists"),
    "no probe of the registrar": (edited(CSI, PROBE, ""), "info socket-not-recreated", "name: registrar", "port 9809"),
}

WORKING = {
    "root opens the directory first": edited(DEVICE, ":1.0", f":1.0{NON_ROOT}", "      containers:", "      initContainers: [{name: chown, image: example.com/tools:1, volumeMounts: [{name: sockets, mountPath: /s}]}]\n      containers:"),
    "only the image can say who runs": edited(DEVICE, ":1.0", f":1.0{FIELD}securityContext: {{runAsNonRoot: true}}"),
    "csi": CSI,
    "device": DEVICE,
    "dra": DRA,
    "dra with flags": TOLD_DRA,
    "any one root": edited(CSI, "/var/lib/kubelet", "/data/k"),
    "dra under any root": edited(TOLD_DRA, "/var/lib/kubelet", K0S),
    "dra with only its own directory": edited(TOLD_DRA, "/plugins}", "/plugins/gpu.example.com}"),
    "dra under a prefix": edited(DRA, "mountPath: /", "mountPath: /host/"),
    "slashes": edited(CSI, REGISTRY, "path: /var/lib//kubelet/plugins_registry/", ADVERTISED, f"path=/{SOCKET}"),
    "a socket outside the root": edited(CSI, DIRECTORY, "/run/disk"),
    "a link to /run": edited(CSI, f"path={DIRECTORY}", "path=/var/run/disk", DIRECTORY, "/run/disk"),
    "107 bytes": edited(CSI, "plugins/disk.example.com", "plugins/" + "x" * 73),
    "a subdirectory of the registry": edited(CSI, REGISTRY, f"{REGISTRY}/disk"),
    "a subPath": edited(CSI, SOCKET_VOLUME, "hostPath: {path: /var/lib/kubelet}", ", name: socket}", ", name: socket, subPath: plugins/disk.example.com}"),
    "another registration path": edited(CSI, "/registration,", "/reg,", ENDPOINT, f"{ENDPOINT}{NEXT}--plugin-registration-path=/reg"),
    "a read-only client": edited(CSI, "/plugin, name: socket", "/plugin, name: socket, readOnly: true"),
    "a small memory limit": edited(CSI, IMAGE, f"{IMAGE}{FIELD}resources: {{limits: {{memory: 2Mi}}}}"),
    "a memory limit of 0, which is none": edited(CSI, IMAGE, f"{IMAGE}{FIELD}resources: {{limits: {{memory: 0}}}}"),
    "one slash": edited(CSI, "unix:///csi", "unix:/csi"),
    "two slashes": edited(CSI, "unix:///csi", "unix://csi"),
    "a proxy": PROXIED,
    "a path that the driver fills in": edited(CSI, "///csi/csi.sock", "///csi/name-replace/csi.sock"),
    "a driver with no flag": edited(CSI, "- --endpoint=$(CSI_ENDPOINT)", "", "CSI_ENDPOINT", "UNUSED", "///csi/csi.sock", "///x.sock"),
    "an endpoint of another kind": edited(CSI, "$(CSI_ENDPOINT)", "https://example.com"),
    "a driver under a shell": edited(CSI, IMAGE, f"{IMAGE}{FIELD}command: [chroot, /host, disk]", "///csi/csi.sock", f"//{SOCKET}"),
    "a level from an absent Secret": edited(CSI, ENDPOINT, f"{ENDPOINT}{NEXT}--v=$(V)", PROBE, f"{PROBE}{FIELD}env: [{{name: V, valueFrom: {{secretKeyRef: {{name: s, key: v}}}}}}]"),
    "an optional key": edited(CSI, "env: [", "env: [{name: K, valueFrom: {configMapKeyRef: {name: c, key: b, optional: true}}}, ") + CONFIG_MAP,
    "a subPathExpr from an absent Secret": edited(CSI, "name: pods, m", "subPathExpr: $(E), name: pods, m", IMAGE, f"{IMAGE}{FIELD}envFrom: [{{secretRef: {{name: s}}}}]"),
    "a probe of the node's localhost": edited(ON_HOST, "endpoint=:9809", "endpoint=localhost:9809", "port: 9809", "port: 9809, host: localhost"),
    "an old version's flag": edited(CSI, ENDPOINT, f"{ENDPOINT}{NEXT}--logtostderr", "v2.17.0", "v2.10.1"),
    "a broken exec probe is not used": edited(CSI, "v2.17.0", "v2.6.0"),
    "a vendor's version": edited(CSI, ENDPOINT, f"{ENDPOINT}{NEXT}--logtostderr", "csi-node-driver-registrar:v2.17.0", "ose-csi-node-driver-registrar-rhel9:v4.16"),
    "a renamed registrar": edited(CSI, "registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.17.0", "example.com/reg:1", ENDPOINT, f"{ENDPOINT}{NEXT}--its-own"),
    "a hook that deletes something else": edited(CSI, IMAGE, IMAGE + hook("rm /csi/lock; ls /csi/csi.sock")),
    "a surge with a directory for each pod": edited(CSI, "maxSurge: 0", "maxSurge: 1, maxUnavailable: 0", "name: registry}", "name: registry, subPathExpr: $(U)}", PROBE, f"{PROBE}{FIELD}env: [{{name: U, valueFrom: {{fieldRef: {{fieldPath: metadata.uid}}}}}}]"),
    "a surge that is not used": edited(CSI, "{rollingUpdate: {maxSurge: 0}}", "{type: OnDelete, rollingUpdate: {maxSurge: 1}}"),
    "livenessprobe declares its port too": edited(CSI, "v2.19.0", f"v2.19.0{FIELD}ports: [{{containerPort: 9808}}]"),
    "another protocol": edited(CSI, "9808}]", "9808}, {containerPort: 9809, protocol: UDP}]"),
    "one value of two is right": requiring("{key: kubernetes.io/arch, operator: In, values: [x86_64, amd64]}"),
    "one term of two is right": requiring("", "{key: a, operator: Exists}"),
    "a label of the cluster's own": selecting(CSI, "example.com/os: Linux"),
    "two drivers": both(SECOND),
    "one object twice": both(ON_HOST, ON_HOST),
    "one driver for two kinds of node": both(selecting(edited(ON_HOST, "disk-node", "arm"), "arch: arm64"), selecting(ON_HOST, "arch: amd64")),
    "a Windows twin": both(selecting(edited(CSI, "disk-node", "win", "/var/lib", "/x"), "kubernetes.io/os: windows")),
    "a controller": ON_HOST + CONTROLLER,
    "a device plugin's own mountPath": edited(DEVICE, f"mountPath: {DEVICES}", "mountPath: /device-plugin"),
    "a device plugin on MicroK8s": edited(DEVICE, "{path: /var/lib/kubelet", f"{{path: {MICROK8S}"),
}
# fmt: on


def verdicts(findings):
    return [f"{each.severity} {each.rule}" for each in findings]


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_gets_its_rule_line_and_fix(name):
    text, verdict, on_line, said = MISTAKES[name]
    findings = lint(parsed(text), None, RELEASES)
    if not verdict.startswith("info"):
        findings = [each for each in findings if each.severity != "info"]
    assert verdicts(findings) == [verdict]
    assert on_line in text.splitlines()[findings[0].line - 1]
    assert said in f"{findings[0].message} {findings[0].fix}"


@pytest.mark.parametrize("name", WORKING)
def test_what_works_has_no_finding(name):
    manifests = parsed(WORKING[name])
    assert manifests.plugins
    assert lint(manifests, None, RELEASES) == []


@pytest.mark.parametrize("text", [DEVICE, DRA], ids=["device", "DRA"])
def test_no_other_type_gets_a_csi_drivers_advice(text):
    removing = hook(
        "rm /var/lib/kubelet/device-plugins/a.sock /var/lib/kubelet/plugins_registry/a.sock"
    )
    texts = [each for each, *_ in MISTAKES.values() if "disk" not in each]
    findings = [each for one in texts for each in lint(parsed(one))]
    findings += lint(parsed(edited(text, ":1.0", f":1.0{removing}")), K0S)
    assert {"prestop-deletes-socket", "endpoint-missing"} <= {each.rule for each in findings}
    for each in findings:
        assert not re.search(
            "CSI|registrar|registration-path", f"{each.expected} {each.fix} {each.kubelet_error}"
        )


FILE_PROBE = "livenessProbe: {exec: {command: [/csi-node-driver-registrar, --mode=kubelet-registration-probe]}}"
REGISTRY_MOUNT = "- {mountPath: /registration, name: registry}"


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        (("v2.17.0", "v2.11.0", PROBE, PROBE.replace("liveness", "readiness")), ["error"]),
        (("v2.17.0", "v2.11.0", PROBE, PROBE.replace("liveness", "startup")), ["warning"]),
        (("v2.17.0", "v2.11.0", PROBE, "livenessProbe: {tcpSocket: {port: 9809}}"), []),
        (("v2.17.0", "v2.11.0", PROBE, "", "port: health}", "port: 9809}"), ["error"]),
        (("v2.17.0", "v2.6.1", PROBE, FILE_PROBE), ["error"]),
        (("v2.17.0", "v2.6.2", PROBE, FILE_PROBE), []),
        (("v2.17.0", "v2.6.1", PROBE, FILE_PROBE, REGISTRY_MOUNT, f"{REGISTRY_MOUNT}{NEXT}{{mountPath: {DIRECTORY}, name: socket}}"), []),
    ],
)  # fmt: skip
def test_a_broken_release_matters_only_to_a_probe_that_meets_its_fault(edits, expected):
    findings = lint(parsed(edited(CSI, *edits)))
    assert [f.severity for f in findings if f.rule == "sidecar-release-broken"] == expected


def test_without_releases_the_older_finding_is_kept():
    text = MISTAKES["a host port is declared twice"][0]
    assert verdicts(lint(parsed(text))) == ["error port-conflict"]


def test_a_csi_driver_gets_the_error_to_search_for():
    [found] = lint(parsed(CSI), K0S)
    assert "registered CSI drivers" in found.kubelet_error


def test_a_rule_cites_only_the_ids_that_it_declares():
    for text, *_ in MISTAKES.values():
        given = LintedInput(parsed(text), None, RELEASES)
        for rule in LINT_RULES:
            assert {each.rule for each in rule.function(given)} <= set(rule.ids)


def test_the_mistakes_cover_exactly_the_rules_of_lint():
    cited = {verdict.split()[1] for _, verdict, _, _ in MISTAKES.values()}
    with_own_tables = {
        *REFUSALS,
        "pod-not-admitted",
        "service-account-missing",
        "reference-misspelt",
        *("pods-mount", "staging-mount", "volume-mode-unsupported"),
    }
    assert cited - with_own_tables == {*RULE_IDS} - with_own_tables


@pytest.mark.parametrize(
    ("text", "root", "expected"),
    [
        (CSI, "/var/lib/kubelet/", []),
        (CSI, K0S, ["error wrong-root"]),
        (CSI, MICROK8S, ["warning wrong-root"]),
        (edited(CSI, "/var/lib/kubelet", K0S), K0S, []),
        (edited(CSI, "/var/lib/kubelet", K0S), "/var/lib/kubelet", ["error wrong-root"]),
        (edited(CSI, "/var/lib/kubelet", MICROK8S), "/var/lib/kubelet", ["error wrong-root"]),
        (DRA, K0S, ["error wrong-root"]),
        (DEVICE, K0S, []),
        (edited(DEVICE, "/var/lib/kubelet", K0S), K0S, ["error device-plugins-mount"]),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_named_root(text, root, expected):
    assert verdicts(lint(parsed(text), root)) == expected


def test_a_conflict_concerns_both_workloads_and_no_other():
    manifests = parsed(both(edited(SECOND, "plugins/tape", "plugins/disk")) + f"---\n{DEVICE}")
    findings = lint(manifests)
    assert [len(concerning(findings, each)) for each in manifests.plugins] == [1, 1, 0]
