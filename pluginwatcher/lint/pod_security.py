"""What Pod Security's levels forbid in a pod. This is pure.

Every plugin has a hostPath, which both levels forbid. The other controls here are those that a
controller beside it is likely to break. The rest of them, such as sysctls, are not checked.
"""

from collections.abc import Iterator

from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.workloads import Workload

Breach = tuple[Field, str]
"""The field, and what the pod does wrong there."""

_DEFAULT_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"),
    *("NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}


def baseline(workload: Workload) -> Iterator[Breach]:
    yield from ((path, "has a hostPath volume") for path in workload.host_paths)
    for name in ("hostNetwork", "hostPID", "hostIPC"):
        if workload.pod[name].boolean():
            yield workload.pod[name], f"has {name}"
    for container in workload.containers:
        if (privileged := container["securityContext"]["privileged"]).boolean():
            yield privileged, "is privileged"
        for added in container["securityContext"]["capabilities"]["add"].items():
            if added.text() not in _DEFAULT_CAPABILITIES:
                yield added, f"adds the capability {added.text()}"
        ports = (each["hostPort"] for each in container["ports"].items())
        yield from ((port, "has a hostPort") for port in ports if port.integer())


def restricted(workload: Workload) -> Iterator[Breach]:
    """What this level asks of a Linux pod beyond the baseline, as it has since 1.23."""
    of_pod = workload.pod["securityContext"]
    # From 1.35, a pod with a user namespace of its own may run as root.
    may_be_root = workload.pod["hostUsers"] and not workload.pod["hostUsers"].boolean()
    for container in workload.containers:
        own = container["securityContext"]
        escalation, capabilities = own["allowPrivilegeEscalation"], own["capabilities"]
        if not escalation or escalation.boolean():
            yield escalation, "lacks allowPrivilegeEscalation: false"
        if "ALL" not in capabilities["drop"].texts():
            yield capabilities["drop"], "lacks capabilities: {drop: [ALL]}"
        if set(capabilities["add"].texts()) - {"NET_BIND_SERVICE"}:
            yield capabilities["add"], "adds a capability other than NET_BIND_SERVICE"
        profile = (own["seccompProfile"] or of_pod["seccompProfile"])["type"]
        if profile.text() not in ("RuntimeDefault", "Localhost"):
            yield own["seccompProfile"], "lacks seccompProfile: {type: RuntimeDefault}"
        if not (may_be_root or (own["runAsNonRoot"] or of_pod["runAsNonRoot"]).boolean()):
            yield own["runAsNonRoot"], "lacks runAsNonRoot: true"
        for user in (own["runAsUser"], of_pod["runAsUser"]):
            if user and user.integer() == 0 and not may_be_root:
                yield user, "has runAsUser: 0"
