"""The cause of a symptom, and the causes that one log or a pod's spec can show."""

from dataclasses import dataclass, replace

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.rules.logs import denied_right, denied_socket
from pluginwatcher.doctor.rules.pods import PodSummary
from pluginwatcher.doctor.rules.refusals import find_refusal
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.rules import RULES, Finding
from pluginwatcher.model.text import printable


@dataclass(frozen=True)
class Cause:
    key: str = ""
    """It is equal for the pods that have the same cause."""
    evidence: str = ""
    rule: str = ""
    """The rule that describes the cause, if one does."""
    fix: str = ""
    kubelet_error: str | None = None
    is_proof: bool = False
    """Whether it shows that the plugin is broken, where the symptom alone leaves that open."""

    def applied_to(self, found: Finding) -> Finding:
        return replace(
            found,
            severity="error" if self.is_proof else found.severity,
            fix=printable(self.fix) or found.fix,
            kubelet_error=found.kubelet_error if self.kubelet_error is None else self.kubelet_error,
        )

    def after(self, sentence: str) -> "Cause":
        return replace(self, evidence=". ".join(filter(None, (sentence, self.evidence))))


def by_rule(rule: str, evidence: str, fix: str = "") -> Cause:
    return Cause(rule, f"{evidence} ({rule})", rule, fix or RULES[rule].fix)


def logged_refusal(pod: PodSummary, container: str, log: str, source: str = "log") -> Cause | None:
    if not (refusal := find_refusal(log)):
        return None
    evidence = f'The {source} of {container} in {pod} says: "{refusal.line}"'
    if not refusal.rule:
        return Cause("a refusal", evidence)
    advice = refusal.advice(pod.plugin.sure_type)
    cause = by_rule(refusal.rule, evidence, advice.fix)
    return replace(cause, kubelet_error=advice.kubelet_error, is_proof=True)


def logged_denial(pod: PodSummary, container: str, log: str, source: str = "log") -> Cause | None:
    """A socket that the container may not make or open, or a right that its account lacks."""
    where = f"The {source} of {container} in {pod} says"
    if line := denied_socket(log):
        is_dialling = ("dial" in line or "connect" in line) and pod.roles.registrars
        rule = "sidecar-denied" if is_dialling else "non-root-denied"
        fix = "" if is_dialling else _socket_fix(pod, container)
        return replace(by_rule(rule, f'{where}: "{printable(line, 900)}"', fix), is_proof=True)
    if denial := denied_right(log):
        cause = by_rule(
            "api-request-denied", f'{where}: "{printable(denial.line, 900)}"', denial.fix
        )
        # A device plugin registers without the API server, so its denial may be beside the point.
        return replace(cause, key=denial.fix, is_proof=pod.plugin.sure_type != DEVICE)
    return None


def _socket_fix(pod: PodSummary, container: str) -> str:
    fix = RULES["non-root-denied"].fix
    if pod.revision.user_of(container):
        return fix
    return f"{fix} If the container is root already, look for an SELinux denial."


def spec_mistake(pod: PodSummary, *rules: str, about: str = "") -> Cause | None:
    """The first of these mistakes that `lint` finds in the pod's spec, in the container `about`."""
    for rule in rules:
        for each in pod.revision.mistakes:
            is_about = not about or pod.revision.container_at(each.field) == about
            if each.rule == rule and each.severity == "error" and is_about:
                return by_rule(rule, f"The pod's spec shows why: {each.message}", each.fix)
    return None


def user_of(pod: PodSummary, container: str, evidence: Evidence) -> int | None:
    """The user of its process if that was seen, or else what the runtime or the spec says."""
    seen = evidence.machine.users if evidence.machine else {}
    reported = (each.user for each in pod.seen.containers if each.name == container)
    users = (seen.get(f"{pod}/{container}"), *reported, pod.revision.user_of(container))
    return next((each for each in users if each is not None), None)
