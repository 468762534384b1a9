"""Why a plugin's pod fails, from its status, its events, its logs and its spec."""

from dataclasses import replace

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.pods import SeenContainer
from pluginwatcher.doctor.rules.cause import Cause, logged_denial, logged_refusal, spec_mistake
from pluginwatcher.doctor.rules.crashes import crash_cause
from pluginwatcher.doctor.rules.logs import last_error, last_words
from pluginwatcher.doctor.rules.pods import PodSummary
from pluginwatcher.doctor.rules.problems import with_sentence
from pluginwatcher.model.broken_releases import REFUSAL_NOT_RETRIED
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import excerpt, printable, quote

_IMAGE_REASONS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_PULL_IMAGE = (
    "Correct the image's name or tag, or let the node have it: push it, give the pod an "
    "imagePullSecret for its registry, or let the node reach that registry."
)
_SILENCING_MISTAKES = (
    *("non-root-denied", "socket-read-only", "csi-socket-mismatch"),
    *("device-plugins-mount", "wrong-root", "socket-ignored"),
)


def cause_of(pod: PodSummary, rule: str, evidence: Evidence) -> Cause:
    """The cause of the symptom that this rule has reported."""
    if rule == "crash-looping":
        return crash_cause(pod, evidence)
    if pod.blocked:
        return _cannot_start(pod, pod.blocked)
    if pod.initialising:
        return _still_initialising(pod, evidence)
    if rule in ("pod-not-running", "pod-unscheduled"):
        return _last_warning(pod, evidence)
    return _silence(pod, evidence)


def explain_silence(found: Finding, pod: PodSummary, evidence: Evidence) -> Finding:
    """A finding that a running pod has not registered, with the cause that the pod shows."""
    cause = _silence(pod, evidence)
    return with_sentence(cause.applied_to(found), cause.evidence)


def mount_mistake(found: Finding, pod: PodSummary | None) -> Cause:
    """The mistake in a driver's spec by which its mounts fail."""
    is_of_mount = found.rule == "mount-failing" and found.severity == "error"
    mistake = spec_mistake(pod, "pods-mount", "staging-mount") if pod and is_of_mount else None
    return mistake.after(f"The driver's pod is {pod}") if mistake else Cause()


def _cannot_start(pod: PodSummary, container: SeenContainer) -> Cause:
    said = f": {excerpt(container.message)}" if container.message else ""
    waiting = [each.container for each in pod.loops]
    effect = f". The exits of {' and '.join(waiting)} follow from that" if waiting else ""
    if container.waiting in _IMAGE_REASONS:
        image = pod.revision.container(container.name).get("image", "")
        evidence = f"The node cannot get the image {quote(image)} for {pod}{said}{effect}"
        return Cause(f"image {image}", evidence, fix=_PULL_IMAGE)
    evidence = f"See the pod {pod}{said}{effect}"
    mistake = spec_mistake(pod, "container-not-created", about=container.name)
    return mistake.after(evidence) if mistake else Cause(evidence=evidence)


def _still_initialising(pod: PodSummary, evidence: Evidence) -> Cause:
    name = pod.initialising
    said = f"In {pod}, the init container {name} has not finished"
    if words := last_words(evidence.logs.get(f"{pod}/{name}", "")):
        said += f". Its log ends: {excerpt(words)}"
    fix = f"Give the init container {name} what it waits for. The others start only after it."
    return Cause(f"init {name}", said, fix=fix)


def _last_warning(pod: PodSummary, evidence: Evidence) -> Cause:
    warnings = evidence.cluster.warnings.get(f"Pod/{pod}", ())
    # Events outlive the trouble that they tell of, so a pod that runs is judged by its probes'.
    relevant = [each for each in warnings if pod.state != "unready" or each.reason == "Unhealthy"]
    if relevant:
        last = relevant[-1]
        return Cause(last.reason, f"An event of the pod {pod} says: {excerpt(last.message)}")
    said = f": {excerpt(pod.seen.message)}" if pod.seen.message else ""
    return Cause(evidence=f"See the pod {pod}{said}")


def _silence(pod: PodSummary, evidence: Evidence) -> Cause:
    logs = {name: evidence.logs.get(f"{pod}/{name}", "") for name in pod.running_containers}
    for name, log in logs.items():
        if (cause := logged_refusal(pod, name, log)) and cause.rule:
            node = evidence.cluster.nodes.get(pod.node)
            return _never_retried(cause, log, node.kubelet_version if node else "")
    for name, log in logs.items():
        if cause := logged_denial(pod, name, log):
            return cause
    for name, log in logs.items():
        if cause := logged_refusal(pod, name, log):
            return cause
    name = pod.plugin.container
    words = last_words(logs.get(name, ""))
    said = words and f"The log of {name} in {pod} ends: {excerpt(words)}"
    if (error := last_error(logs.get(name, "").partition("\n")[2])) and error not in words:
        said += f". Its last error is {excerpt(error)}"
    mistake = spec_mistake(pod, *_SILENCING_MISTAKES)
    return (
        mistake.after(said) if mistake else Cause(evidence=said or printable(f"Its pod is {pod}"))
    )


def _never_retried(refusal: Cause, log: str, kubelet_version: str) -> Cause:
    """A plugin that runs on after this refusal stays refused, even once the cause has gone."""
    known = REFUSAL_NOT_RETRIED.of_kubelet(kubelet_version)
    if not (known and "plugin registration failed with err" in log):
        return refusal
    fix = f"{refusal.fix} Then restart the pod."
    return replace(refusal, evidence=f"{refusal.evidence}. {known}", fix=fix)
