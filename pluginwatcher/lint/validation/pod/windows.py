"""A pod's `os`, the fields that each system rules out, and windowsOptions."""

import re

from pluginwatcher.lint.validation import gates
from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    at_most,
    forbidden,
    not_true,
    only_in,
    required,
    required_one_of,
)
from pluginwatcher.lint.validation.names import DNS_SUBDOMAIN, Form
from pluginwatcher.lint.validation.pod.context import Pod, is_false
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.validation import is_dns_label

_LINUX_ONLY = (
    *("appArmorProfile", "seLinuxOptions", "seccompProfile", "runAsUser", "runAsGroup"),
    *("fsGroup", "fsGroupChangePolicy", "sysctls", "supplementalGroups"),
    *("capabilities", "readOnlyRootFilesystem", "privileged", "allowPrivilegeEscalation"),
    "procMount",
)
_NETBIOS_NAME = r'(?!\.)[^\\/:*?"<>|]{1,15}'
_USER = r'(?![. ]+$)[^"/\\:;|=,+*?<>@\[\]]{1,104}'


def _is_user_name(text: str) -> bool:
    domain, backslash, user = text.rpartition("\\")
    is_dns_name = len(domain) < 256 and all(map(is_dns_label, domain.lower().split(".")))
    return bool(
        re.fullmatch(_USER, user)
        and (not backslash or is_dns_name or re.fullmatch(_NETBIOS_NAME, domain))
        and not re.search(r"[\x00-\x1f\x7f]", text)
    )


_USER_NAME = Form("a Windows user's name", "USER or DOMAIN\\USER", _is_user_name)


def operating_system(pod: Pod) -> Invalids:
    contexts = [holder["securityContext"] for holder in (pod.spec, *pod.containers)]
    if pod.spec["os"]:
        yield from required_one_of(pod.spec["os"]["name"], "linux", "windows")
    if pod.is_windows:
        yield from _windows(pod.spec, contexts)
    options = [context["windowsOptions"] for context in contexts]
    for each in filter(None, options):
        if pod.spec["os"]["name"].text() == "linux":
            yield from forbidden(each, "in a Linux pod")
        yield from DNS_SUBDOMAIN(each["gmsaCredentialSpecName"])
        yield from _USER_NAME(each["runAsUserName"])
        if credentials := each["gmsaCredentialSpec"]:
            yield from required(credentials)
            yield from at_most(credentials, 64 * 1024)
    if any(options):
        yield from _host_process(pod.spec, *(each["hostProcess"] for each in options))


def _windows(spec: Field, contexts: list[Field]) -> Invalids:
    when = "in a Windows pod"
    yield from not_true(spec["hostPID"], when)
    yield from not_true(spec["hostIPC"], when)
    yield from forbidden(spec["shareProcessNamespace"], when)
    yield from only_in(gates.USER_NAMESPACES_SUPPORT, forbidden(spec["hostUsers"], when))
    for context in contexts:
        for key in _LINUX_ONLY:
            yield from forbidden(context[key], when)
    for key, gate in (
        ("supplementalGroupsPolicy", gates.SUPPLEMENTAL_GROUPS_POLICY),
        ("seLinuxChangePolicy", gates.SELINUX_CHANGE_POLICY),
    ):
        yield from only_in(gate, forbidden(spec["securityContext"][key], when))


def _host_process(spec: Field, of_pod: Field, *of_containers: Field) -> Invalids:
    if not any(each.boolean() for each in (of_pod, *of_containers)):
        return
    for each in (of_pod, *of_containers):
        if is_false(each) or not (each or of_pod or each is of_pod):
            problem = "is not true, though another hostProcess of the pod is"
            yield Invalid(each, problem, "Set hostProcess: true for the pod, and nowhere else.")
    if not spec["hostNetwork"].boolean():
        yield Invalid(
            spec["hostNetwork"], "must be true with hostProcess", "Write hostNetwork: true."
        )
