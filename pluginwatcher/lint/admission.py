"""The rules for what an API server refuses because of another object, such as a Namespace.

They judge only what the input shows. A cluster may well have what the input leaves out.
"""

import re
from difflib import get_close_matches

from pluginwatcher.lint import pod_security
from pluginwatcher.lint.input import LintedInput
from pluginwatcher.lint.rule import Findings, rule_on_input
from pluginwatcher.lint.validation.invalid import since
from pluginwatcher.lint.validation.pod_policies import SYSTEM_PRIORITIES
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.namespaces import namespace_of
from pluginwatcher.manifest.workloads import Workload
from pluginwatcher.model.text import quote, some_of

_ENFORCE = "pod-security.kubernetes.io/enforce"
_ADMIN_ACCESS = "resource.kubernetes.io/admin-access"


@rule_on_input("pod-not-admitted")
def security_level(given: LintedInput) -> Findings:
    namespaces = {_name(each): each for each in given.manifests.of_kind("Namespace")}
    for workload in given.workloads if namespaces else ():
        if not (namespace := namespaces.get(namespace_of(workload, given.manifests))):
            continue
        labels = namespace["metadata"]["labels"]
        if breaches := _breaches(workload, labels):
            level = labels[_ENFORCE]
            message = (
                f"the Namespace {_name(namespace)} enforces the Pod Security level {level.text()} "
                f"({level.file}:{level.line}), but the pod "
                + some_of(list(dict.fromkeys(what for _, what in breaches)))
            )
            fix = f"Label the Namespace {_ENFORCE}: privileged"
            fix += "." if workload.is_plugin else ", or make the pod meet its level."
            yield given.finding("pod-not-admitted", breaches[0][0], message, fix)


def _breaches(workload: Workload, labels: Field) -> list[pod_security.Breach]:
    level = labels[_ENFORCE].text()
    breaches = list(pod_security.baseline(workload)) if level in ("baseline", "restricted") else []
    # A Namespace can ask for the level as an old release defined it, when it was laxer.
    is_old = re.fullmatch(r"v1\.(1?[0-9]|2[0-2])", labels[f"{_ENFORCE}-version"].text())
    if level == "restricted" and workload.is_linux and not is_old:
        breaches += pod_security.restricted(workload)
    return breaches


@rule_on_input("pod-not-admitted")
def priority_class(given: LintedInput) -> Findings:
    for field in (each.pod["priorityClassName"] for each in given.workloads):
        if (name := field.text()).startswith("system-") and name not in SYSTEM_PRIORITIES:
            message = f"no cluster has the PriorityClass {quote(name)}, since system- is reserved"
            [meant] = get_close_matches(name[:63], SYSTEM_PRIORITIES, 1, 0)
            fix = f"Write priorityClassName: {meant}."
            yield given.finding("pod-not-admitted", field, message, fix)


@rule_on_input("object-invalid")
def admin_access(given: LintedInput) -> Findings:
    """Before 1.34, the server drops the field."""
    manifests, releases = given.manifests, since("1.34")
    claims = [(each, each["spec"]) for each in manifests.of_kind("ResourceClaim")]
    claims += [(each, each["spec"]["spec"]) for each in manifests.of_kind("ResourceClaimTemplate")]
    for claim, spec in claims if given.asked_among(releases) else ():
        name = claim["metadata"]["namespace"].text()
        labels = [each["metadata"]["labels"] for each in manifests.named("Namespace", name)]
        if not labels or any(each[_ADMIN_ACCESS].text() == "true" for each in labels):
            continue
        for request in spec["devices"]["requests"].items():
            if (field := (request["exactly"] or request)["adminAccess"]).boolean():
                message = f"{field.path} is true, but the Namespace {name} does not allow that"
                fix = f'Label the Namespace {_ADMIN_ACCESS}: "true".'
                yield given.finding("object-invalid", field, message, fix, releases)


@rule_on_input("service-account-missing")
def service_account(given: LintedInput) -> Findings:
    manifests = given.manifests
    accounts = manifests.of_kind("ServiceAccount")
    used = {each.service_account for each in manifests.all_workloads}
    for workload in given.workloads if accounts else ():
        wanted, namespace = workload.service_account, namespace_of(workload, manifests)
        if wanted == "default" or _has_account(manifests, wanted, namespace):
            continue
        field = workload.pod["serviceAccountName"] or workload.pod["serviceAccount"]
        # An account that only a workload of another file uses may be another installation's.
        if others := (
            [each for each in accounts if _name(each) == wanted]
            or [each for each in accounts if _name(each) not in used]
            or [each for each in accounts if each.file == workload.source.file]
        ):
            message, fix = _missing_account(wanted, namespace, others)
            yield given.finding("service-account-missing", field, message, fix)


def _has_account(manifests: Manifests, name: str, namespace: str) -> bool:
    named = manifests.named("ServiceAccount", name)
    return any(each["metadata"]["namespace"].text(namespace) == namespace for each in named)


def _missing_account(wanted: str, namespace: str, others: list[Field]) -> tuple[str, str]:
    """The message and the fix."""
    names, lead = list(map(_name, others)), f"the pod needs the ServiceAccount {wanted}"
    if wanted in names:
        elsewhere = others[0]["metadata"]["namespace"].text()
        message = f"{lead} in the namespace {namespace}, but the input makes it in {elsewhere}"
        return message, "Put the workload and the account in one namespace."
    [meant] = get_close_matches(wanted[:63], [each[:253] for each in names[:100]], 1, 0)
    fix = f"Write serviceAccountName: {meant}, or make the account {wanted}."
    return f"{lead}, but the input makes {some_of(names)} instead", fix


def _name(source: Field) -> str:
    return source["metadata"]["name"].text()
