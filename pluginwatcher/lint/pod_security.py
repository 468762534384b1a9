"""What Pod Security's levels forbid in a pod. This is pure.

Every plugin has a hostPath, which both levels forbid. The other controls matter to a controller
beside it. Those on procMount and on a probe's host differ between releases, and are not checked.
"""

from collections.abc import Iterator

from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.workloads import Workload

Breach = tuple[Field, str]
"""The field, and what the pod does wrong there."""

_BASELINE_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"),
    *("NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}
_SAFE_SYSCTLS = {
    "kernel.shm_rmid_forced",
    *(f"net.ipv4.{each}" for each in ("ping_group_range", "ip_unprivileged_port_start")),
    *(f"net.ipv4.ip_local_{each}" for each in ("port_range", "reserved_ports")),
    *(f"net.ipv4.tcp_{each}" for each in ("syncookies", "fin_timeout", "rmem", "wmem")),
    *(f"net.ipv4.tcp_{each}" for each in ("slow_start_after_idle", "notsent_lowat")),
    *(f"net.ipv4.tcp_keepalive_{each}" for each in ("time", "intvl", "probes")),
}
_SELINUX_TYPES = ("", "container_t", "container_init_t", "container_kvm_t", "container_engine_t")
_APP_ARMOR = "container.apparmor.security.beta.kubernetes.io/"
_RESTRICTED_VOLUME_KEYS = {
    *("name", "configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image"),
    *("persistentVolumeClaim", "projected", "secret"),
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
            if added.text() not in _BASELINE_CAPABILITIES:
                yield added, f"adds the capability {added.text()}"
        ports = (each["hostPort"] for each in container["ports"].items())
        yield from ((port, "has a hostPort") for port in ports if port.integer())
    for holder in (workload.pod, *workload.containers):
        yield from _confinement(holder["securityContext"])
    for key, profile in workload.template["metadata"]["annotations"].entries().items():
        if key.startswith(_APP_ARMOR) and profile.text() == "unconfined":
            yield profile, "has no AppArmor profile"
    for sysctl in workload.pod["securityContext"]["sysctls"].items():
        if (name := sysctl["name"].text()) not in _SAFE_SYSCTLS:
            yield sysctl, f"sets the sysctl {name}"


def _confinement(context: Field) -> Iterator[Breach]:
    for key in ("seccompProfile", "appArmorProfile"):
        if context[key]["type"].text() == "Unconfined":
            yield context[key], f"has the {key} Unconfined"
    options = context["seLinuxOptions"]
    is_own_identity = options["user"].text() or options["role"].text()
    if is_own_identity or options["type"].text() not in _SELINUX_TYPES:
        yield options, "chooses its SELinux user, role or type"
    if (host_process := context["windowsOptions"]["hostProcess"]).boolean():
        yield host_process, "is a host process"


def restricted(workload: Workload) -> Iterator[Breach]:
    """What this level asks of a Linux pod beyond the baseline, as it has since 1.23."""
    for volume in workload.volumes.values():
        for key, source in volume.entries().items():
            if source and key not in (*_RESTRICTED_VOLUME_KEYS, "hostPath"):
                yield source, f"has a volume of the type {key}"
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
