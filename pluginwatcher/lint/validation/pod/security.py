"""The security contexts of a pod and its containers, and the namespaces that it shares."""

import re

from pluginwatcher.lint.validation import gates
from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    forbidden,
    in_range,
    not_true,
    one_of,
    only_in,
    since,
    unique,
)
from pluginwatcher.lint.validation.names import Form, matching
from pluginwatcher.lint.validation.pod.context import Pod, is_false
from pluginwatcher.lint.validation.pod.profiles import profiles
from pluginwatcher.lint.validation.pod.windows import operating_system
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import quote

MAX_ID = 2**31 - 1

_SYSCTL_PART = "[a-z0-9]([-_a-z0-9]*[a-z0-9])?"
_SYSCTL = Form(
    "the name of a sysctl",
    'lower-case letters, digits, "-" and "_", in parts with "." or "/" between them',
    matching(f"(?=.{{1,253}}$){_SYSCTL_PART}([./]{_SYSCTL_PART})*"),
)
_SYSCTLS_OF_NAMESPACE = {
    "hostNetwork": r"net[./].*",
    "hostIPC": (
        r"fs[./]mqueue[./].*|kernel[./](sem|shm(all|max|mni|_rmid_forced)?|msg(max|mnb|mni)?)"
    ),
}


def security(pod: Pod) -> Invalids:
    context = pod.spec["securityContext"]
    if context:
        yield from _pod_context(context)
        yield from _sysctls(context["sysctls"].items(), pod)
    for container in pod.containers:
        if container["securityContext"]:
            yield from _container_context(container["securityContext"], pod)
    if pod.spec["hostPID"].boolean():
        yield from not_true(pod.spec["shareProcessNamespace"], "with hostPID")
    if pod.has_user_namespace:
        yield from only_in(gates.USER_NAMESPACES_SUPPORT, _user_namespace(pod))
    yield from profiles(pod)
    yield from operating_system(pod)


def _pod_context(context: Field) -> Invalids:
    ids = (context["runAsUser"], context["runAsGroup"], context["fsGroup"])
    for each in (*ids, *context["supplementalGroups"].items()):
        yield from in_range(each, 0, MAX_ID)
    yield from one_of(context["fsGroupChangePolicy"], "OnRootMismatch", "Always")
    groups, selinux = context["supplementalGroupsPolicy"], context["seLinuxChangePolicy"]
    yield from only_in(gates.SUPPLEMENTAL_GROUPS_POLICY, one_of(groups, "Merge", "Strict"))
    yield from only_in(gates.SELINUX_MOUNT, one_of(selinux, "Recursive", "MountOption"))
    yield from only_in(
        gates.SELINUX_CHANGE_POLICY - gates.SELINUX_MOUNT, one_of(selinux, "Recursive")
    )


def _sysctls(sysctls: list[Field], pod: Pod) -> Invalids:
    names = [sysctl["name"] for sysctl in sysctls]
    yield from unique(names)
    for name in names:
        yield from _SYSCTL.required(name)
        for key, pattern in _SYSCTLS_OF_NAMESPACE.items():
            if pod.spec[key].boolean() and re.fullmatch(pattern, name.text()):
                problem = f"is {quote(name.text())}, which with {key} would change the node"
                yield Invalid(name, problem, f"Remove this sysctl, or {key}.")


def _container_context(context: Field, pod: Pod) -> Invalids:
    yield from in_range(context["runAsUser"], 0, MAX_ID)
    yield from in_range(context["runAsGroup"], 0, MAX_ID)
    proc_mount, escalation = context["procMount"], context["allowPrivilegeEscalation"]
    yield from only_in(gates.PROC_MOUNT_TYPE, one_of(proc_mount, "Default", "Unmasked"))
    if proc_mount.text() == "Unmasked" and not pod.has_user_namespace:
        problem = "is Unmasked, which needs a user namespace"
        fix = "Write Default, or give the pod hostUsers: false."
        yield Invalid(proc_mount, problem, fix, gates.PROC_MOUNT_TYPE)
    if is_false(escalation):
        fix = "Remove allowPrivilegeEscalation."
        if context["privileged"].boolean():
            yield Invalid(escalation, "may not be false in a privileged container", fix)
        # The server does not know the capability by its usual name, SYS_ADMIN.
        elif "CAP_SYS_ADMIN" in context["capabilities"]["add"].texts():
            yield Invalid(escalation, "may not be false with CAP_SYS_ADMIN", fix)


def _user_namespace(pod: Pod) -> Invalids:
    when, otherwise = "with hostUsers: false", "remove hostUsers"
    for key in ("hostNetwork", "hostPID", "hostIPC"):
        yield from not_true(pod.spec[key], when, otherwise)
    for container in pod.containers:
        yield from only_in(since("1.34"), forbidden(container["volumeDevices"], when, otherwise))
