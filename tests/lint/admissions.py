"""Workloads that the API server takes, and whether it then admits their pods.

tests/e2e/test_pod_admission.py creates each pod on a real server.
"""

from tests.manifests import DEVICE, edited

CONTROLLER = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: storage}
spec:
  selector: {matchLabels: {app: controller}}
  template:
    metadata: {labels: {app: controller}}
    spec:
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: main
          image: example.com/controller:1.0
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
"""
PLUGIN = edited(DEVICE, "  name: widgets", "  name: widgets\n  namespace: storage")


def in_namespace(workload, *changes, **labels):
    labels = {f"pod-security.kubernetes.io/{k.replace('_', '-')}": v for k, v in labels.items()}
    namespace = (
        f"{{apiVersion: v1, kind: Namespace, metadata: {{name: storage, labels: {labels}}}}}"
    )
    return f"{edited(workload, *changes)}---\n{namespace}\n"


def with_line(line):
    return "      containers:", f"      {line}\n      containers:"


def restricted(*changes, **labels):
    return in_namespace(CONTROLLER, *changes, enforce="restricted", **labels)


def baseline(*changes):
    return in_namespace(CONTROLLER, *changes, enforce="baseline")


# The input, and part of the message of its `pod-not-admitted`, if it has one.
ADMISSIONS = {
    "no label": (in_namespace(PLUGIN), None),
    "privileged": (in_namespace(PLUGIN, enforce="privileged"), None),
    "only a warning": (in_namespace(PLUGIN, warn="restricted", audit="baseline"), None),
    "a plugin, baseline": (in_namespace(PLUGIN, enforce="baseline"), "has a hostPath"),
    "a plugin, restricted": (in_namespace(PLUGIN, enforce="restricted"), "has a hostPath"),
    "a sound controller": (restricted(), None),
    "the node's network": (baseline(*with_line("hostNetwork: true")), "has hostNetwork"),
    "a node's port": (
        baseline("name: main", "name: main\n          ports: [{containerPort: 1, hostPort: 1}]"),
        "has a hostPort",
    ),
    "privileges": (baseline("allowPrivilegeEscalation: false", "privileged: true"), "is privileg"),
    "a capability": (baseline("drop: [ALL]", "add: [SYS_ADMIN]"), "capability SYS_ADMIN"),
    "a default capability": (baseline("drop: [ALL]", "add: [CHOWN]"), None),
    "the same, restricted": (restricted("[ALL]", "[ALL], add: [CHOWN]"), "other than NET_BIND"),
    "nothing dropped": (restricted("drop: [ALL]", ""), "drop: [ALL]"),
    "the same, as 1.21": (restricted("drop: [ALL]", "", enforce_version="v1.21"), None),
    "escalation": (restricted("allowPrivilegeEscalation: false, ", ""), "Escalation: false"),
    "no seccomp": (restricted("RuntimeDefault", "Unconfined"), "lacks seccompProfile"),
    "perhaps root": (restricted("runAsNonRoot: true, ", ""), "lacks runAsNonRoot"),
    "root": (restricted("{allow", "{runAsUser: 0, allow"), "runAsUser: 0"),
    "a container that overrides": (restricted("{allow", "{runAsNonRoot: false, allow"), "NonRoot"),
    "unconfined": (baseline("RuntimeDefault", "Unconfined"), "seccompProfile Unconfined"),
    "no AppArmor": (baseline("{allow", "{appArmorProfile: {type: Unconfined}, allow"), "appArmor"),
    "an SELinux type": (baseline("{allow", "{seLinuxOptions: {type: spc_t}, allow"), "SELinux"),
    "an SELinux level": (baseline("{allow", "{seLinuxOptions: {level: s0}, allow"), None),
    "a sysctl": (baseline("{run", "{sysctls: [{name: kernel.msgmax, value: a}], run"), "msgmax"),
    "a safe one": (baseline("{run", "{sysctls: [{name: net.ipv4.tcp_rmem, value: a}], run"), None),
    "NFS": (restricted(*with_line("volumes: [{name: a, nfs: {server: a, path: /a}}]")), "type nfs"),
    "a system class": (
        in_namespace(PLUGIN, *with_line("priorityClassName: system-node-critical")),
        None,
    ),
    "no such system class": (
        in_namespace(PLUGIN, *with_line("priorityClassName: system-critical")),
        '"system-critical"',
    ),
}
